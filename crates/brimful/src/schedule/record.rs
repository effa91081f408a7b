//! What is stored of a schedule, and how its ticks advance that.

use brimful_broker::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::Missed;
use super::timing::{Millis, Timing};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Record {
    /// The oldest version whose code can work with it.
    v: u32,
    /// The fingerprint of the timing that last wrote it.
    pub timing: String,
    /// Every tick up to this time is published or skipped. It never goes back, so no tick is published twice.
    pub through: Millis,
    /// The last tick that was published.
    pub last: Option<Millis>,
}

impl Record {
    pub fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).ok().filter(|record: &Self| record.v <= VERSION).ok_or_else(|| {
            Error::new(
                ErrorKind::Format,
                "the schedule is stored in a format that this release cannot read; upgrade Brimful",
            )
        })
    }

    pub fn to_text(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// The record with which a new or edited timing begins. It has no ticks in the past.
    pub fn begin(before: Option<&Self>, timing: String, now: Millis) -> Self {
        let through = before.map_or(now, |before| before.through.max(now));
        Self { v: VERSION, timing, through, last: before.and_then(|before| before.last) }
    }
}

/// The ticks that are due, and which of them were missed.
pub(super) struct Due<'a> {
    pub timing: &'a Timing,
    pub after: Millis,
    /// A tick up to this time was missed.
    pub missed_until: Millis,
    pub now: Millis,
}

impl Due<'_> {
    /// Up to `most` ticks to publish, and the time through which they advance the record. `None` if nothing is due.
    pub fn plan(&self, missed: Missed, most: usize) -> Option<(Vec<Millis>, Millis)> {
        let first = self.timing.next_after(self.after).filter(|first| *first <= self.now)?;
        let skips = first <= self.missed_until && missed != Missed::All;
        let after = if skips { self.missed_until } else { self.after };
        let last_missed =
            (skips && missed == Missed::Last).then(|| self.timing.last_until(after).map_or(first, |it| it.max(first)));
        let on_time = self.timing.ticks_after(after).take_while(|tick| *tick <= self.now);
        let ticks: Vec<_> = last_missed.into_iter().chain(on_time).take(most).collect();
        let through = ticks.last().map_or(after, |last| after.max(*last));
        Some((ticks, through))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn missed_ticks_are_published_as_the_schedule_asks_and_later_ones_always() {
        let timing = Timing::every(Duration::from_secs(1)).unwrap();
        let due = |missed_until, now| Due { timing: &timing, after: 1000, missed_until, now };
        assert_eq!(due(4500, 5500).plan(Missed::All, 9), Some((vec![2000, 3000, 4000, 5000], 5000)));
        assert_eq!(due(4500, 5500).plan(Missed::All, 2), Some((vec![2000, 3000], 3000)));
        assert_eq!(due(4500, 5500).plan(Missed::Last, 9), Some((vec![4000, 5000], 5000)));
        assert_eq!(due(4500, 4600).plan(Missed::Last, 9), Some((vec![4000], 4500)));
        assert_eq!(due(4500, 4600).plan(Missed::None, 9), Some((vec![], 4500)));
        assert_eq!(due(0, 3000).plan(Missed::None, 9), Some((vec![2000, 3000], 3000)));
        assert_eq!(due(0, 1999).plan(Missed::All, 9), None);
    }

    #[test]
    fn the_stored_form_is_read_and_a_newer_one_is_refused() {
        let record = Record::parse(r#"{"v":1,"timing":"ab","through":5,"last":null,"added":0}"#).unwrap();
        assert_eq!(
            (&record, Record::parse(&record.to_text())),
            (&Record::begin(None, "ab".into(), 5), Ok(record.clone()))
        );
        assert_eq!(Record::parse(r#"{"v":2,"timing":"ab","through":5}"#).unwrap_err().kind(), ErrorKind::Format);
    }
}
