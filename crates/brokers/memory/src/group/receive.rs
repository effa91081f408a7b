//! One receive: which of a group's messages it leases.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use brimful_broker::shared::ids::Ids;
use brimful_broker::{Delivery, Membership, Priority, Receipt, ReceiveRequest};
use slotmap::Key;
use tokio::time::Instant;

use super::{Group, Lease};
use crate::members::MemberId;
use crate::ready_queue::Item;
use crate::subqueues::{Cursor, RotationId};

struct Receive<'a> {
    group: &'a mut Group,
    request: &'a ReceiveRequest,
    ids: &'a Ids,
    member: MemberId,
    per_key: usize,
    /// The member's partitions, but for those whose messages another member still has in flight.
    partitions: Vec<usize>,
    now: Instant,
    ends_at: Instant,
    deliveries: Vec<Delivery>,
    bytes: usize,
    /// What is left of each label's quota.
    quotas: BTreeMap<Arc<str>, usize>,
}

impl Group {
    /// Leases the next messages of the member's partitions.
    pub fn lease(
        &mut self,
        member: MemberId,
        membership: &Membership,
        request: &ReceiveRequest,
        ids: &Ids,
        now: Instant,
    ) -> Vec<Delivery> {
        let is_free = |index: &usize| self.holders[*index].is_none_or(|(holder, _)| holder == member);
        let ends_at = now + membership.lease;
        let mut receive = Receive {
            partitions: self.members.partitions_of(member).filter(is_free).collect(),
            group: self,
            request,
            ids,
            member,
            per_key: membership.per_key,
            now,
            ends_at,
            deliveries: Vec::new(),
            bytes: 0,
            quotas: BTreeMap::new(),
        };
        for &priority in request.priorities {
            if request.set_aside_first {
                receive.take_labelled(priority);
                receive.take_unlabelled(priority);
            } else {
                receive.take_unlabelled(priority);
                receive.take_labelled(priority);
            }
        }
        let deliveries = receive.deliveries;
        if !deliveries.is_empty() {
            self.check_leases_at = Some(self.check_leases_at.map_or(ends_at, |at| at.min(ends_at)));
        }
        deliveries
    }
}

impl Receive<'_> {
    fn has_room(&self) -> bool {
        self.deliveries.len() < self.request.max && self.bytes < self.request.max_bytes
    }

    fn open(&mut self, priority: Priority, label: Option<Arc<str>>) -> Option<Cursor> {
        if !self.has_room() {
            return None;
        }
        self.group.ready.open(RotationId { priority, label }, &self.partitions)
    }

    fn take_unlabelled(&mut self, priority: Priority) {
        let Some(mut cursor) = self.open(priority, None) else { return };
        while self.take_turn(&mut cursor, usize::MAX) > 0 {}
        self.group.ready.close(cursor);
    }

    /// The labels take turns, so that a backlog under one holds up no other.
    fn take_labelled(&mut self, priority: Priority) {
        let labels = self.group.ready.labels(priority).into_iter();
        let mut cursors: VecDeque<_> =
            labels.filter_map(|label| Some((label.clone(), self.open(priority, Some(label))?))).collect();
        while let Some((label, mut cursor)) = cursors.pop_front() {
            let quota = self.quotas.get(&label).copied().unwrap_or_else(|| self.request.quota(&label));
            match self.take_turn(&mut cursor, quota) {
                0 => self.group.ready.close(cursor),
                taken => {
                    self.quotas.insert(label.clone(), quota - taken);
                    cursors.push_back((label, cursor));
                }
            }
        }
    }

    /// Leases the cursor's next message and the rest of its key's batch, up to `most`. Gives how many it leased.
    fn take_turn(&mut self, cursor: &mut Cursor, most: usize) -> usize {
        if most == 0 || !self.has_room() {
            return 0;
        }
        let Some(first) = self.group.ready.pop(cursor, self.now) else { return 0 };
        let key = if self.per_key > 1 { first.message.content.key.clone() } else { None };
        self.deliver(first);
        let Some(key) = key else { return 1 };
        let mut taken = 1;
        while taken < most.min(self.per_key) && self.has_room() {
            let Group { key_order, ready, .. } = &mut *self.group;
            // A message with another label has that label's quota to obey.
            let joins = |next: &Item| {
                next.due <= self.now
                    && next.label().is_none_or(|label| Some(label) == cursor.rotation.label.as_ref())
                    && ready.try_count_lease(&key, self.now)
            };
            let Some(next) = key_order.as_mut().and_then(|order| order.take_next_if(&key, joins)) else { break };
            self.deliver(next);
            taken += 1;
        }
        taken
    }

    #[inline(always)]
    fn deliver(&mut self, mut item: Item) {
        self.group.holders[item.message.partition].get_or_insert((self.member, 0)).1 += 1;
        item.attempts = item.attempts.saturating_add(1);
        self.bytes += item.message.content.size();
        let (id, content) = (self.ids.id(item.message.number), item.message.content.clone());
        let (attempt, position, was_set_aside) = (item.attempts, item.position, item.set_aside.is_some());
        let lease = self.group.leases.insert(Lease {
            item,
            member: self.member,
            ends_at: self.ends_at,
            is_prefetched: false,
            cancelled: None,
        });
        let delivery = Delivery::new(id, content, attempt, Receipt { position, lease_id: lease.data().as_ffi() });
        self.deliveries.push_mut(delivery).was_set_aside = was_set_aside;
    }
}
