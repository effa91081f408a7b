//! What a broker with [`tracking`](crate::Capabilities::tracking) does, so that users can find a message and act on it.
//!
//! Everything here concerns the address's own group, but for unique keys. A group that does not exist yet has the messages
//! that wait for it, as in [`stats`](crate::Inspector::stats). No call but a publish creates a group or a queue.
//!
//! **Notes.** A message keeps the reason of its last [`Retry`](crate::Verdict::Retry) or [`Defer`](crate::Verdict::Defer)
//! that had one, and its last progress. A done or cancelled message keeps both. A redrive drops both.
//!
//! **Finished messages.** A done or cancelled message is kept for the [`keep_finished`](Address::keep_finished) of the
//! address that finished it, by the broker's clock. After that it counts as absent. It counts in no depth, and is given to
//! no new group unless the queue is a log.
//!
//! **Cancelling** is final. A waiting message is finished at once, which unblocks its key. A leased one is shown as cancelled
//! at once too, whatever `keep_finished` is, and [waits for its consumer](crate::WaitsFor::Consumer). Its lease can still be
//! extended, and its key stays blocked, until any verdict is applied or the lease ends. Either of those only finishes it as
//! cancelled.
//!
//! **Unique keys.** A message with the header [`UNIQUE_HEADER`] holds that key in its queue while it waits in every group:
//! until any group [starts](Mark::Started) it, cancels it, deletes it or finishes it. Being received, released or set aside does
//! not end that. A broker must check that the holder still waits, since a consumer that knows nothing of unique keys may have
//! finished it. Failing to absorb costs a run, whereas absorbing wrongly loses a message.
//!
//! A queue that uses none of this should pay nothing for it when it publishes, receives and acknowledges.

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::error::{Error, Result};
use crate::message::Outgoing;
use crate::message_info::{MessageInfo, MessageState};

/// The header in which a message carries its unique key.
pub const UNIQUE_HEADER: &str = "brimful-unique";

/// Finds messages and acts on them. The work of a call must not grow with the backlog.
#[async_trait]
pub trait Tracker: Send + Sync {
    /// The message with this id. Any text that names none gives `None`.
    async fn message(&self, address: &Address, id: &str) -> Result<Option<MessageInfo>>;

    /// The next piece of a listing, following the cursor `after`. It changes nothing.
    ///
    /// A listing has every message that is in the scope from its first call to its last, once. It may have others too, which
    /// the caller drops. Messages that wait in one line come in the order of delivery. It must end even while a publisher
    /// outruns it, so its cursors carry a bound from its first call.
    ///
    /// A piece ends at `limit` messages, at [`BYTES_PER_CALL`](crate::limits::BYTES_PER_CALL), or wherever the broker has
    /// worked long enough, even with no message.
    async fn scan(&self, address: &Address, scope: Scope<'_>, limit: usize, after: Option<&str>) -> Result<Scanned>;

    /// Cancels the message, unless it is finished.
    async fn cancel(&self, address: &Address, id: &str) -> Result<Acted>;

    /// Makes a delayed message due now, and wakes its consumers. It keeps its attempts and its place in its key's order. Any
    /// other unfinished message stays as it is.
    async fn run_now(&self, address: &Address, id: &str) -> Result<Acted>;

    /// Replaces the progress of a message that is leased and not cancelled. Gives `false` for any other.
    async fn set_progress(&self, address: &Address, id: &str, progress: Bytes) -> Result<bool>;

    /// Deletes those of these messages that are unfinished and not leased, unblocks their keys, and gives how many there were.
    /// There are at most [`MAX_PIECE`] ids. Nothing of them is kept.
    async fn delete_waiting(&self, address: &Address, ids: &[String]) -> Result<u64>;

    /// One piece of deleting every message that waits. What is published after the first call may stay.
    async fn purge(&self, address: &Address, after: Option<&str>) -> Result<Purged> {
        let Scanned { messages, next } = self.scan(address, Scope::default(), MAX_PIECE, after).await?;
        let waiting = messages.into_iter().filter(|(_, message)| message.state.is_waiting());
        let ids: Vec<_> = waiting.map(|(_, message)| message.id).collect();
        Ok(Purged { count: self.delete_waiting(address, &ids).await?, next })
    }

    /// Removes a bounded part of what has expired, and of the notes and unique keys of messages that are gone. Tells whether
    /// more is left to remove. Consumers call it every few seconds while they work.
    async fn remove_expired(&self, address: &Address) -> Result<bool>;

    /// As [`publish`](crate::Publisher::publish), but a message whose unique key is held is absorbed: it is not stored, and
    /// the holder stays as it is. The holder may be an earlier message of the same call.
    async fn publish_unique(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<Published>>;
}

/// The most messages that one call of a [`Tracker`] is asked for, or given.
pub const MAX_PIECE: usize = 1000;

/// Which messages a listing must have. A broker uses it to read less.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope<'a> {
    /// [`Running`](MessageState::Running) covers every leased message, including those that are only prefetched.
    pub state: Option<MessageState>,
    /// With a key, the work should follow that key's messages, and not the backlog.
    pub key: Option<&'a str>,
}

/// One piece of a listing.
#[derive(Clone, Debug, Default)]
pub struct Scanned {
    /// Each message, after the cursor with which the listing goes on behind it. A cursor outlives its message.
    pub messages: Vec<(String, MessageInfo)>,
    /// The cursor for the next piece, or `None` at the end of the listing.
    pub next: Option<String>,
}

/// The error for a cursor that no listing gave.
pub fn bad_cursor() -> Error {
    Error::settings("`after` must be the `next` of an earlier page with the same filters")
}

/// The answer to an action on one message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "it is returned one at a time, and never stored")]
pub enum Acted {
    /// The message as it is afterwards.
    Applied(MessageInfo),
    /// It was finished already, in this state.
    Finished(MessageState),
    /// There is no such message.
    NotFound,
}

/// One piece of a purge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Purged {
    /// How many messages it deleted.
    pub count: u64,
    /// The cursor for the next piece, or `None` at the end.
    pub next: Option<String>,
}

