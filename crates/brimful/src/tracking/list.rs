//! Listing messages.

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::tracking::{MAX_PIECE, Scanned, Scope};
use brimful_broker::{MessageInfo, MessageState, Result};

use super::in_time;
use crate::queue::Queue;

/// A page ends after this many calls to the broker, so that a filter which matches little is answered soon.
const CALLS_PER_PAGE: usize = 12;
/// While a page is not full, each call asks for this many times as many messages as the last.
const PIECE_GROWTH: usize = 8;

/// Chooses messages. The default matches all, and each condition narrows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct MessageFilter {
    state: Option<MessageState>,
    message_type: Option<String>,
    key: Option<String>,
}

impl MessageFilter {
    /// Only messages in this state.
    pub fn state(self, state: MessageState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only messages of exactly this type.
    pub fn message_type(self, message_type: impl Into<String>) -> Self {
        Self { message_type: Some(message_type.into()), ..self }
    }

    /// Only messages with exactly this key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        Scope { state: self.state, key: self.key.as_deref() }
    }

    pub(super) fn matches(&self, message: &MessageInfo) -> bool {
        self.state.is_none_or(|state| state == message.state)
            && (self.message_type.is_none() || self.message_type == message.message_type)
            && (self.key.is_none() || self.key == message.key)
    }
}

/// One page of a group's messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MessagePage {
    /// The messages on this page.
    pub messages: Vec<MessageInfo>,
    /// What to pass as `after` for the next page. Only `None` means that there are no more.
    pub next: Option<String>,
}

impl Queue {
    /// A page of the group's messages, finished ones included. `after` is `None` for the first page, and then the last
    /// page's [`next`](MessagePage::next). Listing changes nothing.
    ///
    /// A page ends at `limit`, at 1,000 messages or at about 8 MiB. It also ends once about 10,000 messages have been
    /// searched, so it can be empty and still have a `next`. A message whose state changes between two pages may be
    /// listed twice or not at all.
    pub async fn messages(&self, filter: &MessageFilter, limit: usize, after: Option<&str>) -> Result<MessagePage> {
        let limit = limit.clamp(1, MAX_PIECE);
        let mut page = MessagePage { messages: Vec::new(), next: after.map(Into::into) };
        // One more than the limit, to tell whether this is the last page.
        let (mut piece, mut bytes) = (limit + 1, 0);
        for _ in 0..CALLS_PER_PAGE {
            let Scanned { messages, next } = self.scan(filter.scope(), piece, page.next.as_deref()).await?;
            for (cursor, message) in messages {
                if filter.matches(&message) {
                    if page.messages.len() == limit || bytes >= BYTES_PER_CALL {
                        return Ok(page);
                    }
                    bytes += message.size();
                    page.messages.push(message);
                }
                page.next = Some(cursor);
            }
            page.next = next;
            if page.next.is_none() {
                break;
            }
            piece = MAX_PIECE.min(piece * PIECE_GROWTH);
        }
        Ok(page)
    }

    pub(super) async fn scan(&self, scope: Scope<'_>, limit: usize, after: Option<&str>) -> Result<Scanned> {
        let tracker = self.tracker("list its messages")?;
        let Scanned { messages, next } =
            in_time(tracker.scan(&self.address, scope, limit.min(MAX_PIECE), after)).await?;
        let messages = messages.into_iter().map(|(cursor, message)| (cursor, self.with_type_read(message))).collect();
        Ok(Scanned { messages, next })
    }
}
