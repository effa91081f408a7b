//! One queue's settings.

use std::time::Duration;

use brimful::broker::limits::MIN_LEASE;
use brimful::{Envelope, Retry, Start, Unrouted};

use super::value::{self, LineError, Text, ValueReader, error_at};
use super::{LimitSettings, Located, ResolveContext, Route, file};
use crate::text::{Rate, duration};

/// The limit on `concurrency`, `prefetch` and the sizes of batches.
pub(super) const MAX_COUNT: usize = 1_000_000;
const DEFAULT_MAX_CONCURRENCY: usize = 1000;

/// A `None` leaves the library's default.
#[derive(Clone)]
pub struct QueueSettings {
    pub line: u64,
    pub broker: Located<String>,
    /// The queue's name in the broker.
    pub name: String,
    pub group: String,
    pub type_header: String,
    pub type_field: String,
    pub body_field: String,
    pub broadcast: bool,
    pub trim: bool,
    pub unwrap: Option<Vec<Envelope>>,
    pub create: bool,
    pub dead_letter_queue: Option<String>,
    pub start: Option<Start>,
    pub ack_before: bool,
    pub ordered: bool,
    pub concurrency: Option<usize>,
    /// Under `concurrency: auto`, its cap.
    pub auto_concurrency: Option<usize>,
    pub prefetch: Option<usize>,
    pub receive_max: Option<usize>,
    pub receive_wait: Option<Duration>,
    pub receive_max_backoff: Option<Duration>,
    pub lease: Option<Duration>,
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub rate_limit: Option<Rate>,
    pub breaker: Option<bool>,
    /// `unavailable: key`.
    pub throttles_keys: bool,
    pub fair: bool,
    pub limits: LimitSettings,
    pub unrouted: Option<Unrouted>,
    pub keep_finished: Duration,
    /// By type. With none, this process only publishes to the queue.
    pub routes: Vec<(String, Route)>,
}

impl QueueSettings {
    pub(super) fn defaults(name: &str, broker: &Located<String>) -> Self {
        Self {
            line: 1,
            broker: broker.clone(),
            name: name.to_owned(),
            group: "brimful".to_owned(),
            type_header: "type".to_owned(),
            type_field: "type".to_owned(),
            body_field: "body".to_owned(),
            broadcast: false,
            trim: false,
            unwrap: None,
            create: false,
            dead_letter_queue: None,
            start: None,
            ack_before: false,
            ordered: false,
            concurrency: None,
            auto_concurrency: None,
            prefetch: None,
            receive_max: None,
            receive_wait: None,
            receive_max_backoff: None,
            lease: None,
            timeout: None,
            retry: None,
            rate_limit: None,
            breaker: None,
            throttles_keys: false,
            fair: false,
            limits: LimitSettings::default(),
            unrouted: None,
            keep_finished: Duration::ZERO,
            routes: Vec::new(),
        }
    }

    /// Whether both are one group of one queue.
    pub fn is_same_group(&self, other: &Self) -> bool {
        self.is_same_queue(other) && self.group == other.group
    }

    pub fn is_same_queue(&self, other: &Self) -> bool {
        self.name == other.name && self.broker.value == other.broker.value
    }

