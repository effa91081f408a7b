//! Renews the lease of every delivery that is held, whether it is waiting, running or settling.

use std::time::Duration;

use brimful_broker::{Error, Outcome};
use tokio::time::Instant;

use super::settle::lease_lost;
use super::state::{Action, State, no_later_than};
use super::table::{EntryId, Stage};

/// A renewal may be early by the lease divided by this, so that leases which fall due close together share a call.
const EARLY_RENEWAL_DIVISOR: u32 = 8;
/// A failed renewal is tried again after the lease divided by this, which fits three more tries in. That wait must be
/// longer than a renewal may be early, or the next try would go out at once.
const RETRY_DIVISOR: u32 = 7;

/// A lease is renewed halfway through.
pub(super) fn renewal_time(start: Instant, lease: Duration) -> Instant {
    start + lease / 2
}

impl State {
    /// The broker has lost some leases, and its answers will tell which.
    pub(super) fn renew_all(&mut self, now: Instant) {
        self.table.iter_mut().for_each(|(_, entry)| entry.renew_at = now);
        self.check_leases_at = Some(now);
    }

    pub(super) fn check_leases(&mut self, now: Instant) {
        if self.check_leases_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let soon = now + self.policy.lease / EARLY_RENEWAL_DIVISOR;
        let (mut due, mut expired) = (Vec::new(), Vec::new());
        for (id, entry) in self.table.iter_mut() {
            // A verdict is worth sending however late, since the broker itself refuses a stale one.
            if !matches!(entry.stage(), Stage::Settling(_)) {
                if entry.lease_ends <= now {
                    expired.push(id);
                    continue;
                }
                no_later_than(&mut self.check_leases_at, entry.lease_ends);
            }
            if entry.in_call {
                continue;
            }
            if entry.renew_at <= soon {
                entry.in_call = true;
                due.push((id, entry.routed.clone()));
            } else {
                no_later_than(&mut self.check_leases_at, entry.renew_at);
            }
        }
        self.actions.extend(due.chunks(self.source.per_write).map(|held| Action::Extend(held.to_vec())));
        if !expired.is_empty() {
            for id in expired {
                self.lose(id, lease_lost("because it could not be renewed in time"), now);
            }
            self.drop_stale_ids();
        }
    }

    pub(super) fn extended(
        &mut self,
        sent_at: Instant,
        outcomes: impl Iterator<Item = (EntryId, Outcome)>,
        now: Instant,
    ) {
        let lease = self.policy.lease;
        let lost_before = self.totals.lost;
        let mut last_error = None;
        for (id, outcome) in outcomes {
            let Some(entry) = self.table.get_mut(id) else { continue };
            entry.in_call = false;
            match &outcome {
                Outcome::Applied => {
                    (entry.renew_at, entry.lease_ends) = (renewal_time(sent_at, lease), sent_at + lease)
                }
                Outcome::Failed(_) => entry.renew_at = now + lease / RETRY_DIVISOR,
                Outcome::Lost => {}
            }
            no_later_than(&mut self.check_leases_at, entry.renew_at);
            match outcome {
                Outcome::Applied => {}
                Outcome::Failed(error) => self.report_unless_repeated(error, &mut last_error),
                Outcome::Lost => self.lose(id, lease_lost("to another consumer"), now),
            }
            self.buffer_verdict(id);
        }
        self.write_error = last_error.filter(Error::is_temporary);
        if self.totals.lost > lost_before {
            self.drop_stale_ids();
        }
    }
}
