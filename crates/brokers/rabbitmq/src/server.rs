//! The connections that all queues share, and the calls that declare or count a queue.

use std::sync::Arc;

use brimful_broker::{ErrorKind, Result};
use lapin::Channel;
use lapin::options::QueueDeclareOptions;
use lapin::types::FieldTable;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::connection::{Connection, Endpoint, Reconnecting};
use crate::errors::inequivalence;
use crate::publisher::Publisher;

/// The most channels in use on one connection. It is under the lowest limits that hosts commonly set.
const MAX_CHANNELS: usize = 32;

pub(crate) struct Server {
    pub endpoint: Arc<Endpoint>,
    /// An alarm stops RabbitMQ reading from a connection that publishes, so nothing else shares that one.
    pub publisher: Publisher,
    pub control: Channels,
}

impl Server {
    pub fn new(endpoint: Endpoint) -> Self {
        let endpoint = Arc::new(endpoint);
        let channels = |name| Channels::new(Reconnecting::new(endpoint.clone(), name));
        Self { publisher: Publisher::new(channels("publisher")), control: channels("control"), endpoint }
    }

    /// How many messages are ready in the queue, or `None` if it does not exist.
    pub async fn depth(&self, queue: &str) -> Result<Option<u64>> {
        let options = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        let line = self.control.take().await?;
        match line.connection.call(line.channel.queue_declare(queue.into(), options, FieldTable::default())).await {
            Ok(queue) => {
                line.put_back();
                Ok(Some(queue.message_count().into()))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Declares a queue. If one exists and differs, it is left alone, and this gives RabbitMQ's words for the difference.
    pub async fn declare(&self, queue: &str, durable: bool, arguments: FieldTable) -> Result<Option<String>> {
        let options = QueueDeclareOptions { durable, ..QueueDeclareOptions::default() };
        let line = self.control.take().await?;
        let declare = async {
            match line.channel.queue_declare(queue.into(), options, arguments).await {
                Ok(_) => Ok(None),
                Err(error) => inequivalence(&error).map(|difference| Some(difference.to_owned())).ok_or(error),
            }
        };
        let difference = line.connection.call(declare).await?;
        line.put_back();
        Ok(difference)
    }
}

/// Lends channels, each to one caller at a time, since an error closes a channel with all its calls.
pub(crate) struct Channels {
    pub connection: Reconnecting,
    idle: Mutex<Vec<(Arc<Connection>, Channel)>>,
    turns: Semaphore,
}

/// A lent channel. Unless it is put back, it is closed.
pub(crate) struct Lent<'a> {
    pub connection: Arc<Connection>,
    pub channel: Channel,
    pool: &'a Channels,
    _turn: Option<tokio::sync::SemaphorePermit<'a>>,
}

impl Channels {
    fn new(connection: Reconnecting) -> Self {
        Self { connection, idle: Mutex::default(), turns: Semaphore::new(MAX_CHANNELS) }
    }

    pub async fn take(&self) -> Result<Lent<'_>> {
        let (turn, connection) = (self.turns.acquire().await.ok(), self.connection.get().await?);
        let is_usable =
            |(owner, channel): &(_, Channel)| Arc::ptr_eq(owner, &connection) && channel.status().connected();
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(is_usable);
        let channel = match idle {
            Some((_, channel)) => channel,
            None => connection.channel().await?,
        };
        Ok(Lent { connection, channel, pool: self, _turn: turn })
    }
}

impl Lent<'_> {
    pub fn put_back(self) {
        self.pool.idle.lock().push((self.connection, self.channel));
    }
}
