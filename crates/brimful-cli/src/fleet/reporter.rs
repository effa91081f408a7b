//! The task that observes a server's consumers and writes its reports.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use brimful::Subscription;
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::backlogs::Backlogs;
use super::history::step_at;
use super::observer::Observer;
use super::reports::{Heartbeat, Identity, Time};
use super::store::HEARTBEAT_INTERVAL;
use crate::server::{Server, SubscriptionRef};

/// A silent store must not hold the exit up.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(500);

/// Reports until it is stopped or dropped.
pub struct Reporter {
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

struct Reporting {
    server: Arc<Server>,
    identity: Identity,
    /// By the queue's name in the settings, each with the subscription that it observes, unless that is push's.
    observers: HashMap<String, (Weak<Subscription>, Observer)>,
    backlogs: Arc<Backlogs>,
}

impl Reporter {
    /// `address` is where the server listens.
    pub fn start(server: Arc<Server>, address: SocketAddr) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let identity = Identity {
            id: server.id,
            name: format!("{host}:{}", address.port()),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: Time::now(),
        };
        let mut reporting = Reporting { server, identity, observers: HashMap::new(), backlogs: Arc::default() };
        // The API's first reply already has this server in it.
        reporting.record(Time::now(), false);
        let stop = CancellationToken::new();
        Self { task: AbortOnDropHandle::new(tokio::spawn(reporting.run(stop.clone()))), stop }
    }

    /// Writes the last of the history, and takes the server out of the fleet.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = timeout(LEAVE_TIMEOUT, self.task).await;
    }
}

impl Reporting {
    async fn run(mut self, stop: CancellationToken) {
        let (mut counting, mut writes) = (JoinSet::new(), JoinSet::new());
        let (backlogs, server) = (self.backlogs.clone(), self.server.clone());
        counting.spawn(async move { backlogs.keep_counting(&server).await });
        loop {
            // Each write has a task, so that a silent store delays neither the others nor the observations.
            for store in self.server.fleet().stores.values() {
                let store = store.clone();
                writes.spawn(async move { store.write().await });
            }
            // Every server observes at the same times, so each step has the same number of observations.
            let (now, interval) = (Time::now(), HEARTBEAT_INTERVAL.as_millis() as u64);
            let next = Time((now.0 / interval + 1) * interval);
            if stop.run_until_cancelled(sleep(next.since(now))).await.is_none() {
                break;
            }
            while writes.try_join_next().is_some() {}
            self.record(next.max(Time::now()), false);
            // The recorder buffers every value of a histogram until this adds them to the buckets.
            self.server.monitor.metrics.run_upkeep();
        }
        self.record(Time::now(), true);
        join_all(self.server.fleet().stores.values().map(|store| store.leave())).await;
    }

    fn record(&mut self, now: Time, is_last: bool) {
        let (fleet, workers) = (self.server.fleet(), self.server.workers());
        let is_draining = self.server.stopping.is_cancelled();
        let heartbeat = |_| Heartbeat { server: self.identity.clone(), at: now, is_draining, ..Heartbeat::default() };
        let mut of_stores: Vec<_> = fleet.stores.values().map(heartbeat).map(|it| (it, Vec::new())).collect();
        let mut before = std::mem::take(&mut self.observers);
        for (name, subscription) in self.server.consumers() {
            let Some(placement) = fleet.placements.get(&name) else { continue };
            // A reload replaces a subscription, whose totals then start again.
            let observed = match &subscription {
                SubscriptionRef::Queue(subscription) => Arc::downgrade(subscription),
                SubscriptionRef::Push(_) => Weak::new(),
            };
            let (_, mut observer) = before.remove(&name).filter(|(it, _)| it.ptr_eq(&observed)).unwrap_or_default();
            let (report, mut sample) = observer.observe(&subscription, placement, workers.pool(&name).workers(), now);
            sample.ready = self.backlogs.exchange(&name, &report, sample, subscription.is_paused());
            let (heartbeat, samples) = &mut of_stores[placement.store];
            heartbeat.consumers.insert(placement.id.clone(), report);
            samples.push((placement.id.clone(), sample));
            self.observers.insert(name, (observed, observer));
        }
        // What was observed happened before now, so an observation on a step's boundary belongs to the step that ends.
        let step = step_at(now.minus(HEARTBEAT_INTERVAL / 2));
        let ends_step = is_last || step != step_at(Time(now.0 + HEARTBEAT_INTERVAL.as_millis() as u64 / 2));
        for (store, (heartbeat, samples)) in fleet.stores.values().zip(of_stores) {
            store.record(heartbeat, step, samples, ends_step);
        }
    }
}
