//! Trial migration steps, applied while a released server is running. They stand for the steps of later releases.

use std::sync::Arc;

use brimful::broker::format::{Format, Step};
use brimful::broker::tables::{Statement, Tables, WriteMode};
use brimful_testbed::fcm::{Rules, StandIn};
use serde_json::json;

use crate::fixture::{CONCURRENCY, Fixture, Storage, Version, number, set_paused};
use crate::support::{Reply, Server, eventually, output_of};

crate::test_on! {
    a_released_server_carries_on_through_additive_steps: [sqlite, postgres, redis],
    a_released_server_adds_its_push_tables_to_today_s_storage: [sqlite, postgres],
    a_breaking_step_stops_a_released_server_and_loses_nothing: [sqlite, postgres, redis],
}

const BACKLOG: usize = 50;

/// Stands for a step that connecting has applied. It fails if it is run.
const ALREADY_APPLIED: Step = Step::additive("this is not SQL");

/// The release inserts into SQLite's tables without naming the columns, so new data goes in a table of its own.
const SQLITE_ADDITIVE: &[Step] = &[
    ALREADY_APPLIED,
    ALREADY_APPLIED,
    ALREADY_APPLIED,
    Step::additive(
        "CREATE TABLE brimful.sizes (number INTEGER PRIMARY KEY, size INTEGER NOT NULL);
         CREATE TRIGGER brimful.record_size AFTER INSERT ON brimful.messages
         BEGIN INSERT INTO brimful.sizes VALUES (new.number, length(new.body)); END",
    ),
    Step::backfill(
        "INSERT INTO brimful.sizes SELECT number, length(body) FROM brimful.messages
         WHERE number NOT IN (SELECT number FROM brimful.sizes) LIMIT 7",
    ),
];
const POSTGRES_ADDITIVE: &[Step] = &[
    ALREADY_APPLIED,
    ALREADY_APPLIED,
    ALREADY_APPLIED,
    Step::additive("ALTER TABLE brimful.messages ADD COLUMN size int"),
    Step::backfill(
        "UPDATE brimful.messages SET size = length(body)
         WHERE position IN (SELECT position FROM brimful.messages WHERE size IS NULL LIMIT 7)",
    ),
];
const RENAME_MESSAGES: Step = Step::breaking("ALTER TABLE brimful.messages RENAME TO moved");
const SQLITE_BREAKING: &[Step] = &[ALREADY_APPLIED, ALREADY_APPLIED, ALREADY_APPLIED, RENAME_MESSAGES];
const POSTGRES_BREAKING: &[Step] = &[ALREADY_APPLIED, ALREADY_APPLIED, ALREADY_APPLIED, RENAME_MESSAGES];

const REDIS_META: &str = "{q}:brimful:meta";
/// Gives the group a new name, with its position and its pending entries.
const RENAME_GROUP: &str = "
    local stream, old, new = KEYS[1], ARGV[1], ARGV[2]
    local info = redis.call('XINFO', 'GROUPS', stream)[1]
    for i = 1, #info, 2 do
      if info[i] == 'last-delivered-id' then redis.call('XGROUP', 'CREATE', stream, new, info[i + 1]) end
    end
    for _, entry in ipairs(redis.call('XPENDING', stream, old, '-', '+', 1000)) do
      redis.call('XCLAIM', stream, new, entry[2], 0, entry[1], 'FORCE', 'RETRYCOUNT', entry[4], 'JUSTID')
    end
    return redis.call('XGROUP', 'DESTROY', stream, old)";

async fn tables_of(storage: &Storage) -> Arc<dyn Tables> {
    brimful::connect(&storage.url()).await.unwrap().backend().clone().tables().unwrap()
}

