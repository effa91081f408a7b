//! A [`Context`] without a broker, for a handler's unit test.

use std::sync::Arc;
use std::time::SystemTime;

use brimful_broker::{Delivery, Receipt};

use super::context::{Context, Routed, Shared};
use crate::engine::policy::Policy;
use crate::message::Message;

/// Builds a [`Context`] with which a test can call a handler directly.
///
/// ```
/// use brimful::{Context, Message};
///
/// let cx = Context::builder(Message::new("7").with_type("OrderPlaced").with_key("acme")).attempt(3).build();
/// assert_eq!((cx.key(), cx.attempt(), cx.payload::<u32>().unwrap()), (Some("acme"), 3, 7));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ContextBuilder {
    message: Message,
    queue: Arc<str>,
    id: String,
    attempt: u32,
}

impl Context {
    /// Begins to build a context for this message, for a unit test of a handler.
    pub fn builder(message: Message) -> ContextBuilder {
        ContextBuilder { message, queue: "test".into(), id: "test-1".to_owned(), attempt: 1 }
    }
}

impl ContextBuilder {
    /// Sets the queue's name. The default is `test`.
    pub fn queue(self, name: impl AsRef<str>) -> Self {
        Self { queue: name.as_ref().into(), ..self }
    }

    /// Sets the message's id. The default is `test-1`.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), ..self }
    }

    /// Sets the attempt. The default is 1.
    pub fn attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// A context that is never cancelled. Its run begins now, with the default timeout.
    #[must_use]
    pub fn build(self) -> Context {
        let delivery = Delivery::new(self.id, self.message.content, self.attempt, Receipt { position: 0, lease_id: 0 });
        let shared = Arc::new(Shared {
            queue: self.queue,
            timeout: Policy::default().timeout,
            has_tracking: true,
            keeps_result: true,
        });
        let run = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Context { routed: Arc::new(Routed::new(delivery, shared, None)), attempt: self.attempt, run, ack_sender: None }
    }

    /// A context, and a function that [cancels](Context::cancelled) it.
    pub fn build_with_cancel(self) -> (Context, impl FnOnce() + Send + 'static) {
        let cx = self.build();
        (cx.clone(), move || _ = cx.signal_cancellation())
    }
}
