//! One queue: its groups, its capacity, and who waits on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use brimful_broker::shared::ids::{Ids, NO_GROUP};
use brimful_broker::tracking::Published;
use brimful_broker::{Error, ErrorKind, Outgoing, Result, Start, Stats};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::clock::Clock;
use crate::group::Group;
use crate::partitioner::Partitioner;
use crate::ready_queue::Stored;
use crate::unique_keys::UniqueKeys;

/// The most bytes that one group may store. The capacity in messages alone would not bound memory.
const MAX_STORED_BYTES: usize = 512 * 1024 * 1024;

/// What all queues of a broker share.
pub(crate) struct Shared {
    pub partitions: usize,
    pub capacity: usize,
    pub ids: Ids,
    pub last_number: AtomicU64,
    pub clock: Clock,
}

impl Shared {
    pub fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Ordering::Relaxed) + 1
    }
}

pub(crate) struct Queue {
    pub shared: Arc<Shared>,
    pub groups: Mutex<Groups>,
    /// Locked after `groups`.
    pub unique_keys: Mutex<UniqueKeys>,
    /// Each schedule's record, by name.
    pub schedules: Mutex<BTreeMap<String, String>>,
    /// Notified after every change, for consumers, blocked publishers and `wait_idle`.
    pub changed: Notify,
    /// A publisher holds this lock while it waits for room, so publishers keep their order.
    partitioner: tokio::sync::Mutex<Partitioner>,
}

pub(crate) type Groups = BTreeMap<Arc<str>, Group>;

impl Queue {
    pub fn new(shared: Arc<Shared>) -> Self {
        let partitioner = Partitioner::new(shared.partitions).into();
        Self {
            shared,
            groups: Mutex::default(),
            unique_keys: Mutex::default(),
            schedules: Mutex::default(),
            changed: Notify::new(),
            partitioner,
        }
    }

    pub fn exists(&self) -> bool {
        !self.groups.lock().is_empty()
    }

    /// Works on a group if it exists, and wakes whoever waits.
    pub fn change<T>(&self, group: &str, change: impl FnOnce(&mut Group) -> T) -> Option<T> {
        let result = self.groups.lock().get_mut(group).map(change);
        self.changed.notify_waiters();
        result
    }

    /// As [`Self::change`], once the group is up to date. If it does not exist, the messages that wait for it stand in.
    pub fn visit<T>(&self, group: &str, visit: impl FnOnce(&mut Group, Instant) -> T) -> Option<T> {
        let name = if self.groups.lock().contains_key(group) { group } else { NO_GROUP };
        self.change(name, |group| {
            let now = Instant::now();
            group.advance_to(now);
            visit(group, now)
        })
    }

    pub fn sweep_unique_keys(&self) -> bool {
        let mut groups = self.groups.lock();
        let mut recipients = recipients(&mut groups);
        self.unique_keys.lock().sweep(|number| is_live_in_all(&mut recipients, number))
    }

    /// Unlike a publish, this does not wait for room, since it stores all of its messages or none.
    pub async fn advance_schedule(
        &self,
        name: &str,
        expected: Option<&str>,
        record: &str,
        messages: Vec<Outgoing>,
    ) -> Result<bool> {
        let mut partitioner = self.partitioner.lock().await;
        let mut schedules = self.schedules.lock();
        if schedules.get(name).map(String::as_str) != expected {
            return Ok(false);
        }
        if !messages.is_empty() {
            let bytes: usize = messages.iter().map(|message| message.content.size()).sum();
            let has_room = |count: usize, stored: usize| {
                count + messages.len() <= self.shared.capacity && stored + bytes < MAX_STORED_BYTES
            };
            let mut groups = self.groups.lock();
            if !has_room(0, 0)
                || !recipients(&mut groups).iter().all(|(_, it)| has_room(it.message_count(), it.byte_count()))
            {
                return Err(Error::new(
                    ErrorKind::Full,
                    "the queue is full; consume it, or raise `capacity` in the URL",
                ));
            }
            drop(groups);
            self.store(&mut messages.into_iter(), &mut partitioner, &mut Vec::new())?;
            self.changed.notify_waiters();
        }
        schedules.insert(name.to_owned(), record.to_owned());
        Ok(true)
    }

