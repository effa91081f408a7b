//! The breaker, the rate limit, metrics, health, logs and access, through the binary.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use brimful_testbed::{Proxy, Redis};
use serde_json::Value;

use crate::support::{BINARY, Project, Receiver, Reply, Server, eventually, output_of, repository};

async fn metric(server: &Server, series: &str) -> Option<f64> {
    let text = Reply::to(server.get("/metrics")).await.text;
    let series = series.replace("{", "{queue=\"q\",group=\"brimful\",").replace(",}", "}");
    text.lines().find_map(|line| line.strip_prefix(&series)?.trim().parse().ok())
}

#[tokio::test]
async fn only_the_statuses_that_mean_unavailable_spend_no_attempt() {
    let status = Arc::new(AtomicU16::new(200));
    let receiver = Receiver::start({
        let status = status.clone();
        move |_| std::future::ready(StatusCode::from_u16(status.load(Ordering::SeqCst)).unwrap())
    })
    .await;
    let project =
        Project::with_queue(&format!("retry: {{ attempts: 1 }}, routes: {{ '*': {{ http: '{}' }} }}", receiver.url));
    let server = project.serve().await;
    for (handled, code) in [429, 502, 503, 504].into_iter().enumerate() {
        status.store(code, Ordering::SeqCst);
        Reply::to(server.post("/v1/queues/q/messages", "{}")).await.json(202);
        eventually("the outage", async || metric(&server, "brimful_breaker_open{route=\"*\"}").await == Some(1.0))
            .await;
        Reply::to(server.get("/readyz")).await.json(200);
        status.store(200, Ordering::SeqCst);
        let acknowledged = "brimful_messages_total{outcome=\"acknowledged\"}";
        eventually("the recovery", async || metric(&server, acknowledged).await == Some(handled as f64 + 1.0)).await;
    }
    status.store(500, Ordering::SeqCst);
    Reply::to(server.post("/v1/queues/q/messages", "{}")).await.json(202);
    eventually("a dead letter", async || metric(&server, "brimful_queue_messages{state=\"dead\"}").await == Some(1.0))
        .await;
}

