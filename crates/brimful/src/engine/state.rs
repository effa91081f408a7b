//! The engine's state, and the round of decisions that the driver asks for. Nothing here waits, does I/O or reads a clock.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brimful_broker::permits::PermitRequest;
use brimful_broker::tracking::Mark;
use brimful_broker::{Error, Reason, SourceCapabilities, Verdict};
use compact_str::CompactString;
use slotmap::SlotMap;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::activity::RouteTotals;
use super::admit::{Admission, FetchLimit};
use super::batches::Batches;
use super::fetch::fetcher::{Fetcher, Receive};
use super::fetch::prefetch::PrefetchEstimator;
use super::fetch::priority_order::PriorityOrder;
use super::held::Held;
use super::key_queues::KeyQueues;
use super::lifecycle::Phase;
use super::marks::Marks;
use super::metrics::Sample;
use super::policy::Policy;
use super::ready_queue::ReadyQueue;
use super::report::{Counts, Health};
use super::run::chunks::{Chunk, Chunks};
use super::run::numbers::RunNumbers;
use super::run::{Run, Slot};
use super::settle::buffer::SettleBuffer;
use super::table::{EntryId, SlotId, Table};
use super::unrouted::UnroutedMessages;
use crate::handler::context::{Context, Routed};
use crate::handler::failure::Failure;
use crate::handler::router::Router;
use crate::incident::{Consequence, Incident, IncidentKind};

/// The messages of one run: a single message, or a batch.
pub(super) type EntryIds = SmallVec<[EntryId; 1]>;

pub(crate) struct State {
    pub(super) policy: Policy,
    pub(super) source: SourceCapabilities,
    pub(super) router: Arc<Router>,
    pub(super) phase: Phase,
    pub(super) jitter: fastrand::Rng,
    pub(super) totals: Counts,
    /// How many runs have ended, and the time that they took together.
    pub(super) runs: u64,
    pub(super) run_time: Duration,
    pub(super) failures: u64,
    pub(super) route_totals: Vec<RouteTotals>,
    /// Why the last renewal or verdict failed, unless the broker has answered since.
    pub(super) write_error: Option<Error>,
    /// When a limit on every route last kept a run from starting.
    pub(super) last_at_limit: Option<Instant>,

    pub(super) table: Table,
    pub(super) fetcher: Fetcher,
    pub(super) prefetch_estimator: PrefetchEstimator,
    pub(super) prefetch: usize,
    pub(super) priority_order: PriorityOrder,
    /// Whether the source has messages left to sort, as of its last reply.
    pub(super) is_sorting: bool,
    pub(super) admission: Admission,
    /// Admission's answer in the driver's last round, kept so that runners need not ask again.
    pub(super) fetch_limit: FetchLimit,
    pub(super) key_queues: KeyQueues,
    pub(super) batches: Batches,
    /// Messages that wait out a retry's backoff here, because later messages of their keys are held too.
    pub(super) backing_off: BinaryHeap<Reverse<(Instant, EntryId)>>,
    pub(super) ready: ReadyQueue,
    pub(super) held: Held,
    pub(super) slots: SlotMap<SlotId, Slot>,
    pub(super) chunks: Chunks,
    pub(super) run_numbers: RunNumbers,
    pub(super) unrouted: UnroutedMessages,
    /// Whether any type was waiting for a route in the driver's last round.
    has_unrouted: bool,
    pub(super) settle_buffer: SettleBuffer,
    pub(super) marks: Marks,
    /// The ids of messages that could be neither handled nor made dead letters.
    pub(super) stranded: HashSet<CompactString>,

    // No lease and no run needs attention before these times. When one comes, a scan finds the next, so a message
    // needs no timer of its own.
    pub(super) check_leases_at: Option<Instant>,
    pub(super) check_timeouts_at: Option<Instant>,

    /// What the driver has yet to pick up.
    pub(super) actions: Vec<Action>,
    driver_is_woken: bool,
}

/// Something for the driver to do.
pub(super) enum Action {
    Report(Incident),
    BreakerOpened {
        route: usize,
        reason: Reason,
    },
    BreakerClosed {
        route: usize,
    },
    /// Messages of this type have begun to wait for a route.
    Unrouted(String),
    /// The message with this id is to run alone.
    Isolating(String),
    Start(Run),
    StartChunk(Arc<Chunk>),
    /// The chunk's runner is now this slot's alone.
    LeaveChunk(SlotId, Arc<Chunk>),
    Abort(SlotId),
    Receive(Receive),
    Permits(PermitRequest),
    Extend(Vec<(EntryId, Arc<Routed>)>),
    Settle(Vec<(EntryId, Arc<Routed>, Verdict)>),
    Mark(Vec<(EntryId, Arc<Routed>, Mark)>),
    AskCancelled,
}

