//! Where a partition is read from: for a new group, and for a partition that has just been assigned.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use brimful_broker::{Address, Error, ErrorKind, Result, Start};

use super::committer::{Snapshot, commit};
use super::{GroupConsumer, Member};
use crate::cluster::{Commit, commits_of};
use crate::progress::{MAX_BYTES, Progress};

/// Where each partition starts if the group has never read this topic. Otherwise it is empty, so that a partition that is
/// added later is read from its beginning.
pub(super) fn first_offsets(member: &Member, consumer: &GroupConsumer) -> Result<BTreeMap<i32, i64>> {
    let Address { queue: topic, group, .. } = &member.address;
    let partitions = member.cluster.partitions(topic)?.unwrap_or_default();
    if partitions.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, format!("Kafka no longer has the topic {topic:?}; create it")));
    }
    let commits = commits_of(consumer, topic, &partitions).map_err(|error| {
        // The cause is among the events, which nothing polls yet.
        while consumer.poll(Duration::from_millis(1)).is_some() {}
        member.failed("read the offsets of", error, consumer)
    })?;
    commits.values().try_for_each(|commit| Progress::decode(commit).map(drop))?;
    if !commits.is_empty() {
        return Ok(BTreeMap::new());
    }
    let ranges = member.cluster.ranges(topic, &partitions)?;
    let is_latest = member.membership.start == Start::Latest;
    let stored: i64 = ranges.values().map(|range| range.end - range.start).sum();
    let (queue, group) = (&**topic, &**group);
    if is_latest && stored > 0 {
        tracing::warn!(queue, group, stored, "the group is new or its offsets expired; it skips what is stored");
    } else if ranges.values().any(|range| range.start > 0) {
        tracing::warn!(queue, group, "the group is new or its offsets expired; Kafka has deleted the oldest records");
    }
    let offsets: BTreeMap<_, _> =
        ranges.into_iter().map(|(number, range)| (number, if is_latest { range.end } else { range.start })).collect();
    let first = offsets.iter().map(|(number, offset)| Snapshot::new(*number, 0, &Progress::at(*offset), MAX_BYTES));
    // Kafka refuses this if the group has members. Then each offset is committed when its partition is assigned.
    let _ = commit(consumer, topic, &first.collect::<Vec<_>>());
    Ok(offsets)
}

/// What to carry on from, and what to report if the partition no longer holds that.
pub(super) fn resume(
    address: &Address,
    partition: i32,
    commit: Option<&Commit>,
    first_offset: Option<i64>,
    held: &Range<i64>,
) -> Result<(Progress, Option<Error>)> {
    let (queue, group) = (&*address.queue, &*address.group);
    let progress = match commit {
        None => Progress::at(first_offset.unwrap_or(held.start)),
        Some(commit @ Commit { offset, .. }) => Progress::decode(commit)?.unwrap_or_else(|| {
            let news = "another program has set the group's offset; reading starts there";
            tracing::warn!(queue, group, partition, offset, "{news}");
            Progress::at(*offset)
        }),
    };
    let place = format!("partition {partition} of topic {queue:?}");
    let (progress, problem) = if progress.end() > held.end {
        let problem = format!(
            "{place} ends at offset {}, but group {group:?} had reached {}, so it was cut short or made again; it is read \
             again from offset {}",
            held.end,
            progress.end(),
            held.start
        );
        (Progress { lost: progress.lost, ..Progress::at(held.start) }, problem)
    } else if progress.offset < held.start {
        let rest = progress.skip_to(held.start);
        let problem = format!(
            "Kafka deleted {} offsets of {place}, from {} on, before group {group:?} had finished them; raise the \
             topic's retention",
            rest.lost - progress.lost,
            progress.offset
        );
        (rest, problem)
    } else {
        return Ok((progress, None));
    };
    tracing::error!(queue, group, partition, "{problem}");
    Ok((progress, Some(Error::new(ErrorKind::NotFound, problem))))
}
