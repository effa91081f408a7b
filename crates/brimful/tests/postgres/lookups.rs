//! The work of a lookup must not depend on the backlog or on the planner's statistics. It is counted in pages.

use std::sync::Arc;
use std::time::Duration;

use brimful::broker::{HeldBy, KeyTurns, Membership, ReceiveRequest, Verdict};
use brimful::{Message, MessageFilter, MessageState, Queue};
use brimful_testbed::{Database, Postgres};

use crate::support::{list, look, pages_read, queue, receive, settle, source};

const LONG: Duration = Duration::from_secs(600);
/// How many rows each table has at first, and how many times as many later.
const SMALL: usize = 2000;
const GROWTH: usize = 10;

/// Adds rows of other keys to every table that a lookup reads.
fn grow(database: &Database, count: usize) {
    database.run(&format!(
        "SELECT brimful.next_number();
         CREATE TEMPORARY TABLE new AS
         SELECT nextval('brimful.numbers') AS number, convert_to(n::text, 'UTF8') AS key, id AS grp
         FROM generate_series(1, {count}) n, brimful.groups;
         INSERT INTO brimful.messages
         SELECT number, number, now() + '1h', now(), NULL, NULL, grp, 1, false, NULL, key, NULL, '' FROM new;
         INSERT INTO brimful.notes SELECT number, NULL, grp, NULL, 'no' FROM new;
         INSERT INTO brimful.inbox SELECT 'q', nextval('brimful.numbers'), now(), NULL, NULL, key, NULL, '' FROM new;
         INSERT INTO brimful.dead SELECT grp, 1, nextval('brimful.numbers'), now(), now(), '', NULL, NULL, key, NULL, '' FROM new;
         INSERT INTO brimful.finished
         SELECT nextval('brimful.numbers'), now(), now(), now() + '1h', NULL, grp, 1, false, false, NULL, NULL, NULL, NULL, key,
                NULL, '' FROM new;
         INSERT INTO brimful.key_states SELECT now() + '1h', NULL, now() + '1h', grp, key FROM new ON CONFLICT DO NOTHING"
    ));
}

/// Leaves a message in each state, under a key that is named after it. Gives their keys and ids.
async fn fill_each_state(database: &Database, change: fn(&mut Membership)) -> Vec<(String, String)> {
    let (url, mut found) = (database.url(), Vec::new());
    let (queue, source) = (queue(&url).await.with_keep_finished(LONG), source(&url, change).await);
    let mut publish = async |name: &str| {
        let id = queue.publish(Message::new("").with_key(name)).await.unwrap();
        found.push((name.to_owned(), id.clone()));
        id
    };
    for (name, verdict) in [
        ("running", None),
        ("delayed", Some(Verdict::Retry { after: LONG, reason: Some("no".into()) })),
        ("held", Some(Verdict::SetAside { label: "down".into(), by: HeldBy::Breaker })),
        ("done", Some(Verdict::Done(Arc::default()))),
        ("dead", Some(Verdict::Dead { reason: "no".into(), attempts: 1 })),
    ] {
        publish(name).await;
        let leased = receive(&source, 1).await;
        if let Some(verdict) = verdict {
            settle(&source, &leased, verdict).await;
        }
    }
    // `source` keeps nothing by itself.
    database.run("UPDATE brimful.finished SET expires_at = now() + '1h'");
    queue.cancel(publish("cancelled").await).await.unwrap();
    publish("ready").await;
    publish("running").await;
    source.receive(ReceiveRequest::new(0, Duration::ZERO)).await.unwrap();
    found
}

async fn pages_for(database: &Database, lookups: impl AsyncFnOnce(&Queue)) -> u64 {
    let before = pages_read(database).await;
    lookups(&queue(&database.url()).await).await;
    pages_read(database).await - before
}

