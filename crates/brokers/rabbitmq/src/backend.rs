//! The connected broker: its capabilities, the queues that it knows, subscribing and publishing.

use std::collections::HashMap;
use std::sync::Arc;

use brimful_broker::{Address, Backend, Capabilities, Membership, Outgoing, Publisher, Result, Source, async_trait};
use parking_lot::Mutex;

use crate::codec::{encode, new_id};
use crate::connection::Endpoint;
use crate::queue::{CREATE, DEAD_LETTER_QUEUE, Delayed, Queue, QueueSettings, SINGLE_ACTIVE_CONSUMER};
use crate::server::Server;
use crate::source::RabbitSource;
use crate::url::Url;

/// Past this many queues, those that are not in use are forgotten.
const MAX_KNOWN_QUEUES: usize = 1024;
/// A new message leaves this much of its header frame for what a delay or a dead letter adds.
const SPARE_HEADER_BYTES: usize = 32 * 1024;

/// One virtual host of a RabbitMQ server.
pub struct RabbitMq {
    server: Arc<Server>,
    queues: Mutex<HashMap<QueueSettings, Arc<Queue>>>,
}

impl RabbitMq {
    /// Connects. `rest` is the URL after `amqp://`, or with `has_tls` after `amqps://`.
    pub async fn open(has_tls: bool, rest: &str) -> Result<Self> {
        let server = Server::new(Endpoint::new(Url::parse(has_tls, rest)?)?);
        server.control.connection.get().await?;
        Ok(Self { server: Arc::new(server), queues: Mutex::default() })
    }

    pub(crate) fn queue(&self, address: &Address) -> Result<Arc<Queue>> {
        let (settings, mut queues) = (QueueSettings::of(address), self.queues.lock());
        if let Some(queue) = queues.get(&settings) {
            return Ok(queue.clone());
        }
        if queues.len() >= MAX_KNOWN_QUEUES {
            queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        }
        let queue = Arc::new(Queue::new(self.server.clone(), settings.clone())?);
        queues.insert(settings, queue.clone());
        Ok(queue)
    }
}

impl std::fmt::Debug for RabbitMq {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let url = &self.server.endpoint.url;
        write!(f, "{}://{url}", if url.has_tls { "amqps" } else { "amqp" })
    }
}

#[async_trait]
impl Backend for RabbitMq {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new("rabbitmq");
        capabilities.name = "RabbitMQ";
        capabilities.options = &[CREATE, DEAD_LETTER_QUEUE, SINGLE_ACTIVE_CONSUMER];
        capabilities.durable = true;
        capabilities.metadata = true;
        capabilities.key_order = true;
        capabilities.corrects_dead_letters = true;
        capabilities.samples_dead_letters = true;
        capabilities
    }

    fn queue_capabilities(&self, address: &Address) -> Capabilities {
        let mut capabilities = self.capabilities();
        // A publisher may be the one to create the queue, and cannot know what its consumers will ask for.
        if address.options.is_on(CREATE) && !address.options.is_on(SINGLE_ACTIVE_CONSUMER) {
            capabilities.name = "a RabbitMQ queue that is created without a single active consumer";
            capabilities.key_order = false;
        }
        capabilities
    }

    async fn subscribe(&self, address: &Address, membership: Membership) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(RabbitSource::open(self.queue(address)?, address, membership).await?))
    }
}

#[async_trait]
impl Publisher for RabbitMq {
    async fn publish(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>> {
        let queue = match self.queue(address) {
            Ok(queue) => queue,
            Err(error) => return vec![Err(error); messages.len()],
        };
        let prepare = |Outgoing { content, delay, .. }| {
            let id = new_id();
            (id.to_string(), Delayed { properties: encode(address, &content, id), body: content.body, wait: delay })
        };
        let (ids, messages): (Vec<_>, _) = messages.into_iter().map(prepare).unzip();
        let results = queue.send(messages, SPARE_HEADER_BYTES).await;
        results.into_iter().zip(ids).map(|(result, id)| result.map(|()| id)).collect()
    }
}
