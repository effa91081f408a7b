//! The servers together keep the limits of the queue `jobs`.

use std::collections::HashMap;
use std::time::Duration;

use super::Checker;
use crate::findings::Findings;
use crate::history::{Kind, Run};
use crate::settings::{CONCURRENCY, CONCURRENCY_PER_KEY, RATE};

/// The handler sees a start only when its request arrives. So starts are counted over a long time, and those of one more
/// second are allowed for requests that were late.
const RATE_SECONDS: usize = 10;

impl Checker<'_> {
    pub(super) fn check_limits(&self, findings: &mut Findings) {
        let is_job = |kind| matches!(kind, Kind::Limited { .. } | Kind::Unique { .. } | Kind::Long);
        let jobs = self.history.messages.iter().filter(|message| is_job(message.kind));
        let mut runs: Vec<_> = jobs.flat_map(|job| job.runs.iter().map(|run| (job.kind, run))).collect();
        runs.sort_by_key(|(_, run)| run.span.start);
        findings.limited_runs = runs.len();

        let allowed = RATE * (RATE_SECONDS + 1);
        for window in runs.windows(allowed + 1) {
            let (first, last) = (window[0].1.span.start, window[allowed].1.span.start);
            if last - first < Duration::from_secs(RATE_SECONDS as u64) {
                findings.exceeded_limits.push(format!("{} runs started from {first:?} to {last:?}", window.len()));
            }
        }

        // A server that is cut off from the store loses its permits, and its runs no longer count.
        runs.retain(|(_, run)| !self.is_disturbed(run));
        let (mut all, mut by_key) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for (kind, run) in runs {
            let at_once = start(&mut all, run);
            findings.most_at_once = findings.most_at_once.max(at_once);
            if at_once > CONCURRENCY {
                findings.exceeded_limits.push(format!("{run:?} was one of {at_once} at once"));
            }
            if let Kind::Limited { key } = kind
                && start(by_key.entry(key).or_default(), run) > CONCURRENCY_PER_KEY
            {
                findings.exceeded_limits.push(format!("{run:?} was one too many for key {key}"));
            }
        }
    }
}

/// Gives how many are running once `run` has started. `ends` has the ends of those that started before it.
fn start(ends: &mut Vec<Duration>, run: &Run) -> usize {
    ends.retain(|end| *end > run.span.start);
    // The handler notices a hang-up later than the server frees the permit, so such a run counts only at its start.
    ends.push(if run.has_succeeded { run.span.end } else { run.span.start });
    ends.len()
}
