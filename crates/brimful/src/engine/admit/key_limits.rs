//! Limits for each key, over all servers.
//!
//! There can be any number of keys, so no permit is kept in stock. A run that is next for a slot is queued for the store's
//! next call, with every other such run. It comes back permitted, and then goes before all others. A message that is denied
//! goes back to the broker, unless its turn is only a moment away.
//!
//! A run that needs both kinds of permit gets those for concurrency first, and keeps them while it asks for the rate's. Asked
//! for together, each kind could keep going to a different server.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use brimful_broker::permits::{Ask, ConcurrencyAsk, Grant, RateAsk};
use tokio::time::Instant;

use super::Candidate;
use super::gate::RecentStarts;
use super::permits::LimitNames;
use crate::engine::policy::Policy;
use crate::engine::table::{EntryId, Table};
use crate::limits::{Rate, from_micros};

/// A message whose key's rate lets it start within this time waits here.
const LONGEST_LOCAL_WAIT: Duration = Duration::from_millis(100);
/// How long a message waits when its key has all the runs that it may have, and when the store has failed.
const WAIT_FOR_CONCURRENCY: Duration = Duration::from_millis(100);
const WAIT_FOR_STORE: Duration = Duration::from_secs(1);
/// Permits that are in use are renewed this many times in a lease.
const RENEWALS_PER_LEASE: u32 = 3;

#[derive(Clone, Copy)]
enum Kind {
    Rate(Rate),
    Concurrency(usize),
}

impl Kind {
    fn is_rate(self) -> bool {
        matches!(self, Self::Rate(_))
    }
}

struct KeyLimit {
    /// `None` if it covers every route.
    route: Option<usize>,
    /// Its name in the store, less the key.
    prefix: String,
    kind: Kind,
}

/// What a run was given for its keys.
pub(in crate::engine) struct KeyPermits {
    /// The run must start by then.
    until: Instant,
    /// The limits on concurrency of which it holds a permit each.
    names: Vec<Arc<str>>,
}

/// A message that may not start for `wait`.
pub(super) struct Denied {
    pub entry: EntryId,
    /// Until the first of its key's denied messages may start, and until it may itself.
    pub key_wait: Duration,
    pub wait: Duration,
    /// Whether the limit covers the key on every route.
    pub is_whole_key: bool,
}

struct Usage {
    max: usize,
    permits: usize,
    /// Whether the store holds more for us than are in use.
    has_changed: bool,
}

/// What is left of one grant as it is handed out.
struct Remainder {
    permits: usize,
    wait: Duration,
    spacing: Duration,
    denied: u32,
    until: Instant,
    /// Until the store has another permit to give, whether or not these are used.
    refill: Duration,
}

/// One reply of the store, as it is handed out.
struct Reply<'a> {
    grants: &'a BTreeMap<Arc<str>, Grant>,
    remainders: BTreeMap<Arc<str>, Remainder>,
    round_trip: Duration,
    lease: Duration,
    sent_at: Instant,
    denied: Vec<Denied>,
}

impl Reply<'_> {
    fn remainder(&mut self, kind: Kind, name: &Arc<str>, in_use: &mut BTreeMap<Arc<str>, Usage>) -> &mut Remainder {
        let grant = self.grants.get(name).copied().unwrap_or_default();
        self.remainders.entry(name.clone()).or_insert_with(|| match kind {
            Kind::Rate(rate) => {
                let spacing = from_micros(rate.spacing());
                let wait = if grant.permits == 0 { grant.wait } else { spacing };
                let gap = rate.gap(rate.catch_up(), self.round_trip);
                let until = self.sent_at + (rate.tolerance() + gap - rate.catch_up());
                let refill = if grant.permits == 0 { grant.wait } else { spacing.saturating_add(gap) };
                Remainder { permits: grant.permits, wait, spacing, denied: 0, until, refill }
            }
            Kind::Concurrency(max) => {
                let usage = in_use.entry(name.clone()).or_insert(Usage { max, permits: 0, has_changed: false });
                let (permits, until) = (grant.permits.saturating_sub(usage.permits), self.sent_at + self.lease);
                let (spacing, refill) = (Duration::ZERO, Duration::ZERO);
                Remainder { permits, wait: WAIT_FOR_CONCURRENCY, spacing, denied: 0, until, refill }
            }
        })
    }
}

