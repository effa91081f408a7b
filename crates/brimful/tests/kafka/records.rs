//! Other producers' records, and ours as others see them.

use brimful::{Context, ErrorKind, Message, Raw, Selection};
use brimful_testbed::{Kafka, eventually};
use rdkafka::Message as _;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use crate::support::{LONG, Log, Topic, depths_become, publish, sorted};

#[tokio::test]
async fn springs_records_are_routed_by_type_in_every_compression_and_ours_share_their_partitions() {
    let (topic, mut log) = (Topic::create(7, &[]).await, Log::new());
    let (queue, printed) = (topic.queue().await, Kafka::shared().run_java_client(&["spring", &topic.name]));
    let route = |remainder: u64| {
        let log = log.sender.clone();
        move |order: serde_json::Value, cx: Context| {
            let number = order["number"].as_u64().unwrap();
            assert_eq!((number % 2, cx.key()), (remainder, Some(&*format!("고객-{number}"))));
            std::future::ready(log.send(number as u32).map_err(Into::into))
        }
    };
    let consumer = queue.consumer().on("Clients$OrderPlaced", route(0)).on("Clients$OrderPaid", route(1));
    let running = consumer.start().await.unwrap();
    assert_eq!(sorted(log.take(20).await), (0..20).collect::<Vec<_>>());
    running.drain(LONG).await;
    assert_eq!(printed.lines().count(), 20);
    for (number, partition) in printed.lines().map(|line| line.split_once(' ').unwrap()) {
        let id = queue.publish(Message::new("").with_key(format!("고객-{number}"))).await.unwrap();
        assert_eq!(id.split(':').nth(1), Some(partition), "{number}");
    }
}

#[tokio::test]
async fn null_and_binary_parts_reach_the_handler_and_come_back_from_a_redrive_unchanged() {
    let (topic, mut log) = (Topic::create(1, &[]).await, Log::new());
    let (queue, producer) = (topic.queue().await.with_create(true), topic.config().create::<FutureProducer>().unwrap());
    let headers = [("bytes", Some(&[0xff_u8][..])), ("null", None)].map(|(key, value)| Header { key, value });
    let headers = headers.into_iter().fold(OwnedHeaders::new(), OwnedHeaders::insert);
    let tombstone = FutureRecord::<[u8], [u8]>::to(&topic.name).key(&[0xff, 0]).headers(headers);
    producer.send(tombstone, LONG).await.unwrap();
    producer.send(FutureRecord::<[u8], [u8]>::to(&topic.name).payload(b""), LONG).await.unwrap();
    let sender = log.sender.clone();
    let handler = move |_: Raw, cx: Context| {
        sender.send(format!("{:?} {:?}", cx.key(), cx.headers().collect::<Vec<_>>())).unwrap();
        std::future::ready(Err("no".into()))
    };
    let retry = brimful::Retry::default().attempts(1);
    let running = queue.consumer().concurrency(1).retry(retry).fallback(handler).start().await.unwrap();
    let first = r#"Some("base64:/wA=") [("bytes", "base64:/w=="), ("null", ""), ("kafka-tombstone", "true")]"#;
    assert_eq!(log.take(2).await, [first, "None []"]);
    running.drain(LONG).await;
    assert_eq!(queue.redrive(Selection::All).await, Ok(2));

    let reader: BaseConsumer = topic.config().set("group.id", "reader").create().unwrap();
    reader.assign(&topic.first_partition_at(0)).unwrap();
    let parts = reader.iter().take(4).map(|record| {
        let record = record.unwrap();
        let headers = record.headers().into_iter().flat_map(|all| all.iter());
        let own: Vec<_> = headers.filter(|header| !header.key.starts_with("brimful.")).collect();
        format!("{:?} {:?} {own:?}", record.key(), record.payload())
    });
    let mut parts: Vec<_> = parts.collect();
    parts[2..].sort_by(|one, other| other.cmp(one));
    assert_eq!(parts[..2], parts[2..]);
}

#[tokio::test]
async fn an_aborted_transaction_is_never_delivered_and_its_markers_leave_no_lag() {
    let (topic, mut log) = (Topic::create(1, &[]).await, Log::new());
    let producer: FutureProducer = topic.config().set("transactional.id", &topic.name).create().unwrap();
    producer.init_transactions(LONG).unwrap();
    let queue = topic.queue().await;
    let _running = log.consumer(&queue).start().await.unwrap();
    for (body, commits) in [("1", true), ("2", false), ("3", true), ("4", false)] {
        producer.begin_transaction().unwrap();
        producer.send(FutureRecord::<str, str>::to(&topic.name).payload(body), LONG).await.unwrap();
        if commits { producer.commit_transaction(LONG) } else { producer.abort_transaction(LONG) }.unwrap();
    }
    eventually("the commit passes the last marker", async || topic.committed() == rdkafka::Offset::Offset(8)).await;
    depths_become(&queue, [0, 0, 0]).await;
    assert_eq!(sorted(log.rest()), [1, 3]);
}

#[tokio::test]
async fn a_compacted_topic_is_read_across_its_gaps_and_takes_no_redrive() {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let (topic, mut log, mut incidents) = (Topic::create(1, &settings).await, Log::new(), Log::new());
    let queue = topic.queue().await.with_create(true);
    publish(&queue, [1000], 2000).await;
    publish(&queue, 0..100, 10).await;
    let reader: BaseConsumer = topic.config().set("group.id", "reader").create().unwrap();
    let is_compacted = async || {
        // Only a segment that has been closed is compacted.
        publish(&queue, [1001], 2000).await;
        reader.assign(&topic.first_partition_at(1)).unwrap();
        reader.iter().next().unwrap().unwrap().offset() == 91
    };
    eventually("Kafka compacts the topic", is_compacted).await;
    let _running = incidents.watching(log.consumer(&queue)).start().await.unwrap();
    depths_become(&queue, [0, 0, 0]).await;
    let mut handled = sorted(log.rest());
    handled.dedup();
    assert_eq!((handled, incidents.rest()), ((90..100).chain([1000, 1001]).collect(), vec![]));
    assert_eq!(queue.publish(Message::new("no key")).await.unwrap_err().kind(), ErrorKind::InvalidMessage);
    assert_eq!(queue.redrive(Selection::All).await.unwrap_err().kind(), ErrorKind::Unsupported);
}
