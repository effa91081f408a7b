//! Leases the first messages of one subqueue.

use std::ops::RangeInclusive;

use brimful_broker::{Delivery, Priority, Receipt};
use compact_str::CompactString;
use rusqlite::{Result, Row};

use super::Receive;
use crate::subqueues::{self, BLOCKED, Rotation};
use crate::tracking::notes;
use crate::transaction::content_at;
use crate::waiting::{self, Entry, Waiting, due_ranges};

// The three queries give the same columns.
const NEXT_OF_ONE_PART: &str = "
    SELECT w.due, position, blocked, message, attempts, type, key, headers, body
    FROM brimful_waiting w CROSS JOIN brimful_messages ON number = message
    WHERE grp = ?1 AND blocked = ?2 AND w.due BETWEEN ?3 AND ?4 ORDER BY 1, 2";
/// Merges two ranges of the primary key, so it needs no sort.
const NEXT_OF_TWO_PARTS: &str = "
    SELECT w.due, position, blocked, message, attempts, type, key, headers, body
    FROM brimful_waiting w CROSS JOIN brimful_messages ON number = message
    WHERE grp = ?1 AND blocked = ?2 AND w.due BETWEEN ?3 AND ?4
    UNION ALL
    SELECT w.due, position, blocked, message, attempts, type, key, headers, body
    FROM brimful_waiting w CROSS JOIN brimful_messages ON number = message
    WHERE grp = ?1 AND blocked = ?2 + 1 AND w.due BETWEEN ?3 AND ?4
    ORDER BY 1, 2";
/// A key's later messages. `blocked` is null for one that is not due, or is elsewhere.
const FOLLOWERS: &str = "
    SELECT l.due, l.position, blocked, message, attempts, type, l.key, headers, body FROM brimful_lanes l
    LEFT JOIN brimful_waiting w ON w.grp = ?1 AND blocked = 1 AND w.due = l.due AND w.position = l.position AND l.due <= ?4
    LEFT JOIN brimful_messages ON number = message
    WHERE l.grp = ?1 AND l.key = ?2 AND l.position > ?3 ORDER BY l.position";
const KEY_COLUMN: usize = 6;

const LEASE_RANGE: &str = "
    INSERT INTO brimful_loans SELECT grp, position, message, attempts + 1, ?6, ?7 FROM brimful_waiting
    WHERE grp = ?1 AND blocked = ?2 AND due >= ?3 AND (due, position) <= (?4, ?5)";

#[derive(Clone, Copy)]
pub(super) enum Subqueue {
    Shared(Rotation),
    /// The id of its row.
    OfKey(i64),
}

impl Subqueue {
    /// The numbers under which it has messages that may be received.
    pub fn parts(self, ordered: bool) -> RangeInclusive<i64> {
        match self {
            Self::Shared(rotation) if ordered && rotation.followers() == BLOCKED => rotation.heads()..=rotation.heads(),
            Self::Shared(rotation) => rotation.heads()..=rotation.followers(),
            Self::OfKey(id) => subqueues::of_key(id)..=subqueues::of_key(id),
        }
    }
}

#[derive(Default)]
pub(super) struct Taken {
    pub deliveries: Vec<Delivery>,
    /// Whether every message that was due has been read.
    pub is_empty: bool,
}

/// What to do with the rows that one query gave.
#[derive(Default)]
struct Chosen {
    leased: Vec<Waiting>,
    /// They join the batches of their keys' heads.
    followers: Vec<Waiting>,
    /// They were queued before the group was ordered, and are behind others of their keys.
    to_block: Vec<(Waiting, CompactString)>,
    has_passed_any: bool,
}

impl Receive<'_, '_> {
    pub(super) fn take(&mut self, subqueue: Subqueue, most: usize) -> Result<Taken> {
        let (ranges, mut taken) = (due_ranges(self.transaction.now), Taken::default());
        // A key's subqueue has only messages without a due time.
        let skipped = usize::from(matches!(subqueue, Subqueue::OfKey(_)));
        for dues in ranges.into_iter().skip(skipped) {
            let chosen = self.choose(subqueue, dues, most, &mut taken)?;
            self.apply(subqueue, dues.0, &chosen)?;
        }
        Ok(taken)
    }

