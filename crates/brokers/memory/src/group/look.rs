//! Finding a group's messages, and describing them.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::tracking::Scope;
use brimful_broker::{MessageInfo, MessageState, WaitsFor};
use slotmap::DefaultKey;
use tokio::time::Instant;

use super::index::Index;
use super::{Group, Lease};
use crate::queue::Shared;
use crate::ready_queue::Item;

/// One piece of a listing looks at no more messages than this, since it holds the queue's lock.
const LOOKED_AT_PER_PIECE: usize = 5000;

/// The group's leases by their messages' positions.
pub(super) type Leased = HashMap<u64, DefaultKey>;

impl Group {
    pub(super) fn index(&mut self) -> &Index {
        let index = self.index.take().unwrap_or_else(|| {
            let mut index = Box::<Index>::default();
            let finished = || self.dead.values().map(|dead| &dead.item).chain(self.finished.items());
            for Item { message, position, .. } in self.items().chain(finished()) {
                index.insert(message.number, *position, message.content.key.clone());
            }
            finished().for_each(|item| index.finish(item.position));
            index
        });
        self.index.insert(index)
    }

    pub(super) fn leased(&self) -> Leased {
        self.leases.iter().map(|(key, lease)| (lease.item.position, key)).collect()
    }

    pub fn message(&mut self, number: u64, shared: &Shared, now: Instant) -> Option<MessageInfo> {
        let position = self.index().position_of(number)?;
        self.describe(position, &self.leased(), shared, now)
    }

    /// Whether the message is unfinished and not cancelled.
    pub fn is_live(&mut self, number: u64) -> bool {
        let is_cancelled = |lease: &Lease| lease.item.message.number == number && lease.cancelled.is_some();
        self.index().position_of(number).is_some_and(|position| !self.finished.contains(position))
            && !self.dead.contains_key(&number)
            && !self.leases.values().any(is_cancelled)
    }

    /// The messages in these positions, each with its own, and the position that the piece has reached unless that is the end.
    pub fn scan(
        &mut self,
        scope: Scope<'_>,
        range: RangeInclusive<u64>,
        limit: usize,
        shared: &Shared,
        now: Instant,
    ) -> (Vec<(u64, MessageInfo)>, Option<u64>) {
        let (leased, wants_leased) = (self.leased(), scope.state == Some(MessageState::Running));
        let mut positions = self.index().positions(scope.key, range.clone(), LOOKED_AT_PER_PIECE);
        if wants_leased {
            positions = leased.keys().copied().filter(|position| range.contains(position)).collect();
            positions.sort_unstable();
        }
        let (mut found, mut bytes) = (Vec::new(), 0);
        for position in &positions {
            let message = self.describe(*position, &leased, shared, now);
            let is_in_scope = |message: &MessageInfo| wants_leased || scope.state.is_none_or(|it| it == message.state);
            if let Some(message) = message.filter(is_in_scope) {
                bytes += message.size();
                found.push((*position, message));
            }
            if found.len() >= limit || bytes >= BYTES_PER_CALL {
                return (found, Some(*position));
            }
        }
        (found, positions.last().copied().filter(|_| positions.len() >= LOOKED_AT_PER_PIECE))
    }

    /// The index must have been built.
    pub(super) fn describe(
        &self,
        position: u64,
        leased: &Leased,
        shared: &Shared,
        now: Instant,
    ) -> Option<MessageInfo> {
        let index = self.index.as_ref()?;
        let (number, key) = index.at(position)?;
        if let Some(dead) = self.dead.get(&number) {
            let mut message = describe_item(&dead.item, MessageState::Dead, shared);
            message.message_type = dead.message_type.clone().map(Into::into);
            (message.attempts, message.finished_at) = (dead.attempts, Some(dead.at));
            message.last_error = Some(dead.reason.clone());
            return Some(message);
        }
        if let Some(finished) = self.finished.get(position, now) {
            let mut message = describe_item(&finished.item, finished.state, shared);
            message.finished_at = Some(shared.clock.time_of(finished.at));
            (message.result, message.is_result_cut) = (finished.output.result.clone(), finished.output.is_result_cut);
            return Some(message);
        }
        if let Some(lease) = leased.get(&position).and_then(|key| self.leases.get(*key)) {
            return Some(describe_lease(lease, shared));
        }
        let blocked = key.zip(self.key_order.as_ref()).and_then(|(key, order)| Some((key, order.get(key, position)?)));
        let (item, state, waits_for) = if let Some((key, item)) = blocked {
            let behind = index.first_of(key).filter(|first| *first != number).map(|first| shared.ids.id(first).into());
            (item, MessageState::Blocked, Some(WaitsFor::Key { behind }))
        } else if let Some(item) = self.delayed.get(position) {
            (item, MessageState::Ready, None)
        } else {
            let item = self.ready.get(position, key)?;
            let hold = self.ready.hold_of(item, now);
            (item, if hold.is_some() { MessageState::Held } else { MessageState::Ready }, hold)
        };
        let mut message = describe_item(item, if item.due > now { MessageState::Delayed } else { state }, shared);
        message.due_at = (item.due > now).then(|| shared.clock.time_of(item.due));
        message.waits_for = waits_for.filter(|_| item.due <= now);
        Some(message)
    }
}

fn describe_lease(lease: &Lease, shared: &Shared) -> MessageInfo {
    let mut message = describe_item(&lease.item, MessageState::Running, shared);
    message.attempts -= u32::from(lease.is_prefetched);
    if let Some(cancelled) = &lease.cancelled {
        (message.state, message.waits_for) = (MessageState::Cancelled, Some(WaitsFor::Consumer));
        message.finished_at = Some(shared.clock.time_of(cancelled.at));
    } else if lease.is_prefetched {
        (message.state, message.waits_for) = (MessageState::Ready, Some(WaitsFor::Slot));
    }
    message
}

pub(super) fn describe_item(item: &Item, state: MessageState, shared: &Shared) -> MessageInfo {
    let mut message = MessageInfo::new(shared.ids.id(item.message.number), item.message.content.clone(), state);
    (message.attempts, message.published_at) = (item.attempts, Some(shared.clock.time_of(item.message.published_at)));
    if let Some(notes) = &item.notes {
        (message.last_error, message.progress) = (notes.last_error.clone(), notes.progress.clone());
    }
    message
}
