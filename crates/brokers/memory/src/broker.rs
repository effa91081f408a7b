//! The broker: its queues by name, and the contract's calls on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use brimful_broker::schedules::ScheduleStore;
use brimful_broker::shared::ids::Ids;
use brimful_broker::store::Store;
use brimful_broker::tracking::Tracker;
use brimful_broker::{
    Address, Backend, Capabilities, DeadLetterPage, Inspector, Member, Membership, Outgoing, Publisher, Result,
    Selection, Source, Stats, async_trait,
};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::clock::Clock;
use crate::queue::{Queue, Shared};
use crate::source::MemorySource;
use crate::store::MemoryStore;
use crate::url::Url;

/// A broker inside this process. Its messages last until it is dropped.
pub struct Memory {
    pub(crate) shared: Arc<Shared>,
    queues: Mutex<BTreeMap<Arc<str>, Arc<Queue>>>,
    store: Arc<MemoryStore>,
}

impl Memory {
    /// Makes a new, empty broker. `rest` is what follows `memory://`.
    pub fn open(rest: &str) -> Result<Self> {
        let Url { partitions, capacity } = Url::parse(rest)?;
        let ids = Ids::new(&Ids::random_prefix());
        let shared = Shared { partitions, capacity, ids, last_number: 0.into(), clock: Clock::new() };
        Ok(Self { shared: Arc::new(shared), queues: Mutex::default(), store: Arc::default() })
    }

    pub(crate) fn queue(&self, address: &Address) -> Arc<Queue> {
        let mut queues = self.queues.lock();
        queues.entry(address.queue.clone()).or_insert_with(|| Arc::new(Queue::new(self.shared.clone()))).clone()
    }
}

impl std::fmt::Debug for Memory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "memory://?partitions={}&capacity={}", self.shared.partitions, self.shared.capacity)
    }
}

#[async_trait]
impl Backend for Memory {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::of_own_storage("memory", "memory://");
        (capabilities.durable, capabilities.scheduling, capabilities.tracking) = (false, true, true);
        capabilities
    }

    async fn subscribe(&self, address: &Address, membership: Membership) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(MemorySource::join(self.queue(address), address, membership)?))
    }

    fn store(self: Arc<Self>) -> Option<Arc<dyn Store>> {
        Some(self.store.clone())
    }

    fn tracker(self: Arc<Self>) -> Option<Arc<dyn Tracker>> {
        Some(self)
    }

    fn schedule_store(self: Arc<Self>) -> Option<Arc<dyn ScheduleStore>> {
        Some(self)
    }
}

#[async_trait]
impl Publisher for Memory {
    async fn publish(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>> {
        // A publish seldom has to wait. Yield now and then, or a loop of publishes would starve consumers on its thread.
        tokio::task::coop::consume_budget().await;
        self.queue(address).publish(messages).await.into_iter().map(|published| Ok(published?.id)).collect()
    }
}

#[async_trait]
impl Inspector for Memory {
    async fn queues(&self) -> Result<Vec<String>> {
        let queues = self.queues.lock();
        Ok(queues.iter().filter(|(_, queue)| queue.exists()).map(|(name, _)| name.to_string()).collect())
    }

    async fn stats(&self, address: &Address) -> Result<Stats> {
        Ok(self.queue(address).stats(&address.group))
    }

    async fn wait_idle(&self, address: &Address) -> Result<()> {
        self.queue(address).wait_idle(&address.group).await;
        Ok(())
    }

    async fn dead_letters(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        let after = self.shared.ids.cursor(after)?;
        let page =
            self.queue(address).change(&address.group, |group| group.dead_letters(&self.shared.ids, limit, after));
        Ok(page.unwrap_or_default())
    }

    async fn redrive(&self, address: &Address, which: Selection) -> Result<u64> {
        let redriven = self.queue(address).change(&address.group, |group| {
            let dead = group.take_dead(&self.shared.ids, &which);
            let count = dead.len() as u64;
            dead.into_iter().for_each(|message| group.add(message, self.shared.next_number(), Instant::now()));
            count
        });
        Ok(redriven.unwrap_or(0))
    }

    async fn redrive_with_body(&self, address: &Address, id: &str, body: Bytes) -> Result<bool> {
        let redriven = self.queue(address).change(&address.group, |group| {
            let mut message = group.take_dead(&self.shared.ids, &Selection::ids([id])).pop()?;
            message.content.body = body;
            group.add(message, self.shared.next_number(), Instant::now());
            Some(())
        });
        Ok(redriven.flatten().is_some())
    }

    async fn delete_dead_letters(&self, address: &Address, which: Selection) -> Result<u64> {
        let deleted =
            self.queue(address).change(&address.group, |group| group.take_dead(&self.shared.ids, &which).len());
        Ok(deleted.unwrap_or(0) as u64)
    }

    async fn groups(&self, address: &Address) -> Result<Vec<String>> {
        Ok(self.queue(address).group_names())
    }

    async fn remove_group(&self, address: &Address) -> Result<bool> {
        Ok(self.queue(address).remove_group(&address.group))
    }

    async fn assignment(&self, address: &Address) -> Result<Option<Vec<Member>>> {
        let members = self.queue(address).change(&address.group, |group| {
            group.advance_to(Instant::now());
            group.members.assignment()
        });
        Ok(Some(members.unwrap_or_default()))
    }
}
