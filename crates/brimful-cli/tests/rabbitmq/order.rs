//! Order per key, and what it needs of a queue.

use std::time::Duration;

use brimful::{Batching, Failure, Message, Queue};
use brimful_testbed::eventually;
use lapin::types::AMQPValue;

use crate::fixture::{Fixture, LONG, consumer, text};

const SINGLE: (&str, AMQPValue) = ("x-single-active-consumer", AMQPValue::Boolean(true));

/// Each body's first letter is its key.
async fn publish_keyed(queue: &Queue, bodies: &[&'static str]) {
    let results = queue.publish_all(bodies.iter().map(|body| Message::new(*body).with_key(&body[..1]))).await;
    assert!(results.iter().all(Result::is_ok), "{results:?}");
}

#[tokio::test]
async fn the_next_consumer_gets_nothing_until_the_active_one_has_drained() {
    for kind in ["quorum", "classic"] {
        let rabbit = Fixture::new().await;
        rabbit.declare(&rabbit.name, &[("x-queue-type", text(kind)), SINGLE]).await;
        let queue = rabbit.queue().await;
        publish_keyed(&queue, &["a1", "a2", "b1"]).await;
        let [(first, mut first_runs), (second, mut second_runs)] = [consumer(&queue), consumer(&queue)];
        let first = first.ordered(true).concurrency(1).prefetch(0).start().await.unwrap();
        let a1 = first_runs.next().await;
        let second = second.ordered(true).concurrency(1).prefetch(0).start().await.unwrap();
        second.wait_active().await.unwrap();
        let finish = async {
            publish_keyed(&queue, &["a3"]).await;
            rabbit.reaches(&rabbit.name, 0).await;
            assert!(second_runs.are_none());
            a1.succeed();
        };
        assert_eq!(tokio::join!(biased; first.drain(LONG), finish).0.unconfirmed, 0);
        for body in ["a2", "b1", "a3"] {
            let run = second_runs.next().await;
            assert_eq!(run.is(), (body, 1));
            run.succeed();
        }
        second.drain(LONG).await;
    }
}

#[tokio::test]
async fn a_paused_consumer_makes_way_and_comes_back() {
    let rabbit = Fixture::new().await;
    let queue = rabbit.queue().await.with_create(true).with_single_active_consumer(true);
    publish_keyed(&queue, &["a1", "a2"]).await;
    let (consumer, mut runs) = consumer(&queue);
    let subscription = consumer.ordered(true).start().await.unwrap();
    let a1 = runs.next().await;
    subscription.pause();
    a1.fail(Failure::retry_after(LONG, "not yet"));
    eventually("no consumer", async || rabbit.counts(&rabbit.name).await == (2, 0)).await;
    subscription.resume();
    let a1 = runs.next().await;
    assert_eq!(a1.is(), ("a1", 2));
    a1.succeed();
    assert_eq!(runs.next().await.is(), ("a2", 1));
}

#[tokio::test]
async fn a_retry_holds_only_its_key() {
    let rabbit = Fixture::new().await;
    let queue = rabbit.queue().await.with_create(true).with_single_active_consumer(true);
    publish_keyed(&queue, &["a1", "a2", "b1", "b2"]).await;
    let (consumer, mut runs) = consumer(&queue);
    let _subscription = consumer.ordered(true).concurrency(1).prefetch(0).start().await.unwrap();
    runs.next().await.fail(Failure::retry_after(LONG, "not yet"));
    runs.next().await.fail(Failure::retry_after(Duration::from_millis(10), "not yet"));
    for expected in [("b1", 2), ("b2", 1)] {
        let run = runs.next().await;
        assert_eq!(run.is(), expected);
        run.succeed();
    }
}

#[tokio::test]
async fn a_batch_takes_several_of_a_key_in_order() {
    let rabbit = Fixture::new().await;
    let queue = rabbit.queue().await.with_create(true).with_single_active_consumer(true);
    let messages = (0..60).map(|number| Message::new(number.to_string()).with_type("T").with_key("k"));
    assert!(queue.publish_all(messages).await.iter().all(Result::is_ok));
    let (handled, mut batches) = tokio::sync::watch::channel(Vec::new());
    let handler = move |numbers: Vec<u32>| {
        handled.send_modify(|batches| batches.push(numbers));
        async { Ok(()) }
    };
    let consumer =
        queue.consumer().ordered(true).on_batch("T", Batching::new(10, Duration::from_millis(10)).per_key(5), handler);
    let _subscription = consumer.start().await.unwrap();
    let batches =
        brimful_testbed::in_time("all", batches.wait_for(|batches| batches.concat().len() >= 60)).await.unwrap();
    assert_eq!(batches.concat(), Vec::from_iter(0..60));
    assert_eq!(batches.iter().map(Vec::len).max(), Some(5));
}

#[tokio::test]
async fn what_can_be_checked_of_another_s_queue_is_checked() {
    const ORDERED: &str = "ordered: true, routes: { T: { ignore: true } }";
    let quorum = || ("x-queue-type", text("quorum"));
    for arguments in [vec![], vec![quorum(), ("x-max-length", 9.into())]] {
        let rabbit = Fixture::new().await;
        rabbit.declare(&rabbit.name, &arguments).await;
        rabbit.project(ORDERED).run("serve").await.failed(2, "has no single active consumer");
    }
    let cases = [
        (vec![SINGLE, quorum()], true),
        (vec![SINGLE, quorum(), ("x-delivery-limit", 5.into()), ("x-message-ttl", 9000.into())], true),
        (vec![SINGLE, quorum(), ("x-delivery-limit", (-1).into())], false),
        (vec![SINGLE, quorum(), ("x-dead-letter-exchange", text("amq.fanout"))], false),
        (vec![SINGLE, ("x-max-priority", 3.into())], false),
    ];
    for (arguments, warns) in cases {
        let rabbit = Fixture::new().await;
        rabbit.declare(&rabbit.name, &arguments).await;
        let log = rabbit.project(ORDERED).serve().await.log();
        assert_eq!(
            (log.contains("WARN"), log.contains("RabbitMQ drops the message")),
            (warns, warns),
            "{arguments:?}: {log}"
        );
        assert!(!log.contains("ERROR"), "{log}");
        rabbit.declare(&rabbit.name, &arguments).await;
    }
    let rabbit = Fixture::new().await;
    let log = rabbit.project(&format!("create: true, {ORDERED}")).serve().await.log();
    assert!(!log.contains("WARN"), "{log}");
    let log = rabbit.project_at(&rabbit.server.url().replace("brimful:", "reader:"), ORDERED).serve().await.log();
    assert!(log.contains("cannot check this queue's arguments"), "{log}");
}
