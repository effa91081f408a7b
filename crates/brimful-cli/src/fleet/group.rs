//! One queue's group, as all its servers report it.

use indexmap::IndexMap;

use super::history::{History, Span};
use super::reports::{ConsumerReport, Heartbeat, RouteReport};
use super::store::Reports;

pub struct Group<'a> {
    id: &'a str,
    reports: &'a Reports,
    /// Each live server that consumes it.
    pub consumers: Vec<(&'a Heartbeat, &'a ConsumerReport)>,
    /// Whether this process's settings give it `limits`.
    pub has_limits: bool,
}

impl<'a> Group<'a> {
    pub(super) fn new(id: &'a str, reports: &'a Reports, has_limits: bool) -> Self {
        let consumers = reports.heartbeats.iter().filter_map(|it| Some((&**it, it.consumers.get(id)?)));
        let mut consumers: Vec<_> = consumers.collect();
        consumers.sort_by_key(|(heartbeat, _)| (heartbeat.server.started_at, heartbeat.server.id));
        Self { id, reports, consumers, has_limits }
    }

    /// Whether its figures are those of every server on its store, and not this server's alone.
    pub fn is_whole(&self) -> bool {
        self.reports.is_shared && self.reports.error.is_none()
    }

    /// Why a shared store does not give the other servers' figures.
    pub fn store_error(&self) -> Option<&'a brimful::Error> {
        self.reports.error.as_ref()
    }

    pub fn sum<T: std::iter::Sum>(&self, figure: impl Fn(&ConsumerReport) -> T) -> T {
        self.consumers.iter().map(|(_, consumer)| figure(consumer)).sum()
    }

    pub fn handled_per_second(&self) -> f32 {
        // A sum of no floats is -0, which adding 0 turns into 0.
        self.sum(|consumer| consumer.handled_per_second) + 0.0
    }

    pub fn failed_per_second(&self) -> f32 {
        self.sum(|consumer| consumer.failed_per_second) + 0.0
    }

    /// How long `ready` messages would take at the present rate, if no more came.
    pub fn drain_seconds(&self, ready: Option<u64>) -> Option<f64> {
        let rate = Some(f64::from(self.handled_per_second())).filter(|rate| *rate > 0.0)?;
        ready.filter(|ready| *ready > 0).map(|ready| ready as f64 / rate)
    }

    /// Each route's reports, from the servers that have it.
    pub fn routes(&self) -> IndexMap<&'a str, Vec<&'a RouteReport>> {
        let mut routes = IndexMap::<_, Vec<_>>::new();
        for route in self.consumers.iter().flat_map(|(_, consumer)| &consumer.routes) {
            routes.entry(route.name.as_str()).or_default().push(route);
        }
        routes
    }

    pub fn history(&self, span: Span) -> History {
        History::of(self.id, &self.reports.minutes, span)
    }
}
