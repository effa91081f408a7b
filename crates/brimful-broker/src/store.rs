//! The optional trait behind `once`, idempotency keys, pauses, limits over all servers and their reports. A store only
//! translates.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::Notify;

use crate::error::{Error, ErrorKind, Result};
use crate::permits::{Grant, PermitRequest};

/// The most reports that one read gives.
pub const MAX_REPORTS: usize = 1000;

/// Keeps one record for each key: a claim, and then a result. Each call is atomic, and safe to repeat after a lost reply.
///
/// A record whose time is over counts as absent, by the store's clock, and the store must remove it in time.
#[async_trait]
pub trait Store: Send + Sync {
    /// Claims the key if it has no record. If `owner` has the claim already, it gets the same fence and a new lease.
    ///
    /// A new fence is above all that the key has had, and below 2^53. Fences start from the clock in microseconds, so
    /// that a store which has lost its data does not hand out old ones.
    async fn acquire(&self, key: &Key, owner: u64, lease: Duration) -> Result<Acquired>;

    /// Restarts the lease. Gives `false` if the claim has ended.
    async fn renew(&self, key: &Key, fence: u64, lease: Duration) -> Result<bool>;

    /// Replaces the claim by its result, kept for `keep` or else for good. Gives `false` if the claim has ended.
    async fn finish(&self, key: &Key, fence: u64, result: &Bytes, keep: Option<Duration>) -> Result<bool>;

    /// Ends the claim with no result, unless it is over already.
    async fn release(&self, key: &Key, fence: u64) -> Result<()>;

    /// The result, if there is one.
    async fn result(&self, key: &Key) -> Result<Option<Bytes>>;

    /// What [`result`](Self::result) gives for each key, in the same order. A server reads the pauses of all its queues
    /// with this every second, so a store that can read them in one call should.
    async fn results(&self, keys: &[Key]) -> Vec<Result<Option<Bytes>>> {
        join_all(keys.iter().map(|key| self.result(key))).await
    }

    /// Removes the result, and tells whether there was one. A claim stays.
    async fn forget(&self, key: &Key) -> Result<bool>;

    /// Up to `limit` records whose keys start with `start`'s: claims first, and then the newest. A store that would have
    /// to search for long may give fewer.
    async fn list(&self, start: &Key, limit: usize) -> Result<Vec<Listed>>;

    /// Answers each ask of the request, in one atomic step. What a limit stores is removed in time once it is idle.
    ///
    /// A repeat after a lost reply may waste permits, and never gives too many.
    async fn permits(&self, _request: &PermitRequest) -> Result<Vec<Grant>> {
        Err(Error::settings("this store cannot keep `limits`; use a store that has permits, or remove the limits"))
    }

    /// Replaces one server's report under the key, such as its heartbeat. Other servers' reports stay. After `keep` it
    /// counts as absent, so a `keep` of zero removes it. A key that has reports is used for nothing else, and has no space.
    async fn write_report(&self, _key: &Key, _server: u64, _report: &Bytes, _keep: Duration) -> Result<()> {
        Err(keeps_no_reports())
    }

    /// Up to [`MAX_REPORTS`] of the reports under the key, in any order.
    async fn reports(&self, _key: &Key) -> Result<Vec<Bytes>> {
        Err(keeps_no_reports())
    }

    /// Notified soon after another connection finishes or releases a claim that answered [`Acquired::Busy`]. It is a
    /// hint, so a wake-up may be spurious or missing.
    fn wakeup(&self, key: &Key) -> Arc<Notify>;

    /// The time between reads of a record that is watched for good, such as a pause, if the user has asked for few calls.
    fn poll_interval(&self) -> Option<Duration> {
        None
    }
}

fn keeps_no_reports() -> Error {
    Error::new(ErrorKind::Unsupported, "this store keeps no reports of servers; use SQLite, PostgreSQL or Redis")
}

/// Names one record. No part has a control character.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// What the record is for, in one word: `once`, `idempotency`, `pause`, `report`, `schedule` or `unrouted`.
    pub kind: &'static str,
    /// The name of the `once`, or of the queue.
    pub name: Arc<str>,
    /// Tells the records of one name apart.
    pub key: Arc<str>,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {:?} of {:?}", self.key, self.name)
    }
}

/// The answer to [`Store::acquire`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Acquired {
    /// The claim is the caller's.
    Leader {
        /// Names this claim.
        fence: u64,
    },
    /// Another owner has the claim.
    Busy,
    /// The key has its result.
    Done(Bytes),
}

/// One record, without its result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// Its [`Key::key`].
    pub key: String,
    /// The fence of its claim.
    pub fence: u64,
    /// `false` while it is claimed.
    pub has_result: bool,
    /// Until its lease ends, or its result expires.
    pub time_left: Option<Duration>,
}

/// The first `limit` of these records, in the order that [`Store::list`] promises.
pub fn first_listed(mut records: Vec<Listed>, limit: usize) -> Vec<Listed> {
    records.sort_unstable_by_key(|record| (record.has_result, std::cmp::Reverse(record.fence)));
    records.truncate(limit);
    records
}
