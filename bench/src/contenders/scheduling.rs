//! Brimful with one feature, and without it. Both sides of a ratio have the same load and the same handler.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use brimful::{Broker, Consumer, Failure, HeldBy, Limits, Queue, Raw};
use brimful_bench_common::load::{Ledger, Order, QUEUE, TYPE};
use brimful_bench_common::measure::{GIVE_UP_AFTER, Sample, Stopwatch};
use serde::{Deserialize, Serialize};

use super::ours::{self, KEYS, consume, message, publish_all, wait_until};
use super::{CONCURRENCY, auto, tracking};

/// The type of the messages whose route is down.
const DOWN: &str = "Down";
/// The queue that tells a trial which ids to look up.
const SAMPLES: &str = "samples";
/// The clock of a sound route starts after this part of its load, by when the backlog before it has been set aside.
const WARM_UP_ONE_IN: usize = 10;
/// At most this part of a down route's backlog may be other than held, such as the messages that probe its breaker.
const UNHELD_ONE_IN: u64 = 100;
const LARGE_BACKLOG_FACTOR: usize = 10;
/// How many keys the load of `fair` has.
const TENANTS: usize = 1000;
/// Several times what any broker delivers in a second.
const UNREACHED_RATE: u32 = 1_000_000;
const UNREACHED_CONCURRENCY: usize = 10 * CONCURRENCY;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Feature {
    /// Ahead of the load, as many messages again wait for a route that is down.
    DownRoute,
    Fair,
    Limits,
    Ordered,
    /// Without it, the concurrency is the best fixed one.
    AutoConcurrency,
    KeepFinished,
    /// Lookups, and no consumer. With it, the backlog is ten times as large.
    LargeBacklog,
}

/// One side of a ratio.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Scheduling {
    pub feature: Feature,
    pub is_on: bool,
}

impl Scheduling {
    pub async fn load(self, url: &str, messages: usize) -> Result<()> {
        self.fill(&brimful::connect(url).await?, messages).await
    }

    pub async fn run(self, url: &str, messages: usize) -> Result<Sample> {
        self.measure(&brimful::connect(url).await?, messages).await
    }

    /// Measures the engine's part of the cost.
    pub async fn in_memory(self, messages: usize) -> Result<Sample> {
        let broker = brimful::connect("memory://").await?;
        self.fill(&broker, messages).await?;
        self.measure(&broker, messages).await
    }

    fn queue(self, broker: &Broker) -> Queue {
        let keeps = matches!((self.feature, self.is_on), (Feature::KeepFinished, true) | (Feature::LargeBacklog, _));
        broker.queue(QUEUE).with_keep_finished(if keeps { tracking::KEEP } else { Duration::ZERO })
    }

    /// How many messages wait while lookups are timed.
    fn waiting(self, messages: usize) -> usize {
        if self.is_on { messages * LARGE_BACKLOG_FACTOR } else { messages }
    }

    /// How many messages wait for the route that is down.
    fn backlog(self, messages: usize) -> usize {
        if matches!(self.feature, Feature::DownRoute) && self.is_on { messages } else { 0 }
    }

    async fn fill(self, broker: &Broker, messages: usize) -> Result<()> {
        let queue = &self.queue(broker);
        if matches!(self.feature, Feature::LargeBacklog) {
            return tracking::fill_for_lookups(queue, &broker.queue(SAMPLES), self.waiting(messages)).await;
        }
        publish_all(queue, (0..self.backlog(messages)).map(|number| message(number).with_type(DOWN))).await?;
        let key = |number| match self.feature {
            Feature::Fair if number >= first_of_late_tenant(messages) => "late-tenant".to_owned(),
            Feature::Fair => format!("tenant-{}", number % (TENANTS - 1)),
            Feature::Ordered => ours::key(number),
            _ => String::new(),
        };
        publish_all(queue, (0..messages).map(|number| message(number).with_key(key(number)))).await
    }

