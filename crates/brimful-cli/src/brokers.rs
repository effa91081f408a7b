//! Builds the library's brokers, stores, queues and consumers from the settings.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Context;
use brimful::{Broker, Consumer, Limits, Queue, RoutePolicy};
use brimful_push::{Fcm, Notifications, Sender};
use indexmap::{IndexMap, IndexSet};

use crate::creators::Creator;
use crate::error::UsageError;
use crate::schedules::QueueSchedule;
use crate::settings::{LimitSettings, Located, PushSettings, QueueSettings, Route, Settings};
use crate::targets::{Guarantees, Targets, add_push_route};
use crate::workers::{Workers, add_worker_routes};

/// The brokers that a build can leave out: each one's cargo feature, its URL schemes, and whether this build has it.
const OPTIONAL_BROKERS: [(&str, &[&str], bool); 5] = [
    ("kafka", &["kafka"], cfg!(feature = "kafka")),
    ("postgres", &["postgres", "postgresql"], cfg!(feature = "postgres")),
    ("rabbitmq", &["amqp", "amqps"], cfg!(feature = "rabbitmq")),
    ("redis", &["redis", "rediss"], cfg!(feature = "redis")),
    ("sqs", &["sqs"], cfg!(feature = "sqs")),
];

/// The open connections, by URL.
pub type Connections = HashMap<String, Broker>;

/// One connection for each URL, made when it is first needed.
pub struct Brokers<'a> {
    settings: &'a Settings,
    connected: Connections,
    /// Why a URL did not connect, so that a silent broker is waited for once, and not for each of its queues.
    failed: HashMap<String, brimful::Error>,
}

