//! Publishing a message at each tick of a cron expression or an interval, with no leader.

mod record;
mod ticker;
mod timing;

use std::time::{Duration, SystemTime};

use brimful_broker::limits::check_name;
use brimful_broker::{Address, Error, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::task::JoinSet;

use self::ticker::{Read, Records, Ticker, time_of};
use self::timing::{Millis, Timing};
use crate::message::Message;
use crate::queue::Queue;

const NAME_HEADER: &str = "brimful-schedule";
const TICK_HEADER: &str = "brimful-scheduled-for";
/// A name shares a store's key with a time.
const MAX_NAME_BYTES: usize = 200;
/// Longer than a restart or a crashed server's claim holds a tick up.
const OVERDUE_AFTER: Millis = 10_000;

/// A message to publish again and again. Start it on every server, with [`Queue::start_schedule`].
///
/// Each tick's message has the headers `brimful-schedule`, with the name, and `brimful-scheduled-for`, with the tick in
/// RFC 3339 and UTC, unless the broker keeps no headers.
#[derive(Clone, Debug)]
#[must_use]
pub struct Schedule {
    name: String,
    timing: Timing,
    message: Message,
    missed: Missed,
}

/// Which ticks to publish of those that came while no server was running, or that are over a minute late.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missed {
    /// Only the latest.
    #[default]
    Last,
    /// Every one, in order.
    All,
    /// None of them.
    None,
}

impl Schedule {
    /// Ticks as a cron expression says. It has five fields, or six with seconds first, and must fire some day.
    ///
    /// Where daylight saving time skips a fixed time of day, its tick comes as the gap ends, and where it repeats one, the tick
    /// comes the first time only. A time of day with a `*` or a step follows the clock through both.
    pub fn cron(name: impl Into<String>, expression: impl AsRef<str>, message: Message) -> Result<Self> {
        Self::new(name.into(), Timing::cron(expression.as_ref())?, message)
    }

    /// Ticks at this interval, of at least 100 ms, whatever daylight saving time does. Intervals are counted from the first
    /// moment of 2024 in the time zone, and not from a server's start.
    pub fn every(name: impl Into<String>, interval: Duration, message: Message) -> Result<Self> {
        Self::new(name.into(), Timing::every(interval)?, message)
    }

    fn new(name: String, timing: Timing, message: Message) -> Result<Self> {
        if check_name("schedule", &name).is_err() || name.len() > MAX_NAME_BYTES {
            return Err(Error::settings("a schedule's name must be 1 to 200 bytes long, with no control characters"));
        }
        if message.is_delayed() || message.content.unique_key().is_some() {
            return Err(Error::settings("a schedule's message can have neither a delay nor a unique key"));
        }
        Ok(Self { name, timing, message, missed: Missed::default() })
    }

    /// Sets the time zone, by a name such as `Europe/Berlin`. The default is UTC.
    pub fn timezone(mut self, name: impl AsRef<str>) -> Result<Self> {
        let unknown =
            |_| Error::settings("the time zone is not known; write its IANA name, such as Europe/Berlin or UTC");
        self.timing.zone = TimeZone::get(name.as_ref().trim()).map_err(unknown)?;
        Ok(self)
    }

    /// Sets what becomes of missed ticks. The default is [`Missed::Last`].
    pub fn missed(self, missed: Missed) -> Self {
        Self { missed, ..self }
    }

    /// Its name, which tells it from the queue's other schedules.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its ticks after `time`, in order.
    pub fn ticks_after(&self, time: SystemTime) -> impl Iterator<Item = SystemTime> {
        self.timing.ticks_after(millis_of(time)).map(time_of)
    }

    fn message_for(&self, queue: &Queue, tick: Millis) -> Message {
        if !queue.capabilities().metadata {
            return self.message.clone();
        }
        let tick = Timestamp::from_millisecond(tick).unwrap_or_default().to_string();
        self.message.clone().with_header(NAME_HEADER, &self.name).with_header(TICK_HEADER, tick)
    }
}

