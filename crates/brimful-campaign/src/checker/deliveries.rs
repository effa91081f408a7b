//! Each message runs, only once unless a fault explains it, and in its key's order.

use std::collections::HashMap;
use std::time::Duration;

use super::{Checker, overlap};
use crate::Broker;
use crate::findings::Findings;
use crate::history::{Kind, Message, Run, Span};

impl Checker<'_> {
    pub(super) fn check_losses(&self, findings: &mut Findings) {
        let mut last_start_of_unique_key = HashMap::<usize, Duration>::new();
        for message in &self.history.messages {
            let Kind::Unique { key } = message.kind else { continue };
            for run in message.runs.iter().filter(|run| run.has_succeeded) {
                let last = last_start_of_unique_key.entry(key).or_default();
                *last = run.span.start.max(*last);
            }
        }
        for (number, message) in self.history.messages.iter().enumerate() {
            let Some(accepted) = &message.accepted else { continue };
            findings.accepted += 1;
            // One that was absorbed is owed a run that starts after it was published.
            let is_absorbed = || match message.kind {
                Kind::Unique { key } => last_start_of_unique_key.get(&key).is_some_and(|last| *last >= accepted.start),
                _ => false,
            };
            match message.first_success() {
                Some(run) => findings.undisturbed += usize::from(!self.is_disturbed(run)),
                None if message.cancel.is_some() => {}
                None if is_absorbed() => findings.absorbed += 1,
                None => {
                    let Message { kind, runs, .. } = message;
                    findings.lost.push(format!("message {number}, {kind:?}, accepted at {accepted:?}, had {runs:?}"));
                }
            }
        }
    }

    pub(super) fn check_duplicates(&self, findings: &mut Findings) {
        for (number, message) in self.history.messages.iter().enumerate() {
            let mut successes = message.runs.iter().filter(|run| run.has_succeeded).peekable();
            while let (Some(earlier), Some(later)) = (successes.next(), successes.peek()) {
                if self.is_disturbed(earlier)
                    || self.was_sent_late(later, &earlier.span)
                    || self.was_deferred_during_fault(message, earlier)
                    || (earlier.id != later.id && self.may_be_copied(message))
                {
                    findings.explained_duplicates += 1;
                } else {
                    let case = format!("message {number}, {:?}, had {earlier:?} and {later:?}", message.kind);
                    findings.unexplained_duplicates.push(case);
                }
            }
        }
    }

    /// A fault explains the later of two runs only if its server was suspended, and so sent the request late.
    fn was_sent_late(&self, later: &Run, earlier: &Span) -> bool {
        let mut faults = self.history.faults.iter();
        faults.any(|it| it.name == "stop" && it.disturbs.contains(&later.server) && overlap(&it.span, earlier))
    }

    /// On RabbitMQ a job that a limit holds back is published again and then acknowledged, and a fault in between leaves both.
    fn was_deferred_during_fault(&self, message: &Message, first: &Run) -> bool {
        let (Broker::Rabbitmq, Kind::Limited { .. }) = (self.broker, message.kind) else { return false };
        let waiting = message.accepted.as_ref().map_or(Duration::ZERO, |publish| publish.start)..first.span.start;
        self.history.faults.iter().any(|it| !it.disturbs.is_empty() && overlap(&it.span, &waiting))
    }

    /// A publish whose reply is lost is sent again, and the copy gets a new id.
    fn may_be_copied(&self, message: &Message) -> bool {
        let is_near = |span| self.history.faults.iter().any(|it| !it.disturbs.is_empty() && overlap(&it.span, span));
        message.accepted.as_ref().is_none_or(is_near)
    }

    pub(super) fn check_order(&self, findings: &mut Findings) {
        let (messages, mut last_of_key) = (&self.history.messages, HashMap::new());
        for (number, message) in messages.iter().enumerate().filter(|(_, message)| message.accepted.is_some()) {
            let Kind::Ordered { key } = message.kind else { continue };
            let Some(before) = last_of_key.insert(key, number) else { continue };
            let free_at = messages[before].first_success().map_or(Duration::MAX, |run| run.span.end);
            if let Some(early) = message.runs.iter().find(|run| run.span.start < free_at) {
                let case = format!("message {number} had {early:?}, and {before} succeeded at {free_at:?}");
                findings.order_violations.push(case);
            }
        }
    }
}
