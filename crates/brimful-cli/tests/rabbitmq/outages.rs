//! Lost connections, alarms and `consumer_timeout`.

use std::time::Duration;

use brimful::broker::{Membership, Outcome, ReceiveRequest, Verdict};
use brimful::{Failure, Message};
use brimful_testbed::{RabbitMq, Relay, eventually, in_time};

use crate::fixture::{Fixture, LONG, NODE, consumer, publish_numbers, text};
use crate::support::Reply;

#[tokio::test]
async fn an_old_tag_is_not_acknowledged_on_a_new_channel() {
    let rabbit = Fixture::new().await;
    let (direct, relay) = (rabbit.queue().await.with_create(true), Relay::start(rabbit.server.port()));
    publish_numbers(&direct, 1).await;
    let broker = brimful::connect(&RabbitMq::url_at(relay.port())).await.unwrap();
    let source = broker.backend().subscribe(direct.address(), Membership::new("test", LONG)).await.unwrap();
    let receive = async || loop {
        if let Ok(mut one) = source.receive(ReceiveRequest::new(1, LONG)).await {
            return one.remove(0);
        }
    };
    let old = in_time("a delivery", receive()).await;
    relay.cut();
    // Another consumer finishes that message, so that the next channel's first tag is another's.
    rabbit.take(&rabbit.name).await;
    direct.publish(Message::new("other")).await.unwrap();
    let new = in_time("a delivery", receive()).await;
    assert_eq!((new.receipt.position, &new.content.body[..]), (old.receipt.position, &b"other"[..]));
    assert_eq!(source.settle(&[(&old, &Verdict::Ack)]).await, [Outcome::Lost]);
    drop(source);
    assert_eq!(rabbit.take(&rabbit.name).await.data, b"other");
}

#[tokio::test]
async fn a_lost_connection_stops_its_handlers_long_before_their_renewal() {
    let rabbit = Fixture::new().await;
    let relay = Relay::start(rabbit.server.port());
    let queue = rabbit.queue_at(&RabbitMq::url_at(relay.port())).await.with_create(true);
    publish_numbers(&queue, 1).await;
    let (consumer, mut runs) = consumer(&queue);
    let _subscription = consumer.concurrency(1).start().await.unwrap();
    let mut first = runs.next().await;
    relay.cut();
    first.is_stopped().await;
    assert_eq!(runs.next().await.is(), ("0", 2));
    eventually("publishing", async || queue.publish(Message::new("1")).await.is_ok()).await;
}

#[tokio::test]
async fn a_lost_connection_stops_the_handlers_of_a_paused_consumer_too() {
    let rabbit = Fixture::new().await;
    let relay = Relay::start(rabbit.server.port());
    let queue = rabbit.queue_at(&RabbitMq::url_at(relay.port())).await.with_create(true);
    publish_numbers(&queue, 2).await;
    let (consumer, mut runs) = consumer(&queue);
    let subscription = consumer.concurrency(1).prefetch(5).start().await.unwrap();
    let mut first = runs.next().await;
    rabbit.reaches(&rabbit.name, 0).await;
    subscription.pause();
    // The other message comes back once the channel has no consumer.
    rabbit.reaches(&rabbit.name, 1).await;
    relay.cut();
    first.is_stopped().await;
}

#[tokio::test]
async fn a_silent_consumer_s_messages_go_to_another_after_about_a_lease() {
    let rabbit = Fixture::new().await;
    let (direct, relay) = (rabbit.queue().await.with_create(true), Relay::start(rabbit.server.port()));
    publish_numbers(&direct, 1).await;
    let (consumer, mut runs) = consumer(&rabbit.queue_at(&RabbitMq::url_at(relay.port())).await);
    let subscription = consumer.lease(Duration::from_secs(4)).start().await.unwrap();
    let mut first = runs.next().await;
    relay.silence();
    subscription.pause();
    first.is_stopped().await;
    assert_eq!(rabbit.take(&rabbit.name).await.data, b"0");
}

#[tokio::test]
async fn a_timeout_that_could_outlast_the_consumer_timeout_gets_a_warning() {
    let rabbit = Fixture::new().await;
    for (option, timeout, warns) in [
        ("", "31m", true),
        ("", "29m", false),
        ("?consumer_timeout=2h", "1h", false),
        ("?consumer_timeout=1m", "2m", true),
    ] {
        let settings = format!("create: true, routes: {{ T: {{ exec: ['true'], timeout: {timeout} }} }}");
        let log = rabbit.project_at(&(rabbit.server.url() + option), &settings).serve().await.log();
        assert_eq!(log.contains("could outlast RabbitMQ's `consumer_timeout`"), warns, "{option} {timeout}: {log}");
    }
}

#[tokio::test]
async fn a_message_that_outlasts_the_consumer_timeout_runs_again_and_the_error_says_why() {
    let rabbit = Fixture::new().await;
    rabbit.declare(&rabbit.name, &[("x-queue-type", text("quorum")), ("x-consumer-timeout", 1000.into())]).await;
    let queue = rabbit.queue().await;
    publish_numbers(&queue, 1).await;
    let ((consumer, mut runs), (errors, mut reported)) = (consumer(&queue), tokio::sync::watch::channel(String::new()));
    let hook = move |incident: &brimful::Incident| errors.send_modify(|all| *all += &format!("{incident:?}"));
    let _subscription = consumer.on_error(hook).start().await.unwrap();
    runs.next().await.is_stopped().await;
    assert_eq!(runs.next().await.is(), ("0", 2));
    in_time("the error", reported.wait_for(|all| all.contains("raise its `consumer_timeout`"))).await.unwrap();
}

/// A memory alarm, which ends when this is dropped.
struct Alarm(&'static RabbitMq);

impl Alarm {
    fn raise(server: &'static RabbitMq) -> Self {
        server.control(&["set_vm_memory_high_watermark", "0"]);
        Self(server)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.0.control(&["set_vm_memory_high_watermark", "0.6"]);
    }
}

#[tokio::test]
async fn a_memory_alarm_stops_publishers_with_503_while_consuming_and_retries_go_on() {
    RabbitMq::shared();
    let _alone = NODE.write().await;
    let rabbit = Fixture::on_a_node_that_is_locked().await;
    let queue = rabbit.queue().await.with_create(true);
    publish_numbers(&queue, 30).await;
    let project = Fixture::on_a_node_that_is_locked().await.project("create: true");
    let server = project.serve().await;
    let publish = || Reply::to(server.post("/v1/queues/q/messages", "{}"));

    let alarm = Alarm::raise(rabbit.server);
    eventually("a refusal", async || publish().await.status != 202).await;
    publish().await.is_problem(503, "alarm");
    eventually("a refusal", async || {
        queue.publish(Message::new("").with_delay(LONG)).await.is_err_and(|it| it.to_string().contains("alarm"))
    })
    .await;
    let (consumer, mut runs) = consumer(&queue);
    let subscription = consumer.concurrency(3).start().await.unwrap();
    for _ in 0..60 {
        let run = runs.next().await;
        if run.cx.attempt() == 1 {
            run.fail(Failure::retry_after(Duration::from_millis(10), "not yet"))
        } else {
            run.succeed()
        }
    }
    eventually("the acknowledgements", async || subscription.counts().acknowledged == 30).await;

    drop(alarm);
    eventually("publishing", async || publish().await.status == 202).await;
}
