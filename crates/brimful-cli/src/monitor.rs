//! What a server measures for the dashboard and the metrics. Readings that are slow to make are cached and shared.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use brimful::{Error, Stats};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::keys::Keys;

/// The buckets of every histogram.
const SECONDS_BUCKETS: [f64; 14] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0];
/// Reading the depths of a large backlog is slow. So a reading is cached for this many times as long as it took, which
/// keeps readings to about a tenth of the broker's time.
const CACHE_TIME_FACTOR: u32 = 10;
const MAX_CACHE_TIME: Duration = Duration::from_secs(30);
/// Reading a few messages is slow only if it waits its turn, as behind hundreds of other queues. That is no reason to show
/// an old figure.
const MAX_CACHE_TIME_OF_FEW: Duration = Duration::from_secs(3);
const FEW_MESSAGES: u64 = 10_000;
/// While a new reading is slow, the previous one is shown, unless it expired longer ago than this.
const STALE_AFTER: Duration = Duration::from_secs(90);

pub struct Monitor {
    pub metrics: PrometheusHandle,
    pub depths: Readings<Stats>,
    pub blocked_keys: Readings<Arc<Keys>>,
}

pub trait Measured: Clone + Send + Sync + 'static {
    /// How many messages the broker may have had to go through.
    fn messages(&self) -> u64;
}

impl Measured for Stats {
    fn messages(&self) -> u64 {
        [self.ready, self.delayed, self.dead].into_iter().map(|count| count.unwrap_or(FEW_MESSAGES)).sum()
    }
}

impl Measured for Arc<Keys> {
    /// Finding the blocked messages may take a search of the whole backlog.
    fn messages(&self) -> u64 {
        u64::MAX
    }
}

/// The latest reading of each queue.
pub struct Readings<T>(Mutex<HashMap<String, Cached<T>>>);

#[derive(Clone)]
pub struct Reading<T> {
    pub value: brimful::Result<T>,
    pub made_at: Instant,
    expires_at: Instant,
}

struct Cached<T> {
    latest: Shared<BoxFuture<'static, Reading<T>>>,
    previous: Option<Reading<T>>,
}

impl Monitor {
    /// Installs the metrics recorder. Call it before starting any consumer, since a consumer looks for the recorder
    /// only as it starts.
    pub fn install() -> anyhow::Result<Self> {
        let metrics = PrometheusBuilder::new().set_buckets(&SECONDS_BUCKETS)?.install_recorder()?;
        Ok(Self { metrics, depths: Readings(Mutex::default()), blocked_keys: Readings(Mutex::default()) })
    }

    /// Forgets a queue that a reload has removed.
    pub fn forget(&self, name: &str) {
        self.depths.0.lock().remove(name);
        self.blocked_keys.0.lock().remove(name);
    }
}

impl<T: Measured> Readings<T> {
    /// A queue's reading, from the cache or from `read`. All callers share one. If it takes longer than `timeout`, they
    /// get the previous reading.
    pub async fn get<F>(&self, name: &str, read: impl Fn() -> F, timeout: Duration) -> Reading<T>
    where
        F: Future<Output = brimful::Result<T>> + Send + 'static,
    {
        let (latest, previous) = {
            let mut all = self.0.lock();
            let first = || Cached { latest: Reading::start(read()), previous: None };
            let cached = all.entry(name.to_owned()).or_insert_with(first);
            let finished = cached.latest.clone().now_or_never();
            if let Some(expired) = finished.filter(|reading| reading.expires_at <= Instant::now()) {
                *cached = Cached { latest: Reading::start(read()), previous: Some(expired) };
            }
            (cached.latest.clone(), cached.previous.clone())
        };
        let previous = previous.filter(|reading| reading.expires_at.elapsed() < STALE_AFTER);
        let reading = tokio::time::timeout(timeout, latest).await.ok().or(previous);
        reading.unwrap_or_else(|| Reading::failed("the broker has not answered yet"))
    }
}

impl<T: Measured> Reading<T> {
    fn failed(reason: &str) -> Self {
        Self { value: Err(Error::unavailable(reason)), made_at: Instant::now(), expires_at: Instant::now() }
    }

    /// The reading runs in a task, so that it finishes even if every caller has timed out.
    fn start(read: impl Future<Output = brimful::Result<T>> + Send + 'static) -> Shared<BoxFuture<'static, Self>> {
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let started_at = Instant::now();
            let (value, made_at) = (read.await, Instant::now());
            let longest = match value.as_ref().map(T::messages) {
                Ok(..FEW_MESSAGES) => MAX_CACHE_TIME_OF_FEW,
                Ok(_) => MAX_CACHE_TIME,
                Err(_) => Duration::ZERO,
            };
            Self { value, made_at, expires_at: made_at + (started_at.elapsed() * CACHE_TIME_FACTOR).min(longest) }
        }));
        task.map(|reading| reading.unwrap_or_else(|_| Self::failed("the count was cut short"))).boxed().shared()
    }
}
