//! The messages that wait for a delay or a retry.

use std::collections::{BTreeSet, HashMap};

use tokio::time::Instant;

use crate::ready_queue::Item;

#[derive(Default)]
pub(crate) struct Delayed {
    by_position: HashMap<u64, Item>,
    by_due: BTreeSet<(Instant, u64)>,
}

impl Delayed {
    pub fn insert(&mut self, item: Item) {
        self.by_due.insert((item.due, item.position));
        self.by_position.insert(item.position, item);
    }

    pub fn get(&self, position: u64) -> Option<&Item> {
        self.by_position.get(&position)
    }

    pub fn remove(&mut self, position: u64) -> Option<Item> {
        self.by_position.remove(&position).inspect(|item| _ = self.by_due.remove(&(item.due, position)))
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.by_due.first().map(|(due, _)| *due)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Item> {
        let (_, position) = *self.by_due.first().filter(|(due, _)| *due <= now)?;
        self.remove(position)
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.by_position.values()
    }

    pub fn into_items(self) -> impl Iterator<Item = Item> {
        self.by_position.into_values()
    }
}
