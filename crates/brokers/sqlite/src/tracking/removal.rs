//! Takes unfinished messages out of a group without a verdict.

use std::collections::BTreeSet;
use std::sync::Arc;

use rusqlite::Result;

use super::find::{Found, Place};
use super::notes::Noted;
use super::unique;
use crate::transaction::Transaction;
use crate::{labels, subqueues, waiting};

/// No message moves until [`end`](Self::end), so what a finder knows stays true.
#[must_use]
pub(super) struct Removal<'a> {
    queue: &'a Arc<str>,
    group: i64,
    noted: Noted,
    keys: BTreeSet<String>,
    subqueues: BTreeSet<i64>,
}

impl<'a> Removal<'a> {
    pub fn begin(transaction: &Transaction<'_>, queue: &'a Arc<str>, group: i64) -> Result<Self> {
        let noted = Noted::read(transaction.db, group)?;
        Ok(Self { queue, group, noted, keys: BTreeSet::new(), subqueues: BTreeSet::new() })
    }

    /// Removes its row and frees its keys. The group still holds the message, which the caller keeps or drops.
    pub fn take_out(&mut self, transaction: &Transaction<'_>, found: &Found) -> Result<()> {
        let position = match found.place {
            Place::Waiting(waiting) => {
                waiting.remove(transaction, self.group)?;
                self.subqueues.insert(waiting.subqueue);
                waiting.position
            }
            Place::Leased(lease) => {
                let sql = "DELETE FROM brimful_loans WHERE grp = ?1 AND position = ?2";
                transaction.execute(sql, (self.group, lease.position))?;
                lease.position
            }
            Place::Dead | Place::Finished => return Ok(()),
        };
        if let Some(key) = &found.key {
            waiting::leave_key(transaction, self.group, key, position)?;
            if !self.keys.contains(key) {
                self.keys.insert(key.clone());
            }
        }
        unique::release(transaction, self.queue, found.unique_key.as_deref(), found.message)
    }

    /// Takes a waiting message out, and keeps nothing of it.
    pub fn delete(&mut self, transaction: &Transaction<'_>, found: &Found) -> Result<()> {
        self.take_out(transaction, found)?;
        let is_redriven = matches!(found.place, Place::Waiting(waiting) if waiting.position != found.message);
        self.noted.drop_message(transaction, found.message, is_redriven)
    }

    /// Unblocks the keys, and drops the subqueues and labels that are empty now.
    pub fn end(self, transaction: &mut Transaction<'_>) -> Result<()> {
        for key in &self.keys {
            waiting::unblock_oldest(transaction, self.group, key)?;
        }
        for &subqueue in &self.subqueues {
            subqueues::drop_if_empty(transaction, self.group, subqueue)?;
        }
        labels::drop_empty(transaction, self.group)?;
        transaction.mark_changed(self.queue);
        Ok(())
    }
}
