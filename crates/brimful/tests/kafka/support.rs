use std::time::Duration;

use brimful::{Consumer, Context, Message, Queue, Stats};
use brimful_testbed::{Kafka, eventually, in_time};
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Outlasts every test.
pub const LONG: Duration = Duration::from_secs(600);

/// A topic that another program made, and a group of the same name.
pub struct Topic {
    pub name: String,
}

impl Topic {
    pub async fn create(partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = Self { name: format!("test-{:x}", fastrand::u64(..)) };
        let new = NewTopic::new(&topic.name, partitions, TopicReplication::Fixed(1));
        let new = settings.iter().fold(new, |new, (name, value)| new.set(name, value));
        topic.admin().create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        topic.has_leaders(partitions).await;
        topic
    }

    pub async fn grow_to(&self, partitions: i32) {
        let new = NewPartitions::new(&self.name, partitions as usize);
        self.admin().create_partitions([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.has_leaders(partitions).await;
    }

    async fn has_leaders(&self, partitions: i32) {
        let admin = self.admin();
        let has_leader = |number| admin.inner().fetch_watermarks(&self.name, number, LONG).is_ok();
        // Only the first of these calls replaces metadata that is out of date.
        let all =
            async || admin.inner().fetch_metadata(Some(&self.name), LONG).is_ok() && (0..partitions).all(has_leader);
        eventually("the topic has leaders", all).await;
    }

    pub async fn queue(&self) -> Queue {
        self.queue_at(&Kafka::shared().url()).await
    }

    pub async fn queue_at(&self, url: &str) -> Queue {
        brimful::connect(url).await.unwrap().queue(&self.name).with_group(&self.name)
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", Kafka::shared().address());
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    fn outsider(&self) -> BaseConsumer {
        self.config().set("group.id", &self.name).set("enable.auto.commit", "false").create().unwrap()
    }

    pub fn first_partition_at(&self, offset: i64) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name, 0, Offset::Offset(offset)).unwrap();
        list
    }

    /// The first partition's offset, as Kafka's own tools would show it.
    pub fn committed(&self) -> Offset {
        self.outsider().committed_offsets(self.first_partition_at(0), LONG).unwrap().elements()[0].offset()
    }

    /// Sets the first partition's offset, which Kafka allows once the group has no members.
    pub async fn commit(&self, offset: i64, metadata: &str) {
        let (outsider, mut list) = (self.outsider(), TopicPartitionList::new());
        let mut first = list.add_partition(&self.name, 0);
        first.set_offset(Offset::Offset(offset)).unwrap();
        first.set_metadata(metadata);
        eventually("the commit is accepted", async || outsider.commit(&list, CommitMode::Sync).is_ok()).await;
    }
}

/// Publishes these numbers as bodies. A number's key is its remainder by `keys`.
pub async fn publish(queue: &Queue, numbers: impl IntoIterator<Item = u32>, keys: u32) {
    let messages = numbers.into_iter().map(|n| Message::new(n.to_string()).with_key((n % keys).to_string()));
    queue.publish_all(messages).await.into_iter().for_each(|id| drop(id.unwrap()));
}

pub async fn stats_become(queue: &Queue, holds: impl Fn(&Stats) -> bool) {
    eventually("the depths are as expected", async || holds(&queue.stats().await.unwrap())).await;
}

/// Waits for these counts of ready, delayed and in-flight messages, which come from the group's commits.
pub async fn depths_become(queue: &Queue, expected: [u64; 3]) {
    stats_become(queue, |stats| [stats.ready, stats.delayed, stats.in_flight] == expected.map(Some)).await;
}

/// What handlers and hooks have seen.
pub struct Log<T> {
    pub sender: UnboundedSender<T>,
    receiver: UnboundedReceiver<T>,
}

impl<T> Log<T> {
    pub fn new() -> Self {
        let (sender, receiver) = unbounded_channel();
        Self { sender, receiver }
    }

    pub async fn next(&mut self) -> T {
        in_time("the next entry of the log", self.receiver.recv()).await.unwrap()
    }

    pub async fn take(&mut self, count: usize) -> Vec<T> {
        let mut taken = Vec::new();
        while taken.len() < count {
            taken.push(self.next().await);
        }
        taken
    }

    pub fn rest(&mut self) -> Vec<T> {
        std::iter::from_fn(|| self.receiver.try_recv().ok()).collect()
    }
}

impl Log<u32> {
    /// A consumer that logs each number, and succeeds.
    pub fn consumer(&self, queue: &Queue) -> Consumer {
        self.consumer_stuck_on(queue, |_| false)
    }

    /// The same, except that the handlers of some numbers never return.
    pub fn consumer_stuck_on(&self, queue: &Queue, is_stuck: fn(u32) -> bool) -> Consumer {
        let log = self.sender.clone();
        queue.consumer().receive_max_backoff(Duration::from_millis(100)).fallback(move |number: u32, _: Context| {
            let _ = log.send(number);
            async move { if is_stuck(number) { std::future::pending().await } else { Ok(()) } }
        })
    }
}

impl Log<String> {
    pub fn watching(&self, consumer: Consumer) -> Consumer {
        let log = self.sender.clone();
        consumer.on_error(move |incident| drop(log.send(incident.reason().to_owned())))
    }

    pub async fn expect(&mut self, words: &str) {
        while !self.next().await.contains(words) {}
    }
}

pub fn sorted(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort_unstable();
    numbers
}
