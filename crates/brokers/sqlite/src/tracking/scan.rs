//! Lists a group's messages.
//!
//! Subqueues and leases are merged by position, so a message that moves between them keeps its place in the listing. Where
//! keys take turns there are too many subqueues for that, so `brimful_lanes` gives the messages that have keys.

use brimful_broker::MessageState::{Blocked, Cancelled, Dead, Delayed, Done, Held, Ready, Running};
use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::shared::ids::Ids;
use brimful_broker::tracking::{MAX_PIECE, Scanned, Scope};
use brimful_broker::{Address, MessageInfo};
use rusqlite::{Connection, Params, Result, Row};

use super::cursor::{Cursor, Part, SortKey};
use super::describe::View;
use super::find::{Lease, Place};
use crate::subqueues::{self, BLOCKED, NO_LABEL};
use crate::transaction::last_number;
use crate::waiting::Waiting;

/// Reads at most `limit` rows, whether or not they are in the scope.
pub(crate) fn scan(
    db: &Connection,
    address: &Address,
    ids: &Ids,
    scope: Scope<'_>,
    limit: usize,
    after: Option<Cursor>,
    now: i64,
) -> Result<Scanned> {
    let Some(view) = View::of(db, address, ids, now)? else { return Ok(Scanned::default()) };
    let cursor = after.map_or_else(|| begin(&view, scope, now), Ok)?;
    let mut listing = Listing { view, scope, cursor };
    let (mut messages, mut left, mut bytes) = (Vec::new(), limit.clamp(1, MAX_PIECE), 0);
    for part in Part::ALL {
        if part < listing.cursor.part || !listing.has(part) {
            continue;
        }
        if part > listing.cursor.part {
            (listing.cursor.part, listing.cursor.after) = (part, SortKey::default());
        }
        // One more, to tell whether the part goes on.
        for item in listing.next_items(left + 1)? {
            if left == 0 || bytes >= BYTES_PER_CALL {
                return Ok(Scanned { messages, next: Some(listing.cursor.to_string()) });
            }
            left -= 1;
            if let Some(message) = listing.pass(item)? {
                bytes += message.size();
                messages.push((listing.cursor.to_string(), message));
            }
        }
    }
    Ok(Scanned { messages, next: None })
}

fn begin(view: &View<'_>, scope: Scope<'_>, now: i64) -> Result<Cursor> {
    let (db, group) = (view.db, view.group);
    let mut cursor = Cursor { began_at: now, last_number: last_number(db)?, is_by_key: true, ..Cursor::default() };
    if scope.key.is_some() {
        return Ok(cursor);
    }
    // Keys' subqueues outlast the end of turns.
    let is_sorted = view.settings.turns.is_some()
        || db.prepare_cached("SELECT 1 FROM brimful_key_subqueues WHERE grp = ?1")?.exists([group])?;
    // Sorting moves neither of these.
    cursor.is_by_key = is_sorted && !matches!(scope.state, Some(Delayed | Running));
    if cursor.is_by_key {
        let sql = "SELECT coalesce(max(key), '') FROM brimful_lanes WHERE grp = ?1";
        cursor.last_key = db.prepare_cached(sql)?.query_row([group], |row| row.get(0))?;
    }
    let mut last_due =
        db.prepare_cached("SELECT coalesce(max(due), 0) FROM brimful_waiting WHERE grp = ?1 AND blocked = ?2")?;
    for subqueue in subqueues::shared_in_use(db, group)? {
        cursor.last_due = cursor.last_due.max(last_due.query_row((group, subqueue), |row| row.get(0))?);
    }
    Ok(cursor)
}

/// One row of a part.
struct Item {
    at: SortKey,
    target: Target,
}

enum Target {
    /// A row of `brimful_lanes`.
    OfKey {
        due: i64,
    },
    Message(i64, Place),
    /// A row of `brimful_cancellations`.
    Cancelled(i64),
}

impl Item {
    fn at(position: i64, target: Target) -> Self {
        Self { at: SortKey { position, ..SortKey::default() }, target }
    }
}

struct Listing<'a> {
    view: View<'a>,
    scope: Scope<'a>,
    cursor: Cursor,
}

