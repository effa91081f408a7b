use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::{Project, Receiver, Reply, Server, eventually, in_time};

/// No route matches, so every message becomes a dead letter, which a test can read in full.
fn unrouted() -> Project {
    Project::with_queue("routes: { Unused: { ignore: true } }")
}

async fn settled(server: &Server, dead: u64) -> Value {
    eventually("dead letters", async || Reply::to(server.get("/v1/queues/q")).await.json(200)["dead"] == dead).await;
    Reply::to(server.get("/v1/queues/q")).await.json(200)
}

#[tokio::test]
async fn a_published_message_keeps_its_body_and_metadata() {
    let project = unrouted();
    let server = project.serve().await;
    let request = (server.post("/v1/queues/q/messages", vec![0xff, 0]))
        .header("Brimful-Type", "주문".as_bytes())
        .header("Brimful-Key", "%ED%82%A4 100%")
        .header("Brimful-Header-Trace", "a");
    let id = Reply::to(request).await.json(202)["id"].clone();
    Reply::to(server.post("/v1/queues/q/messages", "later").header("Brimful-Delay", "1h")).await.json(202);

    let queue = settled(&server, 1).await;
    assert_eq!([&queue["ready"], &queue["delayed"], &queue["in_flight"]], [0, 1, 0]);
    assert_eq!(Reply::to(server.get("/v1/queues")).await.json(200)[0]["name"], "q");
    let page = Reply::to(server.get("/v1/queues/q/dead")).await.json(200);
    let expected = json!({ "id": id, "type": "주문", "key": "키 100%", "headers": { "trace": "a" }, "body_base64": "/wA=", "attempts": 1 });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&page["messages"][0][name], value, "{name}");
    }
    assert_eq!(page["next"], Value::Null);
}

