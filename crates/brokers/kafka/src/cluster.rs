//! Questions to the cluster: partitions, their ends, and groups. Every call here blocks.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use brimful_broker::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::groups::GroupList;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

use crate::client::{Context, DropsInBackground, Reader, TIMEOUT, create};
use crate::errors::failed;
use crate::url::Url;

/// While connecting, a refused login is looked for this often.
const CONNECT_STEP: Duration = Duration::from_millis(200);
/// A cluster's first group has to wait while Kafka makes the topic for offsets.
const COORDINATOR_POLL: Duration = Duration::from_millis(100);
/// A client can ask for only one group's offsets. Past this many, they are all dropped.
const MAX_GROUP_READERS: usize = 32;

/// What a group has stored for one partition.
pub(crate) struct Commit {
    pub offset: i64,
    pub metadata: String,
}

pub(crate) struct Cluster {
    pub url: Url,
    reader: DropsInBackground<Reader>,
    group_readers: Mutex<HashMap<String, Arc<DropsInBackground<Reader>>>>,
}

impl Cluster {
    pub fn connect(url: Url) -> Result<Self> {
        // With `read_committed`, a partition would seem to end at its first open transaction.
        let reader: Reader = create(&url, &[("isolation.level", "read_uncommitted")], Context::default())?;
        let (reader, began, mut last) = (DropsInBackground::new(reader), Instant::now(), None);
        while reader.client().fetch_cluster_id(CONNECT_STEP).is_none() {
            let timed_out = KafkaError::Global(RDKafkaErrorCode::OperationTimedOut);
            let mut has_failed = false;
            while reader.poll(Duration::from_millis(1)).is_some() {
                has_failed = true;
            }
            let error = failed(&format!("answer at {}", url.hosts), timed_out, reader.context());
            let error = last.take().filter(|_| !has_failed).unwrap_or(error);
            if !error.is_temporary() {
                return Err(error);
            } else if began.elapsed() >= TIMEOUT {
                // A broker just hangs up on a client that has the wrong protocol.
                return Err(Error::unavailable(format!("{error}; check also the URL's port and `security.protocol`")));
            }
            last = Some(error);
        }
        Ok(Self { url, reader, group_readers: Mutex::default() })
    }

    /// The numbers of the topic's partitions, or `None` if there is no such topic.
    pub fn partitions(&self, topic: &str) -> Result<Option<Vec<i32>>> {
        let found = self.reader.fetch_metadata(Some(topic), TIMEOUT).and_then(|metadata| {
            let Some(found) = metadata.topics().first() else { return Ok(Vec::new()) };
            let numbers = found.partitions().iter().map(|partition| partition.id()).collect();
            found.error().map_or(Ok(numbers), |code| Err(KafkaError::MetadataFetch(code.into())))
        });
        match explain(&self.reader, &format!("look up topic {topic:?}"), found) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(|numbers| Some(numbers).filter(|numbers| !numbers.is_empty())),
        }
    }

    /// The offsets that each partition still holds.
    pub fn ranges(&self, topic: &str, partitions: &[i32]) -> Result<BTreeMap<i32, Range<i64>>> {
        let ranges = self.answered_ranges(topic, partitions)?;
        match partitions.iter().find(|number| !ranges.contains_key(number)) {
            None => Ok(ranges),
            Some(number) => Err(Error::unavailable(format!(
                "Kafka failed to tell the offsets of partition {number} of topic {topic:?}; check that it has a leader"
            ))),
        }
    }

    /// The same, without the partitions that have no leader.
    pub fn answered_ranges(&self, topic: &str, partitions: &[i32]) -> Result<BTreeMap<i32, Range<i64>>> {
        let ask = |end: Offset| {
            let mut list = list_of(topic, partitions);
            list.set_all_offsets(end)?;
            let list = self.reader.offsets_for_times(list, TIMEOUT)?;
            let read = |one: &TopicPartitionListElem<'_>| match (one.error(), one.offset()) {
                (Ok(()), Offset::Offset(offset)) => Some((one.partition(), offset)),
                _ => None,
            };
            Ok(list.elements().iter().filter_map(read).collect::<BTreeMap<_, _>>())
        };
        let both = ask(Offset::Beginning).and_then(|starts| Ok((starts, ask(Offset::End)?)));
        // A new leader can deny a partition that the cluster already lists.
        let (starts, ends) = explain(&self.reader, &format!("tell the offsets of topic {topic:?}"), both)
            .map_err(|error| Error::unavailable(error.to_string()))?;
        Ok(starts.into_iter().filter_map(|(number, start)| Some((number, start..*ends.get(&number)?))).collect())
    }

    pub fn commits(&self, group: &str, topic: &str, partitions: &[i32]) -> Result<BTreeMap<i32, Commit>> {
        let reader = {
            let mut readers = self.group_readers.lock();
            if !readers.contains_key(group) {
                if readers.len() >= MAX_GROUP_READERS {
                    readers.clear();
                }
                let settings = [("group.id", group), ("enable.auto.commit", "false")];
                let reader = create(&self.url, &settings, Context::default())?;
                readers.insert(group.to_owned(), Arc::new(DropsInBackground::new(reader)));
            }
            readers[group].clone()
        };
        let commits = commits_of(&reader, topic, partitions);
        if commits.is_err() {
            // A client tells only once that its group was refused.
            self.group_readers.lock().remove(group);
        }
        explain(&reader, &format!("tell the offsets of group {group:?}"), commits)
    }

    /// The one group with this name, or else all that this user may see.
    pub fn groups(&self, name: Option<&str>) -> Result<GroupList> {
        explain(&self.reader, "list the groups", self.reader.fetch_group_list(name, TIMEOUT))
    }
}

/// What the consumer's group has stored. A partition for which it has nothing is left out.
pub(crate) fn commits_of<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    partitions: &[i32],
) -> KafkaResult<BTreeMap<i32, Commit>> {
    use RDKafkaErrorCode::{CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
    let (began, mut commits) = (Instant::now(), BTreeMap::new());
    let list = loop {
        match consumer.committed_offsets(list_of(topic, partitions), TIMEOUT) {
            Err(KafkaError::MetadataFetch(CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator))
                if began.elapsed() < TIMEOUT =>
            {
                std::thread::sleep(COORDINATOR_POLL);
            }
            answer => break answer?,
        }
    };
    for one in list.elements() {
        one.error()?;
        if let Offset::Offset(offset) = one.offset() {
            // The client panics on another consumer's metadata if that is not UTF-8.
            let metadata = catch_unwind(AssertUnwindSafe(|| one.metadata().to_owned())).unwrap_or_default();
            commits.insert(one.partition(), Commit { offset, metadata });
        }
    }
    Ok(commits)
}

pub(crate) fn list_of(topic: &str, partitions: &[i32]) -> TopicPartitionList {
    let mut list = TopicPartitionList::with_capacity(partitions.len());
    for number in partitions {
        list.add_partition(topic, *number);
    }
    list
}

/// Empties the reader's queue of events, which nothing else polls, and which holds the cause of a failure.
fn explain<T>(reader: &Reader, doing: &str, result: KafkaResult<T>) -> Result<T> {
    let wait = Duration::from_millis(result.is_err().into());
    while reader.poll(wait).is_some() {}
    result.map_err(|error| failed(doing, error, reader.context()))
}
