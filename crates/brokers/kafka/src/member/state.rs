//! The partitions that a member owns, and how its group stands.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use brimful_broker::{CancellationToken, Error};
use tokio::sync::watch;

use crate::partition::{Partition, Take};
use crate::progress::{self, Pause};

/// Once the unfinished messages take this much, only a partition that is under its even share is read. So together they
/// take at most twice this.
const MEMORY: usize = 64 * 1024 * 1024;
/// How many ready messages are kept at hand, over all partitions, and at least for each.
const READ_AHEAD: usize = 8192;
const LEAST_READ_AHEAD: usize = 256;
/// Further errors are dropped until a receive has taken these.
const MAX_REPORTS: usize = 16;

/// The last commit of a partition that Kafka accepted.
#[derive(Default)]
pub(crate) struct Stored {
    pub version: u64,
    /// The offset up to which its metadata reaches.
    pub end: i64,
}

pub(crate) struct Owned {
    pub partition: Partition,
    pub stored: watch::Sender<Stored>,
    /// Under `ack: before`, the leases whose acknowledgement waits for a commit, each with the version that has it.
    pub unconfirmed: HashMap<u64, u64>,
    /// Set while the partition is being handed over. After this time its leases are no longer extended.
    pub revoked_until: Option<Instant>,
    /// Why it is paused, since when, and whether that has been logged.
    pub pause: Option<(Pause, Instant, bool)>,
}

impl Owned {
    pub fn new(partition: Partition) -> Self {
        let (stored, unconfirmed) = Default::default();
        Self { partition, stored, unconfirmed, revoked_until: None, pause: None }
    }

    pub fn is_stored(&self) -> bool {
        self.stored.borrow().version == self.partition.version()
    }
}

pub(crate) struct State {
    pub owned: BTreeMap<i32, Owned>,
    /// When the last commit that Kafka accepted was sent. The partitions are ours for a session timeout after it.
    pub confirmed_at: Option<Instant>,
    /// Why Kafka cannot be reached, until it answers again.
    pub failure: Option<Error>,
    /// The partitions that are ours but are not read, since this release cannot read their progress.
    pub refused: BTreeMap<i32, Error>,
    pub reports: VecDeque<Error>,
    /// That of the last receive. The engine cancels it when it stops taking work.
    pub receiving: Option<CancellationToken>,
    pub max_metadata: usize,
    pub wants_commit: bool,
    pub is_committing: bool,
    pub leaving_since: Option<Instant>,
    /// Nothing more is committed.
    pub is_stopped: bool,
    pub has_left: bool,
    pub last_lease_id: u64,
    /// The partition that was served first by the last receive.
    turn: usize,
}

impl Default for State {
    fn default() -> Self {
        Self {
            owned: BTreeMap::new(),
            confirmed_at: None,
            failure: None,
            refused: BTreeMap::new(),
            reports: VecDeque::new(),
            receiving: None,
            max_metadata: progress::MAX_BYTES,
            wants_commit: false,
            is_committing: false,
            leaving_since: None,
            is_stopped: false,
            has_left: false,
            last_lease_id: 0,
            turn: 0,
        }
    }
}

impl State {
    pub fn report(&mut self, error: Error) {
        if self.reports.len() < MAX_REPORTS && !self.reports.contains(&error) {
            self.reports.push_back(error);
        }
    }

    pub fn begin_to_leave(&mut self) {
        self.leaving_since.get_or_insert_with(Instant::now);
        self.owned.values_mut().for_each(|owned| owned.partition.abandon_leases());
    }

    /// Whether nothing runs here, and nothing is asked for.
    pub fn is_idle(&self) -> bool {
        let is_stopped = self.receiving.as_ref().is_none_or(CancellationToken::is_cancelled);
        is_stopped && self.owned.values().all(|owned| owned.partition.leased() == 0)
    }

    pub fn is_stored(&self) -> bool {
        self.owned.values().all(Owned::is_stored)
    }

    /// Whether no other member can have been given the partitions, as may happen while this one is cut off or frozen.
    pub fn is_confirmed(&self, now: Instant, session: Duration) -> bool {
        self.confirmed_at.is_some_and(|at| now < at + session.mul_f32(0.9))
    }

    /// Leases up to `max` messages, in even parts from the partitions that have some. Gives each one's partition.
    pub fn take(&mut self, max: usize, take: &mut Take) -> Vec<i32> {
        let mut open: Vec<_> = self.owned.iter_mut().filter(|(_, owned)| owned.revoked_until.is_none()).collect();
        open.iter_mut().for_each(|(_, owned)| owned.partition.advance(take.now));
        open.retain(|(_, owned)| owned.partition.ready() > 0);
        self.turn = self.turn.wrapping_add(1);
        let (count, mut numbers) = (open.len().max(1), Vec::new());
        open.rotate_left(self.turn % count);
        for share in [max.div_ceil(count), max] {
            for (number, owned) in &mut open {
                owned.partition.take(share.min(max - take.taken.len()), take);
                numbers.resize(take.taken.len(), **number);
            }
        }
        numbers
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let open = self.owned.values().filter(|owned| owned.revoked_until.is_none());
        open.filter_map(|owned| owned.partition.next_deadline()).min()
    }

    /// Tells how many more messages, and how many bytes, a partition may read.
    pub fn room(&self) -> impl Fn(&Owned) -> (usize, usize) + use<> {
        let count = self.owned.len().max(1);
        let free = MEMORY.saturating_sub(self.owned.values().map(|owned| owned.partition.memory()).sum());
        let read_ahead = (READ_AHEAD / count).max(LEAST_READ_AHEAD);
        move |Owned { partition, .. }| {
            // Waiting until half is gone keeps the reads large.
            let messages = if partition.ready() <= read_ahead / 2 { read_ahead - partition.ready() } else { 0 };
            (messages, (MEMORY / count).saturating_sub(partition.memory()).max(free.div_ceil(count)))
        }
    }

    /// The partitions to read, each with its room.
    pub fn readable(&self) -> impl Iterator<Item = (i32, (usize, usize))> {
        let room = self.room();
        let open = self.owned.iter().filter(|(_, owned)| owned.revoked_until.is_none() && self.leaving_since.is_none());
        open.map(move |(number, owned)| (*number, room(owned))).filter(|(_, (count, bytes))| *count > 0 && *bytes > 0)
    }
}
