//! Depths, dead letters and groups.

use std::sync::Weak;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use redis::{FromRedisValue, Value};

use super::errors::garbled;
use super::line::Request;
use super::scripts::{self, Call, Place};
use super::settle::Reason;
use super::source::bulk;
use super::url::Kind;
use super::{Redis, entry, parse};
use crate::broker::contract::{Address, Content, Inspector};
use crate::broker::polling::until;
use crate::{DeadLetter, DeadLetterPage, Error, Result, Selection, Stats};

const IDLE_POLL: Duration = Duration::from_millis(10);
const IDS_PER_CALL: usize = 1000;

impl Redis {
    async fn run<T: FromRedisValue>(&self, place: &Place, call: &Call) -> Result<T> {
        parse(self.line(place.key()).send(place.key(), Request::Script(call)).await?)
    }

    /// `how` is `exact`, or `idle` if it only matters whether anything is unread.
    async fn depths(&self, place: &Place, how: &str) -> Result<Stats> {
        let (unread, due, delayed, in_flight, dead, age, lost, holder): (i64, u64, u64, u64, u64, i64, u64, String) =
            self.run(place, place.call(&scripts::STATS).arg(how)).await?;
        Ok(Stats {
            ready: u64::try_from(unread).ok().map(|unread| unread + due),
            delayed: Some(delayed),
            in_flight: Some(in_flight),
            dead: Some(dead),
            oldest_age: u64::try_from(age).ok().map(Duration::from_millis),
            trim_held_by: Some(holder).filter(|holder| !holder.is_empty()),
            lost_to_trimming: (place.kind == Kind::Stream).then_some(lost),
        })
    }

    async fn is_idle(&self, place: &Place) -> Result<bool> {
        let stats = self.depths(place, "idle").await?;
        if !place.address.broadcast {
            return Ok([stats.ready, stats.delayed, stats.in_flight] == [Some(0); 3]);
        }
        let readers: Vec<_> = self.broadcasts.lock().iter().filter_map(Weak::upgrade).collect();
        for reader in readers.iter().filter(|reader| reader.place.key() == place.key()) {
            if !reader.is_idle(&self.line(place.key())).await? {
                return Ok(false);
            }
        }
        Ok(stats.delayed == Some(0))
    }

    async fn remove_dead(&self, address: &Address, which: Selection, action: &str) -> Result<u64> {
        let (place, mut count) = (self.place(address), 0);
        let call = |how: &str| {
            let mut call = place.call(&scripts::DEAD);
            call.arg(action).arg(how);
            call
        };
        if let Selection::Ids(ids) = which {
            for members in ids.iter().filter_map(|id| place.member(id)).collect::<Vec<_>>().chunks(IDS_PER_CALL) {
                count += self.run::<u64>(&place, call("only").arg(members)).await?;
            }
            return Ok(count);
        }
        // Those that die again meanwhile are left, or this might never end.
        let last: String = self.run(&place, place.call(&scripts::DEAD).arg("last")).await?;
        while let more @ 1.. = self.run::<u64>(&place, call("up-to").arg(&last)).await? {
            count += more;
        }
        Ok(count)
    }
}

fn dead_letter(place: &Place, member: &str, note: &str, record: Value) -> Option<DeadLetter> {
    let (died_at, reason) = note.split_once(' ')?;
    let Reason::<String> { reason, attempts, r#type } = serde_json::from_str(reason).ok()?;
    let content = Content { message_type: r#type.map(Into::into), ..entry::read_record(place.kind, bulk(record)).0 };
    let died_at = SystemTime::UNIX_EPOCH + Duration::from_millis(died_at.parse().ok()?);
    Some(content.into_dead_letter(format!("{}{member}", place.id_prefix), reason, attempts, died_at))
}

#[async_trait]
impl Inspector for Redis {
    async fn queues(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn stats(&self, address: &Address) -> Result<Stats> {
        if address.broadcast { Ok(Stats::default()) } else { self.depths(&self.place(address), "exact").await }
    }

    async fn wait_idle(&self, address: &Address) -> Result<()> {
        let place = self.place(address);
        until(IDLE_POLL, || self.is_idle(&place)).await
    }

    async fn dead_letters(&self, address: &Address, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        let after = after.map_or(Ok(0), str::parse::<u64>);
        let after = after.map_err(|_| Error::settings("`after` must be the `next` of an earlier page"))?;
        let place = self.place(address);
        let (found, has_more): (Vec<Value>, bool) =
            self.run(&place, place.call(&scripts::DEAD).arg("page").arg(after).arg(limit)).await?;
        let mut page = DeadLetterPage::default();
        for one in found {
            let (number, member, note, record): (String, String, String, Value) = parse(one)?;
            page.messages
                .push(dead_letter(&place, &member, &note, record).ok_or_else(|| garbled("a page of dead letters"))?);
            page.next = has_more.then_some(number);
        }
        Ok(page)
    }

    async fn redrive(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, which, "redrive").await
    }

    async fn delete_dead_letters(&self, address: &Address, which: Selection) -> Result<u64> {
        self.remove_dead(address, which, "delete").await
    }

    async fn groups(&self, address: &Address) -> Result<Vec<String>> {
        let place = self.place(address);
        let mut names: Vec<String> = self.run(&place, place.call(&scripts::GROUP).arg("list")).await?;
        names.sort();
        Ok(names)
    }

    async fn remove_group(&self, address: &Address) -> Result<bool> {
        let place = self.place(address);
        self.run(&place, place.call(&scripts::GROUP).arg("remove")).await
    }
}
