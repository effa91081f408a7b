//! Retries and delays, and the delivery limit that they must not use up.

use std::time::{Duration, Instant};

use brimful::broker::{Membership, ReceiveRequest};
use brimful::{Failure, Message, Retry};
use brimful_testbed::eventually;
use lapin::BasicProperties;

use crate::fixture::{Fixture, LONG, consumer, publish_numbers, table, text, with_low_delivery_limit};

const BRIEF: Duration = Duration::from_millis(30);

#[tokio::test]
async fn retries_and_outages_of_a_route_never_use_up_the_delivery_limit() {
    let rabbit = Fixture::new().await;
    rabbit.declare(&rabbit.name, &with_low_delivery_limit()).await;
    let queue = rabbit.queue().await;
    publish_numbers(&queue, 1).await;
    let (consumer, mut runs) = consumer(&queue);
    let _subscription = consumer.retry(Retry::default().max_backoff(BRIEF)).start().await.unwrap();
    for attempt in 1..=5 {
        for failure in [Failure::unavailable_for(BRIEF, "down"), Failure::retry_after(BRIEF, "not yet")] {
            let run = runs.next().await;
            assert_eq!(run.is(), ("0", attempt));
            run.fail(failure);
        }
    }
    assert_eq!(runs.next().await.is(), ("0", 6));
}

#[tokio::test]
async fn drains_and_pauses_never_use_up_the_delivery_limit() {
    let rabbit = Fixture::new().await;
    rabbit.declare(&rabbit.name, &with_low_delivery_limit()).await;
    let queue = rabbit.queue().await;
    publish_numbers(&queue, 20).await;
    for round in 0..6 {
        let (consumer, mut runs) = consumer(&queue);
        let subscription = consumer.concurrency(2).prefetch(30).start().await.unwrap();
        let running = runs.take(2).await;
        rabbit.reaches(&rabbit.name, 0).await;
        if round % 2 == 0 {
            subscription.pause();
            rabbit.reaches(&rabbit.name, 18).await;
        }
        assert!(running.iter().all(|run| run.cx.attempt() == 1));
        assert_eq!(subscription.cancel().await.unconfirmed, 0);
        rabbit.reaches(&rabbit.name, 20).await;
    }
}

#[tokio::test]
async fn a_delay_is_never_early_nor_held_up_by_a_longer_one_and_can_be_on_time() {
    let rabbit = Fixture::new().await;
    let queue = rabbit.queue().await.with_create(true);
    let (consumer, mut runs) = consumer(&queue);
    let _subscription = consumer.start().await.unwrap();
    queue.publish(Message::new("last").with_delay(LONG)).await.unwrap();
    for delay in [100, 775, 1500].map(Duration::from_millis) {
        // A busy machine makes anything late, so one in time is enough.
        let is_in_time = async || {
            let began = Instant::now();
            queue.publish(Message::new("soon").with_delay(delay)).await.unwrap();
            let (run, took) = (runs.next().await, began.elapsed());
            assert!(run.is() == ("soon", 1) && took >= delay, "{:?} after {took:?}", run.is());
            run.succeed();
            took - delay <= (delay / 5).max(Duration::from_millis(100))
        };
        eventually("a delay that is on time", is_in_time).await;
    }
    assert_eq!(rabbit.queue().await.stats().await.unwrap().delayed, Some(1));
}

