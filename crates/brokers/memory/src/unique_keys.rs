//! Which message holds each of a queue's unique keys.

use std::collections::BTreeMap;
use std::ops::Bound;

use brimful_broker::tracking::MAX_PIECE;
use compact_str::CompactString;

/// A holder may have ended without giving its key up, so the caller checks that it still waits.
#[derive(Default)]
pub(crate) struct UniqueKeys {
    holders: BTreeMap<CompactString, u64>,
    /// The last key that [`Self::sweep`] checked.
    swept_to: Option<CompactString>,
}

impl UniqueKeys {
    pub fn holder(&self, key: &str) -> Option<u64> {
        self.holders.get(key).copied()
    }

    pub fn hold(&mut self, key: &str, number: u64) {
        self.holders.insert(key.into(), number);
    }

    pub fn give_up(&mut self, key: &str, number: u64) {
        if self.holder(key) == Some(number) {
            self.holders.remove(key);
        }
    }

    /// Checks the next keys in turn, drops those whose holders are gone, and tells whether there were any.
    pub fn sweep(&mut self, mut waits: impl FnMut(u64) -> bool) -> bool {
        let start = self.swept_to.take().map_or(Bound::Unbounded, Bound::Excluded);
        let piece: Vec<_> = self.holders.range((start, Bound::Unbounded)).take(MAX_PIECE).collect();
        self.swept_to = piece.get(MAX_PIECE - 1).map(|(key, _)| (*key).clone());
        let gone: Vec<_> =
            piece.into_iter().filter(|(_, number)| !waits(**number)).map(|(key, _)| key.clone()).collect();
        gone.iter().for_each(|key| _ = self.holders.remove(key));
        !gone.is_empty()
    }
}
