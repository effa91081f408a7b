use brimful::Message;
use serde_json::json;

use crate::support::Project;

#[tokio::test]
async fn init_writes_settings_that_work_and_never_overwrites() {
    let project = Project::empty();
    assert!(project.run("init").await.succeeded().stdout.contains("Wrote brimful.yml"));
    project.write("brimful.yml", project.read("brimful.yml") + "server: { listen: '127.0.0.1:0' }\n");
    project.run("init").await.failed(1, "exists already");
    assert_eq!(project.run("check --json").await.json()["queues"][0]["routes"], json!(["OrderPlaced"]));
    assert_eq!(project.run("group list orders --json").await.json(), json!([]), "a check creates no group");

    project.feed("publish orders -", r#"{"type": "OrderPlaced"}"#).await.succeeded();
    assert!(project.run("serve --until-empty").await.succeeded().stderr.contains(r#"{"type": "OrderPlaced"}"#));
}

#[tokio::test]
async fn errors_in_the_settings_exit_with_2_and_give_their_line() {
    let project = Project::with("\u{feff}queues:\r\n  q:\r\n    concurency: 3\r\n");
    for command in ["check", "serve", "status"] {
        project
            .run(command)
            .await
            .failed(2, "brimful.yml, line 3: unknown key \"concurency\"; did you mean `concurrency`?");
    }
    project.run("check -c absent.yml").await.failed(2, "cannot read the settings in absent.yml");
    let output = Project::with("\nbroker: nats://me:hunter2@127.0.0.1")
        .run("check")
        .await
        .failed(2, "line 2: this build has no nats://");
    assert!(!output.stderr.contains("hunter2"));
}

#[tokio::test]
async fn check_fails_on_what_it_cannot_reach() {
    Project::with("broker: sqlite://no/such/folder.db").run("check").await.failed(1, "check that its folder exists");
    Project::with_queue("routes: { T: { exec: [no-such-program] } }")
        .run("check")
        .await
        .failed(2, "line 3: `no-such-program`");
}

#[tokio::test]
async fn a_port_in_use_stops_the_server_before_it_takes_anything() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = taken.local_addr().unwrap();
    let project = Project::with(&format!(
        "server: {{ listen: '{listen}' }}\nqueues: {{ q: {{ routes: {{ '*': {{ ignore: true }} }} }} }}"
    ));
    project.feed("publish q -", "{}").await.succeeded();
    project.run("serve --until-empty").await.failed(1, "set `server.listen`");
    assert_eq!(project.run("status q --json").await.json()["ready"], 1);
}

#[tokio::test]
async fn status_shows_the_queues_of_the_settings_and_of_the_broker() {
    let project = Project::with("queues: { 주문: { name: q }, fleeting: { broker: 'memory://' } }");
    project.feed("publish 주문 -", "1\n2").await.succeeded();
    project.feed("publish other - --delay 1h", "3").await.succeeded();

    let table = project.run("status").await.succeeded().stdout;
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(lines[0], "QUEUE     GROUP    READY  DELAYED  IN FLIGHT  DEAD  OLDEST");
    assert!(
        lines[1].starts_with("주문      brimful      2        0          0     0 ") && lines[1].ends_with('s'),
        "{table}"
    );
    assert_eq!(lines[2], "fleeting  brimful      -        -          -     -       -");
    assert_eq!(lines[3..], ["other     brimful      0        1          0     0       -"]);
    project.run("status othre").await.failed(1, "did you mean \"other\"?");
}

#[tokio::test]
async fn dead_letters_are_listed_redriven_and_deleted() {
    let project = Project::with_queue("routes: { Unused: { ignore: true } }");
    let messages = (0..1200).map(|n| Message::new(n.to_string()).with_type("T").with_key("\x1b[2Jkey"));
    let ids: Vec<_> = project.queue().await.publish_all(messages).await.into_iter().map(Result::unwrap).collect();
    project.run("serve --until-empty").await.succeeded();

    let all = project.run("dead list q --json").await.json();
    assert_eq!(all["messages"].as_array().unwrap().len(), 1200);
    assert_eq!([&all["messages"][1199]["id"], &all["messages"][1199]["body"]], [&json!(ids[1199]), &json!(1199)]);
    let one = project.run(&format!("dead list q {}", ids[1100])).await.succeeded().stdout;
    assert!(one.lines().count() == 2 && one.contains("no route takes type \"T\"") && !one.contains('\x1b'), "{one}");

    project.run("dead redrive q").await.failed(2, "required");
    assert_eq!(
        project.run(&format!("dead redrive q {} {}", ids[0], ids[1])).await.succeeded().stdout,
        "Redrove 2 dead letters.\n"
    );
    project.run(&format!("dead delete q {} {}", ids[0], ids[2])).await.failed(1, "1 id matched no dead letter");
    assert_eq!(project.run("dead delete q --all --json").await.json(), json!({ "count": 1197 }));
    let status = project.run("status q --json").await.json();
    assert_eq!([&status["ready"], &status["dead"]], [2, 0]);
}

#[tokio::test]
async fn an_abandoned_group_shows_its_backlog_and_can_be_removed() {
    let project = Project::with_queue("group: live, routes: { '*': { ignore: true } }");
    project.write("old.yml", project.read("brimful.yml").replace("live", "old"));
    project.run("-c old.yml serve --until-empty").await.succeeded();
    project.feed("serve --publish q=- --until-empty", "1\n2").await.succeeded();

    let groups = project.run("group list q --json").await.json();
    let backlogs: Vec<_> =
        groups.as_array().unwrap().iter().map(|group| json!([group["group"], group["ready"]])).collect();
    assert_eq!(backlogs, [json!(["live", 0]), json!(["old", 2])]);
    project.run("group remove q old").await.succeeded();
    project.run("group remove q old").await.failed(1, "has no group \"old\"");
}

#[tokio::test]
async fn new_groups_of_one_queue_each_get_its_whole_backlog() {
    let routes = "routes: { '*': { ignore: true } }";
    let between: String = (0..20).map(|n| format!("  other-{n}: {{ {routes} }}\n")).collect();
    let project = Project::with_queue(routes);
    project.write(
        "brimful.yml",
        project.read("brimful.yml") + &between + &format!("  audit: {{ name: q, group: audit, {routes} }}"),
    );
    project.feed("publish q -", "{}\n".repeat(300)).await.succeeded();
    let queues = &project.run("serve --until-empty --json").await.json()["queues"];
    assert_eq!([&queues[0]["acknowledged"], &queues[21]["acknowledged"]], [300, 300]);
}