pub(super) struct KeyLimits {
    limits: Vec<KeyLimit>,
    /// Runs whose turn is a moment away, each with the time at which to ask again.
    early: Vec<(Candidate, Instant)>,
    queued: Vec<Candidate>,
    in_flight: Vec<Candidate>,
    permitted: VecDeque<Candidate>,
    in_use: BTreeMap<Arc<str>, Usage>,
    has_changes: bool,
    renew_at: Instant,
    pub recent: RecentStarts,
}

impl KeyLimits {
    /// `has_window` tells whether the broker enforces the queue's `concurrency_per_key` itself.
    pub fn new(policy: &Policy, names: &LimitNames, has_window: bool, now: Instant) -> Self {
        let of_routes = policy.routes.iter().enumerate().map(|(route, own)| (Some(route), own.own.limits));
        let mut limits = Vec::new();
        for (route, set) in [(None, policy.limits)].into_iter().chain(of_routes) {
            let concurrency = set.concurrency_per_key.filter(|_| route.is_some() || !has_window);
            let kinds = [
                ("key rate", set.rate_per_key.map(Kind::Rate)),
                ("key concurrency", concurrency.map(Kind::Concurrency)),
            ];
            limits.extend(
                kinds
                    .into_iter()
                    .filter_map(|(what, kind)| Some(KeyLimit { route, prefix: names.of(what, route), kind: kind? })),
            );
        }
        Self {
            limits,
            early: Vec::new(),
            queued: Vec::new(),
            in_flight: Vec::new(),
            permitted: VecDeque::new(),
            in_use: BTreeMap::new(),
            has_changes: false,
            renew_at: now,
            recent: RecentStarts::new(now),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.limits.is_empty()
    }

    /// The limits that cover a message, each with its name for the message's key.
    fn covering<'a>(
        limits: &'a [KeyLimit],
        table: &'a Table,
        id: EntryId,
    ) -> impl Iterator<Item = (&'a KeyLimit, Arc<str>)> {
        let routed = table.get(id).map(|entry| &entry.routed);
        let keyed = routed.and_then(|routed| Some((routed.route, routed.delivery.content.key.as_deref()?)));
        limits.iter().filter_map(move |limit| {
            let (route, key) = keyed?;
            (limit.route.is_none() || limit.route == route)
                .then(|| (limit, [limit.prefix.as_str(), key].concat().into()))
        })
    }

    pub fn needs_permits(&self, run: &Candidate, table: &Table) -> bool {
        !self.is_empty() && run.key_permits.is_none() && self.has_limit(run, table, |_| true)
    }

    fn has_limit(&self, run: &Candidate, table: &Table, is_kind: impl Fn(Kind) -> bool) -> bool {
        run.entries.iter().flat_map(|id| Self::covering(&self.limits, table, *id)).any(|(limit, _)| is_kind(limit.kind))
    }

    /// Whether the permits that the run needs next are those of a rate.
    fn needs_rate(&self, run: &Candidate, table: &Table) -> bool {
        run.key_permits.is_some() || !self.has_limit(run, table, |kind| !kind.is_rate())
    }

    /// Permits soon expire, so no more runs are asked for than can start soon.
    pub fn has_room(&self, free_slots: usize) -> bool {
        self.early.len() + self.asking() + self.permitted.len() < free_slots + self.recent.count()
    }

    pub fn queue(&mut self, run: Candidate) {
        self.queued.push(run);
    }

    /// How many runs wait only for the store's answer.
    pub fn asking(&self) -> usize {
        self.queued.len() + self.in_flight.len()
    }

    /// How many runs have their permits or expect them soon: in all, or of one route.
    pub fn pending(&self, route: Option<usize>, table: &Table) -> usize {
        if route.is_none() {
            return self.early.len() + self.asking() + self.permitted.len();
        }
        let early = self.early.iter().map(|(run, _)| run);
        let runs = early.chain(&self.queued).chain(&self.in_flight).chain(&self.permitted);
        runs.filter_map(|run| table.get(*run.entries.first()?)).filter(|first| first.routed.route == route).count()
    }

    /// The oldest permitted run. If its permits have expired, it has none.
    pub fn pop_permitted(&mut self, now: Instant) -> Option<Candidate> {
        let mut run = self.permitted.pop_front()?;
        self.give_back(run.key_permits.take_if(|permits| permits.until < now));
        Some(run)
    }

    pub fn push_permitted_front(&mut self, run: Candidate) {
        self.permitted.push_front(run);
    }

