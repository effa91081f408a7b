//! Encodes and decodes messages: as a stream's entries, whoever wrote them, and as records in the side keys.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use brimful_broker::{Address, Content, Delivery, Error, ErrorKind, Reason, Receipt, Result};
use bytes::Bytes;
use compact_str::{CompactString, format_compact};
use redis::Value;
use serde::{Deserialize, Serialize};

use crate::queue::Queue;
use crate::url::Kind;

const KEY_FIELD: &str = "key";
/// Holds the id of a delayed message, which got its id before its entry existed.
const ID_FIELD: &str = "brimful-id";
/// The magic number and version that start Java's serialization format.
const JAVA_SERIALIZED: &[u8] = b"\xAC\xED\x00\x05";
const JAVA_DEFECT: &str = "it was written with Java's own serialization, the default of Spring's RedisTemplate; \
    have the producer use StringRedisTemplate, or string and JSON serializers";

/// The position in the receipt of a message that is leased from the side keys. Any other receipt holds the two parts of
/// an entry's id. No stream in use has this first part, since it would leave no room for later entries.
pub(crate) const IN_SIDE_KEYS: u64 = u64::MAX;

/// The two parts of an entry's id.
pub(crate) type EntryId = (u64, u64);

/// The stream's entry that a delivery came from, if it is still pending there.
pub(crate) fn entry_of(receipt: Receipt) -> Option<EntryId> {
    (receipt.position != IN_SIDE_KEYS).then_some((receipt.position, receipt.lease_id))
}

/// The same as text.
pub(crate) fn entry_id(receipt: Receipt) -> Option<CompactString> {
    entry_of(receipt).map(|(ms, sequence)| format_compact!("{ms}-{sequence}"))
}

/// The batch in which a list's value was first leased. A batch's number is the lease id, and other lease ids fit in
/// 32 bits.
pub(crate) fn batch(receipt: Receipt) -> Option<u64> {
    (receipt.position == IN_SIDE_KEYS && receipt.lease_id > u32::MAX.into()).then_some(receipt.lease_id)
}

pub(crate) fn parse_entry_id(id: &str) -> Option<EntryId> {
    let (ms, sequence) = id.split_once('-').unwrap_or((id, "0"));
    ms.parse().ok().zip(sequence.parse().ok())
}

/// Like [`read_entry`], from values that the driver has parsed.
pub(crate) fn delivery(queue: &Queue, id: Value, attempt: u32, fields: Value) -> Option<Delivery> {
    let Value::Array(fields) = &fields else { return None };
    read_entry(queue, bytes(&id), attempt, &fields.iter().map(bytes).collect::<Fields<'_>>())
}

/// An entry's fields as `[name, value, …]`. Up to eight fields need no allocation.
pub(crate) type Fields<'a> = smallvec::SmallVec<[&'a [u8]; 16]>;

pub(crate) fn read_entry(queue: &Queue, id: &[u8], attempt: u32, fields: &[&[u8]]) -> Option<Delivery> {
    let id = str::from_utf8(id).ok()?;
    let (position, lease_id) = parse_entry_id(id)?;
    let mut id = CompactString::from(&queue.id_prefix) + id;
    let (body_field, type_header, pairs) = (&queue.body_field, &queue.address.type_header, fields.as_chunks().0);
    let body = pairs.iter().position(|[name, _]| *name == body_field.as_bytes());
    let bytes = body.map_or_else(|| json_object(pairs).into(), |index| Bytes::copy_from_slice(pairs[index][1]));
    let (mut content, mut is_java) = (Content { body: bytes, ..Content::default() }, false);
    for (_, &[name, value]) in pairs.iter().enumerate().filter(|(index, _)| Some(*index) != body) {
        is_java |= name.starts_with(JAVA_SERIALIZED);
        if name == type_header.as_bytes() && content.message_type.is_none() {
            content.message_type = read_type(value);
        } else if name == KEY_FIELD.as_bytes() && content.key.is_none() {
            content.key = Some(text(value)).filter(|key| !key.is_empty());
        } else if name == ID_FIELD.as_bytes() && is_delayed_id(queue, value) {
            id = text(value);
        } else if body.is_some() {
            content.headers.push((text(name).into(), text(value).into()));
        }
    }
    let mut delivery = Delivery::new(id, content, attempt, Receipt { position, lease_id });
    delivery.defect = java_defect(is_java);
    Some(delivery)
}

#[inline]
fn java_defect(is_java: bool) -> Option<Reason> {
    is_java.then(|| JAVA_DEFECT.into())
}

fn is_delayed_id(queue: &Queue, id: &[u8]) -> bool {
    id.strip_prefix(queue.id_prefix.as_bytes()).is_some_and(|number| number.iter().all(u8::is_ascii_digit))
}

/// A list's value as a message, and its defect.
pub(crate) fn read_list_value(body: Bytes) -> (Content, Option<Reason>) {
    let defect = java_defect(body.starts_with(JAVA_SERIALIZED));
    (Content { body, ..Content::default() }, defect)
}

fn bytes(value: &Value) -> &[u8] {
    if let Value::BulkString(bytes) = value { bytes } else { &[] }
}