impl<'a> Brokers<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self::with_connections(settings, Connections::new())
    }

    pub fn with_connections(settings: &'a Settings, connected: Connections) -> Self {
        Self { settings, connected, failed: HashMap::new() }
    }

    /// The connections that these settings name, and those whose messages would end with them.
    pub fn into_connections(mut self) -> Connections {
        let Settings { queues, broker, store, .. } = self.settings;
        let urls = queues.values().map(|queue| &queue.broker).chain([broker]).chain(store);
        let urls: HashSet<_> = urls.map(|url| &url.value).collect();
        self.connected.retain(|url, broker| urls.contains(url) || !broker.capabilities().durable);
        self.connected
    }

    pub async fn broker(&mut self, url: &Located<String>) -> anyhow::Result<Broker> {
        if let Some(broker) = self.connected.get(&url.value) {
            return Ok(broker.clone());
        }
        let connected = match self.failed.get(&url.value).cloned().or(missing_broker(&url.value, &OPTIONAL_BROKERS)) {
            Some(error) => Err(error),
            None => brimful::connect(&url.value).await,
        };
        self.failed.extend(connected.as_ref().err().map(|error| (url.value.clone(), error.clone())));
        let broker = match url.line {
            Some(line) => connected.with_context(|| self.settings.location(line))?,
            None => connected?,
        };
        Ok(self.connected.entry(url.value.clone()).insert_entry(broker).get().clone())
    }

    /// A queue that the settings do not name is on the default broker, with default settings.
    pub async fn queue(&mut self, name: &str) -> anyhow::Result<Queue> {
        let settings = self.settings.queue(name);
        let queue = self
            .broker(&settings.broker)
            .await?
            .queue(&settings.name)
            .with_group(&settings.group)
            .with_type_header(&settings.type_header)
            .with_type_field(&settings.type_field)
            .with_body_field(&settings.body_field)
            .with_broadcast(settings.broadcast)
            .with_keep_finished(settings.keep_finished)
            .with_single_active_consumer(settings.ordered)
            .with_create(settings.create);
        if !settings.keep_finished.is_zero() {
            queue.check().with_context(|| self.settings.location(settings.line))?;
        }
        let queue = set(queue, settings.unwrap.clone(), Queue::with_unwrap);
        Ok(set(queue, settings.dead_letter_queue.as_ref(), Queue::with_dead_letter_queue))
    }

    /// The store that the settings name, or else the default broker.
    pub async fn store(&mut self) -> anyhow::Result<Broker> {
        let url = self.settings.store_url();
        let store = self.broker(url).await?;
        if !store.can_be_store() {
            let (location, kind) = (self.settings.location(url.line.unwrap_or(1)), store.capabilities().name);
            let remedy = "set `store` to the URL of SQLite, Redis or PostgreSQL";
            return Err(UsageError(format!("{location}: {kind} cannot be a store; {remedy}")).into());
        }
        Ok(store)
    }

    /// The URL of a queue's store. If the settings name no store, the queue's broker is used, since every server of the
    /// queue can reach it. If that cannot be a store, the default broker is used.
    pub async fn store_url_of(&mut self, name: &str) -> anyhow::Result<Located<String>> {
        let settings = self.settings;
        let own = settings.queue(name).broker.clone();
        Ok(match &settings.store {
            Some(store) => store.clone(),
            None if self.broker(&own).await?.can_be_store() || !settings.uses_default_broker() => own,
            None => settings.broker.clone(),
        })
    }

    /// Like [`Self::queue`], with a store for its idempotency keys, its pause and its limits.
    pub async fn queue_with_store(&mut self, name: &str) -> anyhow::Result<Queue> {
        let (settings, queue) = (self.settings, self.queue(name).await?);
        let QueueSettings { broker: own, line, .. } = &*settings.queue(name);
        let store = &self.store_url_of(name).await?;
        if store.value == own.value {
            return Ok(queue);
        }
        // Two brokers may each have a queue of one name, so in a separate store the queue goes by its settings key.
        let has_same_name = |other: &QueueSettings| other.broker.value == store.value && other.name == name;
        if let Some((other, _)) = settings.queues.iter().find(|(_, other)| has_same_name(other)) {
            let problem =
                format!("this and {other:?} would share a name in the store; rename this one, and set `name`");
            return Err(UsageError(format!("{}: {problem}", settings.location(*line))).into());
        }
        Ok(queue.with_store(&self.broker(store).await?).with_name_in_store(name))
    }

    /// Like [`Self::queue`], but fails if the broker keeps its messages only inside one process.
    pub async fn durable_queue(&mut self, name: &str) -> anyhow::Result<Queue> {
        let capabilities = self.broker(&self.settings.queue(name).broker).await?.capabilities();
        if !capabilities.durable {
            let remedy = "use the HTTP API or `serve --publish`, or a broker such as sqlite://";
            return Err(
                UsageError(format!("queue {name:?} is on {}, inside the server: {remedy}", capabilities.name)).into()
            );
        }
        self.queue(name).await
    }

    /// Like [`Self::durable_queue`], but fails if neither the settings nor the broker has the name.
    pub async fn existing_queue(&mut self, name: &str) -> anyhow::Result<Queue> {
        if !self.settings.queues.contains_key(name)
            && self.broker(&self.settings.broker).await?.capabilities().lists_queues
        {
            let known = self.queue_names().await?;
            if !known.iter().any(|known| known == name) {
                let nearest = crate::text::nearest(name, known.iter().map(String::as_str));
                let otherwise = "`brimful status` lists the queues, and -c names another settings file";
                let remedy = nearest.map_or(otherwise.to_owned(), |nearest| format!("did you mean {nearest:?}?"));
                let name = crate::redact::name(name);
                anyhow::bail!("neither the settings nor the broker has a queue {name:?}; {remedy}");
            }
        }
        self.durable_queue(name).await
    }

    /// The queues of the settings, and then the default broker's other queues.
    pub async fn queue_names(&mut self) -> anyhow::Result<Vec<String>> {
        let Settings { queues, broker, .. } = self.settings;
        let mut names: Vec<String> = queues.keys().cloned().collect();
        if self.settings.uses_default_broker() {
            let is_named = |name: &String| {
                queues.contains_key(name) || queues.values().any(|q| q.name == *name && q.broker.value == broker.value)
            };
            names.extend(self.broker(broker).await?.queues().await?.into_iter().filter(|name| !is_named(name)));
        }
        Ok(names)
    }

    /// Every queue of the settings, with its store.
    pub async fn queues(&mut self) -> anyhow::Result<IndexMap<String, Queue>> {
        let mut queues = IndexMap::new();
        for name in self.settings.queues.keys() {
            queues.insert(name.clone(), self.queue_with_store(name).await?);
        }
        Ok(queues)
    }

    /// Every schedule of the settings, checked against its queue.
    pub async fn schedules(&mut self) -> anyhow::Result<IndexMap<String, QueueSchedule>> {
        let mut schedules = IndexMap::new();
        for (name, settings) in &self.settings.schedules {
            let (schedule, queue) = (settings.schedule.clone(), self.queue_with_store(&settings.queue).await?);
            queue.check_schedule(&schedule).with_context(|| self.settings.location(settings.line))?;
            let (queue_name, timing, message_type) =
                (settings.queue.clone(), settings.timing.clone(), settings.message_type.clone());
            schedules.insert(name.clone(), QueueSchedule { schedule, queue_name, queue, timing, message_type });
        }
        Ok(schedules)
    }

    /// What is doubtful in the settings. It fails if two queues would take each other's messages, or a limit
    /// would not hold.
    pub async fn warnings(&mut self) -> anyhow::Result<Vec<String>> {
        for queue in self.settings.queues.values() {
            self.broker(&queue.broker).await?;
        }
        let mut found =
            self.settings.check_overlaps(|queue| self.connected[&queue.broker.value].capabilities().groups)?;
        // A server that only publishes to a queue applies none of its limits.
        for (name, _) in self.settings.queues.iter().filter(|(_, queue)| !queue.routes.is_empty()) {
            let (queue, store) = (self.queue_with_store(name).await?, self.store_url_of(name).await?);
            found.extend(self.settings.check_limits(name, &queue, &store.value)?);
        }
        for schedule in self.settings.schedules.values() {
            let (queue, store) = (self.settings.queue(&schedule.queue), self.store_url_of(&schedule.queue).await?);
            let warning = self.settings.warn_of_local_store(&queue, &store.value, "this schedule is", "tick");
            found.extend(warning.map(|warning| format!("{}: {warning}", self.settings.location(schedule.line))));
        }
        // Queues that merge one anchor may repeat a warning.
        Ok(self.settings.warnings().chain(found).collect::<IndexSet<_>>().into_iter().collect())
    }

    /// A checked consumer, not yet started, for each queue that has routes.
    pub async fn consumers(&mut self, workers: &Workers) -> anyhow::Result<Vec<(String, Consumer)>> {
        let (targets, notifications) = (Targets::new(self.settings)?, self.notifications().await?);
        let mut consumers = Vec::new();
        for (name, settings) in self.settings.queues.iter().filter(|(_, queue)| !queue.routes.is_empty()) {
            let queue = self.queue_with_store(name).await?;
            let mut consumer = configure(queue.consumer().label(name), settings);
            for (message_type, route) in &settings.routes {
                let guarantees = Guarantees::of(settings, route, &queue);
                consumer = consumer.route_policy(message_type, route_policy(route));
                consumer = match notifications.clone().filter(|_| route.pushes) {
                    Some(store) => add_push_route(consumer, message_type, store),
                    None if route.goes_to_workers => consumer,
                    None => targets.add_route(consumer, name, message_type, route, guarantees),
                };
            }
            let consumer = add_worker_routes(consumer, &workers.pool(name), settings, &queue);
            consumer.check().with_context(|| self.settings.location(settings.line))?;
            consumers.push((name.clone(), consumer));
        }
        Ok(consumers)
    }

    /// `None` if the settings have no section `push`.
    pub async fn notifications(&mut self) -> anyhow::Result<Option<Notifications>> {
        let Some(push) = &self.settings.push else { return Ok(None) };
        let url = self.settings.store_url();
        let store = Notifications::open(&self.broker(url).await?).await;
        let store = store.with_context(|| self.settings.location(url.line.unwrap_or(1)))?;
        Ok(Some(push.batch_size.into_iter().try_fold(store, Notifications::with_batch_size)?))
    }

    /// Each `once`, by its name. It fails if the broker that the settings name as `store` cannot be a store.
    pub async fn creators(&mut self) -> anyhow::Result<IndexMap<String, Arc<Creator>>> {
        if self.settings.store.is_none() && self.settings.once.is_empty() {
            return Ok(IndexMap::new());
        }
        let (store, targets) = (self.store().await?, Targets::new(self.settings)?);
        let creators = self.settings.once.iter().map(|(name, settings)| {
            let caller = targets.caller(name, settings.creator.clone());
            (name.clone(), Arc::new(Creator::new(name, store.once(name), settings, caller)))
        });
        Ok(creators.collect())
    }
}

