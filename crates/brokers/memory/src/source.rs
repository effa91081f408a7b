//! One consumer's source: a member of a group.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::tracking::Mark;
use brimful_broker::{
    Address, Delivery, Error, Membership, Outcome, ReceiveRequest, Result, Source, SourceCapabilities, Verdict,
    async_trait,
};
use tokio::time::{Instant, sleep_until};

use crate::group::Group;
use crate::members::MemberId;
use crate::queue::Queue;

// These bound how long one call holds the queue's lock. Calls in parallel would only wait for that lock.
const PER_RECEIVE: usize = 1024;
const PER_WRITE: usize = 4096;

pub(crate) struct MemorySource {
    queue: Arc<Queue>,
    group: Arc<str>,
    keep_finished: Duration,
    id: MemberId,
    membership: Membership,
}

impl MemorySource {
    pub fn join(queue: Arc<Queue>, address: &Address, membership: Membership) -> Result<Self> {
        let (group, keep_finished) = (address.group.clone(), address.keep_finished);
        let source = Self { id: queue.shared.next_number(), queue, group, keep_finished, membership };
        source.as_member(|_, _| ())?;
        Ok(source)
    }

    /// Runs `work` on the group as a live member. If this member had stalled, or its group was removed, it joins again.
    fn as_member<T>(&self, work: impl FnOnce(&mut Group, Instant) -> T) -> Result<T> {
        let Membership { start, ordered, lease, .. } = &self.membership;
        let now = Instant::now();
        let mut groups = self.queue.groups.lock();
        let group = self.queue.ensure_group(&mut groups, &self.group, start, now);
        let changed = group.advance_to(now);
        if !group.set_ordered(*ordered, now) {
            let reason = format!("the consumers of group {:?} disagree about `ordered`; set it alike", self.group);
            return Err(Error::settings(reason));
        }
        let joined = group.members.join_or_refresh(self.id, &self.membership, now + *lease);
        let turns_changed = group.follow_key_turns(now);
        let result = work(group, now);
        drop(groups);
        if changed || joined || turns_changed {
            self.queue.changed.notify_waiters();
        }
        Ok(result)
    }

    fn for_each<T>(&self, inputs: &[T], apply: impl Fn(&mut Group, &T, Instant) -> Outcome) -> Vec<Outcome> {
        let outcomes = self.queue.change(&self.group, |group| {
            let now = Instant::now();
            group.members.refresh(self.id, now + self.membership.lease);
            inputs.iter().map(|input| apply(group, input, now)).collect()
        });
        outcomes.unwrap_or_else(|| vec![Outcome::Lost; inputs.len()])
    }
}

#[async_trait]
impl Source for MemorySource {
    fn capabilities(&self) -> SourceCapabilities {
        let mut capabilities = SourceCapabilities::new(PER_RECEIVE, PER_WRITE, 1);
        capabilities.delivers_key_batches = self.membership.ordered && self.membership.per_key > 1;
        capabilities.scheduling = true;
        capabilities
    }

    async fn receive(&self, request: ReceiveRequest) -> Result<Vec<Delivery>> {
        let (lease, deadline) = (self.membership.lease, Instant::now() + request.wait);
        loop {
            let changed = self.queue.changed.notified();
            let (deliveries, next_event, now) = self.as_member(|group, now| {
                (group.lease(self.id, &self.membership, &request, &self.queue.shared.ids, now), group.next_event(), now)
            })?;
            if !deliveries.is_empty() || now >= deadline {
                return Ok(deliveries);
            }
            // Wake up within half a lease to send a heartbeat, or the group would count this member as stalled.
            let wake_at = next_event.unwrap_or(deadline).min(deadline).min(now + lease / 2);
            tokio::select! {
                biased;
                () = request.stop.cancelled() => return Ok(Vec::new()),
                () = changed => {}
                () = sleep_until(wake_at) => {}
            }
        }
    }

    async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome> {
        self.for_each(held, |group, delivery, now| group.extend(self.id, delivery.receipt, now + self.membership.lease))
    }

    async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome> {
        self.for_each(done, |group, (delivery, verdict), now| {
            group.settle(self.id, delivery, verdict, self.keep_finished, now)
        })
    }

    async fn mark(&self, marks: &[(&Delivery, &Mark)]) -> Vec<Outcome> {
        self.for_each(marks, |group, (delivery, mark), _| {
            let outcome = group.mark(self.id, delivery.receipt, mark);
            if let (Outcome::Applied, Mark::Started, Some(key)) = (&outcome, mark, delivery.content.unique_key())
                && let Some(number) = self.queue.shared.ids.number(&delivery.id)
            {
                self.queue.unique_keys.lock().give_up(key, number);
            }
            outcome
        })
    }

    async fn cancelled(&self) -> Result<Vec<String>> {
        let groups = self.queue.groups.lock();
        let numbers = groups.get(&self.group).into_iter().flat_map(Group::cancelled);
        Ok(numbers.map(|number| self.queue.shared.ids.id(number).into()).collect())
    }
}

impl Drop for MemorySource {
    fn drop(&mut self) {
        self.queue.change(&self.group, |group| group.members.leave(self.id));
    }
}
