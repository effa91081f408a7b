//! The keys of `brimful.yml`. Values stay text here, each with its line, until variables have been filled in.

use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use super::schema::{Count, Flag, Span, Word};
use super::value::Text;

#[derive(Clone, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
#[schemars(extend("patternProperties" = { "^x-": {} }))]
pub(super) struct File {
    /// The URL of the broker for every queue that names none.
    #[serde(default, deserialize_with = "Text::even_if_blank")]
    #[schemars(with = "Option<Word>")]
    pub broker: Option<Text>,
    /// The URL of the store for `once`, idempotency keys, pauses, limits and push.
    #[serde(default, deserialize_with = "Text::even_if_blank")]
    #[schemars(with = "Option<Word>")]
    pub store: Option<Text>,
    /// The longest that a drain may take.
    #[schemars(with = "Option<Span>")]
    pub shutdown_timeout: Option<Text>,
    pub server: Option<Server>,
    /// The queues, by their names in commands, the API and the dashboard.
    pub queues: Option<Entries<Option<Queue>>>,
    /// Messages to publish by cron or at an interval, by name.
    pub schedules: Option<Entries<Option<Schedule>>>,
    /// Creators that run once for each key, by name.
    pub once: Option<Entries<Option<Once>>>,
    /// Turns push notifications on.
    #[serde(default, deserialize_with = "even_if_empty")]
    pub push: Option<Push>,
}

#[derive(Clone, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Server {
    /// The address of the API and the dashboard. Any other than loopback needs a token.
    #[schemars(with = "Option<Word>")]
    pub listen: Option<Text>,
    /// Guards the API, the metrics and the dashboard.
    #[serde(default, deserialize_with = "Text::even_if_blank")]
    #[schemars(with = "Option<Word>")]
    pub token: Option<Text>,
    /// Further tokens, each with its own scopes. A reload can change them.
    pub tokens: Option<Vec<Token>>,
    /// An address for /healthz, /readyz and /metrics alone, with no token.
    #[schemars(with = "Option<Word>")]
    pub probe_listen: Option<Text>,
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Token {
    #[schemars(with = "Word")]
    pub token: Text,
    /// Any of publish, read, work and admin.
    #[schemars(with = "Option<Vec<Word>>")]
    pub can: Option<Vec<Text>>,
    /// The queues that it applies to. By default all, with `once`, push and the metrics.
    #[serde(default, deserialize_with = "even_if_empty")]
    #[schemars(with = "Option<Vec<Word>>")]
    pub queues: Option<Vec<Text>>,
}

#[derive(Clone, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Queue {
    /// The URL of this queue's broker.
    #[serde(default, deserialize_with = "Text::even_if_blank")]
    #[schemars(with = "Option<Word>")]
    pub broker: Option<Text>,
    /// The name in the broker.
    #[serde(default, deserialize_with = "Text::even_if_blank")]
    #[schemars(with = "Option<Word>")]
    pub name: Option<Text>,
    /// The consumer group. Each service needs its own. SQS, RabbitMQ and Redis lists have only one.
    #[serde(default, deserialize_with = "Text::even_if_blank")]
    #[schemars(with = "Option<Word>")]
    pub group: Option<Text>,
    /// Where a new group begins: earliest, latest, or a Redis entry's id.
    #[schemars(with = "Option<Word>")]
    pub start: Option<Text>,
    /// Handlers running at once, or auto for as many as the handler can take.
    #[schemars(with = "Option<Count>")]
    pub concurrency: Option<Text>,
    /// The cap on an automatic concurrency.
    #[schemars(with = "Option<Count>")]
    pub max_concurrency: Option<Text>,
    /// Messages held beyond those running, or auto.
    #[schemars(with = "Option<Count>")]
    pub prefetch: Option<Text>,
    pub receive: Option<Receive>,
    /// When to acknowledge: after the handler, or before it for at-most-once delivery.
    #[schemars(with = "Option<Word>")]
    pub ack: Option<Text>,
    /// How long a crash delays a message.
    #[schemars(with = "Option<Span>")]
    pub lease: Option<Text>,
    /// The longest that one run of a handler may take.
    #[schemars(with = "Option<Span>")]
    pub timeout: Option<Text>,
    /// One at a time per key, in order.
    #[schemars(with = "Option<Flag>")]
    pub ordered: Option<Text>,
    pub retry: Option<Retry>,
    /// The rate limit for this process, such as 200/s.
    #[schemars(with = "Option<Word>")]
    pub rate_limit: Option<Text>,
    /// While a route is unavailable, its messages wait and spend no attempts.
    #[schemars(with = "Option<Flag>")]
    pub breaker: Option<Text>,
    /// What a 429 holds back: the route, or only the message's key.
    #[schemars(with = "Option<Word>")]
    pub unavailable: Option<Text>,
    /// Keys take turns, however many messages each has waiting.
    #[schemars(with = "Option<Flag>")]
    pub fair: Option<Text>,
    pub limits: Option<Limits>,
    /// How long finished messages stay to be looked up, with their results.
    #[schemars(with = "Option<Span>")]
    pub keep_finished: Option<Text>,
    /// The header, attribute or field that holds the type.
    #[schemars(with = "Option<Word>")]
    pub type_header: Option<Text>,
    /// The field of a JSON body that holds the type if no header does. Dots go deeper, and a number enters an array.
    #[schemars(with = "Option<Word>")]
    pub type_field: Option<Text>,
    /// Redis Streams: the field that holds the body.
    #[schemars(with = "Option<Word>")]
    pub body_field: Option<Text>,
    /// Redis Streams: no group, and every process reads every entry.
    #[schemars(with = "Option<Flag>")]
    pub broadcast: Option<Text>,
    /// Redis Streams: remove what every group has acknowledged.
    #[schemars(with = "Option<Flag>")]
    pub trim: Option<Text>,
    /// SQS: the envelopes to open, of sns and eventbridge.
    #[schemars(with = "Option<Vec<Word>>")]
    pub unwrap: Option<Vec<Text>>,
    /// SQS, RabbitMQ, Kafka: create the queue and its dead-letter queue if they are missing.
    #[schemars(with = "Option<Flag>")]
    pub create: Option<Text>,
    /// By default, on SQS the target of the queue's redrive policy, and NAME-dlq on RabbitMQ, or on Kafka with `create`.
    #[serde(default, deserialize_with = "Text::even_if_blank")]
    #[schemars(with = "Option<Word>")]
    pub dead_letter_queue: Option<Text>,
    /// What becomes of a message whose type no route takes: dead, or retry to wait for a server that has one.
    #[schemars(with = "Option<Word>")]
    pub unrouted: Option<Text>,
    /// The routes, by message type. A type that ends in * is a prefix, and "*" takes every other type.
    pub routes: Option<Entries<Option<Route>>>,
}