/// Bytes that are not UTF-8 become `base64:` and their encoding, so that nothing is lost.
fn text(bytes: &[u8]) -> CompactString {
    CompactString::from_utf8(bytes).unwrap_or_else(|_| format_compact!("base64:{}", BASE64.encode(bytes)))
}

/// Reads a type, without the quotes that a producer's JSON serializer puts around it.
fn read_type(bytes: &[u8]) -> Option<CompactString> {
    let unquoted = bytes.starts_with(b"\"").then(|| serde_json::from_slice(bytes).ok()).flatten();
    Some(unquoted.unwrap_or_else(|| text(bytes))).filter(|name| !name.is_empty())
}

/// Keeps the fields' order, and names that repeat.
fn json_object(pairs: &[[&[u8]; 2]]) -> Vec<u8> {
    let member = |&[name, value]: &[&[u8]; 2]| {
        let value =
            str::from_utf8(value).map_or_else(|_| serde_json::json!({ "base64": BASE64.encode(value) }), Into::into);
        format!("{}:{value}", serde_json::Value::from(text(name).as_str()))
    };
    format!("{{{}}}", pairs.iter().map(member).collect::<Vec<_>>().join(",")).into_bytes()
}

/// Refuses a message that would not come back as it was published.
pub(crate) fn check(queue: &Queue, content: &Content) -> Result<()> {
    let (Address { type_header, type_field, .. }, body_field) = (&queue.address, &queue.body_field);
    let refuse = |reason: String| Err(Error::new(ErrorKind::InvalidMessage, reason));
    if queue.kind == Kind::List {
        let loses_type = content.message_type.is_some() && content.message_type != type_field.find(&content.body);
        if loses_type || content.key.is_some() || !content.headers.is_empty() {
            return refuse(format!(
                "a Redis list carries only the body, and would drop this message's type, key or headers; \
                 put the type in the body's \"{type_field}\" field, or use a stream"
            ));
        }
        return Ok(());
    }
    let is_taken = |name: &str| {
        [&**body_field, KEY_FIELD, ID_FIELD].contains(&name)
            || (name == &**type_header && content.message_type.is_some())
    };
    match content.headers.iter().find(|(name, _)| is_taken(name)) {
        Some((name, _)) => refuse(format!("the entry's field {name:?} has another use, so rename the header")),
        None => Ok(()),
    }
}

/// An entry's names and values, in turn.
pub(crate) fn fields<'a>(queue: &'a Queue, content: &'a Content) -> impl Iterator<Item = &'a [u8]> {
    let metadata = [(&*queue.address.type_header, &content.message_type), (KEY_FIELD, &content.key)];
    let metadata = metadata.into_iter().filter_map(|(name, value)| Some([name, value.as_deref()?]));
    let headers = content.headers.iter().map(|(name, value)| [name.as_str(), value]);
    metadata.chain(headers).flatten().map(str::as_bytes).chain([queue.body_field.as_bytes(), &content.body])
}

/// The record of a stream's message is this metadata as one line of JSON, followed by the body. The record of a list's
/// message is the value alone.
#[derive(Serialize, Deserialize)]
struct Metadata<Text, Headers> {
    r#type: Option<Text>,
    key: Option<Text>,
    headers: Headers,
    /// Java serialization shows in the entry's raw field names, which the record does not keep.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_java: bool,
}

pub(crate) fn record(Delivery { content, defect, .. }: &Delivery) -> Vec<u8> {
    let metadata = Metadata {
        r#type: content.message_type.as_deref(),
        key: content.key.as_deref(),
        headers: &content.headers,
        is_java: defect.is_some(),
    };
    [serde_json::json!(metadata).to_string().as_bytes(), b"\n", &content.body].concat()
}

/// Gives the message and its defect. If the record cannot be decoded, all of it becomes the body.
pub(crate) fn read_record(kind: Kind, record: Vec<u8>) -> (Content, Option<Reason>) {
    let record = Bytes::from(record);
    let with_metadata = || {
        let end = record.iter().position(|byte| *byte == b'\n')?;
        let Metadata { r#type: message_type, key, headers, is_java } = serde_json::from_slice(&record[..end]).ok()?;
        Some((Content { message_type, key, headers, body: record.slice(end + 1..) }, java_defect(is_java)))
    };
    (kind == Kind::Stream).then(with_metadata).flatten().unwrap_or_else(|| read_list_value(record))
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn any_entry_is_delivered_and_survives_as_a_record(
            pairs in proptest::collection::vec(("body|type|key|brimful-id|.{0,3}", proptest::collection::vec(0..=255_u8, 0..6)), 0..6),
        ) {
            let fields: Vec<&[u8]> = pairs.iter().flat_map(|(name, value)| [name.as_bytes(), value]).collect();
            let delivery = read_entry(&Queue::new(Kind::Stream, 0, &Address::new("q")), b"1-2", 1, &fields).unwrap();
            match pairs.iter().find(|(name, _)| name == "body") {
                Some((_, body)) => assert_eq!(delivery.content.body, body),
                None => assert!(serde_json::from_slice::<serde_json::Value>(&delivery.content.body).unwrap().is_object()),
            }
            assert_eq!(read_record(Kind::Stream, record(&delivery)), (delivery.content, delivery.defect));
        }
    }
}
