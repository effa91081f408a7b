//! One group's messages: ready, delayed, blocked behind a key, in flight, finished or dead.

mod act;
mod finished;
mod index;
mod look;
mod receive;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use brimful_broker::shared::chunks::page_of;
use brimful_broker::shared::ids::Ids;
use brimful_broker::tracking::Output;
use brimful_broker::{Content, DeadLetterPage, Delivery, MessageState, Outcome, Receipt, Selection, Stats, Verdict};
use compact_str::CompactString;
use slotmap::{DefaultKey, KeyData, SlotMap};
use tokio::time::Instant;

use self::finished::FinishedMessages;
use self::index::Index;
use crate::delayed::Delayed;
use crate::key_order::KeyOrder;
use crate::members::{MemberId, Members};
use crate::partitioner::detach_body;
use crate::ready_queue::{Item, Stored};
use crate::subqueues::Subqueues;

struct Lease {
    item: Item,
    member: MemberId,
    ends_at: Instant,
    is_prefetched: bool,
    cancelled: Option<Box<Cancelled>>,
}

struct Cancelled {
    at: Instant,
    keep: Duration,
}

struct Dead {
    item: Item,
    /// As the consumer read it, which may be from a header or the body.
    message_type: Option<CompactString>,
    /// Only the text is kept, since the handler's error may be of any size.
    reason: String,
    attempts: u32,
    at: SystemTime,
}

pub(crate) struct Group {
    pub members: Members,
    ready: Subqueues,
    /// For each partition, the member that has its messages in flight, and how many. A new owner waits until there are none.
    holders: Vec<Option<(MemberId, usize)>>,
    delayed: Delayed,
    /// Set in an ordered group.
    key_order: Option<KeyOrder>,
    leases: SlotMap<DefaultKey, Lease>,
    /// No lease ends before this.
    check_leases_at: Option<Instant>,
    dead: BTreeMap<u64, Dead>,
    finished: FinishedMessages,
    index: Option<Box<Index>>,
    /// Both counts include dead letters, and no other finished message.
    message_count: usize,
    byte_count: usize,
}

impl Group {
    pub fn new(partitions: usize) -> Self {
        Self {
            members: Members::new(partitions),
            ready: Subqueues::new(partitions),
            holders: vec![None; partitions],
            delayed: Delayed::default(),
            finished: FinishedMessages::default(),
            index: None,
            key_order: None,
            leases: SlotMap::new(),
            check_leases_at: None,
            dead: BTreeMap::new(),
            message_count: 0,
            byte_count: 0,
        }
    }

    pub fn message_count(&self) -> usize {
        self.message_count
    }

    pub fn byte_count(&self) -> usize {
        self.byte_count
    }

    pub fn is_idle(&self) -> bool {
        self.message_count == self.dead.len()
    }

    pub fn add(&mut self, message: Stored, position: u64, now: Instant) {
        self.message_count += 1;
        self.byte_count += message.content.size();
        self.index.iter_mut().for_each(|index| index.insert(message.number, position, message.content.key.clone()));
        self.enqueue(Item { due: message.due, message, position, attempts: 0, set_aside: None, notes: None }, now);
    }

    fn uncount(&mut self, message: &Stored) {
        self.message_count -= 1;
        self.byte_count -= message.content.size();
    }

    /// Adds an item, behind any unfinished message of its key.
    fn enqueue(&mut self, item: Item, now: Instant) {
        match &mut self.key_order {
            Some(order) => order.add(item).into_iter().for_each(|item| self.schedule(item, now)),
            None => self.schedule(item, now),
        }
    }

    /// Takes back an unfinished item whose lease has ended.
    fn requeue(&mut self, item: Item, now: Instant) {
        match &mut self.key_order {
            Some(order) => order.put_back(item).into_iter().for_each(|oldest| self.schedule(oldest, now)),
            None => self.schedule(item, now),
        }
    }

    /// Makes an item ready, now or when it is due.
    fn schedule(&mut self, mut item: Item, now: Instant) {
        if item.due > now {
            detach_body(&mut item.message.content);
            self.delayed.insert(item);
        } else {
            self.ready.insert(item, now);
        }
    }

    /// Unblocks the next message that has the finished message's key.
    fn unblock_next(&mut self, finished: &Stored, now: Instant) {
        if let (Some(order), Some(key)) = (&mut self.key_order, &finished.content.key)
            && let Some(next) = order.finish(key)
        {
            self.schedule(next, now);
        }
    }

