//! The library and the binary on a real RabbitMQ, beside other clients. All tests share one node.

#![cfg(feature = "rabbitmq")]

mod access;
mod dead_letters;
mod fixture;
mod order;
mod outages;
mod producers;
mod queues;
mod retries;
#[expect(dead_code, unused_imports, unused_macros, reason = "these tests need only part of it")]
#[path = "../cli/support/mod.rs"]
mod support;
