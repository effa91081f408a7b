//! One write transaction, and the changes to the tables that several operations share.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::tracking::UNIQUE_HEADER;
use brimful_broker::{Content, Priority};
use rusqlite::{Connection, Params, Result, Row};

pub(crate) const MICROS_PER_MILLI: i64 = 1000;
/// Deleting a large row reads each of its pages, so a job that deletes many stops at this size.
pub(crate) const BYTES_DELETED_PER_WRITE: i64 = 4 * BYTES_PER_CALL as i64;

pub(crate) struct Transaction<'a> {
    pub db: &'a Connection,
    /// Milliseconds since 1970. It is read after taking the lock, so that the wait for the lock shortens no lease.
    pub now: i64,
    /// The last number that this transaction drew. It is stored at the commit.
    last_number: Option<i64>,
    /// Queues that may have something new to receive.
    changed_queues: HashSet<Arc<str>>,
    /// The queue of the last publish and its groups. It saves a query when the next publish is to the same queue.
    pub recipients: Option<(Arc<str>, Arc<[i64]>)>,
}

impl<'a> Transaction<'a> {
    pub fn begin(db: &'a Connection) -> Result<Self> {
        db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        Ok(Self { db, now: now(), last_number: None, changed_queues: HashSet::new(), recipients: None })
    }

    /// Gives the queues that were marked as changed.
    pub fn commit(mut self) -> Result<HashSet<Arc<str>>> {
        if let Some(number) = self.last_number {
            self.execute("UPDATE brimful_meta SET last_number = ?1", [number])?;
        }
        self.execute("COMMIT", [])?;
        Ok(std::mem::take(&mut self.changed_queues))
    }

    pub fn execute(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        self.db.prepare_cached(sql)?.execute(parameters)
    }

    /// Wakes the queue's consumers after the commit.
    pub fn mark_changed(&mut self, queue: &Arc<str>) {
        if !self.changed_queues.contains(queue) {
            self.changed_queues.insert(queue.clone());
        }
    }

    pub fn last_number(&self) -> Result<i64> {
        self.last_number.map_or_else(|| last_number(self.db), Ok)
    }

    pub fn next_number(&mut self) -> Result<i64> {
        let next = self.last_number()? + 1;
        Ok(*self.last_number.insert(next))
    }

    /// The value of `due` for a wait of this length. It rounds up, so that nothing is delivered early.
    pub fn due_after(&self, wait: Duration) -> i64 {
        if wait.is_zero() { 0 } else { self.now + millis(wait) + 1 }
    }

    /// Records that one group is done with a message, and deletes the message if no other group holds it.
    pub fn drop_reference(&self, message: i64) -> Result<()> {
        if self.execute("DELETE FROM brimful_messages WHERE number = ?1 AND holders = 1", [message])? == 0 {
            self.execute("UPDATE brimful_messages SET holders = holders - 1 WHERE number = ?1", [message])?;
        }
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.db.is_autocommit() {
            let _ = self.db.execute_batch("ROLLBACK");
        }
    }
}

/// The last number that was drawn before the last commit.
pub(crate) fn last_number(db: &Connection) -> Result<i64> {
    db.prepare_cached("SELECT last_number FROM brimful_meta")?.query_row([], |row| row.get(0))
}

/// Reads the four columns `type, key, headers, body`, starting at `first`.
pub(crate) fn content_at(row: &Row<'_>, first: usize) -> Result<Content> {
    let text = |offset: usize| Ok::<_, rusqlite::Error>(row.get_ref(first + offset)?.as_str_or_null()?);
    Ok(Content {
        message_type: text(0)?.map(Into::into),
        key: text(1)?.map(Into::into),
        headers: headers_at(row, first + 2)?,
        body: row.get::<_, Vec<u8>>(first + 3)?.into(),
    })
}

fn headers_at(row: &Row<'_>, column: usize) -> Result<Vec<(String, String)>> {
    let headers = row.get_ref(column)?.as_str_or_null()?.map_or(Ok(Vec::new()), serde_json::from_str);
    headers
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into()))
}

/// A message with only the headers in this column, if they may include `name`. Most do not, and need no parsing.
fn with_header_at(row: &Row<'_>, column: usize, name: &str) -> Result<Option<Content>> {
    if !row.get_ref(column)?.as_str_or_null()?.is_some_and(|headers| headers.contains(name)) {
        return Ok(None);
    }
    Ok(Some(Content { headers: headers_at(row, column)?, ..Content::default() }))
}

/// Reads a message's priority from its column `headers`.
pub(crate) fn priority_at(row: &Row<'_>, column: usize) -> Result<Priority> {
    Ok(with_header_at(row, column, Priority::HEADER)?.map_or(Priority::Normal, |content| content.priority()))
}

/// Reads a message's unique key from its column `headers`.
pub(crate) fn unique_key_at(row: &Row<'_>, column: usize) -> Result<Option<String>> {
    Ok(with_header_at(row, column, UNIQUE_HEADER)?.and_then(|content| content.unique_key().map(Into::into)))
}

pub(crate) fn time(millis: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + duration(millis)
}

pub(crate) fn now() -> i64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_nanos().div_ceil(1_000_000) as i64
}

pub(crate) fn micros(duration: Duration) -> i64 {
    integer(duration.as_micros())
}

/// The number, or the largest that SQLite can store.
pub(crate) fn integer(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn duration(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0).cast_unsigned())
}
