//! One connected worker, and the runs that it has.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use brimful::{Context, Failure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};

use super::protocol::{Hello, Outbox, Report, Run};

pub(super) struct Worker {
    pub hello: Hello,
    /// The routes that it can take, as places in the pool's list, in order.
    pub routes: Vec<usize>,
    /// The most runs that it wants at once.
    pub credit: usize,
    /// By reference.
    pub runs: HashMap<u64, Running>,
    /// How many of them the engine has given up on. They use credit, and no slot.
    pub abandoned: usize,
    pub outbox: Outbox,
    /// Notified when the outbox stops being empty.
    pub has_output: Arc<Notify>,
    has_warned_of_progress: bool,
}

pub(super) struct Running {
    pub messages: Arc<[Context]>,
    pub outcome: Outcome,
    /// `None` once the run is abandoned.
    pub reply: Option<oneshot::Sender<Outcome>>,
    /// Set once it is cancelled, to whether its keys are held too.
    pub cancelled: Option<bool>,
}

/// How a run ended. A message with no failure has succeeded.
#[derive(Default)]
pub(super) struct Outcome {
    /// For every message that has none of its own.
    pub failure: Option<Failure>,
    pub by_index: BTreeMap<usize, Failure>,
}

impl Outcome {
    pub fn failed(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }

    pub fn of(&self, index: usize) -> Result<(), Failure> {
        self.by_index.get(&index).or(self.failure.as_ref()).cloned().map_or(Ok(()), Err)
    }
}

/// Heartbeats store it too.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
pub struct WorkerView {
    pub name: String,
    /// Its client's name and version, if it gave them.
    pub version: Option<String>,
    /// The routes whose messages it is given.
    pub routes: Vec<String>,
    /// The most runs that it takes at once. It is 0 while the worker drains.
    pub credit: usize,
    pub running: usize,
}

impl Worker {
    pub fn new(hello: Hello, has_output: Arc<Notify>) -> Self {
        Self {
            hello,
            routes: Vec::new(),
            credit: 0,
            runs: HashMap::new(),
            abandoned: 0,
            outbox: Outbox::default(),
            has_output,
            has_warned_of_progress: false,
        }
    }

    pub fn has_room(&self) -> bool {
        self.runs.len() < self.credit
    }

    /// How many of the engine's slots it can fill. Runs beyond its credit keep theirs until they end.
    pub fn capacity(&self) -> usize {
        self.credit.max(self.runs.len()) - self.abandoned
    }

    pub fn send(&mut self) -> &mut Outbox {
        if self.outbox.is_empty() {
            self.has_output.notify_one();
        }
        &mut self.outbox
    }

    pub fn start(&mut self, reference: u64, run: &Run) -> oneshot::Receiver<Outcome> {
        let (reply, outcome) = oneshot::channel();
        let running = Running {
            messages: run.messages.clone(),
            outcome: Outcome::default(),
            reply: Some(reply),
            cancelled: None,
        };
        self.runs.insert(reference, running);
        self.send().runs.push((reference, run.clone()));
        outcome
    }

    /// Gives the run if the report ends it, or else says what is wrong with the report.
    pub fn take_report(&mut self, report: Report<'_>) -> Result<Option<Running>, String> {
        let Report { reference, index, progress, result, failure, done } = report;
        let unknown = || format!("a report has the ref {reference}, which is not one of this connection's open runs");
        let running = self.runs.get_mut(&reference).ok_or_else(unknown)?;
        let count = running.messages.len();
        let beyond = || format!("a report's index is too high for its run, which has {count} messages");
        let cx = running.messages.get(index.unwrap_or(0)).ok_or_else(beyond)?;
        if let Some(Err(error)) = progress.map(|progress| cx.set_progress(progress))
            && !std::mem::replace(&mut self.has_warned_of_progress, true)
        {
            tracing::warn!(worker = self.hello.name, "a worker's progress is not kept: {error}");
        }
        result.into_iter().for_each(|result| cx.set_result(result));
        match (failure.map(|failure| failure.into_failure()), index) {
            (Some(failure), Some(index)) => drop(running.outcome.by_index.insert(index, failure)),
            (Some(failure), None) => running.outcome.failure = Some(failure),
            (None, _) => {}
        }
        if !done {
            return Ok(None);
        }
        // Otherwise a worker that guesses references, and reads nothing, would fill its outbox without end.
        if self.outbox.runs.first().is_some_and(|(first_unsent, _)| *first_unsent <= reference) {
            return Err(unknown());
        }
        self.abandoned -= usize::from(running.reply.is_none());
        Ok(self.runs.remove(&reference))
    }
}