impl State {
    pub(super) fn new(
        policy: Policy,
        source: SourceCapabilities,
        router: Arc<Router>,
        threads: usize,
        now: Instant,
    ) -> Self {
        Self {
            phase: Phase::Consuming,
            jitter: fastrand::Rng::new(),
            totals: Counts::default(),
            runs: 0,
            run_time: Duration::ZERO,
            failures: 0,
            route_totals: vec![RouteTotals::default(); router.routes().len()],
            write_error: None,
            last_at_limit: None,
            admission: Admission::new(&policy, source, &router, now),
            fetch_limit: FetchLimit::NONE,
            table: Table::default(),
            fetcher: Fetcher::new(&policy, source),
            prefetch_estimator: PrefetchEstimator::new(source, now),
            prefetch: policy.prefetch.unwrap_or(0),
            key_queues: KeyQueues::default(),
            batches: Batches::new(router.routes()),
            backing_off: BinaryHeap::new(),
            priority_order: PriorityOrder::default(),
            is_sorting: false,
            ready: ReadyQueue::default(),
            held: Held::new(policy.routes.len(), now),
            slots: SlotMap::with_key(),
            chunks: Chunks::new(threads, router.routes()),
            run_numbers: RunNumbers::new(now),
            unrouted: UnroutedMessages::new(now),
            has_unrouted: false,
            settle_buffer: SettleBuffer::new(source),
            marks: Marks::default(),
            stranded: HashSet::new(),
            check_leases_at: None,
            check_timeouts_at: None,
            actions: Vec::new(),
            driver_is_woken: false,
            policy,
            source,
            router,
        }
    }

    /// Decides everything that is due, hands the actions over, and gives the time at which to be polled again.
    pub(super) fn poll(&mut self, now: Instant, actions: &mut Vec<Action>) -> Option<Instant> {
        self.admission.begin_round(now);
        self.check_chunks(now);
        self.check_leases(now);
        self.check_timeouts(now);
        self.check_stop(now);
        self.end_backoffs(now);
        self.close_batches(|at| at <= now, now);
        self.check_isolation();
        self.adjust_concurrency(now);
        self.fill_slots(now);
        if self.is_at_limit(now) {
            self.last_at_limit = Some(now);
        }
        self.ask_for_permits(now);
        self.send_verdicts(now);
        self.send_marks(now);
        self.fetch(now);
        self.has_unrouted = self.unrouted.has_types(now);
        std::mem::swap(actions, &mut self.actions);
        self.driver_is_woken = false;
        self.deadline(now)
    }

    fn deadline(&self, now: Instant) -> Option<Instant> {
        [
            self.check_leases_at,
            self.check_timeouts_at,
            self.chunks.deadline(),
            self.backing_off.peek().map(|Reverse((at, _))| *at),
            self.batches.deadline(),
            self.settle_buffer.deadline(),
            self.marks.deadline(),
            self.fetcher.deadline().filter(|_| self.is_consuming()),
            self.fetch_limit.until,
            self.check_due_at(),
            self.admission
                .deadline(self.ready.runs() + self.held.parked_messages() + self.admission.permitted_runs() > 0, now),
            self.admission.auto.as_ref().and_then(|auto| auto.deadline(self.slots.len())),
            self.phase.deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Whether a runner that just changed the state must wake the driver. Most need not, which keeps a message cheap.
    pub(super) fn needs_driver(&mut self) -> bool {
        let needs = !self.driver_is_woken
            && (!self.actions.is_empty()
                || self.settle_buffer.needs_attention()
                || self.marks.needs_attention()
                || self.has_idle_slots()
                || (self.is_consuming() && self.fetcher.would_receive(self.room(), self.prefetch)));
        self.driver_is_woken |= needs;
        needs
    }

    pub(super) fn report_failure(&mut self, failure: Failure, message: Option<Context>, consequence: Consequence) {
        self.failures += u64::from(message.is_some());
        self.actions.push(Action::Report(Incident { failure, message, consequence }));
    }

    pub(super) fn report_broker(&mut self, error: Error) {
        self.report_failure(Failure::of_kind(IncidentKind::Broker, error), None, Consequence::None);
    }

    pub fn counts(&self) -> Counts {
        let counts = self.table.counts();
        Counts {
            running: self.slots.len(),
            waiting: counts.waiting,
            settling: counts.settling,
            prefetch: self.prefetch + self.room_for_blocked(),
            stranded: self.stranded.len(),
            unavailable_routes: self.admission.open_breakers(),
            ..self.totals
        }
    }

    pub(super) fn health(&self, now: Instant) -> Health {
        let health = self.fetcher.health(now);
        let other = self.write_error.as_ref().or(self.admission.store_error());
        Health { error: health.error.or_else(|| other.cloned()), ..health }
    }

    pub(super) fn sample(&self) -> Sample {
        Sample::of(&self.counts(), self.policy.concurrency, self.is_consuming() && !self.is_active())
    }

    /// Tells the state what the system's clock showed at `now`.
    pub(super) fn set_wall_clock(&mut self, time: SystemTime, now: Instant) {
        self.run_numbers.set_clock(time, now);
    }

    pub fn has_unrouted(&self) -> bool {
        self.has_unrouted
    }

    pub fn set_concurrency(&mut self, handlers: usize) {
        (self.policy.concurrency, self.admission.auto) = (handlers, None);
    }

    pub fn set_prefetch(&mut self, messages: usize) {
        self.policy.prefetch = Some(messages);
    }

    pub fn set_spacing(&mut self, spacing: Option<Duration>, now: Instant) {
        self.admission.set_spacing(spacing, now);
    }

    pub fn is_idle(&self) -> bool {
        self.table.len() == 0 && self.slots.is_empty() && self.actions.is_empty()
    }
}

/// Moves `deadline` forward to `at`, unless it is earlier already.
pub(super) fn no_later_than(deadline: &mut Option<Instant>, at: Instant) {
    *deadline = Some(deadline.map_or(at, |current| current.min(at)));
}
