//! One member of a consumer group. A thread reads records and answers rebalances, and another commits, since a commit can
//! block for a whole rebalance. Neither waits for a handler, so no handler can cost the membership.

mod absence;
mod committer;
mod fetcher;
mod rebalance;
mod start;
pub(crate) mod state;

use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use brimful_broker::limits::CALL_TIMEOUT;
use brimful_broker::{Address, Error, Membership, Result};
use parking_lot::{Condvar, Mutex};
use rdkafka::consumer::{BaseConsumer, Consumer};
use tokio::sync::Notify;

use self::fetcher::Fetcher;
use self::rebalance::GroupContext;
use self::state::State;
use crate::client::create;
use crate::cluster::Cluster;
use crate::errors::failed;

/// Kafka's default bounds for a session timeout.
const SHORTEST_SESSION: Duration = Duration::from_secs(6);
const LONGEST_SESSION: Duration = Duration::from_secs(30 * 60);
/// The most that librdkafka takes for `max.poll.interval.ms`.
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(24 * 3600);

const SETTINGS: [(&str, &str); 10] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // librdkafka would otherwise move on without a word.
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("enable.partition.eof", "true"),
    // A rebalance waits until each member's heartbeat has told it, and no member can commit meanwhile.
    ("heartbeat.interval.ms", "500"),
    // This holds for each partition, as each has a queue of its own.
    ("queued.max.messages.kbytes", "2048"),
    // A partition whose queue was full is fetched again only after both of these.
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "100"),
];

type GroupConsumer = BaseConsumer<GroupContext>;

/// What the source and the two threads share.
pub(crate) struct Member {
    pub address: Address,
    pub membership: Membership,
    pub session: Duration,
    pub state: Mutex<State>,
    /// Wakes whatever awaits a change of the state.
    pub changed: Notify,
    /// Tells the engine to ask which of its leases it has lost.
    pub leases_lost: Notify,
    cluster: Arc<Cluster>,
    commit_wanted: Condvar,
    fetcher: OnceLock<Thread>,
}

impl Member {
    /// Blocks while it reads the group's offsets. The threads run until [`leave`](Self::leave).
    pub fn join(cluster: Arc<Cluster>, address: Address, membership: Membership) -> Result<Arc<Self>> {
        let session = membership.lease.clamp(SHORTEST_SESSION, LONGEST_SESSION);
        let (state, changed, leases_lost, commit_wanted, fetcher) = Default::default();
        let member = Arc::new(Self {
            address,
            membership,
            session,
            state,
            changed,
            leases_lost,
            cluster,
            commit_wanted,
            fetcher,
        });
        // This is also how long the group waits for us in a rebalance.
        let poll_interval = (member.longest_handover() + session).min(LONGEST_POLL_INTERVAL).as_millis().to_string();
        let own = [
            ("group.id", &*member.address.group),
            ("client.id", &member.membership.name),
            ("session.timeout.ms", &session.as_millis().to_string()),
            ("max.poll.interval.ms", &poll_interval),
        ];
        let settings = [&SETTINGS[..], &own].concat();
        let consumer: GroupConsumer = create(&member.cluster.url, &settings, GroupContext::default())?;
        let first_offsets = start::first_offsets(&member, &consumer)?;
        member.subscribe(&consumer)?;
        let shared = member.clone();
        let run = move || Fetcher::new(shared, consumer, first_offsets).run();
        let thread = thread::Builder::new().name("kafka-fetch".to_owned()).spawn(run).map_err(no_thread)?;
        member.fetcher.get_or_init(|| thread.thread().clone());
        Ok(member)
    }

    fn subscribe(&self, consumer: &GroupConsumer) -> Result<()> {
        consumer.subscribe(&[&self.address.queue]).map_err(|error| self.failed("subscribe to", error, consumer))
    }

    /// The wait for handlers, the rest of their last leases, and the last commit.
    fn longest_handover(&self) -> Duration {
        self.cluster.url.rebalance_wait + self.membership.lease + CALL_TIMEOUT
    }

    fn failed(&self, doing: &str, error: rdkafka::error::KafkaError, consumer: &GroupConsumer) -> Error {
        let Address { queue, group, .. } = &self.address;
        failed(&format!("{doing} topic {queue:?} for group {group:?}"), error, &consumer.context().base)
    }

    /// Has the next receive fail with this error, which is how the engine's log and error hook learn of it.
    fn report(&self, error: Error) {
        self.state.lock().report(error);
        self.changed.notify_waiters();
    }

    pub fn wake_fetcher(&self) {
        if let Some(thread) = self.fetcher.get() {
            thread.unpark();
        }
    }

    pub fn commit_soon(&self, state: &mut State) {
        state.wants_commit = true;
        self.commit_wanted.notify_one();
    }

    /// Has the threads commit, leave the group and end.
    pub fn leave(&self) {
        let mut state = self.state.lock();
        state.begin_to_leave();
        self.commit_soon(&mut state);
        self.wake_fetcher();
    }
}

fn no_thread(error: std::io::Error) -> Error {
    Error::unavailable(format!("cannot start a thread for Kafka: {error}; raise the limit on threads"))
}
