//! Findings about messages that wait too long.

use std::time::Duration;

use super::{Facts, Finding, Kind, Severity};
use crate::fleet::Time;
use crate::terminal::{format_age, format_count, one_line};
use crate::text::count;
use crate::views::Depths;

/// A shorter wait is no trouble.
const LONG_WAIT: Duration = Duration::from_secs(10);
/// A backlog grows if it has risen from each count to the next this many times, so that one burst does not look like it.
const RISES: usize = 3;
/// A backlog that does not grow is still mentioned if it needs this long.
const LONG_DRAIN: Duration = Duration::from_secs(60);
const STUCK_KEYS_NAMED: usize = 3;
const REASON_WIDTH: usize = 500;

/// Whether the blocked messages are worth a look, which costs a listing.
pub fn may_have_stuck_keys(depths: &Depths) -> bool {
    depths.blocked > Some(0) && depths.oldest_age_seconds >= Some(LONG_WAIT.as_secs_f64())
}

pub(super) fn findings(facts: &Facts<'_>) -> Vec<Finding> {
    no_server(facts).or_else(|| backlog(facts)).into_iter().chain(stuck_keys(facts)).collect()
}

fn no_server(facts @ Facts { depths, group, .. }: &Facts<'_>) -> Option<Finding> {
    // A Rust program writes no heartbeat, and neither does the first release. If one consumes, it has messages in flight.
    let is_unattended = group.is_whole() && group.consumers.is_empty() && depths.in_flight <= Some(0);
    let has_waited = depths.oldest_age_seconds.is_none_or(|age| age >= LONG_WAIT.as_secs_f64());
    let ready = depths.ready.filter(|ready| *ready > 0 && is_unattended && has_waited && !facts.is_paused)?;
    let text = format!("No server on its store consumes it, and it has {} ready.", count(ready, "message"));
    let remedy = "Start `brimful serve` with routes for it, or correct its `group`.";
    Some(Finding::new(Kind::NoServer, Severity::Warning, text, remedy).since(facts.oldest()))
}

fn backlog(facts @ Facts { depths, group, .. }: &Facts<'_>) -> Option<Finding> {
    let ready = depths.ready.filter(|ready| *ready > 0)?;
    let drain = group.drain_seconds(depths.ready).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let rate = format_rate(group.handled_per_second());
    let has_free_slots = group.sum(|it| it.running) < group.sum(|it| it.concurrency);
    let remedy = match has_free_slots {
        false => "Every slot is busy. Raise `concurrency`, add servers, or make the handler quicker.",
        true => "Slots are free, so see what holds its messages back.",
    };
    match (growth(&group.history(facts.span).counts_of_ready(), ready), drain) {
        (Some((since, growth)), drain) if drain.is_none_or(|drain| drain >= LONG_WAIT) => {
            let outlook = drain.map_or("None is being handled".to_owned(), |drain| {
                format!("At {rate} a second they would drain in {}, if no more came", format_age(Some(drain)))
            });
            let (growth, ready) = (format_count(growth), count(ready, "message"));
            let text = format!("Its backlog has grown by {growth}, to {ready}. {outlook}.");
            Some(Finding::new(Kind::Backlog, Severity::Warning, text, remedy).since(since))
        }
        (_, Some(drain)) if drain >= LONG_DRAIN => {
            let (ready, drain) = (count(ready, "message"), format_age(Some(drain)));
            let text = format!("Its backlog of {ready} would drain in {drain} at {rate} a second, if no more came.");
            Some(Finding::new(Kind::Backlog, Severity::Notice, text, remedy))
        }
        _ => None,
    }
}

/// Since when the counts have been rising, and by how much they have up to `ready`, which is the count now.
fn growth(counts: &[(Time, u64)], ready: u64) -> Option<(Time, u64)> {
    let rises = counts.windows(2).rev().take_while(|pair| pair[0].1 < pair[1].1).count();
    let (since, first) = *counts.get(counts.len().checked_sub(rises + 1)?)?;
    // It is over if what has drained since the last count is more than the last rise.
    (rises >= RISES && ready > counts[counts.len() - 2].1).then(|| (since, ready - first))
}

fn stuck_keys(Facts { blocked_keys, now, .. }: &Facts<'_>) -> Vec<Finding> {
    let keys = blocked_keys.iter().flat_map(|keys| &keys.keys).filter(|key| {
        key.first.last_error.is_some() && key.first.published_at.is_none_or(|at| now.since(at) >= LONG_WAIT)
    });
    let finding = |key: &crate::keys::Key| {
        let (behind, attempts) = (count(key.waiting, "message"), count(key.first.attempts.into(), "attempt"));
        let text = format!(
            "The key {} is stuck, with at least {behind} behind message {}, which has had {attempts}.",
            one_line(&key.key, 80),
            key.first.id
        );
        let remedy = "Fix what makes that message fail and run it now, or cancel it.";
        let finding = Finding::new(Kind::StuckKey, Severity::Warning, text, remedy).since(key.first.published_at);
        let reason = key.first.last_error.as_deref().map(|reason| one_line(reason, REASON_WIDTH));
        Finding { message: Some(key.first.id.clone()), reason, ..finding }
    };
    keys.take(STUCK_KEYS_NAMED).map(finding).collect()
}

fn format_rate(per_second: f32) -> String {
    if per_second < 10.0 { format!("{per_second:.1}") } else { format_count(per_second.round() as u64) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn growth_of(counts: &[u64], ready: u64) -> Option<(u64, u64)> {
        let counts: Vec<_> = counts.iter().enumerate().map(|(step, count)| (Time(step as u64), *count)).collect();
        growth(&counts, ready).map(|(since, growth)| (since.0, growth))
    }

    #[test]
    fn a_backlog_grows_after_three_rises_and_a_burst_that_drains_does_not() {
        assert_eq!(growth_of(&[50, 10, 20, 30, 40], 45), Some((1, 35)));
        assert_eq!(growth_of(&[10, 20, 30], 45), None);
        assert_eq!(growth_of(&[0, 5000, 4900, 4800], 4700), None);
        assert_eq!(growth_of(&[10, 20, 30, 40], 25), None);
        assert_eq!(growth_of(&[], 25), None);
    }
}
