//! Dead-letter queues that others declared, and stored formats.

use brimful::{ErrorKind, Failure, Selection};
use brimful_testbed::eventually;
use lapin::BasicProperties;
use lapin::options::{BasicGetOptions, BasicRejectOptions};

use crate::fixture::{Fixture, LONG, consumer, publish_numbers, table, text, with_low_delivery_limit};

async fn make_dead_letters(queue: &brimful::Queue, count: usize) {
    publish_numbers(queue, count).await;
    let (consumer, mut runs) = consumer(queue);
    let subscription = consumer.start().await.unwrap();
    for _ in 0..count {
        runs.next().await.fail(Failure::permanent("no such order"));
    }
    assert_eq!(subscription.drain(LONG).await.unconfirmed, 0);
}

#[tokio::test]
async fn listing_never_uses_up_a_dead_letter_queue_s_delivery_limit() {
    let rabbit = Fixture::new().await;
    rabbit.declare(&rabbit.name, &[]).await;
    rabbit.declare(&rabbit.dead_name, &with_low_delivery_limit()).await;
    let queue = rabbit.queue().await;
    make_dead_letters(&queue, 3).await;
    for _ in 0..5 {
        let letters = queue.dead_letters(10, None).await.unwrap().messages;
        assert_eq!(letters.iter().map(|letter| &*letter.reason).collect::<Vec<_>>(), ["no such order"; 3]);
        assert_eq!(queue.redrive(Selection::ids(["no such id"])).await, Ok(0));
    }
    assert_eq!(queue.redrive(Selection::All).await, Ok(3));
    rabbit.reaches(&rabbit.name, 3).await;
}

#[tokio::test]
async fn listing_a_full_dead_letter_queue_drops_nothing() {
    let rabbit = Fixture::new().await;
    rabbit.declare(&rabbit.name, &[]).await;
    rabbit.declare(&rabbit.dead_name, &with_low_delivery_limit()).await;
    let queue = rabbit.queue().await;
    make_dead_letters(&queue, 5).await;
    let policy = r#"{"max-length": 2, "overflow": "reject-publish"}"#;
    rabbit.server.control(&["set_policy", &rabbit.name, &format!("^{}", rabbit.dead_name), policy]);
    eventually("the policy applies", async || queue.dead_letters(1, None).await.is_err()).await;
    for _ in 0..5 {
        assert_eq!(queue.dead_letters(1, None).await.unwrap_err().kind(), ErrorKind::Full);
        rabbit.reaches(&rabbit.dead_name, 5).await;
    }
    assert_eq!(queue.redrive(Selection::All).await, Ok(5));
    assert!(queue.dead_letters(1, None).await.unwrap().messages.is_empty());
}

#[tokio::test]
async fn a_redrive_of_many_moves_each_once() {
    let rabbit = Fixture::new().await;
    let queue = rabbit.queue().await.with_create(true);
    make_dead_letters(&queue, 300).await;
    let letters = queue.dead_letters(1000, None).await.unwrap().messages;
    assert_eq!(queue.redrive(Selection::ids(letters.iter().step_by(2).map(|letter| &letter.id))).await, Ok(150));
    assert_eq!(queue.redrive(Selection::All).await, Ok(150));
    assert_eq!(queue.dead_letters(1000, None).await.unwrap().messages, []);
    rabbit.reaches(&rabbit.name, 300).await;
}

