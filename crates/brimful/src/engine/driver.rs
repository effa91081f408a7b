//! The task that carries out a subscription's decisions, and owns every other task of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brimful_broker::limits::CALL_TIMEOUT;
use brimful_broker::permits::{Grant, PermitRequest};
use brimful_broker::{Error, Outcome, Result, Source};
use futures_util::future::{BoxFuture, join};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use slotmap::SecondaryMap;
use tokio::task::coop::consume_budget;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until, timeout};

use super::metrics::Sample;
use super::run::unique::settle_before_run;
use super::runner::Runner;
use super::state::Action;
use super::table::SlotId;
use super::{Engine, ErrorHook, Setup};
use crate::incident::{Incident, IncidentKind};
use crate::queue::Queue;

/// Closing a source is optional tidying, so it may not hold a stop up for long.
const LONGEST_CLOSE: Duration = Duration::from_secs(1);
/// Limited work stands still while a call for permits hangs, so that call is given up on sooner than others.
const PERMITS_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Driver {
    // Fields drop in this order, so the group is left before the end is announced.
    /// Calls to the broker. As tasks they would queue behind the runners that they feed, so they are polled here.
    calls: FuturesUnordered<BoxFuture<'static, ()>>,
    /// Aborted at the end but not awaited: a handler that blocks its thread must not hold the deadline up.
    runners: JoinSet<()>,
    aborts: SecondaryMap<SlotId, AbortHandle>,
    source: Arc<dyn Source>,
    label: Arc<str>,
    on_error: Option<ErrorHook>,
    log_failures: bool,
    settles_before_run: bool,
    renewal_timeout: Duration,
    guard: EndGuard,
}

/// Announces the subscription's end when the driver is dropped, and takes its gauges back to zero.
struct EndGuard {
    engine: Arc<Engine>,
    last_sample: Sample,
}

impl Drop for EndGuard {
    fn drop(&mut self) {
        let Self { engine, last_sample } = self;
        engine.metrics.update(last_sample, last_sample.ended());
        let routes = engine.activity().routes.into_iter().enumerate();
        routes.filter(|(_, route)| route.outage.is_some()).for_each(|(route, _)| engine.metrics.breaker(route, false));
        engine.state.lock().end();
        engine.ended.cancel();
        engine.changed.notify_waiters();
    }
}

impl Driver {
    pub fn new(engine: Arc<Engine>, Setup { label, source, policy, on_error, .. }: Setup) -> Self {
        Self {
            calls: FuturesUnordered::new(),
            runners: JoinSet::new(),
            aborts: SecondaryMap::new(),
            source,
            label,
            on_error,
            log_failures: policy.log_failures,
            settles_before_run: policy.ack_before && policy.has_tracking,
            renewal_timeout: CALL_TIMEOUT.min(policy.lease / 2),
            guard: EndGuard { engine, last_sample: Sample::default() },
        }
    }

    pub async fn run(mut self) {
        let engine = self.guard.engine.clone();
        let mut actions = Vec::new();
        let mut timer = pin!(sleep_until(Instant::now()));
        let source = self.source.clone();
        let mut leases_lost = source.leases_lost();
        loop {
            while self.runners.try_join_next().is_some() {}
            let (now, wall_clock, real_now) = (Instant::now(), SystemTime::now(), std::time::Instant::now());
            let (deadline, time_to_spare, sample) = {
                let mut state = engine.state.lock();
                state.set_wall_clock(wall_clock, now);
                state.align_rounds(wall_clock, real_now);
                (state.poll(now, &mut actions), state.time_left_after_stop(now), state.sample())
            };
            engine.metrics.update(&mut self.guard.last_sample, sample);
            actions.drain(..).for_each(|action| self.perform(action));
            if let Some(spare) = time_to_spare {
                let last_request = engine.state.lock().last_permit_request();
                let give_back = async { call_for_permits(engine.router.queue(), last_request?).await.ok() };
                let longest =
                    if self.source.capabilities().stores_verdicts_later { CALL_TIMEOUT } else { LONGEST_CLOSE };
                let closing = guarded(spare.min(longest), self.source.close());
                let _ = join(closing, guarded(spare.min(LONGEST_CLOSE), give_back)).await;
                return;
            }
            engine.changed.notify_waiters();
            if let Some(at) = deadline.filter(|at| *at != timer.deadline()) {
                timer.as_mut().reset(at);
            }
            tokio::select! {
                biased;
                () = &mut leases_lost => {
                    engine.state.lock().renew_all(Instant::now());
                    leases_lost = source.leases_lost();
                }
                Some(()) = self.calls.next() => consume_budget().await,
                Some(_) = self.runners.join_next() => {}
                () = engine.wake_driver.notified() => {}
                () = &mut timer, if deadline.is_some() => {}
            }
        }
    }