#[tokio::test]
async fn each_entry_of_a_batch_succeeds_or_fails_alone() {
    let project = unrouted();
    let server = project.serve().await;
    let batch = format!(
        r#"[{{"type": "T", "key": "k", "headers": {{"a": "b"}}, "body": {{"z": 1.10, "a": 12345678901234567890123}}}},
            {{"type": "T"}}, {{"body": null}}, {{"body": 1, "delay": "soon"}}, {{"body": 1, "key": "{}"}}, 7,
            {{"body_base64": "/w=="}}]"#,
        "k".repeat(257)
    );
    let results = Reply::to(server.post("/v1/queues/q/batch", batch)).await.json(207)["results"].clone();
    let accepted: Vec<_> = results.as_array().unwrap().iter().map(|result| result["id"].is_string()).collect();
    assert_eq!(accepted, [true, false, true, false, false, false, true]);
    assert!(results[4]["error"].as_str().unwrap().contains("the limit is 256"));

    settled(&server, 3).await;
    let bodies: Vec<_> = project.dead_letters().await.into_iter().map(|letter| letter.body).collect();
    assert_eq!(bodies, [br#"{"z": 1.10, "a": 12345678901234567890123}"#.as_slice(), b"null", b"\xff"]);
    assert_eq!(Reply::to(server.post("/v1/queues/q/batch", "\u{feff}[]")).await.json(202), json!({ "results": [] }));
}

#[tokio::test]
async fn every_refusal_is_a_problem_that_names_the_cause() {
    let project = Project::with_queue("");
    let server = project.serve().await;
    let publish = || server.post("/v1/queues/q/messages", "{}");
    let batch_of =
        |count: usize| server.post("/v1/queues/q/batch", json!(vec![json!({ "body": 0 }); count]).to_string());
    for (request, status, expected_text) in [
        (server.post("/v1/queues/other/messages", "{}"), 404, "no queue \"other\""),
        (server.get("/v2"), 404, "no such route"),
        (server.get("/v1/queues/q/batch"), 405, "Allow"),
        (publish().header("Brimful-Type", "t".repeat(257)), 422, "the limit is 256"),
        (publish().header("Brimful-Delay", "5"), 422, "a number and a unit"),
        (publish().header("Idempotency-Key", "k".repeat(257)), 422, "idempotency key must be 1 to 256"),
        (server.post("/v1/queues/q/batch", "[{"), 400, "an array of messages"),
        (server.post("/v1/queues/q/batch", "{}"), 422, "an array of messages"),
        (batch_of(10_001), 422, "10,000"),
        (server.get("/v1/queues/q/dead?limit=-1"), 422, "`limit`"),
        (server.get("/v1/queues/q/dead?after=nonsense"), 422, "`after`"),
        (server.post("/v1/queues/q/dead/delete", "{}"), 422, "either"),
        (server.post("/v1/queues/q/dead/delete", r#"{"ids": [], "all": true}"#), 422, "either"),
    ] {
        Reply::to(request).await.is_problem(status, expected_text);
    }
    Reply::to(batch_of(10_000)).await.json(202);
    Reply::to(server.post("/v1/queues/q/messages", vec![0; 1 << 20])).await.json(202);
    assert_eq!(Reply::to(server.get("/v1/queues/q")).await.json(200)["ready"], 10_001);
}

#[tokio::test]
async fn a_body_over_the_limit_is_refused_before_it_has_all_arrived() {
    let project = Project::with_queue("");
    let server = project.serve().await;
    let endless_chunk = format!("Transfer-Encoding: chunked\r\n\r\nffffffff\r\n{}", "x".repeat((1 << 20) + 1));
    for (route, rest) in [
        ("messages", "Content-Length: 1048577\r\n\r\n"),
        ("batch", "Content-Length: 33554433\r\n\r\n"),
        ("messages", &endless_chunk),
    ] {
        let mut socket = tokio::net::TcpStream::connect(&server.url["http://".len()..]).await.unwrap();
        socket
            .write_all(format!("POST /v1/queues/q/{route} HTTP/1.1\r\nHost: localhost\r\n{rest}").as_bytes())
            .await
            .unwrap();
        let status = in_time("the refusal", BufReader::new(socket).lines().next_line()).await.unwrap().unwrap();
        assert!(status.starts_with("HTTP/1.1 413"), "{status}");
    }
}

#[tokio::test]
async fn dead_letters_are_paged_redriven_and_deleted() {
    let project = unrouted();
    project.feed("publish q -", "1\n2\n3").await.succeeded();
    let server = project.serve().await;
    settled(&server, 3).await;

    let first = Reply::to(server.get("/v1/queues/q/dead?limit=2&after=")).await.json(200);
    let second = Reply::to(server.get(&format!("/v1/queues/q/dead?limit=2&after={}", first["next"].as_str().unwrap())))
        .await
        .json(200);
    assert_eq!(
        [&first["messages"][1]["body"], &second["messages"][0]["body"], &second["next"]],
        [&json!(2), &json!(3), &Value::Null]
    );

    let chosen = json!({ "ids": [first["messages"][0]["id"], "unknown"] }).to_string();
    assert_eq!(Reply::to(server.post("/v1/queues/q/dead/delete", chosen)).await.json(200), json!({ "count": 1 }));
    Reply::to(server.post("/v1/queues/q/pause", "")).await.json(200);
    assert_eq!(
        Reply::to(server.post("/v1/queues/q/dead/redrive", r#"{"all": true}"#)).await.json(200),
        json!({ "count": 2 })
    );
    assert_eq!(settled(&server, 0).await["paused"], true);
}

#[tokio::test]
async fn a_paused_queue_accepts_messages_and_handles_them_once_resumed() {
    let receiver = Receiver::accepting().await;
    let project =
        Project::with_queue(&format!("broker: 'memory://', routes: {{ '*': {{ http: '{}' }} }}", receiver.url));
    let server = project.serve().await;
    assert_eq!(Reply::to(server.post("/v1/queues/q/pause", "")).await.json(200), json!({ "scope": "process" }));
    Reply::to(server.post("/v1/queues/q/messages", "{}")).await.json(202);
    eventually("a ready message", async || Reply::to(server.get("/v1/queues/q")).await.json(200)["ready"] == 1).await;
    Reply::to(server.get("/readyz")).await.json(200);
    assert_eq!(receiver.count(), 0);

    Reply::to(server.post("/v1/queues/q/resume", "")).await.json(200);
    receiver.has_seen(1).await;
}

#[tokio::test]
async fn a_token_guards_every_route_but_health() {
    let project = Project::with("server: { listen: '127.0.0.1:0', token: hunter2 }\nqueues: { q: }");
    let server = project.serve().await;
    Reply::to(server.get("/v1/queues")).await.is_problem(401, "Bearer");
    Reply::to(server.post("/v1/queues/q/messages", "").bearer_auth("hunter")).await.is_problem(401, "Bearer");
    let allowed = server.get("/v1/queues/q").bearer_auth("hunter2").header("Host", "queue.example");
    assert_eq!(Reply::to(allowed).await.json(200)["ready"], 0);
    Reply::to(server.get("/healthz")).await.json(200);
    Reply::to(server.get("/readyz")).await.json(200);
    assert!(!server.stop().await.succeeded().stderr.contains("hunter2"));
}

#[tokio::test]
async fn without_a_token_a_web_page_cannot_call() {
    let project = Project::with_queue("");
    let server = project.serve().await;
    for (name, value) in [("Host", "localhost.example"), ("Origin", "http://site.example"), ("Origin", "null")] {
        Reply::to(server.post("/v1/queues/q/messages", "").header(name, value)).await.is_problem(403, "server.token");
    }
    for (name, value) in [("Host", "localhost:7700"), ("Host", "[::1]:7700"), ("Origin", &server.url)] {
        Reply::to(server.get("/v1/queues").header(name, value)).await.json(200);
    }
}
