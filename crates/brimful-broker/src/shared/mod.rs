//! Code that several brokers need. Using it is optional.

pub mod attempt_counts;
#[cfg(feature = "tls")]
pub mod certificates;
pub mod chunks;
pub mod idempotency;
pub mod ids;
pub mod polling;
pub mod retry_after;
pub mod url;
pub mod wakeups;
