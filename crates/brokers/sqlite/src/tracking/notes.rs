//! What a group stores beside a message: its notes, and a corrected body. A pair of numbers names the group and the message.

use std::ops::RangeInclusive;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Result, ToSql};

use crate::transaction::Transaction;

const DELETE_NOTES: &str = "DELETE FROM brimful_notes WHERE grp = ?1 AND message = ?2";
const DELETE_BODY: &str = "DELETE FROM brimful_bodies WHERE grp = ?1 AND message = ?2";

/// The statement that sets one column of a message's notes to `?3`.
macro_rules! setting {
    ($column:literal) => {
        concat!(
            "INSERT INTO brimful_notes (grp, message, ",
            $column,
            ") VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET ",
            $column,
            " = ?3"
        )
    };
}

fn set(transaction: &Transaction<'_>, sql: &str, (group, message): (i64, i64), value: impl ToSql) -> Result<()> {
    transaction.execute(sql, (group, message, value)).map(drop)
}

pub(crate) fn set_due(transaction: &Transaction<'_>, of: (i64, i64), due: i64) -> Result<()> {
    set(transaction, setting!("due"), of, due)
}

pub(crate) fn set_last_error(transaction: &Transaction<'_>, of: (i64, i64), reason: &str) -> Result<()> {
    set(transaction, setting!("last_error"), of, reason)
}

pub(crate) fn set_progress(transaction: &Transaction<'_>, of: (i64, i64), progress: &[u8]) -> Result<()> {
    set(transaction, setting!("progress"), of, progress)
}

pub(crate) fn set_prefetched(transaction: &Transaction<'_>, of: (i64, i64), lease_id: i64) -> Result<()> {
    set(transaction, setting!("prefetched"), of, lease_id)
}

pub(crate) fn clear_prefetched(transaction: &Transaction<'_>, of: (i64, i64)) -> Result<()> {
    transaction.execute("UPDATE brimful_notes SET prefetched = NULL WHERE grp = ?1 AND message = ?2", of).map(drop)
}

/// Gives the message this body, for this group alone.
pub(crate) fn set_body(transaction: &Transaction<'_>, of: (i64, i64), body: &[u8]) -> Result<()> {
    // The first release reads only the message's own row.
    let in_place = "UPDATE brimful_messages SET body = ?2 WHERE number = ?1 AND holders = 1";
    if transaction.execute(in_place, (of.1, body))? > 0 {
        return transaction.execute(DELETE_BODY, of).map(drop);
    }
    set(transaction, "INSERT OR REPLACE INTO brimful_bodies VALUES (NULL, ?1, ?2, ?3)", of, body)
}

/// The body that replaces the message's own. Only a redriven message can have one.
pub(crate) fn body(db: &Connection, of: (i64, i64)) -> Result<Option<Bytes>> {
    db.prepare_cached("SELECT body FROM brimful_bodies WHERE grp = ?1 AND message = ?2")?
        .query_row(of, |row| row.get::<_, Vec<u8>>(0).map(Into::into))
        .optional()
}

/// Records that the group is done with the message, and deletes what it stores beside it.
pub(crate) fn drop_message(transaction: &Transaction<'_>, of: (i64, i64)) -> Result<()> {
    transaction.execute(DELETE_NOTES, of)?;
    transaction.execute(DELETE_BODY, of)?;
    transaction.drop_reference(of.1)
}

/// Which of a group's messages may have notes. It is read once for many messages, so that the others cost no statement.
pub(crate) struct Noted {
    group: i64,
    numbers: RangeInclusive<i64>,
}

impl Noted {
    pub fn read(db: &Connection, group: i64) -> Result<Self> {
        let sql = "SELECT coalesce((SELECT min(message) FROM brimful_notes WHERE grp = ?1), 0),
                          coalesce((SELECT max(message) FROM brimful_notes WHERE grp = ?1), 0)";
        db.prepare_cached(sql)?.query_row([group], |row| Ok(Self { group, numbers: row.get(0)?..=row.get(1)? }))
    }

    /// Does what [`drop_message`] does.
    pub fn drop_message(&self, transaction: &Transaction<'_>, message: i64, is_redriven: bool) -> Result<()> {
        if self.numbers.contains(&message) {
            transaction.execute(DELETE_NOTES, (self.group, message))?;
        }
        if is_redriven {
            transaction.execute(DELETE_BODY, (self.group, message))?;
        }
        transaction.drop_reference(message)
    }
}
