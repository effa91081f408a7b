//! When a schedule's ticks come.

use std::time::Duration;

use brimful_broker::limits::MAX_DURATION;
use brimful_broker::{Error, Result};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use crate::digest::short_digest;

/// Milliseconds since 1970.
pub(super) type Millis = i64;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Intervals are counted from this Monday's midnight, so that every server finds the same ticks.
const INTERVALS_BEGIN: civil::DateTime = civil::datetime(2024, 1, 1, 0, 0, 0, 0);
const MAX_EXPRESSION_BYTES: usize = 1024;
const FINGERPRINT_BYTES: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct Timing {
    rule: Rule,
    pub zone: TimeZone,
}

#[derive(Clone, Debug)]
enum Rule {
    Cron(Box<Cron>),
    Every(Millis),
}

impl Timing {
    pub fn cron(expression: &str) -> Result<Self> {
        let refuse = |problem: &str| {
            let form =
                "write five fields (minute, hour, day, month, weekday), as in 0 2 * * *, or six with seconds first";
            Error::settings(format!("the cron expression {problem}; {form}"))
        };
        if expression.len() > MAX_EXPRESSION_BYTES {
            return Err(refuse("is over 1 KiB"));
        }
        // As in Vixie cron, a list of hours is a set of fixed times, which daylight saving time neither skips nor repeats.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
        let parsed = parser.seconds(Seconds::Optional).year(Year::Disallowed).build().parse(expression.trim());
        let cron =
            parsed.map_err(|error| refuse(&format!("is not valid ({})", error.to_string().trim_end_matches('.'))))?;
        let timing = Self { rule: Rule::Cron(Box::new(cron)), zone: TimeZone::UTC };
        let never = || Error::settings("the cron expression never fires; check that its month has such a day");
        timing.next_after(Timestamp::now().as_millisecond()).ok_or_else(never).map(|_| timing)
    }

    pub fn every(interval: Duration) -> Result<Self> {
        if !(SHORTEST_INTERVAL..=MAX_DURATION).contains(&interval) {
            return Err(Error::settings("a schedule's interval must be from 100ms to 3,650 days"));
        }
        Ok(Self { rule: Rule::Every(interval.as_millis() as Millis), zone: TimeZone::UTC })
    }

    pub fn next_after(&self, time: Millis) -> Option<Millis> {
        match &self.rule {
            Rule::Cron(cron) => {
                Some(cron.find_next_occurrence(&self.second_of(time)?, false).ok()?.timestamp().as_millisecond())
            }
            Rule::Every(interval) => self.last_until(time)?.checked_add(*interval),
        }
    }

    /// The latest tick at or before `time`.
    pub fn last_until(&self, time: Millis) -> Option<Millis> {
        match &self.rule {
            Rule::Cron(cron) => {
                Some(cron.find_previous_occurrence(&self.second_of(time)?, true).ok()?.timestamp().as_millisecond())
            }
            Rule::Every(interval) => {
                let begin = self.zone.to_timestamp(INTERVALS_BEGIN).ok()?.as_millisecond();
                Some(time - (time - begin).rem_euclid(*interval))
            }
        }
    }

    pub fn ticks_after(&self, time: Millis) -> impl Iterator<Item = Millis> {
        std::iter::successors(self.next_after(time), |tick| self.next_after(*tick))
    }

    /// Tells an edited timing from the one that a record was written for.
    pub fn fingerprint(&self) -> String {
        let rule = match &self.rule {
            Rule::Cron(cron) => cron.as_str().split_whitespace().collect::<Vec<_>>().join(" "),
            Rule::Every(interval) => interval.to_string(),
        };
        short_digest(&[rule.as_bytes(), self.zone.iana_name().unwrap_or_default().as_bytes()], FINGERPRINT_BYTES)
    }

