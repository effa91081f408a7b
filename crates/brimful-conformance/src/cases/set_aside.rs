//! Setting messages aside under a label.

use std::pin::pin;
use std::time::Duration;

use brimful::HeldBy::{Breaker, Limit};
use brimful::Message;
use brimful::Priority::{High, Low, Normal};
use brimful::broker::{Delivery, KeyTurns, Outcome, Verdict};
use tokio::time::sleep;

use crate::case::{BACKLOG, Case, LONG, SHORT, assert_waits, lacks, numbered};
use crate::source::{TestSource, attempts, bodies, bodies_with, set_aside};

/// Publishes these messages, and sets each aside under its body's first letter. Nothing else may be ready without a label.
async fn publish_and_set_aside(case: &Case, source: &TestSource, messages: impl IntoIterator<Item = Message>) {
    let count = case.publish(messages).await.len();
    let without_labels = source.with_quota("x", 0).with_quota("y", 0).with_quota("z", 0);
    let received = without_labels.receive(count).await;
    for (delivery, body) in received.iter().zip(bodies(&received)) {
        source.settle(delivery, set_aside(&body[..1])).await;
    }
}

fn were_set_aside(deliveries: &[Delivery]) -> Vec<bool> {
    deliveries.iter().map(|delivery| delivery.was_set_aside).collect()
}

pub async fn setting_aside_keeps_order_and_attempts(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let all = ["a", "b", "c", "d"];
    case.publish(all.map(|body| Message::new(body).with_type("주문").with_key(body).with_header("h", "v"))).await;
    let source = case.subscribe(LONG).await;
    let mut first = source.expect(&all).await;
    source.settle(&first[2], Verdict::retry(Duration::ZERO)).await;
    first[2] = source.receive_one().await;
    assert_eq!(were_set_aside(&first), [false; 4]);
    for index in [2, 0, 3, 1] {
        source.settle(&first[index], set_aside("x")).await;
    }
    // A message that is set aside again goes back to its place.
    source.settle_all(&source.expect(&["a", "b"]).await, set_aside("x")).await;
    let again = source.expect(&all).await;
    assert_eq!((attempts(&again), were_set_aside(&again)), (vec![1, 1, 2, 1], vec![true; 4]));
    assert!(first.iter().zip(&again).all(|(first, again)| (&first.id, &first.content) == (&again.id, &again.content)));
    assert_eq!(source.inner.extend(&[&again[0]]).await, [Outcome::Applied]);
    source.settle_all(&again, Verdict::Ack).await;
    source.assert_empty().await;
    case.assert_depths(case.queue.group(), [0; 4]).await;
}

pub async fn the_next_verdict_replaces_or_drops_a_label(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe(LONG).await;
    publish_and_set_aside(&case, &source, [Message::new("x1")]).await;
    source.settle(&source.receive_one().await, set_aside("y")).await;
    source.with_quota("y", 0).assert_empty().await;
    let mut delivery = source.with_quota("x", 0).receive_one().await;
    let after = Duration::from_millis(1);
    for (verdict, attempt) in [(Verdict::Release, 1), (Verdict::defer(after), 1), (Verdict::retry(after), 2)] {
        assert!(delivery.was_set_aside);
        source.settle(&delivery, verdict).await;
        case.assert_held(&[]).await;
        delivery = source.with_quota("y", 0).receive_one().await;
        assert_eq!((delivery.was_set_aside, delivery.attempt), (false, attempt));
        source.settle(&delivery, set_aside("y")).await;
        delivery = source.receive_one().await;
    }
}

pub async fn what_is_set_aside_outlives_its_consumer(mut case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    publish_and_set_aside(&case, &case.subscribe(LONG).await, ["x1", "x2"].map(Message::new)).await;
    if case.capabilities().durable {
        case = case.reconnect().await;
    }
    let next = case.subscribe(SHORT).await;
    next.with_quota("x", 0).assert_empty().await;
    assert_eq!(were_set_aside(&next.expect(&["x1"]).await), [true]);
    // This one crashes with the message that it took.
    drop(next);
    sleep(SHORT).await;
    assert_eq!(attempts(&case.subscribe(LONG).await.expect_any_order(&["x1", "x2"]).await), [2, 1]);
}

pub async fn a_stale_receipt_sets_nothing_aside(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    case.publish_bodies(&["a"]).await;
    let slow = case.subscribe(SHORT).await;
    let stale = slow.receive_one().await;
    let source = case.subscribe(LONG).await;
    let current = source.receive_one().await;
    assert_eq!(slow.try_settle(&stale, set_aside("x")).await, Outcome::Lost);
    case.assert_held(&[]).await;
    source.settle(&current, set_aside("y")).await;
    assert_eq!(source.try_settle(&current, set_aside("y")).await, Outcome::Lost);
    case.assert_held(&[(Some("y"), Breaker, 1)]).await;
    case.assert_depths(case.queue.group(), [1, 0, 0, 0]).await;
}

