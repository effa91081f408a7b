//! The two headers in which Brimful keeps what AMQP has no place for. Each holds a JSON object.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) const RECORD_HEADER: &str = "brimful";
/// It is apart from the record, so that a message whose record cannot be read can still say why it is dead.
pub(crate) const DEATH_HEADER: &str = "brimful-dead";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    /// The attempts that earlier copies of the message had.
    #[serde(skip_serializing_if = "is_zero")]
    pub attempts: u32,
    /// A type that does not fit AMQP's property.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub message_type: Option<String>,
    /// All headers in their order, if AMQP's table would change that or cannot hold one. A value is here only if it is
    /// not in the table.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, Option<String>)>,
    /// The exchange and the routing key that the first copy came through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<(String, String)>,
    /// What a later release wrote.
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Death {
    pub origin: String,
    pub reason: String,
    pub attempts: u32,
    /// In milliseconds since 1970.
    pub at: u64,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    /// The oldest format whose code can read it.
    v: u32,
    #[serde(flatten)]
    fields: &'a T,
}

pub(crate) fn write(fields: &impl Serialize) -> String {
    serde_json::to_string(&Versioned { v: FORMAT, fields }).expect("a record has only strings as keys")
}

/// The error is a dead letter's reason.
pub(crate) fn read<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let malformed =
        || format!("its header `{RECORD_HEADER}` is not one that Brimful wrote; publish it without that header");
    let mut fields: Map<String, Value> = serde_json::from_str(text).map_err(|_| malformed())?;
    match fields.remove("v").and_then(|version| version.as_u64()).ok_or_else(malformed)? {
        version if version > FORMAT.into() => Err(format!(
            "its header `{RECORD_HEADER}` is in format {version}, and this release reads format {FORMAT}; upgrade Brimful, \
             and redrive it"
        )),
        _ => serde_json::from_value(fields.into()).map_err(|_| malformed()),
    }
}