async fn apply_additive_steps(storage: &Storage) {
    let (steps, count_filled) = match storage {
        Storage::Redis(redis) => return drop(redis.run(&format!("HSET {REDIS_META} format 1 version 4"))),
        Storage::Sqlite(_) => (SQLITE_ADDITIVE, "SELECT count(size) FROM brimful.sizes"),
        _ => (POSTGRES_ADDITIVE, "SELECT count(size) FROM brimful.messages"),
    };
    let tables = tables_of(storage).await;
    // The second call would fail if the first had not recorded its steps.
    for _ in 0..2 {
        tables.migrate(Format { name: "queues", steps }).await.unwrap();
    }
    let filled = tables.read(Statement::new(count_filled, [])).await.unwrap()[0].integer(0);
    assert_eq!(filled, Some(BACKLOG as i64));
}

async fn a_released_server_carries_on_through_additive_steps(storage: fn() -> Storage) {
    let mut fixture = Fixture::new(storage(), "").await;
    let running = fixture.serve(Version::Released).await;
    fixture.publish(&running, BACKLOG).await;
    fixture.handler.has_seen(CONCURRENCY).await;

    apply_additive_steps(&fixture.storage).await;

    fixture.publish(&running, BACKLOG).await;
    fixture.answer_all();
    fixture.assert_nothing_is_lost(&running).await;
    assert_eq!(broker_failures(&running).await, 0);
    running.stop().await.succeeded();

    for version in [Version::Released, Version::Current] {
        let started_later = fixture.serve(version).await;
        fixture.publish(&started_later, BACKLOG).await;
        fixture.assert_nothing_is_lost(&started_later).await;
        started_later.stop().await.succeeded();
    }
    fixture.assert_nothing_ran_again();
}

/// The release writes to the table of versions without naming its columns, so today's code must not have added any.
async fn a_released_server_adds_its_push_tables_to_today_s_storage(storage: fn() -> Storage) {
    let (fixture, fcm) = (Fixture::new(storage(), "").await, StandIn::start(Rules::default()));
    const OTHER_PART: &[Step] =
        &[Step::additive("CREATE TABLE brimful.a (n int)"), Step::additive("DROP TABLE brimful.a")];
    tables_of(&fixture.storage).await.migrate(Format { name: "other", steps: OTHER_PART }).await.unwrap();

    let push = format!("push: {{ credentials: key.json, endpoint: '{}' }}", fcm.endpoint());
    fixture.project.write("brimful.yml", fixture.project.read("brimful.yml") + &push);
    fixture.project.write("key.json", fcm.key());
    for version in [Version::Released, Version::Current] {
        let (server, token) = (fixture.serve(version).await, format!("{version:?}"));
        let notification = json!({ "tokens": [token], "notification": { "title": "Sale" } });
        Reply::to(server.post("/v1/notifications", notification.to_string())).await.json(202);
        eventually("the push", async || fcm.record().addresses.contains_key(&token)).await;
        server.stop().await.succeeded();
    }
}

