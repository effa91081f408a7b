//! Access control. If a token is set, a caller must send one. If not, local programs may call and web pages may not.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::problem::Problem;
use super::scopes::Caller;
use crate::server::Server;

/// These keep a browser from running or caching a reply, which may hold a user's text. The dashboard's page sets a
/// different content security policy.
const SECURITY_HEADERS: [(HeaderName, &str); 3] = [
    (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(super) async fn guard(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let (is_page, has_tokens) = (parts.uri.path() == "/", !server.tokens().is_empty());
    let checked = match has_tokens {
        true if matches!(parts.uri.path(), "/healthz" | "/readyz") => Ok(()),
        true => Caller::of(&parts.headers, &server).check_route(&mut parts).await,
        false => check_is_local(&parts.headers, is_page),
    };
    let mut response = match checked {
        Ok(()) => next.run(Request::from_parts(parts, body)).await,
        // The page holds no data, and asks for the token.
        Err(problem) if is_page && problem.status == StatusCode::UNAUTHORIZED => {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], super::dashboard::page().await)
                .into_response()
        }
        Err(problem) => problem.into_response(),
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().entry(name).or_insert(header::HeaderValue::from_static(value));
    }
    response
}

/// Any web page can make a browser call 127.0.0.1, by a cross-site request or by DNS rebinding. This refuses both.
fn check_is_local(headers: &HeaderMap, may_be_linked_to: bool) -> Result<(), Problem> {
    let text = |name| headers.get(name).map(|value: &header::HeaderValue| value.to_str().unwrap_or_default());
    let is_loopback = |host: &str| {
        host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host().trim_matches(['[', ']']);
            name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        })
    };
    let host = text(header::HOST);
    let is_same_site = |origin: &str| host.is_some() && origin.strip_prefix("http://") == host;
    // A browser sends no Origin with an image or a script, but Sec-Fetch-Site says which site asked.
    let is_own_page =
        text(HeaderName::from_static("sec-fetch-site")).is_none_or(|site| matches!(site, "same-origin" | "none"));
    if host.is_none_or(is_loopback)
        && (is_own_page || may_be_linked_to)
        && text(header::ORIGIN).is_none_or(is_same_site)
    {
        return Ok(());
    }
    let detail =
        "with no token set, a foreign Host or a cross-site Origin is refused; set `server.token` to allow them";
    Err(Problem::new(StatusCode::FORBIDDEN, detail))
}
