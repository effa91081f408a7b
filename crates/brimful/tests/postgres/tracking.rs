//! What the conformance suite cannot see of tracking: stored rows, and several servers at once.

use std::sync::Arc;
use std::time::Duration;

use brimful::broker::tracking::{Acted, Mark};
use brimful::broker::{Address, Outcome, ReceiveRequest, Verdict};
use brimful::{ErrorKind, Message, MessageFilter, MessageState};
use brimful_testbed::{Database, Postgres};
use futures_util::future::{join, join_all};
use parking_lot::Mutex;

use crate::support::{
    eventually, in_time, list, look, publish, queue, receive, settle, source, subscribe, tracker, with_window,
};

const LONG: Duration = Duration::from_secs(600);
/// More than one call removes.
const BACKLOG: usize = 1500;

/// The rows that tracking keeps, leaving out each group's last range of positions.
fn rows_kept(database: &Database) -> String {
    database.run(
        "SELECT (SELECT count(*) FROM brimful.notes), (SELECT count(*) FROM brimful.cancellations),
                (SELECT count(*) FROM brimful.finished), (SELECT count(*) FROM brimful.unique_keys),
                (SELECT count(DISTINCT position_range) > 1 FROM brimful.id_ranges)",
    )
}

const NO_ROWS: &str = "0|0|0|0|f";

#[tokio::test]
async fn nothing_outlives_its_message_however_that_ends() {
    for ending in ["verdicts", "purge", "remove the group"] {
        let database = Postgres::database();
        let (queue, source) = (queue(&database.url()).await, source(&database.url(), |_| ()).await);
        let (tracker, address) = (tracker(&database.url()).await, Address::new("q"));
        publish(&queue, (0..BACKLOG).map(|n| Message::new("").with_unique_key(n.to_string()))).await;
        let mut leased = receive(&source, 1000).await;
        leased.extend(receive(&source, 1000).await);
        let marks: Vec<_> = leased.iter().map(|delivery| (delivery, &Mark::Prefetched)).collect();
        assert_eq!(source.mark(&marks).await, vec![Outcome::Applied; BACKLOG]);
        tracker.cancel(&address, &leased[0].id).await.unwrap();
        while tracker.remove_expired(&address).await.unwrap() {}
        assert_eq!(rows_kept(&database), format!("{BACKLOG}|1|1|{}|t", BACKLOG - 1));

        match ending {
            "verdicts" => {
                settle(&source, &leased[..500], Verdict::Ack).await;
                settle(&source, &leased[500..1000], Verdict::Done(Arc::default())).await;
                settle(&source, &leased[1000..], Verdict::Dead { reason: "no".into(), attempts: 1 }).await;
                // A call goes on from where the last one ended, so the first ones may find little.
                let is_tidy =
                    async || !tracker.remove_expired(&address).await.unwrap() && rows_kept(&database) == NO_ROWS;
                eventually("the rows to go", is_tidy).await;
            }
            "purge" => {
                settle(&source, &leased[1..], Verdict::Retry { after: LONG, reason: Some("no".into()) }).await;
                assert_eq!(queue.purge(&MessageFilter::default()).await, Ok(BACKLOG as u64 - 1));
                // The cancelled message is still leased.
                assert!(rows_kept(&database).starts_with("1|1|1|0|"));
                assert_eq!(database.run("SELECT count(DISTINCT position_range) <= 2 FROM brimful.id_ranges"), "t");
            }
            _ => {
                queue.remove_group().await.unwrap();
                assert_eq!(rows_kept(&database), NO_ROWS);
                assert_eq!(database.run("SELECT grp FROM brimful.id_ranges UNION SELECT grp FROM brimful.sweeps"), "");
            }
        }
    }
}

#[tokio::test]
async fn a_deleted_message_whose_lease_had_ended_leaves_its_key_s_window() {
    for is_purged in [false, true] {
        let database = Postgres::database();
        let (queue, source) = (queue(&database.url()).await, source(&database.url(), with_window(1)).await);
        publish(&queue, ["Stuck", "Next"].map(|name| Message::new(name).with_type(name).with_key("k"))).await;
        let stuck = receive(&source, 10).await.remove(0);
        // The key's turn is still at the lease's old end, so only the deletion can bring it forward.
        database.run("UPDATE brimful.messages SET due = now() WHERE claim IS NOT NULL");
        match is_purged {
            true => assert_eq!(queue.purge(&MessageFilter::default().message_type("Stuck")).await, Ok(1)),
            false => assert_eq!(queue.cancel(&stuck.id).await.unwrap().waits_for, None),
        }
        assert_eq!(receive(&source, 10).await[0].content.body, "Next");
    }
}

