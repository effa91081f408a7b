//! Brimful's broker on Apache Kafka.
//!
//! To use it, enable the feature `kafka` of `brimful`, and connect to `kafka://host:9092`.
//!
//! Kafka leases whole partitions, and stores one offset for each. So the leases, retries and order of single messages
//! are kept in the process that owns the partition, and each commit carries what a later owner needs of them.

#![warn(missing_docs)]

mod backend;
mod client;
mod cluster;
mod dead_letters;
mod errors;
mod inspect;
mod member;
mod partition;
mod producer;
mod progress;
mod record;
#[cfg(test)]
mod seeded;
mod source;
mod topics;
mod url;

pub use self::backend::Kafka;
