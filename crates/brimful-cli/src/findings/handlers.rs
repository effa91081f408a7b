//! Findings about each route's handler, and the limits on it.

use std::time::Duration;

use super::{Facts, Finding, Kind, Severity, on_servers};
use crate::fleet::{PUSH_QUEUE, RouteReport, Time};
use crate::terminal::{format_age, format_count};
use crate::text::count;

/// A limit that has held messages back for less than this is only smoothing a burst.
const LIMIT_BINDS_AFTER: Duration = Duration::from_secs(10);
const RAISE_LIMIT: &str = "If the handler can take more, raise its `rate_limit`, `concurrency` or `limits`.";

/// One route, as the servers that have it report it.
struct Route<'a> {
    /// What sentences call its handler.
    handler: String,
    name: &'a str,
    reports: Vec<&'a RouteReport>,
    facts: &'a Facts<'a>,
}

pub(super) fn findings(facts: &Facts<'_>) -> Vec<Finding> {
    let mut all = Vec::new();
    for (name, reports) in facts.group.routes() {
        let handler =
            if facts.depths.name == PUSH_QUEUE { "FCM".to_owned() } else { format!("The handler of route {name}") };
        let route = Route { handler, name, reports, facts };
        let found = [route.no_worker().or_else(|| route.down()), route.failing(), route.hanging(), route.at_limit()];
        all.extend(found.into_iter().flatten().map(|finding| finding.route(name)));
    }
    all.extend(queue_at_limit(facts).or_else(|| keys_at_limit(facts)));
    all
}

impl Route<'_> {
    fn no_worker(&self) -> Option<Finding> {
        let since = self.reports.iter().map(|it| it.no_worker_since).collect::<Option<Vec<_>>>()?.into_iter().max();
        let severity = if self.facts.depths.ready == Some(0) { Severity::Warning } else { Severity::Error };
        let text = format!("No worker is connected for route {}.", self.name);
        let remedy = "Start a worker that names the route. Its messages wait, and spend no attempts.";
        Some(Finding::new(Kind::NoWorker, severity, text, remedy).since(since))
    }

    fn down(&self) -> Option<Finding> {
        let outages: Vec<_> = self.reports.iter().filter_map(|it| it.outage.as_ref()).collect();
        let first = outages.iter().min_by_key(|outage| outage.since)?;
        // A server that has had no message of the route since then does not know yet, so no share of servers is given.
        let remedy = "Work resumes by itself once it answers, and its messages spend no attempts meanwhile.";
        let finding = Finding::new(Kind::HandlerDown, Severity::Error, format!("{} is down.", self.handler), remedy);
        Some(finding.since(first.since).reason(&first.reason))
    }

    fn failing(&self) -> Option<Finding> {
        let is_push = self.facts.depths.name == PUSH_QUEUE;
        let spells = self.reports.iter().filter_map(|it| it.failing.as_ref());
        // Every campaign meets devices whose app was removed, and there is nothing to mend.
        let spells: Vec<_> = spells.filter(|spell| !(is_push && spell.reason.starts_with("UNREGISTERED"))).collect();
        let first = spells.iter().min_by_key(|spell| spell.since)?;
        let failed: u64 = spells.iter().map(|spell| spell.failed).sum();
        let attempts = failed + spells.iter().map(|spell| spell.succeeded).sum::<u64>();
        let text = format!(
            "{} is failing{}: {} of {} failed.",
            self.handler,
            on_servers(spells.len(), self.reports.len()),
            format_count(failed),
            count(attempts, "attempt"),
        );
        let severity = if failed * 2 > attempts { Severity::Error } else { Severity::Warning };
        let remedy = match is_push {
            true => "A notification's page has each cause. Mend it, and resend.",
            false => "Fix it before its messages run out of attempts, or redrive them afterwards.",
        };
        Some(Finding::new(Kind::HandlerFailing, severity, text, remedy).since(first.since).reason(&first.reason))
    }

    fn hanging(&self) -> Option<Finding> {
        let run = self.reports.iter().filter_map(|it| it.hanging.as_ref()).min_by_key(|run| run.since)?;
        let age = format_age(Some(self.facts.now.since(run.since)));
        let text = format!("{} may be hanging: it has had message {} for {age}.", self.handler, run.id);
        let remedy = "See what it waits for. A lower `timeout` frees its slot sooner.";
        let finding = Finding::new(Kind::HandlerHanging, Severity::Warning, text, remedy).since(run.since);
        Some(Finding { message: Some(run.id.clone()), ..finding })
    }

    fn at_limit(&self) -> Option<Finding> {
        // A server holds a route back while it has no worker, which is no limit of the user's.
        let reports = self.reports.iter().filter(|it| it.no_worker_since.is_none());
        let since = binds_since(reports.filter_map(|it| it.at_limit_since), self.facts)?;
        let (text, remedy) = match self.reports.iter().any(|it| it.goes_to_workers) {
            true => {
                ("has more messages than its workers or its limits let run", "Add workers, or raise their concurrency.")
            }
            false => ("is held back by a limit", RAISE_LIMIT),
        };
        Some(Finding::new(Kind::Limit, Severity::Warning, format!("Route {} {text}.", self.name), remedy).since(since))
    }
}

fn binds_since(starts: impl Iterator<Item = Time>, facts: &Facts<'_>) -> Option<Time> {
    starts.min().filter(|since| facts.now.since(*since) >= LIMIT_BINDS_AFTER)
}

fn queue_at_limit(facts: &Facts<'_>) -> Option<Finding> {
    // Push ramps its own rate up, and a consumer whose routes are all down or without workers is closed as if by a limit.
    let is_stopped = |route: &RouteReport| route.outage.is_some() || route.no_worker_since.is_some();
    let consumers =
        facts.group.consumers.iter().filter(|(_, it)| it.error.is_none() && !it.routes.iter().all(is_stopped));
    let since = binds_since(consumers.filter_map(|(_, it)| it.at_limit_since), facts)?;
    let finding = |text: &str| Finding::new(Kind::Limit, Severity::Warning, text, RAISE_LIMIT).since(since);
    match facts.group.routes().keys().collect::<Vec<_>>()[..] {
        _ if facts.depths.name == PUSH_QUEUE => None,
        // The engine treats a lone route's limit as the queue's.
        [only] => Some(finding(&format!("Route {only} is held back by a limit.")).route(only)),
        _ => Some(finding("Every route is held back by the queue's limit.")),
    }
}

/// Holding one key back while the others run is what such a limit is for, so this is only a notice.
fn keys_at_limit(Facts { depths, .. }: &Facts<'_>) -> Option<Finding> {
    let held: u64 = depths.holds.iter().filter(|hold| hold.route.is_none()).map(|hold| hold.count).sum();
    let text = format!("A limit on their keys, or a 429 for them, holds {} back.", count(held, "message"));
    (held > 0).then(|| Finding::new(Kind::Limit, Severity::Notice, text, "The queue's page shows which keys they are."))
}
