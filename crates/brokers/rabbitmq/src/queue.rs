//! One queue, with its dead-letter queue and its delay queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use brimful_broker::{Address, Error, ErrorKind, Result};
use bytes::Bytes;
use lapin::BasicProperties;
use tokio::time::Instant;

use crate::arguments::Arguments;
use crate::dead_letters::Scans;
use crate::delays::{Delays, SUFFIX_BYTES};
use crate::errors::no_queue;
use crate::publisher::Parcel;
use crate::server::Server;
use crate::url::MAX_NAME_BYTES;

pub(crate) const CREATE: &str = "create";
pub(crate) const DEAD_LETTER_QUEUE: &str = "dead_letter_queue";
pub(crate) const SINGLE_ACTIVE_CONSUMER: &str = "single_active_consumer";

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct QueueSettings {
    pub name: Arc<str>,
    pub creates: bool,
    pub has_single_active_consumer: bool,
    pub named_dead_letter_queue: Option<Arc<str>>,
}

impl QueueSettings {
    pub fn of(address: &Address) -> Self {
        Self {
            name: address.queue.clone(),
            creates: address.options.is_on(CREATE),
            has_single_active_consumer: address.options.is_on(SINGLE_ACTIVE_CONSUMER),
            named_dead_letter_queue: address.options.get(DEAD_LETTER_QUEUE).cloned(),
        }
    }
}

/// A message for the queue, and how long it waits first.
pub(crate) struct Delayed {
    pub properties: BasicProperties,
    pub body: Bytes,
    pub wait: Duration,
}

pub(crate) struct Queue {
    pub server: Arc<Server>,
    pub settings: QueueSettings,
    pub dead_letter_queue: String,
    pub delays: Delays,
    /// What this connection's consumers have not acknowledged. RabbitMQ's count of a queue leaves that out.
    pub unacknowledged: AtomicUsize,
    /// One reader of dead letters hides them from another, so they take turns.
    pub scanning: tokio::sync::Mutex<Scans>,
    is_created: AtomicBool,
}

impl Queue {
    pub fn new(server: Arc<Server>, settings: QueueSettings) -> Result<Self> {
        let (name, longest) = (&*settings.name, MAX_NAME_BYTES - SUFFIX_BYTES);
        let dead_letter_queue = settings.named_dead_letter_queue.as_deref().map_or(format!("{name}-dlq"), Into::into);
        if name.len() > longest {
            return Err(Error::settings(format!(
                "the name of a queue on RabbitMQ may be at most {longest} bytes long"
            )));
        }
        if !(1..=MAX_NAME_BYTES).contains(&dead_letter_queue.len()) || dead_letter_queue == name {
            let rule = format!("must name another queue, in 1 to {MAX_NAME_BYTES} bytes");
            return Err(Error::settings(format!("queue {name:?}: `dead_letter_queue` {rule}")));
        }
        let (delays, (unacknowledged, scanning, is_created)) = (Delays::new(name), Default::default());
        Ok(Self { server, settings, dead_letter_queue, delays, unacknowledged, scanning, is_created })
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// Fails if the queue is missing, unless `create` makes it.
    pub async fn ensure(&self) -> Result<()> {
        if !self.settings.creates {
            return self.server.depth(self.name()).await?.map(drop).ok_or_else(|| no_queue(self.name()));
        }
        for (name, is_single) in
            [(&*self.dead_letter_queue, false), (self.name(), self.settings.has_single_active_consumer)]
        {
            if self.server.depth(name).await?.is_none() {
                self.server.declare(name, true, Arguments::of_own_queue(is_single).table()).await?;
            }
        }
        self.is_created.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Fails if the settings name one that is missing, and that `create` will not make.
    pub async fn has_dead_letter_queue(&self) -> Result<bool> {
        let exists = self.server.depth(&self.dead_letter_queue).await?.is_some();
        if !exists && !self.settings.creates && self.settings.named_dead_letter_queue.is_some() {
            return Err(no_queue(&self.dead_letter_queue));
        }
        Ok(exists)
    }

    /// Publishes in order. Each message must leave `spare_bytes` of its header frame free.
    pub async fn send(&self, messages: Vec<Delayed>, spare_bytes: usize) -> Vec<Result<()>> {
        let began = Instant::now();
        let longest = messages.iter().map(|message| message.wait).max().unwrap_or_default();
        // A delay queue would confirm a message whose own queue is missing.
        if (!longest.is_zero() || (self.settings.creates && !self.is_created.load(Ordering::Relaxed)))
            && let Err(error) = self.ensure().await
        {
            return vec![Err(error); messages.len()];
        }
        let prepared = if longest.is_zero() { Ok(()) } else { self.delays.prepare(&self.server, longest).await };
        let waited = began.elapsed();
        let address = |Delayed { properties, body, wait }| match wait.saturating_sub(waited) {
            Duration::ZERO => Ok(Parcel::to_queue(self.name(), properties, body)),
            wait => prepared.clone().map(|()| self.delays.route(Delayed { properties, body, wait })),
        };
        let mut results = self.server.publisher.send(messages.into_iter().map(address).collect(), spare_bytes).await;
        for error in results.iter_mut().filter_map(|result| result.as_mut().err()) {
            if error.kind() == ErrorKind::NotFound {
                self.is_created.store(false, Ordering::Relaxed);
                self.delays.forget();
                *error = match self.settings.creates || !longest.is_zero() {
                    true => Error::unavailable(format!(
                        "queue {:?} or one of its delay queues was deleted; try again",
                        self.name()
                    )),
                    false => no_queue(self.name()),
                };
            }
        }
        results
    }

    pub async fn send_dead_letters(&self, letters: Vec<(BasicProperties, Bytes)>) -> Vec<Result<()>> {
        let address = |(properties, body)| Ok(Parcel::to_queue(&self.dead_letter_queue, properties, body));
        let results = self.server.publisher.send(letters.into_iter().map(address).collect(), 0).await;
        let mut errors = results.iter().filter_map(|result| result.as_ref().err());
        if self.settings.creates && errors.any(|error| error.kind() == ErrorKind::NotFound) {
            // If this fails too, the next try comes here again.
            let _ = self.ensure().await;
        }
        results
    }
}
