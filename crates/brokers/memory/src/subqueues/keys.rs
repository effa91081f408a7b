//! While keys take turns: each key's subqueues, and whether its window, spacing and hold let it have a message.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brimful_broker::{Held, HeldBy, KeyTurns};
use compact_str::CompactString;
use tokio::time::Instant;

use super::rotations::{RotationId, Rotations, Turn};
use crate::ready_queue::{Item, ReadyQueue};

pub(super) struct Keys {
    pub turns: KeyTurns,
    /// Only the keys that have a message waiting or leased, or a timer.
    states: BTreeMap<CompactString, KeyState>,
    timers: BTreeSet<(Instant, CompactString)>,
}

#[derive(Default)]
pub(super) struct KeyState {
    /// Only those that have messages. There is at most one for each priority and label.
    subqueues: Vec<Subqueue>,
    partition: usize,
    pub leased: usize,
    /// When its spacing allows the next message.
    not_before: Option<Instant>,
    held_until: Option<Instant>,
    /// What last held it, until it next has a message.
    held_by: Option<HeldBy>,
    /// Its entry in [`Keys::timers`].
    timer: Option<Instant>,
}

struct Subqueue {
    rotation: RotationId,
    turn: Turn,
    ready: ReadyQueue,
}

impl KeyState {
    /// `turn` is used only if the item starts a subqueue.
    pub fn insert(&mut self, item: Item, turn: Turn) {
        let rotation = RotationId::of(&item);
        self.partition = item.message.partition;
        let subqueue = match self.subqueues.iter().position(|subqueue| subqueue.rotation == rotation) {
            Some(index) => &mut self.subqueues[index],
            None => self.subqueues.push_mut(Subqueue { rotation, turn, ready: ReadyQueue::default() }),
        };
        subqueue.ready.insert(item);
    }

    /// Takes a subqueue's first message, and gives the subqueue its next turn.
    pub fn pop(&mut self, rotation: &RotationId, turn: Turn) -> Option<Item> {
        let index = self.subqueues.iter().position(|subqueue| subqueue.rotation == *rotation)?;
        let subqueue = &mut self.subqueues[index];
        let item = subqueue.ready.pop_first();
        subqueue.turn = turn;
        if subqueue.ready.is_empty() {
            self.subqueues.swap_remove(index);
        }
        item
    }

    pub fn remove(&mut self, position: u64) -> Option<Item> {
        let item = self.subqueues.iter_mut().find_map(|subqueue| subqueue.ready.remove(position));
        self.subqueues.retain(|subqueue| !subqueue.ready.is_empty());
        item
    }

    fn held_by(&self, turns: KeyTurns, now: Instant) -> Option<HeldBy> {
        self.held_by.or((!self.is_allowed(turns, now)).then_some(HeldBy::Limit))
    }

    /// Counts one more lease against the window and the spacing.
    pub fn count_lease(&mut self, turns: KeyTurns, now: Instant) {
        self.leased += 1;
        self.held_by = None;
        if !turns.spacing.is_zero() {
            let start = self.not_before.max(now.checked_sub(KeyTurns::CATCH_UP)).unwrap_or(now);
            self.not_before = Some(start + turns.spacing);
        }
    }

    pub fn hold(&mut self, after: Duration, by: HeldBy, now: Instant) {
        self.held_until = self.held_until.max(Some(now + after));
        self.held_by = Some(by);
    }

    /// When its spacing and its hold are both over, unless they are already.
    fn waits_until(&self, now: Instant) -> Option<Instant> {
        self.not_before.max(self.held_until).filter(|until| *until > now)
    }

    pub fn is_allowed(&self, turns: KeyTurns, now: Instant) -> bool {
        turns.window.is_none_or(|window| self.leased < window) && self.waits_until(now).is_none()
    }

    /// When it must next be looked at: to rejoin its rotations, or to be dropped once its spacing makes no difference.
    fn next_timer(&self, now: Instant) -> Option<Instant> {
        let forgotten_at = self.not_before.filter(|_| self.subqueues.is_empty()).map(|at| at + KeyTurns::CATCH_UP);
        self.waits_until(now).or(forgotten_at.filter(|at| *at > now))
    }
}

impl Keys {
    pub fn new(turns: KeyTurns) -> Self {
        Self { turns, states: BTreeMap::new(), timers: BTreeSet::new() }
    }

    /// Every change to a key goes through here. It leaves the key in its rotations only if it may have a message, so a
    /// receive never has to pass over one.
    pub fn change<T>(
        &mut self,
        key: &CompactString,
        rotations: &mut Rotations,
        now: Instant,
        change: impl FnOnce(&mut KeyState, KeyTurns) -> T,
    ) -> T {
        let state = self.states.entry(key.clone()).or_default();
        for subqueue in &state.subqueues {
            if let Some(rotation) = rotations.get_mut(&subqueue.rotation) {
                rotation.keys.remove(&(state.partition, subqueue.turn));
            }
        }
        let result = change(state, self.turns);
        for subqueue in state.subqueues.iter().filter(|_| state.is_allowed(self.turns, now)) {
            if let Some(rotation) = rotations.get_mut(&subqueue.rotation) {
                rotation.keys.insert((state.partition, subqueue.turn), key.clone());
            }
        }
        let timer = state.next_timer(now);
        if timer != state.timer {
            if let Some(old) = std::mem::replace(&mut state.timer, timer) {
                self.timers.remove(&(old, key.clone()));
            }
            self.timers.extend(timer.map(|at| (at, key.clone())));
        }
        if state.subqueues.is_empty() && state.leased == 0 && timer.is_none() {
            self.states.remove(key);
        }
        result
    }

    pub fn set_turns(&mut self, turns: KeyTurns, rotations: &mut Rotations, now: Instant) {
        self.turns = turns;
        let keys: Vec<_> = self.states.keys().cloned().collect();
        keys.iter().for_each(|key| self.change(key, rotations, now, |_, _| ()));
    }

    /// Looks at the keys whose timers are due, and tells whether there were any.
    pub fn advance_to(&mut self, rotations: &mut Rotations, now: Instant) -> bool {
        let mut changed = false;
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.change(&key, rotations, now, |_, _| ());
            changed = true;
        }
        changed
    }

    pub fn next_event(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// What waits for a key's hold, window or spacing. A message with a label counts under that label instead.
    pub fn held(&self, now: Instant) -> impl Iterator<Item = Held> {
        let mut counts = BTreeMap::new();
        for state in self.states.values() {
            let by = state.held_by(self.turns, now);
            let unlabelled = state.subqueues.iter().filter(|subqueue| subqueue.rotation.label.is_none());
            for (by, subqueue) in unlabelled.filter_map(|subqueue| Some((by?, subqueue))) {
                *counts.entry(by).or_insert(0) += subqueue.ready.len() as u64;
            }
        }
        counts.into_iter().map(|(by, count)| Held::new(None, by, count))
    }

    pub fn held_by(&self, key: &str, now: Instant) -> Option<HeldBy> {
        self.states.get(key)?.held_by(self.turns, now)
    }

    pub fn get(&self, key: &str, position: u64) -> Option<&Item> {
        self.states.get(key)?.subqueues.iter().find_map(|subqueue| subqueue.ready.get(position))
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.states.values().flat_map(|state| &state.subqueues).flat_map(|subqueue| subqueue.ready.items())
    }

    pub fn into_items(self) -> impl Iterator<Item = Item> {
        self.states.into_values().flat_map(|state| state.subqueues).flat_map(|subqueue| subqueue.ready.into_items())
    }
}
