//! The contract between Brimful and a broker. Depend on this crate to add a broker; to consume a queue, use `brimful`.
//!
//! A broker translates, and Brimful's engine owns every policy: retries, order, renewals, limits and drain.
//!
//! | Implement | For |
//! |---|---|
//! | [`Backend`] | A connected broker, and its [`Capabilities`] |
//! | [`Source`] | Receiving messages under a lease, extending it, and settling them |
//! | [`Publisher`] | Publishing |
//! | [`Inspector`] | Depths, dead letters and groups |
//! | [`store::Store`], optional | `once`, idempotency keys, pauses and limits over all servers |
//! | [`tracking::Tracker`], optional | Finding a message and acting on it, results, and unique keys |
//! | [`schedules::ScheduleStore`], optional | Publishing each tick of a schedule once |
//! | [`tables::Tables`], optional | Keeping push notifications, in a SQL database |
//!
//! Hand it to `brimful::Broker::from_backend`, and test it with `brimful-conformance`. [`shared`] has code that most
//! brokers need, [`mod@format`] the rules for changing what is stored, and [`scheduling`] those for priorities and
//! fairness.

#![warn(missing_docs)]

mod address;
mod backend;
mod capabilities;
mod error;
pub mod format;
mod inspect;
mod json_field;
pub mod limits;
mod message;
mod message_info;
pub mod permits;
mod reason;
pub mod schedules;
pub mod scheduling;
pub mod shared;
mod source;
pub mod store;
pub mod tables;
pub mod tracking;

#[doc(no_inline)]
pub use async_trait::async_trait;
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;

pub use self::address::{Address, Options};
pub use self::backend::{Backend, Inspector, Membership, Publisher, Start};
pub use self::capabilities::{Capabilities, SourceCapabilities};
pub use self::error::{Error, ErrorKind, Result};
pub use self::inspect::{DeadLetter, DeadLetterPage, Member, Selection, Stats};
pub use self::json_field::{FieldPath, without_byte_order_mark};
pub use self::message::{Content, Delivery, Outgoing, Receipt};
pub use self::message_info::{MessageInfo, MessageState, WaitsFor};
pub use self::reason::{BoxError, Reason, shorten};
pub use self::scheduling::{Held, HeldBy, KeyTurns, Priority};
pub use self::source::{Outcome, ReceiveRequest, Source, Verdict};
