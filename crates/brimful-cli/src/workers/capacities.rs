//! Tells the engine how many runs the connected workers can take.
//!
//! A worker's credit is shared by its routes. So any set of routes can have as many runs as the workers that take one of
//! them have credit. The engine is told this for each route, for each worker's set, and for all of them together. That
//! misses a few ways in which overlapping sets can compete, and a run that then finds no worker waits briefly in the pool.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use brimful::Subscription;

use super::worker::Worker;
use crate::settings::QueueSettings;

/// The subscription whose runs a pool takes.
pub(super) struct Consumer {
    subscription: Weak<Subscription>,
    /// The routes that do not go to workers.
    other_routes: Vec<String>,
    /// If the settings leave the concurrency open, the slots follow the workers, and the other routes keep this many.
    slots_for_others: Option<usize>,
}

impl Consumer {
    pub fn new(subscription: &Arc<Subscription>, settings: &QueueSettings) -> Self {
        let others = settings.routes.iter().filter(|(_, route)| !route.goes_to_workers);
        let other_routes: Vec<_> = others.map(|(name, _)| name.clone()).collect();
        let follows_workers = settings.concurrency.is_none() && settings.auto_concurrency.is_none();
        let slots = if other_routes.is_empty() { 0 } else { subscription.activity().concurrency };
        Self {
            subscription: Arc::downgrade(subscription),
            other_routes,
            slots_for_others: follows_workers.then_some(slots),
        }
    }

    /// `routes` has the names that [`Worker::routes`] refers to.
    pub fn update<'a>(&self, routes: &[&str], workers: impl Iterator<Item = &'a Worker>) {
        let Some(subscription) = self.subscription.upgrade() else { return };
        let mut by_set = BTreeMap::<&[usize], usize>::new();
        workers
            .filter(|it| !it.routes.is_empty())
            .for_each(|it| *by_set.entry(&it.routes).or_default() += it.capacity());
        let named = |(set, runs): (Vec<usize>, usize)| (set.into_iter().map(|route| routes[route]).collect(), runs);
        let mut capacities: Vec<(Vec<&str>, usize)> =
            capacities(routes.len(), &by_set).into_iter().map(named).collect();
        if let Some(slots) = self.slots_for_others {
            subscription.set_concurrency(slots + by_set.values().sum::<usize>());
            capacities.push((self.other_routes.iter().map(String::as_str).collect(), slots));
        }
        subscription.set_capacities(capacities);
    }
}

/// `by_set` has the credit of the workers that take exactly each set of routes.
fn capacities(routes: usize, by_set: &BTreeMap<&[usize], usize>) -> Vec<(Vec<usize>, usize)> {
    let (each, all) = ((0..routes).map(|route| vec![route]), Vec::from_iter(0..routes));
    let sets: BTreeSet<_> = each.chain(by_set.keys().map(|set| set.to_vec())).chain([all]).collect();
    let capacity = |set: Vec<usize>| {
        let takers = by_set.iter().filter(|(taken, _)| set.iter().any(|route| taken.binary_search(route).is_ok()));
        let runs = takers.map(|(_, credit)| credit).sum();
        (set, runs)
    };
    sets.into_iter().map(capacity).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_of_routes_has_the_credit_of_every_worker_that_takes_one_of_them() {
        let by_set = BTreeMap::from([(&[0][..], 1), (&[0, 1], 10)]);
        let expected = [(vec![0], 11), (vec![0, 1], 11), (vec![0, 1, 2], 11), (vec![1], 10), (vec![2], 0)];
        assert_eq!(capacities(3, &by_set), expected);
    }
}
