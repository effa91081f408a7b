//! The store of `sqlite://`: the table `brimful_records`.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::permits::{Grant, PermitRequest};
use brimful_broker::store::{Acquired, Key, Listed, MAX_REPORTS, Store};
use brimful_broker::{Result, async_trait};
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension};
use tokio::sync::Notify;

use crate::broker::Sqlite;
use crate::permits;
use crate::transaction::{MICROS_PER_MILLI, Transaction, duration, millis, now};

/// Each new claim or report deletes up to this many expired records, so they are deleted faster than they are created.
const SWEPT_PER_WRITE: i64 = 32;

struct Record {
    id: i64,
    fence: u64,
    owner: u64,
    result: Option<Bytes>,
}

fn find(db: &Connection, Key { kind, name, key }: &Key, now: i64) -> rusqlite::Result<Option<Record>> {
    let sql = "SELECT id, fence, owner, result FROM brimful_records
               WHERE kind = ?1 AND name = ?2 AND key = ?3 AND (ends_at IS NULL OR ends_at > ?4)";
    let found = db.prepare_cached(sql)?.query_row((kind, name, key, now), |row| row.try_into()).optional()?;
    Ok(found.map(|(id, fence, owner, result): (i64, i64, i64, Option<Vec<u8>>)| Record {
        id,
        fence: fence.cast_unsigned(),
        owner: owner.cast_unsigned(),
        result: result.map(Bytes::from),
    }))
}

fn sweep(transaction: &Transaction<'_>) -> rusqlite::Result<()> {
    let sql = "DELETE FROM brimful_records WHERE id IN (SELECT id FROM brimful_records WHERE ends_at <= ?1 LIMIT ?2)";
    transaction.execute(sql, (transaction.now, SWEPT_PER_WRITE)).map(drop)
}

fn claim(transaction: &Transaction<'_>, key: &Key, owner: u64, lease: Duration) -> rusqlite::Result<u64> {
    sweep(transaction)?;
    let next = "UPDATE brimful_meta SET last_fence = max(last_fence + 1, ?1) RETURNING last_fence";
    let fence: i64 =
        transaction.db.prepare_cached(next)?.query_row([transaction.now * MICROS_PER_MILLI], |row| row.get(0))?;
    transaction.execute(
        "INSERT OR REPLACE INTO brimful_records (kind, name, key, fence, owner, ends_at) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
        (key.kind, &key.name, &key.key, fence, owner.cast_signed(), transaction.due_after(lease)),
    )?;
    Ok(fence.cast_unsigned())
}

fn extend(transaction: &Transaction<'_>, Record { id, .. }: &Record, lease: Duration) -> rusqlite::Result<bool> {
    let sql = "UPDATE brimful_records SET ends_at = ?2 WHERE id = ?1";
    Ok(transaction.execute(sql, (id, transaction.due_after(lease)))? > 0)
}

fn delete(transaction: &Transaction<'_>, Record { id, .. }: &Record) -> rusqlite::Result<bool> {
    Ok(transaction.execute("DELETE FROM brimful_records WHERE id = ?1", [id])? > 0)
}

