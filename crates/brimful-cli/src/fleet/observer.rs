//! Turns one consumer's totals into rates, and notes since when each kind of trouble has lasted.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use brimful::{RouteActivity, RunningHandler, Subscription};

use super::Placement;
use super::reports::{ConsumerReport, Failing, Fault, RouteReport, Run, Sample, Time};
use crate::terminal::one_line;
use crate::workers::WorkerView;

/// Rates are averaged over this time.
const RATE_WINDOW: Duration = Duration::from_secs(10);
/// A run hangs once it has lasted this long, and this many times as long as any of its route that has succeeded.
const HANGS_AFTER: Duration = Duration::from_secs(15);
const HANGS_AFTER_LONGEST: u32 = 3;
/// A limit that holds messages back now and then counts as one that binds, unless it has not for this long.
const LIMIT_LIFTED_AFTER: Duration = Duration::from_secs(6);
const REASON_WIDTH: usize = 500;

// A route's failure share is a moving average over its attempts, in which each attempt has this weight. So time does not
// wear it down while messages wait for their retries. Three failures in a row make a sound route a failing one, and
// it stays so until most attempts succeed again. It also recovers if there have been only successes for a while, or no
// attempts at all for longer than the usual backoff.
const ATTEMPT_WEIGHT: f64 = 0.1;
const FAILING_SHARE: f64 = 0.25;
const SOUND_SHARE: f64 = 0.15;
const RECOVERED_AFTER: Duration = Duration::from_secs(15);
const FAILURE_FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Observer {
    totals: Sample,
    /// What it did before each of the recent observations, and their times.
    recent: VecDeque<(Time, Sample)>,
    error_since: Option<Time>,
    limit: Binding,
    routes: HashMap<String, RouteObserver>,
}

#[derive(Default)]
struct RouteObserver {
    failures: Failures,
    limit: Binding,
    no_worker_since: Option<Time>,
}

/// When a limit began to hold messages back, and when it last did.
#[derive(Default)]
struct Binding(Option<(Time, Time)>);

#[derive(Default)]
struct Failures {
    /// The route's totals at the last observation.
    failed: u64,
    succeeded: u64,
    share: f64,
    last_at: Time,
    has_succeeded_since: bool,
    /// The failures since the share was last low.
    spell: Option<Failing>,
    is_failing: bool,
}

impl Observer {
    /// Gives the consumer's report, and what it has done since the last one.
    pub fn observe(
        &mut self,
        subscription: &Subscription,
        placement: &Placement,
        workers: Vec<WorkerView>,
        now: Time,
    ) -> (ConsumerReport, Sample) {
        let (counts, activity, error) = (subscription.counts(), subscription.activity(), subscription.health().error);
        let totals = Sample {
            handled: counts.acknowledged,
            failed: activity.failures,
            runs: activity.runs,
            run_micros: activity.run_time.as_micros() as u64,
            ..Sample::default()
        };
        let before = std::mem::replace(&mut self.totals, totals);
        let sample = Sample {
            handled: totals.handled.saturating_sub(before.handled),
            failed: totals.failed.saturating_sub(before.failed),
            runs: totals.runs.saturating_sub(before.runs),
            run_micros: totals.run_micros.saturating_sub(before.run_micros),
            busy: counts.running as u64,
            ready: None,
        };
        self.recent.push_back((now, sample));
        // The oldest that stays only marks the window's start.
        while self.recent.get(1).is_some_and(|(at, _)| now.since(*at) >= RATE_WINDOW) {
            self.recent.pop_front();
        }
        let route = |route: RouteActivity| {
            let goes_to_workers = placement.worker_routes.contains(&route.name);
            let lacks_worker = goes_to_workers && !workers.iter().any(|worker| worker.routes.contains(&route.name));
            RouteReport {
                goes_to_workers,
                ..self.routes.entry(route.name.clone()).or_default().observe(route, lacks_worker, now)
            }
        };
        let report = ConsumerReport {
            routes: activity.routes.into_iter().map(route).collect(),
            concurrency: activity.concurrency,
            running: counts.running,
            handled_per_second: self.rate(|sample| sample.handled, now),
            failed_per_second: self.rate(|sample| sample.failed, now),
            error: since(&mut self.error_since, error.is_some(), now)
                .zip(error)
                .map(|(since, error)| Fault { since, reason: one_line(&error.to_string(), REASON_WIDTH) }),
            at_limit_since: self.limit.observe(activity.is_at_limit, now),
            unrouted: activity.unrouted.into_iter().collect(),
            longest_runs: activity.longest_runs.iter().map(|handler| run(handler, now)).collect(),
            workers,
            settings: placement.settings.clone(),
        };
        (report, sample)
    }

    fn rate(&self, count: impl Fn(&Sample) -> u64, now: Time) -> f32 {
        let window = self.recent.front().map_or(Duration::ZERO, |(at, _)| now.since(*at));
        let total: u64 = self.recent.iter().skip(1).map(|(_, sample)| count(sample)).sum();
        if window.is_zero() { 0.0 } else { total as f32 / window.as_secs_f32() }
    }
}

