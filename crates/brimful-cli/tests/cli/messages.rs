//! Finding a message and acting on it, results, and unique keys.

use axum::http::StatusCode;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Broker, Project, Receiver, Reply, Server, eventually, gated, has_ended, on_brokers, queue_at, route_to,
};

on_brokers!([sqlite, postgres, redis_stream] [
    a_stuck_message_is_found_by_its_key_explained_and_run_or_cancelled,
    a_cancel_stops_a_handler_on_another_server_and_frees_its_key,
    a_cancel_is_final_though_the_server_is_killed,
    a_caller_waits_for_a_result_and_sees_progress,
    a_unique_message_absorbs_others_until_it_starts,
    a_purge_leaves_what_runs_and_what_does_not_match,
]);

async fn publish(server: &Server, key: &str, body: &str) -> String {
    let published = Reply::to(server.post("/v1/queues/q/messages", body.to_owned()).header("brimful-key", key)).await;
    published.json(202)["id"].as_str().unwrap().to_owned()
}

async fn look(server: &Server, id_and_query: &str) -> Value {
    Reply::to(server.get(&format!("/v1/queues/q/messages/{id_and_query}"))).await.json(200)
}

async fn act(server: &Server, id: &str, action: &str) -> Reply {
    Reply::to(server.post(&format!("/v1/queues/q/messages/{id}/{action}"), "")).await
}

async fn until(server: &Server, id: &str, field: &str, value: impl Into<Value>) {
    let value = value.into();
    eventually(&format!("{field} to be {value}"), async || look(server, id).await.pointer(field) == Some(&value)).await;
}

async fn a_stuck_message_is_found_by_its_key_explained_and_run_or_cancelled(broker: &Broker) {
    let answer = async |request: crate::support::Request| match request.text() {
        "stuck" => (StatusCode::INTERNAL_SERVER_ERROR, "no such customer"),
        _ => (StatusCode::OK, ""),
    };
    let receiver = Receiver::start(answer).await;
    let project =
        broker.project(&format!("ordered: true, retry: {{ backoff: 1h, max_backoff: 1h }}, {}", route_to(&receiver)));
    let server = project.serve().await;
    project.feed("publish q - --type T --key-field k --delay 1h", "{\"k\":1}\n".repeat(3000)).await.succeeded();
    let (stuck, behind) = (publish(&server, "acme", "stuck").await, publish(&server, "acme", "fine").await);
    until(&server, &stuck, "/state", "delayed").await;
    until(&server, &behind, "/waits_for/behind", stuck.as_str()).await;

    let listed = project.run("messages list q --key acme").await.succeeded().stdout;
    assert!(
        listed.lines().count() == 3 && listed.contains("no such customer") && listed.contains("blocked"),
        "{listed}"
    );
    let story = project.run(&format!("messages show q {behind}")).await.succeeded().stdout;
    for words in [&format!("Waits for   {stuck}"), "no such customer", &format!("brimful messages run-now q {stuck}")] {
        assert!(story.contains(words), "{words}: {story}");
    }
    let page = Reply::to(server.get("/v1/queues/q/messages?state=delayed&type=T&limit=7")).await.json(200);
    assert!(page["messages"].as_array().unwrap().len() == 7 && page["next"].is_string());
    assert_eq!(project.run("messages list q --type T --json").await.json()["messages"].as_array().unwrap().len(), 3000);

    project.run(&format!("messages run-now q {stuck}")).await.succeeded();
    receiver.has_seen(2).await;
    until(&server, &stuck, "/state", "delayed").await;
    assert_eq!(look(&server, &stuck).await["attempts"], 2);
    let cancelled =
        project.run(&format!("messages cancel q nonsense {stuck}")).await.failed(1, "no message \"nonsense\"");
    assert_eq!(cancelled.stdout, format!("{stuck} is cancelled.\n"));
    receiver.has_seen(3).await;
    assert_eq!(receiver.seen()[2].text(), "fine");
    act(&server, &stuck, "cancel").await.is_problem(404, "set `keep_finished`");
}

async fn a_cancel_stops_a_handler_on_another_server_and_frees_its_key(broker: &Broker) {
    let script = r#"'read body; echo $$ > $body; [ $body = next ] || exec sleep 600'"#;
    let worker =
        broker.project(&format!("ordered: true, keep_finished: 1h, routes: {{ '*': {{ exec: [sh, -c, {script}] }} }}"));
    let front = broker.project("keep_finished: 1h");
    let (_worker_server, server) = (worker.serve().await, front.serve().await);
    let (first, next) = (publish(&server, "k", "first").await, publish(&server, "k", "next").await);
    eventually("the handler's start", async || worker.read("first").ends_with('\n')).await;
    assert_eq!(look(&server, &first).await["state"], "running");

    assert_eq!(act(&server, &first, "cancel").await.json(200)["state"], "cancelled");
    eventually("the handler's end", async || has_ended(&worker.read("first"))).await;
    assert_eq!(look(&server, &format!("{next}?wait=1m")).await["state"], "done");
    assert_eq!(look(&server, &first).await["state"], "cancelled");
    for (id, action) in [(&first, "cancel"), (&next, "cancel"), (&next, "run-now")] {
        act(&server, id, action).await.is_problem(409, "has finished");
    }
}

