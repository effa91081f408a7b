//! Brimful's broker on Redis 6.2 or later and on Valkey, for streams and lists.
//!
//! To use it, enable the feature `redis` of `brimful`, and connect to a `redis://` or `rediss://` URL.

#![warn(missing_docs)]

mod arrivals;
mod backend;
mod broadcast;
mod bullmq;
mod codec;
mod connection;
mod errors;
mod format;
mod group;
mod inspect;
mod leased;
mod packing;
mod publish;
mod queue;
mod reader;
mod reply;
mod schedule;
mod schedule_store;
mod scripts;
#[cfg(test)]
mod seeded;
mod servers;
mod settle;
mod socket;
mod sorted;
mod source;
mod store;
mod tls;
mod tracking;
mod url;
mod values;
mod view;

pub use self::backend::Redis;
