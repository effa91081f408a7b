//! Tells a message's state, and what it waits for.

use brimful_broker::shared::ids::Ids;
use brimful_broker::{Address, MessageInfo, MessageState, WaitsFor};
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Result, Row};

use super::cancellations;
use super::find::{Finder, Found, Place};
use crate::key_limits::{self, LeaseCounts};
use crate::members::{self, Settings};
use crate::transaction::{content_at, time};
use crate::waiting::Waiting;
use crate::{groups, labels, subqueues};

pub(crate) fn message(
    db: &Connection,
    address: &Address,
    ids: &Ids,
    message: i64,
    now: i64,
) -> Result<Option<MessageInfo>> {
    let Some(mut view) = View::of(db, address, ids, now)? else { return Ok(None) };
    Ok(view.look(message)?.map(|(_, info)| info))
}

/// One group at one moment.
pub(super) struct View<'a> {
    pub db: &'a Connection,
    pub group: i64,
    pub settings: Settings,
    pub finder: Finder<'a>,
    ids: &'a Ids,
    now: i64,
    leased: Option<LeaseCounts>,
}

impl<'a> View<'a> {
    /// `None` if the group does not exist, and nothing waits for it.
    pub fn of(db: &'a Connection, address: &Address, ids: &'a Ids, now: i64) -> Result<Option<Self>> {
        let Some(group) = groups::find_or_first(db, address)? else { return Ok(None) };
        let (settings, finder) = (members::settings(db, group, now)?, Finder::new(db, group));
        Ok(Some(Self { db, group, settings, finder, ids, now, leased: None }))
    }

    pub fn look(&mut self, message: i64) -> Result<Option<(Found, MessageInfo)>> {
        let Some(found) = self.finder.find(message)? else { return Ok(None) };
        Ok(self.describe(message, found.place)?.map(|info| (found, info)))
    }

    /// `None` if it has expired.
    pub fn describe(&mut self, message: i64, place: Place) -> Result<Option<MessageInfo>> {
        let (mut info, prefetched) = self.read(message)?;
        if let Place::Waiting(_) | Place::Leased(_) = place
            && let Some(cancellation) = cancellations::of(self.db, self.group, message)?
        {
            let is_leased = matches!(place, Place::Leased(lease) if lease.ends_at > self.now);
            (info.state, info.attempts) = (MessageState::Cancelled, cancellation.attempts);
            info.finished_at = Some(time(cancellation.cancelled_at));
            info.waits_for = is_leased.then_some(WaitsFor::Consumer);
            return Ok((is_leased || cancellation.expires_at > self.now).then_some(info));
        }
        match place {
            Place::Waiting(waiting) => self.add_wait(&mut info, waiting)?,
            Place::Leased(lease) if lease.ends_at <= self.now => {
                info.attempts = lease.attempts;
                self.add_block(&mut info, lease.position)?;
            }
            Place::Leased(lease) if prefetched == Some(lease.id) => {
                (info.attempts, info.waits_for) = (lease.attempts.saturating_sub(1), Some(WaitsFor::Slot));
            }
            Place::Leased(lease) => (info.state, info.attempts) = (MessageState::Running, lease.attempts),
            Place::Dead => self.add_death(&mut info, message)?,
            Place::Finished => return self.with_outcome(info, message),
        }
        Ok(Some(info))
    }

    /// The message with its notes, as if it were ready, and the lease under which it was last prefetched.
    fn read(&self, message: i64) -> Result<(MessageInfo, Option<i64>)> {
        let mut statement = self.db.prepare_cached(
            "SELECT type, key, headers, coalesce(b.body, m.body), published_at, last_error, progress, prefetched
             FROM brimful_messages m
             LEFT JOIN brimful_notes n ON n.grp = ?1 AND n.message = ?2
             LEFT JOIN brimful_bodies b ON b.grp = ?1 AND b.message = ?2
             WHERE number = ?2",
        )?;
        statement.query_row((self.group, message), |row| {
            let mut info = MessageInfo::new(self.id(message), content_at(row, 0)?, MessageState::Ready);
            (info.published_at, info.last_error, info.progress) =
                (Some(time(row.get(4)?)), row.get(5)?, bytes_at(row, 6)?);
            Ok((info, row.get(7)?))
        })
    }

