//! Brimful's `sqlite://` broker: durable queues in one file, which the processes of one machine may share. Use it
//! through `brimful::connect`.
//!
//! `src/schema.sql`, `src/scheduling.sql` and `src/tracking.sql` describe the tables.

#![warn(missing_docs)]

mod broker;
mod changes;
mod dead_letters;
mod depths;
mod errors;
mod file;
mod groups;
mod key_limits;
mod labels;
mod leases;
mod locking;
mod members;
mod migrate;
mod open_files;
mod permits;
mod reader;
mod receive;
mod schedules;
mod source;
mod store;
mod subqueues;
mod tables;
mod tracking;
mod transaction;
mod url;
mod versions;
mod waiting;
#[cfg(test)]
mod work_tests;
mod writer;

pub use self::broker::Sqlite;
