//! What a subscription tells about itself.

use std::time::Duration;

use brimful_broker::Error;

/// What a subscription holds now, and what it has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Slots in use. A batch takes one.
    pub running: usize,
    /// Messages held that have not started.
    pub waiting: usize,
    /// Messages whose verdict the broker has yet to confirm.
    pub settling: usize,
    /// How many messages it now aims to hold beyond those running.
    pub prefetch: usize,
    /// Messages that it could neither handle nor make dead letters, as on a queue with no dead-letter queue. They
    /// stay in the queue.
    pub stranded: usize,
    /// Routes whose [breaker](crate::Consumer::breaker) is open.
    pub unavailable_routes: usize,
    /// Deliveries received so far.
    pub received: u64,
    /// Acknowledgements that the broker confirmed.
    pub acknowledged: u64,
    /// Failures that were given another attempt.
    pub retried: u64,
    /// Dead letters made.
    pub dead: u64,
    /// Messages released unhandled, by a pause, a drain, an open breaker or a limit.
    pub released: u64,
    /// Deliveries whose lease was lost, or whose verdict the broker refused. It delivers them again.
    pub lost: u64,
}

/// How a subscription's broker has been answering.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The time since a receive was last answered, if one was. It grows too while every slot is busy.
    pub since_last_answer: Option<Duration>,
    /// The error of the last receive if that failed, and otherwise of the last renewal, verdict or call for permits.
    pub error: Option<Error>,
    /// Why part of the queue stands still though the broker answers, as when a Kafka partition is paused.
    pub warning: Option<String>,
}

/// What became of the messages that a subscription held when it was told to stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DrainReport {
    /// Their handlers finished, and the broker confirmed the verdicts.
    pub finished: u64,
    /// Released with no result, and ready for another consumer now. This includes those that were `interrupted`.
    pub released: u64,
    /// The broker confirmed nothing. They are delivered again when their leases end, unless the broker did apply a verdict.
    pub unconfirmed: u64,
    /// Their handlers had begun and were cancelled, so some or all of the work may have been done.
    pub interrupted: u64,
}

impl std::iter::Sum for DrainReport {
    fn sum<I: Iterator<Item = Self>>(reports: I) -> Self {
        reports.fold(Self::default(), |sum, report| Self {
            finished: sum.finished + report.finished,
            released: sum.released + report.released,
            unconfirmed: sum.unconfirmed + report.unconfirmed,
            interrupted: sum.interrupted + report.interrupted,
        })
    }
}