#[tokio::test]
async fn a_shared_queue_gives_each_origin_its_own_and_those_that_rabbitmq_moved() {
    let (rabbit, other) = (Fixture::new().await, Fixture::on_a_node_that_is_locked().await);
    let moves = [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(&rabbit.dead_name))];
    rabbit.declare(&rabbit.name, &moves).await;
    let theirs = other.queue().await.with_create(true).with_dead_letter_queue(&rabbit.dead_name);
    make_dead_letters(&theirs, 1).await;
    rabbit.send(&rabbit.name, "rejected", BasicProperties::default()).await;
    let got = rabbit.channel.basic_get(rabbit.name.as_str().into(), BasicGetOptions::default()).await.unwrap().unwrap();
    got.reject(BasicRejectOptions::default()).await.unwrap();
    rabbit.reaches(&rabbit.dead_name, 2).await;

    let queue = rabbit.queue().await;
    let letters = queue.dead_letters(10, None).await.unwrap().messages;
    let [letter] = &letters[..] else { panic!("{letters:?}") };
    assert_eq!((&letter.body[..], &*letter.reason), (&b"rejected"[..], "RabbitMQ moved it here: rejected"));
    assert_eq!(queue.redrive(Selection::ids([&letter.id])).await, Ok(1));
    assert_eq!(queue.delete_dead_letters(Selection::All).await, Ok(0));
    assert_eq!(theirs.dead_letters(10, None).await.unwrap().messages.len(), 1);

    // With its `x-death`, it would expire into a queue that it has died in before.
    let (consumer, mut runs) = consumer(&queue);
    let _subscription = consumer.start().await.unwrap();
    for attempt in 1..=3 {
        let run = runs.next().await;
        assert_eq!((run.is(), run.cx.id()), (("rejected", attempt), letter.id.as_str()));
        run.fail(Failure::retry_after(std::time::Duration::from_millis(200), "not yet"));
    }
}

#[tokio::test]
async fn with_no_dead_letter_queue_a_message_stays() {
    let rabbit = Fixture::new().await;
    rabbit.declare(&rabbit.name, &[]).await;
    let missing = consumer(&rabbit.queue().await.with_dead_letter_queue("missing")).0.start().await.unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::NotFound);
    let project = rabbit.project("retry: { max_backoff: 2s }, routes: { Known: { ignore: true } }");
    project.feed("publish q -", "{\"type\":\"Known\"}\n{\"type\":\"Odd\"}").await.succeeded();
    project.run("serve --until-empty").await.failed(1, "neither handled nor moved");
    assert_eq!(rabbit.take(&rabbit.name).await.data, br#"{"type":"Odd"}"#);
}

#[tokio::test]
async fn a_message_is_kept_if_its_dead_letter_queue_is_deleted() {
    let rabbit = Fixture::new().await;
    rabbit.declare(&rabbit.name, &[]).await;
    rabbit.declare(&rabbit.dead_name, &[]).await;
    let queue = rabbit.queue().await;
    publish_numbers(&queue, 1).await;
    let (consumer, mut runs) = consumer(&queue);
    let subscription = consumer.start().await.unwrap();
    let run = runs.next().await;
    rabbit.channel.queue_delete(rabbit.dead_name.as_str().into(), Default::default()).await.unwrap();
    run.fail(Failure::permanent("never"));
    subscription.drain(LONG).await;
    assert_eq!(subscription.counts().dead, 0);
    assert_eq!(rabbit.take(&rabbit.name).await.data, b"0");
}

#[tokio::test]
async fn a_newer_record_is_used_if_it_allows_that_and_is_otherwise_a_dead_letter() {
    let rabbit = Fixture::new().await;
    let queue = rabbit.queue().await.with_create(true);
    let (consumer, mut runs) = consumer(&queue);
    let _subscription = consumer.start().await.unwrap();
    let with_record = |record| BasicProperties::default().with_headers(table(&[("brimful", text(record))]));
    let record_in_dead_letter = async || {
        let headers = rabbit.take(&rabbit.dead_name).await.properties.headers().clone().unwrap();
        ["brimful", "brimful-dead"].map(|name| headers.inner()[name].as_long_string().unwrap().to_string())
    };
    rabbit.send(&rabbit.name, "usable", with_record(r#"{"v":1,"attempts":4,"type":"T","later":[1]}"#)).await;
    let run = runs.next().await;
    assert_eq!((run.is(), run.cx.message_type()), (("usable", 5), Some("T")));
    run.fail(Failure::permanent("never"));
    assert_eq!(record_in_dead_letter().await[0], r#"{"v":1,"type":"T","later":[1]}"#);

    rabbit.send(&rabbit.name, "too new", with_record(r#"{"v":2,"attempts":[]}"#)).await;
    let [record, death] = record_in_dead_letter().await;
    assert!(record == r#"{"v":2,"attempts":[]}"# && death.contains("upgrade Brimful"), "{record} {death}");
    assert!(runs.are_none());
}
