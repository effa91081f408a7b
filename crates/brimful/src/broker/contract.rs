//! What a broker must do. Brokers translate; every policy is the engine's.

use std::any::Any;
use std::borrow::Cow;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

pub use async_trait::async_trait;
use bytes::Bytes;
use compact_str::CompactString;
pub use tokio_util::sync::CancellationToken;

pub use super::claims::{Claims, Limits};
use crate::json_field::FieldPath;
use crate::{DeadLetterPage, Error, Member, Result, Selection, Stats};

/// A connected broker.
#[async_trait]
pub trait Backend: Publisher + Inspector + Debug {
    /// What this broker promises.
    fn claims(&self) -> Claims;

    /// What it promises for one queue, where its queues differ.
    fn claims_for(&self, _address: &Address) -> Claims {
        self.claims()
    }

    /// Joins the group, creating it if need be. Dropping the source leaves it.
    async fn subscribe(&self, address: &Address, membership: Membership) -> Result<Arc<dyn Source>>;

    /// `None` if this broker cannot keep records.
    fn store(self: Arc<Self>) -> Option<Arc<dyn super::store::Store>> {
        None
    }

    /// `None` unless this broker is a SQL database.
    fn tables(self: Arc<Self>) -> Option<Arc<dyn super::tables::Tables>> {
        None
    }
}

/// The writing side of a broker.
#[async_trait]
pub trait Publisher: Send + Sync {
    /// Stores the messages in order, and gives an id or an error for each.
    async fn publish(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>>;
}

/// Depths, dead letters and groups. All but `queues` and `groups` concern the address's own group.
#[async_trait]
pub trait Inspector: Send + Sync {
    /// The names of the queues that the broker knows.
    async fn queues(&self) -> Result<Vec<String>>;
    /// For a group that does not exist yet: what waits for it.
    async fn stats(&self, address: &Address) -> Result<Stats>;
    /// Returns once nothing is ready, delayed or in flight.
    async fn wait_idle(&self, address: &Address) -> Result<()>;
    /// At most `limit` dead letters, following the cursor `after`.
    async fn dead_letters(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage>;
    /// Queues dead letters again under their ids, with their attempts reset.
    async fn redrive(&self, address: &Address, which: Selection) -> Result<u64>;
    /// Forgets dead letters.
    async fn delete_dead_letters(&self, address: &Address, which: Selection) -> Result<u64>;
    /// The names of the queue's groups, sorted.
    async fn groups(&self, address: &Address) -> Result<Vec<String>>;
    /// Drops the group with its backlog and dead letters; `false` if there is none.
    async fn remove_group(&self, address: &Address) -> Result<bool>;
    /// `None` on a broker without partitions.
    async fn assignment(&self, _address: &Address) -> Result<Option<Vec<Member>>> {
        Ok(None)
    }
}

/// One consumer's line to one group of one queue: it lends messages for the length of a lease.
///
/// The engine has at most one call in flight for any delivery. Replies hold one outcome for each input, in order.
#[async_trait]
pub trait Source: Send + Sync {
    /// How much may be asked at once.
    fn limits(&self) -> Limits;

    /// Takes ready messages, due retries and expired leases, counting an attempt for each. Returns nothing only once
    /// the wait is over or the stop signal is given. Not cancel-safe: what was taken is lost until its lease ends.
    async fn receive(&self, want: Want) -> Result<Vec<Delivery>>;

    /// Starts each delivery's lease afresh.
    async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome>;

    /// Ends each delivery.
    async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome>;

    /// Tidies up after a drain that has time to spare. Nothing may depend on it.
    async fn close(&self) {}
}

/// A queue, as one group sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// The queue's name in the broker.
    pub queue: Arc<str>,
    /// The group's name.
    pub group: Arc<str>,
    /// Where a broker with no place of its own for the type keeps it.
    pub type_header: Arc<str>,
    /// The field of a JSON body that gives the type when nothing else does.
    pub type_field: FieldPath,
    /// The field of a stream's entry that holds the body.
    pub body_field: Arc<str>,
    /// There is no group: each consumer reads every entry.
    pub broadcast: bool,
    /// The envelopes to open.
    pub unwrap: Cow<'static, [Envelope]>,
    /// Whether to create a queue that has to be created before use.
    pub create: bool,
    /// Where dead letters go, on a broker that keeps them in another queue.
    pub dead_letter_queue: Option<Arc<str>>,
}

impl Address {
    /// With every default.
    pub fn new(queue: &str) -> Self {
        Self {
            queue: queue.into(),
            group: "brimful".into(),
            type_header: "type".into(),
            type_field: FieldPath::new("type"),
            body_field: "body".into(),
            broadcast: false,
            unwrap: Cow::Borrowed(&[Envelope::Sns, Envelope::EventBridge]),
            create: false,
            dead_letter_queue: None,
        }
    }
}

/// A wrapping that another AWS service puts around what it delivers to an SQS queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Envelope {
    /// An SNS notification. Its `Message` is the body, and its attributes are headers.
    Sns,
    /// An EventBridge event. Its `detail` is the body, and its `detail-type` the type.
    EventBridge,
}

