//! Receiving, extending and settling, on the partitions that a member owns.

use std::sync::Arc;
use std::time::{Duration, Instant};

use brimful_broker::limits::{CALL_TIMEOUT, MAX_DURATION};
use brimful_broker::shared::polling::{Polled, long_poll};
use brimful_broker::{
    Delivery, Error, Outcome, Receipt, ReceiveRequest, Result, Source, SourceCapabilities, Verdict, async_trait,
};

use crate::dead_letters::{self, PARTITION};
use crate::member::Member;
use crate::member::state::{Owned, State, Stored};
use crate::partition::{End, Take, Taken};
use crate::producer::Producer;
use crate::record::{ID, id_at};

const PER_CALL: usize = 2048;
/// Only a settle with dead letters takes any time, and others pass it.
const CALLS_IN_FLIGHT: usize = 4;
/// A receipt's lease id has the partition in its upper bits.
const LEASE_BITS: u32 = 44;
/// Once all is committed, leaving the group only spares the others a wait, so a stop waits no longer than this for it.
const LEAVE_WAIT: Duration = Duration::from_secs(2);
/// How long a handler that is cancelled in a rebalance gets to stop, before its message is delivered again.
const STOP_TIME: Duration = Duration::from_secs(1);
const NEWER_FORMAT: &str = "a newer release of Brimful wrote this record; upgrade, and then redrive it";

pub(crate) struct KafkaSource {
    pub member: Arc<Member>,
    pub producer: Arc<Producer>,
    pub dead_letter_topic: Option<String>,
}

/// Where a delivery's message is, and which lease it has.
#[derive(Clone, Copy)]
struct Place {
    partition: i32,
    offset: i64,
    lease_id: u64,
}

impl Place {
    fn of(delivery: &Delivery) -> Self {
        let Receipt { position, lease_id } = delivery.receipt;
        let partition = (lease_id >> LEASE_BITS) as i32;
        Self { partition, offset: position.cast_signed(), lease_id: lease_id & ((1 << LEASE_BITS) - 1) }
    }

    fn receipt(self) -> Receipt {
        let partition = u64::from(self.partition.cast_unsigned()) << LEASE_BITS;
        Receipt { position: self.offset.cast_unsigned(), lease_id: partition | self.lease_id }
    }

    fn end(self, state: &mut State, end: End) -> Outcome {
        let ends = |owned: &mut Owned| owned.partition.end(self.offset, self.lease_id, end);
        if state.owned.get_mut(&self.partition).is_some_and(ends) { Outcome::Applied } else { Outcome::Lost }
    }
}

impl KafkaSource {
    fn poll(&self, request: &ReceiveRequest) -> Result<Polled> {
        let (member, now) = (&*self.member, Instant::now());
        let mut state = member.state.lock();
        if let Some(error) = state.reports.pop_front() {
            return Err(error);
        }
        if state.leaving_since.is_some() || !state.is_confirmed(now, member.session) {
            let is_overdue = state.confirmed_at.is_some() && state.leaving_since.is_none();
            let overdue = || {
                let problem =
                    "Kafka has accepted no commit for most of a `lease`, so this server takes no more messages";
                Error::unavailable(format!("{problem}; check the cluster, and whether the group is stuck rebalancing"))
            };
            let trouble = state.failure.as_ref().or(state.refused.values().next()).cloned();
            let waiting = Polled { deliveries: Vec::new(), again_in: Duration::MAX };
            return trouble.or_else(|| is_overdue.then(overdue)).map_or(Ok(waiting), Err);
        }
        let mut take = Take {
            taken: Vec::new(),
            bytes_left: request.max_bytes.max(1),
            per_key: member.membership.per_key,
            last_lease_id: state.last_lease_id,
            now,
            lease_ends: now + member.membership.lease,
            max_metadata: state.max_metadata,
        };
        let partitions = state.take(request.max, &mut take);
        state.last_lease_id = take.last_lease_id;
        if take.taken.is_empty() {
            let again_in = state.next_deadline().map_or(Duration::MAX, |at| at.saturating_duration_since(now));
            let trouble = state.failure.as_ref().or(state.refused.values().next()).cloned();
            return trouble.map_or(Ok(Polled { deliveries: Vec::new(), again_in }), Err);
        }
        if state.readable().next().is_some() {
            member.wake_fetcher();
        }
        drop(state);
        let deliveries = take.taken.into_iter().zip(partitions).map(|(taken, number)| self.deliver(number, taken));
        Ok(Polled { deliveries: deliveries.collect(), again_in: Duration::ZERO })
    }

    fn deliver(&self, partition: i32, Taken { message, attempt, lease_id }: Taken) -> Delivery {
        let (address, record, offset) = (&self.member.address, &message.record, message.offset);
        let first_id = record.header(ID).filter(|_| record.is_marked_for(&address.queue));
        let id = first_id.map_or_else(|| id_at(&address.queue, partition, offset), Into::into);
        let receipt = Place { partition, offset, lease_id }.receipt();
        let mut delivery = Delivery::new(id, record.content(address), attempt, receipt);
        delivery.defect = record.is_newer_format().then(|| NEWER_FORMAT.into());
        delivery
    }

