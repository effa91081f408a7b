//! Publishes, and waits until RabbitMQ confirms that a queue has each message.

use std::sync::Arc;
use std::time::Duration;

use brimful_broker::{Error, ErrorKind, Result};
use bytes::Bytes;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::ShortString;
use lapin::types::generation::gen_field_table;
use lapin::{BasicProperties, Confirmation};

use crate::connection::{Connection, queue_in_order};
use crate::server::Channels;

/// RabbitMQ tells of an alarm only once something is published, so a publish that waits looks for it this often.
const ALARM_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// What a header frame can hold besides its table: ten short strings and a few numbers.
const PROPERTY_BYTES: usize = 3 * 1024;

/// A message and where it goes.
#[derive(Clone)]
pub(crate) struct Parcel {
    pub exchange: ShortString,
    pub routing_key: ShortString,
    pub properties: BasicProperties,
    pub body: Bytes,
}

impl Parcel {
    pub fn to_queue(queue: &str, properties: BasicProperties, body: Bytes) -> Self {
        Self { exchange: "".into(), routing_key: queue.into(), properties, body }
    }

    /// A header frame that is too large would end the whole connection.
    fn check_size(&self, max_frame_bytes: usize) -> Result<()> {
        let Some(headers) = self.properties.headers() else { return Ok(()) };
        let written = gen_field_table(headers)(Vec::new().into());
        let unsendable =
            |_| Error::new(ErrorKind::InvalidMessage, "a header has a name or a value that AMQP cannot send");
        let (bytes, limit) = (written.map_err(unsendable)?.write.len(), max_frame_bytes.saturating_sub(PROPERTY_BYTES));
        if bytes > limit {
            let problem = format!("the headers take {bytes} bytes, and RabbitMQ's `frame_max` leaves {limit} for them");
            return Err(Error::new(ErrorKind::TooLarge, format!("{problem}; move some to the body")));
        }
        Ok(())
    }
}

pub(crate) struct Publisher {
    channels: Channels,
}

impl Publisher {
    pub fn new(channels: Channels) -> Self {
        Self { channels }
    }

    /// Sends the parcels in order. One that no queue took fails with [`ErrorKind::NotFound`]. One that fails in any other
    /// way may yet arrive. Each must leave `spare_bytes` of its header frame free.
    pub async fn send(&self, parcels: Vec<Result<Parcel>>, spare_bytes: usize) -> Vec<Result<()>> {
        let ready = match parcels.iter().any(Result::is_ok) {
            true => self.unblocked_connection().await,
            false => return parcels.into_iter().map(|parcel| parcel.map(drop)).collect(),
        };
        let check = |parcel: Result<Parcel>| {
            let (parcel, connection) = (parcel?, ready.as_ref().map_err(Error::clone)?);
            parcel.check_size(connection.max_frame_bytes().saturating_sub(spare_bytes)).map(|()| parcel)
        };
        let mut sendable = Vec::with_capacity(parcels.len());
        let mut results: Vec<_> = parcels.into_iter().map(|parcel| check(parcel).map(|it| sendable.push(it))).collect();
        if let Ok(connection) = &ready {
            let count = sendable.len();
            let confirmed = tokio::select! {
                biased;
                confirmed = self.confirm(sendable) => confirmed,
                () = until_blocked(connection) => Err(alarm()),
            };
            let confirmed = confirmed.unwrap_or_else(|error| vec![Err(error); count]);
            results.iter_mut().filter(|result| result.is_ok()).zip(confirmed).for_each(|(slot, result)| *slot = result);
        }
        results
    }

    /// Fails if publishing would, by sending a message that no queue takes.
    pub async fn check(&self) -> Result<()> {
        let nowhere = Parcel::to_queue("", BasicProperties::default(), Bytes::from_static(b"?"));
        let sent = self.send(vec![Ok(nowhere)], 0).await.into_iter().collect();
        if matches!(&sent, Err(error) if Error::kind(error) == ErrorKind::NotFound) { Ok(()) } else { sent }
    }

    async fn unblocked_connection(&self) -> Result<Arc<Connection>> {
        let connection = self.channels.connection.get().await?;
        if connection.is_blocked() { Err(alarm()) } else { Ok(connection) }
    }

    async fn confirm(&self, parcels: Vec<Parcel>) -> Result<Vec<Result<()>>> {
        let lent = self.channels.take().await?;
        let (connection, channel) = (&lent.connection, &lent.channel);
        if !channel.status().confirm() {
            connection.call(channel.confirm_select(ConfirmSelectOptions::default())).await?;
        }
        let mandatory = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
        let publish = |Parcel { exchange, routing_key, properties, body }| async move {
            channel.basic_publish(exchange, routing_key, mandatory, &body, properties).await?.await
        };
        let sent = queue_in_order(parcels.into_iter().map(publish));
        let answers = connection.call(async { Ok(sent.await) }).await?;
        // A returned message has no number, and lapin pairs it with whichever confirm comes next. So none can be trusted.
        if answers.iter().any(|answer| matches!(answer, Ok(Confirmation::Ack(Some(_)) | Confirmation::Nack(Some(_))))) {
            return Err(Error::new(ErrorKind::NotFound, "RabbitMQ has no queue for the message; one was deleted"));
        }
        let read = |answer| match answer {
            Ok(Confirmation::Ack(_)) => Ok(()),
            Ok(_) => Err(Error::new(
                ErrorKind::Full,
                "RabbitMQ refused the message, as it does when the queue is full or has lost its quorum; make room, or see its log",
            )),
            Err(error) => Err(connection.translate(error)),
        };
        let results = answers.into_iter().map(read).collect();
        lent.put_back();
        Ok(results)
    }
}

async fn until_blocked(connection: &Connection) {
    while !connection.is_blocked() {
        tokio::time::sleep(ALARM_CHECK_INTERVAL).await;
    }
}

fn alarm() -> Error {
    Error::new(
        ErrorKind::Full,
        "RabbitMQ takes no messages while it has a memory or disk alarm; free some, or let consumers catch up",
    )
}
