//! Names a queue to a broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;

use crate::json_field::FieldPath;
use crate::message::find_header;

/// A queue, as one group sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Address {
    /// The queue's name in the broker.
    pub queue: Arc<str>,
    /// The group's name. A broker without [groups](crate::Capabilities::groups) ignores it.
    pub group: Arc<str>,
    /// The header that holds the type, on a broker that has no field for it.
    pub type_header: Arc<str>,
    /// The field of a JSON body that gives the type when nothing else does.
    pub type_field: FieldPath,
    /// With [`tracking`](crate::Capabilities::tracking): how long a done or cancelled message is kept. It may be zero.
    pub keep_finished: Duration,
    /// What only this broker understands.
    pub options: Options,
}

impl Address {
    /// The queue as the default group sees it, with no options.
    pub fn new(queue: &str) -> Self {
        Self {
            queue: queue.into(),
            group: "brimful".into(),
            type_header: "type".into(),
            type_field: FieldPath::new("type"),
            keep_finished: Duration::ZERO,
            options: Options::default(),
        }
    }

    /// The type of a message that has none of its own: a header's value, or else a field of the body.
    pub fn read_type(&self, headers: &[(String, String)], body: &[u8]) -> Option<CompactString> {
        let from_header = find_header(headers, &self.type_header).filter(|value| !value.is_empty());
        from_header.map(Into::into).or_else(|| self.type_field.find(body))
    }
}

/// A queue's options, by name. A broker gets only those that it [declares](crate::Capabilities::options).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options(Arc<BTreeMap<Box<str>, Arc<str>>>);

impl Options {
    /// The option's value, if it is set.
    pub fn get(&self, name: &str) -> Option<&Arc<str>> {
        self.0.get(name)
    }

    /// Whether the option is set to `true`.
    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| &**value == "true")
    }

    /// Sets an option, replacing its earlier value.
    pub fn set(&mut self, name: &str, value: &str) {
        Arc::make_mut(&mut self.0).insert(name.into(), value.into());
    }
}
