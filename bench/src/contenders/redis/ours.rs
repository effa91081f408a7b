//! Brimful on Redis, with default settings except for `concurrency`.

use std::time::Duration;

use anyhow::{Result, ensure};
use brimful::Queue;
use brimful_bench_common::load::{Ledger, Order, QUEUE, TYPE};
use brimful_bench_common::measure::{GIVE_UP_AFTER, Sample, Stopwatch};
use brimful_bench_common::server;

use super::latency;
use crate::contenders::CONCURRENCY;
use crate::contenders::ours::{consume, consume_standard_load, message, publish_concurrently, wait_until};

/// Twenty times as often as in the binary, so that a short trial also pays for the recorder's upkeep.
const UPKEEP_INTERVAL: Duration = Duration::from_millis(100);

async fn open(port: u16, options: &str) -> Result<Queue> {
    Ok(brimful::connect(&(server::url(port) + options)).await?.queue(QUEUE))
}

/// The clock stops on Brimful's own count of confirmations, so Redis is asked whether it agrees.
async fn check_nothing_is_pending(port: u16) -> Result<()> {
    let pending = server::pending(&mut server::connect(port).await?).await?;
    ensure!(pending == 0, "{pending} messages were not acknowledged");
    Ok(())
}

pub async fn stream(port: u16, messages: usize) -> Result<Sample> {
    let sample = consume_standard_load(open(port, "").await?.consumer(), messages).await?;
    check_nothing_is_pending(port).await.and(Ok(sample))
}

/// For a peer that deletes what it has finished. The clock stops only once the stream is empty.
pub async fn trimmed_stream(port: u16, messages: usize) -> Result<Sample> {
    let (ledger, mut redis) = (Ledger::new(messages), server::connect(port).await?);
    let handler = move |order: Order| async move {
        ledger.record(&order);
        Ok(())
    };
    let consumer = open(port, "").await?.consumer().trim(true).on(TYPE, handler).concurrency(CONCURRENCY);
    let stopwatch = Stopwatch::start();
    let subscription = consumer.start().await?;
    wait_until(&subscription, |counts| counts.acknowledged >= messages as u64).await?;
    while redis::cmd("XLEN").arg(QUEUE).query_async::<usize>(&mut redis).await? > 0 {
        ensure!(stopwatch.began.elapsed() < GIVE_UP_AFTER, "the stream was not trimmed");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let sample = stopwatch.stop(messages)?;
    ledger.check().and(Ok(sample))
}

/// Like [`stream`], with the binary's metrics recorder.
pub async fn metered_stream(port: u16, messages: usize) -> Result<Sample> {
    // From a millisecond to about 150 seconds.
    let buckets: Vec<_> = (0..14).map(|step| 0.001 * 2.5_f64.powi(step)).collect();
    let metrics = metrics_exporter_prometheus::PrometheusBuilder::new().set_buckets(&buckets)?.install_recorder()?;
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            upkeep.run_upkeep();
        }
    });
    let sample = stream(port, messages).await?;
    ensure!(metrics.render().contains(&format!("route=\"{TYPE}\"}} {messages}\n")), "not every run was measured");
    Ok(sample)
}

pub async fn list(port: u16, messages: usize) -> Result<Sample> {
    let ledger = Ledger::new(messages);
    let handler = move |order: Order| async move {
        ledger.record(&order);
        Ok(())
    };
    let (_, sample) = consume(open(port, "?type=list").await?.consumer().fallback(handler), messages).await?;
    ledger.check().and(Ok(sample))
}

pub async fn publish(port: u16, messages: usize) -> Result<Sample> {
    publish_concurrently(open(port, "").await?, messages).await
}

pub async fn latency(port: u16, messages: usize) -> Result<Sample> {
    let (timer, arrivals) = latency::timer(messages);
    let handler = move |order: Order| {
        let arrivals = arrivals.clone();
        async move {
            arrivals.record(&order);
            Ok(())
        }
    };
    let queue = open(port, "").await?;
    let subscription = queue.consumer().on(TYPE, handler).concurrency(CONCURRENCY).start().await?;
    subscription.wait_active().await?;
    let sample = timer.measure(async |number| Ok(queue.publish(message(number)).await.map(drop)?)).await?;
    subscription.drain(GIVE_UP_AFTER).await;
    check_nothing_is_pending(port).await.and(Ok(sample))
}
