//! Messages that a breaker or a limit holds back, while other routes and keys carry on.
//!
//! A route that is at its limit keeps a few runs *parked* here, so that a permit is used as soon as there is one. All other
//! held messages go back to the broker. One with scheduling *sets them aside*: once, in order, and with no timer. Each receive
//! then has a *quota* for how many to take back. Any other broker can only defer them, for longer the more there are.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::{HeldBy, Priority, ReceiveRequest, Verdict};
use tokio::time::Instant;

use super::admit::{Candidate, Passage};
use super::deferrals::Deferrals;
use super::fetch::fetcher::Receive;
use super::ready_queue::ReadyQueue;
use super::state::{EntryIds, State};
use super::table::{EntryId, Stage};
use crate::handler::context::Routed;

/// A route parks what it can start in this time, which covers a receive.
const PARKED_FOR: Duration = Duration::from_millis(250);
/// Deferred messages come back in bursts, since SQS counts in seconds. So without scheduling it parks this much more.
const DEFERRAL_FOR_LIMIT: Duration = Duration::from_secs(1);
/// A route with no capacity may stay so for long, and on SQS each deferral raises a message's receive count.
const DEFERRAL_FOR_NO_CAPACITY: Duration = Duration::from_secs(5);
/// Deferred messages of a limited route come back this many times as fast as they can start, so that one is always near.
const RETURNS_PER_START: u32 = 2;

pub(super) struct Held {
    routes: Vec<HeldRoute>,
    parked_messages: usize,
    /// Where the search for a parked run starts, so that routes take turns.
    next_route: usize,
    key_deferrals: Deferrals,
    /// The routes whose quota was 0 in a receive that may still be waiting.
    closed_in_receive: Vec<usize>,
    set_aside_first: bool,
    /// Whether a message of the current reply was let through as a probe.
    has_probe: bool,
    /// How many messages have gone back to the broker for their routes.
    pub returned: u64,
}

struct HeldRoute {
    parked: ReadyQueue,
    /// Whether its limit has set messages aside that have yet to come back. Later ones follow them, to keep the order.
    has_set_aside: bool,
    deferrals: Deferrals,
}

impl Held {
    pub fn new(routes: usize, now: Instant) -> Self {
        let route =
            |_| HeldRoute { parked: ReadyQueue::default(), has_set_aside: false, deferrals: Deferrals::new(now) };
        Self {
            routes: (0..routes).map(route).collect(),
            parked_messages: 0,
            next_route: 0,
            key_deferrals: Deferrals::new(now),
            closed_in_receive: Vec::new(),
            set_aside_first: false,
            has_probe: false,
            returned: 0,
        }
    }

    pub fn parked_messages(&self) -> usize {
        self.parked_messages
    }

    /// Each route that has parked runs.
    pub fn parked(&self) -> impl Iterator<Item = (usize, &ReadyQueue)> {
        let routes = if self.parked_messages == 0 { &[][..] } else { &self.routes };
        routes.iter().map(|route| &route.parked).enumerate().filter(|(_, parked)| parked.messages() > 0)
    }

    pub fn is_holding(&self, route: usize) -> bool {
        self.routes[route].parked.messages() > 0 || self.routes[route].has_set_aside
    }

    /// Undoes [`State::unpark`].
    pub fn park_again(&mut self, route: usize, priority: Priority, run: EntryIds) {
        self.parked_messages += run.len();
        self.routes[route].parked.push_front(priority, run);
    }

    pub fn count_start(&mut self, route: usize, priority: Priority) {
        self.routes[route].parked.count_start(priority);
        self.next_route = route + 1;
    }

    pub fn retain(&mut self, stays: impl Fn(&EntryIds) -> bool) {
        if self.parked_messages > 0 {
            self.routes.iter_mut().for_each(|route| route.parked.retain(&stays));
            self.parked_messages = self.routes.iter().map(|route| route.parked.messages()).sum();
        }
    }
}

impl State {
    /// Sends a message that has just arrived back to the broker, if its route cannot take it soon. Tells whether it did.
    pub(super) fn hold_on_arrival(&mut self, id: EntryId, route: usize, may_pass: bool, now: Instant) -> bool {
        if let Some((deferral, is_probe_due)) = self.admission.breaker_deferral(route, now) {
            if is_probe_due && !std::mem::replace(&mut self.held.has_probe, true) {
                return false;
            }
            self.hold_for_route(id, route, HeldBy::Breaker, deferral, now);
        } else if self.held.routes[route].has_set_aside && !may_pass {
            self.hold_for_route(id, route, HeldBy::Limit, Duration::ZERO, now);
        } else {
            return false;
        }
        true
    }

    /// Keeps a run whose route is at its limit, or sends it back to the broker if enough are parked.
    pub(super) fn park(&mut self, route: usize, priority: Priority, run: EntryIds, now: Instant) {
        let (capacity, parked) = (self.parking_capacity(route), &mut self.held.routes[route].parked);
        if parked.messages() < capacity
            || (priority == Priority::High && parked.runs_of(priority) * run.len() < capacity)
        {
            self.held.parked_messages += run.len();
            return parked.push(priority, run);
        }
        self.held.routes[route].has_set_aside = self.source.scheduling;
        let has_none = self.admission.route_has_no_capacity(route);
        for id in run {
            let least =
                if has_none { DEFERRAL_FOR_NO_CAPACITY } else { DEFERRAL_FOR_LIMIT.mul_f64(1.0 - self.jitter.f64()) };
            self.hold_for_route(id, route, HeldBy::Limit, least, now);
        }
    }

