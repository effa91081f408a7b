//! The loops that brokers have in common, around calls of their own.

use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::contract::{Delivery, Want};
use crate::Result;

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What one claim found.
#[derive(Debug)]
pub struct Claimed {
    /// They are lent already.
    pub deliveries: Vec<Delivery>,
    /// With no deliveries: how soon another claim may find some, unless the bell rings first.
    pub again_in: Duration,
}

/// Claims until there is something, or the wait is over.
pub async fn long_poll<F>(want: &Want, bell: &Notify, claim: impl Fn() -> F) -> Result<Vec<Delivery>>
where
    F: Future<Output = Result<Claimed>>,
{
    let (gives_up_at, mut is_first) = (Instant::now() + want.wait, true);
    loop {
        let rung = bell.notified();
        let Claimed { deliveries, again_in } = claim().await?;
        let time_left = gives_up_at.saturating_duration_since(Instant::now());
        // Even a receive that may not wait gets what the first claim saw coming.
        let is_owed_another = std::mem::take(&mut is_first) && again_in.is_zero();
        if !deliveries.is_empty() || want.stop.is_cancelled() || (time_left.is_zero() && !is_owed_another) {
            return Ok(deliveries);
        }
        if !again_in.is_zero() {
            tokio::select! {
                biased;
                () = want.stop.cancelled() => return Ok(Vec::new()),
                () = rung => {}
                () = sleep(again_in.min(time_left)) => {}
            }
        }
    }
}

/// Looks until the answer is yes, with pauses of at least `least_pause`. Where the answer comes slowly the pauses grow,
/// so that looking does not crowd out the work that is waited for.
pub async fn until<F>(least_pause: Duration, look: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    loop {
        let began = Instant::now();
        if look().await? {
            return Ok(());
        }
        sleep((began.elapsed() * 10).min(LONGEST_PAUSE).max(least_pause)).await;
    }
}

/// Publishes up to `most` messages, or a call's worth of bytes, at a time. `append` gives their numbers.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(super) async fn publish_in_parts<F>(
    ids: &super::embedded::Ids,
    messages: Vec<super::contract::Outgoing>,
    most: usize,
    append: impl Fn(Vec<super::contract::Outgoing>) -> F,
) -> Vec<Result<String>>
where
    F: Future<Output = Result<Vec<i64>>>,
{
    let (total, mut rest) = (messages.len(), messages.into_iter());
    let mut results = Vec::with_capacity(total);
    while results.len() < total {
        let count = fitting(rest.as_slice().iter().take(most).map(|message| message.content.size()));
        match append(rest.by_ref().take(count).collect()).await {
            Ok(numbers) => results.extend(numbers.iter().map(|number| Ok(ids.id(number.cast_unsigned()).into()))),
            // Going on would store later messages of a key without the earlier ones.
            Err(error) => results.resize(total, Err(error)),
        }
    }
    results
}

/// Removes the selected dead letters a part at a time, in rising order, so that it ends even if they die again.
/// `next` gives the numbers that follow one, and `remove` how many of those it found.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(super) async fn remove_in_parts<N, R>(next: impl Fn(u64) -> N, remove: impl Fn(Vec<u64>) -> R) -> Result<u64>
where
    N: Future<Output = Result<Vec<u64>>>,
    R: Future<Output = Result<u64>>,
{
    let (mut count, mut after) = (0, 0);
    loop {
        let numbers = next(after).await?;
        let Some(&last) = numbers.last() else { return Ok(count) };
        (count, after) = (count + remove(numbers).await?, last);
    }
}

/// How many of these sizes make one call's worth of bytes.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(super) fn fitting(sizes: impl Iterator<Item = usize>) -> usize {
    let before = sizes.scan(0, |total, size| Some(std::mem::replace(total, *total + size)));
    before.take_while(|before| *before < crate::limits::BYTES_PER_CALL).count()
}
