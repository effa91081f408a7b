//! Runs of handlers, from taking a slot to the handler's answer.

mod ack_before;
pub(super) mod cancel;
pub(super) mod chunks;
pub(super) mod numbers;
pub(super) mod unique;

use std::sync::Arc;

use brimful_broker::{HeldBy, Verdict};
use smallvec::SmallVec;
use tokio::time::Instant;

use self::cancel::Cancelling;
use super::admit::{Deferral, KeyPermits, Permit};
use super::marks::Wait;
use super::state::{Action, State, no_later_than};
use super::table::{EntryId, SlotId, Stage};
use crate::handler::Answer;
use crate::handler::context::Context;
use crate::handler::failure::Next;
use crate::incident::Consequence;

/// A handler's answer for each message of its run, in order.
pub(super) type Answers = SmallVec<[Answer; 1]>;

/// One call of a handler, as a runner gets it.
pub(super) struct Run {
    pub slot: SlotId,
    pub route: usize,
    pub messages: SmallVec<[Context; 1]>,
}

/// One unit of `concurrency`, and the run that has it.
pub(super) struct Slot {
    permit: Permit,
    key_permits: Option<Box<KeyPermits>>,
    messages: SmallVec<[(EntryId, Context); 1]>,
    progress: Progress,
    /// Set once the handler has been told to stop.
    cancelling: Option<Box<Cancelling>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// Not started. Under `ack_before`, this many acknowledgements are still unconfirmed.
    Pending(usize),
    RunningSince(Instant),
    /// Its messages have their verdicts, but the slot stays taken until the handler has really ended.
    Aborted,
}

impl Slot {
    pub fn new(
        permit: Permit,
        key_permits: Option<Box<KeyPermits>>,
        messages: SmallVec<[(EntryId, Context); 1]>,
    ) -> Self {
        Self { permit, key_permits, progress: Progress::Pending(messages.len()), messages, cancelling: None }
    }

    /// Its route, when it began, and its first message.
    pub fn running(&self) -> Option<(usize, Instant, &Context)> {
        let Progress::RunningSince(start) = self.progress else { return None };
        Some((self.permit.route, start, &self.messages.first()?.1))
    }

    pub fn route(&self) -> usize {
        self.permit.route
    }

    pub fn is_probe(&self) -> bool {
        self.permit.is_probe
    }

    fn takes_answers(&self) -> bool {
        self.progress != Progress::Aborted && !self.has_seen_cancellation()
    }
}

impl State {
    pub(super) fn fill_slots(&mut self, now: Instant) {
        if self.start_chunks(now) {
            return;
        }
        while let Some(slot) = self.admit_next(self.slots.len(), now) {
            let id = self.slots.insert(slot);
            if self.policy.ack_before {
                self.acknowledge_before_run(id);
            } else {
                let run = self.begin(id, now);
                self.actions.push(Action::Start(run));
            }
        }
    }

    fn begin(&mut self, id: SlotId, now: Instant) -> Run {
        self.measure_start(now);
        let slot = &mut self.slots[id];
        slot.progress = Progress::RunningSince(now);
        no_later_than(&mut self.check_timeouts_at, now + self.policy.routes[slot.permit.route].timeout);
        let run = self.run_numbers.next(now);
        let mut messages = SmallVec::with_capacity(slot.messages.len());
        for (entry, cx) in &mut slot.messages {
            cx.run = run;
            messages.push(cx.clone());
            if let Some(entry) = self.table.set_stage(*entry, Stage::Running) {
                entry.slot = Some(id);
                self.marks.has_started |= entry.wait == Wait::MarkedPrefetched;
            }
        }
        Run { slot: id, route: slot.permit.route, messages }
    }

    /// Takes a handler's answers. Its slot stays taken.
    pub(super) fn answer(&mut self, id: SlotId, answers: Answers, now: Instant) {
        if self.slots.get(id).is_some_and(Slot::takes_answers) {
            answers.into_iter().enumerate().for_each(|(index, answer)| self.answer_one(id, index, answer, now));
        }
    }

