//! Schedules, on several servers.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Broker, Project, Receiver, Reply, Server, eventually, on_brokers, route_to};

on_brokers!([sqlite, postgres, redis_stream] [
    each_tick_is_one_message_while_servers_start_and_are_killed,
]);

const INTERVAL: i64 = 200;

fn with_schedule(project: Project, schedule: &str) -> Project {
    project.write(
        "brimful.yml",
        format!("{}schedules:\n  beat: {{ queue: q, {schedule} }}\n", project.read("brimful.yml")),
    );
    project
}

/// Each message's tick in milliseconds, with its id.
fn ticks(receiver: &Receiver) -> BTreeSet<(i64, String)> {
    let tick = |request: &crate::support::Request| {
        let at: Timestamp = request.header("brimful-header-brimful-scheduled-for").parse().unwrap();
        (at.as_millisecond(), request.header("webhook-id").to_owned())
    };
    receiver.seen().iter().map(tick).collect()
}

/// Starts three servers, kills each in turn and then all, and gives the gaps between the ticks that were handled.
async fn gaps_through_kills(project: &Project, receiver: &Receiver) -> BTreeSet<i64> {
    let more_ticks = async || receiver.has_seen(receiver.count() + 3).await;
    let mut servers =
        std::collections::VecDeque::from([project.serve().await, project.serve().await, project.serve().await]);
    for is_restarted in [true, true, false, false, false] {
        more_ticks().await;
        let killed = servers.pop_front().unwrap();
        killed.signal(Signal::KILL);
        killed.ended().await;
        if is_restarted {
            servers.push_back(project.serve().await);
        }
    }
    let (server, restarted_at) = (project.serve().await, Timestamp::now().as_millisecond());
    eventually("a tick after the restart", async || ticks(receiver).last().unwrap().0 > restarted_at).await;
    server.stop().await.succeeded();
    project.run("serve --until-empty").await.succeeded();
    let times: Vec<_> = ticks(receiver).into_iter().map(|(at, _)| at).collect();
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

async fn each_tick_is_one_message_while_servers_start_and_are_killed(broker: &Broker) {
    let receiver = Receiver::accepting().await;
    let project =
        with_schedule(broker.project(&format!("lease: 2s, {}", route_to(&receiver))), "every: 200ms, missed: all");
    assert_eq!(gaps_through_kills(&project, &receiver).await, BTreeSet::from([INTERVAL]));
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqs_a_kill_may_repeat_a_tick_and_loses_none() {
    let receiver = Receiver::accepting().await;
    let queue = format!(
        "broker: 'sqs://', name: schedules, create: true, lease: 2s, receive: {{ wait: 1s }}, {}",
        route_to(&receiver)
    );
    let project = with_schedule(Project::with_queue(&queue).on_sqs(), "every: 200ms, missed: all");
    project.run("check").await.failed(2, "name SQLite, PostgreSQL or Redis as the store");
    project.write("brimful.yml", project.read("brimful.yml") + "broker: sqlite://store.db\n");
    assert!(project.run("check").await.succeeded().stderr.contains("other machines tick apart"));
    project.write("brimful.yml", project.read("brimful.yml") + "store: sqlite://store.db\n");
    assert_eq!(gaps_through_kills(&project, &receiver).await.last(), Some(&INTERVAL));
}

async fn listed(server: &Server) -> Value {
    Reply::to(server.get("/v1/schedules")).await.json(200)["schedules"].clone()
}

#[tokio::test]
async fn a_schedule_is_listed_run_by_hand_edited_and_removed() {
    let receiver = Receiver::accepting().await;
    let message =
        "type: Report, key: k, priority: high, headers: { team: '${TEAM:-sales}' }, body: { country: NO, n: 7 }";
    let project = Project::with_queue(&format!("broker: 'memory://', {}", route_to(&receiver)));
    let (bare, project) =
        (project.read("brimful.yml"), with_schedule(project, &format!("cron: '0 0 29 2 *', {message}")));
    let mut server = project.serve().await;
    let before = &listed(&server).await[0];
    assert_eq!((&before["name"], &before["queue"], &before["last_at"]), (&json!("beat"), &json!("q"), &Value::Null));
    assert!(before["next_at"].as_str().unwrap().ends_with("-02-29T00:00:00.000Z"));

    let id = Reply::to(server.post("/v1/schedules/beat/run", "")).await.json(202)["id"].clone();
    Reply::to(server.post("/v1/schedules/other/run", "")).await.is_problem(404, "no schedule");
    receiver.has_seen(1).await;
    let run = &receiver.seen()[0];
    assert_eq!((run.text(), run.header("webhook-id")), (r#"{"country":"NO","n":7}"#, id.as_str().unwrap()));
    let headers = ["type", "key", "header-team", "header-brimful-priority", "header-brimful-schedule"];
    assert_eq!(headers.map(|name| run.header(&format!("brimful-{name}"))), ["Report", "k", "sales", "high", "beat"]);

    project.write("brimful.yml", project.read("brimful.yml").replace("0 0 29 2 *", "* * * * * *"));
    server.signal(Signal::HUP);
    receiver.has_seen(3).await;
    assert!(listed(&server).await[0]["last_at"].is_string());
    project.write("brimful.yml", bare.replace("  q:", "  other:\n  q:"));
    server.signal(Signal::HUP);
    server.logs("added=[\"other\"]").await;
    assert_eq!(listed(&server).await, json!([]));
}

#[tokio::test]
async fn check_shows_the_next_ticks_and_refuses_what_cannot_work() {
    let project = with_schedule(Project::with_queue(""), "cron: '0 2 1 1 *', timezone: Asia/Seoul");
    assert_eq!(project.run("check").await.succeeded().stdout.matches("-01-01 02:00:00+09:00").count(), 3);
    assert!(
        project.run("check --json").await.json()["schedules"][0]["next"][0]
            .as_str()
            .unwrap()
            .ends_with("-12-31T17:00:00.000Z")
    );
    let id = project.run("schedules run beat --json").await.json()["id"].as_str().unwrap().to_owned();
    assert_eq!(project.run(&format!("messages show q {id} --json")).await.json()["body"], json!({}));
    assert!(project.run("schedules").await.succeeded().stdout.contains("-12-31T17:00:00.000Z"));

    for (schedule, problem) in [
        ("cron: '0 0 30 2 *'", "line 5: `cron`: the cron expression never fires"),
        ("cron: '0 2 * *'", "five fields"),
        ("cron: '0 2 * * *', every: 1h", "exactly one of"),
        ("type: A", "exactly one of"),
        ("every: 0s", "from 100ms"),
        ("every: 1h, timezone: Berlin", "IANA"),
        ("every: 1h, missed: some", "last or all or none"),
    ] {
        with_schedule(Project::with_queue(""), schedule).run("check").await.failed(2, problem);
    }
    Project::with("schedules:\n  a:\n    cron: */5 * * * *\n").run("check").await.failed(2, "in quotes, as in `cron:");
    let list = Broker::redis_list();
    with_schedule(list.project(""), "every: 1h, type: A").run("check").await.failed(2, "carries only the body");
    with_schedule(list.project(""), "every: 1h, type: A, body: { type: A }").run("check").await.succeeded();
}
