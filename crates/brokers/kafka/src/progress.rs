//! What a commit stores for a partition: the first unfinished offset, and in its metadata the state of those beyond.
//!
//! The metadata is `brimful:1:` and then, in base64, a row of varints: the offset, the time, the number of lost offsets,
//! the reason for a pause, and the runs. A run is its length times four plus its kind. The last kind is followed by the
//! attempts times two, plus one if leased, and the seconds until it is due.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use brimful_broker::{Error, ErrorKind, Result};

use crate::cluster::Commit;

const PREFIX: &str = "brimful:";
const VERSION: u32 = 1;
/// In base64 this stays within 4,096 bytes, the default of Kafka's `offset.metadata.max.bytes`.
pub(crate) const MAX_BYTES: usize = 3000;

/// The state of an offset that has not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Unfinished {
    pub attempts: u32,
    pub is_leased: bool,
    /// In Unix seconds, or 0 if it need not wait.
    pub due_at: u64,
}

const UNTRIED: Unfinished = Unfinished { attempts: 0, is_leased: false, due_at: 0 };
const FIRST_LEASE: Unfinished = Unfinished { attempts: 1, is_leased: true, due_at: 0 };

/// Offsets in one state, from the previous run's end. An offset that holds no record counts as finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub end: i64,
    pub unfinished: Option<Unfinished>,
}

/// Why a partition takes no later messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    Metadata = 1,
    Memory = 2,
}

impl Pause {
    pub fn explain(self, partition: i32, offset: i64) -> String {
        let why = match self {
            Self::Metadata => "a commit has no room to record more unfinished messages",
            Self::Memory => "its unfinished messages fill the memory that is set aside for them",
        };
        let remedy = "it goes on as they succeed or become dead letters";
        format!("partition {partition} is paused, since {why}; the oldest is at offset {offset}, and {remedy}")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// Everything before it has finished.
    pub offset: i64,
    /// Everything after the last run is untried.
    pub runs: Vec<Run>,
    /// How many offsets Kafka has deleted before they were finished.
    pub lost: u64,
    pub pause: Option<Pause>,
}

/// The metadata's bytes, and how far they reach.
pub(crate) struct Encoded {
    pub bytes: Vec<u8>,
    pub end: i64,
}

impl Encoded {
    pub fn text(&self) -> String {
        format!("{PREFIX}{VERSION}:{}", STANDARD_NO_PAD.encode(&self.bytes))
    }
}

impl Progress {
    pub fn at(offset: i64) -> Self {
        Self { offset, ..Self::default() }
    }

    pub fn end(&self) -> i64 {
        self.runs.last().map_or(self.offset, |run| run.end)
    }

    /// Gives the offsets up to `end` this state, unless they have one.
    pub fn push(&mut self, end: i64, unfinished: Option<Unfinished>) {
        if end <= self.end() {
            return;
        }
        match self.runs.last_mut() {
            Some(last) if last.unfinished == unfinished => last.end = end,
            None if unfinished.is_none() => self.offset = end,
            _ => self.runs.push(Run { end, unfinished }),
        }
    }

    /// How many of the offsets before `end` have not finished and match.
    pub fn count(&self, end: i64, matches: impl Fn(Unfinished) -> bool) -> u64 {
        let untried = Run { end, unfinished: Some(UNTRIED) };
        let mut start = self.offset;
        let lengths = self.runs.iter().chain([&untried]).map(|run| {
            let length = (run.end.min(end) - std::mem::replace(&mut start, run.end)).max(0);
            if run.unfinished.is_some_and(&matches) { length.cast_unsigned() } else { 0 }
        });
        lengths.sum()
    }

    /// The same progress from `offset` on, with what was unfinished before it counted as lost.
    pub fn skip_to(&self, offset: i64) -> Self {
        let mut rest = Self { lost: self.lost + self.count(offset, |_| true), ..Self::at(offset.max(self.offset)) };
        self.runs.iter().for_each(|run| rest.push(run.end, run.unfinished));
        rest
    }

    /// The same progress, with everything from `end` on untried.
    pub fn cut_at(&self, end: i64) -> Self {
        let mut kept = Self { lost: self.lost, ..Self::at(end.min(self.offset)) };
        self.runs.iter().for_each(|run| kept.push(run.end.min(end), run.unfinished));
        kept
    }

    /// Runs that do not fit in `max_bytes` are left out, so a later owner repeats their messages and skips none.
    pub fn encode(&self, now: u64, max_bytes: usize) -> Encoded {
        let mut encoded = Encoded { bytes: Vec::new(), end: self.offset };
        for number in [self.offset.cast_unsigned(), now, self.lost, self.pause.map_or(0, |pause| pause as u64)] {
            write(&mut encoded.bytes, number);
        }
        for run in &self.runs {
            let (bytes, length) = (&mut encoded.bytes, (run.end - encoded.end).cast_unsigned() << 2);
            let before = bytes.len();
            match run.unfinished {
                None => write(bytes, length),
                Some(UNTRIED) => write(bytes, length | 1),
                Some(FIRST_LEASE) => write(bytes, length | 2),
                Some(Unfinished { attempts, is_leased, due_at }) => {
                    write(bytes, length | 3);
                    write(bytes, u64::from(attempts) << 1 | u64::from(is_leased));
                    write(bytes, due_at.saturating_sub(now));
                }
            }
            if bytes.len() > max_bytes {
                bytes.truncate(before);
                break;
            }
            encoded.end = run.end;
        }
        encoded
    }

