//! Leases and verdicts that concern a group's subqueues. `scripts/settle_sorted.lua` and `scripts/hand_over.lua`
//! describe the arguments.

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::{Delivery, HeldBy, Outcome, Verdict};

use crate::codec::{self, EntryId};
use crate::scripts::{self, Call};
use crate::settle::{Settler, dead_letter_details, last_error};
use crate::values::millis;
use crate::view::priority_digit;

const ARGUMENTS_PER_ACTION: usize = 7;
const ARGUMENTS_PER_HAND_OVER: usize = 8;

/// The attachment of a delivery that came from a subqueue.
pub(crate) struct Ticket {
    /// Names the lease to the scripts.
    pub bytes: Vec<u8>,
    /// Its entry, if the side keys have no copy of the message.
    pub entry: Option<EntryId>,
}

impl Ticket {
    pub fn of(delivery: &Delivery) -> Option<&Self> {
        delivery.attachment.as_ref()?.downcast_ref()
    }
}

/// A delivery from a subqueue, with its index in the caller's list, and its verdict unless it is to be extended.
pub(crate) type Action<'a> = (usize, &'a Delivery, &'a Ticket, Option<&'a Verdict>);
/// A delivery that is to join a subqueue, with its index in the caller's list, and its label if it is set aside.
pub(crate) type HandOver<'a> = (usize, &'a Delivery, Option<(&'a str, HeldBy)>);

impl Settler<'_> {
    /// Writes each one's outcome at its index.
    pub async fn apply_to_sorted(&self, actions: Vec<Action<'_>>, outcomes: &mut [Outcome]) {
        let (mut acks, others): (Vec<_>, Vec<_>) =
            actions.into_iter().partition(|(.., verdict)| matches!(verdict, Some(Verdict::Ack)));
        let mut others = others.into_iter().peekable();
        while !acks.is_empty() || others.peek().is_some() {
            let mut call = self.call_for_sorted(&[], acks.len());
            let (mut sent, mut bytes) = (Vec::new(), 0);
            // One settle has at most 2,000, so the acknowledgements fit in the first call.
            for (index, _, ticket, _) in acks.drain(..) {
                call.arg(&*ticket.bytes);
                sent.push(index);
            }
            while let Some(action) =
                others.next_if(|_| bytes < BYTES_PER_CALL && call.has_room_for(ARGUMENTS_PER_ACTION))
            {
                bytes += self.add_action(&mut call, action);
                sent.push(action.0);
            }
            self.run_for(&call, sent, outcomes).await;
        }
    }

    /// Starts a call, up to the tickets of its acknowledgements.
    pub fn call_for_sorted(&self, kept: &[u8], acknowledgements: usize) -> Call {
        let mut call = self.queue.call_with_subqueues(&scripts::SETTLE_SORTED);
        self.member.add_membership(&mut call).arg(millis(self.membership.lease)).arg(kept).arg(acknowledgements);
        call
    }

    /// Gives the size of the copy that it added.
    fn add_action(&self, call: &mut Call, (_, delivery, ticket, verdict): Action<'_>) -> usize {
        let wait = |after| millis(after).to_string();
        let (action, detail, by, is_copied) = match verdict {
            None | Some(Verdict::Ack | Verdict::Done(_)) => ("extend", String::new(), "", false),
            Some(Verdict::Retry { after, .. }) => ("retry", wait(*after), "", true),
            Some(Verdict::Defer { after, .. }) => ("defer", wait(*after), "", true),
            Some(Verdict::Release) => ("defer", "0".to_owned(), "", false),
            Some(Verdict::SetAside { label, by }) => ("set-aside", label.to_string(), by.as_str(), false),
            Some(Verdict::HoldKey { after, by }) => ("hold-key", wait(*after), by.as_str(), false),
            Some(Verdict::Dead { reason, attempts }) => {
                ("dead", dead_letter_details(delivery, reason, *attempts), "", true)
            }
        };
        let record = if is_copied && ticket.entry.is_some() { codec::record(delivery) } else { Vec::new() };
        call.arg(&*ticket.bytes).arg(action).arg(self.member_of(delivery)).arg(detail).arg(by).arg(&*record);
        call.arg(verdict.map_or("", last_error));
        record.len()
    }

    /// Ends these plain leases without spending an attempt, and sorts their messages. Writes each outcome at its index.
    pub async fn hand_over(&self, deliveries: Vec<HandOver<'_>>, outcomes: &mut [Outcome]) {
        let mut deliveries = deliveries.into_iter().peekable();
        while deliveries.peek().is_some() {
            let (mut call, mut sent) = (self.queue.call_with_subqueues(&scripts::HAND_OVER), Vec::new());
            call.arg(&self.member.name);
            while let Some((index, delivery, label)) =
                deliveries.next_if(|_| call.has_room_for(ARGUMENTS_PER_HAND_OVER))
            {
                let (key, priority) = (delivery.content.key.as_deref(), delivery.content.priority());
                self.add_lease(&mut call, delivery).arg(delivery.attempt - 1);
                call.arg(key.unwrap_or_default()).arg(priority_digit(priority));
                call.arg(label.map_or(("", ""), |(label, by)| (label, by.as_str())));
                sent.push(index);
            }
            self.run_for(&call, sent, outcomes).await;
        }
    }
}