    /// Fails the messages of a batch whose bodies did not decode, and takes them out of its run.
    pub(super) fn drop_undecodable(&mut self, id: SlotId, decoding: Vec<Answer>, now: Instant) {
        if self.slots.get(id).is_none_or(|slot| slot.progress == Progress::Aborted) {
            return;
        }
        let mut stays = decoding.iter().map(Result::is_ok);
        for (index, answer) in decoding.iter().enumerate().filter(|(_, answer)| answer.is_err()) {
            self.answer_one(id, index, answer.clone(), now);
        }
        self.slots[id].messages.retain(|_| stays.next() == Some(true));
    }

    fn answer_one(&mut self, id: SlotId, index: usize, answer: Answer, now: Instant) {
        let Slot { permit, messages, .. } = &self.slots[id];
        let (entry, cx) = (messages[index].0, &messages[index].1);
        // It went back behind an earlier message of its key that failed.
        if index > 0 && self.table.is_at(entry, &Stage::Settling(Verdict::Release)) {
            return;
        }
        if answer.as_ref().is_err_and(|failure| failure.next() == Next::Release) && self.table.is_running_in(entry, id)
        {
            return self.release(entry);
        }
        let deferral = self.admission.observe(*permit, cx, &answer, now, &mut self.actions);
        let totals = &mut self.route_totals[permit.route];
        match &answer {
            Ok(()) => totals.succeeded += 1,
            Err(_) if deferral.is_some() => {}
            Err(failure) => (totals.failed, totals.last_failure) = (totals.failed + 1, Some(failure.reason().clone())),
        }
        let needs_verdict = self.table.is_running_in(entry, id);
        match answer {
            Ok(()) if needs_verdict && self.policy.keeps_finished => {
                self.decide(entry, Verdict::Done(Arc::new(cx.routed.reported.output())))
            }
            Ok(()) if needs_verdict => self.decide(entry, Verdict::Ack),
            Ok(()) => {}
            Err(failure) if needs_verdict && let Some(deferral) = deferral => {
                let (Deferral::Message(after) | Deferral::Key(after)) = deferral;
                let reason = Some(failure.reason().clone());
                self.report_failure(failure, Some(cx.clone()), Consequence::Deferred(after));
                match deferral {
                    Deferral::Message(_) => self.return_to_broker(entry, Verdict::Defer { after, reason }),
                    Deferral::Key(_) => self.hold_for_key(entry, Some(after), after, HeldBy::Breaker, now),
                }
            }
            Err(failure) if needs_verdict => self.fail(entry, failure, now),
            // It was settled before the handler ran, or through its `Ack`, so the failure can only be reported.
            Err(failure) => self.report_failure(failure, Some(cx.clone()), Consequence::None),
        }
    }

    /// A handler has returned. Gives its runner the next run if one may start, and frees the slot if not.
    pub(super) fn finish(&mut self, id: SlotId, answers: Answers, now: Instant) -> Option<Run> {
        // An aborted runner takes no next run, since the abort may still be on its way and would strike that run.
        if self.end_run(id, answers, now)
            && !self.policy.ack_before
            && !self.leaves_slot_to_chunks()
            && let Some(next) = self.admit_next(self.slots.len() - 1, now)
        {
            self.slots[id] = next;
            return Some(self.begin(id, now));
        }
        self.slots.remove(id);
        None
    }

    /// Takes the answers, and leaves the slot to the caller. Gives `false` if the run was aborted.
    fn end_run(&mut self, id: SlotId, answers: Answers, now: Instant) -> bool {
        let Some(slot) = self.slots.get(id) else { return false };
        if slot.has_seen_cancellation() {
            self.abort(id, now);
        }
        self.measure_end(id, &answers, now);
        let has_succeeded = answers.iter().all(Result::is_ok);
        self.answer(id, answers, now);
        let slot = &mut self.slots[id];
        self.admission.free(slot.permit, slot.key_permits.take());
        let Progress::RunningSince(start) = slot.progress else { return false };
        let took = now.saturating_duration_since(start);
        (self.runs, self.run_time) = (self.runs + 1, self.run_time.saturating_add(took));
        let longest = &mut self.route_totals[slot.permit.route].longest_success;
        if has_succeeded && took > *longest {
            *longest = took;
        }
        self.prefetch_estimator.record_run(slot.messages.len(), took);
        self.admission.release(slot.permit);
        true
    }

    /// Frees the slot of a run that did not [finish](Self::finish).
    fn free_slot(&mut self, id: SlotId) {
        if let Some(slot) = self.slots.remove(id) {
            self.admission.free(slot.permit, slot.key_permits);
        }
    }
}
