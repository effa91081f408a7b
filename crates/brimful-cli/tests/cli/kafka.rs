//! The binary on Kafka.

use brimful_testbed::{Kafka, eventually};
use serde_json::json;

use crate::support::Project;

#[tokio::test]
async fn a_dead_letter_is_listed_and_redriven_by_separate_commands() {
    let queue = format!("broker: '{}', name: commands, group: commands, create: true", Kafka::shared().url());
    let project = Project::with_queue(&format!("{queue}, routes: {{ Known: {{ ignore: true }} }}"));
    project.run("check").await.succeeded();
    project.feed("publish q -", "{\"type\":\"Known\"}\n{\"type\":\"Odd\"}").await.succeeded();
    assert_eq!(project.run("status q --json").await.json()["ready"], 2);
    let summary = project.run("serve --until-empty --json").await.json();
    assert_eq!([&summary["queues"][0]["acknowledged"], &summary["queues"][0]["dead"]], [1, 1]);
    assert!(project.run("dead list q").await.succeeded().stdout.contains("commands:0:1"));
    project.run("dead redrive q --all").await.succeeded();
    let status = project.run("status q --json").await.json();
    assert_eq!([&status["ready"], &status["dead"], &status["paused_partitions"]], [&json!(1), &json!(0), &json!([])]);
}

#[tokio::test]
async fn status_and_the_log_say_why_a_partition_is_paused() {
    let queue =
        format!("broker: '{}', name: paused, group: paused, create: true, ordered: true", Kafka::shared().url());
    let routes = "routes: { Bad: { exec: ['false'] }, Good: { ignore: true } }";
    let project = Project::with_queue(&format!("{queue}, retry: {{ backoff: 1h, max_backoff: 1h }}, {routes}"));
    let pair = "{\"type\":\"Bad\",\"k\":\"stuck\"}\n{\"type\":\"Good\",\"k\":\"free\"}\n";
    project.feed("publish q - --key-field k", pair.repeat(1500)).await.succeeded();
    let mut server = project.serve().await;
    server.logs("partition 0 is paused, since a commit has no room").await;
    let is_shown = async || project.run("status").await.succeeded().stdout.contains("partition 0 is paused");
    eventually("status shows the pause", is_shown).await;
}
