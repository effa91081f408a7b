//! Publishing to a topic that is deleted, or has a low limit.

use brimful::{ErrorKind, Message};
use brimful_testbed::{Kafka, eventually};
use rdkafka::admin::AdminOptions;

use crate::support::{Topic, depths_become, publish};

#[tokio::test]
async fn a_topic_that_is_deleted_is_reported_or_made_again() {
    let topic = Topic::create(1, &[]).await;
    let (plain, creating) = (topic.queue().await, topic.queue().await.with_create(true));
    publish(&plain, [0], 1).await;
    publish(&creating, [1], 1).await;
    topic.admin().delete_topics(&[&topic.name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    let is_reported = async || plain.publish(Message::new("")).await.is_err_and(|it| it.kind() == ErrorKind::NotFound);
    eventually("the topic is said to be missing", is_reported).await;
    eventually("the topic is made again", async || creating.publish(Message::new("")).await.is_ok()).await;
    depths_become(&creating, [1, 0, 0]).await;
}

#[tokio::test]
async fn small_messages_pass_a_low_limit_that_counts_their_whole_batch() {
    let topic = Topic::create(1, &[("max.message.bytes", "2000")]).await;
    let many = || vec![Message::new(vec![b'x'; 500]); 100];
    let url = format!("{}?linger.ms=200", Kafka::shared().url());
    let refusal = topic.queue_at(&url).await.publish_all(many()).await.into_iter().find_map(Result::err).unwrap();
    assert!(refusal.to_string().contains("`batch.size`"), "{refusal}");
    let results = topic.queue_at(&format!("{url}&batch.size=2000")).await.publish_all(many()).await;
    assert!(results.iter().all(Result::is_ok), "{results:?}");
}
