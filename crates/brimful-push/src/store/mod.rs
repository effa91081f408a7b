//! The store. `schema.sql` says how it is laid out.

mod accept;
mod amend;
mod inspect;
mod queue;
mod source;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brimful::__private::backend_of;
use brimful::__private::tables::{Row, Statement, Tables, Writing};
use brimful::{Broker, Result};

pub use self::accept::{Accepted, Import};
pub use self::inspect::{Cause, Delivery, DeliveryState, Page, Progress, UnregisteredAddress};
pub(crate) use self::source::TRIED_ONCE;
use crate::mistake;

const PART: &str = "push";
const FORMATS: &[&str] = &[include_str!("schema.sql")];
const MAX_BATCH_SIZE: usize = 10_000;
/// The most rows that one transaction of a long job changes, which bounds how long senders wait for it.
const ROWS_PER_STEP: usize = 20_000;
const DAY: i64 = 86_400_000;

/// Whatever changes a row that a sender may change too runs alone, so the same SQL is right on both databases.
const ALONE: Writing = Writing { alone: true, wakes: false };
const ALONE_AND_WAKING: Writing = Writing { alone: true, wakes: true };
const BESIDE: Writing = Writing { alone: false, wakes: false };
const BESIDE_AND_WAKING: Writing = Writing { alone: false, wakes: true };

/// Where notifications wait, and their outcomes are kept. Clones are cheap.
#[derive(Clone)]
pub struct Notifications {
    tables: Arc<dyn Tables>,
    pub(crate) batch_size: usize,
}

impl Notifications {
    /// Opens the store in a SQLite or PostgreSQL broker, creating its tables if they are missing.
    pub async fn open(broker: &Broker) -> Result<Self> {
        let backend = backend_of(broker);
        let name = backend.claims().name;
        let unfit = || mistake(format!("{name} cannot keep notifications; the `store` must be SQLite or PostgreSQL"));
        let tables = backend.tables().ok_or_else(unfit)?;
        tables.install(PART, FORMATS).await?;
        Ok(Self { tables, batch_size: 500 })
    }

    /// Sets how many recipients a worker takes at a time. A notification with no more than that goes ahead of larger
    /// ones. The default is 500, and the most 10,000.
    pub fn with_batch_size(self, recipients: usize) -> Result<Self> {
        if !(1..=MAX_BATCH_SIZE).contains(&recipients) {
            return Err(mistake(format!("the batch size must be from 1 to {MAX_BATCH_SIZE}")));
        }
        Ok(Self { batch_size: recipients, ..self })
    }

    /// Gives the rows of each statement.
    async fn write<const N: usize>(&self, how: Writing, statements: [Statement; N]) -> Result<[Vec<Row>; N]> {
        let mut rows = self.tables.write(PART, how, statements.into()).await?.into_iter();
        Ok(std::array::from_fn(|_| rows.next().unwrap_or_default()))
    }
}

impl fmt::Debug for Notifications {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notifications").field("batch_size", &self.batch_size).finish_non_exhaustive()
    }
}

fn count(row: &Row, column: usize) -> u64 {
    row.integer(column).unwrap_or(0).cast_unsigned()
}

fn text(row: &Row, column: usize) -> String {
    row.text(column).unwrap_or_default().to_owned()
}

fn time(row: &Row, column: usize) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(count(row, column))
}

/// It rounds up, so that nothing comes early.
fn millis(duration: Duration) -> i64 {
    duration.as_nanos().div_ceil(1_000_000).min(i64::MAX as u128 / 4) as i64
}
