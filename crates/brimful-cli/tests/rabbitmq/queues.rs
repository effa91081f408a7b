//! Queues that others declared, prefetch, and what publishing refuses.

use std::time::Duration;

use brimful::{ErrorKind, Failure, Message};
use brimful_testbed::eventually;
use lapin::BasicProperties;

use crate::fixture::{Fixture, LONG, Run, consumer, publish_numbers, text};
use crate::support::{Project, Receiver, Reply, route_to};

#[tokio::test]
async fn another_s_queue_works_and_keeps_its_arguments() {
    for kind in ["classic", "quorum"] {
        let rabbit = Fixture::new().await;
        let arguments = [("x-queue-type", text(kind)), ("x-max-length", 50.into())];
        rabbit.declare(&rabbit.name, &arguments).await;
        rabbit.send(&rabbit.name, "theirs", BasicProperties::default()).await;
        let queue = rabbit.queue().await.with_create(true);
        let (consumer, mut runs) = consumer(&queue);
        let subscription = consumer.start().await.unwrap();
        let first = runs.next().await;
        let id = first.cx.id().to_owned();
        first.fail(Failure::retry_after(Duration::from_millis(10), "not yet"));
        let second = runs.next().await;
        assert_eq!((second.is(), second.cx.id()), (("theirs", 2), id.as_str()));
        second.succeed();
        assert_eq!(subscription.drain(LONG).await.unconfirmed, 0);
        rabbit.declare(&rabbit.name, &arguments).await;
        assert_eq!(rabbit.counts(&rabbit.name).await.0, 0);
    }
}

