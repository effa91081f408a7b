//! One consumer's source. Each call that writes is a job for the writer thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brimful_broker::shared::polling::long_poll;
use brimful_broker::tracking::Mark;
use brimful_broker::{Delivery, Outcome, ReceiveRequest, Result, Source, SourceCapabilities, Verdict, async_trait};
use tokio::sync::Notify;

use crate::leases::{self, Settlement};
use crate::members::{self, Consumer};
use crate::reader::Reader;
use crate::receive::{self, Received};
use crate::tracking::cancellations;
use crate::tracking::marks::{self, Marking};
use crate::writer::Writer;

// These bound how long one call holds the write lock. Calls in parallel would only wait for that lock.
const PER_RECEIVE: usize = 2048;
const PER_WRITE: usize = 4096;

pub(crate) struct SqliteSource {
    reader: Reader,
    writer: Arc<Writer>,
    consumer: Arc<Consumer>,
    wakeup: Arc<Notify>,
    // These two are what the last receive found.
    is_sorting: AtomicBool,
    disagrees_on_order: AtomicBool,
}

impl SqliteSource {
    pub fn new(reader: Reader, writer: Arc<Writer>, consumer: Arc<Consumer>, wakeup: Arc<Notify>) -> Self {
        Self { reader, writer, consumer, wakeup, is_sorting: false.into(), disagrees_on_order: false.into() }
    }

    fn note(&self, &Received { is_sorting, disagree_on_order, .. }: &Received) {
        self.is_sorting.store(is_sorting, Ordering::Relaxed);
        if !self.disagrees_on_order.swap(disagree_on_order, Ordering::Relaxed) && disagree_on_order {
            tracing::warn!(
                queue = &*self.consumer.address.queue,
                group = &*self.consumer.address.group,
                "the group's consumers disagree about `ordered`, so order is kept for all of them; set it alike"
            );
        }
    }

    fn is_stored_as_member(&self) -> bool {
        self.consumer.settings().are_stored() || self.disagrees_on_order.load(Ordering::Relaxed)
    }
}

impl Drop for SqliteSource {
    fn drop(&mut self) {
        if self.is_stored_as_member() {
            let consumer = self.consumer.clone();
            self.writer.write_later(move |transaction| members::leave(transaction, &consumer));
        }
    }
}

#[async_trait]
impl Source for SqliteSource {
    fn capabilities(&self) -> SourceCapabilities {
        let mut capabilities = SourceCapabilities::new(PER_RECEIVE, PER_WRITE, 1);
        capabilities.delivers_key_batches = self.consumer.per_key() > 1;
        capabilities.scheduling = true;
        capabilities
    }

    async fn receive(&self, request: ReceiveRequest) -> Result<Vec<Delivery>> {
        let poll = || async {
            let (consumer, request) = (self.consumer.clone(), request.clone());
            let received =
                self.writer.write(move |transaction| receive::receive(transaction, &consumer, &request)).await?;
            self.note(&received);
            Ok(received.polled)
        };
        long_poll(&request, &self.wakeup, poll).await
    }

    async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome> {
        let (consumer, receipts) =
            (self.consumer.clone(), held.iter().map(|delivery| delivery.receipt).collect::<Vec<_>>());
        let outcomes = self.writer.write(move |transaction| leases::extend(transaction, &consumer, &receipts)).await;
        outcomes.unwrap_or_else(|error| vec![Outcome::Failed(error); held.len()])
    }

    async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome> {
        let consumer = self.consumer.clone();
        let settlements: Vec<_> =
            done.iter().map(|(delivery, verdict)| Settlement::new(&consumer, delivery, verdict)).collect();
        let outcomes = self.writer.write(move |transaction| leases::settle(transaction, &consumer, &settlements)).await;
        outcomes.unwrap_or_else(|error| vec![Outcome::Failed(error); done.len()])
    }

    async fn mark(&self, marks: &[(&Delivery, &Mark)]) -> Vec<Outcome> {
        let consumer = self.consumer.clone();
        let markings: Vec<_> = marks.iter().map(|(delivery, mark)| Marking::new(delivery, mark)).collect();
        let outcomes = self.writer.write(move |transaction| marks::mark(transaction, &consumer, &markings)).await;
        outcomes.unwrap_or_else(|error| vec![Outcome::Failed(error); marks.len()])
    }

    async fn cancelled(&self) -> Result<Vec<String>> {
        let consumer = self.consumer.clone();
        let numbers = self.reader.read(move |db| cancellations::leased(db, &consumer.address)).await?;
        Ok(numbers.into_iter().map(|number| self.consumer.ids.id(number.cast_unsigned()).into()).collect())
    }

    fn is_sorting(&self) -> bool {
        self.is_sorting.load(Ordering::Relaxed)
    }

    /// Dropping the source does the same, but does not wait for the write lock if the broker closes too.
    async fn close(&self) {
        if self.is_stored_as_member() {
            let consumer = self.consumer.clone();
            let _ = self.writer.write(move |transaction| members::leave(transaction, &consumer)).await;
        }
    }
}
