//! Reading a stream without a group. Redis keeps nothing for such a reader, so its position and its retries are
//! kept in this process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brimful_broker::{Delivery, Outcome, ReceiveRequest, Result, Source, SourceCapabilities, Verdict, async_trait};
use parking_lot::Mutex;
use redis::{Value, cmd};
use tokio::time::{Instant, sleep};

use crate::codec::{entry_id, parse_entry_id};
use crate::connection::{CallError, Connection, Request};
use crate::queue::Queue;
use crate::reader::Reader;
use crate::schedule::{Schedule, USUAL_POLL};
use crate::scripts;
use crate::source::CAPABILITIES;
use crate::values::{millis, parse};

/// While this many retries wait, or this many bytes of them, no new entry is read.
const MAX_RETRIES: usize = 10_000;
const MAX_RETRY_BYTES: usize = 64 * 1024 * 1024;
/// Every entry comes after this id.
const FIRST_ID: &str = "0-0";

pub(crate) struct BroadcastSource {
    pub queue: Arc<Queue>,
    reader: Reader,
    shared: Arc<Connection>,
    schedule: Arc<Schedule>,
    progress: Mutex<Progress>,
}

struct Progress {
    last_read: String,
    /// `last_read` is not a `start` that the user chose, which may lie beyond the stream's end.
    has_seen_last_read: bool,
    was_last_read_empty: bool,
    in_flight: usize,
    /// By due time, and then by entry.
    retries: BTreeMap<(Instant, u64, u64), Delivery>,
    retry_bytes: usize,
}

impl BroadcastSource {
    pub async fn open(
        reader: Reader,
        shared: Arc<Connection>,
        queue: Arc<Queue>,
        schedule: Arc<Schedule>,
        start: String,
    ) -> Result<Self> {
        // Asking for `$` at each read would miss what is added between two of them.
        let newest = newest_entry(&shared, queue.key()).await?;
        let progress = Progress {
            has_seen_last_read: start == "$",
            last_read: if start == "$" { newest } else { start },
            was_last_read_empty: false,
            in_flight: 0,
            retries: BTreeMap::new(),
            retry_bytes: 0,
        };
        Ok(Self { queue, reader, shared, schedule, progress: progress.into() })
    }

    pub async fn is_idle(&self) -> Result<bool> {
        let newest = newest_entry(&self.shared, self.queue.key()).await?;
        let progress = self.progress.lock();
        Ok(progress.in_flight == 0
            && progress.retries.is_empty()
            && parse_entry_id(&newest) <= parse_entry_id(&progress.last_read))
    }

    /// Adds the delayed messages that are due to the stream, and starts over if the stream was replaced by one with
    /// lower ids. A reader that may not run scripts does neither.
    async fn run_script(&self) -> Result<()> {
        self.schedule.restart();
        let mut call = self.queue.call_with_tracking(&scripts::BROADCAST);
        {
            let progress = self.progress.lock();
            let may_be_replaced = progress.has_seen_last_read && progress.was_last_read_empty;
            call.arg(if may_be_replaced { progress.last_read.as_str() } else { FIRST_ID });
        }
        let (next_due_in, is_replaced): (i64, bool) =
            parse(self.shared.send(self.queue.key(), Request::Script(&call)).await?)?;
        if let Ok(wait) = next_due_in.try_into() {
            self.schedule.run_within(Duration::from_millis(wait));
        }
        if is_replaced {
            FIRST_ID.clone_into(&mut self.progress.lock().last_read);
        }
        Ok(())
    }

    fn due_retries(&self, max: usize) -> Vec<Delivery> {
        let (mut progress, now, mut due) = (self.progress.lock(), Instant::now(), Vec::new());
        while due.len() < max
            && let Some(first) = progress.retries.first_entry().filter(|first| first.key().0 <= now)
        {
            let delivery = first.remove();
            progress.retry_bytes -= delivery.content.size();
            due.push(delivery);
        }
        progress.in_flight += due.len();
        due
    }

