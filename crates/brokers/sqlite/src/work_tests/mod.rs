//! The work of a call must not grow with the backlog or the number of keys. It is counted in steps of SQLite's virtual
//! machine, which unlike time are the same on every run.

mod leftovers;
mod tracking;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use brimful_broker::{
    Address, Content, Delivery, HeldBy, KeyTurns, Membership, Outgoing, Priority, ReceiveRequest, Verdict,
};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::file::DatabaseFile;
use crate::leases::{self, Settlement};
use crate::members::{self, Consumer};
use crate::receive::{self, Received, SORTED_PER_RECEIVE};
use crate::transaction::{Transaction, millis, now};
use crate::{depths, groups};

const HOUR: Duration = Duration::from_secs(3600);
const LABEL: &str = "down";

type Build = fn(usize) -> Outgoing;
type Configure = fn(&mut Membership);

fn message(key: Option<&str>, delay: Duration) -> Outgoing {
    Outgoing::new(Content { key: key.map(Into::into), ..Content::default() }, delay)
}

fn keyed(key: impl ToString) -> Outgoing {
    message(Some(&key.to_string()), Duration::ZERO)
}

fn low(mut message: Outgoing) -> Outgoing {
    message.content.headers.push((Priority::HEADER.into(), Priority::Low.to_string()));
    message
}

fn fair(membership: &mut Membership) {
    membership.key_turns = Some(KeyTurns::default());
}

fn limited(membership: &mut Membership) {
    let turns = membership.key_turns.insert(KeyTurns::default());
    (turns.window, turns.spacing) = (Some(2), Duration::from_secs(60));
}

fn set_aside() -> Verdict {
    Verdict::SetAside { label: LABEL.into(), by: HeldBy::Breaker }
}

fn hold_key() -> Verdict {
    Verdict::HoldKey { after: HOUR, by: HeldBy::Breaker }
}

/// One consumer of one queue, with a clock that moves only when a test moves it.
struct Queue {
    db: Connection,
    consumer: Consumer,
    now: i64,
    _folder: TempDir,
}

impl Queue {
    fn new(configure: Configure) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = DatabaseFile::new(&format!("{}/queue.db", folder.path().display())).unwrap();
        let (db, ids) = file.open(|| true).unwrap();
        db.execute_batch("PRAGMA synchronous = OFF").unwrap();
        let mut membership = Membership::new("member", HOUR);
        configure(&mut membership);
        let mut address = Address::new("queue");
        address.keep_finished = HOUR;
        let queue = Self { db, consumer: Consumer::new(address, membership, ids), now: now(), _folder: folder };
        queue.write(|transaction| members::join(transaction, &queue.consumer));
        queue
    }

    fn write<T>(&self, work: impl FnOnce(&mut Transaction<'_>) -> rusqlite::Result<T>) -> T {
        let mut transaction = Transaction::begin(&self.db).unwrap();
        transaction.now = self.now;
        let result = work(&mut transaction).unwrap();
        transaction.commit().unwrap();
        result
    }

    fn publish(&self, messages: impl IntoIterator<Item = Outgoing>) {
        self.write(|transaction| groups::publish(transaction, &self.consumer.address.queue, &Vec::from_iter(messages)));
    }

    /// Takes nothing from under [`LABEL`].
    fn receive(&self, max: usize) -> Received {
        let mut request = ReceiveRequest::new(max, Duration::ZERO);
        request.quotas.push((LABEL.into(), 0));
        self.write(|transaction| receive::receive(transaction, &self.consumer, &request))
    }

    fn settle(&self, deliveries: &[Delivery], verdicts: &[Verdict]) {
        let pairs = deliveries.iter().zip(verdicts.iter().cycle());
        let all: Vec<_> = pairs.map(|(delivery, verdict)| Settlement::new(&self.consumer, delivery, verdict)).collect();
        self.write(|transaction| leases::settle(transaction, &self.consumer, &all));
    }

    /// Gives this verdict to everything that can be received.
    fn settle_all(&self, verdict: Verdict) {
        loop {
            let Received { polled, .. } = self.receive(1000);
            if !polled.again_in.is_zero() {
                return;
            }
            self.settle(&polled.deliveries, std::slice::from_ref(&verdict));
        }
    }

    fn count_steps<T>(&mut self, work: impl FnOnce(&Self) -> T) -> (u64, T) {
        let steps = Arc::new(AtomicU64::new(0));
        let counter = steps.clone();
        let count = move || {
            counter.fetch_add(1, Ordering::Relaxed);
            false
        };
        self.db.progress_handler(1, Some(count)).unwrap();
        let result = work(self);
        self.db.progress_handler(0, None::<fn() -> bool>).unwrap();
        (steps.load(Ordering::Relaxed), result)
    }

    /// Counts the steps of a publish, two receives, their verdicts, and an idle check.
    fn steps(&mut self, build: Build) -> u64 {
        self.now += 1000;
        while self.receive(0).is_sorting {}
        let (steps, _) = self.count_steps(|queue| {
            queue.publish([build(0), message(None, Duration::ZERO)]);
            let taken: Vec<_> = (0..2).flat_map(|_| queue.receive(10).polled.deliveries).collect();
            assert!(!taken.is_empty());
            queue.settle(&taken, &[Verdict::Ack, Verdict::Release, Verdict::retry(HOUR), set_aside(), hold_key()]);
            depths::is_idle(&queue.db, &queue.consumer.address).unwrap()
        });
        steps
    }
}

