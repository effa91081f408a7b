//! One try at receiving. `sql/format_2/receive.sql` has the function.

use std::sync::atomic::Ordering;
use std::time::Duration;

use brimful_broker::shared::polling::Polled;
use brimful_broker::{Delivery, Priority, Receipt, ReceiveRequest, Result, Verdict};
use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::{PER_RECEIVE, PostgresSource};
use crate::connection::Parameters;
use crate::cursor::ScanStart;
use crate::rows::{array, column};
use crate::{content, labels};

const RECEIVE: &str = "SELECT *, brimful.cancelled_among($1, $2, positions) AS cancelled FROM brimful.receive(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20)";
/// Its parameters and its columns are the first of [`RECEIVE`].
const RECEIVE_IN_FORMAT_1: &str = "SELECT * FROM brimful.claim($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
const PARAMETERS_IN_FORMAT_1: usize = 10;

fn int(number: usize) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

impl PostgresSource {
    /// An idle consumer leaves the try to the shared poll, if its wait is long enough to include one.
    pub(super) async fn poll(&self, request: &ReceiveRequest) -> Result<Polled> {
        let poll_interval = self.broker.listener.poll_interval();
        let closed = request.quotas.iter().filter(|(_, quota)| *quota == 0);
        let closed_labels: Vec<_> = closed.map(|(label, _)| labels::stored(label)).collect();
        if let Some(again_in) = self.consumer.idle_for(&closed_labels)?
            && request.wait >= poll_interval
        {
            self.broker.listener.ensure_running();
            return Ok(Polled { deliveries: Vec::new(), again_in });
        }
        self.consumer.set_busy();
        let woken = self.consumer.wakeup.clone().notified_owned();
        if self.has_inbox.load(Ordering::Relaxed) {
            self.broker.move_inbox_batch(&self.consumer.address.queue).await?;
        }

        let lease_id = fastrand::i64(..);
        let reads_line = self.consumer.by_key || (request.max > 0 && request.priorities.contains(&Priority::Normal));
        let start = self.consumer.cursor.lock().start(reads_line, Instant::now());
        let row = self.run_receive(request, lease_id, &start, poll_interval).await?;
        if let Some(due) = column(&row, "from_due")? {
            self.consumer.cursor.lock().advance(start, due, column(&row, "from_position")?, Instant::now());
        }
        let (has_group, has_inbox): (bool, bool) = (column(&row, "has_group")?, column(&row, "has_inbox")?);
        self.has_inbox.store(has_inbox, Ordering::Relaxed);
        if let Some(order) = &self.order {
            let sorted = (column(&row, "sorted_due")?, column(&row, "sorted_position")?);
            self.consumer.cursor.lock().advance_sorting(start, sorted);
            self.has_unsorted.store(column(&row, "is_sorting")?, Ordering::Relaxed);
            if column(&row, "has_order")? {
                order.notice().await;
            }
        }
        if !has_group {
            self.ensure_group().await?;
        }

        let deliveries = self.deliveries(&row, lease_id)?;
        if has_inbox || !has_group || !deliveries.is_empty() {
            return Ok(Polled {
                deliveries: self.without_cancelled(&row, deliveries).await?,
                again_in: Duration::ZERO,
            });
        }
        let next_in = column::<Option<f64>>(&row, "next_in")?;
        let next_in = next_in.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
        // The shared poll looks for messages of every priority, so a receive that asks for less polls by itself.
        if request.max == 0 || request.priorities.len() < Priority::ALL.len() {
            return Ok(Polled { deliveries, again_in: next_in.unwrap_or(poll_interval) });
        }
        self.consumer.set_idle(woken, next_in, closed_labels);
        Ok(Polled { deliveries, again_in: next_in.unwrap_or(Duration::MAX) })
    }