    /// Sets whether keys are kept in order. Gives `false` if that is a change and the group has members.
    pub fn set_ordered(&mut self, ordered: bool, now: Instant) -> bool {
        if ordered == self.key_order.is_some() || !self.members.is_empty() {
            return ordered == self.key_order.is_some();
        }
        self.end_leases(|lease| lease.cancelled.is_some(), now);
        let mut items = self.ready.drain();
        items.extend(self.leases.drain().map(|(_, lease)| lease.item));
        items.extend(std::mem::take(&mut self.delayed).into_items());
        items.extend(self.key_order.take().into_iter().flat_map(KeyOrder::into_items));
        self.holders.fill(None);
        self.key_order = ordered.then(KeyOrder::default);
        items.sort_by_key(|item| item.position);
        items.into_iter().for_each(|item| self.enqueue(item, now));
        self.ready.drop_empty_labels();
        true
    }

    /// Makes keys take turns as the present members ask. Tells whether that is a change.
    pub fn follow_key_turns(&mut self, now: Instant) -> bool {
        let turns = self.members.key_turns();
        let changes = turns != self.ready.key_turns();
        if changes {
            self.ready.set_key_turns(turns, self.leases.values().map(|lease| &lease.item.message), now);
        }
        changes
    }

    /// Drops stalled members, and makes ready the messages whose delay, hold or lease has ended. Tells whether anything changed.
    pub fn advance_to(&mut self, now: Instant) -> bool {
        let mut changed = self.members.drop_stalled(now);
        changed |= self.ready.advance_to(now);
        while let Some(item) = self.delayed.pop_due(now) {
            self.schedule(item, now);
            changed = true;
        }
        if self.check_leases_at.is_some_and(|at| at <= now) {
            changed |= self.end_leases(|lease| lease.ends_at <= now, now);
            self.check_leases_at = self.leases.values().map(|lease| lease.ends_at).min();
        }
        changed
    }

    /// When [`Self::advance_to`] may next have something to do.
    pub fn next_event(&self) -> Option<Instant> {
        let next_due = self.delayed.next_due();
        [next_due, self.check_leases_at, self.members.next_stall(), self.ready.next_event()].into_iter().flatten().min()
    }

    /// The receipt's lease, if this member still has it.
    fn find_lease(&self, member: MemberId, receipt: Receipt) -> Option<DefaultKey> {
        let key = KeyData::from_ffi(receipt.lease_id).into();
        self.leases
            .get(key)
            .filter(|lease| lease.member == member && lease.item.position == receipt.position)
            .map(|_| key)
    }

    /// Takes these leases' messages back without a verdict, and tells whether there were any.
    fn end_leases(&mut self, ends: impl Fn(&Lease) -> bool, now: Instant) -> bool {
        let ended: Vec<_> = self.leases.iter().filter(|(_, lease)| ends(lease)).map(|(key, _)| key).collect();
        for key in &ended {
            self.end_lease(*key, now).into_iter().for_each(|item| self.requeue(item, now));
        }
        !ended.is_empty()
    }

    /// Gives the lease's message, unless it is cancelled, which finishes it.
    #[inline(always)]
    fn end_lease(&mut self, key: DefaultKey, now: Instant) -> Option<Item> {
        let Lease { mut item, is_prefetched, cancelled, .. } = self.leases.remove(key)?;
        self.ready.uncount_lease(&item.message, now);
        let holder = &mut self.holders[item.message.partition];
        *holder = holder.filter(|(_, held)| *held > 1).map(|(member, held)| (member, held - 1));
        let Some(cancelled) = cancelled else { return Some(item) };
        item.attempts -= u32::from(is_prefetched);
        self.unblock_next(&item.message, now);
        self.finish(item, MessageState::Cancelled, Output::default(), cancelled.keep, cancelled.at);
        None
    }

    pub fn extend(&mut self, member: MemberId, receipt: Receipt, ends_at: Instant) -> Outcome {
        let Some(key) = self.find_lease(member, receipt) else { return Outcome::Lost };
        self.leases[key].ends_at = ends_at;
        Outcome::Applied
    }

