//! The HTTP API: a thin view over the same operations as the commands.

mod access;
mod batch;
mod budget;
mod connections;
mod dashboard;
mod dead;
mod health;
mod messages;
mod metrics;
mod once;
mod openapi;
mod problem;
mod publish;
mod push;
mod queues;
mod request;
mod schedules;
mod scopes;
mod servers;
mod socket;
mod waiting;
mod warnings;
mod workers;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;

pub use self::connections::serve;
use self::openapi::Api;
use self::problem::Problem;
pub use self::problem::describe_json_error;
use crate::server::Server;

pub fn router(server: Arc<Server>) -> Router {
    let parts = [
        publish::routes,
        batch::routes,
        queues::routes,
        messages::routes,
        dead::routes,
        schedules::routes,
        servers::routes,
        once::routes,
        push::routes,
        workers::routes,
        health::routes,
    ];
    let api = parts.into_iter().fold(Api::default(), |api, add| add(api));
    with_fallbacks(api.into_router().merge(dashboard::routes()))
        .layer(from_fn_with_state(server.clone(), budget::charge))
        .layer(from_fn_with_state(server.clone(), access::guard))
        .layer(from_fn(metrics::count_request))
        .with_state(server)
}

/// The health and metrics routes, which `probe_listen` serves without a token.
pub fn probe_router(server: Arc<Server>) -> Router {
    let probes = Router::new().route("/healthz", get(health::alive)).route("/readyz", get(health::ready));
    with_fallbacks(probes.route("/metrics", get(metrics::render)))
        .layer(from_fn_with_state(server.clone(), budget::charge))
        .with_state(server)
}

fn with_fallbacks(router: Router<Arc<Server>>) -> Router<Arc<Server>> {
    router
        .fallback(async || {
            Problem::new(StatusCode::NOT_FOUND, "there is no such route; the API's /openapi.json lists them")
        })
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes only the methods in the Allow header")
        })
}
