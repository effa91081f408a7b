use std::sync::Arc;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use brimful::ErrorKind;
use brimful_push::{Notification, Notifications};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::dead::Count;
use super::openapi::{Api, Operation};
use super::problem::{Problem, describe_json_error};
use super::request::{JsonBody, ListQuery, idempotency_key, path};
use super::warnings::warn_of_ignored_headers;
use crate::server::Server;
use crate::views::{AcceptedView, ProgressView, timestamp};

pub(super) struct Store(pub Notifications);

impl FromRequestParts<Arc<Server>> for Store {
    type Rejection = Problem;

    async fn from_request_parts(_: &mut Parts, server: &Arc<Server>) -> Result<Self, Problem> {
        let off = || Problem::new(StatusCode::NOT_FOUND, "push is off; add a `push` section to the settings");
        server.push.as_ref().map(|push| Self(push.store.clone())).ok_or_else(off)
    }
}

pub(super) struct Id(pub String);

impl<S: Sync> FromRequestParts<S> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        path(parts).await.map(Self)
    }
}

/// For an error about the notification that the path names.
pub(super) fn of_notification(error: brimful::Error) -> Problem {
    Problem::of_kinds(
        error,
        &[(ErrorKind::NotFound, StatusCode::NOT_FOUND), (ErrorKind::Conflict, StatusCode::CONFLICT)],
    )
}

