use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::cluster::Commit;
use crate::progress::MAX_BYTES;

const LEASE: Duration = Duration::from_secs(600);

fn message(offset: i64, key: Option<u8>) -> Arc<Message> {
    let order_key = key.map(|key| key.to_string().into());
    Arc::new(Message { offset, timestamp: None, record: Record::default(), order_key })
}

fn take(partition: &mut Partition, max: usize, per_key: usize) -> Vec<Taken> {
    let (now, last_lease_id) = (Instant::now(), partition.version());
    let (bytes_left, lease_ends, max_metadata) = (usize::MAX, now + LEASE, MAX_BYTES);
    let mut take = Take { taken: Vec::new(), bytes_left, per_key, last_lease_id, now, lease_ends, max_metadata };
    partition.advance(now);
    partition.take(max, &mut take);
    take.taken
}

/// What the next owner starts from.
fn stored(partition: &Partition) -> Progress {
    let progress = partition.progress(Instant::now());
    let metadata = progress.encode(unix_time().as_secs(), MAX_BYTES).text();
    Progress::decode(&Commit { offset: progress.offset, metadata }).unwrap().unwrap()
}

#[test]
fn offsets_that_kafka_has_truncated_are_unfinished_again() {
    let mut partition = Partition::resume(Progress::at(0));
    (0..10).for_each(|offset| partition.add(message(offset, None)));
    for one in take(&mut partition, 10, 1).iter().filter(|one| one.message.offset != 4) {
        partition.end(one.message.offset, one.lease_id, End::Finished);
    }
    for (end, first_unfinished, unfinished) in [(10, 4, 1), (7, 4, 4), (2, 2, 8)] {
        partition.truncate(end);
        let progress = stored(&partition);
        assert_eq!((progress.offset, progress.count(10, |_| true)), (first_unfinished, unfinished));
    }
}

#[test]
fn a_partition_stops_before_its_metadata_overflows_and_goes_on_afterwards() {
    let mut partition = Partition::resume(Progress::at(0));
    (0..20_000).for_each(|offset| partition.add(message(offset, Some((offset % 4) as u8))));
    let stuck = take(&mut partition, 1, 1).remove(0);
    let finish_all = |partition: &mut Partition| {
        let mut count = 0;
        while let Some(one) = take(partition, 1, 1).pop() {
            count += u64::from(partition.end(one.message.offset, one.lease_id, End::Finished));
        }
        count
    };
    let finished = finish_all(&mut partition);
    assert!(partition.is_full() && finished > 2000, "{finished}");
    assert_eq!(stored(&partition).count(20_000, |_| true), 20_000 - finished);
    partition.end(0, stuck.lease_id, End::Finished);
    assert_eq!(finish_all(&mut partition), 20_000 - finished - 1);
    assert_eq!((stored(&partition), partition.memory(), partition.keys.len()), (Progress::at(20_000), 0, 0));
}

proptest! {
    #![proptest_config(crate::seeded::config())]

    /// The log has gaps, and the partition changes owner at any moment, also while it is only partly read.
    #[test]
    fn across_owners_each_message_finishes_once_in_order_and_keeps_its_attempts(
        log in prop::collection::btree_map(0..120_i64, prop::option::of(0..5_u8), 1..60),
        steps in prop::collection::vec((0..10_u8, 0..8_usize), 0..300),
        per_key in 1..4_usize,
    ) {
        let (mut partition, mut held) = (Partition::resume(Progress::at(0)), Vec::<Taken>::new());
        let (mut unfinished, mut attempts) = (log.keys().copied().collect::<BTreeSet<_>>(), HashMap::new());
        let finishing = [(0, 7), (2, 7), (4, 0)].into_iter().cycle().take(9 * log.len());
        for (step, number) in steps.into_iter().chain(finishing) {
            match step {
                0..2 => {
                    let unread = log.range(partition.next_offset()..).take(number);
                    unread.for_each(|(offset, key)| partition.add(message(*offset, *key)));
                }
                2..4 => {
                    let taken = take(&mut partition, number, per_key);
                    for one in &taken {
                        let (offset, count) = (one.message.offset, attempts.entry(one.message.offset).or_insert(0));
                        *count += 1;
                        prop_assert!(unfinished.contains(&offset) && one.attempt == *count);
                        let mut earlier = unfinished.range(..offset).filter(|it| log[it].is_some() && log[it] == log[&offset]);
                        prop_assert!(earlier.all(|it| taken.iter().any(|with| with.message.offset == *it)));
                    }
                    held.extend(taken);
                }
                4..9 if !held.is_empty() => {
                    let Taken { message, lease_id, .. } = held.remove(number % held.len());
                    let end = if step < 7 { End::Finished } else { End::Again { at: None, counts_attempt: step == 7 } };
                    prop_assert!(partition.end(message.offset, lease_id, end));
                    prop_assert!(!partition.end(message.offset, lease_id, end));
                    unfinished.retain(|offset| step >= 7 || *offset != message.offset);
                    attempts.entry(message.offset).and_modify(|count| *count -= u32::from(step == 8));
                }
                9 => (partition, held) = (Partition::resume(stored(&partition)), Vec::new()),
                _ => {}
            }
            prop_assert!(unfinished.first().is_none_or(|first| stored(&partition).offset <= *first));
        }
        prop_assert_eq!(unfinished, BTreeSet::new());
    }
}
