//! Has the broker remove what has expired, beside a running consumer.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::tracking::Tracker;
use tokio::time::{Instant, sleep};

use super::in_time;
use crate::engine::Engine;
use crate::queue::Queue;

/// How often a consumer that has settled anything since the last time tidies.
const WHILE_BUSY: Duration = Duration::from_secs(2);
/// What has expired counts as absent already, so an idle consumer only has space to win back.
const WHILE_IDLE: Duration = Duration::from_secs(60);

/// Runs for as long as its subscription does.
pub(crate) async fn remove_expired(queue: Queue, tracker: Arc<dyn Tracker>, engine: Arc<Engine>) {
    engine.ended.run_until_cancelled(keep_tidying(&queue, &*tracker, &engine)).await;
}

async fn keep_tidying(queue: &Queue, tracker: &dyn Tracker, engine: &Engine) {
    let settled = || {
        let counts = engine.read(|state| state.counts());
        counts.acknowledged + counts.dead + counts.released
    };
    let (mut seen, mut tidied_at, mut is_failing) = (0, Instant::now(), false);
    loop {
        sleep(WHILE_BUSY).await;
        if std::mem::replace(&mut seen, settled()) == seen && tidied_at.elapsed() < WHILE_IDLE {
            continue;
        }
        let result = loop {
            let began = Instant::now();
            match in_time(tracker.remove_expired(&queue.address)).await {
                // Resting for as long as the piece took leaves the broker to the consumers for half of the time.
                Ok(true) => sleep(began.elapsed()).await,
                last => break last,
            }
        };
        if let (false, Err(error)) = (std::mem::replace(&mut is_failing, result.is_err()), result) {
            tracing::warn!(queue = queue.name(), "cannot remove finished messages that have expired: {error}");
        }
        tidied_at = Instant::now();
    }
}
