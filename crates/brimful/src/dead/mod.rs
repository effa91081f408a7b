//! Dead letters by cause, and choosing them with a filter. Both read through the pages that any broker gives.

pub(crate) mod filter;
mod pattern;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::SystemTime;

use brimful_broker::{DeadLetter, DeadLetterPage, Error, ErrorKind, Result};

use self::pattern::pattern_of;
use crate::digest::short_digest;
use crate::queue::{MAX_DEAD_LETTERS_PER_PAGE, Queue};
use crate::tracking::in_time;

/// Bounds the memory of a count. Any further causes are counted together.
const MAX_CAUSES: usize = 5000;
const OTHER_CAUSES: &str = "other";
const ID_BYTES: usize = 6;

/// The dead letters of one type whose reasons differ only in their ids, addresses, times and quoted values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetterCause {
    /// Names it to a [filter](crate::DeadLetterFilter::cause), on any server of the same release.
    pub id: String,
    /// The messages' type.
    pub message_type: Option<String>,
    /// What their reasons share, with `…` in place of what varies. Of a traceback, it has the last line.
    pub pattern: String,
    /// How many there are.
    pub count: u64,
    /// The whole reason of the newest.
    pub example: String,
    /// When the oldest died.
    pub first_at: Option<SystemTime>,
    /// When the newest died.
    pub last_at: Option<SystemTime>,
}

impl Queue {
    /// The causes of all of the group's dead letters, the most frequent first. Beyond 5,000 causes, the rest are counted
    /// together under the id `other`, which selects nothing.
    pub async fn dead_letter_causes(&self) -> Result<Vec<DeadLetterCause>> {
        let (mut causes, mut after) = (HashMap::<String, DeadLetterCause>::new(), None::<String>);
        loop {
            let page = self.dead_letter_page(false, MAX_DEAD_LETTERS_PER_PAGE, after.as_deref()).await?;
            for letter in page.messages {
                let mut cause = DeadLetterCause::of(letter);
                if causes.len() >= MAX_CAUSES && !causes.contains_key(&cause.id) {
                    (cause.id, cause.message_type, cause.pattern) =
                        (OTHER_CAUSES.into(), None, "(other causes)".into());
                }
                match causes.get_mut(&cause.id) {
                    Some(known) => known.add(cause),
                    None => drop(causes.insert(cause.id.clone(), cause)),
                }
            }
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        let mut causes: Vec<_> = causes.into_values().collect();
        causes.sort_by_cached_key(|cause| (Reverse(cause.count), cause.id.clone()));
        Ok(causes)
    }

    async fn dead_letter_page(&self, with_bodies: bool, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        let (address, broker) = (self.checked()?, self.capabilities());
        if broker.samples_dead_letters {
            let problem = format!("queue {:?}: {} shows only a sample of its dead letters", self.name(), broker.name);
            let remedy = "so they have no causes or filters; list them, and select by id or all";
            return Err(Error::new(ErrorKind::Unsupported, format!("{problem}, {remedy}")));
        }
        // Reading a page takes little time, and working through it may take a while.
        tokio::task::yield_now().await;
        match with_bodies {
            true => in_time(self.backend.dead_letters(address, limit, after)).await,
            false => in_time(self.backend.dead_reasons(address, limit, after)).await,
        }
    }
}

impl DeadLetterCause {
    fn of(DeadLetter { message_type, reason, died_at, .. }: DeadLetter) -> Self {
        let pattern = pattern_of(&reason);
        let id = cause_id(message_type.as_deref(), &pattern);
        Self { id, message_type, pattern, count: 1, example: reason, first_at: died_at, last_at: died_at }
    }

    fn add(&mut self, one: Self) {
        self.count += 1;
        self.first_at = self.first_at.into_iter().chain(one.first_at).min();
        if one.last_at >= self.last_at {
            (self.last_at, self.example) = (one.last_at, one.example);
        }
    }
}

fn cause_id(message_type: Option<&str>, pattern: &str) -> String {
    short_digest(&[message_type.unwrap_or_default().as_bytes(), pattern.as_bytes()], ID_BYTES)
}
