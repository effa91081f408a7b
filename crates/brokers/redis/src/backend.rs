//! The connected broker: its capabilities, its shared connections, and subscribing.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use brimful_broker::schedules::ScheduleStore;
use brimful_broker::shared::wakeups::Listener;
use brimful_broker::store::Store;
use brimful_broker::tracking::Tracker;
use brimful_broker::{
    Address, Backend, Capabilities, Error, Membership, Outgoing, Priority, Publisher, Result, Source, Start,
    async_trait,
};
use parking_lot::Mutex;

use crate::broadcast::BroadcastSource;
use crate::connection::Connection;
use crate::queue::{Queue, STREAM_OPTIONS};
use crate::reader::Reader;
use crate::schedule::{Consumers, Schedule};
use crate::servers::Servers;
use crate::source::GroupSource;
use crate::url::{Kind, Url};
use crate::{bullmq, codec, publish};

/// In a cluster, each queue in use has a connection. Past this many, those that no consumer holds are closed.
const MAX_IDLE_CONNECTIONS: usize = 256;

/// A connected Redis or Valkey: one server, a primary that sentinels watch, or a cluster.
pub struct Redis {
    pub(crate) servers: Arc<Servers>,
    /// The connections for every call except reads. A cluster has one for each queue. Otherwise there is only one,
    /// under the empty name.
    connections: Mutex<HashMap<String, Arc<Connection>>>,
    pub(crate) broadcasts: Mutex<Vec<Weak<BroadcastSource>>>,
    /// The schedule of each consumer, with its queue's name.
    schedules: Mutex<Vec<(Arc<str>, Weak<Schedule>)>>,
    consumers: Consumers,
    pub(crate) listener: Listener,
}

impl Redis {
    /// Connects, and checks that the server is suitable. `rest` is the URL after `://`, and `tls` is for `rediss://`.
    pub async fn open(tls: bool, rest: &str) -> Result<Self> {
        let servers = Arc::new(Servers::new(Url::parse(tls, rest)?)?);
        let mut first = servers.connect("").await?;
        servers.check(&mut first).await?;
        let shared =
            (!servers.url.cluster).then(|| (String::new(), Arc::new(Connection::new(servers.clone(), Some(first)))));
        Ok(Self {
            connections: Mutex::new(shared.into_iter().collect()),
            servers,
            broadcasts: Mutex::default(),
            schedules: Mutex::default(),
            consumers: Consumers::default(),
            listener: Listener::default(),
        })
    }

    pub(crate) fn queue(&self, address: &Address) -> Arc<Queue> {
        Queue::new(self.servers.url.kind, self.servers.url.database, address)
    }

    pub(crate) fn connection(&self, queue: &str) -> Arc<Connection> {
        let (name, mut connections) = (if self.servers.url.cluster { queue } else { "" }, self.connections.lock());
        connections.get(name).cloned().unwrap_or_else(|| {
            if connections.len() >= MAX_IDLE_CONNECTIONS {
                connections.retain(|_, connection| Arc::strong_count(connection) > 1);
            }
            connections.entry(name.to_owned()).or_insert(Arc::new(Connection::new(self.servers.clone(), None))).clone()
        })
    }

    fn new_schedule(&self, address: &Address, lease: Duration) -> Arc<Schedule> {
        let schedule = Arc::new(Schedule::new(self.servers.url.idle_poll, lease, self.consumers.clone()));
        let mut all = self.schedules.lock();
        all.retain(|(_, known)| known.strong_count() > 0);
        all.push((address.queue.clone(), Arc::downgrade(&schedule)));
        schedule
    }

    /// Tells this connection's consumers that a message in the side keys is due after `wait`. Others find it by polling.
    pub(crate) fn expect_message(&self, address: &Address, wait: Duration) {
        let all = self.schedules.lock();
        let of_queue = all.iter().filter(|(queue, _)| *queue == address.queue).filter_map(|(_, it)| it.upgrade());
        of_queue.for_each(|schedule| schedule.run_within(wait));
    }
}

