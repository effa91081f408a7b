//! Depths and dead letters. Nothing here creates a queue, except that a redrive needs one.

use std::sync::atomic::Ordering;
use std::time::Duration;

use brimful_broker::shared::polling::poll_until;
use brimful_broker::{Address, DeadLetterPage, Error, Inspector, Result, Selection, Stats, async_trait};
use bytes::Bytes;

use crate::backend::RabbitMq;
use crate::dead_letters::{Removal, Scan};
use crate::errors::no_queue;
use crate::queue::Queue;

/// The least pause between checks in `wait_idle`.
const IDLE_POLL: Duration = Duration::from_millis(100);
/// A message on its way between two queues is counted in neither, so idleness must be seen this many times in a row.
const IDLE_CHECKS: usize = 3;

#[async_trait]
impl Inspector for RabbitMq {
    async fn stats(&self, address: &Address) -> Result<Stats> {
        let queue = self.queue(address)?;
        let mut stats = Stats::default();
        stats.delayed = Some(queue.delays.depth(&queue.server, false).await?);
        stats.ready = Some(ready(&queue).await?);
        stats.dead = queue.server.depth(&queue.dead_letter_queue).await?.or(queue.settings.creates.then_some(0));
        Ok(stats)
    }

    async fn wait_idle(&self, address: &Address) -> Result<()> {
        let queue = self.queue(address)?;
        let is_empty = async |thorough| {
            let holds_none = || queue.unacknowledged.load(Ordering::Relaxed) == 0;
            Ok(holds_none()
                && queue.delays.depth(&queue.server, thorough).await? == 0
                && ready(&queue).await? == 0
                && holds_none())
        };
        let stays_empty = || async {
            for _ in 1..IDLE_CHECKS {
                if !is_empty(false).await? {
                    return Ok(false);
                }
                tokio::time::sleep(IDLE_POLL).await;
            }
            is_empty(true).await
        };
        poll_until(IDLE_POLL, stays_empty).await
    }

    async fn dead_letters(&self, address: &Address, limit: usize, _after: Option<&str>) -> Result<DeadLetterPage> {
        let (queue, mut page) = (self.queue(address)?, DeadLetterPage::default());
        if let Some(scan) = Scan::open(&queue, address).await? {
            page.messages = scan.sample(limit).await?;
        }
        Ok(page)
    }

    async fn redrive(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, which, Removal::Redrive).await
    }

    async fn redrive_with_body(&self, address: &Address, id: &str, body: Bytes) -> Result<bool> {
        Ok(self.remove_dead(address, Selection::ids([id]), Removal::RedriveWith(body)).await? > 0)
    }

    async fn delete_dead_letters(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, which, Removal::Delete).await
    }

    /// A queue has no groups. This still looks the queues up, so that a caller can use it to check their names.
    async fn groups(&self, address: &Address) -> Result<Vec<String>> {
        let queue = self.queue(address)?;
        ready(&queue).await?;
        queue.has_dead_letter_queue().await.map(|_| Vec::new())
    }

    async fn remove_group(&self, _: &Address) -> Result<bool> {
        Err(Error::settings("a RabbitMQ queue has no groups; to drop its backlog, purge it with RabbitMQ's tools"))
    }
}

impl RabbitMq {
    async fn remove_dead(&self, address: &Address, which: Selection, how: Removal) -> Result<u64> {
        let queue = self.queue(address)?;
        let Some(scan) = Scan::open(&queue, address).await? else { return Ok(0) };
        scan.remove(which, how).await
    }
}

/// A missing queue is empty if `create` will make it.
async fn ready(queue: &Queue) -> Result<u64> {
    let depth = queue.server.depth(queue.name()).await?;
    depth.or(queue.settings.creates.then_some(0)).ok_or_else(|| no_queue(queue.name()))
}
