//! The keys with the most messages waiting, and what holds each of them.

use std::cmp::Reverse;
use std::time::Duration;

use brimful::{MessageFilter, MessageInfo, MessageState, Queue, WaitsFor};
use indexmap::IndexMap;
use serde::Serialize;
use tokio::time::Instant;

use crate::fleet::Time;
use crate::message_view::Wait;
use crate::views::timestamp;

const PAGE_SIZE: usize = 1000;
/// Once a count has taken this long, it reads only the first page of each state.
const TIME_FOR_MORE_PAGES: Duration = Duration::from_secs(2);
const KEYS_SHOWN: usize = 20;

#[derive(Serialize)]
pub struct Keys {
    /// How many messages were counted.
    scanned: usize,
    /// Whether those are all that wait.
    is_complete: bool,
    pub keys: Vec<Key>,
}

#[derive(Serialize)]
pub struct Key {
    pub key: String,
    pub waiting: u64,
    pub first: First,
}

/// The message that comes first in its key.
#[derive(Serialize)]
pub struct First {
    pub id: String,
    state: &'static str,
    pub attempts: u32,
    pub last_error: Option<String>,
    due_at: Option<String>,
    waits_for: Option<String>,
    #[serde(skip)]
    pub published_at: Option<Time>,
}

impl First {
    fn of(message: &MessageInfo, is_paused: bool) -> Self {
        Self {
            id: message.id.clone(),
            state: message.state.as_str(),
            attempts: message.attempts,
            last_error: message.last_error.clone(),
            due_at: message.due_at.map(timestamp),
            waits_for: Wait::of(message, is_paused).map(|wait| wait.text),
            published_at: message.published_at.map(Time::from),
        }
    }
}

impl Keys {
    /// Counts up to 5,000 messages of each state that waits.
    pub async fn waiting(queue: &Queue, is_paused: bool) -> brimful::Result<Self> {
        use MessageState::{Blocked, Delayed, Held, Ready};
        Self::count(queue, &[Blocked, Held, Ready, Delayed], 5, is_paused).await
    }

    /// Counts up to 1,000 blocked messages.
    pub async fn blocked(queue: &Queue) -> brimful::Result<Self> {
        Self::count(queue, &[MessageState::Blocked], 1, false).await
    }

    async fn count(queue: &Queue, states: &[MessageState], pages: usize, is_paused: bool) -> brimful::Result<Self> {
        let (began, mut scanned, mut is_complete) = (Instant::now(), 0, true);
        // Each key's count, its first message that was listed, and the id of the message that blocks that one.
        let mut found = IndexMap::<String, (u64, First, Option<String>)>::new();
        for state in states {
            let mut after = None::<String>;
            for _ in 0..pages {
                let page = queue.messages(&MessageFilter::default().state(*state), PAGE_SIZE, after.as_deref()).await?;
                scanned += page.messages.len();
                for (key, message) in page.messages.iter().filter_map(|it| Some((it.key.clone()?, it))) {
                    let behind = if let Some(WaitsFor::Key { behind }) = &message.waits_for { behind } else { &None };
                    found.entry(key).or_insert_with(|| (0, First::of(message, is_paused), behind.clone())).0 += 1;
                }
                after = page.next;
                if after.is_none() || began.elapsed() > TIME_FOR_MORE_PAGES {
                    break;
                }
            }
            is_complete &= after.is_none();
        }
        found.sort_by_key(|_, (waiting, ..)| Reverse(*waiting));
        let mut keys = Vec::new();
        for (key, (waiting, listed, behind)) in found.into_iter().take(KEYS_SHOWN) {
            let blocking = match behind {
                Some(id) => queue.message(id).await?,
                None => None,
            };
            keys.push(Key { key, waiting, first: blocking.map_or(listed, |it| First::of(&it, is_paused)) });
        }
        Ok(Self { scanned, is_complete, keys })
    }
}
