//! The broker: the contract's calls, each handed to the writer thread or to a reading connection.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::schedules::ScheduleStore;
use brimful_broker::shared::chunks::{publish_in_chunks, remove_in_chunks};
use brimful_broker::shared::ids::{Ids, NO_GROUP};
use brimful_broker::shared::polling::poll_until;
use brimful_broker::store::Store;
use brimful_broker::tables::Tables;
use brimful_broker::tracking::Tracker;
use brimful_broker::{
    Address, Backend, Capabilities, DeadLetterPage, Inspector, Membership, Outgoing, Publisher, Result, Selection,
    Source, Stats, async_trait,
};
use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::{Connection, Params};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::dead_letters::{self, Detail, Removal};
use crate::file::DatabaseFile;
use crate::members::{self, Consumer};
use crate::reader::Reader;
use crate::source::SqliteSource;
use crate::tracking::tidy::SweptTo;
use crate::writer::Writer;
use crate::{depths, groups};

/// Publishers wait while this many bytes are queued for the writer thread.
const MAX_UNWRITTEN_BYTES: usize = 4 * BYTES_PER_CALL;
/// Added to each message's size, so that the limit on bytes also bounds the number of tiny messages.
const BYTES_PER_MESSAGE: usize = 512;
/// The most messages that one job of the writer thread publishes.
pub(crate) const MESSAGES_PER_WRITE: usize = BYTES_PER_CALL / BYTES_PER_MESSAGE;
/// The shortest pause between the checks of `wait_idle`.
const IDLE_POLL: Duration = Duration::from_millis(10);

/// A broker in one SQLite file.
pub struct Sqlite {
    /// For reads that can be slow, such as counting a large backlog.
    reader: Reader,
    /// For reads whose work is bounded, so that they do not wait for the slow ones.
    pub(crate) lookups: Reader,
    pub(crate) writer: Arc<Writer>,
    unwritten: Semaphore,
    pub(crate) file: Arc<DatabaseFile>,
    pub(crate) ids: Ids,
    pub(crate) swept_to: Mutex<SweptTo>,
}

impl Sqlite {
    /// Opens the file, and creates or migrates its tables. `rest` is what follows `sqlite://`.
    pub async fn open(rest: &str) -> Result<Self> {
        let file = Arc::new(DatabaseFile::new(rest)?);
        let (writer, ids) = Writer::start(file.clone()).await?;
        let unwritten = Semaphore::new(MAX_UNWRITTEN_BYTES);
        let (reader, lookups) = (Reader::new(file.clone()), Reader::new(file.clone()));
        Ok(Self { reader, lookups, writer: Arc::new(writer), unwritten, file, ids, swept_to: Mutex::default() })
    }

    /// Runs `read` on one snapshot of the file.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.reader.read(read).await
    }

    /// The number of the message with this id. A number has only one spelling.
    pub(crate) fn number(&self, id: &str) -> Option<i64> {
        self.ids.number(id).filter(|number| self.ids.id(*number) == id).map(u64::cast_signed)
    }

    /// Waits until the writer thread's queue has room for the messages.
    pub(crate) async fn room_for(&self, messages: &[Outgoing]) -> Option<SemaphorePermit<'_>> {
        let bytes: usize = messages.iter().map(|message| message.content.size() + BYTES_PER_MESSAGE).sum();
        self.unwritten.acquire_many(bytes.min(MAX_UNWRITTEN_BYTES) as u32).await.ok()
    }

    async fn dead_page(
        &self,
        address: &Address,
        limit: usize,
        after: Option<&str>,
        detail: Detail,
    ) -> Result<DeadLetterPage> {
        let (address, ids, after) = (address.clone(), self.ids.clone(), self.ids.cursor(after)?);
        self.read(move |db| dead_letters::page(db, &address, &ids, limit, after, detail)).await
    }

    async fn names(&self, sql: &'static str, parameters: impl Params + Send + 'static) -> Result<Vec<String>> {
        self.read(move |db| db.prepare_cached(sql)?.query_map(parameters, |row| row.get(0))?.collect()).await
    }

    async fn remove_dead(&self, address: &Address, which: &Selection, removal: Removal) -> Result<u64> {
        let chosen = &self.ids.numbers(which);
        let next = |after: u64| {
            let address = address.clone();
            async move {
                match chosen {
                    Some(chosen) => Ok(chosen.range(after + 1..).take(dead_letters::PER_COMMIT).copied().collect()),
                    None => self.read(move |db| dead_letters::numbers_after(db, &address, after)).await,
                }
            }
        };
        let remove = |numbers: Vec<u64>| {
            let address = address.clone();
            self.writer.write(move |transaction| dead_letters::remove(transaction, &address, &numbers, removal))
        };
        remove_in_chunks(next, remove).await
    }
}

