//! Brimful's `memory://` broker: queues, partitions and consumer groups inside one process. Use it through
//! `brimful::connect`.
//!
//! Delays and leases use only Tokio's clock, so they follow paused time in tests.

#![warn(missing_docs)]

mod broker;
mod clock;
mod delayed;
mod group;
mod key_order;
mod members;
mod partitioner;
mod permits;
mod queue;
mod ready_queue;
mod source;
mod store;
mod subqueues;
mod tracker;
mod unique_keys;
mod url;

pub use self::broker::Memory;
