use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use brimful_broker::limits::MAX_DURATION;
use brimful_broker::{Error, ErrorKind, Result};
use tokio::task::JoinSet;

use crate::engine::Engine;
use crate::engine::activity::Activity;
use crate::engine::lifecycle::Stop;
use crate::engine::policy::MAX_COUNT;
use crate::engine::report::{Counts, DrainReport, Health};
use crate::idle::{self, Idle};
use crate::pause::Pauses;
use crate::queue::Queue;

/// Five seconds short of the time that Kubernetes allows by default.
pub(crate) const DEFAULT_DRAIN: Duration = Duration::from_secs(25);

/// A running consumer. No failure ends it; only [`drain`](Self::drain), [`cancel`](Self::cancel) or dropping it does.
///
/// Dropping it begins a drain that nothing waits for.
#[must_use = "a dropped subscription stops consuming"]
pub struct Subscription {
    queue: Queue,
    engine: Arc<Engine>,
    pauses: Pauses,
    _tasks: JoinSet<()>,
}

impl Subscription {
    pub(crate) fn new(queue: Queue, engine: Arc<Engine>, pauses: Pauses, tasks: JoinSet<()>) -> Self {
        Self { queue, engine, pauses, _tasks: tasks }
    }

    /// The queue that it consumes.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Whether it is consuming now: not paused or stopped, and its broker is answering.
    pub fn is_active(&self) -> bool {
        self.engine.read(|state| state.is_active())
    }

    /// Waits until it [is active](Self::is_active). Fails if it stops first.
    pub async fn wait_active(&self) -> Result<()> {
        let active = self.engine.wait(|state| (state.is_active() || state.is_stopping()).then(|| state.is_active()));
        if active.await { Ok(()) } else { Err(self.stopped()) }
    }

    /// Waits until its queue [is idle](Queue::wait_idle) and its handlers have all returned. Fails if it stops first,
    /// or if all that is left is [stranded](Counts::stranded).
    ///
    /// On `memory://` under Tokio's paused time, this runs real handlers through their delays and retries in an instant:
    ///
    /// ```
    /// # use brimful::{Failure, Message};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> brimful::Result<()> {
    /// let queue = brimful::connect("memory://").await?.queue("orders");
    /// let subscription = queue.consumer().on("Order", |_: u32| async { Err("no stock".into()) }).start().await?;
    /// queue.publish(Message::json("Order", &7)?).await?;
    ///
    /// subscription.wait_idle().await?;
    /// assert_eq!(queue.dead_letters(10, None).await?.messages[0].attempts, 12);
    /// # Ok(()) }
    /// ```
    pub async fn wait_idle(&self) -> Result<()> {
        self.wait_idle_or_stranded().await?.into_result()
    }

    pub(crate) async fn wait_idle_or_stranded(&self) -> Result<Idle> {
        tokio::select! {
            biased;
            () = self.engine.wait(|state| state.is_stopping().then_some(())) => Err(self.stopped()),
            result = idle::wait(&self.queue, &self.engine) => result,
        }
    }

    /// Stops fetching and releases the messages that have not started. Running handlers finish. To do so on every
    /// server, use [`Queue::pause`].
    pub fn pause(&self) {
        self.pauses.set_own(true);
    }

    /// Ends this subscription's own pause. A pause of the [whole group](Queue::pause) stays in force.
    pub fn resume(&self) {
        self.pauses.set_own(false);
    }

    /// Whether it is paused, by itself or with its whole group.
    pub fn is_paused(&self) -> bool {
        self.engine.read(|state| state.is_paused())
    }

    /// What it holds now, and what it has done so far.
    pub fn counts(&self) -> Counts {
        self.engine.read(|state| state.counts())
    }

    /// What each route is doing, and which handlers have run longest. It costs more than [`counts`](Self::counts).
    pub fn activity(&self) -> Activity {
        self.engine.activity()
    }

