//! Applies new settings to a running server.
//!
//! Everything that can fail comes first, and leaves the server alone: the file is read, brokers are reached, and the
//! new consumers join their groups, paused. Then each changed queue's old consumer drains, and its new one is resumed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use brimful::{DrainReport, Queue, Subscription};
use futures_util::future::join_all;
use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::exit::{Totals, messages_in_process, warn_of_interruptions};
use super::start::{log_consuming, log_warnings, start_paused};
use crate::brokers::{Brokers, Connections};
use crate::creators::Creator;
use crate::error::describe;
use crate::fleet::Fleet;
use crate::schedules::QueueSchedule;
use crate::server::Server;
use crate::settings::Settings;
use crate::terminal::escape_controls;
use crate::text::count;
use crate::tokens::Tokens;

/// How long a new consumer may wait for its broker's first answer before `/readyz` counts it as failing.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Reloader {
    server: Arc<Server>,
    /// The settings in force.
    settings: Settings,
    connections: Connections,
    until_empty: bool,
    /// What the subscriptions that have been replaced or removed handled.
    totals: Mutex<Totals>,
}

/// A reload that has passed every check.
struct Prepared {
    settings: Settings,
    connections: Connections,
    queues: IndexMap<String, Queue>,
    creators: IndexMap<String, Arc<Creator>>,
    schedules: IndexMap<String, QueueSchedule>,
    fleet: Fleet,
    changes: Changes,
    /// The new consumers, paused. One that cannot join beside the consumer that it replaces is missing.
    subscriptions: IndexMap<String, Subscription>,
}

/// The names of the queues that differ.
struct Changes {
    added: Vec<String>,
    changed: Vec<String>,
    removed: Vec<String>,
}

impl Changes {
    fn all(&self) -> impl Iterator<Item = &String> {
        self.added.iter().chain(self.outgoing())
    }

    fn incoming(&self) -> impl Iterator<Item = &String> {
        self.added.iter().chain(&self.changed)
    }

    fn outgoing(&self) -> impl Iterator<Item = &String> {
        self.changed.iter().chain(&self.removed)
    }
}

impl Reloader {
    pub fn new(server: Arc<Server>, settings: Settings, connections: Connections, until_empty: bool) -> Self {
        Self { server, settings, connections, until_empty, totals: Mutex::default() }
    }

    pub fn finish(self) -> (Settings, Totals) {
        (self.settings, self.totals.into_inner())
    }

    pub async fn reload(&mut self) {
        info!("reloading the settings");
        match self.prepare().await {
            Ok(prepared) => self.apply(prepared).await,
            Err(error) => error!("the reload failed, and nothing has changed: {}", escape_controls(&describe(&error))),
        }
    }

    async fn prepare(&self) -> anyhow::Result<Prepared> {
        let (settings, restart_keys) = self.settings.reread()?;
        let mut brokers = Brokers::with_connections(&settings, self.connections.clone());
        let (creators, queues) = (brokers.creators().await?, brokers.queues().await?);
        let (warnings, changes) = (brokers.warnings().await?, self.changes(&settings, &mut brokers).await?);
        let schedules = brokers.schedules().await?;
        let fleet = Fleet::new(&settings, &mut brokers, queues.keys(), &self.server.fleet()).await;

        // A broker may refuse a group whose consumers disagree about `ordered`.
        let must_wait = |name: &String| {
            let (new, mut old) = (&settings.queues[name], changes.outgoing().map(|name| &self.settings.queues[name]));
            old.any(|old| old.is_same_group(new) && old.ordered != new.ordered)
        };
        let starting: HashSet<_> = changes.incoming().filter(|name| !must_wait(name)).cloned().collect();
        let consumers =
            brokers.consumers(&self.server.workers()).await?.into_iter().filter(|(name, _)| starting.contains(name));
        let subscriptions = start_paused(&settings, consumers, self.until_empty).await?;

        log_warnings(&settings, warnings);
        for key in restart_keys {
            warn!("`{key}` has changed, and needs a restart; until then it keeps its old value");
        }
        let connections = brokers.into_connections();
        Ok(Prepared { settings, connections, queues, creators, schedules, fleet, changes, subscriptions })
    }

    async fn changes(&self, new: &Settings, new_brokers: &mut Brokers<'_>) -> anyhow::Result<Changes> {
        let (old, edited) = (&self.settings, new.changed_queues(&self.settings));
        let mut old_brokers = Brokers::with_connections(old, self.connections.clone());
        let (kept, added): (Vec<_>, _) = new.queues.keys().cloned().partition(|name| old.queues.contains_key(name));
        let mut changed = Vec::new();
        for name in kept {
            // A queue's store can follow from keys that are not its own.
            let stores = (old_brokers.store_url_of(&name).await?, new_brokers.store_url_of(&name).await?);
            if edited.contains(&name.as_str()) || stores.0.value != stores.1.value {
                changed.push(name);
            }
        }
        let removed = old.queues.keys().filter(|name| !new.queues.contains_key(*name)).cloned().collect();
        Ok(Changes { added, changed, removed })
    }

