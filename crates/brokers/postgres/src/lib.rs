//! Brimful's `postgres://` broker: durable queues that many machines share. Use it through `brimful::connect`.
//!
//! `src/sql/tables.sql` and the `tables.sql` of each later format describe the tables. Changes to them go through the SQL
//! functions in the files beside those.

#![warn(missing_docs)]

mod broker;
mod connection;
mod content;
mod cursor;
mod database;
mod errors;
mod idle;
mod inspect;
mod labels;
mod listener;
mod migrate;
mod options;
mod permits;
mod privileges;
mod rows;
mod schedules;
mod source;
mod statement;
mod store;
mod tables;
mod tls;
mod tracker;
mod url;
mod versions;

pub use self::broker::Postgres;
pub use self::statement::PublishStatement;
