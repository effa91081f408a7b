//! Looking up what has become of notifications.

use std::time::{Duration, SystemTime};

use brimful::broker::tables::{Row, Statement, Value};
use brimful::{Error, ErrorKind, Result, Stats};

use super::{Notifications, count, text, time};
use crate::error::excerpt;
use crate::notification::Recipient;

/// These bound one reply. A notification's row holds its whole message, so fewer of them fit.
const RECIPIENTS_PER_PAGE: usize = 1000;
const NOTIFICATIONS_PER_PAGE: usize = 50;
const COLUMNS: &str = "number, id, recipients, sent, failed, unregistered, cancelled, created_at, send_at, message,
    is_cancelled, lent_to FROM brimful.push_notifications";

/// How far a notification has come. The five counts add up to `recipients`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The notification's id.
    pub id: String,
    /// Its title, if it has one.
    pub title: Option<String>,
    /// How many different recipients it has.
    pub recipients: u64,
    /// Not yet sent to, or waiting for another attempt.
    pub pending: u64,
    /// FCM has taken their push.
    pub sent: u64,
    /// Given up on. They can be [resent](Notifications::resend).
    pub failed: u64,
    /// FCM no longer knows their address.
    pub unregistered: u64,
    /// Not sent to, since the notification was cancelled.
    pub cancelled: u64,
    /// Whether it was cancelled, after which it cannot be resent.
    pub is_cancelled: bool,
    /// When it was accepted.
    pub created_at: SystemTime,
    /// When its sending may begin.
    pub send_at: SystemTime,
}

/// One recipient's state. [`Progress`] says what each state means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DeliveryState {
    Pending,
    Sent,
    Failed,
    Unregistered,
    Cancelled,
}

impl DeliveryState {
    /// In the order of their stored numbers.
    const ALL: [Self; 5] = [Self::Pending, Self::Sent, Self::Failed, Self::Unregistered, Self::Cancelled];

    /// Its name in lower case, which `parse` reads.
    pub fn as_str(self) -> &'static str {
        ["pending", "sent", "failed", "unregistered", "cancelled"][self as usize]
    }
}

impl std::str::FromStr for DeliveryState {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|state| state.as_str() == word);
        found.ok_or_else(|| Error::settings("`state` must be pending, sent, failed, unregistered or cancelled"))
    }
}

/// One recipient's outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The recipient.
    pub recipient: Recipient,
    /// The recipient's state.
    pub state: DeliveryState,
    /// How many attempts it has had.
    pub attempts: u32,
    /// Why it was given up on, in one word such as `INVALID_ARGUMENT`.
    pub code: Option<String>,
    /// Why it was given up on, in a sentence.
    pub reason: Option<String>,
    /// When it stopped being pending.
    pub finished_at: Option<SystemTime>,
}

/// One reason for which recipients were given up on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cause {
    /// As in [`Delivery::code`].
    pub code: String,
    /// How many have that code.
    pub recipients: u64,
    /// The [reason](Delivery::reason) of one of them.
    pub reason: Option<String>,
}

/// An address that FCM no longer knows, and that the app should forget.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnregisteredAddress {
    /// The token or installation id.
    pub recipient: Recipient,
    /// When FCM first said so.
    pub at: SystemTime,
    /// What to pass as `after`, at any later time, for the addresses found since this one.
    pub cursor: String,
}

/// Part of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<T> {
    /// What is on this page.
    pub items: Vec<T>,
    /// What to pass as `after` for the next page, if there is one.
    pub next: Option<String>,
}

/// A notification's row.
pub(super) struct StoredNotification {
    pub number: i64,
    pub last_leased_seq: i64,
    pub progress: Progress,
}

