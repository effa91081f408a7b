//! Finding a message and acting on it. What only looks uses a reading connection, and the rest are jobs for the writer
//! thread. `tracking.sql` describes the tables.

pub(crate) mod act;
pub(crate) mod cancellations;
mod cursor;
pub(crate) mod describe;
mod find;
pub(crate) mod finished;
pub(crate) mod marks;
pub(crate) mod notes;
pub(crate) mod purge;
mod removal;
pub(crate) mod scan;
pub(crate) mod tidy;
pub(crate) mod unique;

use brimful_broker::shared::chunks::chunk_len;
use brimful_broker::tracking::{Acted, Published, Purged, Scanned, Scope, Tracker, bad_cursor};
use brimful_broker::{Address, MessageInfo, Outgoing, Result, async_trait};
use bytes::Bytes;

#[cfg(test)]
pub(crate) use self::cursor::Cursor;
use crate::broker::{MESSAGES_PER_WRITE, Sqlite};
use crate::transaction::now;

/// `parse` gives `None` for a text that is no cursor.
fn parse_cursor<T>(after: Option<&str>, parse: fn(&str) -> Option<T>) -> Result<Option<T>> {
    after.map(|text| parse(text).ok_or_else(bad_cursor)).transpose()
}

#[async_trait]
impl Tracker for Sqlite {
    async fn message(&self, address: &Address, id: &str) -> Result<Option<MessageInfo>> {
        let Some(message) = self.number(id) else { return Ok(None) };
        let (address, ids) = (address.clone(), self.ids.clone());
        self.lookups.read(move |db| describe::message(db, &address, &ids, message, now())).await
    }

    async fn scan(&self, address: &Address, scope: Scope<'_>, limit: usize, after: Option<&str>) -> Result<Scanned> {
        let (address, ids, after) = (address.clone(), self.ids.clone(), parse_cursor(after, cursor::Cursor::parse)?);
        let (state, key) = (scope.state, scope.key.map(str::to_owned));
        let scanned = self
            .lookups
            .read(move |db| scan::scan(db, &address, &ids, Scope { state, key: key.as_deref() }, limit, after, now()));
        scanned.await
    }

    async fn cancel(&self, address: &Address, id: &str) -> Result<Acted> {
        let Some(message) = self.number(id) else { return Ok(Acted::NotFound) };
        let (address, ids) = (address.clone(), self.ids.clone());
        self.writer.write(move |transaction| act::cancel(transaction, &address, &ids, message)).await
    }

    async fn run_now(&self, address: &Address, id: &str) -> Result<Acted> {
        let Some(message) = self.number(id) else { return Ok(Acted::NotFound) };
        let (address, ids) = (address.clone(), self.ids.clone());
        self.writer.write(move |transaction| act::run_now(transaction, &address, &ids, message)).await
    }

    async fn set_progress(&self, address: &Address, id: &str, progress: Bytes) -> Result<bool> {
        let Some(message) = self.number(id) else { return Ok(false) };
        let address = address.clone();
        self.writer.write(move |transaction| act::set_progress(transaction, &address, message, &progress)).await
    }

    async fn delete_waiting(&self, address: &Address, ids: &[String]) -> Result<u64> {
        let (address, messages): (_, Vec<_>) = (address.clone(), ids.iter().filter_map(|id| self.number(id)).collect());
        self.writer.write(move |transaction| act::delete_waiting(transaction, &address, &messages)).await
    }

    async fn purge(&self, address: &Address, after: Option<&str>) -> Result<Purged> {
        let (address, after) = (address.clone(), parse_cursor(after, purge::Progress::parse)?);
        self.writer.write(move |transaction| purge::purge(transaction, &address, after)).await
    }

    async fn remove_expired(&self, address: &Address) -> Result<bool> {
        let (looked_at, swept_to) = (address.clone(), *self.swept_to.lock());
        let found = self.lookups.read(move |db| tidy::find(db, &looked_at, swept_to, now())).await?;
        let (address, swept_to, has_more) = (address.clone(), found.swept_to, found.has_more);
        if !found.is_empty() {
            self.writer.write(move |transaction| tidy::remove(transaction, &address, &found)).await?;
        }
        *self.swept_to.lock() = swept_to;
        Ok(has_more)
    }

    async fn publish_unique(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<Published>> {
        let (total, mut rest) = (messages.len(), messages.into_iter());
        let mut results = Vec::with_capacity(total);
        while results.len() < total {
            let count = chunk_len(rest.as_slice().iter().take(MESSAGES_PER_WRITE).map(|it| it.content.size()));
            let chunk: Vec<_> = rest.by_ref().take(count).collect();
            let (_room, queue, ids) = (self.room_for(&chunk).await, address.queue.clone(), self.ids.clone());
            match self.writer.write(move |transaction| unique::publish(transaction, &queue, &ids, &chunk)).await {
                Ok(published) => results.extend(published.into_iter().map(Ok)),
                // Going on would store later messages of a key without the earlier ones.
                Err(error) => results.resize(total, Err(error)),
            }
        }
        results
    }
}
