//! Depths, dead letters and groups.

use std::sync::Weak;
use std::time::{Duration, SystemTime};

use brimful_broker::shared::polling::poll_until;
use brimful_broker::{
    Address, Content, DeadLetter, DeadLetterPage, Error, Held, HeldBy, Inspector, Result, Selection, Stats, async_trait,
};
use bytes::Bytes;
use redis::{FromRedisValue, Value};

use crate::backend::Redis;
use crate::codec;
use crate::connection::Request;
use crate::errors::unexpected_reply;
use crate::queue::Queue;
use crate::scripts::{self, Call};
use crate::settle::DeadLetterDetails;
use crate::url::Kind;
use crate::values::{into_bytes, parse};

/// The least pause between checks in `wait_idle`.
const IDLE_POLL: Duration = Duration::from_millis(10);
/// This is well within Lua's limit for `unpack`.
const IDS_PER_CALL: usize = 1000;

/// The reply of `scripts/stats.lua`.
type Depths = (i64, u64, u64, u64, u64, i64, u64, String, u64, Vec<Value>, bool);

impl Redis {
    pub(crate) async fn run<T: FromRedisValue>(&self, queue: &Queue, call: &Call) -> Result<T> {
        parse(self.connection(queue.key()).send(queue.key(), Request::Script(call)).await?)
    }

    /// `how` is `exact`, or `idle` if it only matters whether anything is unread.
    async fn depths(&self, queue: &Queue, how: &str) -> Result<Stats> {
        let (unread, due, delayed, in_flight, dead, age, lost, holder, blocked, held, disagree_on_order): Depths =
            self.run(queue, queue.call_with_subqueues(&scripts::STATS).arg(how)).await?;
        let mut stats = Stats::default();
        stats.ready = u64::try_from(unread).ok().map(|unread| unread + due);
        stats.blocked = Some(blocked);
        for one in held {
            let (label, by, count): (String, String, u64) = parse(one)?;
            let by = if by == HeldBy::Limit.as_str() { HeldBy::Limit } else { HeldBy::Breaker };
            stats.held.extend((count > 0).then(|| Held::new(Some(label).filter(|label| !label.is_empty()), by, count)));
        }
        stats.held.sort();
        stats.disagree_on_order = disagree_on_order;
        stats.delayed = Some(delayed);
        stats.in_flight = Some(in_flight);
        stats.dead = Some(dead);
        stats.oldest_age = u64::try_from(age).ok().map(Duration::from_millis);
        stats.trim_held_by = Some(holder).filter(|holder| !holder.is_empty());
        stats.lost_to_trimming = (queue.kind == Kind::Stream).then_some(lost);
        Ok(stats)
    }

    async fn is_idle(&self, queue: &Queue) -> Result<bool> {
        let stats = self.depths(queue, "idle").await?;
        if !queue.is_broadcast {
            return Ok([stats.ready, stats.delayed, stats.in_flight] == [Some(0); 3]);
        }
        let readers: Vec<_> = self.broadcasts.lock().iter().filter_map(Weak::upgrade).collect();
        for reader in readers.iter().filter(|reader| reader.queue.key() == queue.key()) {
            if !reader.is_idle().await? {
                return Ok(false);
            }
        }
        Ok(stats.delayed == Some(0))
    }

    /// `how` is `page`, or `reasons` to leave the bodies out.
    async fn dead_page(
        &self,
        address: &Address,
        how: &str,
        limit: usize,
        after: Option<&str>,
    ) -> Result<DeadLetterPage> {
        let after = after.map_or(Ok(0), str::parse::<u64>);
        let after = after.map_err(|_| Error::settings("`after` must be the `next` of an earlier page"))?;
        let queue = self.queue(address);
        let (found, has_more): (Vec<Value>, bool) =
            self.run(&queue, queue.call_with_tracking(&scripts::DEAD).arg(how).arg(after).arg(limit)).await?;
        let mut page = DeadLetterPage::default();
        for one in found {
            let (number, member, details, record): (String, String, String, Value) = parse(one)?;
            page.messages.push(
                dead_letter(&queue, &member, &details, record)
                    .ok_or_else(|| unexpected_reply("a page of dead letters"))?,
            );
            page.next = has_more.then_some(number);
        }
        Ok(page)
    }

