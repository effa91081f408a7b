//! Finding a message and acting on it take no more work behind a large backlog.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use brimful_broker::MessageState::{Blocked, Cancelled, Dead, Delayed, Done, Held, Ready, Running};
use brimful_broker::tracking::{Acted, Purged, Scanned, Scope, UNIQUE_HEADER};
use brimful_broker::{MessageInfo, MessageState, Outgoing, Verdict};
use parking_lot::Mutex;
use rusqlite::hooks::{AuthContext, Authorization};

use super::{Build, Configure, HOUR, Queue, fair, keyed, low, message, set_aside};
use crate::dead_letters::{self, Removal};
use crate::tracking::purge::{self, PER_PIECE, Progress};
use crate::tracking::tidy::{self, EXPIRED_PER_CALL, SweptTo};
use crate::tracking::{Cursor, act, describe, scan, unique};
use crate::transaction::{last_number, millis};

pub(super) const CONSUMERS: [(&str, Configure); 3] =
    [("plain", |_| ()), ("ordered", |it| it.ordered = true), ("fair", fair)];

pub(super) fn done() -> Verdict {
    Verdict::Done(Default::default())
}

pub(super) fn dead() -> Verdict {
    Verdict::Dead { reason: "refused".into(), attempts: 1 }
}

pub(super) fn with_unique_key(mut message: Outgoing, key: impl ToString) -> Outgoing {
    message.content.headers.push((UNIQUE_HEADER.into(), key.to_string()));
    message
}

fn keyless(_: usize) -> Outgoing {
    message(None, Duration::ZERO)
}

impl Queue {
    pub(super) fn look(&self, message: i64) -> Option<MessageInfo> {
        describe::message(&self.db, &self.consumer.address, &self.consumer.ids, message, self.now).unwrap()
    }

    fn scan(&self, scope: Scope<'_>, limit: usize, after: Option<&str>) -> Scanned {
        let after = after.map(|text| Cursor::parse(text).unwrap());
        scan::scan(&self.db, &self.consumer.address, &self.consumer.ids, scope, limit, after, self.now).unwrap()
    }

    pub(super) fn cancel(&self, message: i64) -> Acted {
        self.write(|transaction| act::cancel(transaction, &self.consumer.address, &self.consumer.ids, message))
    }

    fn run_now(&self, message: i64) -> Acted {
        self.write(|transaction| act::run_now(transaction, &self.consumer.address, &self.consumer.ids, message))
    }

    pub(super) fn purge(&self, after: Option<&str>) -> Purged {
        let after = after.map(|text| Progress::parse(text).unwrap());
        self.write(|transaction| purge::purge(transaction, &self.consumer.address, after))
    }

    /// Tells of each message whether it was absorbed.
    pub(super) fn publish_unique(&self, messages: &[Outgoing]) -> Vec<bool> {
        let (queue, ids) = (&self.consumer.address.queue, &self.consumer.ids);
        let published = self.write(|transaction| unique::publish(transaction, queue, ids, messages));
        published.iter().map(|it| it.is_duplicate).collect()
    }

    /// Tells whether more is left.
    pub(super) fn remove_expired(&self, swept_to: &mut SweptTo) -> bool {
        let found = tidy::find(&self.db, &self.consumer.address, *swept_to, self.now).unwrap();
        self.write(|transaction| tidy::remove(transaction, &self.consumer.address, &found));
        *swept_to = found.swept_to;
        found.has_more
    }

    pub(super) fn remove_dead(&self, removal: Removal) {
        let numbers = Vec::from_iter(1..=last_number(&self.db).unwrap().cast_unsigned());
        self.write(|transaction| dead_letters::remove(transaction, &self.consumer.address, &numbers, removal));
    }
}

type Prepare = fn(&Queue);

/// Each way to bring a backlog into a state.
const STATES: [(&str, MessageState, Prepare); 7] = [
    ("sorted", Ready, |queue| while queue.receive(0).is_sorting {}),
    ("set aside", Held, |queue| queue.settle_all(set_aside())),
    ("retried", Delayed, |queue| queue.settle_all(Verdict::retry(HOUR))),
    ("deferred", Delayed, |queue| queue.settle_all(Verdict::defer(HOUR))),
    ("done", Done, |queue| queue.settle_all(done())),
    ("dead", Dead, |queue| queue.settle_all(dead())),
    ("redriven", Ready, |queue| {
        queue.settle_all(dead());
        queue.remove_dead(Removal::Redrive);
    }),
];

/// A single step for each message of the larger backlog is more than the margin of any call.
const SIZES: [usize; 2] = [60, 1200];

#[track_caller]
fn assert_alike(what: &str, [small, large]: [u64; 2]) {
    assert!(small > 20 && large <= small + small / 10, "{what}: {small} grew to {large}");
}

