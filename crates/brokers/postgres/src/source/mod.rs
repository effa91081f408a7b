//! One consumer's source. Each call runs one of the functions in `sql`.

mod done;
mod marks;
mod order;
mod receive;
mod verdicts;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brimful_broker::shared::polling::long_poll;
use brimful_broker::tracking::Mark;
use brimful_broker::{
    Address, Delivery, Membership, Outcome, ReceiveRequest, Result, Source, SourceCapabilities, Start, Verdict,
    async_trait,
};
use tokio::time::Instant;
use tokio_postgres::types::Type;

use self::order::GroupOrder;
use crate::broker::{Postgres, queue_topic};
use crate::cursor::Cursor;
use crate::database::LONG_TIMEOUT;
use crate::idle::Consumer;
use crate::rows::array;

// These bound how long one statement holds its locks. Receives run one at a time, since each starts where the last ended.
const PER_RECEIVE: usize = 1024;
const PER_WRITE: usize = 2048;

pub(crate) struct PostgresSource {
    broker: Postgres,
    membership: Membership,
    consumer: Arc<Consumer>,
    /// `None` while the schema is in format 1.
    order: Option<GroupOrder>,
    /// Whether a receive may bring several messages of one key.
    has_key_batches: bool,
    /// Whether the last receive found messages in the queue's inbox.
    has_inbox: AtomicBool,
    /// Whether it left messages of the group unsorted.
    has_unsorted: AtomicBool,
}

impl PostgresSource {
    pub async fn join(broker: Postgres, address: Address, membership: Membership) -> Result<Self> {
        let wakeup = broker.listener.wakeup(&queue_topic(&address.queue));
        let order =
            broker.is_up_to_date.then(|| GroupOrder::new(broker.database.clone(), address.clone(), &membership));
        let has_key_batches = broker.is_up_to_date && membership.ordered && membership.per_key > 1;
        // Batches need a subqueue for each key too, since a key's state tells when its batch is over.
        let by_key = membership.key_turns.is_some() || has_key_batches;
        let consumer = Arc::new(Consumer::new(address, membership.ordered, by_key, broker.is_up_to_date, wakeup));
        broker.listener.consumers.add(&consumer);
        let (has_inbox, has_unsorted) = Default::default();
        let source = Self { broker, membership, consumer, order, has_key_batches, has_inbox, has_unsorted };
        source.ensure_group().await.and(Ok(source))
    }

    async fn ensure_group(&self) -> Result<()> {
        let (queue, group, database) =
            (&*self.consumer.address.queue, &*self.consumer.address.group, &self.broker.database);
        let is_earliest = self.membership.start == Start::Earliest;
        let parameters = [(&queue as _, Type::TEXT), (&group as _, Type::TEXT), (&is_earliest as _, Type::BOOL)];
        let find = "SELECT FROM brimful.groups WHERE queue = $1 AND name = $2";
        if database.query(find, &parameters[..2]).await?.is_empty() {
            if !is_earliest {
                self.broker.empty_inbox(queue).await?;
            }
            database.query_within(LONG_TIMEOUT, "SELECT brimful.create_group($1, $2, $3)", &parameters).await?;
        }
        *self.consumer.cursor.lock() = Cursor::new(Instant::now());
        match &self.order {
            Some(order) => order.join().await,
            None => Ok(()),
        }
    }

    fn window(&self) -> Option<usize> {
        self.membership.key_turns?.window
    }
}

#[async_trait]
impl Source for PostgresSource {
    fn capabilities(&self) -> SourceCapabilities {
        let mut capabilities = SourceCapabilities::new(PER_RECEIVE, PER_WRITE, 1);
        capabilities.scheduling = self.broker.is_up_to_date;
        capabilities.delivers_key_batches = self.has_key_batches;
        capabilities
    }

    async fn receive(&self, request: ReceiveRequest) -> Result<Vec<Delivery>> {
        self.consumer.forget_failure();
        long_poll(&request, &self.consumer.wakeup, || self.poll(&request)).await
    }

    async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome> {
        let ((positions, lease_ids), lease): ((Vec<_>, Vec<_>), _) =
            (held.iter().copied().map(receipt).unzip(), self.membership.lease.as_secs_f64());
        let parameters =
            [(&positions as _, Type::INT8_ARRAY), (&lease_ids as _, Type::INT8_ARRAY), (&lease as _, Type::FLOAT8)];
        let reply = self.broker.database.row("SELECT brimful.extend($1, $2, $3)", &parameters).await;
        let applied = reply.and_then(|row| array::<i64>(&row, 0));
        outcomes(applied.map(|applied| applied.into_iter().map(|index| index as usize - 1)), held.len())
    }

    async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome> {
        let (mut kept, mut others) = (Vec::new(), Vec::new());
        for &(delivery, verdict) in done {
            match verdict {
                Verdict::Done(output) => kept.push((delivery, &**output)),
                _ => others.push((delivery, verdict)),
            }
        }
        let mut of_kept = self.keep_done(&kept).await.into_iter();
        let applied = if others.is_empty() { Ok(Vec::new()) } else { self.try_settle(&others).await };
        let mut of_others = outcomes(applied, others.len()).into_iter();
        let next = |(_, verdict): &(&Delivery, &Verdict)| match verdict {
            Verdict::Done(_) => of_kept.next(),
            _ => of_others.next(),
        };
        done.iter().filter_map(next).collect()
    }

    async fn mark(&self, marks: &[(&Delivery, &Mark)]) -> Vec<Outcome> {
        if !self.broker.is_up_to_date {
            return vec![Outcome::Applied; marks.len()];
        }
        self.try_mark(marks).await.unwrap_or_else(|error| vec![Outcome::Failed(error); marks.len()])
    }

    async fn cancelled(&self) -> Result<Vec<String>> {
        if !self.broker.is_up_to_date {
            return Ok(Vec::new());
        }
        let row = self.broker.group_row("SELECT brimful.cancelled_leases($1, $2)", &self.consumer.address, &[]).await?;
        Ok(array::<i64>(&row, 0)?.into_iter().map(|number| self.broker.ids.id(number.cast_unsigned()).into()).collect())
    }

    fn is_sorting(&self) -> bool {
        self.has_unsorted.load(Ordering::Relaxed) || self.has_inbox.load(Ordering::Relaxed)
    }

    async fn close(&self) {
        if let Some(order) = &self.order {
            order.leave().await;
        }
    }
}

/// The message's position and its lease's id.
fn receipt(delivery: &Delivery) -> (i64, i64) {
    (delivery.receipt.position.cast_signed(), delivery.receipt.lease_id.cast_signed())
}

/// `applied` has the indexes of the deliveries whose leases were still valid.
fn outcomes(applied: Result<impl IntoIterator<Item = usize>>, count: usize) -> Vec<Outcome> {
    match applied {
        Ok(applied) => {
            let mut outcomes = vec![Outcome::Lost; count];
            applied.into_iter().for_each(|index| outcomes[index] = Outcome::Applied);
            outcomes
        }
        Err(error) => vec![Outcome::Failed(error); count],
    }
}
