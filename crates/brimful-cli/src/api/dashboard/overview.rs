//! Each queue's figures, findings and charts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use brimful::Queue;
use futures_util::future::join_all;
use serde::Serialize;
use tokio::time::timeout;

use crate::api::problem::Problem;
use crate::api::queues::is_paused;
use crate::api::request::path;
use crate::api::scopes::Caller;
use crate::findings::{self, Facts, Finding, MINUTES_EXAMINED, may_have_stuck_keys};
use crate::fleet::{Group, History, PUSH_QUEUE, Series, Span, Time};
use crate::keys::Keys;
use crate::schedules::overdue_ticks;
use crate::server::Server;
use crate::settings::Scope;
use crate::tokens::Reach;
use crate::views::{Depths, seconds};

/// Short, so that one unresponsive broker does not delay the whole page.
const TIMEOUT: Duration = Duration::from_secs(2);
const TREND_MINUTES: u64 = 5;
const CHART_MINUTES: u64 = 60;
const LONGEST_RUNS_SHOWN: usize = 10;

#[derive(Serialize)]
pub(super) struct Overview {
    now: String,
    server: String,
    is_draining: bool,
    servers: usize,
    findings: Vec<Finding>,
    queues: Vec<QueueSummary>,
    once: Vec<String>,
    has_schedules: bool,
    push_workers: Option<usize>,
    can: serde_json::Value,
}

#[derive(Serialize)]
struct QueueSummary {
    #[serde(flatten)]
    depths: Depths,
    depths_age_seconds: f64,
    broker: &'static str,
    is_push: bool,
    paused: Option<bool>,
    scope: &'static str,
    store_error: Option<String>,
    servers: usize,
    concurrency: usize,
    running: usize,
    workers: usize,
    handled_per_second: f32,
    failed_per_second: f32,
    drain_seconds: Option<f64>,
    /// Empty if it has been idle.
    trend: Vec<Option<f32>>,
    can: Permissions,
    has: Features,
}

#[derive(Serialize)]
struct Permissions {
    publish: bool,
    admin: bool,
}

#[derive(Serialize)]
struct Features {
    tracking: bool,
    causes: bool,
    corrections: bool,
    priorities: bool,
    metadata: bool,
    idempotency: bool,
}

#[derive(Serialize)]
pub(super) struct QueueDetail {
    #[serde(flatten)]
    summary: QueueSummary,
    findings: Vec<Finding>,
    routes: Vec<RouteView>,
    type_field: String,
    type_header: String,
    longest_running: Vec<RunView>,
}

#[derive(Serialize)]
struct RouteView {
    name: String,
    servers: usize,
    running: usize,
    at_limit: bool,
    /// Null unless it goes to workers.
    workers: Option<usize>,
}

#[derive(Serialize)]
struct RunView {
    server: String,
    id: String,
    r#type: Option<String>,
    key: Option<String>,
    attempt: u32,
    seconds: f64,
}

#[derive(Serialize)]
pub(super) struct Chart {
    scope: &'static str,
    #[serde(flatten)]
    series: Series,
}

/// What a queue's broker and store say of it.
struct Examined {
    depths: Depths,
    depths_age: Duration,
    paused: Option<bool>,
    is_store_down: bool,
    blocked_keys: Option<Arc<Keys>>,
    overdue: Vec<(String, Time)>,
}

