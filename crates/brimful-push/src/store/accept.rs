//! Storing notifications. One becomes visible in a single transaction, together with its work.

use std::collections::HashSet;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use brimful::__private::tables::{Statement, Value};
use brimful::__private::{MAX_DURATION, check_name};
use brimful::{Error, ErrorKind, Result};
use sha2::{Digest, Sha256};

use super::{BESIDE, BESIDE_AND_WAKING, DAY, Notifications, ROWS_PER_STEP, count, millis, text};
use crate::notification::{MAX_RECIPIENTS, too_many};
use crate::{Notification, Recipient, invalid, payload};

const FREE_KEY: &str = "UPDATE brimful.push_notifications SET key = NULL WHERE key = $1 AND created_at < {now} - $2";
const BY_KEY: &str = "SELECT id, recipients, fingerprint FROM brimful.push_notifications WHERE key = $1 OR id = $2";
const CREATE: &str = "
    INSERT INTO brimful.push_notifications
        (id, message, is_tried_once, send_at, key, fingerprint, recipients, last_seq, lent_to, is_whole, created_at, turn, idle_since)
    SELECT $1, $2, $3, at, $5, $6, $7, $7, $8, $9, {now}, CASE WHEN $8 < $7 THEN at END, CASE WHEN $9 = 0 THEN {now} END
    FROM (SELECT CASE WHEN $4 > {now} THEN $4 ELSE {now} END AS at) AS earliest
    WHERE true ON CONFLICT (key) DO NOTHING";
const ADD: &str = "
    INSERT INTO brimful.push_deliveries (notification, seq, kind, address, digest, lane, due)
    SELECT number, CAST(value ->> 0 AS BIGINT), value ->> 1, value ->> 2, value ->> 3, $3, CASE WHEN $3 = 0 THEN send_at END
    FROM brimful.push_notifications AS n CROSS JOIN json_each(CAST($2 AS {json}))
    WHERE n.id = $1 AND coalesce(idle_since, 1) > 0 ON CONFLICT DO NOTHING";
const TOUCH: &str =
    "UPDATE brimful.push_notifications SET idle_since = {now} WHERE id = $1 AND idle_since > 0 RETURNING number";
const COUNT: &str = "SELECT count(*) FROM brimful.push_deliveries WHERE notification = $1 AND seq > $2";
const BEGIN_SENDING: &str = "
    UPDATE brimful.push_notifications SET is_whole = 1, recipients = $2, last_seq = $3, turn = send_at, idle_since = NULL
    WHERE id = $1 AND idle_since > 0 RETURNING number";
const ABANDON: &str = "UPDATE brimful.push_notifications SET idle_since = 0 WHERE id = $1 AND is_whole = 0";

/// A notification that is safely stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Accepted {
    /// Names it from now on.
    pub id: String,
    /// How many different recipients it has.
    pub recipients: u64,
}

/// A checked notification, less its recipients.
#[derive(Debug)]
struct Head {
    id: String,
    message: String,
    is_tried_once: bool,
    send_at: i64,
}

impl Head {
    fn of(notification: &Notification) -> Result<Self> {
        let since_1970 = |at: SystemTime| millis(at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        if notification.send_at.is_some_and(|at| at > SystemTime::now() + MAX_DURATION) {
            return Err(invalid("`send_at` is over the limit of 3,650 days ahead"));
        }
        Ok(Self {
            // With the time first, new ids lie together in their index.
            id: format!("{:011x}{:016x}", since_1970(SystemTime::now()), fastrand::u64(..)),
            message: payload::checked(notification)?,
            is_tried_once: notification.is_tried_once,
            send_at: notification.send_at.map_or(0, since_1970),
        })
    }

    /// With no recipients, it begins an import.
    fn create(&self, key: Option<(&str, &str)>, recipients: i64, lent_to: i64) -> Statement {
        let [key, fingerprint] =
            [key.map(|both| both.0), key.map(|both| both.1)].map(|it| Value::Text(it.map(Into::into)));
        let (id, message) = (self.id.as_str().into(), self.message.as_str().into());
        let [once, is_whole] = [self.is_tried_once, recipients > 0].map(|flag| i64::from(flag).into());
        let values =
            [id, message, once, self.send_at.into(), key, fingerprint, recipients.into(), lent_to.into(), is_whole];
        Statement::new(CREATE, values)
    }
}

impl Notifications {
    /// Checks a notification with up to 100,000 recipients, and stores it.
    pub async fn accept(&self, notification: Notification) -> Result<Accepted> {
        self.store(Head::of(&notification)?, &notification.recipients, None).await
    }

    /// Like [`accept`](Self::accept), unless one was accepted under the same key in the last 24 hours. A repeat gives the
    /// first answer, and the same key with another notification is an [`ErrorKind::Conflict`].
    pub async fn accept_once(&self, idempotency_key: impl AsRef<str>, notification: Notification) -> Result<Accepted> {
        let idempotency_key = idempotency_key.as_ref();
        let bad_key = |_| invalid("an idempotency key must be 1 to 256 bytes long, with no control characters");
        check_name("key", idempotency_key).map_err(bad_key)?;
        self.store(Head::of(&notification)?, &notification.recipients, Some(idempotency_key)).await
    }

