//! Publishing under an idempotency key.

use brimful::__private::store::Key;
use brimful::{ErrorKind, Message, Queue};
use futures_util::future::join_all;

use crate::rig::{Rig, assert_fails, eventually};
use crate::tap::{Call, Fault};

pub async fn ready(queue: &Queue) -> u64 {
    queue.stats().await.unwrap().ready.unwrap()
}

fn order() -> Message {
    Message::new("7").with_type("Order").with_key("a")
}

pub async fn a_repeat_gives_the_first_id(rig: Rig) {
    let servers = [rig.server().await, rig.server().await];
    let queues = servers.each_ref().map(|server| server.queue(&rig.name));
    let repeat = |n: usize| queues[n % 2].publish_once("k", order().with_header("traceparent", n.to_string()));
    let ids = join_all((0..20).map(repeat)).await;
    let first = ids[0].clone().unwrap();
    assert_eq!((ids, repeat(20).await), (vec![Ok(first.clone()); 20], Ok(first.clone())));
    assert_eq!(ready(&queues[0]).await, 1);

    assert_ne!(queues[0].publish_once("other", order()).await.unwrap(), first);
    assert_ne!(servers[0].queue(rig.name.clone() + "-other").publish_once("k", order()).await.unwrap(), first);
    assert_eq!(servers[0].once(&rig.name).get::<u64>("k").await, Ok(None));
}

pub async fn the_same_key_with_another_message_is_refused(rig: Rig) {
    let queue = rig.server().await.queue(&rig.name);
    queue.publish_once("k", order()).await.unwrap();
    let shifted = Message::new("7").with_type("Ordera");
    for other in [Message::new("8").with_type("Order").with_key("a"), order().with_key("b"), shifted] {
        assert_fails(queue.publish_once("k", other).await, ErrorKind::Conflict, "another message");
    }
    assert_eq!(ready(&queue).await, 1);
}

pub async fn a_crash_between_the_two_steps_loses_nothing(rig: Rig) {
    let ((crashing, tap), queue) = (rig.tapped_server().await, rig.server().await.queue(&rig.name));
    tap.set(Fault::Refuse(Call::Finish));
    tokio::spawn({
        let queue = crashing.queue(&rig.name);
        async move { queue.publish_once("k", order()).await }
    });
    eventually("a claim", async || tap.last_fence() > 0).await;
    assert_eq!(ready(&queue).await, 1);

    // Ending the claim spares the case a wait of one lease.
    rig.store().await.release(&Key { kind: "idempotency", ..rig.key() }, tap.last_fence()).await.unwrap();
    let second = queue.publish_once("k", order()).await.unwrap();
    assert_eq!((queue.publish_once("k", order()).await, ready(&queue).await), (Ok(second), 2));
}
