//! One queue's workers, and which of them has each run.

use std::collections::HashMap;
use std::sync::Arc;

use brimful::{Context, Failure, Subscription};
use hashlink::LruCache;
use indexmap::IndexMap;
use parking_lot::Mutex;
use slotmap::SlotMap;
use tokio::sync::{Notify, oneshot};
use tracing::{info, warn};

use super::capacities::Consumer;
use super::protocol::{Hello, MAX_CREDIT, Outbox, Run, WorkerFrame};
use super::worker::{Outcome, Running, Worker, WorkerView};
use crate::settings::QueueSettings;

/// A message may be on this many workers that are lost, and keep its attempts. After that it may be what kills them.
const FREE_LOSSES: u8 = 2;
/// Past this many, the messages that were lost longest ago are forgotten.
const MAX_LOST_MESSAGES: usize = 40_000;

slotmap::new_key_type! {
    pub(super) struct WorkerId;
}

/// The engine's lock is taken under the pool's, and never the other way round.
pub struct Pool {
    pub(super) queue: String,
    state: Mutex<State>,
    /// Notified when a run that found no worker might find one.
    pub(super) changed: Notify,
}

struct State {
    workers: SlotMap<WorkerId, Worker>,
    /// The `worker: true` routes of the settings in force.
    routes: IndexMap<String, Route>,
    consumer: Option<Consumer>,
    last_reference: u64,
    stopping: Stopping,
    /// By id, how many workers were lost while they had the message.
    losses: LruCache<String, u8>,
}

struct Route {
    is_batched: bool,
    workers: Vec<WorkerId>,
}

/// The ids and the ordering keys of cancelled runs that their workers have yet to end.
///
/// The engine lets go of such a run's messages when a lease is lost or a reload's drain ends, and may then offer them,
/// or the next of their keys, again.
#[derive(Default)]
struct Stopping {
    ids: HashMap<String, usize>,
    keys: HashMap<String, usize>,
}

impl Stopping {
    fn count(&mut self, messages: &[Context], holds_keys: bool, change: isize) {
        for cx in messages {
            for (counts, name) in [(&mut self.ids, Some(cx.id())), (&mut self.keys, cx.key().filter(|_| holds_keys))] {
                let Some(name) = name else { continue };
                let count = counts.remove(name).unwrap_or(0).saturating_add_signed(change);
                counts.extend((count > 0).then(|| (name.to_owned(), count)));
            }
        }
    }

    fn holds(&self, cx: &Context) -> bool {
        !self.ids.is_empty()
            && (self.ids.contains_key(cx.id()) || cx.key().is_some_and(|key| self.keys.contains_key(key)))
    }

    fn end(&mut self, running: &Running) {
        running.cancelled.into_iter().for_each(|holds_keys| self.count(&running.messages, holds_keys, -1));
    }
}

/// Names a run that a worker has.
#[derive(Clone, Copy)]
pub(super) struct RunId(WorkerId, u64);

impl Pool {
    pub fn new(queue: &str) -> Self {
        let state = State {
            workers: SlotMap::with_key(),
            routes: IndexMap::new(),
            consumer: None,
            last_reference: 0,
            stopping: Stopping::default(),
            losses: LruCache::new(MAX_LOST_MESSAGES),
        };
        Self { queue: queue.to_owned(), state: Mutex::new(state), changed: Notify::new() }
    }

    /// Puts the workers at the service of a subscription that has yet to be resumed, in place of any before it.
    pub fn attach(&self, subscription: &Arc<Subscription>, settings: &QueueSettings) {
        let mut state = self.state.lock();
        let routes = settings.routes.iter().filter(|(_, route)| route.goes_to_workers);
        state.routes = routes
            .map(|(name, route)| (name.clone(), Route { is_batched: route.batch.is_some(), workers: Vec::new() }))
            .collect();
        state.consumer = (!state.routes.is_empty()).then(|| Consumer::new(subscription, settings));
        for id in state.workers.keys().collect::<Vec<_>>() {
            for warning in state.match_routes(id) {
                warn!(queue = self.queue, worker = state.workers[id].hello.name, "{warning}");
            }
        }
        for (name, _) in state.routes.iter().filter(|(_, route)| route.workers.is_empty()) {
            info!(queue = self.queue, route = name, "waiting for a worker");
        }
        self.update(&state);
    }

