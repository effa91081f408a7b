//! Finds and opens the database file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use brimful_broker::format::Format;
use brimful_broker::shared::ids::Ids;
use brimful_broker::{Error, Result};
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, ffi};

use crate::locking::until_unlocked;
use crate::open_files::OpenFiles;
use crate::url::Url;
use crate::versions::{self, QUEUES};
use crate::{errors, migrate};

const EXISTING_FILE: OpenFlags = OpenFlags::SQLITE_OPEN_READ_WRITE.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);
/// Enough for every statement of the queues, the store and push to stay prepared.
const CACHED_STATEMENTS: usize = 256;
/// Every commit is synced to disk, on macOS too. The log shrinks back to 64 MiB after a burst, and the page cache
/// has 8 MiB.
const WRITER_SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA journal_size_limit = 67108864;
    PRAGMA cache_size = -8192;";

pub(crate) struct DatabaseFile {
    pub path: PathBuf,
    creates: bool,
    open_files: OnceLock<OpenFiles>,
    /// Set for good once one of the open files is found to be lost.
    loss: OnceLock<Error>,
    /// The formats of other crates' tables that this process uses, by name.
    other_formats: Mutex<BTreeMap<&'static str, Format<'static>>>,
}

impl DatabaseFile {
    /// Opens nothing yet. `rest` is what follows `sqlite://`.
    pub fn new(rest: &str) -> Result<Self> {
        let Url { path, creates } = Url::parse(rest)?;
        Ok(Self { path, creates, open_files: OnceLock::new(), loss: OnceLock::new(), other_formats: Mutex::default() })
    }

    /// Opens the connection that writes. This creates the file if need be, and brings the queues' tables up to date.
    pub fn open(&self, still_wanted: impl Fn() -> bool) -> Result<(Connection, Ids)> {
        if !self.creates && !self.path.exists() {
            let path = self.path.display();
            return Err(Error::settings(format!("{path} does not exist; to have it created, remove `mode=rw`")));
        }
        let db = self.open_for_writing(EXISTING_FILE | OpenFlags::SQLITE_OPEN_CREATE, QUEUES, &still_wanted)?;
        migrate::run(&db, &self.path, QUEUES, str::to_owned, &still_wanted)?;
        let prefix = || db.query_row("SELECT id_prefix FROM brimful_meta", [], |row| row.get::<_, String>(0));
        let prefix = until_unlocked(still_wanted, prefix).map_err(|error| self.explain(&db, error))?;
        self.open_files.get_or_init(|| OpenFiles::at(&self.path));
        Ok((db, Ids::new(&prefix)))
    }

    /// Fails if one of the open files has been deleted, renamed or replaced.
    pub fn check_in_place(&self) -> Result<()> {
        if let Some(path) = self.open_files.get().and_then(OpenFiles::lost) {
            let problem = format!("{} was deleted, renamed or replaced while it was in use", path.display());
            self.loss.get_or_init(|| {
                Error::unavailable(format!("{problem}; stop every process that uses it, and start again"))
            });
        }
        self.known_loss()
    }

    /// Fails if [`Self::check_in_place`] has failed.
    pub fn known_loss(&self) -> Result<()> {
        self.loss.get().cloned().map_or(Ok(()), Err)
    }

    /// After a loss, copies the log into the database file, wherever the two now are. A restart would not find the log.
    pub fn save_log(&self, db: &Connection, still_wanted: impl Fn() -> bool) {
        // By the time that `db` closes, the paths and the index may be another process's.
        let _ = db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        let checkpoint = || {
            if self.open_files.get().is_none_or(OpenFiles::has_successor) {
                return Ok(());
            }
            let is_busy: bool = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
            if is_busy { Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), None)) } else { Ok(()) }
        };
        // If this fails there is nothing more to try, and every call reports the loss.
        let _ = until_unlocked(still_wanted, checkpoint);
    }

    pub fn open_for_reading(&self) -> Result<Connection> {
        self.connect(EXISTING_FILE).map_err(|error| errors::explain(&self.path, error))
    }

    fn connect(&self, flags: OpenFlags) -> rusqlite::Result<Connection> {
        let db = Connection::open_with_flags(&self.path, flags)?;
        db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        // Otherwise SQLite prepares many statements again whenever a parameter is 0 or 1, as a first group's id is.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        Ok(db)
    }

    /// Brings one part up to date. It uses a separate connection, so that no step shares a transaction with other work.
    pub fn migrate(
        &self,
        format: Format<'static>,
        translate: impl Fn(&str) -> String,
        still_wanted: impl Fn() -> bool,
    ) -> Result<()> {
        self.check_in_place()?;
        let db = self.open_for_writing(EXISTING_FILE, format, &still_wanted)?;
        migrate::run(&db, &self.path, format, translate, still_wanted)?;
        self.other_formats.lock().insert(format.name, format);
        Ok(())
    }

    /// Fails, with the file untouched, if the file needs newer code than `format`.
    fn open_for_writing(
        &self,
        flags: OpenFlags,
        format: Format<'_>,
        still_wanted: impl Fn() -> bool,
    ) -> Result<Connection> {
        let explain = |error| errors::explain(&self.path, error);
        let db = self.connect(flags).map_err(explain)?;
        db.busy_timeout(Duration::ZERO).map_err(explain)?;
        // Check the format first, since switching to WAL mode changes the file.
        let stored = until_unlocked(&still_wanted, || versions::read(&db, format.name)).map_err(explain)?;
        format.next_step(stored, self.path.display())?;
        until_unlocked(&still_wanted, || db.execute_batch(WRITER_SETTINGS)).map_err(explain)?;
        Ok(db)
    }

    /// The error for a statement that failed on `db`. If a newer release has made a breaking change to the tables, the
    /// error says to upgrade.
    pub fn explain(&self, db: &Connection, error: rusqlite::Error) -> Error {
        match errors::may_be_schema_change(&error).then(|| self.upgrade_error(db)).flatten() {
            Some(upgrade) => upgrade.with_source(error, &[]),
            None => errors::explain(&self.path, error),
        }
    }

    fn upgrade_error(&self, db: &Connection) -> Option<Error> {
        let others: Vec<_> = self.other_formats.lock().values().copied().collect();
        let mut formats = [QUEUES].into_iter().chain(others);
        formats.find_map(|format| format.next_step(versions::read(db, format.name).ok()?, self.path.display()).err())
    }
}
