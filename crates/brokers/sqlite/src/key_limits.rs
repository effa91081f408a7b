//! What makes a key lose its turn: its window, its spacing and a hold.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use brimful_broker::{Held, HeldBy, KeyTurns};
use compact_str::CompactString;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Result, Row};

use crate::labels::held_by_at;
use crate::members::{Group, Settings};
use crate::subqueues;
use crate::transaction::{MICROS_PER_MILLI, Transaction, integer, micros};

/// The most waits that one receive ends. It is more than a receive can begin.
const ENDED_PER_RECEIVE: usize = 4096;

/// How many messages of each key are in flight.
///
/// They are counted for each receive, since a stored count would go wrong when the first release ends a lease.
#[derive(Default)]
pub(crate) struct LeaseCounts(HashMap<CompactString, usize>);

impl LeaseCounts {
    /// It is empty if the settings have no use for it.
    pub fn read(db: &Connection, group: i64, settings: &Settings) -> Result<Self> {
        let mut counts = Self::default();
        if settings.count_leases() {
            let mut statement = db.prepare_cached(
                "SELECT key FROM brimful_loans CROSS JOIN brimful_messages ON number = message
                 WHERE grp = ?1 AND key NOT NULL",
            )?;
            let mut rows = statement.query([group])?;
            while let Some(row) = rows.next()? {
                counts.add(row.get_ref(0)?.as_str()?, 1);
            }
        }
        Ok(counts)
    }

    pub fn of(&self, key: &str) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn add(&mut self, key: &str, count: usize) {
        *self.0.entry(key.into()).or_default() += count;
    }
}

/// A key's row of `brimful_key_waits`.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeyWait {
    /// In microseconds.
    not_before: i64,
    held_until: i64,
}

impl KeyWait {
    /// Reads the two columns `not_before, held_until`, which are null for a key without a row.
    pub fn at(row: &Row<'_>, first: usize) -> Result<Self> {
        let time = |column| row.get::<_, Option<i64>>(column).map(Option::unwrap_or_default);
        Ok(Self { not_before: time(first)?, held_until: time(first + 1)? })
    }

    /// When its spacing and its hold are both over, unless they are already.
    pub fn until(&self, now: i64) -> Option<i64> {
        Some(rounded_up(self.not_before).max(self.held_until)).filter(|until| *until > now)
    }

    fn start(&self, now: i64) -> i64 {
        self.not_before.max(now * MICROS_PER_MILLI - micros(KeyTurns::CATCH_UP))
    }

    /// How many messages its spacing allows, once its wait is over.
    pub fn allowance(&self, spacing: Duration, now: i64) -> usize {
        let spacings = (now * MICROS_PER_MILLI - self.start(now)).checked_div(micros(spacing));
        spacings.map_or(usize::MAX, |spacings| spacings as usize + 1)
    }

    /// Counts `count` deliveries against the spacing.
    pub fn space(
        &mut self,
        transaction: &Transaction<'_>,
        (group, key): (i64, &str),
        spacing: Duration,
        count: usize,
    ) -> Result<()> {
        self.not_before = self.start(transaction.now).saturating_add(micros(spacing).saturating_mul(integer(count)));
        let ends_at = rounded_up(self.not_before.saturating_add(micros(KeyTurns::CATCH_UP)));
        let sql = "INSERT OR REPLACE INTO brimful_key_waits VALUES (?1, ?2, ?3, 0, NULL, ?4)";
        transaction.execute(sql, (group, key, self.not_before, ends_at)).map(drop)
    }
}

/// From microseconds to milliseconds.
fn rounded_up(time: i64) -> i64 {
    time.saturating_add(MICROS_PER_MILLI - 1) / MICROS_PER_MILLI
}

