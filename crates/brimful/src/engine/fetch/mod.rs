//! Receiving: how much room there is for more messages, and what to do with a reply.

pub(super) mod fetcher;
pub(super) mod prefetch;
pub(super) mod priority_order;

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::{Priority, Result};
use tokio::time::Instant;

use self::fetcher::Receive;
use super::lease::renewal_time;
use super::state::{Action, State, no_later_than};
use crate::handler::context::Routed;

/// Once the waiting messages add up to this, nothing is prefetched, and receives only fill free slots.
const MAX_WAITING_BYTES: usize = 32 * 1024 * 1024;
/// The longest wait of a receive that the automatic prefetch enlarged. The estimate goes out of date: what arrives
/// after a burst of fast messages may be slow, and should be left to other servers.
const LONGEST_PREFETCH_WAIT: Duration = Duration::from_secs(1);
/// While prefetched messages leave no room to receive, the broker is asked this often for high ones to go before them.
const HIGH_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Where keys take turns, the broker gets a call at least this often, to sort what has been published.
const SORT_INTERVAL: Duration = Duration::from_millis(500);

impl State {
    /// How many more messages may be held.
    pub(super) fn room(&self) -> usize {
        let counts = self.table.counts();
        let beyond_slots = self.beyond_slots();
        let capacity = self.policy.concurrency + beyond_slots;
        // A finished handler frees its slot at once, but too many unconfirmed verdicts hold fetching back.
        let excess_verdicts = counts.settling.saturating_sub(self.policy.max_unconfirmed.unwrap_or(capacity));
        let lost_to_size =
            if counts.waiting_bytes < MAX_WAITING_BYTES { 0 } else { beyond_slots - self.held.parked_messages() };
        let room = capacity.saturating_sub(self.slots.len() + counts.waiting + excess_verdicts + lost_to_size);
        room.min(self.fetch_limit.messages.saturating_sub(self.runnable()))
    }

    /// The waiting messages that count towards admission's limit on fetching.
    fn runnable(&self) -> usize {
        self.table.counts().waiting.saturating_sub(self.blocked() + self.held.parked_messages())
    }

    /// How many messages may wait while every slot is busy.
    fn beyond_slots(&self) -> usize {
        self.prefetch + self.room_for_blocked() + self.batches.room() + self.held.parked_messages()
    }

    /// The messages that wait behind their keys or for a backoff.
    fn blocked(&self) -> usize {
        self.key_queues.followers() + self.backing_off.len()
    }

    /// Extra room for blocked messages, so that they do not keep other keys from the free slots. It is at most one
    /// receive for each slot.
    pub(super) fn room_for_blocked(&self) -> usize {
        if !self.source.delivers_key_batches || self.policy.prefetch.is_some() {
            return 0;
        }
        self.blocked().min(self.policy.concurrency * self.source.per_receive)
    }

    pub(super) fn fetch(&mut self, now: Instant) {
        let concurrency = self.policy.concurrency;
        let prefetch = self.policy.prefetch.unwrap_or_else(|| self.prefetch_estimator.estimate(concurrency, now));
        self.fetch_limit = self.admission.fetch_limit(self.batches.room(), now);
        self.prefetch = prefetch.min(self.admission.prefetch_limit(now)).min(self.fetch_limit.messages);
        self.check_quotas(now);
        while self.is_consuming()
            && let Some(mut receive) = self.fetcher.next_receive(self.room(), self.prefetch, now)
        {
            if self.policy.prefetch.is_none() && receive.reserved > concurrency + self.batches.room() {
                receive.request.wait = receive.request.wait.min(LONGEST_PREFETCH_WAIT);
            }
            receive.request.priorities = self.priority_order.next();
            self.send_receive(receive, now);
        }
        if self.check_due_at().is_some_and(|at| at <= now) {
            let receive = self.fetcher.check_for_high(self.room_for_high());
            self.send_receive(receive, now);
        }
    }