#[tokio::test]
async fn the_manual_s_settings_are_valid_and_a_check_creates_nothing() {
    let (rabbit, page) = (Fixture::new().await, include_str!("../../../../docs/rabbitmq.md"));
    let settings = page.split("```").nth(1).unwrap().trim_start_matches("yml");
    let settings = settings.replace("amqp://user:password@rabbit.internal:5672/shop", &rabbit.server.url());
    let project = Project::with(&settings.replace("name: orders", &format!("name: {}", rabbit.name)));
    project.run("check").await.succeeded();
    project.run("status").await.succeeded();
    assert_eq!(rabbit.queue().await.stats().await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn prefetch_follows_the_slots() {
    let rabbit = Fixture::new().await;
    let queue = rabbit.queue().await.with_create(true);
    publish_numbers(&queue, 100).await;
    let (consumer, mut runs) = consumer(&queue);
    let subscription = consumer.concurrency(5).prefetch(0).start().await.unwrap();
    let mut running = runs.take(5).await;
    assert_eq!(rabbit.counts(&rabbit.name).await.0, 95);
    subscription.set_concurrency(40);
    running.extend(runs.take(35).await);
    assert_eq!(rabbit.counts(&rabbit.name).await.0, 60);

    // The acknowledgements bring more than two slots can use, and those go back with no attempt spent.
    subscription.set_concurrency(2);
    running.into_iter().for_each(Run::succeed);
    let running = runs.take(2).await;
    eventually("the acknowledgements", async || subscription.counts().acknowledged == 40).await;
    rabbit.reaches(&rabbit.name, 58).await;
    running.into_iter().for_each(Run::succeed);
    for _ in 0..58 {
        let run = runs.next().await;
        assert_eq!(run.cx.attempt(), 1);
        run.succeed();
    }
}

#[tokio::test]
async fn acknowledging_many_at_once_leaves_out_what_still_runs() {
    let rabbit = Fixture::new().await;
    let queue = rabbit.queue().await.with_create(true);
    publish_numbers(&queue, 500).await;
    let (consumer, mut runs) = consumer(&queue);
    let subscription = consumer.start().await.unwrap();
    let mut stuck = Vec::new();
    for _ in 0..500 {
        let run = runs.next().await;
        if ["7", "300"].contains(&run.is().0) { stuck.push(run) } else { run.succeed() }
    }
    eventually("the acknowledgements", async || subscription.counts().acknowledged == 498).await;
    subscription.cancel().await;
    rabbit.reaches(&rabbit.name, 2).await;
    let mut left = [rabbit.take(&rabbit.name).await.data, rabbit.take(&rabbit.name).await.data];
    left.sort();
    assert_eq!(left, [&b"300"[..], b"7"]);
}

#[tokio::test]
async fn a_drain_passes_on_a_burst_of_single_acknowledgements() {
    for ordered in [false, true] {
        let rabbit = Fixture::new().await;
        let queue = rabbit.queue().await.with_create(true).with_single_active_consumer(ordered);
        publish_numbers(&queue, 400).await;
        let (consumer, mut runs) = consumer(&queue);
        let subscription = consumer.ordered(ordered).concurrency(400).start().await.unwrap();
        let mut running = runs.take(400).await;
        // While the first is open, no acknowledgement can cover several.
        let _first = running.remove(0);
        running.into_iter().for_each(Run::succeed);
        eventually("the acknowledgements", async || subscription.counts().acknowledged == 399).await;
        subscription.cancel().await;
        eventually("the first", async || rabbit.counts(&rabbit.name).await.0 > 0).await;
        // Its confirm shows that the queue has caught up.
        rabbit.send(&rabbit.name, "last", BasicProperties::default()).await;
        assert_eq!(rabbit.counts(&rabbit.name).await.0, 2);
    }
}

#[tokio::test]
async fn a_message_that_no_queue_takes_is_an_error() {
    let rabbit = Fixture::new().await;
    let queue = rabbit.queue().await;
    let messages = [Message::new("a"), Message::new("b")];
    let mut errors: Vec<_> = queue.publish_all(messages).await.into_iter().map(Result::unwrap_err).collect();
    errors.push(queue.publish(Message::new("later").with_delay(LONG)).await.unwrap_err());
    errors.push(consumer(&queue).0.start().await.unwrap_err());
    for error in errors {
        assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("create: true"), "{error:?}");
    }
    rabbit.project("routes: { T: { ignore: true } }").run("check").await.failed(1, "create: true");
}

#[tokio::test]
async fn a_full_queue_refuses_only_what_does_not_fit() {
    let rabbit = Fixture::new().await;
    rabbit.declare(&rabbit.name, &[("x-max-length", 2.into()), ("x-overflow", text("reject-publish"))]).await;
    let results = rabbit.queue().await.publish_all(["a", "b", "c"].map(Message::new)).await;
    let kinds: Vec<_> = results.iter().map(|result| result.as_ref().err().map(brimful::Error::kind)).collect();
    assert_eq!(kinds, [None, None, Some(ErrorKind::Full)]);
}

#[tokio::test]
async fn headers_beyond_a_frame_fail_their_own_message_alone() {
    let rabbit = Fixture::new().await;
    let large = (0..20).fold(Message::new("large"), |it, n| it.with_header(format!("h{n}"), "x".repeat(8000)));
    let results = rabbit.queue().await.with_create(true).publish_all([large, Message::new("small")]).await;
    assert_eq!(results[0].as_ref().unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(rabbit.take(&rabbit.name).await.data, b"small");
}

#[tokio::test]
async fn a_consumer_outlives_the_deletion_of_its_queue() {
    let rabbit = Fixture::new().await;
    rabbit.declare(&rabbit.name, &[]).await;
    let (consumer, mut runs) = consumer(&rabbit.queue().await);
    let subscription = consumer.start().await.unwrap();
    eventually("a consumer", async || rabbit.counts(&rabbit.name).await.1 > 0).await;
    rabbit.channel.queue_delete(rabbit.name.as_str().into(), Default::default()).await.unwrap();
    eventually("an error", async || subscription.health().error.is_some()).await;
    rabbit.declare(&rabbit.name, &[]).await;
    rabbit.send(&rabbit.name, "again", BasicProperties::default()).await;
    assert_eq!(runs.next().await.is(), ("again", 1));
}

#[tokio::test]
async fn schedules_limits_and_idempotency_keys_go_through_the_store() {
    let (rabbit, receiver) = (Fixture::new().await, Receiver::accepting().await);
    let project = Project::with(&format!(
        "broker: '{}'\nstore: sqlite://store.db\nserver: {{ listen: '127.0.0.1:0' }}\n\
         queues: {{ q: {{ name: {}, create: true, limits: {{ concurrency: 1 }}, {} }} }}\n\
         schedules: {{ tick: {{ every: 1s, queue: q, type: Tick }} }}",
        rabbit.server.url(),
        rabbit.name,
        route_to(&receiver),
    ));
    let server = project.serve().await;
    receiver.has_seen(1).await;
    assert_eq!(receiver.seen()[0].header("brimful-type"), "Tick");
    let publish = || Reply::to(server.post("/v1/queues/q/messages", "{}").header("Idempotency-Key", "k"));
    assert_eq!(publish().await.json(202)["id"], publish().await.json(202)["id"]);
}