    async fn run_receive(
        &self,
        request: &ReceiveRequest,
        lease_id: i64,
        start: &ScanStart,
        horizon: Duration,
    ) -> Result<Row> {
        let priorities: Vec<_> = request.priorities.iter().map(|priority| *priority as i32).collect();
        let (labels, quotas): (Vec<_>, Vec<_>) =
            request.quotas.iter().map(|(label, quota)| (labels::stored(label), int(*quota))).unzip();
        let parameters: &Parameters<'_> = &[
            (&&*self.consumer.address.queue, Type::TEXT),
            (&&*self.consumer.address.group, Type::TEXT),
            (&self.membership.ordered, Type::BOOL),
            (&int(request.max.min(PER_RECEIVE)), Type::INT4),
            (&i64::try_from(request.max_bytes).unwrap_or(i64::MAX), Type::INT8),
            (&lease_id, Type::INT8),
            (&self.membership.lease.as_secs_f64(), Type::FLOAT8),
            (&horizon.as_secs_f64(), Type::FLOAT8),
            (&start.due, Type::TIMESTAMPTZ),
            (&start.position, Type::INT8),
            (&priorities, Type::INT4_ARRAY),
            (&labels, Type::BYTEA_ARRAY),
            (&quotas, Type::INT4_ARRAY),
            (&request.set_aside_first, Type::BOOL),
            (&self.consumer.by_key, Type::BOOL),
            (&int(self.membership.per_key), Type::INT4),
            (&self.window().map(int), Type::INT4),
            (&self.membership.key_turns.unwrap_or_default().spacing.as_secs_f64(), Type::FLOAT8),
            (&start.sorted.0, Type::TIMESTAMPTZ),
            (&start.sorted.1, Type::INT8),
        ];
        match self.broker.is_up_to_date {
            true => self.broker.database.row(RECEIVE, parameters).await,
            false => self.broker.database.row(RECEIVE_IN_FORMAT_1, &parameters[..PARAMETERS_IN_FORMAT_1]).await,
        }
    }

    /// A cancelled message is received again if its lease ended without a verdict. All that is left is to delete it.
    async fn without_cancelled(&self, row: &Row, deliveries: Vec<Delivery>) -> Result<Vec<Delivery>> {
        let positions = if self.broker.is_up_to_date { array::<i64>(row, "cancelled")? } else { Vec::new() };
        if positions.is_empty() {
            return Ok(deliveries);
        }
        let (cancelled, others): (Vec<_>, _) =
            deliveries.into_iter().partition(|delivery| positions.contains(&delivery.receipt.position.cast_signed()));
        let acks: Vec<_> = cancelled.iter().map(|delivery| (delivery, &Verdict::Ack)).collect();
        // The others are leased already, so they must not be dropped. What is not deleted now is when its lease ends.
        if let Err(error) = self.try_settle(&acks).await {
            tracing::debug!("could not delete cancelled messages of queue {:?}: {error}", self.consumer.address.queue);
        }
        Ok(others)
    }

    fn deliveries(&self, row: &Row, lease_id: i64) -> Result<Vec<Delivery>> {
        let (positions, numbers) = (array::<i64>(row, "positions")?, array::<i64>(row, "numbers")?);
        let (attempts, types, keys) = (array::<i32>(row, "counts")?, array(row, "types")?, array(row, "keys")?);
        let (headers, bodies) = (array(row, "header_lists")?, array(row, "bodies")?);
        let set_aside = if self.broker.is_up_to_date { array(row, "set_aside")? } else { Vec::new() };
        let delivery = |n: usize| {
            let (content, defect) = content::read(types[n], keys[n], headers[n], bodies[n]);
            let id = self.broker.ids.id(numbers[n].cast_unsigned());
            let receipt = Receipt { position: positions[n].cast_unsigned(), lease_id: lease_id.cast_unsigned() };
            let mut delivery = Delivery::new(id, content, attempts[n].cast_unsigned(), receipt);
            delivery.defect = defect.map(Into::into);
            delivery.was_set_aside = set_aside.get(n) == Some(&true);
            delivery
        };
        Ok((0..positions.len()).map(delivery).collect())
    }
}
