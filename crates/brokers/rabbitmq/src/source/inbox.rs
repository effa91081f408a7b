//! What one channel has been delivered and has not acknowledged. It is synchronous, and is told the time.
//!
//! RabbitMQ knows neither leases nor keys, so both are kept here.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use brimful_broker::{Receipt, ReceiveRequest};
use compact_str::CompactString;
use tokio::time::Instant;

use crate::stored::Stored;

/// Tags start again on each channel. A lease's id is never used twice, so no old receipt can name a new delivery.
static NEXT_LEASE_ID: AtomicU64 = AtomicU64::new(1);

/// A message, with the attempts that it has had.
#[derive(Clone)]
pub(super) struct Counted {
    pub message: Arc<Stored>,
    pub attempts: u32,
}

struct Entry {
    counted: Counted,
    /// Set only under order.
    key: Option<CompactString>,
    /// When it may be leased, or when its lease ends.
    at: Instant,
    lease_id: Option<u64>,
}

#[derive(Default)]
struct Key {
    tags: VecDeque<u64>,
    leased: usize,
}

pub(super) struct Inbox {
    /// Under order: how many messages of a key may be leased together.
    per_key: Option<usize>,
    entries: HashMap<u64, Entry>,
    /// Of a key, only the first message is in one of these two, and only while none of that key is leased.
    ready: VecDeque<u64>,
    waiting: BTreeSet<(Instant, u64)>,
    keys: HashMap<CompactString, Key>,
    leased: usize,
}

impl Inbox {
    pub fn new(per_key: Option<usize>) -> Self {
        let (entries, ready, waiting, keys) = Default::default();
        Self { per_key, entries, ready, waiting, keys, leased: 0 }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn leased(&self) -> usize {
        self.leased
    }

    pub fn ready_bytes(&self) -> usize {
        self.ready.iter().map(|tag| self.entries[tag].counted.message.body.len()).sum()
    }

    /// Since when the next message to be leased has been ready.
    pub fn ready_since(&self) -> Option<Instant> {
        self.ready.front().map(|tag| self.entries[tag].at)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.waiting.first().map(|(at, _)| *at)
    }

    pub fn add(&mut self, counted: Counted, now: Instant) {
        let (tag, key) = (counted.message.tag, self.per_key.and_then(|_| counted.message.key()));
        let behind = key.clone().map(|key| &mut self.keys.entry(key).or_default().tags);
        if behind.as_ref().is_none_or(|tags| tags.is_empty()) {
            self.ready.push_back(tag);
        }
        if let Some(tags) = behind {
            tags.push_back(tag);
        }
        self.entries.insert(tag, Entry { counted, key, at: now, lease_id: None });
    }

    /// Leases messages. Their attempts do not yet include this one.
    pub fn lease(&mut self, request: &ReceiveRequest, lease: Duration, now: Instant) -> Vec<(Receipt, Counted)> {
        self.wake(now);
        let (mut taken, mut bytes) = (Vec::with_capacity(request.max.min(self.ready.len())), 0);
        while taken.len() < request.max
            && bytes < request.max_bytes.max(1)
            && let Some(first) = self.ready.pop_front()
        {
            let mut next = Some(first);
            while let Some(tag) = next.take()
                && let Some(entry) = self.entries.get_mut(&tag).filter(|entry| tag == first || entry.at <= now)
            {
                let lease_id = NEXT_LEASE_ID.fetch_add(1, Ordering::Relaxed);
                (entry.at, entry.lease_id) = (now + lease, Some(lease_id));
                (self.leased, bytes) = (self.leased + 1, bytes + entry.counted.message.body.len());
                taken.push((Receipt { position: tag, lease_id }, entry.counted.clone()));
                if let Some(key) = entry.key.as_ref().and_then(|key| self.keys.get_mut(key)) {
                    key.leased += 1;
                    let has_room =
                        Some(key.leased) < self.per_key && taken.len() < request.max && bytes < request.max_bytes;
                    next = key.tags.get(key.leased).copied().filter(|_| has_room);
                }
            }
        }
        taken
    }

    /// Makes ready what has waited its time.
    pub fn wake(&mut self, now: Instant) {
        while let Some(&(at, tag)) = self.waiting.first()
            && at <= now
        {
            self.waiting.pop_first();
            self.ready.push_back(tag);
        }
    }

    /// Makes the lease last at least until then. `None` if the receipt is stale.
    pub fn extend(&mut self, receipt: Receipt, until: Instant) -> Option<&Counted> {
        let entry = self.entries.get_mut(&receipt.position).filter(|entry| entry.lease_id == Some(receipt.lease_id))?;
        entry.at = entry.at.max(until);
        Some(&entry.counted)
    }

    /// Takes over the leases that have ended, under new receipts that last until `until`.
    pub fn take_expired(&mut self, now: Instant, until: Instant) -> Vec<Receipt> {
        let expired = self.entries.iter_mut().filter(|(_, entry)| entry.lease_id.is_some() && entry.at <= now);
        let take_over = |(tag, entry): (&u64, &mut Entry)| {
            let lease_id = NEXT_LEASE_ID.fetch_add(1, Ordering::Relaxed);
            (entry.at, entry.lease_id) = (until, Some(lease_id));
            Receipt { position: *tag, lease_id }
        };
        let mut receipts: Vec<_> = expired.map(take_over).collect();
        receipts.sort_unstable_by_key(|receipt| receipt.position);
        receipts
    }

    /// Ends a lease, and keeps the message here until it is `due`. Gives `false` if the receipt is stale.
    pub fn keep(&mut self, receipt: Receipt, attempts: u32, due: Instant, now: Instant) -> bool {
        let Some(entry) = self.end_lease(receipt) else { return false };
        (entry.counted.attempts, entry.at) = (attempts, due);
        match entry.key.clone() {
            Some(key) => self.advance(&key, now),
            None => self.line_up(receipt.position, now),
        }
        true
    }

    /// Ends a lease, and forgets the message. Gives `false` if the receipt is stale.
    pub fn remove(&mut self, receipt: Receipt, now: Instant) -> bool {
        if self.end_lease(receipt).is_none() {
            return false;
        }
        if let Some(name) = self.entries.remove(&receipt.position).and_then(|entry| entry.key) {
            if let Some(key) = self.keys.get_mut(&name)
                && let Some(index) = key.tags.iter().position(|tag| *tag == receipt.position)
            {
                key.tags.remove(index);
            }
            self.advance(&name, now);
        }
        true
    }

    fn end_lease(&mut self, receipt: Receipt) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&receipt.position)?;
        entry.lease_id.take_if(|id| *id == receipt.lease_id)?;
        self.leased -= 1;
        Some(entry)
    }

    /// One of the key's leases has ended. After the last, its first message is next.
    fn advance(&mut self, name: &CompactString, now: Instant) {
        let Some(key) = self.keys.get_mut(name) else { return };
        key.leased -= 1;
        match key.tags.front() {
            None => drop(self.keys.remove(name)),
            Some(&first) if key.leased == 0 => self.line_up(first, now),
            Some(_) => {}
        }
    }

    fn line_up(&mut self, tag: u64, now: Instant) {
        match self.entries[&tag].at {
            due if due > now => drop(self.waiting.insert((due, tag))),
            _ => self.ready.push_back(tag),
        }
    }
}
