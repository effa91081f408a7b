use std::ops::RangeInclusive;
use std::time::Duration;

use brimful_broker::KeyTurns;
use brimful_broker::limits::MAX_DURATION;

use super::unrouted::Unrouted;
use crate::limits::Limits;
use crate::retry::Retry;
use crate::route_policy::RoutePolicy;

/// Keeps the sums of slots, prefetch and batch sizes far from overflow.
pub(crate) const MAX_COUNT: usize = 1_000_000;
/// A message this far past its allowed attempts has been held during at least this many crashes.
const CRASHES_OF_A_SUSPECT: u32 = 2;
/// A process can crash for other reasons than its messages. So a crash loop is assumed only at this many times the
/// allowed attempts, plus the margin.
const CRASH_LOOP_FACTOR: u32 = 2;
const CRASH_LOOP_MARGIN: u32 = 20;

/// A consumer's settings. [`crate::Consumer`] says what each means.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub concurrency: usize,
    /// With these bounds, the engine keeps changing `concurrency`.
    pub auto_concurrency: Option<RangeInclusive<usize>>,
    /// `None` follows the handlers' speed.
    pub prefetch: Option<usize>,
    pub lease: Duration,
    pub timeout: Duration,
    pub grace_period: Duration,
    pub retry: Retry,
    pub unrouted: Unrouted,
    pub ordered: bool,
    pub ack_before: bool,
    pub receive_max: Option<usize>,
    pub receive_wait: Duration,
    pub receive_max_backoff: Duration,
    pub breaker: bool,
    /// The time between two messages, under a rate limit.
    pub spacing: Option<Duration>,
    pub limits: Limits,
    pub fair: bool,
    pub throttles_keys: bool,
    /// What the broker was asked for. This and the next three are set when the consumer starts.
    pub key_turns: Option<KeyTurns>,
    pub routes: Vec<RouteSettings>,
    pub has_tracking: bool,
    pub keeps_finished: bool,
    /// `None` allows as many as can be held.
    pub max_unconfirmed: Option<usize>,
    pub log_failures: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            concurrency: 64,
            auto_concurrency: None,
            prefetch: None,
            lease: Duration::from_secs(30),
            timeout: Duration::from_secs(300),
            // Long enough to roll back or close something, and short enough to fit in the end of a drain.
            grace_period: Duration::from_secs(1),
            retry: Retry::default(),
            unrouted: Unrouted::Dead,
            ordered: false,
            ack_before: false,
            receive_max: None,
            receive_wait: Duration::from_secs(20),
            receive_max_backoff: Duration::from_secs(30),
            breaker: true,
            spacing: None,
            limits: Limits::default(),
            fair: false,
            throttles_keys: false,
            key_turns: None,
            routes: Vec::new(),
            has_tracking: false,
            keeps_finished: false,
            max_unconfirmed: None,
            log_failures: true,
        }
    }
}

/// One route's settings, with the consumer's in place of those that it does not set.
#[derive(Clone, Debug)]
pub(crate) struct RouteSettings {
    pub timeout: Duration,
    pub retry: Retry,
    pub own: RoutePolicy,
}

/// The time between two messages. It is `Duration::MAX` for a rate of none, which a consumer refuses.
pub(crate) fn spacing_of(messages: u32, period: Duration) -> Duration {
    period.min(MAX_DURATION).checked_div(messages).unwrap_or(Duration::MAX)
}

impl Policy {
    pub fn settings_of(&self, own: RoutePolicy) -> RouteSettings {
        let retry = own.retry.as_ref().unwrap_or(&self.retry).clone();
        RouteSettings { timeout: own.timeout.unwrap_or(self.timeout), retry, own }
    }

    pub fn retry_of(&self, route: Option<usize>) -> &Retry {
        route.map_or(&self.retry, |route| &self.routes[route].retry)
    }
}

impl RouteSettings {
    /// A last attempt runs alone, so that a bad message in the same batch cannot make this one a dead letter.
    pub fn is_last_retry(&self, attempt: u32) -> bool {
        attempt > 1 && attempt >= self.retry.attempts
    }

    /// From this attempt on, a message runs alone.
    pub fn crash_suspect_from(&self) -> u32 {
        self.retry.attempts.saturating_add(CRASHES_OF_A_SUSPECT)
    }

    /// A message received more often than this becomes a dead letter without running.
    pub fn crash_loop_after(&self) -> u32 {
        self.retry.attempts.saturating_mul(CRASH_LOOP_FACTOR).saturating_add(CRASH_LOOP_MARGIN)
    }
}
