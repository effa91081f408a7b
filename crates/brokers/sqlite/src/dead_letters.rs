//! Listing, redriving and deleting dead letters.

use brimful_broker::shared::chunks::page_of;
use brimful_broker::shared::ids::Ids;
use brimful_broker::{Address, DeadLetterPage};
use rusqlite::{Connection, Result};

use crate::subqueues::Rotation;
use crate::tracking::notes;
use crate::transaction::{Transaction, content_at, priority_at, time};
use crate::waiting::Entry;
use crate::{groups, members};

/// The most dead letters that one commit removes, so that it holds the write lock only briefly.
pub(crate) const PER_COMMIT: usize = 2000;

#[derive(Clone, Copy)]
pub(crate) enum Removal {
    Redrive,
    Delete,
}

/// How much of a dead letter to read.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    Whole,
    /// All but its headers and its body.
    Reason,
}

pub(crate) fn page(
    db: &Connection,
    address: &Address,
    ids: &Ids,
    limit: usize,
    after: u64,
    detail: Detail,
) -> Result<DeadLetterPage> {
    let group = groups::find(db, &address.queue, &address.group)?;
    let mut statement = db.prepare_cached(match detail {
        Detail::Whole => {
            "SELECT number, reason, attempts, died_at, d.type, key, headers, coalesce(b.body, m.body)
             FROM brimful_dead d CROSS JOIN brimful_messages m ON number = d.message
             LEFT JOIN brimful_bodies b ON b.grp = ?1 AND b.message = number
             WHERE d.grp = ?1 AND d.message > ?2 ORDER BY d.message"
        }
        Detail::Reason => {
            "SELECT message, reason, attempts, died_at, type, key, NULL, x''
             FROM brimful_dead LEFT JOIN brimful_dead_keys USING (grp, message)
             WHERE grp = ?1 AND message > ?2 ORDER BY message"
        }
    })?;
    let letters = statement.query_map((group, after.cast_signed()), |row| {
        let id = ids.id(row.get::<_, i64>(0)?.cast_unsigned()).into();
        Ok(content_at(row, 4)?.into_dead_letter(id, row.get(1)?, row.get(2)?, time(row.get(3)?)))
    })?;
    page_of(letters, limit)
}

/// The numbers of the next dead letters after `after`.
pub(crate) fn numbers_after(db: &Connection, address: &Address, after: u64) -> Result<Vec<u64>> {
    let group = groups::find(db, &address.queue, &address.group)?;
    db.prepare_cached("SELECT message FROM brimful_dead WHERE grp = ?1 AND message > ?2 ORDER BY message LIMIT ?3")?
        .query_map((group, after.cast_signed(), PER_COMMIT as i64), |row| row.get(0).map(i64::cast_unsigned))?
        .collect()
}

/// Tells whether the message was a dead letter.
pub(crate) fn redrive_with_body(
    transaction: &mut Transaction<'_>,
    address: &Address,
    message: i64,
    body: &[u8],
) -> Result<bool> {
    let Some(group) = groups::find(transaction.db, &address.queue, &address.group)? else { return Ok(false) };
    if remove(transaction, address, &[message.cast_unsigned()], Removal::Redrive)? == 0 {
        return Ok(false);
    }
    notes::set_body(transaction, (group, message), body).and(Ok(true))
}

/// Redrives or deletes dead letters. Gives how many of `numbers` were dead letters.
pub(crate) fn remove(
    transaction: &mut Transaction<'_>,
    address: &Address,
    numbers: &[u64],
    removal: Removal,
) -> Result<u64> {
    let Some(group) = groups::find(transaction.db, &address.queue, &address.group)? else { return Ok(0) };
    let (ordered, mut count) = (members::settings(transaction.db, group, transaction.now)?.ordered, 0);
    for message in numbers.iter().map(|number| number.cast_signed()) {
        if transaction.execute("DELETE FROM brimful_dead WHERE grp = ?1 AND message = ?2", (group, message))? == 0 {
            continue;
        }
        count += 1;
        match removal {
            Removal::Delete => notes::drop_message(transaction, (group, message))?,
            Removal::Redrive => {
                let (key, priority): (Option<String>, _) = (transaction.db)
                    .prepare_cached("SELECT key, headers FROM brimful_messages WHERE number = ?1")?
                    .query_row([message], |row| Ok((row.get(0)?, priority_at(row, 1)?)))?;
                // Use a new position. The old one is ahead of later messages of the key, and one of those may be running.
                let position = transaction.next_number()?;
                let (key, rotation) = (key.as_deref(), Rotation::unlabelled(priority));
                Entry { group, position, message, key, rotation, due: 0, attempts: 0 }.enqueue(transaction, ordered)?;
                transaction.mark_changed(&address.queue);
            }
        }
    }
    Ok(count)
}
