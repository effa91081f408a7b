//! Delays with no plugin.
//!
//! RabbitMQ expires only the message at the head of a queue, so all that wait in one queue must wait equally long. A queue
//! therefore gets levels: delay queues of 25 ms, 50 ms, 100 ms and so on. A message has a header for each level that
//! its wait is the sum of. Each level's exchange gives a message to its queue if it has that header, and otherwise to the next
//! exchange down, where the queue also sends what expires. The lowest level leads to the queue itself, which needs no
//! binding for that. The routing key would not do for the wait, since a dead-letter policy may replace it.

use std::collections::BTreeMap;
use std::time::Duration;

use brimful_broker::{Error, ErrorKind, Result};
use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::arguments::{Arguments, DEAD_LETTER_EXCHANGE};
use crate::publisher::Parcel;
use crate::queue::Delayed;
use crate::server::Server;

const UNIT: Duration = Duration::from_millis(25);
/// Enough for the longest delay, ten years.
const MAX_LEVELS: u32 = 34;
/// Each set bit costs a write, so a wait is rounded up by at most a sixteenth, and by at most this many units.
const COARSEST_ROUNDING: u64 = 32;
const ROUNDING_DIVISOR: u64 = 16;
/// RabbitMQ logs an error for each look at a missing queue and each refused declaration, so neither is repeated sooner.
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);
/// The most that a level adds to its queue's name.
pub(crate) const SUFFIX_BYTES: usize = "-delay-214748364800ms".len();
pub(crate) const HEADER_PREFIX: &str = "brimful-delay-";

fn header_of(level: u32) -> (ShortString, AMQPValue) {
    (format!("{HEADER_PREFIX}{}ms", UNIT.as_millis() << level).into(), true.into())
}

/// A wait as a number of units. It is odd, since only the lowest level leads to the queue.
fn units_of(wait: Duration) -> u64 {
    let units = wait.as_nanos().div_ceil(UNIT.as_nanos()).min(1 << MAX_LEVELS) as u64;
    let step = 1 << (units / ROUNDING_DIVISOR).clamp(1, COARSEST_ROUNDING).ilog2();
    (units.next_multiple_of(step) | 1).min((1 << MAX_LEVELS) - 1)
}

fn levels_for(wait: Duration) -> u32 {
    units_of(wait).ilog2() + 1
}

/// One queue's levels. They are declared from the lowest up as they are needed, so the first missing one is the end.
pub(crate) struct Delays {
    queue: String,
    declaring: tokio::sync::Mutex<()>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    declared: u32,
    refusal: Option<(Instant, Error)>,
    /// How many levels there were at the last look, and when that was.
    counted: Option<(Instant, u32)>,
}

impl Delays {
    pub fn new(queue: &str) -> Self {
        Self { queue: queue.to_owned(), declaring: ().into(), known: Mutex::default() }
    }

    /// Of the level's queue and of its exchange.
    fn name(&self, level: u32) -> String {
        format!("{}-delay-{}ms", self.queue, UNIT.as_millis() << level)
    }

    /// The levels must have been prepared for at least this wait.
    pub fn route(&self, Delayed { properties, body, wait }: Delayed) -> Parcel {
        let (units, levels) = (units_of(wait), levels_for(wait));
        let mut headers = properties.headers().clone().unwrap_or_default();
        for (name, value) in (0..levels).filter(|level| units >> level & 1 == 1).map(header_of) {
            headers.insert(name, value);
        }
        let exchange = self.name(levels - 1).into();
        Parcel { exchange, ..Parcel::to_queue(&self.queue, properties.with_headers(headers), body) }
    }

    /// Declares the levels that waits up to this long need.
    pub async fn prepare(&self, server: &Server, wait: Duration) -> Result<()> {
        let next = || {
            let known = self.known.lock();
            match known.refusal.as_ref().filter(|(at, _)| at.elapsed() < RECHECK_INTERVAL) {
                _ if known.declared >= levels_for(wait) => Ok(None),
                Some((_, refusal)) => Err(refusal.clone()),
                None => Ok(Some(known.declared)),
            }
        };
        while next()?.is_some() {
            let _turn = self.declaring.lock().await;
            let Some(level) = next()? else { break };
            match self.declare(server, level).await {
                Ok(()) => self.known.lock().declared = level + 1,
                Err(error) if error.is_temporary() => return Err(error),
                Err(error) => {
                    let error =
                        Error::settings(format!("cannot declare the delay queue {:?}: {error}", self.name(level)));
                    self.known.lock().refusal = Some((Instant::now(), error));
                }
            }
        }
        Ok(())
    }

