//! Listing, redriving and deleting the dead letters that match a filter.

use std::time::{Duration, SystemTime};

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::{DeadLetter, DeadLetterPage, Result, Selection};

use super::cause_id;
use super::pattern::pattern_of;
use crate::queue::{MAX_DEAD_LETTERS_PER_PAGE, Queue};
use crate::tracking::in_time;

/// A page ends after this many calls to the broker, so that a filter which matches little is answered soon.
const CALLS_PER_PAGE: usize = 20;

/// Chooses dead letters. The default matches all, and each condition narrows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct DeadLetterFilter {
    message_type: Option<String>,
    key: Option<String>,
    cause: Option<String>,
    /// In lower case.
    contains: Option<String>,
    before: Option<SystemTime>,
}

impl DeadLetterFilter {
    /// Only those of exactly this type.
    pub fn message_type(self, message_type: impl Into<String>) -> Self {
        Self { message_type: Some(message_type.into()), ..self }
    }

    /// Only those with exactly this key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Only those of the cause with this [id](crate::DeadLetterCause::id).
    pub fn cause(self, id: impl Into<String>) -> Self {
        Self { cause: Some(id.into()), ..self }
    }

    /// Only those whose reason or body has this text, in any letter case.
    pub fn contains(self, text: impl AsRef<str>) -> Self {
        Self { contains: Some(text.as_ref().to_lowercase()), ..self }
    }

    /// Only those that died no later than this millisecond. So a cause's [`last_at`](crate::DeadLetterCause::last_at)
    /// keeps an action to the dead letters that were counted.
    pub fn before(self, time: SystemTime) -> Self {
        Self { before: Some(time), ..self }
    }

    fn matches(&self, letter: &DeadLetter) -> bool {
        let millis =
            |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or(Duration::ZERO).as_millis();
        let has = |text: &str| {
            letter.reason.to_lowercase().contains(text)
                || String::from_utf8_lossy(&letter.body).to_lowercase().contains(text)
        };
        let cause = || cause_id(letter.message_type.as_deref(), &pattern_of(&letter.reason));
        (self.message_type.is_none() || self.message_type == letter.message_type)
            && (self.key.is_none() || self.key == letter.key)
            && self.before.is_none_or(|before| letter.died_at.is_some_and(|at| millis(at) <= millis(before)))
            && self.cause.as_ref().is_none_or(|id| *id == cause())
            && self.contains.as_deref().is_none_or(has)
    }
}

impl Queue {
    /// As [`dead_letters`](Self::dead_letters), for those that match. A page also ends once about 20,000 have been searched,
    /// so it can be empty and still have a `next`.
    pub async fn dead_letters_matching(
        &self,
        filter: &DeadLetterFilter,
        limit: usize,
        after: Option<&str>,
    ) -> Result<DeadLetterPage> {
        if *filter == DeadLetterFilter::default() {
            return self.dead_letters(limit, after).await;
        }
        let (limit, mut found) = (limit.clamp(1, MAX_DEAD_LETTERS_PER_PAGE), DeadLetterPage::default());
        let (mut asked, mut calls) = (MAX_DEAD_LETTERS_PER_PAGE, 0);
        found.next = after.map(Into::into);
        loop {
            let page = self.dead_letter_page(true, asked, found.next.as_deref()).await?;
            let matching: Vec<_> = page.messages.into_iter().enumerate().filter(|(_, it)| filter.matches(it)).collect();
            // Only a whole page has a cursor. So one with too many is read again, up to the first that does not fit.
            if let Some((index, _)) = matching.get(limit - found.messages.len()) {
                asked = *index;
                continue;
            }
            found.messages.extend(matching.into_iter().map(|(_, letter)| letter));
            (found.next, calls) = (page.next, calls + 1);
            let bytes: usize = found.messages.iter().map(|letter| letter.body.len()).sum();
            if found.next.is_none()
                || found.messages.len() == limit
                || bytes >= BYTES_PER_CALL
                || calls == CALLS_PER_PAGE
            {
                return Ok(found);
            }
        }
    }

    /// [Redrives](Self::redrive) the dead letters that match, and gives how many there were. One that dies after this call
    /// began is left alone.
    pub async fn redrive_matching(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.for_matching(filter, true).await
    }

    /// Deletes the dead letters that match for good, and gives how many there were. One that dies after this call began is
    /// left alone.
    pub async fn delete_dead_letters_matching(&self, filter: &DeadLetterFilter) -> Result<u64> {
        self.for_matching(filter, false).await
    }

    async fn for_matching(&self, filter: &DeadLetterFilter, redrives: bool) -> Result<u64> {
        // Otherwise messages that fail again could keep a redrive going for ever.
        let began = SystemTime::now();
        let filter = filter.clone().before(filter.before.map_or(began, |before| before.min(began)));
        let (mut count, mut after) = (0, None::<String>);
        loop {
            let page =
                self.dead_letter_page(filter.contains.is_some(), MAX_DEAD_LETTERS_PER_PAGE, after.as_deref()).await?;
            let ids: Vec<_> = page.messages.into_iter().filter(|it| filter.matches(it)).map(|it| it.id).collect();
            count += match Selection::Ids(ids) {
                Selection::Ids(none) if none.is_empty() => 0,
                which if redrives => in_time(self.redrive(which)).await?,
                which => in_time(self.delete_dead_letters(which)).await?,
            };
            after = page.next;
            if after.is_none() {
                return Ok(count);
            }
        }
    }
}
