//! Between Brimful's content and AMQP's properties.

use std::collections::BTreeMap;

use brimful_broker::{Address, Content, FieldPath};
use compact_str::CompactString;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, ShortString, is_sendable_short_string};

use crate::delays;
use crate::record::{self, DEATH_HEADER, RECORD_HEADER, Record};
use crate::stored::Stored;
use crate::values::text;

pub(crate) const KEY_HEADER: &str = "brimful-key";
/// Where Spring AMQP names a payload's class.
const SPRING_TYPE_HEADER: &str = "__TypeId__";
const DEFAULT_TYPE_HEADER: &str = "type";
pub(crate) const PERSISTENT: u8 = 2;

/// Whether RabbitMQ itself writes this header or acts on it. `CC` and `BCC` would send copies to other queues.
pub(crate) fn is_rabbitmq_s(name: &str) -> bool {
    matches!(name, "CC" | "BCC" | "x-death" | "x-delivery-count" | "x-acquired-count")
        || name.starts_with("x-first-death-")
        || name.starts_with("x-last-death-")
        || name.starts_with(delays::HEADER_PREFIX)
}

fn is_reserved(name: &str) -> bool {
    is_rabbitmq_s(name) || [KEY_HEADER, RECORD_HEADER, DEATH_HEADER].contains(&name)
}

/// It has the form of a random UUID, which is what others' consumers tend to expect.
pub(crate) fn new_id() -> ShortString {
    let [a, b, c, d] = [(); 4].map(|()| fastrand::u32(..));
    let (version, variant) = (b & 0x0fff | 0x4000, c >> 16 & 0x3fff | 0x8000);
    format!("{a:08x}-{:04x}-{version:04x}-{variant:04x}-{:04x}{d:08x}", b >> 16, c & 0xffff).into()
}

pub(crate) fn encode(address: &Address, content: &Content, id: ShortString) -> BasicProperties {
    let mut properties = BasicProperties::default().with_message_id(id).with_delivery_mode(PERSISTENT);
    let (mut table, mut record) = (BTreeMap::new(), Record::default());
    let mut put = |name: &str, value: &str| {
        let fits = is_sendable_short_string(name) && !table.contains_key(name);
        fits && table.insert(ShortString::from(name), AMQPValue::LongString(value.into())).is_none()
    };
    let mut type_header = None;
    if let Some(message_type) = content.message_type.as_deref() {
        match is_sendable_short_string(message_type) {
            true => properties = properties.with_type(message_type.into()),
            false => record.message_type = Some(message_type.to_owned()),
        }
        type_header = own_type_header(address).filter(|name| !is_reserved(name) && put(name, message_type));
    }
    let is_plain = |name: &str| !is_reserved(name) && Some(name) != type_header;
    let listed = content.headers.iter().map(|(name, value)| {
        let is_in_table = is_plain(name) && put(name, value);
        (name.clone(), (!is_in_table).then(|| value.clone()))
    });
    let listed: Vec<_> = listed.collect();
    if !listed.is_sorted() || listed.iter().any(|(_, value)| value.is_some()) {
        record.headers = listed;
    }
    if let Some(key) = &content.key {
        put(KEY_HEADER, key);
    }
    if record != Record::default() {
        put(RECORD_HEADER, &record::write(&record));
    }
    // Spring's converters read a body as JSON only if this says so.
    if matches!(content.body.trim_ascii_start().first(), Some(b'{' | b'['))
        && serde_json::from_slice::<serde::de::IgnoredAny>(&content.body).is_ok()
    {
        properties = properties.with_content_type("application/json".into());
    }
    if table.is_empty() { properties } else { properties.with_headers(table.into()) }
}

/// The header that the queue's settings name for the type, which then comes before AMQP's property.
fn own_type_header(address: &Address) -> Option<&str> {
    Some(&*address.type_header).filter(|name| *name != DEFAULT_TYPE_HEADER)
}

