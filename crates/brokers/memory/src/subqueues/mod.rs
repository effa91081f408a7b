//! A group's ready messages, in the [subqueues](brimful_broker::scheduling) that the contract describes.

mod keys;
mod rotations;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use brimful_broker::{Held, HeldBy, KeyTurns, Priority, WaitsFor};
use compact_str::CompactString;
use tokio::time::Instant;

use self::keys::Keys;
pub(crate) use self::rotations::RotationId;
use self::rotations::{Rotations, SharedPart, Turn};
use crate::partitioner::detach_body;
use crate::ready_queue::{Item, ReadyQueue, Stored};

pub(crate) struct Subqueues {
    partitions: usize,
    rotations: Rotations,
    /// Set while keys take turns.
    keys: Option<Keys>,
}

/// One receive's place in one rotation, over the partitions that its member may take from.
pub(crate) struct Cursor {
    pub rotation: RotationId,
    /// The first position in each partition's part of the shared subqueue.
    shared: BinaryHeap<Reverse<(u64, usize)>>,
    shared_turn: Turn,
    /// The first key's turn in each partition. It may be too early, as a key can leave through another cursor.
    keys: BinaryHeap<Reverse<(Turn, usize)>>,
}

impl Subqueues {
    pub fn new(partitions: usize) -> Self {
        Self { partitions, rotations: Rotations::default(), keys: None }
    }

    #[inline]
    pub fn insert(&mut self, mut item: Item, now: Instant) {
        let turn = self.rotations.next_turn();
        let rotation = self.rotations.count_in(&item);
        if let Some(keys) = &mut self.keys
            && let Some(key) = item.message.content.key.clone()
        {
            detach_body(&mut item.message.content);
            return keys.change(&key, &mut self.rotations, now, |state, _| state.insert(item, turn));
        }
        if rotation.shared.is_empty() {
            rotation.shared.resize_with(self.partitions, SharedPart::default);
        }
        let part = &mut rotation.shared[item.message.partition];
        if part.ready.is_empty() {
            part.turn = turn;
        }
        part.ready.insert(item);
    }

    /// The labels that have messages of this priority. The one that has waited longest comes first.
    pub fn labels(&self, priority: Priority) -> Vec<Arc<str>> {
        self.rotations.labels(priority)
    }

    /// `None` if the rotation is empty. Give the cursor to [`Self::close`] afterwards.
    pub fn open(&mut self, id: RotationId, partitions: &[usize]) -> Option<Cursor> {
        let rotation = &*self.rotations.get_mut(&id).filter(|rotation| rotation.len > 0)?;
        let first_position = |index: usize| rotation.shared.get(index)?.ready.first_position();
        let shared: BinaryHeap<_> =
            partitions.iter().filter_map(|&index| Some(Reverse((first_position(index)?, index)))).collect();
        let shared_turn = shared.iter().map(|Reverse((_, index))| rotation.shared[*index].turn).min().unwrap_or(0);
        let keys = partitions.iter().filter_map(|&index| Some(Reverse((rotation.first_key(index)?.0, index))));
        Some(Cursor { rotation: id, shared, shared_turn, keys: keys.collect() })
    }

    /// Takes one message from the subqueue whose turn it is, to be leased, and sends that subqueue to the back.
    #[inline(always)]
    pub fn pop(&mut self, cursor: &mut Cursor, now: Instant) -> Option<Item> {
        let turn = self.rotations.next_turn();
        let item = match self.next_key(cursor) {
            Some(key) => self.keys.as_mut()?.change(&key, &mut self.rotations, now, |state, turns| {
                state.count_lease(turns, now);
                state.pop(&cursor.rotation, turn)
            })?,
            None => {
                let Reverse((_, index)) = cursor.shared.pop()?;
                let ready = &mut self.rotations.get_mut(&cursor.rotation)?.shared[index].ready;
                let item = ready.pop_first()?;
                cursor.shared.extend(ready.first_position().map(|position| Reverse((position, index))));
                cursor.shared_turn = turn;
                item
            }
        };
        self.rotations.count_out(&cursor.rotation, Some(turn));
        Some(item)
    }

    /// The key whose turn it is, unless it is the shared subqueue's.
    fn next_key(&mut self, cursor: &mut Cursor) -> Option<CompactString> {
        loop {
            let Reverse((noted, index)) = *cursor.keys.peek()?;
            let first = self.rotations.get_mut(&cursor.rotation)?.first_key(index);
            if let Some((turn, key)) = first.filter(|(turn, _)| *turn == noted) {
                return (cursor.shared.is_empty() || turn < cursor.shared_turn).then(|| key.clone());
            }
            cursor.keys.pop();
            cursor.keys.extend(first.map(|(turn, _)| Reverse((turn, index))));
        }
    }

