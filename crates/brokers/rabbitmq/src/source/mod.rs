//! One consumer. It has a connection to itself, and makes a new one when that ends.

mod credit;
mod inbox;
mod member;
mod session;
pub(crate) mod tags;
mod upkeep;
mod verdicts;

use std::sync::Arc;

use brimful_broker::{
    Address, Delivery, Membership, Outcome, Receipt, ReceiveRequest, Result, Source, SourceCapabilities, Verdict,
    async_trait,
};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::inbox::Counted;
use self::member::Member;
use self::session::Session;
use crate::codec::decode;
use crate::queue::Queue;

const PER_RECEIVE: usize = 2048;
const PER_WRITE: usize = 4096;

pub(crate) struct RabbitSource {
    member: Arc<Member>,
    address: Address,
    has_dead_letter_queue: bool,
    /// The session, and the task of its upkeep.
    current: Mutex<(Arc<Session>, JoinSet<()>)>,
    reconnecting: tokio::sync::Mutex<()>,
}

impl RabbitSource {
    pub async fn open(queue: Arc<Queue>, address: &Address, membership: Membership) -> Result<Self> {
        let member = Arc::new(Member::join(queue, membership).await?);
        let has_dead_letter_queue = member.queue.has_dead_letter_queue().await?;
        let current = Mutex::new(start_session(&member).await?);
        Ok(Self { member, address: address.clone(), has_dead_letter_queue, current, reconnecting: ().into() })
    }

    fn session(&self) -> Arc<Session> {
        self.current.lock().0.clone()
    }

    async fn open_session(&self) -> Result<Arc<Session>> {
        let _turn = self.reconnecting.lock().await;
        if self.session().has_ended() {
            // The error is reported once, so that the log says why leases were lost.
            if let Some(error) = self.session().state.lock().end.as_mut().and_then(Option::take) {
                return Err(error);
            }
            self.member.queue.ensure().await?;
            let started = start_session(&self.member).await?;
            *self.current.lock() = started;
        }
        Ok(self.session())
    }

    fn delivery(&self, (receipt, Counted { message, attempts }): (Receipt, Counted)) -> Delivery {
        let content = decode(&self.address, &message);
        let mut delivery = Delivery::new(message.id(), content, attempts.saturating_add(1), receipt);
        delivery.defect = message.record.as_ref().err().map(|reason| reason.as_str().into());
        delivery
    }
}

async fn start_session(member: &Arc<Member>) -> Result<(Arc<Session>, JoinSet<()>)> {
    let (session, mut task) = (Session::open(member.clone()).await?, JoinSet::new());
    task.spawn(upkeep::run(session.clone()));
    Ok((session, task))
}

impl Drop for RabbitSource {
    fn drop(&mut self) {
        self.session().end(None);
    }
}

#[async_trait]
impl Source for RabbitSource {
    fn capabilities(&self) -> SourceCapabilities {
        let mut capabilities = SourceCapabilities::new(PER_RECEIVE, PER_WRITE, 1);
        capabilities.delivers_key_batches = self.member.per_key > Some(1);
        capabilities.has_dead_letter_queue = self.has_dead_letter_queue;
        capabilities.exact_attempts = self.member.per_key.is_none();
        capabilities.stores_verdicts_later = true;
        capabilities
    }

    async fn receive(&self, request: ReceiveRequest) -> Result<Vec<Delivery>> {
        let deadline = Instant::now() + request.wait;
        loop {
            let session = self.open_session().await?;
            if let Some(leased) = session.receive(&request, deadline).await {
                return Ok(leased.into_iter().map(|leased| self.delivery(leased)).collect());
            }
        }
    }

    /// RabbitMQ leaves a delivery with its channel for as long as that is open, so this shows that it is.
    async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome> {
        let session = self.session();
        let outcomes: Vec<_> = {
            let (mut state, until) = (session.state.lock(), Instant::now() + self.member.lease);
            let mut extend = |receipt| state.inbox.extend(receipt, until).map_or(Outcome::Lost, |_| Outcome::Applied);
            held.iter().map(|delivery| extend(delivery.receipt)).collect()
        };
        if outcomes.contains(&Outcome::Applied) && session.round_trip().await.is_err() {
            return vec![Outcome::Lost; held.len()];
        }
        outcomes
    }

    async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome> {
        let done: Vec<_> = done.iter().map(|(delivery, verdict)| (delivery.receipt, *verdict)).collect();
        self.session().settle(&done).await
    }

    async fn leases_lost(&self) {
        self.member.leases_lost.notified().await;
    }

    async fn close(&self) {
        let session = self.session();
        let _no_upkeep = session.upkeep.lock().await;
        if self.member.per_key.is_none() {
            session.give_back().await;
            session.flush_by_taking_one().await;
            session.give_back().await;
        }
        session.close().await;
    }
}
