use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use crate::reason::BoxError;

/// The result of an operation on a broker, a queue or a subscription.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words that name the cause and the remedy.
///
/// Where a broker's driver failed, [`source`](std::error::Error::source) gives the driver's error. The text is complete
/// without it. Two errors are equal if their kinds and texts are.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    // It is never changed, so `Error` can stay unwind-safe.
    source: Option<Arc<AssertUnwindSafe<BoxError>>>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, a name or a consumer's set-up is wrong, or asks for something that the broker cannot promise.
    Settings,
    /// The message cannot be published as it is.
    InvalidMessage,
    /// The message's body is over the size limit.
    TooLarge,
    /// What was named, such as a group, a queue or a notification, does not exist.
    NotFound,
    /// The broker did not answer, or cannot serve for now. Trying again may succeed.
    Unavailable,
    /// The broker has no room. Trying again succeeds once room is made.
    Full,
    /// The broker holds data that this release cannot read.
    Format,
    /// The subscription has ended.
    Stopped,
    /// Messages are left that can be neither handled nor moved to a dead-letter queue.
    Stranded,
    /// A wait ran out: for another caller's creator in a `once`, or for the first publish with an idempotency key.
    TimedOut,
    /// The caller's own creator failed.
    CreatorFailed,
    /// The caller's claim ran out while its creator ran, so its result is not the key's.
    ClaimLost,
    /// It goes against what happened before, as when an idempotency key was used for another message.
    Conflict,
    /// The broker cannot do what was asked, as SQS cannot look a message up.
    Unsupported,
}

impl Error {
    /// Makes an error, for a broker of your own or a test. The message should name the cause and the remedy.
    pub fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    /// An error of the kind [`ErrorKind::Settings`].
    pub fn settings(message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::Settings, message)
    }

    /// An error of the kind [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Keeps the driver's error as the [`source`](std::error::Error::source).
    ///
    /// If that error or one of its causes shows any of `secrets`, the source is only its text, with the secrets masked.
    #[must_use]
    pub fn with_source(self, source: impl Into<BoxError>, secrets: &[&str]) -> Self {
        Self { source: Some(Arc::new(AssertUnwindSafe(without_secrets(source.into(), secrets)))), ..self }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may succeed later with nothing changed.
    pub fn is_temporary(&self) -> bool {
        use ErrorKind::{ClaimLost, CreatorFailed, Full, TimedOut, Unavailable};
        matches!(self.kind, Unavailable | Full | TimedOut | CreatorFailed | ClaimLost)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// An error returned from `main` is shown through `Debug`, so this too is meant for reading.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message) == (other.kind, &other.message)
    }
}

impl Eq for Error {}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_ref().map(|source| &*source.0 as _)
    }
}

fn without_secrets(source: BoxError, secrets: &[&str]) -> BoxError {
    // `Debug` shows a secret with its quotes and backslashes escaped.
    let forms = secrets.iter().filter(|it| !it.is_empty()).flat_map(|it| [it.to_string(), debug_form(it)]);
    let forms: Vec<String> = forms.collect();
    let chain = || std::iter::successors(Some(&*source as &dyn std::error::Error), |error| (*error).source());
    if !forms.iter().any(|secret| chain().any(|error| format!("{error}\n{error:?}").contains(secret))) {
        return source;
    }
    let text = chain().map(ToString::to_string).collect::<Vec<_>>().join(": ");
    forms.iter().fold(text, |text, secret| text.replace(secret, "***")).into()
}

fn debug_form(text: &str) -> String {
    let quoted = format!("{text:?}");
    quoted[1..quoted.len() - 1].to_owned()
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[derive(Debug)]
    struct Login(#[expect(dead_code, reason = "only `Debug` reads it")] &'static str);

    impl fmt::Display for Login {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("the login failed")
        }
    }

    impl std::error::Error for Login {}

    #[test]
    fn the_source_is_the_driver_s_own_error() {
        let error = Error::unavailable("down").with_source(io::Error::from(io::ErrorKind::TimedOut), &["hunter2", ""]);
        assert_eq!(error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
        assert_eq!(error, Error::unavailable("down"));
    }

    #[test]
    fn a_source_that_shows_a_secret_becomes_masked_text() {
        const SECRET: &str = "hun\"ter2";
        let sources: [(BoxError, &str); 2] =
            [(format!("AUTH {SECRET}").into(), "AUTH ***"), (Box::new(Login(SECRET)), "the login failed")];
        for (source, expected) in sources {
            let error = Error::unavailable("down").with_source(source, &[SECRET]);
            let source = error.source().unwrap();
            assert_eq!((source.to_string(), format!("{source:?}")), (expected.to_owned(), format!("{expected:?}")));
        }
    }
}
