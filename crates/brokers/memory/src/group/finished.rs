//! The done and cancelled messages that a group keeps.

use std::collections::{BTreeSet, HashMap};

use brimful_broker::MessageState;
use brimful_broker::tracking::Output;
use tokio::time::Instant;

use crate::ready_queue::Item;

/// Beyond this size, the messages that are nearest to expiry go early, since memory must have a bound.
const MAX_BYTES: usize = 256 * 1024 * 1024;
/// What a kept message takes beside its content.
const OVERHEAD_BYTES: usize = 512;

pub(super) struct Finished {
    pub item: Item,
    pub state: MessageState,
    pub output: Output,
    pub at: Instant,
    pub expires_at: Instant,
}

impl Finished {
    fn size(&self) -> usize {
        let notes = self.item.notes.as_deref().map_or(0, |notes| notes.size());
        OVERHEAD_BYTES + self.item.message.content.size() + notes + self.output.result.as_ref().map_or(0, |it| it.len())
    }
}

#[derive(Default)]
pub(super) struct FinishedMessages {
    by_position: HashMap<u64, Finished>,
    by_expiry: BTreeSet<(Instant, u64)>,
    bytes: usize,
}

impl FinishedMessages {
    pub fn insert(&mut self, finished: Finished) {
        self.bytes += finished.size();
        self.by_expiry.insert((finished.expires_at, finished.item.position));
        self.by_position.insert(finished.item.position, finished);
    }

    pub fn contains(&self, position: u64) -> bool {
        self.by_position.contains_key(&position)
    }

    pub fn get(&self, position: u64, now: Instant) -> Option<&Finished> {
        self.by_position.get(&position).filter(|finished| finished.expires_at > now)
    }

    /// Removes one message that has expired or that there is no room for, and gives its position.
    pub fn remove_one(&mut self, now: Instant) -> Option<u64> {
        self.by_expiry.first().filter(|(expires_at, _)| *expires_at <= now || self.bytes > MAX_BYTES)?;
        let (_, position) = self.by_expiry.pop_first()?;
        self.bytes -= self.by_position.remove(&position)?.size();
        Some(position)
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.by_position.values().map(|finished| &finished.item)
    }
}
