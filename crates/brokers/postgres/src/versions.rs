//! The parts of the schema, and where their versions are recorded. `brimful_broker::format` explains the two numbers.
//!
//! | Number | Stored in |
//! |---|---|
//! | A part's oldest compatible version | `brimful.formats.version` |
//! | A part's version, from version 2 on | `brimful.format_versions.version` |
//!
//! The first release inserts into `brimful.formats` by position, so that table must never gain a column.

use brimful_broker::format::{Format, Step, StoredVersion};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

const QUEUES: Format<'static> = Format {
    name: "queues",
    steps: &[
        Step::additive(concat!(
            include_str!("sql/tables.sql"),
            include_str!("sql/publish.sql"),
            include_str!("sql/enqueue.sql"),
            include_str!("sql/groups.sql"),
            include_str!("sql/leases.sql"),
        )),
        Step::additive(concat!(
            include_str!("sql/format_2/tables.sql"),
            include_str!("sql/format_2/numbers.sql"),
            include_str!("sql/format_2/lookups.sql"),
            include_str!("sql/format_2/sort.sql"),
            include_str!("sql/format_2/sort_by_key.sql"),
            include_str!("sql/format_2/keys.sql"),
            include_str!("sql/format_2/turns.sql"),
            include_str!("sql/format_2/receive.sql"),
            include_str!("sql/format_2/settle.sql"),
            include_str!("sql/format_2/groups.sql"),
            include_str!("sql/format_2/publish.sql"),
            include_str!("sql/format_2/settings.sql"),
        )),
        Step::additive(concat!(
            include_str!("sql/format_3/tables.sql"),
            include_str!("sql/format_3/ranges.sql"),
            include_str!("sql/format_3/describe.sql"),
            include_str!("sql/format_3/scan.sql"),
            include_str!("sql/format_3/unique.sql"),
            include_str!("sql/format_3/publish.sql"),
            include_str!("sql/format_3/delete.sql"),
            include_str!("sql/format_3/act.sql"),
            include_str!("sql/format_3/leases.sql"),
            include_str!("sql/format_3/tidy.sql"),
            include_str!("sql/format_3/groups.sql"),
            include_str!("sql/format_3/older_consumers.sql"),
            include_str!("sql/format_3/settings.sql"),
            include_str!("sql/format_3/backlog.sql"),
        )),
    ],
};
const STORE: Format<'static> = Format {
    name: "store",
    steps: &[Step::additive(include_str!("sql/store.sql")), Step::additive(include_str!("sql/permits.sql"))],
};
/// The parts that are brought up to date on connecting, in this order.
pub(crate) const BUILT_IN: [Format<'static>; 2] = [QUEUES, STORE];
/// This code also works with the built-in parts in this version, for a role that may not migrate them.
pub(crate) const OLDEST_USABLE: u32 = 1;

const OLDEST_COMPATIBLE_TABLE: &str = "formats";
const VERSION_TABLE: &str = "format_versions";

pub(crate) async fn read(client: &Client, part: &str) -> Result<StoredVersion, Error> {
    let tables = client.query_typed("SELECT tablename::text FROM pg_tables WHERE schemaname = 'brimful'", &[]).await?;
    let tables = tables.iter().map(|row| row.try_get(0)).collect::<Result<Vec<String>, _>>()?;
    let version = read_number(client, &tables, VERSION_TABLE, part).await?;
    // This is read last, so that a breaking step which commits between the two reads is not missed.
    let oldest_compatible = read_number(client, &tables, OLDEST_COMPATIBLE_TABLE, part).await?;
    Ok(StoredVersion::from_fields(oldest_compatible.unwrap_or(0), version))
}

/// `None` if the table is not among `existing`, or has no row for the part.
async fn read_number(client: &Client, existing: &[String], table: &str, part: &str) -> Result<Option<u32>, Error> {
    if !existing.iter().any(|name| name == table) {
        return Ok(None);
    }
    let sql = format!("SELECT version FROM brimful.{table} WHERE part = $1");
    let row = client.query_typed_opt(&sql, &[(&part, Type::TEXT)]).await?;
    row.map(|row| row.try_get(0).map(i32::cast_unsigned)).transpose()
}

/// Call this in the transaction of the step that led to `stored`.
pub(crate) async fn write(client: &Client, part: &str, stored: StoredVersion) -> Result<(), Error> {
    write_number(client, OLDEST_COMPATIBLE_TABLE, part, stored.oldest_compatible).await?;
    if stored.version > 1 {
        write_number(client, VERSION_TABLE, part, stored.version).await?;
        // Every role reads this table as it connects, and its grants may be older than the table.
        client.batch_execute(&format!("GRANT SELECT ON brimful.{VERSION_TABLE} TO PUBLIC")).await?;
    }
    Ok(())
}

async fn write_number(client: &Client, table: &str, part: &str, number: u32) -> Result<(), Error> {
    let create = format!("CREATE TABLE IF NOT EXISTS brimful.{table} (part text PRIMARY KEY, version int NOT NULL)");
    client.batch_execute(&create).await?;
    let upsert = format!("INSERT INTO brimful.{table} VALUES ($1, $2) ON CONFLICT (part) DO UPDATE SET version = $2");
    client.execute_typed(&upsert, &[(&part, Type::TEXT), (&number.cast_signed(), Type::INT4)]).await.map(drop)
}
