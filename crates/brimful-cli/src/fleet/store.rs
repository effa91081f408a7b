//! The reports in one store, and this server's own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use brimful::broker::store::{Key, Store};
use brimful::{Broker, Error, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::history::{STEPS_PER_MINUTE, Span, step_at};
use super::reports::{Heartbeat, Minute, Sample, Time, decode, encode};

/// The name that reports have in a store. A queue could have it too, but none of a queue's records is of this kind.
const NAME: &str = "brimful";
const KIND: &str = "report";
const HEARTBEATS: &str = "heartbeat";
pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// A server counts as gone once it has missed this many heartbeats.
const HEARTBEATS_MISSED: u32 = 5;
/// An hour is shown.
const MINUTES_KEPT: u64 = 65;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// A minute is read again at this interval while servers still write it, and less often afterwards, for the sake of a
/// server that could not reach the store then.
const REREAD_RECENT: Duration = Duration::from_secs(2);
const REREAD_PAST: Duration = Duration::from_secs(300);
const READS_AT_ONCE: usize = 8;

pub(super) struct FleetStore {
    /// `None` if no other process can see the store.
    shared: Result<Option<Arc<dyn Store>>>,
    own: Mutex<Own>,
    /// The other servers' history, by minute.
    others: Mutex<BTreeMap<u64, CachedMinute>>,
    /// Held through each write, so that an older report never follows a newer one. It has the time of the next.
    writing: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Own {
    heartbeat: Option<Arc<Heartbeat>>,
    minutes: BTreeMap<u64, Arc<Minute>>,
    unwritten_minutes: BTreeSet<u64>,
    /// Why the last write failed.
    error: Option<Error>,
}

struct CachedMinute {
    reports: Vec<Arc<Minute>>,
    expires_at: Instant,
}

pub(super) struct Reports {
    pub heartbeats: Vec<Arc<Heartbeat>>,
    pub minutes: Vec<Arc<Minute>>,
    pub is_shared: bool,
    /// Why the other servers' reports are missing, or ours does not reach them.
    pub error: Option<Error>,
}

impl Reports {
    pub const NONE: Self = Self { heartbeats: Vec::new(), minutes: Vec::new(), is_shared: false, error: None };
}

impl Default for FleetStore {
    fn default() -> Self {
        Self { shared: Ok(None), own: Mutex::default(), others: Mutex::default(), writing: None.into() }
    }
}

fn key(key: impl ToString) -> Key {
    Key { kind: KIND, name: NAME.into(), key: key.to_string().into() }
}

async fn read_all<T: DeserializeOwned>(store: &dyn Store, key: Key) -> Result<Vec<Arc<T>>> {
    store.reports(&key).await?.iter().map(|report| decode(report).map(Arc::new)).collect()
}

async fn in_time<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(Error::unavailable(format!("the store did not answer within {limit:?}")));
    timeout(limit, call).await.unwrap_or_else(late)
}

impl FleetStore {
    pub fn new(broker: Result<Broker>) -> Self {
        let shared = broker.map(|broker| broker.backend().clone().store().filter(|_| broker.capabilities().durable));
        Self { shared, ..Self::default() }
    }

    /// Takes this server's heartbeat, and what each of its consumers did during `step`.
    pub fn record(&self, heartbeat: Heartbeat, step: u64, samples: Vec<(String, Sample)>, ends_step: bool) {
        let (mut own, number) = (self.own.lock(), step / STEPS_PER_MINUTE);
        let minute = Arc::make_mut(own.minutes.entry(number).or_default());
        minute.server = heartbeat.server.id;
        minute.steps.insert(step);
        for (id, sample) in samples {
            let of_group = minute.samples.entry(id).or_default();
            if sample != Sample::default() {
                of_group.entry(step).or_default().append(sample);
            }
        }
        own.heartbeat = Some(Arc::new(heartbeat));
        own.unwritten_minutes.extend(ends_step.then_some(number));
        let is_kept = |kept: &u64| kept + MINUTES_KEPT >= number;
        own.minutes.retain(|kept, _| is_kept(kept));
        own.unwritten_minutes.retain(is_kept);
        self.others.lock().retain(|kept, _| is_kept(kept));
    }

    /// Writes what has been recorded, unless a write is under way or the store asks for fewer calls.
    pub async fn write(&self) {
        let (Ok(Some(store)), Ok(mut next_at)) = (&self.shared, self.writing.try_lock()) else { return };
        if next_at.is_some_and(|at| at > Instant::now()) {
            return;
        }
        let extra_wait = store.poll_interval().unwrap_or_default();
        *next_at = Some(Instant::now() + extra_wait);
        let keep = (HEARTBEAT_INTERVAL + extra_wait) * HEARTBEATS_MISSED;
        let error = in_time(WRITE_TIMEOUT, self.write_reports(&**store, keep)).await.err();
        match (std::mem::replace(&mut self.own.lock().error, error.clone()), error) {
            (None, Some(error)) => {
                warn!("cannot write this server's heartbeat, so other servers do not see it: {error}")
            }
            (Some(_), None) => info!("writing this server's heartbeat again"),
            _ => {}
        }
    }

    pub fn has_write_error(&self) -> bool {
        self.own.lock().error.is_some()
    }

    /// Writes the rest of the history, and removes the heartbeat.
    pub async fn leave(&self) {
        if let Ok(Some(store)) = &self.shared {
            let _writing = self.writing.lock().await;
            // If this fails, the heartbeat soon expires.
            let _ = self.write_reports(&**store, Duration::ZERO).await;
        }
    }

    async fn write_reports(&self, store: &dyn Store, keep_heartbeat: Duration) -> Result<()> {
        let Some(heartbeat) = self.own.lock().heartbeat.clone() else { return Ok(()) };
        let server = heartbeat.server.id;
        store.write_report(&key(HEARTBEATS), server, &encode(&*heartbeat), keep_heartbeat).await?;
        let unwritten = self.own.lock().unwritten_minutes.clone();
        for number in unwritten {
            let Some(minute) = self.own.lock().minutes.get(&number).cloned() else { continue };
            let keep = Duration::from_secs(MINUTES_KEPT * 60);
            store.write_report(&key(number), server, &encode(&*minute), keep).await?;
            let mut own = self.own.lock();
            if own.minutes.get(&number).is_some_and(|latest| Arc::ptr_eq(latest, &minute)) {
                own.unwritten_minutes.remove(&number);
            }
        }
        Ok(())
    }

    pub async fn read(&self, span: Span, limit: Duration) -> Reports {
        let read = async {
            let Some(store) = self.shared.clone()? else { return Ok(None) };
            let reads = tokio::try_join!(read_all::<Heartbeat>(&*store, key(HEARTBEATS)), self.refresh(&*store, span));
            reads.map(|(heartbeats, ())| Some(heartbeats))
        };
        let read = in_time(limit, read).await;
        let own = self.own.lock();
        let own_id = own.heartbeat.as_ref().map(|heartbeat| heartbeat.server.id);
        let mut reports = Reports {
            heartbeats: own.heartbeat.iter().cloned().collect(),
            minutes: own.minutes.range(span.minutes()).map(|(_, minute)| minute.clone()).collect(),
            is_shared: !matches!(read, Ok(None)),
            error: read.as_ref().err().or(own.error.as_ref()).cloned(),
        };
        if let (Ok(Some(heartbeats)), None) = (read, &reports.error) {
            reports.heartbeats.extend(heartbeats.into_iter().filter(|it| Some(it.server.id) != own_id));
            let others = self.others.lock();
            let minutes = others.range(span.minutes()).flat_map(|(_, cached)| &cached.reports);
            reports.minutes.extend(minutes.filter(|it| Some(it.server) != own_id).cloned());
        }
        reports
    }

    /// Reads the minutes that are not cached. What it has read stays if it is cut short, so a long read ends in a later call.
    async fn refresh(&self, store: &dyn Store, span: Span) -> Result<()> {
        // A server whose clock is a little behind, or that writes seldom, may still be writing the minute before this one.
        let first_recent = (step_at(Time::now()) / STEPS_PER_MINUTE).saturating_sub(1);
        let is_due = |number: &u64| self.others.lock().get(number).is_none_or(|it| it.expires_at <= Instant::now());
        let due: Vec<_> = span.minutes().filter(is_due).collect();
        let read = |number: u64| async move {
            let reports = read_all(store, key(number)).await?;
            let expires_at = Instant::now() + if number >= first_recent { REREAD_RECENT } else { REREAD_PAST };
            self.others.lock().insert(number, CachedMinute { reports, expires_at });
            Ok(())
        };
        stream::iter(due).map(read).buffer_unordered(READS_AT_ONCE).try_collect().await
    }
}
