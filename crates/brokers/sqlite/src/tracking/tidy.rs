//! Removes what has expired, and what was stored beside messages that the first release has finished.
//!
//! Both are absent for every caller already, so one queue's consumer removes them for the whole file. It looks first, and
//! takes the write lock only if it finds any.

use brimful_broker::Address;
use rusqlite::{Connection, Result};

use super::cancellations;
use crate::groups;
use crate::transaction::{BYTES_DELETED_PER_WRITE, Transaction};

/// As many as one settle can finish, so that removing keeps up with consuming.
pub(crate) const EXPIRED_PER_CALL: usize = 4096;
/// How many rows of each of [`SWEPT_TABLES`] one call checks.
pub(crate) const SWEPT_PER_CALL: usize = 1000;
/// Each has the columns `id` and `message`.
const SWEPT_TABLES: [&str; 3] = ["brimful_notes", "brimful_bodies", "brimful_unique_keys"];

/// For each of [`SWEPT_TABLES`], the id of the last row that was checked.
pub(crate) type SweptTo = [i64; SWEPT_TABLES.len()];

#[derive(Default)]
pub(crate) struct Leftovers {
    /// Ids in `brimful_finished`.
    expired: Vec<i64>,
    /// The table, the id and the message of rows whose messages are gone.
    orphans: Vec<(&'static str, i64, i64)>,
    /// The group, if it has cancelled messages that no consumer has any more.
    with_cancellations: Option<i64>,
    pub swept_to: SweptTo,
    pub has_more: bool,
}

impl Leftovers {
    pub fn is_empty(&self) -> bool {
        self.expired.is_empty() && self.orphans.is_empty() && self.with_cancellations.is_none()
    }

    fn add_expired(&mut self, db: &Connection, now: i64) -> Result<()> {
        let mut statement = db.prepare_cached(
            "SELECT id, length(body) + coalesce(length(result), 0)
             FROM brimful_finished CROSS JOIN brimful_messages ON number = message
             WHERE expires_at <= ?1 ORDER BY expires_at",
        )?;
        let (mut rows, mut bytes) = (statement.query([now])?, 0);
        while let Some(row) = rows.next()? {
            if self.expired.len() == EXPIRED_PER_CALL || bytes >= BYTES_DELETED_PER_WRITE {
                self.has_more = true;
                break;
            }
            self.expired.push(row.get(0)?);
            bytes += row.get::<_, i64>(1)?;
        }
        Ok(())
    }

    /// Gives where the next call is to go on.
    fn add_orphans(&mut self, db: &Connection, table: &'static str, after: i64) -> Result<i64> {
        let sql = format!(
            "SELECT id, message, NOT EXISTS (SELECT 1 FROM brimful_messages WHERE number = message) FROM {table}
             WHERE id > ?1 ORDER BY id"
        );
        let rows: Vec<(i64, i64, bool)> = (db.prepare_cached(&sql)?.query_map([after], |row| row.try_into())?)
            .take(SWEPT_PER_CALL)
            .collect::<Result<_>>()?;
        let before = self.orphans.len();
        self.orphans.extend(rows.iter().filter(|(.., is_orphan)| *is_orphan).map(|row| (table, row.0, row.1)));
        let Some(&(last, ..)) = rows.get(SWEPT_PER_CALL - 1) else { return Ok(0) };
        // Rows that are in use are no reason to go on at once.
        self.has_more |= self.orphans.len() > before;
        Ok(last)
    }
}

pub(crate) fn find(db: &Connection, address: &Address, swept_to: SweptTo, now: i64) -> Result<Leftovers> {
    let mut found = Leftovers::default();
    found.add_expired(db, now)?;
    for (index, table) in SWEPT_TABLES.into_iter().enumerate() {
        found.swept_to[index] = found.add_orphans(db, table, swept_to[index])?;
    }
    if let Some(group) = groups::find(db, &address.queue, &address.group)? {
        found.with_cancellations = (!cancellations::ended(db, group, now)?.is_empty()).then_some(group);
    }
    Ok(found)
}

pub(crate) fn remove(transaction: &mut Transaction<'_>, address: &Address, found: &Leftovers) -> Result<()> {
    // Another process may have removed a row since it was found, and a new row may have its id.
    for id in &found.expired {
        transaction
            .execute("DELETE FROM brimful_finished WHERE id = ?1 AND expires_at <= ?2", (id, transaction.now))?;
    }
    for (table, id, message) in &found.orphans {
        transaction.execute(&format!("DELETE FROM {table} WHERE id = ?1 AND message = ?2"), (id, message))?;
    }
    found.with_cancellations.map_or(Ok(()), |group| cancellations::finish_ended(transaction, &address.queue, group))
}
