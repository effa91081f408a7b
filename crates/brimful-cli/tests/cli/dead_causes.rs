//! Dead letters by cause, filters, and a corrected body.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::support::{Broker, Project, Receiver, Reply, Server, on_brokers, queue_at, route_to};

on_brokers!([sqlite, postgres, redis_stream, redis_list] [
    causes_cover_every_dead_letter_and_filters_select_them,
]);

/// More than fit on one of the broker's pages.
const MANY: u64 = 1100;

async fn causes(server: &Server) -> Vec<Value> {
    Reply::to(server.get("/v1/queues/q/dead/causes")).await.json(200)["causes"].as_array().unwrap().clone()
}

async fn causes_cover_every_dead_letter_and_filters_select_them(broker: &Broker) {
    let receiver = Receiver::start(async |request| {
        let body: Value = request.text().parse().unwrap();
        // The traceback is longer than what a reason keeps of a reply.
        let frames = "  File \"a.py\", line 1\n".repeat(100);
        match body["n"].as_u64() {
            Some(n) if n % 100 == 0 => {
                (StatusCode::UNPROCESSABLE_ENTITY, format!("Traceback:\n{frames}KeyError: 'f{n}'"))
            }
            Some(n) => (StatusCode::BAD_REQUEST, format!("no order {n} for u{n}@example.com")),
            None => (StatusCode::OK, String::new()),
        }
    })
    .await;
    let project = broker.project(&route_to(&receiver));
    let mut serve = project.command(crate::support::BINARY);
    let server = Server::start(serve.arg("serve").env("RUST_LOG", "error,brimful_cli=info")).await;
    let queue = queue_at(&broker.url).await;
    let publish = async |numbers: std::ops::Range<u64>| {
        let lines: String = numbers.map(|n| format!("{{\"type\":\"Order\",\"n\":{n}}}\n")).collect();
        project.feed("publish q -", lines).await.succeeded();
        queue.wait_idle().await.unwrap();
    };
    publish(0..MANY).await;

    let seen = causes(&server).await;
    let summary: Vec<_> = seen.iter().map(|it| json!([it["type"], it["pattern"], it["count"]])).collect();
    let expected = [
        json!(["Order", "HTTP 400 Bad Request: no order … for …", 1089]),
        json!(["Order", "HTTP 422 Unprocessable Entity: KeyError: …", 11]),
    ];
    assert_eq!(summary, expected);
    let [common, rare] = [0, 1].map(|index| seen[index]["id"].as_str().unwrap());
    assert!(project.run("dead causes q").await.succeeded().stdout.contains(&format!("{common}  1,089  Order")));

    let (mut ids, mut after) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = after {
        let page =
            Reply::to(server.get(&format!("/v1/queues/q/dead?cause={rare}&limit=4&after={cursor}"))).await.json(200);
        assert!(page["messages"].as_array().unwrap().len() <= 4);
        ids.extend(page["messages"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()));
        after = page["next"].as_str().map(Into::into);
    }
    assert_eq!((ids.len(), ids.iter().collect::<std::collections::BTreeSet<_>>().len()), (11, 11));
    let found = project.run("dead list q --type Order --contains U1077@ --json").await.json();
    assert_eq!(found["messages"].as_array().unwrap().iter().map(|it| &it["body"]["n"]).collect::<Vec<_>>(), [1077]);

    // What dies after the operator looked is left alone, and what fails again is not redriven twice.
    publish(1200..1201).await;
    let action = async |name: &str, body: Value| {
        Reply::to(server.post(&format!("/v1/queues/q/dead/{name}"), body.to_string())).await
    };
    assert_eq!(action("redrive", json!({ "cause": rare, "before": seen[1]["last_at"] })).await.json(200)["count"], 11);
    for refused in [json!({ "cause": "" }), json!({ "ids": ids, "cause": rare }), json!({ "before": "today" })] {
        assert_eq!(action("delete", refused).await.status, 422);
    }
    assert_eq!(project.run(&format!("dead delete q --cause {common} --json")).await.json()["count"], 1089);
    queue.wait_idle().await.unwrap();

    project.write("fixed.json", "\u{feff}{\"type\":\"Order\"}");
    project.run(&format!("dead redrive q {} --body fixed.json", ids[0])).await.succeeded();
    let correct =
        async |body: &'static str| Reply::to(server.post(&format!("/v1/queues/q/dead/{}/redrive", ids[1]), body)).await;
    correct("").await.is_problem(422, "empty");
    correct("{\"type\":\"Order\"}").await.json(200);
    queue.wait_idle().await.unwrap();
    correct("{}").await.is_problem(404, "no dead letter");
    let corrected = receiver.seen().into_iter().filter(|request| request.text() == "{\"type\":\"Order\"}");
    assert_eq!(corrected.filter(|request| ids[..2].iter().any(|id| id == request.header("webhook-id"))).count(), 2);
    assert_eq!(causes(&server).await.iter().map(|it| &it["count"]).collect::<Vec<_>>(), [10]);
}

#[tokio::test]
async fn sqs_refuses_causes_and_filters_and_never_acts_on_all_instead() {
    let project = Project::with_queue("broker: 'sqs://', name: dead-causes, create: true").on_sqs();
    for command in ["dead causes q", "dead list q --type A", "dead delete q --all --type A"] {
        project.run(command).await.failed(1, "only a sample");
    }
}
