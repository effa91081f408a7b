//! `memory://`: topics, partitions and consumer groups inside one process. It reads only Tokio's clock, so it follows
//! paused time.

mod group;
mod intake;
mod line;
mod members;
mod source;
mod store;
mod topic;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::source::MemorySource;
use self::store::MemoryStore;
use self::topic::{Shape, Topic};
use super::contract::{Address, Backend, Claims, Inspector, Membership, Outgoing, Publisher, Source};
use super::embedded::Ids;
use super::store::Store;
use crate::{DeadLetterPage, Error, Member, Result, Selection, Stats};

const MAX_PARTITIONS: usize = 1024;

pub(super) struct Memory {
    shape: Arc<Shape>,
    topics: Mutex<BTreeMap<Arc<str>, Arc<Topic>>>,
    store: Arc<MemoryStore>,
}

impl Memory {
    /// `rest` is what follows `memory://`.
    pub fn open(rest: &str) -> Result<Self> {
        let ids = Ids::new(&Ids::random_prefix());
        let mut shape = Shape { partitions: 16, capacity: 1_000_000, ids, last_number: 0.into() };
        let (path, options) = rest.split_once('?').unwrap_or((rest, ""));
        if !path.is_empty() {
            return Err(Error::settings("memory:// takes no name or path; write memory:// or memory://?partitions=8"));
        }
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let (field, most) = match name {
                "partitions" => (&mut shape.partitions, MAX_PARTITIONS),
                "capacity" => (&mut shape.capacity, u32::MAX as usize),
                _ => return Err(Error::settings(format!("memory:// takes `partitions` and `capacity`, not {name:?}"))),
            };
            let number = value.parse().ok().filter(|number| (1..=most).contains(number));
            *field = number.ok_or_else(|| Error::settings(format!("`{name}` must be a number from 1 to {most}")))?;
        }
        Ok(Self { shape: Arc::new(shape), topics: Mutex::default(), store: Arc::default() })
    }

    fn topic(&self, address: &Address) -> Arc<Topic> {
        let mut topics = self.topics.lock();
        topics.entry(address.queue.clone()).or_insert_with(|| Arc::new(Topic::new(self.shape.clone()))).clone()
    }
}

impl std::fmt::Debug for Memory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "memory://?partitions={}&capacity={}", self.shape.partitions, self.shape.capacity)
    }
}

#[async_trait]
impl Backend for Memory {
    fn claims(&self) -> Claims {
        Claims::of_own_storage("memory://", false)
    }

    async fn subscribe(&self, address: &Address, membership: Membership) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(MemorySource::join(self.topic(address), address.group.clone(), membership)?))
    }

    fn store(self: Arc<Self>) -> Option<Arc<dyn Store>> {
        Some(self.store.clone())
    }
}

#[async_trait]
impl Publisher for Memory {
    async fn publish(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>> {
        // Nothing else here waits, and a loop of publishes would otherwise keep consumers off a shared thread.
        tokio::task::coop::consume_budget().await;
        self.topic(address).publish(messages).await
    }
}

#[async_trait]
impl Inspector for Memory {
    async fn queues(&self) -> Result<Vec<String>> {
        let topics = self.topics.lock();
        Ok(topics.iter().filter(|(_, topic)| topic.exists()).map(|(name, _)| name.to_string()).collect())
    }

    async fn stats(&self, address: &Address) -> Result<Stats> {
        Ok(self.topic(address).stats(&address.group))
    }

    async fn wait_idle(&self, address: &Address) -> Result<()> {
        self.topic(address).wait_idle(&address.group).await;
        Ok(())
    }

    async fn dead_letters(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        let after = self.shape.ids.cursor(after)?;
        let page =
            self.topic(address).change(&address.group, |group| group.dead_letters(&self.shape.ids, limit, after));
        Ok(page.unwrap_or_default())
    }

    async fn redrive(&self, address: &Address, which: Selection) -> Result<u64> {
        let redriven = self.topic(address).change(&address.group, |group| {
            let dead = group.take_dead(&self.shape.ids, &which);
            let count = dead.len() as u64;
            dead.into_iter().for_each(|message| group.add(message, self.shape.next_number(), Instant::now()));
            count
        });
        Ok(redriven.unwrap_or(0))
    }

    async fn delete_dead_letters(&self, address: &Address, which: Selection) -> Result<u64> {
        let deleted =
            self.topic(address).change(&address.group, |group| group.take_dead(&self.shape.ids, &which).len());
        Ok(deleted.unwrap_or(0) as u64)
    }

    async fn groups(&self, address: &Address) -> Result<Vec<String>> {
        Ok(self.topic(address).group_names())
    }

    async fn remove_group(&self, address: &Address) -> Result<bool> {
        Ok(self.topic(address).remove_group(&address.group))
    }

    async fn assignment(&self, address: &Address) -> Result<Option<Vec<Member>>> {
        let members = self.topic(address).change(&address.group, |group| {
            group.catch_up(Instant::now());
            group.members.assignment()
        });
        Ok(Some(members.unwrap_or_default()))
    }
}
