//! Extends leases and applies verdicts. `scripts/settle.lua` describes the script's arguments.

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::{Delivery, Membership, Outcome, Result, Verdict};
use redis::cmd;

use crate::codec::{self, entry_id};
use crate::connection::{Connection, Request};
use crate::errors::unexpected_reply;
use crate::group::Member;
use crate::queue::Queue;
use crate::scripts::{self, Call};
use crate::sorted::Ticket;
use crate::url::Kind;
use crate::values::{millis, parse};

/// The arguments of one extension or verdict.
const ARGUMENTS_PER_LEASE: usize = 8;
/// These keep a call within its limit of arguments. An acknowledgement in bulk takes two, and a range at most four.
pub(crate) const BULK_PER_CALL: usize = 1500;
const RANGES_PER_CALL: usize = 900;

/// A batch, a position in that batch counted from 1, and an index into the verdicts.
type Position = (u64, u64, usize);

pub(crate) struct Settler<'a> {
    pub connection: &'a Connection,
    pub queue: &'a Queue,
    pub member: &'a Member,
    pub membership: &'a Membership,
}

/// What the side keys hold about a dead letter, besides its record.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct DeadLetterDetails<Text> {
    pub reason: Text,
    pub attempts: u32,
    /// The type that the consumer found. A list's record has no field for it.
    pub r#type: Option<Text>,
}

