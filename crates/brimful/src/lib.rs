//! A queue-consumer runtime that keeps every worker busy and loses nothing.
//!
//! [`connect`] to a broker, take a [`Queue`], give its [`Consumer`] a handler for each type of message, and start it:
//!
//! ```
#![doc = include_str!("../examples/first.rs")]
//! ```
//!
//! `Ok` acknowledges a message and `?` retries it; [`Failure`] has the other answers. Delivery is at least once, so a
//! handler must cope with seeing a message again: [`Context::id`] is the same every time.
//!
//! | To | See |
//! |---|---|
//! | choose a broker | [`connect`] |
//! | publish | [`Queue::publish`], [`Message`] |
//! | publish safely again after a timeout | [`Queue::publish_once`] |
//! | create something once across servers | [`Broker::once`] |
//! | handle messages in batches | [`Consumer::on_batch`] |
//! | keep order per key | [`Consumer::ordered`] |
//! | acknowledge manually | [`Ack`] |
//! | ride out an outage, or limit the rate | [`Failure::unavailable`], [`Consumer::rate_limit`] |
//! | choose what runs next | [`Priority`], [`Consumer::fair`], [`RoutePolicy`] |
//! | limit rate or concurrency over all servers | [`Limits`] |
//! | watch failures | [`Consumer::on_error`], [`Queue::dead_letters`], [`Queue::dead_letter_causes`] |
//! | find a message, and cancel it or run it now | [`Queue::message`], [`Queue::messages`], [`Queue::cancel`] |
//! | keep a result, and wait for it | [`Queue::with_keep_finished`], [`Context::set_result`], [`Queue::wait_finished`] |
//! | debounce | [`Message::with_unique_key`] |
//! | publish by cron or at an interval | `Schedule`, with the default feature `schedules` |
//! | pause, drain or stop | [`Subscription`], [`SubscriptionSet`] |
//! | pause a group on every server | [`Queue::pause`] |
//! | take text, Protobuf or another encoding | [`Payload`] |
//! | stop cleanly at a timeout or a drain | [`Context::cancelled`] |
//! | test handlers | [`Context::builder`], [`Subscription::wait_idle`] |
//! | use a broker of your own | [`Broker::from_backend`] |

#![warn(missing_docs)]

mod brokers;
mod consumer;
mod dead;
mod digest;
mod engine;
mod handler;
mod idle;
mod incident;
mod limits;
mod message;
mod once;
mod pause;
mod publish_batcher;
mod queue;
mod retry;
mod route_policy;
#[cfg(feature = "schedules")]
mod schedule;
#[cfg(test)]
mod seeded;
mod subscription;
mod subscription_set;
mod trace;
mod tracking;
mod unrouted;

/// The contract that brokers implement, and the limits that hold on all of them.
#[doc(no_inline)]
pub use brimful_broker as broker;
#[doc(inline)]
pub use brimful_broker::{
    DeadLetter, DeadLetterPage, Error, ErrorKind, Held, HeldBy, Member, MessageInfo, MessageState, Priority, Result,
    Selection, Start, Stats, WaitsFor, tracking::Published,
};
#[cfg(feature = "postgres")]
#[doc(inline)]
pub use brimful_postgres::PublishStatement;
#[doc(no_inline)]
pub use bytes::Bytes;

pub use self::brokers::Broker;
pub use self::brokers::connect::connect;
pub use self::brokers::options::Envelope;
pub use self::consumer::Consumer;
pub use self::dead::DeadLetterCause;
pub use self::dead::filter::DeadLetterFilter;
pub use self::engine::activity::{Activity, Outage, RouteActivity, RunningHandler};
pub use self::engine::report::{Counts, DrainReport, Health};
pub use self::engine::unrouted::Unrouted;
pub use self::handler::ack::Ack;
pub use self::handler::batch::{BatchHandler, BatchResults, Batching};
pub use self::handler::context::Context;
pub use self::handler::context_builder::ContextBuilder;
pub use self::handler::failure::Failure;
pub use self::handler::payload::{Payload, Raw, Text};
pub use self::handler::routes::Routes;
pub use self::handler::single::{BlockingHandler, Handler};
pub use self::incident::{Incident, IncidentKind};
pub use self::limits::Limits;
pub use self::message::Message;
pub use self::once::shareable::Shareable;
pub use self::once::{Claim, Once};
pub use self::queue::Queue;
pub use self::retry::Retry;
pub use self::route_policy::RoutePolicy;
#[cfg(feature = "schedules")]
pub use self::schedule::{Missed, Schedule, Scheduler};
pub use self::subscription::Subscription;
pub use self::subscription_set::SubscriptionSet;
#[cfg(feature = "opentelemetry")]
pub use self::trace::propagation::trace_headers;
pub use self::tracking::list::{MessageFilter, MessagePage};

/// Runs the manual's programs as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/once.md")]
struct OnceManual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/scheduling.md")]
struct SchedulingManual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/messages.md")]
struct MessagesManual;

#[cfg(all(doctest, feature = "schedules"))]
#[doc = include_str!("../../../docs/schedules.md")]
struct SchedulesManual;
