//! Parses the YAML, and explains its errors.

use std::fmt;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, IntoDeserializer, MapAccess, Visitor};
use serde_saphyr::Error;

use super::file::File;
use super::value::LineError;
use crate::redact;

/// A key at the top level that starts with this is the user's own, as in Docker Compose. It can hold anchors.
const EXTENSION_PREFIX: &str = "x-";
/// A longer unknown key is no attempt at one of ours.
const MAX_KEY_BYTES: usize = 32;

pub(super) fn parse(text: &str) -> Result<File, LineError> {
    // Many queues may merge one anchor. The parser's other limits still bound what aliases expand to.
    // In a schedule's body, a word such as NO stays text.
    let options = serde_saphyr::options! { strict_booleans: true, budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false } };
    let parsed = serde_saphyr::from_str_with_options::<Option<TopLevel>>(text, options);
    parsed.map(|top| top.map(|top| top.0).unwrap_or_default()).map_err(|error| explain(&error, text))
}

/// The file, read without its extension keys.
struct TopLevel(File);

impl<'de> Deserialize<'de> for TopLevel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Mapping;
        impl<'de> Visitor<'de> for Mapping {
            type Value = File;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a mapping")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<File, A::Error> {
                File::deserialize(MapAccessDeserializer::new(WithoutExtensions(map)))
            }
        }
        deserializer.deserialize_map(Mapping).map(Self)
    }
}

struct WithoutExtensions<A>(A);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for WithoutExtensions<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.0.next_key::<String>()? {
            if !key.starts_with(EXTENSION_PREFIX) {
                return seed.deserialize(key.into_deserializer()).map(Some);
            }
            self.0.next_value::<IgnoredAny>()?;
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}

/// Turns a YAML error into a cause and a remedy. It never quotes the line, which may hold a secret.
fn explain(error: &Error, text: &str) -> LineError {
    const CHECK_SYNTAX: &str = "check the indentation, quotes and brackets";
    let (line, column) = error.location().map_or((1, 1), |at| (at.line().max(1), at.column().max(1)));
    let source = text.lines().nth(line as usize - 1).unwrap_or_default();
    let problem = match error.original_error() {
        // Text that is copied from a web page often has these.
        _ if source.contains(":\u{a0}") || source.trim_start_matches(' ').starts_with('\u{a0}') => {
            "this line has a no-break space where YAML needs a plain one; type its spaces again".to_owned()
        }
        _ if source.starts_with("```") => "remove the Markdown fence around the settings".to_owned(),
        Error::SerdeUnknownField { field, expected, .. } => unknown_key(field, expected, column, text),
        Error::DuplicateMappingKey { key, .. } => {
            format!("{:?} appears twice; keep one", redact::name(key.as_deref().unwrap_or("this key")))
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } | Error::AliasReplayStackDepthExceeded { .. } => {
            "the file has too many values or levels, counting what its aliases repeat; split it".to_owned()
        }
        Error::MultipleDocuments { .. } => "a second YAML document starts here; remove the `---` before it".to_owned(),
        Error::MergeValueNotMapOrSeqOfMaps { .. } => {
            "`<<` takes the alias of keys and values, as in `<<: *defaults`".to_owned()
        }
        _ if source.trim_start_matches(' ').starts_with('\t') => {
            "indent with spaces; YAML does not allow tabs".to_owned()
        }
        _ if source.split_once("cron:").is_some_and(|(_, value)| value.trim_start().starts_with(['*', '@'])) => {
            "put the cron expression in quotes, as in `cron: \"*/5 * * * *\"`".to_owned()
        }
        _ if source.trim_start().starts_with('*') => "write the fallback route's key in quotes: \"*\"".to_owned(),
        Error::UnknownAnchor { .. } => {
            "this alias has no anchor above it; add one, or put a value that starts with * in quotes".to_owned()
        }
        Error::Unexpected { expected, .. } if expected.contains("sequence") && source.contains("unwrap") => {
            "a list belongs here, as in `unwrap: [sns]`, or `unwrap: []` for none".to_owned()
        }
        Error::SerdeMissingField { field, .. } => format!("this entry needs `{field}`"),
        Error::Unexpected { expected, .. }
            if expected.contains("sequence") && ["can:", "token"].iter().any(|key| source.contains(key)) =>
        {
            "a list belongs here, as in `tokens: [{ token: TOKEN, can: [publish], queues: [orders] }]`".to_owned()
        }
        Error::Unexpected { expected, .. } if expected.contains("sequence") && source.contains("queues:") => {
            "a list belongs here, as in `queues: [orders]`".to_owned()
        }
        Error::Unexpected { expected, .. } if expected.contains("sequence") => {
            "a list belongs here, as in `exec: [python3, handler.py]`; no shell splits the words".to_owned()
        }
        Error::Unexpected { expected, .. } if expected.contains("mapping") && source.contains("limits") => {
            "keys and values belong here, as in `limits: { rate: 100/s, concurrency: 20 }`".to_owned()
        }
        Error::Unexpected { expected, .. } if expected.contains("mapping") => {
            "keys and values belong here, as in `retry: { attempts: 3 }` or `Order: { http: URL }`".to_owned()
        }
        Error::Unexpected { .. } | Error::NullIntoString { .. } => {
            "a single value belongs here; put it in quotes if it has brackets, or is empty".to_owned()
        }
        _ if source.contains("${") => "this is not valid YAML; inside { } or [ ], put \"${NAME}\" in quotes".to_owned(),
        // The scanner's messages quote at most one punctuation mark. Other errors may quote a tag or a value.
        Error::ExternalMessage { msg, .. } => format!("this is not valid YAML ({msg}); {CHECK_SYNTAX}"),
        _ => format!("this is not valid YAML, at column {column}; {CHECK_SYNTAX}"),
    };
    LineError { line, problem }
}

/// Inside `{ }`, what follows a comma in a password is read as a key. So a key is repeated only if it is made of words,
/// and was written with a colon.
fn unknown_key(key: &str, known: &[&str], column: u64, text: &str) -> String {
    if let Some((start, _)) = key.split_once([':', '=', ' ']).filter(|(start, _)| known.contains(start)) {
        return format!("write a colon and a space after {start:?}");
    }
    let nearest = crate::text::nearest(key, known.iter().copied());
    let is_words = key.len() <= MAX_KEY_BYTES && key.chars().all(|c| c.is_alphabetic() || "_-. ".contains(c));
    let has_colon =
        |(at, _): (usize, &str)| text[at + key.len()..].trim_start_matches(['"', '\'', ' ']).starts_with(':');
    let problem = match nearest {
        Some(nearest) => format!("unknown key {key:?}; did you mean `{nearest}`?"),
        None if is_words && text.match_indices(key).any(has_colon) => format!("unknown key {key:?}."),
        None => format!("unknown key at column {column}; if it is part of a value, put that value in quotes."),
    };
    format!("{problem} The keys here are: {}", known.join(", "))
}