    /// A message finishes only once Kafka has confirmed its dead letter. `dying` has the index of each in `outcomes`.
    async fn dead_letter(&self, dying: Vec<(usize, &Delivery, &str, u32)>, outcomes: &mut [Outcome]) {
        let Some(topic) = &self.dead_letter_topic else {
            let error = Error::settings("the queue has no dead-letter topic; set `dead_letter_queue`");
            return dying.iter().for_each(|(index, ..)| outcomes[*index] = Outcome::Failed(error.clone()));
        };
        let (mut held, mut letters) = (Vec::new(), Vec::new());
        for (index, delivery, reason, attempts) in dying {
            let (place, ends) = (Place::of(delivery), Instant::now() + CALL_TIMEOUT);
            let mut state = self.member.state.lock();
            let owned = state.owned.get_mut(&place.partition);
            if let Some(message) = owned.and_then(|owned| owned.partition.extend(place.offset, place.lease_id, ends)) {
                let address = &self.member.address;
                let letter = dead_letters::letter(address, &delivery.id, place.partition, message, reason, attempts);
                letters.push((Some(PARTITION), letter));
                held.push((index, place));
            }
        }
        let sent = self.producer.send(topic, &letters).await;
        let mut state = self.member.state.lock();
        for ((index, place), sent) in held.into_iter().zip(sent) {
            outcomes[index] = sent.map_or_else(Outcome::Failed, |_| place.end(&mut state, End::Finished));
        }
        self.member.commit_soon(&mut state);
    }

    async fn wait_until(&self, mut holds: impl FnMut(&State) -> bool) {
        loop {
            let changed = self.member.changed.notified();
            if holds(&self.member.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn capabilities(&self) -> SourceCapabilities {
        let mut capabilities = SourceCapabilities::new(PER_CALL, PER_CALL, CALLS_IN_FLIGHT);
        capabilities.has_dead_letter_queue = self.dead_letter_topic.is_some();
        capabilities.delivers_key_batches = self.member.membership.per_key > 1;
        capabilities.stores_verdicts_later = true;
        capabilities
    }

    async fn receive(&self, request: ReceiveRequest) -> Result<Vec<Delivery>> {
        // A receive that was stopped on its way here must not hide a later one.
        if !request.stop.is_cancelled() {
            self.member.state.lock().receiving = Some(request.stop.clone());
        }
        long_poll(&request, &self.member.changed, || std::future::ready(self.poll(&request))).await
    }

    async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome> {
        let (now, mut state) = (Instant::now(), self.member.state.lock());
        let extend = |delivery: &&Delivery| {
            let Place { partition, offset, lease_id } = Place::of(delivery);
            let Some(owned) = state.owned.get_mut(&partition) else { return Outcome::Lost };
            if owned.unconfirmed.contains_key(&lease_id) {
                return Outcome::Applied;
            }
            if owned.revoked_until.is_some_and(|until| until <= now) {
                // The handover may take only a moment, so the next owner is left to wait while the handler stops.
                owned.partition.end(offset, lease_id, End::Again { at: Some(now + STOP_TIME), counts_attempt: true });
            }
            let extended = owned.partition.extend(offset, lease_id, now + self.member.membership.lease);
            extended.map_or(Outcome::Lost, |_| Outcome::Applied)
        };
        held.iter().map(extend).collect()
    }

    async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome> {
        let (member, now) = (&*self.member, Instant::now());
        let (mut outcomes, mut dying, mut acknowledged) = (vec![Outcome::Lost; done.len()], Vec::new(), Vec::new());
        {
            let mut state = member.state.lock();
            for (index, (delivery, verdict)) in done.iter().enumerate() {
                if let Verdict::Dead { reason, attempts } = verdict {
                    dying.push((index, *delivery, &**reason, *attempts));
                    continue;
                }
                let end = verdict.redeliver_after().map_or(End::Finished, |after| End::Again {
                    at: (!after.is_zero()).then(|| now + after.min(MAX_DURATION)),
                    counts_attempt: verdict.counts_attempt(),
                });
                let place = Place::of(delivery);
                outcomes[index] = place.end(&mut state, end);
                if member.membership.at_most_once
                    && let (End::Finished, Some(owned)) = (end, state.owned.get_mut(&place.partition))
                {
                    if matches!(outcomes[index], Outcome::Applied) {
                        owned.unconfirmed.insert(place.lease_id, owned.partition.version());
                    }
                    // A rebalance can hold commits up for longer than a call may take, and then the verdict comes again.
                    if let Some(version) = owned.unconfirmed.get(&place.lease_id) {
                        acknowledged.push((index, place, *version, owned.stored.subscribe()));
                        member.commit_soon(&mut state);
                    }
                }
            }
        }
        member.changed.notify_waiters();
        if !dying.is_empty() {
            self.dead_letter(dying, &mut outcomes).await;
            member.changed.notify_waiters();
        }
        // A handler that runs at most once starts only when no later owner can deliver its message.
        for (index, place, version, stored) in &mut acknowledged {
            let is_covered = |stored: &Stored| stored.version >= *version && place.offset < stored.end;
            outcomes[*index] = stored.wait_for(is_covered).await.map_or(Outcome::Lost, |_| Outcome::Applied);
        }
        for (_, place, ..) in acknowledged {
            if let Some(owned) = member.state.lock().owned.get_mut(&place.partition) {
                owned.unconfirmed.remove(&place.lease_id);
            }
        }
        outcomes
    }

    fn warning(&self) -> Option<String> {
        let state = self.member.state.lock();
        state.owned.iter().find_map(|(number, owned)| {
            let (why, ..) = owned.pause.filter(|(.., is_logged)| *is_logged)?;
            Some(why.explain(*number, owned.partition.first_unfinished()))
        })
    }

    async fn leases_lost(&self) {
        self.member.leases_lost.notified().await;
    }

    async fn close(&self) {
        self.member.leave();
        self.wait_until(|state| state.is_stopped).await;
        let _ = tokio::time::timeout(LEAVE_WAIT, self.wait_until(|state| state.has_left)).await;
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        self.member.leave();
    }
}
