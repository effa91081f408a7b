//! Reads a dead-letter queue. AMQP can only take messages, so those that are to stay are held, and then put back.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::{Address, DeadLetter, Error, ErrorKind, Result, Selection};
use bytes::Bytes;
use lapin::Channel;
use lapin::options::{BasicGetOptions, BasicNackOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::AMQPValue;

use crate::arguments::Arguments;
use crate::codec::decode;
use crate::connection::Connection;
use crate::queue::{Delayed, Queue};
use crate::record::{self, DEATH_HEADER, Death};
use crate::source::tags::Tags;
use crate::stored::Stored;
use crate::values::{integer, text};

const MAX_SAMPLE: usize = 1000;
/// A search ends once it has passed over this many messages.
const MAX_SKIPPED: usize = 10_000;
/// How many messages share one wait for confirms, unless they are large.
const BATCH: usize = 256;

pub(crate) enum Removal {
    Delete,
    Redrive,
    RedriveWith(Bytes),
}

/// Messages that are to be published or acknowledged together.
#[derive(Default)]
struct Batch {
    messages: Vec<Stored>,
    bytes: usize,
}

impl Batch {
    /// Gives whether it is now full.
    fn add(&mut self, message: Stored) -> bool {
        self.bytes += message.body.len();
        self.messages.push(message);
        self.messages.len() >= BATCH || self.bytes >= BYTES_PER_CALL
    }

    fn take(&mut self) -> Vec<Stored> {
        std::mem::take(self).messages
    }
}

/// What one scan leaves for the next.
#[derive(Default)]
pub(crate) struct Scans {
    /// The depth at which the dead-letter queue last refused to take its messages again.
    full_at: Option<u64>,
}

/// One pass over what the dead-letter queue held at its start. If it is dropped, RabbitMQ puts back what it holds.
pub(crate) struct Scan<'a> {
    queue: &'a Queue,
    address: &'a Address,
    connection: Arc<Connection>,
    channel: Channel,
    tags: Tags,
    /// How many are left to read, once the first reply has told.
    left: Option<u32>,
    /// Putting a message back counts towards a delivery limit, so that looking would in the end drop it. Where there may be
    /// a limit, what is to stay is published again instead, and gathers here.
    to_rotate: Option<Batch>,
    /// The queue's depth, once the first reply has told.
    depth: u64,
    scans: tokio::sync::MutexGuard<'a, Scans>,
}

impl<'a> Scan<'a> {
    /// `None` if there is no dead-letter queue.
    pub async fn open(queue: &'a Queue, address: &'a Address) -> Result<Option<Self>> {
        let (scans, server) = (queue.scanning.lock().await, &queue.server);
        if !queue.has_dead_letter_queue().await? {
            return Ok(None);
        }
        let arguments = Arguments::of_own_queue(false).learn(server, &queue.dead_letter_queue).await?;
        let to_rotate = arguments.is_none_or(|arguments| arguments.has_delivery_limit()).then(Batch::default);
        if to_rotate.is_some() {
            // Take nothing that cannot be published again: under an alarm, or without the permission.
            server.publisher.check().await?;
        }
        let connection = server.control.connection.get().await?;
        let channel = connection.channel().await?;
        Ok(Some(Self {
            queue,
            address,
            connection,
            channel,
            tags: Tags::default(),
            left: None,
            to_rotate,
            depth: 0,
            scans,
        }))
    }

    pub async fn sample(mut self, limit: usize) -> Result<Vec<DeadLetter>> {
        let name = &self.queue.dead_letter_queue;
        if self.scans.full_at.is_some() && self.queue.server.depth(name).await? >= self.scans.full_at {
            let problem = format!("queue {name:?} is full, so a listing would use up its messages' delivery limit");
            return Err(Error::new(ErrorKind::Full, format!("{problem}; redrive or delete them all")));
        }
        self.scans.full_at = None;
        let (mut letters, mut bytes, mut skipped) = (Vec::new(), 0, 0);
        while letters.len() < limit.min(MAX_SAMPLE)
            && bytes < BYTES_PER_CALL
            && skipped < MAX_SKIPPED
            && let Some(message) = self.next().await?
        {
            match self.letter_of(&message) {
                Some(letter) => {
                    bytes += letter.body.len();
                    letters.push(letter);
                }
                None => skipped += 1,
            }
            self.keep(message).await?;
        }
        letters.sort_by_key(|letter| letter.died_at);
        self.close().await.map(|()| letters)
    }

    pub async fn remove(mut self, which: Selection, how: Removal) -> Result<u64> {
        let mut wanted: Option<HashSet<String>> = match which {
            Selection::All => None,
            Selection::Ids(ids) => Some(ids.into_iter().collect()),
            _ => return Err(Error::new(ErrorKind::Unsupported, "RabbitMQ selects dead letters only by id, or all")),
        };
        if !matches!(how, Removal::Delete) {
            self.queue.ensure().await?;
        }
        let (mut batch, mut removed, mut skipped) = (Batch::default(), 0, 0);
        while wanted.as_ref().is_none_or(|ids| !ids.is_empty())
            && skipped < MAX_SKIPPED
            && let Some(message) = self.next().await?
        {
            if self.letter_of(&message).is_none() || wanted.as_mut().is_some_and(|ids| !ids.remove(message.id())) {
                skipped += 1;
                self.keep(message).await?;
            } else if batch.add(message) {
                removed += self.remove_batch(batch.take(), &how).await?;
            }
        }
        removed += self.remove_batch(batch.take(), &how).await?;
        self.close().await.map(|()| removed)
    }