#[tokio::test]
async fn tidying_frees_the_key_of_a_cancelled_message_whose_consumer_crashed() {
    let database = Postgres::database();
    let (queue, tracker) = (queue(&database.url()).await, tracker(&database.url()).await);
    let source = source(&database.url(), |membership| membership.ordered = true).await;
    let ids = queue.publish_all(["a", "b"].map(|body| Message::new(body).with_key("k"))).await;
    let leased = receive(&source, 1).await.remove(0);
    tracker.cancel(queue.address(), &leased.id).await.unwrap();
    database.run("UPDATE brimful.messages SET due = now() WHERE claim IS NOT NULL");
    tracker.remove_expired(queue.address()).await.unwrap();
    assert_eq!(look(&queue, ids[1].as_ref().unwrap()).await.state, MessageState::Ready);
    assert_eq!(rows_kept(&database).strip_suffix(['t', 'f']), NO_ROWS.strip_suffix('f'));
}

#[tokio::test]
async fn a_forged_cursor_is_refused() {
    let queue = queue(&Postgres::database().url()).await;
    for cursor in ["", "1.1.1", "1.0.1.1", "1.5.1.1", "1.1.-1.1", "1.1.1.1.1", "1.1.9223372036854775807.1"] {
        let error = queue.messages(&MessageFilter::default(), 1, Some(cursor)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Settings, "{cursor}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancellation_that_races_consumers_is_final_and_strands_no_key() {
    const MESSAGES: usize = 300;
    let server = Postgres::start();
    for (ordered, has_keys) in [(false, false), (false, true), (true, true)] {
        let url = server.create_database().url();
        let (queue, tracker) = (queue(&url).await.with_keep_finished(LONG), tracker(&url).await);
        let sources = join_all([true, false].map(|in_turns| {
            source(&url, move |membership| {
                membership.ordered = ordered;
                if in_turns && has_keys {
                    with_window(2)(membership);
                }
            })
        }))
        .await;
        let message =
            |n: usize| if has_keys { Message::new("").with_key((n % 10).to_string()) } else { Message::new("") };
        let ids: Vec<_> = queue.publish_all((0..MESSAGES).map(message)).await.into_iter().map(Result::unwrap).collect();
        let cancelled = Mutex::new(Vec::new());
        let consuming = join_all(sources.iter().zip(0..).map(async |(source, seed)| {
            let mut random = fastrand::Rng::with_seed(seed);
            loop {
                let before = cancelled.lock().clone();
                let received = source.receive(ReceiveRequest::new(5, Duration::from_millis(50))).await.unwrap();
                assert!(!received.iter().any(|delivery| before.contains(&delivery.id.as_str())));
                let verdict = match random.u8(..6) {
                    0 => Verdict::Done(Arc::default()),
                    1 => Verdict::Dead { reason: "no".into(), attempts: 1 },
                    _ => Verdict::Retry { after: Duration::ZERO, reason: Some("no".into()) },
                };
                settle(source, &received, verdict).await;
            }
        }));
        let cancelling = async {
            for id in ids.iter().step_by(3).chain(ids.iter().skip(1).step_by(3)) {
                if let Acted::Applied(_) = tracker.cancel(queue.address(), id).await.unwrap() {
                    cancelled.lock().push(id.as_str());
                }
            }
        };
        tokio::select! {
            _ = consuming => unreachable!(),
            (_, idle) = in_time("the race", join(cancelling, queue.wait_idle())) => idle.unwrap(),
        }
        let cancelled = cancelled.lock().clone();
        assert!(!cancelled.is_empty());
        for id in cancelled {
            assert_eq!(look(&queue, id).await.state, MessageState::Cancelled);
        }
    }
    assert!(!server.log().contains("deadlock"), "{}", server.log());
}

#[tokio::test]
async fn a_new_group_does_not_get_a_cancelled_message_that_is_still_leased() {
    let url = Postgres::database().url();
    let (queue, source) = (queue(&url).await, source(&url, |_| ()).await);
    publish(&queue, ["a", "b"].map(Message::new)).await;
    let leased = receive(&source, 2).await;
    tracker(&url).await.cancel(queue.address(), &leased[0].id).await.unwrap();
    subscribe(&url, "new").await;
    assert_eq!(list(&queue.with_group("new"), &MessageFilter::default()).await, [leased[1].id.as_str()]);
}
