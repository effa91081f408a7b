//! Applies a batch of marks with one statement. `sql/format_3/leases.sql` has the function.

use std::collections::HashMap;

use brimful_broker::tracking::Mark;
use brimful_broker::{Delivery, Error, Outcome, Result};
use tokio_postgres::types::Type;

use super::{PostgresSource, receipt};
use crate::connection::Parameters;
use crate::rows::array;

/// What the marks of each lease add up to.
#[derive(Default)]
struct Leases<'a> {
    places: HashMap<(i64, i64), usize>,
    positions: Vec<i64>,
    lease_ids: Vec<i64>,
    prefetched: Vec<Option<bool>>,
    progress: Vec<Option<&'a [u8]>>,
    gives_up_unique_key: Vec<bool>,
}

impl<'a> Leases<'a> {
    /// Gives the lease's place in the lists.
    fn add(&mut self, delivery: &Delivery, mark: &'a Mark) -> usize {
        let (position, lease_id) = receipt(delivery);
        let place = *self.places.entry((position, lease_id)).or_insert(self.positions.len());
        if place == self.positions.len() {
            self.positions.push(position);
            self.lease_ids.push(lease_id);
            self.prefetched.push(None);
            self.progress.push(None);
            self.gives_up_unique_key.push(false);
        }
        match mark {
            Mark::Prefetched => self.prefetched[place] = Some(true),
            Mark::Started => {
                self.prefetched[place] = Some(false);
                self.gives_up_unique_key[place] = delivery.content.unique_key().is_some();
            }
            Mark::Progress(progress) => self.progress[place] = Some(progress),
        }
        place
    }
}

impl PostgresSource {
    pub(super) async fn try_mark(&self, marks: &[(&Delivery, &Mark)]) -> Result<Vec<Outcome>> {
        let mut leases = Leases::default();
        let places: Vec<_> = marks.iter().map(|(delivery, mark)| leases.add(delivery, mark)).collect();
        let parameters: &Parameters<'_> = &[
            (&&*self.consumer.address.queue, Type::TEXT),
            (&leases.positions, Type::INT8_ARRAY),
            (&leases.lease_ids, Type::INT8_ARRAY),
            (&leases.prefetched, Type::BOOL_ARRAY),
            (&leases.progress, Type::BYTEA_ARRAY),
            (&leases.gives_up_unique_key, Type::BOOL_ARRAY),
        ];
        let row = self.broker.database.row("SELECT * FROM brimful.mark($1, $2, $3, $4, $5, $6)", parameters).await?;
        let among = |name: &str| {
            let mut flags = vec![false; leases.positions.len()];
            array::<i64>(&row, name)?.into_iter().for_each(|index| flags[index as usize - 1] = true);
            Ok::<_, Error>(flags)
        };
        let (applied, refused) = (among("applied")?, among("refused")?);
        let outcome = |((delivery, mark), place): (&(&Delivery, &Mark), usize)| match mark {
            Mark::Started if refused[place] => Outcome::Failed(Error::unavailable(format!(
                "message {} has absorbed a publish whose transaction is still open; it starts once that has ended",
                delivery.id
            ))),
            _ if applied[place] => Outcome::Applied,
            _ => Outcome::Lost,
        };
        Ok(marks.iter().zip(places).map(outcome).collect())
    }
}
