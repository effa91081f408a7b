//! Depths, dead letters and groups.

use std::collections::BTreeSet;
use std::time::Duration;

use brimful_broker::shared::chunks::{chunk_len, remove_in_chunks};
use brimful_broker::shared::ids::NO_GROUP;
use brimful_broker::shared::polling::poll_until;
use brimful_broker::{Address, DeadLetterPage, Held, Inspector, Result, Selection, Stats, async_trait};
use bytes::Bytes;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::broker::{PER_STATEMENT, Postgres, queue_topic};
use crate::connection::{Parameters, of_group};
use crate::database::LONG_TIMEOUT;
use crate::rows::{array, column, single_row};
use crate::{content, labels};

/// The shortest pause between the checks of `wait_idle`.
const IDLE_POLL: Duration = Duration::from_millis(20);
const OF_GROUP: &str = "grp = (SELECT id FROM brimful.groups WHERE queue = $1 AND name = $2)";
const SIZE: &str = "octet_length(body) + coalesce(octet_length(headers), 0)";

/// What a page of dead letters reads of each.
struct Reading {
    size: &'static str,
    headers_and_body: &'static str,
}

const WHOLE: Reading = Reading { size: SIZE, headers_and_body: "headers, body" };
const REASON_ONLY: Reading = Reading { size: "octet_length(reason)", headers_and_body: "NULL::text, ''::bytea" };

/// Lists the queues. It skips from name to name in the inbox's index, so it does not read every message.
const QUEUES: &str = "
    WITH RECURSIVE in_inbox (queue) AS (
        SELECT min(queue) FROM brimful.inbox
        UNION ALL
        SELECT (SELECT min(queue) FROM brimful.inbox WHERE queue > in_inbox.queue) FROM in_inbox WHERE queue IS NOT NULL)
    SELECT queue FROM in_inbox WHERE queue IS NOT NULL
    UNION SELECT queue FROM brimful.groups WHERE name IS NOT NULL ORDER BY queue";

/// A column of the group's dead letter whose number is `chosen`, or null if there is none. Each number is looked up by
/// itself: given `number = ANY (…)`, a planner with old statistics reads the whole group.
fn of_chosen(column: &str) -> String {
    format!("(SELECT {column} FROM brimful.dead WHERE {OF_GROUP} AND number = chosen)")
}

/// A condition for the group's dead letters whose numbers are in `$3`.
fn is_chosen() -> String {
    format!("ctid = ANY (ARRAY(SELECT {} FROM unnest($3) AS chosen))", of_chosen("ctid"))
}

/// Takes rows of a number and a size. Gives the numbers of those that fit in one call, up to `limit`.
fn first_chunk(rows: &[Row], limit: usize) -> Result<Vec<i64>> {
    let sizes = rows.iter().take(limit).map(|row| column::<i32>(row, 1)).collect::<Result<Vec<_>>>()?;
    rows[..chunk_len(sizes.into_iter().map(|size| size as usize))].iter().map(|row| column(row, 0)).collect()
}

/// Reads the arrays of `brimful.held_back`.
fn held(row: &Row) -> Result<Vec<Held>> {
    let (causes, counts) = (array::<&str>(row, "causes")?, array::<i64>(row, "counts")?);
    let held = |(n, label): (usize, &[u8])| {
        Held::new(labels::read(label), labels::held_by(causes[n]), counts[n].cast_unsigned())
    };
    let mut all: Vec<_> = array(row, "labels")?.into_iter().enumerate().map(held).collect();
    all.sort();
    Ok(all)
}

impl Postgres {
    async fn query_dead(&self, sql: &str, address: &Address, more: &Parameters<'_>) -> Result<Vec<Row>> {
        self.database.query_by_index(sql, &of_group(&[&address.queue, &address.group], more)).await
    }

    /// The numbers of the dead letters that follow `after`, and whether there are more. It stops at `limit` or at the
    /// bytes that fit in one call, where `size` is what is read of each.
    async fn next_dead(&self, address: &Address, after: u64, limit: usize, size: &str) -> Result<(Vec<i64>, bool)> {
        let sql = format!(
            "SELECT number, {size} FROM brimful.dead WHERE {OF_GROUP} AND number > $3 ORDER BY number LIMIT {limit} + 1"
        );
        let rows = self.query_dead(&sql, address, &[(&after.cast_signed(), Type::INT8)]).await?;
        let numbers = first_chunk(&rows, limit)?;
        let has_more = rows.len() > numbers.len();
        Ok((numbers, has_more))
    }

    /// The chosen numbers that follow `after`, as far as their dead letters fit in one call.
    async fn next_chosen(&self, address: &Address, after: u64, chosen: &BTreeSet<u64>) -> Result<Vec<i64>> {
        let numbers: Vec<_> = chosen.range(after + 1..).take(PER_STATEMENT).map(|it| it.cast_signed()).collect();
        let sql = format!("SELECT chosen, coalesce({}, 0) FROM unnest($3) AS chosen ORDER BY chosen", of_chosen(SIZE));
        first_chunk(&self.query_dead(&sql, address, &[(&numbers, Type::INT8_ARRAY)]).await?, PER_STATEMENT)
    }

