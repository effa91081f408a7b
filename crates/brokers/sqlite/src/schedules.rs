//! The records of schedules.

use std::time::SystemTime;

use brimful_broker::schedules::{ScheduleStore, StoredSchedule};
use brimful_broker::{Address, Outgoing, Result, async_trait};
use rusqlite::{Connection, OptionalExtension};

use crate::broker::Sqlite;
use crate::groups;

fn record_of(db: &Connection, queue: &str, name: &str) -> rusqlite::Result<Option<String>> {
    db.prepare_cached("SELECT record FROM brimful_schedules WHERE queue = ?1 AND name = ?2")?
        .query_row((queue, name), |row| row.get(0))
        .optional()
}

#[async_trait]
impl ScheduleStore for Sqlite {
    async fn read_schedule(&self, address: &Address, name: &str) -> Result<StoredSchedule> {
        let (queue, name) = (address.queue.clone(), name.to_owned());
        let record = self.lookups.read(move |db| record_of(db, &queue, &name)).await?;
        Ok(StoredSchedule { record, now: SystemTime::now() })
    }

    async fn advance_schedule(
        &self,
        address: &Address,
        name: &str,
        expected: Option<&str>,
        record: &str,
        messages: Vec<Outgoing>,
    ) -> Result<bool> {
        let (queue, name) = (address.queue.clone(), name.to_owned());
        let (expected, record) = (expected.map(str::to_owned), record.to_owned());
        let _room = self.room_for(&messages).await;
        let advanced = self.writer.write(move |transaction| {
            if record_of(transaction.db, &queue, &name)? != expected {
                return Ok(false);
            }
            transaction
                .execute("INSERT OR REPLACE INTO brimful_schedules VALUES (?1, ?2, ?3)", (&*queue, &name, &record))?;
            // Even a publish of nothing would create the queue.
            if !messages.is_empty() {
                groups::publish(transaction, &queue, &messages)?;
            }
            Ok(true)
        });
        advanced.await
    }
}
