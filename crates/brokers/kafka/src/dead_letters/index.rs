//! Finds a group's dead letters by reading their topic, and remembers their offsets. Every call here blocks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::{Address, Error, ErrorKind, Result};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::{ORIGIN_TIMESTAMP, PARTITION, REMOVED};
use crate::client::{Context, DropsInBackground, Reader, TIMEOUT, create};
use crate::cluster::Cluster;
use crate::errors::{failed, is_about_connection};
use crate::record::{FORMAT_VERSION, GROUP, ID, Record};

/// Bounds the index. Later letters are found once some of these are removed.
const MAX_LETTERS: usize = 1_000_000;
/// A long read is cut into steps of this length, so that it ends soon after its caller gives up.
const STEP: Duration = Duration::from_secs(2);

const SETTINGS: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "earliest"),
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.queue.backoff.ms", "5"),
    // A read begins only when the last one's fetch has returned.
    ("fetch.wait.max.ms", "10"),
];

/// What tells a message from another. The time differs where a topic was made again, and so repeats its ids.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub id: Arc<str>,
    timestamp: Option<i64>,
}

pub(super) struct Stored {
    pub offset: i64,
    pub timestamp: i64,
    pub record: Record,
}

pub(crate) struct Index {
    pub(super) topic: String,
    cluster: Arc<Cluster>,
    address: Address,
    reader: DropsInBackground<Reader>,
    letters: BTreeMap<i64, Identity>,
    offsets: HashMap<Identity, i64>,
    /// The next offset to read.
    next: i64,
    /// The first letter that there was no room for.
    overflow: Option<i64>,
}

impl Index {
    pub fn new(cluster: Arc<Cluster>, address: &Address, topic: String) -> Result<Self> {
        // The client needs a group's name even to read given offsets. It neither joins nor commits.
        let settings = [&SETTINGS[..], &[("group.id", &*address.group)]].concat();
        let reader = DropsInBackground::new(create(&cluster.url, &settings, Context::default())?);
        let (letters, offsets) = Default::default();
        Ok(Self { topic, cluster, address: address.clone(), reader, letters, offsets, next: 0, overflow: None })
    }

    pub(super) fn letters(&self) -> &BTreeMap<i64, Identity> {
        &self.letters
    }

    /// Reads on for one step, and gives `true` if it has reached the end.
    pub(super) fn catch_up(&mut self) -> Result<bool> {
        let held = self.cluster.ranges(&self.topic, &[PARTITION])?.remove(&PARTITION).unwrap_or_default();
        if held.end < self.next {
            (self.letters, self.offsets, self.next, self.overflow) = Default::default();
        }
        while let Some((&expired, _)) = self.letters.first_key_value().filter(|(offset, _)| **offset < held.start) {
            self.forget(expired);
        }
        let has_room = self.letters.len() <= MAX_LETTERS / 2;
        self.next = self.overflow.take_if(|_| has_room).unwrap_or(self.next).max(held.start);
        if self.next >= held.end {
            return Ok(true);
        }
        let began = Instant::now();
        self.reading_from(self.next, |index| {
            while index.next < held.end && began.elapsed() < STEP {
                match index.next_record()? {
                    Some(stored) => index.note(&stored)?,
                    None => return Ok(true),
                }
            }
            Ok(index.next >= held.end)
        })
    }

    fn note(&mut self, Stored { offset, record, .. }: &Stored) -> Result<()> {
        let is_ours = record.is_marked_for(&self.address.queue) && record.header(GROUP) == Some(&self.address.group);
        let removed = record.header(REMOVED);
        if record.is_newer_format() && (is_ours || removed.is_some()) {
            let problem = format!("topic {:?} holds dead letters in a format after {FORMAT_VERSION}", self.topic);
            return Err(Error::new(ErrorKind::Format, format!("{problem}; upgrade Brimful")));
        }
        if let Some(removed) = removed {
            removed.split(',').filter_map(|offset| offset.parse().ok()).for_each(|offset| self.forget(offset));
        } else if is_ours && (self.overflow.is_some() || self.letters.len() >= MAX_LETTERS) {
            self.overflow.get_or_insert(*offset);
        } else if is_ours && let Some(id) = record.header(ID) {
            let timestamp = record.header(ORIGIN_TIMESTAMP).and_then(|time| time.parse().ok());
            let identity = Identity { id: id.into(), timestamp };
            // A crash between a dead letter and the next commit writes the letter twice.
            if let Some(earlier) = self.offsets.insert(identity.clone(), *offset) {
                self.letters.remove(&earlier);
            }
            self.letters.insert(*offset, identity);
        }
        self.next = offset + 1;
        Ok(())
    }

    fn forget(&mut self, offset: i64) {
        if let Some(identity) = self.letters.remove(&offset) {
            self.offsets.remove(&identity);
        }
    }

    /// The letters at these rising offsets, up to [`BYTES_PER_CALL`], and the last of the offsets that it has dealt with.
    pub(super) fn read(&mut self, offsets: &[i64]) -> Result<(Vec<Stored>, Option<i64>)> {
        let (Some(&first), Some(&last)) = (offsets.first(), offsets.last()) else { return Ok((Vec::new(), None)) };
        self.reading_from(first, |index| {
            let (mut found, mut bytes) = (Vec::new(), 0);
            while let Some(stored) = index.next_record()? {
                let offset = stored.offset;
                if offsets.binary_search(&offset).is_ok() {
                    bytes += stored.record.size();
                    found.push(stored);
                }
                if offset >= last || bytes >= BYTES_PER_CALL {
                    return Ok((found, Some(offset.min(last))));
                }
            }
            Ok((found, Some(last)))
        })
    }

    fn reading_from<T>(&mut self, offset: i64, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut list = TopicPartitionList::new();
        let assigned = list.add_partition_offset(&self.topic, PARTITION, Offset::Offset(offset));
        assigned.and_then(|()| self.reader.assign(&list)).map_err(|error| self.failed(error))?;
        let result = read(self);
        self.reader.unassign().map_err(|error| self.failed(error))?;
        result
    }

    /// `None` at the end.
    fn next_record(&self) -> Result<Option<Stored>> {
        let deadline = Instant::now() + TIMEOUT;
        while let Some(time_left) = deadline.checked_duration_since(Instant::now()) {
            match self.reader.poll(time_left) {
                Some(Ok(read)) => {
                    let timestamp = read.timestamp().to_millis().unwrap_or(0);
                    return Ok(Some(Stored { offset: read.offset(), timestamp, record: Record::read(&read) }));
                }
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(None),
                Some(Err(error)) if !error.rdkafka_error_code().is_some_and(is_about_connection) => {
                    return Err(self.failed(error));
                }
                _ => {}
            }
        }
        Err(self.failed(KafkaError::Global(RDKafkaErrorCode::OperationTimedOut)))
    }

    fn failed(&self, error: KafkaError) -> Error {
        failed(&format!("read the dead letters in topic {:?}", self.topic), error, self.reader.context())
    }
}
