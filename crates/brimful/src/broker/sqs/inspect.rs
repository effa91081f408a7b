//! Depths and dead letters. Nothing here creates a queue.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::Sqs;
use super::dead::Scan;
use super::remote::Remote;
use super::target::Target;
use crate::broker::contract::{Address, Inspector};
use crate::broker::polling::until;
use crate::{DeadLetterPage, Error, Result, Selection, Stats};

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

#[async_trait]
impl Inspector for Sqs {
    async fn queues(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn stats(&self, address: &Address) -> Result<Stats> {
        let target = self.target(address)?;
        let Some(queue) = target.existing_queue().await? else {
            return Ok(Stats {
                ready: Some(0),
                delayed: Some(0),
                in_flight: Some(0),
                dead: Some(0),
                ..Stats::default()
            });
        };
        // The dead-letter queue may be out of these credentials' reach.
        let dead = async { Some(target.existing_dead_letters(&queue).await.ok()??.depths().await.ok()?.total()) };
        let (depths, dead) = tokio::join!(queue.depths(), dead);
        let [ready, delayed, in_flight] = depths.map(|depths| [depths.ready, depths.delayed, depths.hidden])?.map(Some);
        Ok(Stats { ready, delayed, in_flight, dead, ..Stats::default() })
    }

    async fn wait_idle(&self, address: &Address) -> Result<()> {
        let Some(queue) = self.target(address)?.existing_queue().await? else { return Ok(()) };
        until(BETWEEN_LOOKS, || async { Ok(queue.depths().await?.total() == 0) }).await
    }

    async fn dead_letters(&self, address: &Address, limit: usize, _after: Option<&str>) -> Result<DeadLetterPage> {
        let target = self.target(address)?;
        let Some((queue, dead_letters)) = both(&target).await? else { return Ok(DeadLetterPage::default()) };
        let _alone = target.scanning.lock().await;
        Ok(DeadLetterPage { messages: Scan::new(&queue, &dead_letters, address).sample(limit).await?, next: None })
    }

    async fn redrive(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, which, true).await
    }

    async fn delete_dead_letters(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, which, false).await
    }

    async fn groups(&self, address: &Address) -> Result<Vec<String>> {
        let target = self.target(address)?;
        if let Some(queue) = target.existing_queue().await?
            && target.chosen.is_some()
        {
            target.existing_dead_letters(&queue).await?;
        }
        Ok(Vec::new())
    }

    async fn remove_group(&self, _: &Address) -> Result<bool> {
        Err(Error::settings("an SQS queue has no groups; to drop its backlog, purge it with AWS's tools"))
    }
}

impl Sqs {
    async fn remove_dead(&self, address: &Address, which: Selection, redrives: bool) -> Result<u64> {
        let target = self.target(address)?;
        let Some((queue, dead_letters)) = both(&target).await? else { return Ok(0) };
        let _alone = target.scanning.lock().await;
        Scan::new(&queue, &dead_letters, address).remove(which, redrives).await
    }
}

async fn both(target: &Target) -> Result<Option<(Arc<Remote>, Arc<Remote>)>> {
    let Some(queue) = target.existing_queue().await? else { return Ok(None) };
    Ok(target.existing_dead_letters(&queue).await?.map(|dead_letters| (queue, dead_letters)))
}
