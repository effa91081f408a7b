//! Converts between Kafka's records and our messages.

use std::panic::{AssertUnwindSafe, catch_unwind};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use brimful_broker::{Address, Content, FieldPath};
use bytes::Bytes;
use compact_str::{CompactString, ToCompactString};
use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Headers};
use smallvec::SmallVec;

/// Headers with this prefix are ours, and no handler sees them.
const OURS: &str = "brimful.";
/// The oldest format whose code can read our other headers on the record.
pub(crate) const FORMAT: &str = "brimful.format";
pub(crate) const FORMAT_VERSION: u32 = 1;
/// On a dead letter and on a redriven record: the message's first id, and the topic and the group that it is for.
pub(crate) const ID: &str = "brimful.id";
pub(crate) const TOPIC: &str = "brimful.topic";
pub(crate) const GROUP: &str = "brimful.group";
/// Followed by a name in base64: a user's header that has our prefix, or a NUL, at which the client would cut it off.
const ESCAPED: &str = "brimful.header.";
const SPRING_TYPE: &str = "__TypeId__";
/// Tells a handler that the record has no value, which an empty body alone would not.
const TOMBSTONE: &str = "kafka-tombstone";

/// Most keys and headers are short, and allocating each would be much of the cost of reading a record.
type Short = SmallVec<[u8; 24]>;
type Header = (CompactString, Option<Short>);

/// A record, byte for byte.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub key: Option<Short>,
    pub value: Option<Bytes>,
    pub headers: SmallVec<[Header; 1]>,
}

impl Record {
    pub fn read(message: &BorrowedMessage<'_>) -> Self {
        let mut headers = SmallVec::new();
        if let Some(all) = message.headers() {
            for index in 0..all.count() {
                // The client panics on a name that is not UTF-8, which Kafka's protocol does not allow.
                let header = catch_unwind(AssertUnwindSafe(|| all.try_get(index))).ok().flatten();
                if let Some(header) = header {
                    headers.push((header.key.into(), header.value.map(Short::from_slice)));
                }
            }
        }
        Self {
            key: message.key().map(Short::from_slice),
            value: message.payload().map(Bytes::copy_from_slice),
            headers,
        }
    }

    pub fn from_content(content: Content, address: &Address) -> Self {
        let Content { message_type, key, headers, body } = content;
        let escape = |name: String| match name.starts_with(OURS) || name.contains('\0') {
            true => format!("{ESCAPED}{}", URL_SAFE_NO_PAD.encode(name)),
            false => name,
        };
        // The type comes last, since of several headers with one name the last counts.
        let type_header = message_type.map(|name| (address.type_header.to_string(), name.into()));
        let headers = headers.into_iter().map(|(name, value)| (escape(name), value)).chain(type_header);
        let headers = headers.map(|(name, value)| (name.into(), Some(value.into_bytes().into()))).collect();
        Self { key: key.map(|key| key.as_bytes().into()), value: Some(body), headers }
    }

    pub fn content(&self, address: &Address) -> Content {
        let is_type = |(name, value): &Header| {
            **name == *address.type_header && value.as_ref().is_some_and(|value| !value.is_empty())
        };
        let (type_at, mut content) = (self.headers.iter().rposition(is_type), Content::default());
        for (index, (name, value)) in self.headers.iter().enumerate() {
            let value = text(value.as_deref().unwrap_or_default());
            if type_at == Some(index) {
                content.message_type = Some(value);
            } else if let Some(name) = users_name(name) {
                content.headers.push((name, value.into()));
            }
        }
        content.key = self.key_text();
        match &self.value {
            Some(value) => content.body = value.clone(),
            None => content.headers.push((TOMBSTONE.to_owned(), "true".to_owned())),
        }
        if content.message_type.is_none() {
            // Spring's bodies often have a field `type` that means something else.
            let has_defaults = || &*address.type_header == "type" && address.type_field == FieldPath::new("type");
            let springs = self.header(SPRING_TYPE).filter(|name| !name.is_empty() && has_defaults());
            content.message_type =
                springs.map(Into::into).or_else(|| address.read_type(&content.headers, &content.body));
        }
        content
    }

    pub fn key_text(&self) -> Option<CompactString> {
        self.key.as_deref().filter(|key| !key.is_empty()).map(text)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().rfind(|(candidate, _)| candidate == name)?;
        str::from_utf8(value.as_deref()?).ok()
    }

    pub fn is_newer_format(&self) -> bool {
        self.header(FORMAT).and_then(|version| version.parse::<u32>().ok()).is_some_and(|it| it > FORMAT_VERSION)
    }

