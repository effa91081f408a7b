//! Stores what a consumer says of the messages that it has leased.

use brimful_broker::tracking::Mark;
use brimful_broker::{Delivery, Outcome, Receipt};
use rusqlite::{OptionalExtension, Result};

use super::{cancellations, notes, unique};
use crate::groups;
use crate::members::Consumer;
use crate::transaction::Transaction;

/// A mark, with the parts of its delivery that the writer thread needs to apply it.
pub(crate) struct Marking {
    receipt: Receipt,
    unique_key: Option<String>,
    mark: Mark,
}

impl Marking {
    pub fn new(delivery: &Delivery, mark: &Mark) -> Self {
        Self {
            receipt: delivery.receipt,
            unique_key: delivery.content.unique_key().map(Into::into),
            mark: mark.clone(),
        }
    }
}

pub(crate) fn mark(transaction: &Transaction<'_>, consumer: &Consumer, markings: &[Marking]) -> Result<Vec<Outcome>> {
    let (db, address) = (transaction.db, &consumer.address);
    let Some(group) = groups::find(db, &address.queue, &address.group)? else {
        return Ok(vec![Outcome::Lost; markings.len()]);
    };
    let cancelled = cancellations::all(db, group)?;
    let mut leased =
        db.prepare_cached("SELECT message FROM brimful_loans WHERE grp = ?1 AND position = ?2 AND claim = ?3")?;
    let mark_one = |Marking { receipt, unique_key, mark }: &Marking| {
        let (position, lease_id) = (receipt.position.cast_signed(), receipt.lease_id.cast_signed());
        let message: Option<i64> = leased.query_row((group, position, lease_id), |row| row.get(0)).optional()?;
        let Some(message) = message.filter(|message| !cancelled.contains_key(message)) else {
            return Ok(Outcome::Lost);
        };
        match mark {
            Mark::Prefetched => notes::set_prefetched(transaction, (group, message), lease_id)?,
            Mark::Progress(progress) => notes::set_progress(transaction, (group, message), progress)?,
            Mark::Started => {
                notes::clear_prefetched(transaction, (group, message))?;
                unique::release(transaction, &address.queue, unique_key.as_deref(), message)?;
            }
        }
        Ok(Outcome::Applied)
    };
    markings.iter().map(mark_one).collect()
}
