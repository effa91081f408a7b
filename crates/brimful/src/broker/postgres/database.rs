//! Connections, and running one statement on one.
//!
//! A statement is a transaction of its own, is not prepared by name, and leaves nothing behind in its session. So a
//! pooler may give each to another server connection.

use std::future::poll_fn;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, QueueMode, RecycleError, RecycleResult};
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Notification, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::url::Url;
use super::{errors, tls};
use crate::{Error, Result};

/// For a statement, with the wait for a connection. It is above the `lock_timeout` of our functions, whose error says
/// more, and below the engine's own limit.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// For a statement whose work grows with the backlog.
pub(super) const LONG_TIMEOUT: Duration = Duration::from_secs(600);
const OLDEST_VERSION: i32 = 130_000;

pub(super) type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// Clones share the connections.
#[derive(Clone)]
pub(super) struct Database(Pool<Dialer>);

pub(super) struct Dialer {
    url: Url,
    place: String,
    tls: MakeRustlsConnect,
}

pub(super) struct Connection {
    pub client: Client,
    /// Ends when the connection does.
    pub task: AbortOnDropHandle<()>,
    /// Our functions take a lock and then read, which needs READ COMMITTED. A database may have another default.
    reads_committed: bool,
}

impl Database {
    /// Connects to nothing yet.
    pub fn new(url: Url) -> Result<Self> {
        let (size, dialer) = (url.pool_size, Dialer { place: url.place(), tls: tls::connector(&url.trust)?, url });
        let pool = Pool::builder(dialer).max_size(size).queue_mode(QueueMode::Lifo).build();
        pool.map(Self).map_err(|error| Error::settings(error.to_string()))
    }

    pub fn url(&self) -> &Url {
        &self.0.manager().url
    }

    pub fn place(&self) -> &str {
        &self.0.manager().place
    }

    /// Runs one statement under READ COMMITTED. After an error it may or may not have taken effect.
    pub async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        self.query_within(TIMEOUT, sql, parameters).await
    }

    /// Like [`Self::query`], for a statement that gives one row.
    pub async fn row(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Row> {
        only(self.query(sql, parameters).await?)
    }

    pub async fn query_within(&self, limit: Duration, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        let run = async {
            let connection = self.borrow().await?;
            let rows = match connection.query(sql, parameters).await {
                // The loser of a deadlock is undone whole, and the winner has gone on.
                Err(error) if error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) && connection.reads_committed => {
                    connection.query(sql, parameters).await
                }
                rows => rows,
            };
            rows.inspect(|_| connection.give_back()).map_err(|error| self.explain(&error))
        };
        self.within(limit, run).await
    }

    /// A connection of the pool, for a transaction of several statements. It is closed unless it is given back.
    pub async fn borrow(&self) -> Result<Loan> {
        let connection = self.0.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => Error::unavailable(other.to_string()),
        })?;
        Ok(Loan(Some(connection)))
    }

    /// A connection outside the pool.
    pub async fn dial(&self, hear: impl Fn(Notification) + Send + 'static) -> Result<Connection> {
        self.0.manager().dial(hear).await
    }

    pub async fn within<T>(&self, limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(limit, call).await.unwrap_or_else(|_| {
            // Whatever silenced one connection has most likely silenced the idle ones too.
            self.0.retain(|_, _| false);
            Err(self.0.manager().silent(limit))
        })
    }

    pub fn explain(&self, error: &tokio_postgres::Error) -> Error {
        errors::explain(error, self.place())
    }
}

impl Dialer {
    async fn dial(&self, hear: impl Fn(Notification) + Send + 'static) -> Result<Connection> {
        let connect = async {
            let (last, earlier) = self.url.configs.split_last().expect("a URL has a host");
            let (client, mut connection) = 'first_to_answer: {
                let share = TIMEOUT / self.url.configs.len() as u32;
                for config in earlier {
                    let limit = config.get_connect_timeout().map_or(share, |limit| share.min(*limit));
                    if let Ok(Ok(connected)) = timeout(limit, config.connect(self.tls.clone())).await {
                        break 'first_to_answer connected;
                    }
                }
                last.connect(self.tls.clone()).await?
            };
            let task = AbortOnDropHandle::new(tokio::spawn(async move {
                while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                    if let AsyncMessage::Notification(notification) = message {
                        hear(notification);
                    }
                }
            }));
            let sql = "SELECT current_setting('server_version_num')::int, current_setting('server_encoding'),
                              current_setting('transaction_isolation') = 'read committed'";
            client.query_typed_one(sql, &[]).await.map(|facts| (client, task, facts))
        };
        let connected = timeout(TIMEOUT, connect).await.map_err(|_| self.silent(TIMEOUT))?;
        let (client, task, facts) = connected.map_err(|error| errors::explain(&error, &self.place))?;
        let problem = if column::<i32>(&facts, 0)? < OLDEST_VERSION {
            "is older than version 13; upgrade it"
        } else if !matches!(column(&facts, 1)?, "UTF8" | "SQL_ASCII") {
            "has this database in an encoding that cannot hold every name; use one with ENCODING 'UTF8'"
        } else {
            return Ok(Connection { client, task, reads_committed: column(&facts, 2)? });
        };
        Err(Error::settings(format!("PostgreSQL at {} {problem}", self.place)))
    }

    fn silent(&self, limit: Duration) -> Error {
        let remedy = "check the network and the server's load, and that `pool_size` is enough";
        Error::unavailable(format!("PostgreSQL at {} did not answer within {limit:?}; {remedy}", self.place))
    }
}

impl Manager for Dialer {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        self.dial(drop).await
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        if connection.client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

impl Connection {
    async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>, tokio_postgres::Error> {
        if self.reads_committed {
            return self.client.query_typed(sql, parameters).await;
        }
        self.client.batch_execute(BEGIN).await?;
        let rows = self.client.query_typed(sql, parameters).await?;
        self.client.batch_execute("COMMIT").await.and(Ok(rows))
    }
}

/// A process that stalls in the middle of a transaction must not keep its locks.
pub(super) const BEGIN: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'";

pub(super) struct Loan(Option<Object<Dialer>>);

impl Loan {
    /// Says that it has no statement running and no transaction open, so that it may be used again.
    pub fn give_back(mut self) {
        self.0 = None;
    }
}

impl std::ops::Deref for Loan {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.0.as_ref().expect("it is taken only at the end")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

pub(super) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(|error| Error::unavailable(format!("PostgreSQL gave an unexpected reply: {error}")))
}

pub(super) fn only(mut rows: Vec<Row>) -> Result<Row> {
    rows.pop().ok_or_else(|| Error::unavailable("PostgreSQL gave no row where one was expected"))
}
