//! The contract, and the brokers that keep it.

#[cfg(any(feature = "postgres", feature = "redis", feature = "sqlite"))]
mod bells;
mod claims;
pub mod contract;
#[cfg(any(feature = "memory", feature = "postgres", feature = "sqlite"))]
mod embedded;
#[cfg(feature = "memory")]
mod memory;
pub mod polling;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "sqs")]
mod sqs;
pub mod store;
pub mod tables;

use std::sync::Arc;

use self::contract::Backend;
use crate::gather::Gatherer;
use crate::once::Records;
use crate::{Error, Once, Queue, Result};

const FEATURES: [&str; 5] = ["memory", "postgres", "redis", "sqlite", "sqs"];
/// The URL schemes of this build.
const SCHEMES: &[&str] = &[
    #[cfg(feature = "sqlite")]
    "sqlite://",
    #[cfg(feature = "memory")]
    "memory://",
    #[cfg(feature = "redis")]
    "redis://",
    #[cfg(feature = "redis")]
    "rediss://",
    #[cfg(feature = "sqs")]
    "sqs://",
    #[cfg(feature = "postgres")]
    "postgres://",
];

/// Connects to the broker that `url` names.
///
/// | URL | Broker |
/// |---|---|
/// | `sqlite://shop.db`, `sqlite:///var/lib/shop.db` | A durable file, created if missing. Processes on one machine may share it. |
/// | `memory://`, `memory://?partitions=8&capacity=1000` | In this process alone. Each call makes a new, empty broker. |
/// | `redis://host:6379`, `rediss://host?ca_file=ca.pem`, `…?cluster=true`, `…?sentinel=NAME` | Redis or Valkey Streams, with the feature `redis`. |
/// | `redis://host:6379?type=list` | Redis or Valkey lists. |
/// | `sqs://` | Amazon SQS, with the feature `sqs`. The region, credentials and endpoint come from the standard AWS settings. |
/// | `postgres://user:password@host/database?sslmode=verify-full` | PostgreSQL, with the feature `postgres`. |
pub async fn connect(url: &str) -> Result<Broker> {
    // The rest of a URL can hold a password, so errors here repeat only the scheme.
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    match (scheme.to_ascii_lowercase().as_str(), rest) {
        #[cfg(feature = "sqlite")]
        ("sqlite", rest) => Ok(broker_over(Arc::new(sqlite::Sqlite::open(rest).await?))),
        #[cfg(feature = "memory")]
        ("memory", rest) => Ok(broker_over(Arc::new(memory::Memory::open(rest)?))),
        #[cfg(feature = "redis")]
        (scheme @ ("redis" | "rediss"), rest) => {
            Ok(broker_over(Arc::new(redis::Redis::open(scheme == "rediss", rest).await?)))
        }
        #[cfg(feature = "sqs")]
        ("sqs", rest) => Ok(broker_over(Arc::new(sqs::Sqs::open(rest).await?))),
        #[cfg(feature = "postgres")]
        ("postgres" | "postgresql", rest) => Ok(broker_over(Arc::new(postgres::Postgres::open(rest).await?))),
        ("", _) => Err(Error::settings(format!("a broker's URL must start with one of {}", SCHEMES.join(", ")))),
        (scheme, _)
            if let Some(feature) = FEATURES.into_iter().find(|feature| scheme.starts_with(feature))
                && !SCHEMES.iter().any(|built| built.starts_with(feature)) =>
        {
            Err(Error::settings(format!("this build has no {scheme}:// broker; enable Brimful's feature `{feature}`")))
        }
        (scheme, _) => {
            Err(Error::settings(format!("this build has no {scheme}:// broker; use one of {}", SCHEMES.join(", "))))
        }
    }
}

/// A connection to the place where messages wait. Clones share it.
#[derive(Clone, Debug)]
pub struct Broker {
    backend: Arc<dyn Backend>,
    gatherer: Arc<Gatherer>,
    pub(crate) records: Records,
}

impl Broker {
    /// The queue of this name, as the default group `brimful` sees it. It need not exist yet.
    pub fn queue(&self, name: impl AsRef<str>) -> Queue {
        Queue::new(self.backend.clone(), self.gatherer.clone(), &self.records, name.as_ref())
    }

    /// The `once` of this name, whose keys are kept in this broker. On a broker that can keep none, its calls fail.
    pub fn once(&self, name: impl AsRef<str>) -> Once {
        self.records.named(name.as_ref()).once("once")
    }

    /// The names of the queues that this broker knows, sorted. Redis and SQS give none.
    pub async fn queues(&self) -> Result<Vec<String>> {
        self.backend.queues().await
    }
}

/// Puts the public API over any backend.
pub fn broker_over(backend: Arc<dyn Backend>) -> Broker {
    broker_over_store(backend.clone(), backend.store())
}

/// Like [`broker_over`], with another store in place of the backend's own.
pub fn broker_over_store(backend: Arc<dyn Backend>, store: Option<Arc<dyn store::Store>>) -> Broker {
    Broker { records: Records::new(backend.claims(), store), backend, gatherer: Arc::default() }
}

/// The backend beneath a broker.
pub fn backend_of(broker: &Broker) -> Arc<dyn Backend> {
    broker.backend.clone()
}

/// SQS at this endpoint with dummy keys, whatever the environment says.
#[cfg(feature = "sqs")]
pub fn sqs_emulator(endpoint: &str) -> Broker {
    broker_over(Arc::new(sqs::Sqs::on_emulator(endpoint)))
}
