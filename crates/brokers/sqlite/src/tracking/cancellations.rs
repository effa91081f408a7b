//! Leased messages that are cancelled. Each keeps its lease and its key until a verdict comes or the lease ends.

use std::collections::HashMap;
use std::sync::Arc;

use brimful_broker::Address;
use rusqlite::{Connection, OptionalExtension, Result, Row};

use super::find::{Finder, Found, Lease, Place};
use super::finished;
use super::removal::Removal;
use crate::transaction::Transaction;

#[derive(Clone, Copy)]
pub(crate) struct Cancellation {
    pub attempts: u32,
    pub cancelled_at: i64,
    /// Until when the message is kept.
    pub expires_at: i64,
}

/// Reads the columns `message, attempts, cancelled_at, expires_at`.
fn read(row: &Row<'_>) -> Result<(i64, Cancellation)> {
    let (message, attempts, cancelled_at, expires_at) = row.try_into()?;
    Ok((message, Cancellation { attempts, cancelled_at, expires_at }))
}

pub(super) fn add(transaction: &Transaction<'_>, group: i64, lease: &Lease, cancellation: Cancellation) -> Result<()> {
    let Cancellation { attempts, cancelled_at, expires_at } = cancellation;
    let row = (group, lease.message, lease.position, attempts, cancelled_at, expires_at);
    transaction.execute("INSERT INTO brimful_cancellations VALUES (?1, ?2, ?3, ?4, ?5, ?6)", row).map(drop)
}

pub(crate) fn remove(transaction: &Transaction<'_>, row: (i64, i64)) -> Result<()> {
    transaction.execute("DELETE FROM brimful_cancellations WHERE grp = ?1 AND message = ?2", row).map(drop)
}

pub(crate) fn of(db: &Connection, group: i64, message: i64) -> Result<Option<Cancellation>> {
    let sql =
        "SELECT message, attempts, cancelled_at, expires_at FROM brimful_cancellations WHERE grp = ?1 AND message = ?2";
    Ok(db.prepare_cached(sql)?.query_row((group, message), read).optional()?.map(|(_, cancellation)| cancellation))
}

/// By message. There are no more of them than there were leases.
pub(crate) fn all(db: &Connection, group: i64) -> Result<HashMap<i64, Cancellation>> {
    let sql = "SELECT message, attempts, cancelled_at, expires_at FROM brimful_cancellations WHERE grp = ?1";
    db.prepare_cached(sql)?.query_map([group], read)?.collect()
}

/// The numbers of the cancelled messages that have yet to get a verdict.
pub(crate) fn leased(db: &Connection, address: &Address) -> Result<Vec<i64>> {
    let mut statement = db.prepare_cached(
        "SELECT c.message FROM brimful_groups g
         CROSS JOIN brimful_cancellations c ON c.grp = g.id
         CROSS JOIN brimful_loans l ON l.grp = c.grp AND l.position = c.position
         WHERE queue = ?1 AND name = ?2",
    )?;
    statement.query_map((&*address.queue, &*address.group), |row| row.get(0))?.collect()
}

/// Those whose leases have ended, or got a verdict from the first release.
pub(super) fn ended(db: &Connection, group: i64, now: i64) -> Result<Vec<(i64, Cancellation)>> {
    let mut statement = db.prepare_cached(
        "SELECT message, attempts, cancelled_at, expires_at FROM brimful_cancellations c WHERE grp = ?1
         AND NOT EXISTS (SELECT 1 FROM brimful_loans WHERE grp = ?1 AND position = c.position AND ends_at > ?2)",
    )?;
    statement.query_map((group, now), read)?.collect()
}

/// Finishes the [`ended`] ones as cancelled, even if the first release has put them back to wait.
pub(crate) fn finish_ended(transaction: &mut Transaction<'_>, queue: &Arc<str>, group: i64) -> Result<()> {
    let ended = ended(transaction.db, group, transaction.now)?;
    if ended.is_empty() {
        return Ok(());
    }
    let (mut finder, mut removal) = (Finder::new(transaction.db, group), Removal::begin(transaction, queue, group)?);
    for (message, cancellation) in ended {
        remove(transaction, (group, message))?;
        if let Some(found @ Found { place: Place::Waiting(_) | Place::Leased(_), .. }) = finder.find(message)? {
            removal.take_out(transaction, &found)?;
            finished::cancelled(transaction, (group, message), found.key.as_deref(), cancellation)?;
        }
    }
    removal.end(transaction)
}
