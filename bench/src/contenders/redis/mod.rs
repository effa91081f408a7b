//! The contenders that need a Redis.

mod bare;
mod latency;
mod limit;
mod ours;
mod peers;
pub mod tls;
mod workers;

use anyhow::Result;
use brimful_bench_common::measure::Sample;
use brimful_bench_common::server;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

pub use self::workers::Worker;
use super::job_queues::JobQueue;
use super::{Scheduling, spring};
use crate::child;

const BODY_FIELD: &str = "body";

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum OnRedis {
    Stream,
    TrimmedStream,
    MeteredStream,
    Scheduling(Scheduling),
    BareStream,
    OverlappedStream,
    Spring { batches_acks: bool },
    RustStream,
    BestRustStream,
    Apalis,
    BullMq,
    Worker(Worker),
    List,
    BareList,
    Publishers,
    BarePublishers,
    Latency,
    BareLatency,
}

impl OnRedis {
    /// What `bench/prepare` must install for this contender.
    pub fn needs(self) -> &'static [&'static str] {
        match self {
            Self::BullMq => &["redis", "bullmq"],
            Self::Spring { .. } => &["redis", "spring"],
            Self::Worker(Worker::Node) => &["redis", "python", "node"],
            Self::Worker(Worker::Bullmq) => &["redis", "python", "bullmq"],
            Self::Worker(Worker::Arq) => &["redis", "python", "python-arq"],
            Self::Worker(_) => &["redis", "python"],
            _ => &["redis"],
        }
    }

    /// Fills an empty Redis with what this contender expects to find.
    pub fn load(self, port: u16, messages: usize) -> Result<()> {
        let fill_stream = |messages| Runtime::new()?.block_on(server::fill_stream(port, BODY_FIELD, messages));
        match self {
            Self::Stream | Self::TrimmedStream | Self::MeteredStream => fill_stream(messages),
            Self::BareStream | Self::OverlappedStream | Self::Spring { .. } => fill_stream(messages),
            Self::Scheduling(side) => Runtime::new()?.block_on(side.load(&server::url(port), messages)),
            Self::RustStream | Self::BestRustStream => {
                child::run(&mut peers::rust("ruststream", "load", port, messages)?, &[]).map(drop)
            }
            Self::Apalis => child::run(&mut peers::rust("apalis", "load", port, messages)?, &[]).map(drop),
            Self::Worker(Worker::Node | Worker::PythonDef | Worker::PythonAsync) => fill_stream(messages),
            Self::Worker(peer) => workers::load(peer, port, messages),
            Self::BullMq => JobQueue::BullMq.load(&server::url(port), messages),
            Self::List | Self::BareList => Runtime::new()?.block_on(server::fill_list(port, messages)),
            Self::Publishers | Self::BarePublishers | Self::Latency | Self::BareLatency => fill_stream(0),
        }
    }

    pub fn run(self, port: u16, messages: usize) -> Result<Sample> {
        match self {
            Self::Stream => Runtime::new()?.block_on(ours::stream(port, messages)),
            Self::Scheduling(side) => Runtime::new()?.block_on(side.run(&server::url(port), messages)),
            Self::BareStream => Runtime::new()?.block_on(bare::stream(port, messages)),
            Self::TrimmedStream => Runtime::new()?.block_on(ours::trimmed_stream(port, messages)),
            Self::OverlappedStream => limit::stream(port, messages),
            Self::Spring { batches_acks } => {
                let how = if batches_acks { "batched" } else { "reactive" };
                child::sample(spring::command("OnRedis").args([&port.to_string(), &messages.to_string(), how]))
            }
            Self::RustStream => child::sample(&mut peers::rust("ruststream", "run", port, messages)?),
            Self::BestRustStream => child::sample(&mut peers::rust("best-ruststream", "run", port, messages)?),
            Self::MeteredStream => Runtime::new()?.block_on(ours::metered_stream(port, messages)),
            Self::Apalis => child::sample(&mut peers::rust("apalis", "run", port, messages)?),
            Self::Worker(who) => workers::run(who, port, messages),
            Self::BullMq => JobQueue::BullMq.run(&server::url(port), messages),
            Self::List => Runtime::new()?.block_on(ours::list(port, messages)),
            Self::BareList => Runtime::new()?.block_on(bare::list(port, messages)),
            Self::Publishers => Runtime::new()?.block_on(ours::publish(port, messages)),
            Self::BarePublishers => Runtime::new()?.block_on(bare::publish(port, messages)),
            Self::Latency => Runtime::new()?.block_on(ours::latency(port, messages)),
            Self::BareLatency => Runtime::new()?.block_on(bare::latency(port, messages)),
        }
    }
}
