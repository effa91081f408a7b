//! A queue-consumer runtime that keeps every worker busy and loses nothing.
//!
//! [`connect`] to a broker, take a [`Queue`], give its [`Consumer`] a handler for each type of message, and start it:
//!
//! ```
#![doc = include_str!("../examples/first.rs")]
//! ```
//!
//! `Ok` acknowledges a message and `?` retries it; [`Failure`] has the other answers. Delivery is at least once, so a
//! handler must bear seeing a message again: [`Context::id`] is the same every time.
//!
//! | To | See |
//! |---|---|
//! | choose a broker | [`connect`] |
//! | publish | [`Queue::publish`], [`Message`] |
//! | publish safely again after a timeout | [`Queue::publish_once`] |
//! | create something once across servers | [`Broker::once`] |
//! | handle messages in batches | [`Consumer::on_batch`] |
//! | keep order per key | [`Consumer::ordered`] |
//! | acknowledge by hand | [`Ack`] |
//! | ride out an outage, or limit the rate | [`Failure::unavailable`], [`Consumer::rate_limit`] |
//! | watch failures | [`Consumer::on_error`], [`Queue::dead_letters`] |
//! | pause, drain or stop | [`Subscription`], [`SubscriptionSet`] |
//! | pause a group on every server | [`Queue::pause`] |
//! | test handlers | [`Subscription::wait_idle`] |

#![warn(missing_docs)]

mod broker;
mod consumer;
mod engine;
mod error;
mod gather;
mod handler;
mod idle;
mod incident;
mod inspect;
mod json_field;
mod limits;
mod message;
mod once;
mod pause;
mod queue;
mod retry;
mod subscription;
mod subscription_set;
mod trace;

pub use broker::contract::{Envelope, Start};
#[cfg(feature = "postgres")]
pub use broker::postgres::PublishStatement;
pub use broker::{Broker, connect};
#[doc(no_inline)]
pub use bytes::Bytes;
pub use consumer::Consumer;
pub use engine::{Counts, DrainReport, Health};
pub use error::{Error, ErrorKind, Result};
pub use handler::{
    Ack, BatchHandler, BatchResults, Batching, BlockingHandler, Context, Failure, Handler, Payload, Raw, Routes,
};
pub use incident::{Incident, IncidentKind};
pub use inspect::{DeadLetter, DeadLetterPage, Member, Selection, Stats};
pub use message::Message;
pub use once::{Claim, Once, Shareable};
pub use queue::Queue;
pub use retry::Retry;
pub use subscription::Subscription;
pub use subscription_set::SubscriptionSet;

/// For Brimful's own crates and tests. Nothing here is stable.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "sqs")]
    pub use crate::broker::sqs_emulator;
    pub use crate::broker::{backend_of, broker_over, broker_over_store, contract, polling, store, tables};
    pub use crate::consumer::{check_consumer, label_consumer, recording_consumer, seed_consumer};
    pub use crate::engine::Snapshot;
    pub use crate::json_field::FieldPath;
    pub use crate::limits::{MAX_BODY_BYTES, MAX_DURATION, MAX_HEADERS, MIN_LEASE, check_name};
    pub use crate::once::{has_shared_store, idempotent, keys_of, name_in_store};
    pub use crate::queue::claims_of;
    pub use crate::subscription::{retune, snapshot_of};
    #[cfg(feature = "opentelemetry")]
    pub use crate::trace::trace_headers;
}

/// For property tests, which try the same cases in every run. `PROPTEST_CASES` asks for more.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let (rng_seed, failure_persistence) = (proptest::test_runner::RngSeed::Fixed(1), None);
    proptest::test_runner::Config { rng_seed, failure_persistence, ..Default::default() }
}

/// Runs the manual's programs as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/once.md")]
struct OnceManual;
