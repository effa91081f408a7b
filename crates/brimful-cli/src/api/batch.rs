//! Publishing a batch, in which each entry succeeds or fails alone.

use std::fmt;
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, Method, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use brimful::broker::limits::MAX_HEADERS;
use brimful::broker::tracking::UNIQUE_HEADER;
use brimful::{Error, ErrorKind, Message, Priority, Published, Queue};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::openapi::{Api, Operation, schema_of};
use super::problem::{Problem, describe_json_error, is_message_at_fault};
use super::publish::{Id, delay, priority_names, time, trace_headers, within_timeout, within_timeout_once};
use super::request::{JsonBody, NamedQueue, idempotency_key};
use super::warnings::warn_of_ignored_headers;

const MAX_BATCH: usize = 10_000;
/// Room for the largest body in base64, and for the largest headers with JSON's escapes.
const MAX_ENTRY_BYTES: usize = 3 * 1024 * 1024;
/// Each message gets a copy of the request's trace headers. A batch is published in parts with this many bytes of
/// copies, so that long headers are not in memory 10,000 times. An ordinary `traceparent` leaves a batch in one part.
const TRACE_BYTES_PER_PART: usize = 1024 * 1024;
/// About what an empty message takes in memory. A batch of tiny entries is charged this for each.
const MIN_BYTES_PER_ENTRY: usize = 128;

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum EntryResult {
    Yes(Id),
    No { error: String },
}

#[derive(Serialize, JsonSchema)]
struct Results {
    results: Vec<EntryResult>,
}

pub(super) fn routes(api: Api) -> Api {
    let entries = json!([schema_of::<Entry<'_>>(), { "description": "Anything else fails alone" }]);
    let entries = json!({ "type": "array", "maxItems": MAX_BATCH, "items": { "anyOf": entries } });
    let operation = Operation::new("publishBatch", "Publishes messages, each with its own result").takes(entries);
    api.add(
        Method::POST,
        "/v1/queues/{queue}/batch",
        publish_batch,
        operation.idempotent().gives::<Results>(202).gives::<Results>(207),
    )
}

async fn publish_batch(
    NamedQueue { queue, .. }: NamedQueue,
    headers: HeaderMap,
    body: JsonBody,
) -> Result<(StatusCode, Json<Results>), Problem> {
    warn_of_ignored_headers(
        &headers,
        |_| false,
        "in a batch, each entry has its own type, key, delay, at, priority, unique and headers",
    );
    let (trace, key) = (Trace::of(&queue, &headers)?, idempotency_key(&headers)?);
    let Entries(entries) =
        serde_json::from_slice(body.json()).map_err(|error| Problem::of_json(&error, "an array of messages"))?;
    let copies_bytes = (entries.len() * trace.bytes()).min(TRACE_BYTES_PER_PART);
    body.charge.add((entries.len() * MIN_BYTES_PER_ENTRY + copies_bytes).saturating_sub(body.bytes.len()))?;
    let publishing = publish_in_parts(queue.clone(), entries.into_iter().map(parse).collect(), trace);
    let results = match key {
        Some(key) => within_timeout_once(&queue, queue.idempotent(&key, &[body.json()], publishing)).await,
        None => within_timeout(publishing, &[]).await,
    }?;
    let status = if results.iter().all(Result::is_ok) { StatusCode::ACCEPTED } else { StatusCode::MULTI_STATUS };
    let to_view = |result: Result<_, _>| {
        result.map_or_else(|error| EntryResult::No { error }, |published: Published| EntryResult::Yes(published.into()))
    };
    Ok((status, Json(Results { results: results.into_iter().map(to_view).collect() })))
}

async fn publish_in_parts(
    queue: Queue,
    entries: Vec<Result<Untraced, String>>,
    trace: Trace,
) -> brimful::Result<Vec<Result<Published, String>>> {
    let entries_per_part = TRACE_BYTES_PER_PART / trace.bytes().max(1);
    let mut results: Vec<brimful::Result<Published>> = Vec::with_capacity(entries.len());
    let (mut entries, mut outage) = (entries.into_iter(), None::<Error>);
    while entries.len() > 0 {
        let (start, mut messages) = (results.len(), Vec::new());
        for entry in entries.by_ref().take(entries_per_part) {
            results.push(match (entry, &outage) {
                (Err(problem), _) => Err(Error::new(ErrorKind::InvalidMessage, problem)),
                // Another part would only wait out the same timeout, or overtake the messages that failed.
                (Ok(_), Some(error)) => Err(error.clone()),
                (Ok(untraced), None) => {
                    messages.push(trace.add_to(untraced));
                    Ok(Published::stored(""))
                }
            });
        }
        let published = queue.publish_all_detailed(messages).await;
        outage = outage.or_else(|| published.iter().find_map(server_fault).cloned());
        let unanswered = results[start..].iter_mut().filter(|result| result.is_ok());
        unanswered.zip(published).for_each(|(result, published)| *result = published);
    }
    match outage {
        // The broker took nothing, so the whole request can simply be sent again.
        Some(error) if results.iter().all(Result::is_err) => Err(error),
        _ => Ok(results.into_iter().map(|result| result.map_err(|error| error.to_string())).collect()),
    }
}

fn server_fault(result: &brimful::Result<Published>) -> Option<&Error> {
    result.as_ref().err().filter(|error| !is_message_at_fault(error))
}

/// A message with no headers yet, and its entry's own headers and priority.
struct Untraced(Message, Vec<(String, String)>, Option<Priority>);

/// The request's trace headers, checked against a message's limits.
struct Trace(Vec<(String, String)>);

impl Trace {
    fn of(queue: &Queue, headers: &HeaderMap) -> brimful::Result<Self> {
        let trace = Self(trace_headers(queue, headers).map(|(name, value)| (name.into(), value.into())).collect());
        trace.add_to(Untraced(Message::new(""), Vec::new(), None)).check()?;
        Ok(trace)
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// An entry's own header replaces the request's of the same name, and its priority replaces any in a header.
    fn add_to(&self, Untraced(message, own_headers, priority): Untraced) -> Message {
        let headers = self.0.iter().cloned().chain(own_headers);
        let message = headers.fold(message, |message, (name, value)| message.with_header(name, value));
        priority.into_iter().fold(message, Message::with_priority)
    }
}

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("required" = []))]
#[serde(deny_unknown_fields, expecting = "an object with a `body`")]
struct Entry<'a> {
    r#type: Option<String>,
    key: Option<String>,
    delay: Option<String>,
    /// In place of `delay`: a time in RFC 3339.
    at: Option<String>,
    /// A unique key.
    unique: Option<String>,
    #[schemars(extend("examples" = priority_names()))]
    priority: Option<String>,
    #[schemars(with = "Option<IndexMap<String, String>>")]
    headers: Option<Headers>,
    #[serde(borrow, default, deserialize_with = "keep_null")]
    body: Option<&'a RawValue>,
    body_base64: Option<String>,
}

