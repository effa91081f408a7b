//! A message as RabbitMQ delivered it, and the copies of it that are published again.

use std::collections::BTreeMap;

use bytes::Bytes;
use compact_str::CompactString;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, ShortString};
use sha2::{Digest, Sha256};

use crate::codec::{KEY_HEADER, PERSISTENT, is_rabbitmq_s, new_id};
use crate::record::{self, DEATH_HEADER, Death, RECORD_HEADER, Record};
use crate::values::{integer, text};

type Table = BTreeMap<ShortString, AMQPValue>;

pub(crate) struct Stored {
    pub tag: u64,
    pub properties: BasicProperties,
    pub body: Bytes,
    /// An error says why no handler should see the message.
    pub record: Result<Record, String>,
    pub is_redelivered: bool,
    exchange: ShortString,
    routing_key: ShortString,
    /// For a message that came with no id. It is random, since two equal messages are not one.
    given_id: Option<ShortString>,
}

impl Stored {
    pub fn new(delivery: lapin::message::Delivery) -> Self {
        let lapin::message::Delivery { delivery_tag, exchange, routing_key, redelivered, properties, data, .. } =
            delivery;
        let header = properties.headers().as_ref().and_then(|table| table.inner().get(RECORD_HEADER));
        let record = header.map_or_else(|| Ok(Record::default()), |header| record::read(&text(header)));
        let given_id = properties.message_id().as_ref().is_none_or(ShortString::is_empty).then(new_id);
        let (tag, body, is_redelivered) = (delivery_tag, data.into(), redelivered);
        Self { tag, properties, body, record, is_redelivered, exchange, routing_key, given_id }
    }

    pub fn id(&self) -> &str {
        self.given_id.as_ref().or(self.properties.message_id().as_ref()).map_or("", ShortString::as_str)
    }

    /// The same for each delivery of the message, and perhaps for an equal message.
    pub fn fingerprint(&self) -> String {
        if self.given_id.is_none() {
            return self.id().to_owned();
        }
        let mut digest = Sha256::new_with_prefix(&self.body);
        digest.update(format!("{:?} {:?}", self.properties.kind(), self.properties.timestamp()));
        for (name, value) in self.table().filter(|(name, _)| !name.as_str().ends_with("-count")) {
            digest.update(format!("{name:?} {:?}", text(value)));
        }
        digest.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Gives a message that has no id one that the next reader will give it too.
    pub fn with_stable_id(mut self) -> Self {
        if self.given_id.is_some() {
            self.given_id = Some(self.fingerprint().into());
        }
        self
    }

    pub fn header(&self, name: &str) -> Option<&AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(name)
    }

    fn table(&self) -> impl Iterator<Item = (&ShortString, &AMQPValue)> {
        self.properties.headers().iter().flatten()
    }

    pub fn key(&self) -> Option<CompactString> {
        self.header(KEY_HEADER).map(text).filter(|key| !key.is_empty()).map(Into::into)
    }

    /// The exchange and the routing key, unless it was published straight to its queue.
    pub fn route(&self) -> Option<(&str, &str)> {
        let first = self.record.as_ref().ok().and_then(|record| record.route.as_ref());
        let own = (!self.exchange.is_empty()).then_some((self.exchange.as_str(), self.routing_key.as_str()));
        first.map(|(exchange, routing_key)| (exchange.as_str(), routing_key.as_str())).or(own)
    }

    pub fn attempts_of_earlier_copies(&self) -> u32 {
        self.record.as_ref().map_or(0, |record| record.attempts)
    }

    /// How often RabbitMQ has delivered this copy before. A classic queue says only whether it has.
    pub fn earlier_deliveries(&self) -> u32 {
        if !self.is_redelivered {
            return 0;
        }
        let count = self.header("x-delivery-count").and_then(integer);
        count.and_then(|count| u32::try_from(count).ok()).unwrap_or(1)
    }

    /// The properties of a copy for its own queue, which has had this many attempts.
    pub fn copy(&self, attempts: u32) -> BasicProperties {
        self.with_table(self.table_of_copy(attempts))
    }

    pub fn copy_as_dead_letter(&self, death: &Death) -> BasicProperties {
        let mut table = self.table_of_copy(0);
        table.insert(DEATH_HEADER.into(), AMQPValue::LongString(record::write(death).into()));
        self.with_table(table)
    }

    /// The properties of a copy that stays in the dead-letter queue, with its history.
    pub fn copy_in_place(&self) -> BasicProperties {
        let kept = self.table().filter(|(name, _)| !matches!(name.as_str(), "CC" | "BCC" | "x-delivery-count"));
        let mut table = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        self.put_record(&mut table, self.attempts_of_earlier_copies());
        self.with_table(table)
    }

    /// RabbitMQ may take a copy that still has its `x-death` for one that goes round in circles, and drop it.
    fn table_of_copy(&self, attempts: u32) -> Table {
        let kept = self.table().filter(|(name, _)| !is_rabbitmq_s(name.as_str()) && name.as_str() != DEATH_HEADER);
        let mut table = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        self.put_record(&mut table, attempts);
        table
    }

    /// A record that cannot be read is left as it is.
    fn put_record(&self, table: &mut Table, attempts: u32) {
        let Ok(record) = &self.record else { return };
        let route = self.route().map(|(exchange, routing_key)| (exchange.to_owned(), routing_key.to_owned()));
        let record = Record { attempts, route, ..record.clone() };
        table.remove(RECORD_HEADER);
        if record != Record::default() {
            table.insert(RECORD_HEADER.into(), AMQPValue::LongString(record::write(&record).into()));
        }
    }

    /// Two properties are left out. An `expiration` would end a wait early, or a dead letter altogether. A `user_id` is
    /// refused from any other user.
    fn with_table(&self, table: Table) -> BasicProperties {
        fn carry<T: Clone>(
            copy: BasicProperties,
            value: &Option<T>,
            set: fn(BasicProperties, T) -> BasicProperties,
        ) -> BasicProperties {
            value.iter().cloned().fold(copy, set)
        }
        let (from, copy) = (&self.properties, BasicProperties::default().with_delivery_mode(PERSISTENT));
        let copy = copy.with_message_id(self.id().into()).with_headers(table.into());
        let copy = carry(copy, from.content_type(), BasicProperties::with_content_type);
        let copy = carry(copy, from.content_encoding(), BasicProperties::with_content_encoding);
        let copy = carry(copy, from.priority(), BasicProperties::with_priority);
        let copy = carry(copy, from.correlation_id(), BasicProperties::with_correlation_id);
        let copy = carry(copy, from.reply_to(), BasicProperties::with_reply_to);
        let copy = carry(copy, from.timestamp(), BasicProperties::with_timestamp);
        let copy = carry(copy, from.kind(), BasicProperties::with_type);
        carry(copy, from.app_id(), BasicProperties::with_app_id)
    }
}