impl std::fmt::Debug for Redis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "redis://{}", self.servers.url.seeds[0])
    }
}

#[async_trait]
impl Backend for Redis {
    fn capabilities(&self) -> Capabilities {
        let is_stream = self.servers.url.kind == Kind::Stream;
        let mut capabilities = Capabilities::new("redis");
        capabilities.name = if is_stream { "redis://" } else { "redis://?type=list" };
        capabilities.options = if is_stream { STREAM_OPTIONS } else { &[] };
        capabilities.durable = true;
        capabilities.exact_depths = true;
        capabilities.corrects_dead_letters = true;
        capabilities.metadata = is_stream;
        capabilities.groups = is_stream;
        capabilities.starts_after_id = is_stream;
        capabilities.key_order = is_stream;
        capabilities.scheduling = is_stream;
        capabilities.tracking = is_stream;
        capabilities
    }

    fn queue_capabilities(&self, address: &Address) -> Capabilities {
        let mut capabilities = self.capabilities();
        // Order, subqueues and tracking belong to a group.
        if capabilities.groups && address.options.is_on("broadcast") {
            capabilities.name = "redis:// with `broadcast`";
            (capabilities.key_order, capabilities.scheduling, capabilities.tracking) = (false, false, false);
        }
        capabilities
    }

    async fn subscribe(&self, address: &Address, membership: Membership) -> Result<Arc<dyn Source>> {
        let start = match &membership.start {
            Start::Earliest => "0-0".to_owned(),
            Start::Latest => "$".to_owned(),
            Start::After(id) => (codec::parse_entry_id(id).map(|(ms, sequence)| format!("{ms}-{sequence}")))
                .ok_or_else(|| Error::settings(format!("{id:?} is no entry id; one looks like 1700000000000-0")))?,
            other => return Err(Error::settings(format!("Redis cannot start from {other:?}; choose another `start`"))),
        };
        self.refuse_bullmq(&address.queue).await?;
        let (servers, shared) = (self.servers.clone(), self.connection(&address.queue));
        let (queue, schedule) = (self.queue(address), self.new_schedule(address, membership.lease));
        if !queue.is_broadcast {
            return Ok(Arc::new(GroupSource::join(servers, shared, queue, schedule, membership, &start).await?));
        }
        let reader = Reader::new(servers, queue.clone());
        let source = Arc::new(BroadcastSource::open(reader, shared, queue, schedule, start).await?);
        let mut broadcasts = self.broadcasts.lock();
        broadcasts.retain(|known| known.strong_count() > 0);
        broadcasts.push(Arc::downgrade(&source));
        Ok(source)
    }

    fn store(self: Arc<Self>) -> Option<Arc<dyn Store>> {
        Some(self)
    }

    fn tracker(self: Arc<Self>) -> Option<Arc<dyn Tracker>> {
        if self.servers.url.kind == Kind::Stream { Some(self) } else { None }
    }

    fn schedule_store(self: Arc<Self>) -> Option<Arc<dyn ScheduleStore>> {
        Some(self)
    }
}

#[async_trait]
impl Publisher for Redis {
    async fn publish(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>> {
        if let Err(error) = bullmq::check_name(&address.queue) {
            return vec![Err(error); messages.len()];
        }
        let (queue, wait) = (self.queue(address), wait_for_script(&messages));
        let results = if queue.is_indexed() {
            let results = self.publish_tracked(&queue, &messages, false).await;
            results.into_iter().map(|published| Ok(published?.id)).collect()
        } else {
            publish::publish(&self.connection(&address.queue), &queue, messages).await
        };
        if let Some(wait) = wait {
            self.expect_message(address, wait);
        }
        results
    }
}

/// How soon a consumer must run its script for any of these messages, since a plain read would not bring it in time.
pub(crate) fn wait_for_script(messages: &[Outgoing]) -> Option<Duration> {
    let needs_script = |message: &&Outgoing| !message.delay.is_zero() || message.content.priority() == Priority::High;
    messages.iter().filter(needs_script).map(|message| message.delay).min()
}