    /// Gives the shared subqueue's turn to the member's parts of it. Other members' parts keep theirs.
    pub fn close(&mut self, cursor: Cursor) {
        if let Some(rotation) = self.rotations.get_mut(&cursor.rotation) {
            cursor.shared.iter().for_each(|Reverse((_, index))| rotation.shared[*index].turn = cursor.shared_turn);
        }
    }

    /// Counts the lease of a message that comes from no subqueue, if its key may have one more. Tells whether it may.
    pub fn try_count_lease(&mut self, key: &CompactString, now: Instant) -> bool {
        let Some(keys) = &mut self.keys else { return true };
        keys.change(key, &mut self.rotations, now, |state, turns| {
            let is_allowed = state.is_allowed(turns, now);
            if is_allowed {
                state.count_lease(turns, now);
            }
            is_allowed
        })
    }

    #[inline]
    pub fn uncount_lease(&mut self, message: &Stored, now: Instant) {
        if let (Some(keys), Some(key)) = (&mut self.keys, &message.content.key) {
            keys.change(key, &mut self.rotations, now, |state, _| state.leased -= 1);
        }
    }

    pub fn hold(&mut self, key: &CompactString, after: Duration, by: HeldBy, now: Instant) {
        if let Some(keys) = &mut self.keys {
            keys.change(key, &mut self.rotations, now, |state, _| state.hold(after, by, now));
        }
    }

    pub fn set_held_by(&mut self, label: &str, by: HeldBy) {
        self.rotations.set_held_by(label, by);
    }

    pub fn key_turns(&self) -> Option<KeyTurns> {
        self.keys.as_ref().map(|keys| keys.turns)
    }

    /// Starting or ending turns sorts every ready message again. `leased` are the messages in flight.
    pub fn set_key_turns<'a>(
        &mut self,
        turns: Option<KeyTurns>,
        leased: impl Iterator<Item = &'a Stored>,
        now: Instant,
    ) {
        if let (Some(keys), Some(turns)) = (&mut self.keys, turns) {
            return keys.set_turns(turns, &mut self.rotations, now);
        }
        let mut items = self.drain();
        self.keys = turns.map(Keys::new);
        if let Some(keys) = &mut self.keys {
            for key in leased.filter_map(|message| message.content.key.as_ref()) {
                keys.change(key, &mut self.rotations, now, |state, _| state.leased += 1);
            }
        }
        items.sort_by_key(|item| item.position);
        items.into_iter().for_each(|item| self.insert(item, now));
    }

    /// Removes every message and ends turns. Call [`Self::drop_empty_labels`] unless all the messages come back.
    pub fn drain(&mut self) -> Vec<Item> {
        let mut items = self.rotations.drain();
        items.extend(self.keys.take().into_iter().flat_map(Keys::into_items));
        items
    }

    pub fn drop_empty_labels(&mut self) {
        self.rotations.drop_empty_labels();
    }

    /// Lets the keys whose spacing or hold is over take turns again. Tells whether anything may have changed.
    pub fn advance_to(&mut self, now: Instant) -> bool {
        self.keys.as_mut().is_some_and(|keys| keys.advance_to(&mut self.rotations, now))
    }

    pub fn next_event(&self) -> Option<Instant> {
        self.keys.as_ref()?.next_event()
    }

    /// It is sorted, since the keys' counts have no route.
    pub fn held(&self, now: Instant) -> Vec<Held> {
        self.keys.iter().flat_map(|keys| keys.held(now)).chain(self.rotations.held()).collect()
    }

    /// What holds a ready message back, if anything does.
    pub fn hold_of(&self, item: &Item, now: Instant) -> Option<WaitsFor> {
        let by = match item.label() {
            Some(label) => self.rotations.held_by(label),
            None => self.keys.as_ref()?.held_by(item.message.content.key.as_ref()?, now),
        };
        Some(WaitsFor::Hold { route: item.label().map(ToString::to_string), by: by? })
    }

    pub fn get(&self, position: u64, key: Option<&CompactString>) -> Option<&Item> {
        match self.keys.as_ref().zip(key) {
            Some((keys, key)) => keys.get(key, position),
            None => self.rotations.shared().find_map(|part| part.get(position)),
        }
    }

    pub fn remove(&mut self, position: u64, key: Option<&CompactString>, now: Instant) -> Option<Item> {
        let (id, partition) = self.get(position, key).map(|item| (RotationId::of(item), item.message.partition))?;
        let item = match self.keys.as_mut().zip(key) {
            Some((keys, key)) => keys.change(key, &mut self.rotations, now, |state, _| state.remove(position)),
            None => self.rotations.get_mut(&id)?.shared[partition].ready.remove(position),
        };
        self.rotations.count_out(&id, None);
        item
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.rotations.shared().flat_map(ReadyQueue::items).chain(self.keys.iter().flat_map(Keys::items))
    }
}
