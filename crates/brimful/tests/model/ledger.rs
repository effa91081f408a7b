//! The model's messages, and its record of what was done to them.

use std::collections::HashSet;

use brimful::broker::{Content, Delivery, Membership, Outcome, Outgoing, Receipt, Verdict};
use tokio::time::Instant;

use super::Keys;

#[derive(Clone, Debug, PartialEq)]
pub enum Status {
    Due(Instant),
    Leased { to: String, lease_id: u64, until: Instant },
    Acked,
    Dead { reason: String, attempts: u32 },
}

impl Status {
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Acked | Self::Dead { .. })
    }

    fn free_at(&self) -> Option<Instant> {
        match self {
            Self::Due(at) | Self::Leased { until: at, .. } => Some(*at),
            Self::Acked | Self::Dead { .. } => None,
        }
    }
}

pub struct Stored {
    pub content: Content,
    pub status: Status,
    pub attempts: u32,
    /// How often it was delivered, releases included.
    pub deliveries: u32,
}

pub struct Ledger {
    /// A message's id is its index here.
    pub messages: Vec<Stored>,
    /// How many each receive asked for.
    pub asked: Vec<usize>,
    /// The receipts of each settle call, whether or not it applied.
    pub settles: Vec<Vec<Receipt>>,
    pub history: Vec<String>,
    /// Broken rules. They are collected, since the engine would catch a panic.
    pub violations: Vec<String>,
    pub(super) in_call: HashSet<Receipt>,
    began: Instant,
    last_lease_id: u64,
}

impl Ledger {
    pub(super) fn new() -> Self {
        let (messages, asked, settles, history, violations, in_call) = Default::default();
        Self { messages, asked, settles, history, violations, in_call, began: Instant::now(), last_lease_id: 0 }
    }

    pub fn note(&mut self, event: impl std::fmt::Display) {
        self.history.push(format!("{:>7} {event}", self.began.elapsed().as_millis()));
    }

    pub fn require(&mut self, holds: bool, rule: impl FnOnce() -> String) {
        if !holds {
            let rule = rule();
            self.note(format_args!("VIOLATION: {rule}"));
            self.violations.push(rule);
        }
    }

    pub fn leased_to(&self, name: &str) -> usize {
        self.messages
            .iter()
            .filter(|message| matches!(&message.status, Status::Leased { to, .. } if to == name))
            .count()
    }

    pub(super) fn add(&mut self, Outgoing { content, delay, .. }: Outgoing) -> usize {
        self.messages.push(Stored { content, status: Status::Due(Instant::now() + delay), attempts: 0, deliveries: 0 });
        self.messages.len() - 1
    }

    pub(super) fn revoke(&mut self, message: usize) {
        if let Some(Stored { status: status @ Status::Leased { .. }, .. }) = self.messages.get_mut(message) {
            *status = Status::Due(Instant::now());
            self.note(format_args!("revoke {message}"));
        }
    }

    pub(super) fn next_event(&self) -> Option<Instant> {
        let now = Instant::now();
        self.messages.iter().filter_map(|message| message.status.free_at()).filter(|at| *at > now).min()
    }

    pub(super) fn deliver(&mut self, who: &Membership, keys: Keys, max: usize) -> Vec<Delivery> {
        let now = Instant::now();
        let key_of = |message: &Stored| message.content.key.clone().filter(|_| who.ordered);
        let is_leased = |message: &&Stored| matches!(message.status, Status::Leased { until, .. } if until > now);
        let mut blocked: Vec<_> = self.messages.iter().filter(is_leased).filter_map(key_of).collect();
        let mut deliveries = Vec::new();
        for (id, message) in self.messages.iter_mut().enumerate() {
            let Some(free_at) = message.status.free_at() else { continue };
            let key = key_of(message);
            let delivers =
                deliveries.len() < max && free_at <= now && key.as_ref().is_none_or(|k| !blocked.contains(k));
            if !delivers || keys == Keys::Heads {
                blocked.extend(key);
            }
            if delivers {
                self.last_lease_id += 1;
                message.status =
                    Status::Leased { to: who.name.clone(), lease_id: self.last_lease_id, until: now + who.lease };
                (message.attempts, message.deliveries) = (message.attempts + 1, message.deliveries + 1);
                let receipt = Receipt { position: id as u64, lease_id: self.last_lease_id };
                deliveries.push(Delivery::new(id.to_string(), message.content.clone(), message.attempts, receipt));
            }
        }
        for delivery in &deliveries {
            self.note(format_args!("deliver {} to {}, attempt {}", delivery.id, who.name, delivery.attempt));
        }
        deliveries
    }

    /// With no verdict, extends the lease.
    pub(super) fn apply(&mut self, who: &Membership, receipt: Receipt, verdict: Option<&Verdict>) -> Outcome {
        let (message, now) = (&mut self.messages[receipt.position as usize], Instant::now());
        let is_current = matches!(message.status, Status::Leased { lease_id, until, .. } if lease_id == receipt.lease_id && until > now);
        if is_current {
            message.attempts -= u32::from(verdict.is_some_and(|verdict| !verdict.counts_attempt()));
            message.status = match verdict {
                None => Status::Leased { to: who.name.clone(), lease_id: receipt.lease_id, until: now + who.lease },
                Some(Verdict::Ack | Verdict::Done(_)) => Status::Acked,
                Some(Verdict::Retry { after, .. } | Verdict::Defer { after, .. } | Verdict::HoldKey { after, .. }) => {
                    Status::Due(now + *after)
                }
                Some(Verdict::Release | Verdict::SetAside { .. }) => Status::Due(now),
                Some(Verdict::Dead { reason, attempts }) => {
                    Status::Dead { reason: reason.to_string(), attempts: *attempts }
                }
            };
        }
        let outcome = if is_current { Outcome::Applied } else { Outcome::Lost };
        self.note(format_args!("{} says {verdict:?} of {}: {outcome:?}", who.name, receipt.position));
        outcome
    }
}
