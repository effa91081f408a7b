//! The dead-letter queue, shared or missing.

use std::time::Duration;

use brimful::{Context, Failure, Message, Raw, Selection};
use serde_json::{Value, json};

use crate::mock::Step;
use crate::support::{
    Rig, assert_says, attributes_of, create, fresh_name, handle, redrive_to, soon, sqs, text, watching,
};

async fn bury_all(rig: &Rig) {
    let subscription = rig.consumer().fallback(|_: Raw| async { Err(Failure::permanent("no")) }).start().await.unwrap();
    soon(subscription.wait_idle()).await.unwrap();
    subscription.drain(Duration::from_secs(30)).await;
}

#[tokio::test]
async fn an_unreadable_message_keeps_its_bytes_and_is_deleted_only_after_its_copy_is_taken() {
    #[derive(serde::Deserialize)]
    struct Order {}
    let rig = Rig::standard().await;
    for body in [r#"{"id":"#, "null"] {
        rig.send(body, json!({})).await;
    }
    rig.mock.spoil("SendMessageBatch", 3, Step::Refuse(500, "InternalError"));
    rig.mock.spoil("DeleteMessageBatch", 1, Step::FailEntries(vec![(0, "InternalError", false)]));
    let subscription = rig.consumer().fallback(|_: Order| async { Ok(()) }).start().await.unwrap();
    soon(rig.mock.sees("DeleteMessageBatch", 1)).await;
    assert!(rig.mock.calls("SendMessageBatch").len() > 3);
    soon(subscription.wait_idle()).await.unwrap();
    let mut letters = rig.queue.dead_letters(10, None).await.unwrap().messages;
    letters.sort_by_key(|letter| letter.body.clone());
    assert_eq!(letters.iter().map(|letter| &letter.body).collect::<Vec<_>>(), ["null", r#"{"id":"#]);
    assert!(letters[0].reason.contains("Order"), "{letters:?}");
}

#[tokio::test]
async fn a_fifo_message_with_ten_attributes_dies_and_is_redriven_whole_twice_over() {
    let rig = Rig::fifo().await;
    let mut attributes: Value = (0..7).map(|n| (format!("a{n}"), text("x"))).collect();
    attributes["type"] = text("Unknown");
    attributes["y"] = json!({ "DataType": "Number.java.lang.Long", "StringValue": "7" });
    attributes["z"] = json!({ "DataType": "Binary", "BinaryValue": "/wA=" });
    rig.send("body", attributes).await;
    let id = rig.peek().await[0]["MessageId"].clone();
    for _ in 0..2 {
        let subscription = rig.consumer().on("Known", |_: Raw| async { Ok(()) }).start().await.unwrap();
        soon(subscription.wait_idle()).await.unwrap();
        subscription.drain(Duration::from_secs(30)).await;
        assert_eq!(rig.queue.redrive(Selection::ids(id.as_str())).await, Ok(1));
    }
    assert_eq!(rig.peek().await[0]["MessageAttributes"]["type"]["StringValue"], "Unknown");
    let cx = handle(rig.consumer(), 1).await.remove(0);
    assert_eq!((Some(cx.id()), cx.key(), cx.attempt(), cx.headers().count()), (id.as_str(), Some("group"), 1, 9));
    assert_eq!((cx.header("y"), cx.header("z")), (Some("7"), Some("base64:/wA=")));
}

#[tokio::test]
async fn other_queues_messages_in_a_shared_dead_letter_queue_are_left_alone() {
    let shared = create(&fresh_name(""), json!({})).await;
    let ours = Rig::with("", redrive_to(&shared, 1).await).await;
    let theirs = Rig::with("", redrive_to(&shared, 1000).await).await;
    sqs("SendMessage", json!({ "QueueUrl": shared, "MessageBody": "of unknown origin" })).await;
    theirs.publish_numbers(15).await;
    ours.publish([Message::new("buried")]).await;
    tokio::join!(bury_all(&theirs), bury_all(&ours));
    ours.publish([Message::new("moved by SQS")]).await;
    assert_eq!((ours.peek().await.len(), ours.peek().await.len()), (1, 0));

    let letters = ours.queue.dead_letters(100, None).await.unwrap().messages;
    let listed: Vec<_> = letters.iter().map(|letter| (&letter.body[..], &*letter.reason)).collect();
    assert_eq!(listed, [(&b"moved by SQS"[..], "moved by the queue's redrive policy"), (b"buried", "no")]);
    assert_eq!(ours.queue.redrive(Selection::ids([&letters[0].id])).await, Ok(1));
    assert_eq!(ours.queue.delete_dead_letters(Selection::All).await, Ok(1));
    assert_eq!(attributes_of(&shared).await["ApproximateNumberOfMessages"], "16");
    assert_eq!(handle(ours.consumer(), 1).await[0].id(), letters[0].id);
}

#[tokio::test]
async fn a_redrive_that_the_queue_refuses_deletes_nothing() {
    let rig = Rig::standard().await;
    rig.publish_numbers(2).await;
    bury_all(&rig).await;
    rig.mock.spoil("SendMessageBatch", 1, Step::Refuse(403, "AccessDenied"));
    assert_says(&rig.queue.redrive(Selection::All).await.unwrap_err(), &["sqs:SendMessage"]);
    assert_eq!(rig.queue.redrive(Selection::All).await, Ok(2));
}

#[tokio::test]
async fn with_no_dead_letter_queue_nothing_is_deleted_unhandled() {
    for suffix in ["", ".fifo"] {
        let rig = Rig::with(suffix, json!({})).await;
        rig.publish([("good", "a"), ("bad", "b"), ("behind", "b")].map(|(body, key)| Message::new(body).with_key(key)))
            .await;
        let handler = |_: Raw, cx: Context| {
            std::future::ready(if cx.body() == "bad" { Err(Failure::permanent("no")) } else { Ok(()) })
        };
        let (consumer, mut incidents) =
            watching(rig.queue.consumer().receive_wait(Duration::from_secs(1)).fallback(handler));
        let subscription = consumer.start().await.unwrap();
        assert_says(&soon(subscription.wait_idle()).await.unwrap_err(), &["a message", "dead-letter queue"]);
        let counts = subscription.counts();
        assert_eq!((counts.stranded, counts.dead, counts.acknowledged), (1, 0, if suffix.is_empty() { 2 } else { 1 }));
        assert!(incidents.try_recv().unwrap().contains("no dead-letter queue; retry in 300"));
        let stats = rig.queue.stats().await.unwrap();
        assert_eq!((stats.in_flight, stats.dead), (Some(1), None));
    }
}

#[tokio::test]
async fn a_message_that_the_dead_letter_queue_will_not_take_stays() {
    let rig = Rig::standard().await;
    rig.send("a", json!({})).await;
    rig.mock.spoil("SendMessageBatch", 100, Step::Refuse(403, "AccessDenied"));
    let subscription = rig.consumer().on("Other", |_: Raw| async { Ok(()) }).start().await.unwrap();
    assert_says(&soon(subscription.wait_idle()).await.unwrap_err(), &["neither handled nor moved"]);
    assert!(rig.mock.calls("DeleteMessageBatch").is_empty());
}

#[tokio::test]
async fn a_message_that_leaves_no_room_for_its_reason_is_still_moved() {
    let small = create(&fresh_name(""), json!({ "MaximumMessageSize": "1024" })).await;
    let mut rig = Rig::with("", json!({})).await;
    rig.queue = rig.queue.with_dead_letter_queue(&small);
    rig.send("x".repeat(1020), json!({})).await;
    bury_all(&rig).await;
    assert_eq!(sqs("ReceiveMessage", json!({ "QueueUrl": small })).await["Messages"][0]["Body"], "x".repeat(1020));
}

#[tokio::test]
async fn a_message_of_a_newer_format_is_kept_for_a_newer_release() {
    let (rig, record) = (Rig::standard().await, r#"{"v":2,"body":"zstd"}"#);
    rig.send("a", json!({ "brimful": text(record) })).await;
    let subscription = rig.consumer().fallback(|_: Raw| async { Ok(()) }).start().await.unwrap();
    soon(subscription.wait_idle()).await.unwrap();
    let letter = rig.queue.dead_letters(1, None).await.unwrap().messages.remove(0);
    assert!(letter.reason.contains("upgrade") && letter.headers == [("brimful".into(), record.into())], "{letter:?}");
}
