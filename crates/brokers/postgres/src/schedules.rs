//! The records of schedules.

use brimful_broker::schedules::{ScheduleStore, StoredSchedule};
use brimful_broker::{Address, Outgoing, Result, async_trait};
use tokio_postgres::types::Type;

use crate::broker::{Postgres, queue_topic};
use crate::connection::Parameters;
use crate::content::Columns;
use crate::rows::column;

#[async_trait]
impl ScheduleStore for Postgres {
    async fn read_schedule(&self, address: &Address, name: &str) -> Result<StoredSchedule> {
        // Keeping the record elsewhere until the schema is migrated would repeat or lose ticks then.
        self.check_migrated("schedules")?;
        let sql = "SELECT (SELECT record FROM brimful.schedules WHERE queue = $1 AND name = $2), clock_timestamp()";
        let row = self.database.row(sql, &[(&&*address.queue, Type::TEXT), (&name.as_bytes(), Type::BYTEA)]).await?;
        let record = column::<Option<&[u8]>>(&row, 0)?.map(|record| String::from_utf8_lossy(record).into_owned());
        Ok(StoredSchedule { record, now: column(&row, 1)? })
    }

    async fn advance_schedule(
        &self,
        address: &Address,
        name: &str,
        expected: Option<&str>,
        record: &str,
        messages: Vec<Outgoing>,
    ) -> Result<bool> {
        let (queue, columns) = (&*address.queue, Columns::of(&messages));
        let (name, expected, record) = (name.as_bytes(), expected.map(str::as_bytes), record.as_bytes());
        let schedule: &Parameters<'_> = &[(&name, Type::BYTEA), (&expected, Type::BYTEA), (&record, Type::BYTEA)];
        let sql = "SELECT brimful.advance_schedule($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let has_advanced =
            column(&self.database.row(sql, &[&columns.parameters(&queue), schedule].concat()).await?, 0)?;
        if has_advanced {
            self.listener.wake_local(&queue_topic(queue));
        }
        Ok(has_advanced)
    }
}
