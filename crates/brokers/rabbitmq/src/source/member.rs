//! What one consumer keeps from session to session, and the checks before it starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brimful_broker::shared::attempt_counts::AttemptCounts;
use brimful_broker::{Error, Membership, Result, Verdict};
use humantime::format_duration;
use tokio::sync::Notify;

use super::inbox::Counted;
use crate::arguments::Arguments;
use crate::queue::Queue;
use crate::stored::Stored;

/// Under order, messages that wait behind their keys use up prefetch. So it is this many times what the engine holds, within
/// these bounds, though never less than the engine holds.
const ORDERED_PREFETCH_FACTOR: usize = 4;
const ORDERED_PREFETCH: (usize, usize) = (256, 8192);
/// Beyond twice the slots: room for the engine's automatic prefetch, and for verdicts on their way.
const HELD_BEYOND_SLOTS: usize = 8192;
/// A shorter heartbeat would end connections on a machine that is merely busy. The longer is RabbitMQ's default.
const HEARTBEAT_SECONDS: (u64, u64) = (2, 60);

pub(super) struct Member {
    pub queue: Arc<Queue>,
    pub name: String,
    pub lease: Duration,
    /// Set only under order.
    pub per_key: Option<usize>,
    pub fixed_prefetch: Option<u16>,
    pub most_held: usize,
    pub leases_lost: Notify,
    /// Under order RabbitMQ's count also rises for messages that only waited, so failures are counted here.
    attempts: AttemptCounts,
    copies_fail: AtomicBool,
}

impl Member {
    pub async fn join(queue: Arc<Queue>, membership: Membership) -> Result<Self> {
        queue.ensure().await?;
        let Membership { name, lease, ordered, per_key, capacity, timeout, .. } = membership;
        if ordered {
            check_order(&queue).await?;
        }
        let consumer_timeout = queue.server.endpoint.url.consumer_timeout;
        if timeout >= consumer_timeout {
            tracing::warn!(
                queue = queue.name(),
                "a `timeout` of {} could outlast RabbitMQ's `consumer_timeout`, taken to be {}, and RabbitMQ would then take \
                 back all that this consumer holds; lower it, or raise RabbitMQ's and give that in the URL as `?consumer_timeout=`",
                format_duration(timeout),
                format_duration(consumer_timeout),
            );
        }
        let prefetch = capacity.saturating_mul(ORDERED_PREFETCH_FACTOR).clamp(ORDERED_PREFETCH.0, ORDERED_PREFETCH.1);
        let prefetch = prefetch.max(capacity).try_into().unwrap_or(u16::MAX);
        Ok(Self {
            name,
            lease,
            per_key: ordered.then_some(per_key),
            fixed_prefetch: (ordered || queue.settings.has_single_active_consumer).then_some(prefetch),
            most_held: capacity.saturating_mul(2).saturating_add(HELD_BEYOND_SLOTS),
            leases_lost: Notify::new(),
            attempts: AttemptCounts::default(),
            copies_fail: false.into(),
            queue,
        })
    }

    /// RabbitMQ gives up on a silent consumer after two or three of these, which is when its leases should end.
    pub fn heartbeat_seconds(&self) -> u16 {
        (self.lease.as_secs_f64() / 2.0).ceil().clamp(HEARTBEAT_SECONDS.0 as f64, HEARTBEAT_SECONDS.1 as f64) as u16
    }

    pub fn attempts_before(&self, message: &Stored) -> u32 {
        let since = match self.per_key {
            Some(_) if message.is_redelivered => self.attempts.get(&message.fingerprint()),
            _ => message.earlier_deliveries(),
        };
        message.attempts_of_earlier_copies().saturating_add(since)
    }

    pub fn remember_attempt(&self, counted: &Counted, verdict: &Verdict) {
        if self.per_key.is_some() && verdict.counts_attempt() {
            self.attempts.increment(&counted.message.fingerprint());
        }
    }

    pub fn forget_attempts(&self, counted: &Counted) {
        if self.per_key.is_some() && counted.attempts > 0 {
            self.attempts.remove(&counted.message.fingerprint());
        }
    }

    /// Warns when publishing again begins to fail.
    pub fn note_copies(&self, error: Option<&Error>) {
        if let (false, Some(error)) = (self.copies_fail.swap(error.is_some(), Ordering::Relaxed), error) {
            let news = "retries cannot be published, so they wait in this process, unacknowledged";
            tracing::warn!(queue = self.queue.name(), %error, "{news}");
        }
    }
}

async fn check_order(queue: &Queue) -> Result<()> {
    let name = queue.name();
    match Arguments::of_own_queue(true).learn(&queue.server, name).await? {
        Some(arguments) if !arguments.has_single_active_consumer() => {
            return Err(Error::settings(format!(
                "queue {name:?} has no single active consumer, which order per key needs on RabbitMQ; declare a queue with \
                 `x-single-active-consumer`, or turn `ordered` off"
            )));
        }
        Some(arguments) if arguments.has_delivery_limit() && !arguments.has_dead_letter_exchange() => tracing::warn!(
            queue = name,
            "this queue has a delivery limit and no dead-letter exchange, unless a policy says otherwise, which AMQP does not \
             show. Under `ordered` each restart counts as a delivery, and at the limit RabbitMQ drops the message; set a policy \
             with `delivery-limit: -1` or a `dead-letter-exchange`"
        ),
        Some(_) => {}
        None => tracing::warn!(
            queue = name,
            "cannot check this queue's arguments, which takes the permission to configure it and a short name. Order per key needs a single \
             active consumer, and either no delivery limit or a dead-letter exchange; make sure that it has them"
        ),
    }
    Ok(())
}