pub fn fcm(settings: &Settings, push: &PushSettings) -> anyhow::Result<Fcm> {
    let remedy = "set `push.credentials` or GOOGLE_APPLICATION_CREDENTIALS to its file, or to its JSON";
    let key =
        push.credentials.as_ref().ok_or_else(|| UsageError(format!("push needs a service account's key; {remedy}")))?;
    let fcm = set(
        key.fcm().context("`push.credentials` or GOOGLE_APPLICATION_CREDENTIALS")?,
        push.timeout,
        Fcm::with_timeout,
    );
    let Some(Located { value, line }) = &push.endpoint else { return Ok(fcm) };
    fcm.with_endpoint(value).with_context(|| settings.location(line.unwrap_or(1)))
}

pub fn configure_sender(sender: Sender, push: &PushSettings) -> Sender {
    let sender = set(sender, push.workers, Sender::workers);
    let sender = set(sender, push.max_workers, Sender::max_workers);
    let sender = set(sender, push.rate_limit, |sender, limit| match limit {
        Some((pushes, period)) => sender.rate_limit(pushes, period),
        None => sender.no_rate_limit(),
    });
    let sender = set(sender, push.ramp, Sender::ramp);
    let sender = set(sender, push.lease, Sender::lease);
    let sender = set(sender, push.retry.clone(), Sender::retry);
    set(sender, push.keep, Sender::keep)
}

