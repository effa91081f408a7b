//! How queues and `once` reach a store.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::store::{Key, Store};
use brimful_broker::{Backend, Result};

use super::waiters::Waiters;
use super::{Once, with_timeout};
use crate::brokers::Broker;
use crate::pause::Followers;
use crate::queue::Queue;

/// A broker's store, if it has one, and the name that one queue or one `once` has in it.
#[derive(Clone, Debug)]
pub(crate) struct StoreHandle {
    waiters: Arc<Waiters>,
    pub followers: Arc<Followers>,
    #[cfg(feature = "schedules")]
    pub schedules: Option<Arc<dyn brimful_broker::schedules::ScheduleStore>>,
    pub name: Arc<str>,
}

impl StoreHandle {
    pub fn new(backend: &Arc<dyn Backend>) -> Self {
        Self {
            waiters: Arc::new(Waiters::new(backend.capabilities(), backend.clone().store())),
            followers: Arc::default(),
            #[cfg(feature = "schedules")]
            schedules: backend.clone().schedule_store(),
            name: Arc::default(),
        }
    }

    pub fn named(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    pub fn once(&self, kind: &'static str) -> Once {
        Once::new(self.waiters.clone(), kind, self.name.clone())
    }

    pub fn store(&self) -> brimful_broker::Result<&Arc<dyn Store>> {
        self.waiters.store()
    }

    pub fn key(&self, kind: &'static str, key: &str) -> Result<Key> {
        self.once(kind).key(key)
    }

    /// Tells for each key whether it has a result, with one call to the store.
    pub async fn have_results(&self, keys: &[Key]) -> Vec<Result<bool>> {
        match with_timeout(async { Ok(self.waiters.store()?.results(keys).await) }).await {
            Ok(results) => results.into_iter().map(|read| read.map(|result| result.is_some())).collect(),
            Err(error) => vec![Err(error); keys.len()],
        }
    }

    pub fn exists(&self) -> bool {
        self.waiters.store().is_ok()
    }

    pub fn poll_interval(&self) -> Option<Duration> {
        self.waiters.store().ok()?.poll_interval()
    }

    pub fn is_shared(&self) -> bool {
        self.exists() && self.waiters.is_durable
    }
}

impl Queue {
    /// Keeps this queue's [idempotency keys](Self::publish_once), [pauses](Self::pause) and [limits](crate::Limits) in
    /// another broker, in place of its own, and its schedules too if its own cannot. A store tells queues apart by their [names](Self::with_name_in_store) alone.
    #[must_use]
    pub fn with_store(mut self, store: &Broker) -> Self {
        self.store = store.store.named(&self.store.name);
        self
    }

    /// Sets this queue's name in its store, to tell it from a queue of the same name on another broker.
    #[must_use]
    pub fn with_name_in_store(mut self, name: impl AsRef<str>) -> Self {
        self.store.name = name.as_ref().into();
        self
    }

    /// Whether it has a store, without which it can have no idempotency keys and no pause.
    pub fn has_store(&self) -> bool {
        self.store.exists()
    }

    /// Whether it has a store that other processes can see, so that pauses and idempotency keys hold for them too.
    pub fn has_shared_store(&self) -> bool {
        self.store.is_shared()
    }
}
