//! A consumer's place in its group: joining, leaving, and handing back entries. `scripts/group.lua` has the arguments.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::{Delivery, Membership, Result, Start};
use parking_lot::Mutex;
use redis::{FromRedisValue, ToRedisArgs};

use crate::codec::{EntryId, IN_SIDE_KEYS, parse_entry_id};
use crate::connection::{Connection, Request};
use crate::errors::unexpected_reply;
use crate::queue::Queue;
use crate::scripts::{self, Call};
use crate::values::{millis, parse};

/// The most groups that a consumer creates again, so that they fit in one call.
const MAX_RESTORED_GROUPS: usize = 1000;
/// A consumer counts as a member for its lease after each script, and for at least this many polls.
const POLLS_PER_MEMBERSHIP: u32 = 2;

pub(crate) struct Member {
    queue: Arc<Queue>,
    connection: Arc<Connection>,
    /// Our name in the group. It ends in our lease, which tells other consumers when to take over our entries.
    pub name: String,
    /// How long we count as a member after each script.
    counts_for: Duration,
    /// What we ask of the group, as `scripts/subqueues/members.lua` describes it.
    wishes: String,
    starts_from_latest: bool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The entry after which a missing group is created again. With `latest`, this is the last that we read. Asking
    /// for the latest again would skip the entries that were added before we noticed that the group was gone.
    start: EntryId,
    /// Any entry after this that is pending under our name has not reached us.
    last_received: EntryId,
    /// The stream's groups, as of our last trim. If the stream is removed, we create them all again, or we would trim
    /// what they have yet to read.
    groups: Vec<String>,
}

impl Member {
    /// Creates the group if it is missing. `start` is an entry's id, or `$`.
    pub async fn join(
        queue: Arc<Queue>,
        connection: Arc<Connection>,
        membership: &Membership,
        start: &str,
        poll: Duration,
    ) -> Result<Self> {
        let name = format!("{}~{}ms", membership.name, millis(membership.lease));
        let starts_from_latest = membership.start == Start::Latest;
        let (counts_for, wishes) = (membership.lease.max(poll * POLLS_PER_MEMBERSHIP), wishes(membership));
        let member =
            Self { queue, connection, name, counts_for, wishes, starts_from_latest, progress: Mutex::default() };
        member.create_group("join", start, &[]).await.map(|()| member)
    }

    /// Adds the three arguments with which a script renews our membership.
    pub fn add_membership<'c>(&self, call: &'c mut Call) -> &'c mut Call {
        call.arg(&self.name).arg(millis(self.counts_for)).arg(&self.wishes)
    }

    /// Creates the group again, after it or its stream was removed.
    pub async fn rejoin(&self) -> Result<()> {
        let (start, groups) = {
            let progress = self.progress.lock();
            (text(progress.start), progress.groups.clone())
        };
        self.create_group("rejoin", &start, &groups).await
    }

    async fn create_group(&self, action: &str, start: &str, others: &[String]) -> Result<()> {
        let (start, last_read): (String, String) = self.run(action, (start, others)).await?;
        let ids = parse_entry_id(&start).zip(parse_entry_id(&last_read));
        let mut progress = self.progress.lock();
        (progress.start, progress.last_received) = ids.ok_or_else(|| unexpected_reply("joining a group"))?;
        Ok(())
    }

    /// Gives the entries of replies that we did not read to their end back to the group, without spending an attempt.
    /// No read and no takeover may be in flight. Tells whether there were any.
    pub async fn hand_back_unread(&self) -> Result<bool> {
        let last_received = text(self.progress.lock().last_received);
        self.run("hand-back", (&self.name, last_received)).await
    }

    pub async fn leave(&self) -> Result<()> {
        self.run("leave", (&self.name, self.queue.trims)).await
    }

    pub fn note_read(&self, deliveries: &[Delivery]) {
        if let Some(last) = deliveries.last() {
            let mut progress = self.progress.lock();
            progress.last_received = (last.receipt.position, last.receipt.lease_id);
            if self.starts_from_latest {
                progress.start = progress.last_received;
            }
        }
    }

    /// Takes what the receive script gave: its deliveries, and the stream's groups if it trimmed.
    pub fn note_script(&self, deliveries: &[Delivery], mut groups: Vec<String>) {
        let ids = deliveries.iter().map(|delivery| (delivery.receipt.position, delivery.receipt.lease_id));
        let mut progress = self.progress.lock();
        progress.last_received = ids.filter(|id| id.0 != IN_SIDE_KEYS).fold(progress.last_received, Ord::max);
        if !groups.is_empty() {
            groups.truncate(MAX_RESTORED_GROUPS);
            progress.groups = groups;
        }
    }

    async fn run<T: FromRedisValue>(&self, action: &str, arguments: impl ToRedisArgs) -> Result<T> {
        let mut call = self.queue.call_with_subqueues(&scripts::GROUP);
        call.arg(action).arg(arguments);
        parse(self.connection.send(self.queue.key(), Request::Script(&call)).await?)
    }
}

fn wishes(membership: &Membership) -> String {
    let ordered = u8::from(membership.ordered);
    let Some(turns) = membership.key_turns else { return ordered.to_string() };
    let spacing_in_micros = turns.spacing.as_nanos() as f64 / 1000.0;
    format!("{ordered} {} {spacing_in_micros}", turns.window.unwrap_or(0))
}

fn text((ms, sequence): EntryId) -> String {
    format!("{ms}-{sequence}")
}