    fn id(&self, message: i64) -> String {
        self.ids.id(message.cast_unsigned()).into()
    }

    fn add_wait(&mut self, info: &mut MessageInfo, waiting: Waiting) -> Result<()> {
        info.attempts = waiting.attempts;
        self.add_block(info, waiting.position)?;
        if waiting.due > self.now {
            (info.state, info.due_at) = (MessageState::Delayed, Some(time(waiting.due)));
        } else if info.state == MessageState::Ready
            && let Some(hold) = self.hold(waiting.subqueue, info.key.as_deref())?
        {
            (info.state, info.waits_for) = (MessageState::Held, Some(hold));
        }
        Ok(())
    }

    /// Shows it as blocked, if an earlier message of its key has to finish first.
    fn add_block(&mut self, info: &mut MessageInfo, position: i64) -> Result<()> {
        let Some(key) = info.key.as_deref().filter(|_| self.settings.ordered) else { return Ok(()) };
        let sql =
            "SELECT position, due FROM brimful_lanes WHERE grp = ?1 AND key = ?2 AND position < ?3 ORDER BY position";
        let oldest = self.db.prepare_cached(sql)?.query_row((self.group, key, position), |row| row.try_into());
        if let Some((position, due)) = oldest.optional()? {
            let behind = self.finder.of_key(key, position, due)?.map(|(message, _)| self.id(message));
            (info.state, info.waits_for) = (MessageState::Blocked, Some(WaitsFor::Key { behind }));
        }
        Ok(())
    }

    fn hold(&mut self, subqueue: i64, key: Option<&str>) -> Result<Option<WaitsFor>> {
        if let Some((route, by)) = labels::hold(self.db, subqueues::label_of(self.db, subqueue)?)? {
            return Ok(Some(WaitsFor::Hold { route: Some(route), by }));
        }
        let (Some(key), Some(turns)) = (key, self.settings.turns) else { return Ok(None) };
        let leased = self.leased.take().map_or_else(|| LeaseCounts::read(self.db, self.group, &self.settings), Ok)?;
        let leased = self.leased.insert(leased).of(key);
        let is_full = turns.window.is_some_and(|window| leased >= window);
        let by = key_limits::holder(self.db, (self.group, key), is_full, self.now)?;
        Ok(by.map(|by| WaitsFor::Hold { route: None, by }))
    }

    fn add_death(&self, info: &mut MessageInfo, message: i64) -> Result<()> {
        let sql = "SELECT type, attempts, died_at, reason FROM brimful_dead WHERE grp = ?1 AND message = ?2";
        self.db.prepare_cached(sql)?.query_row((self.group, message), |row| {
            (info.state, info.message_type, info.attempts) = (MessageState::Dead, row.get(0)?, row.get(1)?);
            (info.finished_at, info.last_error) = (Some(time(row.get(2)?)), row.get(3)?);
            Ok(())
        })
    }

    fn with_outcome(&self, mut info: MessageInfo, message: i64) -> Result<Option<MessageInfo>> {
        let mut statement = self.db.prepare_cached(
            "SELECT cancelled, attempts, finished_at, result_cut, progress, result FROM brimful_finished
             WHERE grp = ?1 AND message = ?2 AND expires_at > ?3",
        )?;
        let finished = statement.query_row((self.group, message, self.now), |row| {
            info.state = if row.get(0)? { MessageState::Cancelled } else { MessageState::Done };
            (info.attempts, info.finished_at, info.is_result_cut) = (row.get(1)?, Some(time(row.get(2)?)), row.get(3)?);
            (info.progress, info.result) = (bytes_at(row, 4)?.or(info.progress.take()), bytes_at(row, 5)?);
            Ok(info)
        });
        finished.optional()
    }
}

fn bytes_at(row: &Row<'_>, column: usize) -> Result<Option<Bytes>> {
    Ok(row.get::<_, Option<Vec<u8>>>(column)?.map(Into::into))
}