pub async fn a_quota_bounds_its_label_over_all_priorities(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe(LONG).await;
    let messages = [("x1", Low), ("x2", Normal), ("x3", Normal), ("x4", High), ("y1", High), ("z1", Low), ("z2", Low)];
    publish_and_set_aside(&case, &source, messages.map(|(body, priority)| Message::new(body).with_priority(priority)))
        .await;
    case.publish_bodies(&["fresh"]).await;
    let (mut received, mut quota) = (Vec::new(), 2);
    while received.len() < 5 {
        received.extend(source.with_quota("x", quota).with_quota("y", 0).with_quota("none", 5).receive_once(10).await);
        quota = 2usize.checked_sub(bodies_with("x", &received).len()).expect("the quota was exceeded");
    }
    let mut received = bodies(&received);
    received.sort_unstable();
    assert_eq!(received, ["fresh", "x2", "x4", "z1", "z2"]);
    source.with_quota("x", 0).with_quota("y", 0).assert_empty().await;
    source.with_quota("x", 9).expect_any_order(&["x1", "x3", "y1"]).await;
}

pub async fn set_aside_first_decides_within_each_priority(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let (first, priorities) = (case.subscribe(LONG).await, [Normal, Normal, Normal, High, Low]);
    let last = first.with_set_aside_last();
    let with_priorities = |prefix| numbered(prefix, 5).into_iter().zip(priorities);
    let message = |(body, priority)| Message::new(body).with_priority(priority);
    publish_and_set_aside(&case, &first, with_priorities("x").map(message)).await;
    case.publish(with_priorities("f").map(message)).await;
    last.expect(&["f3"]).await;
    last.expect(&["x3"]).await;
    first.expect(&["x0"]).await;
    last.expect(&["f0"]).await;
    first.expect_any_order(&["x1", "x2", "f1"]).await;
    first.expect(&["f2"]).await;
    first.taking(&[High, Normal]).assert_empty().await;
    first.expect(&["x4"]).await;
    // Here the message with the label is the younger one.
    case.publish([Message::new("x5").with_priority(Low)]).await;
    let both = first.expect(&["f4", "x5"]).await;
    first.settle(&both[0], Verdict::Release).await;
    first.settle(&both[1], set_aside("x")).await;
    first.expect(&["x5"]).await;
}

pub async fn setting_aside_wakes_a_waiting_receive(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    case.publish_bodies(&["a"]).await;
    let source = case.subscribe(LONG).await;
    let first = source.receive_one().await;
    let setting_aside = async {
        sleep(SHORT).await;
        source.settle(&first, set_aside("x")).await;
    };
    assert!(tokio::join!(biased; source.receive_one(), setting_aside).0.was_set_aside);
}

pub async fn a_backlog_that_is_set_aside_holds_up_nothing(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let (source, backlog) = (case.subscribe(LONG).await, numbered("x", BACKLOG));
    let others = source.with_quota("x", 0);
    case.publish(backlog.iter().cloned().map(Message::new)).await;
    for count in [BACKLOG / 2, BACKLOG - BACKLOG / 2] {
        source.settle_all(&others.receive(count).await, set_aside("x")).await;
    }
    let mut waiting = pin!(others.receive(1));
    assert_waits(&mut waiting).await;
    assert_eq!(bodies(&tokio::join!(waiting, case.publish_bodies(&["sound"])).0), ["sound"]);
    case.assert_held(&[(Some("x"), Breaker, BACKLOG as u64)]).await;
    assert_eq!(bodies(&source.drain(BACKLOG).await), backlog);
}

pub async fn what_is_set_aside_honours_max_bytes(case: Case) {
    if case.lacks_scheduling() || lacks("a limit on bytes", case.expects().honours_max_bytes) {
        return;
    }
    let source = case.subscribe(LONG).await;
    publish_and_set_aside(&case, &source, ["x", "y", "x", "y"].map(|label| Message::new(label.repeat(1000)))).await;
    source.sort().await;
    let mut request = source.request(4, LONG);
    request.max_bytes = 1500;
    assert_eq!(source.inner.receive(request).await.unwrap().len(), 2);
    assert_eq!(attempts(&source.drain(2).await), [1, 1]);
}

pub async fn keys_take_turns_under_a_label(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(KeyTurns::default()).await;
    for key in ["a", "b"] {
        case.publish_keyed(&numbered(key, 10)).await;
        source.settle_all(&source.with_quota("x", 0).receive(10).await, set_aside("x")).await;
    }
    source.expect_any_order(&["a0", "a1", "b0", "b1"]).await;
    // The keys share a quota, and a quota of one does not always go to the same key.
    let mut received = source.with_quota("x", 1).receive_once(10).await;
    received.extend(source.with_quota("x", 1).receive_once(10).await);
    assert_eq!([bodies_with("a", &received), bodies_with("b", &received)], [["a2"], ["b2"]]);
    case.assert_held(&[(Some("x"), Breaker, 14)]).await;
}

