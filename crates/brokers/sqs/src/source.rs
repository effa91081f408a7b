//! Receives from a queue, extends leases, and applies verdicts.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::types::{Message, MessageSystemAttributeName as System};
use brimful_broker::{
    Address, Delivery, Error, ErrorKind, Membership, Outcome, Receipt, ReceiveRequest, Result, Source,
    SourceCapabilities, Verdict, async_trait,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::clients::ATTEMPT_TIMEOUT;
use crate::codec::{WireMessage, system};
use crate::envelope::{self, Envelopes};
use crate::lease::{LONGEST_LEASE, Lease};
use crate::queue::Queue;
use crate::queue_pair::QueuePair;
use crate::values::{PER_CALL, random_id, seconds};
use crate::{dead_letters, send};

/// One call carries only ten messages, so throughput comes from many calls at once.
const CALLS_IN_FLIGHT: usize = 32;
/// SQS's limit on a long poll.
const LONGEST_POLL: Duration = Duration::from_secs(20);
/// The pause after an empty poll, so that polls which return early do not become a busy loop.
const BETWEEN_POLLS: Duration = Duration::from_millis(100);
const NEWER_FORMAT: &str =
    "a newer Brimful wrote this message, in a format that this one cannot read; upgrade, and redrive it";

pub(crate) struct SqsSource {
    pair: Arc<QueuePair>,
    queue: Arc<Queue>,
    dead_letters: Option<Arc<Queue>>,
    address: Address,
    envelopes: Envelopes,
    lease: Duration,
    at_most_once: bool,
    /// The ids and sizes of FIFO receives that got no reply. Asking again under the same id gives the same messages,
    /// whose groups would otherwise stall until the lease ends.
    unanswered: Mutex<Vec<(String, usize)>>,
}

impl SqsSource {
    pub async fn open(pair: Arc<QueuePair>, address: &Address, membership: &Membership) -> Result<Self> {
        // A longer lease could not be renewed even once.
        if membership.lease > LONGEST_LEASE / 2 {
            return Err(Error::settings("SQS leases a message for 12 hours in all, so `lease` must be under 6 hours"));
        }
        let envelopes = Envelopes::of(address)?;
        let queue = pair.queue().await?;
        let name = &queue.name;
        let dead_letters = match pair.dead_letters(&queue).await {
            // Consumers often have no access to the dead-letter queue, and rely on the redrive policy.
            Err(error)
                if pair.named_dead_letter_queue.is_none()
                    && matches!(error.kind(), ErrorKind::Settings | ErrorKind::NotFound) =>
            {
                tracing::warn!(queue = name, %error, "cannot use the dead-letter queue, so only SQS will move messages there");
                None
            }
            Ok(None) => {
                tracing::warn!(
                    queue = name,
                    "there is no dead-letter queue, so a message that keeps failing stays until it expires"
                );
                None
            }
            found => found?,
        };
        if let Some(most) =
            queue.redrive.as_ref().map(|policy| policy.max_receives()).filter(|most| *most < membership.attempts)
        {
            tracing::warn!(
                queue = name,
                "the redrive policy moves a message after {most} receives, even one that only waited behind another, and \
                 `attempts` is {}; raise maxReceiveCount",
                membership.attempts
            );
        }
        let lease = Duration::from_secs(seconds(membership.lease) as u64);
        let (address, at_most_once) = (address.clone(), membership.at_most_once);
        Ok(Self { pair, queue, dead_letters, address, envelopes, lease, at_most_once, unanswered: Mutex::default() })
    }

    async fn poll(&self, max: usize, wait: Duration) -> Result<Vec<Message>> {
        let attempt = self.queue.is_fifo.then(|| {
            let again = self.unanswered.lock().extract_if(.., |(_, size)| *size <= max).next();
            again.unwrap_or_else(|| (random_id(), max))
        });
        let request = self.queue.receive(&self.queue.clients.polls, max, seconds(wait), seconds(self.lease));
        let request = request.set_receive_request_attempt_id(attempt.as_ref().map(|(id, _)| id.clone()));
        let call = self.queue.call("ReceiveMessage");
        let error = match timeout(wait + ATTEMPT_TIMEOUT, request.send()).await {
            Ok(Ok(reply)) => return Ok(reply.messages.unwrap_or_default()),
            Ok(Err(error)) => call.failed(error),
            Err(_) => call.timed_out(),
        };
        let mut unanswered = self.unanswered.lock();
        let has_room = unanswered.len() < CALLS_IN_FLIGHT;
        unanswered.extend(attempt.filter(|_| has_room && error.is_temporary()));
        Err(error)
    }

    fn deliver(&self, message: Message) -> Delivery {
        let (wire, sqs_id) = (WireMessage::received(&message), message.message_id().unwrap_or_default());
        let (id, content) = envelope::open(&wire, sqs_id, &self.queue.arn, &self.address.type_header, self.envelopes);
        let attempt = match self.queue.is_fifo {
            true => self.pair.counts.increment(sqs_id),
            false => {
                let receives = system(&message, System::ApproximateReceiveCount).and_then(|count| count.parse().ok());
                receives.unwrap_or(1_u32).saturating_sub(self.pair.counts.get(sqs_id)).max(1)
            }
        };
        let defect = wire.is_newer_format().then(|| NEWER_FORMAT.into());
        let lease = Lease::new(message.receipt_handle().unwrap_or_default().into(), sqs_id.into(), wire, self.lease);
        let receipt = Receipt { position: 0, lease_id: fastrand::u64(..) };
        let mut delivery = Delivery::new(id, content, attempt, receipt);
        delivery.defect = defect;
        delivery.attachment = Some(Arc::new(lease));
        delivery
    }

    /// Sends copies to the dead-letter queue, and then deletes the messages whose copies were accepted.
    async fn dead_letter(&self, failed: &[(&Delivery, &str, u32)]) -> Vec<Outcome> {
        let Some(dead_letters) = &self.dead_letters else {
            return vec![Outcome::Failed(Error::settings("the queue has no dead-letter queue")); failed.len()];
        };
        let leases: Vec<_> = failed.iter().map(|(delivery, ..)| Lease::of(delivery)).collect();
        let uncopied: Vec<usize> = (0..failed.len()).filter(|index| !leases[*index].is_copied()).collect();
        let copy = |index: &usize| dead_letters::copy(failed[*index], &self.queue, dead_letters, &self.address);
        let mut outcomes = vec![Outcome::Lost; failed.len()];
        for (index, sent) in uncopied.iter().zip(send::send(dead_letters, uncopied.iter().map(copy).collect()).await) {
            match sent {
                Ok(_) => leases[*index].set_copied(),
                Err(error) => outcomes[*index] = Outcome::Failed(error),
            }
        }
        let copied: Vec<usize> = (0..failed.len()).filter(|index| leases[*index].is_copied()).collect();
        let deleted = self.queue.delete(copied.iter().map(|index| &*leases[*index].handle).collect()).await;
        scatter(&mut outcomes, copied, deleted);
        outcomes
    }
}

#[async_trait]
impl Source for SqsSource {
    fn capabilities(&self) -> SourceCapabilities {
        let mut capabilities = SourceCapabilities::new(PER_CALL, PER_CALL, CALLS_IN_FLIGHT);
        capabilities.is_billed = true;
        capabilities.delivers_key_batches = self.queue.is_fifo;
        capabilities.has_dead_letter_queue = self.dead_letters.is_some();
        capabilities.exact_attempts = false;
        capabilities
    }

    /// The stop signal does not end a poll in flight, since SQS might still lease messages to that poll.
    async fn receive(&self, request: ReceiveRequest) -> Result<Vec<Delivery>> {
        let ends = Instant::now() + request.wait;
        let time_left = || ends.saturating_duration_since(Instant::now());
        while !request.stop.is_cancelled() {
            let messages = self.poll(request.max.min(PER_CALL), time_left().min(LONGEST_POLL)).await?;
            if !messages.is_empty() {
                return Ok(messages.into_iter().map(|message| self.deliver(message)).collect());
            }
            request.stop.run_until_cancelled(sleep(time_left().min(BETWEEN_POLLS))).await;
            if time_left().is_zero() {
                break;
            }
        }
        Ok(Vec::new())
    }

    async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome> {
        let asked_at = Instant::now();
        let leases: Vec<_> = held.iter().map(|delivery| Lease::of(delivery)).collect();
        let mut outcomes = vec![Outcome::Lost; held.len()];
        let (mut indexes, mut handles) = (Vec::new(), Vec::new());
        for (index, lease) in leases.iter().enumerate().filter(|(_, lease)| lease.is_held()) {
            if lease.time_left() < self.lease {
                outcomes[index] =
                    Outcome::Failed(Error::settings("SQS leases a message for 12 hours at most; shorten the handler"));
            } else {
                indexes.push(index);
                handles.push((&*lease.handle, seconds(self.lease)));
            }
        }
        scatter(&mut outcomes, indexes, self.queue.hide(handles).await);
        for (lease, outcome) in leases.iter().zip(&outcomes) {
            match outcome {
                Outcome::Applied => lease.set_end(Some(asked_at + self.lease)),
                Outcome::Lost => lease.set_end(None),
                Outcome::Failed(_) => {}
            }
        }
        outcomes
    }

    async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome> {
        let (mut deleting, mut hiding, mut dead_lettering) = (Vec::new(), Vec::new(), Vec::new());
        let (mut to_delete, mut to_hide, mut to_dead_letter) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (delivery, verdict)) in done.iter().enumerate() {
            let lease = Lease::of(delivery);
            // A delete is harmless after the lease has ended: at most it saves the message another run.
            let only_deletes = lease.is_copied() || (**verdict == Verdict::Ack && !self.at_most_once);
            match verdict {
                _ if !lease.is_held() && !only_deletes => {}
                Verdict::Ack | Verdict::Done(_) => {
                    deleting.push(index);
                    to_delete.push(&*lease.handle);
                }
                Verdict::Retry { after, .. } | Verdict::Defer { after, .. } | Verdict::HoldKey { after, .. } => {
                    hiding.push(index);
                    to_hide.push((&*lease.handle, seconds(lease.time_left().min(*after))));
                }
                Verdict::Release | Verdict::SetAside { .. } => {
                    hiding.push(index);
                    to_hide.push((&*lease.handle, 0));
                }
                Verdict::Dead { reason, attempts } => {
                    dead_lettering.push(index);
                    to_dead_letter.push((*delivery, &**reason, *attempts));
                }
            }
        }
        // Correct the counts first, since another poll may receive the message again before the call returns.
        for (delivery, verdict) in hiding.iter().map(|index| done[*index]) {
            let lease = Lease::of(delivery);
            match (verdict, self.queue.is_fifo) {
                (Verdict::Release | Verdict::Defer { .. }, true) if lease.should_correct_count() => {
                    self.pair.counts.decrement(&lease.sqs_id);
                }
                (Verdict::Defer { .. }, false) if lease.should_correct_count() => {
                    _ = self.pair.counts.increment(&lease.sqs_id)
                }
                _ => {}
            }
        }
        let (deleted, hidden, dead_lettered) =
            tokio::join!(self.queue.delete(to_delete), self.queue.hide(to_hide), self.dead_letter(&to_dead_letter));
        let mut outcomes = vec![Outcome::Lost; done.len()];
        scatter(&mut outcomes, [deleting, hiding, dead_lettering].concat(), [deleted, hidden, dead_lettered].concat());
        for ((delivery, verdict), outcome) in
            done.iter().zip(&outcomes).filter(|(_, outcome)| !matches!(outcome, Outcome::Failed(_)))
        {
            let lease = Lease::of(delivery);
            lease.set_end(None);
            if *outcome == Outcome::Applied && matches!(verdict, Verdict::Ack | Verdict::Dead { .. }) {
                self.pair.counts.remove(&lease.sqs_id);
            }
        }
        outcomes
    }
}

/// Puts each answer at its index in `outcomes`.
fn scatter(outcomes: &mut [Outcome], indexes: Vec<usize>, answers: Vec<Outcome>) {
    indexes.into_iter().zip(answers).for_each(|(index, answer)| outcomes[index] = answer);
}