/// Counts the steps of each call on the backlog's last message, which is in `state`.
fn steps_of_calls(queue: &mut Queue, size: usize, state: MessageState) -> [u64; 5] {
    let last = size as i64;
    let found = queue.look(last).unwrap();
    assert_eq!(found.state, state);
    let by_key = |queue: &Queue| {
        let listed = queue.scan(Scope { state: None, key: Some(found.key.as_deref().unwrap_or("none")) }, 10, None);
        assert!(found.key.is_none() || !listed.messages.is_empty());
    };
    let again = with_unique_key(keyless(0), size - 1);
    [
        queue.count_steps(|queue| queue.look(last)).0,
        queue.count_steps(by_key).0,
        queue.count_steps(|queue| queue.publish_unique(&[again])).0,
        queue.count_steps(|queue| assert_ne!(queue.run_now(last), Acted::NotFound)).0,
        queue.count_steps(|queue| assert_ne!(queue.cancel(last), Acted::NotFound)).0,
    ]
}

fn assert_calls_do_not_grow(what: &str, configure: Configure, build: Build, prepare: Prepare, state: MessageState) {
    let [small, large] = SIZES.map(|size| {
        let mut queue = Queue::new(configure);
        queue.publish_unique(&Vec::from_iter((0..size).map(|number| with_unique_key(build(number), number))));
        prepare(&queue);
        steps_of_calls(&mut queue, size, state)
    });
    for (index, call) in ["by id", "by key", "a unique publish", "run now", "cancel"].iter().enumerate() {
        assert_alike(&format!("{call}, {what}"), [small[index], large[index]]);
    }
}

#[test]
fn a_message_is_found_with_no_more_work_in_a_large_backlog_of_any_state() {
    let backlogs: [(&str, Build); 2] = [("no key", keyless), ("many keys", |number| low(keyed(number)))];
    for (consumer, configure) in CONSUMERS {
        for (backlog, build) in backlogs {
            for (history, state, prepare) in STATES {
                assert_calls_do_not_grow(
                    &format!("{consumer}, {backlog}, {history}"),
                    configure,
                    build,
                    prepare,
                    state,
                );
            }
        }
    }
}

#[test]
fn a_message_is_found_with_no_more_work_behind_its_key_or_among_delayed_ones() {
    let sort: Prepare = |queue| while queue.receive(0).is_sorting {};
    for (consumer, configure) in CONSUMERS {
        let state = if consumer == "ordered" { Blocked } else { Ready };
        assert_calls_do_not_grow(&format!("{consumer}, one key"), configure, |_| keyed("key"), sort, state);
        let delayed: Build = |number| message(None, HOUR + Duration::from_secs(number as u64));
        assert_calls_do_not_grow(&format!("{consumer}, delayed"), configure, delayed, sort, Delayed);
    }
}

#[test]
fn no_piece_of_a_listing_takes_more_work_in_a_large_backlog() {
    let backlogs: [(&str, Build); 2] = [("no key", keyless), ("many keys", keyed)];
    for (consumer, configure) in [CONSUMERS[0], CONSUMERS[2]] {
        for (backlog, build) in backlogs {
            for (history, state, prepare) in STATES {
                let steps = SIZES.map(|size| {
                    let mut queue = Queue::new(configure);
                    queue.publish((0..size).map(build));
                    prepare(&queue);
                    let (scope, mut after) = (Scope { state: Some(state), key: None }, None::<String>);
                    let (mut most, mut ids) = (0, Vec::new());
                    loop {
                        let (steps, piece) = queue.count_steps(|queue| queue.scan(scope, 20, after.as_deref()));
                        ids.extend(piece.messages.into_iter().map(|(_, message)| message.id));
                        (most, after) = (most.max(steps), piece.next);
                        if after.is_none() {
                            assert_eq!([ids.len(), BTreeSet::from_iter(&ids).len()], [size; 2]);
                            return most;
                        }
                    }
                });
                assert_alike(&format!("{consumer}, {backlog}, {history}"), steps);
            }
        }
    }
}

#[test]
fn a_listing_of_one_state_passes_over_a_backlog_in_another() {
    let queue = Queue::new(|it| it.ordered = true);
    queue.publish((0..100).map(keyless));
    queue.settle_all(done());
    queue.publish((0..100).map(|_| message(None, HOUR)).chain((0..100).map(|_| keyed("key"))));
    queue.publish((0..4).map(keyless));
    let leased = queue.receive(4).polled.deliveries;
    queue.settle(&leased[1..3], &[set_aside(), dead()]);
    queue.cancel(queue.consumer.ids.number(&leased[3].id).unwrap().cast_signed());
    for state in [Ready, Running, Held, Dead, Cancelled] {
        let Scanned { messages, next } = queue.scan(Scope { state: Some(state), key: None }, 10, None);
        assert_eq!((messages.iter().filter(|(_, it)| it.state == state).count(), next), (1, None), "{state}");
    }
}

