//! Finds a queue's topic and its dead-letter topic, and creates them if the option `create` is on.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use brimful_broker::limits::MAX_BODY_BYTES;
use brimful_broker::{Address, Error, ErrorKind, Result};
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tokio::time::{Instant, sleep};

use crate::client::{Context, DropsInBackground, TIMEOUT, blocking, create};
use crate::cluster::Cluster;
use crate::errors::failed;

const MAX_NAME_BYTES: usize = 249;
/// Past this many topics, they are all looked up again.
const MAX_KNOWN: usize = 1024;
/// Kafka's default has no room for the largest body with its headers.
const MAX_RECORD_BYTES: usize = 2 * MAX_BODY_BYTES;
/// A dead letter also has its reason.
const MAX_DEAD_LETTER_BYTES: usize = 2 * MAX_RECORD_BYTES;
/// A dead letter that nobody has looked at must not expire.
const KEEP_FOR_EVER: (&str, &str) = ("retention.ms", "-1");
/// A new topic takes a moment to get its leaders.
const LEADER_POLL: Duration = Duration::from_millis(50);

pub(crate) struct Topics {
    cluster: Arc<Cluster>,
    known: Mutex<HashSet<String>>,
}

impl Topics {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, known: Mutex::default() }
    }

    /// The partitions of one of the address's topics. `None` if it has yet to be created.
    pub async fn find(&self, address: &Address, topic: &str) -> Result<Option<Vec<i32>>> {
        check_name(topic)?;
        let (cluster, name) = (self.cluster.clone(), topic.to_owned());
        let partitions = blocking(move || cluster.partitions(&name)).await?;
        if partitions.is_none() && !address.options.is_on("create") {
            let problem = format!("Kafka has no topic {topic:?}; create it, or set `create: true`");
            return Err(Error::new(ErrorKind::NotFound, problem));
        }
        Ok(partitions)
    }

    pub async fn ensure_queue(&self, address: &Address) -> Result<()> {
        let size = MAX_RECORD_BYTES.to_string();
        self.ensure(address, &address.queue, self.cluster.url.partitions, &[("max.message.bytes", &size)]).await
    }

    /// Gives the dead-letter topic's name, if the queue has one.
    pub async fn ensure_dead_letters(&self, address: &Address) -> Result<Option<String>> {
        let Some(topic) = dead_letter_topic(address)? else { return Ok(None) };
        let size = MAX_DEAD_LETTER_BYTES.to_string();
        let settings = [("max.message.bytes", &*size), ("cleanup.policy", "delete"), KEEP_FOR_EVER];
        self.ensure(address, &topic, 1, &settings).await?;
        Ok(Some(topic))
    }

    /// Has the next use look the topic up again.
    pub fn forget(&self, topic: &str) {
        self.known.lock().remove(topic);
    }

    async fn ensure(&self, address: &Address, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> Result<()> {
        if self.known.lock().contains(topic) {
            return Ok(());
        }
        if self.find(address, topic).await?.is_none() {
            let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(self.cluster.url.replication_factor));
            self.create(settings.iter().fold(new, |new, (name, value)| new.set(name, value))).await?;
            self.wait_for_leaders(topic).await?;
        }
        let mut known = self.known.lock();
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        known.insert(topic.to_owned());
        Ok(())
    }

    async fn create(&self, topic: NewTopic<'_>) -> Result<()> {
        let (admin, doing) = (self.admin()?, format!("create topic {:?}", topic.name));
        let created = admin.create_topics([&topic], &admin_options()).await.and_then(|mut all| match all.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => Err(KafkaError::AdminOp(code)),
            _ => Ok(()),
        });
        created.map_err(|error| match error {
            KafkaError::AdminOp(RDKafkaErrorCode::TopicAuthorizationFailed) => {
                Error::settings(format!("Kafka does not let this user {doing}; grant Create, or create it yourself"))
            }
            error => failed(&doing, error, admin.inner().context()),
        })
    }

    async fn wait_for_leaders(&self, topic: &str) -> Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let (cluster, topic) = (self.cluster.clone(), topic.to_owned());
            let answer = blocking(move || match cluster.partitions(&topic)? {
                Some(partitions) => cluster.ranges(&topic, &partitions).map(drop),
                None => Err(Error::unavailable(format!("Kafka has yet to list the new topic {topic:?}; try again"))),
            });
            match answer.await {
                Err(_) if Instant::now() < deadline => sleep(LEADER_POLL).await,
                answer => return answer,
            }
        }
    }

    /// `false` also if this user may not read the topic's settings.
    pub async fn is_compacted(&self, topic: &str) -> Result<bool> {
        let admin = self.admin()?;
        let described = admin.describe_configs([&ResourceSpecifier::Topic(topic)], &admin_options()).await;
        let doing = format!("describe topic {topic:?}");
        let described = described.map_err(|error| failed(&doing, error, admin.inner().context()))?;
        let mut policies = described.iter().flatten().filter_map(|it| it.get("cleanup.policy")?.value.as_deref());
        Ok(policies.any(|policy| policy.contains("compact")))
    }

    fn admin(&self) -> Result<DropsInBackground<AdminClient<Context>>> {
        create(&self.cluster.url, &[], Context::default()).map(DropsInBackground::new)
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

pub(crate) fn dead_letter_topic(address: &Address) -> Result<Option<String>> {
    match address.options.get("dead_letter_queue") {
        Some(name) if *name == address.queue => {
            Err(Error::settings(format!("queue {name:?} cannot be its own dead-letter queue")))
        }
        Some(name) => Ok(Some(name.to_string())),
        None => Ok(address.options.is_on("create").then(|| format!("{}-dlq", address.queue))),
    }
}

fn check_name(topic: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&topic.len()) && topic.bytes().all(is_allowed) && !matches!(topic, "." | "..") {
        return Ok(());
    }
    Err(Error::settings(format!(
        "{topic:?} cannot name a Kafka topic; use up to {MAX_NAME_BYTES} ASCII letters, digits, `.`, `_` and `-`"
    )))
}
