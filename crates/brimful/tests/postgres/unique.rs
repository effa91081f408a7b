//! Unique keys inside an application's transaction.

use std::collections::BTreeSet;
use std::sync::Arc;

use brimful::broker::tracking::Mark;
use brimful::broker::{Delivery, Outcome, Source, Verdict};
use brimful::{Message, MessageFilter, Published, Queue, Raw};
use brimful_testbed::Postgres;
use futures_util::future::{join, join_all};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use crate::support::{Watcher, client, eventually, in_time, queue, receive, settle, source};

const PUBLISH: &str = "SELECT brimful.publish('q', '', unique_key => $1)";

async fn publish_in(app: &Client, key: &str) -> String {
    in_time("a publish", app.query_one(PUBLISH, &[&key])).await.unwrap().get(0)
}

async fn run(app: &Client, sql: &str) {
    app.batch_execute(sql).await.unwrap();
}

fn unique(key: &str) -> Message {
    Message::new("").with_unique_key(key)
}

async fn start(source: &Arc<dyn Source>, delivery: &Delivery) -> Outcome {
    in_time("a mark", source.mark(&[(delivery, &Mark::Started)])).await.remove(0)
}

async fn assert_cannot_start(source: &Arc<dyn Source>, delivery: &Delivery) {
    match start(source, delivery).await {
        Outcome::Failed(error) => assert!(error.is_temporary() && error.to_string().contains("still open"), "{error}"),
        other => panic!("{other:?}"),
    }
}

async fn waiting(queue: &Queue) -> usize {
    queue.messages(&MessageFilter::default(), 1000, None).await.unwrap().messages.len()
}

#[tokio::test]
async fn every_way_of_publishing_shares_a_key_and_a_rollback_leaves_no_trace() {
    let database = Postgres::database();
    database.run(&format!("ALTER DATABASE {} SET standard_conforming_strings = off", database.name()));
    let (queue, app) = (queue(&database.url()).await, client(&database.url()).await);
    let key = "\"주문\\ \n\u{1}\u{7f}/";
    let statement = queue.publish_statement(unique(key)).unwrap();
    for end in ["ROLLBACK", "COMMIT"] {
        assert_eq!((waiting(&queue).await, &*database.run("SELECT count(*) FROM brimful.unique_keys")), (0, "0"));
        run(&app, "BEGIN").await;
        let id = publish_in(&app, key).await;
        assert_eq!(publish_in(&app, key).await, id);
        assert_eq!(app.query_one(statement.sql(), &[&statement.parameter()]).await.unwrap().get::<_, &str>(0), id);
        run(&app, end).await;
    }
    let absorbed = queue.publish_detailed(unique(key)).await.unwrap();
    assert_eq!((absorbed.is_duplicate, &absorbed.id), (true, &publish_in(&app, key).await));
    // These differ from it, and from each other, only after a quote.
    let own = queue.publish(unique("\"other")).await.unwrap();
    assert_eq!(publish_in(&app, "\"other").await, own);
    assert_ne!(publish_in(&app, "").await, publish_in(&app, "").await);
    assert_eq!(waiting(&queue).await, 4);
}

#[tokio::test]
async fn a_transaction_waits_for_the_one_that_stored_its_key() {
    let database = Postgres::database();
    let url = database.url();
    let (queue, first, second) = (queue(&url).await, client(&url).await, client(&url).await);
    for end in ["COMMIT", "ROLLBACK"] {
        run(&first, "BEGIN").await;
        let stored = publish_in(&first, end).await;
        let ending = async {
            let waits =
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
            eventually("the second to wait", async || database.run(waits) == "1").await;
            run(&first, end).await;
        };
        let (id, ()) = join(publish_in(&second, end), ending).await;
        assert_eq!(id == stored, end == "COMMIT");
        assert!(queue.message(id).await.unwrap().is_some());
    }
    assert_eq!(waiting(&queue).await, 2);
}

