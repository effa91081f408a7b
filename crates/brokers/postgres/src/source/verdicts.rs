//! Applies a batch of verdicts with one statement. `sql/format_2/settle.sql` and `sql/format_3/leases.sql` have the functions.

use std::collections::BTreeSet;

use brimful_broker::{Delivery, HeldBy, Result, Verdict};
use tokio_postgres::types::Type;

use super::{PostgresSource, receipt};
use crate::connection::Parameters;
use crate::rows::{array, column};
use crate::{content, labels};

const SETTLE_AND_NOTE: &str = "SELECT * FROM brimful.settle_and_note(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)";
/// Its parameters and its columns are the first of [`SETTLE_AND_NOTE`]. It leaves no notes, and ignores cancellations.
const SETTLE_AND_HOLD: &str = "SELECT * FROM brimful.settle_and_hold(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)";
const SETTLE_AND_HOLD_PARAMETERS: usize = 17;
/// Its parameters and its columns are the first of [`SETTLE_AND_HOLD`]. It needs the queue's lock only for keys.
const SETTLE: &str = "SELECT * FROM brimful.settle($1, $2, $3, $4, $5, $6, $7, $8)";
const SETTLE_PARAMETERS: usize = 8;

/// Some of a batch's deliveries.
#[derive(Default)]
struct Receipts {
    /// Each one's place in the batch.
    indexes: Vec<usize>,
    positions: Vec<i64>,
    lease_ids: Vec<i64>,
}

impl Receipts {
    /// Gives the delivery's place among these.
    fn push(&mut self, index: usize, delivery: &Delivery) -> usize {
        let (position, lease_id) = receipt(delivery);
        self.indexes.push(index);
        self.positions.push(position);
        self.lease_ids.push(lease_id);
        self.indexes.len() - 1
    }

    /// Turns places among these, counted from 1, into places in the batch.
    fn in_batch(&self, places: Vec<i64>) -> impl Iterator<Item = usize> {
        places.into_iter().map(|place| self.indexes[place as usize - 1])
    }
}

/// The verdicts for `settle`. Each list stops at the last delivery that needs it, so acknowledgements leave them empty.
#[derive(Default)]
struct Settled<'a> {
    receipts: Receipts,
    waits: Vec<Option<f64>>,
    attempts: Vec<Option<i32>>,
    reasons: Vec<Option<String>>,
    last_errors: Vec<Option<String>>,
    types: Vec<Option<&'a [u8]>>,
}

impl<'a> Settled<'a> {
    fn push(&mut self, index: usize, delivery: &'a Delivery, verdict: &Verdict) {
        let place = self.receipts.push(index, delivery);
        if let Some(wait) = verdict.redeliver_after() {
            let attempts = delivery.attempt.saturating_sub((!verdict.counts_attempt()).into());
            put(&mut self.waits, place, wait.as_secs_f64());
            put(&mut self.attempts, place, attempts.cast_signed());
            if let Some(error) = verdict.last_error() {
                put(&mut self.last_errors, place, without_nul(error));
            }
        } else if let Verdict::Dead { reason, attempts } = verdict {
            put(&mut self.reasons, place, without_nul(reason));
            put(&mut self.attempts, place, attempts.cast_signed());
            content::bytes_of(&delivery.content.message_type).inspect(|read| put(&mut self.types, place, *read));
        }
    }
}

/// PostgreSQL's `text` cannot hold NUL.
fn without_nul(reason: &str) -> String {
    reason.replace('\0', "\u{fffd}")
}

/// Sets the item at `index`, which is past the end of the list, and fills the gap with nulls.
fn put<T>(list: &mut Vec<Option<T>>, index: usize, value: T) {
    list.resize_with(index, || None);
    list.push(Some(value));
}

/// The verdicts for `hold`.
#[derive(Default)]
struct Held {
    receipts: Receipts,
    labels: Vec<Vec<u8>>,
    holds: Vec<Option<f64>>,
    causes: Vec<&'static str>,
}

impl Held {
    fn push(&mut self, index: usize, delivery: &Delivery, label: Vec<u8>, hold: Option<f64>, by: HeldBy) {
        self.receipts.push(index, delivery);
        self.labels.push(label);
        self.holds.push(hold);
        self.causes.push(by.as_str());
    }
}

