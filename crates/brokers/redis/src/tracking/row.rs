//! Reads what `scripts/tracking/describe.lua` says of one message.

use std::time::{Duration, SystemTime};

use brimful_broker::{HeldBy, MessageInfo, MessageState, Result, WaitsFor};
use redis::Value;

use super::finished::{self, position_of};
use crate::codec;
use crate::errors::unexpected_reply;
use crate::inspect::dead_letter;
use crate::queue::Queue;
use crate::values::{into_bytes, parse};

/// The member, the state, the message, its attempts, when it is due or finished, three values for what it waits for,
/// its last error or its dead letter's details, and its progress.
type Row = (String, String, Value, u32, Option<u64>, String, String, String, Option<String>, Value);

pub(super) fn read_if_any(queue: &Queue, row: Value) -> Result<Option<MessageInfo>> {
    (row != Value::Nil).then(|| read(queue, row)).transpose()
}

pub(super) fn read(queue: &Queue, row: Value) -> Result<MessageInfo> {
    describe(queue, parse(row)?).ok_or_else(|| unexpected_reply("a lookup"))
}

fn describe(queue: &Queue, row: Row) -> Option<MessageInfo> {
    let (member, state, stored, attempts, time, waits_for, detail, held_by, last_error, progress) = row;
    let id_of = |member: &str| format!("{}{member}", queue.id_prefix);
    let mut message = match &*state {
        "dead" => dead_letter(queue, &member, last_error.as_deref()?, stored)?.into(),
        "finished" => finished::unpack(id_of(&member), into_bytes(stored).into())?,
        _ => {
            let content = match stored {
                Value::BulkString(record) => codec::read_record(queue.kind, record).0,
                // The entry's own id plays no part in its content.
                fields => codec::delivery(queue, Value::BulkString(b"0".into()), 0, fields)?.content,
            };
            let mut message = MessageInfo::new(id_of(&member), content, state.parse().ok()?);
            message.attempts = attempts;
            message
        }
    };
    let at = |ms| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(ms));
    message.published_at = position_of(&member).and_then(|(ms, _)| at(ms));
    match message.state {
        MessageState::Delayed => message.due_at = time.and_then(at),
        MessageState::Done | MessageState::Cancelled => message.finished_at = time.and_then(at),
        _ => {}
    }
    let detail = Some(detail).filter(|detail| !detail.is_empty());
    message.waits_for = match &*waits_for {
        "key" => Some(WaitsFor::Key { behind: detail.as_deref().map(id_of) }),
        "hold" if held_by == HeldBy::Limit.as_str() => Some(WaitsFor::Hold { route: detail, by: HeldBy::Limit }),
        "hold" => Some(WaitsFor::Hold { route: detail, by: HeldBy::Breaker }),
        "slot" => Some(WaitsFor::Slot),
        "consumer" => Some(WaitsFor::Consumer),
        _ => None,
    };
    message.last_error = message.last_error.or(last_error);
    message.progress = message.progress.or_else(|| (progress != Value::Nil).then(|| into_bytes(progress).into()));
    Some(message)
}
