//! SQLite's format 3: today's code finds and acts on the messages of a released server, which knows nothing of that.

use std::time::Duration;

use brimful::MessageState::{Cancelled, Dead, Delayed, Done, Ready, Running};
use brimful::broker::tables::{Statement, WriteMode};
use brimful::broker::tracking::Acted;
use brimful::broker::{Membership, ReceiveRequest, Verdict};
use brimful::{Message, MessageFilter, MessageState, Queue};

use crate::fixture::{Fate, Fixture, Storage, Version, attempt, number, set_paused, wait_until_empty};
use crate::support::{Reply, Server, eventually, output_of};

const HOUR: Duration = Duration::from_secs(3600);
const SUCCEEDS: usize = 0;
const FAILS_ONCE: usize = 3;
const IS_REFUSED: usize = 4;
const TABLES: [&str; 6] = ["messages", "finished", "notes", "cancellations", "unique_keys", "dead_keys"];

/// The server creates the file, and its retries wait for longer than the test.
async fn released_server() -> (Fixture, Server) {
    assert_eq!([SUCCEEDS, FAILS_ONCE, IS_REFUSED].map(Fate::of), [Fate::Succeeds, Fate::FailsOnce, Fate::IsRefused]);
    let fixture = Fixture::new(Storage::sqlite(), "").await;
    let settings = fixture.project.read("brimful.yml").replace("backoff: 20ms", "backoff: 1h, max_backoff: 1h");
    fixture.project.write("brimful.yml", settings);
    let server = fixture.serve(Version::Released).await;
    (fixture, server)
}

async fn connect(fixture: &Fixture) -> Queue {
    brimful::connect(&fixture.storage.url()).await.unwrap().queue("q").with_keep_finished(HOUR)
}

fn numbered(number: usize) -> Message {
    Message::new(number.to_string()).with_type("Numbered")
}

async fn publish_through(server: &Server, number: usize, key: Option<&str>) -> String {
    let request = server.post("/v1/queues/q/messages", number.to_string()).header("Brimful-Type", "Numbered");
    let request = key.into_iter().fold(request, |request, key| request.header("Brimful-Key", key));
    Reply::to(request).await.json(202)["id"].as_str().unwrap().to_owned()
}

async fn state(queue: &Queue, id: &str) -> Option<MessageState> {
    queue.message(id).await.unwrap().map(|message| message.state)
}

async fn with_key(queue: &Queue, key: &str) -> Vec<(String, MessageState)> {
    let page = queue.messages(&MessageFilter::default().key(key), 10, None).await.unwrap();
    page.messages.into_iter().map(|message| (message.id, message.state)).collect()
}

async fn until_depths(server: &Server, delayed: usize, dead: usize) {
    let expected = [("ready", 0), ("in_flight", 0), ("delayed", delayed), ("dead", dead)];
    let has_them = async || {
        let status = Reply::to(server.get("/v1/queues/q")).await.json(200);
        expected.iter().all(|(depth, count)| status[depth] == *count)
    };
    eventually("the verdicts", has_them).await;
}

