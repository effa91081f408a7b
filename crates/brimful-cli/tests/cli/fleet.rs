//! Several servers on one store: who they are, what they do together, and their history.

use brimful_testbed::Redis;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Broker, Project, Receiver, Reply, Server, in_due_course, on_brokers, route_to};

on_brokers!([sqlite, postgres, redis_stream] [
    servers_see_each_other_and_what_they_disagree_on,
    the_history_counts_every_server_and_outlasts_them,
]);

async fn has_servers(server: &Server, count: usize) -> Value {
    let mut fleet = Value::Null;
    in_due_course("the servers", async || {
        fleet = server.read("/v1/servers").await;
        fleet["servers"].as_array().unwrap().len() == count
    })
    .await;
    fleet
}

async fn servers_see_each_other_and_what_they_disagree_on(broker: &Broker) {
    let receiver = Receiver::accepting().await;
    let routes =
        format!("routes: {{ '*': {{ http: '{}?key=hunter2', headers: {{ x-key: hunter2 }} }} }}", receiver.url);
    let first = broker.project(&format!("concurrency: 3, limits: {{ rate: 5/s }}, {routes}"));
    // The other server has another name for the same queue.
    let queues = format!("other: {{ name: q, broker: '{}', concurrency: 3, {routes} }}", broker.url);
    let second = Project::with(&format!("server: {{ listen: '127.0.0.1:0' }}\nqueues: {{ {queues} }}"));
    let (one, two, three) = (first.serve().await, second.serve().await, second.serve().await);

    let fleet = has_servers(&one, 3).await;
    let names: Vec<_> = fleet["servers"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect();
    assert_eq!(names[0].rsplit(':').next(), one.url.rsplit(':').next());
    assert_eq!(fleet["servers"][1]["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!([&fleet["servers"][2]["queues"][0]["name"], &fleet["local_queues"]], [&json!("q"), &json!([])]);
    let values = json!([{ "value": "5/1s", "servers": names[..1] }, { "value": "(default)", "servers": names[1..] }]);
    let disagreement = json!({ "queue": "q", "group": "brimful", "setting": "limits.rate", "values": values });
    assert_eq!(fleet["disagreements"], json!([disagreement]));
    assert!(!fleet.to_string().contains("hunter2"));
    let overview = one.read("/dashboard/overview").await;
    let queue = &overview["queues"][0];
    assert_eq!(json!([queue["scope"], queue["servers"], queue["concurrency"]]), json!(["fleet", 3, 9]));
    assert_eq!(first.run("status q --json").await.json()["findings"], overview["findings"]);
    assert_eq!(overview["findings"][0]["kind"], "disagreement");

    two.stop().await.succeeded();
    three.signal(Signal::KILL);
    assert_eq!(has_servers(&one, 1).await["disagreements"], json!([]));
}

async fn the_history_counts_every_server_and_outlasts_them(broker: &Broker) {
    let receiver = Receiver::accepting().await;
    let project = broker.project(&format!("concurrency: 1, rate_limit: 50/s, {}", route_to(&receiver)));
    let (one, two) = (project.serve().await, project.serve().await);
    project.feed("publish q -", "{}\n".repeat(200)).await.succeeded();
    let handled =
        async |server: &Server| server.read("/v1/queues/q").await["consumer"]["acknowledged"].as_u64().unwrap();
    in_due_course("every message", async || handled(&one).await + handled(&two).await == 200).await;
    assert!(handled(&one).await > 0 && handled(&two).await > 0);
    one.stop().await.succeeded();
    two.stop().await.succeeded();

    let later = project.serve().await;
    for path in ["/dashboard/history", "/dashboard/queues/q/history"] {
        in_due_course("the history", async || {
            let history = later.read(path).await;
            let (rates, step) = (history["handled"].as_array().unwrap(), history["step_seconds"].as_f64().unwrap());
            assert_eq!(rates.len() as f64 * step, 3600.0);
            (rates.iter().filter_map(Value::as_f64).sum::<f64>() * step).round() == 200.0
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_shared_store_the_figures_say_that_they_are_this_server_s() {
    let project = Broker::memory().project("concurrency: 7, routes: { '*': { ignore: true } }");
    let server = project.serve().await;
    let queue = server.read("/dashboard/queues/q").await;
    assert_eq!(json!([queue["scope"], queue["concurrency"], queue["findings"]]), json!(["server", 7, []]));
    assert_eq!(has_servers(&server, 1).await["local_queues"][0]["queue"], "q");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_heartbeat_is_one_warning_and_the_manual_s_rule_allows_it() {
    let (redis, receiver) = (Redis::start(), Receiver::accepting().await);
    redis.run("ACL SETUSER worker on >secret ~q ~{q}:brimful:* +@read +@write +@scripting +time -@dangerous");
    let url = redis.url().replace("//", "//worker:secret@");
    let project = Project::with_queue(&format!("broker: '{url}', {}", route_to(&receiver)));
    let mut server = project.serve().await;
    server.logs("cannot write this server's heartbeat").await;
    Reply::to(server.post("/v1/queues/q/messages", "{}")).await.json(202);
    receiver.has_seen(1).await;
    let queue = server.read("/dashboard/queues/q").await;
    let finding = &queue["findings"][0];
    assert_eq!(json!([queue["scope"], finding["kind"], finding["severity"]]), json!(["server", "store", "notice"]));

    redis.run("ACL SETUSER worker ~{brimful}:brimful:*");
    server.logs("writing this server's heartbeat again").await;
    assert_eq!(server.read("/dashboard/queues/q").await["scope"], "fleet");
    assert_eq!(server.stop().await.succeeded().stderr.matches("cannot write").count(), 1);
}
