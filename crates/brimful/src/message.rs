use std::time::{Duration, SystemTime};

use brimful_broker::limits::{MAX_BODY_BYTES, MAX_DURATION, MAX_HEADER_VALUE_BYTES, MAX_HEADERS, MAX_NAME_BYTES};
use brimful_broker::tracking::UNIQUE_HEADER;
use brimful_broker::{Content, Error, ErrorKind, Outgoing, Priority, Result};
use bytes::Bytes;
use compact_str::CompactString;
use serde::Serialize;

/// A message to publish: a body, and optionally a type, a key, headers, a delay, a priority and a unique key.
///
/// A body may take 1 MiB; a type, a key or a header's name 256 bytes; a header's value 8 KiB. There may be 64 headers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Message {
    pub(crate) content: Content,
    pub(crate) delay: Duration,
    /// If set, it stands in for `delay`.
    at: Option<SystemTime>,
    pub(crate) priority: Priority,
}

impl Message {
    /// A message whose body is these bytes, unchanged.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self {
            content: Content { body: body.into(), ..Content::default() },
            delay: Duration::ZERO,
            at: None,
            priority: Priority::Normal,
        }
    }

    /// A message of the given type whose body is `payload` as JSON.
    pub fn json<T: Serialize + ?Sized>(message_type: impl AsRef<str>, payload: &T) -> Result<Self> {
        let body = serde_json::to_vec(payload)
            .map_err(|error| invalid(format!("the payload cannot be written as JSON: {error}")))?;
        Ok(Self::new(body).with_type(message_type))
    }

    /// Sets the type, which chooses the handler. An empty type is no type.
    pub fn with_type(mut self, message_type: impl AsRef<str>) -> Self {
        self.content.message_type = non_empty(message_type.as_ref());
        self
    }

    /// Sets the key. An [ordered](crate::Consumer::ordered) consumer handles one key's messages one at a time, in the
    /// order that they were published. An empty key is no key.
    pub fn with_key(mut self, key: impl AsRef<str>) -> Self {
        self.content.key = non_empty(key.as_ref());
        self
    }

    /// Sets a header, replacing any of the same name.
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let (name, value) = (name.into(), value.into());
        let headers = &mut self.content.headers;
        // Past the limit the message is refused anyway, so the search need not grow with the input.
        match headers.iter_mut().take(MAX_HEADERS).find(|(existing, _)| *existing == name) {
            Some(header) => header.1 = value,
            None => headers.push((name, value)),
        }
        self
    }

    /// Keeps the message from consumers until `delay` has passed.
    pub fn with_delay(mut self, delay: Duration) -> Self {
        (self.delay, self.at) = (delay, None);
        self
    }

    /// Keeps the message from consumers until this time, by the publisher's clock, in place of any delay. A time that has
    /// passed means now.
    pub fn with_due_at(mut self, at: SystemTime) -> Self {
        (self.delay, self.at) = (Duration::ZERO, Some(at));
        self
    }

    /// While a message with this unique key waits in the queue, it absorbs this one, which is then not stored. One whose run
    /// has started absorbs nothing, so a handler always runs after the last publish. With a delay, this is a debounce.
    ///
    /// It needs a broker with [tracking](crate::broker::Capabilities::tracking). The key may take 256 bytes, and travels
    /// in the header `brimful-unique`. An empty key is no key.
    pub fn with_unique_key(mut self, key: impl AsRef<str>) -> Self {
        self.content.headers.retain(|(name, _)| name != UNIQUE_HEADER);
        if key.as_ref().is_empty() { self } else { self.with_header(UNIQUE_HEADER, key.as_ref()) }
    }

    #[cfg(feature = "schedules")]
    pub(crate) fn is_delayed(&self) -> bool {
        self.at.is_some() || !self.delay.is_zero()
    }

    fn delay_from_now(&self) -> Duration {
        self.at.map_or(self.delay, |at| at.duration_since(SystemTime::now()).unwrap_or_default())
    }

    /// Sets the priority. A broker without [scheduling](crate::broker::Capabilities::scheduling) refuses any but
    /// [`Priority::Normal`]. The others travel in a [header](Priority::HEADER), which counts towards the 64.
    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self.content.headers.retain(|(name, _)| name != Priority::HEADER);
        if priority == Priority::Normal { self } else { self.with_header(Priority::HEADER, priority.as_str()) }
    }

    /// Checks the message against the limits. Publishing does this too.
    pub fn check(&self) -> Result<()> {
        let Content { message_type, key, headers, body } = &self.content;
        if body.len() > MAX_BODY_BYTES {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!(
                    "the body takes {} bytes, and the limit is 1 MiB; store it elsewhere and publish a reference",
                    body.len()
                ),
            ));
        }
        check_length("the type", message_type.as_deref().unwrap_or_default(), MAX_NAME_BYTES)?;
        check_length("the key", key.as_deref().unwrap_or_default(), MAX_NAME_BYTES)?;
        check_length("the unique key", self.content.unique_key().unwrap_or_default(), MAX_NAME_BYTES)?;
        if headers.len() > MAX_HEADERS {
            return Err(invalid(format!("there are {} headers, and the limit is {MAX_HEADERS}", headers.len())));
        }
        for (name, value) in headers {
            if name.is_empty() {
                return Err(invalid("a header has no name".to_owned()));
            }
            check_length("a header's name", name, MAX_NAME_BYTES)?;
            check_length(format_args!("the value of header {name:?}"), value, MAX_HEADER_VALUE_BYTES)?;
        }
        if self.delay_from_now() > MAX_DURATION {
            return Err(invalid("the delay is over the limit of 3,650 days".to_owned()));
        }
        Ok(())
    }

    pub(crate) fn into_outgoing(self) -> Outgoing {
        let delay = self.delay_from_now();
        Outgoing::new(self.content, delay)
    }
}

fn non_empty(text: &str) -> Option<CompactString> {
    (!text.is_empty()).then(|| text.into())
}

fn check_length(what: impl std::fmt::Display, text: &str, limit: usize) -> Result<()> {
    if text.len() > limit {
        return Err(invalid(format!("{what} takes {} bytes, and the limit is {limit}", text.len())));
    }
    Ok(())
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidMessage, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_admits_its_own_size_and_refuses_one_more() {
        type Build = fn(usize) -> Message;
        let cases: [(usize, &str, Build); 8] = [
            (1 << 20, "1 MiB", |n| Message::new(vec![0; n])),
            (256, "the type", |n| Message::new("").with_type("t".repeat(n))),
            (256, "the key", |n| Message::new("").with_key("k".repeat(n))),
            (256, "the unique key", |n| Message::new("").with_unique_key("u".repeat(n))),
            (256, "header's name", |n| Message::new("").with_header("h".repeat(n), "")),
            (8192, "value of header", |n| Message::new("").with_header("h", "v".repeat(n))),
            (64, "65 headers", |n| (0..n).fold(Message::new(""), |m, i| m.with_header(i.to_string(), ""))),
            (315_360_000, "delay", |n| Message::new("").with_delay(Duration::from_secs(n as u64))),
        ];
        for (limit, named, build) in cases {
            assert_eq!(build(limit).check(), Ok(()));
            let error = build(limit + 1).check().unwrap_err();
            assert!(error.to_string().contains(named), "{error}");
        }
    }

    #[test]
    fn a_header_set_twice_keeps_the_last_value() {
        let message = Message::new("").with_header("a", "1").with_header("a", "2");
        assert_eq!(message.content.headers, [("a".to_owned(), "2".to_owned())]);
    }
}
