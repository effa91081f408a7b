//! TLS, logins and permissions.

use std::time::Duration;

use brimful::{ErrorKind, Failure, Message};
use brimful_testbed::RabbitMq;

use crate::fixture::{Fixture, consumer, publish_numbers};
use crate::support::{BINARY, output_of};

#[tokio::test]
async fn tls_carries_the_largest_message_and_checks_the_certificate() {
    let rabbit = Fixture::new().await;
    let url = format!("{}?ca_file={}", rabbit.server.tls_url(), rabbit.server.ca_file().display());
    let (queue, body) = (rabbit.queue_at(&url).await.with_create(true), vec![7; 1024 * 1024]);
    queue.publish(Message::new(body.clone())).await.unwrap();
    let (consumer, mut runs) = consumer(&queue);
    let _subscription = consumer.start().await.unwrap();
    assert!(*runs.next().await.cx.body() == body);
    for url in [rabbit.server.tls_url(), url.replace("127.0.0.1", "localhost")] {
        let error = brimful::connect(&url).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Settings && error.to_string().contains("ca_file"), "{error:?}");
    }
}

#[tokio::test]
async fn a_refused_connection_names_the_remedy_and_no_password() {
    let rabbit = Fixture::new().await;
    let url = rabbit.server.url();
    let cases = [
        (url.replace('@', "2@"), "check the user and the password"),
        (format!("{url}/other"), "virtual host"),
        (rabbit.server.tls_url().replace("amqps", "amqp"), "the URL's scheme"),
    ];
    for (url, remedy) in cases {
        let project = rabbit.project_at(&url, "create: true");
        let output = output_of(project.command(BINARY).arg("serve").env("RUST_LOG", "trace"), b"").await;
        assert!(output.stderr.contains(remedy) && !output.stderr.contains(RabbitMq::PASSWORD), "{output:#?}");
    }
}

#[tokio::test]
async fn a_user_who_may_only_read_retries_in_the_process() {
    let rabbit = Fixture::new().await;
    rabbit.declare(&rabbit.name, &[]).await;
    publish_numbers(&rabbit.queue().await, 1).await;
    let queue = rabbit.queue_at(&rabbit.server.url().replace("brimful:", "reader:")).await;
    let refusal = queue.publish(Message::new("a")).await.unwrap_err();
    assert!(refusal.to_string().contains("check the user's permissions"), "{refusal}");
    let (consumer, mut runs) = consumer(&queue);
    let _subscription = consumer.start().await.unwrap();
    for (attempt, wait) in [(1, 0), (2, 500), (3, 500)] {
        let run = runs.next().await;
        assert_eq!(run.is(), ("0", attempt));
        run.fail(Failure::retry_after(Duration::from_millis(wait), "not yet"));
    }
}