    async fn next(&mut self) -> Result<Option<Stored>> {
        if self.left == Some(0) {
            return Ok(None);
        }
        let get = self.channel.basic_get(self.queue.dead_letter_queue.as_str().into(), BasicGetOptions::default());
        let Some(got) = self.connection.call(get).await? else { return Ok(None) };
        self.depth = self.depth.max(u64::from(got.message_count) + 1);
        self.left = Some(self.left.map_or(got.message_count, |left| left - 1));
        self.tags.delivered(got.delivery.delivery_tag);
        Ok(Some(Stored::new(got.delivery).with_stable_id()))
    }

    /// `None` if it is another queue's.
    fn letter_of(&self, message: &Stored) -> Option<DeadLetter> {
        let own = message.header(DEATH_HEADER).and_then(|header| record::read(&text(header)).ok());
        let death = own.or_else(|| death_by_rabbitmq(message));
        let is_ours = match &death {
            Some(death) => death.origin == self.queue.name(),
            // A queue that the settings name may be shared, so there a message must say where it is from.
            None => self.queue.settings.named_dead_letter_queue.is_none(),
        };
        if !is_ours {
            return None;
        }
        let died_at = death.as_ref().and_then(|it| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(it.at)));
        let (reason, attempts) = death.map_or(("it came with no reason".into(), 0), |it| (it.reason, it.attempts));
        let content = decode(self.address, message);
        let mut letter = content.into_dead_letter(message.id().into(), reason, attempts, SystemTime::UNIX_EPOCH);
        letter.died_at = died_at;
        Some(letter)
    }

    async fn keep(&mut self, message: Stored) -> Result<()> {
        if self.to_rotate.as_mut().is_some_and(|batch| batch.add(message)) { self.rotate().await } else { Ok(()) }
    }

    async fn rotate(&mut self) -> Result<()> {
        let Some(messages) = self.to_rotate.as_mut().map(Batch::take) else { return Ok(()) };
        let copies = messages.iter().map(|message| (message.copy_in_place(), message.body.clone())).collect();
        let results = self.queue.send_dead_letters(copies).await;
        if results.iter().any(|result| result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Full)) {
            self.scans.full_at = Some(self.depth);
        }
        self.acknowledge(&messages, results).await.map(drop)
    }

    async fn remove_batch(&mut self, messages: Vec<Stored>, how: &Removal) -> Result<u64> {
        let copy = |message: &Stored| {
            let body = if let Removal::RedriveWith(body) = how { body } else { &message.body };
            Delayed { properties: message.copy(0), body: body.clone(), wait: Duration::ZERO }
        };
        let results = match how {
            Removal::Delete => vec![Ok(()); messages.len()],
            _ => self.queue.send(messages.iter().map(copy).collect(), 0).await,
        };
        let removed = self.acknowledge(&messages, results).await;
        if removed.is_err() {
            // A queue that is full must not use up its dead letters' deliveries.
            for message in messages {
                if self.tags.is_open(message.tag) {
                    self.keep(message).await?;
                }
            }
            self.rotate().await?;
        }
        removed
    }

    /// Acknowledges those whose results are good, and then fails if any is not.
    async fn acknowledge(&mut self, messages: &[Stored], results: Vec<Result<()>>) -> Result<u64> {
        let done = messages.iter().zip(&results).filter(|(_, result)| result.is_ok()).map(|(message, _)| message.tag);
        let sent = self.tags.acknowledge(&self.channel, done.collect());
        self.connection.call(sent).await?;
        results.into_iter().collect::<Result<()>>().map(|()| messages.len() as u64)
    }

    async fn close(mut self) -> Result<()> {
        self.rotate().await?;
        if self.tags.may_be_held_back() {
            self.left = Some(1);
            if let Some(message) = self.next().await? {
                self.keep(message).await?;
                self.rotate().await?;
            }
        }
        // Closing would put them back too, but perhaps only after the next scan has begun.
        if let Some(last) = self.tags.last_open() {
            let all = BasicNackOptions { multiple: true, requeue: true };
            self.connection.call(self.channel.basic_nack(last, all)).await?;
        }
        self.connection.call(self.channel.close(REPLY_SUCCESS, "OK".into())).await
    }
}

/// From the latest entry of `x-death`, which RabbitMQ writes when a dead-letter exchange moves a message.
fn death_by_rabbitmq(message: &Stored) -> Option<Death> {
    let latest = message.header("x-death")?.as_array()?.as_slice().first()?.as_field_table()?.inner();
    let seconds = latest.get("time").and_then(AMQPValue::as_timestamp).unwrap_or(0);
    let count = latest.get("count").and_then(integer).and_then(|count| count.try_into().ok());
    Some(Death {
        origin: text(latest.get("queue")?),
        reason: format!("RabbitMQ moved it here: {}", text(latest.get("reason")?)),
        attempts: count.unwrap_or(0),
        at: seconds.saturating_mul(1000),
    })
}
