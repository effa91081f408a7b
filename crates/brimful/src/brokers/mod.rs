//! [`Broker`], and all that this crate knows about particular brokers. The engine uses only the contract.

mod bare_source;
pub(crate) mod connect;
pub(crate) mod options;
#[cfg(feature = "postgres")]
mod postgres;

use std::sync::Arc;

use brimful_broker::{Backend, Capabilities, Result};

use crate::once::Once;
use crate::once::store_handle::StoreHandle;
use crate::publish_batcher::PublishBatcher;
use crate::queue::Queue;

/// A connection to a broker, where messages wait. Clones share it.
#[derive(Clone, Debug)]
pub struct Broker {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) batcher: Arc<PublishBatcher>,
    pub(crate) store: StoreHandle,
}

impl Broker {
    /// Uses a broker of your own, which implements [the contract](crate::broker). [`connect`](crate::connect) gives
    /// the built-in ones.
    pub fn from_backend(backend: Arc<dyn Backend>) -> Self {
        let store = StoreHandle::new(&backend);
        Self { store, backend, batcher: Arc::default() }
    }

    /// The queue of this name, as the default group `brimful` sees it. It need not exist yet.
    pub fn queue(&self, name: impl AsRef<str>) -> Queue {
        Queue::new(self, name.as_ref())
    }

    /// The `once` of this name, whose keys are kept in this broker. Its calls fail unless the broker
    /// [can be a store](Self::can_be_store).
    pub fn once(&self, name: impl AsRef<str>) -> Once {
        self.store.named(name.as_ref()).once("once")
    }

    /// The names of the queues that this broker knows, sorted. Kafka, RabbitMQ, Redis and SQS give none.
    pub async fn queues(&self) -> Result<Vec<String>> {
        self.backend.queues().await
    }

    /// What this broker can do. One of its queues [may differ](Queue::capabilities).
    pub fn capabilities(&self) -> Capabilities {
        self.backend.capabilities()
    }

    /// Whether it can keep the records of `once`, idempotency keys and pauses.
    pub fn can_be_store(&self) -> bool {
        self.store.exists()
    }

    /// The broker as the contract sees it. Calls made on it skip this crate's checks.
    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }
}
