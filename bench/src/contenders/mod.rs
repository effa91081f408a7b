//! Everything that can be timed.

mod auto;
mod bare;
pub mod http;
pub mod idle;
mod job_queues;
mod kafka;
mod once_crowd;
mod ours;
mod postgres;
mod push;
mod rabbitmq;
mod redis;
mod scheduling;
mod spring;
mod sqs;
mod tracking;

use std::path::Path;

use anyhow::{Result, bail};
use brimful_bench_common::measure::Sample;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

pub use self::kafka::OnKafka;
pub use self::once_crowd::Crowd;
pub use self::postgres::OnPostgres;
pub use self::push::OnPush;
pub use self::rabbitmq::OnRabbitMq;
pub use self::redis::{OnRedis, Worker, tls as redis_tls};
pub use self::scheduling::{Feature, Scheduling};
pub use self::sqs::{Emulator, OnSqs};

/// How many handlers run at once, for Brimful and the bare loops. Each peer has its own best setting.
const CONCURRENCY: usize = 100;
/// How many tasks publish at once, in the publish scenarios.
const PUBLISHERS: usize = 100;
/// How many messages a bare loop takes in one call.
const BARE_BATCH: usize = 500;
/// How many messages are stored in one call while loading, which bounds memory.
const LOAD_BATCH: usize = 10_000;

#[derive(Deserialize, Serialize)]
pub enum Contender {
    Memory { messages: usize },
    Channel { messages: usize },
    MemoryOnCores { cores: usize, messages: usize },
    Idle { on: idle::IdleOn, queues: usize },
    Sqlite { messages: usize, keyed: bool, backlog: Backlog },
    SqliteScheduling { side: Scheduling, messages: usize },
    MemoryScheduling { side: Scheduling, messages: usize },
    BareSqlite { messages: usize },
    SqlitePublishers { messages: usize },
    CommitEach { messages: usize },
    Skew { messages: usize },
    Crowd(Crowd),
    HttpRoute { messages: usize },
    HttpDirect { messages: usize },
    Kafka { who: OnKafka, messages: usize },
    Push { who: OnPush, messages: usize },
    RabbitMq { who: OnRabbitMq, messages: usize },
    Redis { who: OnRedis, messages: usize },
    RedisTls { is_bare: bool, messages: usize },
    Sqs { who: OnSqs, messages: usize },
    Postgres { who: OnPostgres, messages: usize },
}

/// Messages that were published first and cannot be handled during the trial.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Backlog {
    None,
    Delayed(usize),
    /// They share one key, whose first message waits for a retry.
    Blocked(usize),
}

impl Contender {
    /// Fills `file` with the messages to consume, if this contender reads them from one.
    pub fn load(&self, file: &Path) -> Result<()> {
        match *self {
            Self::Sqlite { messages, keyed, backlog } => {
                Runtime::new()?.block_on(ours::load(&ours::url(file), messages, keyed, backlog))
            }
            Self::Skew { messages } => {
                Runtime::new()?.block_on(ours::load(&ours::url(file), messages, false, Backlog::None))
            }
            Self::SqliteScheduling { side, messages } => {
                Runtime::new()?.block_on(side.load(&ours::url(file), messages))
            }
            Self::BareSqlite { messages } => bare::load(file, messages),
            Self::Push { who: OnPush::Unlimited | OnPush::Default, messages } => {
                Runtime::new()?.block_on(OnPush::load(file, messages))
            }
            _ => Ok(()),
        }
    }

    pub fn run(&self, file: &Path) -> Result<Sample> {
        match *self {
            Self::Memory { messages } => Runtime::new()?.block_on(ours::memory(messages)),
            Self::MemoryOnCores { cores, messages } => ours::memory_on_cores(cores, messages),
            Self::Idle { on, queues } => on.run(file, queues),
            Self::Channel { messages } => Runtime::new()?.block_on(bare::channel(messages)),
            Self::Sqlite { messages, keyed, .. } => {
                Runtime::new()?.block_on(ours::stored(&ours::url(file), messages, keyed))
            }
            Self::SqliteScheduling { side, messages } => Runtime::new()?.block_on(side.run(&ours::url(file), messages)),
            Self::MemoryScheduling { side, messages } => Runtime::new()?.block_on(side.in_memory(messages)),
            Self::BareSqlite { messages } => bare::lease_and_delete(file, messages),
            Self::SqlitePublishers { messages } => Runtime::new()?.block_on(ours::publish(file, messages)),
            Self::CommitEach { messages } => bare::commit_each(file, messages),
            Self::Skew { messages } => Runtime::new()?.block_on(ours::skew(file, messages)),
            Self::Crowd(crowd) => Runtime::new()?.block_on(crowd.run(file)),
            _ => {
                bail!("this contender needs a server, and no file")
            }
        }
    }
}
