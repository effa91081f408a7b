//! `/metrics`: what the consumers report, and each queue's depths.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use brimful::{Queue, Subscription};
use futures_util::future::join_all;
use metrics::{Label, counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::server::Server;
use crate::views::{Depths, Hold};

/// Well below Prometheus's default scrape timeout of 10 s.
const DEPTHS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn render(State(server): State<Arc<Server>>) -> Response {
    let queues = server.monitored_queues();
    let reading: Vec<_> = queues.iter().map(|(name, queue)| server.depths(name, queue, DEPTHS_TIMEOUT)).collect();
    let depths = join_all(reading).await;
    // Each scrape gets a new recorder for the depths, so a value that is no longer known disappears.
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        for ((name, queue), stats) in queues.iter().zip(depths.into_iter().map(|reading| reading.value)) {
            let pool = server.workers().pool(name);
            let workers = pool.has_routes().then(|| pool.workers().len() as f64);
            report(queue, server.subscription(name).as_deref(), workers, Depths::of(name, queue, stats));
        }
    });
    let text = server.monitor.metrics.render() + &recorder.handle().render();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}

fn report(queue: &Queue, subscription: Option<&Subscription>, workers: Option<f64>, depths: Depths) {
    let set = |metric: &'static str, description: &'static str, more_labels: &[(&'static str, &str)], value| {
        let labels = [("queue", &*depths.name), ("group", &depths.group)].into_iter().chain(more_labels.to_vec());
        if let Some::<f64>(value) = value {
            describe_gauge!(metric, description);
            gauge!(metric, labels.map(|(name, value)| Label::new(name, value.to_owned())).collect::<Vec<_>>())
                .set(value);
        }
    };
    let number = |count: Option<u64>| count.map(|count| count as f64);
    let Depths { ready, blocked, delayed, in_flight, dead, oldest_age_seconds, lost_to_trimming, .. } = depths;
    let is_up = depths.error.is_none();
    set("brimful_queue_up", "Whether the broker gave the queue's depths", &[], Some(is_up.into()));
    set("brimful_queue_paused", "Whether this consumer is paused", &[], subscription.map(|it| it.is_paused().into()));
    set("brimful_workers", "Workers that are connected to this server", &[], workers);
    for (state, count) in [("ready", ready), ("delayed", delayed), ("in_flight", in_flight), ("dead", dead)] {
        set("brimful_queue_messages", "Messages in the broker", &[("state", state)], number(count));
    }
    // These are not states of `brimful_queue_messages`, whose sum would then count them twice.
    set("brimful_queue_blocked", "Ready messages behind an earlier one of their key", &[], number(blocked));
    for Hold { route, by, count } in &depths.holds {
        let labels = [("route", route.as_deref().unwrap_or_default()), ("by", by.as_str())];
        set("brimful_queue_held", "Ready messages that a breaker or a limit holds back", &labels, Some(*count as f64));
    }
    let disagree = (is_up && queue.capabilities().scheduling).then(|| depths.disagree_on_order.into());
    set("brimful_queue_disagree_on_order", "Whether only some of the group's servers have `ordered`", &[], disagree);
    set("brimful_queue_oldest_seconds", "The age of the oldest unfinished message", &[], oldest_age_seconds);
    set("brimful_queue_lost_to_trimming", "Entries that others trimmed in flight", &[], number(lost_to_trimming));
    if let Some(holder) = &depths.trim_held_by {
        let description = "Names the group that holds a stream's trimming back";
        set("brimful_queue_trim_held", description, &[("holder", holder)], Some(1.0));
    }
}

/// The label is the route's pattern and not the path, so a caller cannot create new series.
pub(super) async fn count_request(request: Request, next: Next) -> Response {
    static DESCRIBED: std::sync::Once = std::sync::Once::new();
    DESCRIBED.call_once(|| describe_counter!("brimful_http_requests_total", "Requests that the API answered"));
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str).to_owned();
    let response = next.run(request).await;
    counter!("brimful_http_requests_total", "route" => route, "status" => response.status().as_str().to_owned())
        .increment(1);
    response
}