    /// Whether it is a dead letter of this topic, or was redriven to it. A copy on another topic is an ordinary record.
    pub fn is_marked_for(&self, topic: &str) -> bool {
        self.header(TOPIC) == Some(topic)
    }

    /// Replaces our headers with ones that tie it to the address and to this id.
    pub fn mark_for(&mut self, address: &Address, id: &str) {
        self.headers.retain(|(name, _)| users_name(name).is_some());
        self.add(FORMAT, FORMAT_VERSION);
        self.add(ID, id);
        self.add(TOPIC, &address.queue);
        self.add(GROUP, &address.group);
    }

    pub fn add(&mut self, name: &str, value: impl ToString) {
        self.headers.push((name.into(), Some(value.to_string().into_bytes().into())));
    }

    pub fn size(&self) -> usize {
        let length = |bytes: &Option<Short>| bytes.as_ref().map_or(0, Short::len);
        let headers = self.headers.iter().map(|(name, value)| size_of::<Header>() + name.len() + length(value));
        length(&self.key) + self.value.as_ref().map_or(0, Bytes::len) + headers.sum::<usize>()
    }
}

/// The name under which a handler sees a header. `None` for one of ours.
fn users_name(name: &str) -> Option<String> {
    match name.strip_prefix(ESCAPED) {
        Some(escaped) => String::from_utf8(URL_SAFE_NO_PAD.decode(escaped).ok()?).ok(),
        None => (!name.starts_with(OURS)).then(|| name.to_owned()),
    }
}

fn text(bytes: &[u8]) -> CompactString {
    CompactString::from_utf8(bytes).unwrap_or_else(|_| format!("base64:{}", STANDARD.encode(bytes)).into())
}

/// The id of the record at this place, such as `orders:0:15`.
pub(crate) fn id_at(topic: &str, partition: i32, offset: i64) -> CompactString {
    let mut id = CompactString::new(topic);
    for number in [partition.into(), offset] {
        id.push(':');
        id.push_str(&number.to_compact_string());
    }
    id
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_publisher_cannot_forge_our_headers() {
        let address = Address::new("orders");
        let headers = [(TOPIC, "orders"), (GROUP, "other")].map(|(name, value)| (name.to_owned(), value.to_owned()));
        let content = Content { headers: headers.to_vec(), ..Content::default() };
        let mut record = Record::from_content(content.clone(), &address);
        assert!(!record.is_marked_for("orders"));
        record.mark_for(&address, "id");
        assert_eq!((record.header(GROUP), record.content(&address)), (Some("brimful"), content));
    }

    #[test]
    fn the_type_is_the_header_then_springs_then_the_field() {
        let mut record = Record { value: Some(r#"{"type":"Field","kind":"Chosen"}"#.into()), ..Record::default() };
        let type_of = |record: &Record| record.content(&Address::new("orders")).message_type.unwrap();
        assert_eq!(type_of(&record), "Field");
        record.add(SPRING_TYPE, "shop.Paid");
        assert_eq!(type_of(&record), "shop.Paid");
        let mut by_field = Address::new("orders");
        by_field.type_field = FieldPath::new("kind");
        assert_eq!(record.content(&by_field).message_type.unwrap(), "Chosen");
        record.add("type", "First");
        record.add("type", "Last");
        assert_eq!(type_of(&record), "Last");
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn any_headers_come_back_as_they_were_published(
            headers in proptest::collection::vec(("(brimful\\.|header\\.|[a\0한=]){0,4}", "[a\0한]{0,30}"), 0..4),
            body: Vec<u8>,
        ) {
            let content = Content { message_type: Some("T".into()), key: None, headers, body: body.into() };
            let address = Address::new("orders");
            assert_eq!(Record::from_content(content.clone(), &address).content(&address), content);
        }

        #[test]
        fn a_handler_gets_no_more_headers_than_any_record_has(
            headers in proptest::collection::vec(("(brimful\\.|header\\.|format|type|__TypeId__|[aA_=한]){0,3}", proptest::arbitrary::any::<Option<Vec<u8>>>()), 0..4),
            key: Option<Vec<u8>>,
            value: Vec<u8>,
        ) {
            let headers = headers.into_iter().map(|(name, value)| (name.into(), value.map(Into::into))).collect();
            let record = Record { key: key.map(Into::into), value: Some(value.clone().into()), headers };
            let content = record.content(&Address::new("orders"));
            assert!(content.headers.len() <= record.headers.len() && content.body == value);
        }
    }
}
