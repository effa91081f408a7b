//! On a broker with tracking: tells it what is only prefetched and what has made progress, and asks what is cancelled.
//!
//! Both happen in rounds, and only while something is held. A message that comes and goes between two rounds costs nothing.

use std::collections::HashSet;
use std::time::Duration;

use brimful_broker::tracking::Mark;
use brimful_broker::{Outcome, Result};
use tokio::time::Instant;

use super::run::cancel::Cause;
use super::state::{Action, State};
use super::table::{EntryId, Stage};

/// A cancellation must reach a handler within two seconds, even if one round's call is slow.
const ROUND: Duration = Duration::from_millis(500);

/// What the broker knows of a delivery's wait for a slot.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Wait {
    /// The broker takes it for running.
    #[default]
    Unmarked,
    /// It was waiting in the last round, and is marked if it still is in the next.
    Noticed,
    MarkedPrefetched,
}

#[derive(Default)]
pub(super) struct Marks {
    next_round: Option<Instant>,
    is_asking: bool,
    /// One call at a time keeps a delivery's marks in order.
    is_marking: bool,
    /// A message that is marked as prefetched has started, which the broker should hear before the next round.
    pub has_started: bool,
}

impl Marks {
    pub fn deadline(&self) -> Option<Instant> {
        self.next_round
    }

    pub fn needs_attention(&self) -> bool {
        self.has_started && !self.is_marking
    }
}

impl State {
    pub(super) fn send_marks(&mut self, now: Instant) {
        let is_round = self.marks.next_round.take_if(|at| *at <= now).is_some();
        if !self.policy.has_tracking || self.table.len() == 0 {
            self.marks.has_started = false;
            return;
        }
        self.marks.next_round.get_or_insert(now + ROUND);
        if is_round && !std::mem::replace(&mut self.marks.is_asking, true) {
            self.actions.push(Action::AskCancelled);
        }
        if self.marks.is_marking || !(is_round || self.marks.has_started) {
            return;
        }
        let mut marks = Vec::new();
        for (id, entry) in self.table.iter_mut() {
            let (wait, mark) = match (entry.stage(), entry.wait) {
                (Stage::Waiting, Wait::Unmarked) if is_round => (Wait::Noticed, None),
                (Stage::Waiting, Wait::Noticed) if is_round => (Wait::MarkedPrefetched, Some(Mark::Prefetched)),
                (Stage::Running, Wait::MarkedPrefetched) => (Wait::Unmarked, Some(Mark::Started)),
                (_, wait) => (wait, None),
            };
            entry.wait = wait;
            let is_due = is_round && *entry.stage() == Stage::Running;
            let progress = is_due.then(|| entry.routed.reported.take_new_progress()).flatten().map(Mark::Progress);
            marks.extend(mark.into_iter().chain(progress).map(|mark| (id, entry.routed.clone(), mark)));
        }
        (self.marks.has_started, self.marks.is_marking) = (false, !marks.is_empty());
        if self.marks.is_marking {
            self.actions.push(Action::Mark(marks));
        }
    }

    /// A mark that failed is sent again in the next round. It is not reported, since it only informs those who look.
    pub(super) fn marked(&mut self, outcomes: impl Iterator<Item = (EntryId, Mark, Outcome)>) {
        self.marks.is_marking = false;
        for (id, mark, _) in outcomes.filter(|(.., outcome)| matches!(outcome, Outcome::Failed(_))) {
            let Some(entry) = self.table.get_mut(id) else { continue };
            match mark {
                Mark::Started => entry.wait = Wait::MarkedPrefetched,
                Mark::Progress(_) => entry.routed.reported.send_progress_again(),
                // It may have been applied, so `Started` must follow it all the same.
                Mark::Prefetched => {}
            }
        }
    }

    /// Lets go of the messages with these ids. The broker finishes a cancelled message at any verdict.
    pub(super) fn cancelled(&mut self, reply: Result<Vec<String>>, now: Instant) {
        self.marks.is_asking = false;
        let ids = match reply {
            Ok(ids) if !ids.is_empty() => ids,
            // Renewals and verdicts report a broker that is down, and the next round asks again.
            Err(error) if !error.is_temporary() => return self.report_broker(error),
            _ => return,
        };
        let ids: HashSet<_> = ids.iter().map(String::as_str).collect();
        let held = self.table.iter_mut().filter(|(_, entry)| ids.contains(entry.routed.delivery.id.as_str()));
        for id in held.map(|(id, _)| id).collect::<Vec<_>>() {
            match self.table.get(id).map(|entry| (entry.stage(), entry.slot)) {
                Some((Stage::Waiting, _)) => self.release(id),
                Some((Stage::Running, Some(slot))) => self.cancel(slot, Cause::Requested, now),
                _ => {}
            }
        }
        self.drop_stale_ids();
    }
}
