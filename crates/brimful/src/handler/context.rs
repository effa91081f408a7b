use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brimful_broker::{Delivery, Priority};
use bytes::Bytes;

use super::ack::AckSender;
use super::cancellation::Cancellation;
use super::failure::{Failure, Next};
use super::payload::Payload;
use super::reported::Reported;
use crate::incident::IncidentKind;

/// What all of one route's messages share.
pub(crate) struct Shared {
    pub queue: Arc<str>,
    pub timeout: Duration,
    pub has_tracking: bool,
    pub keeps_result: bool,
}

/// A delivery with its type worked out and its route chosen.
pub(crate) struct Routed {
    pub delivery: Delivery,
    pub(super) shared: Arc<Shared>,
    pub route: Option<usize>,
    pub priority: Priority,
    /// Whether it must give up a unique key before it runs.
    pub is_unique: bool,
    pub reported: Reported,
    cancellation: Cancellation,
}

impl Routed {
    pub fn new(delivery: Delivery, shared: Arc<Shared>, route: Option<usize>) -> Self {
        Self {
            priority: delivery.content.priority(),
            is_unique: shared.has_tracking && delivery.content.unique_key().is_some(),
            reported: Reported::default(),
            delivery,
            shared,
            route,
            cancellation: Cancellation::default(),
        }
    }
}

/// The message that a handler was called for. Clones are cheap.
#[derive(Clone)]
pub struct Context {
    pub(crate) routed: Arc<Routed>,
    pub(crate) attempt: u32,
    /// When the run began, in microseconds since 1970.
    pub(crate) run: u64,
    pub(crate) ack_sender: Option<Arc<AckSender>>,
}

impl Context {
    /// The queue's name in the broker.
    pub fn queue(&self) -> &str {
        &self.routed.shared.queue
    }

    /// The message's id: unique across queues, and the same through retries and redrive.
    pub fn id(&self) -> &str {
        &self.routed.delivery.id
    }

    /// The message's own type, even where an alias or the fallback brought it here.
    pub fn message_type(&self) -> Option<&str> {
        self.routed.delivery.content.message_type.as_deref()
    }

    /// The message's key.
    pub fn key(&self) -> Option<&str> {
        self.routed.delivery.content.key.as_deref()
    }

    /// One header's value. The name's letter case matters only where it tells two headers apart.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.routed.delivery.content.header(name)
    }

    /// Every header, as a name and a value.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.routed.delivery.content.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Which attempt this is, from 1. An attempt that a crash cut short counts too.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The message's priority.
    pub fn priority(&self) -> Priority {
        self.routed.priority
    }

    /// A number below 2^53 that is higher for each later run of this message, even one with the same attempt, as after a
    /// drain. Store it with what the handler writes, and let no write with a lower number replace that.
    ///
    /// It is the time at which the run began, so across servers it relies on their clocks agreeing more closely than the
    /// time between two runs. It is 0 in an [`Incident`](crate::Incident) that no run is known for.
    pub fn run(&self) -> u64 {
        self.run
    }

    /// When this run times out.
    pub fn deadline(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.run) + self.routed.shared.timeout
    }

    /// The body, byte for byte.
    pub fn body(&self) -> &Bytes {
        &self.routed.delivery.content.body
    }

    /// Decodes the body as a typed handler's would be. The failure, if returned, makes a dead letter at once.
    pub fn payload<T: Payload>(&self) -> Result<T, Failure> {
        T::from_body(self.body()).map_err(|error| Failure::new(IncidentKind::Payload, Next::Never, error))
    }

    /// Completes when this run is cancelled: at its timeout, when its lease is lost, near the end of a drain, or when
    /// someone [cancels its message](crate::Queue::cancel).
    ///
    /// A handler that never awaits this or calls [`is_cancelled`](Self::is_cancelled) is dropped at that moment. One that
    /// does has a [grace period](crate::Consumer::grace_period) to clean up and return. Once it has seen the cancellation, its result is ignored: a
    /// timeout counts as a failed attempt, and otherwise the message is delivered again, unless it is cancelled.
    ///
    /// ```
    /// # async fn copy_rows() -> Result<(), brimful::Failure> { Ok(()) }
    /// # async fn delete_partial_file() {}
    /// async fn export(_month: u32, cx: brimful::Context) -> Result<(), brimful::Failure> {
    ///     tokio::select! {
    ///         result = copy_rows() => result,
    ///         () = cx.cancelled() => {
    ///             delete_partial_file().await;
    ///             Err("cancelled".into())
    ///         }
    ///     }
    /// }
    /// ```
    pub async fn cancelled(&self) {
        self.routed.cancellation.wait(self.attempt).await;
    }

    /// Whether this run is [cancelled](Self::cancelled). A blocking handler can check this between steps.
    pub fn is_cancelled(&self) -> bool {
        self.routed.cancellation.check(self.attempt)
    }

    /// Cancels this run, and tells whether its handler has ever checked for that.
    pub(crate) fn signal_cancellation(&self) -> bool {
        self.routed.cancellation.signal(self.attempt)
    }

    pub(crate) fn has_seen_cancellation(&self) -> bool {
        self.routed.cancellation.was_seen(self.attempt)
    }
}

// Bodies and headers can hold secrets, so they stay out of logs.
impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("queue", &self.queue())
            .field("id", &self.id())
            .field("message_type", &self.message_type())
            .field("attempt", &self.attempt)
            .finish_non_exhaustive()
    }
}