    /// Changes its [concurrency](crate::Consumer::concurrency), kept within 1 to 1,000,000. Running handlers finish.
    /// If it was [automatic](crate::Consumer::auto_concurrency), it no longer is.
    pub fn set_concurrency(&self, handlers: usize) {
        self.engine.command(|state, _| state.set_concurrency(handlers.clamp(1, MAX_COUNT)));
    }

    /// Tells it how much can run elsewhere, for handlers that hand their messages on to something that comes and goes.
    ///
    /// Each capacity is some routes, by their types, and how many handlers those may run at once together. A route may be
    /// in several, and all of them apply, as well as its other limits. These replace the capacities that were set before,
    /// and running handlers finish. A type that is not a route's is ignored.
    ///
    /// A capacity may be 0. Its routes' messages then wait in the broker, where other consumers can take them, and spend
    /// no attempts.
    pub fn set_capacities<Types>(&self, capacities: impl IntoIterator<Item = (Types, usize)>)
    where
        Types: IntoIterator<Item: Into<String>>,
    {
        let own =
            |(types, handlers): (Types, usize)| (types.into_iter().map(Into::into).collect(), handlers.min(MAX_COUNT));
        let capacities: Vec<_> = capacities.into_iter().map(own).collect();
        self.engine.command(|state, now| state.set_capacities(&capacities, now));
    }

    /// Changes its [prefetch](crate::Consumer::prefetch), up to 1,000,000. Messages that it holds already stay.
    pub fn set_prefetch(&self, messages: usize) {
        self.engine.command(|state, _| state.set_prefetch(messages.min(MAX_COUNT)));
    }

    /// Changes its [rate limit](crate::Consumer::rate_limit) to so many messages, at least 1, in each period. `None`
    /// lifts the limit.
    pub fn set_rate_limit(&self, limit: Option<(u32, Duration)>) {
        let spacing = limit.map(|(messages, period)| period.min(MAX_DURATION) / messages.max(1));
        self.engine.command(|state, now| state.set_spacing(spacing, now));
    }

    /// How its broker has been answering.
    pub fn health(&self) -> Health {
        self.engine.health()
    }

    /// Stops for good, within `timeout` whatever the broker does.
    ///
    /// It stops fetching, releases what has not started, and lets handlers finish. Those still running shortly before
    /// the deadline are cancelled and their messages released. Dropping the future does not undo the stop.
    pub async fn drain(&self, timeout: Duration) -> DrainReport {
        self.stop(Stop::Drain(timeout)).await
    }

    /// Stops for good, now: cancels the handlers and releases every message, waiting up to 5 seconds for the broker
    /// to confirm. It also cuts short a drain under way.
    pub async fn cancel(&self) -> DrainReport {
        self.stop(Stop::Cancel).await
    }

    /// Consumes until `shutdown` completes, and then drains for up to 25 seconds. Fails if it stopped before then, as
    /// when its runtime was shut down.
    ///
    /// The output of `shutdown` is dropped, even an error. To report one, await it yourself and then [`drain`](Self::drain).
    pub async fn run_until(self, shutdown: impl IntoFuture) -> Result<DrainReport> {
        tokio::select! {
            biased;
            _ = shutdown.into_future() => Ok(self.drain(DEFAULT_DRAIN).await),
            error = self.ended() => Err(error),
        }
    }

    pub(crate) async fn ended(&self) -> Error {
        self.engine.wait(|state| state.report()).await;
        self.stopped()
    }

    async fn stop(&self, how: Stop) -> DrainReport {
        self.engine.command(|state, now| state.stop(how, now));
        self.engine.wait(|state| state.report()).await
    }

    fn stopped(&self) -> Error {
        Error::new(ErrorKind::Stopped, format!("the subscription to {:?} has stopped", self.queue.name()))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.engine.command(|state, now| {
            if !state.is_stopping() {
                state.stop(Stop::Drain(DEFAULT_DRAIN), now);
            }
        });
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("queue", &self.queue).field("counts", &self.counts()).finish()
    }
}
