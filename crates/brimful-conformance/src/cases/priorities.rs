//! Priorities.

use std::time::Duration;

use brimful::Priority::{High, Low, Normal};
use brimful::broker::Verdict;
use brimful::{ErrorKind, Message, Priority, Selection};
use tokio::time::sleep;

use crate::case::{BACKLOG, Case, LONG, SHORT, keyed, numbered};
use crate::source::{TestSource, bodies, dead};

/// Each body's first letter gives its priority.
fn message(body: &'static str) -> Message {
    let priority = Priority::ALL.into_iter().find(|priority| priority.as_str()[..1] == body[..1]);
    Message::new(body).with_priority(priority.unwrap())
}

/// Checks that `high` and `low` come back, each only to a receive that asks for its priority.
async fn expect_high_and_low(case: &Case, source: &TestSource, attempt: u32) {
    // Both are due after this, and the broker may have them first in line.
    sleep(SHORT * 2).await;
    case.publish([message("normal")]).await;
    source.taking(&[Normal, High, Low]).expect(&["normal"]).await;
    source.taking(&[Normal]).assert_empty().await;
    let low = source.taking(&[Low]).expect(&["low"]).await.remove(0);
    source.taking(&[Normal, Low]).assert_empty().await;
    let high = source.taking(&[High]).expect(&["high"]).await.remove(0);
    assert_eq!([high, low].map(|it| (it.content.priority(), it.attempt)), [(High, attempt), (Low, attempt)]);
    source.assert_empty().await;
}

pub async fn scheduling_is_declared_alike_or_a_priority_is_refused(case: Case) {
    let has_scheduling = case.capabilities().scheduling;
    assert_eq!(case.subscribe(LONG).await.inner.capabilities().scheduling, has_scheduling);
    let refusal = case.queue.publish(message("high")).await.err().map(|error| error.kind());
    assert_eq!(refusal, (!has_scheduling).then_some(ErrorKind::InvalidMessage));
}

pub async fn priorities_come_in_the_order_asked(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe(LONG).await;
    case.publish(["l1", "n1", "h1", "l2", "n2", "h2", "l3", "n3", "h3", "l4", "n4", "h4"].map(message)).await;
    source.expect(&["h1", "h2"]).await;
    source.taking(&[Low, High, Normal]).expect(&["l1", "l2"]).await;
    source.taking(&[Normal, High, Low]).expect(&["n1"]).await;
    // What one priority cannot give, the next does.
    source.expect_any_order(&["h3", "h4", "n2"]).await;
    source.taking(&[High, Low, Normal]).expect_any_order(&["l3", "l4", "n3"]).await;
    source.expect(&["n4"]).await;
    source.assert_empty().await;
}

pub async fn a_receive_takes_only_the_priorities_that_it_names(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    case.publish(["l1", "n1", "n2", "l2"].map(message)).await;
    let source = case.subscribe(LONG).await;
    source.taking(&[High]).assert_empty().await;
    source.taking(&[High, Normal]).expect(&["n1", "n2"]).await;
    source.taking(&[High, Normal]).assert_empty().await;
    case.assert_depths(case.queue.group(), [2, 0, 2, 0]).await;
    case.publish(["h1", "n3"].map(message)).await;
    source.taking(&[Low]).expect(&["l1", "l2"]).await;
    source.taking(&[Low]).assert_empty().await;
    source.taking(&[Normal]).expect(&["n3"]).await;
    source.taking(&[Normal, Low]).assert_empty().await;
    source.expect(&["h1"]).await;
}

pub async fn a_waiting_receive_wakes_for_each_priority(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe(LONG).await;
    for body in ["high", "low", "normal"] {
        let (received, _) = tokio::join!(biased; source.receive(1), case.publish([message(body)]));
        assert_eq!(bodies(&received), [body]);
    }
    let only_high = source.taking(&[High]);
    let publishing = async {
        case.publish([message("n1")]).await;
        case.publish([message("h1")]).await;
    };
    assert_eq!(bodies(&tokio::join!(biased; only_high.receive(1), publishing).0), ["h1"]);
    source.expect(&["n1"]).await;
}

async fn publish_around_a_backlog(case: &Case) {
    case.publish([message("low")]).await;
    case.publish(numbered("n", BACKLOG).into_iter().map(Message::new)).await;
    case.publish([message("high")]).await;
}

async fn expect_high_then_backlog_then_low(case: &Case, source: &TestSource) {
    source.settle_all(&source.expect(&["high"]).await, Verdict::Ack).await;
    case.assert_depths(case.queue.group(), [BACKLOG as u64 + 1, 0, 0, 0]).await;
    source.settle_all(&source.expect(&numbered("n", BACKLOG)).await, Verdict::Ack).await;
    assert_eq!(bodies(&source.drain(1).await), ["low"]);
    case.assert_depths(case.queue.group(), [0; 4]).await;
    case.queue.wait_idle().await.unwrap();
}

