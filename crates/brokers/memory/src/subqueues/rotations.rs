//! The order in which the subqueues of each priority and label take turns.

use std::collections::BTreeMap;
use std::sync::Arc;

use brimful_broker::{Held, HeldBy, Priority};
use compact_str::CompactString;

use crate::ready_queue::{Item, ReadyQueue};

/// A place in a rotation. The lowest has waited longest.
pub(super) type Turn = u64;

/// Names a rotation.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct RotationId {
    pub priority: Priority,
    pub label: Option<Arc<str>>,
}

impl RotationId {
    pub(super) fn of(item: &Item) -> Self {
        Self { priority: item.message.content.priority(), label: item.label().cloned() }
    }
}

/// The subqueues of one priority and label.
#[derive(Default)]
pub(super) struct Rotation {
    /// The messages in all of them.
    pub len: usize,
    /// The subqueue that has no key, by partition. Unless keys take turns, it has every message.
    pub shared: Vec<SharedPart>,
    /// The keys that may have a message now, by partition and turn.
    pub keys: BTreeMap<(usize, Turn), CompactString>,
    /// When a message was last taken, so that labels take turns too.
    pub last_taken: Turn,
}

#[derive(Default)]
pub(super) struct SharedPart {
    pub ready: ReadyQueue,
    pub turn: Turn,
}

impl Rotation {
    /// The turn and name of the partition's next key.
    pub fn first_key(&self, partition: usize) -> Option<(Turn, &CompactString)> {
        let first = self.keys.range((partition, 0)..=(partition, Turn::MAX)).next();
        first.map(|((_, turn), key)| (*turn, key))
    }
}

struct Label {
    by: HeldBy,
    rotations: [Rotation; Priority::ALL.len()],
}

impl Label {
    fn len(&self) -> usize {
        self.rotations.iter().map(|rotation| rotation.len).sum()
    }
}

#[derive(Default)]
pub(super) struct Rotations {
    unlabelled: [Rotation; Priority::ALL.len()],
    /// Only the labels that have messages.
    labels: BTreeMap<Arc<str>, Label>,
    last_turn: Turn,
}

impl Rotations {
    /// A turn behind all others.
    pub fn next_turn(&mut self) -> Turn {
        self.last_turn += 1;
        self.last_turn
    }

    pub fn get_mut(&mut self, id: &RotationId) -> Option<&mut Rotation> {
        let rotations = match &id.label {
            None => &mut self.unlabelled,
            Some(label) => &mut self.labels.get_mut(label)?.rotations,
        };
        Some(&mut rotations[id.priority as usize])
    }

    /// Counts a message that is about to join a subqueue, and gives its rotation.
    pub fn count_in(&mut self, item: &Item) -> &mut Rotation {
        let rotations = match item.set_aside.as_deref() {
            None => &mut self.unlabelled,
            Some((label, by)) => {
                let new = || Label { by: *by, rotations: Default::default() };
                &mut self.labels.entry(label.clone()).or_insert_with(new).rotations
            }
        };
        let rotation = &mut rotations[item.message.content.priority() as usize];
        rotation.len += 1;
        rotation
    }

    /// Counts a message that has left its subqueue, and drops its label if it was the last. One that is leased takes a `turn`.
    #[inline]
    pub fn count_out(&mut self, id: &RotationId, turn: Option<Turn>) {
        if let Some(rotation) = self.get_mut(id) {
            rotation.len -= 1;
            rotation.last_taken = turn.unwrap_or(rotation.last_taken);
        }
        if let Some(label) = id.label.as_ref().filter(|label| self.labels.get(*label).is_some_and(|it| it.len() == 0)) {
            self.labels.remove(label);
        }
    }

    /// The labels that have messages of this priority. The one that has waited longest comes first.
    pub fn labels(&self, priority: Priority) -> Vec<Arc<str>> {
        let rotations = self.labels.iter().map(|(name, label)| (name, &label.rotations[priority as usize]));
        let mut rotations: Vec<_> = rotations.filter(|(_, rotation)| rotation.len > 0).collect();
        rotations.sort_by_key(|(_, rotation)| rotation.last_taken);
        rotations.into_iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn set_held_by(&mut self, label: &str, by: HeldBy) {
        if let Some(label) = self.labels.get_mut(label) {
            label.by = by;
        }
    }

    pub fn held(&self) -> impl Iterator<Item = Held> {
        self.labels.iter().map(|(name, label)| Held::new(Some(name.to_string()), label.by, label.len() as u64))
    }

    pub fn held_by(&self, label: &str) -> Option<HeldBy> {
        self.labels.get(label).map(|label| label.by)
    }

    /// The messages that are not in a key's subqueue, by part.
    pub fn shared(&self) -> impl Iterator<Item = &ReadyQueue> {
        let rotations = self.labels.values().flat_map(|label| &label.rotations).chain(&self.unlabelled);
        rotations.flat_map(|rotation| &rotation.shared).map(|part| &part.ready)
    }

    /// Removes the messages that are not in a key's subqueue, and forgets all else but what holds each label back.
    pub fn drain(&mut self) -> Vec<Item> {
        let rotations = self.labels.values_mut().flat_map(|label| &mut label.rotations).chain(&mut self.unlabelled);
        rotations.flat_map(|it| std::mem::take(it).shared).flat_map(|part| part.ready.into_items()).collect()
    }

    /// After a [`drain`](Self::drain), drops the labels that got no messages back.
    pub fn drop_empty_labels(&mut self) {
        self.labels.retain(|_, label| label.len() > 0);
    }
}
