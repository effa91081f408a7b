//! One receive: which of a group's messages it leases.

mod sort;
mod take;
mod turns;

use std::time::Duration;

use brimful_broker::shared::polling::Polled;
use brimful_broker::{Delivery, Priority, ReceiveRequest};
use rusqlite::Result;

#[cfg(test)]
pub(crate) use self::sort::SORTED_PER_RECEIVE;
use self::take::Subqueue;
use crate::key_limits::{self, LeaseCounts};
use crate::members::{self, Consumer, Group};
use crate::subqueues::{NO_LABEL, Rotation};
use crate::transaction::{Transaction, duration, millis};
use crate::{labels, leases};

/// The most messages and subqueues that one receive moves out of the way, on finding that they may not be taken.
const MOVED_PER_RECEIVE: usize = 4096;

pub(crate) struct Received {
    pub polled: Polled,
    pub is_sorting: bool,
    pub disagree_on_order: bool,
}

struct Receive<'a, 't> {
    transaction: &'a mut Transaction<'t>,
    consumer: &'a Consumer,
    request: &'a ReceiveRequest,
    group: Group,
    /// The rotations whose shared subqueues may have something to take.
    shared: Vec<Rotation>,
    leased: LeaseCounts,
    lease_id: i64,
    ends_at: i64,
    bytes: usize,
    /// What is left of [`MOVED_PER_RECEIVE`].
    moves_left: usize,
    /// Set once it has moved something out of the way, since it may not have reached what was behind.
    has_moved: bool,
}

/// Leases the next messages.
pub(crate) fn receive(
    transaction: &mut Transaction<'_>,
    consumer: &Consumer,
    request: &ReceiveRequest,
) -> Result<Received> {
    let (db, group) = (transaction.db, members::join(transaction, consumer)?);
    leases::take_back_expired(transaction, &consumer.address.queue, group.id, group.settings.ordered)?;
    key_limits::end_waits(transaction, &group)?;
    let shared = Rotation::with_shared_messages(db, group.id)?;
    let takes_turns = group.settings.turns.is_some();
    let is_sorting = takes_turns && sort::sort(transaction, &group, &shared)?;
    let mut receive = Receive {
        ends_at: transaction.now + millis(consumer.membership.lease),
        transaction,
        consumer,
        request,
        group,
        shared: if takes_turns { Vec::new() } else { shared.clone() },
        leased: LeaseCounts::read(db, group.id, &group.settings)?,
        lease_id: leases::new_lease_id(),
        bytes: 0,
        moves_left: MOVED_PER_RECEIVE,
        has_moved: false,
    };
    let deliveries = receive.take_by_priority()?;
    let (is_sorting, has_moved) = (is_sorting || receive.moves_left == 0, receive.has_moved);
    let again_in = if is_sorting || has_moved || !deliveries.is_empty() {
        Duration::ZERO
    } else {
        next_event(transaction, &group, &shared)?.map_or(Duration::MAX, |at| duration(at - transaction.now))
    };
    let disagree_on_order = group.settings.disagree_on_order();
    Ok(Received { polled: Polled { deliveries, again_in }, is_sorting, disagree_on_order })
}

/// A label, and what is left of its quota.
struct Quota {
    label: i64,
    left: usize,
}

impl Receive<'_, '_> {
    fn has_bytes_left(&self) -> bool {
        self.bytes < self.request.max_bytes
    }

    fn count_move(&mut self) {
        self.moves_left -= 1;
        self.has_moved = true;
    }

    fn take_by_priority(&mut self) -> Result<Vec<Delivery>> {
        let request = self.request;
        let labels = labels::list(self.transaction.db, self.group.id)?;
        let mut quotas: Vec<_> =
            labels.iter().map(|it| Quota { label: it.id, left: request.quota(&it.name) }).collect();
        let mut deliveries = Vec::new();
        for &priority in request.priorities {
            for is_labelled in [request.set_aside_first, !request.set_aside_first] {
                let room = request.max - deliveries.len();
                deliveries.extend(if is_labelled {
                    self.take_labelled(priority, &mut quotas, room)?
                } else {
                    self.take_from_rotation(Rotation::unlabelled(priority), room)?
                });
            }
        }
        if !labels.is_empty() {
            labels::drop_empty(self.transaction, self.group.id)?;
        }
        Ok(deliveries)
    }

    /// The labels take turns, so that a backlog under one holds up no other.
    fn take_labelled(&mut self, priority: Priority, quotas: &mut [Quota], most: usize) -> Result<Vec<Delivery>> {
        self.take_equal_parts(quotas, most, |receive, quota, part| {
            let mut taken =
                receive.take_from_rotation(Rotation { label: quota.label, priority }, part.min(quota.left))?;
            if !taken.is_empty() {
                labels::send_to_back(receive.transaction, quota.label)?;
            }
            quota.left -= taken.len();
            taken.iter_mut().for_each(|delivery| delivery.was_set_aside = true);
            Ok(taken)
        })
    }

    fn take_from_rotation(&mut self, rotation: Rotation, most: usize) -> Result<Vec<Delivery>> {
        if most == 0 || !self.has_bytes_left() {
            return Ok(Vec::new());
        }
        // Keys' subqueues outlast the end of turns, and then hold the older messages.
        let mut taken = self.take_from_keys(rotation, most)?;
        if self.shared.contains(&rotation) {
            taken.extend(self.take(Subqueue::Shared(rotation), most - taken.len())?.deliveries);
        }
        Ok(taken)
    }
}

/// When the next delay, lease, wait of a key or membership ends.
fn next_event(transaction: &Transaction<'_>, group: &Group, shared: &[Rotation]) -> Result<Option<i64>> {
    let time = |row: &rusqlite::Row<'_>| row.get::<_, Option<i64>>(0);
    let mut others = transaction.db.prepare_cached(
        "SELECT min(at) FROM (
             SELECT min(ends_at) AS at FROM brimful_loans WHERE grp = ?1
             UNION ALL SELECT min(opens_at) FROM brimful_key_subqueues WHERE grp = ?1 AND opens_at > 0)",
    )?;
    let mut times = vec![group.check_at, others.query_row([group.id], time)?];
    let next_due = "SELECT min(due) FROM brimful_waiting WHERE grp = ?1 AND blocked = ?2 AND due > ?3";
    let mut next_due = transaction.db.prepare_cached(next_due)?;
    for rotation in shared.iter().filter(|rotation| rotation.label == NO_LABEL) {
        for part in Subqueue::Shared(*rotation).parts(group.settings.ordered) {
            times.push(next_due.query_row((group.id, part, transaction.now), time)?);
        }
    }
    Ok(times.into_iter().flatten().min())
}
