//! Counts the ready messages of the consumers that have work, for the history.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::history::STEP;
use super::reports::{ConsumerReport, Sample};
use crate::server::Server;

const POLL: Duration = Duration::from_secs(1);
const COUNTS_AT_ONCE: usize = 4;
const COUNT_TIMEOUT: Duration = Duration::from_secs(5);
/// Counting a large backlog is slow. So the next count waits this many times as long as the last took, which keeps each
/// server's counts to a hundredth of the broker's time.
const WAIT_FACTOR: u32 = 100;
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// By the queue's name in the settings.
#[derive(Default)]
pub(super) struct Backlogs(Mutex<HashMap<String, Backlog>>);

#[derive(Default)]
struct Backlog {
    /// An idle consumer has nothing ready, so idle queues cost the broker nothing.
    needs_count: bool,
    next_at: Option<Instant>,
    unreported: Option<u64>,
}

impl Backlogs {
    /// Takes what a consumer is doing, and gives the count that has been made since the last call.
    pub fn exchange(&self, name: &str, report: &ConsumerReport, sample: Sample, is_paused: bool) -> Option<u64> {
        let is_held = report.at_limit_since.is_some()
            || report.routes.iter().any(|it| it.outage.is_some() || it.no_worker_since.or(it.at_limit_since).is_some());
        let mut all = self.0.lock();
        let backlog = all.entry(name.to_owned()).or_default();
        backlog.needs_count |= is_paused || is_held || sample != Sample::default();
        backlog.unreported.take()
    }

    pub async fn keep_counting(&self, server: &Server) {
        loop {
            sleep(POLL).await;
            let mut queues = server.monitored_queues();
            let is_due = |it: &Backlog| it.needs_count && it.next_at.is_none_or(|at| at <= Instant::now());
            queues.retain(|(name, _)| self.0.lock().get(name).is_some_and(is_due));
            let count = |(name, queue): (String, _)| async move {
                let began = Instant::now();
                let stats = server.depths(&name, &queue, COUNT_TIMEOUT).await.value;
                let ready = stats.ok().and_then(|stats| stats.ready);
                let next_at = Some(began + (began.elapsed() * WAIT_FACTOR).clamp(STEP - POLL, LONGEST_WAIT));
                self.0.lock().insert(name, Backlog { needs_count: ready > Some(0), next_at, unreported: ready });
            };
            stream::iter(queues).for_each_concurrent(COUNTS_AT_ONCE, count).await;
        }
    }
}
