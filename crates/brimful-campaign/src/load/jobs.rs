//! The load of the queue that has shared limits: enough to make them bind, unique jobs, and long jobs that are cancelled.

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Load, POLL_INTERVAL, send};
use crate::fixture::SERVERS;
use crate::history::{Cancel, IdHash, Kind};

/// This many limited jobs are kept waiting.
const BACKLOG: usize = 20;
/// They take this many keys in turn, and all keys are replaced once each has had so many jobs.
const KEYS: usize = 6;
const JOBS_PER_KEY: usize = 10;
/// A unique job is delayed for about as long as these take to publish, so some are absorbed and some come too late.
const PUBLISHES_PER_UNIQUE_KEY: usize = 4;
const UNIQUE_DELAY: &str = "600ms";
/// A cancel comes so soon that the job may still wait, or so late that it runs.
const MOST_MILLIS_BEFORE_CANCEL: u64 = 1500;
/// A cancel waits up to two seconds for the run to stop.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
const CANCEL_TRIES: usize = 30;

fn any_server() -> usize {
    fastrand::usize(..SERVERS)
}

impl Load {
    pub(super) async fn publish_jobs(&self) {
        while self.full_since.get().is_none() && !self.is_finishing() {
            sleep(POLL_INTERVAL).await;
        }
        if self.plan.broker.is_own() {
            tokio::join!(self.publish_limited(), self.publish_unique(), self.publish_and_cancel());
        } else {
            self.publish_limited().await;
        }
    }

    /// Gives the job's number, and its id if it was accepted.
    async fn publish_job(&self, kind: Kind, mut entry: Value) -> (usize, Option<String>) {
        let numbers = self.recorder.add_messages(std::iter::once(kind));
        (entry["type"], entry["body"]) = ("Job".into(), numbers.start.into());
        (numbers.start, self.publish(any_server(), "jobs", numbers, |_| entry.take()).await.pop())
    }

    async fn publish_limited(&self) {
        let mut accepted = 0;
        while !self.is_finishing() {
            let key = accepted / (KEYS * JOBS_PER_KEY) * KEYS + accepted % KEYS;
            let has_room = accepted < self.recorder.history.lock().handled_limited + BACKLOG;
            if has_room && self.publish_job(Kind::Limited { key }, json!({ "key": key.to_string() })).await.1.is_some()
            {
                accepted += 1;
            } else {
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    async fn publish_unique(&self) {
        for key in (0..).map(|count| count / PUBLISHES_PER_UNIQUE_KEY).take_while(|_| !self.is_finishing()) {
            self.publish_job(Kind::Unique { key }, json!({ "unique": key.to_string(), "delay": UNIQUE_DELAY })).await;
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn publish_and_cancel(&self) {
        while !self.is_finishing() {
            let (number, id) = self.publish_job(Kind::Long, json!({ "priority": "high" })).await;
            sleep(Duration::from_millis(fastrand::u64(..MOST_MILLIS_BEFORE_CANCEL))).await;
            if let Some(id) = id {
                let cancel = self.cancel(&id).await;
                self.recorder.history.lock().messages[number].cancel = cancel.map(Box::new);
            }
        }
    }

    async fn cancel(&self, id: &str) -> Option<Cancel> {
        for _ in 0..CANCEL_TRIES {
            let request = self.post(any_server(), &format!("/v1/queues/jobs/messages/{id}/cancel"));
            let began = self.recorder.now();
            // A conflict means that it has finished, perhaps through an earlier try whose reply was lost.
            if let Some((StatusCode::OK | StatusCode::CONFLICT, _)) = send(request.timeout(CANCEL_TIMEOUT)).await {
                return Some(Cancel { id: IdHash::of(id), span: began..self.recorder.now() });
            }
            sleep(POLL_INTERVAL).await;
        }
        None
    }
}