pub async fn labels_and_keys_are_any_text(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(KeyTurns::default()).await;
    let pairs = [("a:b", "c"), ("a", "b:c"), ("A", "c"), ("주문 *", "{%}"), ("'\",|\\", "'\",|\\"), ("0", "0")];
    case.publish(pairs.map(|(label, key)| Message::new(label).with_key(key))).await;
    let mut labels = pairs.map(|(label, _)| label);
    for (delivery, label) in source.expect_any_order(&labels).await.iter().zip(labels) {
        source.settle(delivery, set_aside(label)).await;
    }
    labels.sort_unstable();
    case.assert_held(&labels.map(|label| (Some(label), Breaker, 1))).await;
    for label in labels {
        let only_this = labels.iter().fold(source.clone(), |it, other| it.with_quota(other, (*other == label).into()));
        assert_eq!(bodies(&only_this.receive_once(10).await), [label]);
    }
}

pub async fn a_message_that_is_set_aside_blocks_its_key(case: Case) {
    if case.lacks_scheduling_or_order() {
        return;
    }
    let source = case.subscribe_with(|member| member.ordered = true).await;
    case.publish_keyed(&["a1", "a2"]).await;
    source.settle_all(&source.expect(&["a1"]).await, set_aside("x")).await;
    case.publish_keyed(&["a3", "b1"]).await;
    let others = source.with_quota("x", 0);
    others.expect(&["b1"]).await;
    others.assert_empty().await;
    case.assert_held(&[(Some("x"), Breaker, 1)]).await;
    let a1 = source.expect(&["a1"]).await;
    source.assert_empty().await;
    source.settle_all(&a1, Verdict::Ack).await;
    assert_eq!(were_set_aside(&others.expect(&["a2"]).await), [false]);
}

pub async fn what_is_set_aside_counts_as_held_and_as_ready(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe(LONG).await;
    let messages = [("y1", Normal), ("x1", High), ("x2", Normal), ("x3", Low)];
    publish_and_set_aside(&case, &source, messages.map(|(body, priority)| Message::new(body).with_priority(priority)))
        .await;
    case.assert_held(&[(Some("x"), Breaker, 3), (Some("y"), Breaker, 1)]).await;
    case.assert_depths(case.queue.group(), [4, 0, 0, 0]).await;
    let mut idle = pin!(case.queue.wait_idle());
    assert_waits(&mut idle).await;
    sleep(SHORT).await;
    let age = case.queue.stats().await.unwrap().oldest_age;
    assert!(age.is_some_and(|age| age >= SHORT / 2), "{age:?}");

    let x1 = source.expect(&["x1"]).await;
    case.assert_held(&[(Some("x"), Breaker, 2), (Some("y"), Breaker, 1)]).await;
    case.assert_depths(case.queue.group(), [3, 0, 1, 0]).await;
    source.settle_all(&x1, Verdict::SetAside { label: "x".into(), by: Limit }).await;
    case.assert_held(&[(Some("x"), Limit, 3), (Some("y"), Breaker, 1)]).await;
    let (_, idle) = tokio::join!(source.drain(4), idle);
    idle.unwrap();
    case.assert_held(&[]).await;
}

pub async fn a_label_belongs_to_one_group_and_goes_with_it(case: Case) {
    if case.lacks_scheduling() || case.lacks_groups() {
        return;
    }
    let (first, new) = (case.in_group("first"), case.in_group("new"));
    let source = first.subscribe_in_turns(KeyTurns::default()).await;
    publish_and_set_aside(&first, &source, ["x1", "x2"].map(|body| Message::new(body).with_key("k"))).await;
    // Long enough for a broker to remove what it takes to be finished.
    sleep(SHORT).await;
    source.with_quota("x", 0).assert_empty().await;
    drop(source);

    let inherited = new.subscribe(LONG).await.with_quota("x", 0).expect(&["x1", "x2"]).await;
    assert_eq!((attempts(&inherited), were_set_aside(&inherited)), (vec![1; 2], vec![false; 2]));
    new.assert_held(&[]).await;
    first.assert_held(&[(Some("x"), Breaker, 2)]).await;

    first.queue.remove_group().await.unwrap();
    first.assert_held(&[]).await;
    let again = first.subscribe_in_turns(KeyTurns::default()).await;
    assert_eq!(were_set_aside(&again.with_quota("x", 0).expect(&["x1", "x2"]).await), [false; 2]);
    again.assert_empty().await;
}
