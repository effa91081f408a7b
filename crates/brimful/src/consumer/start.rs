//! From a consumer that is set up to a running subscription.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::{KeyTurns, Membership, Result};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::Consumer;
use crate::engine::policy::Policy;
use crate::engine::unrouted::Unrouted;
use crate::engine::{Engine, Setup};
use crate::limits::from_micros;
use crate::pause::Pauses;
use crate::subscription::Subscription;
use crate::tracking::tidy::remove_expired;

impl Consumer {
    /// Checks the set-up, joins the group (creating it if need be) and begins to consume.
    pub async fn start(self) -> Result<Subscription> {
        Ok(self.join().await?())
    }

    /// Joins the group, and gives the function that begins to consume.
    pub(crate) async fn join(self) -> Result<impl FnOnce() -> Subscription + Send> {
        self.check()?;
        let Self {
            queue,
            router,
            mut policy,
            mut route_policies,
            name,
            start,
            label,
            trim,
            paused,
            on_error,
            runtime,
            ..
        } = self;
        let queue = if trim { queue.with_trim() } else { queue };
        policy.ordered |= queue.capabilities().always_ordered;
        policy.key_turns = key_turns(&policy).filter(|_| queue.capabilities().scheduling);
        policy.has_tracking = queue.capabilities().tracking;
        policy.keeps_finished = !queue.address.keep_finished.is_zero();
        let own_policies = router.routes.iter().map(|(name, _)| route_policies.remove(name).unwrap_or_default());
        policy.routes = own_policies.map(|own| policy.settings_of(own)).collect();
        let name = name.unwrap_or_else(|| format!("{}-{:08x}", std::process::id(), fastrand::u32(..)));
        let mut membership = Membership::new(name, policy.lease);
        membership.start = start.unwrap_or_else(|| queue.default_start());
        membership.ordered = policy.ordered;
        membership.at_most_once = policy.ack_before;
        membership.attempts =
            policy.routes.iter().map(|route| route.retry.attempts).max().unwrap_or(policy.retry.attempts);
        membership.timeout = policy.routes.iter().map(|route| route.timeout).max().unwrap_or(policy.timeout);
        let slots = policy.auto_concurrency.as_ref().map_or(policy.concurrency, |bounds| *bounds.end());
        let batch_sizes = router.routes.iter().filter_map(|(_, route)| Some(route.batching()?.size));
        membership.capacity = slots.saturating_mul(batch_sizes.max().unwrap_or(1)) + policy.prefetch.unwrap_or(0);
        membership.key_turns = policy.key_turns;
        membership.per_key = router
            .routes
            .iter()
            .filter_map(|(_, route)| route.batching())
            .map(|it| it.per_key.min(it.size))
            .max()
            .unwrap_or(1);
        let router = Arc::new(router.build(queue.clone(), &policy)?);
        let source = queue.backend.subscribe(&queue.address, membership).await?;
        let is_group_paused = Pauses::at_start(&queue).await;
        let starts_paused = paused || is_group_paused;
        let runtime = runtime.unwrap_or_else(Handle::current);
        Ok(move || {
            let shows_unrouted = policy.unrouted == Unrouted::Retry && queue.store.exists();
            let engine = Engine::start(&runtime, Setup { label, source, router, policy, on_error, starts_paused });
            let pauses = Pauses::follow(&queue, &engine, paused, is_group_paused, &runtime);
            let mut tasks = JoinSet::new();
            if shows_unrouted {
                tasks.spawn_on(crate::unrouted::publish_types(queue.clone(), engine.clone()), &runtime);
            }
            if let Ok(tracker) = queue.tracker("remove finished messages") {
                tasks.spawn_on(remove_expired(queue.clone(), tracker, engine.clone()), &runtime);
            }
            Subscription::new(queue, engine, pauses, tasks)
        })
    }
}

/// Whatever holds one key back needs turns, so that the broker can pass over that key's backlog.
fn key_turns(policy: &Policy) -> Option<KeyTurns> {
    let mut turns = KeyTurns::default();
    turns.window = policy.limits.concurrency_per_key;
    turns.spacing = policy.limits.rate_per_key.map_or(Duration::ZERO, |rate| from_micros(rate.spacing()));
    (policy.fair || policy.throttles_keys || policy.limits.has_any_per_key()).then_some(turns)
}
