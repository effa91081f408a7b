//! The publishers and the callers of `once`. They use the servers' API, so the faults affect them too.

mod events;
mod jobs;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use jiff::Timestamp;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::Plan;
use crate::fixture::SERVERS;
use crate::history::{Message, Recorder};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// The callers of `once` move to a new key this often.
const MILLIS_PER_ONCE_KEY: u128 = 250;
/// They also ask for one of this many earlier keys, which reach back past the last fault.
const EARLIER_ONCE_KEYS: usize = 60;
/// A server takes a moment to start a new schedule.
const MILLIS_TO_FIRST_TICK: i64 = 2000;
const LAST_TICK_TIMEOUT: Duration = Duration::from_secs(90);
/// Counts can lag, or miss a message that is changing state. So a queue must look empty this many times in a row.
const EMPTY_READS: usize = 3;
const EMPTY_TIMEOUT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(300);

pub(crate) struct Load {
    plan: Plan,
    urls: Vec<String>,
    recorder: Arc<Recorder>,
    client: reqwest::Client,
    /// Since when every server has had its full settings.
    full_since: OnceLock<Timestamp>,
    is_finishing: AtomicBool,
}

impl Load {
    pub fn new(plan: &Plan, urls: Vec<String>, recorder: Arc<Recorder>) -> Result<Arc<Self>> {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(REQUEST_TIMEOUT).build()?;
        let load = Self {
            plan: plan.clone(),
            urls,
            recorder,
            client,
            full_since: OnceLock::new(),
            is_finishing: false.into(),
        };
        if !plan.begins_with_first_release() {
            load.use_every_feature();
        }
        Ok(Arc::new(load))
    }

    pub fn use_every_feature(&self) {
        self.full_since.get_or_init(Timestamp::now);
    }

    pub fn finish(&self) {
        self.is_finishing.store(true, Ordering::Relaxed);
    }

    fn is_finishing(&self) -> bool {
        self.is_finishing.load(Ordering::Relaxed)
    }

    pub async fn run(self: Arc<Self>) {
        tokio::select! {
            _ = async { tokio::join!(self.publish_events(), self.publish_jobs()) } => {}
            _ = join_all((0..SERVERS).map(|server| self.call_once(server))) => {}
        }
    }

    fn post(&self, server: usize, path: &str) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.urls[server]))
    }

    /// Gives the id of each message that was accepted. An unconfirmed one is not sent again, so each message has one
    /// position in its key's order.
    async fn publish(
        &self,
        server: usize,
        queue: &str,
        numbers: Range<usize>,
        entry: impl FnMut(usize) -> Value,
    ) -> Vec<String> {
        let (body, began) = (Value::from_iter(numbers.clone().map(entry)).to_string(), self.recorder.now());
        let reply = json_of(self.post(server, &format!("/v1/queues/{queue}/batch")).body(body)).await;
        let (span, messages) = (began..self.recorder.now(), &mut self.recorder.history.lock().messages);
        let accept = |(index, number): (usize, usize)| {
            let id = reply["results"][index]["id"].as_str()?;
            messages[number].accepted = Some(span.clone());
            Some(id.to_owned())
        };
        numbers.enumerate().filter_map(accept).collect()
    }

    /// Keeps asking one server for the current key, and for an earlier key.
    async fn call_once(&self, server: usize) {
        loop {
            let current = (self.recorder.now().as_millis() / MILLIS_PER_ONCE_KEY) as usize;
            let call = async |key: usize| {
                if let Some((StatusCode::OK, result)) = send(self.post(server, &format!("/v1/once/room/{key}"))).await {
                    self.recorder.history.lock().results.entry(key).or_default().insert(result);
                }
            };
            tokio::join!(
                call(current),
                call(current.saturating_sub(fastrand::usize(..EARLIER_ONCE_KEYS))),
                sleep(Duration::from_millis(100))
            );
        }
    }

    /// Records the ticks that are due so far, and waits until the schedule has passed them. The checker reports any that
    /// never come.
    pub async fn wait_for_ticks(&self) {
        let (step, now) = (self.plan.millis_per_tick(), Timestamp::now().as_millisecond());
        let first = self.full_since.get().map_or(now, |since| since.as_millisecond() + MILLIS_TO_FIRST_TICK);
        self.recorder.history.lock().due_ticks = (first / step + 1..=now / step).map(|tick| tick * step).collect();
        let deadline = Instant::now() + LAST_TICK_TIMEOUT;
        while self.recorder.history.lock().ticks.range(now..).next().is_none() && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
        }
    }

    fn has_handled_all(&self) -> bool {
        let is_owed = |message: &Message| message.accepted.is_some() && message.first_success().is_none();
        !self.recorder.history.lock().messages.iter().any(is_owed)
    }

    pub async fn wait_until_empty(&self, queue: &str) -> Result<()> {
        let (deadline, mut empty_reads) = (Instant::now() + EMPTY_TIMEOUT, 0);
        while empty_reads < EMPTY_READS {
            let view = json_of(self.client.get(format!("{}/v1/queues/{queue}", self.urls[0]))).await;
            let is_none_in_flight = match view["in_flight"].as_u64() {
                Some(count) => count == 0,
                // Where the broker cannot tell, the handlers can. The checker reports what they never got.
                None => {
                    self.has_handled_all() || deadline.saturating_duration_since(Instant::now()) < EMPTY_TIMEOUT / 2
                }
            };
            let is_empty = is_none_in_flight && ["ready", "delayed"].iter().all(|state| view[state] == 0);
            empty_reads = if is_empty { empty_reads + 1 } else { 0 };
            ensure!(Instant::now() < deadline, "the queue never emptied: {view}");
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

async fn send(request: RequestBuilder) -> Option<(StatusCode, String)> {
    let response = request.send().await.ok()?;
    Some((response.status(), response.text().await.ok()?))
}

/// Gives `null` if the request failed.
async fn json_of(request: RequestBuilder) -> Value {
    let reply = send(request).await.filter(|(status, _)| status.is_success());
    reply.and_then(|(_, text)| text.parse().ok()).unwrap_or_default()
}
