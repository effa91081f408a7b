//! Where workers connect, and the list of those that have.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::connections::Upgrade;
use super::openapi::{Api, Operation};
use super::problem::Problem;
use super::request::NamedQueue;
use super::scopes::Caller;
use crate::server::Server;
use crate::settings::Scope;
use crate::tokens::Reach;
use crate::workers::{MAX_WORKERS, PROTOCOL_VERSION, WorkerView, serve_worker};

#[derive(Serialize, JsonSchema)]
struct WorkerList {
    workers: Vec<WorkerView>,
}

pub(super) fn routes(api: Api) -> Api {
    let connect_operation = Operation::new("connectWorker", "Opens a worker's WebSocket")
        .query("queue", json!({ "type": "string" }), "The queue whose `worker: true` routes it handles; required")
        .query("version", json!({ "type": "string" }), "The protocol's version, which is 1; required")
        .reply(101, json!({}))
        .fails(&[400, 404]);
    let list_operation = Operation::new("listWorkers", "The queue's workers that are connected to this server");
    api.add(Method::GET, "/v1/workers", connect, connect_operation).add(
        Method::GET,
        "/v1/queues/{queue}/workers",
        list,
        list_operation.gives::<WorkerList>(200),
    )
}

/// The one queue that a connection takes work from. Nothing that the worker sends later can name another.
struct WorkerQueue(String);

impl FromRequestParts<Arc<Server>> for WorkerQueue {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Parameters {
            queue: Option<String>,
            version: Option<String>,
        }
        let Query(Parameters { queue, version }) =
            Query::try_from_uri(&parts.uri).map_err(|rejection| Problem::malformed(rejection.body_text()))?;
        let name = queue.ok_or_else(|| Problem::unprocessable("name the queue, as in `?queue=jobs&version=1`"))?;
        let allowed = Caller::of(&parts.headers, server).check(Scope::Work, Reach::Queue(&name));
        allowed.map_err(|lack| Problem::new(StatusCode::FORBIDDEN, lack))?;
        if !server.queues().contains_key(&name) {
            let detail = format!("the settings have no queue {name:?}; add it under `queues`");
            return Err(Problem::new(StatusCode::NOT_FOUND, detail));
        }
        if version.as_deref() != Some(PROTOCOL_VERSION) {
            return Err(Problem::unprocessable(format!(
                "this server speaks version {PROTOCOL_VERSION} of the worker protocol; send that as `version`, or upgrade the server"
            )));
        }
        Ok(Self(name))
    }
}

async fn connect(
    State(server): State<Arc<Server>>,
    WorkerQueue(name): WorkerQueue,
    caller: Caller,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let accept = accept_key(&headers).ok_or_else(|| {
        Problem::unprocessable(
            "this route is a WebSocket; if a proxy is in front of the server, have it pass upgrades on",
        )
    })?;
    let unavailable = |detail: &str| Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail);
    if server.stopping.is_cancelled() {
        return Err(unavailable("the server is stopping; try another, or try again"));
    }
    let (workers, is_changing) = {
        let reloadable = server.reloadable.read();
        (reloadable.workers.clone(), reloadable.changing.contains(&name) || reloadable.unstarted.contains(&name))
    };
    if is_changing {
        return Err(unavailable("the queue's settings are being reloaded; try again"));
    }
    let pool = workers.pool(&name);
    if !pool.has_routes() {
        return Err(Problem::unprocessable(format!("queue {name:?} has no route with `worker: true`; add one")));
    }
    let place = workers.reserve().ok_or_else(|| {
        unavailable(&format!("the server has its limit of {MAX_WORKERS} workers; use another server, or fewer workers"))
    })?;
    let draining = server.stopping.clone();
    let upgrade = Upgrade::new(move |stream, closing| {
        Box::pin(async move {
            let check_access = move || caller.check(Scope::Work, Reach::Queue(&name));
            serve_worker(stream, &pool, &check_access, &draining, &closing).await;
            drop(place);
        })
    });
    let switch = [(header::CONNECTION, "upgrade"), (header::UPGRADE, "websocket")];
    let accept = [(header::SEC_WEBSOCKET_ACCEPT, accept)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, switch, accept, axum::Extension(upgrade)).into_response())
}

/// `None` unless the request is a WebSocket's handshake.
fn accept_key(headers: &HeaderMap) -> Option<String> {
    let is =
        |name, value: &str| headers.get(name).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(value.as_bytes()));
    let key = headers.get(header::SEC_WEBSOCKET_KEY)?;
    (is(header::UPGRADE, "websocket") && is(header::SEC_WEBSOCKET_VERSION, "13"))
        .then(|| derive_accept_key(key.as_bytes()))
}

async fn list(State(server): State<Arc<Server>>, NamedQueue { name, .. }: NamedQueue) -> Json<WorkerList> {
    let pool = server.workers().pool(&name);
    Json(WorkerList { workers: pool.workers() })
}
