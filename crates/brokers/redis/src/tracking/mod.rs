//! Finds a stream's messages and acts on them. The scripts in `scripts/tracking` describe their arguments.

mod consuming;
mod finished;
mod groups;
mod publish;
mod row;

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use brimful_broker::tracking::{Acted, Published, Purged, Scanned, Scope, Tracker, bad_cursor};
use brimful_broker::{Address, Content, MessageInfo, MessageState, Outgoing, Result, async_trait};
use bytes::Bytes;
use redis::Value;

use self::finished::{Finished, pack_for_call};
use crate::backend::{Redis, wait_for_script};
use crate::bullmq;
use crate::codec::parse_entry_id;
use crate::queue::Queue;
use crate::scripts::{self, Call, Script};
use crate::values::{into_bytes, parse};

/// A delayed message's member is a time in microseconds, and so has more digits than a millisecond has microseconds.
const LOWEST_NUMBER: u64 = 1000;

/// Starts a call with the arguments that `scripts/tracking/find.lua` reads.
fn find_call(queue: &Queue, script: &'static Script) -> Call {
    let mut call = queue.call_with_subqueues(script);
    call.arg(&queue.id_prefix).arg(&*queue.body_field);
    call
}

/// The id's member, if it is written as Brimful writes one. Redis would accept other spellings of an entry's id.
fn member_of<'a>(queue: &Queue, id: &'a str) -> Option<&'a str> {
    let member = queue.member(id)?;
    let (first, sequence) = parse_entry_id(member)?;
    let is_number = first >= LOWEST_NUMBER && member == first.to_string();
    (is_number || member == format!("{first}-{sequence}")).then_some(member)
}

fn cursor_from(bytes: Value) -> String {
    URL_SAFE_NO_PAD.encode(into_bytes(bytes))
}

/// It is empty for a first call.
fn read_cursor(after: Option<&str>) -> Result<Vec<u8>> {
    let read = |text| URL_SAFE_NO_PAD.decode(text).ok().filter(|bytes| !bytes.is_empty()).ok_or_else(bad_cursor);
    after.map_or(Ok(Vec::new()), read)
}

impl Redis {
    /// Runs `cancel` or `run-now`.
    async fn act(&self, queue: &Queue, action: &str, id: &str, kept: &[u8]) -> Result<Acted> {
        let Some(member) = member_of(queue, id) else { return Ok(Acted::NotFound) };
        let (is_applied, found): (bool, Value) =
            self.run(queue, find_call(queue, &scripts::ACT).arg(action).arg(member).arg(kept)).await?;
        self.expect_message(&queue.address, Duration::ZERO);
        Ok(match row::read_if_any(queue, found)? {
            Some(message) if is_applied => Acted::Applied(message),
            Some(message) => Acted::Finished(message.state),
            None => Acted::NotFound,
        })
    }
}

#[async_trait]
impl Tracker for Redis {
    async fn message(&self, address: &Address, id: &str) -> Result<Option<MessageInfo>> {
        let queue = self.queue(address);
        let Some(member) = member_of(&queue, id) else { return Ok(None) };
        row::read_if_any(&queue, self.run(&queue, find_call(&queue, &scripts::ACT).arg("show").arg(member)).await?)
    }

    async fn scan(&self, address: &Address, scope: Scope<'_>, limit: usize, after: Option<&str>) -> Result<Scanned> {
        let queue = self.queue(address);
        let mut call = find_call(&queue, &scripts::SCAN);
        call.arg(scope.state.map_or("", MessageState::as_str)).arg(scope.key.is_some());
        call.arg(scope.key.unwrap_or_default()).arg(limit.max(1)).arg(&*read_cursor(after)?);
        let reply: Value = self.run(&queue, &call).await?;
        if reply == Value::Nil {
            return Err(bad_cursor());
        }
        let (found, next): (Vec<Value>, Value) = parse(reply)?;
        let read = |one| {
            let (cursor, found) = parse(one)?;
            Ok((cursor_from(cursor), row::read(&queue, found)?))
        };
        let messages = found.into_iter().map(read).collect::<Result<_>>()?;
        Ok(Scanned { messages, next: (next != Value::Nil).then(|| cursor_from(next)) })
    }

    async fn cancel(&self, address: &Address, id: &str) -> Result<Acted> {
        let (queue, mut kept) = (self.queue(address), Vec::new());
        // Only this side can pack a message. The script checks again that it is unfinished.
        if !address.keep_finished.is_zero() {
            let Some(found) = self.message(address, id).await? else { return Ok(Acted::NotFound) };
            if found.state.is_finished() {
                return Ok(Acted::Finished(found.state));
            }
            let (message_type, key) = (found.message_type.map(Into::into), found.key.map(Into::into));
            let content = &Content { message_type, key, headers: found.headers, body: found.body };
            let member = queue.member(id).unwrap_or(id);
            let message = Finished { member, entry: None, content, attempts: found.attempts, output: None };
            kept = pack_for_call(address.keep_finished, vec![message], None);
        }
        self.act(&queue, "cancel", id, &kept).await
    }

    async fn run_now(&self, address: &Address, id: &str) -> Result<Acted> {
        self.act(&self.queue(address), "run-now", id, &[]).await
    }

    async fn set_progress(&self, address: &Address, id: &str, progress: Bytes) -> Result<bool> {
        let queue = self.queue(address);
        let Some(member) = member_of(&queue, id) else { return Ok(false) };
        self.run(&queue, find_call(&queue, &scripts::ACT).arg("progress").arg(member).arg(&*progress)).await
    }

    async fn delete_waiting(&self, address: &Address, ids: &[String]) -> Result<u64> {
        let queue = self.queue(address);
        let mut members: Vec<_> = ids.iter().filter_map(|id| member_of(&queue, id)).collect();
        members.sort_unstable();
        members.dedup();
        let (mut left, mut deleted) = (&members[..], 0);
        while !left.is_empty() {
            let (seen, count): (usize, u64) =
                self.run(&queue, find_call(&queue, &scripts::ACT).arg("delete").arg(left)).await?;
            (left, deleted) = (&left[seen.clamp(1, left.len())..], deleted + count);
        }
        self.expect_message(address, Duration::ZERO);
        Ok(deleted)
    }

    async fn purge(&self, address: &Address, after: Option<&str>) -> Result<Purged> {
        let (queue, after) = (self.queue(address), read_cursor(after)?);
        let (count, next): (u64, Value) = self.run(&queue, find_call(&queue, &scripts::PURGE).arg(&*after)).await?;
        self.expect_message(address, Duration::ZERO);
        Ok(Purged { count, next: (next != Value::Nil).then(|| cursor_from(next)) })
    }

    async fn remove_expired(&self, address: &Address) -> Result<bool> {
        let queue = self.queue(address);
        let add_arguments = |call: &mut Call| _ = call.arg(&queue.id_prefix).arg(&*queue.body_field);
        parse(self.run_with_groups(&queue, &scripts::TIDY, add_arguments).await?)
    }

    async fn publish_unique(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<Published>> {
        if let Err(error) = bullmq::check_name(&address.queue) {
            return vec![Err(error); messages.len()];
        }
        let results = self.publish_tracked(&self.queue(address), &messages, true).await;
        if let Some(wait) = wait_for_script(&messages) {
            self.expect_message(address, wait);
        }
        results
    }
}