    /// Checks a notification whose recipients are [added](Import::add) one by one. There may be any number.
    pub fn import(&self, notification: Notification) -> Result<Import> {
        let head = Head::of(&notification)?;
        check_recipients(&notification.recipients, true)?;
        Ok(Import { store: self.clone(), head, unwritten: notification.recipients, last_seq: 0, stored: 0 })
    }

    async fn store(&self, head: Head, recipients: &[Recipient], key: Option<&str>) -> Result<Accepted> {
        match recipients.len() {
            0 => return Err(invalid("there is no recipient; give `tokens`, `fids`, a `topic` or a `condition`")),
            1..=MAX_RECIPIENTS => check_recipients(recipients, recipients.len() > 1)?,
            _ => return Err(too_many()),
        }
        let mut seen = HashSet::new();
        let distinct = recipients.iter().filter(|recipient| seen.insert(recipient.address()));
        let rows: Vec<_> =
            (1..).zip(distinct).map(|(seq, recipient)| (seq, recipient.kind(), recipient.address())).collect();
        let (total, is_campaign) = (rows.len() as i64, rows.len() > self.batch_size);
        let rows = serde_json::to_string(&rows).unwrap_or_default();
        // The time is left out, since an honest repeat may count it from a later now.
        let fingerprint = key.map(|_| digest(&[&head.message, &rows]));
        let (id, stored_key) = (Value::from(&*head.id), Value::Text(key.map(Into::into)));
        let statements = [
            Statement::new(FREE_KEY, [stored_key.clone(), DAY.into()]),
            head.create(key.zip(fingerprint.as_deref()), total, if is_campaign { 0 } else { total }),
            Statement::new(ADD, [id.clone(), rows.into(), i64::from(is_campaign).into()]),
            Statement::new(BY_KEY, [stored_key, id]),
        ];
        let [.., first] = self.write(BESIDE_AND_WAKING, statements).await?;
        match first.first().filter(|first| first.text(2) == fingerprint.as_deref()) {
            Some(first) => Ok(Accepted { id: text(first, 0), recipients: count(first, 1) }),
            None => Err(Error::new(
                ErrorKind::Conflict,
                "this idempotency key was used for another notification; give each one a key of its own",
            )),
        }
    }
}

fn check_recipients(recipients: &[Recipient], needs_devices: bool) -> Result<()> {
    if needs_devices && !recipients.iter().all(Recipient::is_device) {
        return Err(invalid("give either `tokens` and `fids`, or one `topic`, or one `condition`"));
    }
    recipients.iter().try_for_each(Recipient::check)
}

fn digest(parts: &[&str]) -> String {
    URL_SAFE_NO_PAD.encode(&parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize()[..15])
}

/// A notification that is being stored, in flat memory. Nothing of it is sent unless it is [finished](Self::finish).
#[derive(Debug)]
#[must_use = "nothing is sent until the import is finished"]
pub struct Import {
    store: Notifications,
    head: Head,
    unwritten: Vec<Recipient>,
    last_seq: i64,
    stored: u64,
}

impl Import {
    /// Adds a token or an installation id. After an error from the store, begin a new import.
    pub async fn add(&mut self, recipient: Recipient) -> Result<()> {
        check_recipients(std::slice::from_ref(&recipient), true)?;
        self.unwritten.push(recipient);
        if self.unwritten.len() >= ROWS_PER_STEP {
            self.flush().await?;
        }
        Ok(())
    }

    /// Lets the sending begin, all at once.
    pub async fn finish(mut self) -> Result<Accepted> {
        if self.last_seq == 0 {
            return self.store.store(self.head, &self.unwritten, None).await;
        }
        self.flush().await?;
        let values = [self.head.id.as_str().into(), self.stored.cast_signed().into(), self.last_seq.into()];
        let [begun] = self.store.write(BESIDE_AND_WAKING, [Statement::new(BEGIN_SENDING, values)]).await?;
        begun.first().map(|_| Accepted { id: self.head.id, recipients: self.stored }).ok_or_else(expired)
    }

    /// Has what was stored removed soon. If the import is only dropped, that takes a day.
    pub async fn abandon(self) -> Result<()> {
        self.store.write(BESIDE, [Statement::new(ABANDON, [self.head.id.into()])]).await.map(drop)
    }

    async fn flush(&mut self) -> Result<()> {
        if self.last_seq == 0 {
            self.store.write(BESIDE, [self.head.create(None, 0, 0)]).await?;
        }
        let rows = (self.last_seq + 1..).zip(&self.unwritten);
        let rows: Vec<_> = rows.map(|(seq, one)| (seq, one.kind(), one.address(), digest(&[one.address()]))).collect();
        let (id, rows) = (Value::from(&*self.head.id), serde_json::to_string(&rows).unwrap_or_default());
        let statements = [Statement::new(TOUCH, [id.clone()]), Statement::new(ADD, [id, rows.into(), 1.into()])];
        let [touched, _] = self.store.write(BESIDE, statements).await?;
        let number = touched.first().and_then(|row| row.integer(0)).ok_or_else(expired)?;
        let added = self.store.tables.read(Statement::new(COUNT, [number.into(), self.last_seq.into()])).await?;
        self.stored += added.first().map_or(0, |row| count(row, 0));
        self.last_seq += self.unwritten.drain(..).len() as i64;
        Ok(())
    }
}

fn expired() -> Error {
    Error::new(ErrorKind::NotFound, "the import stood still for a day, and was removed; begin it again")
}
