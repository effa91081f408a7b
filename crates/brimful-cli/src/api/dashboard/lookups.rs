//! The dashboard's searches and counts.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::State;
use brimful::{Error, MessageFilter, MessageInfo, Queue};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};

use crate::api::dead::filter_of;
use crate::api::problem::Problem;
use crate::api::push::{Id, Store, of_notification};
use crate::api::queues::is_paused;
use crate::api::request::{ListQuery, NamedQueue};
use crate::api::scopes::Caller;
use crate::keys::Keys;
use crate::server::Server;
use crate::views::timestamp;

const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_TIMEOUT: Duration = Duration::from_secs(1);
const QUEUES_SEARCHED_AT_ONCE: usize = 16;
const MATCHES_PER_QUEUE: usize = 20;
const DEAD_LETTERS_PER_PAGE: usize = 1000;

#[derive(Default, Serialize)]
pub(super) struct Search {
    matches: Vec<Match>,
    /// The queues that may have more messages of this key.
    more: Vec<String>,
    unsearched: Vec<Value>,
}

#[derive(Serialize)]
struct Match {
    queue: String,
    id: String,
    r#type: Option<String>,
    key: Option<String>,
    state: &'static str,
    attempts: u32,
    published_at: Option<String>,
}

/// The message with this id and those with this key, and whether there may be more.
async fn search_queue(name: &str, queue: &Queue, text: &str) -> brimful::Result<(Vec<Match>, bool)> {
    let by_id = queue.message(text).await?;
    let by_key = queue.messages(&MessageFilter::default().key(text), MATCHES_PER_QUEUE, None).await?;
    let others = by_key.messages.into_iter().filter(|message| message.id != text);
    let found = by_id.into_iter().chain(others).map(|message: MessageInfo| Match {
        queue: name.to_owned(),
        id: message.id,
        r#type: message.message_type,
        key: message.key,
        state: message.state.as_str(),
        attempts: message.attempts,
        published_at: message.published_at.map(timestamp),
    });
    Ok((found.collect(), by_key.next.is_some()))
}

pub(super) async fn search(
    State(server): State<Arc<Server>>,
    caller: Caller,
    query: ListQuery,
) -> Result<Json<Search>, Problem> {
    let text = &query.q.ok_or_else(|| Problem::unprocessable("give an id or a key as `q`"))?;
    let (mut queues, deadline) = (server.queues().as_ref().clone(), Instant::now() + SEARCH_TIMEOUT);
    queues.retain(|name, _| caller.may_read(name));
    let search_one = |(name, queue): (String, Queue)| async move {
        let found = timeout_at(deadline, search_queue(&name, &queue, text)).await;
        (name, found.unwrap_or_else(|_| Err(Error::unavailable("the broker did not answer in time"))))
    };
    let (mut searches, mut search) =
        (stream::iter(queues).map(search_one).buffered(QUEUES_SEARCHED_AT_ONCE), Search::default());
    while let Some((name, found)) = searches.next().await {
        match found {
            Ok((matches, has_more)) => {
                search.matches.extend(matches);
                search.more.extend(has_more.then_some(name));
            }
            Err(error) => search.unsearched.push(json!({ "queue": name, "reason": error.to_string() })),
        }
    }
    Ok(Json(search))
}

pub(super) async fn keys(
    State(server): State<Arc<Server>>,
    NamedQueue { name, queue }: NamedQueue,
) -> Result<Json<Keys>, Problem> {
    let paused = timeout(PAUSE_TIMEOUT, is_paused(&queue, server.subscription(&name).as_deref())).await;
    Ok(Json(Keys::waiting(&queue, paused == Ok(Some(true))).await?))
}

/// Gives the `before` that keeps an action to the dead letters that were counted.
pub(super) async fn count_dead_letters(
    NamedQueue { queue, .. }: NamedQueue,
    query: ListQuery,
) -> Result<Json<Value>, Problem> {
    let filter = filter_of(query)?.before(SystemTime::now());
    let (mut count, mut before, mut after) = (0, None, None::<String>);
    loop {
        let page = queue.dead_letters_matching(&filter, DEAD_LETTERS_PER_PAGE, after.as_deref()).await?;
        count += page.messages.len();
        before = page.messages.iter().map(|letter| letter.died_at).fold(before, Option::max);
        after = page.next;
        if after.is_none() {
            return Ok(Json(json!({ "count": count, "before": before.map(timestamp) })));
        }
    }
}

pub(super) async fn push_causes(Store(store): Store, Id(id): Id) -> Result<Json<Value>, Problem> {
    let causes = store.causes(&id).await.map_err(of_notification)?.into_iter();
    let causes = causes.map(|cause| json!({ "code": cause.code, "count": cause.recipients, "reason": cause.reason }));
    Ok(Json(json!({ "causes": Value::from_iter(causes) })))
}
