//! What the conformance suite cannot see of scheduling: statements, stored rows, and several servers at once.

use std::sync::Arc;
use std::time::Duration;

use brimful::broker::{HeldBy, KeyTurns, Membership, Outcome, ReceiveRequest, Source, Verdict};
use brimful::{Message, Priority};
use brimful_testbed::Postgres;
use futures_util::future::{join, join_all};
use parking_lot::Mutex;

use crate::support::{eventually, in_time, publish, queue, receive, settle, source, with_window};

const LONG: Duration = Duration::from_secs(600);

fn keyed(key: &str, count: usize) -> impl Iterator<Item = Message> {
    (0..count).map(move |n| Message::new(n.to_string()).with_key(key))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_may_take_nothing_leaves_only_the_shared_poll() {
    /// They last long enough to include full scans.
    const POLLS: usize = 30;
    let server = Postgres::start_with(&["log_statement=all"]);
    let url = format!("{}?poll_ms=100", server.create_database().url());
    let (queue, source) = (queue(&url).await, source(&url, with_window(1)).await);
    let hold = Verdict::HoldKey { after: LONG, by: HeldBy::Breaker };
    let set_aside = Verdict::SetAside { label: "down".into(), by: HeldBy::Breaker };
    for (key, count, verdict) in [("held", 5, hold), ("aside", 1, set_aside)] {
        publish(&queue, keyed(key, count)).await;
        settle(&source, &receive(&source, 10).await, verdict).await;
    }
    publish(&queue, keyed("full", 5)).await;
    let in_flight = receive(&source, 10).await;

    let watching = async {
        let count = |from: usize, statement: &str| server.log()[from..].matches(statement).count();
        let mut receives = 0;
        // The first polls may overlap the start of listening, and the first check of each key's state.
        for _ in 0..2 {
            let start = server.log().len();
            eventually("polls", async || count(start, "AS idle (queue") >= POLLS).await;
            receives = count(start, "FROM brimful.receive(");
        }
        // Each key's state is checked again every 10 seconds, which a slow machine may reach.
        assert!(receives <= 2, "{receives} receives");
        settle(&source, &in_flight, Verdict::Ack).await;
    };
    assert_eq!(join(receive(&source, 10), watching).await.0[0].content.body, "1");
}

#[tokio::test]
async fn the_shared_poll_finds_subqueues_that_no_notification_announced() {
    let database = Postgres::database();
    database.run(&format!("ALTER DATABASE {} SET brimful.notify = off", database.name()));
    let url = format!("{}?poll_ms=100", database.url());
    let (queue, first, second) =
        (queue(&url).await, source(&url, with_window(1)).await, source(&url, with_window(1)).await);
    let is_idle = async || assert!(second.receive(ReceiveRequest::new(1, Duration::ZERO)).await.unwrap().is_empty());
    publish(&queue, keyed("k", 2)).await;
    let in_flight = receive(&first, 10).await;
    is_idle().await;
    settle(&first, &in_flight, Verdict::Ack).await;
    assert_eq!(receive(&second, 10).await[0].content.body, "1");
    is_idle().await;
    publish(&queue, [Message::new("low").with_priority(Priority::Low)]).await;
    assert_eq!(receive(&second, 10).await[0].content.body, "low");
}

#[tokio::test]
async fn idle_keys_leave_nothing_behind() {
    const KEYS: usize = 3000;
    let database = Postgres::database();
    let url = format!("{}?poll_ms=100", database.url());
    let source = source(&url, with_window(1)).await;
    publish(&queue(&url).await, (0..KEYS).map(|key| Message::new("").with_key(key.to_string()))).await;
    let mut received = Vec::new();
    while received.len() < KEYS {
        received.extend(receive(&source, 1000).await);
    }
    let rows = "SELECT (SELECT count(*) FROM brimful.key_states), (SELECT count(*) FROM brimful.subqueues),
                       (SELECT count(*) FROM brimful.rotations)";
    assert_eq!(database.run(rows), format!("{KEYS}|0|0"));
    for chunk in received.chunks(1000) {
        settle(&source, chunk, Verdict::Ack).await;
    }
    tokio::select! {
        received = receive(&source, 1) => panic!("{received:?}"),
        () = eventually("the rows to go", async || database.run(rows) == "0|0|0") => {}
    }
}

#[tokio::test]
async fn turns_cover_a_backlog_again_after_order_has_come_and_gone() {
    let url = Postgres::database().url();
    let in_turns = |ordered| {
        move |membership: &mut Membership| {
            (membership.ordered, membership.key_turns) = (ordered, Some(KeyTurns::default()));
        }
    };
    publish(&queue(&url).await, keyed("k", 6)).await;
    for (ordered, max, expected) in [(false, 1, &["0"][..]), (true, 9, &["1"]), (false, 9, &["2", "3", "4", "5"])] {
        let source = source(&url, in_turns(ordered)).await;
        let received = receive(&source, max).await;
        assert_eq!(received.iter().map(|delivery| &delivery.content.body).collect::<Vec<_>>(), expected);
        settle(&source, &received, Verdict::Ack).await;
        source.close().await;
    }
}

#[tokio::test]
async fn an_ordered_member_counts_for_as_long_as_it_lives_though_it_makes_no_call() {
    let database = Postgres::database();
    let short_lease = |membership: &mut Membership| (membership.ordered, membership.lease) = (true, Duration::ZERO);
    let _ordered = source(&database.url(), short_lease).await;
    let first_term = database.run("SELECT ordered_until FROM brimful.groups");
    eventually("its first term to end", async || database.run(&format!("SELECT now() > '{first_term}'")) == "t").await;
    publish(&queue(&database.url()).await, keyed("k", 2)).await;
    assert_eq!(receive(&source(&database.url(), |_| ()).await, 10).await.len(), 1);
}

const RACED_KEYS: usize = 20;
const RACED_PER_KEY: usize = 40;

/// Gives random verdicts until every message is acknowledged. `finished` gets each key's numbers, in order.
async fn give_random_verdicts(source: Arc<dyn Source>, finished: &Mutex<Vec<Vec<usize>>>, seed: u64) {
    let (mut random, moment) = (fastrand::Rng::with_seed(seed), Duration::from_millis(2));
    while finished.lock().iter().any(|numbers| numbers.len() < RACED_PER_KEY) {
        let mut request = ReceiveRequest::new(random.usize(1..30), Duration::from_millis(50));
        (request.quotas, request.set_aside_first) = (vec![("a".into(), random.usize(..3))], random.bool());
        let received = source.receive(request).await.unwrap();
        let (mut failed_keys, mut verdicts) = (Vec::new(), Vec::new());
        for delivery in &received {
            let key: usize = delivery.content.key.as_ref().unwrap().parse().unwrap();
            verdicts.push(match random.u8(..12) {
                _ if failed_keys.contains(&key) => Verdict::Release,
                0 => Verdict::retry(moment),
                1 => Verdict::HoldKey { after: moment, by: HeldBy::Limit },
                n @ 2..4 => Verdict::SetAside { label: if n == 2 { "a" } else { "b" }.into(), by: HeldBy::Limit },
                _ => Verdict::Ack,
            });
            match verdicts.last() {
                Some(Verdict::Ack) => {
                    finished.lock()[key].push(str::from_utf8(&delivery.content.body).unwrap().parse().unwrap());
                }
                _ => failed_keys.push(key),
            }
        }
        let mut outcomes = source.extend(&received.iter().collect::<Vec<_>>()).await;
        outcomes.extend(source.settle(&received.iter().zip(&verdicts).collect::<Vec<_>>()).await);
        assert!(outcomes.iter().all(|outcome| *outcome == Outcome::Applied), "{outcomes:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn servers_with_different_settings_finish_each_message_once_without_a_deadlock() {
    let server = Postgres::start();
    for ordered in [false, true] {
        let url = server.create_database().url();
        let join_group = |(window, per_key): (Option<usize>, usize)| {
            source(&url, move |membership| {
                (membership.ordered, membership.per_key) = (ordered, per_key);
                window.inspect(|window| with_window(*window)(membership));
            })
        };
        let sources = join_all([(Some(3), 1), (Some(3), 4), (None, 4), (None, 1)].map(join_group)).await;
        let (queue, finished) = (queue(&url).await, Mutex::new(vec![Vec::new(); RACED_KEYS]));
        let publishing = async {
            for n in 0..RACED_PER_KEY {
                let message = |key: usize| {
                    Message::new(n.to_string()).with_key(key.to_string()).with_priority(Priority::ALL[n * key % 3])
                };
                publish(&queue, (0..RACED_KEYS).map(message)).await;
            }
        };
        let consuming =
            sources.into_iter().zip(0..).map(|(source, seed)| give_random_verdicts(source, &finished, seed));
        in_time("every message", join(publishing, join_all(consuming))).await;
        in_time("an idle queue", queue.wait_idle()).await.unwrap();
        for mut numbers in finished.into_inner() {
            if !ordered {
                numbers.sort_unstable();
            }
            assert_eq!(numbers, Vec::from_iter(0..RACED_PER_KEY));
        }
    }
    assert!(!server.log().contains("deadlock"), "{}", server.log());
}
