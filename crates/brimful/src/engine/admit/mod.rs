//! Admission: may this run start, and if not, what is it waiting for?
//!
//! Each rule is a small type behind [`Admission`]. The same rules cap fetching, so that what cannot start soon stays in
//! the broker for other servers.

mod auto;
mod breakers;
mod capacities;
mod gate;
mod isolation;
mod key_limits;
mod next_run;
mod permits;
mod rate_limit;
mod shared_concurrency;
mod shared_rate;
mod throttles;

use std::time::Duration;

use brimful_broker::{Error, Priority, Reason, SourceCapabilities};
use tokio::time::Instant;

use self::auto::AutoConcurrency;
pub(super) use self::breakers::Permit;
use self::breakers::{Breakers, Outage, Refusal};
use self::capacities::Capacity;
use self::gate::Gate;
pub(super) use self::gate::Passage;
use self::isolation::Isolation;
use self::key_limits::KeyLimits;
pub(super) use self::key_limits::KeyPermits;
use self::permits::{LimitNames, StoreCalls};
use self::rate_limit::{FETCH_AHEAD, RateLimit};
use self::throttles::Throttles;
use super::policy::Policy;
use super::state::{Action, EntryIds};
use super::table::{Stage, Table};
use crate::handler::context::Context;
use crate::handler::failure::Next;
use crate::handler::router::Router;
use crate::handler::{Answer, Style};
use crate::incident::IncidentKind;

pub(super) struct Admission {
    breakers: Breakers,
    /// Whether "unavailable" opens a breaker. If not, it is a failure like any other.
    uses_breakers: bool,
    /// Whether "throttled" holds only the message's key.
    throttles_keys: bool,
    throttles: Throttles,
    queue: Gate,
    /// By route; `None` for a route without limits of its own.
    routes: Vec<Option<Gate>>,
    /// Those that the queue's gate does not cover.
    capacities: Vec<Capacity>,
    keys: KeyLimits,
    /// `None` if no limit is kept in the store.
    store: Option<StoreCalls>,
    /// Whether any gate or key has a limit, or ever had.
    has_limits: bool,
    isolation: Isolation,
    /// `None` if the concurrency is fixed.
    pub auto: Option<AutoConcurrency>,
}

/// A run that asks to start.
pub(super) struct Candidate {
    pub entries: EntryIds,
    pub priority: Priority,
    pub key_permits: Option<Box<KeyPermits>>,
}

/// What admission needs to know besides the run.
struct Circumstances<'a> {
    route: usize,
    /// The id of the run's first message.
    first: &'a str,
    /// Whether other messages are held, or on their way.
    has_neighbours: bool,
    free_slots: usize,
    table: &'a Table,
}

/// What a run that may not start is waiting for.
enum WaitingFor {
    /// The other messages to leave, so that a crash suspect can run alone.
    Isolation,
    /// A limit that holds every route back alike, or the store's next reply. So the run stays first in line.
    Queue,
    /// A limit of its route. It makes way for other routes.
    Route,
    /// Its route's breaker.
    Breaker(Refusal),
    /// Permits for its keys.
    Keys,
}

/// How a message that met an outage waits. It keeps its attempt.
pub(super) enum Deferral {
    Message(Duration),
    /// With every other message of its key.
    Key(Duration),
}

/// The most messages that may wait for admission.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FetchLimit {
    pub messages: usize,
    /// When to ask again, even if nothing else has happened.
    pub until: Option<Instant>,
}

impl FetchLimit {
    pub const NONE: Self = Self { messages: usize::MAX, until: None };
}

