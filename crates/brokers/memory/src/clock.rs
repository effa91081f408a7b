//! Shows Tokio's clock as the time of day.

use std::time::SystemTime;

use tokio::time::Instant;

pub(crate) struct Clock {
    opened: Instant,
    opened_at: SystemTime,
}

impl Clock {
    pub fn new() -> Self {
        Self { opened: Instant::now(), opened_at: SystemTime::now() }
    }

    /// Paused time runs ahead of the system's clock, and a machine's sleep leaves Tokio's behind. So the later one counts.
    pub fn now(&self) -> SystemTime {
        SystemTime::now().max(self.opened_at + self.opened.elapsed())
    }

    pub fn time_of(&self, instant: Instant) -> SystemTime {
        let (now, time) = (Instant::now(), self.now());
        if instant > now { time + (instant - now) } else { time - (now - instant) }
    }
}
