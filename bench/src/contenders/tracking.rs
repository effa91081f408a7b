//! Keeping finished messages, and looking messages up behind a backlog.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use brimful::{Context, Message, MessageFilter, MessageState, Queue, Raw};
use brimful_bench_common::load::{Ledger, Order, TYPE};
use brimful_bench_common::measure::{Sample, Stopwatch};

use super::LOAD_BATCH;
use super::ours::{consume, message};

/// Longer than any run, so nothing expires.
pub const KEEP: Duration = Duration::from_secs(86_400);
/// How many lookups of each kind a trial makes, one after another.
const LOOKUPS: usize = 2000;
const MESSAGES_PER_KEY: usize = 4;
/// A prime, so that steps of it visit every sample once, in no order that a cache could follow.
const STRIDE: usize = 997;

/// Both sides set a result, which only a queue with `keep_finished` keeps.
pub async fn consume_with_results(queue: &Queue, is_kept: bool, messages: usize) -> Result<Sample> {
    let (ledger, result) =
        (Ledger::new(messages), |number: usize| format!(r#"{{"invoice":"invoices/{number:08}.pdf"}}"#));
    let handler = move |order: Order, cx: Context| async move {
        ledger.record(&order);
        cx.set_result(result(order.number));
        Ok(())
    };
    let (_, sample) = consume(queue.consumer().on(TYPE, handler), messages).await?;
    let (done, mut kept, mut after) = (MessageFilter::default().state(MessageState::Done), 0, None);
    loop {
        let page = queue.messages(&done, usize::MAX, after.as_deref()).await?;
        for message in page.messages {
            let order: Order = serde_json::from_slice(&message.body)?;
            kept += usize::from(message.result == Some(result(order.number).into()));
        }
        after = page.next;
        if after.is_none() {
            ensure!(kept == if is_kept { messages } else { 0 }, "{kept} of {messages} results are kept");
            return ledger.check().and(Ok(sample));
        }
    }
}

fn key(number: usize) -> String {
    format!("customer-{number}")
}

/// Publishes the backlog to an existing group. The ids to look up, spread evenly over it, go to `samples` as one message.
pub async fn fill_for_lookups(queue: &Queue, samples: &Queue, messages: usize) -> Result<()> {
    let joined = queue.consumer().paused(true).fallback(|_: Raw| async { Ok(()) }).start().await?;
    joined.cancel().await;
    let (keys, mut ids) = (messages / MESSAGES_PER_KEY, Vec::new());
    for start in (0..messages).step_by(LOAD_BATCH) {
        let numbers = start..messages.min(start + LOAD_BATCH);
        let published =
            queue.publish_all(numbers.clone().map(|number| message(number).with_key(key(number % keys)))).await;
        for (number, id) in numbers.zip(published) {
            ids.extend(Some(id?).filter(|_| number % (messages / LOOKUPS) == 0));
        }
    }
    samples.publish(Message::json("Ids", &ids)?).await?;
    Ok(())
}

/// The sample's rate is that of lookups by id, and its latency the mean of those by key.
pub async fn look_up(queue: &Queue, samples: &Queue, messages: usize) -> Result<Sample> {
    let listed = samples.messages(&MessageFilter::default(), 1, None).await?.messages;
    let ids: Vec<String> = serde_json::from_slice(&listed.first().context("the load has no ids")?.body)?;
    let scattered = || (0..LOOKUPS).map(|index| index * STRIDE % LOOKUPS);
    let stopwatch = Stopwatch::start();
    for index in scattered() {
        let found = queue.message(&ids[index]).await?;
        ensure!(found.is_some_and(|message| message.state == MessageState::Ready), "{} is not found", ids[index]);
    }
    let (by_id, began) = (stopwatch.stop(LOOKUPS)?, Instant::now());
    for index in scattered() {
        let key = key(index * (messages / MESSAGES_PER_KEY) / LOOKUPS);
        let page = queue.messages(&MessageFilter::default().key(&key), 100, None).await?;
        ensure!(page.messages.len() == MESSAGES_PER_KEY && page.next.is_none(), "one page does not have all of {key}");
    }
    Ok(Sample { latency_micros: Some(began.elapsed().as_secs_f64() * 1e6 / LOOKUPS as f64), ..by_id })
}
