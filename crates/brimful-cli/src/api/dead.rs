use axum::Json;
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use brimful::{DeadLetterFilter, Selection};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::messages::MESSAGE_STATUSES;
use super::openapi::{Api, Operation};
use super::problem::Problem;
use super::publish::time;
use super::request::{JsonBody, ListQuery, MessageBody, NamedMessage, NamedQueue, object_of, refuse_empty};
use crate::args::DeadFilter;
use crate::views::{CausesView, DeadLetterView};

const MAX_IDS: usize = 100_000;
const FILTERS: [(&str, &str); 5] = [
    ("type", "Only this type"),
    ("key", "Only this key"),
    ("cause", "Only the cause with this id"),
    ("contains", "Only those whose reason or body has this text, in any letter case"),
    ("before", "Only those that died no later than this time, in RFC 3339"),
];

#[derive(Serialize, JsonSchema)]
struct Page<'a> {
    messages: Vec<DeadLetterView<'a>>,
    next: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Count {
    pub count: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct SelectionBody<Id> {
    ids: Option<Vec<Id>>,
    #[serde(default)]
    all: bool,
    r#type: Option<String>,
    key: Option<String>,
    cause: Option<String>,
    contains: Option<String>,
    before: Option<String>,
}

enum Chosen {
    Selection(Selection),
    Matching(DeadLetterFilter),
}

pub(super) fn routes(api: Api) -> Api {
    let list_operation =
        Operation::new("listDeadLetters", "A page of dead letters, oldest first").limited().with_bodies();
    let list_operation =
        FILTERS.iter().fold(list_operation, |it, (name, text)| it.query(name, json!({ "type": "string" }), text));
    let mut selection_schema = json!({
        "type": "object",
        "description": "Either `ids`, or `all`, or at least one filter",
        "properties": {
            "ids": { "type": ["array", "null"], "items": { "type": "string" }, "maxItems": MAX_IDS },
            "all": { "type": "boolean" },
        },
        "additionalProperties": false,
    });
    for (name, text) in FILTERS {
        selection_schema["properties"][name] =
            json!({ "type": ["string", "null"], "minLength": 1, "description": text });
    }
    let with_selection = |id, summary| Operation::new(id, summary).takes(selection_schema.clone()).gives::<Count>(200);
    let causes_operation = Operation::new("listDeadLetterCauses", "Counts all dead letters by cause");
    let correct_operation =
        Operation::new("redriveCorrected", "Redrives one, with the request's body in place of its own");
    let dead = |rest: &str| format!("/v1/queues/{{queue}}/dead{rest}");
    api.add(Method::GET, &dead(""), list, list_operation.gives::<Page<'_>>(200))
        .add(Method::GET, &dead("/causes"), causes, causes_operation.gives::<CausesView<'_>>(200))
        .add(Method::POST, &dead("/redrive"), redrive, with_selection("redrive", "Queues dead letters again"))
        .add(Method::POST, &dead("/delete"), delete, with_selection("deleteDeadLetters", "Deletes dead letters"))
        .add(
            Method::POST,
            &dead("/{id}/redrive"),
            redrive_corrected,
            correct_operation.takes_anything().gives::<Count>(200),
        )
}

async fn list(NamedQueue { queue, .. }: NamedQueue, query: ListQuery) -> Result<Response, Problem> {
    let (limit, after) = (query.limit()?, query.after.clone());
    let view = if query.wants_base64()? { DeadLetterView::in_base64 } else { DeadLetterView::from };
    let page = queue.dead_letters_matching(&filter_of(query)?, limit, after.as_deref()).await?;
    Ok(Json(Page { messages: page.messages.iter().map(view).collect(), next: page.next.as_deref() }).into_response())
}

pub(super) fn filter_of(query: ListQuery) -> Result<DeadLetterFilter, Problem> {
    let ListQuery { r#type: message_type, key, cause, contains, before, .. } = query;
    Ok(DeadFilter { message_type, key, cause, contains, before: before_time(before)? }.into())
}

async fn causes(NamedQueue { queue, .. }: NamedQueue) -> Result<Response, Problem> {
    Ok(Json(CausesView::of(&queue.dead_letter_causes().await?)).into_response())
}

async fn redrive(NamedQueue { queue, .. }: NamedQueue, body: JsonBody) -> Result<Json<Count>, Problem> {
    let count = match chosen(body.json())? {
        Chosen::Selection(which) => queue.redrive(which).await,
        Chosen::Matching(filter) => queue.redrive_matching(&filter).await,
    }?;
    Ok(Json(Count { count }))
}

async fn delete(NamedQueue { queue, .. }: NamedQueue, body: JsonBody) -> Result<Json<Count>, Problem> {
    let count = match chosen(body.json())? {
        Chosen::Selection(which) => queue.delete_dead_letters(which).await,
        Chosen::Matching(filter) => queue.delete_dead_letters_matching(&filter).await,
    }?;
    Ok(Json(Count { count }))
}

async fn redrive_corrected(NamedMessage(named, id): NamedMessage, body: MessageBody) -> Result<Json<Count>, Problem> {
    if body.bytes.is_empty() {
        let remedy = r#"send the corrected body, or keep its own with {"ids": [...]} to …/dead/redrive"#;
        return Err(Problem::unprocessable(format!("the body is empty, and would replace the message's; {remedy}")));
    }
    let redriven = named.queue.redrive_with_body(id, body.bytes.clone()).await;
    redriven.map_err(|error| Problem::of_kinds(error, &MESSAGE_STATUSES))?;
    Ok(Json(Count { count: 1 }))
}

fn before_time(text: Option<String>) -> Result<Option<std::time::SystemTime>, Problem> {
    text.map(|text| time("`before`", &text)).transpose().map_err(Problem::unprocessable)
}

fn chosen(json: &[u8]) -> Result<Chosen, Problem> {
    const SHAPE: &str =
        r#"either {"ids": [...]} or {"all": true}, or any of "type", "key", "cause", "contains" and "before""#;
    // The first pass only counts the ids, so a list that is too long is refused without being allocated.
    if object_of::<SelectionBody<IgnoredAny>>(json, SHAPE)?.ids.is_some_and(|ids| ids.len() > MAX_IDS) {
        return Err(Problem::unprocessable("the ids are over the limit of 100,000; split them, or take `all`"));
    }
    let SelectionBody { ids, all, r#type: message_type, key, cause, contains, before } = object_of(json, SHAPE)?;
    refuse_empty([&message_type, &key, &cause, &contains, &before])?;
    let filter: DeadLetterFilter =
        DeadFilter { message_type, key, cause, contains, before: before_time(before)? }.into();
    match (ids, all, filter != DeadLetterFilter::default()) {
        (Some(ids), false, false) => Ok(Chosen::Selection(Selection::Ids(ids))),
        (None, true, false) => Ok(Chosen::Selection(Selection::All)),
        (None, _, true) => Ok(Chosen::Matching(filter)),
        _ => Err(Problem::unprocessable(format!("expected {SHAPE}"))),
    }
}
