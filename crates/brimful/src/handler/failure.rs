use std::any::Any;
use std::error::Error;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use brimful_broker::limits::MAX_DURATION;
use brimful_broker::{BoxError, Reason};
use futures_util::FutureExt;

use crate::incident::IncidentKind;

/// A chain of causes can be circular, so no more of them are searched.
const MAX_CAUSES: usize = 16;

/// A handler's way to say that a message was not handled, and what should happen to it.
///
/// Any error becomes a `Failure` through `?`, and the message is retried.
///
/// ```
/// use brimful::Failure;
/// use std::time::Duration;
///
/// async fn charge(cents: String) -> Result<(), Failure> {
///     let cents: i64 = cents.parse()?;
///     if cents < 0 {
///         return Err(Failure::permanent("the amount is negative"));
///     }
///     Err(Failure::retry_after(Duration::from_secs(60), "the bank is closed"))
/// }
/// ```
#[derive(Clone)]
#[must_use = "a failure does nothing unless the handler returns it"]
pub struct Failure(Arc<Details>);

struct Details {
    kind: IncidentKind,
    next: Next,
    is_throttled: bool,
    reason: Reason,
}

/// When the message should next be tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Backoff,
    After(Duration),
    Never,
    /// At once, as the same attempt.
    Release,
}

impl Failure {
    /// Retry with the consumer's backoff, as `?` does.
    pub fn retry(error: impl Into<BoxError>) -> Self {
        Self::new(IncidentKind::Handler, Next::Backoff, error)
    }

    /// Retry after exactly this long. It spends an attempt like any other failure.
    pub fn retry_after(wait: Duration, error: impl Into<BoxError>) -> Self {
        Self::new(IncidentKind::Handler, Next::After(wait.min(MAX_DURATION)), error)
    }

    /// Never retry: the message becomes a dead letter now.
    pub fn permanent(error: impl Into<BoxError>) -> Self {
        Self::new(IncidentKind::Handler, Next::Never, error)
    }

    /// What the handler depends on is down, through no fault of this message. It opens the route's
    /// [breaker](crate::Consumer::breaker), and spends no attempt.
    pub fn unavailable(error: impl Into<BoxError>) -> Self {
        Self::new(IncidentKind::Unavailable, Next::Backoff, error)
    }

    /// Like [`unavailable`](Self::unavailable), where the service has said how long to wait. This message waits at least
    /// that long, and so does the next probe, up to a minute.
    pub fn unavailable_for(wait: Duration, error: impl Into<BoxError>) -> Self {
        Self::new(IncidentKind::Unavailable, Next::After(wait.min(MAX_DURATION)), error)
    }

    /// A service has refused the call for its rate, as with HTTP's 429, and may have said how long to `wait`.
    ///
    /// With [`throttle_by_key`](crate::Consumer::throttle_by_key) this holds back only the message's key. Otherwise, or for
    /// a message without a key, it is [`unavailable`](Self::unavailable).
    pub fn throttled(wait: Option<Duration>, error: impl Into<BoxError>) -> Self {
        let next = wait.map_or(Next::Backoff, |wait| Next::After(wait.min(MAX_DURATION)));
        Self(Arc::new(Details {
            kind: IncidentKind::Unavailable,
            next,
            is_throttled: true,
            reason: Reason::new(error),
        }))
    }

    /// The run was cut short, through no fault of the message or of its route. The message is released: it is delivered
    /// again at once, spends no attempt, and is not logged. So whatever returns this must not do so every time.
    pub fn interrupted(error: impl Into<BoxError>) -> Self {
        Self::new(IncidentKind::Handler, Next::Release, error)
    }

    /// This failure as an error that a Tower layer can return. It keeps its meaning when it is converted back, even if it
    /// has become the `source` of another error.
    pub fn into_boxed_error(self) -> BoxError {
        Box::new(FailureAsError(self))
    }

    pub(crate) fn new(kind: IncidentKind, next: Next, error: impl Into<BoxError>) -> Self {
        Self::with_reason(kind, next, Reason::new(error))
    }

    pub(crate) fn with_reason(kind: IncidentKind, next: Next, reason: Reason) -> Self {
        Self(Arc::new(Details { kind, next, is_throttled: false, reason }))
    }

    pub(crate) fn of_kind(kind: IncidentKind, error: impl Into<BoxError>) -> Self {
        Self::new(kind, Next::Backoff, error)
    }

    pub(crate) fn panicked(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        Self::of_kind(IncidentKind::Panic, format!("the handler panicked: {}", text.unwrap_or("no message")))
    }

    pub(crate) fn kind(&self) -> IncidentKind {
        self.0.kind
    }

    pub(crate) fn next(&self) -> Next {
        self.0.next
    }

    pub(crate) fn is_throttled(&self) -> bool {
        self.0.is_throttled
    }

    pub(crate) fn reason(&self) -> &Reason {
        &self.0.reason
    }

    pub(crate) fn error(&self) -> &(dyn Error + Send + Sync + 'static) {
        self.0.reason.error()
    }
}

/// Runs a handler, turning a panic in its call or in its future into a failure.
pub(crate) async fn catch_panic<T>(run: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|panic| Err(Failure::panicked(&*panic)))
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error: BoxError = error.into();
        let error = match error.downcast::<FailureAsError>() {
            Ok(wrapper) => return wrapper.0,
            Err(error) => error,
        };
        let causes = std::iter::successors(error.source(), |cause| (*cause).source());
        let wrapped = causes.take(MAX_CAUSES).find_map(|cause| cause.downcast_ref::<FailureAsError>());
        let Some((kind, next, is_throttled)) = wrapped.map(|it| (it.0.kind(), it.0.next(), it.0.is_throttled())) else {
            return Self::retry(error);
        };
        Self(Arc::new(Details { kind, next, is_throttled, reason: Reason::new(error) }))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.reason)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure").field("reason", &self.0.reason).field("next", &self.0.next).finish()
    }
}

/// `Failure` cannot be an `Error` itself while every `Error` converts into it, so it crosses Tower layers in this.
#[derive(Debug)]
struct FailureAsError(Failure);

impl fmt::Display for FailureAsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for FailureAsError {}