fn stored_notification(row: &Row) -> StoredNotification {
    let [recipients, sent, failed, unregistered, cancelled] = [2, 3, 4, 5, 6].map(|column| count(row, column));
    let message: serde_json::Value = serde_json::from_str(row.text(9).unwrap_or_default()).unwrap_or_default();
    let progress = Progress {
        id: text(row, 1),
        title: message["notification"]["title"].as_str().map(Into::into),
        recipients,
        pending: recipients.saturating_sub(sent + failed + unregistered + cancelled),
        sent,
        failed,
        unregistered,
        cancelled,
        is_cancelled: row.integer(10) == Some(1),
        created_at: time(row, 7),
        send_at: time(row, 8),
    };
    let [number, last_leased_seq] = [0, 11].map(|column| row.integer(column).unwrap_or(0));
    StoredNotification { number, last_leased_seq, progress }
}

fn cursor(after: Option<&str>, start: i64) -> Result<Value> {
    let number = after.map_or(Ok(start), str::parse);
    number
        .map(Into::into)
        .map_err(|error| Error::settings("`after` must be the `next` of an earlier page").with_source(error, &[]))
}

impl Notifications {
    pub(super) async fn find(&self, id: &str) -> Result<StoredNotification> {
        // An id is hexadecimal. Other text matches nothing, and PostgreSQL would refuse some of it, such as a NUL.
        let possible = if id.bytes().all(|byte| byte.is_ascii_hexdigit()) { id } else { "" };
        let sql = format!("SELECT {COLUMNS} WHERE id = $1 AND is_whole = 1");
        let rows = self.tables.read(Statement::new(sql, [possible.into()])).await?;
        let missing = || {
            Error::new(ErrorKind::NotFound, format!("there is no notification {:?}; it may have expired", excerpt(id)))
        };
        rows.first().map(stored_notification).ok_or_else(missing)
    }

    /// Reads one page. The first column of `sql` must be the row's cursor.
    async fn page<T>(&self, sql: &str, values: Vec<Value>, size: usize, item: fn(&Row) -> T) -> Result<Page<T>> {
        let rows = self.tables.read(Statement::new(format!("{sql} LIMIT {}", size + 1), values)).await?;
        let next = (rows.len() > size).then(|| count(&rows[size - 1], 0).to_string());
        Ok(Page { items: rows.iter().take(size).map(item).collect(), next })
    }

    /// The store's depths, in recipients.
    ///
    /// `ready` counts the pending recipients whose `send_at` has passed, including those that are being sent or wait
    /// for a retry, and `delayed` counts the rest. `oldest_age` is the time since the earliest `send_at` among the
    /// ready ones. The other figures are `None`.
    pub async fn stats(&self) -> Result<Stats> {
        let sql = "SELECT CAST(sum(pending) FILTER (WHERE send_at <= {now}) AS BIGINT),
                CAST(sum(pending) FILTER (WHERE send_at > {now}) AS BIGINT), {now} - min(send_at)
            FROM (SELECT send_at, recipients - sent - failed - unregistered - cancelled AS pending
                  FROM brimful.push_notifications WHERE idle_since IS NULL) AS unfinished";
        let mut stats = Stats::default();
        if let Some(row) = self.tables.read(Statement::new(sql, [])).await?.first() {
            (stats.ready, stats.delayed) = (Some(count(row, 0)), Some(count(row, 1)));
            stats.oldest_age = row.integer(2).and_then(|age| age.try_into().ok()).map(Duration::from_millis);
        }
        Ok(stats)
    }

    /// Whether no recipient is pending.
    pub(crate) async fn is_idle(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM brimful.push_notifications WHERE idle_since IS NULL LIMIT 1";
        Ok(self.tables.read(Statement::new(sql, [])).await?.is_empty())
    }

    /// One notification's counts.
    pub async fn progress(&self, id: &str) -> Result<Progress> {
        Ok(self.find(id).await?.progress)
    }

    /// The notifications, newest first. Here and below, `after` is `None` for the first page.
    pub async fn list(&self, after: Option<&str>) -> Result<Page<Progress>> {
        let sql = format!("SELECT {COLUMNS} WHERE number < $1 AND is_whole = 1 ORDER BY number DESC");
        self.page(&sql, vec![cursor(after, i64::MAX)?], NOTIFICATIONS_PER_PAGE, |row| stored_notification(row).progress)
            .await
    }