    fn second_of(&self, time: Millis) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second(time.div_euclid(1000)).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next ticks in Berlin, as times of day with their offsets. Each is checked against the search backwards.
    fn in_berlin(timing: Result<Timing>, after: &str, count: usize) -> Vec<String> {
        let timing = Timing { zone: TimeZone::get("Europe/Berlin").unwrap(), ..timing.unwrap() };
        let ticks: Vec<_> =
            timing.ticks_after(after.parse::<Timestamp>().unwrap().as_millisecond()).take(count).collect();
        for pair in ticks.windows(2) {
            assert_eq!([timing.last_until(pair[1] - 1), timing.last_until(pair[1])], [Some(pair[0]), Some(pair[1])]);
        }
        ticks.iter().map(|tick| timing.second_of(*tick).unwrap().strftime("%d %H:%M%:::z").to_string()).collect()
    }

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn when_clocks_go_forward_a_fixed_time_runs_after_the_gap_and_a_wildcard_skips_it() {
        let ticks = |timing, count| in_berlin(timing, "2030-03-30T01:00+01:00", count);
        assert_eq!(ticks(Timing::cron("30 2 * * *"), 3), ["30 02:30+01", "31 03:00+02", "01 02:30+02"]);
        assert_eq!(ticks(Timing::cron("30 2,14 * * *"), 3), ["30 02:30+01", "30 14:30+01", "31 03:00+02"]);
        assert_eq!(ticks(Timing::cron("30 * 31 * *"), 3), ["31 00:30+01", "31 01:30+01", "31 03:30+02"]);
        assert_eq!(ticks(Timing::every(HOUR * 24), 2), ["31 00:00+01", "01 01:00+02"]);
    }

    #[test]
    fn when_clocks_go_back_a_fixed_time_runs_once_and_a_wildcard_in_both_hours() {
        let ticks = |timing, count| in_berlin(timing, "2030-10-27T01:00+02:00", count);
        assert_eq!(ticks(Timing::cron("30 2 * * *"), 2), ["27 02:30+02", "28 02:30+01"]);
        assert_eq!(ticks(Timing::cron("30 2,14 * * *"), 2), ["27 02:30+02", "27 14:30+01"]);
        assert_eq!(ticks(Timing::cron("30 * * * *"), 4), ["27 01:30+02", "27 02:30+02", "27 02:30+01", "27 03:30+01"]);
        assert_eq!(ticks(Timing::every(HOUR), 3), ["27 02:00+02", "27 02:00+01", "27 03:00+01"]);
    }

    #[test]
    fn a_search_from_inside_the_repeated_hour_does_not_find_a_fixed_time_again() {
        assert_eq!(in_berlin(Timing::cron("30 2 * * *"), "2030-10-27T02:10+01:00", 1), ["28 02:30+01"]);
    }

    #[test]
    fn six_fields_begin_with_seconds_and_what_never_fires_is_refused() {
        assert_eq!(
            Timing::cron("*/15 * * * * *").unwrap().ticks_after(15_999).take(2).collect::<Vec<_>>(),
            [30_000, 45_000]
        );
        assert!(
            Timing::cron("0 0 29 2 *").is_ok()
                && Timing::cron("@daily").is_ok()
                && Timing::cron("0 9 * * mon-fri").is_ok()
        );
        for never in ["0 0 30 2 *", "0 0 31 4,6 *"] {
            assert!(Timing::cron(never).unwrap_err().to_string().contains("never fires"), "{never}");
        }
        for wrong in ["", "* * * *", "60 * * * *", "0 0 0 1 1 * 2099", "*/0 * * * *", "주 * * * *", "@reboot"] {
            assert!(Timing::cron(wrong).is_err(), "{wrong}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn any_expression_is_refused_or_ticks_forwards(
            expression in "((\\*|\\*|\\*|[0-9]{1,2}|[0-7]|L|\\?|MON|FEB|한|99999999999)([-,/#][0-9L]{1,2}|W|L)? ){5,6}",
            after in 1_700_000_000_000..4_000_000_000_000_i64,
        ) {
            if let Ok(timing) = Timing::cron(&expression) {
                let timing = Timing { zone: TimeZone::get("Australia/Lord_Howe").unwrap(), ..timing };
                let times: Vec<_> = std::iter::once(after).chain(timing.ticks_after(after).take(3)).collect();
                assert!(times.is_sorted_by(|earlier, later| earlier < later), "{times:?}");
            }
        }
    }
}