async fn broker_failures(server: &Server) -> u64 {
    let metrics = Reply::to(server.get("/metrics")).await.text;
    let lines =
        metrics.lines().filter(|line| line.starts_with("brimful_failures_total") && line.contains(r#"kind="broker""#));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

/// How many messages the released server is handling when a breaking step comes. Its other slots are free.
const IN_FLIGHT: usize = 2;

/// Starts a released server that is paused, with messages in flight and a backlog behind them.
async fn paused_before_a_backlog(storage: Storage) -> (Fixture, Server) {
    // What was in flight is delivered again only when its lease ends, and the test waits for that.
    let mut fixture = Fixture::new(storage, "lease: 5s").await;
    // Its drain would otherwise keep resending verdicts that cannot be stored.
    let server = Server::start(fixture.serve_command(Version::Released).env("SHUTDOWN_TIMEOUT", "2s")).await;
    fixture.publish(&server, IN_FLIGHT).await;
    fixture.handler.has_seen(IN_FLIGHT).await;
    set_paused(&server, &server, true).await;
    fixture.publish(&server, BACKLOG).await;
    (fixture, server)
}

async fn resume(server: &Server) {
    Reply::to(server.post("/v1/queues/q/resume", "")).await.json(200);
}

async fn assert_neither_version_starts(fixture: &Fixture) {
    for version in [Version::Released, Version::Current] {
        output_of(&mut fixture.serve_command(version), b"").await.failed(1, "upgrade Brimful");
    }
}

/// No code reads the format after the trial step, so the tests undo it and let today's server find what is stored.
async fn a_breaking_step_stops_a_released_server_and_loses_nothing(storage: fn() -> Storage) {
    /// Several, so that a server that fails only some of its receives would get to the backlog.
    const FAILED_CALLS: u64 = 10;

    let (mut fixture, running) = paused_before_a_backlog(storage()).await;
    let tables = if fixture.storage.is_sql() { Some(tables_of(&fixture.storage).await) } else { None };
    if let Storage::Redis(redis) = &fixture.storage {
        redis.run(&format!("HSET {REDIS_META} format 4 version 4"));
        redis.call(&["EVAL", RENAME_GROUP, "1", "q", "brimful", "moved"]);
    }
    if let Some(tables) = &tables {
        let steps = if matches!(fixture.storage, Storage::Sqlite(_)) { SQLITE_BREAKING } else { POSTGRES_BREAKING };
        tables.migrate(Format { name: "queues", steps }).await.unwrap();
    }

    resume(&running).await;
    let took_work = |fixture: &Fixture| fixture.handler.seen().iter().any(|request| number(request) >= IN_FLIGHT);
    eventually("failed receives", async || took_work(&fixture) || broker_failures(&running).await >= FAILED_CALLS)
        .await;
    assert_eq!(Reply::to(running.get("/readyz")).await.status, 503);
    // On Redis a publish is a plain XADD, which still works. What it stores is accounted for below.
    let published = fixture.try_publish(&running, 1).await;
    assert_eq!(published.status == 202, !fixture.storage.is_sql(), "{published:#?}");
    fixture.answer_all();
    running.stop().await;
    assert_neither_version_starts(&fixture).await;
    assert!(!took_work(&fixture), "a server took work after the breaking step");

    if let Storage::Redis(redis) = &fixture.storage {
        redis.call(&["EVAL", RENAME_GROUP, "1", "q", "moved", "brimful"]);
        redis.run(&format!("HSET {REDIS_META} format 1"));
    }
    if let Some(tables) = &tables {
        let undo = match fixture.storage {
            Storage::Sqlite(_) => {
                ["ALTER TABLE moved RENAME TO brimful_messages", "UPDATE brimful_meta SET format = 1"]
            }
            _ => ["ALTER TABLE brimful.moved RENAME TO messages", "UPDATE brimful.formats SET version = 1"],
        };
        let (mode, undo) = (WriteMode { exclusive: false, wakes: false }, undo.map(|sql| Statement::new(sql, [])));
        tables.write("queues", mode, undo.into()).await.unwrap();
    }
    fixture.assert_nothing_is_lost(&fixture.serve(Version::Current).await).await;
    let repeats = fixture.handler.seen().iter().filter(|request| number(request) < IN_FLIGHT).count();
    assert!(repeats >= 2 * IN_FLIGHT, "what could not be acknowledged must be delivered again");
}

/// Only the release's scripts check the format. Its plain XREADGROUP and XACK go on working, which is why a breaking
/// step on a stream must also rename the group.
#[tokio::test(flavor = "multi_thread")]
async fn on_a_stream_a_newer_format_alone_does_not_stop_a_released_server_but_loses_nothing() {
    let (fixture, running) = paused_before_a_backlog(Storage::redis()).await;
    let Storage::Redis(redis) = &fixture.storage else { unreachable!() };
    redis.run(&format!("HSET {REDIS_META} format 4 version 4"));

    resume(&running).await;
    fixture.answer_all();
    let last = fixture.published().end - 1;
    eventually("the last message", async || fixture.handler.seen().iter().any(|request| number(request) == last)).await;
    assert!(running.stop().await.stderr.contains("upgrade Brimful"));
    assert_neither_version_starts(&fixture).await;

    // Retries and dead letters need a script, so those entries stayed pending.
    redis.run(&format!("HSET {REDIS_META} format 1"));
    fixture.assert_nothing_is_lost(&fixture.serve(Version::Current).await).await;
}
