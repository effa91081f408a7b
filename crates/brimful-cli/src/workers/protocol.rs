//! The frames of the worker protocol, as `docs/worker-protocol.md` describes them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brimful::broker::limits::{MAX_NAME_BYTES, MAX_REASON_BYTES};
use brimful::{Context, Failure};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

pub const PROTOCOL_VERSION: &str = "1";
/// Room for one result, however it is escaped.
pub(super) const MAX_WORKER_FRAME_BYTES: usize = 2 * 1024 * 1024;
pub(super) const MAX_CREDIT: usize = 10_000;
const MAX_ROUTES: usize = 1000;
/// A frame takes no further run once it has this much, so that a worker can start on a large backlog's first runs.
const FULL_FRAME_BYTES: usize = 1024 * 1024;
pub(super) const HEARTBEAT: &[u8] = b"{}\n";

#[derive(Deserialize)]
pub(super) struct FirstFrame {
    pub hello: Hello,
}

#[derive(Deserialize)]
pub(super) struct Hello {
    pub name: String,
    pub version: Option<String>,
    pub routes: Vec<Offer>,
}

/// A route that a worker has a handler for.
#[derive(Deserialize)]
pub(super) struct Offer {
    pub name: String,
    /// Whether the handler takes several messages in one run.
    #[serde(default)]
    pub batch: bool,
}

impl Hello {
    pub fn check(&self) -> Result<(), String> {
        let mut names = self.routes.iter().map(|route| &route.name).chain([&self.name]).chain(&self.version);
        if names.any(|name| name.len() > MAX_NAME_BYTES) || !(1..=MAX_ROUTES).contains(&self.routes.len()) {
            return Err(format!("a hello needs 1 to {MAX_ROUTES} routes, and names of at most {MAX_NAME_BYTES} bytes"));
        }
        Ok(())
    }
}

#[derive(Deserialize)]
pub(super) struct WorkerFrame<'a> {
    pub credit: Option<usize>,
    #[serde(default, borrow)]
    pub reports: Vec<Report<'a>>,
}

#[derive(Deserialize)]
pub(super) struct Report<'a> {
    #[serde(rename = "ref")]
    pub reference: u64,
    pub index: Option<usize>,
    #[serde(borrow)]
    pub progress: Option<&'a RawValue>,
    pub result: Option<String>,
    pub failure: Option<ReportedFailure>,
    #[serde(default)]
    pub done: bool,
}

#[derive(Deserialize)]
pub(super) struct ReportedFailure {
    kind: FailureKind,
    reason: Option<String>,
    wait_ms: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum FailureKind {
    Retry,
    Permanent,
    Unavailable,
    Release,
}

impl ReportedFailure {
    pub fn into_failure(self) -> Failure {
        let reason = self.reason.as_deref().filter(|it| !it.is_empty()).unwrap_or("the worker gave no reason");
        // The end is kept, since a traceback ends in its cause.
        let reason = &reason[reason.ceil_char_boundary(reason.len().saturating_sub(MAX_REASON_BYTES))..];
        match (self.kind, self.wait_ms.map(Duration::from_millis)) {
            (FailureKind::Retry, None) => Failure::retry(reason),
            (FailureKind::Retry, Some(wait)) => Failure::retry_after(wait, reason),
            (FailureKind::Permanent, _) => Failure::permanent(reason),
            (FailureKind::Unavailable, wait) => Failure::throttled(wait, reason),
            (FailureKind::Release, _) => Failure::interrupted("the worker gave the message back"),
        }
    }
}

/// One call of a worker's handler.
#[derive(Clone)]
pub(super) struct Run {
    pub route: Arc<str>,
    /// Never empty.
    pub messages: Arc<[Context]>,
    pub trace: Vec<(String, String)>,
}

#[derive(Serialize)]
struct RunHead<'a> {
    r#ref: u64,
    route: &'a str,
    run: u64,
    deadline: u64,
    #[serde(skip_serializing_if = "<[_]>::is_empty", serialize_with = "as_object")]
    trace: &'a [(String, String)],
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    keeps_result: bool,
    #[serde(serialize_with = "as_heads")]
    messages: &'a [Context],
}

