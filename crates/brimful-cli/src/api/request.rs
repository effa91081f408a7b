//! What handlers take from a request, with every refusal a [`Problem`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::header::CONNECTION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use brimful::__private::MAX_BODY_BYTES;
use brimful::Queue;
use bytes::Bytes;
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::{Node, Problem};

const MAX_REQUEST_BYTES: usize = 32 * 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// What a request is taken to cost beyond its body, which bounds the number of tiny ones too.
const BYTES_PER_REQUEST: usize = 8 * 1024;

/// The bytes of all the bodies that are arriving, or waiting for a broker.
static ROOM: Semaphore = Semaphore::const_new(2 * MAX_REQUEST_BYTES + 2 * MAX_BODY_BYTES);

pub(super) async fn path<T: DeserializeOwned + Send>(parts: &mut Parts) -> Result<T, Problem> {
    let path = Path::from_request_parts(parts, &()).await;
    path.map(|Path(path)| path).map_err(|rejection| Problem::malformed(rejection.body_text()))
}

/// The queue that the path names.
pub(super) struct Named {
    pub name: String,
    pub queue: Queue,
}

impl FromRequestParts<Arc<Node>> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Problem> {
        let name: String = path(parts).await?;
        let detail = || format!("the settings have no queue {name:?}; add it under `queues`");
        let queue = node.queues.get(&name).ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, detail()))?;
        Ok(Self { queue: queue.clone(), name })
    }
}

/// The query of a listing. An empty value counts as none.
#[derive(Deserialize)]
pub(super) struct Listing {
    pub limit: Option<String>,
    pub after: Option<String>,
    pub state: Option<String>,
    pub prefix: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Listing {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(Self { limit, after, state, prefix }) =
            Query::try_from_uri(&parts.uri).map_err(|rejection| Problem::malformed(rejection.body_text()))?;
        let [limit, after, state, prefix] = [limit, after, state, prefix].map(|it| it.filter(|text| !text.is_empty()));
        Ok(Self { limit, after, state, prefix })
    }
}

/// Set once a request's body has been read to its end.
#[derive(Clone, Default)]
struct WasRead(Arc<AtomicBool>);

/// A connection whose request was answered unread can carry no other, and the client must be told so.
pub(super) async fn close_if_unread(mut request: Request, next: Next) -> Response {
    let (has_body, was_read) = (!request.body().is_end_stream(), WasRead::default());
    request.extensions_mut().insert(was_read.clone());
    let mut response = next.run(request).await;
    if has_body && !was_read.0.load(Ordering::Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// A request's body, which takes up room until this is dropped.
pub(super) struct Buffered<const LIMIT: usize> {
    pub bytes: Bytes,
    _room: SemaphorePermit<'static>,
}

pub(super) type MessageBody = Buffered<MAX_BODY_BYTES>;
pub(super) type JsonBody = Buffered<MAX_REQUEST_BYTES>;

impl JsonBody {
    /// Less the byte order mark that a file sent with `--data-binary` may have.
    pub fn json(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes)
    }
}

impl<S: Sync, const LIMIT: usize> FromRequest<S> for Buffered<LIMIT> {
    type Rejection = Problem;

    /// A body that declares itself too long is refused unread, and any other as soon as it passes the limit.
    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let too_long = || {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {} MiB", LIMIT >> 20))
        };
        let no_room = |_| {
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "too many requests are waiting for the broker; try again")
        };
        let declared = request.body().size_hint().lower();
        if declared > LIMIT as u64 {
            return Err(too_long());
        }
        // Room is kept only for what has arrived, so that a slow client cannot hold it all.
        drop(ROOM.try_acquire_many(declared as u32).map_err(no_room)?);
        let headers: usize = request.headers().values().map(|value| value.len()).sum();
        let mut room = ROOM.try_acquire_many((BYTES_PER_REQUEST + headers) as u32).map_err(no_room)?;
        let was_read = request.extensions().get::<WasRead>().cloned().unwrap_or_default();
        let read = async {
            let (mut chunks, mut bytes) =
                (request.into_body().into_data_stream(), Vec::with_capacity(declared as usize));
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|error| Problem::malformed(format!("the body broke off: {error}")))?;
                if bytes.len() + chunk.len() > LIMIT {
                    return Err(too_long());
                }
                room.merge(ROOM.try_acquire_many(chunk.len() as u32).map_err(no_room)?);
                bytes.extend_from_slice(&chunk);
            }
            was_read.0.store(true, Ordering::Relaxed);
            Ok(Self { bytes: bytes.into(), _room: room })
        };
        let too_slow = |_| {
            Err(Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_TIMEOUT:?} to arrive")))
        };
        timeout(BODY_TIMEOUT, read).await.unwrap_or_else(too_slow)
    }
}

/// The header's standard form is a quoted string, and most clients send it bare.
pub(super) fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    let text = str::from_utf8(value.as_bytes()).map_err(|_| Problem::unprocessable("Idempotency-Key must be UTF-8"))?;
    Ok(Some(serde_json::from_str(text).unwrap_or_else(|_| text.to_owned())))
}
