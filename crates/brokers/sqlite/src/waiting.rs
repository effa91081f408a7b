//! Puts messages in `brimful_waiting`, and keeps each key's order in `brimful_lanes`.

use brimful_broker::Priority;
use rusqlite::{Connection, OptionalExtension, Result, Row};

use crate::members::Settings;
use crate::subqueues::{BLOCKED, Rotation};
use crate::transaction::{Transaction, priority_at};

pub(crate) const INSERT: &str = "INSERT INTO brimful_waiting VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
/// Removes the start of a subqueue, up to a due time and position.
pub(crate) const REMOVE_RANGE: &str = "
    DELETE FROM brimful_waiting WHERE grp = ?1 AND blocked = ?2 AND due >= ?3 AND (due, position) <= (?4, ?5)";

/// The due times to read, in order. Due retries and delayed messages come first, so that they do not wait behind the whole
/// backlog. Then come the messages that have no due time, which is stored as 0.
pub(crate) fn due_ranges(now: i64) -> [(i64, i64); 2] {
    [(1, now), (0, 0)]
}

/// A row of `brimful_waiting`.
#[derive(Clone, Copy)]
pub(crate) struct Waiting {
    pub due: i64,
    pub position: i64,
    pub subqueue: i64,
    pub message: i64,
    pub attempts: u32,
}

impl Waiting {
    /// Reads the first columns, which are `due, position, blocked, message, attempts`.
    pub fn of(row: &Row<'_>) -> Result<Self> {
        let (due, position, subqueue) = (row.get(0)?, row.get(1)?, row.get(2)?);
        Ok(Self { due, position, subqueue, message: row.get(3)?, attempts: row.get(4)? })
    }

    pub fn remove(&self, transaction: &Transaction<'_>, group: i64) -> Result<()> {
        let sql = "DELETE FROM brimful_waiting WHERE grp = ?1 AND blocked = ?2 AND due = ?3 AND position = ?4";
        transaction.execute(sql, (group, self.subqueue, self.due, self.position)).map(drop)
    }
}

/// A message that is about to wait in one group.
pub(crate) struct Entry<'a> {
    pub group: i64,
    pub position: i64,
    pub message: i64,
    pub key: Option<&'a str>,
    pub rotation: Rotation,
    pub due: i64,
    pub attempts: u32,
}

impl Entry<'_> {
    /// Adds it to its shared subqueue, or in an ordered group blocks it if an earlier message of its key is unfinished.
    pub fn enqueue(&self, transaction: &Transaction<'_>, ordered: bool) -> Result<()> {
        let is_follower = self.join_key(transaction)?;
        self.insert(transaction, self.shared_subqueue(is_follower, ordered))
    }

    /// The same, after a verdict. Where keys take turns, a message that is due goes straight back to its key's subqueue.
    pub fn requeue(&self, transaction: &mut Transaction<'_>, settings: &Settings) -> Result<()> {
        let is_follower = self.join_key(transaction)?;
        let subqueue = if settings.turns.is_none() || self.due > 0 || (is_follower && settings.ordered) {
            self.shared_subqueue(is_follower, settings.ordered)
        } else {
            self.rotation.subqueue_of(transaction, self.group, self.key)?
        };
        self.insert(transaction, subqueue)
    }

    fn shared_subqueue(&self, is_follower: bool, ordered: bool) -> i64 {
        match (is_follower, ordered) {
            (false, _) => self.rotation.heads(),
            (true, false) => self.rotation.followers(),
            (true, true) => BLOCKED,
        }
    }

    /// Lists it under its key, and tells whether an earlier message is listed there.
    fn join_key(&self, transaction: &Transaction<'_>) -> Result<bool> {
        let Some(key) = self.key else { return Ok(false) };
        transaction.execute(
            "INSERT INTO brimful_lanes VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET due = ?4 WHERE due <> ?4",
            (self.group, key, self.position, self.due),
        )?;
        is_follower(transaction.db, self.group, key, self.position)
    }

    fn insert(&self, transaction: &Transaction<'_>, subqueue: i64) -> Result<()> {
        let row = (self.group, subqueue, self.due, self.position, self.message, self.attempts);
        transaction.execute(INSERT, row).map(drop)
    }
}

/// Whether an earlier message of the key is unfinished.
pub(crate) fn is_follower(db: &Connection, group: i64, key: &str, position: i64) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM brimful_lanes WHERE grp = ?1 AND key = ?2 AND position < ?3")?
        .exists((group, key, position))
}

/// Removes a finished message from its key's queue. Follow it with [`unblock_oldest`].
pub(crate) fn leave_key(transaction: &Transaction<'_>, group: i64, key: &str, position: i64) -> Result<()> {
    let sql = "DELETE FROM brimful_lanes WHERE grp = ?1 AND key = ?2 AND position = ?3";
    transaction.execute(sql, (group, key, position)).map(drop)
}

/// Unblocks the key's oldest message, and tells whether it was blocked.
pub(crate) fn unblock_oldest(transaction: &Transaction<'_>, group: i64, key: &str) -> Result<bool> {
    let head: Option<(i64, i64, bool, Priority)> = (transaction.db)
        .prepare_cached(
            "SELECT l.due, l.position, message NOT NULL, headers FROM brimful_lanes l
             LEFT JOIN brimful_waiting w ON w.grp = ?1 AND blocked = 1 AND w.due = l.due AND w.position = l.position
             LEFT JOIN brimful_messages ON number = message
             WHERE l.grp = ?1 AND l.key = ?2 ORDER BY l.position",
        )?
        .query_row((group, key), |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, priority_at(row, 3)?)))
        .optional()?;
    let Some((due, position, true, priority)) = head else { return Ok(false) };
    let unblock =
        "UPDATE brimful_waiting SET blocked = ?4 WHERE grp = ?1 AND blocked = 1 AND due = ?2 AND position = ?3";
    transaction.execute(unblock, (group, due, position, Rotation::unlabelled(priority).heads())).and(Ok(true))
}
