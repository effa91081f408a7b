//! Kafka, on a real broker that all of these share. librdkafka's mock only injects errors.

#![cfg(feature = "kafka")]

mod access;
mod commits;
mod dead_letters;
mod errors;
mod offsets;
mod publishing;
mod rebalances;
mod records;
mod store;
mod support;
