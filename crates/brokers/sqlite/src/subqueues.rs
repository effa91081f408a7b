//! The numbers that name [subqueues](brimful_broker::scheduling) in `brimful_waiting.blocked`. `scheduling.sql` lists them.

use brimful_broker::Priority;
use rusqlite::{Connection, OptionalExtension, Result};

use crate::transaction::Transaction;

/// The label's id of a message that is not set aside.
pub(crate) const NO_LABEL: i64 = 0;
/// In an ordered group, what is blocked behind its key waits here, whatever its priority.
pub(crate) const BLOCKED: i64 = 1;
/// The priorities, by their stored numbers.
const PRIORITIES: [Priority; 3] = [Priority::Normal, Priority::High, Priority::Low];
/// A shared subqueue has one number for heads and one for followers.
const PER_SHARED: i64 = 2;
pub(crate) const PER_LABEL: i64 = PER_SHARED * PRIORITIES.len() as i64;

/// The subqueues of one label and priority: one that all keys share, and one for each key while keys take turns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rotation {
    pub label: i64,
    pub priority: Priority,
}

impl Rotation {
    pub fn unlabelled(priority: Priority) -> Self {
        Self { label: NO_LABEL, priority }
    }

    /// The rotations whose shared subqueues have messages, due or not.
    pub fn with_shared_messages(db: &Connection, group: i64) -> Result<Vec<Self>> {
        let mut next =
            db.prepare_cached("SELECT min(blocked) FROM brimful_waiting WHERE grp = ?1 AND blocked >= ?2")?;
        let (mut found, mut from) = (Vec::new(), 0);
        while let Some(number) = next.query_row((group, from), |row| row.get::<_, Option<i64>>(0))? {
            let priority = PRIORITIES[(number % PER_LABEL / PER_SHARED) as usize];
            from = found.push_mut(Self { label: number / PER_LABEL, priority }).heads() + PER_SHARED;
        }
        Ok(found)
    }

    pub fn priority_number(self) -> i64 {
        PRIORITIES.iter().take_while(|priority| **priority != self.priority).count() as i64
    }

    /// The part of the shared subqueue whose messages have no key, or are the oldest of their keys.
    pub fn heads(self) -> i64 {
        self.label * PER_LABEL + self.priority_number() * PER_SHARED
    }

    /// The rest of the shared subqueue. Only in [`BLOCKED`] is a message moved once it is the oldest of its key.
    pub fn followers(self) -> i64 {
        self.heads() + 1
    }

    /// The number of the key's subqueue. If there is none it is created, at the back, and the caller must add a message.
    pub fn subqueue_of(self, transaction: &mut Transaction<'_>, group: i64, key: Option<&str>) -> Result<i64> {
        let (label, priority) = (self.label, self.priority_number());
        let found = (transaction.db)
            .prepare_cached(
                "SELECT id FROM brimful_key_subqueues WHERE grp = ?1 AND label = ?2 AND priority = ?3 AND key IS ?4",
            )?
            .query_row((group, label, priority, key), |row| row.get(0))
            .optional()?;
        if let Some(id) = found {
            return Ok(of_key(id));
        }
        let row = (group, label, priority, key, transaction.next_number()?);
        transaction.execute("INSERT INTO brimful_key_subqueues VALUES (NULL, ?1, ?2, ?3, ?4, 0, ?5)", row)?;
        Ok(of_key(transaction.db.last_insert_rowid()))
    }
}

/// The number of the row of `brimful_key_subqueues` with this id. It is never -1, which the first release reads.
pub(crate) fn of_key(id: i64) -> i64 {
    -1 - id
}

/// The numbers of both parts of each shared subqueue that has messages.
pub(crate) fn shared_in_use(db: &Connection, group: i64) -> Result<Vec<i64>> {
    Ok(Rotation::with_shared_messages(db, group)?.iter().flat_map(|it| [it.heads(), it.followers()]).collect())
}

/// The numbers of a key's subqueues, under every label and priority.
pub(crate) fn all_of_key(db: &Connection, group: i64, key: Option<&str>) -> Result<Vec<i64>> {
    let mut statement = db.prepare_cached(
        "SELECT s.id FROM (SELECT 0 AS id UNION ALL SELECT id FROM brimful_labels WHERE grp = ?1) l
         CROSS JOIN brimful_key_subqueues s INDEXED BY brimful_key_subqueues_by_key
         WHERE s.grp = ?1 AND label = l.id AND priority IN (0, 1, 2) AND key IS ?2",
    )?;
    statement.query_map((group, key), |row| row.get(0).map(of_key))?.collect()
}

/// The id of the label of the subqueue with this number.
pub(crate) fn label_of(db: &Connection, number: i64) -> Result<i64> {
    if number >= 0 {
        return Ok(number / PER_LABEL);
    }
    db.prepare_cached("SELECT label FROM brimful_key_subqueues WHERE id = -1 - ?1")?
        .query_row([number], |row| row.get(0))
}

/// Keeps the rule that no key's subqueue is empty.
pub(crate) fn drop_if_empty(transaction: &Transaction<'_>, group: i64, number: i64) -> Result<()> {
    let sql = "DELETE FROM brimful_key_subqueues WHERE id = -1 - ?2
        AND NOT EXISTS (SELECT 1 FROM brimful_waiting WHERE grp = ?1 AND blocked = ?2)";
    transaction.execute(sql, (group, number)).map(drop)
}

/// Whether no message with this number can be behind another of its key.
pub(crate) fn has_only_heads(number: i64) -> bool {
    number >= 0 && number % PER_SHARED == 0
}
