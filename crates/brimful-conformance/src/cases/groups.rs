//! Several groups on one queue.

use std::time::Duration;

use brimful::broker::{Outcome, Start, Verdict};
use brimful::{ErrorKind, Selection};

use crate::case::{Case, LONG};
use crate::source::bodies;

pub async fn every_group_gets_every_message(case: Case) {
    if case.lacks_groups() {
        return;
    }
    let sources = [case.subscribe_to_group("mail").await, case.subscribe_to_group("billing").await];
    case.publish_bodies(&["a", "b"]).await;
    for source in sources {
        let received = source.receive(2).await;
        assert_eq!(bodies(&received), ["a", "b"]);
        source.settle_all(&received, Verdict::Ack).await;
        source.assert_empty().await;
    }
    assert_eq!(case.queue.groups().await.unwrap(), ["billing", "mail"]);
}

pub async fn messages_wait_for_the_first_group(case: Case) {
    if case.lacks_groups() {
        return;
    }
    case.publish_bodies(&["a"]).await;
    case.assert_depths("first", [1, 0, 0, 0]).await;
    assert!(case.queue.groups().await.unwrap().is_empty(), "only a consumer creates a group");
    assert_eq!(bodies(&case.subscribe_to_group("first").await.receive(1).await), ["a"]);
}

pub async fn earliest_starts_with_what_is_stored(case: Case) {
    if case.lacks_groups() {
        return;
    }
    let first = case.subscribe_to_group("first").await;
    case.publish_bodies(&["leased", "dead", "retried", "ready"]).await;
    let received = first.receive(3).await;
    first.settle(&received[1], first.dead_or(Verdict::retry(LONG))).await;
    first.settle(&received[2], Verdict::retry(LONG)).await;
    let second = case.subscribe_to_group("second").await;
    first.settle(&received[0], Verdict::Ack).await;
    let inherited = second.receive(4).await;
    assert_eq!(bodies(&inherited), ["leased", "dead", "retried", "ready"]);
    assert!(inherited.iter().all(|delivery| delivery.attempt == 1));
}

pub async fn latest_starts_with_the_next_message(case: Case) {
    if case.lacks_groups() {
        return;
    }
    case.publish_bodies(&["old"]).await;
    drop(case.subscribe_as("late", Start::Latest, false, LONG).await);
    case.publish_bodies(&["new"]).await;
    // The start applies only to a group that is new.
    let late = case.subscribe_as("late", Start::Latest, false, LONG).await;
    assert_eq!(bodies(&late.receive(1).await), ["new"]);
    late.assert_empty().await;
    assert_eq!(bodies(&case.subscribe_to_group("early").await.receive(2).await), ["old", "new"]);
}

pub async fn removing_a_group_leaves_the_others(case: Case) {
    if case.lacks_groups() {
        return;
    }
    let (gone, kept) = (case.subscribe_to_group("gone").await, case.subscribe_to_group("kept").await);
    case.publish_bodies(&["leased", "dead", "ready"]).await;
    let received = gone.receive(2).await;
    gone.settle(&received[1], gone.dead_or(Verdict::retry(LONG))).await;
    let queue = case.queue.clone().with_group("gone");
    if !case.expects().removes_groups {
        assert_eq!(queue.remove_group().await.unwrap_err().kind(), ErrorKind::Unsupported);
        assert_eq!(queue.groups().await.unwrap(), ["gone", "kept"]);
        return gone.settle(&received[0], Verdict::Ack).await;
    }
    queue.remove_group().await.unwrap();
    assert_eq!(queue.remove_group().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(gone.try_settle(&received[0], Verdict::Release).await, Outcome::Lost);
    if case.expects().refuses_stale_acks {
        assert_eq!(gone.try_settle(&received[0], Verdict::Ack).await, Outcome::Lost);
    }
    assert_eq!(queue.groups().await.unwrap(), ["kept"]);
    case.assert_depths("gone", [if case.expects().removing_a_group_drops_its_backlog { 0 } else { 3 }, 0, 0, 0]).await;
    assert_eq!(bodies(&kept.receive(3).await), ["leased", "dead", "ready"]);
}

pub async fn a_retry_is_seen_by_no_other_group(case: Case) {
    if case.lacks_groups() {
        return;
    }
    let (failing, other) = (case.subscribe_to_group("failing").await, case.subscribe_to_group("other").await);
    case.publish_bodies(&["a"]).await;
    failing.settle(&failing.receive_one().await, Verdict::retry(Duration::ZERO)).await;
    let delivery = other.receive_one().await;
    assert_eq!(delivery.attempt, 1);
    other.settle(&delivery, Verdict::Ack).await;
    other.assert_empty().await;
    assert_eq!(failing.receive_one().await.attempt, 2);
}

pub async fn a_bad_group_name_is_refused(case: Case) {
    case.publish_bodies(&["a"]).await;
    let nameless = case.queue.clone().with_group("");
    assert_eq!(nameless.remove_group().await.unwrap_err().kind(), ErrorKind::Settings);
    assert_eq!(nameless.stats().await.unwrap_err().kind(), ErrorKind::Settings);
    assert_eq!(nameless.redrive(Selection::All).await.unwrap_err().kind(), ErrorKind::Settings);
    assert_eq!(bodies(&case.subscribe(LONG).await.receive(1).await), ["a"]);
}
