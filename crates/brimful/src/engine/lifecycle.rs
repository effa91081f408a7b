//! Pausing, draining and ending.

use std::time::Duration;

use brimful_broker::limits::MAX_DURATION;
use tokio::time::Instant;

use super::report::{Counts, DrainReport};
use super::run::cancel::Cause;
use super::state::State;
use super::table::{EntryId, Stage};

/// How long a cancel waits for the broker.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
/// The end of a drain is reserved for cancelling handlers and releasing their messages. It is the drain's timeout divided
/// by this, and at most [`LONGEST_RESERVE`].
const RESERVE_DIVISOR: u32 = 5;
const LONGEST_RESERVE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) enum Stop {
    Drain(Duration),
    Cancel,
}

pub(super) enum Phase {
    Consuming,
    Paused,
    Stopping { cancel_at: Instant, has_cancelled: bool, ends_at: Instant, totals_before: Counts, interrupted: u64 },
    Ended(DrainReport),
}

impl Phase {
    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Stopping { cancel_at, has_cancelled: false, .. } => Some(*cancel_at),
            Self::Stopping { ends_at, .. } => Some(*ends_at),
            _ => None,
        }
    }
}

impl State {
    pub(super) fn is_consuming(&self) -> bool {
        matches!(self.phase, Phase::Consuming)
    }

    pub fn is_active(&self) -> bool {
        // With no capacity it asks the broker nothing, and so has no answer to judge it by.
        self.is_consuming()
            && (self.fetcher.is_answering() || self.admission.has_no_capacity())
            && self.write_error.is_none()
    }

    pub fn is_paused(&self) -> bool {
        matches!(self.phase, Phase::Paused)
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Stopping { .. } | Phase::Ended(_))
    }

    pub fn report(&self) -> Option<DrainReport> {
        match self.phase {
            Phase::Ended(report) => Some(report),
            _ => None,
        }
    }

    pub fn pause(&mut self) {
        if self.is_consuming() {
            self.phase = Phase::Paused;
            self.stop_taking_work();
        }
    }

    pub fn resume(&mut self) {
        if self.is_paused() {
            self.phase = Phase::Consuming;
        }
    }

    pub fn stop(&mut self, how: Stop, now: Instant) {
        let (time_to_finish, timeout) = match how {
            Stop::Drain(timeout) => (timeout - (timeout / RESERVE_DIVISOR).min(LONGEST_RESERVE), timeout),
            Stop::Cancel => (Duration::ZERO, CANCEL_TIMEOUT),
        };
        let (cancel, end) = (now + time_to_finish.min(MAX_DURATION), now + timeout.min(MAX_DURATION));
        match &mut self.phase {
            Phase::Ended(_) => {}
            Phase::Stopping { cancel_at, ends_at, .. } => {
                (*cancel_at, *ends_at) = (cancel.min(*cancel_at), end.min(*ends_at))
            }
            Phase::Consuming | Phase::Paused => {
                let totals_before = self.totals;
                self.phase = Phase::Stopping {
                    cancel_at: cancel,
                    has_cancelled: false,
                    ends_at: end,
                    totals_before,
                    interrupted: 0,
                };
                // Open batches run now if there is a slot for them.
                if !time_to_finish.is_zero() {
                    self.ready = Default::default();
                    self.close_batches(|_| true, now);
                    self.fill_slots(now);
                }
                self.stop_taking_work();
            }
        }
    }

    /// Releases every waiting message. Those that arrive later are released too, so no more runs start.
    pub(super) fn stop_taking_work(&mut self) {
        self.fetcher.interrupt();
        self.release_waiting(None);
    }

    pub(super) fn release_waiting(&mut self, except: Option<EntryId>) {
        for id in self.table.ids_at(&Stage::Waiting).into_iter().filter(|id| Some(*id) != except) {
            self.release(id);
        }
        self.batches.close(|_| true);
        self.drop_stale_ids();
    }

    pub(super) fn check_stop(&mut self, now: Instant) {
        if let Phase::Stopping { cancel_at, has_cancelled, ends_at, .. } = &mut self.phase
            && *cancel_at <= now
        {
            *has_cancelled = true;
            let cause = Cause::Stop(*ends_at);
            self.cancel_all(cause, now);
        }
    }

    /// `None` until a stop is complete or out of time. Then, the time that is left of it.
    pub(super) fn time_left_after_stop(&self, now: Instant) -> Option<Duration> {
        let Phase::Stopping { ends_at, .. } = self.phase else { return None };
        let time_left = ends_at.saturating_duration_since(now);
        (time_left.is_zero() || (self.is_idle() && self.fetcher.in_flight() == 0)).then_some(time_left)
    }

    /// The driver has ended, after a stop or because its runtime shut down.
    pub(super) fn end(&mut self) {
        let (before, interrupted) = match self.phase {
            Phase::Stopping { totals_before, interrupted, .. } => (totals_before, interrupted),
            _ => (self.totals, 0),
        };
        let finished = |totals: Counts| totals.acknowledged + totals.retried + totals.dead;
        self.phase = Phase::Ended(DrainReport {
            finished: finished(self.totals) - finished(before),
            released: self.totals.released - before.released,
            unconfirmed: self.totals.lost - before.lost + self.table.len() as u64,
            interrupted,
        });
        self.table = Default::default();
        self.slots.clear();
        self.ready = Default::default();
        self.held.retain(|_| false);
    }
}
