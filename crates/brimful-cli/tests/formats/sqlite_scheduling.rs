//! SQLite's format 2, whose subqueues the release counts but does not receive from.

use std::time::Duration;

use brimful::broker::tables::{Statement, WriteMode};
use brimful::broker::{Delivery, KeyTurns, Membership, Outcome, ReceiveRequest, Source, Verdict};
use brimful::{Broker, HeldBy};

use crate::fixture::{Fixture, KEYS, Storage, Version, number, set_paused};
use crate::support::{Reply, Server, output_of};

const BACKLOG: usize = 5 * KEYS;
const WINDOW: usize = 2;
const DOWNGRADE: &str = include_str!("../../../brokers/sqlite/src/downgrade.sql");

/// Without the script's transaction, since `Tables::write` has its own.
pub fn downgrade_statements() -> Vec<Statement> {
    let (_, script) = DOWNGRADE.split_once("BEGIN IMMEDIATE;").unwrap();
    script.split_once("COMMIT;").unwrap().0.trim().split_terminator(';').map(|sql| Statement::new(sql, [])).collect()
}

async fn settle(source: &dyn Source, deliveries: &[Delivery], verdict: Verdict) {
    let done: Vec<_> = deliveries.iter().map(|delivery| (delivery, &verdict)).collect();
    assert_eq!(source.settle(&done).await, vec![Outcome::Applied; done.len()]);
}

/// A released, ordered server creates the file and a backlog, and is paused. Today's code then moves the backlog into
/// keys' subqueues, and sets some of it aside.
async fn scheduled_backlog() -> (Fixture, Server, Broker) {
    let mut fixture = Fixture::new(Storage::sqlite(), "ordered: true").await;
    let released = fixture.serve(Version::Released).await;
    set_paused(&released, &released, true).await;
    fixture.publish(&released, BACKLOG).await;
    fixture.answer_all();

    let broker = brimful::connect(&fixture.storage.url()).await.unwrap();
    let (queue, mut membership) = (broker.queue("q"), Membership::new("today's", Duration::from_secs(600)));
    membership.key_turns.insert(KeyTurns::default()).window = Some(WINDOW);
    let source = broker.backend().subscribe(queue.address(), membership).await.unwrap();
    let received = source.receive(ReceiveRequest::new(BACKLOG, Duration::ZERO)).await.unwrap();
    assert_eq!(received.len(), WINDOW * KEYS);
    let (heads, followers) = received.split_at(KEYS);
    // Once these are sorted again, their due times are no longer those in their keys' lists.
    settle(&*source, followers, Verdict::defer(Duration::from_millis(1))).await;
    settle(&*source, heads, Verdict::SetAside { label: "Numbered".into(), by: HeldBy::Breaker }).await;
    source.receive(ReceiveRequest::new(0, Duration::from_millis(20))).await.unwrap();
    source.close().await;

    let held = queue.stats().await.unwrap().held;
    assert_eq!(
        held.iter().map(|it| (it.route.as_deref(), it.count)).collect::<Vec<_>>(),
        [(Some("Numbered"), KEYS as u64)]
    );
    assert_eq!(Reply::to(released.get("/v1/queues/q")).await.json(200)["ready"], BACKLOG);
    (fixture, released, broker)
}

async fn assert_handled_once_and_in_order(fixture: &Fixture, server: &Server) {
    fixture.assert_nothing_is_lost(server).await;
    fixture.assert_nothing_ran_again();
    let numbers: Vec<_> = fixture.handler.seen().iter().map(number).collect();
    assert!((0..KEYS).all(|key| numbers.iter().filter(|number| *number % KEYS == key).is_sorted()), "{numbers:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_released_server_keeps_order_beside_today_s_subqueues() {
    let (mut fixture, released, _) = scheduled_backlog().await;
    set_paused(&released, &released, false).await;
    fixture.publish(&released, BACKLOG).await;
    let _current = fixture.serve(Version::Current).await;
    assert_handled_once_and_in_order(&fixture, &released).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_the_downgrade_script_a_released_server_receives_everything() {
    let (fixture, released, broker) = scheduled_backlog().await;
    let (tables, mode) = (broker.backend().clone().tables().unwrap(), WriteMode { exclusive: false, wakes: false });
    tables.write("queues", mode, downgrade_statements()).await.unwrap();
    set_paused(&released, &released, false).await;
    assert_handled_once_and_in_order(&fixture, &released).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_that_the_release_removes_leaves_no_rows() {
    let (fixture, released, broker) = scheduled_backlog().await;
    released.stop().await.succeeded();
    let mut remove = fixture.command(Version::Released);
    output_of(remove.args(["group", "remove", "q", "brimful"]), b"").await.succeeded();
    let tables = broker.backend().clone().tables().unwrap();
    for table in ["messages", "waiting", "members", "labels", "key_subqueues"] {
        let rows = tables.read(Statement::new(format!("SELECT count(*) FROM brimful.{table}"), [])).await.unwrap();
        assert_eq!(rows[0].integer(0), Some(0), "{table}");
    }
}
