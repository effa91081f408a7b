//! Extractors for the API's routes. Each rejection is a [`Problem`].

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri};
use brimful::Queue;
use brimful::broker::limits::{MAX_BODY_BYTES, MAX_NAME_BYTES, check_name};
use brimful::broker::without_byte_order_mark;
use bytes::Bytes;
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::budget::Charge;
use super::problem::Problem;
use crate::server::Server;

pub(super) const MAX_REQUEST_BYTES: usize = 32 * 1024 * 1024;
pub(super) const IDEMPOTENCY_KEY: &str = "idempotency-key";
const DEFAULT_LIMIT: usize = 100;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A body that takes longer than this is given up as soon as another request needs its room.
const SLOW_BODY: Duration = Duration::from_secs(5);
/// A body's buffer is at most this many times what has arrived, so a declared length alone reserves no memory.
const GROWTH_FACTOR: usize = 16;

pub(super) fn head_bytes(uri: &Uri, headers: &HeaderMap) -> usize {
    let target = uri.path_and_query().map_or(0, |target| target.as_str().len());
    target + headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
}

pub(super) async fn path<T: DeserializeOwned + Send>(parts: &mut Parts) -> Result<T, Problem> {
    let path = Path::from_request_parts(parts, &()).await;
    path.map(|Path(path)| path).map_err(|rejection| Problem::malformed(rejection.body_text()))
}

#[derive(Deserialize)]
struct QueuePath {
    queue: String,
    #[serde(default)]
    id: String,
}

/// The queue that the path names.
pub(super) struct NamedQueue {
    pub name: String,
    pub queue: Queue,
}

impl FromRequestParts<Arc<Server>> for NamedQueue {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Problem> {
        let name = path::<QueuePath>(parts).await?.queue;
        let detail = || format!("the settings have no queue {name:?}; add it under `queues`");
        let queue = server.queues().get(&name).cloned().ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, detail()))?;
        Ok(Self { queue, name })
    }
}

/// The queue that the path names, and the path's id.
pub(super) struct NamedMessage(pub NamedQueue, pub String);

impl FromRequestParts<Arc<Server>> for NamedMessage {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Problem> {
        Ok(Self(NamedQueue::from_request_parts(parts, server).await?, path::<QueuePath>(parts).await?.id))
    }
}

/// The query of a listing or a lookup. An empty value counts as none.
#[derive(Deserialize)]
pub(super) struct ListQuery {
    limit: Option<String>,
    pub after: Option<String>,
    pub state: Option<String>,
    pub prefix: Option<String>,
    pub r#type: Option<String>,
    pub key: Option<String>,
    pub cause: Option<String>,
    pub contains: Option<String>,
    pub before: Option<String>,
    pub wait: Option<String>,
    pub code: Option<String>,
    pub q: Option<String>,
    bodies: Option<String>,
}

impl ListQuery {
    pub fn limit(&self) -> Result<usize, Problem> {
        let limit =
            self.limit.as_ref().map_or(Some(DEFAULT_LIMIT), |text| text.parse().ok().filter(|limit| *limit > 0));
        limit.ok_or_else(|| Problem::unprocessable("`limit` must be a whole number from 1"))
    }