impl PostgresSource {
    /// Gives the indexes of the deliveries whose leases were still valid.
    pub(super) async fn try_settle(&self, done: &[(&Delivery, &Verdict)]) -> Result<Vec<usize>> {
        let (mut settled, mut held) = (Settled::default(), Held::default());
        for (index, (delivery, verdict)) in done.iter().enumerate() {
            match verdict {
                Verdict::SetAside { label, by } => held.push(index, delivery, labels::stored(label), None, *by),
                Verdict::HoldKey { after, by } => {
                    held.push(index, delivery, labels::NONE.to_vec(), Some(after.as_secs_f64()), *by);
                }
                _ => settled.push(index, delivery, verdict),
            }
        }
        let has_keys = done.iter().any(|(delivery, _)| delivery.content.key.is_some());
        let to_reopen = self.keys_to_reopen(done.iter().map(|(delivery, _)| *delivery));
        let parameters: &Parameters<'_> = &[
            (&&*self.consumer.address.queue, Type::TEXT),
            (&has_keys, Type::BOOL),
            (&settled.receipts.positions, Type::INT8_ARRAY),
            (&settled.receipts.lease_ids, Type::INT8_ARRAY),
            (&settled.waits, Type::FLOAT8_ARRAY),
            (&settled.attempts, Type::INT4_ARRAY),
            (&settled.reasons, Type::TEXT_ARRAY),
            (&settled.types, Type::BYTEA_ARRAY),
            (&&*self.consumer.address.group, Type::TEXT),
            (&self.membership.ordered, Type::BOOL),
            (&self.consumer.by_key, Type::BOOL),
            (&held.receipts.positions, Type::INT8_ARRAY),
            (&held.receipts.lease_ids, Type::INT8_ARRAY),
            (&held.labels, Type::BYTEA_ARRAY),
            (&held.holds, Type::FLOAT8_ARRAY),
            (&held.causes, Type::TEXT_ARRAY),
            (&to_reopen, Type::BYTEA_ARRAY),
            (&settled.last_errors, Type::TEXT_ARRAY),
        ];
        let changes_subqueues = !held.labels.is_empty() || !to_reopen.is_empty();
        // An acknowledgement does the same to a cancelled message as to any other, so it need not check.
        let takes_notes = self.broker.is_up_to_date && done.iter().any(|(_, verdict)| !matches!(verdict, Verdict::Ack));
        let (sql, parameters) = match (takes_notes, changes_subqueues) {
            (true, _) => (SETTLE_AND_NOTE, parameters),
            (false, true) => (SETTLE_AND_HOLD, &parameters[..SETTLE_AND_HOLD_PARAMETERS]),
            (false, false) => (SETTLE, &parameters[..SETTLE_PARAMETERS]),
        };
        let row = self.broker.database.row(sql, parameters).await?;

        let mut applied: Vec<_> = settled.receipts.in_batch(array(&row, "applied")?).collect();
        let mut may_have_work = !settled.waits.is_empty() || !held.labels.is_empty();
        if changes_subqueues {
            applied.extend(held.receipts.in_batch(array(&row, "held")?));
            may_have_work |= column::<bool>(&row, "has_reopened")?;
        }
        if takes_notes {
            let both = [settled.receipts.indexes.as_slice(), &held.receipts.indexes].concat();
            applied.extend(array::<i64>(&row, "cancelled")?.into_iter().map(|place| both[place as usize - 1]));
        }
        self.after_verdicts(column(&row, "unblocked")?, may_have_work);
        Ok(applied)
    }

    /// The keys that may have been full until these deliveries ended.
    pub(super) fn keys_to_reopen<'a>(&self, ended: impl Iterator<Item = &'a Delivery>) -> Vec<&'a [u8]> {
        if self.window().is_none() && !self.has_key_batches {
            return Vec::new();
        }
        Vec::from_iter(ended.filter_map(|delivery| content::bytes_of(&delivery.content.key)).collect::<BTreeSet<_>>())
    }

    /// Lets the next receive see what the verdicts have freed.
    pub(super) fn after_verdicts(&self, unblocked: Option<i64>, may_have_work: bool) {
        unblocked.inspect(|position| self.consumer.cursor.lock().rewind(*position));
        if may_have_work || unblocked.is_some() {
            self.consumer.wakeup.notify_waiters();
        }
    }
}
