//! Deletes all that waits in a group, a piece at a time.
//!
//! It goes backwards through `brimful_waiting`. So it deletes a key's later messages before its oldest, and unblocks none
//! that it is about to delete.

use std::fmt;

use brimful_broker::Address;
use brimful_broker::tracking::Purged;
use rusqlite::Result;

use super::act::settled_group;
use super::find::{Found, Place};
use super::removal::Removal;
use crate::transaction::{BYTES_DELETED_PER_WRITE, Transaction, unique_key_at};
use crate::waiting::Waiting;

/// The most rows that one piece reads, so that it holds the write lock only briefly.
pub(crate) const PER_PIECE: usize = 2000;
/// Behind every row.
const END: [i64; 3] = [i64::MAX; 3];

/// A purge's cursor.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    /// Later messages stay.
    last_number: i64,
    /// The subqueue, due time and position of the last row that it read.
    before: [i64; 3],
    /// Whether this pass over the table has deleted anything.
    has_deleted: bool,
}

impl Progress {
    pub fn parse(text: &str) -> Option<Self> {
        let numbers: Vec<i64> = text.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let [last_number, subqueue, due, position, has_deleted] = numbers.try_into().ok()?;
        Some(Self { last_number, before: [subqueue, due, position], has_deleted: has_deleted != 0 })
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { last_number, before: [subqueue, due, position], has_deleted } = *self;
        write!(f, "{last_number}.{subqueue}.{due}.{position}.{}", u8::from(has_deleted))
    }
}

pub(crate) fn purge(transaction: &mut Transaction<'_>, address: &Address, after: Option<Progress>) -> Result<Purged> {
    let Some(group) = settled_group(transaction, address)? else { return Ok(Purged::default()) };
    let mut progress = match after {
        Some(progress) => progress,
        None => Progress { last_number: transaction.last_number()?, before: END, has_deleted: false },
    };
    let is_first_of_pass = progress.before == END;
    let (piece, is_last_of_pass) = next_piece(transaction, group, &mut progress)?;
    let mut removal = Removal::begin(transaction, &address.queue, group)?;
    piece.iter().try_for_each(|found| removal.delete(transaction, found))?;
    removal.end(transaction)?;
    progress.has_deleted |= !piece.is_empty();
    let next = if is_last_of_pass {
        // Between two pieces, a consumer may have moved a message to where the pass had been.
        (progress.has_deleted && !is_first_of_pass).then_some(Progress { before: END, has_deleted: false, ..progress })
    } else {
        Some(progress)
    };
    Ok(Purged { count: piece.len() as u64, next: next.map(|progress| progress.to_string()) })
}

/// The next messages to delete, and whether it has reached the group's first row.
fn next_piece(transaction: &Transaction<'_>, group: i64, progress: &mut Progress) -> Result<(Vec<Found>, bool)> {
    let mut statement = transaction.db.prepare_cached(
        "SELECT w.due, position, blocked, message, attempts, key, headers, length(body)
         FROM brimful_waiting w CROSS JOIN brimful_messages ON number = message
         WHERE grp = ?1 AND (blocked, w.due, position) < (?2, ?3, ?4) ORDER BY blocked DESC, w.due DESC, position DESC",
    )?;
    let (mut piece, mut read, mut bytes) = (Vec::new(), 0, 0);
    'seek: loop {
        let [subqueue, due, position] = progress.before;
        let mut rows = statement.query((group, subqueue, due, position))?;
        while let Some(row) = rows.next()? {
            if read == PER_PIECE || bytes >= BYTES_DELETED_PER_WRITE {
                return Ok((piece, false));
            }
            read += 1;
            let waiting = Waiting::of(row)?;
            if waiting.position > progress.last_number {
                progress.before = [waiting.subqueue, waiting.due, progress.last_number + 1];
                continue 'seek;
            }
            progress.before = [waiting.subqueue, waiting.due, waiting.position];
            bytes += row.get::<_, i64>(7)?;
            let (key, unique_key) = (row.get(5)?, unique_key_at(row, 6)?);
            piece.push(Found { message: waiting.message, place: Place::Waiting(waiting), key, unique_key });
        }
        return Ok((piece, true));
    }
}