impl Listing<'_> {
    /// Whether the part can have messages of the scope.
    fn has(&self, part: Part) -> bool {
        let (Scope { state, key }, is_by_key) = (self.scope, self.cursor.is_by_key);
        let has_state = state.is_none_or(|state| match part {
            _ if state == Blocked => match part {
                Part::Keys => self.view.settings.ordered,
                Part::Due | Part::Untimed => self.view.settings.ordered && !is_by_key,
                Part::Later | Part::Dead | Part::Finished => false,
            },
            Part::Keys => !state.is_finished(),
            Part::Due => matches!(state, Ready | Held),
            Part::Untimed => matches!(state, Ready | Held | Running),
            Part::Later => state == Delayed,
            Part::Dead => state == Dead,
            Part::Finished => matches!(state, Done | Cancelled),
        });
        has_state
            && match part {
                Part::Keys => is_by_key,
                Part::Due | Part::Untimed | Part::Later => key.is_none(),
                Part::Dead | Part::Finished => true,
            }
    }

    /// Moves the cursor behind the item, and gives its message unless that is to be left out.
    fn pass(&mut self, Item { at, target }: Item) -> Result<Option<MessageInfo>> {
        let position = at.position;
        self.cursor.after = at;
        if position > self.cursor.last_number {
            // The rest with this key or due time are newer still.
            self.cursor.after.position = i64::MAX;
            return Ok(None);
        }
        let found = match target {
            Target::OfKey { due } => {
                self.view.finder.of_key(self.scope.key.unwrap_or(&self.cursor.after.key), position, due)?
            }
            Target::Message(message, Place::Waiting(_) | Place::Leased(_))
                if self.cursor.is_by_key && self.has_key(message)? =>
            {
                None
            }
            Target::Message(message, place) => Some((message, place)),
            Target::Cancelled(message) => self.view.finder.find(message)?.map(|found| (message, found.place)),
        };
        found.map_or(Ok(None), |(message, place)| self.view.describe(message, place))
    }

    fn has_key(&self, message: i64) -> Result<bool> {
        let sql = "SELECT 1 FROM brimful_messages WHERE number = ?1 AND key NOT NULL";
        self.view.db.prepare_cached(sql)?.exists([message])
    }

    /// The first `most` rows of the cursor's part that follow it.
    fn next_items(&mut self, most: usize) -> Result<Vec<Item>> {
        let Cursor { began_at, last_due, .. } = self.cursor;
        let mut items = match self.cursor.part {
            Part::Keys => self.of_keys(most)?,
            Part::Due => self.waiting((1, began_at), most)?,
            Part::Untimed => {
                let mut items = self.waiting((0, 0), most)?;
                items.extend(self.leased(most)?);
                items
            }
            Part::Later => self.waiting((began_at.saturating_add(1), last_due), most)?,
            Part::Dead => self.dead(most)?,
            Part::Finished => self.finished(most)?,
        };
        items.sort_by(|one, other| one.at.cmp(&other.at));
        items.truncate(most);
        Ok(items)
    }

    fn rows(
        &self,
        (sql, parameters): (&str, impl Params),
        most: usize,
        item: impl FnMut(&Row<'_>) -> Result<Item>,
    ) -> Result<Vec<Item>> {
        self.view.db.prepare_cached(sql)?.query_map(parameters, item)?.take(most).collect()
    }

    fn of_keys(&self, most: usize) -> Result<Vec<Item>> {
        let (group, Cursor { after, last_number, last_key, .. }) = (self.view.group, &self.cursor);
        let item = |row: &Row<'_>| {
            let at = SortKey { key: row.get(0)?, due: 0, position: row.get(1)? };
            Ok(Item { at, target: Target::OfKey { due: row.get(2)? } })
        };
        if let Some(key) = self.scope.key {
            let sql = "SELECT '', position, due FROM brimful_lanes
                WHERE grp = ?1 AND key = ?2 AND position > ?3 AND position <= ?4 ORDER BY position";
            return self.rows((sql, (group, key, after.position, last_number)), most, item);
        }
        let sql = "SELECT key, position, due FROM brimful_lanes
            WHERE grp = ?1 AND (key, position) > (?2, ?3) AND key <= ?4 ORDER BY key, position";
        self.rows((sql, (group, &after.key, after.position, last_key)), most, item)
    }

    /// Gives up to `most` of each subqueue.
    fn waiting(&mut self, (earliest, latest): (i64, i64), most: usize) -> Result<Vec<Item>> {
        let sql = "SELECT due, position, blocked, message, attempts FROM brimful_waiting
            WHERE grp = ?1 AND blocked = ?2 AND (due, position) > (?3, ?4) AND due <= ?5 ORDER BY due, position";
        let item = |row: &Row<'_>| {
            let waiting = Waiting::of(row)?;
            let at = SortKey { key: String::new(), due: waiting.due, position: waiting.position };
            Ok(Item { at, target: Target::Message(waiting.message, Place::Waiting(waiting)) })
        };
        let (due, position) = (self.cursor.after.due, self.cursor.after.position).max((earliest, 0));
        let mut items = Vec::new();
        for subqueue in self.view.finder.subqueues(None)? {
            if self.is_in_scope(subqueue)? {
                items.extend(self.rows((sql, (self.view.group, subqueue, due, position, latest)), most, item)?);
            }
        }
        Ok(items)
    }

    fn is_in_scope(&self, subqueue: i64) -> Result<bool> {
        let is_labelled = subqueues::label_of(self.view.db, subqueue)? != NO_LABEL;
        let is_blocked = self.view.settings.ordered && subqueue == BLOCKED;
        Ok(match self.scope.state {
            Some(Ready) => !is_labelled && !is_blocked,
            // A key is held only where keys take turns, and its messages are then listed by key.
            Some(Held) => is_labelled,
            Some(Blocked) => !subqueues::has_only_heads(subqueue),
            Some(Running) => false,
            _ => true,
        })
    }

    fn leased(&self, most: usize) -> Result<Vec<Item>> {
        if self.scope.state == Some(Held) {
            return Ok(Vec::new());
        }
        let sql = "SELECT position, message, attempts, claim, ends_at FROM brimful_loans
            WHERE grp = ?1 AND position > ?2 ORDER BY position";
        self.rows((sql, (self.view.group, self.cursor.after.position)), most, |row| {
            Lease::of(row).map(|lease| Item::at(lease.position, Target::Message(lease.message, Place::Leased(lease))))
        })
    }

    fn dead(&self, most: usize) -> Result<Vec<Item>> {
        let sql = match self.scope.key {
            Some(_) => "SELECT message FROM brimful_dead_keys INDEXED BY brimful_dead_keys_by_key WHERE key = ?4 AND",
            None => "SELECT message FROM brimful_dead WHERE",
        };
        self.by_number(sql, self.scope.key, most, |message| Target::Message(message, Place::Dead))
    }

    fn finished(&self, most: usize) -> Result<Vec<Item>> {
        let Scope { state, key } = self.scope;
        let sql = match (key, state) {
            (Some(_), _) => {
                "SELECT message FROM brimful_finished INDEXED BY brimful_finished_by_key WHERE key = ?4 AND"
            }
            (None, Some(Cancelled)) => {
                "SELECT message FROM brimful_finished INDEXED BY brimful_finished_cancelled WHERE cancelled AND"
            }
            (None, _) => "SELECT message FROM brimful_finished WHERE",
        };
        let mut items = self.by_number(sql, key, most, |message| Target::Message(message, Place::Finished))?;
        // In any other scope these come with the leased messages.
        if state == Some(Cancelled) {
            items.extend(self.by_number(
                "SELECT message FROM brimful_cancellations WHERE",
                None,
                most,
                Target::Cancelled,
            )?);
        }
        Ok(items)
    }

    /// `start` is a query up to where the conditions on the group and the number follow. It has `key` as `?4`.
    fn by_number(&self, start: &str, key: Option<&str>, most: usize, target: fn(i64) -> Target) -> Result<Vec<Item>> {
        let sql = &*format!("{start} grp = ?1 AND message > ?2 AND message <= ?3 ORDER BY message");
        let (group, after, last) = (self.view.group, self.cursor.after.position, self.cursor.last_number);
        let item = |row: &Row<'_>| row.get(0).map(|message| Item::at(message, target(message)));
        match key {
            Some(key) => self.rows((sql, (group, after, last, key)), most, item),
            None => self.rows((sql, (group, after, last)), most, item),
        }
    }
}
