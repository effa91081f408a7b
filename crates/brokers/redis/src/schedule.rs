//! When a consumer runs its receive script next, and so how long its reads may block.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use brimful_broker::ReceiveRequest;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// The time between scripts, unless the URL sets `idle_poll`. It bounds how late we notice a stop signal, or a retry
/// that another process stored.
pub(crate) const USUAL_POLL: Duration = Duration::from_millis(250);
/// Behind a backlog, the script runs this many times as often, so that a high message is found soon.
const CHECKS_PER_POLL: u32 = 10;

/// A script costs Redis about 0.1 ms. So beyond this many consumers, those that are idle poll less often in proportion.
const CONSUMERS_AT_USUAL_POLL: u32 = 64;
const LONGEST_STRETCHED_POLL: Duration = Duration::from_secs(2);
/// A consumer is idle once it has had no message for this long.
const IDLE_AFTER: Duration = Duration::from_secs(30);

/// Each schedule holds a clone, so that the clones count the consumers of one connection.
#[derive(Clone, Default)]
pub(crate) struct Consumers(Arc<()>);

pub(crate) struct Schedule {
    pub poll: Duration,
    consumers: Consumers,
    longest_poll: Duration,
    busy_until: Mutex<Instant>,
    /// When the script should next look for high messages.
    check_at: Mutex<Instant>,
    script_at: watch::Sender<Instant>,
}

impl Schedule {
    pub fn new(poll: Option<Duration>, lease: Duration, consumers: Consumers) -> Self {
        Self {
            poll: poll.unwrap_or(USUAL_POLL),
            consumers,
            // A consumer is a member for a lease after each script.
            longest_poll: poll.unwrap_or((lease / 2).clamp(USUAL_POLL, LONGEST_STRETCHED_POLL)),
            busy_until: Instant::now().into(),
            check_at: Instant::now().into(),
            script_at: watch::Sender::new(Instant::now()),
        }
    }

    pub fn is_due(&self) -> bool {
        *self.script_at.borrow() <= Instant::now()
    }

    /// Returns once the script is due.
    pub async fn until_due(&self) {
        let mut script_at = self.script_at.subscribe();
        loop {
            let at = *script_at.borrow_and_update();
            if at <= Instant::now() || timeout_at(at, script_at.changed()).await.is_err() {
                return;
            }
        }
    }

    pub fn check_at(&self) -> Instant {
        *self.check_at.lock()
    }

    pub fn is_check_due(&self) -> bool {
        self.check_at() <= Instant::now()
    }

    pub fn note_check(&self) {
        *self.check_at.lock() = Instant::now() + self.poll / CHECKS_PER_POLL;
    }

    /// Call this before running the script, since a retry that is settled meanwhile may bring the next run forward.
    pub fn restart(&self) {
        // If early runs put the next one off, the read after a backlog would block, and delay a drain, for a whole poll.
        if self.is_due() {
            self.script_at.send_replace(Instant::now() + self.next_poll());
        }
    }

    fn next_poll(&self) -> Duration {
        if *self.busy_until.lock() > Instant::now() {
            return self.poll;
        }
        let consumers = u32::try_from(Arc::strong_count(&self.consumers.0)).unwrap_or(u32::MAX);
        (USUAL_POLL * consumers / CONSUMERS_AT_USUAL_POLL).clamp(self.poll, self.longest_poll)
    }

    pub fn note_messages(&self) {
        let now = Instant::now();
        let was_idle = std::mem::replace(&mut *self.busy_until.lock(), now + IDLE_AFTER) <= now;
        if was_idle {
            self.run_within(self.poll);
        }
    }

    pub fn run_within(&self, wait: Duration) {
        let at = Instant::now() + wait;
        self.script_at.send_modify(|script_at| *script_at = at.min(*script_at));
    }

    /// How long a read may block, if it must be over by `deadline`.
    pub fn block(&self, deadline: Instant) -> Duration {
        deadline.min(*self.script_at.borrow()).saturating_duration_since(Instant::now())
    }

    /// Returns if a read that blocks for `block` from now should be given up: the request is stopped, or the script is
    /// due much sooner. That costs the read its socket, so a short block is left to end.
    pub async fn interruption(&self, block: Duration, request: &ReceiveRequest) {
        if block <= USUAL_POLL {
            return pending().await;
        }
        let (ends_at, mut script_at) = (Instant::now() + block, self.script_at.subscribe());
        let brought_forward = async { script_at.wait_for(|at| *at + USUAL_POLL < ends_at).await.is_ok() };
        request.stop.run_until_cancelled(brought_forward).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_early_run_does_not_put_off_the_next() {
        let (schedule, deadline) =
            (Schedule::new(None, IDLE_AFTER, Consumers::default()), Instant::now() + USUAL_POLL * 10);
        schedule.restart();
        tokio::time::advance(USUAL_POLL / 2).await;
        schedule.restart();
        assert_eq!(schedule.block(deadline), USUAL_POLL / 2);

        tokio::time::advance(USUAL_POLL / 2).await;
        schedule.restart();
        assert_eq!(schedule.block(deadline), USUAL_POLL);
    }

    #[tokio::test(start_paused = true)]
    async fn among_many_consumers_only_an_idle_one_polls_less_often() {
        let (consumers, deadline) = (Consumers::default(), Instant::now() + IDLE_AFTER * 10);
        let _others = vec![consumers.clone(); 1000];
        let [schedule, with_short_lease] =
            [30, 1].map(|lease| Schedule::new(None, Duration::from_secs(lease), consumers.clone()));
        let poll = |schedule: &Schedule| {
            schedule.restart();
            schedule.block(deadline)
        };
        assert_eq!([poll(&schedule), poll(&with_short_lease)], [LONGEST_STRETCHED_POLL, Duration::from_millis(500)]);

        schedule.note_messages();
        assert_eq!(schedule.block(deadline), USUAL_POLL);
        tokio::time::advance(USUAL_POLL).await;
        assert_eq!(poll(&schedule), USUAL_POLL);
        tokio::time::advance(IDLE_AFTER).await;
        assert_eq!(poll(&schedule), LONGEST_STRETCHED_POLL);
    }
}
