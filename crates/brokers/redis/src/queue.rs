//! A queue's keys in Redis, and its options. `scripts/prelude.lua` describes what the keys hold.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use brimful_broker::Address;

use crate::scripts::{Call, Script};
use crate::url::Kind;

pub(crate) const STREAM_OPTIONS: &[&str] = &["body_field", "broadcast", "trim"];
/// The characters of an id's prefix. With 36 bits, two queues are very unlikely to share a prefix.
const ID_PREFIX_LENGTH: usize = 6;

/// The stream's and the group's, in the order that `scripts/tracking/layout.lua` names them.
const SHARED_TRACKING_KEYS: [&str; 6] = ["joined", "by-key", "delayed-by-key", "unique", "by-key-log", "by-key-late"];
const TRACKING_KEYS: [&str; 7] =
    ["notes", "cancelled", "skipped", "skipped-delayed", "finished", "finished-values", "expiries"];
/// In the order that `scripts/subqueues/layout.lua` names them.
const SUBQUEUE_KEYS: [&str; 13] = [
    "settings",
    "consumers",
    "waiting",
    "labels",
    "running",
    "backing-off",
    "blocked",
    "unblocked",
    "key-states",
    "rotations",
    "key-timers",
    "unsorted",
    "sorted-early",
];

/// A stream or a list, as one group sees it.
pub(crate) struct Queue {
    pub kind: Kind,
    pub address: Address,
    /// The field of a stream's entry that holds the body.
    pub body_field: Arc<str>,
    /// There is no group, and each consumer reads every entry.
    pub is_broadcast: bool,
    /// Consumers remove the entries that every group has acknowledged.
    pub trims: bool,
    /// What the ids of this queue's messages begin with.
    pub id_prefix: String,
    /// What the names of the side keys begin with.
    base: String,
    /// In the order that the prelude names them, then those for tracking, and then [`SUBQUEUE_KEYS`].
    keys: Vec<String>,
}

impl Queue {
    pub fn new(kind: Kind, database: i64, address: &Address) -> Arc<Self> {
        let queue = &*address.queue;
        let has_tag =
            queue.split_once('{').and_then(|(_, rest)| rest.split_once('}')).is_some_and(|(tag, _)| !tag.is_empty());
        // Both forms put the side keys in the queue's hash slot. The separators differ, so `a` and `{a}` share no key.
        let base = if has_tag { format!("{queue}+brimful") } else { format!("{{{queue}}}:brimful") };
        let group = if kind == Kind::List { "" } else { &*address.group };
        let of_queue = ["meta", "delayed", "delayed-entries"].map(|part| format!("{base}:{part}"));
        let of_group = ["records", "loans", "due", "lent", "dead", "reasons", "batches", "batch-values"]
            .map(|part| format!("{base}:{part}:{group}"));
        let later = ["clock", "high"].map(|part| format!("{base}:{part}"));
        let shared = SHARED_TRACKING_KEYS.map(|part| format!("{base}:{part}"));
        let others = TRACKING_KEYS.iter().chain(&SUBQUEUE_KEYS).map(|part| format!("{base}:{part}:{group}"));
        let keys = [queue.to_owned()].into_iter().chain(of_queue).chain(of_group).chain(later);
        let keys = keys.chain(shared).chain(others).collect();
        Arc::new(Self {
            kind,
            address: address.clone(),
            body_field: address.options.get("body_field").cloned().unwrap_or_else(|| "body".into()),
            is_broadcast: address.options.is_on("broadcast"),
            trims: address.options.is_on("trim"),
            id_prefix: id_prefix(database, queue),
            base,
            keys,
        })
    }

    pub fn key(&self) -> &str {
        &self.address.queue
    }

    /// Starts a call with the arguments that the prelude reads. The caller adds the script's other arguments.
    pub fn call(&self, script: &'static Script) -> Call {
        let later = SHARED_TRACKING_KEYS.len() + TRACKING_KEYS.len() + SUBQUEUE_KEYS.len();
        self.call_with_keys(script, &self.keys[..self.keys.len() - later])
    }

    /// The same for a script that uses the keys for tracking.
    pub fn call_with_tracking(&self, script: &'static Script) -> Call {
        self.call_with_keys(script, &self.keys[..self.keys.len() - SUBQUEUE_KEYS.len()])
    }

    /// The same for a script that uses the group's subqueues too.
    pub fn call_with_subqueues(&self, script: &'static Script) -> Call {
        self.call_with_keys(script, &self.keys)
    }

    /// The same with more keys after those.
    pub fn call_with_more(&self, script: &'static Script, more: impl IntoIterator<Item = String>) -> Call {
        self.call_with_keys(script, &self.keys.iter().cloned().chain(more).collect::<Vec<_>>())
    }

    /// The name of a side key that belongs to no group.
    pub fn side_key(&self, part: &str) -> String {
        format!("{}:{part}", self.base)
    }

    pub fn group_key(&self, part: &str, group: &str) -> String {
        format!("{}:{part}:{group}", self.base)
    }

    /// Whether what is published to this address is to be indexed by key.
    pub fn is_indexed(&self) -> bool {
        self.kind == Kind::Stream && !self.is_broadcast && !self.address.keep_finished.is_zero()
    }

    fn call_with_keys(&self, script: &'static Script, keys: &[String]) -> Call {
        let mut call = Call::new(script, keys);
        let kind = if self.kind == Kind::List { "list" } else { "stream" };
        call.arg(kind).arg(&*self.address.group);
        call
    }

    /// The message's member in the side keys' sets and hashes, which is its id without the prefix.
    pub fn member<'a>(&self, id: &'a str) -> Option<&'a str> {
        id.strip_prefix(&self.id_prefix)
    }
}

/// The prefix is a hash of the database's number and the queue's name, so every process computes the same one.
fn id_prefix(database: i64, queue: &str) -> String {
    // The driver hashes a script with SHA-1, which saves a dependency.
    let digest = redis::Script::new(&format!("{database} {queue}")).get_hash().to_owned();
    let bytes = u64::from_str_radix(&digest[..16], 16).unwrap_or_default().to_be_bytes();
    // An id that began with a dash would be taken for an option on the command connection.
    format!("{}-", &URL_SAFE_NO_PAD.encode(bytes).replace('-', "_")[..ID_PREFIX_LENGTH])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn side_keys_share_the_queue_s_slot_and_no_other_queue_s_keys() {
        let keys = |queue: &str| Queue::new(Kind::Stream, 0, &Address::new(queue)).keys.clone();
        assert_eq!([&keys("a")[1], &keys("a")[6]], ["{a}:brimful:meta", "{a}:brimful:due:brimful"]);
        assert_eq!(keys("{a}")[1], "{a}+brimful:meta");
    }
}