/// The pages for looking each message up by its id, for listing its key, and for the first page of a listing.
async fn costs(database: &Database, messages: &[(String, String)]) -> [u64; 3] {
    let by_id = async |queue: &Queue| {
        for (_, id) in messages {
            look(queue, id).await;
        }
    };
    let by_key = async |queue: &Queue| {
        for (key, id) in messages {
            assert!(list(queue, &MessageFilter::default().key(key)).await.contains(id));
        }
    };
    let first_pages = async |queue: &Queue| {
        for filter in [MessageFilter::default(), MessageFilter::default().state(MessageState::Dead)] {
            assert_eq!(queue.messages(&filter, 10, None).await.unwrap().messages.len(), 10);
        }
    };
    [pages_for(database, by_id).await, pages_for(database, by_key).await, pages_for(database, first_pages).await]
}

async fn assert_lookups_do_not_slow_down(change: fn(&mut Membership)) {
    let server = Postgres::start_with(&["autovacuum=off"]);
    let database = server.create_database();
    drop(queue(&database.url()).await);
    // These statistics say that every table is empty, until the last round.
    database.run("VACUUM ANALYZE");
    let mut messages = fill_each_state(&database, change).await;
    grow(&database, SMALL);
    let in_inbox =
        |key: &str| (key.to_owned(), database.run(&format!("SELECT brimful.publish('q', '', key => '{key}')")));
    messages.push(in_inbox("small"));
    let small = costs(&database, &messages).await;

    grow(&database, SMALL * (GROWTH - 1));
    *messages.last_mut().unwrap() = in_inbox("large");
    // A lookup that read from the start of an index would find the early messages at once, so the newest rows count too.
    let newest = |table: &str| {
        let sql =
            format!("SELECT id_prefix || '-' || max(number) FROM brimful.{table}, brimful.meta GROUP BY id_prefix");
        ((SMALL * (GROWTH - 1)).to_string(), database.run(&sql))
    };
    let late = ["messages", "finished", "dead"].map(newest);
    for statistics in ["stale", "fresh"] {
        for large in [costs(&database, &messages).await, costs(&database, &late).await] {
            // Indexes gain a level as they grow.
            let is_flat = (0..3).all(|n| small[n] > 0 && large[n] <= small[n] * 3 / 2);
            assert!(is_flat, "{small:?} pages at first, and {large:?} with {statistics} statistics");
        }
        database.run("ANALYZE");
    }
}

#[tokio::test]
async fn a_backlog_does_not_slow_lookups() {
    assert_lookups_do_not_slow_down(|_| ()).await;
}

#[tokio::test]
async fn a_backlog_does_not_slow_lookups_in_an_ordered_group() {
    assert_lookups_do_not_slow_down(|membership| membership.ordered = true).await;
}

#[tokio::test]
async fn a_backlog_does_not_slow_lookups_where_keys_take_turns() {
    assert_lookups_do_not_slow_down(|membership| membership.key_turns = Some(KeyTurns::default())).await;
}

#[tokio::test]
async fn statistics_of_one_key_do_not_slow_lookups_or_actions() {
    const BACKLOG: usize = 20_000;
    /// Reading any index of the backlog whole takes more.
    const MOST_PAGES: u64 = 100;
    let server = Postgres::start_with(&["autovacuum=off"]);
    let database = server.create_database();
    let messages = (0..BACKLOG).map(|_| Message::new("").with_key("only")).chain([Message::new("").with_key("rare")]);
    let ids = queue(&database.url()).await.publish_all(messages).await;
    let ranges: usize = database.run("SELECT count(*) FROM brimful.id_ranges").parse().unwrap();
    assert!(ranges < BACKLOG / 50, "publishing added {ranges} rows");
    database.run("ANALYZE");
    let [middle, rare] = [BACKLOG / 2, BACKLOG].map(|index| ids[index].clone().unwrap());
    let with_key = |key| MessageFilter::default().key(key);
    let pages = [
        pages_for(&database, async |queue| assert_eq!(list(queue, &with_key("rare")).await, [rare.as_str()])).await,
        pages_for(&database, async |queue| drop(queue.messages(&with_key("only"), 1, None).await.unwrap())).await,
        pages_for(&database, async |queue| drop(look(queue, &middle).await)).await,
        pages_for(&database, async |queue| drop(queue.run_now(&rare).await.unwrap())).await,
        pages_for(&database, async |queue| drop(queue.cancel(&middle).await.unwrap())).await,
    ];
    assert!(pages.iter().all(|pages| (1..MOST_PAGES).contains(pages)), "{pages:?}");
}
