//! The fleet: every server that shares a store.
//!
//! Each server writes reports to the stores of its queues: a heartbeat, with what its consumers are doing, and a history
//! for each minute. Any server, and `brimful status`, reads them all and adds them up. A server keeps its own reports in
//! memory too, so without a shared store it still shows its own figures.

mod backlogs;
mod group;
mod history;
mod observer;
mod reporter;
mod reports;
mod settings;
mod store;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use indexmap::IndexMap;

pub use self::group::Group;
pub use self::history::{History, Series, Span};
pub use self::reporter::Reporter;
pub use self::reports::{Heartbeat, RouteReport, Time};
pub use self::settings::Disagreement;
use self::store::{FleetStore, Reports};
use crate::brokers::Brokers;
use crate::error::describe;
use crate::settings::Settings;

/// The name of the push sender's queue.
pub const PUSH_QUEUE: &str = "(push)";

/// Where the reports about each queue are kept.
#[derive(Default)]
pub struct Fleet {
    /// By URL.
    stores: IndexMap<String, Arc<FleetStore>>,
    /// By the queue's name in the settings.
    placements: HashMap<String, Placement>,
}

#[derive(Default)]
struct Placement {
    /// Its place in `stores`.
    store: usize,
    /// Names the queue's group in the store, whatever each server's settings call the queue.
    id: String,
    /// The settings that servers compare.
    settings: BTreeMap<String, String>,
    worker_routes: Vec<String>,
    has_limits: bool,
}

/// What the stores held at one moment.
pub struct Snapshot {
    fleet: Arc<Fleet>,
    /// For each store.
    reports: Vec<Reports>,
}

impl Fleet {
    /// For these queues and for push. A store that `before` has too keeps what it holds in memory.
    pub async fn new(
        settings: &Settings,
        brokers: &mut Brokers<'_>,
        queues: impl IntoIterator<Item = &String>,
        before: &Self,
    ) -> Self {
        let mut fleet = Self::default();
        let mut place_of = async |brokers: &mut Brokers<'_>, url: &crate::settings::Located<String>| {
            if let Some(place) = fleet.stores.get_index_of(&url.value) {
                return place;
            }
            let store = match before.stores.get(&url.value) {
                Some(store) => store.clone(),
                None => {
                    let broker = brokers.broker(url).await;
                    Arc::new(FleetStore::new(broker.map_err(|error| brimful::Error::unavailable(describe(&error)))))
                }
            };
            fleet.stores.insert_full(url.value.clone(), store).0
        };
        let mut placements = HashMap::new();
        for name in queues {
            let queue = settings.queue(name);
            let url = brokers.store_url_of(name).await.unwrap_or_else(|_| queue.broker.clone());
            let name_in_store = if url.value == queue.broker.value { &queue.name } else { name };
            let to_workers = queue.routes.iter().filter(|(_, route)| route.goes_to_workers);
            let placement = Placement {
                store: place_of(brokers, &url).await,
                id: format!("{name_in_store}\t{}", queue.group),
                settings: settings::compared(&queue),
                worker_routes: to_workers.map(|(name, _)| name.clone()).collect(),
                has_limits: queue.has_limits(),
            };
            placements.insert(name.clone(), placement);
        }
        if settings.push.is_some() || !settings.once.is_empty() {
            let store = place_of(brokers, settings.store_url()).await;
            let placement = Placement { store, id: PUSH_QUEUE.to_owned(), ..Placement::default() };
            placements.entry(PUSH_QUEUE.to_owned()).or_insert(placement);
        }
        if fleet.stores.is_empty() {
            fleet.stores.insert(String::new(), Arc::default());
        }
        Self { placements, ..fleet }
    }

    /// Whether this server's last heartbeat to the queue's store failed.
    pub fn has_write_error(&self, name: &str) -> bool {
        self.placements.get(name).is_some_and(|it| self.stores[it.store].has_write_error())
    }

    /// Reads the heartbeats, and the history of `span`. A store that takes longer than `timeout` is left out.
    pub async fn read(self: Arc<Self>, span: Span, timeout: Duration) -> Snapshot {
        let reports = join_all(self.stores.values().map(|store| store.read(span, timeout))).await;
        Snapshot { fleet: self, reports }
    }
}

impl Snapshot {
    /// The group of the queue that has this name in the settings.
    pub fn group(&self, name: &str) -> Group<'_> {
        static NO_REPORTS: Reports = Reports::NONE;
        // A queue that a reload is removing has no placement.
        let placement = self.fleet.placements.get(name);
        placement
            .map_or(Group::new("", &NO_REPORTS, false), |it| Group::new(&it.id, &self.reports[it.store], it.has_limits))
    }

    /// One heartbeat of each live server, the longest running first.
    pub fn servers(&self) -> Vec<&Heartbeat> {
        let mut all: Vec<_> = self.reports.iter().flat_map(|it| &it.heartbeats).map(Arc::as_ref).collect();
        all.sort_by_key(|heartbeat| (heartbeat.server.started_at, heartbeat.server.id));
        all.dedup_by_key(|heartbeat| heartbeat.server.id);
        all
    }
}