    async fn remove_dead(&self, address: &Address, which: Selection, action: &str) -> Result<u64> {
        let (queue, mut count) = (self.queue(address), 0);
        let call = |how: &str| {
            let mut call = queue.call_with_tracking(&scripts::DEAD);
            call.arg(action).arg(how);
            call
        };
        if let Selection::Ids(ids) = &which {
            for members in ids.iter().filter_map(|id| queue.member(id)).collect::<Vec<_>>().chunks(IDS_PER_CALL) {
                count += self.run::<u64>(&queue, call("only").arg(members)).await?;
            }
            return Ok(count);
        }
        if which != Selection::All {
            return Err(Error::settings(format!("Redis cannot select {which:?}; select all, or by id")));
        }
        // Stop at the newest dead letter as of now. Otherwise messages that fail again could keep this going for ever.
        let last: String = self.run(&queue, queue.call_with_tracking(&scripts::DEAD).arg("last")).await?;
        while let more @ 1.. = self.run::<u64>(&queue, call("up-to").arg(&last)).await? {
            count += more;
        }
        Ok(count)
    }
}

pub(crate) fn dead_letter(queue: &Queue, member: &str, details: &str, record: Value) -> Option<DeadLetter> {
    let (died_at, reason) = details.split_once(' ')?;
    let DeadLetterDetails::<String> { reason, attempts, r#type } = serde_json::from_str(reason).ok()?;
    let content =
        Content { message_type: r#type.map(Into::into), ..codec::read_record(queue.kind, into_bytes(record)).0 };
    let died_at = SystemTime::UNIX_EPOCH + Duration::from_millis(died_at.parse().ok()?);
    Some(content.into_dead_letter(format!("{}{member}", queue.id_prefix), reason, attempts, died_at))
}

#[async_trait]
impl Inspector for Redis {
    async fn stats(&self, address: &Address) -> Result<Stats> {
        let queue = self.queue(address);
        if queue.is_broadcast { Ok(Stats::default()) } else { self.depths(&queue, "exact").await }
    }

    async fn wait_idle(&self, address: &Address) -> Result<()> {
        let queue = self.queue(address);
        poll_until(IDLE_POLL, || self.is_idle(&queue)).await
    }

    async fn dead_letters(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        self.dead_page(address, "page", limit, after).await
    }

    async fn dead_reasons(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        self.dead_page(address, "reasons", limit, after).await
    }

    async fn redrive(&self, address: &Address, which: Selection) -> Result<u64> {
        let count = self.remove_dead(address, which, "redrive").await;
        self.expect_message(address, Duration::ZERO);
        count
    }

    async fn redrive_with_body(&self, address: &Address, id: &str, body: Bytes) -> Result<bool> {
        let queue = self.queue(address);
        let Some(member) = queue.member(id) else { return Ok(false) };
        let mut call = queue.call_with_tracking(&scripts::DEAD);
        let was_dead = self.run(&queue, call.arg("correct").arg(member).arg(&*body)).await;
        self.expect_message(address, Duration::ZERO);
        was_dead
    }

    async fn delete_dead_letters(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, which, "delete").await
    }

    async fn groups(&self, address: &Address) -> Result<Vec<String>> {
        self.refuse_bullmq(&address.queue).await?;
        let queue = self.queue(address);
        let mut names: Vec<String> = self.run(&queue, queue.call_with_subqueues(&scripts::GROUP).arg("list")).await?;
        names.sort();
        Ok(names)
    }

    async fn remove_group(&self, address: &Address) -> Result<bool> {
        let queue = self.queue(address);
        self.run(&queue, queue.call_with_subqueues(&scripts::GROUP).arg("remove")).await
    }
}