#[tokio::test]
async fn an_absorbed_transaction_holds_the_start_back_and_later_ones_do_not() {
    let url = Postgres::database().url();
    let (queue, source) = (queue(&url).await, source(&url, |_| ()).await);
    let (early, late) = (client(&url).await, client(&url).await);
    let id = queue.publish(unique("u")).await.unwrap();
    let leased = receive(&source, 1).await.remove(0);
    run(&early, "BEGIN").await;
    assert_eq!(publish_in(&early, "u").await, id);
    assert_eq!(queue.publish_detailed(unique("u")).await, Ok(Published::absorbed_by(&id)));
    assert_cannot_start(&source, &leased).await;

    run(&late, "BEGIN").await;
    let next = publish_in(&late, "u").await;
    assert_ne!(next, id);
    assert_cannot_start(&source, &leased).await;
    run(&early, "COMMIT").await;
    assert_eq!(start(&source, &leased).await, Outcome::Applied);
    run(&late, "COMMIT").await;
    assert_eq!(publish_in(&early, "u").await, next);
}

#[tokio::test]
async fn the_handler_sees_the_change_of_a_transaction_that_its_message_absorbed() {
    sees_the_absorbed_change(false).await;
}

#[tokio::test]
async fn so_does_a_handler_whose_message_is_acknowledged_first() {
    sees_the_absorbed_change(true).await;
}

async fn sees_the_absorbed_change(ack_before: bool) {
    let database = Postgres::database();
    let (queue, app) = (queue(&database.url()).await, client(&database.url()).await);
    let id = queue.publish(unique("u")).await.unwrap();
    run(&app, "CREATE TABLE changes (n int)").await;
    run(&app, "BEGIN; INSERT INTO changes VALUES (1)").await;
    assert_eq!(publish_in(&app, "u").await, id);

    let (reader, (sender, mut seen)) =
        (Arc::new(client(&database.url()).await), tokio::sync::mpsc::unbounded_channel());
    let consumer = queue.consumer().fallback(move |_: Raw| {
        let (reader, sender) = (reader.clone(), sender.clone());
        async move {
            sender.send(reader.query("TABLE changes", &[]).await.unwrap().len()).unwrap();
            Ok(())
        }
    });
    let subscription = consumer.ack_before(ack_before).start().await.unwrap();
    let was_refused = async || {
        let message = queue.message(&id).await.unwrap().expect("it has not run");
        message.last_error.is_some() || subscription.health().error.is_some()
    };
    eventually("a start to be refused", was_refused).await;
    run(&app, "COMMIT").await;
    assert_eq!(in_time("the run", seen.recv()).await, Some(1));
}

#[tokio::test]
async fn an_open_transaction_holds_up_only_its_own_unique_keys() {
    /// More than one statement passes over.
    const KEYS: usize = 20;
    let url = Postgres::database().url();
    let (queue, app) = (queue(&url).await, client(&url).await);
    let mut watcher = Watcher::start(queue.consumer().ordered(true)).await;
    run(&app, "BEGIN").await;
    let mut ids = Vec::new();
    for key in 0..KEYS {
        ids.push(publish_in(&app, &key.to_string()).await);
    }
    let contended = (0..KEYS).map(|key| unique(&key.to_string()).with_key(key.to_string()));
    let followers = [0, KEYS - 1].map(|key| Message::new("follower").with_key(key.to_string()));
    let free = [Message::new("free").with_unique_key("other"), Message::new("free").with_key("other")];
    let published = queue.publish_all(contended.chain(followers).chain(free)).await;
    for refused in &published[..KEYS + 2] {
        let error = refused.as_ref().unwrap_err();
        assert!(error.is_temporary() && error.to_string().contains("open transaction"), "{error}");
    }
    assert_eq!([watcher.next_body().await, watcher.next_body().await], ["free"; 2]);
    in_time("an idle queue", queue.wait_idle()).await.unwrap();
    watcher.subscription.drain(std::time::Duration::from_secs(60)).await;

    run(&app, "COMMIT").await;
    assert_eq!(queue.publish_detailed(unique("0")).await, Ok(Published::absorbed_by(&ids[0])));
}

