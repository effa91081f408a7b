//! What a campaign found.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::soak::Growth;

#[derive(Debug, Default)]
pub struct Findings {
    pub accepted: usize,
    pub faults: BTreeMap<&'static str, usize>,
    pub stalls: usize,
    /// How many messages first succeeded with no fault nearby. A repeat of any of them would be a violation.
    pub undisturbed: usize,
    pub explained_duplicates: usize,
    pub once_keys: usize,
    pub ticks: usize,
    /// The runs that had to keep the shared limits, and the most of them that were seen at once.
    pub limited_runs: usize,
    pub most_at_once: usize,
    pub absorbed: usize,
    pub cancels: usize,
    /// The longest that a run went on after its cancel was requested, with no fault nearby.
    pub slowest_cancel: Duration,
    /// This list and those below have one line for each violation.
    pub lost: Vec<String>,
    pub unexplained_duplicates: Vec<String>,
    pub order_violations: Vec<String>,
    pub double_results: Vec<String>,
    pub exceeded_limits: Vec<String>,
    pub missed_ticks: Vec<String>,
    pub doubled_ticks: Vec<String>,
    pub ignored_cancels: Vec<String>,
    pub(crate) growth: Vec<Growth>,
}

impl Findings {
    pub fn violations(&self) -> [(&str, &[String]); 8] {
        [
            ("lost messages", &self.lost),
            ("duplicates that no fault explains", &self.unexplained_duplicates),
            ("order violations", &self.order_violations),
            ("double once results", &self.double_results),
            ("exceeded limits", &self.exceeded_limits),
            ("missed ticks", &self.missed_ticks),
            ("doubled ticks", &self.doubled_ticks),
            ("runs that outlasted their cancel", &self.ignored_cancels),
        ]
    }

    pub fn is_clean(&self) -> bool {
        self.violations().iter().all(|(_, cases)| cases.is_empty()) && self.growth.iter().all(Growth::is_flat)
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { accepted, undisturbed, once_keys, faults, explained_duplicates, ticks, absorbed, .. } = self;
        writeln!(f, "{accepted} messages, of which {undisturbed} ran clear of any fault")?;
        writeln!(f, "  {once_keys} once keys; {ticks} ticks; {absorbed} unique jobs absorbed")?;
        writeln!(f, "  {} runs under the limits, up to {} at once", self.limited_runs, self.most_at_once)?;
        writeln!(f, "  {} cancels, of which the slowest took {:.2?}", self.cancels, self.slowest_cancel)?;
        writeln!(f, "  {} faults: {faults:?}", faults.values().sum::<usize>())?;
        writeln!(f, "  {} stalls of the machine, which count as faults", self.stalls)?;
        writeln!(f, "  {explained_duplicates} duplicates that a fault explains")?;
        for (kind, cases) in self.violations() {
            writeln!(f, "  {} {kind}", cases.len())?;
            cases.iter().take(3).try_for_each(|case| writeln!(f, "    {case}"))?;
        }
        self.growth.iter().try_for_each(|growth| writeln!(f, "  {growth}"))
    }
}
