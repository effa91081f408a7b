//! What `status` and the API say of held messages, and of a broker or a store that does not answer.

use brimful_testbed::Proxy;

use brimful_testbed::Redis;

use super::*;
use crate::support::BINARY;

#[tokio::test]
async fn status_names_what_holds_messages_and_until_empty_waits_for_them() {
    let (receiver, mended) = refusing(StatusCode::SERVICE_UNAVAILABLE, |_| true).await;
    let routes = format!("routes: {{ Down: {{ http: '{}' }}, Sound: {{ ignore: true }} }}", receiver.url);
    let project = Project::with_queue(&routes);
    project.feed("publish q - --type Down", "{}\n".repeat(300)).await.succeeded();
    let server = Server::start(project.command(BINARY).args(["serve", "--until-empty", "--json"])).await;
    view_when("held messages", &server, |view| view["held"].as_u64() > Some(250)).await;

    let table = project.run("status").await.succeeded().stdout;
    let lines: Vec<_> = table.lines().skip(2).collect();
    assert_eq!(lines[..2], ["", "QUEUE  GROUP    OF THE READY  ARE"], "{table}");
    assert!(lines[2].ends_with("  held by the breaker of route Down"), "{table}");
    let status = project.run("status q --json").await.json();
    assert_eq!(status["holds"], json!([{ "route": "Down", "by": "breaker", "count": status["held"] }]));
    assert_eq!([&status["blocked"], &status["disagree_on_order"]], [&json!(0), &json!(false)]);
    mended.cancel();
    assert_eq!(server.ended().await.json()["queues"][0]["acknowledged"], 300);
}

/// A queue whose `limits` are kept in this Redis.
fn limited(store: &Redis, receiver: &Receiver) -> Project {
    let project = Project::with_queue(&format!("limits: {{ concurrency: 5 }}, {}", route_to(receiver)));
    project.write("brimful.yml", format!("{}store: '{}'", project.read("brimful.yml"), store.url()));
    project
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_limited_starts_without_the_store_and_status_says_so() {
    let (mut store, receiver) = (Redis::start(), Receiver::accepting().await);
    let project = limited(&store, &receiver);
    let server = project.serve().await;
    store.kill();
    publish(&server, entries("Call", "", 3)).await;
    let names_limits = |view: &Value| view["consumer"]["error"].as_str().is_some_and(|it| it.contains("`limits`"));
    view_when("the store's error", &server, names_limits).await;
    let table = project.run("status").await.succeeded().stdout;
    assert!(table.contains("q: Nothing under `limits` can start without the store.\n  Reason: "), "{table}");
    assert!(project.run("status q --json").await.json()["store_error"].is_string());
    assert_eq!(receiver.count(), 0);

    store.restart();
    finish(&server).await;
    assert_eq!(project.run("status q --json").await.json()["store_error"], Value::Null);
}

#[tokio::test(flavor = "multi_thread")]
async fn until_empty_gives_up_on_a_store_that_stays_down() {
    let (mut store, receiver) = (Redis::start(), Receiver::accepting().await);
    let project = limited(&store, &receiver);
    project.feed("publish q - --delay 1h", "{}").await.succeeded();
    let server = Server::start(project.command(BINARY).args(["serve", "--until-empty"])).await;
    store.kill();
    publish(&server, entries("Call", "", 1)).await;
    server.ended().await.failed(1, "a store has let no message move");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_broker_leaves_the_other_queues_listed() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let silent = format!("{{ broker: '{}' }}", proxy.url().replace("//", "//default:hunter2@"));
    let queues = format!("queues: {{ a: {silent}, q: {{}}, b: {silent} }}");
    let project = Project::with(&format!("server: {{ listen: '127.0.0.1:0' }}\n{queues}"));
    let server = project.serve().await;
    publish(&server, entries("Call", "", 2)).await;
    proxy.silence_all();

    let (listed, alone) = (Reply::to(server.get("/v1/queues")), Reply::to(server.get("/v1/queues/a")));
    let (listed, alone, json, table) = tokio::join!(listed, alone, project.run("status --json"), project.run("status"));
    assert_eq!(alone.status, 503);
    let [json, table] = [json, table].map(|output| output.failed(1, "not every queue could be read").stdout);
    for all in [listed.json(200), json.parse().unwrap()] {
        let summary = |queue: &Value| json!([queue["name"], queue["ready"], queue["error"].is_string()]);
        let summaries = Value::from_iter(all.as_array().unwrap().iter().map(summary));
        assert_eq!(summaries, json!([["a", null, true], ["q", 2, false], ["b", null, true]]));
        assert!(!all.to_string().contains("hunter2"));
    }
    assert!(
        table.contains("q      brimful      2") && table.contains("\nerror: a: ") && !table.contains("hunter2"),
        "{table}"
    );
}
