//! Runs that are handed to a runner several at a time, for handlers so quick that the engine's lock would cost more.
//!
//! Once nearly all runs are quick, each of the runtime's threads gets one runner, which takes the lock once for
//! a whole *chunk* of runs. Every run of a chunk has its slot, so no limit changes. A chunk must not make its runs wait
//! for a slow one. So if a handler waits, or keeps its thread for long, the others get runners of their own again.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::{Answers, Progress, Run};
use crate::engine::state::{Action, State};
use crate::engine::table::SlotId;
use crate::handler::{Route, Style};

/// A longer run gains little from a chunk.
const QUICK_RUN: Duration = Duration::from_micros(20);
/// Each quick run scores one, and chunks are used from this score on.
const ENOUGH_SCORE: usize = 256;
/// Now and then a run only seems slow, because its thread was interrupted. So a slow run costs this, and not the whole score.
const SLOW_RUN_PENALTY: usize = 8;
const MAX_RUNS: usize = 64;
/// Chunks are looked at this often. One that has begun no run since the last look is broken up.
const CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// Shared by its runner and the state, so that the state can take the runs back. Whoever needs both locks takes the
/// state's first.
#[derive(Default)]
pub(in crate::engine) struct Chunk {
    runs: Mutex<Runs>,
    pub runner: OnceLock<AbortHandle>,
}

#[derive(Default)]
struct Runs {
    waiting: VecDeque<Run>,
    ended: Vec<(SlotId, Answers)>,
    is_advancing: bool,
}

impl Chunk {
    pub fn next_run(&self) -> Option<Run> {
        let mut runs = self.runs.lock();
        runs.is_advancing = true;
        runs.waiting.pop_front()
    }

    pub fn add_answers(&self, slot: SlotId, answers: Answers) {
        self.runs.lock().ended.push((slot, answers));
    }
}

pub(in crate::engine) struct Chunks {
    /// 0 if the consumer's handlers cannot run in chunks.
    most: usize,
    active: Vec<Arc<Chunk>>,
    score: usize,
    check_at: Option<Instant>,
    /// Whether a slot has been left free for chunks since the driver last filled all.
    holds_slots_back: bool,
}

impl Chunks {
    pub fn new(threads: usize, routes: &[Route]) -> Self {
        let most = if routes.iter().all(|route| route.is(Style::Async)) { threads } else { 0 };
        Self { most, active: Vec::new(), score: 0, check_at: None, holds_slots_back: false }
    }

    /// `runs` runs have taken this long together.
    pub fn observe(&mut self, runs: usize, took: Duration) {
        self.score = if took <= QUICK_RUN * runs as u32 {
            (self.score + runs).min(2 * ENOUGH_SCORE)
        } else {
            self.score.saturating_sub(runs * SLOW_RUN_PENALTY)
        };
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.check_at.filter(|_| !self.active.is_empty())
    }
}

impl State {
    fn runs_per_chunk(&self) -> usize {
        (self.policy.concurrency / self.chunks.most.max(1)).min(MAX_RUNS)
    }

    fn may_use_chunks(&self) -> bool {
        self.chunks.score >= ENOUGH_SCORE
            && self.chunks.most > 0
            && !self.policy.ack_before
            && self.admission.auto.is_none()
            && self.admission.is_unrestricted()
            && self.runs_per_chunk() > 1
    }

    /// Whether what is ready is left to chunks. A few messages are not, since they start sooner by themselves.
    fn uses_chunks(&self) -> bool {
        self.may_use_chunks() && (!self.chunks.active.is_empty() || self.ready.runs() >= self.runs_per_chunk())
    }

    /// Whether a runner that has ended its run should end too.
    pub(super) fn leaves_slot_to_chunks(&mut self) -> bool {
        let uses_chunks = self.uses_chunks();
        self.chunks.holds_slots_back |= uses_chunks;
        uses_chunks
    }

    /// Whether slots that were left to chunks should be filled by the driver.
    pub(in crate::engine) fn has_idle_slots(&self) -> bool {
        self.should_start_chunk() || (self.chunks.holds_slots_back && !self.uses_chunks())
    }

    fn should_start_chunk(&self) -> bool {
        self.chunks.active.len() < self.chunks.most
            && self.may_use_chunks()
            && self.ready.runs() >= self.runs_per_chunk()
            && self.slots.len() < self.policy.concurrency
    }