    /// `None` if another program made the commit, or moved its offset. Then the offset alone counts.
    pub fn decode(commit: &Commit) -> Result<Option<Self>> {
        let Some((version, text)) = commit.metadata.strip_prefix(PREFIX).and_then(|rest| rest.split_once(':')) else {
            return Ok(None);
        };
        if let Some(version) = version.parse::<u32>().ok().filter(|version| *version > VERSION) {
            let problem = format!("Kafka holds this group's progress in format {version}");
            let problem = format!("{problem}, and this release reads format {VERSION}; upgrade Brimful");
            return Err(Error::new(ErrorKind::Format, problem));
        }
        let progress = STANDARD_NO_PAD.decode(text).ok().and_then(|bytes| Self::parse(&bytes));
        Ok(progress.filter(|progress| progress.offset == commit.offset))
    }

    fn parse(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let (offset, written_at, lost) = (read(bytes)?.try_into().ok()?, read(bytes)?, read(bytes)?);
        let pause = read(bytes)?;
        let pause = [Pause::Metadata, Pause::Memory].into_iter().find(|known| *known as u64 == pause);
        let mut progress = Self { offset, runs: Vec::new(), lost, pause };
        while !bytes.is_empty() {
            let head = read(bytes)?;
            let unfinished = match head & 3 {
                0 => None,
                1 => Some(UNTRIED),
                2 => Some(FIRST_LEASE),
                _ => {
                    let (count, wait) = (read(bytes)?, u32::try_from(read(bytes)?).ok()?);
                    let due_at = if wait == 0 { 0 } else { written_at.checked_add(wait.into())? };
                    Some(Unfinished { attempts: (count >> 1).try_into().ok()?, is_leased: count & 1 == 1, due_at })
                }
            };
            progress.runs.push(Run { end: progress.end().checked_add_unsigned(head >> 2)?, unfinished });
        }
        Some(progress)
    }
}

pub(crate) fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn write(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn read(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NOW: u64 = 1000;

    fn decode(offset: i64, metadata: &str) -> Result<Option<Progress>> {
        Progress::decode(&Commit { offset, metadata: metadata.to_owned() })
    }

    #[test]
    fn format_1_stays_readable() {
        let mut expected = Progress { lost: 2, pause: Some(Pause::Metadata), ..Progress::at(5) };
        expected.push(6, Some(Unfinished { attempts: 3, is_leased: false, due_at: NOW + 9 }));
        expected.push(16, None);
        expected.push(17, Some(UNTRIED));
        expected.push(19, Some(FIRST_LEASE));
        let stored = format!("brimful:1:{}", STANDARD_NO_PAD.encode([5, 0xe8, 7, 2, 1, 7, 6, 9, 40, 5, 10]));
        assert_eq!(expected.encode(NOW, MAX_BYTES).text(), stored);
        assert_eq!(decode(5, &stored), Ok(Some(expected.clone())));
        assert_eq!(decode(4, &stored), Ok(None), "runs belong to the offset that they were written with");
        assert_eq!((expected.skip_to(10).offset, expected.skip_to(10).lost, expected.skip_to(25).lost), (16, 3, 12));
    }

    #[test]
    fn a_newer_format_is_refused_and_another_program_s_is_ignored() {
        assert_eq!(decode(0, "brimful:2:AAAA").unwrap_err().kind(), ErrorKind::Format);
        assert_eq!((decode(0, ""), decode(0, "bgAEAAAA")), (Ok(None), Ok(None)));
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn what_fits_comes_back_as_it_was(
            runs in prop::collection::vec((1..500_i64, prop::option::of((0..3_u32, any::<bool>(), 0..3_u64))), 0..2000),
            max_bytes in 20..=MAX_BYTES,
        ) {
            let mut progress = Progress::at(1 << 40);
            for (length, state) in runs {
                let state = state.map(|(attempts, is_leased, due)| Unfinished { attempts, is_leased, due_at: due * 2 * NOW });
                progress.push(progress.end() + length, state);
            }
            let encoded = progress.encode(NOW, max_bytes);
            prop_assert!(encoded.text().len() <= 4096);
            prop_assert!(encoded.end == progress.end() || encoded.bytes.len() + 10 > max_bytes);
            progress.runs.retain(|run| run.end <= encoded.end);
            prop_assert_eq!(decode(progress.offset, &encoded.text()), Ok(Some(progress)));
        }

        #[test]
        fn any_bytes_are_read_without_a_panic(bytes in prop::collection::vec(any::<u8>(), 0..40)) {
            Progress::parse(&bytes);
        }
    }
}
