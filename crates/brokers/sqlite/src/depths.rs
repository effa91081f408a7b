//! Counting what a group holds.

use brimful_broker::{Address, Stats};
use rusqlite::{Connection, Result};

use crate::transaction::{duration, now};
use crate::{groups, key_limits, labels, members};

pub(crate) fn stats(db: &Connection, address: &Address) -> Result<Stats> {
    let (group, now) = (groups::find_or_first(db, address)?, now());
    // A deferred message has spent no attempt, so only its own row in `brimful_messages` tells it from one that was
    // published with a delay. Deferrals are short, so `d` looks only at those that are due soonest.
    let mut statement = db.prepare_cached(
        "WITH w AS (SELECT count(*) AS total, count(*) FILTER (WHERE due > ?2) AS delayed,
                           min(message) FILTER (WHERE due <= ?2 OR attempts > 0) AS oldest
                    FROM brimful_waiting WHERE grp = ?1),
              l AS (SELECT count(*) AS total, count(*) FILTER (WHERE ends_at > ?2) AS live, min(message) AS oldest
                    FROM brimful_loans WHERE grp = ?1),
              d AS (SELECT min(number) AS oldest FROM brimful_messages WHERE due <= ?2 AND number IN (
                        SELECT message FROM brimful_waiting WHERE grp = ?1 AND due > ?2 ORDER BY due LIMIT 1000))
         SELECT w.total - w.delayed + l.total - l.live, w.delayed, l.live,
                (SELECT count(*) FROM brimful_dead WHERE grp = ?1),
                (SELECT min(published_at) FROM brimful_messages
                 WHERE number IN (w.oldest, l.oldest, CASE WHEN w.delayed > 0 THEN (SELECT oldest FROM d) END))
         FROM w, l",
    )?;
    let mut stats = statement.query_row((group, now), |row| {
        let count = |column: usize| row.get(column).map(|count: i64| Some(count.cast_unsigned()));
        let mut stats = Stats::default();
        (stats.ready, stats.delayed, stats.in_flight, stats.dead) = (count(0)?, count(1)?, count(2)?, count(3)?);
        stats.oldest_age = row.get::<_, Option<i64>>(4)?.map(|published_at| duration(now - published_at));
        Ok(stats)
    })?;
    stats.blocked = Some(0);
    let Some(group) = group else { return Ok(stats) };
    let settings = members::settings(db, group, now)?;
    if settings.ordered {
        let blocked = "SELECT count(*) FROM brimful_waiting WHERE grp = ?1 AND blocked = 1 AND due <= ?2";
        let blocked: i64 = db.prepare_cached(blocked)?.query_row((group, now), |row| row.get(0))?;
        stats.blocked = Some(blocked.cast_unsigned());
    }
    stats.held = [key_limits::held(db, group, &settings, now)?, labels::held(db, group)?].concat();
    stats.disagree_on_order = settings.disagree_on_order();
    Ok(stats)
}

pub(crate) fn is_idle(db: &Connection, address: &Address) -> Result<bool> {
    let unfinished =
        "SELECT 1 FROM brimful_waiting WHERE grp = ?1 UNION ALL SELECT 1 FROM brimful_loans WHERE grp = ?1";
    Ok(!db.prepare_cached(unfinished)?.exists([groups::find_or_first(db, address)?])?)
}
