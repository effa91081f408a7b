use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use brimful::{HeldBy, Queue};
use futures_util::{StreamExt, stream};
use indexmap::IndexSet;
use serde::Serialize;
use tokio::time::timeout;

use crate::brokers::Brokers;
use crate::error::{describe, is_usage_error};
use crate::findings::{self, Facts, Finding, MINUTES_EXAMINED, Severity, may_have_stuck_keys};
use crate::fleet::{Fleet, PUSH_QUEUE, Snapshot, Span, Time};
use crate::keys::Keys;
use crate::schedules::{QueueSchedule, overdue_ticks};
use crate::settings::Settings;
use crate::terminal::{escape_controls, format_age, format_count, print_json, print_line, print_table};
use crate::views::{Depths, Hold};

/// For what only findings need.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Enough that a silent broker's queues time out together, and too few to crowd a database.
const QUEUES_READ_AT_ONCE: usize = 16;

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    depths: Depths,
    /// `None` if the queue has no shared store, or the store does not answer.
    paused: Option<bool>,
    /// The types whose messages wait for a server that has a route for them.
    unrouted: BTreeSet<String>,
    /// Why the store did not answer.
    store_error: Option<String>,
    findings: Vec<Finding>,
    #[serde(skip)]
    blocked_keys: Option<Keys>,
    #[serde(skip)]
    overdue: Vec<(String, Time)>,
}

/// A queue as far as it could be connected to.
struct Connected {
    name: String,
    queue: anyhow::Result<Queue>,
    with_store: anyhow::Result<Queue>,
}

pub async fn run(settings: &Settings, only: Option<String>, json: bool) -> anyhow::Result<()> {
    let mut brokers = Brokers::new(settings);
    if let Some(name) = only {
        let queue = Ok(brokers.existing_queue(&name).await?);
        let with_store = brokers.queue_with_store(&name).await;
        return match read_all(settings, &mut brokers, vec![Connected { name, queue, with_store }]).await {
            (.., Some(error)) => Err(error),
            (one, ..) => Ok(if json { print_json(&one[0]) } else { show_with_findings(&one, Vec::new()) }?),
        };
    }
    let (names, listing_error) = match brokers.queue_names().await {
        Ok(names) => (names, None),
        Err(error) => (settings.queues.keys().cloned().collect(), Some(error)),
    };
    let mut connected = Vec::new();
    for name in names {
        let (queue, with_store) = (brokers.queue(&name).await, brokers.queue_with_store(&name).await);
        connected.push(Connected { name, queue, with_store });
    }
    let (all, of_push, error) = read_all(settings, &mut brokers, connected).await;
    let has_answer = all.iter().any(|status| status.depths.error.is_none());
    let error = match listing_error.or(error) {
        Some(error) if !has_answer || is_usage_error(&error) => return Err(error),
        error => error,
    };
    let printed = match (json, all.is_empty() && of_push.is_empty()) {
        (true, _) => print_json(&all),
        (false, true) => print_line("There are no queues yet."),
        (false, false) => show_with_findings(&all, of_push),
    };
    error.map_or(Ok(printed?), |error| Err(error.context("not every queue could be read")))
}

/// Each queue's status, the findings about push, and the first error of a broker.
async fn read_all(
    settings: &Settings,
    brokers: &mut Brokers<'_>,
    connected: Vec<Connected>,
) -> (Vec<Status>, Vec<Finding>, Option<anyhow::Error>) {
    let fleet = Fleet::new(settings, brokers, connected.iter().map(|it| &it.name), &Fleet::default()).await;
    // A schedule that is wrong or out of reach is for `check` and the queue's own status to report.
    let schedules: Vec<_> = brokers.schedules().await.unwrap_or_default().into_values().collect();
    let reading = stream::iter(connected).map(|queue| Status::read(settings, queue, &schedules));
    let span = Span::last_minutes(MINUTES_EXAMINED);
    let (snapshot, (mut all, errors)) = tokio::join!(
        Arc::new(fleet).read(span, TIMEOUT),
        reading.buffered(QUEUES_READ_AT_ONCE).unzip::<_, _, Vec<_>, Vec<_>>()
    );
    all.iter_mut().for_each(|status| status.findings = status.examine(&snapshot, span));
    let of_push =
        settings.push.as_ref().map(|_| Status::of(Depths::unknown(PUSH_QUEUE, "", None)).examine(&snapshot, span));
    (all, of_push.unwrap_or_default(), errors.into_iter().flatten().next())
}

impl Status {
    fn of(depths: Depths) -> Self {
        let (unrouted, findings, overdue) = Default::default();
        Self { depths, paused: None, unrouted, store_error: None, findings, blocked_keys: None, overdue }
    }

