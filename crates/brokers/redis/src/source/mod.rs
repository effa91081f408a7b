//! Receives from a list, or from a stream as a member of a group.
//!
//! A stream's hot path is a plain `XREADGROUP` and a plain `XACK`. Between reads, `scripts/receive_stream.lua` leases
//! everything else: due retries, messages whose leases have ended, and entries that were handed back. While the group's
//! subqueues have anything for a receive, or it keeps order or turns, that script serves the whole receive.

mod script;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brimful_broker::tracking::Mark;
use brimful_broker::{
    Delivery, Membership, Outcome, Priority, ReceiveRequest, Result, Source, SourceCapabilities, Verdict, async_trait,
};
use parking_lot::Mutex;
use redis::{Value, cmd};
use tokio::sync::RwLock;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::arrivals::Arrivals;
use crate::connection::{CallError, Connection, Request};
use crate::group::Member;
use crate::queue::Queue;
use crate::reader::{Read, Reader};
use crate::schedule::{Schedule, USUAL_POLL};
use crate::servers::Servers;
use crate::settle::Settler;
use crate::url::Kind;
use crate::values::millis;
use crate::view::{View, takes_normal};

/// The sizes keep a script within Lua's limit of 8,000 values for `unpack`. With two receives in flight, Redis serves
/// the second while we decode the first, and their shared connection keeps them in order.
pub(crate) const CAPABILITIES: SourceCapabilities = SourceCapabilities::new(1000, 2000, 2);
/// How long past its wait a receive still waits for its turn, so that one with no wait gets to look.
const TURN_GRACE: Duration = Duration::from_secs(1);

pub(crate) struct GroupSource {
    queue: Arc<Queue>,
    membership: Membership,
    member: Member,
    shared: Arc<Connection>,
    /// Reads a stream. A list leaves it closed.
    reader: Reader,
    arrivals: Arrivals,
    /// Runs the receive script: on a stream it is the shared connection, and a list has its own, on which it also waits.
    leasing: Arc<Connection>,
    schedule: Arc<Schedule>,
    /// When the script should next look for pending entries whose leases have ended.
    reclaim_at: Mutex<Instant>,
    trim_at: Mutex<Instant>,
    view: Mutex<Arc<View>>,
    /// The last read was full, so the next need not block.
    has_backlog: AtomicBool,
    /// The last wait for a list's value ran out, so the next needs no script before it.
    is_list_empty: AtomicBool,
    /// Rounds overlap only on a backlog. One that blocks runs alone, or it would hold up the other on their socket. So
    /// does one that takes over or hands back entries, since a hand-back must know which entries have reached us.
    turns: RwLock<()>,
}

impl GroupSource {
    pub async fn join(
        servers: Arc<Servers>,
        shared: Arc<Connection>,
        queue: Arc<Queue>,
        schedule: Arc<Schedule>,
        membership: Membership,
        start: &str,
    ) -> Result<Self> {
        let leasing = match queue.kind {
            Kind::Stream => shared.clone(),
            Kind::List => Arc::new(Connection::new(servers.clone(), None)),
        };
        Ok(Self {
            member: Member::join(queue.clone(), shared.clone(), &membership, start, schedule.poll).await?,
            arrivals: Arrivals::new(servers.clone(), queue.clone(), schedule.poll),
            reader: Reader::new(servers, queue.clone()),
            queue,
            membership,
            shared,
            leasing,
            schedule,
            reclaim_at: Instant::now().into(),
            trim_at: Instant::now().into(),
            view: Mutex::default(),
            has_backlog: false.into(),
            is_list_empty: false.into(),
            turns: RwLock::default(),
        })
    }

    async fn wait_for_messages(&self, request: ReceiveRequest) -> Result<Vec<Delivery>> {
        let (gives_up_at, mut may_try_again) = (Instant::now() + request.wait, true);
        loop {
            let round = match self.queue.kind == Kind::List || takes_normal(&request) {
                true => self.round_in_turn(&request, gives_up_at).await,
                false => self.round_without_normal(&request, gives_up_at).await,
            };
            // The engine may have no room to receive again soon, and other servers can take these entries meanwhile.
            // If this fails, or another round has the turn, the next round does it.
            if round.is_ok()
                && self.reader.is_cut_off()
                && let Ok(_alone) = self.turns.try_write()
            {
                let _ = self.recover_reader().await;
            }
            match round {
                Ok(deliveries) if deliveries.is_empty() && !is_over(&request, gives_up_at) => {}
                Err(failed) if failed.code == "NOGROUP" => {
                    let news = "the stream or its group was removed, so the group is created anew";
                    tracing::warn!(queue = self.queue.key(), "{news}");
                    self.member.rejoin().await?;
                    if is_over(&request, gives_up_at) {
                        return Ok(Vec::new());
                    }
                }
                Err(failed) if failed.may_repeat && may_try_again => may_try_again = false,
                Ok(deliveries) if !deliveries.is_empty() => {
                    self.schedule.note_messages();
                    return Ok(deliveries);
                }
                round => return Ok(round?),
            }
        }
    }

