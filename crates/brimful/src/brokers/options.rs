//! The options of the built-in brokers, as typed methods. The contract carries them by name.

use brimful_broker::Start;

use crate::queue::Queue;

const BROADCAST: &str = "broadcast";
const TRIM: &str = "trim";

/// A wrapping that another AWS service puts around what it delivers to an SQS queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Envelope {
    /// An SNS notification. Its `Message` is the body, and its attributes are headers.
    Sns,
    /// An EventBridge event. Its `detail` is the body, and its `detail-type` the type.
    EventBridge,
}

impl Queue {
    /// Names the field of a Redis stream's entries that holds the body. An entry without it becomes a JSON object of its
    /// fields. The default is `body`.
    #[must_use]
    pub fn with_body_field(self, field: impl AsRef<str>) -> Self {
        self.with_option_if_taken("body_field", field.as_ref())
    }

    /// With `true`, a Redis stream is read without a group: every consumer gets every entry, from
    /// [`Latest`](crate::Start::Latest) unless it is told otherwise. Retries wait in the process, and there are no dead
    /// letters.
    #[must_use]
    pub fn with_broadcast(self, broadcast: bool) -> Self {
        Self { broadcast, ..self.with_option_if_taken(BROADCAST, &broadcast.to_string()) }
    }

    /// Names the envelopes to open on SQS. By default, both SNS's and EventBridge's are opened.
    #[must_use]
    pub fn with_unwrap(self, envelopes: impl IntoIterator<Item = Envelope>) -> Self {
        let names = envelopes.into_iter().map(|envelope| match envelope {
            Envelope::Sns => "sns",
            Envelope::EventBridge => "eventbridge",
        });
        self.with_option_if_taken("unwrap", &names.collect::<Vec<_>>().join(","))
    }

    /// With `true`, a missing queue on SQS, RabbitMQ or Kafka and its dead-letter queue are created when first
    /// needed. The other built-in brokers always create a missing queue.
    #[must_use]
    pub fn with_create(self, create: bool) -> Self {
        self.with_option_if_taken("create", &create.to_string())
    }

    /// Names the queue that takes this one's dead letters. The default is the target of its redrive policy on SQS, and
    /// `NAME-dlq` on RabbitMQ, or on Kafka with [`with_create`](Self::with_create).
    #[must_use]
    pub fn with_dead_letter_queue(self, name: impl AsRef<str>) -> Self {
        self.with_option_if_taken("dead_letter_queue", name.as_ref())
    }

    /// With `true`, a RabbitMQ queue has a single active consumer, which [order per key](crate::Consumer::ordered) needs.
    /// [`with_create`](Self::with_create) then makes it so. Publishers must set it too, since they may be the first.
    #[must_use]
    pub fn with_single_active_consumer(self, is_single: bool) -> Self {
        self.with_option_if_taken("single_active_consumer", &is_single.to_string())
    }

    /// These options mean nothing to other brokers, and a program may set them whatever its URL.
    fn with_option_if_taken(mut self, name: &str, value: &str) -> Self {
        if self.takes_option(name) {
            self.address.options.set(name, value);
        }
        self
    }

    /// For [`Consumer::trim`](crate::Consumer::trim).
    pub(crate) fn with_trim(self) -> Self {
        self.with_option_if_taken(TRIM, "true")
    }

    /// Where a new group starts if the consumer does not say.
    pub(crate) fn default_start(&self) -> Start {
        if self.address.options.is_on(BROADCAST) { Start::Latest } else { Start::Earliest }
    }

    /// Why no consumer can start with these options, if that is so.
    pub(crate) fn option_problem(&self, trim: bool) -> Option<&'static str> {
        if self.broadcast && !self.takes_option(BROADCAST) {
            Some(match self.capabilities().groups {
                true => "only a Redis stream can be broadcast; give each process a group of its own",
                false => {
                    "only a Redis stream can be broadcast; give each process a queue of its own, and publish to all"
                }
            })
        } else if trim && self.address.options.is_on(BROADCAST) {
            Some("a broadcast acknowledges nothing that could be trimmed; drop one of the two")
        } else if trim && !self.takes_option(TRIM) {
            Some("only a Redis stream keeps what is acknowledged; drop `trim`")
        } else {
            None
        }
    }
}