/// How a consumer takes part in its group.
#[derive(Clone, Debug)]
pub struct Membership {
    /// The consumer's name.
    pub name: String,
    /// Applies if the group is new.
    pub start: Start,
    /// Whether keys must stay in order.
    pub ordered: bool,
    /// How long a receive or an extend lends a message.
    pub lease: Duration,
    /// Whether to remove the entries of a stream that every group has acknowledged.
    pub trim: bool,
    /// A handler runs only once its acknowledgement is applied, so a stale one must be refused.
    pub at_most_once: bool,
    /// How many attempts a message gets, for a broker that has a limit of its own to warn of.
    pub attempts: u32,
}

/// Where a group that does not exist yet begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With every message that the broker still stores.
    #[default]
    Earliest,
    /// With the next message published.
    Latest,
    /// After the entry of a Redis stream that has this id, such as `1700000000000-0`.
    After(String),
}

/// One request for messages.
#[derive(Clone, Debug)]
pub struct Want {
    /// The most messages to return; at least 1.
    pub max: usize,
    /// Take no more once the bodies add up to this, where the broker can tell.
    pub max_bytes: usize,
    /// How long to wait for a first message.
    pub wait: Duration,
    /// Ends the wait early.
    pub stop: CancellationToken,
}

/// The parts of a message that a publisher chooses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Content {
    pub message_type: Option<CompactString>,
    pub key: Option<CompactString>,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

impl Content {
    /// Letter case is ignored unless it tells two headers apart, since HTTP does not keep it.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let exact = self.headers.iter().find(|(candidate, _)| candidate == name);
        let header = exact.or_else(|| self.headers.iter().find(|(candidate, _)| candidate.eq_ignore_ascii_case(name)));
        header.map(|(_, value)| value.as_str())
    }

    pub(crate) fn size(&self) -> usize {
        self.body.len() + self.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }

    #[cfg(any(feature = "memory", feature = "postgres", feature = "redis", feature = "sqlite", feature = "sqs"))]
    pub(crate) fn into_dead_letter(
        self,
        id: String,
        reason: String,
        attempts: u32,
        died_at: std::time::SystemTime,
    ) -> crate::DeadLetter {
        let Self { message_type, key, headers, body } = self;
        let (message_type, key) = (message_type.map(Into::into), key.map(Into::into));
        crate::DeadLetter { id, message_type, key, headers, body, reason, attempts, died_at: Some(died_at) }
    }
}

/// A message on its way to the broker, already checked against the common limits.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Outgoing {
    pub content: Content,
    pub delay: Duration,
}

/// One loan of one message. The same message can be in hand twice, under different receipts.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// Unique across queues, and the same through retries and redrive.
    pub id: CompactString,
    /// The message.
    pub content: Content,
    /// How many times it has been lent, this time included.
    pub attempt: u32,
    /// Names this loan to the broker.
    pub receipt: Receipt,
    /// Why no handler could make sense of it, if the broker can see that. It becomes a dead letter with this reason.
    pub defect: Option<&'static str>,
    /// Whatever more the broker needs to end this loan.
    pub attachment: Option<Arc<dyn Any + Send + Sync>>,
}

/// Names one loan. Only the broker that wrote it knows what the numbers mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    /// Where the message is.
    pub position: u64,
    /// Which loan of it this is.
    pub claim: u64,
}

/// How a delivery ends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Verdict {
    /// Done: never deliver it to this group again.
    Ack,
    /// Deliver it again after a wait.
    Retry { after: Duration },
    /// It did not run: deliver it again now, and give the attempt back where the broker can.
    Release,
    /// Its route is unavailable: like a release, but after a wait.
    Defer { after: Duration },
    /// Keep it as a dead letter.
    Dead { reason: Arc<str>, attempts: u32 },
}

impl Verdict {
    /// For a verdict that puts the message back: how long it waits, and whether its attempt is given back.
    pub fn return_terms(&self) -> Option<(Duration, bool)> {
        match self {
            Self::Retry { after } => Some((*after, false)),
            Self::Release => Some((Duration::ZERO, true)),
            Self::Defer { after } => Some((*after, true)),
            Self::Ack | Self::Dead { .. } => None,
        }
    }
}

/// What became of one extension or verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It took effect.
    Applied,
    /// The loan is over, so nothing changed.
    Lost,
    /// It may or may not have taken effect. The engine tries again if the error is temporary.
    Failed(Error),
}
