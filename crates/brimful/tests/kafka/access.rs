//! TLS, logins and rights.

use brimful::{ErrorKind, Message};
use brimful_testbed::{Kafka, eventually};

use crate::support::{Log, Topic, depths_become, publish};

fn login_url(login: &str, mechanism: &str) -> String {
    let (address, authority) = (Kafka::shared().login_address(), Kafka::shared().ca_file());
    let options = format!("security.protocol=sasl_ssl&sasl.mechanism={mechanism}");
    format!("kafka://{login}@{address}?{options}&ssl.ca.location={}", authority.display())
}

#[tokio::test]
async fn tls_and_each_mechanism_carry_a_message() {
    let (kafka, topic, mut log) = (Kafka::shared(), Topic::create(1, &[]).await, Log::new());
    let options = format!("security.protocol=ssl&ssl.ca.location={}", kafka.ca_file().display());
    let logins = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(|it| login_url("admin:admin-secret", it));
    for (number, url) in (0..).zip(logins.into_iter().chain([format!("kafka://{}?{options}", kafka.tls_address())])) {
        let queue = topic.queue_at(&url).await;
        publish(&queue, [number], 1).await;
        let running = log.consumer(&queue).start().await.unwrap();
        assert_eq!(log.next().await, number);
        running.drain(crate::support::LONG).await;
    }
}

#[tokio::test]
async fn a_wrong_password_or_an_unknown_authority_is_refused_with_the_remedy_and_no_secret() {
    let untrusted = format!("kafka://{}?security.protocol=ssl", Kafka::shared().tls_address());
    let wrong = ["PLAIN", "SCRAM-SHA-256"].map(|it| (login_url("admin:hunter2", it), "user, password"));
    for (url, remedy) in wrong.into_iter().chain([(untrusted, "ssl.ca.location")]) {
        let error = brimful::connect(&url).await.unwrap_err();
        let text = format!("{error:?}");
        assert!(error.kind() == ErrorKind::Settings && text.contains(remedy) && !text.contains("hunter2"), "{text}");
    }
    let broker = brimful::connect(&login_url("admin:admin-secret", "PLAIN")).await.unwrap();
    assert!(!format!("{:?}", broker.backend()).contains("secret"));
}

#[tokio::test]
async fn consuming_needs_only_read_on_the_topic_and_the_group() {
    let (topic, mut log) = (Topic::create(2, &[]).await, Log::new());
    publish(&topic.queue().await, [1], 1).await;
    let queue = topic.queue_at(&login_url("ann:ann-secret", "PLAIN")).await;
    let refusal = log.consumer(&queue).start().await.unwrap_err().to_string();
    assert!(refusal.contains("grant this user Read"), "{refusal}");
    Kafka::shared().run_java_client(&["let-read", &topic.name]);
    eventually("the rights apply", async || queue.stats().await.is_ok()).await;
    let _running = log.consumer(&queue).start().await.unwrap();
    assert_eq!(log.next().await, 1);
    depths_become(&queue, [0, 0, 0]).await;
    assert_eq!(queue.groups().await.unwrap(), [topic.name]);
    let refusal = queue.publish(Message::new("")).await.unwrap_err();
    assert!(refusal.is_temporary() && refusal.to_string().contains("grant this user"), "{refusal}");
}

#[tokio::test]
async fn groups_that_a_user_may_list_but_not_read_are_left_out() {
    let (topic, other) = (Topic::create(1, &[]).await, Topic::create(1, &[]).await);
    topic.commit(0, "").await;
    other.commit(0, "").await;
    Kafka::shared().run_java_client(&["let-read", &topic.name]);
    let queue = topic.queue_at(&login_url("bob:bob-secret", "PLAIN")).await;
    eventually("the rights apply", async || queue.stats().await.is_ok()).await;
    assert_eq!(queue.groups().await.unwrap(), [topic.name]);
}

#[tokio::test]
async fn a_group_that_the_user_may_not_read_is_named_as_the_cause() {
    let (topic, log) = (Topic::create(1, &[]).await, Log::new());
    Kafka::shared().run_java_client(&["let-read", &topic.name]);
    let queue = topic.queue_at(&login_url("ann:ann-secret", "PLAIN")).await;
    eventually("the rights apply", async || queue.stats().await.is_ok()).await;
    let queue = queue.with_group("forbidden");
    let refusals =
        [queue.stats().await.map(drop), queue.stats().await.map(drop), log.consumer(&queue).start().await.map(drop)];
    for refusal in refusals.map(|refusal| refusal.unwrap_err().to_string()) {
        assert!(refusal.contains("grant this user Read on the group"), "{refusal}");
    }
}

#[tokio::test]
async fn a_url_that_leaves_out_tls_is_told_to_check_its_protocol() {
    let refusal = brimful::connect(&format!("kafka://{}", Kafka::shared().tls_address())).await.unwrap_err();
    assert!(refusal.to_string().contains("`security.protocol`"), "{refusal}");
}
