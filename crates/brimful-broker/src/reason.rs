//! Why a message failed.

use std::error::Error;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::limits::MAX_REASON_BYTES;

/// Any error.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// A chain of causes can be circular, so no more of them are read.
const MAX_CAUSES: usize = 16;

/// Why a message failed: the text that a dead letter keeps, and the error that the text came from. Clones are cheap.
///
/// It dereferences to the text. Two reasons are equal if their texts are.
#[derive(Clone)]
pub struct Reason(Arc<(String, BoxError)>);

impl Reason {
    /// The text is the error and its causes on one line, [shortened](shorten) to [`MAX_REASON_BYTES`].
    pub fn new(error: impl Into<BoxError>) -> Self {
        let error = error.into();
        Self(Arc::new((describe(&*error), error)))
    }

    /// The error itself, for downcasting.
    pub fn error(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0.1
    }
}

fn describe(error: &(dyn Error + 'static)) -> String {
    // The text of our own error is complete, and its source would only repeat it.
    let cause_of = |error: &&'_ (dyn Error + 'static)| !error.is::<crate::error::Error>();
    let chain = std::iter::successors(Some(error), |error| Some(*error).filter(cause_of)?.source());
    let mut text = error.to_string();
    for cause in chain.skip(1).take(MAX_CAUSES) {
        let cause = cause.to_string();
        if !text.ends_with(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    shorten(text, MAX_REASON_BYTES)
}

/// Cuts the middle out of a text of over `limit` bytes. A reason begins with its status, and a traceback ends with its cause.
pub fn shorten(text: String, limit: usize) -> String {
    const GAP: char = '…';
    if text.len() <= limit {
        return text;
    }
    let half = limit.saturating_sub(GAP.len_utf8()) / 2;
    format!("{}{GAP}{}", &text[..text.floor_char_boundary(half)], &text[text.ceil_char_boundary(text.len() - half)..])
}

impl Deref for Reason {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.0
    }
}

impl From<&str> for Reason {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl PartialEq for Reason {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Reason {}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl fmt::Debug for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_of_our_own_error_is_not_followed_by_its_source() {
        let error = crate::error::Error::unavailable("the broker is down; start it");
        let reason = Reason::new(error.with_source(std::io::Error::other("refused"), &[]));
        assert_eq!(&*reason, "the broker is down; start it");
        assert_eq!(reason.error().source().unwrap().to_string(), "refused");
    }
}
