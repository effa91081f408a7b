//! Tracking stores nothing for a queue that does not use it, and nothing outlives its message.

use std::time::Duration;

use brimful_broker::tracking::{Acted, Mark};
use brimful_broker::{Delivery, MessageState, Outcome, Start, Verdict};

use super::tracking::{CONSUMERS, dead, done, with_unique_key};
use super::{HOUR, Queue, keyed, limited, low, message, set_aside};
use crate::dead_letters::{self, Removal};
use crate::tracking::marks::{self, Marking};
use crate::tracking::tidy::{SWEPT_PER_CALL, SweptTo};
use crate::transaction::millis;
use crate::versions::QUEUES;
use crate::{groups, migrate};

const SIZE: usize = 30;

impl Queue {
    /// The tables and indexes that have rows, but for those that describe the file and its groups.
    fn in_use(&self) -> Vec<String> {
        let sql = "SELECT name FROM dbstat WHERE ncell > 0 AND name LIKE '%brimful%' GROUP BY name ORDER BY name";
        let mut statement = self.db.prepare(sql).unwrap();
        let names = statement.query_map([], |row| row.get::<_, String>(0)).unwrap().map(Result::unwrap);
        let lasting = ["meta", "format_versions", "groups", "members"];
        names.filter(|name| !lasting.iter().any(|table| name.contains(table))).collect()
    }

    fn mark(&self, deliveries: &[Delivery], mark: Mark) {
        let markings: Vec<_> = deliveries.iter().map(|delivery| Marking::new(delivery, &mark)).collect();
        let outcomes = self.write(|transaction| marks::mark(transaction, &self.consumer, &markings));
        assert_eq!(outcomes, vec![Outcome::Applied; deliveries.len()]);
    }

    fn remove_all_expired(&mut self) {
        self.now += millis(2 * HOUR);
        let mut swept_to = SweptTo::default();
        while self.remove_expired(&mut swept_to) {}
    }

    fn remove_group(&self, name: &str) {
        let mut address = self.consumer.address.clone();
        address.group = name.into();
        assert!(self.write(|transaction| groups::remove(transaction, &address)));
    }

    fn add_group(&self, name: &str) {
        let mut address = self.consumer.address.clone();
        address.group = name.into();
        self.write(|transaction| groups::ensure(transaction, &address, &Start::Earliest));
    }

    /// Leaves [`SIZE`] ready messages with unique keys and notes, some of which have a corrected body too.
    fn publish_with_everything(&self) {
        let build = |number| if number % 2 == 0 { keyed(number % 8) } else { low(message(None, Duration::ZERO)) };
        self.publish_unique(&Vec::from_iter((0..SIZE).map(|number| with_unique_key(build(number), number))));
        self.add_group("other");
        let leased = self.receive(5).polled.deliveries;
        self.settle(&leased, &[dead()]);
        for delivery in &leased {
            let (address, message) = (&self.consumer.address, self.consumer.ids.number(&delivery.id).unwrap());
            assert!(self.write(|it| dead_letters::redrive_with_body(it, address, message.cast_signed(), b"right")));
        }
        self.remove_group("other");
        let leased = self.receive(SIZE).polled.deliveries;
        self.mark(&leased, Mark::Prefetched);
        self.settle(&leased, &[Verdict::Retry { after: Duration::ZERO, reason: Some("failed".into()) }]);
        for table in ["brimful_notes", "brimful_bodies", "brimful_unique_keys"] {
            assert!(self.in_use().iter().any(|name| name == table), "{table}");
        }
    }

    fn cancel_all(&self) {
        (1..=SIZE as i64).for_each(|message| assert!(matches!(self.cancel(message), Acted::Applied(_))));
    }
}

#[test]
fn a_queue_that_uses_no_tracking_has_no_rows_for_it() {
    let mut queue = Queue::new(|_| ());
    let delays = [Duration::ZERO, Duration::from_millis(1), HOUR];
    queue.publish(delays.into_iter().flat_map(|delay| [message(None, delay), message(Some("key"), delay)]));
    queue.now += 1000;
    let leased = queue.receive(4).polled.deliveries;
    queue.settle(&leased[1..], &[Verdict::Ack, Verdict::Release]);
    assert_eq!(queue.in_use(), ["brimful_lanes", "brimful_loans", "brimful_messages", "brimful_waiting"]);
}