impl Examined {
    async fn read(server: &Server, name: &str, queue: &Queue) -> Self {
        let (subscription, schedules) = (server.subscription(name), server.schedules());
        // Only while heartbeats fail is the store asked for something else, to tell an outage from a refusal.
        let ask_store = async {
            server.fleet().has_write_error(name) && !matches!(timeout(TIMEOUT, queue.is_paused()).await, Ok(Ok(_)))
        };
        let (reading, paused, is_store_down, overdue) = tokio::join!(
            server.depths(name, queue, TIMEOUT),
            timeout(TIMEOUT, is_paused(queue, subscription.as_deref())),
            ask_store,
            overdue_ticks(schedules.values(), name, TIMEOUT),
        );
        let depths = Depths::of(name, queue, reading.value);
        let read_keys = || {
            let queue = queue.clone();
            async move { Keys::blocked(&queue).await.map(Arc::new) }
        };
        let blocked_keys = match may_have_stuck_keys(&depths) {
            true => server.monitor.blocked_keys.get(name, read_keys, TIMEOUT / 2).await.value.ok(),
            false => None,
        };
        Self {
            depths,
            depths_age: reading.made_at.elapsed(),
            paused: paused.ok().flatten(),
            is_store_down,
            blocked_keys,
            overdue,
        }
    }

    fn summarize(self, queue: &Queue, group: &Group<'_>, span: Span, caller: &Caller) -> (QueueSummary, Vec<Finding>) {
        let Self { depths, depths_age, paused, is_store_down, blocked_keys, overdue } = self;
        let facts = Facts {
            depths: &depths,
            group,
            span,
            is_paused: paused == Some(true),
            is_store_down,
            unrouted: &BTreeSet::new(),
            blocked_keys: blocked_keys.as_deref(),
            overdue: &overdue,
            now: Time::now(),
        };
        let (findings, broker, is_push) = (facts.findings(), queue.capabilities(), depths.name == PUSH_QUEUE);
        let can = |scope| !is_push && caller.check(scope, Reach::Queue(&depths.name)).is_ok();
        let trend = group.history(Span::last_minutes(TREND_MINUTES)).handled_per_second();
        let summary = QueueSummary {
            depths_age_seconds: seconds(depths_age),
            broker: broker.name,
            is_push,
            paused,
            scope: scope(group.is_whole()),
            store_error: group.store_error().map(ToString::to_string),
            servers: group.consumers.len(),
            concurrency: group.sum(|it| it.concurrency),
            running: group.sum(|it| it.running),
            workers: group.sum(|it| it.workers.len()),
            handled_per_second: group.handled_per_second(),
            failed_per_second: group.failed_per_second(),
            drain_seconds: group.drain_seconds(depths.ready),
            trend: if trend.iter().any(|rate| *rate > Some(0.0)) { trend } else { Vec::new() },
            can: Permissions { publish: can(Scope::Publish), admin: can(Scope::Admin) },
            has: Features {
                tracking: broker.tracking,
                causes: !broker.samples_dead_letters,
                corrections: broker.corrects_dead_letters,
                priorities: broker.scheduling,
                metadata: broker.metadata,
                idempotency: queue.has_store(),
            },
            depths,
        };
        (summary, findings)
    }
}

fn scope(is_whole: bool) -> &'static str {
    if is_whole { "fleet" } else { "server" }
}

/// The queue that the path names, which may be the push sender's.
async fn named(caller: &Caller, parts: &mut Parts) -> Result<(String, Queue), Problem> {
    let name: String = path(parts).await?;
    let missing = || Problem::new(StatusCode::NOT_FOUND, format!("the settings have no queue {name:?}"));
    caller.readable_queues().into_iter().find(|(known, _)| *known == name).ok_or_else(missing)
}

