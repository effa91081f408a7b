//! The task that publishes one schedule's ticks. Every server runs one, and the record lets only one of them publish each.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brimful_broker::limits::CALL_TIMEOUT;
use brimful_broker::schedules::ScheduleStore;
use brimful_broker::{Address, Error, Result};
use tokio::time::{Instant, sleep};

use super::record::{Due, Record};
use super::timing::Millis;
use super::{Schedule, millis_of};
use crate::queue::Queue;
use crate::tracking::in_time;

/// A server that starts and finds a tick overdue leaves it for this long to any server that was running.
const HANDOVER: Duration = Duration::from_secs(1);
/// A tick that is this late was missed, even by a server that was running, as in an outage of the broker.
const MISSED_AFTER: Millis = 60_000;
/// The record's clock is read at least this often, so that a change of either clock is soon made up for.
const LONGEST_SLEEP: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const TICKS_PER_CALL: usize = 100;
/// Bounds one call's messages, whose bodies may each take 1 MiB.
const BYTES_PER_CALL: usize = 1024 * 1024;
/// On a broker that cannot keep the record: how long a server that crashes while it publishes holds the others up.
const CLAIM_LEASE: Duration = Duration::from_secs(3);
const CLAIM_KEEP: Duration = Duration::from_secs(600);

/// Where a queue's schedules are kept.
pub(super) struct Records {
    pub store: Arc<dyn ScheduleStore>,
    pub address: Address,
    /// Whether that is the queue's own broker, which stores a tick's message together with the record.
    pub is_own: bool,
}

/// One read of a record.
pub(super) struct Read {
    text: Option<String>,
    pub record: Option<Record>,
    pub now: Millis,
}

impl Records {
    pub async fn read(&self, name: &str) -> Result<Read> {
        let stored = in_time(self.store.read_schedule(&self.address, name)).await?;
        let record = stored.record.as_deref().map(Record::parse).transpose()?;
        Ok(Read { text: stored.record, record, now: millis_of(stored.now) })
    }
}

pub(super) struct Ticker {
    queue: Queue,
    schedule: Schedule,
    records: Records,
    fingerprint: String,
    began: Instant,
    /// The same moment by the record's clock, once that has been read.
    began_at: Option<Millis>,
    /// Whether the record has had this timing since the start. If another then replaces it, both go on.
    has_begun: bool,
    is_failing: bool,
}

impl Ticker {
    pub fn new(queue: Queue, schedule: Schedule, records: Records) -> Self {
        let (fingerprint, began) = (schedule.timing.fingerprint(), Instant::now());
        Self { queue, schedule, records, fingerprint, began, began_at: None, has_begun: false, is_failing: false }
    }

    pub async fn run(mut self) {
        loop {
            let stepped = self.step().await;
            let (schedule, was_failing) =
                (&self.schedule.name, std::mem::replace(&mut self.is_failing, stepped.is_err()));
            match &stepped {
                Err(error) if !was_failing => {
                    tracing::warn!(schedule, "cannot publish its ticks, and will try again: {error}")
                }
                Ok(_) if was_failing => tracing::info!(schedule, "publishing its ticks again"),
                _ => {}
            }
            sleep(stepped.unwrap_or(RETRY_PAUSE)).await;
        }
    }

    /// Does what is due, and gives the time until the next step.
    async fn step(&mut self) -> Result<Duration> {
        let read = self.records.read(&self.schedule.name).await?;
        let (now, timing) = (read.now, &self.schedule.timing);
        let began_at = *self.began_at.get_or_insert(now - self.began.elapsed().as_millis() as Millis);
        let Some(record) = read.record.as_ref().filter(|record| self.has_begun || record.timing == self.fingerprint)
        else {
            let record = Record::begin(read.record.as_ref(), self.fingerprint.clone(), began_at);
            self.has_begun = self.advance(&read, record, &[]).await?;
            return Ok(Duration::ZERO);
        };
        let after = if record.timing == self.fingerprint { record.through } else { record.through.max(began_at) };
        let due = Due { timing, after, missed_until: began_at.max(now - MISSED_AFTER).min(now), now };
        // After a failure, the broker may have room for one message only.
        let most = if self.is_failing { 1 } else { BYTES_PER_CALL / self.schedule.message.content.size().max(1) };
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let Some((ticks, through)) = due.plan(self.schedule.missed, most.clamp(1, TICKS_PER_CALL)) else {
            let until_next = timing.next_after(after).map(|next| Duration::from_millis((next - now).unsigned_abs()));
            return Ok(until_next.map_or(LONGEST_SLEEP, |wait| wait.min(LONGEST_SLEEP)));
        };
        if is_first {
            return Ok(HANDOVER);
        }
        let (mut next, skips) = (record.clone(), ticks.first().copied() != timing.next_after(after));
        (next.timing, next.through, next.last) =
            (self.fingerprint.clone(), through, ticks.last().copied().or(record.last));
        if self.advance(&read, next, &ticks).await? && skips {
            tracing::warn!(
                schedule = self.schedule.name,
                "skipped ticks that no server published in time, as `missed` asks"
            );
        }
        Ok(Duration::ZERO)
    }

    /// Publishes the ticks and replaces the record, unless another server has replaced it since it was read.
    async fn advance(&self, read: &Read, mut next: Record, ticks: &[Millis]) -> Result<bool> {
        let Self { queue, schedule, records: Records { store, address, is_own }, .. } = self;
        let mut messages: Vec<_> = ticks.iter().map(|tick| schedule.message_for(queue, *tick)).collect();
        if let Some(before) = read.record.as_ref().filter(|_| !is_own && !ticks.is_empty()) {
            // The messages go first, so a crash may repeat a tick and never loses one. The claim keeps other servers out.
            let claim = queue.store.once("schedule").lease(CLAIM_LEASE).timeout(CALL_TIMEOUT).keep(CLAIM_KEEP);
            let messages = std::mem::take(&mut messages);
            let publish = async |_| {
                queue.publish_all(messages).await.into_iter().collect::<Result<Vec<_>, Error>>()?;
                Ok(next)
            };
            next = claim.run(format!("{} {}", before.through, schedule.name), publish).await?;
        }
        let messages = messages.into_iter().map(crate::Message::into_outgoing).collect();
        in_time(store.advance_schedule(address, &schedule.name, read.text.as_deref(), &next.to_text(), messages)).await
    }
}

pub(super) fn time_of(millis: Millis) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis.max(0).unsigned_abs())
}
