//! The store as a broker with one queue, so that the engine can consume it.

use std::sync::Arc;
use std::time::Duration;

use brimful::__private::broker_over;
use brimful::__private::contract::{
    Address, Backend, Claims, Inspector, Membership, Outgoing, Publisher, Source, async_trait,
};
use brimful::__private::polling::until;
use brimful::__private::tables::Statement;
use brimful::{DeadLetterPage, Queue, Result, Selection, Stats};

use super::source::Recipients;
use super::{Notifications, count};
use crate::mistake;

const IDLE_POLL: Duration = Duration::from_millis(50);

#[derive(Debug)]
struct AsBroker(Notifications);

impl Notifications {
    /// Its name is one that no SQS queue, and few others, would have.
    pub(crate) fn queue(&self) -> Queue {
        broker_over(Arc::new(AsBroker(self.clone()))).queue("(push)")
    }
}

fn refused<T>() -> Result<T> {
    Err(mistake("this queue is a view of notifications; use the methods of `Notifications`"))
}

#[async_trait]
impl Backend for AsBroker {
    fn claims(&self) -> Claims {
        Claims { key_order: false, groups: false, ..Claims::of_own_storage("push", true) }
    }

    async fn subscribe(&self, _: &Address, membership: Membership) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(Recipients::new(self.0.clone(), membership.lease)))
    }
}

#[async_trait]
impl Publisher for AsBroker {
    async fn publish(&self, _: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>> {
        vec![refused(); messages.len()]
    }
}

#[async_trait]
impl Inspector for AsBroker {
    /// What is being sent, or waits for a retry, counts as ready.
    async fn stats(&self, _: &Address) -> Result<Stats> {
        let sql = "SELECT CAST(sum(pending) FILTER (WHERE send_at <= {now}) AS BIGINT),
                CAST(sum(pending) FILTER (WHERE send_at > {now}) AS BIGINT), {now} - min(send_at)
            FROM (SELECT send_at, recipients - sent - failed - unregistered - cancelled AS pending
                  FROM brimful.push_notifications WHERE idle_since IS NULL) AS unfinished";
        let mut stats = Stats::default();
        if let Some(row) = self.0.tables.read(Statement::new(sql, [])).await?.first() {
            (stats.ready, stats.delayed) = (Some(count(row, 0)), Some(count(row, 1)));
            stats.oldest_age = row.integer(2).and_then(|age| age.try_into().ok()).map(Duration::from_millis);
        }
        Ok(stats)
    }

    async fn wait_idle(&self, _: &Address) -> Result<()> {
        let sql = "SELECT 1 FROM brimful.push_notifications WHERE idle_since IS NULL LIMIT 1";
        until(IDLE_POLL, async || Ok(self.0.tables.read(Statement::new(sql, [])).await?.is_empty())).await
    }

    async fn queues(&self) -> Result<Vec<String>> {
        refused()
    }

    async fn dead_letters(&self, _: &Address, _: usize, _: Option<&str>) -> Result<DeadLetterPage> {
        refused()
    }

    async fn redrive(&self, _: &Address, _: Selection) -> Result<u64> {
        refused()
    }

    async fn delete_dead_letters(&self, _: &Address, _: Selection) -> Result<u64> {
        refused()
    }

    async fn groups(&self, _: &Address) -> Result<Vec<String>> {
        refused()
    }

    async fn remove_group(&self, _: &Address) -> Result<bool> {
        refused()
    }
}
