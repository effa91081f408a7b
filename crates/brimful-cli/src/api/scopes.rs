//! Which scope each route needs.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequestParts, MatchedPath};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use brimful::Queue;

use super::problem::Problem;
use super::request::path;
use crate::server::Server;
use crate::settings::Scope;
use crate::tokens::{Reach, TokenDigest};

/// Whoever sent a request. Each check asks the tokens that are in force, so a reload takes effect on open connections too.
#[derive(Clone)]
pub struct Caller {
    server: Arc<Server>,
    token: TokenDigest,
}

impl FromRequestParts<Arc<Server>> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Infallible> {
        Ok(Self::of(&parts.headers, server))
    }
}

impl Caller {
    pub(super) fn of(headers: &HeaderMap, server: &Arc<Server>) -> Self {
        let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, given)| given);
        Self { server: server.clone(), token: TokenDigest::of(given.trim()) }
    }

    pub fn may_read(&self, queue: &str) -> bool {
        self.check(Scope::Read, Reach::Queue(queue)).is_ok()
    }

    /// Those of the server's queues that it may read, and the push sender's if it may read everything.
    pub(super) fn readable_queues(&self) -> Vec<(String, Queue)> {
        let (mut all, named) = (self.server.monitored_queues(), self.server.queues());
        let reads_all = self.check(Scope::Read, Reach::Everything).is_ok();
        all.retain(|(name, _)| reads_all || (self.may_read(name) && named.contains_key(name)));
        all
    }

    /// The error names what the token lacks.
    pub fn check(&self, scope: Scope, reach: Reach<'_>) -> Result<(), String> {
        if self.server.tokens().allows(self.token, scope, reach) {
            return Ok(());
        }
        let place = match reach {
            Reach::Queue(queue) => format!(" on queue {queue:?}"),
            Reach::AnyQueue => String::new(),
            Reach::Everything => " without a list of `queues`".to_owned(),
        };
        Err(format!("the token lacks the scope `{}`{place}; grant it under `server.tokens`", scope.as_str()))
    }

    /// 401 for a token that is not known, and 403 for one that lacks what the route needs.
    pub(super) async fn check_route(&self, parts: &mut Parts) -> Result<(), Problem> {
        if !self.server.tokens().knows(self.token) {
            return Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "send the server's token as `Authorization: Bearer TOKEN`",
            ));
        }
        let route = parts.extensions.get::<MatchedPath>().cloned();
        let Some(route) = route.as_ref().map(MatchedPath::as_str).filter(|route| *route != "/openapi.json") else {
            return Ok(());
        };
        let parameters: HashMap<String, String> = path(parts).await.unwrap_or_default();
        let schedules = self.server.schedules();
        let schedule =
            parameters.get("name").filter(|_| route.starts_with("/v1/schedules/")).and_then(|name| schedules.get(name));
        let reach = match (parameters.get("queue").or(schedule.map(|it| &it.queue_name)), route) {
            (Some(queue), _) => Reach::Queue(queue),
            (None, "/" | "/dashboard/history" | "/dashboard/overview" | "/dashboard/search")
            | (None, "/v1/queues" | "/v1/schedules" | "/v1/servers" | "/v1/workers") => Reach::AnyQueue,
            (None, _) => Reach::Everything,
        };
        self.check(scope_of(&parts.method, route), reach).map_err(|lack| Problem::new(StatusCode::FORBIDDEN, lack))
    }
}

/// A route that changes anything needs `admin`, unless it is named here.
fn scope_of(method: &Method, route: &str) -> Scope {
    match (method, route) {
        (_, "/v1/workers" | "/v1/queues/{queue}/messages/{id}/progress") => Scope::Work,
        (&Method::GET | &Method::HEAD, _) => Scope::Read,
        (
            &Method::POST,
            "/v1/queues/{queue}/messages" | "/v1/queues/{queue}/batch" | "/v1/once/{name}/{key}" | "/v1/notifications",
        ) => Scope::Publish,
        _ => Scope::Admin,
    }
}
