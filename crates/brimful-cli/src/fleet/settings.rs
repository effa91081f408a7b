//! The settings that the servers of one group compare. None of them can hold a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brimful::{Retry, Unrouted};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::group::Group;
use crate::settings::{LimitSettings, QueueSettings};
use crate::text::Rate;

const UNSET: &str = "(default)";

#[derive(Serialize, JsonSchema)]
pub struct Disagreement {
    pub setting: String,
    pub values: Vec<Value>,
}

#[derive(Serialize, JsonSchema)]
pub struct Value {
    pub value: String,
    /// The names of the servers that have it.
    pub servers: Vec<String>,
}

impl Disagreement {
    /// Whether it changes what is promised of a message. Servers of different sizes may well differ in the rest.
    pub fn changes_guarantees(&self) -> bool {
        self.setting.contains("limits.")
            || ["ack", "fair", "keep_finished", "ordered", "routes"].contains(&&*self.setting)
    }
}

impl Group<'_> {
    /// The value of a setting, on the first server that sets it.
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.consumers.iter().find_map(|(_, it)| it.settings.get(key)).map(String::as_str)
    }

    pub fn disagreements(&self) -> Vec<Disagreement> {
        let settings: BTreeSet<_> = self.consumers.iter().flat_map(|(_, it)| it.settings.keys()).collect();
        let of_setting = |setting: &String| {
            let mut servers = IndexMap::<&str, Vec<String>>::new();
            for (heartbeat, consumer) in &self.consumers {
                let value = consumer.settings.get(setting).map_or(UNSET, String::as_str);
                servers.entry(value).or_default().push(heartbeat.server.name.clone());
            }
            let value = |(value, servers): (&str, _)| Value { value: value.to_owned(), servers };
            (servers.len() > 1)
                .then(|| Disagreement { setting: setting.clone(), values: servers.into_iter().map(value).collect() })
        };
        settings.into_iter().filter_map(of_setting).collect()
    }
}

/// The queue's settings as text, by their keys. Those that are not set are left out.
pub(super) fn compared(queue: &QueueSettings) -> BTreeMap<String, String> {
    let word = |is_set: bool, word: &str| is_set.then(|| word.to_owned());
    let routes: BTreeSet<_> = queue.routes.iter().map(|(name, _)| name.as_str()).collect();
    let own = [
        ("ack", word(queue.ack_before, "before")),
        ("breaker", word(queue.breaker == Some(false), "false")),
        ("fair", word(queue.fair, "true")),
        ("keep_finished", (!queue.keep_finished.is_zero()).then(|| duration(queue.keep_finished))),
        ("lease", queue.lease.map(duration)),
        ("max_concurrency", queue.auto_concurrency.map(|cap| cap.to_string())),
        ("ordered", word(queue.ordered, "true")),
        ("routes", Some(Vec::from_iter(routes).join(", "))),
        ("type_field", word(queue.type_field != "type", &queue.type_field)),
        ("type_header", word(queue.type_header != "type", &queue.type_header)),
        ("unavailable", word(queue.throttles_keys, "key")),
        ("unrouted", word(queue.unrouted == Some(Unrouted::Retry), "retry")),
    ];
    let mut all: Vec<_> = own.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    // A route can set these too.
    let mut add = |prefix: &str,
                   concurrency: Option<usize>,
                   timeout: Option<Duration>,
                   retry: &Option<Retry>,
                   rate_limit: Option<Rate>,
                   limits: LimitSettings| {
        let retry = retry.as_ref().filter(|retry| **retry != Retry::default());
        let values = [
            ("concurrency", concurrency.map(|count| count.to_string())),
            ("timeout", timeout.map(duration)),
            ("retry", retry.map(|retry| format!("{retry:?}").replace("Retry ", ""))),
            ("rate_limit", rate_limit.map(rate)),
            ("limits.rate", limits.rate.map(rate)),
            ("limits.rate_per_key", limits.rate_per_key.map(rate)),
            ("limits.concurrency", limits.concurrency.map(|count| count.to_string())),
            ("limits.concurrency_per_key", limits.concurrency_per_key.map(|count| count.to_string())),
        ];
        all.extend(values.map(|(key, value)| (format!("{prefix}{key}"), value)));
    };
    add("", queue.concurrency, queue.timeout, &queue.retry, queue.rate_limit, queue.limits);
    for (name, route) in &queue.routes {
        add(&format!("routes.{name}."), route.concurrency, route.timeout, &route.retry, route.rate_limit, route.limits);
    }
    all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

fn rate((count, period): Rate) -> String {
    format!("{count}/{}", duration(period))
}
