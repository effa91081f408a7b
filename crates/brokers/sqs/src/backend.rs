//! The connected broker: its capabilities, the queues that it knows, subscribing and publishing.

use std::collections::HashMap;
use std::sync::Arc;

use brimful_broker::{
    Address, Backend, Capabilities, Error, Membership, Outgoing, Publisher, Result, Source, async_trait,
};
use parking_lot::Mutex;

use crate::clients::Clients;
use crate::name::is_fifo;
use crate::publish;
use crate::queue_pair::QueuePair;
use crate::source::SqsSource;

const OPTIONS: &[&str] = &["create", "dead_letter_queue", "unwrap"];
/// Past this many queues, those that are not in use are forgotten.
const MAX_KNOWN_QUEUES: usize = 1024;

/// A queue's name, whether to create it, and its dead-letter queue's name.
type PairKey = (Arc<str>, bool, Option<Arc<str>>);

/// Amazon SQS, in every region that a queue names.
pub struct Sqs {
    clients: Arc<Clients>,
    pairs: Mutex<HashMap<PairKey, Arc<QueuePair>>>,
}

impl Sqs {
    /// Takes the region, the credentials and the endpoint from the standard AWS settings. `rest` is the URL after
    /// `://`, and must be empty.
    pub async fn open(rest: &str) -> Result<Self> {
        if !rest.is_empty() {
            return Err(Error::settings(
                "nothing follows sqs://; give the queue's name, URL or ARN as its name, and set the region, credentials \
                 and endpoint the usual AWS way, as with AWS_REGION and AWS_ENDPOINT_URL",
            ));
        }
        Ok(Self { clients: Arc::new(Clients::from_environment().await), pairs: Mutex::default() })
    }

    /// Uses the emulator at `endpoint`, with dummy credentials, and reads no AWS settings. It is meant for tests.
    pub fn on_emulator(endpoint: &str) -> Self {
        Self { clients: Arc::new(Clients::on_emulator(endpoint)), pairs: Mutex::default() }
    }

    pub(crate) fn pair(&self, address: &Address) -> Result<Arc<QueuePair>> {
        let (creates, dead_letter_queue) = (address.options.is_on("create"), address.options.get("dead_letter_queue"));
        let key = (address.queue.clone(), creates, dead_letter_queue.cloned());
        let mut pairs = self.pairs.lock();
        if let Some(pair) = pairs.get(&key) {
            return Ok(pair.clone());
        }
        if pairs.len() >= MAX_KNOWN_QUEUES {
            pairs.retain(|_, pair| Arc::strong_count(pair) > 1);
        }
        let pair = Arc::new(QueuePair::new(
            self.clients.clone(),
            &address.queue,
            creates,
            dead_letter_queue.map(|name| &**name),
        )?);
        pairs.insert(key, pair.clone());
        Ok(pair)
    }
}

impl std::fmt::Debug for Sqs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("sqs://")
    }
}

#[async_trait]
impl Backend for Sqs {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new("aws_sqs");
        capabilities.name = "sqs://";
        capabilities.options = OPTIONS;
        capabilities.durable = true;
        capabilities.metadata = true;
        capabilities.samples_dead_letters = true;
        capabilities
    }

    fn queue_capabilities(&self, address: &Address) -> Capabilities {
        let (mut capabilities, is_fifo) = (self.capabilities(), is_fifo(&address.queue));
        capabilities.name = if is_fifo { "an SQS FIFO queue" } else { "a standard SQS queue" };
        capabilities.key_order = is_fifo;
        capabilities.always_ordered = is_fifo;
        capabilities
    }

    async fn subscribe(&self, address: &Address, membership: Membership) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(SqsSource::open(self.pair(address)?, address, &membership).await?))
    }
}

#[async_trait]
impl Publisher for Sqs {
    async fn publish(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>> {
        match async { self.pair(address)?.queue().await }.await {
            Ok(queue) => publish::publish(&queue, address, messages).await,
            Err(error) => vec![Err(error); messages.len()],
        }
    }
}
