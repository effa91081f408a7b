//! Finding messages and acting on them. Each call runs one of the functions in `sql/format_3`.

mod info;
mod listing;
mod unique;

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::tracking::{Acted, MAX_PIECE, Published, Purged, Scanned, Scope, Tracker};
use brimful_broker::{Address, MessageInfo, MessageState, Outgoing, Result, async_trait};
use bytes::Bytes;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use self::listing::Place;
use crate::broker::{Postgres, queue_topic};
use crate::connection::{Parameters, of_group};
use crate::rows::column;

// A listing's first call has no bound yet, and draws one.
const SCAN: &str = "SELECT bound, part, after_position, after_number, (message).*
    FROM brimful.scan($1, $2, $3, $4, $5, $6, coalesce($7, brimful.next_number()), $8, $9, $10)";
const PURGE: &str =
    "SELECT *, 1 AS part FROM brimful.purge_waiting($1, $2, $3, coalesce($4, brimful.next_number()), $5, $6)";

impl Postgres {
    fn number(&self, id: &str) -> Option<i64> {
        self.ids.number(id).map(u64::cast_signed)
    }

    /// Calls a function that changes waiting messages. If they are in an inbox that several groups share, it moves a batch
    /// of that to the groups.
    async fn try_change(&self, sql: &str, address: &Address, more: &Parameters<'_>) -> Result<(Row, bool)> {
        let row = self.group_row(sql, address, more).await?;
        let needs_admit = column(&row, "needs_admit")?;
        if needs_admit {
            self.move_inbox_batch(&address.queue).await?;
        }
        self.listener.wake_local(&queue_topic(&address.queue));
        Ok((row, !needs_admit))
    }

    /// Each round takes messages from the front of the inbox, so it ends.
    async fn change(&self, sql: &str, address: &Address, more: &Parameters<'_>) -> Result<Row> {
        loop {
            if let (row, true) = self.try_change(sql, address, more).await? {
                return Ok(row);
            }
        }
    }

    async fn act(&self, function: &str, address: &Address, more: &Parameters<'_>) -> Result<Acted> {
        let sql = format!("SELECT needs_admit, is_applied, (message).* FROM {function}");
        let row = self.change(&sql, address, more).await?;
        Ok(match info::read(&self.ids, &row)? {
            Some(message) if column(&row, "is_applied")? => Acted::Applied(message),
            Some(message) => Acted::Finished(message.state),
            None => Acted::NotFound,
        })
    }
}

#[async_trait]
impl Tracker for Postgres {
    async fn message(&self, address: &Address, id: &str) -> Result<Option<MessageInfo>> {
        let Some(number) = self.number(id) else { return Ok(None) };
        let sql = "SELECT * FROM brimful.find_message($1, $2, $3)";
        info::read(&self.ids, &self.group_row(sql, address, &[(&number, Type::INT8)]).await?)
    }

    async fn scan(&self, address: &Address, scope: Scope<'_>, limit: usize, after: Option<&str>) -> Result<Scanned> {
        let from = Place::parse(after)?;
        let (state, key) = (scope.state.map(MessageState::as_str), scope.key.map(str::as_bytes));
        let more: &Parameters<'_> = &[
            (&state, Type::TEXT),
            (&key, Type::BYTEA),
            (&(limit.clamp(1, MAX_PIECE) as i32), Type::INT4),
            (&(BYTES_PER_CALL as i64), Type::INT8),
            (&from.bound, Type::INT8),
            (&from.part, Type::INT4),
            (&from.position, Type::INT8),
            (&from.number, Type::INT8),
        ];
        let mut scanned = Scanned::default();
        for row in self.database.query(SCAN, &of_group(&[&address.queue, &address.group], more)).await? {
            let cursor = Place::read(&row)?.to_string();
            match info::read(&self.ids, &row)? {
                Some(message) => scanned.messages.push((cursor, message)),
                None => scanned.next = Some(cursor),
            }
        }
        Ok(scanned)
    }

    async fn cancel(&self, address: &Address, id: &str) -> Result<Acted> {
        let Some(number) = self.number(id) else { return Ok(Acted::NotFound) };
        let keep = address.keep_finished.as_secs_f64();
        self.act("brimful.cancel($1, $2, $3, $4)", address, &[(&number, Type::INT8), (&keep, Type::FLOAT8)]).await
    }

    async fn run_now(&self, address: &Address, id: &str) -> Result<Acted> {
        let Some(number) = self.number(id) else { return Ok(Acted::NotFound) };
        self.act("brimful.run_now($1, $2, $3)", address, &[(&number, Type::INT8)]).await
    }

    async fn set_progress(&self, address: &Address, id: &str, progress: Bytes) -> Result<bool> {
        let Some(number) = self.number(id) else { return Ok(false) };
        let more: &Parameters<'_> = &[(&number, Type::INT8), (&&*progress, Type::BYTEA)];
        column(&self.group_row("SELECT brimful.set_progress($1, $2, $3, $4)", address, more).await?, 0)
    }

    async fn delete_waiting(&self, address: &Address, ids: &[String]) -> Result<u64> {
        let numbers: Vec<_> = ids.iter().filter_map(|id| self.number(id)).collect();
        let sql = "SELECT * FROM brimful.delete_waiting($1, $2, $3)";
        column(&self.change(sql, address, &[(&numbers, Type::INT8_ARRAY)]).await?, "deleted").map(i64::cast_unsigned)
    }

    async fn purge(&self, address: &Address, after: Option<&str>) -> Result<Purged> {
        let from = Place::parse(after)?;
        let more: &Parameters<'_> = &[
            (&(MAX_PIECE as i32), Type::INT4),
            (&from.bound, Type::INT8),
            (&from.position, Type::INT8),
            (&from.number, Type::INT8),
        ];
        let (row, _) = self.try_change(PURGE, address, more).await?;
        let next = column::<bool>(&row, "has_more")?.then_some(Place::read(&row)?.to_string());
        Ok(Purged { count: column::<i64>(&row, "deleted")?.cast_unsigned(), next })
    }

    async fn remove_expired(&self, address: &Address) -> Result<bool> {
        column(&self.group_row("SELECT brimful.remove_expired($1, $2)", address, &[]).await?, 0)
    }

    async fn publish_unique(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<Published>> {
        unique::publish(self, &address.queue, &messages).await
    }
}