async fn a_cancel_is_final_though_the_server_is_killed(broker: &Broker) {
    let (receiver, gate) = gated().await;
    let project = broker.project(&format!("ordered: true, lease: 4s, keep_finished: 1h, {}", route_to(&receiver)));
    let server = project.serve().await;
    let (first, next) = (publish(&server, "k", "first").await, publish(&server, "k", "next").await);
    receiver.has_seen(1).await;
    server.signal(Signal::KILL);
    server.ended().await;
    project.run(&format!("messages cancel q {first}")).await.succeeded();
    gate.cancel();
    let server = project.serve().await;
    assert_eq!(project.run(&format!("messages show q {next} --wait --json")).await.json()["state"], "done");
    assert_eq!(look(&server, &first).await["state"], "cancelled");
    assert_eq!(receiver.seen().iter().map(|it| it.text()).collect::<Vec<_>>(), ["first", "next"]);
}

async fn a_caller_waits_for_a_result_and_sees_progress(broker: &Broker) {
    let gate = tokio_util::sync::CancellationToken::new();
    let waiting = gate.clone();
    let receiver = Receiver::start(move |request| {
        let opened = waiting.clone().cancelled_owned();
        async move {
            opened.await;
            if request.text() == "large" {
                "é".repeat(600_000)
            } else {
                r#"{"url": 12345678901234567890123}"#.to_owned()
            }
        }
    })
    .await;
    let routes = format!("routes: {{ Echo: {{ exec: [cat] }}, '*': {{ http: '{}' }} }}", receiver.url);
    let project = broker.project(&format!("keep_finished: 1h, {routes}"));
    let server = project.serve().await;
    let id = publish(&server, "", "small").await;
    receiver.has_seen(1).await;
    let report =
        async |body: String| Reply::to(server.post(&format!("/v1/queues/q/messages/{id}/progress"), body)).await;
    report(r#"{"rows": 10}"#.to_owned()).await.json(200);
    report("half".to_owned()).await.is_problem(400, "JSON");
    report(format!("\"{}\"", "x".repeat(4096))).await.is_problem(413, "4 KiB");
    let running = look(&server, &format!("{id}?wait=50ms")).await;
    assert_eq!((&running["state"], &running["progress"]), (&json!("running"), &json!({ "rows": 10 })));

    let waiting = Reply::to(server.get(&format!("/v1/queues/q/messages/{id}?wait=1m")));
    let (done, ()) = tokio::join!(biased; waiting, async { gate.cancel() });
    assert!(done.text.contains(r#""result":{"url": 12345678901234567890123}"#), "{done:#?}");
    assert_eq!((&done.json(200)["state"], &done.json(200)["result_cut"]), (&json!("done"), &json!(false)));
    report("1".to_owned()).await.is_problem(409, "done");

    let large = look(&server, &format!("{}?wait=1m", publish(&server, "", "large").await)).await;
    assert_eq!((&large["state"], &large["result_cut"]), (&json!("done"), &json!(true)));
    assert_eq!(large["result_base64"].as_str().unwrap().len(), (256 * 1024_usize).div_ceil(3) * 4);
    let echoed = look(&server, &format!("{}?wait=1m", publish(&server, "", r#"{"type":"Echo"}"#).await)).await;
    assert_eq!((&echoed["type"], &echoed["result"]), (&json!("Echo"), &json!({ "type": "Echo" })));
}

async fn a_unique_message_absorbs_others_until_it_starts(broker: &Broker) {
    let (receiver, gate) = gated().await;
    let project = broker.project(&format!("concurrency: 1, prefetch: 5, {}", route_to(&receiver)));
    let server = project.serve().await;
    let unique = async |idempotency_key: &str| {
        let request = server.post("/v1/queues/q/messages", "{}").header("brimful-unique", "index");
        Reply::to(request.header("idempotency-key", idempotency_key)).await.json(202)
    };
    let running = unique("1").await;
    receiver.has_seen(1).await;
    let waiting = unique("2").await;
    assert!(waiting["id"] != running["id"] && waiting.get("duplicate").is_none(), "{waiting}");
    // It is leased by now, and has not started.
    let id = waiting["id"].as_str().unwrap();
    until(&server, id, "/waits_for/text", "a free slot on the server that has fetched it").await;
    let absorbed = json!({ "id": id, "duplicate": true });
    assert_eq!(
        [unique("3").await, unique("3").await, unique("2").await],
        [absorbed.clone(), absorbed.clone(), waiting.clone()]
    );
    let batch = Reply::to(server.post("/v1/queues/q/batch", r#"[{"unique": "index", "body": 1}]"#)).await;
    assert_eq!(batch.json(202)["results"], json!([absorbed]));
    assert_eq!(project.feed("publish q - --unique-field u --json", r#"{"u": "index"}"#).await.json()["duplicates"], 1);
    gate.cancel();
    queue_at(&broker.url).await.wait_idle().await.unwrap();
    assert_eq!(receiver.count(), 2);
}

async fn a_purge_leaves_what_runs_and_what_does_not_match(broker: &Broker) {
    let (receiver, gate) = gated().await;
    let project = broker.project(&format!("concurrency: 1, prefetch: 1, {}", route_to(&receiver)));
    let server = project.serve().await;
    publish(&server, "a", "running").await;
    receiver.has_seen(1).await;
    let prefetched = publish(&server, "a", "prefetched").await;
    until(&server, &prefetched, "/waits_for/text", "a free slot on the server that has fetched it").await;
    project.feed("publish q - --key-field k --at 2099-01-01T00:00Z", "{}").await.failed(1, "3,650 days");
    project.feed("publish q - --key-field k --at 1h", "{\"k\":\"a\"}\n{\"k\":\"b\"}\n".repeat(1200)).await.succeeded();

    let purge = async |body: &'static str| Reply::to(server.post("/v1/queues/q/purge", body)).await;
    for refused in ["{}", r#"{"all": false}"#, r#"{"key": ""}"#, r#"{"keys": "a"}"#, "[true]", r#"{"state": "dead"}"#] {
        assert_eq!(purge(refused).await.status, 422, "{refused}");
    }
    project.run("purge q").await.failed(2, "--yes");
    assert_eq!(purge(r#"{"key": "a"}"#).await.json(200)["count"], 1201);
    assert_eq!(project.run("purge q --yes").await.succeeded().stdout, "Purged 1,200 messages.\n");
    eventually("the consumer to let go", async || {
        Reply::to(server.get(&format!("/v1/queues/q/messages/{prefetched}"))).await.status == 404
    })
    .await;
    gate.cancel();
    queue_at(&broker.url).await.wait_idle().await.unwrap();
    assert_eq!(receiver.count(), 1);
}

#[tokio::test]
async fn a_time_sets_the_due_time_and_bad_requests_name_their_cause() {
    let project = Project::with_queue("broker: 'memory://'");
    let server = project.serve().await;
    let post = || server.post("/v1/queues/q/messages", "{}");
    let at = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(5);
    let id = Reply::to(post().header("brimful-at", at.to_string())).await.json(202)["id"].as_str().unwrap().to_owned();
    let due: jiff::Timestamp = look(&server, &id).await["due_at"].as_str().unwrap().parse().unwrap();
    assert!(due.duration_since(at).as_secs().abs() < 60, "{due}");
    let past =
        Reply::to(server.post("/v1/queues/q/batch", r#"[{"at": "1960-01-01T00:00:00+09:00", "body": 1}]"#)).await;
    assert_eq!(look(&server, past.json(202)["results"][0]["id"].as_str().unwrap()).await["state"], "ready");

    Reply::to(post().header("brimful-at", "2030-01-31T09:00")).await.is_problem(422, "RFC 3339");
    Reply::to(post().header("brimful-at", at.to_string()).header("brimful-delay", "1s"))
        .await
        .is_problem(422, "not both");
    for (query, problem) in [("?state=stuck", "ready, held"), ("?after=x", "`after`"), ("/1?wait=6m", "at most 5m")] {
        Reply::to(server.get(&format!("/v1/queues/q/messages{query}"))).await.is_problem(422, problem);
    }
}

#[tokio::test]
async fn a_broker_without_tracking_refuses_each_request_and_setting_with_a_remedy() {
    let broker = Broker::redis_list();
    broker
        .project("keep_finished: 1h")
        .run("serve")
        .await
        .failed(2, "line 3: queue \"q\": redis://?type=list cannot keep finished");
    let project = broker.project("");
    let server = project.serve().await;
    let requests = [
        server.get("/v1/queues/q/messages"),
        server.get("/v1/queues/q/messages/1"),
        server.post("/v1/queues/q/messages/1/cancel", ""),
        server.post("/v1/queues/q/messages/1/run-now", ""),
        server.post("/v1/queues/q/messages/1/progress", "1"),
        server.post("/v1/queues/q/purge", r#"{"all": true}"#),
        server.post("/v1/queues/q/messages", "{}").header("brimful-unique", "u"),
    ];
    for request in requests {
        Reply::to(request).await.is_problem(422, "use SQLite, PostgreSQL or a Redis stream");
    }
}