impl Admission {
    pub fn new(policy: &Policy, source: SourceCapabilities, router: &Router, now: Instant) -> Self {
        let queue = router.queue();
        let names = LimitNames { group: queue.address.group.clone(), routes: router.names().to_vec() };
        // A broker's window counts leases, so it misses a handler that goes on after its message is acknowledged.
        let acks_early = policy.ack_before || router.routes().iter().any(|route| route.is(Style::ManualAck));
        let gates = policy
            .routes
            .iter()
            .map(|route| Gate::new(route.own.concurrency, route.own.spacing, &route.own.limits, now));
        let mut admission = Self {
            breakers: Breakers::new(policy.routes.len()),
            uses_breakers: policy.breaker,
            throttles_keys: policy.throttles_keys,
            throttles: Throttles::new(),
            queue: Gate::new(None, policy.spacing, &policy.limits, now),
            routes: gates.map(|gate| gate.has_limit().then_some(gate)).collect(),
            keys: KeyLimits::new(policy, &names, source.scheduling && !acks_early, now),
            capacities: Vec::new(),
            store: None,
            has_limits: false,
            isolation: Isolation::Off,
            auto: policy.auto_concurrency.clone().map(|bounds| AutoConcurrency::new(bounds, now)),
        };
        if let Some(of_queue) = &admission.queue.shared_rate {
            let of_routes = admission.routes.iter_mut().flatten().filter_map(|gate| gate.shared_rate.as_mut());
            of_routes.for_each(|rate| rate.extend_to_meet(of_queue));
        }
        admission.has_limits = !admission.keys.is_empty() || admission.gates().any(|(_, gate)| gate.has_limit());
        if !admission.keys.is_empty() || admission.gates().any(|(_, gate)| gate.is_shared()) {
            admission.store = Some(StoreCalls::new(names, queue.store.name.clone(), policy.lease, now));
        }
        admission
    }

    /// The queue's gate, and then each route's.
    fn gates(&self) -> impl Iterator<Item = (Option<usize>, &Gate)> {
        let of_routes = self.routes.iter().enumerate().filter_map(|(route, gate)| Some((Some(route), gate.as_ref()?)));
        [(None, &self.queue)].into_iter().chain(of_routes)
    }

    fn gates_mut(&mut self) -> impl Iterator<Item = &mut Gate> {
        [&mut self.queue].into_iter().chain(self.routes.iter_mut().flatten())
    }

    fn gate_mut(&mut self, route: Option<usize>) -> Option<&mut Gate> {
        route.map_or(Some(&mut self.queue), |route| self.routes[route].as_mut())
    }

    /// The gates that every message must pass. That includes the gate of an only route.
    fn common_gates(&self) -> impl Iterator<Item = &Gate> {
        [&self.queue].into_iter().chain(self.routes.iter().take((self.routes.len() == 1).into()).flatten())
    }

    /// Whether the route has a limit that other routes do not share.
    pub fn is_limited(&self, route: usize) -> bool {
        self.routes.len() > 1 && self.routes[route].is_some()
    }

    pub fn route_passage(&self, route: usize, now: Instant) -> Passage {
        let Some(gate) = &self.routes[route] else { return Passage::Open };
        if self.is_at_capacity(route) {
            return Passage::Closed;
        }
        self.store.as_ref().map_or(gate.passage(now), |store| store.judge(gate.passage(now), now))
    }

    /// Whether a limit keeps every route from starting anything now.
    pub fn is_closed(&self, now: Instant) -> bool {
        self.common_gates().any(|gate| gate.passage(now) == Passage::Closed)
    }

