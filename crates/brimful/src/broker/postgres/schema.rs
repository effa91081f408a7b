//! Creates and migrates what is in the schema `brimful`.

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::database::{BEGIN, Database, LONG_TIMEOUT, TIMEOUT};
use crate::{Error, Result};

/// Tables and functions that have a version of their own.
pub(super) struct Part<'a> {
    pub name: &'static str,
    /// The first creates version 1, and each later one leads to the next. None may change once it is released.
    pub steps: &'a [&'a str],
}

/// The number spells "brimful". Whoever gets the lock second finds the work done.
const LOCK: &str = "SELECT pg_advisory_xact_lock(x'6272696d66756c'::bigint)";
/// `IF NOT EXISTS` would ask for the right to create a schema even where one was made for us.
const PREPARE: &str = "
    DO $$ BEGIN
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'brimful') THEN CREATE SCHEMA brimful; END IF;
    END $$;
    CREATE TABLE IF NOT EXISTS brimful.formats (part text PRIMARY KEY, version int NOT NULL)";
const HAS_FORMATS: &str = "SELECT FROM pg_tables WHERE schemaname = 'brimful' AND tablename = 'formats'";
const VERSION: &str = "SELECT version FROM brimful.formats WHERE part = $1";
const RECORD: &str = "INSERT INTO brimful.formats VALUES ($1, $2) ON CONFLICT (part) DO UPDATE SET version = $2";

impl Part<'_> {
    /// Brings this part up to date, in one transaction. If it is so already, nothing is locked or written.
    pub async fn install(&self, database: &Database) -> Result<()> {
        let explain = |error| database.explain(&error);
        let look = async {
            let connection = database.borrow().await?;
            Ok((self.version(&connection.client).await.map_err(explain)?, connection))
        };
        let (mut found, connection) = database.within(TIMEOUT, look).await?;
        if found < self.steps.len() {
            found = database
                .within(LONG_TIMEOUT, async { self.migrate(&connection.client).await.map_err(explain) })
                .await?;
        }
        connection.give_back();
        if found > self.steps.len() {
            let holder = format!("PostgreSQL at {}", database.place());
            return Err(Error::newer_format(holder, self.name, found, self.steps.len()));
        }
        Ok(())
    }

    async fn version(&self, client: &Client) -> Result<usize, tokio_postgres::Error> {
        if client.query_typed(HAS_FORMATS, &[]).await?.is_empty() {
            return Ok(0);
        }
        let row = client.query_typed_opt(VERSION, &[(&self.name, Type::TEXT)]).await?;
        row.map_or(Ok(0), |row| row.try_get(0)).map(|version: i32| version as usize)
    }

    /// Gives the version that it found.
    async fn migrate(&self, client: &Client) -> Result<usize, tokio_postgres::Error> {
        client.batch_execute(&format!("{BEGIN}; {LOCK}")).await?;
        let found = self.version(client).await?;
        for (version, step) in (1_i32..).zip(self.steps).skip(found) {
            client.batch_execute(&format!("{PREPARE}; {step}")).await?;
            client.execute_typed(RECORD, &[(&self.name, Type::TEXT), (&version, Type::INT4)]).await?;
        }
        client.batch_execute("COMMIT").await.and(Ok(found))
    }
}
