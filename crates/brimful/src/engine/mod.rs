//! The engine: every policy of consuming, written once for all brokers.
//!
//! [`State`] makes the decisions. It is synchronous, is told the time, and owns the one table of deliveries. Its methods
//! are in one module for each stage of a delivery:
//!
//! | Module | Decides |
//! |---|---|
//! | [`fetch`] | When to receive, and how many |
//! | [`enqueue`] | When a delivery is next in its key's order and in its batch |
//! | [`admit`] | Whether it may start |
//! | [`held`] | Where it waits if it may not |
//! | [`run`] | What follows from a handler's answer, a timeout or a cancellation |
//! | [`lease`] | When to renew |
//! | [`marks`] | What to tell the broker of waits and progress, and when to ask what is cancelled |
//! | [`settle`] | Which verdict to send, and when |
//! | [`lifecycle`] | How to pause, drain and stop |
//!
//! Two kinds of task carry the decisions out: the [`driver`] calls the broker, and each [`runner`] calls handlers.

pub(crate) mod activity;
mod admit;
mod batches;
mod deferrals;
mod driver;
mod enqueue;
mod fetch;
mod held;
mod key_queues;
mod lease;
pub(crate) mod lifecycle;
mod marks;
mod metrics;
pub(crate) mod policy;
mod ready_queue;
pub(crate) mod report;
mod run;
mod runner;
mod settle;
mod state;
mod table;
pub(crate) mod unrouted;

use std::sync::{Arc, Weak};
use std::time::SystemTime;

use brimful_broker::Source;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::activity::Activity;
use self::driver::Driver;
use self::metrics::Metrics;
use self::policy::Policy;
use self::report::Health;
use self::state::State;
use crate::handler::router::Router;
use crate::incident::Incident;

pub(crate) type ErrorHook = Box<dyn Fn(&Incident) + Send + Sync>;

/// One subscription's state, shared by its handle, its driver and its runners. No user code runs under the lock.
pub(crate) struct Engine {
    state: Mutex<State>,
    router: Arc<Router>,
    /// The driver owns it, so that the group is left when the driver ends.
    source: Weak<dyn Source>,
    metrics: Metrics,
    wake_driver: Notify,
    /// Notified after each round of the driver's loop.
    changed: Notify,
    /// Cancelled when the driver ends, for tasks that should not wake at each of its rounds.
    pub ended: CancellationToken,
    /// A runtime's clock can be paused, so the time must be read inside it.
    runtime: Handle,
}

/// What an engine starts from.
pub(crate) struct Setup {
    /// The queue's name in logs and metrics.
    pub label: Arc<str>,
    pub source: Arc<dyn Source>,
    pub router: Arc<Router>,
    pub policy: Policy,
    pub on_error: Option<ErrorHook>,
    pub starts_paused: bool,
}

fn now_in(runtime: &Handle) -> Instant {
    let _inside = runtime.enter();
    Instant::now()
}

impl Engine {
    pub fn start(runtime: &Handle, setup: Setup) -> Arc<Self> {
        let router = setup.router.clone();
        let (source, threads) = (setup.source.capabilities(), runtime.metrics().num_workers());
        let mut state = State::new(setup.policy.clone(), source, router.clone(), threads, now_in(runtime));
        state.set_wall_clock(SystemTime::now(), now_in(runtime));
        if setup.starts_paused {
            state.pause();
        }
        let engine = Arc::new(Self {
            state: Mutex::new(state),
            metrics: Metrics::new(&setup.label, router.queue().group(), router.names()),
            router,
            source: Arc::downgrade(&setup.source),
            wake_driver: Notify::new(),
            changed: Notify::new(),
            ended: CancellationToken::new(),
            runtime: runtime.clone(),
        });
        // The subscription owns this task through the state, where it asks for a stop and waits for the report.
        runtime.spawn(Driver::new(engine.clone(), setup).run());
        engine
    }

    pub fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.lock())
    }

    pub fn health(&self) -> Health {
        let warning = self.source.upgrade().and_then(|source| source.warning());
        Health { warning, ..self.read(|state| state.health(now_in(&self.runtime))) }
    }

    pub fn activity(&self) -> Activity {
        self.read(|state| state.activity(now_in(&self.runtime)))
    }

    /// Changes the state, and has the driver act on the change.
    pub fn command(&self, change: impl FnOnce(&mut State, Instant)) {
        change(&mut self.state.lock(), now_in(&self.runtime));
        self.wake_driver.notify_one();
    }

    /// Waits until `check` gives a value.
    pub async fn wait<T>(&self, check: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = self.read(&check) {
                return found;
            }
            changed.await;
        }
    }
}
