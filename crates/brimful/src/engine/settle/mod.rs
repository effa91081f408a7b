//! From a handler's answer to the broker's confirmation.

pub(super) mod buffer;

use std::cmp::Reverse;
use std::time::Duration;

use brimful_broker::{Error, Outcome, Verdict};
use compact_str::CompactString;
use tokio::time::Instant;

use super::run::cancel::Cause;
use super::state::{Action, State, no_later_than};
use super::table::{EntryId, Stage};
use crate::handler::failure::{Failure, Next};
use crate::incident::{Consequence, IncidentKind};

/// Bounds the memory that the ids of stranded messages take. Any more are not counted.
const MAX_STRANDED: usize = 100_000;
/// A stranded message waits for the longest backoff, and at least this long, so that it cannot spin.
const SHORTEST_STRANDED_WAIT: Duration = Duration::from_secs(1);

impl State {
    /// Gives a delivery its verdict.
    pub(super) fn decide(&mut self, id: EntryId, verdict: Verdict) {
        if let Some(entry) = self.table.set_stage(id, Stage::Settling(verdict)) {
            entry.slot = None;
            self.buffer_verdict(id);
        }
    }

    /// Queues the verdict, if there is one and no other call about the delivery is in flight.
    pub(super) fn buffer_verdict(&mut self, id: EntryId) {
        if let Some(entry) = self.table.get_mut(id)
            && matches!(entry.stage(), Stage::Settling(_))
            && !entry.in_call
            && !entry.in_settle_buffer
        {
            entry.in_settle_buffer = true;
            self.settle_buffer.push(id);
        }
    }

    /// Retries the message, or gives up on it if it has no attempt left.
    pub(super) fn fail(&mut self, id: EntryId, failure: Failure, now: Instant) {
        let Some(entry) = self.table.get(id) else { return };
        let cx = entry.context();
        // An undecodable message is taken out of its batch before the handler runs, so the rest may go on.
        if failure.kind() != IncidentKind::Payload {
            self.release_batch_followers(id);
        }
        let retry = self.policy.retry_of(cx.routed.route);
        let wait = match failure.next() {
            _ if cx.attempt >= retry.attempts => None,
            Next::Never => None,
            Next::After(wait) => Some(wait),
            Next::Backoff | Next::Release => Some(retry.delay(cx.attempt, self.jitter.f64())),
        };
        if wait.is_none() && !self.source.has_dead_letter_queue {
            let after = retry.delay(u32::MAX, 0.0).max(SHORTEST_STRANDED_WAIT);
            self.strand(&cx.routed.delivery.id);
            self.return_to_broker(id, Verdict::Retry { after, reason: Some(failure.reason().clone()) });
            return self.report_failure(failure, Some(cx), Consequence::Stranded(after));
        }
        let has_followers = self.ordering_key(&cx.routed).is_some_and(|key| self.key_queues.has_followers(key));
        match wait {
            None => self.decide(id, Verdict::Dead { reason: failure.reason().clone(), attempts: cx.attempt }),
            // A retry through the broker would send the followers back too, and some brokers count that as their attempt.
            Some(wait) if has_followers && !self.source.scheduling => self.back_off(id, now + wait),
            Some(after) => self.return_to_broker(id, Verdict::Retry { after, reason: Some(failure.reason().clone()) }),
        }
        self.report_failure(failure, Some(cx), wait.map_or(Consequence::Dead, Consequence::Retry));
    }

    fn strand(&mut self, id: &CompactString) {
        if self.stranded.len() < MAX_STRANDED {
            self.stranded.insert(id.clone());
        }
    }

    fn back_off(&mut self, id: EntryId, until: Instant) {
        if let Some(entry) = self.table.set_stage(id, Stage::Waiting) {
            (entry.attempt, entry.slot) = (entry.attempt + 1, None);
            self.backing_off.push(Reverse((until, id)));
            self.totals.retried += 1;
        }
    }

    pub(super) fn release(&mut self, id: EntryId) {
        self.return_to_broker(id, Verdict::Release);
    }

    /// For a verdict under which the message is delivered again. Later messages of its key are released with it.
    pub(super) fn return_to_broker(&mut self, id: EntryId, verdict: Verdict) {
        self.decide(id, verdict);
        self.release_followers(id);
    }

    /// Releases the run's messages that have no verdict and have not started.
    pub(super) fn release_those_waiting(&mut self, run: impl IntoIterator<Item = EntryId>) {
        for id in run {
            if self.table.is_at(id, &Stage::Waiting) {
                self.release(id);
            }
        }
    }

    /// A message has failed. Later ones of its key in the same batch go back, whatever the handler says of them.
    fn release_batch_followers(&mut self, id: EntryId) {
        let key = self.table.get(id).and_then(|entry| self.ordering_key(&entry.routed));
        let next = key.and_then(|key| self.key_queues.behind(key, id).next());
        if let Some(next) = next.filter(|next| self.table.get(*next).is_some_and(|entry| entry.runs_with_head)) {
            self.release(next);
        }
    }

