//! The one table of the deliveries that are held. Stages change only here, so the counts cannot drift.

use std::sync::Arc;

use brimful_broker::Verdict;
use slotmap::SlotMap;
use tokio::time::Instant;

use super::marks::Wait;
use crate::handler::context::{Context, Routed};

slotmap::new_key_type! {
    /// Names an entry of the table. An id is never reused, so a stale one finds nothing.
    pub(super) struct EntryId;
    /// Names a slot for as long as one runner has it.
    pub(super) struct SlotId;
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stage {
    /// Behind its key, in an open batch, in a backoff, or ready for a slot.
    Waiting,
    Running,
    Settling(Verdict),
}

pub(super) struct Entry {
    pub routed: Arc<Routed>,
    /// This exceeds the broker's count after a retry that did not go through the broker.
    pub attempt: u32,
    pub renew_at: Instant,
    pub lease_ends: Instant,
    /// The slot that runs it, or that waits for its acknowledgement before running it.
    pub slot: Option<SlotId>,
    /// Only one call about it may be in flight, or a late renewal could overwrite a retry's delay.
    pub in_call: bool,
    pub in_settle_buffer: bool,
    /// It joined a batch behind an earlier message of its key, so it is not enqueued when it becomes the head.
    pub runs_with_head: bool,
    pub wait: Wait,
    stage: Stage,
    /// Kept here, since the message itself is seldom in the processor's cache.
    size: usize,
}

impl Entry {
    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    pub fn context(&self) -> Context {
        Context { routed: self.routed.clone(), attempt: self.attempt, run: 0, ack_sender: None }
    }

    pub fn size(&self) -> usize {
        self.size
    }
}

#[derive(Default)]
pub(super) struct Table {
    entries: SlotMap<EntryId, Entry>,
    counts: StageCounts,
}

#[derive(Clone, Copy, Default)]
pub(super) struct StageCounts {
    pub waiting: usize,
    pub waiting_bytes: usize,
    pub settling: usize,
}

impl StageCounts {
    #[inline(always)]
    fn add(&mut self, entry: &Entry, sign: isize) {
        match entry.stage {
            Stage::Waiting => {
                self.waiting = self.waiting.strict_add_signed(sign);
                self.waiting_bytes = self.waiting_bytes.strict_add_signed(sign * entry.size().cast_signed());
            }
            Stage::Running => {}
            Stage::Settling(_) => self.settling = self.settling.strict_add_signed(sign),
        }
    }
}

impl Table {
    pub fn insert(&mut self, routed: Arc<Routed>, renew_at: Instant, lease_ends: Instant) -> EntryId {
        let (attempt, stage) = (routed.delivery.attempt, Stage::Waiting);
        let entry = Entry {
            size: routed.delivery.content.size(),
            routed,
            attempt,
            renew_at,
            lease_ends,
            slot: None,
            in_call: false,
            in_settle_buffer: false,
            runs_with_head: false,
            wait: Wait::default(),
            stage,
        };
        self.counts.add(&entry, 1);
        self.entries.insert(entry)
    }

    pub fn set_stage(&mut self, id: EntryId, stage: Stage) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(id)?;
        self.counts.add(entry, -1);
        entry.stage = stage;
        self.counts.add(entry, 1);
        Some(entry)
    }

    pub fn remove(&mut self, id: EntryId) -> Option<Entry> {
        self.entries.remove(id).inspect(|entry| self.counts.add(entry, -1))
    }

    pub fn get(&self, id: EntryId) -> Option<&Entry> {
        self.entries.get(id)
    }

    pub fn get_mut(&mut self, id: EntryId) -> Option<&mut Entry> {
        self.entries.get_mut(id)
    }

    pub fn is_at(&self, id: EntryId, stage: &Stage) -> bool {
        self.get(id).is_some_and(|entry| entry.stage == *stage)
    }

    pub fn is_running_in(&self, id: EntryId, slot: SlotId) -> bool {
        self.get(id).is_some_and(|entry| entry.slot == Some(slot) && entry.stage == Stage::Running)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (EntryId, &mut Entry)> {
        self.entries.iter_mut()
    }

    pub fn ids_at(&self, stage: &Stage) -> Vec<EntryId> {
        self.entries.iter().filter(|(_, entry)| entry.stage == *stage).map(|(id, _)| id).collect()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn counts(&self) -> StageCounts {
        self.counts
    }
}
