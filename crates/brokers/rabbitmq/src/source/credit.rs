//! Fits RabbitMQ's prefetch to what the engine asks for.
//!
//! RabbitMQ pushes, up to a count that is fixed when a consumer starts. So the prefetch grows by adding a consumer to the
//! channel, and shrinks by cancelling them all, after which it grows again.

use std::time::Duration;

use tokio::time::Instant;

/// The prefetch grows by at least this part of itself, so that a few dozen consumers reach any size.
const GROWTH_DIVISOR: usize = 4;
/// A smaller shortage may be only a verdict that is on its way, so it must last this long.
const PATIENCE: Duration = Duration::from_millis(50);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    /// Ask again then.
    Perhaps(Instant),
    /// A consumer with this prefetch.
    Consumer(u16),
}

pub(super) struct Credit {
    /// A queue with a single active consumer would leave a second one idle, so there the prefetch has one size.
    fixed: Option<u16>,
    most: usize,
    /// The prefetch of all consumers that are not cancelled, and how much of it is in use.
    total: usize,
    used: usize,
    /// The tags up to this one came through consumers that are cancelled.
    cancelled_through: u64,
    short_since: Option<Instant>,
}

impl Credit {
    pub fn new(fixed: Option<u16>, most: usize) -> Self {
        Self { fixed, most, total: 0, used: 0, cancelled_through: 0, short_since: None }
    }

    pub fn is_consuming(&self) -> bool {
        self.total > 0
    }

    /// Whether RabbitMQ may send more.
    pub fn is_left(&self) -> bool {
        self.used < self.total
    }

    pub fn delivered(&mut self, count: usize) {
        self.used += count;
    }

    pub fn acknowledged(&mut self, tags: &[u64]) {
        self.used -= tags.iter().filter(|tag| **tag > self.cancelled_through).count();
    }

    pub fn added(&mut self, prefetch: u16) {
        (self.total, self.short_since) = (self.total + usize::from(prefetch), None);
    }

    pub fn cancelled(&mut self, highest_tag: u64) {
        (self.total, self.used, self.cancelled_through) = (0, 0, highest_tag);
    }

    /// For a receive of `wanted` messages, when `ready` are here already, and `held` in all.
    pub fn need(&mut self, wanted: usize, ready: usize, held: usize, now: Instant) -> Need {
        let shortage = wanted.saturating_sub(ready + self.total.saturating_sub(self.used));
        let room = self.most.saturating_sub(held + self.total.saturating_sub(self.used));
        let step = self.total / GROWTH_DIVISOR;
        if shortage == 0 || room <= step {
            self.short_since = None;
            return Need::Nothing;
        }
        if let Some(prefetch) = self.fixed {
            return if self.is_consuming() { Need::Nothing } else { Need::Consumer(prefetch) };
        }
        match *self.short_since.get_or_insert(now) + PATIENCE {
            later if shortage <= step && later > now => Need::Perhaps(later),
            _ => Need::Consumer(shortage.clamp(step, room).try_into().unwrap_or(u16::MAX)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_free_slot_adds_prefetch_only_if_no_verdict_frees_some_soon() {
        let (mut credit, now) = (Credit::new(None, 1000), Instant::now());
        assert_eq!(credit.need(64, 0, 0, now), Need::Consumer(64));
        credit.added(64);
        credit.delivered(64);
        assert_eq!(credit.need(1, 0, 64, now), Need::Perhaps(now + PATIENCE));
        credit.acknowledged(&[1]);
        assert_eq!(credit.need(1, 0, 63, now + PATIENCE), Need::Nothing);
        assert_eq!(credit.need(2, 0, 63, now + PATIENCE), Need::Perhaps(now + 2 * PATIENCE));
        assert_eq!(credit.need(2, 0, 63, now + 2 * PATIENCE), Need::Consumer(16));
        assert_eq!(credit.need(5000, 0, 63, now), Need::Consumer(936));
    }
}
