//! Limits on concurrency that several routes share, and that change while the subscription runs.
//!
//! A capacity that every route shares is the queue's gate, so the backlog stays where it is. Any other gives each of its
//! routes a gate, so that their messages are set aside while other routes carry on.

use tokio::time::Instant;

use super::Admission;
use super::gate::Gate;
use crate::engine::state::State;
use crate::limits::Limits;

/// How many handlers these routes may run at once, together.
pub(super) struct Capacity {
    /// Each at most once.
    routes: Vec<usize>,
    handlers: usize,
}

impl Admission {
    pub(super) fn is_at_capacity(&self, route: usize) -> bool {
        let running = |route: &usize| self.routes[*route].as_ref().map_or(0, |gate| gate.running);
        let mut capacities = self.capacities.iter().filter(|capacity| capacity.routes.contains(&route));
        capacities.any(|capacity| capacity.routes.iter().map(running).sum::<usize>() >= capacity.handlers)
    }

    /// Whether no route can run anything, so that nothing is worth holding.
    pub fn has_no_capacity(&self) -> bool {
        self.queue.capacity == Some(0)
    }

    pub fn route_has_no_capacity(&self, route: usize) -> bool {
        self.routes[route].as_ref().is_some_and(|gate| gate.capacity == Some(0))
    }

    /// `running` is by route.
    fn set_capacities(&mut self, mut capacities: Vec<Capacity>, running: &[usize], now: Instant) {
        let count = self.routes.len();
        let least = |route: usize, capacities: &[Capacity]| {
            capacities.iter().filter(|it| it.routes.contains(&route)).map(|it| it.handlers).min()
        };
        let of_all = capacities.iter().filter(|it| it.routes.len() == count).map(|it| it.handlers).min();
        let has_none = (0..count).all(|route| least(route, &capacities) == Some(0));
        self.queue.capacity = if has_none { Some(0) } else { of_all };
        capacities.retain(|capacity| self.queue.capacity.is_none_or(|of_all| capacity.handlers < of_all));
        for (route, place) in self.routes.iter_mut().enumerate() {
            let mut gate = place.take().unwrap_or_else(|| {
                let mut gate = Gate::new(None, None, &Limits::default(), now);
                gate.running = running[route];
                gate
            });
            gate.capacity = least(route, &capacities);
            *place = gate.has_limit().then_some(gate);
        }
        (self.capacities, self.has_limits) = (capacities, true);
    }
}

impl State {
    /// Takes each capacity's routes by their types.
    pub fn set_capacities(&mut self, by_type: &[(Vec<String>, usize)], now: Instant) {
        let names = self.router.names();
        let capacities = by_type.iter().map(|(types, handlers)| Capacity {
            routes: (0..names.len()).filter(|route| types.iter().any(|it| **it == *names[*route])).collect(),
            handlers: *handlers,
        });
        let mut running = vec![0; names.len()];
        self.slots.values().for_each(|slot| running[slot.route()] += 1);
        let had_capacity = !self.admission.has_no_capacity();
        self.admission.set_capacities(capacities.collect(), &running, now);
        if had_capacity && self.admission.has_no_capacity() {
            self.stop_taking_work();
        }
        self.follow_capacities();
    }
}
