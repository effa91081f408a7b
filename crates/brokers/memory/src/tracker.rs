//! The contract's calls for tracking and schedules.

use brimful_broker::schedules::{ScheduleStore, StoredSchedule};
use brimful_broker::tracking::{Acted, Published, Scanned, Scope, Tracker, bad_cursor};
use brimful_broker::{Address, MessageInfo, Outgoing, Result, async_trait};
use bytes::Bytes;
use tokio::time::Instant;

use crate::broker::Memory;
use crate::group::Group;

impl Memory {
    /// Runs `work` on the number of the message with this id, if the id and the group can exist.
    fn on_message<T>(
        &self,
        address: &Address,
        id: &str,
        work: impl FnOnce(&mut Group, u64, Instant) -> T,
    ) -> Option<T> {
        let number = self.shared.ids.number(id)?;
        self.queue(address).visit(&address.group, |group, now| work(group, number, now))
    }
}

#[async_trait]
impl Tracker for Memory {
    async fn message(&self, address: &Address, id: &str) -> Result<Option<MessageInfo>> {
        Ok(self.on_message(address, id, |group, number, now| group.message(number, &self.shared, now)).flatten())
    }

    /// A cursor is the position reached, and the last one that there was when the listing began.
    async fn scan(&self, address: &Address, scope: Scope<'_>, limit: usize, after: Option<&str>) -> Result<Scanned> {
        // A loop over the pieces must not starve consumers on its thread.
        tokio::task::yield_now().await;
        let parse = |cursor: &str| cursor.split_once('.').and_then(|(at, end)| at.parse().ok().zip(end.parse().ok()));
        let (after, end): (u64, u64) =
            after.map_or(Some((0, self.shared.next_number())), parse).ok_or_else(bad_cursor)?;
        let range = after.saturating_add(1)..=end;
        let piece =
            self.queue(address).visit(&address.group, |group, now| group.scan(scope, range, limit, &self.shared, now));
        let ((found, reached), cursor) = (piece.unwrap_or_default(), |position| format!("{position}.{end}"));
        let messages = found.into_iter().map(|(position, message)| (cursor(position), message)).collect();
        Ok(Scanned { messages, next: reached.map(cursor) })
    }

    async fn cancel(&self, address: &Address, id: &str) -> Result<Acted> {
        let cancel = |group: &mut Group, number, now| group.cancel(number, address.keep_finished, &self.shared, now);
        Ok(self.on_message(address, id, cancel).unwrap_or(Acted::NotFound))
    }

    async fn run_now(&self, address: &Address, id: &str) -> Result<Acted> {
        let acted = self.on_message(address, id, |group, number, now| group.run_now(number, &self.shared, now));
        Ok(acted.unwrap_or(Acted::NotFound))
    }

    async fn set_progress(&self, address: &Address, id: &str, progress: Bytes) -> Result<bool> {
        Ok(self.on_message(address, id, |group, number, _| group.set_progress(number, progress)) == Some(true))
    }

    async fn delete_waiting(&self, address: &Address, ids: &[String]) -> Result<u64> {
        let numbers = ids.iter().filter_map(|id| self.shared.ids.number(id));
        Ok(self.queue(address).visit(&address.group, |group, now| group.delete_waiting(numbers, now)).unwrap_or(0))
    }

    async fn remove_expired(&self, address: &Address) -> Result<bool> {
        let queue = self.queue(address);
        Ok((queue.visit(&address.group, Group::remove_expired) == Some(true)) | queue.sweep_unique_keys())
    }

    async fn publish_unique(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<Published>> {
        tokio::task::coop::consume_budget().await;
        self.queue(address).publish(messages).await
    }
}

#[async_trait]
impl ScheduleStore for Memory {
    async fn read_schedule(&self, address: &Address, name: &str) -> Result<StoredSchedule> {
        let record = self.queue(address).schedules.lock().get(name).cloned();
        Ok(StoredSchedule { record, now: self.shared.clock.now() })
    }

    async fn advance_schedule(
        &self,
        address: &Address,
        name: &str,
        expected: Option<&str>,
        record: &str,
        messages: Vec<Outgoing>,
    ) -> Result<bool> {
        self.queue(address).advance_schedule(name, expected, record, messages).await
    }
}
