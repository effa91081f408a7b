//! The thread that reads records and the group's events.
//!
//! Each partition has its own queue in librdkafka, which stops fetching when that is full. So a partition is paused by not
//! reading it, and we keep no paused state there that could discard records or outlast a rebalance.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use brimful_broker::limits::CALL_TIMEOUT;
use brimful_broker::{Error, ErrorKind, Result};
use rdkafka::consumer::Consumer;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset};

use super::absence::Absence;
use super::rebalance::GroupContext;
use super::{GroupConsumer, Member, committer, no_thread};
use crate::dead_letters::REMOVED;
use crate::errors::is_about_connection;
use crate::partition::Message;
use crate::record::{GROUP, Record};

/// The longest sleep. New records, events and room end it sooner.
const TICK: Duration = Duration::from_millis(100);
/// The most records that are added under one lock.
const CHUNK: usize = 512;
/// A poll gives `None` both for an empty queue and for an event that it has handled, so one more is tried.
const EMPTY_POLLS: usize = 2;

pub(super) struct Fetcher {
    pub member: Arc<Member>,
    pub queues: BTreeMap<i32, PartitionQueue<GroupContext>>,
    pub consumer: Arc<GroupConsumer>,
    pub first_offsets: BTreeMap<i32, i64>,
    /// It has left the group, and joins again once its partitions are handed over and any absence has ended.
    is_rejoining: bool,
    absence: Absence,
}

impl Fetcher {
    /// Call this on the thread that will run it.
    pub fn new(member: Arc<Member>, mut consumer: GroupConsumer, first_offsets: BTreeMap<i32, i64>) -> Self {
        let thread = thread::current();
        consumer.set_nonempty_callback(move || thread.unpark());
        let (queues, is_rejoining, absence) = Default::default();
        Self { member, queues, consumer: Arc::new(consumer), first_offsets, is_rejoining, absence }
    }

    pub fn run(mut self) {
        let (member, consumer) = (self.member.clone(), self.consumer.clone());
        let _ending = Ending(&member);
        thread::scope(|scope| {
            let _stopping = Stopping(&member);
            let committer = thread::Builder::new().name("kafka-commit".to_owned());
            match committer.spawn_scoped(scope, || committer::run(&member, &consumer)) {
                Ok(committer) => {
                    while !self.is_done() && !committer.is_finished() {
                        self.step();
                    }
                }
                Err(error) => member.report(no_thread(error)),
            }
        });
        self.stop_rebalancing();
        // Dropping the last of these leaves the group.
        drop((self, consumer));
    }

    fn is_done(&self) -> bool {
        let state = self.member.state.lock();
        state.leaving_since.is_some_and(|since| state.is_stored() || since.elapsed() >= CALL_TIMEOUT)
    }

    fn step(&mut self) {
        for _ in 0..EMPTY_POLLS {
            while let Some(event) = self.consumer.poll(Duration::ZERO).map(|event| event.map(drop)) {
                match event {
                    Ok(()) => self.rejoin("a record arrived outside its partition's queue"),
                    Err(error) => self.on_error(error),
                }
            }
        }
        let now = Instant::now();
        self.leave_if_idle(now);
        if !self.rebalance() && self.is_rejoining && self.queues.is_empty() && !self.absence.lasts(now) {
            self.is_rejoining = self.member.subscribe(&self.consumer).map_err(|it| self.member.report(it)).is_err();
        }
        let readable: Vec<_> = self.member.state.lock().readable().filter(|_| !self.is_rejoining).collect();
        let mut has_read = false;
        for (number, (count, bytes)) in readable {
            has_read |= self.read(number, count.min(CHUNK), bytes);
        }
        if !has_read {
            thread::park_timeout(TICK);
        }
    }

    fn leave_if_idle(&mut self, now: Instant) {
        let is_idle = self.member.state.lock().is_idle();
        if self.absence.observe(is_idle, self.member.session, now) && !self.is_rejoining && !self.queues.is_empty() {
            let news =
                "this server is paused or has no worker, so it leaves its partitions to the others until that ends";
            tracing::info!(queue = &*self.member.address.queue, "{news}");
            self.absence.begin(now);
            self.is_rejoining = true;
            self.consumer.unsubscribe();
        }
    }

    /// This must precede the assignment, or the first records would go to the common queue.
    pub fn split_queue(&mut self, number: i32) -> Result<()> {
        let topic = &*self.member.address.queue;
        // Dropping a queue removes its partition's callback, so an old one must go first.
        self.queues.remove(&number);
        let missing = || Error::unavailable(format!("the Kafka client has no partition {number} of topic {topic:?}"));
        let (mut queue, thread) =
            (self.consumer.split_partition_queue(topic, number).ok_or_else(missing)?, thread::current());
        queue.set_nonempty_callback(move || thread.unpark());
        self.queues.insert(number, queue);
        Ok(())
    }

