//! Brimful, through its public API, with default settings except for `concurrency`.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use brimful::{Consumer, Counts, Failure, Message, Queue, Raw, Subscription};
use brimful_bench_common::load::{self, Ledger, Order, QUEUE, TYPE};
use brimful_bench_common::measure::{GIVE_UP_AFTER, Sample, Stopwatch};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Backlog, CONCURRENCY, LOAD_BATCH, PUBLISHERS};

/// How many different keys an ordered load has: far more than the slots, so that order does not limit concurrency.
pub const KEYS: usize = 10_000;
/// The type and the key of the messages in a blocked backlog.
const STUCK: &str = "Stuck";
/// A delay that outlasts any trial.
const A_DAY: Duration = Duration::from_secs(86_400);
/// In the skewed load, one message in this many is slow.
const SLOW_ONE_IN: usize = 20;
const SLOW_RUN: Duration = Duration::from_secs(1);
const FAST_RUN: Duration = Duration::from_millis(10);
const BUSY_RUN: Duration = Duration::from_micros(5);

pub fn url(file: &Path) -> String {
    format!("sqlite://{}", file.display())
}

pub async fn open(url: &str) -> Result<Queue> {
    Ok(brimful::connect(url).await?.queue(QUEUE))
}

pub fn message(number: usize) -> Message {
    Message::new(load::body(number)).with_type(TYPE)
}

pub fn key(number: usize) -> String {
    format!("customer-{}", number % KEYS)
}

pub async fn publish_all(queue: &Queue, mut messages: impl ExactSizeIterator<Item = Message>) -> Result<()> {
    while messages.len() > 0 {
        queue.publish_all(messages.by_ref().take(LOAD_BATCH)).await.into_iter().try_for_each(|id| id.map(drop))?;
    }
    Ok(())
}

pub async fn load(url: &str, messages: usize, keyed: bool, backlog: Backlog) -> Result<()> {
    let queue = open(url).await?;
    match backlog {
        Backlog::None => {}
        Backlog::Delayed(count) => publish_all(&queue, (0..count).map(|n| message(n).with_delay(A_DAY))).await?,
        Backlog::Blocked(count) => {
            publish_all(&queue, (0..count).map(|n| message(n).with_type(STUCK).with_key(STUCK))).await?
        }
    }
    let key = |number: usize| if keyed { key(number) } else { String::new() };
    publish_all(&queue, (0..messages).map(|number| message(number).with_key(key(number)))).await
}

/// Times a consumer from its start until the broker has confirmed this many acknowledgements.
pub async fn consume(consumer: Consumer, messages: usize) -> Result<(Instant, Sample)> {
    let stopwatch = Stopwatch::start();
    let subscription = consumer.concurrency(CONCURRENCY).start().await?;
    wait_until(&subscription, |counts| counts.acknowledged >= messages as u64).await?;
    Ok((stopwatch.began, stopwatch.stop(messages)?))
}

/// Gives the first counts that meet the condition.
pub async fn wait_until(subscription: &Subscription, condition: impl Fn(&Counts) -> bool) -> Result<Counts> {
    let began = Instant::now();
    loop {
        let counts = subscription.counts();
        ensure!(counts.lost == 0, "some verdicts were not confirmed");
        if condition(&counts) {
            return Ok(counts);
        }
        ensure!(began.elapsed() < GIVE_UP_AFTER, "it stalled at {counts:?}");
        sleep(Duration::from_millis(1)).await;
    }
}

pub async fn consume_standard_load(consumer: Consumer, messages: usize) -> Result<Sample> {
    let ledger = Ledger::new(messages);
    let handler = move |order: Order| async move {
        ledger.record(&order);
        Ok(())
    };
    let (_, sample) = consume(consumer.on(TYPE, handler), messages).await?;
    ledger.check().and(Ok(sample))
}

pub async fn memory(messages: usize) -> Result<Sample> {
    let queue = brimful::connect("memory://").await?.queue(QUEUE);
    publish_all(&queue, (0..messages).map(message)).await?;
    consume_standard_load(queue.consumer(), messages).await
}

