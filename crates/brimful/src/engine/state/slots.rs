//! Runs of handlers, and the slots that bound them.

use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::{Action, State, Tickets, no_later_than};
use crate::broker::contract::Verdict;
use crate::engine::breakers::Pass;
use crate::engine::table::{SlotId, Stage, Ticket};
use crate::handler::{Answer, Next, Style};
use crate::incident::Fate;
use crate::{Context, Failure, IncidentKind};

/// A handler's answer for each message of its run, in order.
pub(in crate::engine) type Answers = SmallVec<[Answer; 1]>;

/// One run, as a worker gets it.
pub(in crate::engine) struct Job {
    pub slot: SlotId,
    pub route: usize,
    pub messages: SmallVec<[Context; 1]>,
}

pub(super) struct Slot {
    pass: Pass,
    messages: SmallVec<[(Ticket, Context); 1]>,
    progress: Progress,
}

impl Slot {
    /// Its route, when it began, and its first message.
    pub fn running(&self) -> Option<(usize, Instant, &Context)> {
        let Progress::Since(start) = self.progress else { return None };
        Some((self.pass.route, start, &self.messages.first()?.1))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// Acknowledgement comes before the run, and this many are not yet answered.
    Confirming(usize),
    Since(Instant),
    /// Its messages are dealt with. The slot stays taken until the handler is really gone.
    Cancelled,
}

impl State {
    pub(super) fn fill_slots(&mut self, now: Instant) {
        while self.slots.len() < self.policy.concurrency
            && let Some(slot) = self.next_run(now)
        {
            let id = self.slots.insert(slot);
            if self.policy.ack_before {
                self.acknowledge_first(id);
            } else {
                let job = self.begin(id, now);
                self.actions.push(Action::Start(job));
            }
        }
    }

    fn next_run(&mut self, now: Instant) -> Option<Slot> {
        // A worker can get here before the driver, and must not start a message whose lease has run out.
        self.check_leases(now);
        if self.throttle.as_ref().is_some_and(|throttle| !throttle.allows(now)) {
            return None;
        }
        loop {
            let tickets: Tickets = self.ready.pop_front()?;
            let messages: SmallVec<[(Ticket, Context); 1]> = tickets
                .into_iter()
                .filter_map(|ticket| Some((ticket, self.table.get(ticket)?)))
                .filter(|(_, entry)| *entry.stage() == Stage::Waiting)
                .map(|(ticket, entry)| (ticket, entry.context()))
                .collect();
            let Some((route, id)) = messages.first().and_then(|(_, cx)| Some((cx.held.route?, cx.id()))) else {
                continue;
            };
            match self.breakers.admit(route, id, now) {
                Ok(pass) => {
                    self.throttle.iter_mut().for_each(|throttle| throttle.spend(messages.len(), now));
                    return Some(Slot { pass, progress: Progress::Confirming(messages.len()), messages });
                }
                Err(after) => {
                    messages.into_iter().for_each(|(ticket, _)| self.give_back(ticket, Verdict::Defer { after }))
                }
            }
        }
    }

    fn begin(&mut self, id: SlotId, now: Instant) -> Job {
        let slot = &mut self.slots[id];
        slot.progress = Progress::Since(now);
        no_later_than(&mut self.check_timeouts_at, now + self.policy.timeout);
        for (ticket, _) in &slot.messages {
            if let Some(entry) = self.table.set_stage(*ticket, Stage::Running) {
                entry.slot = Some(id);
            }
        }
        Job { slot: id, route: slot.pass.route, messages: slot.messages.iter().map(|(_, cx)| cx.clone()).collect() }
    }

    fn acknowledge_first(&mut self, id: SlotId) {
        for place in 0..self.slots[id].messages.len() {
            let ticket = self.slots[id].messages[place].0;
            self.decide(ticket, Verdict::Ack);
            if let Some(entry) = self.table.get_mut(ticket) {
                entry.slot = Some(id);
            }
        }
    }

    /// The broker has answered one of the acknowledgements that a slot waits for. Only a confirmed message may run.
    pub(super) fn confirmed(&mut self, id: SlotId, ticket: Ticket, applied: bool, now: Instant) {
        let Some(Slot { messages, progress: Progress::Confirming(open), .. }) = self.slots.get_mut(id) else { return };
        if !applied {
            messages.retain(|(member, _)| *member != ticket);
        }
        *open -= 1;
        if *open == 0 && messages.is_empty() {
            self.breakers.ended(self.slots[id].pass);
            self.slots.remove(id);
        } else if *open == 0 {
            let job = self.begin(id, now);
            self.actions.push(Action::Start(job));
        }
    }

    /// Takes a handler's answers while its slot stays taken.
    pub(in crate::engine) fn answer(&mut self, id: SlotId, answers: Answers, now: Instant) {
        if self.slots.get(id).is_none_or(|slot| slot.progress == Progress::Cancelled) {
            return;
        }
        answers.into_iter().enumerate().for_each(|(place, answer)| self.answer_one(id, place, answer, now));
    }

    /// Fails the messages of a batch that did not decode, and takes them out of its run.
    pub(in crate::engine) fn weed(&mut self, id: SlotId, decoding: Vec<Answer>, now: Instant) {
        if self.slots.get(id).is_none_or(|slot| slot.progress == Progress::Cancelled) {
            return;
        }
        let mut stays = decoding.iter().map(Result::is_ok);
        for (place, answer) in decoding.iter().enumerate().filter(|(_, answer)| answer.is_err()) {
            self.answer_one(id, place, answer.clone(), now);
        }
        self.slots[id].messages.retain(|_| stays.next() == Some(true));
    }