    fn send_receive(&mut self, mut receive: Receive, now: Instant) {
        if self.source.scheduling {
            self.add_quotas(&mut receive, now);
        }
        self.actions.push(Action::Receive(receive));
    }

    /// When a receive should go out though there is no room: for high messages, or to let the broker sort.
    pub(super) fn check_due_at(&self) -> Option<Instant> {
        let idle_since = self.fetcher.idle_since().filter(|_| self.source.scheduling && self.is_consuming())?;
        if self.is_sorting {
            Some(idle_since)
        } else if self.room_for_high() > 0 {
            Some(idle_since + HIGH_CHECK_INTERVAL)
        } else {
            self.policy.key_turns.map(|_| idle_since + SORT_INTERVAL)
        }
    }

    /// High messages are fetched beyond the room only to go before prefetched ones. With none of those, the next free slot
    /// makes a receive anyway, and until then a high message is better left to other servers.
    fn room_for_high(&self) -> usize {
        let high = self.ready.runs_of(Priority::High);
        let is_full = self.table.counts().waiting_bytes >= 2 * MAX_WAITING_BYTES || self.admission.is_isolating();
        if is_full || self.ready.runs() == high { 0 } else { self.policy.concurrency.saturating_sub(high) }
    }

    pub(super) fn received(
        &mut self,
        receive: &Receive,
        sent_at: Instant,
        reply: Result<Vec<Arc<Routed>>>,
        now: Instant,
    ) {
        let request = &receive.request;
        let deliveries = match reply {
            Ok(deliveries) => deliveries,
            Err(error) => {
                self.fetcher.failed(receive, error.clone(), self.jitter.f64(), now);
                return self.report_broker(error);
            }
        };
        self.write_error.take_if(|_| self.table.len() == 0);
        let (count, mut bytes, mut by_priority) = (deliveries.len(), 0, [0; 3]);
        for routed in &deliveries {
            bytes += routed.delivery.content.size();
            by_priority[routed.priority as usize] += 1;
        }
        self.fetcher.answered(receive, count, bytes, now);
        if !receive.is_check() {
            self.priority_order.answered(request, by_priority);
            // Any other reply may include a long poll's wait.
            if request.wait.is_zero() || count >= request.max {
                self.prefetch_estimator.record_round_trip(now - sent_at);
            }
        }
        self.totals.received += count as u64;
        self.observe_reply(request, &deliveries);
        let returned_before = self.held.returned;
        self.accept(deliveries, now);
        if !receive.is_check() {
            self.fetcher.sent_back(receive, (self.held.returned - returned_before) as usize, count);
            if request.max > receive.reserved {
                self.release_surplus(receive.reserved);
            }
        }
    }

    fn accept(&mut self, deliveries: Vec<Arc<Routed>>, now: Instant) {
        let (renew_at, lease_ends) = (renewal_time(now, self.policy.lease), now + self.policy.lease);
        // A key's head waits for the whole reply, since the messages behind it may join its batch.
        let mut heads = Vec::new();
        for routed in deliveries {
            no_later_than(&mut self.check_leases_at, renew_at);
            let key = self.ordering_key(&routed).cloned();
            let entry = self.table.insert(routed, renew_at, lease_ends);
            if !self.is_consuming() || self.admission.has_no_capacity() {
                self.release(entry);
            } else if !self.policy.ordered {
                self.enqueue(entry, now);
            } else if key.is_none_or(|key| self.key_queues.push(&key, entry)) {
                heads.push(entry);
            }
        }
        heads.into_iter().for_each(|head| self.enqueue(head, now));
        self.close_full_key_batches(now);
    }

    /// A receive that was enlarged for held messages has met others. Those that there is no room for go back.
    fn release_surplus(&mut self, reserved: usize) {
        while (self.slots.len() + self.table.counts().waiting > self.policy.concurrency + self.beyond_slots()
            || self.runnable() > self.fetch_limit.messages.max(reserved))
            && let Some(run) = self.ready.pop_last()
        {
            self.release_those_waiting(run);
        }
    }
}
