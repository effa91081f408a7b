//! What a broker reports about a queue.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::scheduling::Held;

/// One group's view of a queue. A figure that the broker cannot tell is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages waiting for a consumer, including those that are `blocked` or `held`.
    pub ready: Option<u64>,
    /// In an ordered group: messages that wait behind an earlier message of their key. In any other it is 0.
    pub blocked: Option<u64>,
    /// Messages that a breaker or a limit holds back, sorted. They count until they are taken, even if it has lifted.
    pub held: Vec<Held>,
    /// Whether some of the group's consumers ask for order per key and some do not. Order is kept.
    pub disagree_on_order: bool,
    /// Messages waiting for their delay or their next attempt.
    pub delayed: Option<u64>,
    /// Messages that a consumer holds.
    pub in_flight: Option<u64>,
    /// Dead letters.
    pub dead: Option<u64>,
    /// The time since the oldest unfinished message was published, leaving out those whose own delay has not passed.
    pub oldest_age: Option<Duration>,
    /// Where a queue is a log: the group that is furthest behind, if it alone keeps entries from being trimmed.
    pub trim_held_by: Option<String>,
    /// Where a queue is a log: entries that were removed before the group had acknowledged them, as far as it can tell.
    pub lost_to_trimming: Option<u64>,
    /// Where a queue has partitions: a sentence for each that takes no later messages, with the cause.
    pub paused_partitions: Vec<String>,
}

/// A message that was given up on, kept whole with the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The id that it was published under.
    pub id: String,
    /// Its type, if it had one.
    pub message_type: Option<String>,
    /// Its key, if it had one.
    pub key: Option<String>,
    /// Its headers.
    pub headers: Vec<(String, String)>,
    /// Its body, byte for byte.
    pub body: Bytes,
    /// Why it was given up on.
    pub reason: String,
    /// How many attempts it had.
    pub attempts: u32,
    /// When it was given up on, if the broker can tell.
    pub died_at: Option<SystemTime>,
}

/// One page of a group's dead letters, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetterPage {
    /// The dead letters on this page.
    pub messages: Vec<DeadLetter>,
    /// What to pass as `after` for the next page, if there is one.
    pub next: Option<String>,
}

/// Which dead letters to redrive or delete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// Every dead letter of the group.
    All,
    /// Those with these ids. An id that names no dead letter is passed over.
    Ids(Vec<String>),
}

impl Selection {
    /// The dead letters with these ids.
    pub fn ids(ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Ids(ids.into_iter().map(Into::into).collect())
    }
}

/// A consumer in a group, and the partitions that it owns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// The consumer's name.
    pub name: String,
    /// Its partitions, numbered from 0. A member with none is standing by.
    pub partitions: Vec<usize>,
}

impl Member {
    /// For a broker that reports its assignment.
    pub fn new(name: String, partitions: Vec<usize>) -> Self {
        Self { name, partitions }
    }
}
