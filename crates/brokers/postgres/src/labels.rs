//! How labels are stored: as a colon and the label, so that even an empty one differs from none.

use brimful_broker::HeldBy;

pub(crate) const NONE: &[u8] = b"";

pub(crate) fn stored(label: &str) -> Vec<u8> {
    [b":", label.as_bytes()].concat()
}

pub(crate) fn read(stored: &[u8]) -> Option<String> {
    stored.strip_prefix(b":").map(|label| String::from_utf8_lossy(label).into_owned())
}

/// Reads what holds a label or a key back.
pub(crate) fn held_by(stored: &str) -> HeldBy {
    if stored == HeldBy::Breaker.as_str() { HeldBy::Breaker } else { HeldBy::Limit }
}
