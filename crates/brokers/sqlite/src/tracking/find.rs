//! Finds a message's row in a group, in a number of steps that does not depend on the backlog.

use std::collections::HashMap;

use rusqlite::{Connection, OptionalExtension, Result, Row};

use crate::leases::FIRST_LEASE_ID;
use crate::subqueues;
use crate::transaction::unique_key_at;
use crate::waiting::Waiting;

/// The first release leaves no note when it defers a message. If that has no key and no attempts, only a search of the
/// group's due times finds it, which ends after this many.
const SEARCHED_DUE_TIMES: usize = 10_000;

/// A row of `brimful_loans`.
#[derive(Clone, Copy)]
pub(crate) struct Lease {
    pub position: i64,
    pub message: i64,
    pub attempts: u32,
    pub id: i64,
    pub ends_at: i64,
}

impl Lease {
    /// Reads the columns `position, message, attempts, claim, ends_at`.
    pub fn of(row: &Row<'_>) -> Result<Self> {
        let (position, message, attempts, id, ends_at) = row.try_into()?;
        Ok(Self { position, message, attempts, id, ends_at })
    }

    /// Whether its consumer says when it starts the message, as the first release's do not.
    pub fn is_marked(&self) -> bool {
        self.id >= FIRST_LEASE_ID
    }
}

/// Where a group has a message.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Waiting(Waiting),
    /// The lease may have ended.
    Leased(Lease),
    Dead,
    /// It may have expired.
    Finished,
}

pub(crate) struct Found {
    pub message: i64,
    pub place: Place,
    pub key: Option<String>,
    pub unique_key: Option<String>,
}

/// It remembers which subqueues exist, so it must not outlive a move of a message to another.
pub(crate) struct Finder<'a> {
    db: &'a Connection,
    group: i64,
    shared: Option<Vec<i64>>,
    /// The last key that was asked for, and the subqueues in which its messages can be.
    of_key: Option<(Option<String>, Vec<i64>)>,
    /// The leases of redriven messages, by message.
    redriven: Option<HashMap<i64, Lease>>,
    /// The due times that the search found, by position.
    searched: Option<HashMap<i64, i64>>,
}

impl<'a> Finder<'a> {
    pub fn new(db: &'a Connection, group: i64) -> Self {
        Self { db, group, shared: None, of_key: None, redriven: None, searched: None }
    }

    pub fn find(&mut self, message: i64) -> Result<Option<Found>> {
        let stored = (self.db.prepare_cached("SELECT key, due, headers FROM brimful_messages WHERE number = ?1")?)
            .query_row([message], |row| Ok((row.get::<_, Option<String>>(0)?, row.get(1)?, unique_key_at(row, 2)?)))
            .optional()?;
        let Some((key, due, unique_key)) = stored else { return Ok(None) };
        let mut place = match &key {
            Some(key) => self.with_key(key, message)?,
            None => self.without_key(message, due)?,
        };
        if place.is_none() {
            place = self.in_indexes(message)?;
        }
        if place.is_none() {
            place = self.redriven_lease(message)?.map(Place::Leased);
        }
        if place.is_none() && key.is_none() {
            place = self.search(message)?;
        }
        Ok(place.map(|place| Found { message, place, key, unique_key }))
    }

    /// The message of a row of `brimful_lanes`, and its place.
    pub fn of_key(&mut self, key: &str, position: i64, due: i64) -> Result<Option<(i64, Place)>> {
        if let Some(lease) = self.lease_at(position)? {
            return Ok(Some((lease.message, Place::Leased(lease))));
        }
        Ok(self.waiting_at(Some(key), position, &[due])?.map(|waiting| (waiting.message, Place::Waiting(waiting))))
    }

    /// The numbers of the subqueues in which a message with this key can be.
    pub fn subqueues(&mut self, key: Option<&str>) -> Result<Vec<i64>> {
        if let Some((_, known)) = self.of_key.as_ref().filter(|(known, _)| known.as_deref() == key) {
            return Ok(known.clone());
        }
        let shared = self.shared.take().map_or_else(|| subqueues::shared_in_use(self.db, self.group), Ok)?;
        let mut numbers = subqueues::all_of_key(self.db, self.group, key)?;
        numbers.extend(&*self.shared.insert(shared));
        self.of_key = Some((key.map(Into::into), numbers.clone()));
        Ok(numbers)
    }

