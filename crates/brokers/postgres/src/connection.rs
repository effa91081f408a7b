//! Opens a connection to the first host that answers, and checks the server.

use std::future::poll_fn;
use std::time::Duration;

use brimful_broker::{Error, Result};
use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use futures_util::future::join3;
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Notification, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::rows::column;
use crate::url::Url;
use crate::{errors, tls};

/// The timeout for connecting, and for a statement together with its wait for a connection. It is above the
/// `lock_timeout` of our SQL functions, whose error is more precise, and below the engine's timeout for a call.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
/// Starts a transaction. The server ends it if this process stalls, so that its locks are freed.
pub(crate) const BEGIN: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'";
/// Our tables go from empty to huge faster than their statistics are updated. So this allows the planner only index
/// scans, which suit both sizes.
pub(crate) const USE_INDEXES: &str =
    "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_hashjoin = off;
    SET LOCAL enable_mergejoin = off; SET LOCAL enable_sort = off; SET LOCAL jit = off";
/// PostgreSQL 13, in the form of `server_version_num`. It is the first to have `xid8` and `gen_random_uuid`.
const OLDEST_VERSION: i32 = 130_000;

pub(crate) type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// The queue as `$1`, the group as `$2`, and then `more`.
pub(crate) fn of_group<'a>(names: &'a [&'a str; 2], more: &Parameters<'a>) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    names.iter().map(|name| (name as &(dyn ToSql + Sync), Type::TEXT)).chain(more.iter().cloned()).collect()
}

pub(crate) struct Connector {
    pub url: Url,
    tls: MakeRustlsConnect,
}

pub(crate) struct Connection {
    pub client: Client,
    /// Drives the socket, and ends when the connection does.
    pub task: AbortOnDropHandle<()>,
    /// Our SQL functions take a lock and then read, which needs READ COMMITTED. A database may have another default.
    pub defaults_to_read_committed: bool,
}

impl Connector {
    pub fn new(url: Url) -> Result<Self> {
        Ok(Self { tls: tls::connector(&url.trust)?, url })
    }

    pub async fn connect(&self, on_notification: impl Fn(Notification) + Send + 'static) -> Result<Connection> {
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
                        on_notification(notification);
                    }
                }
            }));
            let sql = "SELECT current_setting('server_version_num')::int, current_setting('server_encoding'),
                              current_setting('transaction_isolation') = 'read committed'";
            client.query_typed_one(sql, &[]).await.map(|settings| (client, task, settings))
        };
        let connected = timeout(TIMEOUT, connect).await.map_err(|_| errors::no_answer(TIMEOUT, &self.url))?;
        let (client, task, settings) = connected.map_err(|error| errors::explain(error, &self.url))?;
        let problem = if column::<i32>(&settings, 0)? < OLDEST_VERSION {
            "is older than version 13; upgrade it"
        } else if !matches!(column(&settings, 1)?, "UTF8" | "SQL_ASCII") {
            "has this database in an encoding that cannot hold every name; use one with ENCODING 'UTF8'"
        } else {
            return Ok(Connection { client, task, defaults_to_read_committed: column(&settings, 2)? });
        };
        Err(Error::settings(format!("{} {problem}", self.url.server_name())))
    }
}

impl Manager for Connector {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection> {
        self.connect(drop).await
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        if connection.client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

impl Connection {
    /// Runs one statement as a transaction, under READ COMMITTED.
    pub async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>, tokio_postgres::Error> {
        if self.defaults_to_read_committed {
            return self.client.query_typed(sql, parameters).await;
        }
        self.client.batch_execute(BEGIN).await?;
        let rows = self.client.query_typed(sql, parameters).await?;
        self.client.batch_execute("COMMIT").await.and(Ok(rows))
    }

    /// Like [`Self::query`], under [`USE_INDEXES`]. The three parts are pipelined, so they take one round trip.
    pub async fn query_by_index(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        let (client, begin) = (&self.client, format!("{BEGIN}; {USE_INDEXES}"));
        let (begun, rows, committed) =
            join3(client.batch_execute(&begin), client.query_typed(sql, parameters), client.batch_execute("COMMIT"))
                .await;
        begun.and(rows).and_then(|rows| committed.and(Ok(rows)))
    }
}