impl Sqlite {
    async fn change_record<T: Send + 'static>(
        &self,
        key: &Key,
        change: impl Fn(&Transaction<'_>, &Key, Option<Record>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let key = key.clone();
        self.writer
            .write(move |transaction| change(transaction, &key, find(transaction.db, &key, transaction.now)?))
            .await
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn acquire(&self, key: &Key, owner: u64, lease: Duration) -> Result<Acquired> {
        self.change_record(key, move |transaction, key, record| match record {
            Some(Record { result: Some(result), .. }) => Ok(Acquired::Done(result)),
            Some(own) if own.owner == owner => {
                extend(transaction, &own, lease).map(|_| Acquired::Leader { fence: own.fence })
            }
            Some(_) => Ok(Acquired::Busy),
            None => claim(transaction, key, owner, lease).map(|fence| Acquired::Leader { fence }),
        })
        .await
    }

    async fn renew(&self, key: &Key, fence: u64, lease: Duration) -> Result<bool> {
        self.change_record(key, move |transaction, _, record| match record {
            Some(own @ Record { result: None, .. }) if own.fence == fence => extend(transaction, &own, lease),
            _ => Ok(false),
        })
        .await
    }

    async fn finish(&self, key: &Key, fence: u64, result: &Bytes, keep: Option<Duration>) -> Result<bool> {
        let result = result.clone();
        self.change_record(key, move |transaction, _, record| {
            let Some(own) = record.filter(|record| record.fence == fence) else { return Ok(false) };
            let sql = "UPDATE brimful_records SET result = ?2, ends_at = ?3 WHERE id = ?1 AND result IS NULL";
            transaction.execute(sql, (own.id, &*result, keep.map(|keep| transaction.now + millis(keep))))?;
            Ok(true)
        })
        .await
    }

    async fn release(&self, key: &Key, fence: u64) -> Result<()> {
        self.change_record(key, move |transaction, _, record| match record {
            Some(own @ Record { result: None, .. }) if own.fence == fence => delete(transaction, &own).map(drop),
            _ => Ok(()),
        })
        .await
    }

    async fn result(&self, key: &Key) -> Result<Option<Bytes>> {
        let key = key.clone();
        Ok(self.read(move |db| find(db, &key, now())).await?.and_then(|record| record.result))
    }

    async fn results(&self, keys: &[Key]) -> Vec<Result<Option<Bytes>>> {
        let (wanted, now) = (keys.to_vec(), now());
        let read_all = move |db: &Connection| {
            wanted
                .iter()
                .map(|key| Ok(find(db, key, now)?.and_then(|it| it.result)))
                .collect::<rusqlite::Result<Vec<_>>>()
        };
        match self.read(read_all).await {
            Ok(results) => results.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error); keys.len()],
        }
    }

    async fn forget(&self, key: &Key) -> Result<bool> {
        self.change_record(key, |transaction, _, record| match record {
            Some(done @ Record { result: Some(_), .. }) => delete(transaction, &done),
            _ => Ok(false),
        })
        .await
    }

    async fn list(&self, start: &Key, limit: usize) -> Result<Vec<Listed>> {
        let sql = "SELECT key, fence, typeof(result) <> 'null' AS done, ends_at - ?4 FROM brimful_records
            WHERE kind = ?1 AND name = ?2 AND substr(key, 1, length(?3)) = ?3 AND coalesce(ends_at > ?4, 1)
            ORDER BY done, fence DESC LIMIT ?5";
        let listed = |row: &rusqlite::Row<'_>| {
            let (key, fence, has_result, left): (_, i64, _, Option<i64>) = row.try_into()?;
            Ok(Listed { key, fence: fence.cast_unsigned(), has_result, time_left: left.map(duration) })
        };
        let parameters = (start.kind, start.name.clone(), start.key.clone(), now(), limit as i64);
        self.read(move |db| db.prepare_cached(sql)?.query_map(parameters, listed)?.collect()).await
    }

    async fn permits(&self, request: &PermitRequest) -> Result<Vec<Grant>> {
        let request = request.clone();
        self.writer.write(move |transaction| permits::grant(transaction, &request)).await
    }

    /// A report is the result of a record whose key is the given one, a space and the server.
    async fn write_report(&self, key: &Key, server: u64, report: &Bytes, keep: Duration) -> Result<()> {
        let sql = "INSERT INTO brimful_records (kind, name, key, fence, owner, ends_at, result) VALUES (?1, ?2, ?3, 0, 0, ?4, ?5)
            ON CONFLICT (kind, name, key) DO UPDATE SET ends_at = ?4, result = ?5";
        let (kind, name, key, report) = (key.kind, key.name.clone(), format!("{} {server:x}", key.key), report.clone());
        let write = move |transaction: &mut Transaction<'_>| {
            transaction.execute(sql, (kind, &name, &key, transaction.now + millis(keep), &*report))?;
            sweep(transaction)
        };
        self.writer.write(write).await
    }

    async fn reports(&self, key: &Key) -> Result<Vec<Bytes>> {
        // `!` is the character that follows the space.
        let sql = "SELECT result FROM brimful_records
            WHERE kind = ?1 AND name = ?2 AND key > ?3 || ' ' AND key < ?3 || '!' AND +ends_at > ?4 LIMIT ?5";
        let parameters = (key.kind, key.name.clone(), key.key.clone(), now(), MAX_REPORTS as i64);
        let report = |row: &rusqlite::Row<'_>| row.get::<_, Vec<u8>>(0).map(Bytes::from);
        self.read(move |db| db.prepare_cached(sql)?.query_map(parameters, report)?.collect()).await
    }

    /// No queue has the empty name, so only another connection's commit notifies this.
    fn wakeup(&self, _: &Key) -> Arc<Notify> {
        self.writer.wakeup("")
    }
}
