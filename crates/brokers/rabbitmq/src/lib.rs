//! Brimful's broker on RabbitMQ, for quorum and classic queues.
//!
//! To use it, enable the feature `rabbitmq` of `brimful`, and connect to `amqp://` or `amqps://`.

#![warn(missing_docs)]

mod arguments;
mod backend;
mod codec;
mod connection;
mod dead_letters;
mod delays;
mod errors;
mod frames;
mod inspect;
mod publisher;
mod queue;
mod record;
#[cfg(test)]
mod seeded;
mod server;
mod source;
mod stored;
mod transport;
mod url;
mod values;

pub use self::backend::RabbitMq;
