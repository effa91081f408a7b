//! In an ordered group: the messages that are blocked behind an earlier one of their key.

use std::collections::HashMap;

use compact_str::CompactString;

use crate::partitioner::detach_body;
use crate::ready_queue::{Item, ReadyQueue};

/// A message that a method gives is not blocked, and the caller must schedule or lease it.
#[derive(Default)]
pub(crate) struct KeyOrder {
    /// Only the keys that have an unfinished message.
    queues: HashMap<CompactString, KeyQueue>,
}

struct KeyQueue {
    /// The key's unfinished messages that are elsewhere: its oldest, or what is still leased of its batch.
    unblocked: usize,
    blocked: ReadyQueue,
}

impl KeyOrder {
    /// Adds a new message. Gives it back if its key has no other.
    pub fn add(&mut self, mut item: Item) -> Option<Item> {
        let Some(key) = &item.message.content.key else { return Some(item) };
        if let Some(queue) = self.queues.get_mut(key) {
            detach_body(&mut item.message.content);
            queue.blocked.insert(item);
            return None;
        }
        self.queues.insert(key.clone(), KeyQueue { unblocked: 1, blocked: ReadyQueue::default() });
        Some(item)
    }

    /// Gives the key's next message, if it `joins` the batch.
    pub fn take_next_if(&mut self, key: &str, joins: impl FnOnce(&Item) -> bool) -> Option<Item> {
        let queue = self.queues.get_mut(key)?;
        queue.blocked.get(queue.blocked.first_position()?).filter(|next| joins(next))?;
        let next = queue.blocked.pop_first()?;
        queue.unblocked += 1;
        Some(next)
    }

    /// Takes back an unfinished message whose lease has ended. Gives the key's oldest, once no other is leased.
    pub fn put_back(&mut self, item: Item) -> Option<Item> {
        let Some(queue) = item.message.content.key.as_ref().and_then(|key| self.queues.get_mut(key)) else {
            return Some(item);
        };
        if queue.unblocked == 1 && queue.blocked.first_position().is_none_or(|first| item.position < first) {
            return Some(item);
        }
        queue.blocked.insert(item);
        queue.end_lease()
    }

    /// Notes that a message which was not blocked is finished. Gives the key's oldest, once no other is leased.
    pub fn finish(&mut self, key: &str) -> Option<Item> {
        let queue = self.queues.get_mut(key)?;
        let next = queue.end_lease();
        if queue.unblocked == 0 {
            self.queues.remove(key);
        }
        next
    }

    pub fn get(&self, key: &str, position: u64) -> Option<&Item> {
        self.queues.get(key)?.blocked.get(position)
    }

    pub fn remove(&mut self, key: &str, position: u64) -> Option<Item> {
        self.queues.get_mut(key)?.blocked.remove(position)
    }

    /// Changes a blocked message, which keeps its place.
    pub fn change(&mut self, key: &str, position: u64, change: impl FnOnce(&mut Item)) {
        if let Some(queue) = self.queues.get_mut(key)
            && let Some(mut item) = queue.blocked.remove(position)
        {
            change(&mut item);
            queue.blocked.insert(item);
        }
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.queues.values().flat_map(|queue| queue.blocked.items())
    }

    pub fn into_items(self) -> impl Iterator<Item = Item> {
        self.queues.into_values().flat_map(|queue| queue.blocked.into_items())
    }
}

impl KeyQueue {
    /// Counts the end of one lease. If it was the last, gives the oldest message.
    fn end_lease(&mut self) -> Option<Item> {
        let next = if self.unblocked == 1 { self.blocked.pop_first() } else { None };
        self.unblocked -= usize::from(next.is_none());
        next
    }
}
