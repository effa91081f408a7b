//! What the saved storage is filled with, and what must then be found in it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use brimful::broker::{Membership, ReceiveRequest, Verdict};
use brimful::{Broker, Context, Message, Queue, Raw, Selection};
use brimful_push::{Fcm, Notification, Notifications, Recipient, Sending};
use brimful_testbed::fcm::{Rules, StandIn};

use crate::later_contents::{check_sorted, check_tracked, write_sorted, write_tracked};

pub const SECOND: Duration = Duration::from_secs(1);
pub const TEN_YEARS: Duration = Duration::from_secs(3650 * 86_400);

pub fn queue(broker: &Broker) -> Queue {
    broker.queue("stored").with_create(true).with_dead_letter_queue("stored-dlq")
}

fn message(queue: &Queue, name: &str) -> Message {
    let message = Message::new([name.as_bytes(), b"\xff\0"].concat());
    if queue.capabilities().metadata {
        message.with_type("주문").with_key(format!("고객 {name}")).with_header("a b", "c")
    } else {
        message
    }
}

/// Leaves a dead letter, a retry, a lease whose consumer is gone, and a message that was never delivered.
pub async fn write_queue(broker: &Broker) {
    let queue = queue(broker);
    let lease = SECOND * 2;
    let source = broker.backend().subscribe(queue.address(), Membership::new("gone", lease)).await.unwrap();
    let dead = Verdict::Dead { reason: "만료".into(), attempts: 3 };
    for (name, verdict) in [("dead", Some(dead)), ("retried", Some(Verdict::retry(lease))), ("held", None)] {
        queue.publish(message(&queue, name)).await.unwrap();
        let delivery = source.receive(ReceiveRequest::new(1, SECOND * 10)).await.unwrap().remove(0);
        if let Some(verdict) = verdict {
            source.settle(&[(&delivery, &verdict)]).await;
        }
    }
    queue.publish(message(&queue, "ready")).await.unwrap();
}

pub async fn check_queue(queue: &Queue) {
    let dead = queue.dead_letters(10, None).await.unwrap().messages;
    assert_eq!(dead.iter().map(|letter| (&*letter.reason, letter.attempts)).collect::<Vec<_>>(), [("만료", 3)]);
    assert_eq!(queue.redrive(Selection::All).await, Ok(1));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = {
        let seen = seen.clone();
        move |Raw(body): Raw, cx: Context| {
            let message = Message::new(body)
                .with_type(cx.message_type().unwrap_or_default())
                .with_key(cx.key().unwrap_or_default());
            seen.lock()
                .unwrap()
                .push(cx.headers().fold(message, |message, (name, value)| message.with_header(name, value)));
            async { Ok(()) }
        }
    };
    let subscription = queue.consumer().receive_wait(SECOND).fallback(record).start().await.unwrap();
    tokio::time::timeout(SECOND * 60, subscription.wait_idle()).await.unwrap().unwrap();
    let seen = seen.lock().unwrap();
    assert!(
        seen.len() == 4 && ["dead", "retried", "held", "ready"].iter().all(|name| seen.contains(&message(queue, name))),
        "{seen:#?}"
    );
}

async fn send_all(store: &Notifications, stand_in: &StandIn) -> Sending {
    let fcm = Fcm::from_key(&stand_in.key()).unwrap().with_endpoint(stand_in.endpoint()).unwrap();
    let sending = store.sender(fcm).keep(TEN_YEARS).start().await.unwrap();
    sending.wait_idle().await.unwrap();
    sending
}

pub async fn write(url: &str) {
    let broker = brimful::connect(url).await.unwrap();
    write_queue(&broker).await;
    if queue(&broker).capabilities().tracking {
        write_sorted(&broker).await;
        write_tracked(&broker).await;
    }
    broker.queue("later").publish(Message::new("").with_delay(TEN_YEARS)).await.unwrap();
    broker.queue("later").pause().await.unwrap();
    broker.once("room").run("기생충", |_| async { Ok(42) }).await.unwrap();
    let Ok(store) = Notifications::open(&broker).await else { return };
    let to =
        |tokens: &[&str]| Notification::new().title("할인").to(tokens.iter().map(|it| Recipient::Token((*it).into())));
    store.accept(to(&["sent", "malformed"])).await.unwrap();
    store.accept(to(&["unregistered"])).await.unwrap();
    send_all(&store, &StandIn::start(Rules::default())).await.drain(SECOND * 10).await;
    store.accept(to(&["small"])).await.unwrap();
    store.with_batch_size(1).unwrap().accept(to(&["campaign-1", "campaign-2"])).await.unwrap();
}

/// `format` is the version of the queues' format that wrote it.
pub async fn check(url: &str, format: u32) {
    let broker = brimful::connect(url).await.unwrap();
    check_queue(&queue(&broker)).await;
    let is_own_broker = queue(&broker).capabilities().tracking;
    if is_own_broker && format >= 2 {
        check_sorted(&broker).await;
    }
    if is_own_broker && format >= 3 {
        check_tracked(&broker).await;
    }
    let stats = broker.queue("later").stats().await.unwrap();
    assert_eq!(stats.delayed.unwrap_or(0) + stats.ready.unwrap_or(0), 1);
    assert_eq!(broker.queue("later").is_paused().await, Ok(true));
    assert_eq!(broker.once("room").get("기생충").await, Ok(Some(42)));
    if url.starts_with("redis") {
        return;
    }
    let (store, stand_in) = (Notifications::open(&broker).await.unwrap(), StandIn::start(Rules::default()));
    assert_eq!(store.unregistered(None).await.unwrap().items.len(), 1);
    let _sending = send_all(&store, &stand_in).await;
    let counts = store.list(None).await.unwrap().items.into_iter().map(|it| [it.sent, it.failed, it.unregistered]);
    assert_eq!(counts.collect::<Vec<_>>(), [[2, 0, 0], [1, 0, 0], [0, 0, 1], [1, 1, 0]]);
    let sent: BTreeSet<_> = stand_in.record().addresses.keys().cloned().collect();
    assert_eq!(sent, ["campaign-1", "campaign-2", "small"].map(String::from).into());
}