    fn choose(&mut self, subqueue: Subqueue, dues: (i64, i64), most: usize, taken: &mut Taken) -> Result<Chosen> {
        let (db, group, settings) = (self.transaction.db, self.group.id, self.group.settings);
        let parts = subqueue.parts(settings.ordered);
        let sql = if parts.start() == parts.end() { NEXT_OF_ONE_PART } else { NEXT_OF_TWO_PARTS };
        let mut statement = db.prepare_cached(sql)?;
        let mut rows = statement.query((group, parts.start(), dues.0, dues.1))?;
        let mut chosen = Chosen::default();
        taken.is_empty = false;
        while let Some(row) = rows.next()? {
            if taken.deliveries.len() >= most || !self.has_bytes_left() {
                return Ok(chosen);
            }
            let waiting = Waiting::of(row)?;
            let ordered_key = if settings.ordered { row.get_ref(KEY_COLUMN)?.as_str_or_null()? } else { None };
            if let Some(key) = ordered_key {
                if !subqueues::has_only_heads(waiting.subqueue)
                    && waiting::is_follower(db, group, key, waiting.position)?
                {
                    if self.moves_left == 0 {
                        return Ok(chosen);
                    }
                    self.count_move();
                    chosen.to_block.push((waiting, key.into()));
                    continue;
                }
                // The rest of its last batch is still leased.
                if settings.room_for_key(self.leased.of(key)) == 0 {
                    chosen.has_passed_any = true;
                    continue;
                }
            }
            let batch_end = most.min(taken.deliveries.len().saturating_add(self.consumer.per_key()));
            taken.deliveries.push(self.deliver(row, waiting)?);
            chosen.leased.push(waiting);
            if let Some(key) = ordered_key.filter(|_| taken.deliveries.len() < batch_end) {
                self.choose_followers((key, waiting.position), batch_end, taken, &mut chosen)?;
            }
        }
        taken.is_empty = !chosen.has_passed_any;
        Ok(chosen)
    }

    fn choose_followers(
        &mut self,
        head: (&str, i64),
        most: usize,
        taken: &mut Taken,
        chosen: &mut Chosen,
    ) -> Result<()> {
        let mut statement = self.transaction.db.prepare_cached(FOLLOWERS)?;
        let mut rows = statement.query((self.group.id, head.0, head.1, self.transaction.now))?;
        while taken.deliveries.len() < most
            && self.has_bytes_left()
            && let Some(row) = rows.next()?
            && row.get::<_, Option<i64>>(2)?.is_some()
        {
            let waiting = *chosen.followers.push_mut(Waiting::of(row)?);
            taken.deliveries.push(self.deliver(row, waiting)?);
        }
        Ok(())
    }

    fn deliver(&mut self, row: &Row<'_>, waiting: Waiting) -> Result<Delivery> {
        let mut content = content_at(row, KEY_COLUMN - 1)?;
        if waiting.position != waiting.message
            && let Some(corrected) = notes::body(self.transaction.db, (self.group.id, waiting.message))?
        {
            content.body = corrected;
        }
        self.bytes += content.size();
        let id = self.consumer.ids.id(waiting.message.cast_unsigned());
        let receipt = Receipt { position: waiting.position.cast_unsigned(), lease_id: self.lease_id.cast_unsigned() };
        Ok(Delivery::new(id, content, waiting.attempts.saturating_add(1), receipt))
    }

    fn apply(&self, subqueue: Subqueue, earliest: i64, chosen: &Chosen) -> Result<()> {
        let group = self.group.id;
        if chosen.has_passed_any || !chosen.to_block.is_empty() {
            chosen.leased.iter().try_for_each(|waiting| self.lease(waiting))?;
        } else if let Some(&Waiting { due, position, .. }) = chosen.leased.last() {
            // With no gap among the rows, two statements move them all.
            for part in subqueue.parts(self.group.settings.ordered) {
                let lease = (group, part, earliest, due, position, self.lease_id, self.ends_at);
                self.transaction.execute(LEASE_RANGE, lease)?;
                self.transaction.execute(waiting::REMOVE_RANGE, (group, part, earliest, due, position))?;
            }
        }
        chosen.followers.iter().try_for_each(|waiting| self.lease(waiting))?;
        for (waiting, key) in &chosen.to_block {
            waiting.remove(self.transaction, self.group.id)?;
            let (&Waiting { due, position, message, attempts, .. }, key) = (waiting, Some(&**key));
            // It gets its own priority back when it is unblocked.
            let rotation = Rotation::unlabelled(Priority::Normal);
            Entry { group, position, message, key, rotation, due, attempts }.enqueue(self.transaction, true)?;
        }
        Ok(())
    }

    fn lease(&self, waiting: &Waiting) -> Result<()> {
        let attempts = i64::from(waiting.attempts) + 1;
        let row = (self.group.id, waiting.position, waiting.message, attempts, self.lease_id, self.ends_at);
        self.transaction.execute("INSERT INTO brimful_loans VALUES (?1, ?2, ?3, ?4, ?5, ?6)", row)?;
        waiting.remove(self.transaction, self.group.id)
    }
}
