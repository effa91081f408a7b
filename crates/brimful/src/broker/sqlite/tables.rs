//! Other crates' tables in the file.

use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, OptionalExtension, ToSql};
use tokio::sync::Notify;

use super::Sqlite;
use super::transaction::now;
use crate::broker::tables::{Row, Statement, Tables, Value, Writing, translate};
use crate::{Error, Result};

const WORDS: [(&str, &str); 5] = [
    ("brimful.", "brimful_"),
    ("$", "?"),
    ("{json}", "TEXT"),
    ("{serial}", "INTEGER PRIMARY KEY AUTOINCREMENT"),
    ("{clustered}", "WITHOUT ROWID"),
];

fn run(db: &Connection, Statement { sql, values }: &Statement, now: i64) -> rusqlite::Result<Vec<Row>> {
    let sql = translate(sql, &WORDS).replace("{now}", &format!("?{}", values.len() + 1));
    let (mut statement, now) = (db.prepare_cached(&sql)?, Value::from(now));
    let parameters = values.iter().chain([&now]).take(statement.parameter_count()).map(Bound);
    let columns = statement.column_count();
    let row = |row: &rusqlite::Row<'_>| {
        let value = |column| match row.get_ref(column)? {
            ValueRef::Text(_) => row.get(column).map(Value::Text),
            _ => row.get(column).map(Value::Integer),
        };
        (0..columns).map(value).collect::<rusqlite::Result<_>>().map(Row)
    };
    statement.query_map(rusqlite::params_from_iter(parameters), row)?.collect()
}

struct Bound<'a>(&'a Value);

impl ToSql for Bound<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        match self.0 {
            Value::Integer(integer) => integer.to_sql(),
            Value::Text(text) => text.to_sql(),
        }
    }
}

/// No queue's name has a control character.
fn topic(part: &str) -> Arc<str> {
    format!("\n{part}").into()
}

#[async_trait]
impl Tables for Sqlite {
    async fn install(&self, part: &'static str, steps: &'static [&'static str]) -> Result<()> {
        let found = self.writer.write(move |transaction| {
            let db = transaction.db;
            db.execute_batch(
                "CREATE TABLE IF NOT EXISTS brimful_formats (part TEXT PRIMARY KEY, version INTEGER NOT NULL)",
            )?;
            let found = db.query_row("SELECT version FROM brimful_formats WHERE part = ?1", [part], |row| row.get(0));
            let found: u32 = found.optional()?.unwrap_or(0);
            for (version, step) in (1_u32..).zip(steps).skip(found as usize) {
                db.execute_batch(&translate(step, &WORDS))?;
                db.execute("INSERT OR REPLACE INTO brimful_formats VALUES (?1, ?2)", (part, version))?;
            }
            Ok(found as usize)
        });
        let found = found.await?;
        if found > steps.len() {
            return Err(Error::newer_format(self.path.display(), part, found, steps.len()));
        }
        Ok(())
    }

    async fn write(&self, part: &'static str, how: Writing, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>> {
        let topic = how.wakes.then(|| topic(part));
        let written = self.writer.write(move |transaction| {
            topic.iter().for_each(|topic| transaction.stir(topic));
            statements.iter().map(|statement| run(transaction.db, statement, transaction.now)).collect()
        });
        written.await
    }

    async fn read(&self, statement: Statement) -> Result<Vec<Row>> {
        Sqlite::read(self, move |db| run(db, &statement, now())).await
    }

    fn bell(&self, part: &'static str) -> Arc<Notify> {
        self.writer.bell(&topic(part))
    }
}
