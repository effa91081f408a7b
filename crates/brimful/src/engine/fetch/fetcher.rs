//! Decides when to ask the broker for messages, and for how many. Room is reserved before asking, so that nothing
//! fetched has to be turned away. The exception is a backlog that is held: messages that go straight back take no room, so a
//! receive is enlarged by the share of them in the last reply.

use std::time::Duration;

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::{Error, Priority, ReceiveRequest, SourceCapabilities};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::engine::policy::Policy;
use crate::engine::report::Health;
use crate::retry::Retry;

/// The first pause after an error, and the least time between polls of an empty queue.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// A receive is enlarged to at most this many times the last reply, so that little is fetched in vain where the backlog ends.
const MOST_GROWTH: usize = 4;

/// One receive, and how much of the room it has reserved.
pub(in crate::engine) struct Receive {
    pub request: ReceiveRequest,
    pub reserved: usize,
}

impl Receive {
    /// Whether it came from [`Fetcher::check_for_high`].
    pub fn is_check(&self) -> bool {
        self.reserved == 0
    }
}

pub(in crate::engine) struct Fetcher {
    per_receive: usize,
    /// How many messages of the recent size fit in one call, for brokers that cannot stop a receive at a size.
    max_by_size: usize,
    max_window: usize,
    is_billed: bool,
    wait: Duration,
    backoff: Retry,
    /// How many receives may be in flight: it doubles on a full reply, and is 1 again after an empty one.
    window: usize,
    in_flight: usize,
    reserved: usize,
    /// Of the last reply, if it was full: how many messages went straight back to the broker, and how many stayed.
    sent_back: usize,
    kept: usize,
    stop: CancellationToken,
    paused_until: Option<Instant>,
    failures: u32,
    last_answer: Option<Instant>,
    error: Option<Error>,
}

impl Fetcher {
    pub fn new(policy: &Policy, source: SourceCapabilities) -> Self {
        Self {
            per_receive: source.per_receive.min(policy.receive_max.unwrap_or(usize::MAX)),
            max_by_size: usize::MAX,
            max_window: source.in_parallel,
            is_billed: source.is_billed,
            wait: policy.receive_wait,
            backoff: Retry::default().backoff(SHORTEST_PAUSE).max_backoff(policy.receive_max_backoff),
            window: 1,
            in_flight: 0,
            reserved: 0,
            sent_back: 0,
            kept: 0,
            stop: CancellationToken::new(),
            paused_until: None,
            failures: 0,
            last_answer: None,
            error: None,
        }
    }

    /// A receive goes out once half the prefetch is free, while the other half keeps the slots busy. Asking sooner would
    /// shrink to one message a call under load, and asking later would leave slots idle.
    pub fn would_receive(&self, room: usize, prefetch: usize) -> bool {
        self.in_flight < self.window
            && self.paused_until.is_none()
            && room.saturating_sub(self.reserved) >= (prefetch / 2).clamp(1, self.per_receive)
    }

    pub fn next_receive(&mut self, room: usize, prefetch: usize, now: Instant) -> Option<Receive> {
        self.paused_until.take_if(|until| *until <= now);
        if !self.would_receive(room, prefetch) {
            return None;
        }
        let most = self.per_receive.min(self.max_by_size);
        let reserved = (room - self.reserved).min(most);
        // With one free slot, two are counted, or the size would grow by one message at a time.
        let extra =
            (reserved.max(2) * self.sent_back / (self.kept + 1)).min(MOST_GROWTH * (self.sent_back + self.kept));
        let max = (reserved + extra).min(most);
        self.in_flight += 1;
        self.reserved += reserved;
        // A short poll shows sooner whether the broker is answering.
        let wait = if self.is_answering() { self.wait } else { Duration::ZERO };
        let mut request = ReceiveRequest::new(max, wait);
        request.stop = self.stop.clone();
        Some(Receive { request, reserved })
    }

    /// A receive that reserves no room, does not wait, and takes up to `max` high messages.
    pub fn check_for_high(&mut self, max: usize) -> Receive {
        self.in_flight += 1;
        let mut request = ReceiveRequest::new(max.min(self.per_receive).min(self.max_by_size), Duration::ZERO);
        request.priorities = &[Priority::High];
        Receive { request, reserved: 0 }
    }

    /// When the last receive was answered, if none is in flight or has failed since.
    pub fn idle_since(&self) -> Option<Instant> {
        self.last_answer.filter(|_| self.in_flight == 0 && self.paused_until.is_none())
    }

    /// Of the `count` messages in a reply, `sent_back` were held.
    pub fn sent_back(&mut self, receive: &Receive, sent_back: usize, count: usize) {
        let is_full = count >= receive.request.max;
        (self.sent_back, self.kept) = if is_full { (sent_back, count.saturating_sub(sent_back)) } else { (0, 0) };
    }

    pub fn answered(&mut self, receive: &Receive, count: usize, bytes: usize, now: Instant) {
        self.end_receive(receive);
        if let Some(mean) = bytes.checked_div(count) {
            self.max_by_size = BYTES_PER_CALL.div_ceil(mean.max(1));
        }
        if receive.is_check() {
            // It says nothing about the backlog.
        } else if count == 0 {
            self.window = 1;
            if self.wait < SHORTEST_PAUSE {
                self.paused_until = Some(now + (SHORTEST_PAUSE - self.wait));
            }
        } else if count >= receive.request.max {
            self.window = (self.window * 2).min(self.max_window);
        }
        (self.failures, self.error, self.last_answer) = (0, None, Some(now));
    }

    pub fn failed(&mut self, receive: &Receive, error: Error, jitter: f64, now: Instant) {
        self.end_receive(receive);
        self.window = 1;
        // The reply may have been too large to arrive in time, so ask for half as much. Billed calls are small anyway.
        if !self.is_billed && !receive.is_check() {
            self.max_by_size = receive.request.max.div_ceil(2);
        }
        self.failures = self.failures.saturating_add(1);
        self.paused_until = Some(now + self.backoff.delay(self.failures, jitter).max(SHORTEST_PAUSE / 2));
        self.error = Some(error);
    }

    fn end_receive(&mut self, receive: &Receive) {
        self.in_flight -= 1;
        self.reserved -= receive.reserved;
    }

    /// Ends the waits of the receives in flight.
    pub fn interrupt(&mut self) {
        std::mem::take(&mut self.stop).cancel();
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.paused_until
    }

    pub fn is_answering(&self) -> bool {
        self.last_answer.is_some() && self.error.is_none()
    }

    pub fn health(&self, now: Instant) -> Health {
        Health { since_last_answer: self.last_answer.map(|at| now - at), error: self.error.clone(), warning: None }
    }
}
