//! The dashboard's page, and the data routes that only the page uses. These routes are not part of the API.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::extract::State;
use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use brimful::Queue;
use futures_util::future::join_all;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::problem::Problem;
use super::push::{Id, Store, of_notification};
use super::queues::{ConsumerView, QueueView, is_paused, unrouted_here};
use super::scopes::Caller;
use crate::monitor::{SAMPLE_INTERVAL, Sample};
use crate::server::Server;
use crate::settings::Scope;
use crate::tokens::Reach;
use crate::views::Depths;

/// Short, so that one unresponsive broker does not delay the whole page.
const BROKER_TIMEOUT: Duration = Duration::from_secs(1);

macro_rules! sources {
    ($($file:literal),*) => { concat!($(include_str!(concat!("../../dashboard/src/", $file))),*) };
}

const SCRIPT: &str =
    sources!("dom.js", "format.js", "api.js", "charts.js", "queues.js", "dead.js", "push.js", "once.js", "app.js");
const STYLE: &str = sources!("style.css");

pub(super) fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/", get(page))
        .route("/dashboard/overview", get(overview))
        .route("/dashboard/causes/{id}", get(causes))
}

/// Everything is in the page itself, so that nothing else need be served without the token.
pub(super) async fn page() -> Response {
    static PAGE: LazyLock<[String; 2]> = LazyLock::new(|| {
        let [script, style] = [SCRIPT, STYLE].map(|source| BASE64.encode(Sha256::digest(source)));
        let policy = format!(
            "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; connect-src 'self'; img-src data:; \
             base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
        );
        [policy, sources!("index.html").replace("/* style */", STYLE).replace("/* script */", SCRIPT)]
    });
    ([(header::CONTENT_SECURITY_POLICY, PAGE[0].as_str())], Html(PAGE[1].as_str())).into_response()
}

#[derive(Serialize)]
struct Overview {
    queues: Vec<QueueOverview>,
    once: Vec<String>,
    push_workers: Option<usize>,
    step_seconds: u64,
    is_draining: bool,
}

#[derive(Serialize)]
struct QueueOverview {
    #[serde(flatten)]
    view: QueueView,
    broker: &'static str,
    history: Vec<Sample>,
}

async fn queue_overview(server: &Server, name: &str, queue: &Queue) -> QueueOverview {
    let subscription = server.subscription(name);
    let subscription = subscription.as_deref();
    let (stats, paused) = tokio::join!(
        server.depths(name, queue, BROKER_TIMEOUT),
        timeout(BROKER_TIMEOUT, is_paused(queue, subscription))
    );
    let (depths, consumer) = (Depths::of(name, queue, stats), subscription.map(ConsumerView::of));
    let view = QueueView { depths, paused: paused.ok().flatten(), unrouted: unrouted_here(subscription), consumer };
    QueueOverview { view, broker: queue.capabilities().name, history: server.monitor.history(name) }
}

async fn overview(State(server): State<Arc<Server>>, caller: Caller) -> Json<Overview> {
    let (mut monitored, sees_all) = (server.monitored_queues(), caller.check(Scope::Read, Reach::Everything).is_ok());
    monitored.retain(|(name, _)| sees_all || (caller.may_read(name) && server.queues().contains_key(name)));
    let queues: Vec<_> = monitored.iter().map(|(name, queue)| queue_overview(&server, name, queue)).collect();
    Json(Overview {
        queues: join_all(queues).await,
        once: server.creators().keys().filter(|_| sees_all).cloned().collect(),
        push_workers: server.push.as_ref().filter(|_| sees_all).map(|push| push.sending.workers()),
        step_seconds: SAMPLE_INTERVAL.as_secs(),
        is_draining: server.stopping.is_cancelled(),
    })
}

async fn causes(Store(store): Store, Id(id): Id) -> Result<Json<Vec<(String, u64)>>, Problem> {
    Ok(Json(
        store
            .causes(&id)
            .await
            .map_err(of_notification)?
            .into_iter()
            .map(|cause| (cause.code, cause.recipients))
            .collect(),
    ))
}