pub(crate) fn dead_letter_details(delivery: &Delivery, reason: &str, attempts: u32) -> String {
    let r#type = delivery.content.message_type.as_deref();
    serde_json::json!(DeadLetterDetails { reason, attempts, r#type }).to_string()
}

/// It is empty if the verdict leaves the message's last error as it is.
pub(crate) fn last_error(verdict: &Verdict) -> &str {
    verdict.last_error().map_or("", |reason| reason)
}

impl Settler<'_> {
    pub async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome> {
        let (mut outcomes, mut sorted, mut plain) = (vec![Outcome::Applied; held.len()], Vec::new(), Vec::new());
        for (index, delivery) in held.iter().enumerate() {
            match Ticket::of(delivery) {
                Some(ticket) => sorted.push((index, *delivery, ticket, None)),
                None => plain.push(index),
            }
        }
        self.apply_to_sorted(sorted, &mut outcomes).await;
        let mut plain = plain.into_iter().peekable();
        while plain.peek().is_some() {
            let (mut call, mut sent) = (self.call(&[], 0), Vec::new());
            while let Some(index) = plain.next_if(|_| call.has_room_for(ARGUMENTS_PER_LEASE)) {
                self.add_lease(call.arg("extend"), held[index]).arg(&[""; 4]);
                sent.push(index);
            }
            self.run_for(&call, sent, &mut outcomes).await;
        }
        outcomes
    }

    pub async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome> {
        let (mut plain, mut in_bulk, mut singly) = (Vec::new(), Vec::new(), Vec::new());
        let (mut sorted, mut set_aside, mut kept) = (Vec::new(), Vec::new(), Vec::new());
        for (index, &(delivery, verdict)) in done.iter().enumerate() {
            if let (Verdict::Done(output), Kind::Stream) = (verdict, self.queue.kind) {
                kept.push((index, delivery, &**output));
                continue;
            }
            if let Some(ticket) = Ticket::of(delivery) {
                sorted.push((index, delivery, ticket, Some(verdict)));
                continue;
            }
            match (verdict, delivery.receipt.position == codec::IN_SIDE_KEYS) {
                (Verdict::SetAside { label, by }, _) if self.queue.kind == Kind::Stream => {
                    set_aside.push((index, delivery, Some((&**label, *by))));
                }
                (Verdict::Ack | Verdict::Done(_), true) => in_bulk.push(index),
                // The handler has succeeded, so acknowledging is right even if the entry has passed to someone else.
                (Verdict::Ack, false) if !self.membership.at_most_once => plain.push(index),
                _ => singly.push(index),
            }
        }
        let mut outcomes = vec![Outcome::Applied; done.len()];
        self.apply_to_sorted(sorted, &mut outcomes).await;
        self.keep_as_done(kept, &mut outcomes).await;
        self.hand_over(set_aside, &mut outcomes).await;
        if !plain.is_empty()
            && let Err(error) = self.acknowledge(plain.iter().map(|index| done[*index].0)).await
        {
            plain.iter().for_each(|index| outcomes[*index] = Outcome::Failed(error.clone()));
        }
        match self.acknowledge_in_batches(done, &in_bulk).await {
            Ok(left) => in_bulk = left,
            Err(error) => in_bulk.drain(..).for_each(|index| outcomes[index] = Outcome::Failed(error.clone())),
        }
        let mut singly = singly.into_iter().peekable();
        while !in_bulk.is_empty() || singly.peek().is_some() {
            let mut sent: Vec<_> = in_bulk.drain(..in_bulk.len().min(BULK_PER_CALL)).collect();
            let mut call = self.call(&[], sent.len());
            for delivery in sent.iter().map(|index| done[*index].0) {
                let lease_id = if codec::batch(delivery.receipt).is_some() { 0 } else { delivery.receipt.lease_id };
                call.arg(self.member_of(delivery)).arg(lease_id);
            }
            // A verdict on a stream's entry carries a copy of the entry, so a call is limited by size.
            let mut bytes = 0;
            while let Some(index) = singly.next_if(|_| bytes < BYTES_PER_CALL && call.has_room_for(ARGUMENTS_PER_LEASE))
            {
                self.add_verdict(&mut call, done[index].0, done[index].1);
                bytes += done[index].0.content.size();
                sent.push(index);
            }
            self.run_for(&call, sent, &mut outcomes).await;
        }
        outcomes
    }

    async fn acknowledge(&self, deliveries: impl ExactSizeIterator<Item = &Delivery>) -> Result<()> {
        let mut ack = cmd("XACK");
        ack.arg(self.queue.key()).arg(&*self.queue.address.group);
        for delivery in deliveries {
            // Only a message that was delayed has an id that does not end in its entry's.
            match self.queue.member(&delivery.id).filter(|member| member.contains('-')) {
                Some(entry_id) => ack.arg(entry_id),
                None => ack.arg(entry_id(delivery.receipt).as_deref()),
            };
        }
        self.connection.send(self.queue.key(), Request::Command(&ack)).await?;
        Ok(())
    }

    /// Acknowledges the list values that are still in their batches, and gives the indexes of the other deliveries.
    async fn acknowledge_in_batches(&self, done: &[(&Delivery, &Verdict)], indexes: &[usize]) -> Result<Vec<usize>> {
        let (mut positions, mut left) = (Vec::<Position>::new(), Vec::new());
        for &index in indexes {
            match codec::batch(done[index].0.receipt).zip(self.member_of(done[index].0).parse::<u64>().ok()) {
                Some((batch, number)) => positions.push((batch, number - batch + 1, index)),
                None => left.push(index),
            }
        }
        positions.sort_unstable();
        let ranges = positions.chunk_by(|a, b| (a.0, a.1 + 1) == (b.0, b.1)).count();
        for part in positions.chunks(if ranges <= RANGES_PER_CALL { usize::MAX } else { RANGES_PER_CALL }) {
            left.extend(self.acknowledge_positions(part).await?);
        }
        Ok(left)
    }

    /// Takes sorted positions, and gives the indexes of those whose batches have been split.
    async fn acknowledge_positions(&self, positions: &[Position]) -> Result<Vec<usize>> {
        let batches = || positions.chunk_by(|a, b| a.0 == b.0);
        let mut call = self.queue.call(&scripts::ACK_BATCH);
        for batch in batches() {
            let ranges = || batch.chunk_by(|a, b| a.1 + 1 == b.1);
            call.arg(batch[0].0).arg(ranges().count());
            ranges().for_each(|range| _ = call.arg(range[0].1).arg(range[range.len() - 1].1));
        }
        let mut applied =
            parse::<Vec<bool>>(self.connection.send(self.queue.key(), Request::Script(&call)).await?)?.into_iter();
        Ok(batches().filter(|_| applied.next() != Some(true)).flatten().map(|(.., index)| *index).collect())
    }

    pub fn member_of<'d>(&self, delivery: &'d Delivery) -> &'d str {
        self.queue.member(&delivery.id).unwrap_or(&delivery.id)
    }

    /// Starts a call, up to its acknowledgements in bulk.
    pub fn call(&self, kept: &[u8], acknowledgements_in_bulk: usize) -> Call {
        let mut call = self.queue.call_with_tracking(&scripts::SETTLE);
        call.arg(&self.member.name).arg(millis(self.membership.lease)).arg(kept).arg(acknowledgements_in_bulk);
        call
    }

    pub fn add_lease<'c>(&self, call: &'c mut Call, delivery: &Delivery) -> &'c mut Call {
        let entry_id = entry_id(delivery.receipt);
        let lease_id = if entry_id.is_some() { delivery.attempt.into() } else { delivery.receipt.lease_id };
        call.arg(entry_id.as_deref().unwrap_or_default()).arg(self.member_of(delivery)).arg(lease_id)
    }

    pub fn add_verdict(&self, call: &mut Call, delivery: &Delivery, verdict: &Verdict) {
        let (action, attempts, detail) = match verdict {
            Verdict::Ack | Verdict::Done(_) => ("ack", 0, String::new()),
            Verdict::Retry { after, .. } => ("wait", delivery.attempt, millis(*after).to_string()),
            Verdict::Release | Verdict::SetAside { .. } => ("wait", delivery.attempt - 1, "0".to_owned()),
            Verdict::Defer { after, .. } | Verdict::HoldKey { after, .. } => {
                ("wait", delivery.attempt - 1, millis(*after).to_string())
            }
            Verdict::Dead { reason, attempts } => ("dead", 0, dead_letter_details(delivery, reason, *attempts)),
        };
        let needs_copy = *verdict != Verdict::Ack && delivery.receipt.position != codec::IN_SIDE_KEYS;
        let record = if needs_copy { codec::record(delivery) } else { Vec::new() };
        // Nothing would show a list's last errors, or remove them.
        let error = if self.queue.kind == Kind::Stream { last_error(verdict) } else { "" };
        self.add_lease(call.arg(action), delivery).arg(attempts).arg(detail).arg(record).arg(error);
    }

    /// Runs a call about the deliveries with these indexes, and writes their outcomes.
    pub async fn run_for(&self, call: &Call, indexes: Vec<usize>, outcomes: &mut [Outcome]) {
        let results = self.run(call, indexes.len()).await;
        indexes.into_iter().zip(results).for_each(|(index, outcome)| outcomes[index] = outcome);
    }

    async fn run(&self, call: &Call, count: usize) -> Vec<Outcome> {
        let reply = self
            .connection
            .send(self.queue.key(), Request::Script(call))
            .await
            .map_err(Into::into)
            .and_then(parse::<Vec<bool>>);
        match reply
            .and_then(|applied| if applied.len() == count { Ok(applied) } else { Err(unexpected_reply("a verdict")) })
        {
            Ok(applied) => {
                applied.into_iter().map(|is_ours| if is_ours { Outcome::Applied } else { Outcome::Lost }).collect()
            }
            Err(error) => vec![Outcome::Failed(error); count],
        }
    }
}
