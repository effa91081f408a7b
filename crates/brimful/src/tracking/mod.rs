//! Finding a message, and acting on it.

pub(crate) mod act;
pub(crate) mod list;
pub(crate) mod tidy;

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::limits::{CALL_TIMEOUT, MAX_DURATION};
use brimful_broker::tracking::Tracker;
use brimful_broker::{Error, ErrorKind, MessageInfo, Result};
use tokio::time::{Instant, sleep_until, timeout};

use crate::queue::Queue;

/// The brokers that have tracking, for errors that name the remedy.
pub(crate) const TRACKING_BROKERS: &str = "SQLite, PostgreSQL or a Redis stream with a group";
/// A wait looks again after these pauses, doubling from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

impl Queue {
    /// Keeps done and cancelled messages for this long, with their [results](crate::Context::set_result). By default they
    /// are not kept. Set it alike wherever the queue is published to, consumed or cancelled from.
    ///
    /// If the broker has no [tracking](crate::broker::Capabilities::tracking), every call on the queue then fails.
    #[must_use]
    pub fn with_keep_finished(mut self, keep: Duration) -> Self {
        self.address.keep_finished = keep.min(MAX_DURATION);
        self
    }

    /// The message with this id, as this group sees it. It is `None` if there never was one, or if it has finished and is
    /// not [kept](Self::with_keep_finished). Looking changes nothing.
    pub async fn message(&self, id: impl AsRef<str>) -> Result<Option<MessageInfo>> {
        let found = in_time(self.tracker("look a message up")?.message(&self.address, id.as_ref())).await?;
        Ok(found.map(|message| self.with_type_read(message)))
    }

    /// The same as [`message`](Self::message), once the message is done, cancelled or dead, or else after `longest`.
    pub async fn wait_finished(&self, id: impl AsRef<str>, longest: Duration) -> Result<Option<MessageInfo>> {
        self.watch(id.as_ref(), longest, |message| message.state.is_finished()).await
    }

    /// Looks the message up until it `is_over`, is gone, or the time is up.
    async fn watch(
        &self,
        id: &str,
        longest: Duration,
        is_over: impl Fn(&MessageInfo) -> bool,
    ) -> Result<Option<MessageInfo>> {
        let (deadline, mut pause) = (Instant::now() + longest.min(MAX_DURATION), FIRST_PAUSE);
        loop {
            let found = self.message(id).await?;
            if found.as_ref().is_none_or(&is_over) || Instant::now() >= deadline {
                return Ok(found);
            }
            sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// `action` completes "cannot …" in the error of a broker without tracking.
    pub(crate) fn tracker(&self, action: &str) -> Result<Arc<dyn Tracker>> {
        self.checked()?;
        let broker = self.capabilities();
        self.backend.clone().tracker().filter(|_| broker.tracking).ok_or_else(|| {
            let problem = format!("queue {:?}: {} cannot {action}", self.name(), broker.name);
            Error::new(ErrorKind::Unsupported, format!("{problem}; use {TRACKING_BROKERS}"))
        })
    }

    /// Gives a message without a type of its own the one that a consumer would read.
    fn with_type_read(&self, mut message: MessageInfo) -> MessageInfo {
        if message.message_type.is_none() {
            message.message_type = self.address.read_type(&message.headers, &message.body).map(Into::into);
        }
        message
    }
}

pub(crate) async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let too_slow = |_| Err(Error::unavailable(format!("the broker did not answer within {CALL_TIMEOUT:?}")));
    timeout(CALL_TIMEOUT, call).await.unwrap_or_else(too_slow)
}
