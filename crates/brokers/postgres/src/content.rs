//! Converts a message's content to and from the tables' columns.

use brimful_broker::{Content, Outgoing};
use bytes::Bytes;
use compact_str::CompactString;
use tokio_postgres::types::{ToSql, Type};

/// Messages to publish, as an array for each column.
#[derive(Default)]
pub(crate) struct Columns<'a> {
    delays: Vec<Option<f64>>,
    types: Vec<Option<&'a [u8]>>,
    keys: Vec<Option<&'a [u8]>>,
    headers: Vec<Option<String>>,
    bodies: Vec<&'a [u8]>,
}

impl<'a> Columns<'a> {
    pub fn of(messages: impl IntoIterator<Item = &'a Outgoing>) -> Self {
        let mut columns = Self::default();
        for Outgoing { content, delay, .. } in messages {
            columns.delays.push((!delay.is_zero()).then_some(delay.as_secs_f64()));
            columns.types.push(bytes_of(&content.message_type));
            columns.keys.push(bytes_of(&content.key));
            columns.headers.push(headers_of(content));
            columns.bodies.push(&content.body);
        }
        columns
    }

    /// The parameters of `brimful.append`.
    pub fn parameters<'b>(&'b self, queue: &'b &str) -> [(&'b (dyn ToSql + Sync), Type); 6] {
        [
            (queue, Type::TEXT),
            (&self.delays, Type::FLOAT8_ARRAY),
            (&self.types, Type::BYTEA_ARRAY),
            (&self.keys, Type::BYTEA_ARRAY),
            (&self.headers, Type::TEXT_ARRAY),
            (&self.bodies, Type::BYTEA_ARRAY),
        ]
    }
}

/// A type or a key. They are stored as `bytea`, since `text` cannot hold NUL.
pub(crate) fn bytes_of(text: &Option<CompactString>) -> Option<&[u8]> {
    text.as_ref().map(CompactString::as_bytes)
}

pub(crate) fn headers_of(content: &Content) -> Option<String> {
    (!content.headers.is_empty()).then(|| serde_json::json!(content.headers).to_string())
}

/// Gives the content, and a defect if the headers are malformed. Only a row that was written by hand can have one.
pub(crate) fn read(
    message_type: Option<&[u8]>,
    key: Option<&[u8]>,
    headers: Option<&str>,
    body: &[u8],
) -> (Content, Option<&'static str>) {
    let headers = headers.map_or(Ok(Vec::new()), serde_json::from_str);
    let defect = headers.is_err().then_some("its headers cannot be read; publish through brimful.publish");
    let content = Content {
        message_type: message_type.map(CompactString::from_utf8_lossy),
        key: key.map(CompactString::from_utf8_lossy),
        headers: headers.unwrap_or_default(),
        body: Bytes::copy_from_slice(body),
    };
    (content, defect)
}
