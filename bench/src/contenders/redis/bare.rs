//! Bare loops on the `redis` crate. They read raw replies, which is faster than its typed ones.

use anyhow::{Context, Result, bail};
use brimful_bench_common::load::{Ledger, QUEUE};
use brimful_bench_common::measure::{Sample, Stopwatch};
use brimful_bench_common::server::{self, GROUP};
use redis::aio::MultiplexedConnection;
use redis::{Value, cmd};
use tokio::task::JoinSet;

use super::{BODY_FIELD, latency};
use crate::contenders::{BARE_BATCH, PUBLISHERS};

/// A read that waits this long has stalled.
const BLOCK_MILLIS: usize = 10_000;

fn item(list: &Value, index: usize) -> Result<&Value> {
    list.as_sequence().and_then(|items| items.get(index)).context("a reply is short")
}

fn bytes(value: &Value) -> Result<&[u8]> {
    let Value::BulkString(bytes) = value else { bail!("a reply has {value:?} in place of a string") };
    Ok(bytes)
}

/// Reads, handles and acknowledges until it has seen this many entries.
async fn read_and_ack(
    mut redis: MultiplexedConnection,
    mut messages: usize,
    handle: impl Fn(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut read = cmd("XREADGROUP");
    read.arg(("GROUP", GROUP, "bare", "COUNT", BARE_BATCH, "BLOCK", BLOCK_MILLIS, "STREAMS", QUEUE, ">"));
    while messages > 0 {
        let reply: Value = read.query_async(&mut redis).await?;
        let stream = item(&reply, 0).with_context(|| format!("{messages} messages never came"))?;
        let entries = item(stream, 1)?.as_sequence().context("a reply has no entries")?;
        let mut ack = cmd("XACK");
        ack.arg(QUEUE).arg(GROUP);
        for entry in entries {
            // The body is the value of the second field.
            handle(bytes(item(item(entry, 1)?, 3)?)?)?;
            ack.arg(bytes(item(entry, 0)?)?);
        }
        messages = messages.saturating_sub(ack.query_async(&mut redis).await?);
    }
    Ok(())
}

pub async fn stream(port: u16, messages: usize) -> Result<Sample> {
    stream_on(server::connect(port).await?, messages).await
}

pub async fn stream_on(redis: MultiplexedConnection, messages: usize) -> Result<Sample> {
    let (ledger, stopwatch) = (Ledger::new(messages), Stopwatch::start());
    // The loop runs on one of Tokio's threads, beside the task that drives the connection.
    tokio::spawn(read_and_ack(redis, messages, |body| ledger.handle(body))).await??;
    let sample = stopwatch.stop(messages)?;
    ledger.check().and(Ok(sample))
}

/// This loop does not acknowledge, so a crash would lose what it had popped.
pub async fn list(port: u16, messages: usize) -> Result<Sample> {
    let (mut redis, ledger) = (server::connect(port).await?, Ledger::new(messages));
    let stopwatch = Stopwatch::start();
    let consumer = tokio::spawn(async move {
        while let Value::Array(bodies) = cmd("RPOP").arg(QUEUE).arg(BARE_BATCH).query_async(&mut redis).await? {
            bodies.iter().try_for_each(|body| ledger.handle(bytes(body)?))?;
        }
        anyhow::Ok(())
    });
    consumer.await??;
    let sample = stopwatch.stop(messages)?;
    ledger.check().and(Ok(sample))
}

/// The publishers share one connection, which pipelines their commands.
pub async fn publish(port: u16, messages: usize) -> Result<Sample> {
    let redis = server::connect(port).await?;
    let stopwatch = Stopwatch::start();
    let publisher = |first: usize| {
        let mut redis = redis.clone();
        async move {
            for number in (first..messages).step_by(PUBLISHERS) {
                server::xadd(BODY_FIELD, number).query_async::<Value>(&mut redis).await?;
            }
            Ok(())
        }
    };
    (0..PUBLISHERS).map(publisher).collect::<JoinSet<_>>().join_all().await.into_iter().collect::<Result<()>>()?;
    let sample = stopwatch.stop(messages)?;
    stream(port, messages).await.and(Ok(sample))
}

pub async fn latency(port: u16, messages: usize) -> Result<Sample> {
    let (timer, arrivals) = latency::timer(messages);
    let handle = move |body: &[u8]| {
        arrivals.record(&serde_json::from_slice(body)?);
        Ok(())
    };
    let consumer = tokio::spawn(read_and_ack(server::connect(port).await?, messages, handle));
    let mut redis = server::connect(port).await?;
    let sample =
        timer.measure(async |number| Ok(server::xadd(BODY_FIELD, number).exec_async(&mut redis).await?)).await?;
    consumer.await?.and(Ok(sample))
}
