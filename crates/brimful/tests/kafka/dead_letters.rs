//! What is particular to dead letters on Kafka. The conformance suite has the rest.

use brimful::{Consumer, ErrorKind, Message, Queue, Raw, Retry, Selection};
use rdkafka::Offset;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::support::{LONG, Log, Topic, depths_become, publish, stats_become};

fn failing(queue: &Queue) -> Consumer {
    queue.consumer().retry(Retry::default().attempts(1)).fallback(|_: Raw| async { Err("no".into()) })
}

#[tokio::test]
async fn the_offset_stays_until_the_dead_letter_is_confirmed() {
    let (topic, small) = (Topic::create(1, &[]).await, Topic::create(1, &[("max.message.bytes", "2000")]).await);
    let (queue, mut incidents) = (topic.queue().await.with_dead_letter_queue(&small.name), Log::new());
    queue.publish(Message::new(vec![b'x'; 5000])).await.unwrap();
    let _running = incidents.watching(failing(&queue)).start().await.unwrap();
    incidents.expect("max.message.bytes").await;
    publish(&queue, [1], 1).await;
    stats_become(&queue, |stats| stats.dead == Some(1) && stats.ready.zip(stats.in_flight) == Some((0, 1))).await;
    assert_eq!(topic.committed(), Offset::Offset(0));
}

#[tokio::test]
async fn a_message_that_dies_twice_is_one_dead_letter_and_a_removal_holds_for_a_new_process() {
    let topic = Topic::create(1, &[]).await;
    let queue = topic.queue().await.with_create(true);
    publish(&queue, 0..3, 3).await;
    for _ in 0..2 {
        // This is what a crash before the commit leaves.
        topic.commit(0, "").await;
        let running = failing(&queue).start().await.unwrap();
        depths_become(&queue, [0, 0, 0]).await;
        assert_eq!(running.counts().received, 3);
        running.drain(LONG).await;
    }
    assert_eq!(queue.delete_dead_letters(Selection::ids([format!("{}:0:1", topic.name)])).await, Ok(1));
    let letters = topic.queue().await.with_create(true).dead_letters(10, None).await.unwrap().messages;
    let mut bodies: Vec<_> = letters.into_iter().map(|letter| letter.body).collect();
    bodies.sort();
    assert_eq!(bodies, ["0", "2"]);
}

#[tokio::test]
async fn a_record_in_a_newer_format_becomes_a_dead_letter_that_says_so() {
    let (topic, mut log) = (Topic::create(1, &[]).await, Log::new());
    let (queue, producer) = (topic.queue().await.with_create(true), topic.config().create::<FutureProducer>().unwrap());
    let headers = OwnedHeaders::new().insert(Header { key: "brimful.format", value: Some("2") });
    producer.send(FutureRecord::<str, str>::to(&topic.name).payload("1").headers(headers), LONG).await.unwrap();
    let _running = log.consumer(&queue).start().await.unwrap();
    depths_become(&queue, [0, 0, 0]).await;
    assert!(queue.dead_letters(1, None).await.unwrap().messages[0].reason.contains("upgrade") && log.rest().is_empty());
}

#[tokio::test]
async fn a_missing_topic_is_an_error_unless_it_may_be_created() {
    let queue = Topic::create(1, &[]).await.queue().await.with_dead_letter_queue("missing");
    let missing = Topic { name: "also-missing".to_owned() }.queue().await;
    for error in [failing(&queue).start().await.unwrap_err(), missing.publish(Message::new("")).await.unwrap_err()] {
        assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("`create: true`"), "{error:?}");
    }
}