    pub fn permitted(&self) -> usize {
        self.permitted.len()
    }

    pub fn give_back(&mut self, permits: Option<Box<KeyPermits>>) {
        permits.into_iter().flat_map(|permits| permits.names).for_each(|name| self.give_back_one(&name));
    }

    fn give_back_one(&mut self, name: &str) {
        if let Some(usage) = self.in_use.get_mut(name) {
            (usage.permits, usage.has_changed, self.has_changes) = (usage.permits - 1, true, true);
        }
    }

    pub fn retain(&mut self, stays: impl Fn(&Candidate) -> bool) {
        let mut gone: Vec<_> = self.early.extract_if(.., |(run, _)| !stays(run)).map(|(run, _)| run).collect();
        gone.extend(self.queued.extract_if(.., |run| !stays(run)));
        for run in std::mem::take(&mut self.permitted) {
            if stays(&run) { self.permitted.push_back(run) } else { gone.push(run) }
        }
        gone.into_iter().for_each(|run| self.give_back(run.key_permits));
    }

    /// The asks of the next call. [`Self::granted`] or [`Self::failed`] must follow, unless there are none.
    pub fn asks(
        &mut self,
        table: &Table,
        round_trip: Duration,
        lease: Duration,
        now: Instant,
    ) -> BTreeMap<Arc<str>, Ask> {
        let due: Vec<_> = self.early.extract_if(.., |(_, at)| *at <= now).map(|(run, _)| run).collect();
        for run in due.into_iter().chain(std::mem::take(&mut self.queued)) {
            let needs_rate = self.needs_rate(&run, table);
            if self.has_limit(&run, table, |kind| kind.is_rate() == needs_rate) {
                self.in_flight.push(run);
            } else {
                // The messages that needed permits have left the run, so admission looks at it anew.
                self.give_back(run.key_permits);
                self.permitted.push_back(Candidate { key_permits: None, ..run });
            }
        }
        let mut asks = BTreeMap::new();
        let renews = self.renew_at <= now;
        if renews {
            self.renew_at = now + lease / RENEWALS_PER_LEASE;
        }
        let holding =
            |max, permits| Ask::Concurrency(ConcurrencyAsk { max, keeps: permits, want: permits, waits: false });
        if std::mem::take(&mut self.has_changes) || renews {
            self.in_use.retain(|name, usage| {
                if std::mem::take(&mut usage.has_changed) || renews {
                    asks.insert(name.clone(), holding(usage.max, usage.permits));
                }
                usage.permits > 0
            });
        }
        for run in &self.in_flight {
            let needs_rate = self.needs_rate(run, table);
            let covering = run.entries.iter().flat_map(|id| Self::covering(&self.limits, table, *id));
            for (limit, name) in covering.filter(|(limit, _)| limit.kind.is_rate() == needs_rate) {
                let first = match limit.kind {
                    Kind::Rate(rate) => Ask::Rate(RateAsk {
                        spacing: rate.spacing(),
                        want: 0,
                        behind: rate.catch_up(),
                        ahead: Duration::ZERO,
                        gap: rate.gap(rate.catch_up(), round_trip),
                    }),
                    Kind::Concurrency(max) => holding(max, self.in_use.get(&name).map_or(0, |usage| usage.permits)),
                };
                let (Ask::Rate(RateAsk { want, .. }) | Ask::Concurrency(ConcurrencyAsk { want, .. })) =
                    asks.entry(name).or_insert(first);
                *want += 1;
            }
        }
        asks
    }

    /// Hands the grants out to the runs that were asked for, oldest first. `round_trip` is what [`Self::asks`] was given.
    pub fn granted(
        &mut self,
        grants: &BTreeMap<Arc<str>, Grant>,
        table: &Table,
        round_trip: Duration,
        lease: Duration,
        sent_at: Instant,
    ) -> Vec<Denied> {
        let mut reply = Reply { grants, remainders: BTreeMap::new(), round_trip, lease, sent_at, denied: Vec::new() };
        for run in std::mem::take(&mut self.in_flight) {
            self.hand_out(run, &mut reply, table);
        }
        // Whatever was granted and not handed out goes back with the next call.
        for (name, grant) in grants {
            match self.in_use.get_mut(name) {
                Some(usage) if grant.permits > usage.permits => (usage.has_changed, self.has_changes) = (true, true),
                Some(usage) if usage.permits == 0 && !usage.has_changed => _ = self.in_use.remove(name),
                _ => {}
            }
        }
        reply.denied
    }

