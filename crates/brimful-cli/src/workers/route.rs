//! The handler of a `worker: true` route.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use brimful::{Consumer, Context, Failure, Queue, Raw};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::pool::{Pool, RunId};
use super::protocol::Run;
use super::worker::Outcome;
use crate::settings::QueueSettings;
use crate::traces::trace_of_run;

/// A run that no worker can take is released after this long, or half of its timeout if that is less.
const LONGEST_WAIT_FOR_WORKER: Duration = Duration::from_secs(1);

/// Call it after the other routes have been added, since they may set a grace period too.
pub fn add_worker_routes(
    mut consumer: Consumer,
    pool: &Arc<Pool>,
    settings: &QueueSettings,
    queue: &Queue,
) -> Consumer {
    for (name, route) in settings.routes.iter().filter(|(_, route)| route.goes_to_workers) {
        let handler = Arc::new(Handler {
            pool: pool.clone(),
            route: name.as_str().into(),
            is_ordered: settings.ordered || queue.capabilities().always_ordered,
            at_most_once: settings.ack_before,
        });
        // A cancelled run keeps its slot and its key until its worker has stopped it.
        consumer = consumer.grace_period(Duration::MAX);
        consumer = match route.batch {
            None => consumer.on(name, move |_: Raw, cx: Context| {
                let handler = handler.clone();
                async move { handler.handle(trace_of_run(Some(&cx)), Arc::new([cx])).await.of(0) }
            }),
            Some(batching) => consumer.on_batch(name, batching, move |_: Vec<Raw>, messages: Vec<Context>| {
                let handler = handler.clone();
                async move {
                    let count = messages.len();
                    let outcome = handler.handle(trace_of_run(None), messages.into()).await;
                    Ok::<_, Failure>((0..count).map(|index| outcome.of(index)).collect::<Vec<_>>())
                }
            }),
        };
    }
    consumer
}

struct Handler {
    pool: Arc<Pool>,
    route: Arc<str>,
    is_ordered: bool,
    at_most_once: bool,
}

/// Tells the pool if the engine drops a run that its worker still has.
struct Started<'a> {
    handler: &'a Handler,
    id: Option<RunId>,
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.handler.pool.cancel(id, self.handler.is_ordered);
            self.handler.pool.abandon(id);
        }
    }
}

impl Handler {
    async fn handle(&self, trace: Vec<(String, String)>, messages: Arc<[Context]>) -> Outcome {
        let run = Run { route: self.route.clone(), messages, trace };
        let cx = &run.messages[0];
        // From this check on, the engine waits for a cancelled run, and does not just drop it.
        let started = match (!cx.is_cancelled()).then(|| self.pool.start(&run)) {
            Some(None) => Box::pin(self.wait_for_worker(&run)).await,
            started => started.flatten(),
        };
        let Some((id, mut ending)) = started else {
            return Outcome::failed(Failure::interrupted("no worker could take the message"));
        };
        let mut started = Started { handler: self, id: Some(id) };
        let outcome = tokio::select! {
            biased;
            outcome = &mut ending => outcome,
            () = cx.cancelled() => {
                self.pool.cancel(id, self.is_ordered);
                ending.await
            }
        };
        started.id = None;
        outcome.unwrap_or_else(|_| Outcome::failed(Failure::interrupted("the worker is gone")))
    }

    /// The engine seldom starts a run that no worker can take: one may just have left, or still be stopping its key.
    async fn wait_for_worker(&self, run: &Run) -> Option<(RunId, oneshot::Receiver<Outcome>)> {
        let cx = &run.messages[0];
        let time_left = cx.deadline().duration_since(std::time::SystemTime::now()).unwrap_or_default();
        let mut giving_up = pin!(sleep_until(Instant::now() + LONGEST_WAIT_FOR_WORKER.min(time_left / 2)));
        loop {
            let changed = self.pool.changed.notified();
            if let Some(started) = self.pool.start(run) {
                return Some(started);
            }
            tokio::select! {
                biased;
                () = cx.cancelled() => return None,
                // A message that is acknowledged already cannot be released.
                () = &mut giving_up, if !self.at_most_once => return None,
                () = changed => {}
            }
        }
    }
}
