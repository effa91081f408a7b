//! One connection's life as a consumer. When it ends, RabbitMQ takes back all that it holds, and every receipt is stale.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brimful_broker::{CancellationToken, Error, Receipt, ReceiveRequest, Result};
use futures_util::StreamExt;
use lapin::options::{BasicCancelOptions, BasicConsumeOptions, BasicGetOptions, BasicQosOptions};
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Consumer};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::Member;
use super::credit::{Credit, Need};
use super::inbox::{Counted, Inbox};
use super::tags::Tags;
use crate::connection::Connection;
use crate::stored::Stored;

/// How many deliveries are taken from lapin under one lock.
const CHUNK: usize = 256;
/// A quorum queue counts a delivery that crosses a cancel as returned. So a cancel waits for a pause this long, but only
/// this many times.
const QUIET: Duration = Duration::from_millis(20);
const QUIET_TRIES: usize = 10;

pub(super) struct State {
    pub inbox: Inbox,
    pub credit: Credit,
    tags: Tags,
    /// That of the last receive. The engine cancels it when it pauses or drains.
    pub stop: CancellationToken,
    /// Set when the session ends, to the error if there is one.
    pub end: Option<Option<Error>>,
    is_cancelling: bool,
}

/// The channel's consumers, and the tasks that read them.
#[derive(Default)]
struct Consumers {
    tags: Vec<ShortString>,
    readers: JoinSet<()>,
}

pub(super) struct Session {
    pub member: Arc<Member>,
    pub state: Mutex<State>,
    /// Tells of new messages, of ended leases and of the session's end.
    pub changed: Notify,
    /// Held for each round of upkeep and for a close, which must not come between a copy and its acknowledgement.
    pub upkeep: tokio::sync::Mutex<()>,
    connection: Connection,
    channel: Channel,
    /// Also keeps the channel to one call at a time, since a consumer takes its prefetch from the call before.
    consumers: tokio::sync::Mutex<Consumers>,
}

impl Session {
    pub async fn open(member: Arc<Member>) -> Result<Arc<Self>> {
        let name = format!("consumer {}", member.name);
        let connection = Connection::open(&member.queue.server.endpoint, &name, member.heartbeat_seconds()).await?;
        let state = State {
            inbox: Inbox::new(member.per_key),
            credit: Credit::new(member.fixed_prefetch, member.most_held),
            tags: Tags::default(),
            stop: CancellationToken::new(),
            end: None,
            is_cancelling: false,
        };
        let (channel, changed, consumers) = (connection.channel().await?, Notify::new(), Default::default());
        Ok(Arc::new(Self {
            member,
            state: Mutex::new(state),
            changed,
            upkeep: ().into(),
            connection,
            channel,
            consumers,
        }))
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().end.is_some()
    }

    /// While the channel has no consumer, nothing else would notice.
    pub fn end_if_disconnected(&self) {
        if !self.connection.is_open() || !self.channel.status().connected() {
            let queue = self.member.queue.name();
            self.end(Some(Error::unavailable(format!("RabbitMQ closed the channel of queue {queue:?}; see its log"))));
        }
    }

    /// Drops the connection. A consumer that was cancelled first would let the next active one overtake what is held here.
    pub fn end(&self, error: Option<Error>) {
        self.mark_ended(error);
        self.connection.abandon();
    }

    fn mark_ended(&self, error: Option<Error>) {
        let mut state = self.state.lock();
        if state.end.is_none() {
            let held = std::mem::replace(&mut state.inbox, Inbox::new(None));
            self.member.queue.unacknowledged.fetch_sub(held.len(), Ordering::Relaxed);
            state.end = Some(error);
            self.changed.notify_waiters();
            if held.leased() > 0 {
                self.member.leases_lost.notify_one();
            }
        }
    }

