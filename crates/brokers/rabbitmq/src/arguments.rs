//! A queue's arguments: those that Brimful gives its own queues, and what can be learned of another's.
//!
//! AMQP has no call that reads them. But RabbitMQ refuses a declaration that differs from the queue, and names one
//! difference. So the declaration is corrected until it is accepted, which changes nothing. Policies cannot be seen.

use std::collections::BTreeMap;

use brimful_broker::{ErrorKind, Result};
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::server::Server;

const TYPE: &str = "x-queue-type";
const DELIVERY_LIMIT: &str = "x-delivery-limit";
const SINGLE_ACTIVE_CONSUMER: &str = "x-single-active-consumer";
pub(crate) const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
/// A limit that no message reaches. -1 would mean none on RabbitMQ 4, but makes RabbitMQ 3 drop a returned message.
const UNREACHABLE_LIMIT: i64 = 2_000_000_000;
/// More than the number of arguments that RabbitMQ compares.
const MAX_CORRECTIONS: usize = 32;

#[derive(Clone, Debug)]
pub(crate) struct Arguments(BTreeMap<ShortString, AMQPValue>);

impl Arguments {
    /// A quorum queue that never drops a message for being delivered too often.
    pub fn of_own_queue(has_single_active_consumer: bool) -> Self {
        let own = Self(BTreeMap::new()).with_text(TYPE, "quorum").with(DELIVERY_LIMIT, UNREACHABLE_LIMIT);
        if has_single_active_consumer { own.with(SINGLE_ACTIVE_CONSUMER, true) } else { own }
    }

    pub fn with(mut self, name: &str, value: impl Into<AMQPValue>) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }

    pub fn with_text(self, name: &str, value: &str) -> Self {
        self.with(name, AMQPValue::LongString(value.into()))
    }

    pub fn table(&self) -> FieldTable {
        self.0.clone().into()
    }

    /// Those of a queue that exists, starting from these as a guess. `None` if RabbitMQ does not let them be found out.
    pub async fn learn(mut self, server: &Server, queue: &str) -> Result<Option<Self>> {
        let mut durable = true;
        for _ in 0..MAX_CORRECTIONS {
            let difference = match server.declare(queue, durable, self.table()).await {
                Ok(None) => return Ok(Some(self)),
                Ok(Some(difference)) => difference,
                Err(error) if error.kind() == ErrorKind::Settings => break,
                Err(error) => return Err(error),
            };
            match read_difference(&difference) {
                Some(("durable", _)) => durable = !durable,
                Some((name, value)) if name.starts_with("x-") => self.correct(name, value),
                _ => break,
            }
        }
        Ok(None)
    }

    fn correct(&mut self, name: &str, value: Option<AMQPValue>) {
        let is_text = |value: &AMQPValue| matches!(value, AMQPValue::LongString(_));
        let value = match (value, self.0.get(name)) {
            // RabbitMQ leaves the type out if it is that of the guess.
            (Some(AMQPValue::LongString(text)), Some(guess)) if !is_text(guess) => Some(untyped(&text.to_string())),
            (value, _) => value,
        };
        match value {
            Some(value) => self.0.insert(name.into(), value),
            None => self.0.remove(name),
        };
        // Any other type of queue refuses this argument outright.
        if !self.is_quorum() {
            self.0.remove(DELIVERY_LIMIT);
        }
    }

    fn is_quorum(&self) -> bool {
        self.0.get(TYPE) == Some(&AMQPValue::LongString("quorum".into()))
    }

    pub fn has_single_active_consumer(&self) -> bool {
        self.0.get(SINGLE_ACTIVE_CONSUMER) == Some(&AMQPValue::Boolean(true))
    }

    /// Whether a message that keeps being returned is taken out of the queue. A quorum queue's default limit is 20.
    pub fn has_delivery_limit(&self) -> bool {
        let limit = self.0.get(DELIVERY_LIMIT).and_then(crate::values::integer);
        self.is_quorum() && limit.is_none_or(|limit| (0..UNREACHABLE_LIMIT).contains(&limit))
    }

    pub fn has_dead_letter_exchange(&self) -> bool {
        self.0.contains_key(DEAD_LETTER_EXCHANGE)
    }
}

/// From `'NAME' for queue …: received … but current is …`, the name and the queue's value.
fn read_difference(text: &str) -> Option<(&str, Option<AMQPValue>)> {
    let name = text.strip_prefix('\'')?.split('\'').next()?;
    let current = text.rsplit_once(" but current is ")?.1;
    if current == "none" {
        return Some((name, None));
    }
    let quoted = current.strip_prefix("the value ").unwrap_or(current).strip_prefix('\'')?.strip_suffix('\'')?;
    Some(match quoted.rsplit_once("' of type '") {
        Some((value, kind)) if kind != "longstr" => (name, Some(untyped(value))),
        typed => (name, Some(AMQPValue::LongString(typed.map_or(quoted, |(value, _)| value).into()))),
    })
}

/// RabbitMQ takes integers of any width as equivalent.
fn untyped(text: &str) -> AMQPValue {
    let (number, flag) = (text.parse().map(AMQPValue::LongLongInt), text.parse().map(AMQPValue::Boolean));
    number.ok().or(flag.ok()).unwrap_or_else(|| AMQPValue::LongString(text.into()))
}