#[test]
fn a_listing_has_each_message_once_though_consumers_move_them() {
    for (consumer, configure) in CONSUMERS {
        let queue = Queue::new(configure);
        queue.publish((0..90).map(|number| if number % 3 == 0 { keyless(0) } else { keyed(number % 7) }));
        let (mut ids, mut after) = (Vec::new(), None::<String>);
        loop {
            let piece = queue.scan(Scope::default(), 7, after.as_deref());
            ids.extend(piece.messages.into_iter().map(|(_, message)| message.id));
            after = piece.next;
            if after.is_none() {
                break;
            }
            let leased = queue.receive(6).polled.deliveries;
            queue.settle(&leased[leased.len().min(2)..], &[Verdict::Release, set_aside()]);
        }
        assert_eq!([ids.len(), BTreeSet::from_iter(&ids).len()], [90; 2], "{consumer}");
    }
}

#[test]
fn no_piece_of_a_purge_takes_more_work_in_a_large_backlog() {
    for (consumer, configure) in CONSUMERS {
        let steps = [2 * PER_PIECE, 5 * PER_PIECE].map(|size| {
            let mut queue = Queue::new(configure);
            queue.publish((0..size).map(|_| keyed("key")));
            while queue.receive(0).is_sorting {}
            let (mut most, mut deleted, mut after) = (0, 0, None::<String>);
            loop {
                let (steps, piece) = queue.count_steps(|queue| queue.purge(after.as_deref()));
                (most, deleted, after) = (most.max(steps), deleted + piece.count, piece.next);
                if after.is_none() {
                    assert_eq!(deleted, size as u64);
                    return most;
                }
                // A purge must end though a publisher outruns it.
                queue.publish((0..=PER_PIECE).map(keyless));
            }
        });
        assert_alike(consumer, steps);
    }
}

#[test]
fn a_purge_finds_a_message_that_has_moved_to_where_it_had_been() {
    let queue = Queue::new(|_| ());
    queue.publish((0..PER_PIECE + 2).map(keyless));
    let mut piece = queue.purge(None);
    queue.settle(&queue.receive(1).polled.deliveries, &[set_aside()]);
    let mut deleted = piece.count;
    while let Some(after) = piece.next {
        piece = queue.purge(Some(&after));
        deleted += piece.count;
    }
    assert_eq!(deleted, PER_PIECE as u64 + 2);
}

#[test]
fn removing_what_has_expired_takes_no_more_work_beside_many_finished_messages() {
    let steps = [1, 3].map(|pieces| {
        let mut queue = Queue::new(|_| ());
        queue.publish((0..=pieces * EXPIRED_PER_CALL).map(keyless));
        queue.settle_all(done());
        let remove = |queue: &mut Queue| queue.count_steps(|queue| queue.remove_expired(&mut SweptTo::default()));
        let (while_kept, has_more) = remove(&mut queue);
        assert!(!has_more);
        queue.now += millis(HOUR);
        let (once_expired, has_more) = remove(&mut queue);
        assert!(has_more);
        [while_kept, once_expired]
    });
    assert_alike("while they are kept", steps.map(|steps| steps[0]));
    assert_alike("once they have expired", steps.map(|steps| steps[1]));
}

#[test]
fn a_redriven_message_is_found_while_it_is_leased() {
    let queue = Queue::new(|_| ());
    queue.publish([keyless(0), keyed("key")]);
    queue.settle_all(dead());
    queue.remove_dead(Removal::Redrive);
    queue.receive(2);
    assert_eq!([1, 2].map(|message| queue.look(message).map(|it| it.state)), [Some(Running); 2]);
}

#[test]
fn a_message_that_the_first_release_deferred_is_found() {
    let queue = Queue::new(|_| ());
    queue.publish([keyless(0), keyed("key")]);
    queue.settle_all(Verdict::defer(HOUR));
    // That release writes no notes.
    queue.db.execute("DELETE FROM brimful_notes", []).unwrap();
    assert_eq!([1, 2].map(|message| queue.look(message).map(|it| it.state)), [Some(Delayed); 2]);
}

/// Preparing is slow, and counts no steps. SQLite asks the authorizer whenever it prepares a statement.
#[test]
fn no_statement_is_prepared_again_for_each_call() {
    let (mut queue, actions) = (Queue::new(|_| ()), Arc::new(Mutex::new(Vec::new())));
    let noted = actions.clone();
    let note = move |context: AuthContext<'_>| {
        noted.lock().push(format!("{:?}", context.action));
        Authorization::Allow
    };
    queue.db.authorizer(Some(note)).unwrap();
    let [first, second] = [0, 1].map(|round| {
        queue.publish((0..6).map(|number| if number < 3 { keyless(0) } else { keyed(round) }));
        queue.settle(&queue.receive(6).polled.deliveries, &[Verdict::Ack, done(), Verdict::retry(HOUR)]);
        (1..=6).for_each(|number| drop(queue.look(6 * round + number)));
        queue.scan(Scope { state: None, key: Some(&round.to_string()) }, 10, None);
        std::mem::take(&mut *actions.lock())
    });
    assert_eq!((first.is_empty(), second), (false, Vec::new()));
}
