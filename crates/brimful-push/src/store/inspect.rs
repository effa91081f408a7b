//! Looking up what has become of notifications.

use std::time::SystemTime;

use brimful::__private::tables::{Row, Statement, Value};
use brimful::{Error, ErrorKind, Result};

use super::{Notifications, count, text, time};
use crate::{Recipient, mistake};

const PER_PAGE: usize = 1000;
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
    /// Their address is dead.
    pub unregistered: u64,
    /// Not sent to, since the notification was cancelled.
    pub cancelled: u64,
    /// When it was accepted.
    pub created_at: SystemTime,
    /// When its sending may begin.
    pub send_at: SystemTime,
}

/// Where one recipient stands. [`Progress`] says what each means.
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
        found.ok_or_else(|| mistake("`state` must be pending, sent, failed, unregistered or cancelled"))
    }
}

/// One recipient's outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// Whose it is.
    pub recipient: Recipient,
    /// Where it stands.
    pub state: DeliveryState,
    /// How often it was taken to be sent.
    pub attempts: u32,
    /// Why it was given up on, in one word such as `INVALID_ARGUMENT`.
    pub code: Option<String>,
    /// The same in a sentence.
    pub reason: Option<String>,
    /// When it ended.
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

pub(super) struct Found {
    pub number: i64,
    pub is_cancelled: bool,
    pub lent_to: i64,
    progress: Progress,
}

fn found(row: &Row) -> Found {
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
        created_at: time(row, 7),
        send_at: time(row, 8),
    };
    let [number, is_cancelled, lent_to] = [0, 10, 11].map(|column| row.integer(column).unwrap_or(0));
    Found { number, is_cancelled: is_cancelled == 1, lent_to, progress }
}

fn cursor(after: Option<&str>, start: i64) -> Result<Value> {
    let number = after.map_or(Ok(start), str::parse);
    number.map(Into::into).map_err(|_| mistake("`after` must be the `next` of an earlier page"))
}

impl Notifications {
    pub(super) async fn find(&self, id: &str) -> Result<Found> {
        let possible = if id.bytes().all(|byte| byte.is_ascii_hexdigit()) { id } else { "" };
        let sql = format!("SELECT {COLUMNS} WHERE id = $1 AND is_whole = 1");
        let rows = self.tables.read(Statement::new(sql, [possible.into()])).await?;
        let missing =
            || Error::new(ErrorKind::NotFound, format!("there is no notification {id:?}; it may have expired"));
        rows.first().map(found).ok_or_else(missing)
    }

    /// The rows' first column is their cursor.
    async fn page<T>(&self, sql: &str, values: Vec<Value>, size: usize, item: fn(&Row) -> T) -> Result<Page<T>> {
        let rows = self.tables.read(Statement::new(format!("{sql} LIMIT {}", size + 1), values)).await?;
        let next = (rows.len() > size).then(|| count(&rows[size - 1], 0).to_string());
        Ok(Page { items: rows.iter().take(size).map(item).collect(), next })
    }

    /// One notification's counts.
    pub async fn progress(&self, id: &str) -> Result<Progress> {
        Ok(self.find(id).await?.progress)
    }

    /// The notifications, newest first. Here and below, `after` is `None` for the first page.
    pub async fn list(&self, after: Option<&str>) -> Result<Page<Progress>> {
        let sql = format!("SELECT {COLUMNS} WHERE number < $1 AND is_whole = 1 ORDER BY number DESC");
        self.page(&sql, vec![cursor(after, i64::MAX)?], NOTIFICATIONS_PER_PAGE, |row| found(row).progress).await
    }

    /// Each recipient's outcome, in the order that they were given, for all or for those in one state.
    pub async fn deliveries(
        &self,
        id: &str,
        state: Option<DeliveryState>,
        after: Option<&str>,
    ) -> Result<Page<Delivery>> {
        let Found { number, is_cancelled, lent_to, .. } = self.find(id).await?;
        let sql = "SELECT * FROM (
                SELECT seq, kind, address, CASE WHEN seq > $3 THEN 4 ELSE state END AS state, attempts, code, detail, finished_at
                FROM brimful.push_deliveries WHERE notification = $1 AND seq > $2) AS d
            WHERE state = coalesce($4, state) ORDER BY seq";
        let cancelled_after = if is_cancelled { lent_to } else { i64::MAX };
        let state = Value::Integer(state.map(|state| state as i64));
        let delivery = |row: &Row| Delivery {
            recipient: Recipient::stored(row.text(1), row.text(2)),
            state: DeliveryState::ALL.get(count(row, 3) as usize).copied().unwrap_or(DeliveryState::Failed),
            attempts: count(row, 4) as u32,
            code: row.text(5).map(Into::into),
            reason: row.text(6).map(Into::into),
            finished_at: row.integer(7).map(|_| time(row, 7)),
        };
        self.page(sql, vec![number.into(), cursor(after, 0)?, cancelled_after.into(), state], PER_PAGE, delivery).await
    }

    /// Why a notification's recipients were given up on, the commonest cause first.
    pub async fn causes(&self, id: &str) -> Result<Vec<Cause>> {
        let sql = "SELECT code, count(*) FROM brimful.push_deliveries
            WHERE notification = $1 AND state IN (2, 3) GROUP BY code ORDER BY 2 DESC, 1";
        let rows = self.tables.read(Statement::new(sql, [self.find(id).await?.number.into()])).await?;
        Ok(rows.iter().map(|row| Cause { code: text(row, 0), recipients: count(row, 1) }).collect())
    }

    /// The addresses that FCM no longer knows, oldest first. Each is listed for 30 days, or as long as notifications are kept.
    pub async fn unregistered(&self, after: Option<&str>) -> Result<Page<UnregisteredAddress>> {
        let sql =
            "SELECT number, kind, address, found_at FROM brimful.push_unregistered WHERE number > $1 ORDER BY number";
        let address = |row: &Row| UnregisteredAddress {
            recipient: Recipient::stored(row.text(1), row.text(2)),
            at: time(row, 3),
            cursor: count(row, 0).to_string(),
        };
        self.page(sql, vec![cursor(after, 0)?], PER_PAGE, address).await
    }
}