    fn with_key(&mut self, key: &str, position: i64) -> Result<Option<Place>> {
        let due =
            (self.db.prepare_cached("SELECT due FROM brimful_lanes WHERE grp = ?1 AND key = ?2 AND position = ?3")?)
                .query_row((self.group, key, position), |row| row.get(0))
                .optional()?;
        let Some(due) = due else { return Ok(None) };
        Ok(self.of_key(key, position, due)?.map(|(_, place)| place))
    }

    fn without_key(&mut self, message: i64, first_due: i64) -> Result<Option<Place>> {
        if let Some(lease) = self.lease_at(message)? {
            return Ok(Some(Place::Leased(lease)));
        }
        let noted = (self.db.prepare_cached("SELECT due FROM brimful_notes WHERE grp = ?1 AND message = ?2")?)
            .query_row((self.group, message), |row| row.get::<_, Option<i64>>(0))
            .optional()?;
        Ok(self.waiting_at(None, message, &[first_due, noted.flatten().unwrap_or(0)])?.map(Place::Waiting))
    }

    fn lease_at(&self, position: i64) -> Result<Option<Lease>> {
        let sql =
            "SELECT position, message, attempts, claim, ends_at FROM brimful_loans WHERE grp = ?1 AND position = ?2";
        self.db.prepare_cached(sql)?.query_row((self.group, position), Lease::of).optional()
    }

    /// Tries these due times, and also none, which is what sorting or a release leaves.
    fn waiting_at(&mut self, key: Option<&str>, position: i64, dues: &[i64]) -> Result<Option<Waiting>> {
        let subqueues = self.subqueues(key)?;
        let mut statement = self.db.prepare_cached(
            "SELECT due, position, blocked, message, attempts FROM brimful_waiting
             WHERE grp = ?1 AND blocked = ?2 AND due = ?3 AND position = ?4",
        )?;
        for due in dues.iter().filter(|due| **due != 0).chain(&[0]) {
            for subqueue in &subqueues {
                let found = statement.query_row((self.group, subqueue, due, position), Waiting::of).optional()?;
                if found.is_some() {
                    return Ok(found);
                }
            }
        }
        Ok(None)
    }

    fn in_indexes(&self, message: i64) -> Result<Option<Place>> {
        type Read = fn(&Row<'_>) -> Result<Place>;
        let places: [(&str, Read); 3] = [
            ("SELECT 1 FROM brimful_finished WHERE grp = ?1 AND message = ?2", |_| Ok(Place::Finished)),
            ("SELECT 1 FROM brimful_dead WHERE grp = ?1 AND message = ?2", |_| Ok(Place::Dead)),
            (
                "SELECT due, position, blocked, message, attempts FROM brimful_waiting INDEXED BY brimful_waiting_moved
                 WHERE grp = ?1 AND message = ?2 AND (position <> message OR (attempts > 0 AND due <> 0))",
                |row| Waiting::of(row).map(Place::Waiting),
            ),
        ];
        for (sql, read) in places {
            let found = self.db.prepare_cached(sql)?.query_row((self.group, message), read).optional()?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// This reads all of the group's leases, since an index would slow every receive and verdict.
    fn redriven_lease(&mut self, message: i64) -> Result<Option<Lease>> {
        let sql = "SELECT position, message, attempts, claim, ends_at FROM brimful_loans WHERE grp = ?1 AND position <> message";
        let redriven = match self.redriven.take() {
            Some(redriven) => redriven,
            None => (self.db.prepare_cached(sql)?)
                .query_map([self.group], |row| Lease::of(row).map(|lease| (lease.message, lease)))?
                .collect::<Result<_>>()?,
        };
        Ok(self.redriven.insert(redriven).get(&message).copied())
    }

    fn search(&mut self, message: i64) -> Result<Option<Place>> {
        let searched = match self.searched.take() {
            Some(searched) => searched,
            None => (self.db)
                .prepare_cached("SELECT position, due FROM brimful_waiting WHERE grp = ?1 AND blocked = 0 AND due > 0")?
                .query_map([self.group], |row| row.try_into())?
                .take(SEARCHED_DUE_TIMES)
                .collect::<Result<_>>()?,
        };
        let Some(&due) = self.searched.insert(searched).get(&message) else { return Ok(None) };
        Ok(self.waiting_at(None, message, &[due])?.map(Place::Waiting))
    }
}
