//! The limits on rate and concurrency of the whole queue, or of one route.

use std::time::Duration;

use tokio::time::Instant;

use super::rate_limit::RateLimit;
use super::shared_concurrency::SharedConcurrency;
use super::shared_rate::SharedRate;
use crate::limits::Limits;

/// A count of recent starts decays over about this long.
const RECENT: Duration = Duration::from_millis(100);

/// Whether a limit lets a run start. The variants are in order of strictness.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) enum Passage {
    Open,
    /// It has no permit, and expects one in the store's next reply.
    Asking,
    Closed,
}

/// The work that waits for a gate.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    pub runs: usize,
    pub messages: usize,
    pub free_slots: usize,
    pub slots: usize,
}

/// Counts what started in about the last [`RECENT`].
pub(super) struct RecentStarts {
    count: f64,
    decayed_at: Instant,
}

impl RecentStarts {
    pub fn new(now: Instant) -> Self {
        Self { count: 0.0, decayed_at: now }
    }

    pub fn add(&mut self, starts: usize) {
        self.count += starts as f64;
    }

    pub fn decay(&mut self, now: Instant) {
        self.count *= (-now.saturating_duration_since(self.decayed_at).div_duration_f64(RECENT)).exp();
        self.decayed_at = now;
    }

    pub fn count(&self) -> usize {
        self.count as usize
    }

    /// How many would start in `span` at the recent pace.
    pub fn expected_in(&self, span: Duration) -> usize {
        (self.count * span.div_duration_f64(RECENT)) as usize
    }
}

pub(super) struct Gate {
    pub running: usize,
    /// In messages.
    pub recent: RecentStarts,
    /// Whether the first ready run waits for this gate's permits.
    pub is_awaited: bool,
    concurrency: Option<usize>,
    /// A further limit on concurrency, which may be 0.
    pub capacity: Option<usize>,
    pub rate_limit: Option<RateLimit>,
    pub shared_rate: Option<SharedRate>,
    pub shared_concurrency: Option<SharedConcurrency>,
}

impl Gate {
    pub fn new(concurrency: Option<usize>, spacing: Option<Duration>, limits: &Limits, now: Instant) -> Self {
        Self {
            running: 0,
            recent: RecentStarts::new(now),
            is_awaited: false,
            concurrency,
            capacity: None,
            rate_limit: spacing.map(|spacing| RateLimit::new(spacing, now)),
            shared_rate: limits.rate.map(|rate| SharedRate::new(rate, now)),
            shared_concurrency: limits.concurrency.map(|max| SharedConcurrency::new(max, now)),
        }
    }

    pub fn has_limit(&self) -> bool {
        self.most().is_some() || self.rate_limit.is_some() || self.is_shared()
    }

    #[inline]
    fn most(&self) -> Option<usize> {
        self.concurrency.into_iter().chain(self.capacity).min()
    }

    pub fn is_shared(&self) -> bool {
        self.shared_rate.is_some() || self.shared_concurrency.is_some()
    }

    #[inline]
    pub fn passage(&self, now: Instant) -> Passage {
        if self.most().is_some_and(|most| self.running >= most)
            || self.rate_limit.as_ref().is_some_and(|limit| !limit.allows(now))
        {
            return Passage::Closed;
        }
        let by_rate = self.shared_rate.as_ref().map_or(Passage::Open, |limit| limit.passage(now));
        by_rate.max(self.shared_concurrency.as_ref().map_or(Passage::Open, |limit| limit.passage(self.running, now)))
    }

    #[inline]
    pub fn start(&mut self, messages: usize, now: Instant) {
        self.running += 1;
        self.recent.add(messages);
        if let Some(limit) = &mut self.rate_limit {
            limit.spend(messages, now);
        }
        if let Some(limit) = &mut self.shared_rate {
            limit.spend(messages, now);
        }
    }

    /// How many more handlers its limits on concurrency allow now.
    pub fn free(&self) -> usize {
        let shared = self.shared_concurrency.as_ref().map(SharedConcurrency::allowed);
        self.most().into_iter().chain(shared).min().map_or(usize::MAX, |most| most.saturating_sub(self.running))
    }

    /// How many runs of one message it would let start now. It is at least 1 while it is open.
    pub fn available(&self, now: Instant) -> usize {
        let by_rates = [
            self.rate_limit.as_ref().map(|limit| limit.available(now)),
            self.shared_rate.as_ref().map(|limit| limit.available(now).max(1)),
        ];
        by_rates.into_iter().flatten().fold(self.free(), usize::min)
    }

    /// How many messages its limits on concurrency could let start within `span`, with `per_run` in each run.
    pub fn worth_by_concurrency(&self, span: Duration, per_run: usize) -> usize {
        if self.capacity == Some(0) {
            return 0;
        }
        let shared = self.shared_concurrency.as_ref().map(SharedConcurrency::ceiling);
        let most = self.most().into_iter().chain(shared).min();
        most.map_or(usize::MAX, |most| most.max(1).saturating_mul(per_run).max(self.recent.expected_in(span)))
    }

    /// How many messages its rates could let start within `span`.
    pub fn worth_by_rate(&self, span: Duration) -> usize {
        let spacings =
            [self.rate_limit.as_ref().map(|it| it.spacing), self.shared_rate.as_ref().map(SharedRate::spacing)];
        let spacing = spacings.into_iter().flatten().max();
        spacing.map_or(usize::MAX, |spacing| span.as_nanos().div_ceil(spacing.as_nanos().max(1)) as usize)
    }

    /// Whether a rate lets nothing start for so long that a message is better left to other servers.
    pub fn is_far_off(&self, now: Instant) -> bool {
        self.rate_limit.as_ref().is_some_and(|limit| limit.is_far_off(now))
            || self.shared_rate.as_ref().is_some_and(|limit| limit.is_far_off(now))
    }

    /// When it may next allow a fetch, need the store or, if a run waits, let that start.
    pub fn deadline(&self, has_waiting: bool, now: Instant) -> Option<Instant> {
        [
            self.rate_limit.as_ref().and_then(|limit| limit.deadline(has_waiting, now)),
            self.shared_rate.as_ref().and_then(|limit| limit.deadline(has_waiting, now)),
            self.shared_concurrency.as_ref().and_then(|limit| limit.deadline(now)),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}