    async fn apply(&mut self, prepared: Prepared) {
        let Prepared { settings, connections, queues, creators, schedules, fleet, changes, mut subscriptions } =
            prepared;
        let (old_settings, old_queues) = (std::mem::replace(&mut self.settings, settings), self.server.queues());
        self.connections = connections;
        let has_routes = |name: &String| self.settings.queues.get(name).is_some_and(|queue| !queue.routes.is_empty());
        {
            // A removed queue takes messages until the drains end, since running handlers may publish to it.
            let removed = changes.removed.iter().map(|name| (name.clone(), old_queues[name].clone()));
            let mut state = self.server.reloadable.write();
            state.queues = Arc::new(queues.clone().into_iter().chain(removed).collect());
            (state.creators, state.tokens) = (Arc::new(creators), Arc::new(Tokens::of(&self.settings)));
            // A schedule that stays the same keeps running, so that no tick falls between a stop and a start.
            state.schedulers.retain(|name, _| {
                let is_queue_same = |it: &QueueSchedule| !changes.all().any(|queue| *queue == it.queue_name);
                schedules.get(name).is_some_and(is_queue_same) && self.settings.has_same_schedule(&old_settings, name)
            });
            (state.schedules, state.fleet) = (Arc::new(schedules), Arc::new(fleet));
            if !self.until_empty {
                state.start_schedules();
            }
            state.changing = changes.all().cloned().collect();
            state.unstarted.retain(has_routes);
            state.unstarted.extend(changes.incoming().filter(|name| has_routes(name)).cloned());
        }
        join_all(changes.all().map(|name| self.replace(name, subscriptions.swap_remove(name)))).await;
        self.start_unstarted().await;
        self.wait_for_first_answers(&changes).await;
        {
            let mut state = self.server.reloadable.write();
            state.subscriptions.sort_by_cached_key(|name, _| queues.get_index_of(name));
            state.queues = Arc::new(queues);
            state.paused.retain(has_routes);
            state.changing.clear();
        }
        changes.removed.iter().for_each(|name| self.server.monitor.forget(name));
        for name in changes.outgoing() {
            if let Err(error) = self.leave_group(name, &old_settings, &old_queues[name]).await {
                warn!(queue = name, "{error}");
            }
        }
        let Changes { added, changed, removed } = changes;
        info!(?added, ?changed, ?removed, "reloaded");
    }

    /// Drains a queue's subscription, if it has one, and then lets `new` consume.
    async fn replace(&self, name: &str, new: Option<Subscription>) {
        let old = self.server.reloadable.read().subscriptions.get(name).cloned();
        if let Some(old) = old {
            let DrainReport { finished, released, interrupted, unconfirmed, .. } =
                old.drain(self.settings.shutdown_timeout).await;
            info!(queue = name, finished, released, unconfirmed, interrupted, "drained");
            warn_of_interruptions(interrupted);
            self.totals.lock().add(name, old.counts());
        }
        let mut state = self.server.reloadable.write();
        match new {
            Some(new) => {
                state.insert(name, new, &self.settings.queues[name]);
                log_consuming(&self.settings, name);
            }
            None => {
                state.subscriptions.shift_remove(name);
                state.workers.pool(name).detach();
            }
        }
    }

    /// Starts the consumers that had to wait for a drain, or that failed to start then.
    pub async fn start_unstarted(&self) {
        if let Err(error) = self.try_start_unstarted().await {
            error!("cannot start a consumer, and will try again: {}", escape_controls(&describe(&error)));
        }
    }

    async fn try_start_unstarted(&self) -> anyhow::Result<()> {
        let unstarted = self.server.reloadable.read().unstarted.clone();
        if unstarted.is_empty() {
            return Ok(());
        }
        let consumers = Brokers::with_connections(&self.settings, self.connections.clone())
            .consumers(&self.server.workers())
            .await?;
        let mut outcome = Ok(());
        // Each starts by itself, so that one broker's trouble keeps no other queue waiting.
        for consumer in consumers.into_iter().filter(|(name, _)| unstarted.contains(name)) {
            match start_paused(&self.settings, [consumer], self.until_empty).await {
                Ok(started) => started.into_iter().for_each(|(name, subscription)| {
                    self.server.reloadable.write().insert(&name, subscription, &self.settings.queues[&name]);
                    log_consuming(&self.settings, &name);
                }),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn wait_for_first_answers(&self, changes: &Changes) {
        let started = changes.incoming().filter_map(|name| self.server.subscription(name));
        let unpaused: Vec<_> = started.filter(|subscription| !subscription.is_paused()).collect();
        let _ = timeout(FIRST_ANSWER_TIMEOUT, join_all(unpaused.iter().map(|it| it.wait_active()))).await;
    }

    /// Looks after a group that the settings have stopped naming, on a broker inside this process. No command can reach
    /// such a broker.
    async fn leave_group(&self, name: &str, old_settings: &Settings, queue: &Queue) -> brimful::Result<()> {
        let (old, mut current) = (&old_settings.queues[name], self.settings.queues.values());
        if queue.capabilities().durable || current.clone().any(|new| new.is_same_group(old)) {
            return Ok(());
        }
        let left = messages_in_process(queue).await?;
        // A group that nothing consumes would fill up, and then block the queue's publishers.
        let is_in_the_way =
            !old.routes.is_empty() && current.any(|new| new.is_same_queue(old) && !new.routes.is_empty());
        if is_in_the_way {
            queue.remove_group().await?;
            warn!(queue = name, group = old.group, "removed the old group, which held {}", count(left, "message"));
        } else if left > 0 {
            let remedy = "they are lost at the exit, unless a reload brings its old settings back";
            warn!(queue = name, "left {} on the broker inside this process; {remedy}", count(left, "message"));
        }
        Ok(())
    }
}