    async fn measure(self, broker: &Broker, messages: usize) -> Result<Sample> {
        let queue = &self.queue(broker);
        let (ledger, starts) = (Ledger::new(messages), Starts::new(messages));
        let consumer = queue.consumer().on(TYPE, move |order: Order| async move {
            starts.record(order.number);
            ledger.record(&order);
            Ok(())
        });
        let backlog = self.backlog(messages);
        let sample = match self.feature {
            Feature::DownRoute => beside_down_route(consumer, messages, backlog).await?,
            Feature::Fair => consume(consumer.fair(self.is_on), messages).await?.1,
            Feature::Limits if self.is_on => consume(consumer.limits(unreached_limits()), messages).await?.1,
            Feature::Limits => consume(consumer, messages).await?.1,
            Feature::Ordered => consume(consumer.ordered(self.is_on), messages).await?.1,
            Feature::AutoConcurrency => return auto::measure(queue, self.is_on, messages).await,
            Feature::KeepFinished => return tracking::consume_with_results(queue, self.is_on, messages).await,
            Feature::LargeBacklog => {
                return tracking::look_up(queue, &broker.queue(SAMPLES), self.waiting(messages)).await;
            }
        };
        ledger.check()?;
        match self.feature {
            Feature::Fair if self.is_on => starts.check_turns()?,
            Feature::Ordered if self.is_on => starts.check_order()?,
            _ => {}
        }
        check_only_held_are_left(queue, backlog as u64).await.and(Ok(sample))
    }
}

fn unreached_limits() -> Limits {
    Limits::default().rate(UNREACHED_RATE, Duration::from_secs(1)).concurrency(UNREACHED_CONCURRENCY)
}

/// One tenant publishes after all the others, so that a trial can tell turns from the order of publishing.
fn first_of_late_tenant(messages: usize) -> usize {
    messages - messages / TENANTS
}

/// Times the setting aside of the backlog, and then the sound route.
async fn beside_down_route(consumer: Consumer, messages: usize, backlog: usize) -> Result<Sample> {
    let down = |_: Raw| async { Err(Failure::unavailable("this route is meant to stay down")) };
    let began = Instant::now();
    let subscription = consumer.on(DOWN, down).concurrency(CONCURRENCY).start().await?;
    wait_until(&subscription, |counts| counts.released >= backlog as u64).await?;
    let set_aside_per_second = (backlog > 0).then(|| backlog as f64 / began.elapsed().as_secs_f64());

    let warm = wait_until(&subscription, |counts| counts.acknowledged >= (messages / WARM_UP_ONE_IN) as u64).await?;
    let (stopwatch, timed) = (Stopwatch::start(), messages.saturating_sub(warm.acknowledged as usize));
    ensure!(timed >= messages / 2, "the sound route was half done before the backlog had been set aside");
    let end = wait_until(&subscription, |counts| counts.acknowledged >= messages as u64).await?;
    let sample = stopwatch.stop(timed)?;
    ensure!(end.unavailable_routes == usize::from(backlog > 0), "{} breakers are open", end.unavailable_routes);
    subscription.drain(GIVE_UP_AFTER).await;
    Ok(Sample { set_aside_per_second, ..sample })
}

/// The clock stops on the engine's own counts, so the broker is asked whether it agrees.
async fn check_only_held_are_left(queue: &Queue, backlog: u64) -> Result<()> {
    let stats = queue.stats().await?;
    let left: u64 = [stats.ready, stats.delayed, stats.in_flight].into_iter().flatten().sum();
    ensure!(left == backlog && stats.dead == Some(0), "{backlog} messages should be left, and none dead: {stats:?}");
    let held: u64 = stats.held.iter().filter(|held| held.by == HeldBy::Breaker).map(|held| held.count).sum();
    ensure!(held.abs_diff(backlog) <= backlog / UNHELD_ONE_IN, "{held} messages are held, and not {backlog}");
    Ok(())
}

/// For each message, how many started before it.
struct Starts {
    so_far: AtomicUsize,
    places: Vec<AtomicUsize>,
}

impl Starts {
    /// It is leaked, as the ledger is.
    fn new(messages: usize) -> &'static Self {
        Box::leak(Box::new(Self { so_far: 0.into(), places: (0..messages).map(|_| 0.into()).collect() }))
    }

    fn record(&self, number: usize) {
        self.places[number].store(self.so_far.fetch_add(1, Relaxed), Relaxed);
    }

    fn place(&self, number: usize) -> usize {
        self.places[number].load(Relaxed)
    }

    fn check_order(&self) -> Result<()> {
        let early = (KEYS..self.places.len()).filter(|number| self.place(*number) < self.place(number - KEYS)).count();
        ensure!(early == 0, "{early} messages started before an earlier one of their key");
        Ok(())
    }

    /// The bound is wide because on Redis a key gets its turn only once the stream has been read as far as it.
    fn check_turns(&self) -> Result<()> {
        let messages = self.places.len();
        let place = self.place(first_of_late_tenant(messages));
        ensure!(place < messages * 3 / 4, "keys took no turns: the last one to publish waited for {place} messages");
        Ok(())
    }
}
