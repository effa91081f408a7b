//! What the dashboard and `status` say is wrong, and the dashboard's lookups.

use std::time::Duration;

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::support::{Broker, Project, Receiver, Reply, Server, gated, in_due_course, on_brokers, route_to};

on_brokers!([sqlite, postgres, redis_stream] [
    a_stuck_key_is_named_with_the_message_that_holds_it,
    the_oldest_age_rises_while_a_handler_is_down,
]);

fn of_kind(findings: &Value, kind: &str) -> Option<Value> {
    findings.as_array().unwrap().iter().find(|finding| finding["kind"] == kind).cloned()
}

/// Waits until the dashboard and `status` both have a finding of this kind, and gives the dashboard's.
async fn found(project: &Project, server: &Server, kind: &str) -> Value {
    let mut shown = None;
    in_due_course(kind, async || {
        shown = of_kind(&server.read("/dashboard/overview").await["findings"], kind);
        shown.is_some() && of_kind(&project.run("status q --json").await.json()["findings"], kind).is_some()
    })
    .await;
    shown.unwrap()
}

async fn is_well(server: &Server) {
    in_due_course("no trouble", async || server.read("/dashboard/overview").await["findings"] == json!([])).await;
}

#[track_caller]
fn says(finding: &Value, field: &str, words: &str) {
    assert!(finding[field].as_str().is_some_and(|text| text.contains(words)), "{finding:#}");
}

