//! One call of a target, and how it can fail.

use std::time::{Duration, SystemTime};

use brimful::{Context, Failure};
use bytes::Bytes;
use hyper::header::HeaderValue;

use crate::traces::trace_of_run;

/// How much of a reply or of standard error a failure's reason keeps.
pub(super) const EXCERPT_BYTES: usize = 1024;
/// The longest answer to a batch.
pub(super) const MAX_REPLY_BYTES: usize = 8 * 1024 * 1024;

pub(super) struct Call<'a> {
    /// The name of the queue or the `once` in the settings.
    pub name: &'a str,
    pub body: Bytes,
    pub subject: Subject<'a>,
    pub run: &'a mut Run,
    /// Whether the call may be sent again if the handler may have got it.
    pub may_repeat: bool,
}

/// What lets a handler tell one run of a message from another.
pub(super) struct Run {
    /// It rises by one for each further call in the same run. The engine numbers runs in microseconds, and a call takes
    /// longer than one, so the next run's number is higher still.
    pub number: u64,
    pub deadline: SystemTime,
}

impl Run {
    pub fn of(cx: &Context) -> Self {
        Self { number: cx.run(), deadline: cx.deadline() }
    }

    pub fn deadline_in_unix_millis(&self) -> u64 {
        self.deadline.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.duration_since(SystemTime::now()).unwrap_or_default()
    }
}

/// What a call is for.
pub(super) enum Subject<'a> {
    Message(&'a Context),
    Batch { id: String, message_type: Option<&'a str>, size: usize },
    Creation { id: String, creation: Creation<'a> },
}

/// One run of a `once`'s creator.
pub struct Creation<'a> {
    pub key: &'a str,
    pub fence: u64,
    pub deadline: SystemTime,
    /// The `Content-Type` of the caller's request.
    pub content_type: Option<HeaderValue>,
}

impl Subject<'_> {
    pub fn id(&self) -> &str {
        match self {
            Self::Message(cx) => cx.id(),
            Self::Batch { id, .. } | Self::Creation { id, .. } => id,
        }
    }

    pub fn message_type(&self) -> Option<&str> {
        match self {
            Self::Message(cx) => cx.message_type(),
            Self::Batch { message_type, .. } => *message_type,
            Self::Creation { .. } => None,
        }
    }

    pub fn message(&self) -> Option<&Context> {
        match self {
            Self::Message(cx) => Some(cx),
            Self::Batch { .. } | Self::Creation { .. } => None,
        }
    }

    /// The message, if its handler's reply is to be kept as its result.
    pub fn wants_result(&self) -> Option<&Context> {
        self.message().filter(|cx| cx.keeps_result())
    }

    pub fn is_one_message(&self) -> bool {
        matches!(self, Self::Message(_) | Self::Batch { size: 1, .. })
    }

    pub fn trace(&self) -> Vec<(String, String)> {
        trace_of_run(self.message())
    }

    /// Refuses a batch's reply that was cut off. A creator's result has a lower limit, which `once` checks.
    pub fn check_reply_size(&self, reply: Vec<u8>) -> Result<Vec<u8>, Failure> {
        if matches!(self, Self::Batch { .. }) && reply.len() > MAX_REPLY_BYTES {
            let reason = "the answer to the batch is over the limit of 8 MiB; it need only list the ids that failed";
            return Err(Failure::retry(reason));
        }
        Ok(reply)
    }
}

pub(super) struct CallError {
    pub cause: Cause,
    pub failure: Failure,
}

/// Why a call failed, as far as it matters to the rest of a batch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// The handler refused the body for its size, and so did none of the work.
    TooLarge,
    /// One message in the body may be to blame.
    Content,
    /// Any other call would fail too.
    Outage,
    Other,
}

impl Cause {
    pub fn of(self, failure: Failure) -> CallError {
        CallError { cause: self, failure }
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        Cause::Other.of(failure)
    }
}

/// A failure's reason: `what` happened, followed by the handler's output if there is any.
pub(super) fn reason(what: String, output: &[u8]) -> String {
    match String::from_utf8_lossy(output).trim() {
        "" => what,
        output => format!("{what}: {output}"),
    }
}
