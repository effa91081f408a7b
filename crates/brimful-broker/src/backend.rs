//! A connected broker: subscribing, publishing and inspecting.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::address::Address;
use crate::capabilities::Capabilities;
use crate::error::{Error, ErrorKind, Result};
use crate::inspect::{DeadLetterPage, Member, Selection, Stats};
use crate::message::Outgoing;
use crate::schedules::ScheduleStore;
use crate::scheduling::KeyTurns;
use crate::source::Source;
use crate::store::Store;
use crate::tables::Tables;
use crate::tracking::Tracker;

/// A connected broker. Its `Debug` form may be logged, so it must hold no secret.
#[async_trait]
pub trait Backend: Publisher + Inspector + Debug + Any {
    /// What this broker can do.
    fn capabilities(&self) -> Capabilities;

    /// What it can do for one queue. Override this if its queues differ.
    fn queue_capabilities(&self, _address: &Address) -> Capabilities {
        self.capabilities()
    }

    /// Joins the address's group, creating it if need be. Dropping the source leaves the group.
    async fn subscribe(&self, address: &Address, membership: Membership) -> Result<Arc<dyn Source>>;

    /// `None` if this broker cannot be a store.
    fn store(self: Arc<Self>) -> Option<Arc<dyn Store>> {
        None
    }

    /// `None` unless this broker has [`tracking`](Capabilities::tracking).
    fn tracker(self: Arc<Self>) -> Option<Arc<dyn Tracker>> {
        None
    }

    /// `None` if this broker cannot keep schedules. Those of its queues are then kept in their store.
    fn schedule_store(self: Arc<Self>) -> Option<Arc<dyn ScheduleStore>> {
        None
    }

    /// `None` unless this broker is a SQL database.
    fn tables(self: Arc<Self>) -> Option<Arc<dyn Tables>> {
        None
    }
}

/// The writing side of a broker.
#[async_trait]
pub trait Publisher: Send + Sync {
    /// Stores the messages in order, and gives an id or an error for each.
    async fn publish(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>>;
}

/// Depths, dead letters and groups. Every method but `queues` and `groups` concerns the address's own group.
///
/// The defaults suit a broker that has one group and no dead-letter queue.
#[async_trait]
pub trait Inspector: Send + Sync {
    /// The group's depths. For a group that does not exist yet, they show what waits for it.
    async fn stats(&self, address: &Address) -> Result<Stats>;

    /// Returns once nothing is ready, delayed or in flight. What is blocked or held counts as ready.
    async fn wait_idle(&self, address: &Address) -> Result<()>;

    /// The names of the queues, sorted, if the broker [lists them](Capabilities::lists_queues).
    async fn queues(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// At most `limit` dead letters, oldest first, following the cursor `after`.
    async fn dead_letters(&self, _address: &Address, _limit: usize, _after: Option<&str>) -> Result<DeadLetterPage> {
        Ok(DeadLetterPage::default())
    }

    /// The same as [`dead_letters`](Self::dead_letters), with the same cursors, for a caller that reads neither bodies nor
    /// headers. A broker that can leave those out should.
    async fn dead_reasons(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        self.dead_letters(address, limit, after).await
    }

    /// Queues dead letters again under their ids, with their attempts reset. Gives how many there were.
    async fn redrive(&self, _address: &Address, _which: Selection) -> Result<u64> {
        Ok(0)
    }

    /// Redrives one dead letter with `body` in place of its own, for this group alone. Gives `false` if there is none.
    async fn redrive_with_body(&self, address: &Address, _id: &str, _body: Bytes) -> Result<bool> {
        let remedy = "publish the corrected message, and delete the dead letter";
        let problem = format!("the broker of queue {:?} cannot change a dead letter's body; {remedy}", address.queue);
        Err(Error::new(ErrorKind::Unsupported, problem))
    }

    /// Deletes dead letters, and gives how many there were.
    async fn delete_dead_letters(&self, _address: &Address, _which: Selection) -> Result<u64> {
        Ok(0)
    }

    /// The names of the queue's groups, sorted.
    async fn groups(&self, address: &Address) -> Result<Vec<String>> {
        Ok(vec![address.group.to_string()])
    }

    /// Drops the group with its backlog and dead letters. Gives `false` if there is no such group.
    async fn remove_group(&self, address: &Address) -> Result<bool> {
        let queue = &address.queue;
        Err(Error::settings(format!(
            "queue {queue:?} has one group, which cannot be removed; delete the queue instead"
        )))
    }

    /// The group's members and their partitions, or `None` on a broker without partitions.
    async fn assignment(&self, _address: &Address) -> Result<Option<Vec<Member>>> {
        Ok(None)
    }
}

/// How a consumer takes part in its group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Membership {
    /// The consumer's name.
    pub name: String,
    /// How long a message stays with this consumer after a receive or an extension.
    pub lease: Duration,
    /// Where the group begins, if it is new.
    pub start: Start,
    /// Whether each key's messages must stay in order.
    ///
    /// With [`scheduling`](Capabilities::scheduling), order belongs to the group. While one member asks for it, the
    /// broker keeps it for all, warns in the log, and [says that they disagree](Stats::disagree_on_order). Or else it
    /// refuses the member that differs.
    pub ordered: bool,
    /// With `ordered`: a receive may bring this many of a key's oldest messages together, in order, if they are due. No
    /// more of the key are delivered until each has its verdict. The default is 1.
    pub per_key: usize,
    /// Set if keys are to take turns. Only a broker with [`scheduling`](Capabilities::scheduling) gets it.
    pub key_turns: Option<KeyTurns>,
    /// A handler runs only after its acknowledgement is applied, so the broker must refuse a stale acknowledgement.
    pub at_most_once: bool,
    /// How many attempts a message gets. The engine enforces this; a broker with a lower limit of its own may warn.
    pub attempts: u32,
    /// The longest that a handler may run. The engine enforces this too, and a broker may likewise warn.
    pub timeout: Duration,
    /// The most messages that the consumer's slots, batches and set prefetch hold. It is for a broker that must fix a
    /// prefetch of its own before the first receive.
    pub capacity: usize,
}

impl Membership {
    /// An unordered, at-least-once consumer that starts from the earliest message and has 12 attempts.
    pub fn new(name: impl Into<String>, lease: Duration) -> Self {
        Self {
            name: name.into(),
            lease,
            start: Start::Earliest,
            ordered: false,
            per_key: 1,
            key_turns: None,
            at_most_once: false,
            attempts: 12,
            timeout: Duration::from_secs(300),
            capacity: 64,
        }
    }
}

/// Where a group that does not exist yet begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With every message that the broker still stores.
    #[default]
    Earliest,
    /// With the next message published.
    Latest,
    /// After the entry that has this id, on a broker whose queues are logs.
    After(String),
}