pub async fn a_high_message_passes_a_backlog_and_comes_once(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe(LONG).await;
    source.assert_empty().await;
    publish_around_a_backlog(&case).await;
    expect_high_then_backlog_then_low(&case, &source).await;
}

pub async fn a_high_message_passes_a_backlog_that_is_older_than_the_group(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    publish_around_a_backlog(&case).await;
    case.assert_depths(case.queue.group(), [BACKLOG as u64 + 2, 0, 0, 0]).await;
    expect_high_then_backlog_then_low(&case, &case.subscribe(LONG).await).await;
}

pub async fn every_group_gets_each_priority(case: Case) {
    if case.lacks_scheduling() || case.lacks_groups() {
        return;
    }
    let (first, second) = (case.subscribe_to_group("first").await, case.subscribe_to_group("second").await);
    case.publish(["low", "normal", "high"].map(message)).await;
    for body in ["high", "normal", "low"] {
        first.settle_all(&first.expect(&[body]).await, Verdict::Ack).await;
    }
    for source in [case.subscribe_to_group("new").await, second] {
        for body in ["high", "normal", "low"] {
            source.expect(&[body]).await;
        }
        source.assert_empty().await;
    }
}

async fn keeps_its_priority_after(case: Case, verdict: Verdict, attempt: u32) {
    if case.lacks_scheduling() {
        return;
    }
    case.publish(["low", "high"].map(message)).await;
    let source = case.subscribe(LONG).await;
    source.settle_all(&source.receive(2).await, verdict).await;
    expect_high_and_low(&case, &source, attempt).await;
}

pub async fn a_retry_keeps_its_priority(case: Case) {
    keeps_its_priority_after(case, Verdict::retry(SHORT), 2).await;
}

pub async fn a_deferral_keeps_its_priority(case: Case) {
    keeps_its_priority_after(case, Verdict::defer(SHORT), 1).await;
}

pub async fn a_release_keeps_its_priority(case: Case) {
    keeps_its_priority_after(case, Verdict::Release, 1).await;
}

pub async fn an_expired_lease_keeps_its_priority(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    case.publish(["low", "high"].map(message)).await;
    let crashed = case.subscribe(SHORT).await;
    crashed.taking(&[Low]).receive(1).await;
    crashed.taking(&[High]).receive(1).await;
    drop(crashed);
    expect_high_and_low(&case, &case.subscribe(LONG).await, 2).await;
}

pub async fn a_delayed_message_keeps_its_priority(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe(LONG).await;
    case.publish([message("high, but not due").with_delay(LONG)]).await;
    case.publish(["low", "high"].map(|body| message(body).with_delay(SHORT))).await;
    expect_high_and_low(&case, &source, 1).await;
}

pub async fn a_redriven_message_keeps_its_priority(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe(LONG).await;
    if source.lacks_dead_letter_queue() {
        return;
    }
    case.publish(["low", "high"].map(message)).await;
    source.settle_all(&source.receive(2).await, dead()).await;
    assert_eq!(case.queue.redrive(Selection::All).await, Ok(2));
    expect_high_and_low(&case, &source, 1).await;
}

pub async fn order_within_a_key_comes_before_priority(case: Case) {
    if case.lacks_scheduling_or_order() {
        return;
    }
    let source = case.subscribe_with(|member| member.ordered = true).await;
    let messages = [("a1", Low), ("b1", Normal), ("c1", Normal), ("a2", High), ("a3", Low), ("d1", High)];
    case.publish(messages.map(|(body, priority)| keyed(body).with_priority(priority))).await;
    source.expect(&["d1"]).await;
    source.taking(&[High]).assert_empty().await;
    source.expect(&["b1"]).await;
    source.settle_all(&source.taking(&[Low]).expect(&["a1"]).await, Verdict::retry(Duration::ZERO)).await;
    source.taking(&[High]).assert_empty().await;
    source.settle_all(&source.taking(&[Low]).expect(&["a1"]).await, Verdict::Ack).await;
    // Each message has its own priority once it is the oldest of its key.
    source.settle_all(&source.expect(&["a2"]).await, Verdict::Ack).await;
    source.expect(&["c1"]).await;
    source.expect(&["a3"]).await;
}

pub async fn a_receive_of_none_leases_nothing(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    case.publish(["low", "normal", "high"].map(message)).await;
    let source = case.subscribe(LONG).await;
    source.sort().await;
    case.assert_depths(case.queue.group(), [3, 0, 0, 0]).await;
    let received = source.expect_any_order(&["high", "normal", "low"]).await;
    assert!(received.iter().all(|delivery| delivery.attempt == 1 && !delivery.was_set_aside), "{received:?}");
    source.settle_all(&received, Verdict::Release).await;
    source.sort().await;
    case.assert_depths(case.queue.group(), [3, 0, 0, 0]).await;
}
