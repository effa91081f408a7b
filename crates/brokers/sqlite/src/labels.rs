//! The labels under which messages are set aside.

use brimful_broker::{Held, HeldBy};
use rusqlite::{Connection, OptionalExtension, Result, Row};

use crate::subqueues::PER_LABEL;
use crate::transaction::Transaction;

pub(crate) struct Label {
    pub id: i64,
    pub name: String,
}

/// The one that has waited longest comes first. There is at most one for each route.
pub(crate) fn list(db: &Connection, group: i64) -> Result<Vec<Label>> {
    db.prepare_cached("SELECT id, name FROM brimful_labels WHERE grp = ?1 ORDER BY turn")?
        .query_map([group], |row| Ok(Label { id: row.get(0)?, name: row.get(1)? }))?
        .collect()
}

/// Records what holds the label's messages back, and gives its id.
pub(crate) fn ensure(transaction: &Transaction<'_>, group: i64, name: &str, by: HeldBy) -> Result<i64> {
    let sql =
        "INSERT INTO brimful_labels VALUES (NULL, ?1, ?2, ?3, 0) ON CONFLICT DO UPDATE SET held_by = ?3 RETURNING id";
    transaction.db.prepare_cached(sql)?.query_row((group, name, by.as_str()), |row| row.get(0))
}

pub(crate) fn send_to_back(transaction: &mut Transaction<'_>, label: i64) -> Result<()> {
    let turn = transaction.next_number()?;
    transaction.execute("UPDATE brimful_labels SET turn = ?2 WHERE id = ?1", (label, turn)).map(drop)
}

pub(crate) fn drop_empty(transaction: &Transaction<'_>, group: i64) -> Result<()> {
    let sql = "DELETE FROM brimful_labels AS l WHERE grp = ?1
        AND NOT EXISTS (SELECT 1 FROM brimful_waiting WHERE grp = ?1 AND blocked >= l.id * ?2 AND blocked < (l.id + 1) * ?2)
        AND NOT EXISTS (SELECT 1 FROM brimful_key_subqueues WHERE grp = ?1 AND label = l.id)";
    transaction.execute(sql, (group, PER_LABEL)).map(drop)
}

/// The label's name, and what holds its messages back. `None` if the id stands for no label.
pub(crate) fn hold(db: &Connection, label: i64) -> Result<Option<(String, HeldBy)>> {
    db.prepare_cached("SELECT name, held_by FROM brimful_labels WHERE id = ?1")?
        .query_row([label], |row| Ok((row.get(0)?, held_by_at(row, 1)?.unwrap_or(HeldBy::Limit))))
        .optional()
}

/// Counts the messages under each label, in the order of their names.
pub(crate) fn held(db: &Connection, group: i64) -> Result<Vec<Held>> {
    let mut statement = db.prepare_cached(
        "SELECT name, held_by,
                (SELECT count(*) FROM brimful_waiting WHERE grp = ?1 AND blocked >= l.id * ?2 AND blocked < (l.id + 1) * ?2)
              + (SELECT count(*) FROM brimful_key_subqueues s CROSS JOIN brimful_waiting w
                 WHERE s.grp = ?1 AND label = l.id AND w.grp = ?1 AND blocked = -1 - s.id)
         FROM brimful_labels l WHERE grp = ?1 ORDER BY name",
    )?;
    let held = |row: &Row<'_>| {
        let by = held_by_at(row, 1)?.unwrap_or(HeldBy::Limit);
        Ok(Held::new(row.get(0)?, by, row.get::<_, i64>(2)?.cast_unsigned()))
    };
    let mut all: Vec<_> = statement.query_map((group, PER_LABEL), held)?.collect::<Result<_>>()?;
    all.retain(|held| held.count > 0);
    Ok(all)
}

pub(crate) fn held_by_at(row: &Row<'_>, column: usize) -> Result<Option<HeldBy>> {
    let text = row.get_ref(column)?.as_str_or_null()?;
    Ok([HeldBy::Breaker, HeldBy::Limit].into_iter().find(|by| Some(by.as_str()) == text))
}