    /// Gives whether the free slots are left to chunks.
    pub(super) fn start_chunks(&mut self, now: Instant) -> bool {
        while self.should_start_chunk() {
            let chunk = Arc::new(Chunk::default());
            if !self.fill_chunk(&chunk, now) {
                break;
            }
            self.chunks.check_at = self.chunks.deadline().or(Some(now + CHECK_INTERVAL));
            self.chunks.active.push(chunk.clone());
            self.actions.push(Action::StartChunk(chunk));
        }
        self.chunks.holds_slots_back = !self.chunks.active.is_empty() && self.may_use_chunks();
        self.chunks.holds_slots_back
    }

    /// Gives whether it got any run.
    fn fill_chunk(&mut self, chunk: &Chunk, now: Instant) -> bool {
        // This may cancel runs, which locks their chunks.
        self.check_leases(now);
        let mut waiting = std::mem::take(&mut chunk.runs.lock().waiting);
        for _ in 0..self.runs_per_chunk() {
            let Some(slot) = self.admit_next(self.slots.len(), now) else { break };
            let id = self.slots.insert(slot);
            let run = self.begin(id, now);
            // A unique job first calls the broker.
            if run.messages[0].routed.is_unique {
                self.actions.push(Action::Start(run));
            } else {
                waiting.push_back(run);
            }
        }
        let mut runs = chunk.runs.lock();
        (runs.waiting, runs.is_advancing) = (waiting, true);
        !runs.waiting.is_empty()
    }

    fn end_runs_of(&mut self, chunk: &Chunk, now: Instant) {
        let mut ended = std::mem::take(&mut chunk.runs.lock().ended);
        for (id, answers) in ended.drain(..) {
            self.end_run(id, answers, now);
            self.slots.remove(id);
        }
        // The memory is kept, unless the runner has added an answer meanwhile.
        let mut runs = chunk.runs.lock();
        if runs.ended.is_empty() {
            runs.ended = ended;
        }
    }

    /// A chunk's runner has ended all its runs. Gives whether the chunk has more now.
    pub(in crate::engine) fn finish_chunk(&mut self, chunk: &Arc<Chunk>, now: Instant) -> bool {
        self.end_runs_of(chunk, now);
        let is_active = self.chunks.active.iter().any(|active| Arc::ptr_eq(active, chunk));
        let has_more = is_active && self.may_use_chunks() && self.fill_chunk(chunk, now);
        if !has_more {
            self.chunks.active.retain(|active| !Arc::ptr_eq(active, chunk));
        }
        has_more
    }

    /// The handler in this slot waits, so the chunk's runner becomes that slot's own.
    pub(in crate::engine) fn leave_chunk(&mut self, chunk: &Arc<Chunk>, id: SlotId, now: Instant) {
        self.break_up(chunk, now);
        self.actions.push(Action::LeaveChunk(id, chunk.clone()));
        // The first abort found no runner.
        if self.slots.get(id).is_some_and(|slot| slot.progress == Progress::Aborted) {
            self.actions.push(Action::Abort(id));
        }
    }

    fn break_up(&mut self, chunk: &Arc<Chunk>, now: Instant) {
        self.stop_using_chunks();
        self.chunks.active.retain(|active| !Arc::ptr_eq(active, chunk));
        self.end_runs_of(chunk, now);
    }

    /// Gives each run that waits in a chunk a runner of its own, which can also be aborted.
    pub(super) fn stop_using_chunks(&mut self) {
        self.chunks.score = 0;
        for chunk in &self.chunks.active {
            self.actions.extend(chunk.runs.lock().waiting.drain(..).map(Action::Start));
        }
    }

    pub(in crate::engine) fn check_chunks(&mut self, now: Instant) {
        if self.chunks.deadline().is_none_or(|at| at > now) {
            return;
        }
        self.chunks.check_at = Some(now + CHECK_INTERVAL);
        for chunk in self.chunks.active.clone() {
            let is_advancing = std::mem::take(&mut chunk.runs.lock().is_advancing);
            // After a stall of the whole runtime, runs that have ended would otherwise seem to have timed out.
            if is_advancing { self.end_runs_of(&chunk, now) } else { self.break_up(&chunk, now) }
        }
    }
}
