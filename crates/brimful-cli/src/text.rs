//! Parsers for what people type, and decoders for the files that they save.

use std::io::Read;
use std::time::{Duration, SystemTime};

use brimful::broker::limits::MAX_DURATION;
use encoding_rs::Encoding;

pub fn duration(text: &str) -> Result<Duration, String> {
    // In capitals, 5M would be read as five months.
    match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err("a duration may be at most 3650d".to_owned()),
        Err(_) => Err("a duration is a number and a unit, such as 200ms, 30s, 5m, 2h or 7d".to_owned()),
    }
}

/// A number of messages and a period.
pub type Rate = (u32, Duration);

/// Reads a rate such as `200/s`.
pub fn rate(text: &str) -> Result<Rate, String> {
    let (count, period) = text.split_once('/').unwrap_or_default();
    let count = count.trim().replace('_', "").parse().ok().filter(|count| *count > 0);
    let period = duration(period).or_else(|_| duration(&format!("1{}", period.trim()))).ok().filter(|it| !it.is_zero());
    count.zip(period).ok_or("write a number above zero and a period, as in 200/s, 30/m or 5/10s".to_owned())
}

/// A time with its offset, or else in the system's time zone.
pub fn exact_time(text: &str) -> Result<SystemTime, String> {
    let local = || jiff::tz::TimeZone::system().to_timestamp(text.parse()?);
    let exact = text.parse::<jiff::Timestamp>().or_else(|_| local()).ok().and_then(|at| at.try_into().ok());
    exact.ok_or("write a time such as 2030-01-31T09:00+09:00".to_owned())
}

/// An [`exact_time`], or a wait from now.
pub fn time(text: &str) -> Result<SystemTime, String> {
    let wait = |problem| {
        duration(text).map(|wait| SystemTime::now() + wait).map_err(|_| format!("{problem}, or a wait such as 2h"))
    };
    exact_time(text).or_else(wait)
}

pub fn encoding(name: &str) -> Result<&'static Encoding, String> {
    // encoding_rs knows the web's names for encodings, which lack some of Windows' code pages.
    let label = name.to_ascii_lowercase().replace("cp949", "euc-kr").replace("cp932", "sjis").replace("cp936", "gbk");
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("name one such as utf-8, cp949, utf-16le or windows-1252".to_owned())
}

/// Drops a byte order mark, and turns UTF-16 that has one into UTF-8. Anything else passes unchanged.
pub fn as_utf8(reader: impl Read) -> impl Read {
    decoded(reader, None)
}

/// Like [`as_utf8`], but decodes from `encoding` if there is no byte order mark.
pub fn decoded(reader: impl Read, encoding: Option<&'static Encoding>) -> impl Read {
    let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    builder.encoding(encoding).bom_override(true).utf8_passthru(encoding.is_none()).strip_bom(true).build(reader)
}

/// The candidate that `word` may be a misspelling of: at most one character in three differs.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (word, length) = (word.to_lowercase(), word.chars().count());
    let near_misses = candidates.into_iter().filter_map(|candidate| {
        let other_length = candidate.chars().count();
        let most_edits = (length.max(other_length) / 3).max(1);
        // The lengths alone rule out a huge word, whose distance would be slow to find.
        let edits = (length.abs_diff(other_length) <= most_edits)
            .then(|| strsim::osa_distance(&word, &candidate.to_lowercase()))?;
        (edits <= most_edits).then_some((edits, candidate))
    });
    near_misses.min_by_key(|(edits, _)| *edits).map(|(_, candidate)| candidate)
}

/// "1 message", "2 messages".
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_count_and_a_period() {
        for (text, count, seconds) in
            [("200/s", 200, 1), ("10_000 / S", 10_000, 1), ("30/min", 30, 60), ("5/10s", 5, 10)]
        {
            assert_eq!(rate(text), Ok((count, Duration::from_secs(seconds))));
        }
        for wrong in ["200", "0/s", "1/0s", "1/", "/s", "1.5/s"] {
            assert!(rate(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_time_keeps_its_offset() {
        assert_eq!(time("1970-01-01T09:01+09:00"), Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(60)));
        assert!(time("2030-01-31 09:00").is_ok() && time("2h").is_ok() && time("01/02/2030").is_err());
    }

    #[test]
    fn durations_need_a_unit_in_either_case() {
        assert_eq!(duration(" 5M "), Ok(Duration::from_secs(300)));
        assert_eq!(duration("1m 30s"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        for wrong in ["30", "", "-1s", "soon", "3651d", "99999999999999999999999s"] {
            assert!(duration(wrong).is_err(), "{wrong}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_config())]

        #[test]
        fn no_duration_rate_or_time_panics_or_passes_the_limit(text in "(9{1,21}|[01./ -]|ns|ms|s|m|d|y|T|:|Z|µ|2030-01-31){0,7}") {
            assert!(duration(&text).ok().is_none_or(|it| it <= MAX_DURATION));
            assert!(rate(&text).ok().is_none_or(|(count, period)| count > 0 && !period.is_zero()));
            let _ = time(&text);
        }
    }
}