#[tokio::test]
async fn a_retry_keeps_another_s_message_whole_and_goes_to_no_other_queue() {
    let rabbit = Fixture::new().await;
    let copied_to = format!("{}-cc", rabbit.name);
    rabbit.declare(&rabbit.name, &[]).await;
    rabbit.declare(&rabbit.dead_name, &[]).await;
    rabbit.declare(&copied_to, &[]).await;
    let (consumer, mut runs) = consumer(&rabbit.queue().await);
    let _subscription = consumer.start().await.unwrap();
    let cc = lapin::types::AMQPValue::FieldArray(vec![text(&copied_to)].into());
    let properties = BasicProperties::default()
        .with_headers(table(&[("CC", cc), ("count", 7.into())]))
        .with_expiration("600000".into())
        .with_correlation_id("c1".into())
        .with_content_type("text/plain".into());
    rabbit
        .channel
        .queue_bind(
            rabbit.name.as_str().into(),
            "amq.topic".into(),
            rabbit.name.as_str().into(),
            Default::default(),
            table(&[]),
        )
        .await
        .unwrap();
    let publish = rabbit.channel.basic_publish(
        "amq.topic".into(),
        rabbit.name.as_str().into(),
        Default::default(),
        b"a",
        properties,
    );
    publish.await.unwrap().await.unwrap();
    for failure in
        [Failure::retry_after(Duration::ZERO, "no"), Failure::retry_after(BRIEF, "no"), Failure::permanent("never")]
    {
        let run = runs.next().await;
        let expected = [
            ("count", "7"),
            ("amqp-exchange", "amq.topic"),
            ("amqp-routing-key", &rabbit.name),
            ("amqp-correlation-id", "c1"),
        ];
        assert_eq!(run.cx.headers().collect::<Vec<_>>(), expected);
        run.fail(failure);
    }
    let letter = rabbit.take(&rabbit.dead_name).await.properties;
    assert_eq!(letter.headers().as_ref().unwrap().inner()["count"], 7.into());
    assert_eq!((letter.content_type(), letter.expiration()), (&Some("text/plain".into()), &None));
    assert_eq!(rabbit.counts(&copied_to).await.0, 0);
}

#[tokio::test]
async fn a_deleted_delay_queue_is_an_error_and_is_made_again() {
    let rabbit = Fixture::new().await;
    let queue = rabbit.queue().await.with_create(true);
    let publish = || queue.publish(Message::new("a").with_delay(Duration::from_secs(3)));
    publish().await.unwrap();
    rabbit.take(&rabbit.name).await;
    for millis in [25, 50, 100, 200, 400, 800, 1600] {
        let name = format!("{}-delay-{millis}ms", rabbit.name);
        rabbit.channel.queue_delete(name.into(), Default::default()).await.unwrap();
    }
    assert!(publish().await.unwrap_err().is_temporary());
    publish().await.unwrap();
    rabbit.take(&rabbit.name).await;
}

#[tokio::test]
async fn a_dead_letter_policy_that_covers_the_delay_queues_changes_no_wait() {
    const WAIT: Duration = Duration::from_millis(300);
    let rabbit = Fixture::new().await;
    let policy = r#"{"dead-letter-exchange": "amq.direct", "dead-letter-routing-key": "dead"}"#;
    rabbit.server.control(&["set_policy", &rabbit.name, &format!("^{}", rabbit.name), policy]);
    let queue = rabbit.queue().await.with_create(true);
    publish_numbers(&queue, 1).await;
    let (consumer, mut runs) = consumer(&queue);
    let _subscription = consumer.start().await.unwrap();
    let (first, began) = (runs.next().await, Instant::now());
    first.fail(Failure::retry_after(WAIT, "not yet"));
    assert_eq!(runs.next().await.is(), ("0", 2));
    assert!(began.elapsed() >= WAIT);
}

#[tokio::test]
async fn a_close_waits_for_prefetched_messages_that_are_being_given_back() {
    const COUNT: usize = 2000;
    let rabbit = Fixture::new().await;
    let queue = rabbit.queue().await.with_create(true);
    let source = queue.backend().subscribe(queue.address(), Membership::new("test", LONG)).await.unwrap();
    // This leaves a prefetch that nothing takes from.
    let request = ReceiveRequest::new(COUNT, Duration::ZERO);
    let stop = request.stop.clone();
    assert!(source.receive(request).await.unwrap().is_empty());
    publish_numbers(&queue, COUNT).await;
    rabbit.reaches(&rabbit.name, 0).await;
    stop.cancel();
    eventually("the first copy", async || rabbit.counts(&rabbit.name).await.0 > 0).await;
    source.close().await;
    let is_settled = async || matches!(rabbit.counts(&rabbit.name).await, (ready, 0) if ready as usize >= COUNT);
    eventually("all are back", is_settled).await;
    assert_eq!(rabbit.counts(&rabbit.name).await.0 as usize, COUNT);
}
