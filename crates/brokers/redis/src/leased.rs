//! Reads the replies of `scripts/receive_list.lua` and `scripts/receive_stream.lua`.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::{Content, Delivery, Reason, Receipt, Result};
use compact_str::{CompactString, ToCompactString};
use redis::Value;

use crate::codec::{self, IN_SIDE_KEYS};
use crate::errors::unexpected_reply;
use crate::queue::Queue;
use crate::sorted::Ticket;
use crate::values::{into_bytes, parse};
use crate::view::View;

#[derive(Default)]
pub(crate) struct Leased {
    pub deliveries: Vec<Delivery>,
    /// The script stopped at its limit of messages or bytes, so more may be ready.
    pub is_full: bool,
    pub next_due_in: Option<Duration>,
    /// The script has taken over every entry whose lease had ended.
    pub has_reclaimed: bool,
    /// How many pending entries were found to be trimmed.
    pub lost: u64,
    /// The stream's groups, if the script trimmed it.
    pub groups: Vec<String>,
    pub view: View,
}

/// A message from the side keys: its member, its attempt and its record.
type Stored = (String, u32, Value);
/// A pending entry that was taken over: its id, its attempt and its fields.
type Reclaimed = (Value, u32, Value);

impl Leased {
    pub fn from_list(queue: &Queue, lease_id: u32, reply: Value) -> Result<Self> {
        let (next_due_in, is_full, stored, first_number, values): (_, _, _, u64, _) = parse(reply)?;
        let (mut leased, values) = (Self::from_records(queue, lease_id, next_due_in, is_full, stored)?, items(values));
        leased.deliveries.reserve(values.len());
        for (number, value) in (first_number..).zip(values) {
            let message = codec::read_list_value(into_bytes(value).into());
            leased.deliveries.push(in_side_keys(queue, &number.to_compact_string(), 1, first_number, message));
        }
        Ok(leased)
    }

    pub fn from_stream(queue: &Queue, lease_id: u32, reply: Value) -> Result<Self> {
        let (next_due_in, is_full, stored, reclaimed, sorted, has_reclaimed, lost, groups, view) = parse(reply)?;
        let (needs_script, labels, is_sorting, disagrees_on_order, last_entry) = parse(view)?;
        let view = View { needs_script, labels, is_sorting, disagrees_on_order, last_entry };
        let mut leased = Self::from_records(queue, lease_id, next_due_in, is_full, stored)?;
        for one in items(reclaimed) {
            let (id, attempt, fields): Reclaimed = parse(one)?;
            leased.deliveries.extend(codec::delivery(queue, id, attempt, fields));
        }
        let mut values = items(sorted).into_iter();
        while values.len() > 0 {
            let delivery = next_sorted(queue, lease_id, &mut values);
            leased.deliveries.push(delivery.ok_or_else(|| unexpected_reply("a receive"))?);
        }
        Ok(Self { has_reclaimed, lost, groups, view, ..leased })
    }

    fn from_records(queue: &Queue, lease_id: u32, next_due_in: i64, is_full: bool, stored: Value) -> Result<Self> {
        let read = |one| {
            let (member, attempt, record): Stored = parse(one)?;
            let message = codec::read_record(queue.kind, into_bytes(record));
            Ok(in_side_keys(queue, &member, attempt, lease_id.into(), message))
        };
        let deliveries = items(stored).into_iter().map(read).collect::<Result<_>>()?;
        let next_due_in = next_due_in.try_into().ok().map(Duration::from_millis);
        Ok(Self { deliveries, is_full, next_due_in, ..Self::default() })
    }
}

fn items(array: Value) -> Vec<Value> {
    array.into_sequence().unwrap_or_default()
}

fn in_side_keys(
    queue: &Queue,
    member: &str,
    attempt: u32,
    lease_id: u64,
    (content, defect): (Content, Option<Reason>),
) -> Delivery {
    let id = CompactString::from(&queue.id_prefix) + member;
    let mut delivery = Delivery::new(id, content, attempt, Receipt { position: IN_SIDE_KEYS, lease_id });
    delivery.defect = defect;
    delivery
}

/// Reads the five values that `scripts/subqueues/take.lua` gives for an item.
fn next_sorted(queue: &Queue, lease_id: u32, values: &mut impl Iterator<Item = Value>) -> Option<Delivery> {
    let (bytes, name) = (into_bytes(values.next()?), values.next()?);
    let (attempt, was_set_aside) = (parse(values.next()?).ok()?, parse(values.next()?).ok()?);
    let mut delivery = match values.next()? {
        Value::BulkString(record) => {
            let message = codec::read_record(queue.kind, record);
            in_side_keys(queue, &parse::<String>(name).ok()?, attempt, 0, message)
        }
        fields => codec::delivery(queue, name, attempt, fields)?,
    };
    let entry = codec::entry_of(delivery.receipt);
    delivery.receipt = Receipt { position: IN_SIDE_KEYS, lease_id: lease_id.into() };
    delivery.was_set_aside = was_set_aside;
    delivery.attachment = Some(Arc::new(Ticket { bytes, entry }));
    Some(delivery)
}