#[derive(Clone, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Receive {
    /// Messages in one call, or auto.
    #[schemars(with = "Option<Count>")]
    pub max: Option<Text>,
    /// How long a call waits on an empty queue.
    #[schemars(with = "Option<Span>")]
    pub wait: Option<Text>,
    /// The longest pause while the broker fails.
    #[schemars(with = "Option<Span>")]
    pub max_backoff: Option<Text>,
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Retry {
    /// The most attempts, counting the first.
    #[schemars(with = "Option<Count>")]
    pub attempts: Option<Text>,
    /// The first wait, which then doubles.
    #[schemars(with = "Option<Span>")]
    pub backoff: Option<Text>,
    /// The longest wait.
    #[schemars(with = "Option<Span>")]
    pub max_backoff: Option<Text>,
}

/// Limits over all servers together, which are kept in the store.
#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Limits {
    /// Messages that start in a period, such as 100/s.
    #[schemars(with = "Option<Word>")]
    pub rate: Option<Text>,
    /// Handlers running at once.
    #[schemars(with = "Option<Count>")]
    pub concurrency: Option<Text>,
    /// Messages of one key that start in a period, such as 2/s.
    #[schemars(with = "Option<Word>")]
    pub rate_per_key: Option<Text>,
    /// Messages of one key running at once.
    #[schemars(with = "Option<Count>")]
    pub concurrency_per_key: Option<Text>,
}

#[derive(Clone, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Route {
    /// The URL to POST to.
    #[schemars(with = "Option<Word>")]
    pub http: Option<Text>,
    /// A program and its arguments.
    #[schemars(with = "Option<Vec<Word>>")]
    pub exec: Option<Vec<Text>>,
    /// A connected worker handles it.
    #[schemars(with = "Option<Flag>")]
    pub worker: Option<Text>,
    /// The body is a push notification.
    #[schemars(with = "Option<Flag>")]
    pub push: Option<Text>,
    /// Acknowledge, and do nothing.
    #[schemars(with = "Option<Flag>")]
    pub ignore: Option<Text>,
    /// Signs each call: whsec_ and a key in base64.
    #[serde(default, deserialize_with = "Text::even_if_blank")]
    #[schemars(with = "Option<Word>")]
    pub secret: Option<Text>,
    /// Sent with each call.
    #[schemars(with = "Option<Entries<Word>>")]
    pub headers: Option<Entries<Text>>,
    pub batch: Option<Batch>,
    /// The longest that one run may take, in place of the queue's.
    #[schemars(with = "Option<Span>")]
    pub timeout: Option<Text>,
    /// Each key replaces the queue's.
    pub retry: Option<Retry>,
    /// How many of the queue's slots the route may have, in this process.
    #[schemars(with = "Option<Count>")]
    pub concurrency: Option<Text>,
    /// The route's rate limit for this process, such as 5/s.
    #[schemars(with = "Option<Word>")]
    pub rate_limit: Option<Text>,
    pub limits: Option<Limits>,
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Batch {
    /// The most messages in one call.
    #[schemars(with = "Option<Count>")]
    pub size: Option<Text>,
    /// How long the first message waits for the batch to fill.
    #[schemars(with = "Option<Span>")]
    pub wait: Option<Text>,
    /// Under `ordered`: the most messages of one key in one call.
    #[schemars(with = "Option<Count>")]
    pub per_key: Option<Text>,
}