impl RouteObserver {
    fn observe(&mut self, route: RouteActivity, lacks_worker: bool, now: Time) -> RouteReport {
        let hangs_after = HANGS_AFTER.max(route.longest_success.saturating_mul(HANGS_AFTER_LONGEST));
        let reason = route.last_failure.as_deref().unwrap_or_default();
        RouteReport {
            running: route.running,
            goes_to_workers: false,
            no_worker_since: since(&mut self.no_worker_since, lacks_worker, now),
            at_limit_since: self.limit.observe(route.is_at_limit && route.outage.is_none(), now),
            outage: route.outage.map(|outage| Fault {
                since: now.minus(outage.duration),
                reason: one_line(&outage.reason, REASON_WIDTH),
            }),
            failing: self.failures.observe(route.failed, route.succeeded, reason, now),
            hanging: route.longest_run.filter(|it| it.duration >= hangs_after).map(|it| run(&it, now)),
            name: route.name,
        }
    }
}

impl Binding {
    fn observe(&mut self, is_holding: bool, now: Time) -> Option<Time> {
        self.0.take_if(|(_, last)| now.since(*last) >= LIMIT_LIFTED_AFTER);
        if is_holding {
            self.0.get_or_insert((now, now)).1 = now;
        }
        self.0.map(|(first, _)| first)
    }
}

impl Failures {
    /// Takes the route's totals.
    fn observe(&mut self, failed: u64, succeeded: u64, reason: &str, now: Time) -> Option<Failing> {
        let failed = failed.saturating_sub(std::mem::replace(&mut self.failed, failed));
        let succeeded = succeeded.saturating_sub(std::mem::replace(&mut self.succeeded, succeeded));
        let attempts = (failed + succeeded) as f64;
        if attempts > 0.0 {
            let kept = (1.0 - ATTEMPT_WEIGHT).powf(attempts);
            self.share = self.share * kept + failed as f64 / attempts * (1.0 - kept);
        }
        if failed > 0 {
            self.last_at = now;
            let spell =
                self.spell.get_or_insert(Failing { since: now, failed: 0, succeeded: 0, reason: String::new() });
            spell.reason = one_line(reason, REASON_WIDTH);
        }
        if let Some(spell) = &mut self.spell {
            (spell.failed, spell.succeeded) = (spell.failed + failed, spell.succeeded + succeeded);
        }
        self.has_succeeded_since = failed == 0 && (self.has_succeeded_since || succeeded > 0);
        if now.since(self.last_at) > if self.has_succeeded_since { RECOVERED_AFTER } else { FAILURE_FORGOTTEN_AFTER } {
            self.share = 0.0;
        }
        if self.share < SOUND_SHARE && (succeeded > 0 || self.share == 0.0) {
            (self.spell, self.is_failing) = (None, false);
        }
        self.is_failing |= self.share >= FAILING_SHARE;
        self.spell.clone().filter(|_| self.is_failing)
    }
}

fn since(start: &mut Option<Time>, holds: bool, now: Time) -> Option<Time> {
    *start = holds.then(|| start.unwrap_or(now));
    *start
}

fn run(RunningHandler { duration, message, .. }: &RunningHandler, now: Time) -> Run {
    // Other producers' messages may have a type or a key of any length.
    let shortened = |text| one_line(text, REASON_WIDTH);
    Run {
        id: message.id().to_owned(),
        r#type: message.message_type().map(shortened),
        key: message.key().map(shortened),
        attempt: message.attempt(),
        since: now.minus(*duration),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The failing spell after each observation of a route's totals, as its start and its failures.
    fn spells(totals: &[(u64, u64, u64)]) -> Vec<Option<(u64, u64)>> {
        let mut failures = Failures::default();
        let observe = |&(seconds, failed, succeeded): &(u64, u64, u64)| {
            let spell = failures.observe(failed, succeeded, "500", Time(seconds * 1000));
            spell.map(|spell| (spell.since.0 / 1000, spell.failed))
        };
        totals.iter().map(observe).collect()
    }

    #[test]
    fn a_route_fails_from_its_third_failure_through_long_backoffs_until_it_succeeds_again() {
        let found = spells(&[(2, 1, 0), (4, 2, 0), (8, 3, 0), (300, 4, 0), (302, 4, 1), (304, 4, 10)]);
        assert_eq!(found, [None, None, Some((2, 3)), Some((2, 4)), Some((2, 4)), None]);
    }

    #[test]
    fn a_few_failures_among_many_successes_are_no_trouble_and_old_ones_are_forgotten() {
        assert_eq!(spells(&[(2, 30, 1000), (4, 60, 2000)]), [None, None]);
        assert_eq!(spells(&[(2, 5, 0), (4, 5, 1), (20, 5, 1)]), [Some((2, 5)), Some((2, 5)), None]);
        assert_eq!(spells(&[(2, 700, 0), (700, 700, 0), (702, 701, 0)]), [Some((2, 700)), None, None]);
    }
}
