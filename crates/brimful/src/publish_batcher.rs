//! Lets concurrent publishes share a call. The first goes out at once, and those that arrive meanwhile go together next.

use std::fmt;
use std::sync::Arc;

use brimful_broker::tracking::Published;
use brimful_broker::{Address, Backend, Outgoing, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// How often a flusher yields to callers before it sends the next batch regardless.
const MAX_YIELDS: usize = 16;

/// The callers bound what waits here, since each has one message and awaits its answer.
#[derive(Default)]
pub(crate) struct PublishBatcher {
    /// An address is listed only while its flusher runs, so the list is short.
    batches: Mutex<Vec<(Address, Vec<Pending>)>>,
}

type Pending = (Outgoing, oneshot::Sender<Result<Published>>);

impl PublishBatcher {
    /// `None` if the broker's answer never came back.
    pub async fn publish(
        self: &Arc<Self>,
        backend: &Arc<dyn Backend>,
        address: &Address,
        message: Outgoing,
    ) -> Option<Result<Published>> {
        // A broker inside the process has no round trip to share.
        if !backend.capabilities().durable {
            return send(backend, address, vec![message]).await.pop();
        }
        let (reply, replied) = oneshot::channel();
        if self.add(address, (message, reply)) {
            // The callers own this task together: it ends once none of them waits.
            let flusher = Flusher { batcher: self.clone(), address: address.clone(), is_done: false };
            tokio::spawn(flusher.run(backend.clone()));
        }
        replied.await.ok()
    }

    /// Tells whether the address needs a new flusher.
    fn add(&self, address: &Address, pending: Pending) -> bool {
        let mut batches = self.batches.lock();
        match batches.iter_mut().find(|(known, _)| known == address) {
            Some((_, batch)) => {
                batch.push(pending);
                false
            }
            None => {
                batches.push((address.clone(), vec![pending]));
                true
            }
        }
    }
}

/// One call to the broker. It takes the slower way only if a message has a unique key.
pub(crate) async fn send(
    backend: &Arc<dyn Backend>,
    address: &Address,
    messages: Vec<Outgoing>,
) -> Vec<Result<Published>> {
    if messages.iter().any(|message| message.content.unique_key().is_some())
        && let Some(tracker) = backend.clone().tracker()
    {
        return tracker.publish_unique(address, messages).await;
    }
    backend.publish(address, messages).await.into_iter().map(|id| id.map(Published::stored)).collect()
}

/// The task that sends one address's batches, one after another.
struct Flusher {
    batcher: Arc<PublishBatcher>,
    address: Address,
    is_done: bool,
}

impl Flusher {
    async fn run(mut self, backend: Arc<dyn Backend>) {
        while let Some(batch) = self.take_batch() {
            let (messages, replies): (Vec<_>, Vec<_>) =
                batch.into_iter().filter(|(_, reply)| !reply.is_closed()).unzip();
            let results = send(&backend, &self.address, messages).await;
            let answered = replies.len();
            replies.into_iter().zip(results).for_each(|(reply, result)| drop(reply.send(result)));
            self.yield_to_callers(answered).await;
        }
    }

    /// Callers that were just answered often publish again. Yielding while more keep arriving costs microseconds, and
    /// saves them a commit of their own.
    async fn yield_to_callers(&self, answered: usize) {
        let waiting = || {
            let batches = self.batcher.batches.lock();
            batches.iter().find(|(address, _)| *address == self.address).map_or(0, |(_, batch)| batch.len())
        };
        let mut seen = waiting();
        let everyone = seen + answered;
        for _ in 0..MAX_YIELDS {
            tokio::task::yield_now().await;
            if std::mem::replace(&mut seen, waiting()) == seen || seen >= everyone {
                return;
            }
        }
    }

    fn take_batch(&mut self) -> Option<Vec<Pending>> {
        let mut batches = self.batcher.batches.lock();
        let index = batches.iter().position(|(address, _)| *address == self.address)?;
        let batch = std::mem::take(&mut batches[index].1);
        self.is_done = batch.is_empty();
        if self.is_done {
            batches.swap_remove(index);
        }
        (!self.is_done).then_some(batch)
    }
}

/// If its runtime shuts down, the waiting callers get an error, and the next publish starts a new flusher.
impl Drop for Flusher {
    fn drop(&mut self) {
        if !self.is_done {
            self.batcher.batches.lock().retain(|(address, _)| *address != self.address);
        }
    }
}

impl fmt::Debug for PublishBatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PublishBatcher").finish_non_exhaustive()
    }
}