    pub fn wants_base64(&self) -> Result<bool, Problem> {
        match self.bodies.as_deref() {
            None | Some("base64") => Ok(self.bodies.is_some()),
            Some(_) => Err(Problem::unprocessable("`bodies` must be base64, or left out")),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for ListQuery {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(mut query) =
            Query::try_from_uri(&parts.uri).map_err(|rejection| Problem::malformed(rejection.body_text()))?;
        let Self { limit, after, state, prefix, r#type, key, cause, contains, before, wait, code, q, bodies } =
            &mut query;
        for value in [limit, after, state, prefix, r#type, key, cause, contains, before, wait, code, q, bodies] {
            value.take_if(|text| text.is_empty());
        }
        Ok(query)
    }
}

/// Parses a body that must be an object, which `shape` describes. serde alone would take an array for a struct too.
pub(super) fn object_of<T: DeserializeOwned>(json: &[u8], shape: &str) -> Result<T, Problem> {
    let parsed = serde_json::from_slice(json).map_err(|error| Problem::of_json(&error, shape))?;
    json.trim_ascii_start()
        .starts_with(b"{")
        .then_some(parsed)
        .ok_or_else(|| Problem::unprocessable(format!("expected {shape}")))
}

/// For the filters of an action. An empty one most likely comes from a variable that is not set.
pub(super) fn refuse_empty<const N: usize>(filters: [&Option<String>; N]) -> Result<(), Problem> {
    match filters.into_iter().flatten().any(String::is_empty) {
        true => Err(Problem::unprocessable("a filter is empty; give it a value, or leave it out")),
        false => Ok(()),
    }
}

/// Set once a request's body has been read to its end.
#[derive(Clone, Default)]
pub(super) struct WasRead(Arc<AtomicBool>);

impl WasRead {
    pub fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// A request's body, which counts against the budget until it is dropped.
pub(super) struct Buffered<const LIMIT: usize> {
    pub bytes: Bytes,
    pub charge: Arc<Charge>,
}

impl<const LIMIT: usize> AsRef<[u8]> for Buffered<LIMIT> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) type MessageBody = Buffered<MAX_BODY_BYTES>;
pub(super) type JsonBody = Buffered<MAX_REQUEST_BYTES>;

impl JsonBody {
    /// The body without the byte order mark that a file sent with `--data-binary` may have.
    pub fn json(&self) -> &[u8] {
        without_byte_order_mark(&self.bytes)
    }
}

impl<S: Sync, const LIMIT: usize> FromRequest<S> for Buffered<LIMIT> {
    type Rejection = Problem;

    /// A body that declares itself too long is refused unread, and any other as soon as it passes the limit.
    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let too_long = || {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {} MiB", LIMIT >> 20))
        };
        let declared = request.body().size_hint().lower();
        if declared > LIMIT as u64 {
            return Err(too_long());
        }
        let declared = declared as usize;
        let charge = request.extensions().get::<Arc<Charge>>().expect("`budget::charge` wraps the route").clone();
        // Only bytes that have arrived are charged, so a slow client cannot reserve the whole budget.
        charge.check_room(declared)?;
        let was_read = request.extensions().get::<WasRead>().cloned().unwrap_or_default();
        let mut read = pin!(async {
            let (mut chunks, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|error| Problem::malformed(format!("the body broke off: {error}")))?;
                let length = bytes.len() + chunk.len();
                if length > LIMIT {
                    return Err(too_long());
                }
                charge.add(chunk.len())?;
                if bytes.capacity() < length && length <= declared {
                    bytes.reserve_exact(declared.min(length * GROWTH_FACTOR) - bytes.len());
                }
                bytes.extend_from_slice(&chunk);
            }
            was_read.0.store(true, Ordering::Relaxed);
            Ok(Self { bytes: bytes.into(), charge: charge.clone() })
        });
        if let Ok(body) = timeout(SLOW_BODY, &mut read).await {
            return body;
        }
        tokio::select! {
            body = timeout(BODY_TIMEOUT - SLOW_BODY, read) => body.unwrap_or_else(|_| {
                Err(Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_TIMEOUT:?} to arrive")))
            }),
            () = charge.next_refusal() => {
                let detail = format!("the body took over {SLOW_BODY:?}, and other requests needed its room; try again");
                Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail))
            }
        }
    }
}

/// The header's standard form is a quoted string, and most clients send it bare.
pub(super) fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let Some(value) = headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    let text = str::from_utf8(value.as_bytes()).map_err(|_| Problem::unprocessable("Idempotency-Key must be UTF-8"))?;
    let key: String = serde_json::from_str(text).unwrap_or_else(|_| text.to_owned());
    check_key("an idempotency key", &key)?;
    Ok(Some(key))
}

/// The library checks a key too, but gives an error of the same kind as for a fault in the server's settings.
pub(super) fn check_key(what: &str, key: &str) -> Result<(), Problem> {
    check_name("key", key).map_err(|_| {
        Problem::unprocessable(format!("{what} must be 1 to {MAX_NAME_BYTES} bytes long, with no control characters"))
    })
}