    pub fn settle(
        &mut self,
        member: MemberId,
        delivery: &Delivery,
        verdict: &Verdict,
        keep_finished: Duration,
        now: Instant,
    ) -> Outcome {
        let Some(lease) = self.find_lease(member, delivery.receipt) else { return Outcome::Lost };
        let Some(mut item) = self.end_lease(lease, now) else { return Outcome::Applied };
        if let Some(reason) = verdict.last_error() {
            item.notes.get_or_insert_default().last_error = Some(reason.to_string());
        }
        item.attempts -= u32::from(!verdict.counts_attempt());
        item.set_aside = None;
        match verdict {
            Verdict::Ack => {
                self.unblock_next(&item.message, now);
                self.finish(item, MessageState::Done, Output::default(), Duration::ZERO, now);
            }
            Verdict::Done(output) => {
                self.unblock_next(&item.message, now);
                self.finish(item, MessageState::Done, Output::clone(output), keep_finished, now);
            }
            Verdict::Release => self.requeue(item, now),
            Verdict::SetAside { label, by } => {
                detach_body(&mut item.message.content);
                self.requeue(Item { set_aside: Some(Box::new((label.clone(), *by))), ..item }, now);
                self.ready.set_held_by(label, *by);
            }
            Verdict::HoldKey { after, by }
                if let Some(key) = item.message.content.key.clone().filter(|_| self.ready.key_turns().is_some()) =>
            {
                self.requeue(item, now);
                self.ready.hold(&key, *after, *by, now);
            }
            // With no key to hold, only this message waits.
            Verdict::Retry { after, .. } | Verdict::Defer { after, .. } | Verdict::HoldKey { after, .. } => {
                self.requeue(Item { due: now + *after, ..item }, now)
            }
            Verdict::Dead { reason, attempts } => {
                self.unblock_next(&item.message, now);
                detach_body(&mut item.message.content);
                let (message_type, at) = (delivery.content.message_type.clone(), SystemTime::now());
                self.index.iter_mut().for_each(|index| index.finish(item.position));
                let dead = Dead { item, message_type, reason: reason.to_string(), attempts: *attempts, at };
                self.dead.insert(dead.item.message.number, dead);
            }
        }
        Outcome::Applied
    }

    fn items(&self) -> impl Iterator<Item = &Item> {
        let leased = self.leases.values().map(|lease| &lease.item);
        self.ready.items().chain(leased).chain(self.delayed.items()).chain(self.blocked())
    }

    fn blocked(&self) -> impl Iterator<Item = &Item> {
        self.key_order.iter().flat_map(KeyOrder::items)
    }

    /// Everything stored, dead letters included.
    pub fn messages(&self) -> impl Iterator<Item = &Stored> {
        self.items().map(|item| &item.message).chain(self.dead.values().map(|dead| &dead.item.message))
    }

    pub fn stats(&self, now: Instant) -> Stats {
        let delayed = self.items().filter(|item| item.due > now).count();
        let in_flight = self.leases.values().filter(|lease| lease.ends_at > now).count();
        let oldest = self.items().filter(|item| item.message.due <= now).map(|item| item.message.published_at).min();
        let mut stats = Stats::default();
        stats.ready = Some((self.message_count - delayed - in_flight - self.dead.len()) as u64);
        stats.blocked = Some(self.blocked().filter(|item| item.due <= now).count() as u64);
        stats.held = self.ready.held(now);
        stats.delayed = Some(delayed as u64);
        stats.in_flight = Some(in_flight as u64);
        stats.dead = Some(self.dead.len() as u64);
        stats.oldest_age = oldest.map(|published_at| now - published_at);
        stats
    }

    pub fn dead_letters(&self, ids: &Ids, limit: usize, after: u64) -> DeadLetterPage {
        let letters = self.dead.range(after + 1..).map(|(number, dead)| {
            let content = Content { message_type: dead.message_type.clone(), ..dead.item.message.content.clone() };
            Ok(content.into_dead_letter(ids.id(*number).into(), dead.reason.clone(), dead.attempts, dead.at))
        });
        page_of(letters, limit).unwrap_or_else(|never: std::convert::Infallible| match never {})
    }

    /// Removes dead letters, and gives their messages oldest first.
    pub fn take_dead(&mut self, ids: &Ids, which: &Selection) -> Vec<Stored> {
        let taken: Vec<Dead> = match ids.numbers(which) {
            None => std::mem::take(&mut self.dead).into_values().collect(),
            Some(numbers) => numbers.iter().filter_map(|number| self.dead.remove(number)).collect(),
        };
        for dead in &taken {
            self.uncount(&dead.item.message);
            self.index.iter_mut().for_each(|index| index.remove(dead.item.position));
        }
        taken.into_iter().map(|dead| dead.item.message).collect()
    }
}