#[tokio::test]
async fn exit_status_75_and_a_missing_program_are_unavailable() {
    let project = Project::with_queue(
        "retry: { attempts: 1 }, routes: { A: { exec: [sh, -c, 'test -e up || exit 75'] }, B: { exec: [./b] } }",
    );
    project.feed("publish q -", r#"[{"type": "A"}, {"type": "B"}]"#).await.succeeded();
    let mut server = Server::start(project.command(BINARY).args(["serve", "--until-empty"])).await;
    server.logs("exit status 75").await;
    server.logs("cannot start").await;
    project.write("up", "");
    std::os::unix::fs::symlink(which::which("true").unwrap(), project.path("b")).unwrap();
    assert!(server.ended().await.succeeded().stderr.contains("available again"));
    assert_eq!(project.dead_letters().await, []);
}

#[tokio::test]
async fn a_rate_limit_spaces_the_calls() {
    let receiver = Receiver::accepting().await;
    let project = Project::with_queue(&format!("rate_limit: 20/s, routes: {{ '*': {{ http: '{}' }} }}", receiver.url));
    project.feed("publish q -", "{}\n".repeat(22)).await.succeeded();
    let began = tokio::time::Instant::now();
    project.run("serve --until-empty").await.succeeded();
    assert!(receiver.seen()[21].at - began >= Duration::from_secs(1));
}

#[tokio::test]
async fn no_message_or_request_adds_a_label_and_the_examples_name_real_metrics() {
    let project = Project::with_queue("name: other, routes: { '*': { exec: [sh, -c, 'exit 65'] } }");
    let server = project.serve().await;
    for n in 0..3 {
        Reply::to(server.post("/v1/queues/q/messages", "{}").header("Brimful-Type", format!("theirs{n}")))
            .await
            .json(202);
        Reply::to(server.get(&format!("/v1/queues/theirs{n}"))).await.json(404);
        Reply::to(server.get(&format!("/theirs{n}"))).await.json(404);
    }
    let failures = "brimful_failures_total{route=\"*\",kind=\"handler\"}";
    eventually("the failures", async || metric(&server, failures).await == Some(3.0)).await;
    assert_eq!(metric(&server, "brimful_handler_seconds_count{route=\"*\"}").await, Some(3.0));
    Reply::to(server.post("/v1/queues/q/pause", "")).await.json(200);
    Reply::to(server.post("/v1/queues/q/messages", "{}")).await.json(202);
    eventually("an age", async || metric(&server, "brimful_queue_oldest_seconds{}").await.is_some()).await;
    let text = Reply::to(server.get("/metrics")).await.text;
    assert!(!text.contains("theirs"), "{text}");

    let alerts = std::fs::read_to_string(repository().join("examples/alerts.yml")).unwrap();
    let grafana: Value = std::fs::read_to_string(repository().join("examples/grafana.json")).unwrap().parse().unwrap();
    let queries = grafana["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: String = queries.map(|target| format!("{}\n", target["expr"].as_str().unwrap())).collect();
    let series: Vec<_> = text.lines().filter_map(|line| line.split([' ', '{']).next()).collect();
    for example in [alerts, queries, grafana["templating"].to_string()] {
        let words = example.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("brimful_")).collect();
        assert!(!names.is_empty() && names.iter().all(|name| series.contains(name)), "{names:?}\n{text}");
    }
}

#[tokio::test]
async fn probes_need_no_token_and_readiness_names_the_queue_whose_broker_is_gone() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    let url = proxy.url().replace("//", "//default:hunter2@");
    let project = Project::with(&format!(
        "server: {{ listen: '127.0.0.1:0', probe_listen: '127.0.0.1:0', token: sesame }}
queues: {{ q: {{ broker: '{url}', lease: 2s, concurrency: 1, prefetch: 0, routes: {{ '*': {{ exec: [sleep, '600'] }} }} }} }}"
    ));
    project.feed("publish q -", "{}").await.succeeded();
    let mut server = project.serve().await;
    let api = std::mem::take(&mut server.url);
    let probes = server.logs("answering probes on ").await;
    let get = async |base: &str, path: &str| Reply::to(server.get(&format!("{base}{path}"))).await;
    for (path, on_probes, on_api) in [
        ("/healthz", 200, 200),
        ("/metrics", 200, 401),
        ("/v1/queues", 404, 401),
        ("/", 404, 401),
        ("/openapi.json", 404, 401),
    ] {
        assert_eq!([get(&probes, path).await.status, get(&api, path).await.status], [on_probes, on_api], "{path}");
    }
    // With its one slot taken the consumer stops receiving, so only a failed renewal can reveal the outage.
    eventually("a busy slot", async || {
        get(&probes, "/metrics").await.text.contains("brimful_slots_busy{queue=\"q\",group=\"brimful\"} 1")
    })
    .await;
    proxy.go_down();
    eventually("unreadiness", async || get(&probes, "/readyz").await.status == 503).await;
    get(&probes, "/readyz").await.is_problem(503, ": q");
    eventually("the finding", async || {
        let overview = Reply::to(server.get(&format!("{api}/dashboard/overview")).bearer_auth("sesame")).await;
        assert!(!overview.text.contains("hunter2"));
        let finding = &overview.json(200)["findings"][0];
        finding["kind"] == "broker" && finding["reason"].is_string()
    })
    .await;
    proxy.heal();
    eventually("readiness", async || get(&probes, "/readyz").await.status == 200).await;
    server.signal(rustix::process::Signal::TERM);
    server.logs("draining").await;
    let log = server.stop().await.stderr;
    assert!(!log.contains("hunter2") && !log.contains("sesame"));
}

#[tokio::test]
async fn another_site_s_page_can_link_to_the_dashboard_and_do_nothing_else() {
    let project = Project::with_queue("");
    let server = project.serve().await;
    let cross_site = |path| Reply::to(server.get(path).header("Sec-Fetch-Site", "cross-site"));
    cross_site("/v1/queues/q/dead").await.is_problem(403, "cross-site");
    let page = cross_site("/").await;
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(page.status == 200 && policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
}

#[tokio::test]
async fn a_handler_s_output_cannot_control_the_terminal_or_break_json_logs() {
    let project = Project::with_queue(
        "retry: { attempts: 1 }, routes: { '*': { exec: [sh, -c, 'cat; printf \"\\033]0;\" >&2; exit 1'] } }",
    );
    for format in ["plain", "json"] {
        project.queue().await.publish(brimful::Message::new("\u{1b}[2J한글").with_type("\u{1b}[1m")).await.unwrap();
        let mut serve = project.command(BINARY);
        let log = output_of(serve.args(["serve", "--until-empty"]).env("BRIMFUL_LOG_FORMAT", format), b"")
            .await
            .succeeded()
            .stderr;
        assert!(log.contains("[2J한글") && !log.contains('\u{1b}'), "{log}");
        assert_eq!(
            log.lines().all(|line| line.parse::<Value>().is_ok_and(|line| line["level"].is_string())),
            format == "json"
        );
    }
}
