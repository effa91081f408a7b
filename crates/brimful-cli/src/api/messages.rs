//! Finding messages, and acting on them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use brimful::{ErrorKind, MessageFilter, MessageInfo, MessageState};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use super::dead::Count;
use super::openapi::{Api, Operation, schema_of};
use super::problem::Problem;
use super::publish::Id;
use super::queues::is_paused;
use super::request::{JsonBody, ListQuery, MessageBody, NamedMessage, NamedQueue, object_of, refuse_empty};
use crate::message_view::MessageView;
use crate::server::Server;

const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// A draining server ends a wait after this long, so that the caller can go on with another.
const WAIT_WHILE_DRAINING: Duration = Duration::from_secs(1);
/// A silent store must not hold up a look at the broker.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(1);
pub(super) const MESSAGE_STATUSES: [(ErrorKind, StatusCode); 2] =
    [(ErrorKind::NotFound, StatusCode::NOT_FOUND), (ErrorKind::Conflict, StatusCode::CONFLICT)];

#[derive(Serialize, JsonSchema)]
struct Page<'a> {
    messages: Vec<MessageView<'a>>,
    /// A page may be empty and still have one.
    next: Option<&'a str>,
}

/// Either `all`, or at least one filter.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("required" = []))]
#[serde(deny_unknown_fields, expecting = "an object")]
struct PurgeBody {
    #[serde(default)]
    all: bool,
    state: Option<String>,
    r#type: Option<String>,
    key: Option<String>,
}

pub(super) fn routes(api: Api) -> Api {
    let text = || json!({ "type": "string" });
    let list_operation = Operation::new("listMessages", "A page of messages. It takes nothing, and hides nothing")
        .query("state", text(), "ready, delayed, blocked, held, running, done, cancelled or dead")
        .query("type", text(), "Only this type")
        .query("key", text(), "Only this key");
    let show_operation = Operation::new("getMessage", "One message").query(
        "wait",
        text(),
        "Holds the reply until it is finished, or for this long, such as 30s; at most 5m",
    );
    let action = |id, summary| Operation::new(id, summary).gives::<MessageView<'_>>(200).fails(&[409]);
    let progress_operation =
        Operation::new("setProgress", "Reports a running message's progress, as JSON of up to 4 KiB");
    let purge_operation = Operation::new("purge", "Deletes what waits").takes(schema_of::<PurgeBody>());
    let message = |rest: &str| format!("/v1/queues/{{queue}}/messages/{{id}}{rest}");
    api.add(
        Method::GET,
        "/v1/queues/{queue}/messages",
        list,
        list_operation.limited().with_bodies().gives::<Page<'_>>(200),
    )
    .add(Method::GET, &message(""), show, show_operation.with_bodies().gives::<MessageView<'_>>(200))
    .add(Method::POST, &message("/cancel"), cancel, action("cancelMessage", "It never runs, or its run is stopped"))
    .add(Method::POST, &message("/run-now"), run_now, action("runMessageNow", "Ends its delay or backoff"))
    .add(
        Method::POST,
        &message("/progress"),
        progress,
        progress_operation.takes(json!({})).gives::<Id>(200).fails(&[409]),
    )
    .add(Method::POST, "/v1/queues/{queue}/purge", purge, purge_operation.gives::<Count>(200))
}

fn filter(state: Option<String>, message_type: Option<String>, key: Option<String>) -> Result<MessageFilter, Problem> {
    let state = state.map(|text| text.parse::<MessageState>()).transpose();
    let state = state.map_err(|error| Problem::unprocessable(error.to_string()))?;
    let filter = state.into_iter().fold(MessageFilter::default(), MessageFilter::state);
    Ok(key.into_iter().fold(message_type.into_iter().fold(filter, MessageFilter::message_type), MessageFilter::key))
}

/// Whether a pause is what any of these messages waits for.
async fn waits_for_pause(server: &Server, NamedQueue { name, queue }: &NamedQueue, messages: &[MessageInfo]) -> bool {
    let subscription = server.subscription(name);
    messages.iter().any(|message| message.state == MessageState::Ready)
        && timeout(PAUSE_TIMEOUT, is_paused(queue, subscription.as_deref())).await == Ok(Some(true))
}

fn view(message: &MessageInfo, is_paused: bool, in_base64: bool) -> MessageView<'_> {
    if in_base64 { MessageView::in_base64(message, is_paused) } else { MessageView::new(message, is_paused) }
}

