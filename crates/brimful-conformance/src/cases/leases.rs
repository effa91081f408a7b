//! Leases, and the ways that they end.

use std::time::Instant;

use brimful::Message;
use brimful::broker::limits::{BYTES_PER_CALL, MAX_BODY_BYTES};
use brimful::broker::{Outcome, Verdict};

use crate::case::{CLOCK_TOLERANCE, Case, LONG, SHORT, lacks};
use crate::source::{bodies, dead};

pub async fn a_leased_message_is_not_delivered_again(case: Case) {
    case.publish_bodies(&["a"]).await;
    let first = case.subscribe(LONG).await;
    first.receive_one().await;
    first.assert_empty().await;
    if !case.expects().lease_outlives_consumer {
        let second = case.subscribe(LONG).await;
        second.assert_empty().await;
        drop(first);
        return assert_eq!(bodies(&second.receive(1).await), ["a"]);
    }
    drop(first);
    case.subscribe(LONG).await.assert_empty().await;
}

pub async fn an_expired_lease_is_redelivered_and_counted(case: Case) {
    let published = case.publish_bodies(&["a"]).await;
    let (source, began, mut id) = (case.subscribe(SHORT).await, Instant::now(), None);
    for attempt in 1..=3 {
        let delivery = source.receive_one().await;
        let id = id.get_or_insert_with(|| case.ids_of([&delivery], &published).remove(0));
        assert_eq!((delivery.id.as_str(), delivery.attempt), (id.as_str(), attempt));
        assert!(began.elapsed() >= (SHORT * (attempt - 1)).mul_f32(CLOCK_TOLERANCE));
    }
}

pub async fn extending_keeps_a_lease(case: Case) {
    case.publish_bodies(&["a"]).await;
    let source = case.subscribe(SHORT * 3).await;
    let first = source.receive_one().await;
    tokio::time::sleep(SHORT).await;
    let extended_at = Instant::now();
    assert_eq!(source.inner.extend(&[&first]).await, [Outcome::Applied]);
    assert_eq!(source.receive_one().await.attempt, 2);
    assert!(extended_at.elapsed() >= (SHORT * 3).mul_f32(CLOCK_TOLERANCE));
}

pub async fn a_stale_receipt_is_lost_and_changes_nothing(case: Case) {
    case.publish_bodies(&["a"]).await;
    let slow = case.subscribe(SHORT).await;
    let stale = slow.receive_one().await;
    let source = case.successor_of(&slow).await;
    let current = source.receive_one().await;
    assert!(stale.receipt != current.receipt || (!case.expects().unique_receipts && stale.attempt != current.attempt));
    assert_eq!(slow.inner.extend(&[&stale]).await, [Outcome::Lost]);
    let ack = case.expects().refuses_stale_acks.then_some(Verdict::Ack);
    for verdict in [Verdict::Release, Verdict::retry(LONG), slow.dead_or(Verdict::Release)].into_iter().chain(ack) {
        assert_eq!(slow.try_settle(&stale, verdict).await, Outcome::Lost);
    }
    case.assert_depths(case.queue.group(), [0, 0, 1, 0]).await;
    source.settle(&current, Verdict::Ack).await;
}

/// The outcome must say which of the two the broker did.
pub async fn a_stale_acknowledgement_is_refused_or_ends_the_message(case: Case) {
    case.publish_bodies(&["a"]).await;
    let slow = case.subscribe(SHORT).await;
    if slow.lacks_dead_letter_queue() {
        return;
    }
    let stale = slow.receive_one().await;
    let source = case.successor_of(&slow).await;
    let current = source.receive_one().await;
    let outcomes = [slow.try_settle(&stale, Verdict::Ack).await, source.try_settle(&current, dead()).await];
    if outcomes == [Outcome::Applied, Outcome::Applied] && !case.capabilities().exact_depths {
        // A broker without exact depths may not know whether a late acknowledgement took effect.
        case.assert_depths(case.queue.group(), [0, 0, 0, 1]).await;
    } else if outcomes[0] == Outcome::Applied && !case.expects().refuses_stale_acks {
        assert_eq!(outcomes[1], Outcome::Lost);
        case.assert_depths(case.queue.group(), [0; 4]).await;
    } else {
        assert_eq!(outcomes, [Outcome::Lost, Outcome::Applied]);
        case.assert_depths(case.queue.group(), [0, 0, 0, 1]).await;
    }
}

pub async fn outcomes_match_their_inputs(case: Case) {
    let ids = case.publish_bodies(&["a", "b", "c"]).await;
    let source = case.subscribe(LONG).await;
    let received = case.receive_published(&source, &ids).await;
    source.settle(&received[0], Verdict::Release).await;
    let expected = [Outcome::Lost, Outcome::Applied, Outcome::Applied];
    assert_eq!(source.inner.extend(&received.iter().collect::<Vec<_>>()).await, expected);
    let verdicts = [source.dead_or(Verdict::Release), Verdict::Ack, Verdict::Release];
    assert_eq!(source.inner.settle(&received.iter().zip(&verdicts).collect::<Vec<_>>()).await, expected);
    case.assert_same(&bodies(&source.receive(2).await), &["a", "c"]);
    source.assert_empty().await;
}

pub async fn a_release_does_not_count_as_an_attempt(case: Case) {
    case.publish_bodies(&["a"]).await;
    let source = case.subscribe(LONG).await;
    let retry = Verdict::retry(Default::default());
    let attempts = if case.expects().release_is_not_an_attempt { [1, 1, 2, 2] } else { [1, 2, 3, 4] };
    for (attempt, verdict) in attempts.into_iter().zip([Verdict::Release, retry, Verdict::Release, Verdict::Ack]) {
        let delivery = source.receive_one().await;
        assert_eq!(delivery.attempt, attempt);
        source.settle(&delivery, verdict).await;
    }
    source.assert_empty().await;
}

pub async fn a_retry_waits_and_keeps_its_id(case: Case) {
    case.publish_bodies(&["a"]).await;
    let source = case.subscribe(LONG).await;
    let (first, began) = (source.receive_one().await, Instant::now());
    // The poll is already waiting when the retry is set.
    let (second, ()) = tokio::join!(biased; source.receive_one(), source.settle(&first, Verdict::retry(SHORT)));
    assert!(began.elapsed() >= SHORT);
    assert_eq!((second.id, second.content, second.attempt), (first.id, first.content, 2));
}

pub async fn a_deferral_waits_and_does_not_count_as_an_attempt(case: Case) {
    case.publish_bodies(&["a"]).await;
    let source = case.subscribe(LONG).await;
    let mut delivery = source.receive_one().await;
    for after in [SHORT, Default::default()] {
        let began = Instant::now();
        source.settle(&delivery, Verdict::defer(after)).await;
        delivery = source.receive_one().await;
        assert!(began.elapsed() >= after && delivery.attempt == 1, "{delivery:?}");
    }
}

pub async fn expired_leases_come_back_in_replies_of_bounded_size(case: Case) {
    if lacks("delivery in publish order", case.expects().delivers_in_publish_order) {
        return;
    }
    case.publish((0..12).map(|_| Message::new(vec![b'x'; MAX_BODY_BYTES]))).await;
    case.subscribe(SHORT).await.receive(12).await;
    tokio::time::sleep(SHORT).await;
    let source = case.subscribe(LONG).await;
    let mut request = source.request(12, LONG);
    request.max_bytes = BYTES_PER_CALL;
    let again = source.inner.receive(request).await.unwrap();
    assert!((1..=BYTES_PER_CALL / MAX_BODY_BYTES).contains(&again.len()), "{}", again.len());
}
