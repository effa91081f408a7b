//! What the public API promises, mostly on `memory://` under paused time.

#![cfg(feature = "memory")]

mod acknowledging;
mod auto_concurrency;
mod batches;
mod breaker;
mod broker_faults;
mod cancellation;
mod capacities;
mod crash_suspects;
mod failures;
mod held;
mod key_batches;
mod limits;
mod memory;
mod memory_subqueues;
#[path = "../model/mod.rs"]
mod model;
mod order;
mod own_sources;
mod payloads;
mod pool;
mod priority;
mod quick_handlers;
mod rate;
mod routing;
#[cfg(feature = "schedules")]
mod schedules;
mod services;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "sqlite")]
mod sqlite_files;
mod subscriptions;
mod support;
mod tracking;
mod unrouted;