    async fn read(&self, request: &ReceiveRequest, gives_up_at: Instant) -> Result<Vec<Delivery>, CallError> {
        let (last_read, has_room, next_retry) = {
            let progress = self.progress.lock();
            let has_room = progress.retries.len() < MAX_RETRIES && progress.retry_bytes < MAX_RETRY_BYTES;
            (progress.last_read.clone(), has_room, progress.retries.keys().next().map(|(at, ..)| *at))
        };
        let block = self.schedule.block(next_retry.unwrap_or(gives_up_at).min(gives_up_at));
        if !has_room {
            sleep(block.min(USUAL_POLL)).await;
            return Ok(Vec::new());
        }
        // Redis keeps nothing for this reader, so the rest of a reply that was cut off is simply read again.
        if self.reader.is_cut_off() {
            self.reader.reset().await;
        }
        let mut read = cmd("XREAD");
        read.arg("COUNT").arg(self.reader.count(request.max)).arg("BLOCK").arg(millis(block).max(1));
        read.arg("STREAMS").arg(self.queue.key()).arg(last_read);
        let deliveries = tokio::select! {
            biased;
            reply = self.reader.read(&read, block, request.max_bytes) => reply?.deliveries,
            () = self.schedule.interruption(block, request) => Vec::new(),
        };
        let mut progress = self.progress.lock();
        progress.was_last_read_empty = deliveries.is_empty();
        progress.in_flight += deliveries.len();
        if let Some(last) = deliveries.last().and_then(|last| entry_id(last.receipt)) {
            (progress.last_read, progress.has_seen_last_read) = (last.into(), true);
        }
        Ok(deliveries)
    }
}

async fn newest_entry(connection: &Connection, key: &str) -> Result<String> {
    let reply =
        connection.send(key, Request::Command(cmd("XREVRANGE").arg(key).arg("+").arg("-").arg("COUNT").arg(1))).await?;
    let newest = parse::<Vec<Value>>(reply)?.pop().map(parse::<(String, Value)>).transpose()?;
    Ok(newest.map_or(FIRST_ID.to_owned(), |(id, _)| id))
}

#[async_trait]
impl Source for BroadcastSource {
    fn capabilities(&self) -> SourceCapabilities {
        // Each read starts where the last one ended, so only one can be in flight.
        SourceCapabilities::new(CAPABILITIES.per_receive, CAPABILITIES.per_write, 1)
    }

    async fn receive(&self, request: ReceiveRequest) -> Result<Vec<Delivery>> {
        let (gives_up_at, mut may_try_again) = (Instant::now() + request.wait, true);
        loop {
            if self.schedule.is_due() {
                let _ = self.run_script().await;
            }
            let mut deliveries = self.due_retries(request.max);
            if deliveries.is_empty() {
                deliveries = match self.read(&request, gives_up_at).await {
                    Err(failed) if failed.may_repeat && may_try_again => {
                        may_try_again = false;
                        continue;
                    }
                    read => read?,
                };
            }
            if !deliveries.is_empty() || request.stop.is_cancelled() || Instant::now() >= gives_up_at {
                return Ok(deliveries);
            }
        }
    }

    async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome> {
        vec![Outcome::Applied; held.len()]
    }

    async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome> {
        let (mut progress, now) = (self.progress.lock(), Instant::now());
        for (delivery, verdict) in done {
            progress.in_flight = progress.in_flight.saturating_sub(1);
            let Some(wait) = verdict.redeliver_after() else { continue };
            let mut retry = (*delivery).clone();
            retry.attempt = retry.attempt.saturating_add(verdict.counts_attempt().into());
            progress.retry_bytes += retry.content.size();
            progress.retries.insert((now + wait, retry.receipt.position, retry.receipt.lease_id), retry);
        }
        // This ends a long block in time for the retry.
        if let Some(wait) = done.iter().filter_map(|(_, verdict)| verdict.redeliver_after()).min() {
            self.schedule.run_within(wait);
        }
        vec![Outcome::Applied; done.len()]
    }
}
