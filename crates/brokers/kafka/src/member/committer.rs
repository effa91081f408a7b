//! The thread that commits.

use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::state::{Owned, State, Stored};
use super::{GroupConsumer, Member};
use crate::cluster::commits_of;
use crate::progress::{Encoded, Pause, Progress, unix_time};

/// A crash repeats the work of this long, and of the commit that was in flight.
const INTERVAL: Duration = Duration::from_millis(250);
/// With nothing new to store, a commit still shows that the partitions are ours. It comes this often in a session.
const COMMITS_PER_SESSION: u32 = 6;
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const RETRY_WAIT: Duration = Duration::from_millis(50);
/// A pause that is shorter than this is ordinary back-pressure, and is not reported.
const NOTABLE_PAUSE: Duration = Duration::from_secs(1);

/// One partition's commit. The offset and the metadata come from the same moment.
pub(super) struct Snapshot {
    number: i32,
    version: u64,
    offset: i64,
    metadata: Encoded,
}

impl Snapshot {
    pub fn new(number: i32, version: u64, progress: &Progress, max_bytes: usize) -> Self {
        Self { number, version, offset: progress.offset, metadata: progress.encode(unix_time().as_secs(), max_bytes) }
    }
}

pub(super) fn commit(consumer: &GroupConsumer, topic: &str, snapshots: &[Snapshot]) -> KafkaResult<()> {
    let mut list = TopicPartitionList::with_capacity(snapshots.len());
    for snapshot in snapshots {
        let mut one = list.add_partition(topic, snapshot.number);
        one.set_offset(Offset::Offset(snapshot.offset))?;
        one.set_metadata(snapshot.metadata.text());
    }
    consumer.commit(&list, CommitMode::Sync)
}

pub(super) fn run(member: &Member, consumer: &GroupConsumer) {
    let (topic, silence) = (&*member.address.queue, (member.session / COMMITS_PER_SESSION).min(LONGEST_SILENCE));
    let (mut last_call, mut largest_accepted) = (Instant::now(), 0);
    loop {
        let mut state = member.state.lock();
        if !state.wants_commit && !state.is_stopped {
            member.commit_wanted.wait_for(&mut state, INTERVAL);
        }
        if state.is_stopped {
            return;
        }
        let now = Instant::now();
        let is_overdue = now >= last_call + silence || state.failure.is_some();
        let mut snapshots = snapshots(member, &mut state, is_overdue, now);
        state.wants_commit = false;
        if snapshots.is_empty() && !is_overdue {
            continue;
        }
        // The client hides a refusal of only some partitions. So metadata of a size that is not yet proven goes alone.
        snapshots.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.metadata.bytes.len()));
        let largest = snapshots.first().map_or(0, |snapshot| snapshot.metadata.bytes.len());
        let proof = usize::from(largest > largest_accepted);
        (state.is_committing, last_call) = (!snapshots.is_empty(), now);
        drop(state);
        let result = if snapshots.is_empty() {
            // A member without partitions has nothing to commit, and still has to know whether Kafka answers.
            commits_of(consumer, topic, &[0]).map(drop)
        } else {
            let mut calls = [&snapshots[..proof], &snapshots[proof..]].into_iter().filter(|part| !part.is_empty());
            calls.try_for_each(|part| commit(consumer, topic, part))
        };
        let mut state = member.state.lock();
        state.is_committing = false;
        let is_accepted = result.is_ok();
        match result {
            Ok(()) => {
                largest_accepted = largest_accepted.max(largest);
                state.failure = None;
                for Snapshot { number, version, metadata, .. } in snapshots {
                    if let Some(owned) = state.owned.get(&number) {
                        owned.stored.send_replace(Stored { version, end: metadata.end });
                        state.confirmed_at = Some(now);
                    }
                }
            }
            Err(error) => {
                use RDKafkaErrorCode::{IllegalGeneration, OffsetMetadataTooLarge, RebalanceInProgress};
                state.wants_commit = true;
                match error.rdkafka_error_code() {
                    Some(IllegalGeneration | RebalanceInProgress) => {}
                    Some(OffsetMetadataTooLarge) if largest * 3 / 4 < state.max_metadata => {
                        (state.max_metadata, largest_accepted) = (largest * 3 / 4, 0);
                    }
                    _ => state.failure = Some(member.failed("commit the offsets of", error, consumer)),
                }
            }
        }
        let wait = if state.failure.is_some() { INTERVAL } else { RETRY_WAIT };
        drop(state);
        member.changed.notify_waiters();
        member.wake_fetcher();
        if !is_accepted {
            std::thread::sleep(wait);
        }
    }
}

fn snapshots(member: &Member, state: &mut State, takes_all: bool, now: Instant) -> Vec<Snapshot> {
    let (room, mut snapshots) = (state.room(), Vec::new());
    for (number, owned) in &mut state.owned {
        let is_out_of_memory = room(owned).1 == 0 && owned.partition.ready() == 0;
        let has_news = follow_pause(member, *number, owned, is_out_of_memory, now);
        if takes_all || has_news || !owned.is_stored() {
            let pause = owned.pause.filter(|(.., is_logged)| *is_logged && state.leaving_since.is_none());
            let progress = Progress { pause: pause.map(|(why, ..)| why), ..owned.partition.progress(now) };
            snapshots.push(Snapshot::new(*number, owned.partition.version(), &progress, state.max_metadata));
        }
    }
    snapshots
}

/// Logs the start and the end of a pause, and gives `true` for either.
fn follow_pause(member: &Member, number: i32, owned: &mut Owned, is_out_of_memory: bool, now: Instant) -> bool {
    let queue = &*member.address.queue;
    let why = if owned.partition.is_full() { Some(Pause::Metadata) } else { is_out_of_memory.then_some(Pause::Memory) };
    let Some(why) = why else {
        let was_logged = owned.pause.take().is_some_and(|(.., is_logged)| is_logged);
        if was_logged {
            tracing::info!(queue, "partition {number} is no longer paused");
        }
        return was_logged;
    };
    let (reason, since, is_logged) = owned.pause.get_or_insert((why, now, false));
    *reason = why;
    let is_news = !*is_logged && now >= *since + NOTABLE_PAUSE;
    if is_news {
        *is_logged = true;
        tracing::warn!(queue, "{}", why.explain(number, owned.partition.first_unfinished()));
    }
    is_news
}
