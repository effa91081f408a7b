//! The publisher and the callers of `once`. They use the servers' API, so the faults affect them too.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::fixture::{SERVERS, Urls};
use crate::history::{KEYS, Message, Recorder};
use crate::{Broker, Plan, faults};

const ROUNDS_PER_SECOND: usize = 20;
/// The publisher waits while the handlers are this many rounds behind.
const MOST_ROUNDS_AHEAD: usize = 200;
/// The publisher skips fewer than this many rounds in a row, since the handlers never catch up if messages are lost.
const MOST_SKIPPED_ROUNDS: usize = 10;
/// The publisher moves to another server after about this many rounds, and after any failure.
const ROUNDS_PER_SERVER: u8 = 10;
/// Messages a second in a soak.
const SOAK_RATE: usize = 500;
/// The SQS emulator is too slow for the usual rate.
const SQS_SOAK_RATE: usize = 25;
/// The callers of `once` move to a new key this often.
const MILLIS_PER_ONCE_KEY: u128 = 250;
/// They also ask for one of this many earlier keys, which reach back past the last fault.
const EARLIER_ONCE_KEYS: usize = 60;
/// Counts can lag, or miss a message that is changing state. So the queue must look empty this many times in a row.
const EMPTY_READS: usize = 3;
const EMPTY_TIMEOUT: Duration = Duration::from_secs(180);

pub(crate) struct Load {
    urls: Urls,
    recorder: Arc<Recorder>,
    client: reqwest::Client,
    min_messages: usize,
    per_round: usize,
    is_finishing: AtomicBool,
}

impl Load {
    pub fn new(plan: &Plan, urls: Urls, recorder: Arc<Recorder>) -> Result<Arc<Self>> {
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(2)).build()?;
        let (min_messages, rate) = match plan.soak {
            Some(_) => (0, if plan.broker == Broker::Sqs { SQS_SOAK_RATE } else { SOAK_RATE }),
            None => (plan.messages, plan.messages / (plan.faults.max(1) * faults::SECONDS_PER_FAULT)),
        };
        let per_round = rate.div_ceil(ROUNDS_PER_SECOND).clamp(1, KEYS);
        Ok(Arc::new(Self { urls, recorder, client, min_messages, per_round, is_finishing: false.into() }))
    }

    pub fn finish(&self) {
        self.is_finishing.store(true, Ordering::Relaxed);
    }

    pub async fn run(self: Arc<Self>) {
        tokio::select! {
            () = self.publish() => {}
            _ = join_all((0..SERVERS).map(|server| self.call_once(server))) => {}
        }
    }

    async fn request(&self, server: usize, path: &str, body: Option<String>) -> Option<String> {
        let url = format!("{}{path}", self.urls.lock()[server]);
        let request = body.map_or_else(|| self.client.get(&url), |body| self.client.post(&url).body(body));
        request.send().await.ok()?.error_for_status().ok()?.text().await.ok()
    }

    /// An unconfirmed message is not sent again, so each message has one position in its key's order.
    async fn publish(&self) {
        let (mut accepted, mut server, mut waited) = (0, 0, 0);
        let mut rounds = tokio::time::interval(Duration::from_secs(1) / ROUNDS_PER_SECOND as u32);
        while accepted < self.min_messages || !self.is_finishing.load(Ordering::Relaxed) {
            rounds.tick().await;
            waited += 1;
            if accepted > self.recorder.history.lock().handled + self.per_round * MOST_ROUNDS_AHEAD
                && waited < MOST_SKIPPED_ROUNDS
            {
                continue;
            }
            let numbers = {
                let messages = &mut self.recorder.history.lock().messages;
                messages.resize(messages.len() + self.per_round, Message::default());
                messages.len() - self.per_round..messages.len()
            };
            let entry = |n: usize| json!({ "type": if n.is_multiple_of(4) { "One" } else { "Many" }, "key": (n % KEYS).to_string(), "body": n });
            let (body, began) = (Value::from_iter(numbers.clone().map(entry)).to_string(), self.recorder.now());
            let reply = self.request(server, "/v1/queues/q/batch", Some(body)).await.unwrap_or_default();
            let (reply, span) = (reply.parse::<Value>().unwrap_or_default(), began..self.recorder.now());
            for (index, number) in numbers.enumerate() {
                if reply["results"][index]["id"].is_string() {
                    self.recorder.history.lock().messages[number].accepted = Some(span.clone());
                    accepted += 1;
                }
            }
            if reply.is_null() || fastrand::u8(..ROUNDS_PER_SERVER) == 0 {
                server = (server + 1) % SERVERS;
            }
            waited = 0;
        }
    }

    /// Keeps asking one server for the current key, and for an earlier key.
    async fn call_once(&self, server: usize) {
        loop {
            let current = (self.recorder.now().as_millis() / MILLIS_PER_ONCE_KEY) as usize;
            let call = async |key: usize| {
                if let Some(result) = self.request(server, &format!("/v1/once/room/{key}"), Some(String::new())).await {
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

    fn has_handled_all(&self) -> bool {
        let is_owed =
            |message: &Message| message.accepted.is_some() && !message.runs.iter().any(|run| run.has_succeeded);
        !self.recorder.history.lock().messages.iter().any(is_owed)
    }

    pub async fn wait_until_empty(&self) -> Result<()> {
        let (deadline, mut empty_reads) = (Instant::now() + EMPTY_TIMEOUT, 0);
        while empty_reads < EMPTY_READS {
            let view =
                self.request(0, "/v1/queues/q", None).await.unwrap_or_default().parse::<Value>().unwrap_or_default();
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
            sleep(Duration::from_millis(300)).await;
        }
        Ok(())
    }
}
