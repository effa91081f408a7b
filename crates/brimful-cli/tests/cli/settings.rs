//! Settings as people write them, their warnings, and what errors repeat of them.

use brimful_testbed::Redis;
use serde_json::json;

use crate::support::{BINARY, Project, output_of};

const FREE_PORT: &str = "server: { listen: '127.0.0.1:0' }\n";

/// Checks that `check` passes and `serve` starts, each with the warning.
async fn warns(project: &Project, warning: &str) {
    let checked = project.run("check --json").await;
    assert!(checked.stderr.contains(warning), "wanted {warning:?}: {checked:#?}");
    assert!(checked.json()["warnings"][0].as_str().unwrap().contains(warning));
    let log = project.serve().await.log();
    assert!(log.contains(warning), "wanted {warning:?}: {log}");
}

#[tokio::test]
async fn many_queues_merge_one_anchor_from_an_extension_key() {
    let defaults = "x-defaults: &defaults\n  group: shop\n  routes: { T: { ignore: true } }\nx-note: [1, two]\n";
    let queues: String = (0..300).map(|n| format!("  q{n}:\n    <<: *defaults\n    lease: 1m\n")).collect();
    let project = Project::with(&format!("broker: memory://\n{defaults}queues:\n{queues}"));
    let last = json!({ "name": "q299", "broker": "memory://", "group": "shop", "routes": ["T"] });
    assert_eq!(project.run("check --json").await.json()["queues"][299], last);

    let schema = project.run("schema").await.json();
    assert!(schema["patternProperties"]["^x-"].is_object() || schema["patternProperties"]["^x-"] == true);
    assert!(schema["properties"]["queues"]["additionalProperties"]["properties"]["unrouted"].is_object());
    Project::with("x-a: 1\nx-b: 2\nqueue: {}").run("check").await.failed(2, "line 3: unknown key \"queue\"");
    Project::with_queue("x-a: 1").run("check").await.failed(2, "unknown key \"x-a\"");
}