    /// The queue is no longer consumed. Its workers stay, in case a reload brings it back.
    pub fn detach(&self) {
        let mut state = self.state.lock();
        (state.routes, state.consumer) = (IndexMap::new(), None);
        state.workers.values_mut().for_each(|worker| worker.routes.clear());
    }

    pub fn has_routes(&self) -> bool {
        !self.state.lock().routes.is_empty()
    }

    pub fn workers(&self) -> Vec<WorkerView> {
        let state = self.state.lock();
        let names = state.route_names();
        let view = |worker: &Worker| WorkerView {
            name: worker.hello.name.clone(),
            version: worker.hello.version.clone(),
            routes: worker.routes.iter().map(|route| names[*route].to_owned()).collect(),
            credit: worker.credit,
            running: worker.runs.len(),
        };
        state.workers.values().map(view).collect()
    }

    /// Adds a worker with no credit, and says why any of its routes will get no message. It fails if none will get any.
    pub(super) fn connect(&self, hello: Hello, has_output: Arc<Notify>) -> Result<(WorkerId, Vec<String>), String> {
        let mut state = self.state.lock();
        let id = state.workers.insert(Worker::new(hello, has_output));
        let warnings = state.match_routes(id);
        if state.workers[id].routes.is_empty() {
            state.workers.remove(id);
            return Err(warnings.into_iter().next().unwrap_or_default());
        }
        info!(queue = self.queue, worker = state.workers[id].hello.name, "a worker has connected");
        self.update(&state);
        Ok((id, warnings))
    }

    /// Gives the worker's messages back. `problem` is `None` if the connection was closed in good order.
    pub(super) fn disconnect(&self, id: WorkerId, problem: Option<&str>) {
        let mut state = self.state.lock();
        let Some(worker) = state.workers.remove(id) else { return };
        let (queue, name) = (&self.queue, &worker.hello.name);
        let returned: usize = worker.runs.values().map(|running| running.messages.len()).sum();
        match problem {
            Some(problem) => warn!(queue, worker = name, returned, "lost a worker: {problem}"),
            None => info!(queue, worker = name, returned, "a worker has disconnected"),
        }
        for (route, Route { workers, .. }) in state.routes.iter_mut().filter(|(_, route)| route.workers.contains(&id)) {
            workers.retain(|other| *other != id);
            if workers.is_empty() {
                info!(queue, route, "waiting for a worker");
            }
        }
        // This comes first, so that the slots which the runs free are not filled again.
        self.update(&state);
        for running in worker.runs.into_values() {
            state.stopping.end(&running);
            let Running { messages, reply: Some(reply), .. } = running else { continue };
            let mut outcome = Outcome::failed(Failure::interrupted("the worker's connection ended during the run"));
            for (index, cx) in messages.iter().enumerate().filter(|_| problem.is_some()) {
                let losses = state.losses.remove(cx.id()).unwrap_or(0).saturating_add(1);
                state.losses.insert(cx.id().to_owned(), losses);
                if losses > FREE_LOSSES {
                    let reason = "several workers were lost while they ran this message; check whether it crashes them";
                    outcome.by_index.insert(index, Failure::retry(reason));
                }
            }
            let _ = reply.send(outcome);
        }
    }

    /// Gives the run to a worker, if one can take it now.
    pub(super) fn start(&self, run: &Run) -> Option<(RunId, oneshot::Receiver<Outcome>)> {
        let State { workers, routes, last_reference, stopping, .. } = &mut *self.state.lock();
        if run.messages.iter().any(|cx| stopping.holds(cx)) {
            return None;
        }
        // A worker with more routes is left for the runs that only it can take. Among equals, the least full is first.
        let order = |worker: &Worker| (worker.routes.len(), worker.runs.len() * MAX_CREDIT / worker.credit);
        let takers = routes.get(&*run.route)?.workers.iter().filter(|id| workers[**id].has_room());
        let id = *takers.min_by_key(|id| order(&workers[**id]))?;
        *last_reference += 1;
        Some((RunId(id, *last_reference), workers[id].start(*last_reference, run)))
    }