/// The answer to a publish. It is serialized as its id alone, unless it is a duplicate.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(from = "Recorded", into = "Recorded")]
#[non_exhaustive]
pub struct Published {
    /// The message's id, or that of the waiting message that absorbed it.
    pub id: String,
    /// Whether a waiting message with the same unique key absorbed it.
    pub is_duplicate: bool,
}

impl Published {
    /// For a broker that has stored the message.
    pub fn stored(id: impl Into<String>) -> Self {
        Self { id: id.into(), is_duplicate: false }
    }

    /// For a broker whose message with this id has absorbed it.
    pub fn absorbed_by(id: impl Into<String>) -> Self {
        Self { id: id.into(), is_duplicate: true }
    }
}

/// A [`Published`] as an idempotency key records it. The first release recorded only the id.
#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Recorded {
    Stored(String),
    Absorbed { absorbed_by: String },
}

impl From<Recorded> for Published {
    fn from(recorded: Recorded) -> Self {
        match recorded {
            Recorded::Stored(id) => Self::stored(id),
            Recorded::Absorbed { absorbed_by } => Self::absorbed_by(absorbed_by),
        }
    }
}

impl From<Published> for Recorded {
    fn from(Published { id, is_duplicate }: Published) -> Self {
        if is_duplicate { Self::Absorbed { absorbed_by: id } } else { Self::Stored(id) }
    }
}

/// What a consumer says of a message that it has leased.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    /// It has waited for a slot for some time. For the rest of this lease, or until it is started, it is shown as ready,
    /// [waiting for a slot](crate::WaitsFor::Slot), and without this attempt. Depths still count it as in flight.
    Prefetched,
    /// Its handler is about to run. It gives up its unique key, and is no longer prefetched.
    ///
    /// The handler must see the work of every publisher that the message absorbed. So while such a publisher's transaction is
    /// open, this fails with a temporary error, and the message absorbs no more.
    Started,
    /// Its handler's progress, as JSON.
    Progress(Bytes),
}

/// What a handler leaves with a message that is [done](crate::Verdict::Done).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// At most [`MAX_RESULT_BYTES`](crate::limits::MAX_RESULT_BYTES).
    pub result: Option<Bytes>,
    /// Whether the handler gave more.
    pub is_result_cut: bool,
    /// If set, it replaces the message's progress.
    pub progress: Option<Bytes>,
}
