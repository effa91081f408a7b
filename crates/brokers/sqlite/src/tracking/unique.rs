//! Unique keys.

use std::collections::HashMap;
use std::sync::Arc;

use brimful_broker::Outgoing;
use brimful_broker::shared::ids::Ids;
use brimful_broker::tracking::Published;
use rusqlite::{Connection, OptionalExtension, Result};

use super::find::{Finder, Place};
use crate::groups;
use crate::transaction::Transaction;

#[derive(Clone, Copy)]
enum Holder {
    /// The number of a message that was stored before.
    Earlier(i64),
    /// Its index among the messages that this call stores.
    New(i64),
}

pub(crate) fn publish(
    transaction: &mut Transaction<'_>,
    queue: &Arc<str>,
    ids: &Ids,
    messages: &[Outgoing],
) -> Result<Vec<Published>> {
    let (db, recipients) = (transaction.db, groups::recipients(transaction, queue)?);
    let mut finders: Vec<_> = recipients.iter().map(|group| Finder::new(db, *group)).collect();
    let (mut holders, mut stored, mut fates) = (HashMap::new(), Vec::new(), Vec::with_capacity(messages.len()));
    for message in messages {
        let key = message.content.unique_key();
        let holder = match key {
            Some(key) if let Some(holder) = holders.get(key) => Some(*holder),
            Some(key) => waiting_holder(db, queue, key, &mut finders)?.map(Holder::Earlier),
            None => None,
        };
        let new = Holder::New(stored.len() as i64);
        holders.extend(key.map(|key| (key, holder.unwrap_or(new))));
        fates.push((holder.unwrap_or(new), holder.is_some()));
        if holder.is_none() {
            stored.push(message.clone());
        }
    }
    let first = if stored.is_empty() { 0 } else { groups::publish(transaction, queue, &stored)? };
    for (number, message) in (first..).zip(&stored) {
        if let Some(key) = message.content.unique_key() {
            let sql =
                "INSERT INTO brimful_unique_keys VALUES (NULL, ?1, ?2, ?3) ON CONFLICT DO UPDATE SET message = ?3";
            transaction.execute(sql, (&**queue, key, number))?;
        }
    }
    let published = fates.into_iter().map(|(holder, is_absorbed)| {
        let number = match holder {
            Holder::Earlier(number) => number,
            Holder::New(index) => first + index,
        };
        let id = ids.id(number.cast_unsigned());
        if is_absorbed { Published::absorbed_by(id) } else { Published::stored(id) }
    });
    Ok(published.collect())
}

/// The key's holder, if it has yet to start in each of the finders' groups.
fn waiting_holder(db: &Connection, queue: &str, key: &str, finders: &mut [Finder<'_>]) -> Result<Option<i64>> {
    let holder = (db.prepare_cached("SELECT message FROM brimful_unique_keys WHERE queue = ?1 AND key = ?2")?)
        .query_row((queue, key), |row| row.get(0))
        .optional()?;
    let Some(holder) = holder else { return Ok(None) };
    for finder in finders {
        match finder.find(holder)?.map(|found| found.place) {
            Some(Place::Waiting(_)) => {}
            Some(Place::Leased(lease)) if lease.is_marked() => {}
            _ => return Ok(None),
        }
    }
    Ok(Some(holder))
}

/// Frees the message's unique key, if it has one and still holds it.
pub(crate) fn release(transaction: &Transaction<'_>, queue: &str, key: Option<&str>, message: i64) -> Result<()> {
    let Some(key) = key else { return Ok(()) };
    let sql = "DELETE FROM brimful_unique_keys WHERE queue = ?1 AND key = ?2 AND message = ?3";
    transaction.execute(sql, (queue, key, message)).map(drop)
}
