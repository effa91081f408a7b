//! What is wrong with a queue, in sentences. The dashboard and `brimful status` gather the same facts, and show the same findings.

mod backlog;
mod broker;
mod handlers;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Serialize, Serializer};

pub use self::backlog::may_have_stuck_keys;
pub use self::broker::of_depths;
use crate::fleet::{Group, Span, Time};
use crate::keys::Keys;
use crate::views::Depths;

/// How many minutes of history findings look at.
pub const MINUTES_EXAMINED: u64 = 10;

/// What is known of one queue.
pub struct Facts<'a> {
    pub depths: &'a Depths,
    pub group: &'a Group<'a>,
    pub span: Span,
    pub is_paused: bool,
    /// Whether the store fails the queue's own calls too, and not only those for reports.
    pub is_store_down: bool,
    /// The types whose messages wait for a route, beside those that heartbeats name.
    pub unrouted: &'a BTreeSet<String>,
    pub blocked_keys: Option<&'a Keys>,
    /// Each of the queue's schedules that has an overdue tick, and that tick.
    pub overdue: &'a [(String, Time)],
    pub now: Time,
}

#[derive(Clone, Serialize)]
pub struct Finding {
    kind: Kind,
    pub severity: Severity,
    pub queue: String,
    route: Option<String>,
    #[serde(serialize_with = "serialize_time")]
    pub since: Option<Time>,
    /// One sentence, which does not name the queue.
    pub text: String,
    /// The handler's or the broker's own error.
    pub reason: Option<String>,
    pub remedy: String,
    /// The id of the message concerned.
    message: Option<String>,
    schedule: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Broker,
    Store,
    HandlerDown,
    HandlerFailing,
    HandlerHanging,
    NoWorker,
    NoServer,
    Backlog,
    StuckKey,
    Limit,
    MissedTick,
    Partition,
    Unrouted,
    Disagreement,
    Lost,
    TrimHeld,
    Paused,
    DeadLetters,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Messages that should run do not.
    Error,
    Warning,
    /// Worth knowing, while all is well.
    Notice,
}

fn serialize_time<S: Serializer>(time: &Option<Time>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(Time::text).serialize(serializer)
}

impl Finding {
    fn new(kind: Kind, severity: Severity, text: impl Into<String>, remedy: impl Into<String>) -> Self {
        let (text, remedy, queue) = (text.into(), remedy.into(), String::new());
        Self {
            kind,
            severity,
            queue,
            route: None,
            since: None,
            text,
            reason: None,
            remedy,
            message: None,
            schedule: None,
        }
    }

    fn since(self, since: impl Into<Option<Time>>) -> Self {
        Self { since: since.into(), ..self }
    }

    fn reason(self, reason: impl ToString) -> Self {
        Self { reason: Some(reason.to_string()), ..self }
    }

    fn route(self, route: &str) -> Self {
        Self { route: Some(route.to_owned()), ..self }
    }
}

impl Facts<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let mut all = [broker::findings(self), handlers::findings(self), backlog::findings(self)].concat();
        all.iter_mut().for_each(|finding| finding.queue.clone_from(&self.depths.name));
        sort(&mut all);
        all
    }

    /// When the oldest unfinished message was published.
    fn oldest(&self) -> Option<Time> {
        self.depths.oldest_age_seconds.map(|age| self.now.minus(Duration::from_secs_f64(age)))
    }
}

/// The worst first, and then by kind, since an earlier kind is often the cause of a later one. The order of equals stays.
pub fn sort(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| (finding.severity, finding.kind as u8));
}

/// "" if all of them have the trouble, and otherwise as in " on 1 of 3 servers".
fn on_servers(troubled: usize, all: usize) -> String {
    if troubled == all { String::new() } else { format!(" on {troubled} of {all} servers") }
}
