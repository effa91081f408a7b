//! Where a listing has got to.

use std::fmt;

/// The parts of a listing, in order. They follow a message's life, so one that finishes meanwhile is not missed.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    /// Unfinished messages, key by key.
    #[default]
    Keys,
    /// Retries and delayed messages that were due when the listing began.
    Due,
    /// Messages without a due time, and leased ones, by position.
    Untimed,
    /// Messages that were not yet due.
    Later,
    Dead,
    Finished,
}

impl Part {
    pub const ALL: [Self; 6] = [Self::Keys, Self::Due, Self::Untimed, Self::Later, Self::Dead, Self::Finished];
}

/// What the rows of a part are sorted by. A part leaves the fields that it does not use at their defaults.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    pub key: String,
    pub due: i64,
    pub position: i64,
}

#[derive(Default)]
pub(crate) struct Cursor {
    pub(super) part: Part,
    pub(super) after: SortKey,
    /// Whether messages with keys are listed in [`Part::Keys`], and so in no other part of the unfinished ones.
    pub(super) is_by_key: bool,
    pub(super) began_at: i64,
    // These three are the highest that the first call found, so that no publisher keeps the listing from ending.
    pub(super) last_number: i64,
    pub(super) last_due: i64,
    pub(super) last_key: String,
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let [part, is_by_key, began_at, last_number, last_due, due, position, key, last_key] =
            text.split('.').collect::<Vec<_>>().try_into().ok()?;
        let number = |text: &str| text.parse::<i64>().ok();
        Some(Self {
            part: *Part::ALL.get(part.parse::<usize>().ok()?)?,
            after: SortKey { key: from_hex(key)?, due: number(due)?, position: number(position)? },
            is_by_key: number(is_by_key)? != 0,
            began_at: number(began_at)?,
            last_number: number(last_number)?,
            last_due: number(last_due)?,
            last_key: from_hex(last_key)?,
        })
    }
}

/// It needs no escaping in a URL or a shell.
impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { after: SortKey { key, due, position }, began_at, last_number, last_due, last_key, .. } = self;
        let (part, is_by_key) = (self.part as u8, u8::from(self.is_by_key));
        write!(f, "{part}.{is_by_key}.{began_at}.{last_number}.{last_due}.{due}.{position}")?;
        for text in [key, last_key] {
            f.write_str(".")?;
            text.bytes().try_for_each(|byte| write!(f, "{byte:02x}"))?;
        }
        Ok(())
    }
}

fn from_hex(text: &str) -> Option<String> {
    let bytes = (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok());
    String::from_utf8(bytes.collect::<Option<_>>()?).ok()
}
