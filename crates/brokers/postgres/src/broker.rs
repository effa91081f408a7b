//! The broker: connecting, subscribing and publishing.

use std::sync::Arc;

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::schedules::ScheduleStore;
use brimful_broker::shared::chunks::publish_in_chunks;
use brimful_broker::shared::ids::Ids;
use brimful_broker::store::Store;
use brimful_broker::tables::Tables;
use brimful_broker::tracking::Tracker;
use brimful_broker::{
    Address, Backend, Capabilities, Error, ErrorKind, Membership, Outgoing, Publisher, Result, Source, async_trait,
};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::connection::{Parameters, of_group};
use crate::content::Columns;
use crate::database::Database;
use crate::listener::Listener;
use crate::rows::column;
use crate::source::PostgresSource;
use crate::tables::Identities;
use crate::url::Url;
use crate::{migrate, privileges, versions};

const NAME: &str = "postgres://";
/// The most messages that one statement enqueues, which bounds how long it holds the queue's lock.
pub(crate) const PER_STATEMENT: usize = 2000;

/// A broker in a PostgreSQL database. Clones share the connections.
#[derive(Clone)]
pub struct Postgres {
    pub(crate) database: Database,
    pub(crate) listener: Arc<Listener>,
    pub(crate) ids: Ids,
    pub(crate) identities: Arc<Identities>,
    /// False if the schema was in an older format and the role could not migrate it. Only format 1's functions are then called.
    pub(crate) is_up_to_date: bool,
}

impl Postgres {
    /// Connects, and creates or migrates the schema `brimful`. `rest` is what follows `postgres://`.
    pub async fn open(rest: &str) -> Result<Self> {
        let database = Database::new(Url::parse(rest)?)?;
        let Some(missing) = privileges::missing(&database).await? else { return Self::on(database).await };
        // What is missing may never be needed, as by a server that only publishes.
        let opened = Self::on(database).await.inspect(|_| tracing::warn!("{missing}"));
        opened.map_err(|error| match error.is_temporary() {
            true => Error::new(error.kind(), missing).with_source(error, &[]),
            false => error,
        })
    }

    async fn on(database: Database) -> Result<Self> {
        let mut is_up_to_date = true;
        for format in versions::BUILT_IN {
            is_up_to_date &= migrate::run(&database, format, versions::OLDEST_USABLE, str::to_owned).await?;
        }
        let ids = Ids::new(column(&database.row("SELECT id_prefix FROM brimful.meta", &[]).await?, 0)?);
        let listener = Arc::new(Listener::new(database.clone()));
        Ok(Self { database, listener, ids, identities: Arc::default(), is_up_to_date })
    }

    /// Publishes with one statement, and gives the messages' numbers.
    async fn append(&self, queue: &str, messages: Vec<Outgoing>) -> Result<Vec<i64>> {
        let columns = Columns::of(&messages);
        let row =
            self.database.row("SELECT brimful.append($1, $2, $3, $4, $5, $6)", &columns.parameters(&queue)).await?;
        self.listener.wake_local(&queue_topic(queue));
        column(&row, 0)
    }

    /// Runs a statement that takes the queue, the group and then `more`, and gives one row.
    pub(crate) async fn group_row(&self, sql: &str, address: &Address, more: &Parameters<'_>) -> Result<Row> {
        self.database.row(sql, &of_group(&[&address.queue, &address.group], more)).await
    }

    /// Fails unless the schema has the tables and functions for `what`.
    pub(crate) fn check_migrated(&self, what: &str) -> Result<()> {
        if self.is_up_to_date {
            return Ok(());
        }
        let (server, remedy) =
            (self.database.url().server_name(), "run `brimful check` as the schema's owner and restart");
        Err(Error::new(ErrorKind::Unsupported, format!("{server} has a schema that is too old for {what}; {remedy}")))
    }

    /// Moves one batch of messages from the inbox to the groups. Tells whether more may be left.
    pub(crate) async fn move_inbox_batch(&self, queue: &str) -> Result<bool> {
        let sql = format!("SELECT brimful.admit($1, {PER_STATEMENT}, {BYTES_PER_CALL})");
        column(&self.database.row(&sql, &[(&queue, Type::TEXT)]).await?, 0)
    }

    /// Call this before changing the groups, so that each message goes to the groups that existed when it was published.
    pub(crate) async fn empty_inbox(&self, queue: &str) -> Result<()> {
        while self.move_inbox_batch(queue).await? {}
        Ok(())
    }
}

/// The topic that the SQL functions notify when the queue may have something new to receive.
pub(crate) fn queue_topic(queue: &str) -> String {
    format!("queue {queue}")
}

impl std::fmt::Debug for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{NAME}{}", self.database.url().hosts())
    }
}

#[async_trait]
impl Backend for Postgres {
    fn capabilities(&self) -> Capabilities {
        let name =
            if self.is_up_to_date { NAME } else { "postgres:// with a schema that its owner has yet to migrate" };
        let mut capabilities = Capabilities::of_own_storage("postgresql", name);
        capabilities.scheduling = self.is_up_to_date;
        capabilities.tracking = self.is_up_to_date;
        capabilities
    }

    async fn subscribe(&self, address: &Address, membership: Membership) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(PostgresSource::join(self.clone(), address.clone(), membership).await?))
    }

    fn store(self: Arc<Self>) -> Option<Arc<dyn Store>> {
        Some(self)
    }

    fn tracker(self: Arc<Self>) -> Option<Arc<dyn Tracker>> {
        if self.is_up_to_date { Some(self) } else { None }
    }

    fn schedule_store(self: Arc<Self>) -> Option<Arc<dyn ScheduleStore>> {
        Some(self)
    }

    fn tables(self: Arc<Self>) -> Option<Arc<dyn Tables>> {
        Some(self)
    }
}

#[async_trait]
impl Publisher for Postgres {
    async fn publish(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>> {
        publish_in_chunks(&self.ids, messages, PER_STATEMENT, |chunk| self.append(&address.queue, chunk)).await
    }
}
