//! Findings about the broker, the store, and the group's state in them.

use super::{Facts, Finding, Kind, Severity, on_servers};
use crate::text::count;
use crate::views::Depths;

pub(super) fn findings(facts: &Facts<'_>) -> Vec<Finding> {
    // The store is usually the broker, so its error would only be repeated.
    let unanswered = broker(facts).or_else(|| store(facts));
    let paused = facts.is_paused.then(|| {
        let remedy = format!("Resume it on the dashboard, or with `POST /v1/queues/{}/resume`.", facts.depths.name);
        Finding::new(Kind::Paused, Severity::Warning, "It is paused.", remedy)
    });
    let dead = facts.depths.dead.filter(|dead| *dead > 0).map(|dead| {
        let remedy = "Mend each cause, and redrive it.";
        Finding::new(Kind::DeadLetters, Severity::Notice, format!("It has {}.", count(dead, "dead letter")), remedy)
    });
    let mut all: Vec<_> = [unanswered, paused, unrouted(facts), dead].into_iter().flatten().collect();
    all.extend(missed_ticks(facts).chain(disagreements(facts)).chain(of_depths(facts.depths)));
    all
}

fn broker(Facts { depths, group, is_store_down, .. }: &Facts<'_>) -> Option<Finding> {
    let faults: Vec<_> = group.consumers.iter().filter_map(|(_, consumer)| consumer.error.as_ref()).collect();
    let first = faults.iter().min_by_key(|fault| fault.since);
    let text = match (&depths.error, first) {
        (Some(_), _) => "Its broker does not answer.".to_owned(),
        // The consumer's error is then the store's, of which there is a finding.
        (None, Some(_)) if group.has_limits && *is_store_down => {
            return None;
        }
        (None, Some(_)) => format!("Calls to its broker fail{}.", on_servers(faults.len(), group.consumers.len())),
        (None, None) => return None,
    };
    let remedy = "Fix the broker, or the connection to it. No restart is needed.";
    let finding = Finding::new(Kind::Broker, Severity::Error, text, remedy).since(first.map(|fault| fault.since));
    Some(finding.reason(first.map(|fault| &fault.reason).or(depths.error.as_ref())?))
}

fn store(Facts { group, is_store_down, .. }: &Facts<'_>) -> Option<Finding> {
    let error = group.store_error()?;
    let fix = "Fix the store, or the connection to it.";
    let (severity, text, remedy) = match (is_store_down, group.has_limits) {
        (true, true) => (Severity::Error, "Nothing under `limits` can start without the store.", fix),
        (true, false) => (Severity::Warning, "A pause and the other servers cannot be seen without the store.", fix),
        (false, _) => (
            Severity::Notice,
            "The other servers cannot be seen.",
            "Let Brimful read and write its reports in the store. Consuming does not need them.",
        ),
    };
    Some(Finding::new(Kind::Store, severity, text, remedy).reason(error))
}

fn unrouted(Facts { unrouted, group, .. }: &Facts<'_>) -> Option<Finding> {
    let mut types: Vec<_> = group.consumers.iter().flat_map(|(_, it)| &it.unrouted).chain(*unrouted).cloned().collect();
    types.sort();
    types.dedup();
    let text = format!("These types wait for a server that has a route for them: {}.", types.join(", "));
    let remedy = "Add a route for each, or one with `ignore: true`.";
    (!types.is_empty()).then(|| Finding::new(Kind::Unrouted, Severity::Warning, text, remedy))
}

fn missed_ticks(facts: &Facts<'_>) -> impl Iterator<Item = Finding> {
    facts.overdue.iter().map(|(name, tick)| {
        let text = format!("The schedule {name} has missed a tick.");
        let remedy = "Start a server that has the schedule, or see in its log why it cannot publish.";
        Finding { schedule: Some(name.clone()), ..Finding::new(Kind::MissedTick, Severity::Error, text, remedy) }
            .since(*tick)
    })
}

fn disagreements(Facts { group, depths, .. }: &Facts<'_>) -> Option<Finding> {
    let mut all = group.disagreements();
    all.retain(|it| it.setting != "ordered" || !depths.disagree_on_order);
    let severity = if all.iter().any(|it| it.changes_guarantees()) { Severity::Warning } else { Severity::Notice };
    let settings: Vec<_> = all.iter().map(|it| format!("`{}`", it.setting)).collect();
    let text = format!("The servers of group {} disagree on {}.", depths.group, settings.join(", "));
    let remedy = "Unless a deploy is under way, give them all the same.";
    (!all.is_empty()).then(|| Finding::new(Kind::Disagreement, severity, text, remedy))
}

/// The findings that the broker alone gives.
pub fn of_depths(depths: &Depths) -> Vec<Finding> {
    let Depths { name, group, trim_held_by, lost_to_trimming, disagree_on_order, .. } = depths;
    let disagree = disagree_on_order.then(|| {
        let text = format!("The servers of group {group} disagree on `ordered`.");
        Finding::new(Kind::Disagreement, Severity::Warning, text, "Order is kept; give them all the same.")
    });
    let holder = trim_held_by.as_ref().map(|holder| {
        let text = format!("Group {holder} is furthest behind, and holds trimming back.");
        Finding::new(Kind::TrimHeld, Severity::Notice, text, "If it is abandoned, use `brimful group remove`.")
    });
    let lost = lost_to_trimming.filter(|lost| *lost > 0).map(|lost| {
        let text = format!("Group {group} lost {} to trimming.", count(lost, "message"));
        let causes = "On Redis that is someone's XTRIM or MAXLEN, and `trim: true` loses none; on Kafka, retention.";
        Finding::new(Kind::Lost, Severity::Warning, text, causes)
    });
    let paused = depths.paused_partitions.iter().map(|why| {
        let remedy = "It goes on once that message has finished.";
        Finding::new(Kind::Partition, Severity::Warning, format!("In group {group}, {why}."), remedy)
    });
    let all = [disagree, holder, lost].into_iter().flatten().chain(paused);
    all.map(|finding| Finding { queue: name.clone(), ..finding }).collect()
}
