use std::fmt;
use std::sync::Arc;

/// The result of an operation on a broker, a queue or a subscription.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words that name the cause and the remedy.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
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
    /// What was named, such as a group, an SQS queue or a notification, does not exist.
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
    /// The wait for a [`Once`](crate::Once) ran out while another creator was running, or that for an
    /// idempotency key while its first message was being published.
    TimedOut,
    /// The caller's own creator failed.
    CreatorFailed,
    /// The caller's claim ran out while its creator ran, so its result is not the key's.
    ClaimLost,
    /// It goes against what happened before, as when an idempotency key was used for another message.
    Conflict,
}

impl Error {
    /// An error of your own making, such as for a test of the code that handles ours.
    pub fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn settings(message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::Settings, message)
    }

    pub(crate) fn unavailable(message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// `holder` keeps one part of what Brimful stores in a format that only a later release knows.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(crate) fn newer_format(holder: impl fmt::Display, part: &str, found: usize, known: usize) -> Self {
        let problem = format!("{holder} holds Brimful's {part} in format {found}");
        Self::new(ErrorKind::Format, format!("{problem}, and this release reads format {known}; upgrade Brimful"))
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

impl std::error::Error for Error {}
