//! Extends leases, applies verdicts, and takes back what has expired.

use std::collections::HashMap;
use std::sync::Arc;

use brimful_broker::{Delivery, HeldBy, Outcome, Priority, Receipt, Verdict};
use compact_str::CompactString;
use rusqlite::Result;

use crate::members::{self, Consumer, Group};
use crate::subqueues::{NO_LABEL, Rotation};
use crate::transaction::{Transaction, millis, priority_at};
use crate::waiting::{self, Entry};
use crate::{groups, key_limits, labels};

/// A verdict, with the parts of its delivery that the writer thread needs to apply it.
pub(crate) struct Settlement {
    receipt: Receipt,
    message: i64,
    attempt: u32,
    key: Option<CompactString>,
    message_type: Option<CompactString>,
    priority: Priority,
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
            verdict: verdict.clone(),
        }
    }
}

/// Enqueues the messages whose leases have ended, and tells whether there were any.
pub(crate) fn requeue_expired(transaction: &Transaction<'_>, group: &Group) -> Result<bool> {
    let (ordered, group) = (group.settings.ordered, group.id);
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
    }
    Ok(any)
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

/// The id of each label that one call has stored, and what it said holds the label back.
type KnownLabels = HashMap<Arc<str>, (i64, HeldBy)>;

pub(crate) fn settle(
    transaction: &mut Transaction<'_>,
    consumer: &Consumer,
    settlements: &[Settlement],
) -> Result<Vec<Outcome>> {
    let Some(group) = group_of(transaction, consumer)? else { return Ok(vec![Outcome::Lost; settlements.len()]) };
    let mut end_lease =
        transaction.db.prepare_cached("DELETE FROM brimful_loans WHERE grp = ?1 AND position = ?2 AND claim = ?3")?;
    let (mut outcomes, mut labels) = (Vec::with_capacity(settlements.len()), KnownLabels::new());
    // Where leases are counted, the end of one may let its key have another message.
    let mut may_have_more = group.settings.count_leases();
    for settlement in settlements {
        let Receipt { position, lease_id } = settlement.receipt;
        if end_lease.execute((group.id, position.cast_signed(), lease_id.cast_signed()))? == 0 {
            outcomes.push(Outcome::Lost);
            continue;
        }
        may_have_more |= apply(transaction, &group, settlement, &mut labels)?;
        outcomes.push(Outcome::Applied);
    }
    if may_have_more {
        transaction.mark_changed(&consumer.address.queue);
    }
    Ok(outcomes)
}

/// Tells whether it put a message where it can be received.
fn apply(
    transaction: &mut Transaction<'_>,
    &Group { id: group, ref settings, .. }: &Group,
    settlement: &Settlement,
    known_labels: &mut KnownLabels,
) -> Result<bool> {
    let (position, message, key) =
        (settlement.receipt.position.cast_signed(), settlement.message, settlement.key.as_deref());
    let finish = |transaction: &Transaction<'_>| {
        key.map_or(Ok(false), |key| waiting::unblock_next(transaction, group, key, position))
    };
    let (label, due) = match &settlement.verdict {
        Verdict::Ack | Verdict::Done(_) => {
            return transaction.drop_reference(message).and_then(|()| finish(transaction));
        }
        Verdict::Dead { reason, attempts } => {
            let row = (group, message, settlement.message_type.as_deref(), attempts, transaction.now, &**reason);
            transaction.execute("INSERT INTO brimful_dead VALUES (?1, ?2, ?3, ?4, ?5, ?6)", row)?;
            return finish(transaction);
        }
        Verdict::Release => (NO_LABEL, 0),
        Verdict::SetAside { label, by } => match known_labels.get(label) {
            Some((id, known_by)) if known_by == by => (*id, 0),
            _ => {
                let id = labels::ensure(transaction, group, label, *by)?;
                known_labels.insert(label.clone(), (id, *by));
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
    Entry { group, position, message, key, rotation, due, attempts }.requeue(transaction, settings).and(Ok(true))
}
