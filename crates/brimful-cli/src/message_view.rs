//! A message as the HTTP API and the commands show it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use brimful::{HeldBy, MessageInfo, MessageState, WaitsFor};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::views::{Body, as_json, timestamp};

#[derive(Serialize, JsonSchema)]
pub struct MessageView<'a> {
    id: &'a str,
    r#type: Option<&'a str>,
    key: Option<&'a str>,
    priority: &'static str,
    /// `ready`, `delayed`, `blocked`, `held`, `running`, `done`, `cancelled` or `dead`.
    state: &'static str,
    attempts: u32,
    published_at: Option<String>,
    /// When its delay or its backoff ends.
    due_at: Option<String>,
    finished_at: Option<String>,
    /// Null unless it waits.
    pub waits_for: Option<Wait<'a>>,
    last_error: Option<&'a str>,
    progress: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    progress_base64: Option<String>,
    headers: IndexMap<&'a str, &'a str>,
    #[serde(flatten)]
    body: Body<'a>,
    /// Null if there is none, or if it is not JSON.
    result: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result_base64: Option<String>,
    /// Whether the result is only the start of what the handler gave.
    result_cut: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Wait<'a> {
    /// `time`, `key`, `breaker`, `limit`, `pause`, `slot` or `consumer`.
    kind: &'static str,
    /// The same in words, for people.
    pub text: String,
    /// The id of the message that blocks its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind: Option<&'a str>,
    /// The route that a breaker or a limit holds back. It is missing if they hold the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<&'a str>,
}

impl<'a> MessageView<'a> {
    /// `is_paused` tells whether the message's group is paused.
    pub fn new(message: &'a MessageInfo, is_paused: bool) -> Self {
        // A result that is cut could pass for whole JSON, if it is a long number.
        let result = message.result.as_deref().filter(|_| !message.is_result_cut).and_then(as_json);
        Self {
            id: &message.id,
            r#type: message.message_type.as_deref(),
            key: message.key.as_deref(),
            priority: message.priority.as_str(),
            state: message.state.as_str(),
            attempts: message.attempts,
            published_at: message.published_at.map(timestamp),
            due_at: message.due_at.map(timestamp),
            finished_at: message.finished_at.map(timestamp),
            waits_for: Wait::of(message, is_paused),
            last_error: message.last_error.as_deref(),
            progress: message.progress.as_deref().and_then(as_json),
            progress_base64: None,
            headers: message.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect(),
            body: Body::of(&message.body),
            result,
            result_base64: message.result.as_ref().filter(|_| result.is_none()).map(|bytes| BASE64.encode(bytes)),
            result_cut: message.is_result_cut,
        }
    }

    /// With its body, progress and result in base64, even if they are JSON.
    pub fn in_base64(message: &'a MessageInfo, is_paused: bool) -> Self {
        let [progress_base64, result_base64] =
            [&message.progress, &message.result].map(|it| it.as_ref().map(|it| BASE64.encode(it)));
        let body = Body::in_base64(&message.body);
        Self { body, progress: None, progress_base64, result: None, result_base64, ..Self::new(message, is_paused) }
    }
}

impl<'a> Wait<'a> {
    pub fn of(message: &'a MessageInfo, is_paused: bool) -> Option<Self> {
        let wait = |kind, text: &str| Self { kind, text: text.to_owned(), behind: None, route: None };
        Some(match (message.state, &message.waits_for) {
            (_, Some(WaitsFor::Consumer)) => wait("consumer", "its handler to stop, or its lease to end"),
            (MessageState::Delayed, _) if message.last_error.is_some() => wait("time", "its next attempt"),
            (MessageState::Delayed, _) => wait("time", "the end of its delay"),
            (_, Some(WaitsFor::Key { behind })) => {
                let earlier = behind.as_deref().unwrap_or("an earlier message");
                Self { behind: behind.as_deref(), ..wait("key", &format!("{earlier}, which has the same key")) }
            }
            (_, Some(WaitsFor::Hold { route, by })) => {
                let held = route.as_ref().map_or("its key".to_owned(), |route| format!("route {route:?}"));
                let text = if *by == HeldBy::Limit {
                    format!("a limit on {held}")
                } else {
                    format!("{held} to be available again")
                };
                Self { route: route.as_deref(), ..wait(by.as_str(), &text) }
            }
            (state, _) if !state.is_waiting() => return None,
            _ if is_paused => wait("pause", "the queue to be resumed"),
            (_, Some(WaitsFor::Slot)) => wait("slot", "a free slot on the server that has fetched it"),
            _ => wait("slot", "its turn, on a server that consumes the queue"),
        })
    }
}