    /// A route that can run nothing leaves its parked runs to other servers, and one whose limit is gone sets no more aside.
    pub(super) fn follow_capacities(&mut self) {
        for route in 0..self.held.routes.len() {
            self.held.routes[route].has_set_aside &= self.admission.is_limited(route);
            while self.admission.route_has_no_capacity(route)
                && let Some((_, run)) = self.held.routes[route].parked.pop()
            {
                self.held.parked_messages -= run.len();
                self.release_those_waiting(run);
            }
        }
    }

    fn parking_capacity(&self, route: usize) -> usize {
        let span = if self.source.scheduling { PARKED_FOR } else { PARKED_FOR + DEFERRAL_FOR_LIMIT };
        let per_run = self.router.routes()[route].batching().map_or(1, |batching| batching.size);
        self.admission.worth_parking(route, span, per_run, self.policy.concurrency)
    }

    /// A parked run whose route may now start it. It is older than the ready runs, so only a high one goes before it.
    pub(super) fn unpark(&mut self, now: Instant) -> Option<(usize, Candidate)> {
        let gives_way = self.ready.next_priority() == Some(Priority::High) && !self.ready.has_high_streak();
        let open = self.held.parked().filter(|(route, parked)| {
            (!gives_way || parked.runs_of(Priority::High) > 0)
                && self.admission.route_passage(*route, now) == Passage::Open
        });
        let (route, _) =
            open.min_by_key(|(route, parked)| (parked.runs_of(Priority::High) == 0, *route < self.held.next_route))?;
        let (priority, entries) = self.held.routes[route].parked.pop()?;
        self.held.parked_messages -= entries.len();
        Some((route, Candidate { entries, priority, key_permits: None }))
    }

    /// `least` is the shortest deferral, on a broker that cannot set aside. If it is zero, that is the deferral.
    pub(super) fn hold_for_route(&mut self, id: EntryId, route: usize, by: HeldBy, least: Duration, now: Instant) {
        if !self.table.is_at(id, &Stage::Waiting) {
            return;
        }
        let verdict = if self.source.scheduling {
            Verdict::SetAside { label: self.router.names()[route].clone(), by }
        } else if least.is_zero() {
            Verdict::defer(least)
        } else {
            let usable = self.admission.starts_per_second(route).saturating_mul(RETURNS_PER_START);
            Verdict::defer(self.held.routes[route].deferrals.next(least, usable, self.jitter.f64(), now))
        };
        self.held.returned += 1;
        self.return_to_broker(id, verdict);
    }

    /// Sends a message back for `wait`. If nothing of its key may start for `key_wait`, a broker that can holds the whole key.
    pub(super) fn hold_for_key(
        &mut self,
        id: EntryId,
        key_wait: Option<Duration>,
        wait: Duration,
        by: HeldBy,
        now: Instant,
    ) {
        if self.table.get(id).is_none_or(|entry| matches!(entry.stage(), Stage::Settling(_))) {
            return;
        }
        let verdict = match key_wait.filter(|_| self.source.scheduling && self.policy.key_turns.is_some()) {
            Some(after) => Verdict::HoldKey { after, by },
            None => Verdict::defer(self.held.key_deferrals.next(wait, 0, self.jitter.f64(), now)),
        };
        self.return_to_broker(id, verdict);
    }

    /// How many of the route's set-aside messages a receive may take. `None` for any number.
    fn quota(&self, route: usize, now: Instant) -> Option<usize> {
        if let Some(is_probe_due) = self.admission.probe_state(route, now) {
            return Some(is_probe_due.into());
        }
        self.admission.is_limited(route).then(|| {
            let capacity = self.parking_capacity(route);
            let free = capacity.saturating_sub(self.held.routes[route].parked.messages());
            // As with the prefetch, waiting until half is free keeps a receive from shrinking to one message.
            if free >= capacity.div_ceil(2) { free } else { 0 }
        })
    }

    /// Tells a receive what to take of the messages that are set aside. They lead every other receive, so that a route
    /// which has recovered shares the slots with the rest.
    pub(super) fn add_quotas(&mut self, receive: &mut Receive, now: Instant) {
        self.held.set_aside_first ^= !receive.is_check();
        let request = &mut receive.request;
        request.set_aside_first = self.held.set_aside_first;
        for route in 0..self.held.routes.len() {
            let Some(quota) = self.quota(route, now) else { continue };
            request.quotas.push((self.router.names()[route].clone(), quota));
            if quota == 0 && !self.held.closed_in_receive.contains(&route) {
                self.held.closed_in_receive.push(route);
            }
        }
    }

    /// Ends the wait of a receive that leaves out a route which has room again.
    pub(super) fn check_quotas(&mut self, now: Instant) {
        if self.fetcher.in_flight() == 0 {
            self.held.closed_in_receive.clear();
        } else if self.held.closed_in_receive.iter().any(|route| self.quota(*route, now) != Some(0)) {
            self.held.closed_in_receive.clear();
            self.fetcher.interrupt();
        }
    }

    /// Learns from a reply which routes have nothing more set aside.
    pub(super) fn observe_reply(&mut self, request: &ReceiveRequest, deliveries: &[Arc<Routed>]) {
        self.held.has_probe = false;
        if request.quotas.is_empty() || request.priorities.len() < Priority::ALL.len() {
            return;
        }
        let is_fresh = |routed: &Arc<Routed>| !routed.delivery.was_set_aside && routed.priority != Priority::High;
        let had_room = deliveries.len() < request.max || (request.set_aside_first && deliveries.iter().any(is_fresh));
        for (route, held) in self.held.routes.iter_mut().enumerate().filter(|(_, held)| had_room && held.has_set_aside)
        {
            let taken = deliveries.iter().filter(|routed| routed.delivery.was_set_aside && routed.route == Some(route));
            held.has_set_aside = taken.count() >= request.quota(&self.router.names()[route]);
        }
    }
}
