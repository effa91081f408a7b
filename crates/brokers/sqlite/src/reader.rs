//! A connection that only reads, and so never holds up the writer.

use std::sync::Arc;

use brimful_broker::{Error, Result};
use rusqlite::Connection;
use tokio::sync::Mutex;

use crate::file::DatabaseFile;

/// It opens on first use, and its clones share it. Keep it in a field before the writer, so that it closes first.
#[derive(Clone)]
pub(crate) struct Reader {
    db: Arc<Mutex<Option<Connection>>>,
    file: Arc<DatabaseFile>,
}

impl Reader {
    pub fn new(file: Arc<DatabaseFile>) -> Self {
        Self { db: Arc::default(), file }
    }

    /// Runs `read` on one snapshot of the file.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mut reader, file) = (self.db.clone().lock_owned().await, self.file.clone());
        run_blocking("reading", move || {
            file.check_in_place()?;
            let db = reader.take().map_or_else(|| file.open_for_reading(), Ok)?;
            let db = reader.insert(db);
            let result = db.transaction().and_then(|snapshot| read(&snapshot));
            result.map_err(|error| file.explain(db, error))
        })
        .await
    }
}

/// Runs `work` on one of Tokio's blocking threads. `what` names the work in the error.
pub(crate) async fn run_blocking<T: Send + 'static>(
    what: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let result = tokio::task::spawn_blocking(work).await;
    result.map_err(|error| Error::unavailable(format!("{what} was cut short: {error}")).with_source(error, &[]))?
}
