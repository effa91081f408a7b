//! Finding and creating queues, and the messages for what goes wrong.

use brimful::{ErrorKind, Message, Raw};
use serde_json::{Value, json};

use crate::mock::Step;
use crate::support::{Rig, assert_says, attributes_of, fresh_name, handle, sqs};

#[tokio::test]
async fn a_name_a_url_and_an_arn_reach_the_same_queue() {
    let rig = Rig::fifo().await;
    let arn = attributes_of(&rig.url).await["QueueArn"].clone();
    for name in [rig.queue.name(), &rig.url, arn.as_str().unwrap()] {
        rig.broker.queue(name).publish(Message::new("a")).await.unwrap();
    }
    handle(rig.broker.queue(&rig.url).consumer().receive_wait(Default::default()), 3).await;
}

#[tokio::test]
async fn create_makes_both_queues_but_only_for_one_who_publishes_or_consumes() {
    let (rig, stem) = (Rig::standard().await, fresh_name(""));
    let queue = || brimful::__private::sqs_emulator(&rig.mock.endpoint).queue(format!("{stem}.fifo")).with_create(true);
    assert_eq!(queue().stats().await.unwrap().ready, Some(0));
    assert!(
        queue().dead_letters(1, None).await.unwrap().messages.is_empty() && rig.mock.calls("CreateQueue").is_empty()
    );
    futures_util::future::try_join_all((0..4).map(async |_| queue().publish(Message::new("a")).await)).await.unwrap();

    let attributes = async |name: String| {
        attributes_of(sqs("GetQueueUrl", json!({ "QueueName": name })).await["QueueUrl"].as_str().unwrap()).await
    };
    let (made, dead) = (attributes(format!("{stem}.fifo")).await, attributes(format!("{stem}-dlq.fifo")).await);
    let policy: Value = made["RedrivePolicy"].as_str().unwrap().parse().unwrap();
    assert_eq!(policy["deadLetterTargetArn"], dead["QueueArn"]);
    assert_eq!(
        [&made["ApproximateNumberOfMessages"], &dead["FifoQueue"], &dead["MessageRetentionPeriod"]],
        ["4", "true", "1209600"]
    );
}

#[tokio::test]
async fn a_missing_queue_names_the_region_and_the_remedy() {
    let rig = Rig::standard().await;
    let missing = rig.broker.queue("missing");
    let error = missing.publish(Message::new("a")).await.unwrap_err();
    assert_says(&error, &["\"missing\"", "us-east-1", "create: true"]);
    assert_eq!((error.kind(), missing.stats().await), (ErrorKind::NotFound, Err(error)));
    let consumer = rig.queue.clone().with_dead_letter_queue("missing").consumer().fallback(|_: Raw| async { Ok(()) });
    assert_says(&consumer.start().await.unwrap_err(), &["\"missing\""]);
}

#[tokio::test]
async fn a_consumer_with_no_rights_on_the_redrive_target_still_runs() {
    let rig = Rig::standard().await;
    rig.publish_numbers(1).await;
    rig.mock.spoil("GetQueueUrl", 1, Step::Refuse(403, "AccessDenied"));
    handle(rig.consumer(), 1).await;
    assert_eq!(rig.mock.calls("GetQueueUrl").len(), 2);
}

#[tokio::test]
async fn each_refusal_names_its_remedy() {
    let rig = Rig::standard().await;
    for (code, remedy) in [
        ("AccessDeniedException", "allow sqs:GetQueueUrl"),
        ("InvalidClientTokenId", "check the keys"),
        ("KmsAccessDenied", "kms:Decrypt"),
        ("AWS.SimpleQueueService.NonExistentQueue", "create: true"),
    ] {
        rig.mock.spoil("GetQueueUrl", 1, Step::Refuse(400, code));
        let error = rig.queue.stats().await.unwrap_err();
        assert_says(&error, &[remedy]);
        assert!(!error.is_temporary());
    }
    rig.mock.spoil("GetQueueUrl", 1, Step::Refuse(400, "KMS.ThrottlingException"));
    assert!(rig.queue.stats().await.unwrap_err().is_temporary());
    let mut gone = brimful_testbed::Redis::start();
    gone.kill();
    let error = brimful::__private::sqs_emulator(&format!("http://127.0.0.1:{}", gone.port()))
        .queue("q")
        .stats()
        .await
        .unwrap_err();
    assert_says(&error, &["cannot reach SQS", "AWS_ENDPOINT_URL"]);
    assert_says(&brimful::connect("sqs://orders").await.unwrap_err(), &["nothing follows"]);
}

#[tokio::test]
async fn create_does_not_put_a_queue_of_our_own_in_place_of_another_account_s() {
    let rig = Rig::standard().await;
    let theirs = rig.broker.queue(format!("arn:aws:sqs:us-east-1:999999999999:{}", fresh_name(""))).with_create(true);
    assert_says(&theirs.publish(Message::new("a")).await.unwrap_err(), &["not in account 999999999999"]);
}