#[derive(Clone, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Schedule {
    /// Five fields, or six with seconds first.
    #[schemars(with = "Option<Word>")]
    pub cron: Option<Text>,
    /// An interval, in place of `cron`.
    #[schemars(with = "Option<Span>")]
    pub every: Option<Text>,
    /// A name such as Europe/Berlin. The default is UTC.
    #[schemars(with = "Option<Word>")]
    pub timezone: Option<Text>,
    /// The queue to publish to.
    #[schemars(with = "Option<Word>")]
    pub queue: Option<Text>,
    /// The message's type.
    #[schemars(with = "Option<Word>")]
    pub r#type: Option<Text>,
    /// The message's key.
    #[schemars(with = "Option<Word>")]
    pub key: Option<Text>,
    /// high, normal or low.
    #[schemars(with = "Option<Word>")]
    pub priority: Option<Text>,
    /// The message's headers.
    #[schemars(with = "Option<Entries<Word>>")]
    pub headers: Option<Entries<Text>>,
    /// Any value, which is published as JSON. The default is {}.
    pub body: Option<serde_json::Value>,
    /// What to publish after all servers were down: the last tick, all, or none.
    #[schemars(with = "Option<Word>")]
    pub missed: Option<Text>,
}

#[derive(Clone, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Once {
    /// The creator's URL.
    #[schemars(with = "Option<Word>")]
    pub http: Option<Text>,
    /// The creator's program and its arguments.
    #[schemars(with = "Option<Vec<Word>>")]
    pub exec: Option<Vec<Text>>,
    /// Signs each call: whsec_ and a key in base64.
    #[serde(default, deserialize_with = "Text::even_if_blank")]
    #[schemars(with = "Option<Word>")]
    pub secret: Option<Text>,
    /// Sent with each call.
    #[schemars(with = "Option<Entries<Word>>")]
    pub headers: Option<Entries<Text>>,
    /// The longest that a caller waits for the result.
    #[schemars(with = "Option<Span>")]
    pub wait: Option<Text>,
    /// How long a crash holds the other callers up.
    #[schemars(with = "Option<Span>")]
    pub lease: Option<Text>,
    /// The longest that one run of the creator may take.
    #[schemars(with = "Option<Span>")]
    pub timeout: Option<Text>,
    /// How long a result is kept, or forever.
    #[schemars(with = "Option<Word>")]
    pub keep: Option<Text>,
}

#[derive(Clone, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub(super) struct Push {
    /// A service account's key: its file, or its JSON, plain or in Base64. By default GOOGLE_APPLICATION_CREDENTIALS.
    #[serde(default, deserialize_with = "super::credentials::text_or_json")]
    #[schemars(with = "Option<Word>")]
    pub credentials: Option<Text>,
    /// FCM's URL.
    #[schemars(with = "Option<Word>")]
    pub endpoint: Option<Text>,
    /// Recipients that a worker takes at a time.
    #[schemars(with = "Option<Count>")]
    pub batch_size: Option<Text>,
    /// A number, or auto to follow the backlog.
    #[schemars(with = "Option<Count>")]
    pub workers: Option<Text>,
    /// The cap on `workers: auto`, or auto.
    #[schemars(with = "Option<Count>")]
    pub max_workers: Option<Text>,
    /// The rate limit for this process, such as 10000/s, or none.
    #[schemars(with = "Option<Word>")]
    pub rate_limit: Option<Text>,
    /// How long the rate takes to rise from 500/s to the limit, after an idle period.
    #[schemars(with = "Option<Span>")]
    pub ramp: Option<Text>,
    /// How long a crash delays a recipient.
    #[schemars(with = "Option<Span>")]
    pub lease: Option<Text>,
    /// The longest that one request to FCM may take.
    #[schemars(with = "Option<Span>")]
    pub timeout: Option<Text>,
    pub retry: Option<Retry>,
    /// How long a finished notification is kept.
    #[schemars(with = "Option<Span>")]
    pub keep: Option<Text>,
}

/// Reads a key with nothing under it as empty, and not as missing.
fn even_if_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Option::deserialize(deserializer).map(|section: Option<T>| Some(section.unwrap_or_default()))
}

/// A mapping whose keys are the user's own names, in the file's order and with their lines.
#[derive(Clone, PartialEq)]
pub(super) struct Entries<T>(pub Vec<(Text, T)>);

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for InOrder<T> {
            type Value = Entries<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a mapping")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Entries<T>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Entries)
            }
        }
        deserializer.deserialize_map(InOrder(PhantomData))
    }
}
