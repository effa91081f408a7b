//! Finds the next run that may start, and puts each one that may not where it waits.

use brimful_broker::{HeldBy, Verdict};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::breakers::Refusal;
use super::{Candidate, Circumstances, WaitingFor};
use crate::engine::run::Slot;
use crate::engine::state::State;
use crate::engine::table::{EntryId, Stage};
use crate::handler::context::Context;

impl State {
    /// Takes the next run that may start beside `running` others.
    pub(in crate::engine) fn admit_next(&mut self, running: usize, now: Instant) -> Option<Slot> {
        if running >= self.policy.concurrency {
            return None;
        }
        // A runner can get here before the driver does, and must not start a message whose lease has ended.
        self.check_leases(now);
        if self.admission.is_unrestricted() { self.take_next() } else { self.search(running, now) }
    }

    /// The same as [`Self::search`] where nothing can hold a run back. Every message comes through here under the lock.
    #[inline]
    fn take_next(&mut self) -> Option<Slot> {
        loop {
            let (priority, entries) = self.ready.pop()?;
            let mut messages = SmallVec::<[(EntryId, Context); 1]>::new();
            for &id in &entries {
                if let Some(entry) = self.table.get(id).filter(|entry| matches!(entry.stage(), Stage::Waiting)) {
                    messages.push((id, entry.context()));
                }
            }
            let Some(route) = messages.first().and_then(|(_, cx)| cx.routed.route) else { continue };
            self.ready.count_start(priority);
            self.admission.queue.running += 1;
            return Some(Slot::new(self.admission.breakers.admit(route), None, messages));
        }
    }

    fn search(&mut self, running: usize, now: Instant) -> Option<Slot> {
        loop {
            let (parked_on, mut run) = self.next_candidate(now)?;
            self.hold_throttled(&run, now);
            let table = &self.table;
            run.entries.retain(|entry| table.is_at(*entry, &Stage::Waiting));
            let first = run.entries.first().and_then(|entry| table.get(*entry)).map(|entry| &entry.routed);
            let Some((route, first)) = first.and_then(|first| Some((first.route?, first.delivery.id.as_str()))) else {
                self.admission.keys.give_back(run.key_permits);
                continue;
            };
            let has_neighbours = table.len() > run.entries.len() || self.fetcher.in_flight() > 0;
            let free_slots = self.policy.concurrency - running;
            let circumstances = Circumstances { route, first, has_neighbours, free_slots, table };
            match self.admission.admit(&run, circumstances, now) {
                Ok(permit) => {
                    self.count_start(&run, parked_on, now);
                    let table = &self.table;
                    let messages =
                        run.entries.into_iter().filter_map(|entry| Some((entry, table.get(entry)?.context())));
                    return Some(Slot::new(permit, run.key_permits, messages.collect()));
                }
                Err(WaitingFor::Keys) if self.admission.keys.has_room(free_slots) => {
                    self.count_turn(&run, parked_on);
                    self.admission.keys.queue(run);
                }
                Err(WaitingFor::Isolation | WaitingFor::Queue | WaitingFor::Keys) => {
                    self.put_back(run, parked_on);
                    return None;
                }
                Err(WaitingFor::Route) => {
                    self.admission.keys.give_back(run.key_permits);
                    self.park(route, run.priority, run.entries, now);
                }
                Err(WaitingFor::Breaker(refusal)) => {
                    self.admission.keys.give_back(run.key_permits);
                    for entry in run.entries {
                        match refusal {
                            Refusal::Open(least) => self.hold_for_route(entry, route, HeldBy::Breaker, least, now),
                            // Set aside, it would stay first, and be the only one that is ever offered as a probe.
                            Refusal::Suspect(after) if self.table.is_at(entry, &Stage::Waiting) => {
                                self.return_to_broker(entry, Verdict::defer(after));
                            }
                            Refusal::Suspect(_) => {}
                        }
                    }
                }
            }
        }
    }

    /// The next run to consider, and the route on which it was parked if it was.
    fn next_candidate(&mut self, now: Instant) -> Option<(Option<usize>, Candidate)> {
        if let Some(run) = self.admission.keys.pop_permitted(now) {
            return Some((None, run));
        }
        if self.held.parked_messages() > 0
            && let Some((route, run)) = self.unpark(now)
        {
            return Some((Some(route), run));
        }
        self.ready.pop().map(|(priority, entries)| (None, Candidate { entries, priority, key_permits: None }))
    }

    fn put_back(&mut self, run: Candidate, parked_on: Option<usize>) {
        match parked_on {
            Some(route) => self.held.park_again(route, run.priority, run.entries),
            None if run.key_permits.is_some() => self.admission.keys.push_permitted_front(run),
            None => self.ready.push_front(run.priority, run.entries),
        }
    }

    fn hold_throttled(&mut self, run: &Candidate, now: Instant) {
        if self.admission.throttles.is_empty() {
            return;
        }
        for &id in &run.entries {
            let key = self.table.get(id).and_then(|entry| entry.routed.delivery.content.key.as_deref());
            if let Some(wait) = key.and_then(|key| self.admission.throttles.time_left(key, now)) {
                self.hold_for_key(id, Some(wait), wait, HeldBy::Breaker, now);
            }
        }
    }

    /// The run has left its queue for good.
    fn count_turn(&mut self, run: &Candidate, parked_on: Option<usize>) {
        self.ready.count_start(run.priority);
        parked_on.into_iter().for_each(|route| self.held.count_start(route, run.priority));
    }

    fn count_start(&mut self, run: &Candidate, parked_on: Option<usize>, now: Instant) {
        if run.key_permits.is_none() {
            self.count_turn(run, parked_on);
        }
        if !self.admission.throttles.is_empty() {
            let keys = run.entries.iter().filter_map(|id| self.table.get(*id)?.routed.delivery.content.key.as_deref());
            keys.for_each(|key| self.admission.throttles.started(key, now));
        }
    }
}
