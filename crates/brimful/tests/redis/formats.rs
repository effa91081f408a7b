//! Storage that another release wrote. The crate's own tests cover migration steps.

use std::future::pending;

use brimful::{ErrorKind, Message, Raw};
use brimful_testbed::Redis;

use crate::support::{Kind, LONG, Recorder, assert_says, eventually, exercise};

on_both_kinds!(
    today_s_queue_is_version_3_of_format_1,
    a_newer_compatible_format_is_used_and_keeps_its_version,
    an_incompatible_format_is_refused_and_left_alone,
    a_running_consumer_stops_taking_work_at_an_incompatible_format,
);

const META: &str = "{q}:brimful:meta";
const STORE_META: &str = "{rooms}:brimful:store";

/// The hash's fields `format` and `version`, as far as they are there.
fn stored_version(server: &Redis, key: &str) -> Vec<String> {
    let fields = server.call(&["HGETALL", key]).texts();
    let value = |name| fields.chunks(2).find(|pair| pair[0] == name).map(|pair| pair[1].clone());
    ["format", "version"].into_iter().filter_map(value).collect()
}

async fn today_s_queue_is_version_3_of_format_1(kind: Kind) {
    let server = Redis::start();
    exercise(&kind.queue(&server.url()).await).await;
    assert_eq!(stored_version(&server, META), ["1", "3"]);
}

async fn a_newer_compatible_format_is_used_and_keeps_its_version(kind: Kind) {
    let server = Redis::start();
    server.run(&format!("HSET {META} format 1 version 7"));
    exercise(&kind.queue(&server.url()).await).await;
    assert_eq!(stored_version(&server, META), ["1", "7"]);
}

async fn an_incompatible_format_is_refused_and_left_alone(kind: Kind) {
    let server = Redis::start();
    server.run(&format!("HSET {META} format 4 version 5"));
    let queue = kind.queue(&server.url()).await;
    let started = queue.consumer().fallback(|_: Raw| pending()).start().await;
    let delayed = queue.publish(Message::new("later").with_delay(LONG)).await;
    for error in [started.unwrap_err(), queue.stats().await.unwrap_err(), delayed.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Format);
        assert_says(&error, &["\"q\" in format 5", "reads format 3", "upgrade"]);
    }
    assert_eq!(server.run("DBSIZE").integer(), 1);
}

async fn a_running_consumer_stops_taking_work_at_an_incompatible_format(kind: Kind) {
    let server = Redis::start();
    let recorder = Recorder::on(&kind.queue(&server.url()).await).await;
    server.run(&format!("HSET {META} format 4 version 4"));
    let refusals = || {
        let stats = server.run("INFO errorstats").text();
        let count = stats.lines().find_map(|line| line.strip_prefix("errorstat_BRIMFULFORMAT:count="));
        count.map_or(0, |count| count.parse::<u32>().unwrap())
    };
    eventually("a refusal", async || refusals() > 0).await;
    kind.add(&server, "waits");
    let before = refusals();
    eventually("more refusals", async || refusals() > before + 5).await;
    assert_eq!(recorder.subscription.counts().received, 0);
    assert_eq!(recorder.subscription.health().error.unwrap().kind(), ErrorKind::Format);
}

#[tokio::test]
async fn the_store_writes_format_1_uses_a_compatible_format_and_refuses_any_other() {
    let server = Redis::start();
    let once = brimful::connect(&server.url()).await.unwrap().once("rooms");
    let create = async |key: &str| once.run(key, |_| async { Ok(7_u32) }).await;
    assert_eq!(create("a").await, Ok(7));
    assert_eq!(stored_version(&server, STORE_META), ["1"]);
    server.run(&format!("HSET {STORE_META} version 2"));
    assert_eq!(create("b").await, Ok(7));
    assert_eq!(stored_version(&server, STORE_META), ["1", "2"]);
    server.run(&format!("HSET {STORE_META} format 2"));
    let error = create("c").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Format);
    assert_says(&error, &["\"rooms\" in format 2", "upgrade"]);
}