    async fn round_in_turn(&self, request: &ReceiveRequest, gives_up_at: Instant) -> Result<Vec<Delivery>, CallError> {
        let reclaims = self.queue.kind == Kind::Stream && self.needs_script(request) && self.is_reclaim_due();
        let is_alone = !self.has_backlog.load(Ordering::Relaxed) || reclaims || self.reader.is_cut_off();
        let take_turn = async {
            if is_alone { (Some(self.turns.write().await), None) } else { (None, Some(self.turns.read().await)) }
        };
        let Ok(_turn) = timeout_at(gives_up_at + TURN_GRACE, take_turn).await else { return Ok(Vec::new()) };
        if is_alone {
            self.recover_reader().await?;
        }
        let block = || match is_alone && !self.has_backlog.load(Ordering::Relaxed) && !is_over(request, gives_up_at) {
            true => self.schedule.block(gives_up_at),
            false => Duration::ZERO,
        };
        let is_list = self.queue.kind == Kind::List;
        let must_pop = is_list && (!self.is_list_empty.swap(false, Ordering::Relaxed) || block().is_zero());
        if must_pop || self.needs_script(request) {
            let (deliveries, is_full, view) = self.run_script(request, is_alone && self.is_reclaim_due()).await?;
            let is_plain = view.allows_plain_read(request);
            if is_list || !deliveries.is_empty() || !is_plain {
                self.has_backlog.store(is_full, Ordering::Relaxed);
            }
            if deliveries.is_empty() && !is_plain && !view.is_sorting && !block().is_zero() {
                self.await_change(request, &view, block()).await;
            }
            if !deliveries.is_empty() || !is_plain {
                return Ok(deliveries);
            }
        }
        match self.queue.kind {
            Kind::Stream => self.read_stream(request, block()).await,
            Kind::List => self.await_value(request, block()).await.map(|()| Vec::new()),
        }
    }

    /// A round of a receive that only looks for a priority, or lets us sort. It makes no plain read, so it needs no turn.
    async fn round_without_normal(
        &self,
        request: &ReceiveRequest,
        gives_up_at: Instant,
    ) -> Result<Vec<Delivery>, CallError> {
        let is_routine = request.max > 0 && request.priorities == [Priority::High];
        if !is_routine || self.schedule.is_check_due() || !self.view.lock().allows_plain_read(request) {
            let (deliveries, _, view) = self.run_script(request, false).await?;
            if !deliveries.is_empty() || view.is_sorting {
                return Ok(deliveries);
            }
        }
        if !is_over(request, gives_up_at) {
            request.stop.run_until_cancelled(sleep_until(gives_up_at.min(self.schedule.check_at()))).await;
        }
        Ok(Vec::new())
    }

    fn needs_script(&self, request: &ReceiveRequest) -> bool {
        self.schedule.is_due()
            || (self.queue.kind == Kind::Stream
                && self.has_backlog.load(Ordering::Relaxed)
                && self.schedule.is_check_due())
            || !self.view.lock().allows_plain_read(request)
    }

    fn is_reclaim_due(&self) -> bool {
        *self.reclaim_at.lock() <= Instant::now()
    }

    /// Call this only in a turn alone.
    async fn recover_reader(&self) -> Result<()> {
        if self.reader.is_cut_off() {
            if self.member.hand_back_unread().await? {
                *self.reclaim_at.lock() = Instant::now();
                self.schedule.run_within(Duration::ZERO);
            }
            self.reader.reset().await;
        }
        Ok(())
    }