#[derive(Serialize, JsonSchema)]
struct NotificationPage {
    notifications: Vec<ProgressView>,
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct DeliveryPage {
    deliveries: Vec<DeliveryView>,
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct DeliveryView {
    address: String,
    kind: &'static str,
    state: &'static str,
    attempts: u32,
    /// Why it was given up on, such as `INVALID_ARGUMENT`.
    code: Option<String>,
    reason: Option<String>,
    at: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct AddressPage {
    addresses: Vec<AddressView>,
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct AddressView {
    address: String,
    kind: &'static str,
    at: String,
    /// Pass it as `after` on another day, for the addresses found since this one.
    cursor: String,
}

fn request_schema() -> Value {
    let (text, block) = (json!({ "type": ["string", "null"] }), json!({ "type": ["object", "null"] }));
    let addresses =
        json!({ "type": ["array", "null"], "items": { "type": "string", "minLength": 1 }, "maxItems": 100_000 });
    let texts = json!({ "type": ["object", "null"], "additionalProperties": { "type": "string" } });
    let displayed = json!({ "title": text, "body": text, "image": text });
    json!({
        "type": "object",
        "description": "Give `tokens` and `fids`, or a `topic`, or a `condition`. The blocks are as FCM names them",
        "additionalProperties": false,
        "properties": {
            "tokens": addresses, "fids": addresses, "topic": text, "condition": text,
            "notification": { "type": ["object", "null"], "properties": displayed, "additionalProperties": false },
            "data": texts, "android": block, "androidV2": block, "android_v2": block,
            "apns": block, "webpush": block, "fcm_options": texts, "fcmOptions": texts,
            "send_at": text, "collapse_id": text, "at_most_once": { "type": ["boolean", "null"] },
            "type": { "description": "Ignored" },
        },
        "examples": [{ "tokens": ["a-token"], "notification": { "title": "Sale" } }],
    })
}

pub(super) fn routes(api: Api) -> Api {
    let operation = |id, summary| Operation::new(id, summary).fails(&[404]);
    let states = json!({ "type": "string", "enum": ["pending", "sent", "failed", "unregistered", "cancelled", ""] });
    let accept_operation = operation("notify", "Stores a notification").idempotent().takes(request_schema());
    let deliveries_operation = operation("listDeliveries", "Each recipient's outcome")
        .query("state", states, "Only these")
        .query("code", json!({ "type": "string" }), "In place of a state: only those given up on with this code")
        .paged();
    let resend_operation = operation("resend", "Queues the failed recipients again").fails(&[409]);
    let list_operation = operation("listNotifications", "Notifications, newest first").paged();
    let addresses_operation = operation("listUnregistered", "The addresses that the app should forget").paged();
    let counts = |id, summary| operation(id, summary).gives::<ProgressView>(200);
    api.add(Method::POST, "/v1/notifications", accept, accept_operation.gives::<AcceptedView>(202))
        .add(Method::GET, "/v1/notifications", list, list_operation.gives::<NotificationPage>(200))
        .add(Method::GET, "/v1/notifications/{id}", progress, counts("getNotification", "A notification's progress"))
        .add(Method::DELETE, "/v1/notifications/{id}", cancel, counts("cancelNotification", "Cancels what is unsent"))
        .add(
            Method::GET,
            "/v1/notifications/{id}/deliveries",
            deliveries,
            deliveries_operation.gives::<DeliveryPage>(200),
        )
        .add(Method::POST, "/v1/notifications/{id}/resend", resend, resend_operation.gives::<Count>(200))
        .add(Method::GET, "/v1/push/unregistered", unregistered, addresses_operation.gives::<AddressPage>(200))
}

async fn accept(
    Store(store): Store,
    headers: HeaderMap,
    body: JsonBody,
) -> Result<(StatusCode, Json<AcceptedView>), Problem> {
    serde_json::from_slice::<IgnoredAny>(body.json()).map_err(|error| Problem::of_json(&error, "JSON"))?;
    warn_of_ignored_headers(&headers, |_| false, "a notification has all its fields in the body");
    let notification =
        Notification::from_json(body.json()).map_err(|error| Problem::unprocessable(describe_json_error(&error)))?;
    let accepted = match idempotency_key(&headers)? {
        Some(key) => store.accept_once(&key, notification).await,
        None => store.accept(notification).await,
    };
    Ok((StatusCode::ACCEPTED, Json(accepted?.into())))
}

async fn list(Store(store): Store, ListQuery { after, .. }: ListQuery) -> Result<Json<NotificationPage>, Problem> {
    let page = store.list(after.as_deref()).await?;
    Ok(Json(NotificationPage { notifications: page.items.into_iter().map(Into::into).collect(), next: page.next }))
}

async fn progress(Store(store): Store, Id(id): Id) -> Result<Json<ProgressView>, Problem> {
    Ok(Json(store.progress(&id).await.map_err(of_notification)?.into()))
}

async fn cancel(Store(store): Store, Id(id): Id) -> Result<Json<ProgressView>, Problem> {
    Ok(Json(store.cancel(&id).await.map_err(of_notification)?.into()))
}

async fn resend(Store(store): Store, Id(id): Id) -> Result<Json<Count>, Problem> {
    Ok(Json(Count { count: store.resend(&id).await.map_err(of_notification)? }))
}

async fn deliveries(
    Store(store): Store,
    Id(id): Id,
    ListQuery { state, code, after, .. }: ListQuery,
) -> Result<Json<DeliveryPage>, Problem> {
    let state = state.map(|state| state.parse()).transpose();
    let state = state.map_err(|error: brimful::Error| Problem::unprocessable(error.to_string()))?;
    let page = match (state, code) {
        (state, None) => store.deliveries(&id, state, after.as_deref()).await,
        (None, Some(code)) => store.deliveries_of_cause(&id, &code, after.as_deref()).await,
        (Some(_), Some(_)) => return Err(Problem::unprocessable("give either `state` or `code`, and not both")),
    };
    let page = page.map_err(of_notification)?;
    let deliveries = page.items.into_iter().map(|delivery| DeliveryView {
        address: delivery.recipient.address().to_owned(),
        kind: delivery.recipient.kind(),
        state: delivery.state.as_str(),
        attempts: delivery.attempts,
        code: delivery.code,
        reason: delivery.reason,
        at: delivery.finished_at.map(timestamp),
    });
    Ok(Json(DeliveryPage { deliveries: deliveries.collect(), next: page.next }))
}

async fn unregistered(Store(store): Store, ListQuery { after, .. }: ListQuery) -> Result<Json<AddressPage>, Problem> {
    let page = store.unregistered(after.as_deref()).await?;
    let addresses = page.items.iter().map(|entry| AddressView {
        address: entry.recipient.address().to_owned(),
        kind: entry.recipient.kind(),
        at: timestamp(entry.at),
        cursor: entry.cursor.clone(),
    });
    Ok(Json(AddressPage { addresses: addresses.collect(), next: page.next }))
}
