//! The cursor of a listing or a purge. `sql/format_3/scan.sql` explains its parts.

use std::fmt;
use std::ops::RangeInclusive;

use brimful_broker::Result;
use brimful_broker::tracking::bad_cursor;
use tokio_postgres::Row;

use crate::rows::column;

/// One for each table that a listing reads.
const PARTS: RangeInclusive<i64> = 1..=4;
/// Far above any real number or position, and far enough below the largest `bigint` that the SQL cannot overflow.
const NUMBERS: RangeInclusive<i64> = 0..=i64::MAX / 2;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Place {
    /// `None` before the first call.
    pub bound: Option<i64>,
    pub part: i32,
    pub position: i64,
    pub number: i64,
}

impl Place {
    pub fn parse(cursor: Option<&str>) -> Result<Self> {
        let Some(cursor) = cursor else { return Ok(Self { bound: None, part: 1, position: 0, number: 0 }) };
        let field = |text: &str| text.parse::<i64>().ok().filter(|number| NUMBERS.contains(number));
        match cursor.splitn(4, '.').map(field).collect::<Option<Vec<_>>>().as_deref() {
            Some(&[bound, part, position, number]) if PARTS.contains(&part) => {
                Ok(Self { bound: Some(bound), part: part as i32, position, number })
            }
            _ => Err(bad_cursor()),
        }
    }

    pub fn read(row: &Row) -> Result<Self> {
        let (position, number) = (column(row, "after_position")?, column(row, "after_number")?);
        Ok(Self { bound: column(row, "bound")?, part: column(row, "part")?, position, number })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}.{}", self.bound.unwrap_or_default(), self.part, self.position, self.number)
    }
}
