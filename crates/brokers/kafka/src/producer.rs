//! Writes records, and waits until every in-sync replica has them.

use std::sync::Arc;

use brimful_broker::shared::chunks::chunk_len;
use brimful_broker::{Error, Result};
use parking_lot::Mutex;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};

use crate::client::{Context, DropsInBackground, create};
use crate::cluster::Cluster;
use crate::errors::failed;
use crate::record::Record;

/// The most records that one caller has in the client's queue.
const CHUNK: usize = 10_000;

const SETTINGS: [(&str, &str); 8] = [
    // Retries then neither repeat nor reorder records. It implies `acks=all`.
    ("enable.idempotence", "true"),
    // Java's producer hashes a key this way.
    ("partitioner", "murmur2_random"),
    // The topic's own limit decides, and a dead letter may be as large as any record that was read.
    ("message.max.bytes", "100000000"),
    ("message.timeout.ms", "10000"),
    ("queue.buffering.max.kbytes", "262144"),
    ("queue.buffering.max.messages", "500000"),
    // Callers bring batches, so there is little to wait for.
    ("linger.ms", "1"),
    ("compression.type", "none"),
];

type Client = Arc<DropsInBackground<FutureProducer<Context>>>;

pub(crate) struct Producer {
    cluster: Arc<Cluster>,
    /// It is made on first use, so that a consumer alone needs no right to write.
    client: Mutex<Option<(Client, Context)>>,
}

impl Producer {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, client: Mutex::default() }
    }

    /// An idempotent producer stops for good after some errors, and is then replaced.
    fn client(&self) -> Result<(Client, Context)> {
        let mut slot = self.client.lock();
        if let Some(sound) = slot.as_ref().filter(|(client, _)| client.client().fatal_error().is_none()) {
            return Ok(sound.clone());
        }
        let context = Context::default();
        let client = DropsInBackground::new(create(&self.cluster.url, &SETTINGS, context.clone())?);
        Ok(slot.insert((Arc::new(client), context)).clone())
    }

    /// Gives each record's partition and offset. A record without a partition goes where its key says.
    pub async fn send(&self, topic: &str, records: &[(Option<i32>, Record)]) -> Vec<Result<(i32, i64)>> {
        let mut results = Vec::with_capacity(records.len());
        while results.len() < records.len() {
            let rest = &records[results.len()..];
            let chunk = &rest[..chunk_len(rest.iter().take(CHUNK).map(|(_, record)| record.size()))];
            if let Err(error) = self.send_chunk(topic, chunk, &mut results).await {
                // Going on would store later messages of a key without the earlier ones.
                results.resize(records.len(), Err(error));
            }
        }
        results
    }

    /// Fails if Kafka may be unable to take any more.
    async fn send_chunk(
        &self,
        topic: &str,
        chunk: &[(Option<i32>, Record)],
        results: &mut Vec<Result<(i32, i64)>>,
    ) -> Result<()> {
        let (client, context) = self.client()?;
        let explain = |error| {
            // After a fatal error, each record is only said to have been purged.
            let error = client.client().fatal_error().map_or(error, |(code, _)| KafkaError::MessageProduction(code));
            failed(&format!("store a message in topic {topic:?}"), error, &context)
        };
        let mut queued = Vec::with_capacity(chunk.len());
        for (partition, record) in chunk {
            let mut outgoing = FutureRecord::<[u8], [u8]>::to(topic);
            (outgoing.partition, outgoing.key, outgoing.payload) =
                (*partition, record.key.as_deref(), record.value.as_deref());
            outgoing.headers = (!record.headers.is_empty()).then(|| {
                let headers = record.headers.iter().map(|(key, value)| Header { key, value: value.as_deref() });
                headers.fold(OwnedHeaders::new_with_capacity(record.headers.len()), OwnedHeaders::insert)
            });
            queued.push(client.send_result(outgoing).map_err(|(error, _)| explain(error)));
            if queued.last().is_some_and(|last| last.as_ref().is_err_and(Error::is_temporary)) {
                break;
            }
        }
        let first = results.len();
        for delivery in queued {
            results.push(match delivery {
                Ok(delivery) => match delivery.await {
                    Ok(Ok(stored)) => Ok((stored.partition, stored.offset)),
                    Ok(Err((error, _))) => Err(explain(error)),
                    Err(_) => Err(explain(KafkaError::Canceled)),
                },
                Err(error) => Err(error),
            });
        }
        let mut errors = results[first..].iter().filter_map(|result| result.as_ref().err());
        errors.find(|error| error.is_temporary()).cloned().map_or(Ok(()), Err)
    }
}
