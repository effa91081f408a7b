//! The connected cluster: its capabilities, subscribing and publishing.

use std::collections::HashMap;
use std::sync::Arc;

use brimful_broker::{
    Address, Backend, Capabilities, Error, ErrorKind, Membership, Outgoing, Publisher, Result, Source, async_trait,
};
use parking_lot::Mutex;

use crate::client::blocking;
use crate::cluster::Cluster;
use crate::dead_letters::{DeadLetters, Index};
use crate::member::Member;
use crate::producer::Producer;
use crate::record::{Record, id_at};
use crate::source::KafkaSource;
use crate::topics::{Topics, dead_letter_topic};
use crate::url::Url;

const OPTIONS: &[&str] = &["create", "dead_letter_queue"];
/// Past this many indexes of dead letters, those that are not in use are dropped.
const MAX_INDEXES: usize = 64;
const NO_DELAYS: &str = "Kafka cannot delay a message; publish it when it is due, or use another broker for this queue";

/// A topic, a group, and their dead-letter topic.
type IndexKey = (Arc<str>, Arc<str>, String);

/// A Kafka cluster.
pub struct Kafka {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) topics: Topics,
    pub(crate) producer: Arc<Producer>,
    indexes: Mutex<HashMap<IndexKey, Arc<tokio::sync::Mutex<Index>>>>,
}

impl Kafka {
    /// Connects. `rest` is the URL after `://`.
    pub async fn open(rest: &str) -> Result<Self> {
        let url = Url::parse(rest)?;
        let cluster = Arc::new(blocking(|| Cluster::connect(url)).await?);
        let (topics, producer) = (Topics::new(cluster.clone()), Arc::new(Producer::new(cluster.clone())));
        Ok(Self { cluster, topics, producer, indexes: Mutex::default() })
    }

    /// `None` if the queue has no dead-letter topic, or that has yet to be created.
    pub(crate) async fn open_dead_letters(&self, address: &Address) -> Result<Option<DeadLetters>> {
        let Some(topic) = dead_letter_topic(address)? else { return Ok(None) };
        if self.topics.find(address, &topic).await?.is_none() {
            return Ok(None);
        }
        DeadLetters::open(self.index(address, topic)?).await.map(Some)
    }

    fn index(&self, address: &Address, topic: String) -> Result<Arc<tokio::sync::Mutex<Index>>> {
        let (key, mut indexes) = ((address.queue.clone(), address.group.clone(), topic.clone()), self.indexes.lock());
        if let Some(index) = indexes.get(&key) {
            return Ok(index.clone());
        }
        if indexes.len() >= MAX_INDEXES {
            indexes.retain(|_, index| Arc::strong_count(index) > 1);
        }
        let index = Index::new(self.cluster.clone(), address, topic)?;
        Ok(indexes.entry(key).or_insert(Arc::new(index.into())).clone())
    }
}

impl std::fmt::Debug for Kafka {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "kafka://{}", self.cluster.url.hosts)
    }
}

#[async_trait]
impl Backend for Kafka {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new("kafka");
        capabilities.name = "kafka://";
        capabilities.options = OPTIONS;
        capabilities.durable = true;
        capabilities.metadata = true;
        capabilities.groups = true;
        capabilities.key_order = true;
        capabilities.corrects_dead_letters = true;
        capabilities
    }

    async fn subscribe(&self, address: &Address, membership: Membership) -> Result<Arc<dyn Source>> {
        self.topics.ensure_queue(address).await?;
        let dead_letter_topic = self.topics.ensure_dead_letters(address).await?;
        let (cluster, producer, address) = (self.cluster.clone(), self.producer.clone(), address.clone());
        // The source is made with the member, so that it leaves the group even if this future is dropped.
        let join =
            || Ok(KafkaSource { member: Member::join(cluster, address, membership)?, producer, dead_letter_topic });
        Ok(Arc::new(blocking(join).await?))
    }
}

#[async_trait]
impl Publisher for Kafka {
    async fn publish(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>> {
        if let Err(error) = self.topics.ensure_queue(address).await {
            return vec![Err(error); messages.len()];
        }
        let mut results = vec![Err(Error::new(ErrorKind::InvalidMessage, NO_DELAYS)); messages.len()];
        let due = messages.into_iter().enumerate().filter(|(_, message)| message.delay.is_zero());
        let (indexes, records): (Vec<_>, Vec<_>) =
            due.map(|(index, message)| (index, (None, Record::from_content(message.content, address)))).unzip();
        let sent = self.producer.send(&address.queue, &records).await;
        // The topic may have been deleted, which the client often reports only as a timeout.
        if sent.iter().any(|sent| sent.as_ref().is_err_and(|it| it.is_temporary() || it.kind() == ErrorKind::NotFound))
        {
            self.topics.forget(&address.queue);
        }
        for (index, sent) in indexes.into_iter().zip(sent) {
            results[index] = sent.map(|(partition, offset)| id_at(&address.queue, partition, offset).into());
        }
        results
    }
}
