//! `sqlite://`: a durable broker in one file, which the processes of one machine may share.

mod dead;
mod depths;
mod file;
mod groups;
mod loans;
mod source;
mod store;
mod tables;
mod transaction;
#[cfg(test)]
mod work_tests;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, Params};
use tokio::sync::{Mutex, Semaphore};

use self::dead::Removal;
use self::loans::Borrower;
use self::source::SqliteSource;
use self::writer::Writer;
use super::contract::{Address, Backend, Claims, Inspector, Membership, Outgoing, Publisher, Source};
use super::embedded::{Ids, UNCLAIMED};
use super::polling::{publish_in_parts, remove_in_parts, until};
use super::store::Store;
use crate::limits::BYTES_PER_CALL;
use crate::{DeadLetterPage, Error, Result, Selection, Stats};

/// Publishers wait while this much is on its way to the disk.
const MAX_UNWRITTEN_BYTES: usize = 4 * BYTES_PER_CALL;
/// What a message is taken to cost beyond its content, which bounds the number of tiny ones too.
const BYTES_PER_MESSAGE: usize = 512;
const IDLE_POLL: Duration = Duration::from_millis(10);

pub(super) struct Sqlite {
    /// Counting a large backlog takes a while, so it has a connection of its own. This closes before the writer's.
    reader: Arc<Mutex<Option<Connection>>>,
    writer: Arc<Writer>,
    unwritten: Semaphore,
    path: Arc<Path>,
    ids: Ids,
}

impl Sqlite {
    /// `rest` is what follows `sqlite://`.
    pub async fn open(rest: &str) -> Result<Self> {
        let path: Arc<Path> = file::path_of(rest)?.into();
        let (writer, ids) = Writer::start(path.clone()).await?;
        let unwritten = Semaphore::new(MAX_UNWRITTEN_BYTES);
        Ok(Self { reader: Arc::default(), writer: Arc::new(writer), unwritten, path, ids })
    }

    /// Runs `read` on one snapshot of the file.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mut reader, path) = (self.reader.clone().lock_owned().await, self.path.clone());
        let result = tokio::task::spawn_blocking(move || {
            let db = reader.take().map_or_else(|| file::open_for_reading(&path), Ok)?;
            read(&*reader.insert(db).transaction()?)
        });
        let result = result.await.map_err(|error| Error::unavailable(format!("reading was cut short: {error}")))?;
        result.map_err(|error| file::explain(&self.path, &error))
    }

    async fn names(&self, sql: &'static str, parameters: impl Params + Send + 'static) -> Result<Vec<String>> {
        self.read(move |db| db.prepare_cached(sql)?.query_map(parameters, |row| row.get(0))?.collect()).await
    }

    async fn remove_dead(&self, address: &Address, which: &Selection, how: Removal) -> Result<u64> {
        let chosen = &self.ids.numbers(which);
        let next = |after: u64| {
            let address = address.clone();
            async move {
                match chosen {
                    Some(chosen) => Ok(chosen.range(after + 1..).take(dead::PER_COMMIT).copied().collect()),
                    None => self.read(move |db| dead::numbers_after(db, &address, after)).await,
                }
            }
        };
        let remove = |numbers: Vec<u64>| {
            let address = address.clone();
            self.writer.write(move |transaction| dead::remove(transaction, &address, &numbers, how))
        };
        remove_in_parts(next, remove).await
    }
}

impl std::fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sqlite://{}", self.path.display())
    }
}

#[async_trait]
impl Backend for Sqlite {
    fn claims(&self) -> Claims {
        Claims::of_own_storage("sqlite://", true)
    }

    async fn subscribe(&self, address: &Address, membership: Membership) -> Result<Arc<dyn Source>> {
        let bell = self.writer.bell(&address.queue);
        let borrower = Arc::new(Borrower { address: address.clone(), membership, ids: self.ids.clone() });
        let who = borrower.clone();
        self.writer.write(move |transaction| groups::ensure(transaction, &who.address, &who.membership.start)).await?;
        Ok(Arc::new(SqliteSource { writer: self.writer.clone(), borrower, bell }))
    }

    fn store(self: Arc<Self>) -> Option<Arc<dyn Store>> {
        Some(self)
    }

    fn tables(self: Arc<Self>) -> Option<Arc<dyn super::tables::Tables>> {
        Some(self)
    }
}

#[async_trait]
impl Publisher for Sqlite {
    async fn publish(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>> {
        let append = |part: Vec<Outgoing>| async move {
            let bytes: usize = part.iter().map(|message| message.content.size() + BYTES_PER_MESSAGE).sum();
            let (_permit, queue, count) =
                (self.unwritten.acquire_many(bytes as u32).await, address.queue.clone(), part.len());
            let first = self.writer.write(move |transaction| groups::publish(transaction, &queue, &part)).await?;
            Ok((first..).take(count).collect())
        };
        publish_in_parts(&self.ids, messages, BYTES_PER_CALL / BYTES_PER_MESSAGE, append).await
    }
}

#[async_trait]
impl Inspector for Sqlite {
    async fn queues(&self) -> Result<Vec<String>> {
        self.names("SELECT DISTINCT queue FROM brimful_groups ORDER BY queue", ()).await
    }

    async fn stats(&self, address: &Address) -> Result<Stats> {
        let address = address.clone();
        self.read(move |db| depths::stats(db, &address)).await
    }

    async fn wait_idle(&self, address: &Address) -> Result<()> {
        let look = || {
            let address = address.clone();
            self.read(move |db| depths::is_idle(db, &address))
        };
        until(IDLE_POLL, look).await
    }

    async fn dead_letters(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        let (address, ids, after) = (address.clone(), self.ids.clone(), self.ids.cursor(after)?);
        self.read(move |db| dead::page(db, &address, &ids, limit, after)).await
    }

    async fn redrive(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, &which, Removal::Redrive).await
    }

    async fn delete_dead_letters(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, &which, Removal::Delete).await
    }

    async fn groups(&self, address: &Address) -> Result<Vec<String>> {
        let sql = "SELECT name FROM brimful_groups WHERE queue = ?1 AND name <> ?2 ORDER BY name";
        self.names(sql, (address.queue.clone(), UNCLAIMED)).await
    }

    async fn remove_group(&self, address: &Address) -> Result<bool> {
        let address = address.clone();
        self.writer.write(move |transaction| groups::remove(transaction, &address)).await
    }
}
