//! Applies verdicts.
//!
//! Nothing is rejected or requeued, since that counts towards the queue's delivery limit, where RabbitMQ drops the message.
//! A message that is to come back is published again, and only then acknowledged. Under order it must keep its place, so it
//! stays unacknowledged and waits in the inbox. So does one that cannot be published, as under an alarm.

use std::time::{Duration, SystemTime};

use brimful_broker::limits::CALL_TIMEOUT;
use brimful_broker::{Error, ErrorKind, Outcome, Receipt, Verdict};
use tokio::time::{Instant, timeout};

use super::inbox::Counted;
use super::session::Session;
use crate::connection::ANSWER_TIMEOUT;
use crate::queue::Delayed;
use crate::record::Death;

/// One input of a settle.
struct Item<'a> {
    index: usize,
    receipt: Receipt,
    verdict: &'a Verdict,
    counted: Counted,
}

impl Item<'_> {
    fn attempts_after(&self) -> u32 {
        self.counted.attempts.saturating_add(self.verdict.counts_attempt().into())
    }

    fn wait(&self) -> Duration {
        self.verdict.redeliver_after().unwrap_or_default()
    }
}

impl Session {
    pub async fn settle(&self, done: &[(Receipt, &Verdict)]) -> Vec<Outcome> {
        let (began, is_ordered) = (Instant::now(), self.member.per_key.is_some());
        // Otherwise each acknowledgement would bring another message, which nobody is going to ask for.
        if !is_ordered && self.state.lock().stop.is_cancelled() {
            let _ = self.stop_consuming().await;
        }
        let mut outcomes = vec![Outcome::Lost; done.len()];
        let (mut finished, mut returning, mut dead) = (Vec::new(), Vec::new(), Vec::new());
        {
            let mut state = self.state.lock();
            for (index, &(receipt, verdict)) in done.iter().enumerate() {
                // The lease must not end while its copy is on its way.
                let Some(counted) = state.inbox.extend(receipt, began + CALL_TIMEOUT) else { continue };
                let item = || Item { index, receipt, verdict, counted: counted.clone() };
                match verdict {
                    Verdict::Ack | Verdict::Done(_) => {
                        self.member.forget_attempts(counted);
                        finished.push((index, receipt));
                    }
                    Verdict::Dead { .. } => dead.push(item()),
                    _ => returning.push(item()),
                }
            }
        }
        let copy_all = async { tokio::join!(self.publish_again(&returning), self.publish_dead(&dead)) };
        let (acknowledged, (copied, buried)) = tokio::join!(self.acknowledge_all(finished), copy_all);
        let mut moved = Vec::new();
        for (item, is_copied) in returning.iter().zip(copied) {
            if is_copied {
                moved.push((item.index, item.receipt));
            } else if self.state.lock().inbox.keep(
                item.receipt,
                item.attempts_after(),
                began + item.wait(),
                Instant::now(),
            ) {
                self.member.remember_attempt(&item.counted, item.verdict);
                self.changed.notify_waiters();
                outcomes[item.index] = Outcome::Applied;
            }
        }
        for (item, result) in dead.iter().zip(buried) {
            match result {
                Ok(()) => {
                    self.member.forget_attempts(&item.counted);
                    moved.push((item.index, item.receipt));
                }
                Err(error) => outcomes[item.index] = Outcome::Failed(error),
            }
        }
        for index in acknowledged.into_iter().chain(self.acknowledge_all(moved).await) {
            outcomes[index] = Outcome::Applied;
        }
        outcomes
    }

    /// Gives the indices of those that took effect.
    async fn acknowledge_all(&self, all: Vec<(usize, Receipt)>) -> Vec<usize> {
        let (indices, receipts): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        let applied = self.acknowledge(&receipts).await;
        indices.into_iter().zip(applied).filter_map(|(index, is_applied)| is_applied.then_some(index)).collect()
    }

    /// Gives whether each has a confirmed copy.
    async fn publish_again(&self, items: &[Item<'_>]) -> Vec<bool> {
        let began = Instant::now();
        // After a lost connection, RabbitMQ has the messages back already, and copies would be duplicates.
        if items.is_empty() || self.member.per_key.is_some() || self.round_trip().await.is_err() {
            return vec![false; items.len()];
        }
        let copy = |item: &Item<'_>| {
            let (message, wait) = (&item.counted.message, item.wait().saturating_sub(began.elapsed()));
            Delayed { properties: message.copy(item.attempts_after()), body: message.body.clone(), wait }
        };
        let sent = timeout(ANSWER_TIMEOUT, self.member.queue.send(items.iter().map(copy).collect(), 0)).await;
        let results = sent.unwrap_or_else(|_| vec![Err(Error::unavailable("RabbitMQ was too slow")); items.len()]);
        self.member.note_copies(results.iter().find_map(|result| result.as_ref().err()));
        results.iter().map(Result::is_ok).collect()
    }

    async fn publish_dead(&self, items: &[Item<'_>]) -> Vec<Result<(), Error>> {
        if items.is_empty() {
            return Vec::new();
        }
        if let Err(error) = self.round_trip().await {
            return vec![Err(Error::unavailable(error.to_string())); items.len()];
        }
        let queue = &self.member.queue;
        let at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let copy = |item: &Item<'_>| {
            let Verdict::Dead { reason, attempts } = item.verdict else { unreachable!("only dead letters come here") };
            let death = Death { origin: queue.name().to_owned(), reason: reason.to_string(), attempts: *attempts, at };
            (item.counted.message.copy_as_dead_letter(&death), item.counted.message.body.clone())
        };
        let explain = |error: Error| {
            let problem =
                format!("cannot move a message to the dead-letter queue {:?}: {error}", queue.dead_letter_queue);
            // `create` has made the queue again.
            let is_temporary = error.is_temporary() || (queue.settings.creates && error.kind() == ErrorKind::NotFound);
            if is_temporary { Error::unavailable(problem) } else { Error::new(error.kind(), problem) }
        };
        let results = queue.send_dead_letters(items.iter().map(copy).collect()).await;
        results.into_iter().map(|result| result.map_err(explain)).collect()
    }
}
