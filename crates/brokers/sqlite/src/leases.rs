//! Extends leases, applies verdicts, and takes back what has expired.

use std::collections::HashMap;
use std::sync::Arc;

use brimful_broker::{Address, Delivery, HeldBy, Outcome, Priority, Receipt, Verdict};
use compact_str::CompactString;
use rusqlite::Result;

use crate::members::{self, Consumer, Group};
use crate::subqueues::{NO_LABEL, Rotation};
use crate::tracking::cancellations::{self, Cancellation};
use crate::tracking::notes::{self, Noted};
use crate::tracking::{finished, unique};
use crate::transaction::{Transaction, millis, priority_at};
use crate::waiting::{self, Entry};
use crate::{groups, key_limits, labels};

/// The first release's lease ids are lower.
pub(crate) const FIRST_LEASE_ID: i64 = 1 << u32::BITS;

pub(crate) fn new_lease_id() -> i64 {
    FIRST_LEASE_ID + i64::from(fastrand::u32(..))
}

/// A verdict, with the parts of its delivery that the writer thread needs to apply it.
pub(crate) struct Settlement {
    receipt: Receipt,
    message: i64,
    attempt: u32,
    key: Option<CompactString>,
    message_type: Option<CompactString>,
    priority: Priority,
    unique_key: Option<CompactString>,
    verdict: Verdict,
}

impl Settlement {
    pub fn new(consumer: &Consumer, delivery: &Delivery, verdict: &Verdict) -> Self {
        Self {
            receipt: delivery.receipt,
            message: consumer.ids.number(&delivery.id).unwrap_or_default().cast_signed(),
            attempt: delivery.attempt,
            key: delivery.content.key.clone(),
            message_type: delivery.content.message_type.clone(),
            priority: delivery.content.priority(),
            unique_key: delivery.content.unique_key().map(Into::into),
            verdict: verdict.clone(),
        }
    }
}

/// Enqueues the messages whose leases have ended, or finishes them if they are cancelled.
pub(crate) fn take_back_expired(
    transaction: &mut Transaction<'_>,
    queue: &Arc<str>,
    group: i64,
    ordered: bool,
) -> Result<()> {
    cancellations::finish_ended(transaction, queue, group)?;
    let mut statement = transaction.db.prepare_cached(
        "SELECT position, message, key, attempts, headers FROM brimful_loans CROSS JOIN brimful_messages ON number = message
         WHERE grp = ?1 AND ends_at <= ?2",
    )?;
    let mut rows = statement.query((group, transaction.now))?;
    let mut any = false;
    while let Some(row) = rows.next()? {
        let (position, message, key, attempts) =
            (row.get(0)?, row.get(1)?, row.get_ref(2)?.as_str_or_null()?, row.get(3)?);
        let rotation = Rotation::unlabelled(priority_at(row, 4)?);
        Entry { group, position, message, key, rotation, due: 0, attempts }.enqueue(transaction, ordered)?;
        any = true;
    }
    if any {
        transaction.execute("DELETE FROM brimful_loans WHERE grp = ?1 AND ends_at <= ?2", (group, transaction.now))?;
        transaction.mark_changed(queue);
    }
    Ok(())
}

/// The consumer's group, with its membership renewed. `None` if the group has been removed.
fn group_of(transaction: &mut Transaction<'_>, consumer: &Consumer) -> Result<Option<Group>> {
    let group = groups::find(transaction.db, &consumer.address.queue, &consumer.address.group)?;
    group.map(|group| members::renew(transaction, consumer, group)).transpose()
}

pub(crate) fn extend(
    transaction: &mut Transaction<'_>,
    consumer: &Consumer,
    receipts: &[Receipt],
) -> Result<Vec<Outcome>> {
    let group = group_of(transaction, consumer)?.map(|group| group.id);
    let ends_at = transaction.now + millis(consumer.membership.lease);
    let mut statement = (transaction.db)
        .prepare_cached("UPDATE brimful_loans SET ends_at = ?4 WHERE grp = ?1 AND position = ?2 AND claim = ?3")?;
    let extend_one = |receipt: &Receipt| {
        let changed =
            statement.execute((group, receipt.position.cast_signed(), receipt.lease_id.cast_signed(), ends_at))?;
        Ok(if changed > 0 { Outcome::Applied } else { Outcome::Lost })
    };
    receipts.iter().map(extend_one).collect()
}

/// What the verdicts of one call share.
struct Settling<'a> {
    address: &'a Address,
    group: &'a Group,
    /// The id of each label that the call has stored, and what it said holds the label back.
    labels: HashMap<Arc<str>, (i64, HeldBy)>,
    cancelled: HashMap<i64, Cancellation>,
    noted: Noted,
}

