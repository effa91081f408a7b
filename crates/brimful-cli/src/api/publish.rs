//! Publishing one message, and what a batch shares with it.

use std::time::{Duration, SystemTime};

use axum::Json;
use axum::http::{HeaderMap, Method, StatusCode};
use brimful::{ErrorKind, Message, Priority, Published, Queue};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::openapi::{Api, Operation};
use super::problem::Problem;
use super::request::{MessageBody, NamedQueue, idempotency_key};
use super::warnings::warn_of_ignored_headers;
use crate::traces::TRACE_HEADERS;

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(15);
const HEADER_PREFIX: &str = "brimful-header-";

#[derive(Serialize, JsonSchema)]
pub(super) struct Id {
    pub id: String,
    /// Present if a waiting message with the same unique key absorbed it. The id is then that message's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
}

impl From<Published> for Id {
    fn from(Published { id, is_duplicate, .. }: Published) -> Self {
        Self { id, duplicate: is_duplicate }
    }
}

pub(super) fn routes(api: Api) -> Api {
    let operation = Operation::new("publish", "Publishes the request's body. Brimful-Header-NAME sets a header")
        .header("Brimful-Type", "The type")
        .header("Brimful-Key", "The key")
        .header("Brimful-Delay", "A delay, such as 30s")
        .header("Brimful-At", "In place of a delay: a time in RFC 3339, before which it does not run")
        .header("Brimful-Unique", "A unique key. While a message with it waits, that one absorbs this")
        .header_of("Brimful-Priority", json!({ "type": "string", "enum": priority_names() }), "The priority");
    api.add(
        Method::POST,
        "/v1/queues/{queue}/messages",
        publish,
        operation.idempotent().takes_anything().gives::<Id>(202),
    )
}

async fn publish(
    NamedQueue { queue, .. }: NamedQueue,
    headers: HeaderMap,
    body: MessageBody,
) -> Result<(StatusCode, Json<Id>), Problem> {
    let is_read = |name: &str| {
        matches!(
            name,
            "brimful-type" | "brimful-key" | "brimful-delay" | "brimful-at" | "brimful-priority" | "brimful-unique"
        ) || name.starts_with(HEADER_PREFIX)
    };
    let remedy = "a message takes Brimful-Type, Brimful-Key, Brimful-Delay, Brimful-At, Brimful-Priority, Brimful-Unique \
        and Brimful-Header-NAME";
    warn_of_ignored_headers(&headers, is_read, remedy);
    let trace = trace_headers(&queue, &headers);
    let mut message =
        trace.fold(Message::new(body.bytes.clone()), |message, (name, value)| message.with_header(name, value));
    if headers.contains_key("brimful-delay") && headers.contains_key("brimful-at") {
        return Err(Problem::unprocessable("send either Brimful-Delay or Brimful-At, and not both"));
    }
    let (mut priority, mut unique_key) = (None, None);
    for (name, value) in headers.iter().filter(|(name, _)| is_read(name.as_str())) {
        let not_text = |_| Problem::unprocessable(format!("{name} must be UTF-8, plain or percent-encoded"));
        let value = percent_decoded(str::from_utf8(value.as_bytes()).map_err(not_text)?);
        message = match name.as_str() {
            "brimful-type" => message.with_type(value),
            "brimful-key" => message.with_key(value),
            "brimful-delay" => message.with_delay(delay(&value).map_err(Problem::unprocessable)?),
            "brimful-at" => message.with_due_at(time("Brimful-At", &value).map_err(Problem::unprocessable)?),
            "brimful-unique" => {
                unique_key = Some(value);
                message
            }
            "brimful-priority" => {
                priority = Some(value.parse::<Priority>()?);
                message
            }
            prefixed => message.with_header(percent_decoded(&prefixed[HEADER_PREFIX.len()..]), value),
        };
    }
    // These come last, since they replace the headers in which a forwarded message has its old priority and unique key.
    let message = priority.into_iter().fold(message, Message::with_priority);
    let message = unique_key.into_iter().fold(message, Message::with_unique_key);
    let published = match idempotency_key(&headers)? {
        Some(key) => within_timeout_once(&queue, queue.publish_once_detailed(key, message)).await,
        None => within_timeout(queue.publish_detailed(message), &[]).await,
    }?;
    Ok((StatusCode::ACCEPTED, Json(published.into())))
}

/// `statuses` are as for [`Problem::of_kinds`].
pub(super) async fn within_timeout<T>(
    publishing: impl Future<Output = brimful::Result<T>>,
    statuses: &[(ErrorKind, StatusCode)],
) -> Result<T, Problem> {
    let published = tokio::time::timeout(PUBLISH_TIMEOUT, publishing).await.map_err(|_| {
        let detail = format!(
            "the broker is full or slow, and did not confirm within {PUBLISH_TIMEOUT:?}; it may have taken some"
        );
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    });
    published?.map_err(|error| Problem::of_kinds(error, statuses))
}

/// [`within_timeout`] for publishing under an idempotency key.
pub(super) async fn within_timeout_once<T>(
    queue: &Queue,
    publishing: impl Future<Output = brimful::Result<T>>,
) -> Result<T, Problem> {
    let first_is_under_way = (ErrorKind::TimedOut, StatusCode::CONFLICT);
    let needs_a_store = (ErrorKind::Settings, StatusCode::UNPROCESSABLE_ENTITY);
    within_timeout(publishing, &[if queue.has_store() { first_is_under_way } else { needs_a_store }]).await
}

/// The request's trace headers, which its messages get if the broker keeps headers.
pub(super) fn trace_headers<'a>(
    queue: &'a Queue,
    headers: &'a HeaderMap,
) -> impl Iterator<Item = (&'static str, &'a str)> {
    let given = |name| Some((name, headers.get(name)?.to_str().ok()?));
    TRACE_HEADERS.into_iter().filter_map(given).filter(|_| queue.capabilities().metadata)
}

/// Undoes the percent-encoding that handlers' headers get. Text that only looks encoded, such as `50%de`, is kept.
fn percent_decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap_or(text.into()).into_owned()
}

pub(super) fn priority_names() -> [&'static str; 3] {
    Priority::ALL.map(Priority::as_str)
}

pub(super) fn delay(text: &str) -> Result<Duration, String> {
    crate::text::duration(text).map_err(|problem| format!("the delay is wrong: {problem}"))
}

/// The API takes no local times, since its caller need not share the server's time zone.
pub(super) fn time(what: &str, text: &str) -> Result<SystemTime, String> {
    let time = text.trim().parse::<jiff::Timestamp>().ok().and_then(|at| at.try_into().ok());
    time.ok_or_else(|| format!("{what} must be a time in RFC 3339, such as 2030-01-31T09:00:00Z"))
}
