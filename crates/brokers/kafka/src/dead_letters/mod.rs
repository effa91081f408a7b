//! Writes, lists, redrives and deletes dead letters.
//!
//! Kafka cannot delete one record. So a removal is a further record, which names the offsets of the letters that are gone.

mod index;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brimful_broker::{Address, DeadLetter, DeadLetterPage, Error, ErrorKind, Result, Selection};
use bytes::Bytes;
use tokio::sync::{Mutex, OwnedMutexGuard};

pub(crate) use self::index::Index;
use self::index::Stored;
use crate::client::blocking;
use crate::partition::Message;
use crate::producer::Producer;
use crate::record::{FORMAT, FORMAT_VERSION, ID, Record};

/// All dead letters go to one partition, which gives them one order, and keeps each removal after its letters.
pub(crate) const PARTITION: i32 = 0;
/// On a removal: the offsets, with commas between them.
pub(crate) const REMOVED: &str = "brimful.removed";
const REASON: &str = "brimful.reason";
const ATTEMPTS: &str = "brimful.attempts";
/// Where the record was in its own topic, and its time there.
const ORIGIN_PARTITION: &str = "brimful.partition";
const ORIGIN_OFFSET: &str = "brimful.offset";
const ORIGIN_TIMESTAMP: &str = "brimful.timestamp";
/// The most letters that one removal names.
const CHUNK: usize = 500;

/// The record as it was, with headers that say where it is from and why it was given up on.
pub(crate) fn letter(
    address: &Address,
    id: &str,
    partition: i32,
    message: &Message,
    reason: &str,
    attempts: u32,
) -> Record {
    let mut record = message.record.clone();
    record.mark_for(address, id);
    record.add(ORIGIN_PARTITION, partition);
    record.add(ORIGIN_OFFSET, message.offset);
    record.add(ORIGIN_TIMESTAMP, message.timestamp.unwrap_or(-1));
    record.add(REASON, reason);
    record.add(ATTEMPTS, attempts);
    record
}

/// What to do with the letters that are removed.
#[derive(Clone)]
pub(crate) enum Removal {
    Delete,
    Redrive { body: Option<Bytes> },
}

/// One group's dead letters from one topic. Only one caller in a process has them at a time.
pub(crate) struct DeadLetters {
    index: Arc<parking_lot::Mutex<OwnedMutexGuard<Index>>>,
}

impl DeadLetters {
    /// Reads what has been written since the last time.
    pub async fn open(index: Arc<Mutex<Index>>) -> Result<Self> {
        let letters = Self { index: Arc::new(index.lock_owned().await.into()) };
        while !letters.with_index(Index::catch_up).await? {}
        Ok(letters)
    }

    async fn with_index<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Index) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let index = self.index.clone();
        blocking(move || call(&mut index.lock())).await
    }

    pub fn count(&self) -> u64 {
        self.index.lock().letters().len() as u64
    }

    pub async fn page(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        let bad_cursor = |_| Error::settings("`after` must be the `next` of an earlier page of dead letters");
        let first = after.map(str::parse::<i64>).transpose().map_err(bad_cursor)?.map_or(0, |it| it.saturating_add(1));
        let offsets: Vec<_> = self.index.lock().letters().range(first..).take(limit).map(|(at, _)| *at).collect();
        let (found, reached) = self.with_index(move |index| index.read(&offsets)).await?;
        let mut page = DeadLetterPage::default();
        page.messages = found.into_iter().map(|stored| describe(address, stored)).collect();
        let has_more = |reached: &i64| self.index.lock().letters().range(reached + 1..).next().is_some();
        page.next = reached.filter(has_more).map(|reached| reached.to_string());
        Ok(page)
    }

    /// A letter is redriven before it is removed, so a crash between the two repeats it and loses nothing.
    pub async fn remove(&self, address: &Address, which: Selection, how: Removal, producer: &Producer) -> Result<u64> {
        let wanted: Option<HashSet<String>> = match which {
            Selection::All => None,
            Selection::Ids(ids) => Some(ids.into_iter().collect()),
            _ => return Err(Error::new(ErrorKind::Unsupported, "Kafka selects dead letters only by id, or all")),
        };
        let (topic, offsets) = {
            let index = self.index.lock();
            let chosen =
                index.letters().iter().filter(|(_, it)| wanted.as_ref().is_none_or(|ids| ids.contains(&*it.id)));
            (index.topic.clone(), chosen.map(|(offset, _)| *offset).collect::<Vec<_>>())
        };
        let (mut count, mut rest) = (0, &offsets[..]);
        while !rest.is_empty() {
            let chunk = rest[..rest.len().min(CHUNK)].to_vec();
            let (mut reached, mut failure) = (chunk.last().copied(), None);
            let mut removed = Vec::new();
            if let Removal::Redrive { body } = &how {
                let found;
                (found, reached) = self.with_index(move |index| index.read(&chunk)).await?;
                let records: Vec<_> = found.iter().map(|stored| redriven(address, stored, body.as_ref())).collect();
                for (stored, sent) in found.iter().zip(producer.send(&address.queue, &records).await) {
                    match sent {
                        Ok(_) => removed.push(stored.offset),
                        Err(error) => failure = Some(error),
                    }
                }
            } else {
                removed = chunk;
            }
            if !removed.is_empty() {
                producer.send(&topic, &[(Some(PARTITION), removal(&removed))]).await.remove(0)?;
            }
            failure.map_or(Ok(()), Err)?;
            count += removed.len() as u64;
            rest = &rest[rest.partition_point(|offset| Some(*offset) <= reached)..];
        }
        Ok(count)
    }
}

fn describe(address: &Address, Stored { record, timestamp, .. }: Stored) -> DeadLetter {
    let text = |name| record.header(name).unwrap_or_default().to_owned();
    let died_at = SystemTime::UNIX_EPOCH + Duration::from_millis(timestamp.try_into().unwrap_or(0));
    record.content(address).into_dead_letter(text(ID), text(REASON), text(ATTEMPTS).parse().unwrap_or(0), died_at)
}

/// It returns to the partition that it came from, since its producer may not choose partitions as we do.
fn redriven(address: &Address, stored: &Stored, body: Option<&Bytes>) -> (Option<i32>, Record) {
    let mut record = stored.record.clone();
    record.mark_for(address, stored.record.header(ID).unwrap_or_default());
    record.value = body.cloned().or(record.value);
    (stored.record.header(ORIGIN_PARTITION).and_then(|number| number.parse().ok()), record)
}

fn removal(offsets: &[i64]) -> Record {
    let mut record = Record::default();
    record.add(FORMAT, FORMAT_VERSION);
    record.add(REMOVED, offsets.iter().map(i64::to_string).collect::<Vec<_>>().join(","));
    record
}