    async fn read_stream(&self, request: &ReceiveRequest, block: Duration) -> Result<Vec<Delivery>, CallError> {
        let (mut read, count) = (cmd("XREADGROUP"), self.reader.count(request.max));
        read.arg("GROUP").arg(&*self.queue.address.group).arg(&self.member.name).arg("COUNT").arg(count);
        if !block.is_zero() {
            read.arg("BLOCK").arg(millis(block));
        }
        read.arg("STREAMS").arg(self.queue.key()).arg(">");
        let reply = tokio::select! {
            biased;
            reply = self.reader.read(&read, block, request.max_bytes) => reply,
            () = self.schedule.interruption(block, request) => return Ok(Vec::new()),
        };
        let Read { mut deliveries, may_have_skipped } = reply?;
        self.member.note_read(&deliveries);
        self.has_backlog.store(deliveries.len() == count, Ordering::Relaxed);
        if may_have_skipped {
            // If this fails, the entries are taken over when their leases end.
            self.settler().drop_skipped(&mut deliveries).await?;
        }
        let with_priority: Vec<_> = deliveries.extract_if(.., |it| it.content.priority() != Priority::Normal).collect();
        if !with_priority.is_empty() {
            // If this fails, they are sorted when their leases end.
            let hand_overs = with_priority.iter().enumerate().map(|(index, delivery)| (index, delivery, None));
            self.settler().hand_over(hand_overs.collect(), &mut vec![Outcome::Applied; with_priority.len()]).await;
            self.schedule.run_within(Duration::ZERO);
        }
        Ok(deliveries)
    }

    /// Waits until the script may find something: an entry has been added, or it is due.
    async fn await_change(&self, request: &ReceiveRequest, view: &View, block: Duration) {
        tokio::select! {
            () = self.arrivals.after(&view.last_entry) => {}
            () = self.schedule.until_due() => {}
            () = request.stop.cancelled() => {}
            () = sleep(block) => {}
        }
    }

    /// Waits for a value with a command that takes nothing: it moves the list's last value to where it was.
    async fn await_value(&self, request: &ReceiveRequest, block: Duration) -> Result<(), CallError> {
        if block.is_zero() {
            return Ok(());
        }
        let key = self.queue.key();
        let mut peek = cmd("BLMOVE");
        // Redis would round anything under a millisecond down to "for ever".
        peek.arg(key).arg(key).arg("RIGHT").arg("RIGHT").arg((millis(block) + 1) as f64 / 1000.0);
        let reply = tokio::select! {
            biased;
            reply = self.leasing.send(key, Request::Blocking(&peek, block)) => Some(reply),
            () = self.schedule.interruption(block, request) => None,
        };
        match reply {
            None => self.leasing.close().await,
            Some(Err(failed)) if failed.code == "OOM" => sleep(block.min(USUAL_POLL)).await,
            Some(reply) => self.is_list_empty.store(reply? == Value::Nil, Ordering::Relaxed),
        }
        Ok(())
    }

    fn settler(&self) -> Settler<'_> {
        Settler { connection: &self.shared, queue: &self.queue, member: &self.member, membership: &self.membership }
    }
}

fn is_over(request: &ReceiveRequest, gives_up_at: Instant) -> bool {
    request.stop.is_cancelled() || Instant::now() >= gives_up_at
}

#[async_trait]
impl Source for GroupSource {
    fn capabilities(&self) -> SourceCapabilities {
        let mut capabilities = CAPABILITIES;
        capabilities.scheduling = self.queue.kind == Kind::Stream;
        capabilities.delivers_key_batches = self.per_key() > 1;
        capabilities
    }

    async fn receive(&self, request: ReceiveRequest) -> Result<Vec<Delivery>> {
        // If Tokio made this task yield after its reply arrived, the next receive could overtake it.
        tokio::task::coop::unconstrained(self.wait_for_messages(request)).await
    }

    async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome> {
        self.settler().extend(held).await
    }

    async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome> {
        let outcomes = self.settler().settle(done).await;
        if let Some(wait) = done.iter().filter_map(|(_, verdict)| verdict.redeliver_after()).min() {
            self.schedule.run_within(wait);
        }
        // Any verdict may unblock a key, or free a place in its window.
        if self.view.lock().needs_script {
            self.schedule.run_within(Duration::ZERO);
        }
        outcomes
    }

    fn is_sorting(&self) -> bool {
        self.view.lock().is_sorting
    }

    async fn mark(&self, marks: &[(&Delivery, &Mark)]) -> Vec<Outcome> {
        match self.queue.kind {
            Kind::Stream => self.settler().mark(marks).await,
            Kind::List => vec![Outcome::Applied; marks.len()],
        }
    }

    async fn cancelled(&self) -> Result<Vec<String>> {
        match self.queue.kind {
            Kind::Stream => self.settler().cancelled().await,
            Kind::List => Ok(Vec::new()),
        }
    }

    async fn close(&self) {
        if let Ok(_alone) = self.turns.try_write() {
            let _ = self.recover_reader().await;
        }
        let _ = self.member.leave().await;
    }
}
