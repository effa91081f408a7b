//! Reads a history, and reports each broken guarantee.

mod deliveries;
mod limits;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::Broker;
use crate::findings::Findings;
use crate::history::{History, Run, Span};

/// A fault that begins within this time of a run's end may have stopped the run's acknowledgement.
const ACK_TIME: Duration = Duration::from_secs(1);
const CANCEL_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Checker<'a> {
    pub history: &'a History,
    pub lease: Duration,
    pub broker: Broker,
}

fn overlap(a: &Span, b: &Span) -> bool {
    a.start <= b.end && b.start <= a.end
}

impl Checker<'_> {
    pub fn check(&self) -> Findings {
        let History { faults, stalls, results, .. } = self.history;
        let mut findings = Findings { once_keys: results.len(), stalls: stalls.len(), ..Findings::default() };
        faults.iter().for_each(|fault| *findings.faults.entry(fault.name).or_default() += 1);
        let doubled = results.iter().filter(|(_, results)| results.len() > 1);
        findings.double_results = doubled.map(|(key, results)| format!("key {key} had {results:?}")).collect();
        self.check_losses(&mut findings);
        self.check_duplicates(&mut findings);
        self.check_order(&mut findings);
        self.check_limits(&mut findings);
        self.check_ticks(&mut findings);
        self.check_cancels(&mut findings);
        findings
    }

    /// For up to a lease after a fault, a server may still run a message without knowing that it has lost the lease.
    fn is_disturbed(&self, run: &Run) -> bool {
        let exposed = run.span.start.saturating_sub(self.lease)..run.span.end + ACK_TIME;
        self.history.faults.iter().any(|fault| fault.disturbs.contains(&run.server) && overlap(&fault.span, &exposed))
            || self.history.stalls.iter().any(|stall| overlap(stall, &exposed))
    }

    fn check_ticks(&self, findings: &mut Findings) {
        let History { ticks, due_ticks, .. } = self.history;
        findings.ticks = ticks.len();
        let missed = due_ticks.iter().filter(|tick| !ticks.contains_key(tick));
        findings.missed_ticks = missed.map(|tick| format!("the tick at {tick} never succeeded")).collect();
        // Elsewhere a crash may repeat a tick.
        let doubled = ticks.iter().filter(|(_, ids)| self.broker.is_own() && ids.len() > 1);
        findings.doubled_ticks =
            doubled.map(|(tick, ids)| format!("the tick at {tick} made {} messages", ids.len())).collect();
    }

    fn check_cancels(&self, findings: &mut Findings) {
        for (number, message) in self.history.messages.iter().enumerate() {
            let Some(cancel) = &message.cancel else { continue };
            findings.cancels += 1;
            for run in message.runs.iter().filter(|run| run.id == cancel.id && !self.is_disturbed(run)) {
                findings.slowest_cancel = findings.slowest_cancel.max(run.span.end.saturating_sub(cancel.span.start));
                // Only the confirmation shows that the broker had the cancel.
                if run.span.end > cancel.span.end + CANCEL_TIME {
                    findings.ignored_cancels.push(format!("message {number} had {cancel:?} and {run:?}"));
                }
            }
        }
    }
}
