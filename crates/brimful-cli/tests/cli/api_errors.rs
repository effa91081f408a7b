//! Whose fault an error is, and what errors and warnings may quote.

use axum::http::StatusCode;
use brimful_testbed::fcm::{Rules, StandIn};
use brimful_testbed::{Redis, Sqs};
use reqwest::RequestBuilder;
use serde_json::json;

use crate::support::{BINARY, Project, Receiver, Reply, Server};

/// A request to each route that calls the broker of the queue `q`.
fn broker_requests(server: &Server) -> [RequestBuilder; 9] {
    let mixed_batch = json!([{ "body": 1, "key": "k".repeat(257) }, {}, { "body": 2 }]).to_string();
    [
        server.post("/v1/queues/q/messages", "{}"),
        server.post("/v1/queues/q/messages", "{}").header("Idempotency-Key", "one"),
        server.post("/v1/queues/q/batch", mixed_batch.clone()),
        server.post("/v1/queues/q/batch", mixed_batch).header("Idempotency-Key", "batch"),
        server.get("/v1/queues/q"),
        server.get("/v1/queues"),
        server.get("/v1/queues/q/dead?after=1"),
        server.post("/v1/queues/q/dead/redrive", r#"{"all": true}"#),
        server.post("/v1/queues/q/dead/delete", r#"{"all": true}"#),
    ]
}

#[tokio::test]
async fn a_broker_that_denies_us_or_has_lost_the_queue_is_a_503_on_every_route() {
    for (code, expected_text) in
        [("AccessDenied", "IAM policy"), ("InvalidClientTokenId", "credentials"), ("QueueDoesNotExist", "no queue")]
    {
        let refusal = json!({ "__type": format!("com.amazonaws.sqs#{code}"), "message": "no" }).to_string();
        let sqs = Receiver::start(move |_| std::future::ready((StatusCode::BAD_REQUEST, refusal.clone()))).await;
        let project =
            Project::with("server: { listen: '127.0.0.1:0' }\nstore: 'memory://'\nqueues: { q: { broker: 'sqs://' } }");
        let mut command = project.command(BINARY);
        Sqs::aim(command.as_std_mut(), &sqs.url);
        let server = Server::start(command.arg("serve")).await;
        for request in broker_requests(&server) {
            let reply = Reply::to(request).await;
            reply.is_problem(503, expected_text);
            assert_eq!(reply.headers["retry-after"], "1");
        }
    }
}

#[tokio::test]
async fn a_key_of_the_wrong_type_in_redis_is_a_503_and_a_wrong_cursor_a_422() {
    let redis = Redis::start();
    let project = Project::with_queue(&format!("broker: '{}'", redis.url()));
    let server = project.serve().await;
    Reply::to(server.get("/v1/queues/q/dead?after=nonsense")).await.is_problem(422, "`after`");
    redis.run("SET q text");
    for request in broker_requests(&server).into_iter().take(4) {
        Reply::to(request).await.is_problem(503, "another type");
    }
}

#[tokio::test]
async fn an_idempotency_key_for_a_queue_with_no_store_is_a_422() {
    let project = Project::with("server: { listen: '127.0.0.1:0' }\nbroker: 'sqs://'\nqueues: { q: }");
    let (mut command, sqs) = (project.command(BINARY), Receiver::accepting().await);
    Sqs::aim(command.as_std_mut(), &sqs.url);
    let server = Server::start(command.arg("serve")).await;
    for route in ["messages", "batch"] {
        let request = server.post(&format!("/v1/queues/q/{route}"), "[]").header("Idempotency-Key", "k");
        Reply::to(request).await.is_problem(422, "no store");
    }
}

async fn with_everything() -> (StandIn, Project, Server) {
    let stand_in = StandIn::start(Rules::default());
    let project = crate::push::project(&stand_in, "", "queues: { q: }\nonce: { room: { exec: [cat] } }");
    let server = project.serve().await;
    (stand_in, project, server)
}

const NOTIFICATION: &str = r#"{"topic": "news", "data": {"a": "b"}}"#;

#[tokio::test]
async fn a_request_s_own_fault_is_a_4xx_for_once_and_push() {
    let (_stand_in, _project, server) = with_everything().await;
    let accepted = Reply::to(server.post("/v1/notifications", NOTIFICATION)).await.json(202);
    let deliveries = format!("/v1/notifications/{}/deliveries", accepted["id"].as_str().unwrap());
    for (request, status, expected_text) in [
        (server.get("/v1/once/room?prefix=%00"), 422, "the start of a key"),
        (server.get("/v1/once/room/%00"), 422, "a key"),
        (server.delete("/v1/once/room/%00"), 422, "a key"),
        (server.get("/v1/notifications?after=x"), 422, "`after`"),
        (server.get("/v1/push/unregistered?after=x"), 422, "`after`"),
        (server.get(&format!("{deliveries}?after=x")), 422, "`after`"),
        (server.get(&format!("{deliveries}?state=x")), 422, "`state`"),
        (server.get("/v1/notifications/0/deliveries"), 404, "no notification"),
        (server.delete("/v1/notifications/0"), 404, "no notification"),
        (server.post("/v1/notifications/0/resend", ""), 404, "no notification"),
        (server.get("/dashboard/notifications/0/causes"), 404, "no notification"),
    ] {
        Reply::to(request).await.is_problem(status, expected_text);
    }
}

#[tokio::test]
async fn every_route_that_reads_json_takes_a_byte_order_mark() {
    let (_stand_in, _project, server) = with_everything().await;
    for (path, body, status) in [
        ("/v1/queues/q/batch", r#"[{"body": 1}]"#, 202),
        ("/v1/queues/q/dead/redrive", r#"{"all": true}"#, 200),
        ("/v1/queues/q/dead/delete", r#"{"ids": ["1"]}"#, 200),
        ("/v1/notifications", NOTIFICATION, 202),
    ] {
        Reply::to(server.post(path, format!("\u{feff}{body}\r\n"))).await.json(status);
    }
}

#[tokio::test]
async fn a_refusal_quotes_no_value_and_little_of_a_name() {
    let (_stand_in, _project, server) = with_everything().await;
    let (secret, long) = ("Bearer \", expected hunter2", "n".repeat(60_000));
    for (path, body) in [
        ("/v1/queues/q/batch", json!(secret)),
        ("/v1/queues/q/batch", json!([secret, { "body": 1, "headers": secret }, { "body": 1, "delay": secret }])),
        ("/v1/queues/q/dead/delete", json!({ "ids": secret })),
        ("/v1/notifications", json!(secret)),
        ("/v1/notifications", json!({ "topic": "news", "at_most_once": secret })),
        ("/v1/notifications", json!({ &long: 1 })),
        (&format!("/v1/queues/{long}/messages"), json!(1)),
        (&format!("/v1/once/{long}/key"), json!(1)),
        (&format!("/v1/notifications/{long}/resend"), json!(1)),
    ] {
        let Reply { status, text, .. } = Reply::to(server.post(path, body.to_string())).await;
        assert!(matches!(status, 207 | 404 | 422) && !text.contains("hunter2") && text.len() < 1200, "{status} {text}");
    }
    Reply::to(server.post("/v1/queues/q/batch", "\"[]\"")).await.is_problem(422, "a string, expected an array");
}

#[tokio::test]
async fn an_ignored_header_is_accepted_with_a_warning_that_cannot_flood_the_log() {
    let project = Project::with_queue("");
    let server = project.serve().await;
    let publish = async |route: &str, name: &str| {
        Reply::to(server.post(&format!("/v1/queues/q/{route}"), "[]").header(name, "hunter2")).await.json(202);
    };
    let long = format!("Brimful-{}", "n".repeat(50_000));
    for name in ["Brimful-Prority", "Brimful-Prority", "X-Brimful-Key", "Brimful-Attempt", "Brimful-Header-A", &long] {
        publish("messages", name).await;
    }
    publish("batch", "Brimful-Type").await;
    for n in 0..50 {
        publish("messages", &format!("Brimful-{n}")).await;
    }
    let log = server.stop().await.succeeded().stderr;
    let names = ["brimful-prority", "x-brimful-key", "brimful-type", "brimful-attempt", "brimful-header-a"];
    assert_eq!(names.map(|name| log.matches(&format!("`{name}` is ignored")).count()), [1, 1, 1, 0, 0], "{log}");
    assert_eq!(log.matches("is ignored").count(), 20);
    assert!(log.len() < 10_000 && !log.contains("hunter2"), "{log}");
}