    fn release_followers(&mut self, id: EntryId) {
        if let Some(key) = self.table.get(id).and_then(|entry| self.ordering_key(&entry.routed)) {
            for follower in self.key_queues.remove_from(key, id) {
                self.decide(follower, Verdict::Release);
            }
        }
    }

    pub(super) fn send_verdicts(&mut self, now: Instant) {
        self.settle_buffer.set_urgent(self.policy.ordered || self.policy.ack_before || !self.is_consuming());
        loop {
            let Some(ids) = self.settle_buffer.send(now) else { return };
            let mut write = Vec::with_capacity(ids.size_hint().0);
            for id in ids {
                let Some(entry) = self.table.get_mut(id) else { continue };
                entry.in_settle_buffer = false;
                // If its lease is being renewed, the verdict is buffered again when that call returns.
                if let (Stage::Settling(verdict), false) = (entry.stage(), entry.in_call) {
                    write.push((id, entry.routed.clone(), verdict.clone()));
                    entry.in_call = true;
                }
            }
            if write.is_empty() {
                self.settle_buffer.answered(Vec::new(), 0.0, now);
            } else {
                self.actions.push(Action::Settle(write));
            }
        }
    }

    pub(super) fn settled(&mut self, outcomes: impl Iterator<Item = (EntryId, Outcome)>, now: Instant) {
        let mut failed = Vec::new();
        let mut last_error = None;
        for (id, outcome) in outcomes {
            match outcome {
                Outcome::Applied => self.confirm(id, now),
                Outcome::Lost => self.lose(id, lease_lost("before the verdict reached the broker"), now),
                Outcome::Failed(error) if error.is_temporary() => {
                    if let Some(entry) = self.table.get_mut(id) {
                        (entry.in_call, entry.in_settle_buffer) = (false, true);
                        no_later_than(&mut self.check_leases_at, entry.renew_at);
                        failed.push(id);
                    }
                    self.report_unless_repeated(error, &mut last_error);
                }
                Outcome::Failed(error) => {
                    if let Some(message_id) = self.table.get(id).map(|entry| entry.routed.delivery.id.clone()) {
                        self.strand(&message_id);
                    }
                    self.lose(id, Failure::of_kind(IncidentKind::Broker, error), now);
                }
            }
        }
        self.write_error = last_error;
        self.settle_buffer.answered(failed, self.jitter.f64(), now);
    }

    /// One failed call is one incident, however many deliveries it carried.
    pub(super) fn report_unless_repeated(&mut self, error: Error, last: &mut Option<Error>) {
        if last.replace(error.clone()).as_ref() != Some(&error) {
            self.report_broker(error);
        }
    }

    fn confirm(&mut self, id: EntryId, now: Instant) {
        let Some(entry) = self.table.remove(id) else { return };
        let total = match entry.stage() {
            Stage::Settling(Verdict::Retry { .. }) => &mut self.totals.retried,
            Stage::Settling(verdict) if !verdict.counts_attempt() => &mut self.totals.released,
            Stage::Settling(Verdict::Dead { .. }) => &mut self.totals.dead,
            _ => &mut self.totals.acknowledged,
        };
        *total += 1;
        if !self.stranded.is_empty()
            && matches!(entry.stage(), Stage::Settling(Verdict::Ack | Verdict::Done(_) | Verdict::Dead { .. }))
        {
            self.stranded.remove(&entry.routed.delivery.id);
        }
        if let Some(slot) = entry.slot {
            self.acknowledged_before_run(slot, id, true, now);
        }
        // A retried or released message left its key's queue when that was decided.
        if let Some(next) = self.ordering_key(&entry.routed).and_then(|key| self.key_queues.advance(key, id))
            && self.table.get(next).is_some_and(|next| !next.runs_with_head)
        {
            self.enqueue(next, now);
            self.close_full_key_batches(now);
        }
    }

    /// The delivery is no longer ours, and the broker will deliver the message again.
    pub(super) fn lose(&mut self, id: EntryId, why: Failure, now: Instant) {
        self.release_followers(id);
        let Some(entry) = self.table.remove(id) else { return };
        self.totals.lost += 1;
        self.report_failure(why, Some(entry.context()), Consequence::None);
        match (entry.slot, entry.stage()) {
            (Some(slot), Stage::Running) => self.cancel(slot, Cause::LeaseLost, now),
            (Some(slot), _) => self.acknowledged_before_run(slot, id, false, now),
            (None, _) => {}
        }
    }
}

pub(super) fn lease_lost(when: &str) -> Failure {
    let reason = format!("the lease was lost {when}, so the message may run again; a longer `lease` makes this rarer");
    Failure::of_kind(IncidentKind::LeaseLost, reason)
}
