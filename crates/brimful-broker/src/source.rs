//! Consuming: receive, extend and settle.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::capabilities::SourceCapabilities;
use crate::error::{Error, Result};
use crate::limits::BYTES_PER_CALL;
use crate::message::Delivery;
use crate::reason::Reason;
use crate::scheduling::{HeldBy, Priority};
use crate::tracking::{Mark, Output};

/// One consumer's supply of messages. Each is delivered under a lease, and is delivered again if the lease ends first.
///
/// The engine has at most one extension or verdict in flight for any delivery, and puts a timeout on every call. A reply holds one
/// outcome for each input, in the same order.
#[async_trait]
pub trait Source: Send + Sync {
    /// How this source may be called. The engine asks once, when it starts.
    fn capabilities(&self) -> SourceCapabilities;

    /// Leases ready messages, due retries and messages whose leases have ended, and counts an attempt for each.
    ///
    /// It returns none only when the request's wait is over or it is stopped. It need not be cancel-safe: if the
    /// future is dropped, what it leased comes back when the lease ends.
    async fn receive(&self, request: ReceiveRequest) -> Result<Vec<Delivery>>;

    /// Restarts the lease of each delivery.
    async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome>;

    /// Applies each delivery's verdict, which ends its lease.
    async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome>;

    /// Whether the last receive left messages that have yet to be sorted into [subqueues](crate::scheduling). Each receive
    /// sorts a bounded number, so the engine keeps receiving until this is `false`, even with no room for messages.
    fn is_sorting(&self) -> bool {
        false
    }

    /// With [`tracking`](crate::Capabilities::tracking): applies each mark, in order. It may run beside an extension or a
    /// verdict of the same delivery. The outcome is `Lost` if the receipt is stale or the message is cancelled.
    async fn mark(&self, marks: &[(&Delivery, &Mark)]) -> Vec<Outcome> {
        vec![Outcome::Applied; marks.len()]
    }

    /// With `tracking`: the ids of this consumer's leased messages that are cancelled. It may give others' too. The engine
    /// asks twice a second while it holds any message, so an empty answer must cost little.
    async fn cancelled(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Returns when leases have been lost before their time, as with a connection. The engine then extends all that it holds,
    /// to learn which, and stops their handlers. It calls this again each time, and may drop the future.
    async fn leases_lost(&self) {
        std::future::pending().await
    }

    /// Why part of the queue stands still though the broker answers, as when a partition is paused. Health shows it.
    fn warning(&self) -> Option<String> {
        None
    }

    /// Tidies up after a drain, if there is time left. No message may be lost for want of this call.
    async fn close(&self) {}
}

/// One request for messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReceiveRequest {
    /// The most messages to return. It is at least 1, except that a source with
    /// [`scheduling`](SourceCapabilities::scheduling) may be given 0, to sort messages and return none.
    pub max: usize,
    /// Take no more messages once their sizes add up to this, if the broker can tell.
    pub max_bytes: usize,
    /// How long to wait for a first message.
    pub wait: Duration,
    /// Ends the wait early.
    pub stop: CancellationToken,
    /// With `scheduling`: the priorities to take, in this order.
    pub priorities: &'static [Priority],
    /// With `scheduling`: the most messages to take from under each of these labels. Other labels have no bound, so
    /// any consumer carries on with what another has set aside.
    pub quotas: Vec<(Arc<str>, usize)>,
    /// With `scheduling`: whether, within each priority, labelled subqueues come before the others or after them.
    pub set_aside_first: bool,
}

impl ReceiveRequest {
    /// A request with the usual limit on bytes, which nothing stops.
    pub fn new(max: usize, wait: Duration) -> Self {
        Self {
            max,
            max_bytes: BYTES_PER_CALL,
            wait,
            stop: CancellationToken::new(),
            priorities: &Priority::ALL,
            quotas: Vec::new(),
            set_aside_first: true,
        }
    }

    /// The most messages to take from under `label`, all priorities together.
    pub fn quota(&self, label: &str) -> usize {
        self.quotas.iter().find(|(named, _)| &**named == label).map_or(usize::MAX, |(_, quota)| *quota)
    }
}

/// How a delivery ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It was handled. Never deliver it to this group again.
    Ack,
    /// It was handled, and is to be kept as done. Only a source whose address has a
    /// [`keep_finished`](crate::Address::keep_finished) gets it, in place of every `Ack`. One settle may carry results of many
    /// times [`BYTES_PER_CALL`] in all.
    Done(Arc<Output>),
    /// It failed. Deliver it again later.
    Retry {
        /// How long it waits.
        after: Duration,
        /// Why it failed.
        reason: Option<Reason>,
    },
    /// It was not handled. Deliver it again now, and do not count this attempt if the broker can avoid it.
    Release,
    /// Its route is unavailable. This is a release with a wait.
    Defer {
        /// How long it waits.
        after: Duration,
        /// Why, if its own run or its own type was the cause.
        reason: Option<Reason>,
    },
    /// Its route may not run now. This is a release into a subqueue with this label, where it keeps its place in the order
    /// of publishing. Only a source with [`scheduling`](SourceCapabilities::scheduling) gets it.
    SetAside {
        /// The route's name.
        label: Arc<str>,
        /// What [`Stats::held`](crate::Stats::held) is to say of everything under the label.
        by: HeldBy,
    },
    /// Its key may not run now. This is a release to its place in its key's subqueue, after which nothing of the key is
    /// delivered for a time. It never shortens an earlier hold. Only a source whose keys
    /// [take turns](crate::KeyTurns) gets it.
    HoldKey {
        /// How long the key is passed over.
        after: Duration,
        /// What [`Stats::held`](crate::Stats::held) is to say of the key's messages.
        by: HeldBy,
    },
    /// It was given up on. Keep it as a dead letter.
    Dead {
        /// Why it was given up on.
        reason: Reason,
        /// How many attempts it had.
        attempts: u32,
    },
}

impl Verdict {
    /// A [`Retry`](Self::Retry) without a reason.
    pub const fn retry(after: Duration) -> Self {
        Self::Retry { after, reason: None }
    }

    /// A [`Defer`](Self::Defer) without a reason.
    pub const fn defer(after: Duration) -> Self {
        Self::Defer { after, reason: None }
    }

    /// How long the message waits before its next delivery. `None` if it is not delivered again.
    pub fn redeliver_after(&self) -> Option<Duration> {
        match self {
            Self::Retry { after, .. } | Self::Defer { after, .. } | Self::HoldKey { after, .. } => Some(*after),
            Self::Release | Self::SetAside { .. } => Some(Duration::ZERO),
            Self::Ack | Self::Done(_) | Self::Dead { .. } => None,
        }
    }

    /// Whether the delivery counts as one of the message's attempts.
    pub fn counts_attempt(&self) -> bool {
        matches!(self, Self::Ack | Self::Done(_) | Self::Retry { .. } | Self::Dead { .. })
    }

    /// What is to become the message's [last error](crate::MessageInfo::last_error) while it waits.
    pub fn last_error(&self) -> Option<&Reason> {
        match self {
            Self::Retry { reason, .. } | Self::Defer { reason, .. } => reason.as_ref(),
            _ => None,
        }
    }
}

/// What became of one extension or verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It took effect.
    Applied,
    /// The receipt is stale, so nothing changed: the message has been settled or delivered again, or its lease has ended.
    Lost,
    /// It may or may not have taken effect. The engine tries again if the error is [temporary](Error::is_temporary).
    Failed(Error),
}