    fn answer_one(&mut self, id: SlotId, place: usize, answer: Answer, now: Instant) {
        let deferral = self.tell_breaker(id, place, &answer, now);
        let (ticket, cx) = &self.slots[id].messages[place];
        let ticket = *ticket;
        let is_open = self.table.get(ticket).is_some_and(|e| e.slot == Some(id) && *e.stage() == Stage::Running);
        match answer {
            Ok(()) if is_open => self.decide(ticket, Verdict::Ack),
            Ok(()) => {}
            Err(failure) if is_open && let Some(after) = deferral => {
                self.report_failure(failure, Some(cx.clone()), Fate::Deferred(after));
                self.give_back(ticket, Verdict::Defer { after });
            }
            Err(failure) if is_open => self.fail(ticket, failure, now),
            // It was settled before the handler or by hand, so only the hook is left to tell.
            Err(failure) => self.report_failure(failure, Some(cx.clone()), Fate::Unchanged),
        }
    }

    /// Gives how long the message is to wait for its route, if it is not to spend an attempt.
    fn tell_breaker(&mut self, id: SlotId, place: usize, answer: &Answer, now: Instant) -> Option<Duration> {
        let Slot { pass, messages, .. } = &self.slots[id];
        match answer {
            Err(failure) if self.policy.breaker && failure.kind() == IncidentKind::Unavailable => {
                let asked = if let Next::After(wait) = failure.next() { wait } else { Duration::ZERO };
                let was_closed = self.breakers.outage(pass.route).is_none();
                let deferral =
                    self.breakers.unavailable(*pass, messages[place].1.id(), failure.reason(), asked, now)?;
                if was_closed {
                    self.actions.push(Action::Breaker(pass.route, Some(failure.reason().clone())));
                }
                Some(deferral)
            }
            // It never reached the handler.
            Err(failure) if failure.kind() == IncidentKind::Payload => None,
            _ => {
                if self.breakers.answered(*pass, answer.is_ok()).is_some() {
                    self.actions.push(Action::Breaker(pass.route, None));
                }
                None
            }
        }
    }

    /// A handler has returned. Gives its worker the next run if there is one, and frees the slot if not.
    pub(in crate::engine) fn finish(&mut self, id: SlotId, answers: Answers, now: Instant) -> Option<Job> {
        self.answer(id, answers, now);
        let slot = self.slots.get(id)?;
        // A cancelled worker may have an abort on its way, which must not strike another run.
        if let Progress::Since(start) = slot.progress {
            let took = now.saturating_duration_since(start);
            self.runs = (self.runs.0 + 1, self.runs.1.saturating_add(took));
            self.pace.finished(slot.messages.len(), took);
            self.breakers.ended(slot.pass);
            if !self.policy.ack_before
                && self.slots.len() <= self.policy.concurrency
                && let Some(next) = self.next_run(now)
            {
                self.slots[id] = next;
                return Some(self.begin(id, now));
            }
        }
        self.slots.remove(id);
        None
    }

    /// A worker was dropped in the middle of a run.
    pub(in crate::engine) fn abandon(&mut self, id: SlotId) {
        self.cancel(id);
        self.slots.remove(id);
    }

    /// Stops a run, and gives back whichever of its messages have no verdict.
    pub(super) fn cancel(&mut self, id: SlotId) {
        let Some(slot) = self.slots.get_mut(id).filter(|slot| matches!(slot.progress, Progress::Since(_))) else {
            return;
        };
        slot.progress = Progress::Cancelled;
        self.breakers.ended(slot.pass);
        if !self.router.routes()[slot.pass.route].is(Style::Blocking) {
            self.actions.push(Action::Abort(id));
        }
        for (ticket, _) in std::mem::take(&mut slot.messages) {
            if self.table.get(ticket).is_some_and(|entry| entry.slot == Some(id) && *entry.stage() == Stage::Running) {
                self.release(ticket);
            }
        }
    }

    /// Cancels every run that can be. A blocking one keeps its message, which must not run elsewhere meanwhile.
    pub(super) fn cancel_all(&mut self, now: Instant) {
        let can_stop = |slot: &Slot| !self.router.routes()[slot.pass.route].is(Style::Blocking);
        let ids: Vec<SlotId> = self.slots.iter().filter(|(_, slot)| can_stop(slot)).map(|(id, _)| id).collect();
        for id in ids {
            if self.policy.ack_before && matches!(self.slots[id].progress, Progress::Since(_)) {
                let failure = Failure::retry("the stop cancelled its handler, and it was acknowledged beforehand");
                self.answer(id, SmallVec::from_elem(Err(failure), self.slots[id].messages.len()), now);
            }
            self.cancel(id);
        }
    }

    pub(super) fn check_timeouts(&mut self, now: Instant) {
        if self.check_timeouts_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let timeout = self.policy.timeout;
        let mut overdue = Vec::new();
        for (id, slot) in &self.slots {
            match slot.progress {
                Progress::Since(start) if start + timeout <= now => overdue.push((id, slot.messages.len())),
                Progress::Since(start) => no_later_than(&mut self.check_timeouts_at, start + timeout),
                Progress::Confirming(_) | Progress::Cancelled => {}
            }
        }
        for (id, count) in overdue {
            let failure = Failure::of_kind(IncidentKind::TimedOut, format!("the handler timed out after {timeout:?}"));
            self.answer(id, SmallVec::from_elem(Err(failure), count), now);
            self.cancel(id);
        }
    }
}
