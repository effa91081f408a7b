//! The store of `postgres://`. `sql/store.sql` describes the stored format.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::permits::{Grant, PermitRequest};
use brimful_broker::store::{Acquired, Key, Listed, MAX_REPORTS, Store};
use brimful_broker::{Result, async_trait};
use bytes::Bytes;
use tokio::sync::Notify;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::broker::Postgres;
use crate::connection::Parameters;
use crate::permits;
use crate::rows::{column, single_row};

impl Postgres {
    /// Runs `sql` with the key's three parts as `$1` to `$3`, and then `more`.
    async fn query_record(&self, sql: &str, Key { kind, name, key }: &Key, more: &Parameters<'_>) -> Result<Vec<Row>> {
        let (name, key) = (&**name, &**key);
        let of_key: &Parameters<'_> = &[(kind, Type::TEXT), (&name, Type::TEXT), (&key, Type::TEXT)];
        self.database.query(sql, &[of_key, more].concat()).await
    }

    async fn end_claim(&self, key: &Key, fence: u64, result: Option<&[u8]>, keep: Option<Duration>) -> Result<bool> {
        let (fence, keep) = (fence.cast_signed(), keep.map(|keep| keep.as_secs_f64()));
        let more: &Parameters<'_> = &[(&fence, Type::INT8), (&result, Type::BYTEA), (&keep, Type::FLOAT8)];
        column(&single_row(self.query_record("SELECT brimful.end_claim($1, $2, $3, $4, $5, $6)", key, more).await?)?, 0)
    }
}

#[async_trait]
impl Store for Postgres {
    async fn acquire(&self, key: &Key, owner: u64, lease: Duration) -> Result<Acquired> {
        let more: &Parameters<'_> = &[(&owner.cast_signed(), Type::INT8), (&lease.as_secs_f64(), Type::FLOAT8)];
        let row = single_row(
            self.query_record("SELECT * FROM brimful.acquire_record($1, $2, $3, $4, $5)", key, more).await?,
        )?;
        Ok(match (column::<Option<Vec<u8>>>(&row, 0)?, column::<Option<i64>>(&row, 1)?) {
            (Some(result), _) => Acquired::Done(result.into()),
            (None, Some(fence)) => Acquired::Leader { fence: fence.cast_unsigned() },
            (None, None) => Acquired::Busy,
        })
    }

    async fn renew(&self, key: &Key, fence: u64, lease: Duration) -> Result<bool> {
        let more: &Parameters<'_> = &[(&fence.cast_signed(), Type::INT8), (&lease.as_secs_f64(), Type::FLOAT8)];
        column(&single_row(self.query_record("SELECT brimful.renew_record($1, $2, $3, $4, $5)", key, more).await?)?, 0)
    }

    async fn finish(&self, key: &Key, fence: u64, result: &Bytes, keep: Option<Duration>) -> Result<bool> {
        self.end_claim(key, fence, Some(result), keep).await
    }

    async fn release(&self, key: &Key, fence: u64) -> Result<()> {
        self.end_claim(key, fence, None, None).await.map(drop)
    }

    async fn result(&self, key: &Key) -> Result<Option<Bytes>> {
        let sql =
            "SELECT result FROM brimful.live_records WHERE (kind, name, key) = ($1, $2, $3) AND result IS NOT NULL";
        self.query_record(sql, key, &[])
            .await?
            .first()
            .map(|row| column::<Vec<u8>>(row, 0).map(Bytes::from))
            .transpose()
    }