    pub(super) fn resolve(
        key: &Text,
        file: file::Queue,
        broker: &Located<String>,
        context: &ResolveContext<'_>,
    ) -> Result<Self, LineError> {
        let values = &context.values;
        value::name("queue")(&key.value).map_err(|problem| error_at(key, problem))?;
        let defaults = Self::defaults(&key.value, broker);
        let receive = file.receive.unwrap_or_default();
        let unrouted = value::one_of([("dead", Unrouted::Dead), ("retry", Unrouted::Retry)]);
        warn_of_patterns(file.type_field.as_ref(), file.routes.as_ref(), values);
        let route_or_key = value::one_of([("route", false), ("key", true)]);
        let retry = file.retry.map(|retry| resolve_retry(Retry::default(), &retry, values)).transpose()?;
        let queue_retry = retry.clone().unwrap_or_default();
        let routes = file.routes.unwrap_or_default().0.into_iter().map(|(message_type, route)| {
            let route = Route::resolve(&message_type, route.unwrap_or_default(), &queue_retry, context)?;
            Ok((message_type.value, route))
        });
        let envelope = |name: &Text| {
            values.read("unwrap", name, value::one_of([("sns", Envelope::Sns), ("eventbridge", Envelope::EventBridge)]))
        };
        let concurrency = values.optional("concurrency", &file.concurrency, value::number_or_auto(1..=MAX_COUNT))?;
        let max_concurrency =
            values.optional("max_concurrency", &file.max_concurrency, value::number(1..=MAX_COUNT))?;
        let is_auto = concurrency == Some(None);
        if let Some(cap) =
            file.max_concurrency.as_ref().filter(|_| !is_auto && max_concurrency != Some(DEFAULT_MAX_CONCURRENCY))
        {
            values.warn(cap, "`max_concurrency` has no effect without `concurrency: auto`");
        }
        let settings = Self {
            line: value::line_of(key),
            broker: context.broker(&file.broker)?.unwrap_or(defaults.broker),
            name: values.optional("name", &file.name, value::name("queue"))?.unwrap_or(defaults.name),
            group: values.optional("group", &file.group, value::name("group"))?.unwrap_or(defaults.group),
            type_header: values.optional("type_header", &file.type_header, value::any)?.unwrap_or(defaults.type_header),
            type_field: values.optional("type_field", &file.type_field, value::any)?.unwrap_or(defaults.type_field),
            body_field: values.optional("body_field", &file.body_field, value::any)?.unwrap_or(defaults.body_field),
            broadcast: values.optional("broadcast", &file.broadcast, value::boolean)? == Some(true),
            trim: values.optional("trim", &file.trim, value::boolean)? == Some(true),
            unwrap: file.unwrap.map(|names| names.iter().map(envelope).collect()).transpose()?,
            create: values.optional("create", &file.create, value::boolean)? == Some(true),
            dead_letter_queue: values.optional("dead_letter_queue", &file.dead_letter_queue, value::name("queue"))?,
            start: values.optional("start", &file.start, start)?,
            ack_before: values.optional("ack", &file.ack, value::one_of([("after", false), ("before", true)]))?
                == Some(true),
            ordered: values.optional("ordered", &file.ordered, value::boolean)? == Some(true),
            concurrency: concurrency.flatten(),
            auto_concurrency: is_auto.then(|| max_concurrency.unwrap_or(DEFAULT_MAX_CONCURRENCY)),
            prefetch: values.optional("prefetch", &file.prefetch, value::number_or_auto(0..=MAX_COUNT))?.flatten(),
            receive_max: values.optional("max", &receive.max, value::number_or_auto(1..=MAX_COUNT))?.flatten(),
            receive_wait: values.optional("wait", &receive.wait, duration)?,
            receive_max_backoff: values.optional("max_backoff", &receive.max_backoff, duration)?,
            lease: values.optional("lease", &file.lease, value::duration_at_least(MIN_LEASE))?,
            timeout: values.optional("timeout", &file.timeout, value::positive_duration)?,
            retry,
            rate_limit: values.optional("rate_limit", &file.rate_limit, crate::text::rate)?,
            breaker: values.optional("breaker", &file.breaker, value::boolean)?,
            throttles_keys: values.optional("unavailable", &file.unavailable, route_or_key)? == Some(true),
            fair: values.optional("fair", &file.fair, value::boolean)? == Some(true),
            limits: LimitSettings::resolve(file.limits.as_ref(), values)?,
            unrouted: values.optional("unrouted", &file.unrouted, unrouted)?,
            keep_finished: values.optional("keep_finished", &file.keep_finished, duration)?.unwrap_or_default(),
            routes: routes.collect::<Result<_, LineError>>()?,
        };
        let retries = settings.retry.is_some() || settings.routes.iter().any(|(_, route)| route.retry.is_some());
        let conflict = [
            (settings.ordered, "ordered"),
            (retries, "retry"),
            (settings.throttles_keys, "unavailable: key"),
            (!settings.keep_finished.is_zero(), "keep_finished"),
        ]
        .into_iter()
        .find(|(is_set, _)| *is_set);
        match (&file.ack, conflict) {
            (Some(ack), Some((_, other))) if settings.ack_before => Err(error_at(
                ack,
                format!(
                    "`ack: before` lets go of a message before it runs, which rules out `{other}`; remove one of them"
                ),
            )),
            _ => Ok(settings),
        }
    }
}

/// Other tools' patterns are valid names here, and would match nothing.
fn warn_of_patterns<T>(type_field: Option<&Text>, routes: Option<&file::Entries<T>>, values: &ValueReader<'_>) {
    if let Some(field) = type_field.filter(|field| field.value.contains('[') || field.value.starts_with("$.")) {
        values.warn(field, "`type_field` takes only names, numbers and dots, as in Records.0.eventName");
    }
    for (message_type, _) in routes.into_iter().flat_map(|routes| &routes.0) {
        if message_type.value.trim_end_matches('*').contains('*') {
            values.warn(message_type, "only a * at the end of a route makes a prefix; elsewhere it stands for itself");
        }
    }
}

fn start(text: &str) -> Result<Start, String> {
    if text.splitn(2, '-').all(|number| number.parse::<u64>().is_ok()) {
        return Ok(Start::After(text.to_owned()));
    }
    let named = value::one_of([("earliest", Start::Earliest), ("latest", Start::Latest)])(text);
    named.map_err(|problem| problem + ", or the id of a Redis entry")
}

pub(super) fn resolve_retry(
    mut retry: Retry,
    file: &file::Retry,
    values: &ValueReader<'_>,
) -> Result<Retry, LineError> {
    if let Some(attempts) = values.optional("attempts", &file.attempts, value::number(1..=u32::MAX as usize))? {
        retry = retry.attempts(attempts as u32);
    }
    if let Some(backoff) = values.optional("backoff", &file.backoff, duration)? {
        retry = retry.backoff(backoff);
    }
    if let Some(max_backoff) = values.optional("max_backoff", &file.max_backoff, duration)? {
        retry = retry.max_backoff(max_backoff);
    }
    Ok(retry)
}
