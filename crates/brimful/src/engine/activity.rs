//! What a subscription's routes and handlers are doing, as a dashboard would show it.

use std::time::Duration;

use brimful_broker::Reason;
use tokio::time::Instant;

use super::state::State;
use crate::handler::context::Context;

const LONGEST_RUNS_SHOWN: usize = 10;
/// Under a rate, a message is fetched only just before it may start. A regular look could miss that moment every time.
const LIMIT_SHOWN_FOR: Duration = Duration::from_secs(2);

/// A subscription's routes and handlers at one moment, from [`Subscription::activity`](crate::Subscription::activity).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Activity {
    /// How many handlers may run at once. Under [`auto_concurrency`](crate::Consumer::auto_concurrency) it keeps changing.
    pub concurrency: usize,
    /// Whether a limit on rate or concurrency keeps every route's next message from starting, or did a moment ago.
    pub is_at_limit: bool,
    /// How many runs of handlers have returned so far. A batch is one run.
    pub runs: u64,
    /// The time that those runs took together.
    pub run_time: Duration,
    /// How many times a message has failed so far. Failed calls to the broker do not count.
    pub failures: u64,
    /// Each route, in the order that they were added.
    pub routes: Vec<RouteActivity>,
    /// Up to 20 types whose messages it has lately deferred because it [has no route](crate::Unrouted::Retry) for them.
    pub unrouted: Vec<String>,
    /// The ten handlers that have been running longest, longest first.
    pub longest_runs: Vec<RunningHandler>,
}

/// One route of an [`Activity`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RouteActivity {
    /// The type that it handles, or `*`.
    pub name: String,
    /// How many of its handlers are running.
    pub running: usize,
    /// Set while its [breaker](crate::Consumer::breaker) is open.
    pub outage: Option<Outage>,
    /// Whether a limit of its own holds messages back.
    pub is_at_limit: bool,
    /// How many messages its handler has handled so far.
    pub succeeded: u64,
    /// How many times its handler has failed a message so far. Being unavailable does not count unless it cost an attempt.
    pub failed: u64,
    /// The reason for the last of those failures.
    pub last_failure: Option<String>,
    /// The longest time that a run has taken and succeeded.
    #[doc(hidden)]
    pub longest_success: Duration,
    /// Of its handlers that are running, the one that began first.
    pub longest_run: Option<RunningHandler>,
}

/// What one route's handler has answered so far.
#[derive(Clone, Default)]
pub(super) struct RouteTotals {
    pub succeeded: u64,
    pub failed: u64,
    pub last_failure: Option<Reason>,
    pub longest_success: Duration,
}

/// Why a route's breaker is open.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outage {
    /// How long it has been open.
    pub duration: Duration,
    /// The handler's latest reason for being unavailable.
    pub reason: String,
}

/// One handler that is running.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunningHandler {
    /// How long it has been running.
    pub duration: Duration,
    /// Its message, or the first of its batch.
    pub message: Context,
}

impl State {
    pub(super) fn is_at_limit(&self, now: Instant) -> bool {
        self.ready.runs() > 0 && self.admission.is_closed(now)
    }

    pub(super) fn activity(&self, now: Instant) -> Activity {
        let names = self.router.names().iter().enumerate();
        let mut routes: Vec<_> = names
            .map(|(route, name)| {
                let outage = self.admission.outage(route);
                let outage = outage.map(|(since, reason)| Outage { duration: now - since, reason: reason.to_string() });
                let totals = &self.route_totals[route];
                RouteActivity {
                    name: name.to_string(),
                    running: 0,
                    outage,
                    is_at_limit: self.held.is_holding(route),
                    succeeded: totals.succeeded,
                    failed: totals.failed,
                    last_failure: totals.last_failure.as_ref().map(ToString::to_string),
                    longest_success: totals.longest_success,
                    longest_run: None,
                }
            })
            .collect();
        let mut runs: Vec<_> = self.slots.values().filter_map(|slot| slot.running()).collect();
        runs.sort_unstable_by_key(|(_, since, _)| *since);
        let handler =
            |(_, since, cx): &(_, Instant, &Context)| RunningHandler { duration: now - *since, message: (*cx).clone() };
        for run in &runs {
            routes[run.0].running += 1;
            routes[run.0].longest_run.get_or_insert_with(|| handler(run));
        }
        Activity {
            concurrency: self.policy.concurrency,
            is_at_limit: self.is_at_limit(now) || self.last_at_limit.is_some_and(|at| now < at + LIMIT_SHOWN_FOR),
            runs: self.runs,
            run_time: self.run_time,
            failures: self.failures,
            routes,
            unrouted: self.unrouted.types(now),
            longest_runs: runs.iter().take(LONGEST_RUNS_SHOWN).map(handler).collect(),
        }
    }
}
