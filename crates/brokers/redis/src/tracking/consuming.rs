//! A consumer's part in tracking: keeping what is done, marks, and what is cancelled.

use std::collections::HashSet;

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::tracking::{Mark, Output};
use brimful_broker::{Delivery, Outcome, Result, Verdict};
use redis::{FromRedisValue, cmd};

use super::find_call;
use super::finished::{Finished, pack_for_call};
use crate::codec::{entry_id, entry_of};
use crate::connection::Request;
use crate::scripts;
use crate::settle::{BULK_PER_CALL, Settler};
use crate::sorted::Ticket;
use crate::values::parse;

const ARGUMENTS_PER_MARK: usize = 6;
/// An acknowledgement whose lease is checked takes eight arguments, and this many fit in one call.
const CHECKED_PER_CALL: usize = 450;

/// A delivery that is done, with its index in the caller's list.
type Done<'a> = (usize, &'a Delivery, &'a Output);

/// How a delivery is acknowledged.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Entry,
    CheckedEntry,
    Record,
    Sorted,
}

impl Settler<'_> {
    /// Acknowledges and keeps each in one step, and writes its outcome at its index.
    pub async fn keep_as_done(&self, done: Vec<Done<'_>>, outcomes: &mut [Outcome]) {
        let route_of = |delivery: &Delivery| match (Ticket::of(delivery), entry_of(delivery.receipt)) {
            (Some(_), _) => Route::Sorted,
            (None, None) => Route::Record,
            (None, Some(_)) if self.membership.at_most_once => Route::CheckedEntry,
            (None, Some(_)) => Route::Entry,
        };
        let mut done: Vec<_> = done.into_iter().map(|one| (route_of(one.1), one)).collect();
        done.sort_by_key(|(route, _)| *route);
        let mut done = done.into_iter().peekable();
        while let Some(&(route, _)) = done.peek() {
            let most = match route {
                Route::Entry | Route::Sorted => usize::MAX,
                Route::CheckedEntry => CHECKED_PER_CALL,
                Route::Record => BULK_PER_CALL,
            };
            let (mut sent, mut messages, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some((_, (index, delivery, output))) =
                done.next_if(|(next, _)| *next == route && sent.len() < most && bytes < BYTES_PER_CALL)
            {
                let message = Finished {
                    member: self.member_of(delivery),
                    entry: Ticket::of(delivery).map_or(entry_of(delivery.receipt), |ticket| ticket.entry),
                    content: &delivery.content,
                    attempts: delivery.attempt,
                    output: Some(output),
                };
                bytes += message.size();
                messages.push(message);
                sent.push((index, delivery));
            }
            self.acknowledge_and_keep(route, &sent, messages, outcomes).await;
        }
    }

    async fn acknowledge_and_keep(
        &self,
        route: Route,
        sent: &[(usize, &Delivery)],
        messages: Vec<Finished<'_>>,
        outcomes: &mut [Outcome],
    ) {
        let mut values = Vec::new();
        let apart = (route == Route::Entry).then_some(&mut values);
        let kept = &*pack_for_call(self.queue.address.keep_finished, messages, apart);
        let mut call = match route {
            Route::Entry => {
                let mut call = self.queue.call_with_tracking(&scripts::KEEP);
                values.iter().fold(call.arg(kept), |call, values| call.arg(&*values.0));
                if let Err(error) = self.ask::<()>(Request::Script(&call)).await {
                    sent.iter().for_each(|(index, _)| outcomes[*index] = Outcome::Failed(error.clone()));
                }
                return;
            }
            Route::CheckedEntry => self.call(kept, 0),
            Route::Record => self.call(kept, sent.len()),
            Route::Sorted => self.call_for_sorted(kept, sent.len()),
        };
        for (_, delivery) in sent {
            match Ticket::of(delivery) {
                Some(ticket) => _ = call.arg(&*ticket.bytes),
                None if route == Route::Record => _ = call.arg(self.member_of(delivery)).arg(delivery.receipt.lease_id),
                None => self.add_verdict(&mut call, delivery, &Verdict::Ack),
            }
        }
        self.run_for(&call, sent.iter().map(|(index, _)| *index).collect(), outcomes).await;
    }

    pub async fn mark(&self, marks: &[(&Delivery, &Mark)]) -> Vec<Outcome> {
        let (mut outcomes, mut marks) = (vec![Outcome::Applied; marks.len()], marks.iter().enumerate().peekable());
        while marks.peek().is_some() {
            let (mut call, mut sent) = (self.queue.call_with_subqueues(&scripts::MARK), Vec::new());
            call.arg(&self.member.name);
            while let Some((index, (delivery, mark))) = marks.next_if(|_| call.has_room_for(ARGUMENTS_PER_MARK)) {
                match mark {
                    Mark::Prefetched => call.arg("prefetched").arg(""),
                    Mark::Progress(progress) => call.arg("progress").arg(&**progress),
                    Mark::Started => {
                        let unique_key = delivery.content.unique_key().map(|key| format!("={key}"));
                        call.arg("started").arg(unique_key.unwrap_or_default())
                    }
                };
                let ticket: &[u8] = Ticket::of(delivery).map_or(&[], |ticket| &ticket.bytes);
                self.add_lease(call.arg(ticket), delivery);
                sent.push(index);
            }
            self.run_for(&call, sent, &mut outcomes).await;
        }
        outcomes
    }

    /// The ids of the group's leased messages that are cancelled.
    pub async fn cancelled(&self) -> Result<Vec<String>> {
        let marks = self.queue.group_key("cancelled", &self.queue.address.group);
        if !self.ask::<bool>(Request::Command(cmd("EXISTS").arg(marks))).await? {
            return Ok(Vec::new());
        }
        let members: Vec<String> =
            self.ask(Request::Script(find_call(self.queue, &scripts::ACT).arg("cancelled"))).await?;
        Ok(members.iter().map(|member| format!("{}{member}", self.queue.id_prefix)).collect())
    }

    /// Takes out of a plain read's deliveries what was cancelled or deleted before the read, and acknowledges that.
    pub async fn drop_skipped(&self, deliveries: &mut Vec<Delivery>) -> Result<()> {
        let entry = |delivery: &Delivery| entry_id(delivery.receipt).unwrap_or_default();
        let Some((first, last)) = deliveries.first().zip(deliveries.last()) else { return Ok(()) };
        let mut call = self.queue.call_with_tracking(&scripts::PASS_SKIPPED);
        call.arg(&*entry(first)).arg(&*entry(last));
        for delivery in deliveries.iter().filter(|delivery| !self.member_of(delivery).contains('-')) {
            call.arg(&*entry(delivery)).arg(self.member_of(delivery));
        }
        let skipped: HashSet<String> = self.ask(Request::Script(&call)).await?;
        if !skipped.is_empty() {
            deliveries.retain(|delivery| !skipped.contains(&*entry(delivery)));
        }
        Ok(())
    }

    async fn ask<T: FromRedisValue>(&self, request: Request<'_>) -> Result<T> {
        parse(self.connection.send(self.queue.key(), request).await?)
    }
}