async fn rows(queue: &Queue) -> Vec<i64> {
    let (tables, mut counts) = (queue.backend().clone().tables().unwrap(), Vec::new());
    for table in TABLES {
        let rows = tables.read(Statement::new(format!("SELECT count(*) FROM brimful.{table}"), [])).await.unwrap();
        counts.push(rows[0].integer(0).unwrap());
    }
    counts
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_release_retries_and_redrives_is_found_and_acted_on() {
    let (fixture, released) = released_server().await;
    fixture.answer_all();
    let mut ids = Vec::new();
    for (number, key) in [(FAILS_ONCE, Some("a")), (FAILS_ONCE, None), (IS_REFUSED, Some("b")), (IS_REFUSED, None)] {
        ids.push(publish_through(&released, number, key).await);
    }
    until_depths(&released, 2, 2).await;

    let queue = connect(&fixture).await;
    for (id, expected) in ids.iter().zip([Delayed, Delayed, Dead, Dead]) {
        let found = queue.message(id).await.unwrap().unwrap();
        assert_eq!((found.state, found.attempts), (expected, 1));
    }
    assert_eq!(with_key(&queue, "a").await, [(ids[0].clone(), Delayed)]);
    assert_eq!(with_key(&queue, "b").await, [(ids[2].clone(), Dead)]);

    set_paused(&released, &released, true).await;
    Reply::to(released.post("/v1/queues/q/dead/redrive", r#"{"all": true}"#)).await.json(200);
    // A receive that began before the pause may take one, and then releases it.
    eventually("the redriven messages", async || {
        state(&queue, &ids[3]).await == Some(Ready) && with_key(&queue, "b").await == [(ids[2].clone(), Ready)]
    })
    .await;
    queue.cancel(&ids[0]).await.unwrap();
    queue.run_now(&ids[1]).await.unwrap();
    set_paused(&released, &released, false).await;
    until_depths(&released, 0, 2).await;
    assert_eq!(with_key(&queue, "a").await, [(ids[0].clone(), Cancelled)]);
    assert_eq!(with_key(&queue, "b").await, [(ids[2].clone(), Dead)]);

    queue.redrive_with_body(&ids[2], SUCCEEDS.to_string()).await.unwrap();
    until_depths(&released, 0, 1).await;
    let requests = fixture.handler.seen();
    let runs = |id: &str| -> Vec<_> {
        requests.iter().filter(|it| it.header("webhook-id") == id).map(|it| (number(it), attempt(it))).collect()
    };
    assert_eq!(runs(&ids[0]), [(FAILS_ONCE, 1)]);
    assert_eq!(runs(&ids[1]), [(FAILS_ONCE, 1), (FAILS_ONCE, 2)]);
    assert_eq!(runs(&ids[2]), [(IS_REFUSED, 1), (IS_REFUSED, 1), (SUCCEEDS, 1)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_the_release_runs_absorbs_nothing() {
    let (fixture, released) = released_server().await;
    let queue = connect(&fixture).await;
    let publish = async || queue.publish_detailed(numbered(SUCCEEDS).with_unique_key("u")).await.unwrap();
    for count in 1..=2 {
        let published = publish().await;
        assert!(!published.is_duplicate);
        fixture.handler.has_seen(count).await;
        assert_eq!(state(&queue, &published.id).await, Some(Running));
    }
    fixture.answer_all();
    wait_until_empty(&released).await;
    assert!(!publish().await.is_duplicate);
    wait_until_empty(&released).await;

    let tracker = queue.backend().clone().tracker().unwrap();
    while tracker.remove_expired(queue.address()).await.unwrap() {}
    assert_eq!(rows(&queue).await, [0; TABLES.len()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn today_s_consumer_finishes_a_cancellation_that_the_release_ignored() {
    let (fixture, released) = released_server().await;
    let queue = connect(&fixture).await;
    let tracker = queue.backend().clone().tracker().unwrap();
    let mut ids = Vec::new();
    for number in [SUCCEEDS, FAILS_ONCE] {
        let id = publish_through(&released, number, Some("a")).await;
        fixture.handler.has_seen(ids.len() + 1).await;
        assert!(matches!(tracker.cancel(queue.address(), &id).await, Ok(Acted::Applied(_))));
        ids.push(id);
    }
    fixture.answer_all();
    until_depths(&released, 1, 0).await;
    assert_eq!([state(&queue, &ids[0]).await, state(&queue, &ids[1]).await], [None, Some(Cancelled)]);

    let source = queue.backend().subscribe(queue.address(), Membership::new("today's", HOUR)).await.unwrap();
    assert!(source.receive(ReceiveRequest::new(1, Duration::ZERO)).await.unwrap().is_empty());
    until_depths(&released, 0, 0).await;
    assert_eq!(with_key(&queue, "a").await, [(ids[1].clone(), Cancelled)]);
}

/// Leaves a done message, a dead letter, a retry with its reason, and a cancelled message that is leased.
async fn stopped_with_a_row_in_each_table() -> (Fixture, Queue) {
    let (fixture, released) = released_server().await;
    released.stop().await.succeeded();
    let queue = connect(&fixture).await;
    let source = queue.backend().subscribe(queue.address(), Membership::new("today's", HOUR)).await.unwrap();
    queue.publish_all((0..4).map(|number| numbered(number).with_key("a").with_unique_key(number.to_string()))).await;
    let leased = source.receive(ReceiveRequest::new(4, Duration::ZERO)).await.unwrap();
    let verdicts = [
        Verdict::Done(Default::default()),
        Verdict::Dead { reason: "refused".into(), attempts: 1 },
        Verdict::Retry { after: HOUR, reason: Some("failed".into()) },
    ];
    source.settle(&leased.iter().zip(&verdicts).collect::<Vec<_>>()).await;
    queue.backend().clone().tracker().unwrap().cancel(queue.address(), &leased[3].id).await.unwrap();
    assert_eq!(state(&queue, &leased[0].id).await, Some(Done));
    assert_eq!(rows(&queue).await, [4, 1, 1, 1, 1, 1]);
    (fixture, queue)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_that_the_release_removes_leaves_no_finished_messages_or_notes() {
    let (fixture, queue) = stopped_with_a_row_in_each_table().await;
    output_of(fixture.command(Version::Released).args(["group", "remove", "q", "brimful"]), b"").await.succeeded();
    assert_eq!(rows(&queue).await, [0; TABLES.len()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_downgrade_script_deletes_what_the_release_would_keep_for_good() {
    let (_fixture, queue) = stopped_with_a_row_in_each_table().await;
    let mode = WriteMode { exclusive: false, wakes: false };
    let statements = crate::sqlite_scheduling::downgrade_statements();
    queue.backend().clone().tables().unwrap().write("queues", mode, statements).await.unwrap();
    assert_eq!(rows(&queue).await, [3, 0, 0, 1, 0, 1]);
}