/// Reads `"body": null` as the body `null`, and not as a missing body.
fn keep_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

fn parse(entry: &RawValue) -> Result<Untraced, String> {
    if entry.get().len() > MAX_ENTRY_BYTES {
        return Err("the entry is over the limit of 1 MiB for a body, or of 64 headers of 8 KiB".to_owned());
    }
    let entry: Entry<'_> = serde_json::from_str(entry.get()).map_err(|error| describe_json_error(&error))?;
    let body = match (entry.body, entry.body_base64) {
        (Some(json), None) => json.get().as_bytes().to_vec(),
        (None, Some(encoded)) => {
            BASE64.decode(encoded).map_err(|error| format!("`body_base64` is not base64: {error}"))?
        }
        _ => return Err("give exactly one of `body` and `body_base64`".to_owned()),
    };
    let message = Message::new(body)
        .with_type(entry.r#type.unwrap_or_default())
        .with_key(entry.key.unwrap_or_default())
        .with_delay(entry.delay.as_deref().map_or(Ok(Duration::ZERO), delay)?);
    let message = match (entry.at, entry.delay) {
        (Some(_), Some(_)) => return Err("give either `delay` or `at`, and not both".to_owned()),
        (Some(at), None) => message.with_due_at(time("`at`", &at)?),
        (None, _) => message,
    };
    let mut headers = entry.headers.map(|headers| headers.0).unwrap_or_default();
    headers.extend(entry.unique.filter(|key| !key.is_empty()).map(|key| (UNIQUE_HEADER.to_owned(), key)));
    let priority = entry.priority.map(|text| text.parse()).transpose().map_err(|error: Error| error.to_string())?;
    Ok(Untraced(message, headers, priority))
}

/// Parsing stops at the limit on headers, since many small headers would take many times their size in memory.
struct Headers(Vec<(String, String)>);

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Headers {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(header) = entries.next_entry()? {
            if self.0.len() == MAX_HEADERS {
                return Err(A::Error::custom(format_args!("the headers are over the limit of {MAX_HEADERS}")));
            }
            self.0.push(header);
        }
        Ok(self)
    }
}

/// The items of a batch, unparsed so that each can fail alone. Parsing stops at the limit on messages.
struct Entries<'a>(Vec<&'a RawValue>);

impl<'de> Deserialize<'de> for Entries<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Entries(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == MAX_BATCH {
                return Err(A::Error::custom("the batch is over the limit of 10,000 messages"));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}
