//! Order per key. Receives here ask for one message, since a broker may deliver several of a key together.

use std::sync::Arc;
use std::time::Duration;

use brimful::broker::{Delivery, Start, Verdict};
use brimful::{Context, Message, Retry, Selection, SubscriptionSet};
use parking_lot::Mutex;

use crate::case::{Case, LONG, SHORT, lacks};
use crate::source::{TestSource, bodies, dead};

async fn subscribe_ordered(case: &Case, lease: Duration) -> TestSource {
    case.subscribe_as(case.queue.group(), Start::Earliest, true, lease).await
}

async fn expect(source: &TestSource, body: &str) -> Delivery {
    let delivery = source.receive_one().await;
    assert_eq!(delivery.content.body, body);
    delivery
}

pub async fn a_key_is_blocked_until_its_first_message_is_finished(case: Case) {
    if case.refuses_order().await {
        return;
    }
    case.publish_keyed(&["a1", "a2", "a3"]).await;
    let source = subscribe_ordered(&case, LONG).await;
    let a1 = expect(&source, "a1").await;
    case.publish_keyed(&["b1"]).await;
    expect(&source, "b1").await;
    case.publish_keyed(&["b2"]).await;
    source.assert_empty().await;
    let (a2, ()) = tokio::join!(biased; expect(&source, "a2"), source.settle(&a1, Verdict::Ack));
    source.assert_empty().await;
    source.settle(&a2, source.dead_or(Verdict::Ack)).await;
    expect(&source, "a3").await;
}

pub async fn a_key_stays_blocked_through_retry_and_expiry(case: Case) {
    if case.refuses_order().await {
        return;
    }
    case.publish_keyed(&["a1", "a2"]).await;
    expect(&subscribe_ordered(&case, SHORT).await, "a1").await;
    let source = subscribe_ordered(&case, LONG).await;
    for verdict in [Verdict::retry(SHORT), Verdict::Release, Verdict::Ack] {
        source.settle(&expect(&source, "a1").await, verdict).await;
    }
    assert_eq!(expect(&source, "a2").await.attempt, 1);
}

pub async fn a_redriven_message_joins_the_end_of_its_key(case: Case) {
    if case.refuses_order().await {
        return;
    }
    case.publish_keyed(&["a1", "a2", "a3"]).await;
    let source = subscribe_ordered(&case, LONG).await;
    if source.lacks_dead_letter_queue() {
        return;
    }
    source.settle(&expect(&source, "a1").await, dead()).await;
    let a2 = expect(&source, "a2").await;
    assert_eq!(case.queue.redrive(Selection::All).await, Ok(1));
    source.assert_empty().await;
    source.settle(&a2, Verdict::Ack).await;
    source.settle(&expect(&source, "a3").await, Verdict::Ack).await;
    expect(&source, "a1").await;
}

pub async fn keys_do_not_block_an_unordered_consumer(case: Case) {
    if lacks("unordered consumers", !case.capabilities().always_ordered) {
        return;
    }
    case.publish_keyed(&["a1", "a2", "b1", "a3"]).await;
    case.assert_same(&bodies(&case.subscribe(LONG).await.receive(4).await), &["a1", "a2", "b1", "a3"]);
}

pub async fn two_consumers_keep_order_through_retries(case: Case) {
    if case.refuses_order().await {
        return;
    }
    let by_key = Arc::new(Mutex::new(vec![Vec::new(); 5]));
    let consumer = || {
        let by_key = by_key.clone();
        let retry = Retry::default().backoff(Duration::from_millis(5));
        case.queue.consumer().ordered(true).lease(LONG).retry(retry).fallback(move |n: usize, cx: Context| {
            let by_key = by_key.clone();
            async move {
                tokio::task::yield_now().await;
                if n.is_multiple_of(3) && cx.attempt() == 1 {
                    return Err("the first attempt fails".into());
                }
                by_key.lock()[n % 5].push(n);
                Ok(())
            }
        })
    };
    let set = SubscriptionSet::start([consumer(), consumer()]).await.unwrap();
    case.publish((0..60).map(|n| Message::new(n.to_string()).with_key(format!("k{}", n % 5)))).await;
    set.wait_idle().await.unwrap();
    assert_eq!(*by_key.lock(), (0..5).map(|key| (key..60).step_by(5).collect()).collect::<Vec<Vec<_>>>());
}
