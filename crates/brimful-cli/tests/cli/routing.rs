//! How the settings choose a message's route, and what becomes of a message that has none.

use serde_json::{Value, json};

use crate::support::{Project, Receiver, Reply, eventually};

/// Routes that all call `receiver`, each with its own name in the header `route`.
fn routes(receiver: &Receiver, names: &[&str]) -> String {
    let route = |name: &&str| format!("'{name}': {{ http: '{}', headers: {{ route: '{name}' }} }}", receiver.url);
    format!("routes: {{ {} }}", names.iter().map(route).collect::<Vec<_>>().join(", "))
}

/// Each call's type and route, sorted.
fn calls(receiver: &Receiver) -> Vec<String> {
    let seen = receiver.seen();
    let mut calls: Vec<_> = seen.iter().map(|it| [it.header("brimful-type"), it.header("route")].join(" ")).collect();
    calls.sort();
    calls
}

#[tokio::test]
async fn in_a_rolling_deploy_a_new_type_waits_for_the_server_that_has_its_route() {
    let (receiver, shared) = (Receiver::accepting().await, Project::empty());
    let version = |names: &[&str]| {
        let broker = format!("broker: 'sqlite://{}'", shared.path("brimful.db").display());
        Project::with_queue(&format!(
            "{broker}, unrouted: retry, retry: {{ attempts: 1 }}, {}",
            routes(&receiver, names)
        ))
    };
    let (old, new, publishing) = (version(&["Old"]), version(&["Old", "New"]), version(&[]));
    let (old_server, publisher) = (old.serve().await, publishing.serve().await);
    let new_types = "{\"type\":\"New\"}\n".repeat(40);
    old.feed("publish q -", new_types.clone() + "{\"type\":\"Old\"}").await.succeeded();
    receiver.has_seen(1).await;

    let waiting = json!(["New"]);
    for server in [&old_server, &publisher] {
        let listed = async || Reply::to(server.get("/v1/queues")).await.json(200)[0]["unrouted"] == waiting;
        eventually("the type in the API", listed).await;
    }
    eventually("the type in JSON", async || new.run("status q --json").await.json()["unrouted"] == waiting).await;
    let note = "q: These types wait for a server that has a route for them: New";
    eventually("the note", async || new.run("status").await.succeeded().stdout.contains(note)).await;

    let _new_server = new.serve().await;
    old.feed("publish q -", new_types).await.succeeded();
    // Which server receives a message is left to chance, so the deploy ends before the test waits for them all.
    receiver.has_seen(41).await;
    old_server.stop().await.succeeded();
    receiver.has_seen(81).await;
    assert!(receiver.seen().iter().all(|request| request.header("brimful-attempt") == "1"));
    assert!(shared.dead_letters().await.is_empty());
}

#[tokio::test]
async fn an_unrouted_type_is_dead_unless_the_settings_say_retry_as_init_s_do() {
    for setting in ["", "unrouted: dead,"] {
        let project = Project::with_queue(&format!("{setting} routes: {{ Old: {{ ignore: true }} }}"));
        let summary = project.feed("serve --publish q=- --until-empty --json", r#"{"type":"New"}"#).await.json();
        assert_eq!(summary["queues"][0]["dead"], 1);
    }
    let project = Project::empty();
    project.run("init").await.succeeded();
    project.write("brimful.yml", project.read("brimful.yml") + "server: { listen: '127.0.0.1:0' }\n");
    project.feed("publish orders -", r#"{"type":"New"}"#).await.succeeded();
    project.serve().await.logs("its messages wait for a server that has one").await;
}

#[tokio::test]
async fn events_like_github_s_go_to_the_exact_name_and_then_to_the_longest_prefix() {
    let (receiver, names) =
        (Receiver::accepting().await, ["*", "pull_request*", "pull_request.*", "pull_request.closed"]);
    let project = Project::with_queue(&format!("type_header: event, {}", routes(&receiver, &names)));
    let checked = project.run("check --json").await.json();
    assert_eq!([&checked["queues"][0]["routes"], &checked["warnings"]], [&json!(names), &json!([])]);
    let server = project.serve().await;
    let events = ["pull_request.opened", "pull_request.closed", "pull_request_review.submitted", "push"];
    let entry = |event| json!({ "headers": { "event": event }, "body": { "sender": { "type": "User" } } });
    Reply::to(server.post("/v1/queues/q/batch", Value::from(events.map(entry)).to_string())).await.json(202);
    receiver.has_seen(4).await;
    assert_eq!(
        calls(&receiver),
        [
            "pull_request.closed pull_request.closed",
            "pull_request.opened pull_request.*",
            "pull_request_review.submitted pull_request*",
            "push *"
        ]
    );
}

#[tokio::test]
async fn events_like_s3_s_are_routed_by_a_field_in_an_array_even_after_a_byte_order_mark() {
    let receiver = Receiver::accepting().await;
    let routes = routes(&receiver, &["ObjectCreated:*", "ObjectRemoved:*"]);
    let project = Project::with_queue(&format!("type_field: Records.0.eventName, {routes}"));
    let event = |name: &str| json!({ "Records": [{ "eventSource": "aws:s3", "eventName": name }] }).to_string();
    project.feed("publish q -", event("ObjectCreated:Put")).await.succeeded();
    let server = project.serve().await;
    let marked = format!("\u{feff}{}", event("ObjectRemoved:Delete"));
    for body in [event("ObjectCreated:Copy"), marked.clone(), "{\n oops".to_owned()] {
        Reply::to(server.post("/v1/queues/q/messages", body)).await.json(202);
    }
    receiver.has_seen(3).await;
    let created = ["ObjectCreated:Copy ObjectCreated:*", "ObjectCreated:Put ObjectCreated:*"];
    assert_eq!(calls(&receiver), [created[0], created[1], "ObjectRemoved:Delete ObjectRemoved:*"]);

    eventually("the dead letter", async || project.dead_letters().await.len() == 1).await;
    let reason = &project.dead_letters().await[0].reason;
    assert!(reason.contains("not JSON") && reason.contains("line 2"), "{reason}");
}