    /// Each recipient's outcome, in the order that they were given, for all or for those in one state.
    pub async fn deliveries(
        &self,
        id: &str,
        state: Option<DeliveryState>,
        after: Option<&str>,
    ) -> Result<Page<Delivery>> {
        self.deliveries_where(id, state, None, after).await
    }

    /// As [`deliveries`](Self::deliveries), for the recipients of one [cause](Cause::code).
    pub async fn deliveries_of_cause(&self, id: &str, code: &str, after: Option<&str>) -> Result<Page<Delivery>> {
        // PostgreSQL refuses a NUL, which no code has.
        self.deliveries_where(id, None, Some(code.replace('\0', " ")), after).await
    }

    async fn deliveries_where(
        &self,
        id: &str,
        state: Option<DeliveryState>,
        code: Option<String>,
        after: Option<&str>,
    ) -> Result<Page<Delivery>> {
        let StoredNotification { number, last_leased_seq, progress } = self.find(id).await?;
        // Cancelling does not change the rows of recipients that were never leased, so their state is set here.
        let sql = "SELECT * FROM (
                SELECT seq, kind, address, CASE WHEN seq > $3 THEN 4 ELSE state END AS state, attempts, code, detail, finished_at
                FROM brimful.push_deliveries WHERE notification = $1 AND seq > $2) AS d
            WHERE state = coalesce($4, state) AND ($5 IS NULL OR (code = $5 AND state IN (2, 3))) ORDER BY seq";
        let cancelled_after = if progress.is_cancelled { last_leased_seq } else { i64::MAX };
        let state = Value::Integer(state.map(|state| state as i64));
        let delivery = |row: &Row| Delivery {
            recipient: Recipient::from_stored(row.text(1), row.text(2)),
            state: DeliveryState::ALL.get(count(row, 3) as usize).copied().unwrap_or(DeliveryState::Failed),
            attempts: count(row, 4) as u32,
            // A pending recipient has not been given up on, though its row may have a code.
            code: row.text(5).filter(|_| count(row, 3) > 0).map(Into::into),
            reason: row.text(6).filter(|_| count(row, 3) > 0).map(Into::into),
            finished_at: row.integer(7).map(|_| time(row, 7)),
        };
        self.page(
            sql,
            vec![number.into(), cursor(after, 0)?, cancelled_after.into(), state, Value::Text(code)],
            RECIPIENTS_PER_PAGE,
            delivery,
        )
        .await
    }

    /// Why a notification's recipients were given up on, the commonest cause first.
    pub async fn causes(&self, id: &str) -> Result<Vec<Cause>> {
        let sql = "SELECT code, count(*), min(detail) FROM brimful.push_deliveries
            WHERE notification = $1 AND state IN (2, 3) GROUP BY code ORDER BY 2 DESC, 1";
        let rows = self.tables.read(Statement::new(sql, [self.find(id).await?.number.into()])).await?;
        let cause =
            |row: &Row| Cause { code: text(row, 0), recipients: count(row, 1), reason: row.text(2).map(Into::into) };
        Ok(rows.iter().map(cause).collect())
    }

    /// The addresses that FCM no longer knows, oldest first. Each is listed for 30 days, or for as long as
    /// notifications are kept if that is longer.
    pub async fn unregistered(&self, after: Option<&str>) -> Result<Page<UnregisteredAddress>> {
        let sql =
            "SELECT number, kind, address, found_at FROM brimful.push_unregistered WHERE number > $1 ORDER BY number";
        let address = |row: &Row| UnregisteredAddress {
            recipient: Recipient::from_stored(row.text(1), row.text(2)),
            at: time(row, 3),
            cursor: count(row, 0).to_string(),
        };
        self.page(sql, vec![cursor(after, 0)?], RECIPIENTS_PER_PAGE, address).await
    }
}