    pub async fn publish(&self, messages: Vec<Outgoing>) -> Vec<Result<Published>> {
        let mut partitioner = self.partitioner.lock().await;
        let count = messages.len();
        let mut messages = messages.into_iter();
        let mut results = Vec::with_capacity(count);
        loop {
            let (before, changed) = (results.len(), self.changed.notified());
            let stored = self.store(&mut messages, &mut partitioner, &mut results);
            if let Err(error) = stored {
                results.resize(count, Err(error));
            }
            if results.len() > before {
                self.changed.notify_waiters();
            }
            if results.len() == count {
                return results;
            }
            changed.await;
        }
    }

    /// Stores messages for as long as there is room.
    fn store(
        &self,
        messages: &mut impl Iterator<Item = Outgoing>,
        partitioner: &mut Partitioner,
        results: &mut Vec<Result<Published>>,
    ) -> Result<()> {
        let mut groups = self.groups.lock();
        if groups.is_empty() {
            groups.insert(NO_GROUP.into(), Group::new(self.shared.partitions));
        }
        let mut recipients = recipients(&mut groups);
        let is_full =
            |group: &Group| group.message_count() >= self.shared.capacity || group.byte_count() >= MAX_STORED_BYTES;
        let now = Instant::now();
        loop {
            if let Some((name, group)) = recipients.iter().find(|(_, group)| is_full(group)) {
                if !group.is_idle() || messages.size_hint().0 == 0 {
                    return Ok(());
                }
                let reason = format!("the queue is full of the dead letters of group {name:?}; redrive or delete them");
                return Err(Error::new(ErrorKind::Full, reason));
            }
            let Some(Outgoing { mut content, delay, .. }) = messages.next() else { return Ok(()) };
            let number = self.shared.next_number();
            if let Some(key) = content.unique_key() {
                let mut unique_keys = self.unique_keys.lock();
                if let Some(holder) = unique_keys.holder(key).filter(|holder| is_live_in_all(&mut recipients, *holder))
                {
                    results.push(Ok(Published::absorbed_by(self.shared.ids.id(holder))));
                    continue;
                }
                unique_keys.hold(key, number);
            }
            let partition = partitioner.assign(&mut content);
            let message = Stored { number, partition, content, published_at: now, due: now + delay };
            let copies = std::iter::repeat_n(message, recipients.len());
            recipients.iter_mut().zip(copies).for_each(|((_, group), copy)| group.add(copy, number, now));
            results.push(Ok(Published::stored(self.shared.ids.id(number))));
        }
    }

    /// Gives the group, and creates it if it is missing. A new `earliest` group gets a copy of every stored message.
    pub fn ensure_group<'a>(
        &self,
        groups: &'a mut Groups,
        name: &Arc<str>,
        start: &Start,
        now: Instant,
    ) -> &'a mut Group {
        let inherited = (!groups.contains_key(name) && *start == Start::Earliest).then(|| {
            let stored = groups.values().flat_map(Group::messages);
            let by_number: BTreeMap<_, _> = stored.map(|message| (message.number, message.clone())).collect();
            groups.remove(NO_GROUP);
            by_number
        });
        let group = groups.entry(name.clone()).or_insert_with(|| Group::new(self.shared.partitions));
        inherited.into_iter().flatten().for_each(|(number, message)| group.add(message, number, now));
        group
    }

    pub fn stats(&self, group: &str) -> Stats {
        let groups = self.groups.lock();
        groups.get(group).or_else(|| groups.get(NO_GROUP)).unwrap_or(&Group::new(1)).stats(Instant::now())
    }

    pub async fn wait_idle(&self, group: &str) {
        let is_idle = || {
            let groups = self.groups.lock();
            groups.get(group).or_else(|| groups.get(NO_GROUP)).is_none_or(Group::is_idle)
        };
        loop {
            let changed = self.changed.notified();
            if is_idle() {
                return;
            }
            changed.await;
        }
    }

    pub fn group_names(&self) -> Vec<String> {
        self.groups.lock().keys().filter(|name| &***name != NO_GROUP).map(ToString::to_string).collect()
    }

    pub fn remove_group(&self, group: &str) -> bool {
        let removed = self.groups.lock().remove(group);
        self.changed.notify_waiters();
        removed.is_some()
    }
}

/// The groups that get a new message: the real ones, or else the one that stands in for them.
fn recipients(groups: &mut Groups) -> Vec<(&Arc<str>, &mut Group)> {
    let has_real_group = groups.keys().any(|name| &**name != NO_GROUP);
    groups.iter_mut().filter(|(name, _)| (&***name == NO_GROUP) != has_real_group).collect()
}

fn is_live_in_all(recipients: &mut [(&Arc<str>, &mut Group)], number: u64) -> bool {
    !recipients.is_empty() && recipients.iter_mut().all(|(_, group)| group.is_live(number))
}