pub(super) async fn all_queues(State(server): State<Arc<Server>>, caller: Caller) -> Json<Overview> {
    let (queues, span) = (caller.readable_queues(), Span::last_minutes(MINUTES_EXAMINED));
    let reads: Vec<_> = queues.iter().map(|(name, queue)| Examined::read(&server, name, queue)).collect();
    let (snapshot, examined) = tokio::join!(server.fleet().read(span, TIMEOUT), join_all(reads));
    let summarize =
        |((name, queue), it): (&(String, Queue), Examined)| it.summarize(queue, &snapshot.group(name), span, &caller);
    let (summaries, findings): (Vec<_>, Vec<_>) = queues.iter().zip(examined).map(summarize).unzip();
    let mut findings = findings.concat();
    findings::sort(&mut findings);
    let [reads_all, is_admin] = [Scope::Read, Scope::Admin].map(|scope| caller.check(scope, Reach::Everything).is_ok());
    Json(Overview {
        now: Time::now().text(),
        server: format!("{:016x}", server.id),
        is_draining: server.stopping.is_cancelled(),
        servers: snapshot.servers().len(),
        findings,
        queues: summaries,
        once: server.creators().keys().filter(|_| reads_all).cloned().collect(),
        has_schedules: server.schedules().values().any(|it| caller.may_read(&it.queue_name)),
        push_workers: server.push.as_ref().filter(|_| reads_all).map(|push| push.sending.workers()),
        can: serde_json::json!({ "read": reads_all, "admin": is_admin }),
    })
}

pub(super) async fn one_queue(
    State(server): State<Arc<Server>>,
    caller: Caller,
    mut parts: Parts,
) -> Result<Json<QueueDetail>, Problem> {
    let ((name, queue), span) = (named(&caller, &mut parts).await?, Span::last_minutes(MINUTES_EXAMINED));
    let (snapshot, examined) = tokio::join!(server.fleet().read(span, TIMEOUT), Examined::read(&server, &name, &queue));
    let group = snapshot.group(&name);
    let (summary, findings) = examined.summarize(&queue, &group, span, &caller);
    let routes = group.routes().into_iter().map(|(name, reports)| {
        let takes = |routes: &[String]| routes.iter().any(|route| route == name);
        let workers = group.sum(|it| it.workers.iter().filter(|worker| takes(&worker.routes)).count());
        RouteView {
            name: name.to_owned(),
            servers: reports.len(),
            running: reports.iter().map(|it| it.running).sum(),
            at_limit: reports.iter().any(|it| it.at_limit_since.is_some() && it.no_worker_since.is_none()),
            workers: reports.iter().any(|it| it.goes_to_workers).then_some(workers),
        }
    });
    let [type_field, type_header] =
        ["type_field", "type_header"].map(|key| group.setting(key).unwrap_or("type").to_owned());
    let routes = routes.collect();
    Ok(Json(QueueDetail {
        summary,
        findings,
        routes,
        type_field,
        type_header,
        longest_running: longest_running(&group),
    }))
}

fn longest_running(group: &Group<'_>) -> Vec<RunView> {
    let runs = group.consumers.iter().flat_map(|(heartbeat, consumer)| {
        consumer.longest_runs.iter().cloned().map(|run| RunView {
            server: heartbeat.server.name.clone(),
            seconds: seconds(heartbeat.at.since(run.since)),
            id: run.id,
            r#type: run.r#type,
            key: run.key,
            attempt: run.attempt,
        })
    });
    let mut runs: Vec<_> = runs.collect();
    runs.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
    runs.truncate(LONGEST_RUNS_SHOWN);
    runs
}

async fn chart(server: &Server, queues: &[(String, Queue)]) -> Json<Chart> {
    let span = Span::last_minutes(CHART_MINUTES);
    let snapshot = server.fleet().read(span, TIMEOUT).await;
    let groups: Vec<_> = queues.iter().map(|(name, _)| snapshot.group(name)).collect();
    let series = History::series(groups.iter().map(|group| group.history(span)), span);
    Json(Chart { scope: scope(groups.iter().all(Group::is_whole)), series })
}

pub(super) async fn history_of_all(State(server): State<Arc<Server>>, caller: Caller) -> Json<Chart> {
    chart(&server, &caller.readable_queues()).await
}

pub(super) async fn history_of_one(
    State(server): State<Arc<Server>>,
    caller: Caller,
    mut parts: Parts,
) -> Result<Json<Chart>, Problem> {
    Ok(chart(&server, &[named(&caller, &mut parts).await?]).await)
}
