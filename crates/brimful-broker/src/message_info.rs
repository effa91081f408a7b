//! What a broker reports about one message.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use bytes::Bytes;

use crate::error::Error;
use crate::inspect::DeadLetter;
use crate::message::Content;
use crate::scheduling::{HeldBy, Priority};

/// Where a message is in its life, for one group. If several states fit, the later one in this list is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MessageState {
    /// It waits for a free slot.
    Ready,
    /// A breaker or a limit holds it back.
    Held,
    /// It waits behind an earlier message of its key.
    Blocked,
    /// It waits for its delay, or for its next attempt.
    Delayed,
    /// A handler has it.
    Running,
    /// It was handled.
    Done,
    /// It was cancelled.
    Cancelled,
    /// It is a dead letter.
    Dead,
}

impl MessageState {
    const ALL: [Self; 8] =
        [Self::Ready, Self::Held, Self::Blocked, Self::Delayed, Self::Running, Self::Done, Self::Cancelled, Self::Dead];

    /// Its name in lower case.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Held => "held",
            Self::Blocked => "blocked",
            Self::Delayed => "delayed",
            Self::Running => "running",
            Self::Done => "done",
            Self::Cancelled => "cancelled",
            Self::Dead => "dead",
        }
    }

    /// Whether it is done, cancelled or dead.
    pub const fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Cancelled | Self::Dead)
    }

    /// Whether it is neither running nor finished.
    pub const fn is_waiting(self) -> bool {
        matches!(self, Self::Ready | Self::Held | Self::Blocked | Self::Delayed)
    }
}

impl fmt::Display for MessageState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for MessageState {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|state| text.eq_ignore_ascii_case(state.as_str()));
        found.ok_or_else(|| {
            Error::settings(format!("the state must be one of {}", Self::ALL.map(Self::as_str).join(", ")))
        })
    }
}

/// What a message waits for, other than its [time](MessageInfo::due_at).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitsFor {
    /// It is blocked.
    Key {
        /// The id of its key's oldest unfinished message, if the broker can tell.
        behind: Option<String>,
    },
    /// It is held.
    Hold {
        /// The route that is held back, or `None` if its key is.
        route: Option<String>,
        /// What holds it back.
        by: HeldBy,
    },
    /// It is ready, and a consumer has prefetched it.
    Slot,
    /// It is cancelled, and the consumer that has it has yet to let go of it.
    Consumer,
}

/// One message, as one group sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MessageInfo {
    /// The id that it was published under.
    pub id: String,
    /// Its type, if it has one.
    pub message_type: Option<String>,
    /// Its key, if it has one.
    pub key: Option<String>,
    /// Its priority.
    pub priority: Priority,
    /// Its headers.
    pub headers: Vec<(String, String)>,
    /// Its body, byte for byte.
    pub body: Bytes,
    /// Where it is in its life.
    pub state: MessageState,
    /// How many attempts it has had, including one that is running.
    pub attempts: u32,
    /// When it was published, if the broker can tell.
    pub published_at: Option<SystemTime>,
    /// If it is delayed: when its delay or its backoff ends.
    pub due_at: Option<SystemTime>,
    /// When it became done, cancelled or dead.
    pub finished_at: Option<SystemTime>,
    /// What else it waits for.
    pub waits_for: Option<WaitsFor>,
    /// Why its last failed attempt failed, or why it is a dead letter.
    pub last_error: Option<String>,
    /// The JSON that its handler last reported.
    pub progress: Option<Bytes>,
    /// If it is done: what its handler gave.
    pub result: Option<Bytes>,
    /// Whether the handler gave more than the limit, so that `result` is only the start of it.
    pub is_result_cut: bool,
}

impl MessageInfo {
    /// For a broker: a message with no attempts, times or notes. Set the fields that apply.
    pub fn new(id: impl Into<String>, content: Content, state: MessageState) -> Self {
        let priority = content.priority();
        let Content { message_type, key, headers, body } = content;
        Self {
            id: id.into(),
            message_type: message_type.map(Into::into),
            key: key.map(Into::into),
            priority,
            headers,
            body,
            state,
            attempts: 0,
            published_at: None,
            due_at: None,
            finished_at: None,
            waits_for: None,
            last_error: None,
            progress: None,
            result: None,
            is_result_cut: false,
        }
    }

    /// The bytes of all that it holds which may be large.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let notes: usize = [&self.progress, &self.result].into_iter().flatten().map(Bytes::len).sum();
        self.body.len() + headers + notes + self.last_error.as_ref().map_or(0, String::len)
    }
}

impl From<DeadLetter> for MessageInfo {
    fn from(letter: DeadLetter) -> Self {
        let DeadLetter { id, message_type, key, headers, body, reason, attempts, died_at } = letter;
        let content = Content { message_type: message_type.map(Into::into), key: key.map(Into::into), headers, body };
        Self { attempts, finished_at: died_at, last_error: Some(reason), ..Self::new(id, content, MessageState::Dead) }
    }
}