    fn perform(&mut self, action: Action) {
        let engine = &self.guard.engine;
        match action {
            Action::Report(incident) => self.report(&incident),
            Action::BreakerOpened { route, reason } => {
                engine.metrics.breaker(route, true);
                let (queue, route, reason) = (&*self.label, &*engine.router.names()[route], &*reason);
                tracing::warn!(queue, route, reason, "unavailable; its messages wait, and spend no attempts");
            }
            Action::BreakerClosed { route } => {
                engine.metrics.breaker(route, false);
                tracing::info!(queue = &*self.label, route = &*engine.router.names()[route], "available again");
            }
            Action::Unrouted(message_type) => {
                let news = "no route here takes this type; its messages wait for a server that has one";
                tracing::warn!(queue = &*self.label, r#type = message_type, "{news}");
            }
            Action::Isolating(id) => {
                let news = "this message was held during several crashes, so it runs alone";
                tracing::warn!(queue = &*self.label, id, "{news}");
            }
            Action::Start(run) => {
                self.aborts.insert(run.slot, self.runners.spawn(Runner::start(engine.clone(), run)));
            }
            Action::StartChunk(chunk) => {
                let runner = self.runners.spawn(Runner::start_chunk(engine.clone(), chunk.clone()));
                chunk.runner.get_or_init(|| runner);
            }
            Action::LeaveChunk(slot, chunk) => {
                self.aborts.extend(chunk.runner.get().map(|runner| (slot, runner.clone())))
            }
            Action::Abort(slot) => self.aborts.get(slot).map_or((), AbortHandle::abort),
            Action::Permits(request) => {
                let engine = engine.clone();
                self.calls.push(Box::pin(async move {
                    let reply =
                        guarded(PERMITS_TIMEOUT, call_for_permits(engine.router.queue(), request)).await.flatten();
                    engine.state.lock().permits_answered(reply, Instant::now());
                }));
            }
            Action::Receive(receive) => {
                let (engine, source, sent_at) = (engine.clone(), self.source.clone(), Instant::now());
                self.calls.push(Box::pin(async move {
                    let request = receive.request.clone();
                    let reply = guarded(request.wait + CALL_TIMEOUT, source.receive(request)).await.flatten();
                    let reply: Result<Vec<_>> =
                        reply.map(|all| all.into_iter().map(|one| engine.router.route(one)).collect());
                    let (is_sorting, mut state) = (source.is_sorting(), engine.state.lock());
                    state.is_sorting = is_sorting && reply.is_ok();
                    state.received(&receive, sent_at, reply, Instant::now());
                }));
            }
            Action::Extend(held) => {
                let (engine, source, sent_at) = (engine.clone(), self.source.clone(), Instant::now());
                let limit = self.renewal_timeout;
                self.calls.push(Box::pin(async move {
                    let deliveries: Vec<_> = held.iter().map(|(_, routed)| &routed.delivery).collect();
                    let outcomes = one_each(guarded(limit, source.extend(&deliveries)).await, held.len());
                    let ids = held.iter().map(|(id, _)| *id);
                    engine.state.lock().extended(sent_at, ids.zip(outcomes), Instant::now());
                }));
            }
            Action::Settle(done) => {
                let (engine, source, is_before_run) = (engine.clone(), self.source.clone(), self.settles_before_run);
                self.calls.push(Box::pin(async move {
                    let verdicts: Vec<_> =
                        done.iter().map(|(_, routed, verdict)| (&routed.delivery, verdict)).collect();
                    let settle = if is_before_run {
                        settle_before_run(&*source, &verdicts).boxed()
                    } else {
                        source.settle(&verdicts)
                    };
                    let outcomes = one_each(guarded(CALL_TIMEOUT, settle).await, done.len());
                    let ids = done.iter().map(|(id, ..)| *id);
                    engine.state.lock().settled(ids.zip(outcomes), Instant::now());
                }));
            }
            Action::Mark(all) => {
                let (engine, source) = (engine.clone(), self.source.clone());
                self.calls.push(Box::pin(async move {
                    let mut outcomes = Vec::with_capacity(all.len());
                    for part in all.chunks(source.capabilities().per_write) {
                        let marks: Vec<_> = part.iter().map(|(_, routed, mark)| (&routed.delivery, mark)).collect();
                        outcomes.extend(one_each(guarded(CALL_TIMEOUT, source.mark(&marks)).await, part.len()));
                    }
                    let answered = all.into_iter().zip(outcomes).map(|((id, _, mark), outcome)| (id, mark, outcome));
                    engine.state.lock().marked(answered);
                }));
            }
            Action::AskCancelled => {
                let (engine, source) = (engine.clone(), self.source.clone());
                self.calls.push(Box::pin(async move {
                    let reply = guarded(CALL_TIMEOUT, source.cancelled()).await.flatten();
                    engine.state.lock().cancelled(reply, Instant::now());
                }));
            }
        }
    }

    fn report(&self, incident: &Incident) {
        self.guard.engine.metrics.failed(incident);
        if self.log_failures || !matches!(incident.kind(), IncidentKind::Handler | IncidentKind::Payload) {
            incident.log(&self.label);
        }
        if let Some(hook) = &self.on_error
            && catch_unwind(AssertUnwindSafe(|| hook(incident))).is_err()
        {
            tracing::error!(queue = &*self.label, "the error hook panicked");
        }
    }
}

async fn call_for_permits(queue: &Queue, mut request: PermitRequest) -> Result<Vec<Grant>> {
    let (store, asks) = (queue.store.store()?, std::mem::take(&mut request.asks));
    let mut grants = Vec::with_capacity(asks.len());
    for part in asks.chunks(PermitRequest::MAX_ASKS) {
        request.asks = part.to_vec();
        grants.extend(store.permits(&request).await?);
    }
    Ok(grants)
}

/// Turns a hang or a panic into an error. Every call must return, since the state reserves room for it until then.
pub(super) async fn guarded<T>(limit: Duration, call: impl Future<Output = T>) -> Result<T> {
    match timeout(limit, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(_)) => Err(Error::unavailable("the broker's client panicked")),
        Err(_) => Err(Error::unavailable(format!("the broker did not answer within {limit:?}"))),
    }
}

/// Makes sure that there is one outcome for each of `count` inputs.
pub(super) fn one_each(reply: Result<Vec<Outcome>>, count: usize) -> Vec<Outcome> {
    let error = match reply {
        Ok(outcomes) if outcomes.len() == count => return outcomes,
        Ok(outcomes) => Error::unavailable(format!("the broker answered for {} of {count} messages", outcomes.len())),
        Err(error) => error,
    };
    vec![Outcome::Failed(error); count]
}
