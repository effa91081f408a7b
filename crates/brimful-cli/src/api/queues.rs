use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{Method, StatusCode};
use brimful::{Queue, Subscription};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::openapi::{Api, Operation};
use super::problem::Problem;
use super::request::NamedQueue;
use super::scopes::Caller;
use crate::server::Server;
use crate::views::{Depths, seconds};

/// A silent store must not hold up the depths.
const UNROUTED_TIMEOUT: Duration = Duration::from_secs(2);

/// What a broker or a store cannot tell is null.
#[derive(Serialize, JsonSchema)]
struct QueueView {
    #[serde(flatten)]
    depths: Depths,
    paused: Option<bool>,
    /// The types whose messages wait for a server that has a route for them.
    unrouted: BTreeSet<String>,
    /// This process's own work; null if it only publishes to the queue.
    consumer: Option<ConsumerView>,
}

#[derive(Serialize, JsonSchema)]
struct ConsumerView {
    active: bool,
    /// Why the last call to the broker, or to the store for `limits`, failed.
    error: Option<String>,
    concurrency: usize,
    running: usize,
    /// Whether a limit keeps every route's next message from starting.
    at_limit: bool,
    waiting: usize,
    acknowledged: u64,
    retried: u64,
    dead: u64,
    routes: Vec<RouteView>,
    longest_running: Vec<RunView>,
}

#[derive(Serialize, JsonSchema)]
struct RouteView {
    r#type: String,
    running: usize,
    /// Whether a limit of the route's own holds messages back.
    at_limit: bool,
    /// Null while the breaker is closed.
    unavailable: Option<OutageView>,
}

#[derive(Serialize, JsonSchema)]
struct OutageView {
    seconds: f64,
    reason: String,
}

#[derive(Serialize, JsonSchema)]
struct RunView {
    id: String,
    r#type: Option<String>,
    key: Option<String>,
    attempt: u32,
    seconds: f64,
}

#[derive(Serialize, JsonSchema)]
struct Scope {
    /// `store` for every server on it, or `process`.
    scope: &'static str,
}

pub(super) fn routes(api: Api) -> Api {
    let control = |id, summary| Operation::new(id, summary).gives::<Scope>(200).fails(&[409]);
    api.add(
        Method::GET,
        "/v1/queues",
        list_queues,
        Operation::new("listQueues", "Every queue").gives::<Vec<QueueView>>(200).fails(&[404]),
    )
    .add(Method::GET, "/v1/queues/{queue}", get_queue, Operation::new("getQueue", "One queue").gives::<QueueView>(200))
    .add(Method::POST, "/v1/queues/{queue}/pause", pause, control("pause", "Stops fetching"))
    .add(Method::POST, "/v1/queues/{queue}/resume", resume, control("resume", "Ends a pause"))
}

impl ConsumerView {
    fn of(subscription: &Subscription) -> Self {
        let brimful::Counts { running, waiting, acknowledged, retried, dead, .. } = subscription.counts();
        let activity = subscription.activity();
        let routes = activity.routes.into_iter().map(|route| RouteView {
            r#type: route.name,
            running: route.running,
            at_limit: route.is_at_limit,
            unavailable: route
                .outage
                .map(|outage| OutageView { seconds: seconds(outage.duration), reason: outage.reason }),
        });
        let runs = activity.longest_runs.into_iter().map(|run| RunView {
            id: run.message.id().to_owned(),
            r#type: run.message.message_type().map(Into::into),
            key: run.message.key().map(Into::into),
            attempt: run.message.attempt(),
            seconds: seconds(run.duration),
        });
        Self {
            active: subscription.is_active(),
            error: {
                let health = subscription.health();
                health.error.map(|error| error.to_string()).or(health.warning)
            },
            concurrency: activity.concurrency,
            running,
            at_limit: activity.is_at_limit,
            waiting,
            acknowledged,
            retried,
            dead,
            routes: routes.collect(),
            longest_running: runs.collect(),
        }
    }
}

/// `None` if this server does not consume the queue and the store does not answer.
pub(super) async fn is_paused(queue: &Queue, subscription: Option<&Subscription>) -> Option<bool> {
    match subscription {
        None if queue.has_shared_store() => queue.is_paused().await.ok(),
        _ => Some(subscription.is_some_and(Subscription::is_paused)),
    }
}

/// The types that this server lately deferred for want of a route.
fn unrouted_here(subscription: Option<&Subscription>) -> BTreeSet<String> {
    subscription.into_iter().flat_map(|subscription| subscription.activity().unrouted).collect()
}

/// The queue's view, and the error that left it without depths.
async fn view(server: &Server, name: &str, queue: &Queue) -> (QueueView, Option<brimful::Error>) {
    let subscription = server.subscription(name);
    let subscription = subscription.as_deref();
    let (consumer, mut unrouted) = (subscription.map(ConsumerView::of), unrouted_here(subscription));
    let (stats, paused, elsewhere) =
        tokio::join!(queue.stats(), is_paused(queue, subscription), timeout(UNROUTED_TIMEOUT, queue.unrouted_types()));
    unrouted.extend(elsewhere.into_iter().flatten().flatten());
    let error = stats.as_ref().err().cloned();
    (QueueView { depths: Depths::of(name, queue, stats), paused, unrouted, consumer }, error)
}

/// It fails only if no broker answers.
async fn list_queues(State(server): State<Arc<Server>>, caller: Caller) -> Result<Json<Vec<QueueView>>, Problem> {
    let queues = server.queues();
    let readable = queues.iter().filter(|(name, _)| caller.may_read(name));
    let views: Vec<_> = readable.map(|(name, queue)| view(&server, name, queue)).collect();
    let views = join_all(views).await;
    match views.first() {
        Some((_, Some(error))) if views.iter().all(|(_, error)| error.is_some()) => Err(error.clone().into()),
        _ => Ok(Json(views.into_iter().map(|(view, _)| view).collect())),
    }
}

async fn get_queue(
    State(server): State<Arc<Server>>,
    NamedQueue { name, queue }: NamedQueue,
) -> Result<Json<QueueView>, Problem> {
    let (view, error) = view(&server, &name, &queue).await;
    error.map_or(Ok(Json(view)), |error| Err(error.into()))
}

async fn pause(State(server): State<Arc<Server>>, named: NamedQueue) -> Result<Json<Scope>, Problem> {
    if !named.queue.has_shared_store() {
        return in_process(&server, &named.name, true);
    }
    named.queue.pause().await?;
    Ok(Json(Scope { scope: "store" }))
}

async fn resume(State(server): State<Arc<Server>>, named: NamedQueue) -> Result<Json<Scope>, Problem> {
    // A queue that was paused in this process may since have gained a store, by a reload.
    let in_process = in_process(&server, &named.name, false);
    if !named.queue.has_shared_store() {
        return in_process;
    }
    named.queue.resume().await?;
    Ok(Json(Scope { scope: "store" }))
}

fn in_process(server: &Server, name: &str, is_paused: bool) -> Result<Json<Scope>, Problem> {
    if !server.reloadable.write().set_paused(name, is_paused) {
        let detail = format!("this server has no routes for {name:?}, and shares no store; ask one that consumes it");
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    Ok(Json(Scope { scope: "process" }))
}
