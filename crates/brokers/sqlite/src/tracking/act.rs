//! Cancels, runs now, reports progress and deletes, by id.

use brimful_broker::shared::ids::Ids;
use brimful_broker::tracking::Acted;
use brimful_broker::{Address, MessageInfo, MessageState, WaitsFor};
use rusqlite::Result;

use super::cancellations::{self, Cancellation};
use super::describe::{self, View};
use super::find::{Finder, Found, Place};
use super::removal::Removal;
use super::{finished, notes, unique};
use crate::transaction::{Transaction, millis, time};
use crate::{groups, leases, members};

/// The address's group. Its ended leases are taken back, so that every lease which remains has a consumer.
pub(super) fn settled_group(transaction: &mut Transaction<'_>, address: &Address) -> Result<Option<i64>> {
    let Some(group) = groups::find_or_first(transaction.db, address)? else { return Ok(None) };
    let ordered = members::settings(transaction.db, group, transaction.now)?.ordered;
    leases::take_back_expired(transaction, &address.queue, group, ordered)?;
    Ok(Some(group))
}

/// Calls `act` with the group, if the message is unfinished in it.
fn on_unfinished(
    transaction: &mut Transaction<'_>,
    address: &Address,
    ids: &Ids,
    message: i64,
    act: impl FnOnce(&mut Transaction<'_>, i64, Found, MessageInfo) -> Result<Acted>,
) -> Result<Acted> {
    let Some(mut view) = View::of(transaction.db, address, ids, transaction.now)? else { return Ok(Acted::NotFound) };
    match view.look(message)? {
        None => Ok(Acted::NotFound),
        Some((_, info)) if info.state.is_finished() => Ok(Acted::Finished(info.state)),
        Some((found, info)) => act(transaction, view.group, found, info),
    }
}

pub(crate) fn cancel(transaction: &mut Transaction<'_>, address: &Address, ids: &Ids, message: i64) -> Result<Acted> {
    on_unfinished(transaction, address, ids, message, |transaction, group, found, mut info| {
        let now = transaction.now;
        let expires_at = now.saturating_add(millis(address.keep_finished));
        let cancellation = Cancellation { attempts: info.attempts, cancelled_at: now, expires_at };
        (info.state, info.finished_at) = (MessageState::Cancelled, Some(time(now)));
        (info.due_at, info.waits_for) = (None, None);
        match found.place {
            Place::Leased(lease) if lease.ends_at > now => {
                cancellations::add(transaction, group, &lease, cancellation)?;
                unique::release(transaction, &address.queue, found.unique_key.as_deref(), message)?;
                info.waits_for = Some(WaitsFor::Consumer);
            }
            _ => {
                let mut removal = Removal::begin(transaction, &address.queue, group)?;
                removal.take_out(transaction, &found)?;
                finished::cancelled(transaction, (group, message), found.key.as_deref(), cancellation)?;
                removal.end(transaction)?;
            }
        }
        Ok(Acted::Applied(info))
    })
}

pub(crate) fn run_now(transaction: &mut Transaction<'_>, address: &Address, ids: &Ids, message: i64) -> Result<Acted> {
    on_unfinished(transaction, address, ids, message, |transaction, group, found, info| {
        let (Place::Waiting(waiting), MessageState::Delayed) = (found.place, info.state) else {
            return Ok(Acted::Applied(info));
        };
        // With a due time it goes ahead of the backlog, as it would have at the end of its delay.
        let now = transaction.now;
        transaction.execute(
            "UPDATE brimful_waiting SET due = ?5 WHERE grp = ?1 AND blocked = ?2 AND due = ?3 AND position = ?4",
            (group, waiting.subqueue, waiting.due, waiting.position, now),
        )?;
        if let Some(key) = &found.key {
            let sql = "UPDATE brimful_lanes SET due = ?4 WHERE grp = ?1 AND key = ?2 AND position = ?3";
            transaction.execute(sql, (group, key, waiting.position, now))?;
        } else if waiting.attempts == 0 {
            notes::set_due(transaction, (group, message), now)?;
        }
        transaction.mark_changed(&address.queue);
        Ok(describe::message(transaction.db, address, ids, message, now)?.map_or(Acted::NotFound, Acted::Applied))
    })
}

pub(crate) fn set_progress(
    transaction: &Transaction<'_>,
    address: &Address,
    message: i64,
    progress: &[u8],
) -> Result<bool> {
    let db = transaction.db;
    let Some(group) = groups::find(db, &address.queue, &address.group)? else { return Ok(false) };
    let place = Finder::new(db, group).find(message)?.map(|found| found.place);
    let is_leased = matches!(place, Some(Place::Leased(lease)) if lease.ends_at > transaction.now);
    if !is_leased || cancellations::of(db, group, message)?.is_some() {
        return Ok(false);
    }
    notes::set_progress(transaction, (group, message), progress).and(Ok(true))
}

pub(crate) fn delete_waiting(transaction: &mut Transaction<'_>, address: &Address, messages: &[i64]) -> Result<u64> {
    let Some(group) = settled_group(transaction, address)? else { return Ok(0) };
    let (mut finder, mut count) = (Finder::new(transaction.db, group), 0);
    let mut removal = Removal::begin(transaction, &address.queue, group)?;
    for &message in messages {
        if let Some(found @ Found { place: Place::Waiting(_), .. }) = finder.find(message)? {
            removal.delete(transaction, &found)?;
            count += 1;
        }
    }
    removal.end(transaction).and(Ok(count))
}
