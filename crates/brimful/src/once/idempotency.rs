//! Publishing under an idempotency key: a `once` whose creator publishes, and whose result is the message's id.

use std::time::Duration;

use brimful_broker::limits::CALL_TIMEOUT;
use brimful_broker::shared::idempotency::{IdempotencyKey, RETENTION};
use brimful_broker::tracking::Published;
use brimful_broker::{Content, Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::store_handle::StoreHandle;
use super::waiters::coordinator_gone;
use crate::digest::short_digest;
use crate::message::Message;
use crate::queue::Queue;

/// Longer than a claim's default lease, so that a repeat can take over from a publisher that crashed.
const WAIT: Duration = Duration::from_secs(12);
const FINGERPRINT_BYTES: usize = 16;

#[derive(Serialize, Deserialize)]
struct Recorded {
    fingerprint: String,
    answer: Value,
}

impl Queue {
    /// Publishes a message, unless this queue has had one under the same idempotency key in the last 24 hours. A repeat
    /// gives the first id. The same key with another body, type or message key is an [`ErrorKind::Conflict`].
    ///
    /// The message is published first and the key recorded second, so a crash between the two may repeat a message, and
    /// never loses one. If the future is dropped, both steps go on.
    pub async fn publish_once(&self, idempotency_key: impl AsRef<str>, message: Message) -> Result<String> {
        self.publish_once_detailed(idempotency_key, message).await.map(|published| published.id)
    }

    /// The same as [`publish_once`](Self::publish_once), and tells whether a waiting message
    /// [absorbed](Message::with_unique_key) the first publish.
    pub async fn publish_once_detailed(&self, idempotency_key: impl AsRef<str>, message: Message) -> Result<Published> {
        self.check_message(&message)?;
        // Headers and the delay are left out, since a true repeat may have a new trace id, or less time to go.
        let Content { message_type, key, body, .. } = message.content.clone();
        let [message_type, key] = [message_type, key].map(Option::unwrap_or_default);
        let (queue, content) = (self.clone(), [message_type.as_bytes(), key.as_bytes(), &body]);
        self.idempotent(idempotency_key.as_ref(), &content, async move { queue.publish_detailed(message).await }).await
    }

    /// [`publish_once`](Self::publish_once) for any way of publishing, such as a batch. It runs `publishing` and records
    /// its output under the key. A repeat within 24 hours gets that output, and its own `publishing` does not run.
    ///
    /// `content` is whatever must be the same in a repeat; if it differs, that is an [`ErrorKind::Conflict`]. An error
    /// from `publishing` is not recorded. It may take 15 seconds, and its output 1 MiB as JSON.
    pub async fn idempotent<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        idempotency_key: &str,
        content: &[&[u8]],
        publishing: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.check_for_publishing()?;
        let key = IdempotencyKey::new(idempotency_key, ErrorKind::Settings)?;
        // A caller that gives up will repeat, so the key must still be recorded. The `once`'s timeouts end this task.
        let both_steps =
            publish_and_record(self.store.clone(), key, short_digest(content, FINGERPRINT_BYTES), publishing);
        tokio::spawn(both_steps).await.unwrap_or_else(|_| Err(coordinator_gone()))
    }
}

async fn publish_and_record<T: Serialize + DeserializeOwned>(
    store: StoreHandle,
    key: IdempotencyKey,
    fingerprint: String,
    publishing: impl Future<Output = Result<T>>,
) -> Result<T> {
    let keys = store.once("idempotency").wait(WAIT).timeout(CALL_TIMEOUT).keep(RETENTION);
    let mut own = None;
    let publish = |_| async {
        let answer = serde_json::to_value(own.insert(publishing.await).as_ref().map_err(Error::clone)?)?;
        Ok(Recorded { fingerprint: fingerprint.clone(), answer })
    };
    match (keys.run(key.as_str(), publish).await, own) {
        // An error now would only have the caller publish it again.
        (Err(error), Some(Ok(answer))) => {
            tracing::warn!(queue = &*store.name, "published, but a repeat may be published too: {error}");
            Ok(answer)
        }
        (_, Some(own)) => own,
        (Ok(first), None) => match T::deserialize(first.answer) {
            Ok(answer) if first.fingerprint == fingerprint => Ok(answer),
            _ => Err(key.conflict("message")),
        },
        (Err(error), None) => Err(match error.kind() {
            ErrorKind::TimedOut => Error::new(
                ErrorKind::TimedOut,
                format!(
                    "the first message with the idempotency key {:?} is still being published; try again",
                    key.as_str()
                ),
            ),
            ErrorKind::CreatorFailed | ErrorKind::ClaimLost => Error::unavailable(
                "the broker or the store was too slow, and the message may or may not be published; try again",
            ),
            _ => error,
        }),
    }
}
