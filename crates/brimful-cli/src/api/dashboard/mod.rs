//! The dashboard's page, and the data routes that only the page uses. These routes are not part of the API.

mod lookups;
mod overview;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use sha2::{Digest, Sha256};

use crate::server::Server;

// `npm run build` in the dashboard's folder writes these. They are committed, so that cargo alone builds the binary.
const HTML: &str = include_str!("../../../dashboard/dist/index.html");
const SCRIPT: &str = include_str!("../../../dashboard/dist/app.js");
const STYLE: &str = include_str!("../../../dashboard/dist/style.css");

pub(super) fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/", get(page))
        .route("/dashboard/overview", get(overview::all_queues))
        .route("/dashboard/history", get(overview::history_of_all))
        .route("/dashboard/search", get(lookups::search))
        .route("/dashboard/queues/{queue}", get(overview::one_queue))
        .route("/dashboard/queues/{queue}/history", get(overview::history_of_one))
        .route("/dashboard/queues/{queue}/keys", get(lookups::keys))
        .route("/dashboard/queues/{queue}/dead/count", get(lookups::count_dead_letters))
        .route("/dashboard/notifications/{id}/causes", get(lookups::push_causes))
}

/// Everything is in the page itself, so that nothing else need be served without the token.
pub(super) async fn page() -> Response {
    static PAGE: LazyLock<[String; 2]> = LazyLock::new(|| {
        let [script, style] = [SCRIPT, STYLE].map(|source| BASE64.encode(Sha256::digest(source)));
        let policy = format!(
            "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; connect-src 'self'; img-src data:; \
             base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
        );
        [policy, HTML.replace("/* style */", STYLE).replace("/* script */", SCRIPT)]
    });
    ([(header::CONTENT_SECURITY_POLICY, PAGE[0].as_str())], Html(PAGE[1].as_str())).into_response()
}