#[tokio::test]
async fn aliases_that_expand_without_bound_are_refused() {
    let levels = (1..12).map(|n| format!("x-{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 10].join(", ")));
    Project::with(&format!("x-0: &a0 a\n{}", levels.collect::<String>()))
        .run("check")
        .await
        .failed(2, "too many values");
}

#[tokio::test]
async fn a_key_that_a_template_left_empty_gets_a_warning() {
    for (text, warning) in [
        ("queues:\n  q:\n    group:\n\n    routes: { T: { ignore: true } }\n", "line 4: `group` is empty"),
        ("queues:\n  q:\n    group: # none\n", "line 4: `group` is empty"),
        ("queues: { q: { name: } }", "line 2: `name` is empty"),
        ("broker:\nqueues: { q: }", "line 2: `broker` is empty"),
        ("store: ~", "line 2: `store` is empty"),
        ("queues: { q: { routes: { T: { http: 'http://127.0.0.1:1/', secret: } } } }", "line 2: `secret` is empty"),
    ] {
        warns(&Project::with(&format!("{FREE_PORT}{text}")), warning).await;
    }
    warns(&Project::with("server:\n  token:\n  listen: 127.0.0.1:0"), "line 2: `token` is empty").await;
    assert_eq!(Project::with_queue("group: ").run("check --json").await.json()["queues"][0]["group"], "brimful");
}

#[tokio::test]
async fn other_tools_patterns_get_a_warning() {
    warns(&Project::with_queue("type_field: 'Records[0].eventName'"), "as in Records.0.eventName").await;
    warns(&Project::with_queue("routes: { '*.created': { ignore: true } }"), "only a * at the end").await;
}

#[tokio::test]
async fn two_groups_on_a_broker_that_has_none_get_a_warning_and_no_error_advises_them() {
    let redis = Redis::start();
    let entries = |broker: &str, second: &str| {
        let first = "a: { name: two-groups, create: true, routes: { A: { ignore: true } } }";
        let second = format!("b: {{ name: two-groups, create: true, {second} routes: {{ B: {{ ignore: true }} }} }}");
        Project::with(&format!("{FREE_PORT}broker: '{broker}'\nqueues:\n  {first}\n  {second}\n")).on_sqs()
    };
    for broker in [redis.url() + "?type=list", "sqs://".to_owned()] {
        warns(&entries(&broker, "group: other,"), "line 5: this and \"a\" read one queue, whose broker ignores").await;
        for (second, cause) in [("", "merge them into one entry"), ("broadcast: true,", "a queue of its own")] {
            let output = entries(&broker, second).run("check").await.failed(2, cause);
            assert!(!output.stderr.replace("two-groups", "").contains("group"), "{output:#?}");
        }
    }
    assert_eq!(entries("memory://", "group: other,").run("check --json").await.json()["warnings"], json!([]));
    for command in ["check", "serve"] {
        entries("memory://", "").run(command).await.failed(2, "or give each its own `group`");
    }
}

#[tokio::test]
async fn only_a_near_miss_gets_a_suggestion() {
    for (project, key) in [
        (Project::with("workflows: {}"), "workflows"),
        (Project::with_queue("priority: high"), "priority"),
        (Project::with_queue("routes: { T: { lease: 1s } }"), "lease"),
    ] {
        project.run("check").await.failed(2, &format!("unknown key {key:?}. The keys here are: "));
    }
    Project::with_queue("rateLimit: 1/s").run("check").await.failed(2, "did you mean `rate_limit`?");
    let project = Project::with("queues: { orders: }");
    project.run("status invoices").await.failed(1, "`brimful status` lists the queues");
    project.run("serve --publish invoices=-").await.failed(2, "add it under `queues`");
    let note = project.feed("publish invoices -", "1").await.succeeded().stderr;
    assert!(note.contains("no queue \"invoices\", so it is on the default broker"), "{note}");
}

#[tokio::test]
async fn an_error_in_the_settings_repeats_no_secret_and_nothing_huge() {
    let huge = "k".repeat(3_000_000);
    let route = |route: &str| format!("queues:\n  q:\n    routes:\n      {route}");
    for (text, cause) in [
        (format!("? {huge}\n: 1"), "unknown key at column"),
        (format!("{{ \"{huge}\": 1 }}"), "line 1: "),
        (route(&format!("? {huge}\n      : {{}}")), "needs exactly one of"),
        (format!("broker: ${{{huge}}}"), "the environment has no"),
        (format!("broker: {huge}://host"), "must start with one of"),
        (format!("broker: sqlite://{huge}"), "line 1: "),
        ("server: { token: abc,hunter }".to_owned(), "put that value in quotes"),
        ("server: { token=hunter2 }".to_owned(), "a colon and a space after \"token\""),
        ("server: { hunter2=x }".to_owned(), "unknown key at column"),
        ("server:\n  token: *hunter2".to_owned(), "no anchor"),
        ("server:\n  token: [hunter2]".to_owned(), "a single value"),
        ("server:\n  token: 'hunter2' x".to_owned(), "not valid YAML"),
        ("server:\n  token: !!int hunter2".to_owned(), "line 2: "),
        ("server:\n  !hunter2 token: x".to_owned(), "line 2: "),
        ("server: hunter2".to_owned(), "keys and values belong here"),
        ("hunter2".to_owned(), "keys and values belong here"),
        ("{ broker: redis://me:a,hunter2@127.0.0.1 }".to_owned(), "put that value in quotes"),
        ("broker: redis-cli -a hunter2 -u redis://127.0.0.1".to_owned(), "must start with one of"),
        ("broker: sqlite://me:hunter2@127.0.0.1/shop".to_owned(), "line 1: "),
        ("queues: { q: { broker: 'sqs://', name: 'redis://:hunter2@127.0.0.1' } }".to_owned(), "names no SQS queue"),
        (route("http://127.0.0.1/hook?key=hunter2:"), "needs exactly one of"),
        (route("whsec_hunter2:\n      whsec_hunter2:"), "appears twice"),
        (route("T: { http: 'http://127.0.0.1/', headers: { whsec_hunter2: '${NOT_SET}' } }"), "has no NOT_SET"),
    ] {
        let output = Project::with(&text).on_sqs().run("check").await;
        let start: String = output.stderr.chars().take(3000).collect();
        let is_safe = !output.stderr.contains("hunter") && output.stderr.len() < 2500;
        assert!(output.status != Some(0) && output.stderr.contains(cause) && is_safe, "{text:.100}\n{start}");
    }
}

#[tokio::test]
async fn an_error_in_the_command_line_repeats_no_secret_and_nothing_huge() {
    let (project, huge) = (Project::with_queue(""), format!("{}hunter2{}", "k".repeat(20), "k".repeat(100_000)));
    let secrets = ["redis://:hunter2@127.0.0.1", "{\"private_key\": \"hunter2\"}", "server:\n  token: hunter2", &huge];
    for secret in secrets {
        for line in [
            "_",
            "check _",
            "check -c _",
            "check --log-format _",
            "status _",
            "publish q _",
            "publish q - --delay _",
            "push --title t --to _",
            "push --title t --to - --data _",
            "serve --publish _=-",
        ] {
            let arguments = line.split(' ').map(|word| word.replace('_', secret));
            let output = output_of(project.command(BINARY).args(arguments), b"").await;
            let is_safe = !output.stderr.contains("hunter2") && output.stderr.len() < 2500;
            assert!(output.status != Some(0) && is_safe, "{line}: {:.3000}", output.stderr);
        }
    }
}
