//! Finding, opening and versioning the database file, and putting SQLite's errors into words.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::broker::embedded::Ids;
use crate::{Error, ErrorKind, Result};

const FORMAT: i64 = 1;
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(10);

/// `rest` is what follows `sqlite://`.
pub(super) fn path_of(rest: &str) -> Result<PathBuf> {
    if rest.contains('?') {
        return Err(Error::settings("sqlite:// takes no options; write a ? in a file's name as %3F"));
    }
    let path = percent_decode_str(rest).decode_utf8().map_err(|_| Error::settings("a sqlite:// path must be UTF-8"))?;
    let path = match &*path {
        "" => "brimful.db",
        ":memory:" => return Err(Error::settings("sqlite:// needs a file; for a broker in memory, use memory://")),
        path => path,
    };
    std::path::absolute(path).map_err(|error| Error::settings(format!("cannot find {path}: {error}")))
}

/// Opens the file for writing, creating the tables if they are missing.
pub(super) fn open(path: &Path) -> Result<(Connection, Ids)> {
    let explained = |error| explain(path, &error);
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(path, flags).map_err(explained)?;
    db.busy_timeout(Duration::ZERO).map_err(explained)?;
    db.set_prepared_statement_cache_capacity(64);
    let format = until_unlocked(|| true, || prepare(&db)).map_err(explained)?;
    if format != FORMAT {
        return Err(Error::newer_format(path.display(), "queues", format as usize, FORMAT as usize));
    }
    let prefix = || db.query_row("SELECT id_prefix FROM brimful_meta", [], |row| row.get::<_, String>(0));
    let ids = Ids::new(&until_unlocked(|| true, prefix).map_err(explained)?);
    Ok((db, ids))
}

/// Gives the file's format. A file in another format is left untouched.
fn prepare(db: &Connection) -> rusqlite::Result<i64> {
    let stored_format = || {
        // `table_exists` would answer from the cached schema, which misses what another process has just created.
        let exists = db.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'brimful_meta'")?.exists([])?;
        exists.then(|| db.query_row("SELECT format FROM brimful_meta", [], |row| row.get(0))).transpose()
    };
    let found = stored_format()?;
    if let Some(other) = found.filter(|format| *format != FORMAT) {
        return Ok(other);
    }
    db.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 67108864;
         PRAGMA cache_size = -8192;",
    )?;
    if found.is_some() {
        return Ok(FORMAT);
    }
    let creation = rusqlite::Transaction::new_unchecked(db, rusqlite::TransactionBehavior::Immediate)?;
    // Another process may have got there first.
    if let Some(format) = stored_format()? {
        return Ok(format);
    }
    db.execute_batch(include_str!("schema.sql"))?;
    db.execute("INSERT INTO brimful_meta VALUES (?1, ?2, 0, 0)", (FORMAT, Ids::random_prefix()))?;
    creation.commit()?;
    Ok(FORMAT)
}

pub(super) fn open_for_reading(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)
}

/// Tries again and again while another connection has the lock. SQLite's own waiting backs off to 100 ms, which
/// starves a process beside a busy one, and it does not cover every case.
pub(super) fn until_unlocked<T>(
    still_wanted: impl Fn() -> bool,
    mut attempt: impl FnMut() -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error) if is_locked(&error) && began.elapsed() < LONGEST_LOCK_WAIT && still_wanted() => {
                std::thread::sleep(Duration::from_micros(fastrand::u64(100..1000)));
            }
            result => return result,
        }
    }
}

fn is_locked(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

pub(super) fn explain(path: &Path, error: &rusqlite::Error) -> Error {
    let path = path.display();
    let (kind, reason) = match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => (ErrorKind::Full, format!("the disk that holds {path} is full; free some space")),
        Some(ErrorCode::SystemIoFailure) => (
            ErrorKind::Unavailable,
            format!("cannot write or read {path} ({error}); check whether its disk is full, over a quota or failing"),
        ),
        Some(ErrorCode::DatabaseBusy) => (
            ErrorKind::Unavailable,
            format!(
                "another process has kept {path} locked for {LONGEST_LOCK_WAIT:?}; find it and end its transaction"
            ),
        ),
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => (
            ErrorKind::Unavailable,
            format!("cannot open {path} for writing; check that its folder exists, and that both may be written"),
        ),
        Some(ErrorCode::NotADatabase) => {
            (ErrorKind::Format, format!("{path} is not a SQLite database; name another file"))
        }
        Some(ErrorCode::DatabaseCorrupt) => {
            (ErrorKind::Format, format!("{path} is damaged; restore it from a backup, or try `sqlite3 FILE .recover`"))
        }
        _ => (ErrorKind::Unavailable, format!("SQLite failed on {path}: {error}")),
    };
    Error::new(kind, reason)
}
