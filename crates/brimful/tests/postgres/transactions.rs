//! Publishing inside an application's transaction.

use brimful::{ErrorKind, Message, Priority};
use brimful_testbed::Postgres;
use futures_util::future::join_all;

use crate::support::{Watcher, client, queue};

#[tokio::test]
async fn a_message_is_committed_or_rolled_back_with_the_rows() {
    let url = Postgres::database().url();
    let (queue, mut app) = (queue(&url).await, client(&url).await);
    let mut watcher = Watcher::start(queue.consumer()).await;
    let message = |body: &'static [u8]| Message::new(body).with_type("주문\0").with_key("k\n").with_header("h", "\0\"");
    let mut id = String::new();
    for (body, commits) in [(&b"undone"[..], false), (b"\n\0\xff", true)] {
        let (transaction, publish) =
            (app.transaction().await.unwrap(), queue.publish_statement(message(body)).unwrap());
        id = transaction.query_one(publish.sql(), &[&publish.parameter()]).await.unwrap().get(0);
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
    }
    let cx = watcher.next().await;
    assert_eq!((cx.id(), &cx.body()[..]), (&*id, &b"\n\0\xff"[..]));
    assert_eq!([cx.message_type(), cx.key(), cx.header("h")], [Some("주문\0"), Some("k\n"), Some("\0\"")]);
}

#[tokio::test]
async fn another_broker_gives_no_statement() {
    let error = queue("memory://").await.publish_statement(Message::new("")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Settings);
}

#[tokio::test]
async fn the_manual_s_sql_publishes_for_a_role_that_can_do_nothing_else() {
    let database = Postgres::database();
    let mut watcher = Watcher::start(queue(&database.url()).await.consumer()).await;
    let page = include_str!("../../../../docs/postgres.md").replace("'orders'", "'q'");
    let blocks: Vec<_> = page.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    database
        .run(&format!("CREATE ROLE shop; CREATE TABLE orders (id int); GRANT ALL ON orders TO shop; {}", blocks[1]));
    database.run(&format!("SET ROLE shop; {}", blocks[0]));
    let cx = watcher.next().await;
    assert_eq!([cx.message_type(), cx.key(), cx.header("tenant")], ["OrderPlaced", "customer-3", "eu"].map(Some));
    assert_eq!(cx.priority(), Priority::High);
    assert_eq!(cx.payload::<serde_json::Value>().unwrap()["id"], 7);
    for sql in ["TABLE brimful.messages", "SELECT brimful.remove_group('q', 'brimful')"] {
        assert!(database.try_run(&format!("SET ROLE shop; {sql}")).unwrap_err().contains("permission denied"));
    }
}

#[tokio::test]
async fn the_sql_function_names_the_limit_that_is_exceeded() {
    let database = Postgres::database();
    drop(queue(&database.url()).await);
    for (arguments, limit) in [
        ("'', 'x'", "queue name"),
        ("'q', NULL::text", "null"),
        ("'q', repeat('x', 1048577)", "1 MiB"),
        ("'q', 'x', type => repeat('한', 86)", "256 bytes"),
        ("'q', 'x', headers => '[]'", "JSON object"),
        ("'q', 'x', headers => '{\"a\": 1}'", "string"),
        ("'q', 'x', delay => '-1s'", "3,650 days"),
        ("'q', 'x', priority => 'urgent'", "high, normal or low"),
        ("'q', 'x', headers => '[]', priority => 'low'", "JSON object"),
        ("'q', 'x', headers => '[]', unique_key => 'u'", "JSON object"),
        ("'q', 'x', unique_key => repeat('한', 86)", "unique key is over the limit of 256 bytes"),
        ("'q', 'x', at => now(), delay => '1s'", "not both"),
        ("'q', 'x', at => 'infinity'", "3,650 days"),
    ] {
        let error = database.try_run(&format!("SELECT brimful.publish({arguments})")).unwrap_err();
        assert!(error.contains(limit), "{arguments}: {error}");
    }
}

/// Drivers send text as `text`, as `varchar` or with no type, and each must find one function.
#[tokio::test]
async fn the_sql_function_takes_a_priority_or_none_whatever_the_arguments_types() {
    let database = Postgres::database();
    let mut watcher = Watcher::start(queue(&database.url()).await.consumer().concurrency(1)).await;
    let mut calls = Vec::new();
    for queue in ["'q'", "'q'::text", "'q'::varchar"] {
        for body in ["'x'", "'x'::text", "'x'::varchar", "'x'::bytea"] {
            for (rest, priority) in [
                ("", Priority::Normal),
                (", 't'::varchar, key => 'k'", Priority::Normal),
                (", priority => NULL", Priority::Normal),
                (", priority => 'HIGH'", Priority::High),
                (", unique_key => 'u'::varchar, at => now()", Priority::Normal),
                (", NULL, NULL, '{\"a\": \"b\"}', NULL, 'low'::varchar", Priority::Low),
            ] {
                calls.push((format!("SELECT brimful.publish({queue}, {body}{rest})"), priority));
            }
        }
    }
    let app = client(&database.url()).await;
    for (call, priority) in calls {
        app.batch_execute(&call).await.unwrap();
        let cx = watcher.next().await;
        assert_eq!((&cx.body()[..], cx.priority()), (&b"x"[..], priority), "{call}");
    }
}

#[tokio::test]
async fn a_late_commit_is_handled_and_blocks_no_one_meanwhile() {
    let url = Postgres::database().url();
    let (queue, slow, quick) = (queue(&url).await, client(&url).await, client(&url).await);
    let mut watcher = Watcher::start(queue.consumer().ordered(true)).await;
    slow.batch_execute("BEGIN; SELECT brimful.publish('q', 'late', key => 'k')").await.unwrap();
    // Enough messages and rounds to move both the consumer's cursor and the inbox's floor.
    for _ in 0..4 {
        let sql =
            "SELECT brimful.publish('q', 'early', key => CASE n WHEN 1 THEN 'k' END) FROM generate_series(1, 1200) n";
        quick.batch_execute(sql).await.unwrap();
        for _ in 0..1200 {
            assert_eq!(watcher.next_body().await, "early");
        }
    }
    slow.batch_execute("COMMIT").await.unwrap();
    assert_eq!(watcher.next_body().await, "late");
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_stay_in_order_across_consumers_while_both_kinds_of_publisher_race_them() {
    let url = Postgres::database().url();
    let seen = std::sync::Arc::new(parking_lot::Mutex::new(vec![Vec::new(); 8]));
    let mut consumers = Vec::new();
    for _ in 0..3 {
        let seen = seen.clone();
        consumers.push(queue(&url).await.consumer().ordered(true).fallback(move |n: usize| {
            seen.lock()[n % 8].push(n);
            async { Ok(()) }
        }));
    }
    let set = brimful::SubscriptionSet::start(consumers).await.unwrap();
    join_all((0..8).map(async |key| {
        let (queue, app) = (queue(&url).await, client(&url).await);
        for n in (key..320).step_by(8) {
            if n % 3 == 0 {
                app.batch_execute(&format!("SELECT brimful.publish('q', '{n}', key => '{key}')")).await.unwrap();
            } else {
                queue.publish(Message::new(n.to_string()).with_key(key.to_string())).await.unwrap();
            }
        }
    }))
    .await;
    crate::support::in_time("an idle queue", set.wait_idle()).await.unwrap();
    assert_eq!(*seen.lock(), (0..8).map(|key| (key..320).step_by(8).collect()).collect::<Vec<Vec<_>>>());
}
