//! One partition's unfinished messages: their leases, their retries, and the order of each key. It makes no calls.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque, btree_map, hash_map};
use std::sync::Arc;
use std::time::{Duration, Instant};

use brimful_broker::limits::MAX_DURATION;
use compact_str::CompactString;

use crate::progress::{Progress, Run, Unfinished, unix_time};
use crate::record::Record;

/// The most that one more delivery usually adds to the metadata: its own run, and the one that it splits off.
const BYTES_PER_DELIVERY: usize = 8;
/// The metadata is measured at most once for this many deliveries.
const LEAST_CREDIT: usize = 32;

/// A record, as it was read.
pub(crate) struct Message {
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub record: Record,
    /// Set if it must wait for earlier messages with the same key.
    pub order_key: Option<CompactString>,
}

impl Message {
    pub fn memory(&self) -> usize {
        size_of::<Self>() + size_of::<Entry>() + self.record.size()
    }
}

/// A message that has just been leased.
pub(crate) struct Taken {
    pub message: Arc<Message>,
    pub attempt: u32,
    pub lease_id: u64,
}

/// What one receive may still take, over all partitions.
pub(crate) struct Take {
    pub taken: Vec<Taken>,
    pub bytes_left: usize,
    pub per_key: usize,
    pub last_lease_id: u64,
    pub now: Instant,
    pub lease_ends: Instant,
    /// How large a commit's metadata may be.
    pub max_metadata: usize,
}

/// How a lease ends.
#[derive(Clone, Copy)]
pub(crate) enum End {
    Finished,
    Again { at: Option<Instant>, counts_attempt: bool },
}

impl End {
    pub const EXPIRED: Self = Self::Again { at: None, counts_attempt: true };
}

struct Entry {
    message: Arc<Message>,
    attempts: u32,
    due: Option<Instant>,
    lease: Option<(u64, Instant)>,
}

/// A key's unfinished offsets. The first is ready or waits for its time, unless any of them is leased.
#[derive(Default)]
struct KeyQueue {
    offsets: VecDeque<i64>,
    leased: usize,
}

#[derive(Default)]
pub(crate) struct Partition {
    /// What has been read and has not finished.
    entries: BTreeMap<i64, Entry>,
    ready: BinaryHeap<Reverse<i64>>,
    waiting: BinaryHeap<Reverse<(Instant, i64)>>,
    keys: HashMap<CompactString, KeyQueue>,
    /// The next offset to read.
    next: i64,
    /// Nothing from here on has been delivered, by us or by an earlier owner.
    untried_from: i64,
    /// What the previous owner recorded of the offsets that have yet to be read.
    inherited: VecDeque<Run>,
    lost: u64,
    /// Kafka has dropped the records from here on, and gives their offsets to new ones.
    truncated_at: Option<i64>,
    leased: usize,
    /// No lease ends before this.
    first_expiry: Option<Instant>,
    memory: usize,
    /// How many untried messages may be delivered before the metadata is measured again.
    credit: usize,
    /// The version at which the metadata was found to have no room.
    full_at: Option<u64>,
    /// Rises with each change that a commit should store.
    version: u64,
}

