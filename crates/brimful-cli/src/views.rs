//! The JSON shapes that the HTTP API, the commands and batch calls share.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use brimful::{DeadLetter, DeadLetterCause, Held, HeldBy, Queue, Stats};
use brimful_push::{Accepted, Progress};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// A body as its own JSON, with its numbers and key order untouched, or else in base64.
#[derive(Serialize, JsonSchema)]
pub struct Body<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl<'a> Body<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        let body = as_json(bytes);
        Self { body, body_base64: body.is_none().then(|| BASE64.encode(bytes)) }
    }

    pub fn in_base64(bytes: &[u8]) -> Self {
        Self { body: None, body_base64: Some(BASE64.encode(bytes)) }
    }
}

pub fn as_json(bytes: &[u8]) -> Option<&RawValue> {
    serde_json::from_slice(brimful::broker::without_byte_order_mark(bytes)).ok()
}

#[derive(Serialize, JsonSchema)]
pub struct DeadLetterView<'a> {
    id: &'a str,
    r#type: Option<&'a str>,
    key: Option<&'a str>,
    headers: IndexMap<&'a str, &'a str>,
    #[serde(flatten)]
    body: Body<'a>,
    reason: &'a str,
    attempts: u32,
    died_at: Option<String>,
}

impl<'a> DeadLetterView<'a> {
    pub fn in_base64(letter: &'a DeadLetter) -> Self {
        Self { body: Body::in_base64(&letter.body), ..letter.into() }
    }
}

impl<'a> From<&'a DeadLetter> for DeadLetterView<'a> {
    fn from(letter: &'a DeadLetter) -> Self {
        Self {
            id: &letter.id,
            r#type: letter.message_type.as_deref(),
            key: letter.key.as_deref(),
            headers: letter.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect(),
            body: Body::of(&letter.body),
            reason: &letter.reason,
            attempts: letter.attempts,
            died_at: letter.died_at.map(timestamp),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct CausesView<'a> {
    causes: Vec<CauseView<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct CauseView<'a> {
    id: &'a str,
    r#type: Option<&'a str>,
    pattern: &'a str,
    count: u64,
    /// The whole reason of the newest.
    example: &'a str,
    first_at: Option<String>,
    last_at: Option<String>,
}

impl<'a> CausesView<'a> {
    pub fn of(causes: &'a [DeadLetterCause]) -> Self {
        let view = |cause: &'a DeadLetterCause| CauseView {
            id: &cause.id,
            r#type: cause.message_type.as_deref(),
            pattern: &cause.pattern,
            count: cause.count,
            example: &cause.example,
            first_at: cause.first_at.map(timestamp),
            last_at: cause.last_at.map(timestamp),
        };
        Self { causes: causes.iter().map(view).collect() }
    }
}

/// One group's depths on one queue.
#[derive(Serialize, JsonSchema)]
pub struct Depths {
    pub name: String,
    pub group: String,
    /// It includes `blocked` and `held`.
    pub ready: Option<u64>,
    /// Messages that wait behind an earlier one of their key.
    pub blocked: Option<u64>,
    /// Messages that a breaker or a limit holds back.
    pub held: Option<u64>,
    /// The parts of `held`.
    pub holds: Vec<Hold>,
    pub delayed: Option<u64>,
    pub in_flight: Option<u64>,
    pub dead: Option<u64>,
    pub oldest_age_seconds: Option<f64>,
    pub trim_held_by: Option<String>,
    pub lost_to_trimming: Option<u64>,
    /// On Kafka, a sentence for each partition that is paused, with the cause.
    pub paused_partitions: Vec<String>,
    /// Whether some of the group's servers have `ordered` and some do not.
    pub disagree_on_order: bool,
    /// Why the broker gave no depths.
    pub error: Option<String>,
}

/// The messages that one thing holds back.
#[derive(Serialize, JsonSchema)]
pub struct Hold {
    /// Null for the messages that are held for their keys.
    pub route: Option<String>,
    /// `breaker` or `limit`.
    #[serde(serialize_with = "serialize_held_by")]
    #[schemars(with = "String")]
    pub by: HeldBy,
    pub count: u64,
}

fn serialize_held_by<S: Serializer>(by: &HeldBy, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(by.as_str())
}

impl Depths {
    /// `name` is the queue's name in the settings, which its name in the broker may differ from.
    pub async fn read(name: &str, queue: &Queue) -> brimful::Result<Self> {
        Ok(Self::of(name, queue, Ok(queue.stats().await?)))
    }

    pub fn of(name: &str, queue: &Queue, stats: brimful::Result<Stats>) -> Self {
        let stats = match stats {
            Ok(stats) => stats,
            Err(error) => return Self::unknown(name, queue.group(), Some(error.to_string())),
        };
        // A broker without scheduling defers such messages, and cannot tell them from the other delayed ones.
        let held = queue.capabilities().scheduling.then(|| stats.held.iter().map(|held| held.count).sum());
        Self { held, ..Self::of_stats(name, queue.group(), stats) }
    }

    pub fn unknown(name: &str, group: &str, error: Option<String>) -> Self {
        Self { error, ..Self::of_stats(name, group, Stats::default()) }
    }

    fn of_stats(name: &str, group: &str, stats: Stats) -> Self {
        let hold = |Held { route, by, count, .. }| Hold { route, by, count };
        Self {
            name: name.to_owned(),
            group: group.to_owned(),
            ready: stats.ready,
            blocked: stats.blocked,
            held: None,
            holds: stats.held.into_iter().map(hold).collect(),
            delayed: stats.delayed,
            in_flight: stats.in_flight,
            dead: stats.dead,
            oldest_age_seconds: stats.oldest_age.map(seconds),
            trim_held_by: stats.trim_held_by,
            lost_to_trimming: stats.lost_to_trimming,
            paused_partitions: stats.paused_partitions,
            disagree_on_order: stats.disagree_on_order,
            error: None,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct AcceptedView {
    id: String,
    recipients: u64,
}

impl From<Accepted> for AcceptedView {
    fn from(Accepted { id, recipients, .. }: Accepted) -> Self {
        Self { id, recipients }
    }
}

/// The five counts add up to `recipients`.
#[derive(Serialize, JsonSchema)]
pub struct ProgressView {
    id: String,
    title: Option<String>,
    recipients: u64,
    pending: u64,
    sent: u64,
    failed: u64,
    unregistered: u64,
    cancelled: u64,
    is_cancelled: bool,
    created_at: String,
    send_at: String,
}

impl From<Progress> for ProgressView {
    fn from(progress: Progress) -> Self {
        let Progress { id, title, recipients, pending, sent, failed, unregistered, cancelled, is_cancelled, .. } =
            progress;
        let [created_at, send_at] = [progress.created_at, progress.send_at].map(timestamp);
        Self {
            id,
            title,
            recipients,
            pending,
            sent,
            failed,
            unregistered,
            cancelled,
            is_cancelled,
            created_at,
            send_at,
        }
    }
}

/// RFC 3339, in UTC, to the millisecond.
pub fn timestamp(at: SystemTime) -> String {
    humantime::format_rfc3339_millis(at).to_string()
}

pub fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
