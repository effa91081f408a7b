//! The contenders that need a RabbitMQ. All read a quorum queue.

use anyhow::{Context, Result, ensure};
use brimful_bench_common::load::{Ledger, QUEUE};
use brimful_bench_common::measure::{Sample, Stopwatch};
use futures_util::StreamExt;
use lapin::options::BasicAckOptions;
use lapin::{Channel, Connection};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use super::ours;

/// The bare loop acknowledges this many times for each prefetch, so that RabbitMQ never waits for it.
const ACKS_PER_PREFETCH: usize = 4;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum OnRabbitMq {
    Brimful,
    Bare { prefetch: u16 },
}

impl OnRabbitMq {
    pub fn load(url: &str, messages: usize) -> Result<()> {
        Runtime::new()?.block_on(async {
            let queue = ours::open(url).await?.with_create(true);
            ours::publish_all(&queue, (0..messages).map(ours::message)).await
        })
    }

    pub fn run(self, url: &str, messages: usize) -> Result<Sample> {
        Runtime::new()?.block_on(async {
            match self {
                Self::Brimful => ours::consume_standard_load(ours::open(url).await?.consumer(), messages).await,
                // The loop runs on one of Tokio's threads, as Brimful's tasks do.
                Self::Bare { prefetch } => tokio::spawn(consume(url.to_owned(), messages, prefetch)).await?,
            }
        })
    }

    /// Deletes the queue, so that the next trial has a new one.
    pub fn clear(url: &str) -> Result<()> {
        Runtime::new()?.block_on(async {
            channel(url).await?.queue_delete(QUEUE.into(), Default::default()).await?;
            Ok(())
        })
    }
}

async fn channel(url: &str) -> Result<Channel> {
    Ok(Connection::connect(&format!("{url}/%2f"), Default::default()).await?.create_channel().await?)
}

async fn consume(url: String, messages: usize, prefetch: u16) -> Result<Sample> {
    let (ledger, stopwatch) = (Ledger::new(messages), Stopwatch::start());
    let channel = channel(&url).await?;
    channel.basic_qos(prefetch, Default::default()).await?;
    let mut consumer = channel.basic_consume(QUEUE.into(), "".into(), Default::default(), Default::default()).await?;
    for count in 1..=messages {
        let delivery = consumer.next().await.context("the consumer was cancelled")??;
        ledger.handle(&delivery.data)?;
        if count.is_multiple_of(usize::from(prefetch) / ACKS_PER_PREFETCH) || count == messages {
            channel.basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: true }).await?;
        }
    }
    // The reply shows that RabbitMQ has read the last acknowledgement.
    channel.basic_qos(prefetch, Default::default()).await?;
    let sample = stopwatch.stop(messages)?;
    ensure!(channel.status().connected(), "RabbitMQ closed the channel");
    ledger.check().and(Ok(sample))
}