#[derive(Serialize)]
struct MessageHead<'a> {
    id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    attempt: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<Headers<'a>>,
    size: usize,
}

struct Headers<'a>(&'a Context);

impl Serialize for Headers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.headers())
    }
}

fn as_object<S: Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

fn as_heads<S: Serializer>(messages: &[Context], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(messages.iter().map(|cx| MessageHead {
        id: cx.id(),
        r#type: cx.message_type(),
        key: cx.key(),
        attempt: cx.attempt(),
        headers: cx.headers().next().map(|_| Headers(cx)),
        size: cx.body().len(),
    }))
}

/// What a worker has yet to be sent.
#[derive(Default)]
pub(super) struct Outbox {
    /// Each with its reference.
    pub runs: Vec<(u64, Run)>,
    pub cancel: Vec<u64>,
    pub credit: Option<usize>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.cancel.is_empty() && self.credit.is_none()
    }

    /// The runs come first, since a cancellation or a credit must not overtake them.
    pub fn frames(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut rest = &self.runs[..];
        let runs = std::iter::from_fn(move || (!rest.is_empty()).then(|| frame_of_runs(&mut rest)));
        let control = (!self.cancel.is_empty() || self.credit.is_some()).then(|| {
            let mut head = serde_json::json!({ "cancel": self.cancel });
            self.credit.into_iter().for_each(|credit| head["credit"] = credit.into());
            frame_of(&head)
        });
        runs.chain(control)
    }
}

/// A frame with no bodies.
pub(super) fn frame_of(head: &serde_json::Value) -> Vec<u8> {
    format!("{head}\n").into_bytes()
}

/// Takes as many of `runs` as fill a frame.
fn frame_of_runs(runs: &mut &[(u64, Run)]) -> Vec<u8> {
    let (mut frame, mut body_bytes, mut count) = (br#"{"runs":["#.to_vec(), 0, 0);
    while let Some((reference, Run { route, messages, trace })) = runs.get(count)
        && frame.len() + body_bytes < FULL_FRAME_BYTES
    {
        let first = &messages[0];
        let deadline = first.deadline().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let (run, keeps_result) = (first.run(), first.keeps_result());
        if count > 0 {
            frame.push(b',');
        }
        let head = RunHead { r#ref: *reference, route, run, deadline, trace, keeps_result, messages };
        serde_json::to_writer(&mut frame, &head).expect("it has only strings and numbers");
        body_bytes += messages.iter().map(|cx| cx.body().len()).sum::<usize>();
        count += 1;
    }
    frame.extend_from_slice(b"]}\n");
    frame.reserve_exact(body_bytes);
    let (taken, rest) = runs.split_at(count);
    taken.iter().flat_map(|(_, run)| run.messages.iter()).for_each(|cx| frame.extend_from_slice(cx.body()));
    *runs = rest;
    frame
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded_config())]

        #[test]
        fn any_reported_failure_has_a_reason_within_the_limit(
            kind in "retry|permanent|unavailable|release",
            reason in proptest::option::of("[a한😀\0]{0,3000}"),
            wait_ms: Option<u64>,
        ) {
            let failure = serde_json::json!({ "kind": kind, "reason": reason, "wait_ms": wait_ms });
            let frame = serde_json::json!({ "reports": [{ "ref": 1, "failure": failure }] }).to_string();
            let failure = serde_json::from_str::<WorkerFrame<'_>>(&frame).unwrap().reports.remove(0).failure;
            let reason = failure.unwrap().into_failure().to_string();
            assert!((1..=MAX_REASON_BYTES).contains(&reason.len()));
        }
    }
}
