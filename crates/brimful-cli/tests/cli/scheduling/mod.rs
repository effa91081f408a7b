//! What runs next: priorities, fairness, limits and outages. The tests assert counts and order, and never a speed.

mod one_server;
mod priorities;
mod routes;
mod settings;
mod status;
mod two_servers;

use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::support::{Broker, Project, Receiver, Reply, Request, Server, eventually, gated, on_brokers, route_to};

/// A handler that answers `status` to the requests that `is_refused` picks, until the token is cancelled.
async fn refusing(status: StatusCode, is_refused: fn(&Request) -> bool) -> (Receiver, CancellationToken) {
    let mended = CancellationToken::new();
    let is_mended = mended.clone();
    let answer = move |request| if is_refused(&request) && !is_mended.is_cancelled() { status } else { StatusCode::OK };
    (Receiver::start(move |request| std::future::ready(answer(request))).await, mended)
}

/// Entries of a batch, numbered from 0. The type is in the body, where every broker keeps it. An empty key is none.
fn entries(message_type: &str, key: &str, count: u64) -> impl Iterator<Item = Value> {
    (0..count).map(move |n| json!({ "key": key, "body": { "type": message_type, "n": n } }))
}

fn number(request: &Request) -> u64 {
    request.text().parse::<Value>().unwrap()["n"].as_u64().unwrap()
}

async fn publish(server: &Server, entries: impl IntoIterator<Item = Value>) {
    Reply::to(server.post("/v1/queues/q/batch", Value::from_iter(entries).to_string())).await.json(202);
}

async fn view(server: &Server) -> Value {
    Reply::to(server.get("/v1/queues/q")).await.json(200)
}

/// The first view of `q` that `is_wanted`.
async fn view_when(what: &str, server: &Server, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut last = Value::Null;
    eventually(what, async || {
        last = view(server).await;
        is_wanted(&last)
    })
    .await;
    last
}

/// Waits until `q` has nothing left, and checks that it has no dead letter.
async fn finish(server: &Server) {
    let is_empty = |view: &Value| ["ready", "delayed", "in_flight"].iter().all(|state| view[state] == 0);
    assert_eq!(view_when("an empty queue", server, is_empty).await["dead"], 0);
}
