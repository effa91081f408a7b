//! Ready messages, oldest first.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use brimful_broker::{Content, HeldBy};
use bytes::Bytes;
use tokio::time::Instant;

/// An empty queue keeps room for this many items, so that steady traffic does not allocate.
const CAPACITY_WHEN_EMPTY: usize = 256;

/// A message as it was published. Each group has a copy, and the copies share the body.
#[derive(Clone)]
pub(crate) struct Stored {
    pub number: u64,
    pub partition: usize,
    pub content: Content,
    pub published_at: Instant,
    pub due: Instant,
}

/// One group's copy of an unfinished message.
pub(crate) struct Item {
    pub message: Stored,
    /// Decides the order of delivery. It is the message's number, or a new number after a redrive.
    pub position: u64,
    pub attempts: u32,
    pub due: Instant,
    /// Its label, if its last verdict set it aside. Few messages have one, so it is boxed.
    pub set_aside: Option<Box<(Arc<str>, HeldBy)>>,
    pub notes: Option<Box<Notes>>,
}

#[derive(Default)]
pub(crate) struct Notes {
    pub last_error: Option<String>,
    pub progress: Option<Bytes>,
}

impl Notes {
    pub fn size(&self) -> usize {
        self.last_error.as_ref().map_or(0, String::len) + self.progress.as_ref().map_or(0, Bytes::len)
    }
}

impl Item {
    pub fn label(&self) -> Option<&Arc<str>> {
        self.set_aside.as_deref().map(|(label, _)| label)
    }
}

/// Nearly every item arrives in order and goes in a deque, which is cheap to read. The rest, such as retries, go in a map.
#[derive(Default)]
pub(crate) struct ReadyQueue {
    in_order: VecDeque<Item>,
    out_of_order: BTreeMap<u64, Item>,
}

impl ReadyQueue {
    #[inline]
    pub fn insert(&mut self, item: Item) {
        if self.in_order.back().is_none_or(|last| last.position < item.position) {
            self.in_order.push_back(item);
        } else {
            self.out_of_order.insert(item.position, item);
        }
    }

    pub fn len(&self) -> usize {
        self.in_order.len() + self.out_of_order.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn first_position(&self) -> Option<u64> {
        let firsts = [self.in_order.front(), self.out_of_order.values().next()];
        firsts.into_iter().flatten().map(|item| item.position).min()
    }

    #[inline(always)]
    pub fn pop_first(&mut self) -> Option<Item> {
        let first = self.first_position()?;
        let item =
            self.in_order.pop_front_if(|item| item.position == first).or_else(|| self.out_of_order.remove(&first));
        if self.in_order.is_empty() {
            // Free the memory that a backlog took.
            self.in_order.shrink_to(CAPACITY_WHEN_EMPTY);
        }
        item
    }

    pub fn get(&self, position: u64) -> Option<&Item> {
        let in_order = self.in_order.binary_search_by_key(&position, |item| item.position);
        in_order.map_or_else(|_| self.out_of_order.get(&position), |index| self.in_order.get(index))
    }

    /// The items ahead of it move to the map, each only once, since closing a gap in the deque would move them every time.
    pub fn remove(&mut self, position: u64) -> Option<Item> {
        if let Ok(index) = self.in_order.binary_search_by_key(&position, |item| item.position) {
            self.out_of_order.extend(self.in_order.drain(..=index).map(|item| (item.position, item)));
        }
        self.out_of_order.remove(&position)
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.in_order.iter().chain(self.out_of_order.values())
    }

    pub fn into_items(self) -> impl Iterator<Item = Item> {
        self.in_order.into_iter().chain(self.out_of_order.into_values())
    }
}
