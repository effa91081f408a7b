//! Where the file records the version of each part. `brimful_broker::format` explains the two numbers.
//!
//! | Number | Stored in |
//! |---|---|
//! | The oldest compatible version of `queues` | `brimful_meta.format` |
//! | The oldest compatible version of any other part | `brimful_formats.version` |
//! | The version of any part, from version 2 on | `brimful_format_versions.version` |
//!
//! The first release inserts into the first two tables by position, so they must never gain a column.

use brimful_broker::format::{Format, Step, StoredVersion};
use brimful_broker::shared::ids::Ids;
use rusqlite::{Connection, OptionalExtension, Params, Result};

/// The tables of the queues and of the store, which share one version.
pub(crate) const QUEUES: Format<'static> = Format {
    name: "queues",
    steps: &[
        Step::additive(include_str!("schema.sql")),
        Step::additive(include_str!("scheduling.sql")),
        Step::backfill(include_str!("tracking.sql")),
    ],
};

pub(crate) fn read(db: &Connection, part: &str) -> Result<StoredVersion> {
    let version = read_number(db, "brimful_format_versions", "version", "part = ?1", [part])?;
    // This is read last, so that a breaking step which commits between the two reads is not missed.
    let oldest_compatible = if part == QUEUES.name {
        read_number(db, "brimful_meta", "format", "true", [])?
    } else {
        read_number(db, "brimful_formats", "version", "part = ?1", [part])?
    };
    Ok(StoredVersion::from_fields(oldest_compatible.unwrap_or(0), version))
}

/// `None` if the table or the row is missing.
fn read_number(db: &Connection, table: &str, column: &str, filter: &str, values: impl Params) -> Result<Option<u32>> {
    // `table_exists` would answer from the cached schema, which misses what another process has just created.
    if !db.prepare("SELECT 1 FROM sqlite_schema WHERE name = ?1")?.exists([table])? {
        return Ok(None);
    }
    db.query_row(&format!("SELECT {column} FROM {table} WHERE {filter}"), values, |row| row.get(0)).optional()
}

/// Call this in the transaction of the step that led to `stored`.
pub(crate) fn write(db: &Connection, part: &str, stored: StoredVersion) -> Result<()> {
    let StoredVersion { version, oldest_compatible } = stored;
    if part != QUEUES.name {
        write_number(db, "brimful_formats", part, oldest_compatible)?;
    } else if version == 1 {
        db.execute("INSERT INTO brimful_meta VALUES (?1, ?2, 0, 0)", (oldest_compatible, Ids::random_prefix()))?;
    } else {
        db.execute("UPDATE brimful_meta SET format = ?1", [oldest_compatible])?;
    }
    if version > 1 {
        write_number(db, "brimful_format_versions", part, version)?;
    }
    Ok(())
}

fn write_number(db: &Connection, table: &str, part: &str, number: u32) -> Result<()> {
    db.execute_batch(&format!("CREATE TABLE IF NOT EXISTS {table} (part TEXT PRIMARY KEY, version INTEGER NOT NULL)"))?;
    db.execute(&format!("INSERT OR REPLACE INTO {table} VALUES (?1, ?2)"), (part, number)).map(drop)
}
