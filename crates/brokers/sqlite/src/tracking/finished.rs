//! Keeps done and cancelled messages. The caller has taken the message out of its lease or its subqueue.

use brimful_broker::tracking::Output;
use rusqlite::Result;

use super::cancellations::Cancellation;
use super::notes;
use crate::transaction::Transaction;

const INSERT: &str = "INSERT INTO brimful_finished VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)";

/// `keep` is in milliseconds.
pub(crate) fn done(
    transaction: &Transaction<'_>,
    (group, message): (i64, i64),
    key: Option<&str>,
    attempts: u32,
    output: &Output,
    keep: i64,
) -> Result<()> {
    let (now, progress, result) = (transaction.now, output.progress.as_deref(), output.result.as_deref());
    let expires_at = now.saturating_add(keep);
    let row = (group, message, key, false, attempts, now, expires_at, output.is_result_cut, progress, result);
    transaction.execute(INSERT, row).map(drop)
}

/// Drops the message instead, if it would have expired already.
pub(crate) fn cancelled(
    transaction: &Transaction<'_>,
    (group, message): (i64, i64),
    key: Option<&str>,
    Cancellation { attempts, cancelled_at, expires_at }: Cancellation,
) -> Result<()> {
    if expires_at <= transaction.now {
        return notes::drop_message(transaction, (group, message));
    }
    let none = None::<&[u8]>;
    let row = (group, message, key, true, attempts, cancelled_at, expires_at, false, none, none);
    transaction.execute(INSERT, row).map(drop)
}
