//! What a session does unasked: it ends leases, and gives back what the engine is not taking.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::limits::CALL_TIMEOUT;
use brimful_broker::{Receipt, ReceiveRequest, Verdict};
use tokio::time::{Instant, sleep};

use super::session::Session;

const INTERVAL: Duration = Duration::from_millis(100);
/// Prefetched messages go back once the first has waited this long, if they are over half as many as are leased.
const LARGE_SURPLUS_WAIT: Duration = Duration::from_secs(2);
/// Fewer go back after this long, since RabbitMQ's `consumer_timeout` runs while they wait.
const SMALL_SURPLUS_WAIT: Duration = Duration::from_secs(30);
/// A prefetch that small messages made large is cancelled once large ones add up to this.
const MAX_READY_BYTES: usize = 64 * 1024 * 1024;

enum Chore {
    None,
    StopConsuming,
    GiveBack,
    Close,
}

pub(super) async fn run(session: Arc<Session>) {
    loop {
        sleep(INTERVAL).await;
        let _round = session.upkeep.lock().await;
        if session.has_ended() {
            return;
        }
        // A consumer's reader learns the cause too, so it goes first.
        if !session.state.lock().credit.is_consuming() {
            session.end_if_disconnected();
        }
        let now = Instant::now();
        let expired = session.state.lock().inbox.take_expired(now, now + CALL_TIMEOUT);
        session.settle_alike(expired, &Verdict::retry(Duration::ZERO)).await;
        match session.chore(Instant::now()) {
            Chore::None => {}
            Chore::StopConsuming => drop(session.stop_consuming().await),
            Chore::GiveBack => session.give_back().await,
            Chore::Close => session.close().await,
        }
    }
}

impl Session {
    fn chore(&self, now: Instant) -> Chore {
        let mut state = self.state.lock();
        state.inbox.wake(now);
        let (inbox, is_stopped) = (&state.inbox, state.stop.is_cancelled());
        if self.member.per_key.is_some() {
            // The next consumer may become active only once nothing runs here.
            return if is_stopped && inbox.leased() == 0 { Chore::Close } else { Chore::None };
        }
        let waited = inbox.ready_since().map_or(Duration::ZERO, |since| now.saturating_duration_since(since));
        let allowed = if inbox.ready() > inbox.leased() / 2 { LARGE_SURPLUS_WAIT } else { SMALL_SURPLUS_WAIT };
        let is_consuming = state.credit.is_consuming();
        if waited > allowed || (is_stopped && is_consuming) {
            Chore::GiveBack
        } else if is_consuming && inbox.ready_bytes() > MAX_READY_BYTES {
            Chore::StopConsuming
        } else {
            Chore::None
        }
    }

    /// Stops consuming, and releases what is ready.
    pub(super) async fn give_back(&self) {
        if self.stop_consuming().await.is_err() {
            return;
        }
        // What cannot be published becomes ready again, so only this many are tried.
        let mut left = self.state.lock().inbox.ready();
        while left > 0 {
            let request = ReceiveRequest::new(left, Duration::ZERO);
            let leased = self.state.lock().inbox.lease(&request, CALL_TIMEOUT, Instant::now());
            left = if leased.is_empty() { 0 } else { left - leased.len() };
            self.settle_alike(leased.into_iter().map(|(receipt, _)| receipt).collect(), &Verdict::Release).await;
        }
    }

    /// No outcome matters: a message that is not published again stays in the inbox, or RabbitMQ has it back.
    async fn settle_alike(&self, receipts: Vec<Receipt>, verdict: &Verdict) {
        if !receipts.is_empty() {
            self.settle(&receipts.into_iter().map(|receipt| (receipt, verdict)).collect::<Vec<_>>()).await;
        }
    }
}
