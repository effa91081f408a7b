//! Creating and removing groups, and publishing to them.

use std::sync::Arc;

use brimful_broker::shared::ids::NO_GROUP;
use brimful_broker::{Address, Outgoing, Priority, Start};
use rusqlite::{Connection, OptionalExtension, Result};

use crate::members;
use crate::subqueues::Rotation;
use crate::transaction::{Transaction, priority_at};
use crate::waiting::Entry;

/// Selects the messages that some groups hold, but for those in `brimful_finished`, which a trigger removes with their
/// group. Replace `{groups}` by a condition on `grp`.
const HELD_BY: &str = "SELECT message FROM brimful_waiting WHERE {groups}
    UNION SELECT message FROM brimful_loans WHERE {groups}
    UNION SELECT message FROM brimful_dead WHERE {groups}";

pub(crate) fn find(db: &Connection, queue: &str, name: &str) -> Result<Option<i64>> {
    db.prepare_cached("SELECT id FROM brimful_groups WHERE queue = ?1 AND name = ?2")?
        .query_row((queue, name), |row| row.get(0))
        .optional()
}

/// The group's id. If the group does not exist, the id under which messages wait for a first group.
pub(crate) fn find_or_first(db: &Connection, address: &Address) -> Result<Option<i64>> {
    match find(db, &address.queue, &address.group)? {
        None => find(db, &address.queue, NO_GROUP),
        found => Ok(found),
    }
}

fn create(transaction: &Transaction<'_>, queue: &str, name: &str) -> Result<i64> {
    transaction.execute("INSERT INTO brimful_groups (queue, name) VALUES (?1, ?2)", (queue, name))?;
    Ok(transaction.db.last_insert_rowid())
}

/// Gives the group's id, and creates the group if it is missing. A new `earliest` group gets every stored message.
pub(crate) fn ensure(transaction: &mut Transaction<'_>, address: &Address, start: &Start) -> Result<i64> {
    let (queue, name) = (&*address.queue, &*address.group);
    if let Some(group) = find(transaction.db, queue, name)? {
        return Ok(group);
    }
    transaction.recipients = None;
    if *start == Start::Latest {
        return create(transaction, queue, name);
    }
    // Take over the messages that wait for a first group by renaming their group, which is quick for any backlog.
    let group = match find(transaction.db, queue, NO_GROUP)? {
        Some(group) => {
            transaction.execute("UPDATE brimful_groups SET name = ?2 WHERE id = ?1", (group, name)).and(Ok(group))
        }
        None => create(transaction, queue, name),
    }?;
    // A cancelled message is finished, even while it is still leased.
    let others = "grp IN (SELECT id FROM brimful_groups WHERE queue = ?1 AND id <> ?2)
        AND NOT EXISTS (SELECT 1 FROM (SELECT grp AS g, message AS m FROM brimful_cancellations) WHERE g = grp AND m = message)";
    let others = HELD_BY.replace("{groups}", others);
    let share = format!("UPDATE brimful_messages SET holders = holders + 1 WHERE number IN ({others})");
    transaction.execute(&share, (queue, group))?;
    let stored =
        format!("SELECT number, key, due, headers FROM brimful_messages WHERE number IN ({others}) ORDER BY number");
    let mut statement = transaction.db.prepare_cached(&stored)?;
    let mut rows = statement.query((queue, group))?;
    while let Some(row) = rows.next()? {
        let (message, key, due) = (row.get(0)?, row.get_ref(1)?.as_str_or_null()?, row.get(2)?);
        let rotation = Rotation::unlabelled(priority_at(row, 3)?);
        Entry { group, position: message, message, key, rotation, due, attempts: 0 }.enqueue(transaction, false)?;
    }
    Ok(group)
}

pub(crate) fn remove(transaction: &mut Transaction<'_>, address: &Address) -> Result<bool> {
    let Some(group) = find(transaction.db, &address.queue, &address.group)? else { return Ok(false) };
    transaction.recipients = None;
    let held = HELD_BY.replace("{groups}", "grp = ?1");
    transaction.execute(&format!("DELETE FROM brimful_messages WHERE holders = 1 AND number IN ({held})"), [group])?;
    transaction
        .execute(&format!("UPDATE brimful_messages SET holders = holders - 1 WHERE number IN ({held})"), [group])?;
    for table in ["waiting", "lanes", "loans", "dead"] {
        transaction.execute(&format!("DELETE FROM brimful_{table} WHERE grp = ?1"), [group])?;
    }
    transaction.execute("DELETE FROM brimful_groups WHERE id = ?1", [group])?;
    transaction.mark_changed(&address.queue);
    Ok(true)
}

/// The groups that get a message published now.
pub(crate) fn recipients(transaction: &mut Transaction<'_>, queue: &Arc<str>) -> Result<Arc<[i64]>> {
    if let Some((_, groups)) = transaction.recipients.as_ref().filter(|(known, _)| known == queue) {
        return Ok(groups.clone());
    }
    let mut groups: Vec<i64> = (transaction.db)
        .prepare_cached("SELECT id FROM brimful_groups WHERE queue = ?1 AND name <> ?2")?
        .query_map((&**queue, NO_GROUP), |row| row.get(0))?
        .collect::<Result<_>>()?;
    if groups.is_empty() {
        let no_group = find(transaction.db, queue, NO_GROUP)?;
        groups.push(no_group.map_or_else(|| create(transaction, queue, NO_GROUP), Ok)?);
    }
    Ok(transaction.recipients.insert((queue.clone(), groups.into())).1.clone())
}

/// Gives the first message's number. The other messages have the numbers that follow it.
pub(crate) fn publish(transaction: &mut Transaction<'_>, queue: &Arc<str>, messages: &[Outgoing]) -> Result<i64> {
    let groups = recipients(transaction, queue)?;
    let has_priorities = messages.iter().any(|message| message.content.priority() != Priority::Normal);
    // Order makes no difference to where a message of normal priority waits.
    let is_ordered =
        |group: &i64| Ok(has_priorities && members::settings(transaction.db, *group, transaction.now)?.ordered);
    let ordered: Vec<bool> = groups.iter().map(is_ordered).collect::<Result<_>>()?;
    let mut insert =
        transaction.db.prepare_cached("INSERT INTO brimful_messages VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)")?;
    let mut first = None;
    for Outgoing { content, delay, .. } in messages {
        let (number, due, key) = (transaction.next_number()?, transaction.due_after(*delay), content.key.as_deref());
        let headers = (!content.headers.is_empty()).then(|| serde_json::json!(content.headers).to_string());
        let (holders, message_type) = (groups.len() as i64, content.message_type.as_deref());
        insert.execute((number, holders, transaction.now, due, message_type, key, headers, &*content.body))?;
        for (&group, &ordered) in groups.iter().zip(&ordered).filter(|_| key.is_some() || has_priorities) {
            let rotation = Rotation::unlabelled(content.priority());
            Entry { group, position: number, message: number, key, rotation, due, attempts: 0 }
                .enqueue(transaction, ordered)?;
        }
        first.get_or_insert(number);
    }
    // Nothing can block a message without a key, so one statement enqueues them all.
    let keyless = "INSERT INTO brimful_waiting
        SELECT ?1, 0, due, number, number, 0 FROM brimful_messages WHERE number >= ?2 AND key IS NULL";
    for group in groups.iter().filter(|_| !has_priorities) {
        transaction.execute(keyless, (group, first))?;
    }
    transaction.mark_changed(queue);
    Ok(first.unwrap_or_default())
}
