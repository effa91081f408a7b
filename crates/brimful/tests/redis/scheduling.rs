//! What is particular to order, priorities, labels and turns on a stream.

use std::sync::Arc;
use std::time::Duration;

use brimful::broker::{Delivery, KeyTurns, Membership, Outcome, ReceiveRequest, Source, Verdict};
use brimful::{ErrorKind, HeldBy, Limits, Message, Priority, Queue, Raw};
use brimful_testbed::{Cluster, Proxy, Redis};

use crate::support::{Kind, LONG, Recorder, SHORT, assert_says, eventually, in_time, publish, quick_consumer, stream};

/// A member of the group `g` on the stream `q`, which trims.
async fn join(url: &str, adjust: impl FnOnce(&mut Membership)) -> Arc<dyn Source> {
    let (broker, mut membership) = (brimful::connect(url).await.unwrap(), Membership::new("me", LONG));
    adjust(&mut membership);
    let mut address = broker.queue("q").with_group("g").address().clone();
    address.options.set("trim", "true");
    broker.backend().subscribe(&address, membership).await.unwrap()
}

/// Leaves alone what is set aside under `down`.
fn request(max: usize, wait: Duration) -> ReceiveRequest {
    let mut request = ReceiveRequest::new(max, wait);
    request.quotas.push(("down".into(), 0));
    request
}

async fn receive(source: &dyn Source, count: usize) -> Vec<Delivery> {
    let mut all = Vec::new();
    while all.len() < count {
        all.extend(in_time("a receive", source.receive(request((count - all.len()).min(1000), LONG))).await.unwrap());
    }
    all
}

async fn settle(source: &dyn Source, deliveries: &[Delivery], verdict: Verdict) {
    let done: Vec<_> = deliveries.iter().map(|delivery| (delivery, &verdict)).collect();
    assert!(source.settle(&done).await == vec![Outcome::Applied; done.len()]);
}

fn set_aside() -> Verdict {
    Verdict::SetAside { label: "down".into(), by: HeldBy::Breaker }
}

fn calls(server: &Redis, name: &str) -> u64 {
    server.calls().get(name).copied().unwrap_or(0)
}

