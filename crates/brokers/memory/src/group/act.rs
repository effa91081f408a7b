//! Cancelling, running now, deleting and marking a group's messages.

use std::time::Duration;

use brimful_broker::tracking::{Acted, MAX_PIECE, Mark, Output};
use brimful_broker::{MessageState, Outcome, Receipt};
use bytes::Bytes;
use tokio::time::Instant;

use super::finished::Finished;
use super::look::describe_item;
use super::{Cancelled, Group};
use crate::members::MemberId;
use crate::partitioner::detach_body;
use crate::queue::Shared;
use crate::ready_queue::Item;

impl Group {
    /// Applies `action` to the position of an unfinished message, and gives the message as it then is.
    fn act(&mut self, number: u64, shared: &Shared, now: Instant, action: impl FnOnce(&mut Self, u64)) -> Acted {
        match (self.message(number, shared, now), self.index().position_of(number)) {
            (Some(message), _) if message.state.is_finished() => Acted::Finished(message.state),
            (Some(_), Some(position)) => {
                action(self, position);
                self.message(number, shared, now).map_or(Acted::NotFound, Acted::Applied)
            }
            _ => Acted::NotFound,
        }
    }

    pub fn cancel(&mut self, number: u64, keep: Duration, shared: &Shared, now: Instant) -> Acted {
        let mut removed = None;
        let acted = self.act(number, shared, now, |group, position| {
            if let Some(lease) = group.leases.values_mut().find(|lease| lease.item.position == position) {
                lease.cancelled = Some(Box::new(Cancelled { at: now, keep }));
            } else if let Some(item) = group.take_waiting(position, now) {
                removed.insert(describe_item(&item, MessageState::Cancelled, shared)).finished_at =
                    Some(shared.clock.now());
                group.finish(item, MessageState::Cancelled, Output::default(), keep, now);
            }
        });
        removed.map_or(acted, Acted::Applied)
    }

    pub fn run_now(&mut self, number: u64, shared: &Shared, now: Instant) -> Acted {
        let make_due = |item: &mut Item| (item.due, item.message.due) = (item.due.min(now), item.message.due.min(now));
        self.act(number, shared, now, |group, position| {
            let key = group.key_at(position);
            if let Some(mut item) = group.delayed.remove(position) {
                make_due(&mut item);
                group.schedule(item, now);
            } else if let Some((key, order)) = key.zip(group.key_order.as_mut()) {
                order.change(&key, position, make_due);
            }
        })
    }

    pub fn delete_waiting(&mut self, numbers: impl Iterator<Item = u64>, now: Instant) -> u64 {
        let mut count = 0;
        for number in numbers {
            if let Some(item) = self.index().position_of(number).and_then(|position| self.take_waiting(position, now)) {
                self.finish(item, MessageState::Cancelled, Output::default(), Duration::ZERO, now);
                count += 1;
            }
        }
        count
    }

    pub fn set_progress(&mut self, number: u64, progress: Bytes) -> bool {
        let lease =
            self.leases.values_mut().find(|lease| lease.item.message.number == number && lease.cancelled.is_none());
        lease.map(|lease| lease.item.notes.get_or_insert_default().progress = Some(progress)).is_some()
    }

    pub fn mark(&mut self, member: MemberId, receipt: Receipt, mark: &Mark) -> Outcome {
        let lease = self.find_lease(member, receipt).map(|key| &mut self.leases[key]);
        let Some(lease) = lease.filter(|lease| lease.cancelled.is_none()) else { return Outcome::Lost };
        match mark {
            Mark::Prefetched | Mark::Started => lease.is_prefetched = *mark == Mark::Prefetched,
            Mark::Progress(progress) => lease.item.notes.get_or_insert_default().progress = Some(progress.clone()),
        }
        Outcome::Applied
    }

    /// The numbers of the leased messages that are cancelled.
    pub fn cancelled(&self) -> impl Iterator<Item = u64> {
        self.leases.values().filter(|lease| lease.cancelled.is_some()).map(|lease| lease.item.message.number)
    }

    /// Removes a bounded number of expired messages, and tells whether there may be more.
    pub fn remove_expired(&mut self, now: Instant) -> bool {
        for _ in 0..MAX_PIECE {
            let Some(position) = self.finished.remove_one(now) else { return false };
            self.index.iter_mut().for_each(|index| index.remove(position));
        }
        true
    }

    fn key_at(&mut self, position: u64) -> Option<compact_str::CompactString> {
        self.index().at(position)?.1.cloned()
    }

    /// Takes a message out from wherever it waits, and unblocks the next of its key.
    fn take_waiting(&mut self, position: u64, now: Instant) -> Option<Item> {
        let key = self.key_at(position);
        let blocked = key.as_ref().zip(self.key_order.as_mut()).and_then(|(key, order)| order.remove(key, position));
        blocked.or_else(|| {
            let item = self.delayed.remove(position).or_else(|| self.ready.remove(position, key.as_ref(), now))?;
            self.unblock_next(&item.message, now);
            Some(item)
        })
    }

    /// Ends an item that is in no line any more, and keeps it for `keep`.
    #[inline]
    pub(super) fn finish(
        &mut self,
        mut item: Item,
        state: MessageState,
        mut output: Output,
        keep: Duration,
        now: Instant,
    ) {
        self.uncount(&item.message);
        if keep.is_zero() {
            return self.index.iter_mut().for_each(|index| index.remove(item.position));
        }
        self.index.iter_mut().for_each(|index| index.finish(item.position));
        detach_body(&mut item.message.content);
        if let Some(progress) = output.progress.take() {
            item.notes.get_or_insert_default().progress = Some(progress);
        }
        self.finished.insert(Finished { item, state, output, at: now, expires_at: now + keep });
        self.remove_expired(now);
    }
}
