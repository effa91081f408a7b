//! Unique keys.

use std::collections::BTreeSet;

use brimful::broker::Verdict;
use brimful::broker::tracking::Mark;
use brimful::{Message, MessageFilter, Published, Start};
use futures_util::future::join_all;

use crate::case::{Case, LONG, SHORT};
use crate::source::{bodies, dead, set_aside};
use crate::tracked::failed;

fn unique(body: &'static str) -> Message {
    Message::new(body).with_unique_key(&body[..1])
}

async fn publish(case: &Case, message: Message) -> Published {
    case.queue.publish_detailed(message).await.unwrap()
}

pub async fn a_waiting_message_absorbs_others_with_its_unique_key(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let odd = || Message::new("odd").with_unique_key("'\0 주문");
    let batch = [unique("a0"), Message::new("plain"), unique("a1"), unique("b0"), odd(), odd()];
    let published: Vec<_> = case.queue.publish_all_detailed(batch).await.into_iter().map(Result::unwrap).collect();
    let were_absorbed: Vec<_> = published.iter().map(|it| it.is_duplicate).collect();
    assert_eq!((were_absorbed, &published[2].id), (vec![false, false, true, false, false, true], &published[0].id));
    let source = case.subscribe(LONG).await;
    case.remove_expired().await;
    let other = case.on_another_connection().await;
    assert_eq!(publish(&other, unique("a2")).await, published[2]);
    assert!(!publish(&case.with_another_queue(), unique("a3")).await.is_duplicate);
    assert_eq!(bodies(&source.drain(4).await), ["a0", "plain", "b0", "odd"]);
}

pub async fn a_message_absorbs_until_its_run_starts(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe(LONG).await;
    let first = publish(&case, unique("a0").with_delay(SHORT)).await;
    for verdict in [Verdict::Release, set_aside("x")] {
        assert_eq!(publish(&case, unique("a1")).await, Published::absorbed_by(&first.id));
        let leased = source.receive_one().await;
        assert_eq!(publish(&case, unique("a2")).await, Published::absorbed_by(&first.id));
        source.settle(&leased, verdict).await;
    }
    let leased = source.receive_one().await;
    source.mark(&leased, Mark::Started).await;
    let second = publish(&case, unique("a3").with_delay(LONG)).await;
    assert!(!second.is_duplicate);
    // The first message's later runs, and its end, leave the second's hold on the key alone.
    source.settle(&leased, failed("again", Default::default())).await;
    let leased = source.receive_one().await;
    source.mark(&leased, Mark::Started).await;
    source.settle(&leased, Verdict::Ack).await;
    assert_eq!(publish(&case, unique("a4")).await, Published::absorbed_by(second.id));
}

pub async fn a_message_that_is_gone_absorbs_nothing(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe(LONG).await;
    let stored = async || {
        let published = publish(&case, unique("a")).await;
        assert!(!published.is_duplicate);
        published.id
    };
    for verdict in [Verdict::Ack, dead()] {
        stored().await;
        source.settle(&source.receive_one().await, verdict).await;
    }
    case.cancel(&stored().await).await;
    let id = stored().await;
    let leased = source.receive_one().await;
    case.cancel(&id).await;
    stored().await;
    source.settle(&leased, Verdict::Release).await;
    assert_eq!(case.queue.purge(&MessageFilter::default()).await, Ok(1));
    stored().await;
    assert_eq!(bodies(&source.drain(1).await), ["a"]);
}

pub async fn a_message_absorbs_only_while_it_waits_in_every_group(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let (source, other) = (case.subscribe(LONG).await, case.subscribe_to_group("other").await);
    publish(&case, unique("a0")).await;
    assert!(publish(&case, unique("a1")).await.is_duplicate);
    other.drain(1).await;
    assert!(!publish(&case, unique("a2")).await.is_duplicate);
    let late = case.subscribe_as("late", Start::Latest, false, LONG).await;
    assert!(!publish(&case, unique("a3")).await.is_duplicate);
    assert_eq!(bodies(&late.drain(1).await), ["a3"]);
    assert_eq!(bodies(&source.drain(3).await), ["a0", "a2", "a3"]);
}

pub async fn publishers_that_race_store_each_unique_key_once(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let connections = join_all((0..4).map(|_| case.on_another_connection())).await;
    let racers = connections.iter().enumerate().map(|(index, case)| {
        // Opposite orders would deadlock a broker that locks each key in turn.
        let keys = (0..50).map(move |number| if index % 2 == 0 { number } else { 49 - number });
        case.queue.publish_all_detailed(keys.map(|key: u32| Message::new("").with_unique_key(key.to_string())))
    });
    let published: Vec<_> = join_all(racers).await.into_iter().flatten().map(Result::unwrap).collect();
    let ids: BTreeSet<_> = published.iter().map(|it| it.id.clone()).collect();
    assert_eq!((published.iter().filter(|it| !it.is_duplicate).count(), ids.len()), (50, 50));
    let received = case.subscribe(LONG).await.drain(50).await;
    assert_eq!(received.iter().map(|delivery| delivery.id.to_string()).collect::<BTreeSet<_>>(), ids);
}