#[test]
fn nothing_outlives_its_message() {
    type End = fn(&mut Queue);
    let ends: [(&str, End); 9] = [
        ("acknowledged", |queue| queue.settle_all(Verdict::Ack)),
        ("purged", |queue| {
            queue.settle_all(set_aside());
            assert_eq!(queue.purge(None).count, SIZE as u64);
        }),
        ("purged after its lease", |queue| {
            queue.receive(SIZE);
            queue.now += millis(HOUR);
            assert_eq!(queue.purge(None).count, SIZE as u64);
        }),
        ("deleted as a dead letter", |queue| {
            queue.settle_all(dead());
            queue.remove_dead(Removal::Delete);
        }),
        ("done", |queue| {
            queue.settle_all(done());
            queue.remove_all_expired();
        }),
        ("cancelled and not kept", |queue| {
            queue.consumer.address.keep_finished = Duration::ZERO;
            queue.cancel_all();
        }),
        ("cancelled while leased", |queue| {
            let leased = queue.receive(SIZE).polled.deliveries;
            queue.cancel_all();
            queue.settle(&leased, &[Verdict::Release, dead(), Verdict::Ack, done()]);
            queue.remove_all_expired();
        }),
        ("cancelled, and its consumer crashed", |queue| {
            queue.receive(SIZE);
            queue.cancel_all();
            queue.remove_all_expired();
        }),
        ("its group removed", |queue| {
            let leased = queue.receive(4).polled.deliveries;
            queue.settle(&leased[1..], &[done(), dead()]);
            queue.cancel(queue.consumer.ids.number(&leased[0].id).unwrap().cast_signed());
            queue.remove_group("brimful");
        }),
    ];
    for (consumer, configure) in CONSUMERS {
        for (how, end) in ends {
            let mut queue = Queue::new(configure);
            queue.publish_with_everything();
            end(&mut queue);
            assert_eq!(queue.in_use(), [""; 0], "{consumer}, {how}");
        }
    }
}

#[test]
fn what_the_first_release_leaves_behind_is_swept_up() {
    let mut queue = Queue::new(|_| ());
    let build = |number| with_unique_key(message(None, Duration::ZERO), number);
    queue.publish_unique(&Vec::from_iter((0..3 * SWEPT_PER_CALL).map(build)));
    queue.settle_all(Verdict::Retry { after: HOUR, reason: Some("failed".into()) });
    // That release's acknowledgements delete only these. The messages that stay fill the first call.
    let acknowledged = "DELETE FROM brimful_waiting WHERE message > ?1; DELETE FROM brimful_messages WHERE number > ?1";
    queue.db.execute_batch(&acknowledged.replace("?1", &SWEPT_PER_CALL.to_string())).unwrap();
    let mut swept_to = SweptTo::default();
    assert_eq!([(); 4].map(|()| queue.remove_expired(&mut swept_to)), [false, true, true, false]);
    for table in ["notes", "unique_keys"] {
        let rows = queue.db.query_row(&format!("SELECT count(*) FROM brimful_{table}"), [], |row| row.get(0));
        assert_eq!(rows, Ok(SWEPT_PER_CALL as i64), "{table}");
    }
    queue.now += millis(2 * HOUR);
    queue.settle_all(Verdict::Ack);
    assert_eq!(queue.in_use(), [""; 0]);
}

#[test]
fn a_key_s_window_has_room_again_after_a_cancel_or_a_purge() {
    let mut queue = Queue::new(limited);
    queue.publish((0..4).map(|_| keyed("key")));
    let mut leased = Vec::new();
    for _ in 0..2 {
        leased.extend(queue.receive(10).polled.deliveries);
        queue.now += 120_000;
    }
    assert_eq!((leased.len(), queue.receive(10).polled.deliveries.len()), (2, 0));
    queue.cancel(1);
    queue.settle(&leased, &[set_aside(), Verdict::Release]);
    assert_eq!(queue.purge(None).count, 3);
    queue.publish((0..2).map(|_| keyed("key")));
    for _ in 0..2 {
        assert_eq!(queue.receive(10).polled.deliveries.len(), 1);
        queue.now += 120_000;
    }
}

#[test]
fn a_new_group_is_given_no_finished_message() {
    let mut queue = Queue::new(|_| ());
    queue.publish((0..4).map(keyed));
    let leased = queue.receive(3).polled.deliveries;
    queue.settle(&leased[..1], &[done()]);
    queue.cancel(2);
    queue.add_group("late");
    queue.consumer.address.group = "late".into();
    let ready = Some(MessageState::Ready);
    assert_eq!([1, 2, 3, 4].map(|message| queue.look(message).map(|it| it.state)), [None, None, ready, ready]);
}

#[test]
fn the_migration_lists_the_key_of_every_earlier_dead_letter() {
    const LETTERS: i64 = 25_000;
    let queue = Queue::new(|_| ());
    let in_format_2 = format!(
        "DROP TRIGGER brimful_dead_added;
         UPDATE brimful_format_versions SET version = 2;
         INSERT INTO brimful_messages
         WITH RECURSIVE n (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM n WHERE n < {LETTERS})
         SELECT n, 1, 0, 0, NULL, iif(n % 5 = 0, NULL, 'key'), NULL, x'' FROM n;
         INSERT INTO brimful_dead SELECT 1 + number % 2, number, NULL, 1, 0, '' FROM brimful_messages"
    );
    queue.db.execute_batch(&in_format_2).unwrap();
    migrate::run(&queue.db, "queue.db".as_ref(), QUEUES, str::to_owned, || true).unwrap();
    let count = |table| queue.db.query_row(&format!("SELECT count(*) FROM brimful_{table}"), [], |row| row.get(0));
    assert_eq!(["dead_keys", "round_ends"].map(count), [Ok(LETTERS / 5 * 4), Ok(2)]);
}