/// Uses only the first `cores` of the cores that the process may use, with handlers that keep a core busy for a moment.
pub fn memory_on_cores(cores: usize, messages: usize) -> Result<Sample> {
    let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).take(cores).for_each(|core| chosen.set(core));
    ensure!(chosen.count() as usize == cores, "this needs {cores} cores");
    // The runtime's threads inherit this, and there is one for each core.
    sched_setaffinity(None, &chosen)?;
    let ledger = Ledger::new(messages);
    let handler = move |order: Order| async move {
        let began = Instant::now();
        ledger.record(&order);
        while began.elapsed() < BUSY_RUN {
            std::hint::spin_loop();
        }
        Ok(())
    };
    tokio::runtime::Runtime::new()?.block_on(async {
        let queue = open("memory://").await?;
        publish_all(&queue, (0..messages).map(message)).await?;
        let (_, sample) = consume(queue.consumer().on(TYPE, handler), messages).await?;
        ledger.check().and(Ok(sample))
    })
}

pub async fn stored(url: &str, messages: usize, ordered: bool) -> Result<Sample> {
    let consumer = open(url).await?.consumer().ordered(ordered);
    let stuck = |_: Raw| async { Err(Failure::retry_after(A_DAY, "this key is meant to stay blocked")) };
    consume_standard_load(consumer.on(STUCK, stuck), messages).await
}

pub async fn publish(file: &Path, messages: usize) -> Result<Sample> {
    publish_concurrently(open(&url(file)).await?, messages).await
}

pub async fn publish_concurrently(queue: Queue, messages: usize) -> Result<Sample> {
    let stopwatch = Stopwatch::start();
    let publisher = |first: usize| {
        let queue = queue.clone();
        async move {
            for number in (first..messages).step_by(PUBLISHERS) {
                queue.publish(message(number)).await?;
            }
            Ok(())
        }
    };
    (0..PUBLISHERS).map(publisher).collect::<JoinSet<_>>().join_all().await.into_iter().collect::<Result<()>>()?;
    let sample = stopwatch.stop(messages)?;
    consume_standard_load(queue.consumer(), messages).await.and(Ok(sample))
}

/// How long each message's handler takes. The shuffle is seeded, so that every contender gets the same order.
pub fn skewed_durations(messages: usize) -> Vec<Duration> {
    let mut durations: Vec<_> = (0..messages).map(|n| if n % SLOW_ONE_IN == 0 { SLOW_RUN } else { FAST_RUN }).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut durations);
    durations
}

pub async fn skew(file: &Path, messages: usize) -> Result<Sample> {
    consume_skewed_load(open(&url(file)).await?, messages).await
}

pub async fn consume_skewed_load(queue: Queue, messages: usize) -> Result<Sample> {
    consume_skewed_with(queue.consumer(), messages).await
}

/// Also measures how busy the slots are while a backlog remains, which is until the last message starts.
pub async fn consume_skewed_with(consumer: Consumer, messages: usize) -> Result<Sample> {
    let (ledger, durations) = (Ledger::new(messages), &*skewed_durations(messages).leak());
    let runs: &Mutex<Vec<(Instant, Instant)>> = Box::leak(Box::default());
    let handler = move |order: Order| async move {
        let start = Instant::now();
        sleep(durations[order.number]).await;
        ledger.record(&order);
        runs.lock().expect("no handler panics").push((start, Instant::now()));
        Ok(())
    };
    let (began, sample) = consume(consumer.on(TYPE, handler), messages).await?;
    let runs = runs.lock().expect("no handler panics");
    let backlog_ends = runs.iter().map(|(start, _)| *start).max().unwrap_or(began);
    let busy: Duration = runs.iter().map(|(start, end)| *end.min(&backlog_ends) - *start).sum();
    let busy_slots = busy.div_duration_f64(backlog_ends - began) / CONCURRENCY as f64;
    ledger.check().and(Ok(Sample { busy_slots: Some(busy_slots), ..sample }))
}
