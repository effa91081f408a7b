//! `limits`, of a queue or of a route, and what they need of the queue's broker and store.

use brimful::Queue;

use super::queue::MAX_COUNT;
use super::value::{self, LineError, ValueReader};
use super::{QueueSettings, Settings, file};
use crate::error::UsageError;
use crate::text::{Rate, rate};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct LimitSettings {
    pub rate: Option<Rate>,
    pub concurrency: Option<usize>,
    pub rate_per_key: Option<Rate>,
    pub concurrency_per_key: Option<usize>,
}

impl LimitSettings {
    pub(super) fn resolve(file: Option<&file::Limits>, values: &ValueReader<'_>) -> Result<Self, LineError> {
        let Some(file) = file else { return Ok(Self::default()) };
        let count = |key, text| values.optional(key, text, value::number(1..=MAX_COUNT));
        Ok(Self {
            rate: values.optional("rate", &file.rate, rate)?,
            concurrency: count("concurrency", &file.concurrency)?,
            rate_per_key: values.optional("rate_per_key", &file.rate_per_key, rate)?,
            concurrency_per_key: count("concurrency_per_key", &file.concurrency_per_key)?,
        })
    }
}

impl QueueSettings {
    /// Whether the queue, or any of its routes, has `limits`.
    pub fn has_limits(&self) -> bool {
        self.all_limits().any(|limits| *limits != LimitSettings::default())
    }

    fn all_limits(&self) -> impl Iterator<Item = &LimitSettings> {
        self.routes.iter().map(|(_, route)| &route.limits).chain([&self.limits])
    }

    /// One of its settings that would do nothing for messages without keys.
    fn setting_for_keys(&self) -> Option<&'static str> {
        let settings = [
            (self.all_limits().any(|limits| limits.rate_per_key.is_some()), "rate_per_key"),
            (self.all_limits().any(|limits| limits.concurrency_per_key.is_some()), "concurrency_per_key"),
            (self.throttles_keys, "unavailable: key"),
        ];
        settings.into_iter().find(|(is_set, _)| *is_set).map(|(_, name)| name)
    }
}

impl Settings {
    /// Fails if a queue's limits would not hold, and gives a warning if they may not. `queue` has the store at `store_url`.
    pub fn check_limits(&self, name: &str, queue: &Queue, store_url: &str) -> Result<Option<String>, UsageError> {
        let (settings, broker) = (&self.queues[name], queue.capabilities());
        let location = self.location(settings.line);
        let refuse = |problem: String| Err(UsageError(format!("{location}: {problem}")));
        if let Some(setting) = settings.setting_for_keys().filter(|_| !broker.metadata) {
            let remedy = "remove it, or use SQLite, PostgreSQL, SQS or a Redis stream";
            return refuse(format!("messages on {} have no keys, which `{setting}` needs; {remedy}", broker.name));
        }
        if !settings.has_limits() || !broker.durable {
            return Ok(None);
        }
        if !queue.has_shared_store() {
            return refuse(
                "`limits` count over all servers, and this queue has no store that they share; set `store` to the URL of \
                 PostgreSQL, Redis or SQLite, or use `rate_limit` and `concurrency`, which count in each server"
                    .to_owned(),
            );
        }
        Ok(self.warn_of_local_store(settings, store_url, "`limits` are", "count").map(|it| format!("{location}: {it}")))
    }

    /// A warning if a queue's store is the default broker's file, which nobody chose for it and other machines cannot see.
    pub fn warn_of_local_store(
        &self,
        queue: &QueueSettings,
        store_url: &str,
        what_is: &str,
        verb: &str,
    ) -> Option<String> {
        let is_file = store_url.split_once("://").is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("sqlite"));
        (is_file && self.store.is_none() && store_url != queue.broker.value).then(|| {
            format!(
                "{what_is} kept in the default broker's SQLite file, so other machines {verb} apart; set `store` to \
                 PostgreSQL or Redis, or to that file if one machine is all"
            )
        })
    }
}
