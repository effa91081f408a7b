//! The dashboard's one page, and what only it asks for. These routes are not part of the API.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::extract::State;
use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use brimful::__private::claims_of;
use brimful::Queue;
use futures_util::future::join_all;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::push::{Id, Store};
use super::queues::{ConsumerView, QueueView, is_paused};
use super::{Node, Problem};
use crate::views::Depths;
use crate::watch::{Point, STEP};

/// One silent broker must not hold the whole page up.
const PATIENCE: Duration = Duration::from_secs(1);

macro_rules! sources {
    ($($file:literal),*) => { concat!($(include_str!(concat!("../../dashboard/src/", $file))),*) };
}

const SCRIPT: &str =
    sources!("dom.js", "format.js", "api.js", "charts.js", "queues.js", "dead.js", "push.js", "once.js", "app.js");
const STYLE: &str = sources!("style.css");

pub(super) fn routes() -> Router<Arc<Node>> {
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
    queues: Vec<Watched>,
    once: Vec<String>,
    push_workers: Option<usize>,
    step_seconds: u64,
    is_draining: bool,
}

#[derive(Serialize)]
struct Watched {
    #[serde(flatten)]
    view: QueueView,
    broker: &'static str,
    /// Why there are no depths.
    error: Option<String>,
    history: Vec<Point>,
}

async fn watched(node: &Node, name: &str, queue: &Queue) -> Watched {
    let subscription = node.subscription(name);
    let (stats, paused) =
        tokio::join!(node.watch.depths(name, queue, PATIENCE), timeout(PATIENCE, is_paused(queue, subscription)));
    let error = stats.as_ref().err().map(ToString::to_string);
    let (depths, consumer) = (Depths::of(name, queue, stats.unwrap_or_default()), subscription.map(ConsumerView::of));
    let view = QueueView { depths, paused: paused.ok().flatten(), consumer };
    Watched { view, broker: claims_of(queue).name, error, history: node.watch.history(name) }
}

async fn overview(State(node): State<Arc<Node>>) -> Json<Overview> {
    let queues: Vec<_> = node.watched_queues().map(|(name, queue)| watched(&node, name, queue)).collect();
    Json(Overview {
        queues: join_all(queues).await,
        once: node.creators.keys().cloned().collect(),
        push_workers: node.push.as_ref().map(|push| push.sending.workers()),
        step_seconds: STEP.as_secs(),
        is_draining: node.stopping.is_cancelled(),
    })
}

async fn causes(Store(store): Store, Id(id): Id) -> Result<Json<Vec<(String, u64)>>, Problem> {
    Ok(Json(store.causes(&id).await?.into_iter().map(|cause| (cause.code, cause.recipients)).collect()))
}