/// Takes an empty queue through order, turns, limits, each priority, a retry and a dead letter.
async fn exercise_scheduling(queue: &Queue) {
    let limits = Limits::default().rate(1000, Duration::from_secs(1)).concurrency_per_key(2);
    let recorder = Recorder::start(quick_consumer(queue).ordered(true).fair(true).limits(limits).trim(true)).await;
    let messages = [("first", Priority::Low), ("bad", Priority::Normal), ("last", Priority::High)];
    for (body, priority) in messages {
        queue.publish(Message::new(body).with_key("k").with_priority(priority)).await.unwrap();
    }
    assert_eq!(recorder.bodies(4).await, ["first", "bad", "bad", "last"]);
    assert_eq!(recorder.all().await.len(), 4);
    assert_eq!(recorder.subscription.drain(LONG).await.unconfirmed, 0);
    assert_eq!(queue.groups().await.unwrap(), ["g"]);
    queue.remove_group().await.unwrap();
    assert_eq!(queue.groups().await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn it_works_for_the_manual_s_acl_user_without_time_and_in_a_cluster() {
    let rule = include_str!("../../../../docs/redis.md").lines().find(|line| line.starts_with("ACL SETUSER"));
    let server = Redis::start();
    server.run(&rule.unwrap().replace("events", "q").replace(" +time", ""));
    exercise_scheduling(&Kind::Stream.queue(&server.url().replace("://", "://worker:secret@")).await).await;
    assert_eq!(server.run("KEYS *:g").texts(), [""; 0]);
    let cluster = Cluster::start();
    exercise_scheduling(&Kind::Stream.queue(&cluster.url()).await).await;
}

#[tokio::test]
async fn a_list_and_a_broadcast_refuse_order_turns_and_priorities() {
    let server = Redis::start();
    for (queue, name) in
        [(Kind::List.queue(&server.url()).await, "list"), (stream(&server).await.with_broadcast(true), "broadcast")]
    {
        let consumer = || queue.consumer().fallback(|_: Raw| async { Ok(()) });
        assert_says(&consumer().ordered(true).start().await.unwrap_err(), &[name, "turn `ordered` off"]);
        assert_says(&consumer().fair(true).start().await.unwrap_err(), &[name, "turn `fair` off"]);
        let error = queue.publish(Message::new("").with_priority(Priority::High)).await.unwrap_err();
        assert_says(&error, &[name, "a queue of its own"]);
    }
}

#[tokio::test]
async fn another_producer_s_entries_keep_their_order_through_a_crash() {
    let server = Redis::start();
    // Keys that are not text, and keys longer than Brimful's own.
    let keys = [b"plain".to_vec(), b"\xff\xfe".to_vec(), vec![b'x'; 5000]];
    for number in 0..12 {
        server.call(&[&b"XADD"[..], b"q", b"*", b"body", number.to_string().as_bytes(), b"key", &keys[number % 3]]);
    }
    let crashed = join(&server.url(), |member| (member.ordered, member.lease) = (true, SHORT)).await;
    assert_eq!(crashed.receive(request(12, LONG)).await.unwrap().len(), keys.len());
    drop(crashed);
    let source = join(&server.url(), |member| member.ordered = true).await;
    for round in 0..4 {
        let received = receive(&*source, keys.len()).await;
        assert!(source.receive(request(12, Duration::ZERO)).await.unwrap().is_empty());
        let mut numbers: Vec<usize> =
            received.iter().map(|it| str::from_utf8(&it.content.body).unwrap().parse().unwrap()).collect();
        numbers.sort_unstable();
        assert_eq!(numbers, [0, 1, 2].map(|key| 3 * round + key));
        settle(&*source, &received, Verdict::Ack).await;
    }
}

#[tokio::test]
async fn a_redriven_message_waits_for_its_key_though_that_is_not_text() {
    for key in [&b"\xff"[..], b"\xff\x00", b"\x80a\xfe", &[0xfb; 300]] {
        let server = Redis::start();
        for body in [b"first", b"later"] {
            server.call(&[&b"XADD"[..], b"q", b"*", b"key", key, b"body", body]);
        }
        let source = join(&server.url(), |member| member.ordered = true).await;
        settle(&*source, &receive(&*source, 1).await, Verdict::Dead { reason: "no".into(), attempts: 1 }).await;
        let later = receive(&*source, 1).await;
        assert_eq!(stream(&server).await.redrive(brimful::Selection::All).await, Ok(1));
        assert!(source.receive(request(9, Duration::ZERO)).await.unwrap().is_empty());
        settle(&*source, &later, Verdict::Ack).await;
        assert_eq!(receive(&*source, 1).await[0].content.body, "first");
    }
}

#[tokio::test]
async fn what_is_set_aside_or_blocked_is_not_trimmed() {
    let server = Redis::start();
    for command in ["key a body a0", "key a body a1", "key b body b0"] {
        server.run(&format!("XADD q * {command}"));
    }
    let source = join(&server.url(), |member| member.ordered = true).await;
    let heads = receive(&*source, 2).await;
    settle(&*source, &heads[..1], set_aside()).await;
    settle(&*source, &heads[1..], Verdict::Ack).await;
    let before = calls(&server, "xtrim");
    eventually("a trim", async || {
        assert!(source.receive(request(9, Duration::ZERO)).await.unwrap().is_empty());
        calls(&server, "xtrim") > before
    })
    .await;
    source.close().await;

    let recorder = Recorder::start(quick_consumer(&stream(&server).await).ordered(true).trim(true)).await;
    assert_eq!(recorder.bodies(2).await, ["a0", "a1"]);
    eventually("an empty stream", async || server.run("XLEN q").integer() == 0).await;
}

#[tokio::test]
async fn a_sorted_entry_that_another_program_removed_is_counted_and_frees_its_key() {
    let server = Redis::start();
    (1..=3).for_each(|number| drop(server.run(&format!("XADD q {number}-0 key a body {number}"))));
    let source = join(&server.url(), |member| member.ordered = true).await;
    let first = source.receive(request(9, LONG)).await.unwrap();
    server.run("XDEL q 2-0");
    settle(&*source, &first, Verdict::Ack).await;
    assert_eq!(receive(&*source, 1).await[0].content.body, "3");
    assert_eq!(stream(&server).await.stats().await.unwrap().lost_to_trimming, Some(1));
}

#[tokio::test]
async fn a_high_message_passes_a_backlog_that_stays_on_the_plain_path() {
    let server = Redis::start();
    let (queue, source) = (stream(&server).await, join(&server.url(), |_| ()).await);
    publish(&queue, 0..5000).await;
    settle(&*source, &receive(&*source, 100).await, set_aside()).await;
    queue.publish(Message::new("high").with_priority(Priority::High)).await.unwrap();
    let mut only_high = request(1, LONG);
    only_high.priorities = &[Priority::High];
    settle(&*source, &source.receive(only_high).await.unwrap(), Verdict::Ack).await;
    // Nothing but what is set aside has been sorted.
    assert_eq!(server.run("XPENDING q g").items()[0].integer(), 100);

    server.run("CONFIG RESETSTAT");
    for _ in 0..7 {
        settle(&*source, &receive(&*source, 700).await, Verdict::Ack).await;
    }
    assert_eq!([calls(&server, "zadd"), calls(&server, "xack")], [0, 7]);
    assert!(source.receive(request(9, SHORT)).await.unwrap().is_empty());
    let stats = queue.stats().await.unwrap();
    assert_eq!((stats.ready, stats.in_flight), (Some(100), Some(0)));
}

#[tokio::test]
async fn a_probe_leaves_most_of_a_backlog_to_plain_reads_and_does_not_starve_it() {
    let server = Redis::start();
    let source = join(&server.url(), |_| ()).await;
    publish(&stream(&server).await, 0..3000).await;
    settle(&*source, &receive(&*source, 10).await, set_aside()).await;
    for set_aside_first in [true, false] {
        let mut probe = ReceiveRequest::new(1000, LONG);
        (probe.quotas, probe.set_aside_first) = (vec![("down".into(), 1)], set_aside_first);
        let received = source.receive(probe).await.unwrap();
        assert_eq!(received.iter().filter(|delivery| delivery.was_set_aside).count(), 1);
        assert!((2..100).contains(&received.len()), "{}", received.len());
    }
}

#[tokio::test]
async fn a_high_message_that_was_taken_early_waits_for_its_key_once_order_begins() {
    let server = Redis::start();
    let (queue, plain) = (stream(&server).await, join(&server.url(), |_| ()).await);
    queue.publish(Message::new("first").with_key("a")).await.unwrap();
    queue.publish(Message::new("high").with_key("a").with_priority(Priority::High)).await.unwrap();
    let early = receive(&*plain, 1).await;
    assert_eq!(early[0].content.body, "high");
    settle(&*plain, &early, Verdict::Release).await;
    plain.close().await;
    let recorder = Recorder::start(quick_consumer(&queue).ordered(true)).await;
    assert_eq!(recorder.all().await.len(), 2);
    assert_eq!(recorder.bodies(2).await, ["first", "high"]);
}

#[tokio::test]
async fn a_consumer_that_may_take_nothing_only_polls() {
    let server = Redis::start();
    let queue = stream(&server).await;
    queue.publish_all((0..50).map(|_| Message::new("").with_key("a"))).await;
    let source = join(&server.url(), |member| member.key_turns.insert(KeyTurns::default()).window = Some(1)).await;
    receive(&*source, 1).await;
    server.run("CONFIG RESETSTAT");
    assert!(source.receive(request(9, Duration::from_secs(1))).await.unwrap().is_empty());
    assert!(calls(&server, "evalsha") <= 6, "{:?}", server.calls());
}

#[tokio::test]
async fn no_command_has_more_than_3999_arguments() {
    let server = Redis::start();
    let proxy = Proxy::start(&server);
    proxy.limit_arguments(3999);
    publish(&stream(&server).await, 0..4000).await;
    let plain = join(&proxy.url(), |_| ()).await;
    settle(&*plain, &receive(&*plain, 2000).await, set_aside()).await;
    plain.close().await;
    let source = join(&proxy.url(), |member| member.ordered = true).await;
    for verdict in [Verdict::retry(Duration::ZERO), Verdict::Ack] {
        let held = receive(&*source, 2000).await;
        assert!(source.extend(&held.iter().collect::<Vec<_>>()).await == vec![Outcome::Applied; held.len()]);
        settle(&*source, &held, verdict).await;
    }
    assert_eq!(proxy.hits(), 0);
}

#[tokio::test]
async fn a_full_server_refuses_a_high_message_and_is_drained_in_order() {
    let server = Redis::start();
    let queue = stream(&server).await;
    queue.publish_all(["1", "bad", "3"].map(|body| Message::new(body).with_key("a"))).await;
    server.run("CONFIG SET maxmemory 1");
    assert_eq!(
        queue.publish(Message::new("").with_priority(Priority::High)).await.unwrap_err().kind(),
        ErrorKind::Full
    );
    let recorder = Recorder::start(quick_consumer(&queue).ordered(true).fair(true)).await;
    assert_eq!(recorder.bodies(4).await, ["1", "bad", "bad", "3"]);
}

#[tokio::test]
async fn an_ordered_group_that_is_removed_under_its_consumer_is_created_again() {
    let server = Redis::start();
    let recorder = Recorder::start(quick_consumer(&stream(&server).await).ordered(true)).await;
    for (round, command) in ["PING", "FLUSHALL", "DEL q", "XGROUP DESTROY q g"].into_iter().enumerate() {
        server.run(command);
        server.run("XADD q * key a body bad");
        server.run("XADD q * key a body next");
        assert_eq!(recorder.bodies(3 * round + 3).await[3 * round..], ["bad", "bad", "next"], "after {command}");
        assert_eq!(recorder.all().await.len(), 3 * round + 3);
    }
}