pub(crate) fn decode(address: &Address, stored: &Stored) -> Content {
    let (properties, record) = (&stored.properties, stored.record.as_ref().ok());
    let property = properties.kind().as_ref().map(ShortString::as_str).filter(|name| !name.is_empty());
    let own_type = record.and_then(|record| record.message_type.as_deref()).or(property);
    let mut headers: Vec<(String, String)> = match record.filter(|record| !record.headers.is_empty()) {
        Some(record) => {
            let value_of = |name, value: &Option<String>| value.clone().or_else(|| stored.header(name).map(text));
            record.headers.iter().filter_map(|(name, value)| Some((name.clone(), value_of(name, value)?))).collect()
        }
        None => {
            let table = properties.headers().iter().flatten().filter(|(name, _)| !is_reserved(name.as_str()));
            let is_type = |name: &str, value: &str| own_type_header(address) == Some(name) && own_type == Some(value);
            let headers = table.map(|(name, value)| (name.to_string(), text(value)));
            headers.filter(|(name, value)| !is_type(name, value)).collect()
        }
    };
    let in_header = |name| stored.header(name).map(text).filter(|value| !value.is_empty()).map(CompactString::from);
    let by_spring = || {
        let has_defaults = own_type_header(address).is_none() && address.type_field == FieldPath::new("type");
        has_defaults.then(|| in_header(DEFAULT_TYPE_HEADER).or_else(|| in_header(SPRING_TYPE_HEADER)))?
    };
    let message_type = (own_type_header(address).and_then(in_header))
        .or_else(|| own_type.map(Into::into))
        .or_else(|| stored.header(SPRING_TYPE_HEADER).and_then(|_| by_spring()))
        .or_else(|| address.read_type(&headers, &stored.body));
    let route = stored.route();
    let described = [
        ("amqp-exchange", route.map(|(exchange, _)| exchange)),
        ("amqp-routing-key", route.map(|(_, routing_key)| routing_key)),
        ("amqp-correlation-id", properties.correlation_id().as_ref().map(ShortString::as_str)),
        ("amqp-reply-to", properties.reply_to().as_ref().map(ShortString::as_str)),
        ("amqp-content-encoding", properties.content_encoding().as_ref().map(ShortString::as_str)),
    ];
    headers.extend(described.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))));
    Content { message_type, key: stored.key(), headers, body: stored.body.clone() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn name() -> impl Strategy<Value = String> {
        let special = [
            "CC",
            "brimful-delay-25ms",
            "x-death",
            RECORD_HEADER,
            KEY_HEADER,
            DEATH_HEADER,
            "type",
            "kind",
            SPRING_TYPE_HEADER,
        ];
        prop_oneof![
            prop::sample::select(special.to_vec()).prop_map(String::from),
            "[ab\\x00]{1,2}",
            Just("n".repeat(256))
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn content_survives_publishing_and_a_retry(
            message_type in name(),
            key in prop::option::of(name()),
            headers in prop::collection::vec((name(), name()), 0..5),
            type_header in prop::sample::select(vec!["type", "kind"]),
        ) {
            let mut address = Address::new("orders");
            address.type_header = type_header.into();
            let (message_type, key) = (Some(message_type.into()), key.map(Into::into));
            let content = Content { message_type, key, headers, body: "{}".into() };
            let arrive = |properties| {
                let mut delivery = lapin::message::Delivery::mock(1, "".into(), "orders".into(), false, b"{}".to_vec());
                delivery.properties = properties;
                Stored::new(delivery)
            };
            let first = arrive(encode(&address, &content, new_id()));
            let second = arrive(first.copy(3));
            prop_assert_eq!((decode(&address, &first), decode(&address, &second)), (content.clone(), content));
            prop_assert_eq!((second.id(), second.attempts_of_earlier_copies()), (first.id(), 3));
        }
    }
}
