//! The optional trait behind schedules.

use std::fmt::Debug;
use std::time::SystemTime;

use async_trait::async_trait;

use crate::address::Address;
use crate::error::Result;
use crate::message::Outgoing;

/// Keeps one record for each schedule of a queue, for good. The record is a short text that only Brimful's scheduler reads.
/// Groups play no part, and a record alone creates no queue.
#[async_trait]
pub trait ScheduleStore: Debug + Send + Sync {
    /// The schedule's record, and the time.
    async fn read_schedule(&self, address: &Address, name: &str) -> Result<StoredSchedule>;

    /// If the record is `expected`, replaces it and publishes the messages in order, in one transaction or script. Otherwise
    /// it changes nothing and gives `false`. If any message is refused, it changes nothing and fails.
    ///
    /// There may be no messages. They have no delay and no unique key.
    async fn advance_schedule(
        &self,
        address: &Address,
        name: &str,
        expected: Option<&str>,
        record: &str,
        messages: Vec<Outgoing>,
    ) -> Result<bool>;
}

/// The answer to [`ScheduleStore::read_schedule`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredSchedule {
    /// `None` if the schedule has never been advanced.
    pub record: Option<String>,
    /// The broker's own clock, which decides when a tick is due.
    pub now: SystemTime,
}