/// The key's subqueues are closed later, each when its turn comes.
pub(crate) fn hold(transaction: &Transaction<'_>, group: i64, key: &str, after: Duration, by: HeldBy) -> Result<()> {
    let sql = "INSERT INTO brimful_key_waits VALUES (?1, ?2, 0, ?3, ?4, ?3)
        ON CONFLICT DO UPDATE SET held_until = max(held_until, ?3), held_by = ?4, ends_at = max(ends_at, ?3)";
    transaction.execute(sql, (group, key, transaction.due_after(after), by.as_str())).map(drop)
}

/// Opens the subqueues whose waits are over, and drops the waits that make no difference. When keys stop taking turns, that
/// is all of them.
pub(crate) fn end_waits(transaction: &Transaction<'_>, group: &Group) -> Result<()> {
    let until = if group.settings.turns.is_some() { transaction.now } else { i64::MAX };
    let subqueues = [
        "SELECT id FROM brimful_key_subqueues WHERE grp = ?1 AND opens_at BETWEEN 1 AND ?2",
        "UPDATE brimful_key_subqueues SET opens_at = 0 WHERE grp = ?1 AND id = ?2",
    ];
    let waits = [
        "SELECT key FROM brimful_key_waits WHERE grp = ?1 AND ends_at <= ?2 ORDER BY ends_at",
        "DELETE FROM brimful_key_waits WHERE grp = ?1 AND key = ?2",
    ];
    for [find, end] in [subqueues, waits] {
        let found: Vec<Value> = (transaction.db.prepare_cached(find)?)
            .query_map((group.id, until), |row| row.get(0))?
            .take(ENDED_PER_RECEIVE)
            .collect::<Result<_>>()?;
        found.iter().try_for_each(|row| transaction.execute(end, (group.id, row)).map(drop))?;
    }
    Ok(())
}

/// What holds back the key's messages, as [`held`] counts them. `is_full` is about its window.
pub(crate) fn holder(db: &Connection, key: (i64, &str), is_full: bool, now: i64) -> Result<Option<HeldBy>> {
    let sql = "SELECT held_by, not_before, held_until FROM brimful_key_waits WHERE grp = ?1 AND key = ?2";
    let wait = db.prepare_cached(sql)?.query_row(key, |row| Ok((held_by_at(row, 0)?, KeyWait::at(row, 1)?)));
    let (by, wait) = wait.optional()?.unwrap_or_default();
    Ok(by.or((is_full || wait.until(now).is_some()).then_some(HeldBy::Limit)))
}

/// Counts what waits for a key's hold, window or spacing. A message with a label counts under that label instead.
pub(crate) fn held(db: &Connection, group: i64, settings: &Settings, now: i64) -> Result<Vec<Held>> {
    let Some(KeyTurns { window, .. }) = settings.turns else { return Ok(Vec::new()) };
    let (leased, mut counts) = (LeaseCounts::read(db, group, settings)?, BTreeMap::new());
    let mut count = db.prepare_cached("SELECT count(*) FROM brimful_waiting WHERE grp = ?1 AND blocked = ?2")?;
    let mut statement = db.prepare_cached(
        "SELECT id, key, held_by, not_before, held_until FROM brimful_key_subqueues LEFT JOIN brimful_key_waits USING (grp, key)
         WHERE grp = ?1 AND label = 0 AND key NOT NULL",
    )?;
    let mut rows = statement.query([group])?;
    while let Some(row) = rows.next()? {
        let key = row.get_ref(1)?.as_str()?;
        let is_limited =
            window.is_some_and(|window| leased.of(key) >= window) || KeyWait::at(row, 3)?.until(now).is_some();
        if let Some(by) = held_by_at(row, 2)?.or(is_limited.then_some(HeldBy::Limit)) {
            let subqueue = subqueues::of_key(row.get(0)?);
            *counts.entry(by).or_insert(0) += count.query_row((group, subqueue), |row| row.get::<_, i64>(0))?;
        }
    }
    Ok(counts.into_iter().map(|(by, count)| Held::new(None, by, count.cast_unsigned())).collect())
}
