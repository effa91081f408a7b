//! A message on its way to a broker, and on its way back.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use compact_str::CompactString;

use crate::inspect::DeadLetter;
use crate::reason::Reason;
use crate::scheduling::Priority;
use crate::tracking::UNIQUE_HEADER;

/// The parts of a message that a publisher chooses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Content {
    /// Chooses the handler.
    pub message_type: Option<CompactString>,
    /// Messages with the same key stay in order for an ordered consumer.
    pub key: Option<CompactString>,
    /// Names and values.
    pub headers: Vec<(String, String)>,
    /// Any bytes.
    pub body: Bytes,
}

impl Content {
    /// One header's value. HTTP does not keep letter case, so case matters only where it tells two headers apart.
    pub fn header(&self, name: &str) -> Option<&str> {
        find_header(&self.headers, name)
    }

    /// The priority that its [header](Priority::HEADER) names. The name and the value are in lower case.
    #[inline]
    pub fn priority(&self) -> Priority {
        match self.headers.iter().find(|(name, _)| name == Priority::HEADER).map(|(_, value)| value.as_str()) {
            Some("high") => Priority::High,
            Some("low") => Priority::Low,
            _ => Priority::Normal,
        }
    }

    /// The unique key that its [header](UNIQUE_HEADER) names. The header's name is in lower case.
    #[inline]
    pub fn unique_key(&self) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name == UNIQUE_HEADER).map(|(_, value)| value.as_str())
    }

    /// The bytes of the body and the headers.
    #[inline]
    pub fn size(&self) -> usize {
        self.body.len() + self.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }

    /// This message as a dead letter.
    pub fn into_dead_letter(self, id: String, reason: String, attempts: u32, died_at: SystemTime) -> DeadLetter {
        let Self { message_type, key, headers, body } = self;
        let (message_type, key) = (message_type.map(Into::into), key.map(Into::into));
        DeadLetter { id, message_type, key, headers, body, reason, attempts, died_at: Some(died_at) }
    }
}

pub(crate) fn find_header<'a>(headers: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let exact = headers.iter().find(|(candidate, _)| candidate == name);
    let header = exact.or_else(|| headers.iter().find(|(candidate, _)| candidate.eq_ignore_ascii_case(name)));
    header.map(|(_, value)| value.as_str())
}

/// A message to publish, already checked against the common [limits](crate::limits).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outgoing {
    /// The message.
    pub content: Content,
    /// How long to keep it from consumers.
    pub delay: Duration,
}

impl Outgoing {
    /// A message to deliver once `delay` has passed.
    pub fn new(content: Content, delay: Duration) -> Self {
        Self { content, delay }
    }
}

/// A message under one lease. If a lease ends, a consumer can hold the same message twice, with different receipts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// Unique across queues, and the same through retries and redrive.
    pub id: CompactString,
    /// The message.
    pub content: Content,
    /// How many attempts the message has had, this one included.
    pub attempt: u32,
    /// Names this delivery to the broker.
    pub receipt: Receipt,
    /// Set this if no handler should see the message. The engine then makes it a dead letter with this reason.
    pub defect: Option<Reason>,
    /// Whether it was taken from under a [label](crate::Verdict::SetAside).
    pub was_set_aside: bool,
    /// Anything else that the broker needs to extend or settle this delivery.
    pub attachment: Option<Arc<dyn Any + Send + Sync>>,
}

impl Delivery {
    /// A delivery with no defect and no attachment.
    #[inline]
    pub fn new(id: impl Into<CompactString>, content: Content, attempt: u32, receipt: Receipt) -> Self {
        Self { id: id.into(), content, attempt, receipt, defect: None, was_set_aside: false, attachment: None }
    }
}

/// Names one delivery. Only the broker that wrote it reads the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    /// Where the message is.
    pub position: u64,
    /// Differs between the deliveries of one message, so that the broker can refuse a stale verdict.
    pub lease_id: u64,
}
