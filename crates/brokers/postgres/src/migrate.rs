//! Applies the steps of a format, for every part of the schema `brimful`.
//!
//! Each step, and each round of a backfill, is one transaction. It takes the migration lock, reads the stored version,
//! runs the next script and records the new version. So several processes may migrate at once, and after a crash the
//! next process carries on from the last commit.
//!
//! While a script waits for a lock on a table, every other statement on that table waits behind it. So the script
//! waits only briefly, and then its transaction is rolled back and tried again after a pause.

use std::time::Duration;

use brimful_broker::Result;
use brimful_broker::format::{Format, StepKind, StoredVersion};
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use crate::connection::{BEGIN, TIMEOUT};
use crate::database::{Database, LONG_TIMEOUT};
use crate::versions;

/// The number spells "brimful" in ASCII. Every release must take the same lock.
const TAKE_MIGRATION_LOCK: &str = "SELECT pg_advisory_xact_lock(x'6272696d66756c'::bigint)";
/// Below PostgreSQL's default `deadlock_timeout` of 1 second, so that in a deadlock the migration usually yields first.
const LIMIT_LOCK_WAIT: &str = "SET LOCAL lock_timeout = '500ms'";
/// The scripts of format 1 have backslashes in plain strings.
const KEEP_BACKSLASHES: &str = "SET LOCAL standard_conforming_strings = on";
/// What a later step creates must belong to the owner of the rest, even if an administrator's login applies the step.
const ACT_AS_OWNER: &str = "
    SELECT set_config('role', pg_get_userbyid(relowner), true) FROM pg_class
    WHERE oid = 'brimful.formats'::regclass AND pg_has_role(relowner, 'USAGE')";
/// Twice the wait for a lock, so that other statements run freely for most of the time.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// `CREATE SCHEMA IF NOT EXISTS` needs the right to create a schema, even where an administrator has made it for us.
const CREATE_SCHEMA: &str = "
    DO $$ BEGIN
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'brimful') THEN CREATE SCHEMA brimful; END IF;
    END $$";
/// A transaction gets its id when it first writes. Unlike a count of rows, this sees writes inside functions too.
const HAS_WRITTEN: &str = "SELECT pg_current_xact_id_if_assigned() IS NOT NULL";

/// Brings one part up to date, or fails if it needs newer code. If it is up to date, nothing is locked or written.
///
/// `translate` turns a step's script into PostgreSQL's SQL. If the role may not apply a step, and the part has at least
/// the version `needed`, the part stays as it is. Tells whether it is up to date.
pub(crate) async fn run(
    database: &Database,
    format: Format<'_>,
    needed: u32,
    translate: fn(&str) -> String,
) -> Result<bool> {
    let read_version = async {
        let connection = database.check_out().await?;
        let stored = versions::read(&connection.client, format.name).await;
        stored.inspect(|_| connection.return_to_pool()).map_err(|error| database.explain(error))
    };
    let mut stored = database.within(TIMEOUT, read_version).await?;
    let mut retry_until = Instant::now() + LONG_TIMEOUT;
    while format.next_step(stored, database.url().server_name())?.is_some() {
        let attempt = async {
            let connection = database.check_out().await?;
            Ok(apply_next(&connection.client, format, translate).await.inspect(|_| connection.return_to_pool()))
        };
        match database.within(LONG_TIMEOUT, attempt).await? {
            Ok(after) => (stored, retry_until) = (after, Instant::now() + LONG_TIMEOUT),
            Err(error) if is_lock_conflict(&error) && Instant::now() < retry_until => sleep(RETRY_PAUSE).await,
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) && stored.version >= needed => {
                let (server, part, version) = (database.url().server_name(), format.name, stored.version);
                let remedy = "for priorities, `fair`, `limits`, tracking and schedules, run `brimful check` as the \
                              schema's owner and restart";
                tracing::warn!(
                    "{server} holds Brimful's {part} in format {version}, which this role may not migrate; {remedy}"
                );
                return Ok(false);
            }
            Err(error) => return Err(database.explain(error)),
        }
    }
    Ok(true)
}

/// Runs one transaction, and gives the version that is stored after it.
async fn apply_next(
    client: &Client,
    format: Format<'_>,
    translate: fn(&str) -> String,
) -> Result<StoredVersion, tokio_postgres::Error> {
    client.batch_execute(&format!("{BEGIN}; {TAKE_MIGRATION_LOCK}; {LIMIT_LOCK_WAIT}; {KEEP_BACKSLASHES}")).await?;
    // Another process may have applied steps while this one waited for the lock.
    let mut stored = versions::read(client, format.name).await?;
    // If the part now needs newer code, there is no step to apply, and `run` reports it.
    if let Ok(Some(step)) = format.next_step(stored, "") {
        client.batch_execute(if stored.version == 0 { CREATE_SCHEMA } else { ACT_AS_OWNER }).await?;
        client.batch_execute(&translate(step.script)).await?;
        let needs_another_round =
            step.kind == StepKind::Backfill && client.query_typed_one(HAS_WRITTEN, &[]).await?.try_get(0)?;
        if !needs_another_round {
            stored = stored.after(step);
            versions::write(client, format.name, stored).await?;
        }
    }
    client.batch_execute("COMMIT").await.and(Ok(stored))
}

fn is_lock_conflict(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|code| [SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED].contains(code))
}