/// The library's own error for a missing broker names the library's feature, which a user of the binary cannot set.
fn missing_broker(url: &str, optional: &[(&str, &[&str], bool)]) -> Option<brimful::Error> {
    let scheme = url.split_once("://")?.0.to_ascii_lowercase();
    let (feature, ..) = optional.iter().find(|(_, schemes, is_built)| !is_built && schemes.contains(&&*scheme))?;
    Some(brimful::Error::settings(format!(
        "this build has no {scheme}:// broker; build it without `--no-default-features`, or add `--features {feature}`"
    )))
}

/// Calls `setter` if there is a value. A setting that is left out keeps the library's default.
fn set<B, T>(builder: B, value: Option<T>, setter: fn(B, T) -> B) -> B {
    value.into_iter().fold(builder, setter)
}

fn configure(consumer: Consumer, settings: &QueueSettings) -> Consumer {
    let consumer = consumer.trim(settings.trim).ordered(settings.ordered).ack_before(settings.ack_before);
    let consumer = set(consumer, settings.start.clone(), Consumer::start_from);
    let consumer = set(consumer, settings.concurrency, Consumer::concurrency);
    let consumer = set(consumer, settings.auto_concurrency, |consumer, max| consumer.auto_concurrency(1..=max));
    let consumer = set(consumer, settings.prefetch, Consumer::prefetch);
    let consumer = set(consumer, settings.lease, Consumer::lease);
    let consumer = set(consumer, settings.timeout, Consumer::timeout);
    let consumer = set(consumer, settings.retry.clone(), Consumer::retry);
    let consumer = set(consumer, settings.breaker, Consumer::breaker);
    let consumer =
        consumer.throttle_by_key(settings.throttles_keys).fair(settings.fair).limits(limits(settings.limits));
    let consumer = set(consumer, settings.unrouted, Consumer::unrouted);
    let consumer = set(consumer, settings.rate_limit, |consumer, (count, period)| consumer.rate_limit(count, period));
    let consumer = set(consumer, settings.receive_max, Consumer::receive_max);
    let consumer = set(consumer, settings.receive_wait, Consumer::receive_wait);
    set(consumer, settings.receive_max_backoff, Consumer::receive_max_backoff)
}

fn route_policy(route: &Route) -> RoutePolicy {
    let policy = RoutePolicy::default().limits(limits(route.limits));
    let policy = set(policy, route.timeout, RoutePolicy::timeout);
    let policy = set(policy, route.retry.clone(), RoutePolicy::retry);
    let policy = set(policy, route.concurrency, RoutePolicy::concurrency);
    set(policy, route.rate_limit, |policy, (count, period)| policy.rate_limit(count, period))
}

fn limits(settings: LimitSettings) -> Limits {
    let limits = set(Limits::default(), settings.rate, |limits, (count, period)| limits.rate(count, period));
    let limits = set(limits, settings.concurrency, Limits::concurrency);
    let limits = set(limits, settings.rate_per_key, |limits, (count, period)| limits.rate_per_key(count, period));
    set(limits, settings.concurrency_per_key, Limits::concurrency_per_key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_that_was_left_out_names_the_binary_s_feature_and_no_password() {
        let none_built = OPTIONAL_BROKERS.map(|(feature, schemes, _)| (feature, schemes, false));
        for (scheme, feature) in
            [("REDISS", "redis"), ("postgresql", "postgres"), ("amqps", "rabbitmq"), ("sqs", "sqs")]
        {
            let error = missing_broker(&format!("{scheme}://me:hunter2@host"), &none_built).unwrap().to_string();
            assert!(error.ends_with(&format!("`--features {feature}`")) && !error.contains("hunter2"), "{error}");
        }
        assert_eq!(missing_broker("sqlite://brimful.db", &none_built), None);
    }
}