    /// After a message found no way through the levels.
    pub fn forget(&self) {
        self.known.lock().declared = 0;
    }

    async fn declare(&self, server: &Server, level: u32) -> Result<()> {
        let (name, below) = (self.name(level), level.checked_sub(1).map(|below| self.name(below)));
        // Without the last two, RabbitMQ may lose a message on its way out.
        let arguments = Arguments::of_own_queue(false)
            .with("x-message-ttl", (UNIT.as_millis() << level) as i64)
            .with_text(DEAD_LETTER_EXCHANGE, below.as_deref().unwrap_or(""))
            .with_text("x-dead-letter-strategy", "at-least-once")
            .with_text("x-overflow", "reject-publish");
        let mut otherwise = FieldTable::default();
        let arguments = match below {
            Some(below) => {
                otherwise.insert("alternate-exchange".into(), AMQPValue::LongString(below.into()));
                arguments
            }
            None => arguments.with_text("x-dead-letter-routing-key", &self.queue),
        };
        if server.declare(&name, true, arguments.table()).await?.is_some() {
            return Err(Error::new(ErrorKind::Conflict, "another queue has that name; rename one of the two"));
        }
        let lent = server.control.take().await?;
        let name = ShortString::from(name);
        let durable = ExchangeDeclareOptions { durable: true, ..ExchangeDeclareOptions::default() };
        lent.connection
            .call(lent.channel.exchange_declare(name.clone(), ExchangeKind::Headers, durable, otherwise))
            .await?;
        let (options, wanted) = (QueueBindOptions::default(), BTreeMap::from([header_of(level)]).into());
        lent.connection.call(lent.channel.queue_bind(name.clone(), name, "".into(), options, wanted)).await?;
        lent.put_back();
        Ok(())
    }

    /// How many messages wait. Unless it is `thorough`, it may miss a level that another process has just declared.
    pub async fn depth(&self, server: &Server, thorough: bool) -> Result<u64> {
        let (declared, counted) = {
            let known = self.known.lock();
            (known.declared, known.counted.filter(|(at, _)| !thorough && at.elapsed() < RECHECK_INTERVAL))
        };
        let end = counted.map_or(MAX_LEVELS, |(_, levels)| levels.max(declared));
        let (mut total, mut levels) = (0, 0);
        while levels < end
            && let Some(depth) = server.depth(&self.name(levels)).await?
        {
            (total, levels) = (total + depth, levels + 1);
        }
        self.known.lock().counted = Some((counted.map_or_else(Instant::now, |(at, _)| at), levels));
        Ok(total)
    }
}

#[cfg(test)]
mod tests {
    use brimful_broker::limits::MAX_DURATION;

    use super::*;

    #[test]
    fn a_wait_is_never_shortened_and_leaves_half_its_allowance_for_the_hops() {
        let waits = std::iter::successors(Some(Duration::from_micros(1)), |wait| Some(wait.mul_f64(1.003) + UNIT / 50));
        let mut levels = 1;
        for wait in waits.take_while(|wait| *wait < MAX_DURATION).chain([MAX_DURATION]) {
            let rounded = Duration::from_millis(units_of(wait) * UNIT.as_millis() as u64);
            let allowed = (wait / 8).clamp(2 * UNIT, Duration::from_secs(1));
            assert!((wait..=wait + allowed).contains(&rounded), "{wait:?} became {rounded:?}");
            assert!(levels_for(wait) >= levels, "a longer wait must cover the levels of a shorter one");
            levels = levels_for(wait);
        }
        assert_eq!(Delays::new("").name(levels - 1).len(), SUFFIX_BYTES);
    }
}
