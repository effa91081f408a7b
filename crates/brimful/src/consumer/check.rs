//! Refuses a set-up that is wrong, or that its broker cannot carry.

use std::time::Duration;

use brimful_broker::limits::{MIN_LEASE, check_name};
use brimful_broker::{Error, Result, Start};

use super::Consumer;
use crate::engine::policy::MAX_COUNT;
use crate::handler::{Route, Style};

impl Consumer {
    /// Checks the set-up without reaching the broker. [`start`](Self::start) does this too.
    pub fn check(&self) -> Result<()> {
        self.queue.checked()?;
        self.name.as_deref().map_or(Ok(()), |name| check_name("consumer", name))?;
        let refuse = |reason: &str| Error::settings(format!("queue {:?}: {reason}", self.queue.name()));
        self.router.routes_by_type().map_err(|error| refuse(&error.to_string()))?;
        let problem = self.setting_problem().or_else(|| self.scheduling_problem());
        let problem = problem.or_else(|| self.queue.option_problem(self.trim).map(Into::into));
        problem.map_or(Ok(()), |problem| Err(refuse(&problem)))
    }

    fn setting_problem(&self) -> Option<String> {
        let (policy, broker) = (&self.policy, self.queue.capabilities());
        let routes = || self.router.routes.iter().map(|(_, route)| route);
        let is_count = |count: usize| (1..=MAX_COUNT).contains(&count);
        let has_bad_batch = routes().filter_map(Route::batching).any(|batching| !is_count(batching.size));
        let no_order = format!("{} cannot keep order per key; turn `ordered` off, or use another broker", broker.name);
        let no_ids = format!("{} cannot be started from an id; start from `earliest` or `latest`", broker.name);
        let problems = [
            (
                (policy.auto_concurrency.as_ref())
                    .is_some_and(|bounds| bounds.is_empty() || !is_count(*bounds.start()) || !is_count(*bounds.end())),
                "the bounds of automatic concurrency must be from 1 to 1,000,000, with the lower one first",
            ),
            (!is_count(policy.concurrency), "`concurrency` must be from 1 to 1,000,000"),
            (policy.prefetch.is_some_and(|count| count > MAX_COUNT), "`prefetch` must be at most 1,000,000"),
            (policy.receive_max == Some(0), "the most messages per receive must be at least 1"),
            (has_bad_batch, "a batch's size must be from 1 to 1,000,000"),
            (policy.lease < MIN_LEASE, "`lease` must be at least 100ms"),
            (policy.spacing == Some(Duration::MAX), "`rate_limit` must allow at least 1 message"),
            (policy.timeout.is_zero(), "`timeout` must be above zero"),
            (policy.retry.attempts == 0, "`attempts` counts the first run too, so it must be at least 1"),
            (policy.ordered && !broker.key_order, &no_order),
            (matches!(self.start, Some(Start::After(_))) && !broker.starts_after_id, &no_ids),
            (
                self.start == Some(Start::Latest) && !broker.groups,
                "with one group only, starting from `latest` would mean dropping the backlog; start from `earliest`",
            ),
            (
                policy.ack_before && broker.always_ordered,
                "this queue keeps order, which a message acknowledged before its handler would break; acknowledge after",
            ),
            (
                policy.ack_before && policy.ordered,
                "a message acknowledged before its handler no longer holds its key back; drop that or `ordered`",
            ),
            (
                policy.ack_before && !self.queue.address.keep_finished.is_zero(),
                "a message acknowledged before its handler has no result to keep; drop that or `keep_finished`",
            ),
            (
                policy.ack_before && self.retry_is_set,
                "a message acknowledged before its handler cannot be retried; drop that or `retry`",
            ),
            (
                policy.ack_before && routes().any(|route| route.is(Style::ManualAck)),
                "a message acknowledged before its handler cannot be acknowledged manually; drop that or the `Ack` argument",
            ),
        ];
        problems.iter().find(|(applies, _)| *applies).map(|(_, problem)| (*problem).to_owned())
    }

    /// What is wrong with fairness, limits or a route's policy.
    fn scheduling_problem(&self) -> Option<String> {
        let (policy, broker) = (&self.policy, self.queue.capabilities());
        for (name, own) in &self.route_policies {
            let has_route = self.router.routes.iter().any(|(message_type, _)| message_type == name);
            let problem = own.problem().or((!has_route).then_some("it has a policy, but no handler"));
            let retries_acked = policy.ack_before && own.retry.is_some();
            let problem =
                problem.or(retries_acked.then_some("a message acknowledged before its handler cannot be retried"));
            if let Some(problem) = problem {
                return Some(format!("route {name:?}: {problem}"));
            }
        }
        let per_key = || self.router.routes.iter().filter_map(|(_, route)| Some(route.batching()?.per_key));
        let has_limits = policy.limits.has_any() || self.route_policies.values().any(|own| own.limits.has_any());
        let no_turns = format!(
            "{} cannot have keys take turns; turn `fair` off, or use SQLite, PostgreSQL or a Redis stream",
            broker.name
        );
        let no_store = format!(
            "`limits` are kept in a store, and {} is none; name SQLite, PostgreSQL or Redis as the store",
            broker.name
        );
        let problems = [
            (policy.fair && !broker.scheduling, no_turns.as_str()),
            (has_limits && !self.queue.store.exists(), &no_store),
            (
                per_key().any(|count| !(1..=MAX_COUNT).contains(&count)),
                "a batch's `per_key` must be from 1 to 1,000,000",
            ),
            (
                per_key().any(|count| count > 1) && !policy.ordered && !broker.always_ordered,
                "`per_key` applies only under `ordered`; without that, a batch takes any number of one key",
            ),
            (
                policy.ack_before && policy.throttles_keys,
                "a message acknowledged before its handler cannot wait for its key; drop that, or throttling by key",
            ),
        ];
        let problem = problems.iter().find(|(applies, _)| *applies).map(|(_, problem)| *problem);
        problem.or(policy.limits.problem()).map(Into::into)
    }
}
