//! The contenders that need a Kafka. A load is one partition with 10,000 keys, and each trial reads it as a new group.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use brimful::Queue;
use brimful_bench_common::load::{Ledger, Order, QUEUE, TYPE};
use brimful_bench_common::measure::{GIVE_UP_AFTER, Sample, Stopwatch};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use super::{CONCURRENCY, ours};
use crate::child;

/// The bare loop commits after this many messages, without waiting for the answer.
const COMMIT_EVERY: usize = 10_000;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum OnKafka {
    Brimful { ordered: bool },
    Skewed,
    Bare,
    ParallelConsumer,
}

impl OnKafka {
    /// What `bench/prepare` must install for this contender.
    pub fn needs(self) -> &'static [&'static str] {
        match self {
            Self::ParallelConsumer => &["kafka", "parallel-consumer"],
            _ => &["kafka"],
        }
    }

    /// Fills the topic for this many messages, unless that has been done. `address` is the broker's host and port.
    pub fn load(address: &str, messages: usize) -> Result<()> {
        Runtime::new()?.block_on(async {
            let queue = open(address, messages).await?.with_create(true);
            if queue.stats().await?.ready == Some(0) {
                ours::publish_all(&queue, (0..messages).map(|n| ours::message(n).with_key(ours::key(n)))).await?;
            }
            Ok(())
        })
    }

    pub fn run(self, address: &str, messages: usize) -> Result<Sample> {
        match self {
            Self::Brimful { ordered } => Runtime::new()?.block_on(brimful(address, messages, ordered)),
            Self::Skewed => Runtime::new()?.block_on(async {
                ours::consume_skewed_with(open(address, messages).await?.consumer().ordered(true), messages).await
            }),
            Self::Bare => decode_and_commit(address, messages),
            Self::ParallelConsumer => {
                let mut java = Command::new("java");
                java.args(["-XX:+UseParallelGC", "-cp"]).arg(child::in_bench("target/parallel-consumer/*"));
                java.arg(child::in_bench("parallel-consumer/Trial.java"));
                child::sample(java.args([address, &topic(messages), &messages.to_string()]))
            }
        }
    }
}

fn topic(messages: usize) -> String {
    format!("{QUEUE}-{messages}")
}

fn new_group() -> String {
    format!("trial-{:x}", fastrand::u64(..))
}

async fn open(address: &str, messages: usize) -> Result<Queue> {
    let broker = brimful::connect(&format!("kafka://{address}?partitions=1")).await?;
    Ok(broker.queue(topic(messages)).with_group(new_group()))
}

/// An acknowledgement is committed a moment later, so the clock runs on until a drain has made the last commit.
async fn brimful(address: &str, messages: usize, ordered: bool) -> Result<Sample> {
    let (queue, ledger) = (open(address, messages).await?, Ledger::new(messages));
    let handler = move |order: Order| async move {
        ledger.record(&order);
        Ok(())
    };
    let stopwatch = Stopwatch::start();
    let subscription = queue.consumer().ordered(ordered).concurrency(CONCURRENCY).on(TYPE, handler).start().await?;
    ours::wait_until(&subscription, |counts| counts.acknowledged >= messages as u64).await?;
    subscription.drain(GIVE_UP_AFTER).await;
    let (sample, left) = (stopwatch.stop(messages)?, queue.stats().await?);
    ensure!([left.ready, left.in_flight] == [Some(0); 2], "the last commit left {left:?}");
    ledger.check().and(Ok(sample))
}

fn decode_and_commit(address: &str, messages: usize) -> Result<Sample> {
    let (ledger, topic, stopwatch) = (Ledger::new(messages), topic(messages), Stopwatch::start());
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", address)
        .set("group.id", new_group())
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("socket.nagle.disable", "true")
        // The default stops fetching for a second whenever the client's queue is full.
        .set("fetch.queue.backoff.ms", "5")
        .create()?;
    consumer.subscribe(&[&topic])?;
    let mut count = 0;
    while count < messages {
        let Some(record) = consumer.poll(Duration::from_secs(1)).transpose()? else {
            ensure!(stopwatch.began.elapsed() < GIVE_UP_AFTER, "it stalled after {count} messages");
            continue;
        };
        ledger.handle(record.payload().unwrap_or_default())?;
        count += 1;
        if count % COMMIT_EVERY == 0 || count == messages {
            let mut next = TopicPartitionList::new();
            next.add_partition_offset(&topic, 0, Offset::Offset(record.offset() + 1))?;
            consumer.commit(&next, if count == messages { CommitMode::Sync } else { CommitMode::Async })?;
        }
    }
    let sample = stopwatch.stop(messages)?;
    ledger.check().and(Ok(sample))
}
