//! Ending a run early: at its timeout, at a stop, when a lease is lost, or when its message is cancelled.
//!
//! The handler is first signalled through its [`Context`](crate::Context). If it has never checked for that signal, it
//! is aborted at once. Otherwise it has a grace period to return in, during which its messages stay held. Aborting gives
//! the messages their verdicts and drops the handler's future. A blocking handler's thread cannot be stopped.

use tokio::time::Instant;

use super::{Progress, Slot};
use crate::engine::lifecycle::Phase;
use crate::engine::state::{Action, State, no_later_than};
use crate::engine::table::SlotId;
use crate::handler::Style;
use crate::handler::failure::Failure;
use crate::incident::IncidentKind;

/// Why a run is cancelled.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Cause {
    Timeout,
    LeaseLost,
    /// A user has cancelled one of its messages.
    Requested,
    /// The subscription is stopping, and must have ended by this time.
    Stop(Instant),
}

pub(super) struct Cancelling {
    cause: Cause,
    /// When to abort the run. `None` leaves it to return, or to time out.
    grace_ends: Option<Instant>,
}

impl Slot {
    /// A handler that has seen the signal may have left its work undone, so whatever it answers is ignored.
    pub(super) fn has_seen_cancellation(&self) -> bool {
        self.cancelling.is_some() && self.messages.iter().any(|(_, cx)| cx.has_seen_cancellation())
    }

    /// Tells whether the handler has ever checked for the signal.
    fn signal(&self) -> bool {
        self.messages.iter().fold(false, |is_checking, (_, cx)| cx.signal_cancellation() | is_checking)
    }

    fn grace_ends(&self) -> Option<Instant> {
        self.cancelling.as_ref()?.grace_ends
    }
}

impl State {
    pub(in crate::engine) fn cancel(&mut self, id: SlotId, cause: Cause, now: Instant) {
        self.stop_using_chunks();
        let Some(slot) = self.slots.get_mut(id).filter(|slot| matches!(slot.progress, Progress::RunningSince(_)))
        else {
            return;
        };
        let grace_ends = match cause {
            // The other half of the time is for releasing the messages.
            Cause::Stop(ends_at) => now + self.policy.grace_period.min(ends_at.saturating_duration_since(now) / 2),
            Cause::Timeout | Cause::LeaseLost | Cause::Requested => now + self.policy.grace_period,
        };
        if let Some(earlier) = slot.cancelling.as_mut().and_then(|cancelling| cancelling.grace_ends.as_mut()) {
            *earlier = grace_ends.min(*earlier);
            return no_later_than(&mut self.check_timeouts_at, *earlier);
        }
        let is_checking = slot.signal();
        let cancelling = slot.cancelling.insert(Box::new(Cancelling { cause, grace_ends: None }));
        if matches!(cause, Cause::Stop(_) | Cause::Requested)
            && self.router.routes()[slot.permit.route].is(Style::Blocking)
        {
            // The thread goes on, so its message and its key are kept from running on another server meanwhile.
        } else if is_checking {
            cancelling.grace_ends = Some(grace_ends);
            no_later_than(&mut self.check_timeouts_at, grace_ends);
        } else {
            self.abort(id, now);
        }
    }

    pub(in crate::engine) fn cancel_all(&mut self, cause: Cause, now: Instant) {
        for id in self.slots.keys().collect::<Vec<_>>() {
            self.cancel(id, cause, now);
        }
    }

    /// Ends a run that was cancelled: a timeout fails its messages, and any other cause releases them.
    pub(super) fn abort(&mut self, id: SlotId, now: Instant) {
        let failure = match self.slots[id].cancelling.take().map(|cancelling| cancelling.cause) {
            Some(Cause::Timeout) => {
                self.measure_end(id, &[], now);
                let reason = format!(
                    "the handler timed out after {:?}",
                    self.policy.routes[self.slots[id].permit.route].timeout
                );
                Some(Failure::of_kind(IncidentKind::TimedOut, reason))
            }
            Some(Cause::Stop(_)) if self.policy.ack_before => {
                Some(Failure::retry("the stop cancelled its handler, and it was acknowledged beforehand"))
            }
            _ => None,
        };
        if let Some(failure) = failure {
            self.answer(id, smallvec::smallvec![Err(failure); self.slots[id].messages.len()], now);
        }
        self.release_run(id);
    }

    /// A runner was dropped in the middle of a run.
    pub(in crate::engine) fn abandon(&mut self, id: SlotId) {
        if let Some(slot) = self.slots.get(id) {
            slot.signal();
            self.release_run(id);
            self.free_slot(id);
        }
    }

    /// Stops the runner, and releases the run's messages that have no verdict.
    pub(super) fn release_run(&mut self, id: SlotId) {
        let slot = &mut self.slots[id];
        if !matches!(slot.progress, Progress::RunningSince(_)) {
            return;
        }
        slot.progress = Progress::Aborted;
        self.admission.release(slot.permit);
        if !self.router.routes()[slot.permit.route].is(Style::Blocking) {
            self.actions.push(Action::Abort(id));
        }
        for (entry, _) in std::mem::take(&mut slot.messages) {
            if self.table.is_running_in(entry, id) {
                self.release(entry);
                if let Phase::Stopping { interrupted, .. } = &mut self.phase {
                    *interrupted += 1;
                }
            }
        }
    }

    /// Cancels the runs that are past their timeout, and aborts those that are past their grace period.
    pub(in crate::engine) fn check_timeouts(&mut self, now: Instant) {
        if self.check_timeouts_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let mut overdue = Vec::new();
        for (id, slot) in &self.slots {
            let Progress::RunningSince(start) = slot.progress else { continue };
            match slot.grace_ends().unwrap_or(start + self.policy.routes[slot.permit.route].timeout) {
                due if due <= now => overdue.push((id, slot.grace_ends().is_some())),
                due => no_later_than(&mut self.check_timeouts_at, due),
            }
        }
        for (id, had_grace) in overdue {
            if had_grace { self.abort(id, now) } else { self.cancel(id, Cause::Timeout, now) }
        }
    }
}
