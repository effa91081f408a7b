//! The fleet: every live server on this server's stores.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::Method;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::openapi::{Api, Operation};
use super::scopes::Caller;
use crate::fleet::{Disagreement, Heartbeat, Span};
use crate::server::Server;
use crate::workers::WorkerView;

const STORE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, JsonSchema)]
struct FleetView {
    servers: Vec<ServerView>,
    /// The settings in which the servers of one group differ.
    disagreements: Vec<GroupDisagreement>,
    /// The queues whose other servers cannot be seen.
    local_queues: Vec<LocalQueue>,
}

#[derive(Serialize, JsonSchema)]
struct ServerView {
    /// It is new at each start.
    id: String,
    /// Its host's name and its port.
    name: String,
    version: String,
    started_at: String,
    /// The time of its last heartbeat.
    seen_at: String,
    draining: bool,
    /// Of the answering server's queues, those that it consumes.
    queues: Vec<Load>,
}

#[derive(Serialize, JsonSchema)]
struct Load {
    name: String,
    group: String,
    concurrency: usize,
    running: usize,
    /// Over the last 10 seconds.
    handled_per_second: f32,
    failed_per_second: f32,
    workers: Vec<WorkerView>,
}

#[derive(Serialize, JsonSchema)]
struct GroupDisagreement {
    queue: String,
    group: String,
    #[serde(flatten)]
    disagreement: Disagreement,
}

#[derive(Serialize, JsonSchema)]
struct LocalQueue {
    queue: String,
    reason: String,
}

pub(super) fn routes(api: Api) -> Api {
    let operation = Operation::new("listServers", "Every live server on the store, with its load and its workers");
    api.add(Method::GET, "/v1/servers", list, operation.gives::<FleetView>(200))
}

impl ServerView {
    fn of(Heartbeat { server, at, is_draining, .. }: &Heartbeat) -> Self {
        Self {
            id: format!("{:016x}", server.id),
            name: server.name.clone(),
            version: server.version.clone(),
            started_at: server.started_at.text(),
            seen_at: at.text(),
            draining: *is_draining,
            queues: Vec::new(),
        }
    }
}

async fn list(State(server): State<Arc<Server>>, caller: Caller) -> Json<FleetView> {
    let snapshot = server.fleet().read(Span::last_minutes(0), STORE_TIMEOUT).await;
    let mut servers: IndexMap<_, _> =
        snapshot.servers().into_iter().map(|it| (it.server.id, ServerView::of(it))).collect();
    let (mut disagreements, mut local_queues) = (Vec::new(), Vec::new());
    for (name, queue) in caller.readable_queues() {
        let group = snapshot.group(&name);
        for (heartbeat, consumer) in &group.consumers {
            servers[&heartbeat.server.id].queues.push(Load {
                name: name.clone(),
                group: queue.group().to_owned(),
                concurrency: consumer.concurrency,
                running: consumer.running,
                handled_per_second: consumer.handled_per_second,
                failed_per_second: consumer.failed_per_second,
                workers: consumer.workers.clone(),
            });
        }
        let of_group =
            |disagreement| GroupDisagreement { queue: name.clone(), group: queue.group().to_owned(), disagreement };
        disagreements.extend(group.disagreements().into_iter().map(of_group));
        if !group.is_whole() {
            let no_store = "it has no shared store; set `store` to the URL of SQLite, Redis or PostgreSQL";
            let reason = group.store_error().map_or(no_store.to_owned(), ToString::to_string);
            local_queues.push(LocalQueue { queue: name, reason });
        }
    }
    Json(FleetView { servers: servers.into_values().collect(), disagreements, local_queues })
}