/// A schedule that this process helps to run. Dropping it stops that at once, and loses nothing.
#[derive(Debug)]
#[must_use = "a dropped scheduler publishes no more ticks"]
pub struct Scheduler {
    _task: JoinSet<()>,
}

impl Queue {
    /// Begins to publish the schedule's ticks to this queue. Call it inside a Tokio runtime, on as many servers as you like.
    ///
    /// The broker's clock decides when a tick is due, and each tick is one message. On SQS, RabbitMQ and Kafka the schedule is kept in the queue's
    /// [store](Self::with_store) instead, and a crash may repeat a tick. A new schedule, or one whose timing has changed, has no
    /// ticks before its start. If the broker fails, that is logged, and the ticks follow once it is back.
    pub fn start_schedule(&self, schedule: Schedule) -> Result<Scheduler> {
        self.check_schedule(&schedule)?;
        let mut task = JoinSet::new();
        task.spawn(Ticker::new(self.clone(), schedule, self.schedule_records()?).run());
        Ok(Scheduler { _task: task })
    }

    /// Checks that this queue can take the schedule, without reaching the broker. Starting it does this too.
    pub fn check_schedule(&self, schedule: &Schedule) -> Result<()> {
        let refuse =
            |problem: &dyn std::fmt::Display| Error::settings(format!("schedule {:?}: {problem}", schedule.name));
        let message = schedule.message_for(self, 0);
        self.schedule_records().and_then(|_| self.check_message(&message)).map_err(|error| refuse(&error))?;
        let (broker, content) = (self.capabilities(), &message.content);
        let loses_type =
            content.message_type.is_some() && content.message_type != self.address.type_field.find(&content.body);
        if !broker.metadata && (loses_type || content.key.is_some() || !content.headers.is_empty()) {
            let remedy =
                format!("put the type in the body's \"{}\" field, and set no key or headers", self.address.type_field);
            return Err(refuse(&format_args!("{} carries only the body; {remedy}", broker.name)));
        }
        Ok(())
    }

    /// Publishes the schedule's message now, apart from its ticks, and gives its id.
    pub async fn run_schedule(&self, schedule: &Schedule) -> Result<String> {
        self.publish(schedule.message_for(self, millis_of(SystemTime::now()))).await
    }

    /// The last tick of the schedule that any server has published.
    pub async fn last_tick(&self, schedule: &Schedule) -> Result<Option<SystemTime>> {
        Ok(self.schedule_records()?.read(&schedule.name).await?.record.and_then(|record| record.last).map(time_of))
    }

    /// The first tick of the schedule that is over 10 seconds late, since no server has published or skipped it.
    #[doc(hidden)]
    pub async fn overdue_tick(&self, schedule: &Schedule) -> Result<Option<SystemTime>> {
        let Read { record, now, .. } = self.schedule_records()?.read(&schedule.name).await?;
        let record = record.filter(|record| record.timing == schedule.timing.fingerprint());
        let next = record.and_then(|record| schedule.timing.next_after(record.through));
        Ok(next.filter(|tick| *tick < now - OVERDUE_AFTER).map(time_of))
    }

    fn schedule_records(&self) -> Result<Records> {
        self.check_for_publishing()?;
        if let Some(store) = self.backend.clone().schedule_store() {
            return Ok(Records { store, address: self.address.clone(), is_own: true });
        }
        let (broker, address) = (self.capabilities(), Address::new(&self.store.name));
        let store =
            self.store.schedules.clone().filter(|_| self.store.is_shared() || (self.store.exists() && !broker.durable));
        store.map(|store| Records { store, address, is_own: false }).ok_or_else(|| {
            Error::settings(format!(
                "{} cannot keep a schedule; name SQLite, PostgreSQL or Redis as the store",
                broker.name
            ))
        })
    }
}

fn millis_of(time: SystemTime) -> Millis {
    Timestamp::try_from(time).unwrap_or(Timestamp::MAX).as_millisecond()
}
