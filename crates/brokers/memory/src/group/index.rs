//! Where each of a group's messages is. A group builds this when it is first asked about a message, so one that is never
//! asked pays nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use compact_str::CompactString;

#[derive(Default)]
pub(super) struct Index {
    /// Each message's number and key, by position. A finished message keeps its last position.
    by_position: BTreeMap<u64, (u64, Option<CompactString>)>,
    /// The positions of redriven messages, by number. Any other's position is its number.
    moved: HashMap<u64, u64>,
    by_key: BTreeSet<(CompactString, u64)>,
    unfinished_by_key: BTreeSet<(CompactString, u64)>,
}

impl Index {
    pub fn insert(&mut self, number: u64, position: u64, key: Option<CompactString>) {
        if number != position {
            self.moved.insert(number, position);
        }
        self.by_key.extend(key.clone().map(|key| (key, position)));
        self.unfinished_by_key.extend(key.clone().map(|key| (key, position)));
        self.by_position.insert(position, (number, key));
    }

    pub fn finish(&mut self, position: u64) {
        if let Some((_, Some(key))) = self.by_position.get(&position) {
            self.unfinished_by_key.remove(&(key.clone(), position));
        }
    }

    pub fn remove(&mut self, position: u64) {
        self.finish(position);
        let Some((number, key)) = self.by_position.remove(&position) else { return };
        self.moved.remove(&number);
        if let Some(key) = key {
            self.by_key.remove(&(key, position));
        }
    }

    pub fn position_of(&self, number: u64) -> Option<u64> {
        let position = self.moved.get(&number).copied().unwrap_or(number);
        self.at(position).filter(|(found, _)| *found == number).map(|_| position)
    }

    pub fn at(&self, position: u64) -> Option<(u64, Option<&CompactString>)> {
        self.by_position.get(&position).map(|(number, key)| (*number, key.as_ref()))
    }

    /// The number of the key's oldest unfinished message.
    pub fn first_of(&self, key: &CompactString) -> Option<u64> {
        let (_, position) = self.unfinished_by_key.range((key.clone(), 0)..=(key.clone(), u64::MAX)).next()?;
        self.at(*position).map(|(number, _)| number)
    }

    /// The first `most` positions in the range, of this key if one is given.
    pub fn positions(&self, key: Option<&str>, range: RangeInclusive<u64>, most: usize) -> Vec<u64> {
        match key {
            _ if range.is_empty() => Vec::new(),
            None => self.by_position.range(range).map(|(position, _)| *position).take(most).collect(),
            Some(key) => {
                let of_key = self.by_key.range((key.into(), *range.start())..=(key.into(), *range.end()));
                of_key.map(|(_, position)| *position).take(most).collect()
            }
        }
    }
}