    /// Gives whether there was anything to read.
    fn read(&mut self, number: i32, count: usize, mut bytes: usize) -> bool {
        let Some(queue) = self.queues.get(&number) else { return false };
        let (mut read, mut event) = (Vec::new(), None);
        while read.len() < count && bytes > 0 && event.is_none() {
            match queue.poll(Duration::ZERO) {
                None => break,
                Some(Err(error)) => event = Some(error),
                Some(Ok(record)) => {
                    let message = self.message_of(&record);
                    bytes = bytes.saturating_sub(message.as_ref().map_or(0, |message| message.memory()));
                    read.push((record.offset(), message));
                }
            }
        }
        if read.is_empty() && event.is_none() {
            return false;
        }
        // A transaction's marker takes an offset and is never delivered, so at the end only the position tells of it.
        let end =
            event.take_if(|event| matches!(event, KafkaError::PartitionEOF(_))).and_then(|_| self.position(number));
        if let Some(owned) = self.member.state.lock().owned.get_mut(&number) {
            for (offset, message) in read {
                match message {
                    // The client may fetch again what it has given us, after a change of leader.
                    _ if offset < owned.partition.next_offset() => {}
                    Some(message) => owned.partition.add(message),
                    None => owned.partition.pass(offset + 1),
                }
            }
            end.into_iter().for_each(|end| owned.partition.pass(end));
        }
        self.member.changed.notify_waiters();
        if let Some(error) = event {
            let truncated_at = self.consumer.context().truncated_at.lock().take();
            truncated_at.into_iter().for_each(|end| self.rewind(number, end));
            self.on_error(error);
        }
        true
    }

    /// The partition may already have grown past our offset again, so taking it over would notice nothing.
    fn rewind(&self, number: i32, end: i64) {
        let (queue, mut state) = (&*self.member.address.queue, self.member.state.lock());
        state.owned.entry(number).and_modify(|owned| owned.partition.truncate(end));
        let problem = format!(
            "Kafka dropped the records of partition {number} of topic {queue:?} from offset {end} on, so it is read again \
             from there; turn `unclean.leader.election.enable` off"
        );
        tracing::error!(queue, partition = number, "{problem}");
        state.report(Error::new(ErrorKind::NotFound, problem));
    }

    /// `None` for a record of ours that is not for this group.
    fn message_of(&self, read: &BorrowedMessage<'_>) -> Option<Arc<Message>> {
        let (address, record) = (&self.member.address, Record::read(read));
        let is_for_another = record.is_marked_for(&address.queue) && record.header(GROUP) != Some(&address.group);
        if (is_for_another || record.header(REMOVED).is_some()) && !record.is_newer_format() {
            return None;
        }
        let order_key = self.member.membership.ordered.then(|| record.key_text()).flatten();
        Some(Arc::new(Message { offset: read.offset(), timestamp: read.timestamp().to_millis(), record, order_key }))
    }

    fn position(&self, number: i32) -> Option<i64> {
        match self.consumer.position().ok()?.find_partition(&self.member.address.queue, number)?.offset() {
            Offset::Offset(offset) => Some(offset),
            _ => None,
        }
    }

    fn on_error(&mut self, error: KafkaError) {
        match error.rdkafka_error_code() {
            _ if matches!(error, KafkaError::PartitionEOF(_)) => {}
            Some(RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::OffsetOutOfRange) => {
                self.rejoin("a partition no longer has the next offset");
            }
            Some(RDKafkaErrorCode::AllBrokersDown) => {
                self.member.state.lock().failure = Some(self.member.failed("serve", error, &self.consumer));
                self.member.changed.notify_waiters();
            }
            // The client connects again by itself, and the cluster's other brokers may be well.
            Some(code) if is_about_connection(code) => {}
            _ => self.member.report(self.member.failed("read", error, &self.consumer)),
        }
    }

    /// Starts again from the commits. Taking a partition over is the one place that compares them with what Kafka holds.
    fn rejoin(&mut self, why: &str) {
        if !std::mem::replace(&mut self.is_rejoining, true) {
            tracing::warn!(queue = &*self.member.address.queue, "{why}; joining the group again");
            self.consumer.unsubscribe();
        }
    }
}

/// Stops the committer when dropped, also in a panic.
struct Stopping<'a>(&'a Member);

impl Drop for Stopping<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_stopped = true;
        self.0.commit_soon(&mut state);
        self.0.changed.notify_waiters();
    }
}

/// Announces the thread's end when dropped, also in a panic.
struct Ending<'a>(&'a Member);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.owned.clear();
        state.has_left = true;
        state.failure = Some(Error::unavailable("this consumer has left its Kafka group; start it again"));
        self.0.changed.notify_waiters();
    }
}