    async fn dead_page(
        &self,
        address: &Address,
        limit: usize,
        after: Option<&str>,
        reading: Reading,
    ) -> Result<DeadLetterPage> {
        let (numbers, has_more) = self.next_dead(address, self.ids.cursor(after)?, limit, reading.size).await?;
        let sql = format!(
            "SELECT number, reason, attempts, died_at, read_type, key, {} FROM brimful.dead WHERE {}",
            reading.headers_and_body,
            is_chosen()
        );
        let letter = |row: &Row| {
            let id = self.ids.id(column::<i64>(row, 0)?.cast_unsigned()).into();
            let (content, _) = content::read(column(row, 4)?, column(row, 5)?, column(row, 6)?, column(row, 7)?);
            Ok(content.into_dead_letter(id, column(row, 1)?, column::<i32>(row, 2)?.cast_unsigned(), column(row, 3)?))
        };
        let mut rows = self.query_dead(&sql, address, &[(&numbers, Type::INT8_ARRAY)]).await?;
        // With ORDER BY, the planner would read the whole table in the index's order to avoid a sort.
        rows.sort_by_cached_key(|row| column::<i64>(row, 0).ok());
        let mut page = DeadLetterPage::default();
        page.messages = rows.iter().map(letter).collect::<Result<_>>()?;
        page.next = numbers.last().filter(|_| has_more).map(|last| self.ids.id(last.cast_unsigned()).into());
        Ok(page)
    }

    /// Runs `sql` on the selected dead letters, a chunk at a time in `$3`, and adds up the counts that it gives.
    async fn remove_dead(&self, address: &Address, which: &Selection, sql: &str) -> Result<u64> {
        let chosen = self.ids.numbers(which);
        let chosen = chosen.as_ref();
        let next = async |after: u64| {
            let numbers = match chosen {
                Some(chosen) => self.next_chosen(address, after, chosen).await?,
                None => self.next_dead(address, after, PER_STATEMENT, SIZE).await?.0,
            };
            Ok(numbers.into_iter().map(i64::cast_unsigned).collect())
        };
        let remove = async |numbers: Vec<u64>| {
            let numbers: Vec<_> = numbers.into_iter().map(u64::cast_signed).collect();
            let row = single_row(self.query_dead(sql, address, &[(&numbers, Type::INT8_ARRAY)]).await?)?;
            column(&row, 0).map(i64::cast_unsigned)
        };
        remove_in_chunks(next, remove).await
    }
}

#[async_trait]
impl Inspector for Postgres {
    async fn queues(&self) -> Result<Vec<String>> {
        self.database.query_by_index(QUEUES, &[]).await?.iter().map(|row| column(row, 0)).collect()
    }

    async fn stats(&self, address: &Address) -> Result<Stats> {
        let sql = match self.is_up_to_date {
            true => "SELECT * FROM brimful.depths($1, $2), brimful.held_back($1, $2)",
            false => "SELECT * FROM brimful.depths($1, $2)",
        };
        let row = self.group_row(sql, address, &[]).await?;
        let count = |index: usize| column(&row, index).map(|count: i64| Some(count.cast_unsigned()));
        let age = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let mut stats = Stats::default();
        (stats.ready, stats.delayed, stats.in_flight, stats.dead) = (count(0)?, count(1)?, count(2)?, count(3)?);
        stats.oldest_age = column::<Option<f64>>(&row, 4)?.map(age);
        if self.is_up_to_date {
            (stats.blocked, stats.disagree_on_order, stats.held) = (count(5)?, column(&row, 6)?, held(&row)?);
        }
        Ok(stats)
    }

    async fn wait_idle(&self, address: &Address) -> Result<()> {
        let is_idle = async || column(&self.group_row("SELECT brimful.is_idle($1, $2)", address, &[]).await?, 0);
        poll_until(IDLE_POLL, is_idle).await
    }

    async fn dead_letters(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        self.dead_page(address, limit, after, WHOLE).await
    }

    async fn dead_reasons(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        self.dead_page(address, limit, after, REASON_ONLY).await
    }

    async fn redrive(&self, address: &Address, which: Selection) -> Result<u64> {
        let count = self.remove_dead(address, &which, "SELECT brimful.redrive($1, $2, $3)").await;
        self.listener.wake_local(&queue_topic(&address.queue));
        count
    }

    async fn redrive_with_body(&self, address: &Address, id: &str, body: Bytes) -> Result<bool> {
        self.check_migrated("changing a dead letter's body")?;
        let Some(number) = self.ids.number(id) else { return Ok(false) };
        let more: &Parameters<'_> = &[(&number.cast_signed(), Type::INT8), (&&*body, Type::BYTEA)];
        let row = self.group_row("SELECT brimful.redrive_with_body($1, $2, $3, $4)", address, more).await?;
        self.listener.wake_local(&queue_topic(&address.queue));
        column(&row, 0)
    }

    async fn delete_dead_letters(&self, address: &Address, which: Selection) -> Result<u64> {
        let delete = format!("DELETE FROM brimful.dead WHERE {} RETURNING 1", is_chosen());
        let sql = format!("WITH gone AS ({delete}) SELECT count(*) FROM gone");
        self.remove_dead(address, &which, &sql).await
    }

    async fn groups(&self, address: &Address) -> Result<Vec<String>> {
        let sql = "SELECT name FROM brimful.groups WHERE queue = $1 AND name <> $2 ORDER BY name";
        let rows = self.database.query(sql, &[(&&*address.queue, Type::TEXT), (&NO_GROUP, Type::TEXT)]).await?;
        rows.iter().map(|row| column(row, 0)).collect()
    }

    async fn remove_group(&self, address: &Address) -> Result<bool> {
        self.empty_inbox(&address.queue).await?;
        let removed = self.group_row("SELECT brimful.remove_group($1, $2)", address, &[]).await?;
        self.database.query_within(LONG_TIMEOUT, "SELECT brimful.purge()", &[]).await?;
        column(&removed, 0)
    }
}
