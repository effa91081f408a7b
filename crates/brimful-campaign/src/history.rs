//! What publishers, handlers and callers saw, and what was done to the servers. Times count from the start.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) type Span = Range<Duration>;

#[derive(Default)]
pub(crate) struct History {
    /// Indexed by the message's number, which is also its body.
    pub messages: Vec<Message>,
    pub faults: Vec<Fault>,
    /// When the whole machine stalled for long enough to end a lease.
    pub stalls: Vec<Span>,
    /// Every result that a caller of `once` was given, by key.
    pub results: BTreeMap<usize, BTreeSet<String>>,
    /// The messages that succeeded for each tick of the schedule. A tick is a Unix time in milliseconds.
    pub ticks: BTreeMap<i64, BTreeSet<IdHash>>,
    /// The ticks that came while every server had the schedule.
    pub due_ticks: Vec<i64>,
    /// How many messages have had a successful run, of the queue `events` and of the kind [`Kind::Limited`].
    pub handled_events: usize,
    pub handled_limited: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct IdHash(pub u64);

impl IdHash {
    pub fn of(id: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(id))
    }
}

#[derive(Clone)]
pub(crate) struct Message {
    pub kind: Kind,
    /// The time from the publish request to its confirmation. With `None`, the broker may or may not have the message.
    pub accepted: Option<Span>,
    /// The runs, in the order that they ended.
    pub runs: Vec<Run>,
    pub cancel: Option<Box<Cancel>>,
}

impl Message {
    pub fn new(kind: Kind) -> Self {
        Self { kind, accepted: None, runs: Vec::new(), cancel: None }
    }

    pub fn first_success(&self) -> Option<&Run> {
        self.runs.iter().find(|run| run.has_succeeded)
    }
}

/// The first two go to the queue `events`, and the others to `jobs`, which has the shared limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Published while the servers could not keep order.
    Unordered,
    Ordered {
        key: usize,
    },
    /// Its handler takes a moment, so that the limits bind.
    Limited {
        key: usize,
    },
    Unique {
        key: usize,
    },
    /// Its handler takes seconds, and it is cancelled meanwhile.
    Long,
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub server: usize,
    pub id: IdHash,
    pub span: Span,
    pub has_succeeded: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Cancel {
    pub id: IdHash,
    /// The time from the request to its confirmation.
    pub span: Span,
}

#[derive(Debug)]
pub(crate) struct Fault {
    pub name: &'static str,
    pub span: Span,
    /// The servers whose verdicts or renewals may not reach the broker because of this fault.
    pub disturbs: Range<usize>,
}

pub(crate) struct Recorder {
    began: Instant,
    pub history: Mutex<History>,
}

impl Recorder {
    pub fn new() -> Self {
        Self { began: Instant::now(), history: Mutex::default() }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Gives the numbers of the new messages.
    pub fn add_messages(&self, kinds: impl Iterator<Item = Kind>) -> Range<usize> {
        let messages = &mut self.history.lock().messages;
        let first = messages.len();
        messages.extend(kinds.map(Message::new));
        first..messages.len()
    }

    pub fn record_run(&self, number: usize, run: Run) {
        let history = &mut *self.history.lock();
        let message = &mut history.messages[number];
        if run.has_succeeded && message.first_success().is_none() {
            match message.kind {
                Kind::Unordered | Kind::Ordered { .. } => history.handled_events += 1,
                Kind::Limited { .. } => history.handled_limited += 1,
                Kind::Unique { .. } | Kind::Long => {}
            }
        }
        message.runs.reserve_exact(1);
        message.runs.push(run);
    }
}