impl Partition {
    pub fn resume(progress: Progress) -> Self {
        let (next, untried_from, lost) = (progress.offset, progress.end(), progress.lost);
        Self { next, untried_from, lost, inherited: progress.runs.into(), version: 1, ..Self::default() }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn leased(&self) -> usize {
        self.leased
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn next_offset(&self) -> i64 {
        self.next
    }

    pub fn first_unfinished(&self) -> i64 {
        self.entries.first_key_value().map_or(self.next, |(offset, _)| *offset)
    }

    /// Whether a ready message is held back because the metadata has no room for it.
    pub fn is_full(&self) -> bool {
        self.full_at.is_some() && !self.ready.is_empty()
    }

    /// Takes in the next record. Offsets must rise.
    pub fn add(&mut self, message: Arc<Message>) {
        let offset = message.offset;
        self.pass(offset);
        let state = self.inherited.front().map_or(Some(Unfinished::default()), |run| run.unfinished);
        let Some(Unfinished { attempts, due_at, .. }) = state else { return self.pass(offset + 1) };
        self.next = offset + 1;
        let wait = || Duration::from_secs(due_at).saturating_sub(unix_time()).min(MAX_DURATION);
        let due = (due_at > 0).then(|| Instant::now() + wait());
        let is_first = message.order_key.as_ref().is_none_or(|key| {
            let offsets = &mut self.keys.entry(key.clone()).or_default().offsets;
            offsets.push_back(offset);
            offsets.len() == 1
        });
        self.memory += message.memory();
        self.entries.insert(offset, Entry { message, attempts, due, lease: None });
        if is_first {
            self.offer(offset, due);
        }
    }

    /// The offsets before `next` that have not been added hold nothing for this group.
    pub fn pass(&mut self, next: i64) {
        if next > self.next {
            self.next = next;
            self.version += 1;
        }
        while self.inherited.pop_front_if(|run| run.end <= next).is_some() {}
    }

    fn offer(&mut self, offset: i64, due: Option<Instant>) {
        match due {
            Some(due) => self.waiting.push(Reverse((due, offset))),
            None => self.ready.push(Reverse(offset)),
        }
    }

    /// Ends the leases and the waits whose time has come.
    pub fn advance(&mut self, now: Instant) {
        if self.first_expiry.take_if(|at| *at <= now).is_some() {
            let (expired, held): (Vec<_>, Vec<_>) = self.leases().partition(|(.., ends)| *ends <= now);
            self.first_expiry = held.into_iter().map(|(.., ends)| ends).min();
            for (offset, lease_id, _) in expired {
                self.end(offset, lease_id, End::EXPIRED);
            }
        }
        while let Some(&Reverse((_, offset))) = self.waiting.peek().filter(|Reverse((due, _))| *due <= now) {
            self.waiting.pop();
            self.ready.push(Reverse(offset));
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.waiting.peek().map(|Reverse((due, _))| *due).into_iter().chain(self.first_expiry).min()
    }

    fn leases(&self) -> impl Iterator<Item = (i64, u64, Instant)> {
        let delivered = self.entries.range(..self.untried_from);
        delivered.filter_map(|(offset, entry)| entry.lease.map(|(id, ends)| (*offset, id, ends)))
    }

    /// Leases up to `max` messages, lowest offset first.
    pub fn take(&mut self, max: usize, take: &mut Take) {
        let limit = take.taken.len() + max;
        while let Some(&Reverse(first)) = self.ready.peek()
            && self.may_lease(first, limit, take)
        {
            self.ready.pop();
            let Some(key) = self.lease(first, take) else { continue };
            let mut count = 1;
            while count < take.per_key
                && let Some(&offset) = self.keys[&key].offsets.get(count)
                && self.entries[&offset].due.is_none_or(|due| due <= take.now)
                && self.may_lease(offset, limit, take)
            {
                self.lease(offset, take);
                count += 1;
            }
            self.keys.entry(key).and_modify(|queue| queue.leased = count);
        }
    }

    fn may_lease(&mut self, offset: i64, limit: usize, take: &Take) -> bool {
        take.taken.len() < limit && take.bytes_left > 0 && (offset < self.untried_from || self.spend_credit(take))
    }

    /// A third of the metadata is kept for what is in flight, which needs more room if it fails.
    fn spend_credit(&mut self, take: &Take) -> bool {
        if self.credit == 0 {
            if self.full_at == Some(self.version) {
                return false;
            }
            let (progress, allowed) = (self.progress(take.now), take.max_metadata * 2 / 3);
            let room = allowed.saturating_sub(progress.encode(unix_time().as_secs(), usize::MAX).bytes.len());
            if room == 0 && !progress.runs.is_empty() {
                self.full_at = Some(self.version);
                return false;
            }
            (self.credit, self.full_at) = ((room / BYTES_PER_DELIVERY).max(LEAST_CREDIT), None);
        }
        self.credit -= 1;
        true
    }

    /// Gives the message's key, if it is kept in order.
    fn lease(&mut self, offset: i64, take: &mut Take) -> Option<CompactString> {
        let entry = self.entries.get_mut(&offset)?;
        take.last_lease_id += 1;
        entry.attempts = entry.attempts.saturating_add(1);
        (entry.due, entry.lease) = (None, Some((take.last_lease_id, take.lease_ends)));
        take.bytes_left = take.bytes_left.saturating_sub(entry.message.record.size());
        let (message, attempt) = (entry.message.clone(), entry.attempts);
        take.taken.push(Taken { message, attempt, lease_id: take.last_lease_id });
        self.first_expiry = Some(self.first_expiry.map_or(take.lease_ends, |at| at.min(take.lease_ends)));
        self.untried_from = self.untried_from.max(offset + 1);
        self.leased += 1;
        self.version += 1;
        entry.message.order_key.clone()
    }

    /// Makes the lease last until `ends` at least, and gives its message. `None` if the lease is over.
    pub fn extend(&mut self, offset: i64, lease_id: u64, ends: Instant) -> Option<&Arc<Message>> {
        let entry = self.entries.get_mut(&offset)?;
        let (_, held_until) = entry.lease.as_mut().filter(|(id, _)| *id == lease_id)?;
        *held_until = ends.max(*held_until);
        Some(&entry.message)
    }

    /// `false` if the lease was already over.
    pub fn end(&mut self, offset: i64, lease_id: u64, end: End) -> bool {
        let btree_map::Entry::Occupied(mut place) = self.entries.entry(offset) else { return false };
        let entry = place.get_mut();
        if entry.lease.take_if(|(id, _)| *id == lease_id).is_none() {
            return false;
        }
        self.leased -= 1;
        self.version += 1;
        let key = entry.message.order_key.clone();
        match end {
            End::Finished => {
                self.memory -= place.remove().message.memory();
            }
            End::Again { at, counts_attempt } => {
                (entry.due, entry.attempts) = (at, entry.attempts - u32::from(!counts_attempt));
                if key.is_none() {
                    self.offer(offset, at);
                }
            }
        }
        if let Some(key) = key {
            self.free_key(key, matches!(end, End::Finished).then_some(offset));
        }
        true
    }

    fn free_key(&mut self, key: CompactString, finished: Option<i64>) {
        let hash_map::Entry::Occupied(mut place) = self.keys.entry(key) else { return };
        let queue = place.get_mut();
        if let Some(index) = finished.and_then(|offset| queue.offsets.iter().position(|it| *it == offset)) {
            queue.offsets.remove(index);
        }
        queue.leased -= 1;
        match queue.offsets.front() {
            None => drop(place.remove()),
            Some(&first) if queue.leased == 0 => self.offer(first, self.entries[&first].due),
            Some(_) => {}
        }
    }

    /// For a consumer that leaves without its verdicts. Its handlers may still run, so the next owner waits out the leases.
    pub fn abandon_leases(&mut self) {
        for (offset, lease_id, ends) in self.leases().collect::<Vec<_>>() {
            self.end(offset, lease_id, End::Again { at: Some(ends), counts_attempt: true });
        }
    }

    /// Has the next owner read again from `end`, whatever has finished beyond it.
    pub fn truncate(&mut self, end: i64) {
        self.truncated_at = Some(end);
        self.version += 1;
    }

    /// The offset and the runs, as of one moment.
    pub fn progress(&self, now: Instant) -> Progress {
        let first = self.first_unfinished();
        let (mut progress, wall_clock) = (Progress { lost: self.lost, ..Progress::at(first) }, unix_time());
        for (offset, entry) in self.entries.range(..self.untried_from) {
            let wait = entry.due.filter(|due| *due > now).map(|due| due - now);
            let due_at = wait.map_or(0, |wait| (wall_clock + wait).as_secs() + 1);
            progress.push(*offset, None);
            let state = Unfinished { attempts: entry.attempts, is_leased: entry.lease.is_some(), due_at };
            progress.push(offset + 1, Some(state));
        }
        progress.push(self.untried_from.min(self.next), None);
        for run in &self.inherited {
            progress.push(run.end, run.unfinished.map(|state| Unfinished { is_leased: false, ..state }));
        }
        self.truncated_at.map(|end| progress.cut_at(end)).unwrap_or(progress)
    }
}