    /// Ends it with every acknowledgement passed on, and in a way that RabbitMQ does not log as a failure.
    pub async fn close(&self) {
        let consumers = self.consumers.lock().await;
        let needs_flush = self.state.lock().tags.may_be_held_back() && self.member.per_key.is_some();
        self.mark_ended(None);
        // Behind the active consumer, another one takes nothing.
        if needs_flush && !consumers.tags.is_empty() {
            let (queue, options) = (self.member.queue.name().into(), BasicConsumeOptions::default());
            let flush = async {
                let standby = self.channel.basic_consume(queue, "".into(), options, FieldTable::default()).await?;
                self.channel.basic_cancel(standby.tag(), BasicCancelOptions::default()).await
            };
            let _ = self.call(flush).await;
        }
        self.connection.close().await;
    }

    /// Without order, the only call that the queue itself answers takes a message, which is left in the inbox.
    pub async fn flush_by_taking_one(&self) {
        let _no_other_call = self.consumers.lock().await;
        if self.state.lock().tags.may_be_held_back() {
            let get = self.channel.basic_get(self.member.queue.name().into(), BasicGetOptions::default());
            self.add(self.call(get).await.ok().flatten().map(|got| got.delivery).into_iter().collect());
        }
    }

    /// A call that fails, or is dropped with its outcome unknown, ends the session.
    async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        struct EndsSession<'a>(&'a Session);
        impl Drop for EndsSession<'_> {
            fn drop(&mut self) {
                self.0.end(Some(Error::unavailable("RabbitMQ did not answer in time; check it and the network")));
            }
        }
        let guard = EndsSession(self);
        let answer = self.connection.call(call).await;
        std::mem::forget(guard);
        answer.inspect_err(|error| self.end(Some(error.clone())))
    }

    /// Returns once RabbitMQ has read all that was sent before, which shows that the channel still holds its deliveries.
    pub async fn round_trip(&self) -> Result<()> {
        let _no_other_call = self.consumers.lock().await;
        // The caller may give up sooner than the session should, and this call leaves nothing half done.
        let answer = self.connection.call(self.channel.basic_qos(1, BasicQosOptions::default())).await;
        answer.inspect_err(|error| self.end(Some(error.clone())))
    }

    /// `None` if the session has ended.
    pub async fn receive(
        self: &Arc<Self>,
        request: &ReceiveRequest,
        deadline: Instant,
    ) -> Option<Vec<(Receipt, Counted)>> {
        self.state.lock().stop = request.stop.clone();
        loop {
            let (changed, now) = (self.changed.notified(), Instant::now());
            let wake_at = {
                let mut state = self.state.lock();
                if state.end.is_some() {
                    return None;
                }
                if request.stop.is_cancelled() {
                    return Some(Vec::new());
                }
                let State { inbox, credit, .. } = &mut *state;
                match credit.need(request.max, inbox.ready(), inbox.len(), now) {
                    Need::Consumer(prefetch) => Err(prefetch),
                    need => {
                        let leased = inbox.lease(request, self.member.lease, now);
                        if !leased.is_empty() || now >= deadline {
                            return Some(leased);
                        }
                        let recheck = if let Need::Perhaps(at) = need { Some(at) } else { None };
                        Ok([recheck, inbox.next_due()].into_iter().flatten().fold(deadline, Instant::min))
                    }
                }
            };
            match wake_at {
                Err(prefetch) => self.add_consumer(prefetch).await.ok()?,
                Ok(at) => tokio::select! {
                    () = changed => {}
                    () = request.stop.cancelled() => {}
                    () = sleep_until(at) => {}
                },
            }
        }
    }

    async fn add_consumer(self: &Arc<Self>, prefetch: u16) -> Result<()> {
        let mut consumers = self.consumers.lock().await;
        if self.has_ended() || (self.member.fixed_prefetch.is_some() && !consumers.tags.is_empty()) {
            return Ok(());
        }
        self.call(self.channel.basic_qos(prefetch, BasicQosOptions::default())).await?;
        let (queue, options) = (self.member.queue.name().into(), BasicConsumeOptions::default());
        let consumer = self.call(self.channel.basic_consume(queue, "".into(), options, FieldTable::default())).await?;
        self.state.lock().credit.added(prefetch);
        consumers.tags.push(consumer.tag());
        consumers.readers.spawn(read(Arc::downgrade(self), consumer));
        Ok(())
    }

    /// Cancels the consumers. What they delivered stays on the channel.
    pub async fn stop_consuming(&self) -> Result<()> {
        let mut consumers = self.consumers.lock().await;
        if consumers.tags.is_empty() {
            return Ok(());
        }
        let mut seen = None;
        for _ in 0..QUIET_TRIES {
            let arrived =
                Some(self.state.lock()).filter(|state| state.credit.is_left()).map(|state| state.tags.highest());
            if arrived.is_none() || std::mem::replace(&mut seen, arrived) == arrived {
                break;
            }
            sleep(QUIET).await;
        }
        self.state.lock().is_cancelling = true;
        let Consumers { tags, readers } = std::mem::take(&mut *consumers);
        let cancel = async {
            for tag in tags {
                self.channel.basic_cancel(tag, BasicCancelOptions::default()).await?;
            }
            readers.join_all().await;
            Ok(())
        };
        self.call(cancel).await?;
        let state = &mut *self.state.lock();
        state.credit.cancelled(state.tags.highest());
        state.is_cancelling = false;
        self.changed.notify_waiters();
        Ok(())
    }

    /// Gives, for each receipt, whether it was good and RabbitMQ has read its acknowledgement.
    pub async fn acknowledge(&self, receipts: &[Receipt]) -> Vec<bool> {
        if receipts.is_empty() {
            return Vec::new();
        }
        let (mut applied, sent) = {
            let (state, now) = (&mut *self.state.lock(), Instant::now());
            let applied: Vec<_> = receipts.iter().map(|receipt| state.inbox.remove(*receipt, now)).collect();
            let good = receipts.iter().zip(&applied).filter(|(_, is_good)| **is_good);
            let tags: Vec<_> = good.map(|(receipt, _)| receipt.position).collect();
            self.member.queue.unacknowledged.fetch_sub(tags.len(), Ordering::Relaxed);
            state.credit.acknowledged(&tags);
            (applied, state.tags.acknowledge(&self.channel, tags))
        };
        self.changed.notify_waiters();
        // An acknowledgement has no reply of its own.
        let _no_other_call = self.consumers.lock().await;
        let confirm = async {
            let (sent, answered) = tokio::join!(sent, self.channel.basic_qos(1, BasicQosOptions::default()));
            sent.and(answered)
        };
        if self.call(confirm).await.is_err() {
            applied.fill(false);
        }
        applied
    }

    fn add(&self, deliveries: Vec<lapin::message::Delivery>) {
        let count = |delivery| {
            let message = Arc::new(Stored::new(delivery));
            Counted { attempts: self.member.attempts_before(&message), message }
        };
        let arrived: Vec<_> = deliveries.into_iter().map(count).collect();
        let (mut state, now) = (self.state.lock(), Instant::now());
        if state.end.is_some() {
            return;
        }
        self.member.queue.unacknowledged.fetch_add(arrived.len(), Ordering::Relaxed);
        state.credit.delivered(arrived.len());
        for counted in arrived {
            state.tags.delivered(counted.message.tag);
            state.inbox.add(counted, now);
        }
        drop(state);
        self.changed.notify_waiters();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end(None);
    }
}

/// Moves one consumer's deliveries to the inbox. The session owns this task, so the task does not keep it alive.
async fn read(session: std::sync::Weak<Session>, consumer: Consumer) {
    let mut chunks = consumer.ready_chunks(CHUNK);
    loop {
        let chunk = chunks.next().await;
        let Some(session) = session.upgrade() else { return };
        match chunk.map(|chunk| chunk.into_iter().collect::<lapin::Result<_>>()) {
            Some(Ok(deliveries)) => session.add(deliveries),
            Some(Err(error)) => return session.end(Some(session.connection.translate(error))),
            None if session.state.lock().is_cancelling || session.has_ended() => return,
            None => {
                let queue = session.member.queue.name();
                let problem =
                    format!("RabbitMQ cancelled the consumer of queue {queue:?}; check that the queue still exists");
                return session.end(Some(Error::unavailable(problem)));
            }
        }
    }
}