    /// What the queue's broker and its store know, and the broker's error.
    async fn read(
        settings: &Settings,
        connected: Connected,
        schedules: &[QueueSchedule],
    ) -> (Self, Option<anyhow::Error>) {
        let Connected { name, queue, with_store } = connected;
        let own = settings.queue(&name);
        let of_broker = async {
            let queue = queue?;
            // A memory broker lives inside the server. This process has only an empty copy, so the depths are unknown.
            if !queue.capabilities().durable {
                return Ok(Self::of(Depths::unknown(&name, &own.group, None)));
            }
            let mut status = Self::of(Depths::read(&name, &queue).await?);
            if may_have_stuck_keys(&status.depths) {
                status.blocked_keys = timeout(TIMEOUT, Keys::blocked(&queue)).await.ok().and_then(Result::ok);
            }
            anyhow::Ok(status)
        };
        let of_store = async {
            let Some(queue) = Some(with_store?).filter(Queue::has_shared_store) else { return Ok(None) };
            let (paused, unrouted) = tokio::join!(queue.is_paused(), queue.unrouted_types());
            anyhow::Ok(Some((paused?, unrouted.unwrap_or_default())))
        };
        let (status, stored, overdue) = tokio::join!(of_broker, of_store, overdue_ticks(schedules, &name, TIMEOUT));
        let (status, error) = match status {
            Ok(status) => (status, None),
            Err(error) => (Self::of(Depths::unknown(&name, &own.group, Some(describe(&error)))), Some(error)),
        };
        let store_error = stored.as_ref().err().map(describe);
        let (paused, unrouted) = stored.ok().flatten().unzip();
        let unrouted = unrouted.into_iter().flatten().collect();
        (Self { paused, unrouted, store_error, overdue, ..status }, error)
    }

    fn examine(&self, snapshot: &Snapshot, span: Span) -> Vec<Finding> {
        let Self { depths, unrouted, overdue, .. } = self;
        let (group, blocked_keys) = (&snapshot.group(&depths.name), self.blocked_keys.as_ref());
        let (is_paused, is_store_down) = (self.paused == Some(true), self.store_error.is_some());
        Facts { depths, group, span, is_paused, is_store_down, unrouted, blocked_keys, overdue, now: Time::now() }
            .findings()
    }
}

fn show_with_findings(all: &[Status], mut found: Vec<Finding>) -> io::Result<()> {
    show_depths(&all.iter().map(|status| &status.depths).collect::<Vec<_>>())?;
    found.extend(all.iter().flat_map(|status| status.findings.clone()));
    findings::sort(&mut found);
    show_findings(&found)
}

/// Shows the depths of some groups, with what the broker alone finds.
pub(super) fn show(all: &[&Depths]) -> io::Result<()> {
    show_depths(all)?;
    show_findings(&all.iter().flat_map(|depths| findings::of_depths(depths)).collect::<Vec<_>>())
}

fn show_depths(all: &[&Depths]) -> io::Result<()> {
    let row = |depths: &&Depths| {
        let [ready, delayed, in_flight, dead] =
            [depths.ready, depths.delayed, depths.in_flight, depths.dead].map(format_count);
        let oldest = format_age(depths.oldest_age_seconds.map(Duration::from_secs_f64));
        [depths.name.clone(), depths.group.clone(), ready, delayed, in_flight, dead, oldest]
    };
    print_table(["QUEUE", "GROUP", ">READY", ">DELAYED", ">IN FLIGHT", ">DEAD", ">OLDEST"], all.iter().map(row))?;
    let waiting: Vec<_> = all.iter().flat_map(|depths| blocked_and_held(depths)).collect();
    if !waiting.is_empty() {
        print_line("")?;
        print_table(["QUEUE", "GROUP", ">OF THE READY", "ARE"], waiting)?;
    }
    Ok(())
}

fn show_findings(findings: &[Finding]) -> io::Result<()> {
    let lines = |Finding { severity, queue, since, text, reason, remedy, .. }: &Finding| {
        let label = match severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Notice => "note",
        };
        let since = since.map(|at| format!("Since {}, for {}.", at.text(), format_age(Some(Time::now().since(at)))));
        let details = [since, reason.as_ref().map(|reason| format!("Reason: {reason}")), Some(remedy.clone())];
        let details = details.into_iter().flatten().map(|detail| format!("\n  {}", escape_controls(&detail)));
        format!("\n{label}: {}{}", escape_controls(&format!("{queue}: {text}")), String::from_iter(details))
    };
    // Several groups of one queue may each name the group that holds its trimming back.
    findings.iter().map(lines).collect::<IndexSet<_>>().iter().try_for_each(print_line)
}

fn blocked_and_held(depths: &Depths) -> impl Iterator<Item = [String; 4]> {
    let held = depths.holds.iter().map(|Hold { route, by, count }| {
        let state = match (route, by) {
            (Some(route), HeldBy::Breaker) => format!("held by the breaker of route {route}"),
            (Some(route), _) => format!("held by a limit of route {route}"),
            (None, HeldBy::Breaker) => "held while their keys are throttled".to_owned(),
            (None, _) => "held by a limit on their keys".to_owned(),
        };
        (*count, state)
    });
    let blocked =
        depths.blocked.filter(|count| *count > 0).map(|count| (count, "blocked behind their keys".to_owned()));
    held.chain(blocked).map(|(count, state)| [depths.name.clone(), depths.group.clone(), format_count(count), state])
}