pub(crate) fn settle(
    transaction: &mut Transaction<'_>,
    consumer: &Consumer,
    settlements: &[Settlement],
) -> Result<Vec<Outcome>> {
    let Some(group) = group_of(transaction, consumer)? else { return Ok(vec![Outcome::Lost; settlements.len()]) };
    let mut end_lease =
        transaction.db.prepare_cached("DELETE FROM brimful_loans WHERE grp = ?1 AND position = ?2 AND claim = ?3")?;
    let mut settling = Settling {
        address: &consumer.address,
        group: &group,
        labels: HashMap::new(),
        cancelled: cancellations::all(transaction.db, group.id)?,
        noted: Noted::read(transaction.db, group.id)?,
    };
    let mut outcomes = Vec::with_capacity(settlements.len());
    // Where leases are counted, the end of one may let its key have another message.
    let mut may_have_more = group.settings.count_leases();
    for settlement in settlements {
        let Receipt { position, lease_id } = settlement.receipt;
        if end_lease.execute((group.id, position.cast_signed(), lease_id.cast_signed()))? == 0 {
            outcomes.push(Outcome::Lost);
            continue;
        }
        may_have_more |= settling.apply(transaction, settlement)?;
        outcomes.push(Outcome::Applied);
    }
    if may_have_more {
        transaction.mark_changed(&consumer.address.queue);
    }
    Ok(outcomes)
}

impl Settling<'_> {
    /// Tells whether it put a message where it can be received.
    fn apply(&mut self, transaction: &mut Transaction<'_>, settlement: &Settlement) -> Result<bool> {
        let Group { id: group, ref settings, .. } = *self.group;
        let (position, message, key) =
            (settlement.receipt.position.cast_signed(), settlement.message, settlement.key.as_deref());
        if let Some(&cancellation) = self.cancelled.get(&message) {
            cancellations::remove(transaction, (group, message))?;
            finished::cancelled(transaction, (group, message), key, cancellation)?;
            return self.free_keys(transaction, settlement);
        }
        let (label, due) = match &settlement.verdict {
            Verdict::Done(output) if !self.address.keep_finished.is_zero() => {
                let keep = millis(self.address.keep_finished);
                finished::done(transaction, (group, message), key, settlement.attempt, output, keep)?;
                return self.free_keys(transaction, settlement);
            }
            Verdict::Ack | Verdict::Done(_) => {
                self.noted.drop_message(transaction, message, position != message)?;
                return self.free_keys(transaction, settlement);
            }
            Verdict::Dead { reason, attempts } => {
                let row = (group, message, settlement.message_type.as_deref(), attempts, transaction.now, &**reason);
                transaction.execute("INSERT INTO brimful_dead VALUES (?1, ?2, ?3, ?4, ?5, ?6)", row)?;
                return self.free_keys(transaction, settlement);
            }
            Verdict::Release => (NO_LABEL, 0),
            Verdict::SetAside { label, by } => match self.labels.get(label) {
                Some((id, known_by)) if known_by == by => (*id, 0),
                _ => {
                    let id = labels::ensure(transaction, group, label, *by)?;
                    self.labels.insert(label.clone(), (id, *by));
                    (id, 0)
                }
            },
            Verdict::HoldKey { after, by } if let Some(key) = key.filter(|_| settings.turns.is_some()) => {
                key_limits::hold(transaction, group, key, *after, *by)?;
                (NO_LABEL, 0)
            }
            // With no key to hold, only this message waits.
            Verdict::Retry { after, .. } | Verdict::Defer { after, .. } | Verdict::HoldKey { after, .. } => {
                (NO_LABEL, transaction.due_after(*after))
            }
        };
        let rotation = Rotation { label, priority: settlement.priority };
        let attempts = settlement.attempt - u32::from(!settlement.verdict.counts_attempt());
        if let Some(reason) = settlement.verdict.last_error() {
            notes::set_last_error(transaction, (group, message), reason)?;
        }
        if due != 0 && attempts == 0 && key.is_none() {
            notes::set_due(transaction, (group, message), due)?;
        }
        Entry { group, position, message, key, rotation, due, attempts }.requeue(transaction, settings).and(Ok(true))
    }

    /// For a message that is finished. Tells whether that unblocked another.
    fn free_keys(&self, transaction: &Transaction<'_>, settlement: &Settlement) -> Result<bool> {
        unique::release(transaction, &self.address.queue, settlement.unique_key.as_deref(), settlement.message)?;
        let Some(key) = &settlement.key else { return Ok(false) };
        waiting::leave_key(transaction, self.group.id, key, settlement.receipt.position.cast_signed())?;
        waiting::unblock_oldest(transaction, self.group.id, key)
    }
}
