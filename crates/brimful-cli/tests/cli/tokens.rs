//! Tokens with scopes.

use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Project, Reply, Server};

fn settings(tokens: &str) -> String {
    format!(
        "server: {{ listen: '127.0.0.1:0', tokens: [{tokens}] }}\nqueues: {{ orders: , payroll: }}\nonce: {{ room: {{ exec: [cat] }} }}\n\
         schedules: {{ orders: {{ every: 1d, queue: orders }}, payroll: {{ every: 1d, queue: payroll }} }}"
    )
}

fn request(server: &Server, method: &str, path: &str) -> RequestBuilder {
    let (client, request) = server.get(path).build_split();
    client.request(Method::from_bytes(method.to_uppercase().as_bytes()).unwrap(), request.unwrap().url().clone())
}

#[tokio::test]
async fn each_scope_opens_its_own_routes_and_no_others() {
    let tokens =
        ["publish", "read", "work", "admin"].map(|can| format!("{{ token: t-{can}, can: [{can}], queues: [orders] }}"));
    let consumed = "{ routes: { '*': { ignore: true } } }";
    let queues = format!("orders: {consumed}, payroll: {consumed}");
    let project = Project::with(&settings(&tokens.join(", ")).replace("orders: , payroll:", &queues));
    let server = project.serve().await;
    let document = Reply::to(server.get("/openapi.json").bearer_auth("t-publish")).await.json(200);
    let listed = document["paths"].as_object().unwrap().iter();
    let listed = listed
        .flat_map(|(path, methods)| methods.as_object().unwrap().keys().map(move |it| (it.as_str(), path.as_str())));
    let of_dashboard =
        ["overview", "history", "search", "notifications/{id}/causes"].map(|it| format!("/dashboard/{it}"));
    let of_queue = ["", "/history", "/keys", "/dead/count"].map(|rest| format!("/dashboard/queues/{{queue}}{rest}"));
    let unlisted = of_dashboard.iter().chain(&of_queue).map(String::as_str).chain(["/"]).map(|path| ("get", path));
    let routes: Vec<_> = listed.chain(unlisted).filter(|(_, path)| !["/healthz", "/readyz"].contains(path)).collect();

    let open_to = async |token: &str, queue: &str| {
        let mut open = Vec::new();
        for (method, route) in &routes {
            let path =
                route.replace("{queue}", queue).replace("{name}", queue).replace(['{', '}'], "") + "?queue=" + queue;
            let reply = Reply::to(request(&server, method, &path).bearer_auth(token)).await;
            match reply.status {
                403 => reply.is_problem(403, "the token lacks the scope"),
                401 => {}
                _ => open.push(format!("{method} {}", route.trim_start_matches("/v1/queues/{queue}"))),
            }
        }
        open.sort();
        open
    };
    assert_eq!(open_to("wrong", "orders").await, [""; 0]);
    assert_eq!(open_to("t-publish", "orders").await, ["post /batch", "post /messages"]);
    assert_eq!(open_to("t-publish", "payroll").await, [""; 0]);
    let listings = [
        "get /",
        "get /dashboard/history",
        "get /dashboard/overview",
        "get /dashboard/search",
        "get /v1/queues",
        "get /v1/schedules",
        "get /v1/servers",
    ];
    let of_queue = of_queue.each_ref().map(|route| format!("get {route}"));
    assert_eq!(open_to("t-read", "payroll").await, listings);
    let mut read = [
        &listings[..],
        &of_queue.each_ref().map(String::as_str),
        &["get ", "get /dead", "get /dead/causes", "get /messages", "get /messages/{id}", "get /workers"],
    ]
    .concat();
    read.sort_unstable();
    assert_eq!(open_to("t-read", "orders").await, read);
    assert_eq!(open_to("t-work", "orders").await, ["get /v1/workers", "post /messages/{id}/progress"]);
    assert_eq!(open_to("t-work", "payroll").await, [""; 0]);
    let admin = open_to("t-admin", "orders").await;
    assert!(
        ["post /purge", "post /v1/schedules/{name}/run", "post /batch"]
            .iter()
            .all(|it| admin.iter().any(|open| open == it))
    );
    assert!(
        !admin.iter().any(|route| ["metrics", "once", "notifications", "push"].iter().any(|it| route.contains(it))),
        "{admin:?}"
    );

    let lacks = Reply::to(server.get("/v1/queues/orders/dead").bearer_auth("t-publish")).await;
    lacks.is_problem(403, "`read` on queue \"orders\"");
    for queue in ["orders", "payroll"] {
        project.feed(&format!("publish {queue} - --key-field key --delay 1h"), r#"{"key": "acme"}"#).await.succeeded();
    }
    for path in ["/dashboard/overview", "/dashboard/search?q=acme", "/v1/queues", "/v1/schedules", "/v1/servers"] {
        let reply = Reply::to(server.get(path).bearer_auth("t-read")).await;
        assert!(
            reply.text.contains("orders") && !reply.text.contains("payroll") && !reply.text.contains("room"),
            "{reply:#?}"
        );
    }
}

#[tokio::test]
async fn a_reload_rotates_tokens() {
    let project = Project::with(&settings("{ token: old-secret, can: [read] }"));
    let mut server = project.serve().await;
    let status = async |server: &Server, token| Reply::to(server.get("/metrics").bearer_auth(token)).await.status;
    assert_eq!([status(&server, "old-secret").await, status(&server, "new-secret").await], [200, 401]);
    // A key that needs a restart does not hold the tokens back.
    project.write("brimful.yml", settings("{ token: new-secret, can: [read] }").replace(":0'", ":1'"));
    server.signal(Signal::HUP);
    server.logs("reloaded").await;
    assert_eq!([status(&server, "old-secret").await, status(&server, "new-secret").await], [401, 200]);
    assert!(!server.log().contains("secret"));
}

#[tokio::test]
async fn a_token_that_would_allow_more_than_was_meant_is_refused() {
    for (token, problem) in [
        ("{ token: '', can: [read] }", "`token` is empty"),
        ("{ token: hunter2 }", "needs `can`"),
        ("{ can: [read] }", "needs `token`"),
        ("{ token: hunter2, can: read }", "a list belongs here, as in `tokens:"),
        ("{ token: hunter2, can: [write] }", "publish or read or work or admin"),
        ("{ token: hunter2, can: [read], queues: [] }", "`queues` is empty"),
        ("{ token: hunter2, can: [read], queues: }", "`queues` is empty"),
    ] {
        assert!(!Project::with(&settings(token)).run("check").await.failed(2, problem).stderr.contains("hunter2"));
    }
    let checked: Value =
        Project::with(&settings("{ token: t, can: [read], queues: [order] }")).run("check --json").await.json();
    assert_eq!(
        checked["warnings"],
        json!(["brimful.yml, line 1: a token names the queue \"order\", which is not under `queues`"])
    );
}
