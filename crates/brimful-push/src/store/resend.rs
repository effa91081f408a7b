//! Queueing a notification's failed recipients again.

use brimful::broker::tables::{Statement, Value};
use brimful::{Error, ErrorKind, Result};

use super::{EXCLUSIVE_AND_WAKING, Notifications, ROWS_PER_TRANSACTION};

/// The failed recipients in one range of `seq`, unless the notification has been cancelled or is being deleted.
const FAILED_IN_RANGE: &str = "notification = $1 AND seq > $2 AND seq <= $2 + $3 AND state = 2
    AND (SELECT is_whole - is_cancelled FROM brimful.push_notifications WHERE number = $1) = 1";

impl Notifications {
    /// Queues the failed recipients again, with their attempts reset, and gives how many there were. Unregistered
    /// recipients are not resent.
    pub async fn resend(&self, id: &str) -> Result<u64> {
        let stored = self.find(id).await?;
        if stored.progress.is_cancelled {
            return Err(Error::new(ErrorKind::Conflict, "this notification was cancelled; send a new one"));
        }
        let failures = format!("FROM brimful.push_deliveries WHERE {FAILED_IN_RANGE}");
        let subtract_from_failed = format!(
            "UPDATE brimful.push_notifications SET idle_since = NULL, failed = failed - (SELECT count(*) {failures})
             WHERE number = $1 AND EXISTS (SELECT 1 {failures})"
        );
        let requeue = format!(
            "UPDATE brimful.push_deliveries
             SET state = 0, attempts = 0, due = {{now}}, finished_at = NULL, code = NULL, detail = NULL
             WHERE {FAILED_IN_RANGE} RETURNING seq"
        );
        let mut total = 0;
        for after in (0..stored.last_leased_seq).step_by(ROWS_PER_TRANSACTION) {
            let values: [Value; 3] = [stored.number, after, ROWS_PER_TRANSACTION as i64].map(Into::into);
            let statements = [&subtract_from_failed, &requeue].map(|sql| Statement::new(sql, values.clone()));
            let [_, requeued] = self.write(EXCLUSIVE_AND_WAKING, statements).await?;
            total += requeued.len() as u64;
        }
        Ok(total)
    }
}