impl std::fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sqlite://{}", self.file.path.display())
    }
}

#[async_trait]
impl Backend for Sqlite {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::of_own_storage("sqlite", "sqlite://");
        capabilities.scheduling = true;
        capabilities.tracking = true;
        capabilities
    }

    async fn subscribe(&self, address: &Address, membership: Membership) -> Result<Arc<dyn Source>> {
        let wakeup = self.writer.queue_wakeup(&address.queue);
        let consumer = Arc::new(Consumer::new(address.clone(), membership, self.ids.clone()));
        let joining = consumer.clone();
        self.writer.write(move |transaction| members::join(transaction, &joining)).await?;
        Ok(Arc::new(SqliteSource::new(self.lookups.clone(), self.writer.clone(), consumer, wakeup)))
    }

    fn store(self: Arc<Self>) -> Option<Arc<dyn Store>> {
        Some(self)
    }

    fn tracker(self: Arc<Self>) -> Option<Arc<dyn Tracker>> {
        Some(self)
    }

    fn schedule_store(self: Arc<Self>) -> Option<Arc<dyn ScheduleStore>> {
        Some(self)
    }

    fn tables(self: Arc<Self>) -> Option<Arc<dyn Tables>> {
        Some(self)
    }
}

#[async_trait]
impl Publisher for Sqlite {
    async fn publish(&self, address: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>> {
        let append = |chunk: Vec<Outgoing>| async move {
            let (_room, queue, count) = (self.room_for(&chunk).await, address.queue.clone(), chunk.len());
            let first = self.writer.write(move |transaction| groups::publish(transaction, &queue, &chunk)).await?;
            Ok((first..).take(count).collect())
        };
        publish_in_chunks(&self.ids, messages, MESSAGES_PER_WRITE, append).await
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
        let is_idle = || {
            let address = address.clone();
            self.read(move |db| depths::is_idle(db, &address))
        };
        poll_until(IDLE_POLL, is_idle).await
    }

    async fn dead_letters(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        self.dead_page(address, limit, after, Detail::Whole).await
    }

    async fn dead_reasons(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        self.dead_page(address, limit, after, Detail::Reason).await
    }

    async fn redrive_with_body(&self, address: &Address, id: &str, body: Bytes) -> Result<bool> {
        let Some(message) = self.number(id) else { return Ok(false) };
        let address = address.clone();
        self.writer
            .write(move |transaction| dead_letters::redrive_with_body(transaction, &address, message, &body))
            .await
    }

    async fn redrive(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, &which, Removal::Redrive).await
    }

    async fn delete_dead_letters(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, &which, Removal::Delete).await
    }

    async fn groups(&self, address: &Address) -> Result<Vec<String>> {
        let sql = "SELECT name FROM brimful_groups WHERE queue = ?1 AND name <> ?2 ORDER BY name";
        self.names(sql, (address.queue.clone(), NO_GROUP)).await
    }

    async fn remove_group(&self, address: &Address) -> Result<bool> {
        let address = address.clone();
        self.writer.write(move |transaction| groups::remove(transaction, &address)).await
    }
}
