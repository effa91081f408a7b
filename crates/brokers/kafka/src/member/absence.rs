//! When a member stays out of its group. One that is paused or has no worker would hold up the partitions that it owns.

use std::time::{Duration, Instant};

/// Kafka lets the offsets of an empty group expire, after a week by default. So the member comes back this often to commit.
const LONGEST_ABSENCE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Absence {
    idle_since: Option<Instant>,
    until: Option<Instant>,
}

impl Absence {
    /// Gives whether the member has now been idle for as long as `patience`.
    pub fn observe(&mut self, is_idle: bool, patience: Duration, now: Instant) -> bool {
        if !is_idle {
            *self = Self::default();
        }
        is_idle && now >= *self.idle_since.get_or_insert(now) + patience
    }

    pub fn begin(&mut self, now: Instant) {
        self.until = Some(now + LONGEST_ABSENCE);
    }

    pub fn lasts(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absence_ends_with_the_idleness_or_before_the_offsets_could_expire() {
        let (mut absence, patience, start) = (Absence::default(), Duration::from_secs(30), Instant::now());
        let now = start + patience;
        assert!(!absence.observe(true, patience, start) && absence.observe(true, patience, now));
        absence.begin(now);
        assert!(absence.lasts(now) && !absence.lasts(now + Duration::from_secs(24 * 3600)));
        assert!(!absence.observe(false, patience, now) && !absence.lasts(now));
        assert!(!absence.observe(true, patience, now));
    }
}
