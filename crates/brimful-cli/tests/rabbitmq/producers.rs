//! Messages from Spring AMQP and pika, and ours to them.

use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::support::{Project, Receiver, output_of, repository};

/// A route for each type, which names itself in a header.
fn routes(receiver: &Receiver, types: &[&str]) -> String {
    let route = |name| format!("'{name}': {{ http: '{}', headers: {{ route: '{name}' }} }}", receiver.url);
    format!("routes: {{ {} }}", types.iter().map(route).collect::<Vec<_>>().join(", "))
}

async fn handled(project: &Project, receiver: &Receiver) -> Vec<String> {
    project.run("serve --until-empty").await.succeeded();
    let mut seen: Vec<_> = receiver.seen().iter().map(|it| format!("{} {}", it.header("route"), it.text())).collect();
    seen.sort();
    seen
}

#[tokio::test]
async fn spring_s_messages_route_by_class_and_spring_reads_ours() {
    let (rabbit, receiver) = (Fixture::new().await, Receiver::accepting().await);
    let ours = format!("{}-ours", rabbit.name);
    let queue = brimful::connect(&rabbit.server.url()).await.unwrap().queue(&ours).with_create(true);
    let message = brimful::Message::json("shop.Shop$Paid", &json!({ "cents": 5 })).unwrap();
    queue.with_type_header("__TypeId__").publish(message).await.unwrap();

    let project = rabbit.project(&routes(&receiver, &["shop.Shop$Placed", "shop.Shop$Paid"]));
    let mut java = project.command("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"]).arg(repository().join("target/spring-amqp/*"));
    java.arg(repository().join("crates/brimful-testbed/spring-amqp/Shop.java")).args([
        &rabbit.server.url(),
        &rabbit.name,
        &ours,
    ]);
    assert_eq!(output_of(&mut java, b"").await.succeeded().stdout.trim(), "Paid[cents=5]");
    let expected = [r#"shop.Shop$Paid {"cents":1299}"#, r#"shop.Shop$Placed {"type":"express"}"#];
    assert_eq!(handled(&project, &receiver).await, expected);
}

/// Runs Python with a `channel` and the queue's `name`, and gives the JSON that it prints.
async fn pika(rabbit: &Fixture, project: &Project, code: &str) -> Value {
    let program = format!(
        "import json, pika, sys\nname = sys.argv[2]\n\
         channel = pika.BlockingConnection(pika.URLParameters(sys.argv[1])).channel()\nchannel.confirm_delivery()\n{code}"
    );
    output_of(project.python().args(["-c", &program, &rabbit.server.url(), &rabbit.name]), b"").await.json()
}

#[tokio::test]
async fn pika_s_messages_route_by_property_header_or_field_and_pika_reads_ours() {
    let (rabbit, receiver) = (Fixture::new().await, Receiver::accepting().await);
    let project = rabbit.project(&routes(&receiver, &["Field", "Header", "Property"]));
    let send = r#"channel.queue_declare(name, durable=True)
odd = {'n': 2**40, 'bytes': b'\xff', 'list': [True, None], 'table': {'a': 'b'}, 'brimful-key': 'k'}
channel.basic_publish('', name, b'1', pika.BasicProperties(type='Property', headers=odd))
channel.basic_publish('', name, b'2', pika.BasicProperties(headers={'type': 'Header'}))
channel.basic_publish('', name, b'{"type":"Field"}')
print(0)"#;
    pika(&rabbit, &project, send).await;
    assert_eq!(handled(&project, &receiver).await, [r#"Field {"type":"Field"}"#, "Header 2", "Property 1"]);
    let odd = receiver.seen().into_iter().find(|request| request.text() == "1").unwrap();
    let headers =
        ["brimful-key", "brimful-header-n", "brimful-header-bytes", "brimful-header-list", "brimful-header-table"];
    assert_eq!(
        headers.map(|name| odd.header(name)),
        ["k", "1099511627776", "base64:/w==", "[true,null]", r#"{"a":"b"}"#]
    );

    project.feed("publish q - --key-field room", r#"{"type":"Placed","room":"방"}"#).await.succeeded();
    let receive = "_, it, body = channel.basic_get(name, auto_ack=True)
print(json.dumps([it.type, it.content_type, it.delivery_mode, it.headers, json.loads(body)['room']]))";
    assert_eq!(
        pika(&rabbit, &project, receive).await,
        json!(["Placed", "application/json", 2, { "brimful-key": "방" }, "방"])
    );
}

#[tokio::test]
async fn bytes_that_are_not_text_and_deeply_nested_headers_hold_up_nothing() {
    let (rabbit, receiver) = (Fixture::new().await, Receiver::accepting().await);
    let project = rabbit.project(&routes(&receiver, &["Known"]));
    let send = r#"channel.queue_declare(name, durable=True)
channel.queue_declare(name + '-dlq', durable=True)
channel.exchange_declare(name, 'fanout')
channel.queue_bind(name, name)
for kind in ['Known', 'Odd']:
    headers = {'a': [1, {b'\xff': 2**40}], b'n\xfe': b'\xff'}
    for _ in range(50):
        headers['deep'] = {'a': [headers.get('deep')]}
    it = pika.BasicProperties(type=kind, headers=headers, priority=1, correlation_id=b'c\x00\xc3', timestamp=5, app_id=b'\x80')
    channel.basic_publish(name, b'k\xff', b'1', it)
print(0)"#;
    pika(&rabbit, &project, send).await;
    assert_eq!(handled(&project, &receiver).await, ["Known 1"]);
    let headers = ["amqp-routing-key", "amqp-correlation-id", "n-"].map(|name| format!("brimful-header-{name}"));
    assert_eq!(headers.map(|name| receiver.seen()[0].header(&name).to_owned()), ["k_", "cAD", "base64:/w=="]);
    assert_eq!(rabbit.queue().await.dead_letters(10, None).await.unwrap().messages.len(), 1);
}
