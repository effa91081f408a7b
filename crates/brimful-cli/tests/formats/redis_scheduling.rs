//! Version 2 of a stream's side keys, whose subqueues the release leaves alone.

use std::sync::Arc;
use std::time::Duration;

use brimful::HeldBy;
use brimful::broker::{Delivery, Membership, Outcome, ReceiveRequest, Source, Verdict};
use brimful_testbed::Redis;

use crate::fixture::{CONCURRENCY, Fixture, KEYS, Storage, Version, number, set_paused};
use crate::support::{Server, eventually};

pub const BACKLOG: usize = 5 * KEYS;
const LONG: Duration = Duration::from_secs(600);

pub fn redis(fixture: &Fixture) -> &Redis {
    let Storage::Redis(redis) = &fixture.storage else { unreachable!() };
    redis
}

/// A released server that trims has published a backlog, and is paused.
pub async fn released_backlog() -> (Fixture, Server) {
    let mut fixture = Fixture::new(Storage::redis(), "trim: true").await;
    let released = fixture.serve(Version::Released).await;
    set_paused(&released, &released, true).await;
    // Its last read must end before there is anything to take.
    eventually("the end of the read", async || redis(&fixture).info("blocked_clients") == "0").await;
    fixture.publish(&released, BACKLOG).await;
    fixture.answer_all();
    (fixture, released)
}

/// Today's code joins the group, and takes one message of each key.
async fn take_heads(fixture: &Fixture, ordered: bool) -> (Arc<dyn Source>, Vec<Delivery>) {
    let (broker, mut membership) =
        (brimful::connect(&fixture.storage.url()).await.unwrap(), Membership::new("new", LONG));
    membership.ordered = ordered;
    let source = broker.backend().subscribe(broker.queue("q").address(), membership).await.unwrap();
    let heads = source.receive(ReceiveRequest::new(if ordered { 2 * KEYS } else { KEYS }, LONG)).await.unwrap();
    assert_eq!(heads.len(), KEYS);
    (source, heads)
}

async fn set_aside_and_leave(source: &dyn Source, deliveries: &[Delivery]) {
    let verdict = Verdict::SetAside { label: "Numbered".into(), by: HeldBy::Breaker };
    let done: Vec<_> = deliveries.iter().map(|delivery| (delivery, &verdict)).collect();
    assert_eq!(source.settle(&done).await, vec![Outcome::Applied; done.len()]);
    source.close().await;
}

/// Waits until the released server has read and trimmed a few more times.
async fn several_polls(redis: &Redis) {
    let calls = || ["xreadgroup", "xtrim"].map(|name| redis.calls().get(name).copied().unwrap_or(0));
    let before = calls();
    eventually("polls", async || calls().iter().zip(before).all(|(now, before)| *now > before + 3)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_released_server_works_past_what_is_set_aside_and_does_not_trim_it() {
    let (fixture, released) = released_backlog().await;
    let (source, heads) = take_heads(&fixture, false).await;
    set_aside_and_leave(&*source, &heads).await;
    set_paused(&released, &released, false).await;
    eventually("the rest", async || fixture.handler.seen().iter().any(|it| number(it) == BACKLOG - 1)).await;
    several_polls(redis(&fixture)).await;
    assert!(fixture.handler.seen().iter().all(|request| number(request) >= KEYS));

    let current = fixture.serve(Version::Current).await;
    fixture.assert_nothing_is_lost(&current).await;
    fixture.assert_nothing_ran_again();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_released_server_gets_nothing_from_an_ordered_group_until_order_ends() {
    let (mut fixture, released) = released_backlog().await;
    let (source, heads) = take_heads(&fixture, true).await;
    set_aside_and_leave(&*source, &heads).await;
    set_paused(&released, &released, false).await;
    fixture.publish(&released, BACKLOG).await;
    several_polls(redis(&fixture)).await;
    assert_eq!((fixture.handler.count(), redis(&fixture).run("XLEN q").integer()), (0, 2 * BACKLOG as i64));

    // This server does not ask for order.
    let current = fixture.serve(Version::Current).await;
    fixture.assert_nothing_is_lost(&current).await;
    current.stop().await.succeeded();
    fixture.publish(&released, CONCURRENCY).await;
    fixture.assert_nothing_is_lost(&released).await;
    fixture.assert_nothing_ran_again();
}

#[tokio::test(flavor = "multi_thread")]
async fn order_begins_with_the_release_s_backlog_and_retries() {
    let mut fixture = Fixture::new(Storage::redis(), "ordered: '${ORDERED}'").await;
    let released = Server::start(fixture.serve_command(Version::Released).env("ORDERED", "false")).await;
    // It holds the first messages, one of which fails once.
    fixture.publish(&released, BACKLOG).await;
    fixture.handler.has_seen(CONCURRENCY).await;
    let current = Server::start(fixture.serve_command(Version::Current).env("ORDERED", "true")).await;
    eventually("order", async || redis(&fixture).run("XINFO GROUPS q").items().len() == 2).await;
    fixture.answer_all();

    fixture.assert_nothing_is_lost(&current).await;
    fixture.assert_nothing_ran_again();
    let requests = fixture.handler.seen();
    assert!(requests.iter().all(|it| Version::of(it) == Version::Current || number(it) < CONCURRENCY));
    let numbers: Vec<_> = requests.iter().map(number).collect();
    assert!((0..KEYS).all(|key| numbers.iter().filter(|number| *number % KEYS == key).is_sorted()), "{numbers:?}");
}