    /// Tells the worker to stop the run. With `holds_keys`, nothing else of its keys starts until it has.
    pub(super) fn cancel(&self, RunId(id, reference): RunId, holds_keys: bool) {
        let State { workers, stopping, .. } = &mut *self.state.lock();
        let Some(worker) = workers.get_mut(id) else { return };
        let Some(running) = worker.runs.get_mut(&reference).filter(|it| it.cancelled.is_none()) else { return };
        running.cancelled = Some(holds_keys);
        stopping.count(&running.messages, holds_keys, 1);
        worker.send().cancel.push(reference);
    }

    /// Nothing waits for the run any more.
    pub(super) fn abandon(&self, RunId(id, reference): RunId) {
        let mut state = self.state.lock();
        if let Some(worker) = state.workers.get_mut(id)
            && worker.runs.get_mut(&reference).and_then(|running| running.reply.take()).is_some()
        {
            worker.abandoned += 1;
            self.update(&state);
        }
    }

    /// Acts on a worker's frame, or says what is wrong with it. The reports before a wrong one count.
    pub(super) fn receive(&self, id: WorkerId, WorkerFrame { credit, reports }: WorkerFrame<'_>) -> Result<(), String> {
        if credit.is_some_and(|credit| credit > MAX_CREDIT) {
            return Err(format!("the credit is over the limit of {MAX_CREDIT}; lower the worker's concurrency"));
        }
        let mut state = self.state.lock();
        let worker = &mut state.workers[id];
        let (capacity, mut ended) = (worker.capacity(), Vec::new());
        let checked = reports.into_iter().try_for_each(|report| worker.take_report(report).map(|it| ended.extend(it)));
        if let Some(credit) = credit {
            (worker.credit, worker.send().credit) = (credit, Some(credit));
        }
        if worker.capacity() != capacity {
            self.update(&state);
        }
        ended.iter().for_each(|running| state.stopping.end(running));
        drop(state);
        self.changed.notify_waiters();
        for Running { reply, outcome, .. } in ended {
            let _ = reply.map(|reply| reply.send(outcome));
        }
        checked
    }

    /// How many runs wait to be sent to the worker.
    pub(super) fn unsent_runs(&self, id: WorkerId) -> usize {
        self.state.lock().workers[id].outbox.runs.len()
    }

    pub(super) fn take_outbox(&self, id: WorkerId) -> Outbox {
        std::mem::take(&mut self.state.lock().workers[id].outbox)
    }

    pub(super) fn is_idle(&self, id: WorkerId) -> bool {
        self.state.lock().workers[id].runs.is_empty()
    }

    fn update(&self, state: &State) {
        let Some(consumer) = &state.consumer else { return };
        consumer.update(&state.route_names(), state.workers.values());
        self.changed.notify_waiters();
    }
}

impl State {
    fn route_names(&self) -> Vec<&str> {
        self.routes.keys().map(String::as_str).collect()
    }

    /// Adds the worker to each route that it can take, and says why it cannot take the others that it names.
    fn match_routes(&mut self, id: WorkerId) -> Vec<String> {
        let (Worker { hello, routes: taken, .. }, mut warnings) = (&mut self.workers[id], Vec::new());
        taken.clear();
        for offer in &hello.routes {
            let name = &offer.name;
            match self.routes.get_full_mut(name) {
                Some((_, _, route)) if route.is_batched && !offer.batch => warnings.push(format!(
                    "route {name:?} has `batch`, and the worker's handler takes one message; make it a batch handler"
                )),
                Some((place, ..)) if taken.contains(&place) => {}
                Some((place, _, route)) => {
                    route.workers.push(id);
                    taken.push(place);
                }
                None => warnings.push(format!(
                    "the queue has no route {name:?} with `worker: true`; add it to the settings, or name the handler as they name its route"
                )),
            }
        }
        taken.sort_unstable();
        warnings
    }
}