    fn hand_out(&mut self, mut run: Candidate, reply: &mut Reply<'_>, table: &Table) {
        let (is_rate, is_single) = (self.needs_rate(&run, table), run.entries.len() == 1);
        let names = run.key_permits.take().map_or_else(Vec::new, |permits| permits.names);
        let mut permits = KeyPermits { until: reply.sent_at + reply.lease / RENEWALS_PER_LEASE, names };
        let (mut asks_again_in, mut unused) = (None, Vec::new());
        run.entries.retain(|id| {
            let (asked, others): (Vec<_>, Vec<_>) =
                Self::covering(&self.limits, table, *id).partition(|(limit, _)| limit.kind.is_rate() == is_rate);
            for (limit, name) in &asked {
                let remainder = reply.remainder(limit.kind, name, &mut self.in_use);
                if remainder.permits > 0 {
                    continue;
                }
                let key_wait = remainder.wait;
                let own_wait = key_wait.saturating_add(remainder.spacing.saturating_mul(remainder.denied));
                remainder.denied += 1;
                // Asking again before every rate has a permit would waste those of one while another is denied, for ever.
                let other_limits = asked.iter().filter(|(_, other)| other != name);
                let wait = other_limits
                    .map(|(limit, other)| reply.remainder(limit.kind, other, &mut self.in_use).refill)
                    .fold(own_wait, Duration::max);
                if is_single && is_rate && wait <= LONGEST_LOCAL_WAIT {
                    asks_again_in = Some(wait);
                    return true;
                }
                let is_whole_key = limit.route.is_none() && wait == own_wait;
                reply.denied.push(Denied { entry: *id, key_wait, wait, is_whole_key });
                for (_, name) in others {
                    let index = permits.names.iter().position(|held| *held == name);
                    unused.extend(index.map(|index| permits.names.swap_remove(index)));
                }
                return false;
            }
            for (limit, name) in asked {
                let remainder = reply.remainder(limit.kind, &name, &mut self.in_use);
                remainder.permits -= 1;
                permits.until = permits.until.min(remainder.until);
                if let Some(usage) = self.in_use.get_mut(&name) {
                    usage.permits += 1;
                    permits.names.push(name);
                }
            }
            true
        });
        unused.iter().for_each(|name| self.give_back_one(name));
        run.key_permits = Some(Box::new(permits));
        if run.entries.is_empty() {
            self.give_back(run.key_permits);
        } else if let Some(wait) = asks_again_in {
            // Counted from the call's start, so that the next call reaches the store on time.
            self.early.push((run, reply.sent_at + wait));
        } else if !is_rate && self.has_limit(&run, table, Kind::is_rate) {
            self.queued.push(run);
        } else {
            self.permitted.push_back(run);
        }
    }

    /// The call has failed, so each message that it asked for is denied.
    pub fn failed(&mut self, now: Instant) -> Vec<Denied> {
        self.renew_at = now;
        let mut denied = Vec::new();
        for run in std::mem::take(&mut self.in_flight) {
            self.give_back(run.key_permits);
            let (key_wait, wait) = (WAIT_FOR_STORE, WAIT_FOR_STORE);
            denied.extend(run.entries.into_iter().map(|entry| Denied { entry, key_wait, wait, is_whole_key: false }));
        }
        denied
    }

    /// Gives back every permit that is not in use, including any that the `unanswered` asks may have left in the store.
    pub fn last_asks<'a>(&self, unanswered: impl Iterator<Item = &'a (Arc<str>, Ask)>) -> BTreeMap<Arc<str>, Ask> {
        let keeping = |max, keeps| Ask::Concurrency(ConcurrencyAsk { max, keeps, want: 0, waits: false });
        let unused = unanswered.filter_map(|(name, ask)| match ask {
            Ask::Concurrency(ask) => Some((name.clone(), keeping(ask.max, 0))),
            Ask::Rate(_) => None,
        });
        let mut asks: BTreeMap<_, _> = unused.collect();
        asks.extend(self.in_use.iter().map(|(name, usage)| (name.clone(), keeping(usage.max, usage.permits))));
        asks
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let to_renew = (!self.in_use.is_empty()).then_some(self.renew_at);
        self.early.iter().map(|(_, at)| *at).chain(to_renew).filter(|at| *at > now).min()
    }
}