async fn reply(
    server: &Server,
    named: &NamedQueue,
    found: brimful::Result<MessageInfo>,
    in_base64: bool,
) -> Result<Response, Problem> {
    let message = found.map_err(|error| Problem::of_kinds(error, &MESSAGE_STATUSES))?;
    let is_paused = waits_for_pause(server, named, std::slice::from_ref(&message)).await;
    Ok(Json(view(&message, is_paused, in_base64)).into_response())
}

async fn list(State(server): State<Arc<Server>>, named: NamedQueue, query: ListQuery) -> Result<Response, Problem> {
    let (limit, in_base64, filter) =
        (query.limit()?, query.wants_base64()?, filter(query.state, query.r#type, query.key)?);
    let page = named.queue.messages(&filter, limit, query.after.as_deref()).await?;
    let is_paused = waits_for_pause(&server, &named, &page.messages).await;
    let messages = page.messages.iter().map(|message| view(message, is_paused, in_base64)).collect();
    Ok(Json(Page { messages, next: page.next.as_deref() }).into_response())
}

async fn show(
    State(server): State<Arc<Server>>,
    NamedMessage(named, id): NamedMessage,
    query: ListQuery,
) -> Result<Response, Problem> {
    let wait =
        query.wait.as_deref().map_or(Ok(Duration::ZERO), crate::text::duration).ok().filter(|it| *it <= LONGEST_WAIT);
    let wait = wait.ok_or_else(|| Problem::unprocessable("`wait` must be a duration such as 30s, of at most 5m"))?;
    let in_base64 = query.wants_base64()?;
    let draining = async {
        server.stopping.cancelled().await;
        sleep(WAIT_WHILE_DRAINING).await;
    };
    let found = tokio::select! {
        found = named.queue.wait_finished(&id, wait) => found,
        () = draining => named.queue.message(&id).await,
    }?;
    reply(&server, &named, found.ok_or_else(|| named.queue.no_such_message(&id)), in_base64).await
}

async fn cancel(State(server): State<Arc<Server>>, NamedMessage(named, id): NamedMessage) -> Result<Response, Problem> {
    reply(&server, &named, named.queue.cancel(id).await, false).await
}

async fn run_now(
    State(server): State<Arc<Server>>,
    NamedMessage(named, id): NamedMessage,
) -> Result<Response, Problem> {
    reply(&server, &named, named.queue.run_now(id).await, false).await
}

async fn progress(NamedMessage(named, id): NamedMessage, body: MessageBody) -> Result<Json<Id>, Problem> {
    let json = brimful::broker::without_byte_order_mark(&body.bytes);
    let progress: &RawValue = serde_json::from_slice(json).map_err(|error| Problem::of_json(&error, "JSON"))?;
    named.queue.set_progress(&id, progress).await.map_err(|error| Problem::of_kinds(error, &MESSAGE_STATUSES))?;
    Ok(Json(Id { id, duplicate: false }))
}

async fn purge(NamedQueue { queue, .. }: NamedQueue, body: JsonBody) -> Result<Json<Count>, Problem> {
    const SHAPE: &str = r#"either {"all": true}, or any of "state", "type" and "key""#;
    let PurgeBody { all, state, r#type, key } = object_of(body.json(), SHAPE)?;
    refuse_empty([&state, &r#type, &key])?;
    if state.as_ref().and_then(|state| state.parse().ok()).is_some_and(|state: MessageState| !state.is_waiting()) {
        return Err(Problem::unprocessable("a purge deletes only what waits: ready, delayed, blocked or held"));
    }
    match filter(state, r#type, key)? {
        everything if everything == MessageFilter::default() && !all => {
            Err(Problem::unprocessable(format!("expected {SHAPE}")))
        }
        filter => Ok(Json(Count { count: queue.purge(&filter).await? })),
    }
}
