//! Keeps messages as done. `sql/format_3/leases.sql` has the function.

use brimful_broker::shared::chunks::chunk_len;
use brimful_broker::tracking::Output;
use brimful_broker::{Delivery, Outcome, Result};
use bytes::Bytes;
use tokio_postgres::types::Type;

use super::{PostgresSource, outcomes, receipt};
use crate::connection::Parameters;
use crate::rows::{array, column};

const KEEP_DONE: &str = "SELECT * FROM brimful.keep_done($1, $2, $3, $4, $5, $6, $7, $8, $9)";

/// The bytes that keeping a message writes, since its body is copied too.
fn size((delivery, output): &(&Delivery, &Output)) -> usize {
    delivery.content.size() + [&output.result, &output.progress].into_iter().flatten().map(Bytes::len).sum::<usize>()
}

impl PostgresSource {
    pub(super) async fn keep_done(&self, done: &[(&Delivery, &Output)]) -> Vec<Outcome> {
        let mut all = Vec::with_capacity(done.len());
        while all.len() < done.len() {
            let rest = &done[all.len()..];
            let chunk = &rest[..chunk_len(rest.iter().map(size))];
            match self.keep_chunk(chunk).await {
                Ok(applied) => all.extend(outcomes(Ok(applied), chunk.len())),
                Err(error) => all.resize(done.len(), Outcome::Failed(error)),
            }
        }
        all
    }

    /// Gives the indexes of the deliveries whose leases were still valid.
    async fn keep_chunk(&self, done: &[(&Delivery, &Output)]) -> Result<Vec<usize>> {
        let (positions, lease_ids): (Vec<_>, Vec<_>) = done.iter().map(|(delivery, _)| receipt(delivery)).unzip();
        let results: Vec<_> = done.iter().map(|(_, output)| output.result.as_deref()).collect();
        let cuts: Vec<_> = done.iter().map(|(_, output)| output.is_result_cut).collect();
        let progress: Vec<_> = done.iter().map(|(_, output)| output.progress.as_deref()).collect();
        let has_keys = done.iter().any(|(delivery, _)| delivery.content.key.is_some());
        let to_reopen = self.keys_to_reopen(done.iter().map(|(delivery, _)| *delivery));
        let parameters: &Parameters<'_> = &[
            (&&*self.consumer.address.queue, Type::TEXT),
            (&has_keys, Type::BOOL),
            (&positions, Type::INT8_ARRAY),
            (&lease_ids, Type::INT8_ARRAY),
            (&results, Type::BYTEA_ARRAY),
            (&cuts, Type::BOOL_ARRAY),
            (&progress, Type::BYTEA_ARRAY),
            (&self.consumer.address.keep_finished.as_secs_f64(), Type::FLOAT8),
            (&to_reopen, Type::BYTEA_ARRAY),
        ];
        let row = self.broker.database.row(KEEP_DONE, parameters).await?;
        self.after_verdicts(column(&row, "unblocked")?, column(&row, "has_reopened")?);
        Ok(array::<i64>(&row, "applied")?.into_iter().map(|index| index as usize - 1).collect())
    }
}
