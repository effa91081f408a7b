//! Several messages of one key in one receive, for an ordered consumer with `per_key`.

use std::time::Duration;

use brimful::broker::{Outcome, Verdict};
use tokio::time::sleep;

use crate::case::{Case, LONG, SHORT, numbered, window};
use crate::source::{TestSource, attempts, bodies, bodies_with, hold_key, set_aside};

const PER_KEY: usize = 3;

async fn subscribe(case: &Case, lease: Duration) -> TestSource {
    case.subscribe_with(|member| (member.ordered, member.per_key, member.lease) = (true, PER_KEY, lease)).await
}

pub async fn a_receive_brings_one_message_of_a_key_by_default(case: Case) {
    if case.lacks_scheduling_or_order() {
        return;
    }
    case.publish_keyed(&["a0", "a1", "a2"]).await;
    let source = case.subscribe_with(|member| member.ordered = true).await;
    assert_eq!(bodies(&source.receive_once(10).await), ["a0"]);
}

pub async fn a_key_s_batch_blocks_the_key_until_each_has_its_verdict(case: Case) {
    if case.lacks_scheduling_or_order() {
        return;
    }
    let source = subscribe(&case, LONG).await;
    assert!(source.inner.capabilities().delivers_key_batches);
    case.publish_keyed(&["a0", "b0", "a1", "a2", "b1", "a3", "a4", "a5", "a6"]).await;
    let mut received = source.receive_once(10).await;
    assert_eq!(bodies_with("a", &received), ["a0", "a1", "a2"]);
    assert_eq!(bodies_with("b", &received), ["b0", "b1"]);
    case.assert_depths(case.queue.group(), [4, 0, 5, 0]).await;
    case.publish_keyed(&["b2"]).await;
    received.retain(|delivery| delivery.content.body.starts_with(b"a"));
    for (index, verdict) in [(2, Verdict::Ack), (0, source.dead_or(Verdict::Ack)), (1, Verdict::Ack)] {
        source.assert_empty().await;
        source.settle(&received[index], verdict).await;
    }
    // A batch that `max` cuts short blocks its key as well.
    let short = source.receive_once(2).await;
    assert_eq!(bodies(&short), ["a3", "a4"][..short.len()]);
    source.assert_empty().await;
    source.settle_all(&short, Verdict::Ack).await;
    assert_eq!(bodies(&source.drain(4 - short.len()).await), numbered("a", 7)[3 + short.len()..]);
}

pub async fn the_rest_of_a_batch_goes_back_behind_the_message_that_failed(case: Case) {
    if case.lacks_scheduling_or_order() {
        return;
    }
    let source = subscribe(&case, LONG).await;
    let retry = Verdict::retry(Duration::from_millis(1));
    for (key, order) in [("a", [0, 1, 2]), ("b", [2, 1, 0]), ("c", [1, 0, 2])] {
        case.publish_keyed(&numbered(key, 5)).await;
        let (batch, verdicts) = (source.receive_once(10).await, [Verdict::Ack, retry.clone(), Verdict::Release]);
        assert_eq!(bodies(&batch), numbered(key, PER_KEY));
        for index in order {
            source.assert_empty().await;
            source.settle(&batch[index], verdicts[index].clone()).await;
        }
        let rest = source.drain(4).await;
        assert_eq!(bodies(&rest), numbered(key, 5)[1..]);
        assert_eq!(attempts(&rest), [2, 1, 1, 1]);
    }
}

pub async fn a_batch_ends_before_a_message_that_is_not_due(case: Case) {
    if case.lacks_scheduling_or_order() {
        return;
    }
    let source = subscribe(&case, LONG).await;
    case.publish_keyed(&numbered("a", 4)).await;
    let batch = source.receive_once(10).await;
    let verdicts = [Verdict::Release, Verdict::retry(LONG), Verdict::Release];
    let outcomes = source.inner.settle(&batch.iter().zip(&verdicts).collect::<Vec<_>>()).await;
    assert_eq!(outcomes, [const { Outcome::Applied }; PER_KEY]);
    let again = source.receive_once(10).await;
    assert_eq!(bodies(&again), ["a0"]);
    source.settle_all(&again, Verdict::Ack).await;
    source.assert_empty().await;
}

pub async fn an_expired_batch_comes_back_in_order(case: Case) {
    if case.lacks_scheduling_or_order() {
        return;
    }
    case.publish_keyed(&numbered("a", 5)).await;
    assert_eq!(subscribe(&case, SHORT).await.receive_once(10).await.len(), PER_KEY);
    sleep(SHORT).await;
    // This consumer takes one at a time, so the others of the batch must be blocked again.
    let source = case.subscribe_with(|member| member.ordered = true).await;
    let first = source.receive_once(10).await;
    assert_eq!((bodies(&first), attempts(&first)), (vec!["a0"], vec![2]));
    source.assert_empty().await;
    source.settle_all(&first, Verdict::Ack).await;
    assert_eq!(bodies(&source.drain(4).await), ["a1", "a2", "a3", "a4"]);
}

pub async fn a_batch_that_is_set_aside_comes_back_in_order(case: Case) {
    if case.lacks_scheduling_or_order() {
        return;
    }
    let source = subscribe(&case, LONG).await;
    case.publish_keyed(&numbered("a", 5)).await;
    for delivery in source.receive_once(10).await {
        source.settle(&delivery, set_aside("x")).await;
    }
    source.with_quota("x", 0).assert_empty().await;
    case.assert_depths(case.queue.group(), [5, 0, 0, 0]).await;
    let all = source.drain(5).await;
    assert_eq!(bodies(&all), numbered("a", 5));
    assert_eq!((attempts(&all), all[0].was_set_aside), (vec![1; 5], true));
}

pub async fn a_batch_keeps_within_its_key_s_window_and_hold(case: Case) {
    if case.lacks_scheduling_or_order() {
        return;
    }
    let source = case
        .subscribe_with(|member| (member.ordered, member.per_key, member.key_turns) = (true, PER_KEY, Some(window(2))))
        .await;
    case.publish_keyed(&numbered("a", 5)).await;
    let batch = source.receive_once(10).await;
    assert_eq!(bodies(&batch), ["a0", "a1"]);
    source.settle_all(&batch, Verdict::Ack).await;
    let batch = source.receive_once(10).await;
    assert_eq!(bodies(&batch), ["a2", "a3"]);
    source.settle(&batch[0], hold_key(LONG)).await;
    source.settle(&batch[1], Verdict::Release).await;
    source.assert_empty().await;
}
