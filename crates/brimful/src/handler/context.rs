use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::{Failure, Hand, Payload};
use crate::broker::contract::Delivery;

/// A delivery with its type worked out and its route chosen.
pub(crate) struct Held {
    pub delivery: Delivery,
    pub queue: Arc<str>,
    pub route: Option<usize>,
}

/// The message that a handler was called for. Clones are cheap.
#[derive(Clone)]
pub struct Context {
    pub(crate) held: Arc<Held>,
    pub(crate) attempt: u32,
    pub(crate) hand: Option<Arc<Hand>>,
}

impl Context {
    /// The queue's name in the broker.
    pub fn queue(&self) -> &str {
        &self.held.queue
    }

    /// The message's id: unique across queues, and the same through retries and redrive.
    pub fn id(&self) -> &str {
        &self.held.delivery.id
    }

    /// The message's own type, even where an alias or the fallback brought it here.
    pub fn message_type(&self) -> Option<&str> {
        self.held.delivery.content.message_type.as_deref()
    }

    /// The message's key.
    pub fn key(&self) -> Option<&str> {
        self.held.delivery.content.key.as_deref()
    }

    /// One header's value. The name's letter case matters only where it tells two headers apart.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.held.delivery.content.header(name)
    }

    /// Every header, as a name and a value.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.held.delivery.content.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Which attempt this is, from 1. One that a crash cut short counts too.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The body, byte for byte.
    pub fn body(&self) -> &Bytes {
        &self.held.delivery.content.body
    }

    /// Decodes the body as a typed handler's would be. The failure, if returned, makes a dead letter at once.
    pub fn payload<T: Payload>(&self) -> Result<T, Failure> {
        T::__from_body(self.body())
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
