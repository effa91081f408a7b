//! Publishes messages that may have unique keys.
//!
//! An application's open transaction may have stored a message with one of the keys, and only its end decides whether that
//! message absorbs ours. A statement must not wait for that under the queue's lock. So it passes over such messages, and they
//! are tried again for a short time.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use brimful_broker::shared::chunks::chunk_len;
use brimful_broker::tracking::Published;
use brimful_broker::{Error, Outgoing, Result};
use tokio::time::{Instant, sleep};

use crate::broker::{Postgres, queue_topic};
use crate::content::{Columns, bytes_of};
use crate::rows::array;

/// Each unique key takes several statements under the queue's lock, so a call has fewer messages than a plain one.
const PER_STATEMENT: usize = 250;
/// Long enough for an ordinary transaction to end. This process's other publishes to the queue wait meanwhile.
const PATIENCE: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_millis(10);

pub(super) async fn publish(broker: &Postgres, queue: &str, messages: &[Outgoing]) -> Vec<Result<Published>> {
    let mut published = vec![None; messages.len()];
    let deadline = Instant::now() + PATIENCE;
    let error = loop {
        match publish_the_rest(broker, queue, messages, &mut published).await {
            Err(error) => break error,
            Ok(()) if published.contains(&None) && Instant::now() < deadline => sleep(PAUSE).await,
            Ok(()) => {
                break Error::unavailable(format!(
                    "an open transaction has published to queue {queue:?} with the unique key of this message, or of an \
                     earlier one of its key; publish it again once that transaction has ended"
                ));
            }
        }
    };
    published.into_iter().map(|published| published.ok_or_else(|| error.clone())).collect()
}

/// Tries each message that has no answer yet, unless an earlier one of its key has none either.
async fn publish_the_rest(
    broker: &Postgres,
    queue: &str,
    messages: &[Outgoing],
    published: &mut [Option<Published>],
) -> Result<()> {
    let mut rest: VecDeque<_> = (0..messages.len()).filter(|index| published[*index].is_none()).collect();
    let key_of = |index: usize| bytes_of(&messages[index].content.key);
    while !rest.is_empty() {
        let chunk = || rest.iter().take(PER_STATEMENT).map(|index| &messages[*index]);
        let columns = Columns::of(chunk().take(chunk_len(chunk().map(|message| message.content.size()))));
        let sql = "SELECT * FROM brimful.append_unique($1, $2, $3, $4, $5, $6)";
        let row = broker.database.row(sql, &columns.parameters(&queue)).await?;
        broker.listener.wake_local(&queue_topic(queue));

        let (holders, stored) = (array::<Option<i64>>(&row, "holders")?, array::<bool>(&row, "stored")?);
        let mut passed_keys = BTreeSet::new();
        for ((index, holder), is_stored) in rest.drain(..holders.len()).zip(holders).zip(stored) {
            match holder.map(|number| broker.ids.id(number.cast_unsigned())) {
                Some(id) if is_stored => published[index] = Some(Published::stored(id)),
                Some(id) => published[index] = Some(Published::absorbed_by(id)),
                None => passed_keys.extend(key_of(index)),
            }
        }
        if !passed_keys.is_empty() {
            rest.retain(|index| key_of(*index).is_none_or(|key| !passed_keys.contains(key)));
        }
    }
    Ok(())
}
