//! Decides when to ask the broker for messages, and for how many. Room is reserved before asking, so that nothing
//! fetched ever has to be turned away.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Health, Policy};
use crate::broker::contract::{Limits, Want};
use crate::limits::BYTES_PER_CALL;
use crate::{Error, Retry};

/// The first pause after an error, and the least time between polls of an empty queue.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Fetcher {
    per_receive: usize,
    /// How many messages like the last ones make a call's worth of bytes. Not every broker can stop at a size.
    fitting: usize,
    widest_window: usize,
    is_billed: bool,
    wait: Duration,
    backoff: Retry,
    /// How many receives may be in flight: it doubles on a full reply, and is 1 again after an empty one.
    window: usize,
    in_flight: usize,
    reserved: usize,
    stop: CancellationToken,
    paused_until: Option<Instant>,
    failures: u32,
    last_answer: Option<Instant>,
    error: Option<Error>,
}

impl Fetcher {
    pub fn new(policy: &Policy, limits: Limits) -> Self {
        Self {
            per_receive: limits.per_receive.min(policy.receive_max.unwrap_or(usize::MAX)),
            fitting: usize::MAX,
            widest_window: limits.in_parallel,
            is_billed: limits.is_billed,
            wait: policy.receive_wait,
            backoff: Retry::default().backoff(SHORTEST_PAUSE).max_backoff(policy.receive_max_backoff),
            window: 1,
            in_flight: 0,
            reserved: 0,
            stop: CancellationToken::new(),
            paused_until: None,
            failures: 0,
            last_answer: None,
            error: None,
        }
    }

    /// Asking for whatever is free would shrink to one message a call under load, and waiting for a whole batch of
    /// free slots would idle them. So a receive waits for half the prefetch, which the other half covers.
    pub fn would_ask(&self, room: usize, prefetch: usize) -> bool {
        self.in_flight < self.window
            && self.paused_until.is_none()
            && room.saturating_sub(self.reserved) >= (prefetch / 2).clamp(1, self.per_receive)
    }

    pub fn ask(&mut self, room: usize, prefetch: usize, now: Instant) -> Option<Want> {
        self.paused_until.take_if(|until| *until <= now);
        if !self.would_ask(room, prefetch) {
            return None;
        }
        let max = (room - self.reserved).min(self.per_receive).min(self.fitting);
        self.in_flight += 1;
        self.reserved += max;
        // Until the broker is known to answer, a long poll would only put off finding out.
        let wait = if self.is_answering() { self.wait } else { Duration::ZERO };
        Some(Want { max, max_bytes: BYTES_PER_CALL, wait, stop: self.stop.clone() })
    }

    pub fn answered(&mut self, want: &Want, count: usize, bytes: usize, now: Instant) {
        self.returned(want);
        if let Some(mean) = bytes.checked_div(count) {
            self.fitting = BYTES_PER_CALL.div_ceil(mean.max(1));
        }
        if count == 0 {
            self.window = 1;
            if self.wait < SHORTEST_PAUSE {
                self.paused_until = Some(now + (SHORTEST_PAUSE - self.wait));
            }
        } else if count >= want.max {
            self.window = (self.window * 2).min(self.widest_window);
        }
        (self.failures, self.error, self.last_answer) = (0, None, Some(now));
    }

    pub fn failed(&mut self, want: &Want, error: Error, jitter: f64, now: Instant) {
        self.returned(want);
        self.window = 1;
        // The reply may have been too large to arrive in time, and would be so again. A billed one is small as it is.
        if !self.is_billed {
            self.fitting = want.max.div_ceil(2);
        }
        self.failures = self.failures.saturating_add(1);
        self.paused_until = Some(now + self.backoff.delay(self.failures, jitter).max(SHORTEST_PAUSE / 2));
        self.error = Some(error);
    }

    fn returned(&mut self, want: &Want) {
        self.in_flight -= 1;
        self.reserved -= want.max;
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
        Health { since_last_answer: self.last_answer.map(|at| now - at), error: self.error.clone() }
    }
}
