//! What publishers, handlers and callers saw, and what was done to the servers. Times count from the start.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Message `n` has the key `n % KEYS`.
pub(crate) const KEYS: usize = 2000;

pub(crate) type Span = Range<Duration>;

#[derive(Default)]
pub(crate) struct History {
    /// By number.
    pub messages: Vec<Message>,
    pub faults: Vec<Fault>,
    /// Of the machine itself.
    pub stalls: Vec<Span>,
    /// Every result that a caller was given, by key.
    pub results: BTreeMap<usize, BTreeSet<String>>,
    /// The messages that have had a successful run.
    pub handled: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Message {
    /// From the request to its reply, if that said that the broker has it. If not, it may or may not be there.
    pub accepted: Option<Span>,
    /// In the order of their ends.
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub server: usize,
    /// Of the message's id.
    pub id_hash: u64,
    pub span: Span,
    pub has_succeeded: bool,
}

#[derive(Debug)]
pub(crate) struct Fault {
    pub name: &'static str,
    pub span: Span,
    /// The servers whose verdicts or renewals it can keep from the broker.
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

    pub fn ran(&self, number: usize, run: Run) {
        let history = &mut *self.history.lock();
        let runs = &mut history.messages[number].runs;
        history.handled += usize::from(run.has_succeeded && !runs.iter().any(|run| run.has_succeeded));
        runs.reserve_exact(1);
        runs.push(run);
    }
}
