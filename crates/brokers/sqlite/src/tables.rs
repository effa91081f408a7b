//! Other crates' tables in the file.

use std::sync::Arc;

use brimful_broker::format::Format;
use brimful_broker::tables::{Row, Statement, Tables, Value, WriteMode, translate};
use brimful_broker::{CancellationToken, Result, async_trait};
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, ToSql};
use tokio::sync::Notify;

use crate::broker::Sqlite;
use crate::reader::run_blocking;
use crate::transaction::now;

/// SQLite's SQL for each placeholder but `{now}`, whose value differs from call to call.
const PLACEHOLDERS: [(&str, &str); 5] = [
    ("brimful.", "brimful_"),
    ("$", "?"),
    ("{json}", "TEXT"),
    ("{serial}", "INTEGER PRIMARY KEY AUTOINCREMENT"),
    ("{clustered}", "WITHOUT ROWID"),
];

fn run(db: &Connection, Statement { sql, values }: &Statement, now: i64) -> rusqlite::Result<Vec<Row>> {
    let sql = translate(sql, &PLACEHOLDERS).replace("{now}", &format!("?{}", values.len() + 1));
    let (mut statement, now) = (db.prepare_cached(&sql)?, Value::from(now));
    let parameters = values.iter().chain([&now]).take(statement.parameter_count()).map(Parameter);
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

struct Parameter<'a>(&'a Value);

impl ToSql for Parameter<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        match self.0 {
            Value::Integer(integer) => integer.to_sql(),
            Value::Text(text) => text.to_sql(),
        }
    }
}

/// It starts with a control character, so it cannot be the name of a queue.
fn wakeup_name(part: &str) -> Arc<str> {
    format!("\n{part}").into()
}

#[async_trait]
impl Tables for Sqlite {
    async fn migrate(&self, format: Format<'static>) -> Result<()> {
        let (file, stop) = (self.file.clone(), CancellationToken::new());
        // If this future is dropped, the thread stops after its current transaction.
        let _stop_on_drop = stop.clone().drop_guard();
        let to_sqlite = |script: &str| translate(script, &PLACEHOLDERS).replace("{now}", &now().to_string());
        run_blocking("the migration", move || file.migrate(format, to_sqlite, || !stop.is_cancelled())).await
    }

    async fn write(&self, part: &'static str, mode: WriteMode, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>> {
        // SQLite has one writer at a time, so every transaction is exclusive.
        let to_wake = mode.wakes.then(|| wakeup_name(part));
        let written = self.writer.write(move |transaction| {
            to_wake.iter().for_each(|name| transaction.mark_changed(name));
            statements.iter().map(|statement| run(transaction.db, statement, transaction.now)).collect()
        });
        written.await
    }

    async fn read(&self, statement: Statement) -> Result<Vec<Row>> {
        Sqlite::read(self, move |db| run(db, &statement, now())).await
    }

    fn wakeup(&self, part: &'static str) -> Arc<Notify> {
        self.writer.wakeup(&wakeup_name(part))
    }
}