    async fn results(&self, keys: &[Key]) -> Vec<Result<Option<Bytes>>> {
        let sql = "SELECT (SELECT result FROM brimful.live_records r
                           WHERE (r.kind, r.name, r.key) = (given.kind, given.name, given.key))
                   FROM unnest($1, $2, $3) WITH ORDINALITY AS given (kind, name, key) ORDER BY ordinality";
        let parts = |part: fn(&Key) -> &str| keys.iter().map(part).collect::<Vec<_>>();
        let (kinds, names, of_keys) = (parts(|it| it.kind), parts(|it| &it.name), parts(|it| &it.key));
        let parameters: &Parameters<'_> =
            &[(&kinds, Type::TEXT_ARRAY), (&names, Type::TEXT_ARRAY), (&of_keys, Type::TEXT_ARRAY)];
        match self.database.query_by_index(sql, parameters).await {
            Ok(rows) => rows.iter().map(|row| Ok(column::<Option<Vec<u8>>>(row, 0)?.map(Bytes::from))).collect(),
            Err(error) => vec![Err(error); keys.len()],
        }
    }

    async fn forget(&self, key: &Key) -> Result<bool> {
        let sql = "DELETE FROM brimful.live_records WHERE (kind, name, key) = ($1, $2, $3) AND result IS NOT NULL
                   RETURNING fence";
        Ok(!self.query_record(sql, key, &[]).await?.is_empty())
    }

    async fn list(&self, start: &Key, limit: usize) -> Result<Vec<Listed>> {
        let sql =
            "SELECT key, fence, result IS NOT NULL AS done, extract(epoch FROM ends_at - clock_timestamp())::float8
            FROM brimful.live_records WHERE (kind, name) = ($1, $2) AND starts_with(key, $3)
            ORDER BY done, fence DESC LIMIT $4";
        let listed = |row: &Row| {
            let time_left =
                column::<Option<f64>>(row, 3)?.map(|left| Duration::try_from_secs_f64(left).unwrap_or_default());
            Ok(Listed {
                key: column(row, 0)?,
                fence: column::<i64>(row, 1)?.cast_unsigned(),
                has_result: column(row, 2)?,
                time_left,
            })
        };
        self.query_record(sql, start, &[(&(limit as i64), Type::INT8)]).await?.iter().map(listed).collect()
    }

    async fn permits(&self, request: &PermitRequest) -> Result<Vec<Grant>> {
        permits::grant(&self.database, request).await
    }

    /// A report is the result of a record whose key is the given one, a space and the server. As a claim does, it deletes a
    /// few expired records.
    async fn write_report(&self, key: &Key, server: u64, report: &Bytes, keep: Duration) -> Result<()> {
        let sql = "WITH written AS (
                INSERT INTO brimful.records (fence, owner, ends_at, awaited, kind, name, key, result)
                VALUES (0, 0, clock_timestamp() + make_interval(secs => $5), false, $1, $2, $3, $4)
                ON CONFLICT (kind, name, key) DO UPDATE SET ends_at = excluded.ends_at, result = excluded.result
                RETURNING key)
            DELETE FROM brimful.records WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM brimful.records WHERE ends_at <= now() AND kind = $1 AND key <> (TABLE written)
                ORDER BY ends_at LIMIT 32 FOR UPDATE SKIP LOCKED))";
        let key = Key { key: format!("{} {server:x}", key.key).into(), ..key.clone() };
        let more: &Parameters<'_> = &[(&&**report, Type::BYTEA), (&keep.as_secs_f64(), Type::FLOAT8)];
        self.query_record(sql, &key, more).await.map(drop)
    }

    async fn reports(&self, key: &Key) -> Result<Vec<Bytes>> {
        // `!` is the character that follows the space.
        let sql = "SELECT result FROM brimful.live_records
            WHERE (kind, name) = ($1, $2) AND key > $3 || ' ' AND key < $3 || '!' LIMIT $4";
        let rows = self.query_record(sql, key, &[(&(MAX_REPORTS as i64), Type::INT8)]).await?;
        rows.iter().map(|row| column::<Vec<u8>>(row, 0).map(Bytes::from)).collect()
    }

    fn wakeup(&self, Key { kind, name, key }: &Key) -> Arc<Notify> {
        self.listener.wakeup(&format!("record {kind} {name} {key}"))
    }
}