const CONSUMERS: [(&str, Configure); 6] = [
    ("plain", |_| ()),
    ("ordered", |it| it.ordered = true),
    ("key batches", |it| (it.ordered, it.per_key) = (true, 3)),
    ("fair", fair),
    ("limited", limited),
    ("ordered and fair", |it| (it.ordered, it.key_turns) = (true, Some(KeyTurns::default()))),
];

/// `prepare` acts on the backlog before the steps are counted.
fn assert_no_growth(backlogs: &[(&str, Build)], consumers: &[(&str, Configure)], prepare: fn(&Queue)) {
    for (backlog, build) in backlogs {
        for (consumer, configure) in consumers {
            let [small, large] = [100, 3000].map(|size| {
                let mut queue = Queue::new(*configure);
                queue.publish((0..size).map(build));
                prepare(&queue);
                queue.steps(*build)
            });
            assert!(small > 100 && large <= small + small / 10, "{backlog}, {consumer}: {small} grew to {large}");
        }
    }
}

#[test]
fn receiving_takes_no_more_work_behind_a_large_backlog() {
    let backlogs: [(&str, Build); 9] = [
        ("ready", |_| message(None, Duration::ZERO)),
        ("delayed", |_| message(None, HOUR)),
        ("due", |_| message(None, Duration::from_millis(1))),
        ("one key", |_| keyed("key")),
        ("one key, due", |_| message(Some("key"), Duration::from_millis(1))),
        ("many keys", keyed),
        ("low, delayed", |_| low(message(None, HOUR))),
        ("low, one key", |_| low(keyed("key"))),
        ("low, many keys", |n| low(keyed(n))),
    ];
    assert_no_growth(&backlogs, &CONSUMERS, |_| ());
}

#[test]
fn receiving_takes_no_more_work_beside_what_is_set_aside() {
    let backlogs: [(&str, Build); 3] =
        [("no key", |_| message(None, Duration::ZERO)), ("one key", |_| keyed("key")), ("many keys", keyed)];
    assert_no_growth(&backlogs, &CONSUMERS, |queue| queue.settle_all(set_aside()));
}

#[test]
fn receiving_takes_no_more_work_beside_held_keys() {
    let consumers: [(&str, Configure); 2] = [("fair", fair), ("limited", limited)];
    assert_no_growth(&[("many keys", keyed)], &consumers, |queue| queue.settle_all(hold_key()));
}

#[test]
fn a_new_key_does_not_wait_until_a_backlog_is_sorted() {
    for with_priority in [std::convert::identity, low] {
        let queue = Queue::new(fair);
        queue.publish((0..3 * SORTED_PER_RECEIVE).map(|_| keyed("bulk")).chain([keyed("new")]).map(with_priority));
        let Received { polled, is_sorting, .. } = queue.receive(2);
        let keys: Vec<_> = polled.deliveries.iter().map(|it| it.content.key.as_deref().unwrap()).collect();
        assert_eq!((keys, is_sorting), (vec!["bulk", "new"], true));
    }
}

#[test]
fn a_receive_that_may_take_nothing_writes_nothing_and_waits() {
    for (verdict, wait) in [(set_aside(), HOUR), (Verdict::HoldKey { after: HOUR / 2, by: HeldBy::Limit }, HOUR / 2)] {
        let queue = Queue::new(fair);
        queue.publish((0..100).map(|n| keyed(n % 10)));
        queue.settle_all(verdict);
        let changes = queue.db.total_changes();
        assert_eq!(queue.receive(10).polled.again_in.as_secs(), wait.as_secs());
        assert_eq!(queue.db.total_changes(), changes);
    }
}

#[test]
fn idle_keys_and_empty_labels_leave_nothing_behind() {
    let mut queue = Queue::new(limited);
    queue.publish((0..100).map(keyed));
    let taken = queue.receive(100).polled.deliveries;
    queue.settle(&taken, &[Verdict::Ack, hold_key(), Verdict::SetAside { label: "other".into(), by: HeldBy::Limit }]);
    let rows = |queue: &Queue| {
        let count = |table| queue.db.query_row(&format!("SELECT count(*) FROM brimful_{table}"), [], |row| row.get(0));
        ["waiting", "key_subqueues", "key_waits", "labels"].map(|table| count(table).unwrap_or(-1))
    };
    assert_eq!(rows(&queue), [66, 66, 100, 1]);
    for _ in 0..2 {
        queue.now += 2 * millis(HOUR);
        queue.settle_all(Verdict::Ack);
    }
    assert_eq!(rows(&queue), [0; 4]);
}