async fn answering(status: StatusCode) -> Receiver {
    Receiver::start(move |_| async move { (status, "no tax service") }).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_route_is_named_with_its_error_and_a_sound_one_is_not() {
    let (failing, sound) = (answering(StatusCode::INTERNAL_SERVER_ERROR).await, Receiver::accepting().await);
    let routes = format!("routes: {{ Tax: {{ http: '{}' }}, Mail: {{ http: '{}' }} }}", failing.url, sound.url);
    let project = Project::with_queue(&routes);
    let server = project.serve().await;
    is_well(&server).await;
    project.feed("publish q - --type Mail", "{}\n".repeat(500)).await.succeeded();
    project.feed("publish q - --type Tax", "{}\n".repeat(5)).await.succeeded();

    let finding = found(&project, &server, "handler_failing").await;
    assert_eq!(json!([finding["queue"], finding["route"], finding["severity"]]), json!(["q", "Tax", "error"]));
    says(&finding, "reason", "no tax service");
    let table = project.run("status").await.succeeded().stdout;
    assert!(table.contains("\nerror: q: The handler of route Tax is failing: ") && !table.contains("Mail"), "{table}");
    assert!(table.contains(&format!("\n  Since {}, for ", finding["since"].as_str().unwrap())), "{table}");
}

async fn the_oldest_age_rises_while_a_handler_is_down(broker: &Broker) {
    let receiver = answering(StatusCode::SERVICE_UNAVAILABLE).await;
    let project = broker.project(&route_to(&receiver));
    let server = project.serve().await;
    project.feed("publish q -", "{}\n".repeat(3)).await.succeeded();
    says(&found(&project, &server, "handler_down").await, "reason", "503");
    in_due_course("the age", async || {
        let queue = server.read("/dashboard/queues/q").await;
        assert_eq!(queue["findings"].as_array().unwrap().len(), 1, "{queue:#}");
        queue["oldest_age_seconds"].as_f64().unwrap() > 15.0
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hanging_handler_and_the_backlog_behind_it_are_found_and_then_forgotten() {
    let (receiver, gate) = gated().await;
    let schedule = "schedules: { feed: { every: 200ms, queue: q } }";
    let project = Project::with_queue(&format!("concurrency: 1, {}", route_to(&receiver)));
    project.write("brimful.yml", project.read("brimful.yml") + schedule);
    let server = project.serve().await;

    let hanging = found(&project, &server, "handler_hanging").await;
    assert_eq!(hanging["message"], receiver.seen()[0].header("webhook-id"));
    let backlog = found(&project, &server, "backlog").await;
    says(&backlog, "text", "None is being handled");
    says(&backlog, "remedy", "Every slot is busy");
    gate.cancel();
    is_well(&server).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_that_binds_is_found_with_the_time_to_drain() {
    let project = Project::with_queue("routes: { Slow: { ignore: true, rate_limit: 2/s } }");
    project.feed("publish q - --type Slow", "{}\n".repeat(1200)).await.succeeded();
    let server = project.serve().await;
    assert_eq!(found(&project, &server, "limit").await["route"], "Slow");
    says(&found(&project, &server, "backlog").await, "text", "would drain in ");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_route_with_no_worker_is_found_and_is_no_limit() {
    let project = Project::with_queue("routes: { Export: { worker: true } }");
    project.feed("publish q - --type Export", "{}").await.succeeded();
    let server = project.serve().await;
    assert_eq!(found(&project, &server, "no_worker").await["severity"], "error");
    in_due_course("a long wait", async || {
        let queue = server.read("/dashboard/queues/q").await;
        assert_eq!(queue["findings"].as_array().unwrap().len(), 1, "{queue:#}");
        queue["oldest_age_seconds"].as_f64().unwrap() > 15.0
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_every_server_stopped_status_finds_the_missed_tick_and_the_messages_that_wait() {
    let project = Project::with_queue("routes: { '*': { ignore: true } }");
    project.write("brimful.yml", project.read("brimful.yml") + "schedules: { often: { every: 1s, queue: q } }");
    let server = project.serve().await;
    in_due_course("a tick", async || server.read("/v1/schedules").await["schedules"][0]["last_at"].is_string()).await;
    let schedule = &server.read("/v1/schedules").await["schedules"][0];
    assert_eq!([&schedule["timing"], &schedule["missed_at"]], [&json!("every 1s"), &Value::Null]);
    server.stop().await.succeeded();
    project.feed("publish q -", "{}").await.succeeded();

    in_due_course("both findings", async || {
        let findings = project.run("status q --json").await.json()["findings"].take();
        of_kind(&findings, "missed_tick").is_some_and(|it| it["schedule"] == "often")
            && of_kind(&findings, "no_server").is_some()
    })
    .await;
    is_well(&project.serve().await).await;
}

async fn a_stuck_key_is_named_with_the_message_that_holds_it(broker: &Broker) {
    let receiver = answering(StatusCode::INTERNAL_SERVER_ERROR).await;
    let project =
        broker.project(&format!("ordered: true, retry: {{ backoff: 1h, max_backoff: 1h }}, {}", route_to(&receiver)));
    let server = project.serve().await;
    let entries = ["acme", "acme", "zeta", "acme", "acme"].map(|key| json!({ "key": key, "body": {} }));
    let published = Reply::to(server.post("/v1/queues/q/batch", json!(entries).to_string())).await.json(202);
    let first = &published["results"][0]["id"];

    let finding = found(&project, &server, "stuck_key").await;
    says(&finding, "text", "The key acme is stuck, with at least 3 messages behind");
    assert_eq!(&finding["message"], first);
    let keys = server.read("/dashboard/queues/q/keys").await;
    let summary = |key: &Value| json!([key["key"], key["waiting"], key["first"]["waits_for"]]);
    let summaries = Value::from_iter(keys["keys"].as_array().unwrap().iter().map(summary));
    assert_eq!(summaries, json!([["acme", 4, "its next attempt"], ["zeta", 1, "its next attempt"]]));
    assert_eq!([&keys["keys"][0]["first"]["id"], &keys["is_complete"]], [first, &json!(true)]);
    for (text, count) in [("acme", 4), (first.as_str().unwrap(), 1), ("nobody", 0), ("%00", 0)] {
        let search = server.read(&format!("/dashboard/search?q={text}")).await;
        assert_eq!((search["matches"].as_array().unwrap().len(), &search["unsearched"]), (count, &json!([])), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_action_on_a_count_spares_later_dead_letters_and_bodies_can_be_read_exactly() {
    let project = Project::with_queue("routes: { '*': { exec: [sh, -c, 'exit 65'] } }");
    let server = project.serve().await;
    let dies = async |count: u64| {
        Reply::to(server.post("/v1/queues/q/messages", "\u{feff} 1.50\n")).await.json(202);
        in_due_course("the dead letter", async || server.read("/v1/queues/q").await["dead"] == count).await;
    };
    dies(1).await;
    let counted = server.read("/dashboard/queues/q/dead/count").await;
    let before = humantime::parse_rfc3339(counted["before"].as_str().unwrap()).unwrap();
    in_due_course("the next millisecond", async || before.elapsed().is_ok_and(|it| it > Duration::from_millis(1)))
        .await;
    dies(2).await;
    let delete = server.post("/v1/queues/q/dead/delete", json!({ "before": counted["before"] }).to_string());
    assert_eq!([&Reply::to(delete).await.json(200)["count"], &counted["count"]], [1, 1]);

    let letter = &server.read("/v1/queues/q/dead?bodies=base64").await["messages"][0];
    let message = server.read(&format!("/v1/queues/q/messages/{}?bodies=base64", letter["id"].as_str().unwrap())).await;
    assert_eq!([&letter["body_base64"], &message["body_base64"]], ["77u/IDEuNTAK"; 2]);
    Reply::to(server.get("/v1/queues/q/dead?bodies=hex")).await.is_problem(422, "`bodies`");
}