#[tokio::test]
async fn an_old_snapshot_is_never_absorbed_by_a_message_that_has_started() {
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        let url = Postgres::database().url();
        let (queue, source, app) = (queue(&url).await, source(&url, |_| ()).await, client(&url).await);
        let begin = format!("BEGIN ISOLATION LEVEL {level}; SELECT 1");
        let id = queue.publish(unique("u")).await.unwrap();
        let leased = receive(&source, 1).await.remove(0);
        run(&app, &begin).await;
        assert_eq!(publish_in(&app, "u").await, id);
        assert_cannot_start(&source, &leased).await;
        run(&app, "COMMIT").await;

        let id = queue.publish(unique("u")).await.unwrap();
        let leased = receive(&source, 1).await.remove(0);
        run(&app, &begin).await;
        assert_eq!(start(&source, &leased).await, Outcome::Applied);
        let stored = publish_in(&app, "u").await;
        assert_eq!((stored == id, &publish_in(&app, "u").await), (false, &stored));
        run(&app, "COMMIT").await;
        assert_eq!(receive(&source, 1).await[0].id, stored);

        run(&app, &begin).await;
        queue.publish(unique("newer")).await.unwrap();
        let error = app.query_one(PUBLISH, &[&"newer"]).await.unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::T_R_SERIALIZATION_FAILURE));
    }
}

/// Each transaction records a change under the id that its publish gave. Each run counts the changes under its own id.
#[tokio::test(flavor = "multi_thread")]
async fn racing_transactions_publishers_and_consumers_lose_no_change_and_never_deadlock() {
    const ROUNDS: usize = 40;
    let server = Postgres::start();
    let database = server.create_database();
    let url = database.url();
    let queue = queue(&url).await;
    database.run("CREATE TABLE changes (id text); CREATE TABLE runs (id text PRIMARY KEY, seen bigint)");
    let writing = join_all((0..3).map(async |_| {
        let app = client(&url).await;
        for round in 0..ROUNDS {
            run(&app, "BEGIN").await;
            let id = publish_in(&app, &(round % 2).to_string()).await;
            app.execute("INSERT INTO changes VALUES ($1)", &[&id]).await.unwrap();
            run(&app, "COMMIT").await;
        }
    }));
    let publishing = async {
        for _ in 0..ROUNDS {
            let errors = queue.publish_all(["0", "1"].map(unique)).await.into_iter().filter_map(Result::err);
            errors.for_each(|error| assert!(error.is_temporary(), "{error}"));
        }
    };
    let consuming = join_all((0..2).map(async |_| {
        let (source, handler) = (source(&url, |_| ()).await, client(&url).await);
        loop {
            let leased = receive(&source, 1).await;
            let has_started = start(&source, &leased[0]).await == Outcome::Applied;
            if has_started {
                let count = "INSERT INTO runs SELECT $1, count(*) FROM changes WHERE id = $1";
                handler.execute(count, &[&leased[0].id.as_str()]).await.unwrap();
            }
            settle(&source, &leased, if has_started { Verdict::Ack } else { Verdict::Release }).await;
        }
    }));
    let racing = async {
        join(writing, publishing).await;
        queue.wait_idle().await.unwrap();
    };
    tokio::select! {
        _ = consuming => unreachable!(),
        () = in_time("the race", racing) => {}
    }
    assert_eq!(database.run("SELECT sum(seen) FROM runs"), (3 * ROUNDS).to_string());
    assert!(!server.log().contains("deadlock"), "{}", server.log());
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_transactions_store_one_message() {
    let url = Postgres::database().url();
    let (queue, apps) = (queue(&url).await, join_all((0..6).map(|_| client(&url))).await);
    for key in 0..20 {
        let key = key.to_string();
        let ids = join_all(apps.iter().map(|app| publish_in(app, &key))).await;
        assert_eq!(BTreeSet::from_iter(ids).len(), 1);
    }
    assert_eq!(waiting(&queue).await, 20);
}
