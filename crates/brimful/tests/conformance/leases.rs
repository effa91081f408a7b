//! Loans, and the ways that they end.

use std::time::Instant;

use brimful::__private::contract::{Outcome, Verdict, Want};
use brimful::Message;

use crate::rig::{LONG, Rig, SHORT, bodies, dead};

pub async fn a_lent_message_is_not_lent_again(rig: Rig) {
    rig.send(&["a"]).await;
    let first = rig.join(LONG).await;
    first.one().await;
    first.assert_empty().await;
    drop(first);
    rig.join(LONG).await.assert_empty().await;
}

pub async fn an_expired_lease_is_lent_again_and_counted(rig: Rig) {
    let published = rig.send(&["a"]).await;
    let (line, began, mut id) = (rig.join(SHORT).await, Instant::now(), None);
    for attempt in 1..=3 {
        let delivery = line.one().await;
        let id = id.get_or_insert_with(|| rig.ids_of([&delivery], &published).remove(0));
        assert_eq!((delivery.id.as_str(), delivery.attempt), (id.as_str(), attempt));
        // A broker may round its clock down.
        assert!(began.elapsed() >= (SHORT * (attempt - 1)).mul_f32(0.98));
    }
}

pub async fn extending_keeps_a_lease(rig: Rig) {
    rig.send(&["a"]).await;
    let line = rig.join(SHORT * 3).await;
    let first = line.one().await;
    tokio::time::sleep(SHORT).await;
    let extended_at = Instant::now();
    assert_eq!(line.0.extend(&[&first]).await, [Outcome::Applied]);
    assert_eq!(line.one().await.attempt, 2);
    assert!(extended_at.elapsed() >= (SHORT * 3).mul_f32(0.98));
}

pub async fn a_stale_receipt_is_lost_and_changes_nothing(rig: Rig) {
    rig.send(&["a"]).await;
    let slow = rig.join(SHORT).await;
    let stale = slow.one().await;
    let line = rig.join(LONG).await;
    let current = line.one().await;
    // A stream's entry has no room for a claim, so its loans differ in their count.
    assert!(stale.receipt != current.receipt || (rig.claims().streams && stale.attempt != current.attempt));
    assert_eq!(slow.0.extend(&[&stale]).await, [Outcome::Lost]);
    let ack = rig.claims().exact_acks.then_some(Verdict::Ack);
    for verdict in [Verdict::Release, Verdict::Retry { after: LONG }, dead()].into_iter().chain(ack) {
        assert_eq!(slow.try_settle(&stale, verdict).await, Outcome::Lost);
    }
    rig.assert_depths(rig.queue.group(), [0, 0, 1, 0]).await;
    line.settle(&current, Verdict::Ack).await;
}

/// Whichever the broker does, its outcome must say so.
pub async fn a_stale_acknowledgement_is_refused_or_ends_the_message(rig: Rig) {
    rig.send(&["a"]).await;
    let slow = rig.join(SHORT).await;
    let stale = slow.one().await;
    let line = rig.join(LONG).await;
    let current = line.one().await;
    let outcomes = [slow.try_settle(&stale, Verdict::Ack).await, line.try_settle(&current, dead()).await];
    if outcomes == [Outcome::Applied, Outcome::Applied] && !rig.claims().exact_depths {
        // Such a broker may not know whether a late acknowledgement took effect.
        rig.assert_depths(rig.queue.group(), [0, 0, 0, 1]).await;
    } else if outcomes[0] == Outcome::Applied && !rig.claims().exact_acks {
        assert_eq!(outcomes[1], Outcome::Lost);
        rig.assert_depths(rig.queue.group(), [0; 4]).await;
    } else {
        assert_eq!(outcomes, [Outcome::Lost, Outcome::Applied]);
        rig.assert_depths(rig.queue.group(), [0, 0, 0, 1]).await;
    }
}

pub async fn outcomes_match_their_inputs(rig: Rig) {
    let ids = rig.send(&["a", "b", "c"]).await;
    let line = rig.join(LONG).await;
    let taken = rig.take_published(&line, &ids).await;
    line.settle(&taken[0], Verdict::Release).await;
    let expected = [Outcome::Lost, Outcome::Applied, Outcome::Applied];
    assert_eq!(line.0.extend(&taken.iter().collect::<Vec<_>>()).await, expected);
    let verdicts = [dead(), Verdict::Ack, Verdict::Release];
    assert_eq!(line.0.settle(&taken.iter().zip(&verdicts).collect::<Vec<_>>()).await, expected);
    rig.assert_same(&bodies(&line.take(2).await), &["a", "c"]);
    line.assert_empty().await;
}

pub async fn release_refunds_the_attempt(rig: Rig) {
    rig.send(&["a"]).await;
    let line = rig.join(LONG).await;
    let retry = Verdict::Retry { after: Default::default() };
    let attempts = if rig.claims().refunds { [1, 1, 2, 2] } else { [1, 2, 3, 4] };
    for (attempt, verdict) in attempts.into_iter().zip([Verdict::Release, retry, Verdict::Release, Verdict::Ack]) {
        let delivery = line.one().await;
        assert_eq!(delivery.attempt, attempt);
        line.settle(&delivery, verdict).await;
    }
    line.assert_empty().await;
}

pub async fn a_retry_waits_and_keeps_its_id(rig: Rig) {
    rig.send(&["a"]).await;
    let line = rig.join(LONG).await;
    let (first, began) = (line.one().await, Instant::now());
    // The poll is already waiting when the retry is set.
    let (second, ()) = tokio::join!(biased; line.one(), line.settle(&first, Verdict::Retry { after: SHORT }));
    assert!(began.elapsed() >= SHORT);
    assert_eq!((second.id, second.content, second.attempt), (first.id, first.content, 2));
}

pub async fn a_deferral_waits_and_spends_no_attempt(rig: Rig) {
    rig.send(&["a"]).await;
    let line = rig.join(LONG).await;
    let mut delivery = line.one().await;
    for after in [SHORT, Default::default()] {
        let began = Instant::now();
        line.settle(&delivery, Verdict::Defer { after }).await;
        delivery = line.one().await;
        assert!(began.elapsed() >= after && delivery.attempt == 1, "{delivery:?}");
    }
}

pub async fn expired_leases_come_back_in_replies_of_bounded_size(rig: Rig) {
    if rig.lacks("one line of messages", |claims| claims.publish_order) {
        return;
    }
    rig.publish((0..12).map(|_| Message::new(vec![b'x'; 1 << 20]))).await;
    rig.join(SHORT).await.take(12).await;
    tokio::time::sleep(SHORT).await;
    let line = rig.join(LONG).await;
    let again = line.0.receive(Want { max_bytes: 8 << 20, ..line.want(12, LONG) }).await.unwrap();
    assert!((1..=8).contains(&again.len()), "{}", again.len());
}