    /// Whether any run may start, so that none need be looked at.
    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        !self.has_limits && self.breakers.open() == 0 && self.throttles.is_empty() && !self.is_isolating()
    }

    /// The permit must be given to [`Self::release`] when the handler has answered, and to [`Self::free`] when it has ended.
    fn admit(&mut self, run: &Candidate, circumstances: Circumstances<'_>, now: Instant) -> Result<Permit, WaitingFor> {
        let Circumstances { route, first, has_neighbours, free_slots, table } = circumstances;
        if self.isolation.suspect().is_some() && has_neighbours {
            return Err(WaitingFor::Isolation);
        }
        if let Some(refusal) = self.breakers.refusal(route, first, now) {
            return Err(WaitingFor::Breaker(refusal));
        }
        match self.route_passage(route, now) {
            Passage::Open => {}
            Passage::Closed if self.is_limited(route) => return Err(WaitingFor::Route),
            Passage::Closed | Passage::Asking => {
                self.routes[route].iter_mut().for_each(|gate| gate.is_awaited = true);
                return Err(WaitingFor::Queue);
            }
        }
        if self.queue.passage(now) != Passage::Open {
            return Err(WaitingFor::Queue);
        }
        let needs_permits = self.keys.needs_permits(run, table);
        if run.key_permits.is_none()
            && self.is_reserved(route, if needs_permits { usize::MAX } else { free_slots }, now)
        {
            return Err(WaitingFor::Queue);
        }
        if needs_permits {
            return Err(WaitingFor::Keys);
        }
        self.queue.start(run.entries.len(), now);
        self.routes[route].iter_mut().for_each(|gate| gate.start(run.entries.len(), now));
        self.keys.recent.add(1);
        Ok(self.breakers.admit(route))
    }

    /// Whether all that could start now is kept for earlier runs, which are asking for their keys' permits. Those soon expire,
    /// so a run that found its place taken each time would never start.
    fn is_reserved(&self, route: usize, free_slots: usize, now: Instant) -> bool {
        let asking = self.keys.asking();
        let gates = [&self.queue].into_iter().chain(&self.routes[route]);
        asking > 0
            && self.store.as_ref().is_some_and(|store| store.is_prompt(now))
            && asking >= gates.map(|gate| gate.available(now)).fold(free_slots, usize::min)
    }

    pub fn release(&mut self, permit: Permit) {
        self.breakers.release(permit);
    }

    #[inline]
    pub fn free(&mut self, permit: Permit, key_permits: Option<Box<KeyPermits>>) {
        self.queue.running -= 1;
        if self.has_limits {
            self.routes[permit.route].iter_mut().for_each(|gate| gate.running -= 1);
            self.keys.give_back(key_permits);
        }
    }

    /// Learns from the handler's answer for one message, and tells how that waits if it met an outage.
    pub fn observe(
        &mut self,
        permit: Permit,
        cx: &Context,
        answer: &Answer,
        now: Instant,
        actions: &mut Vec<Action>,
    ) -> Option<Deferral> {
        let (route, key) = (permit.route, cx.key().filter(|_| self.throttles_keys));
        let retry_after = |next| if let Next::After(wait) = next { Some(wait) } else { None };
        let mut deferral = None;
        match answer {
            Err(failure)
                if failure.is_throttled()
                    && let Some(key) = key =>
            {
                deferral = Some(Deferral::Key(self.throttles.throttled(key, retry_after(failure.next()), now)));
            }
            Err(failure) if self.uses_breakers && failure.kind() == IncidentKind::Unavailable => {
                let retry_after = retry_after(failure.next()).unwrap_or_default();
                let was_closed = self.breakers.outage(route).is_none();
                let deferral = self.breakers.unavailable(permit, cx.id(), failure.reason(), retry_after, now)?;
                if was_closed {
                    actions.push(Action::BreakerOpened { route, reason: failure.reason().clone() });
                }
                return Some(Deferral::Message(deferral));
            }
            // The handler was never called, so this says nothing about its route.
            Err(failure) if failure.kind() == IncidentKind::Payload => return None,
            _ => key.into_iter().for_each(|key| self.throttles.answered(key)),
        }
        if self.breakers.available(permit, answer.is_ok()) {
            actions.push(Action::BreakerClosed { route });
        }
        deferral
    }

    /// Call this at the start of each of the driver's rounds.
    pub fn begin_round(&mut self, now: Instant) {
        for gate in self.gates_mut().filter(|gate| gate.has_limit()) {
            gate.recent.decay(now);
            gate.is_awaited = false;
        }
        if !self.keys.is_empty() {
            self.keys.recent.decay(now);
        }
    }

    /// The most messages that are worth holding for the limits that every route shares.
    pub fn prefetch_limit(&self, now: Instant) -> usize {
        let worth = |gate: &Gate| gate.worth_by_rate(FETCH_AHEAD).min(gate.worth_by_concurrency(FETCH_AHEAD, 1));
        self.common_gates().map(|gate| if gate.is_far_off(now) { 0 } else { worth(gate) }).min().unwrap_or(usize::MAX)
    }

    /// How many messages of a limited route are worth keeping for the next `span`.
    pub fn worth_parking(&self, route: usize, span: Duration, per_run: usize, slots: usize) -> usize {
        let Some(gate) = &self.routes[route] else { return 0 };
        let by_slots = slots.saturating_mul(per_run).max(gate.recent.expected_in(span));
        gate.worth_by_rate(span).max(per_run).min(gate.worth_by_concurrency(span, per_run)).min(by_slots)
    }

    /// Of a limited route, lately. It is 0 for any other.
    pub fn starts_per_second(&self, route: usize) -> u32 {
        self.routes[route].as_ref().map_or(0, |gate| gate.recent.expected_in(Duration::from_secs(1)) as u32)
    }

    /// `batch_room` is how many more messages it takes to fill a batch on every route.
    pub fn fetch_limit(&self, batch_room: usize, now: Instant) -> FetchLimit {
        let by_limits = self.prefetch_limit(now);
        let limit = match self.breakers.fetch_limit(now) {
            Some(limit) => FetchLimit { messages: limit.messages.min(by_limits), ..limit },
            None if by_limits == 0 => FetchLimit { messages: 0, until: None },
            None => FetchLimit { messages: by_limits.saturating_add(batch_room), until: None },
        };
        FetchLimit { messages: limit.messages.min(self.isolation.fetch_limit()), ..limit }
    }

    /// When a limit next allows a fetch or a start, the store is next needed, or a probe is due.
    pub fn deadline(&self, has_waiting: bool, now: Instant) -> Option<Instant> {
        let of_store = self.store.as_ref().into_iter().flat_map(|store| [store.deadline(now), self.keys.deadline(now)]);
        let of_gates = self.gates().map(|(_, gate)| gate.deadline(has_waiting, now));
        of_gates.chain(of_store).chain([self.breakers.next_probe(now)]).flatten().min()
    }

    pub fn set_spacing(&mut self, spacing: Option<Duration>, now: Instant) {
        self.has_limits |= spacing.is_some();
        match (&mut self.queue.rate_limit, spacing) {
            (Some(limit), Some(spacing)) => limit.spacing = spacing,
            (limit, _) => *limit = spacing.map(|spacing| RateLimit::new(spacing, now)),
        }
    }

    /// While the route's breaker is open: since when, and the last reason.
    pub fn outage(&self, route: usize) -> Option<(Instant, &Reason)> {
        self.breakers.outage(route).map(|Outage { since, reason, .. }| (*since, reason))
    }

    /// While the route's breaker is open: whether a probe is due.
    pub fn probe_state(&self, route: usize, now: Instant) -> Option<bool> {
        self.breakers.outage(route).map(|outage| outage.is_probe_due(now))
    }

    /// While the route's breaker is open and messages are still fetched: how long to defer one, and whether a probe is due.
    #[inline]
    pub fn breaker_deferral(&self, route: usize, now: Instant) -> Option<(Duration, bool)> {
        let outage = self.breakers.outage(route).filter(|_| self.breakers.fetch_limit(now).is_none())?;
        Some((outage.deferral(now), outage.is_probe_due(now)))
    }

    pub fn open_breakers(&self) -> usize {
        self.breakers.open()
    }

    pub fn is_isolating(&self) -> bool {
        !matches!(self.isolation, Isolation::Off)
    }

    /// Why the last call for permits failed, unless the store has answered since.
    pub fn store_error(&self) -> Option<&Error> {
        self.store.as_ref()?.error.as_ref()
    }

    /// How many runs have their keys' permits, and wait only to start.
    pub fn permitted_runs(&self) -> usize {
        self.keys.permitted()
    }

    pub fn drop_stale_ids(&mut self, table: &Table) {
        self.keys.retain(|run| run.entries.iter().any(|entry| table.is_at(*entry, &Stage::Waiting)));
    }
}
