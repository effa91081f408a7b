//! Cancelling, running now and purging.

use std::time::Duration;

use brimful::MessageState::{Blocked, Cancelled, Dead, Delayed, Ready, Running};
use brimful::broker::tracking::Mark;
use brimful::broker::{KeyTurns, Outcome, Verdict};
use brimful::{ErrorKind, Message, MessageFilter, Priority, WaitsFor};

use crate::case::{BACKLOG, Case, LONG, SHORT, keyed, numbered, window};
use crate::source::{bodies, dead, set_aside};
use crate::tracked::{done, failed, in_state, with_key};

pub async fn a_cancelled_message_is_never_delivered_wherever_it_waited(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let (case, other) = (case.keeping(LONG), case.subscribe_to_group("other").await);
    let source = case.subscribe(LONG).await;
    let mut ids = case.publish(["failed", "held", "released"].map(keyed)).await;
    let leased = source.expect(&["failed", "held", "released"]).await;
    for (delivery, verdict) in leased.iter().zip([failed("no stock", LONG), set_aside("x"), Verdict::Release]) {
        source.settle(delivery, verdict).await;
    }
    let priorities = Priority::ALL.map(|priority| keyed("new").with_priority(priority));
    ids.extend(case.publish(priorities.into_iter().chain([keyed("soon").with_delay(SHORT)])).await);
    let canceller = case.on_another_connection().await.keeping(LONG);
    for id in &ids {
        let cancelled = canceller.cancel(id).await;
        assert_eq!((&cancelled.id, cancelled.waits_for, cancelled.due_at), (id, None, None));
    }
    case.assert_depths(case.queue.group(), [0; 4]).await;
    case.assert_held(&[]).await;
    case.queue.wait_idle().await.unwrap();

    case.queue.publish(Message::new("last").with_delay(SHORT * 2)).await.unwrap();
    assert_eq!(bodies(&source.drain(1).await), ["last"]);
    assert_eq!(case.states(&ids).await, [Some(Cancelled); 7]);
    assert_eq!(case.listed(in_state(Cancelled)).await.len(), ids.len());
    assert_eq!(case.listed(with_key("s")).await, ["soon"]);
    let first = case.look(&ids[0]).await;
    assert_eq!((first.attempts, first.last_error.as_deref(), &first.body[..]), (1, Some("no stock"), &b"failed"[..]));
    other.drain(ids.len() + 1).await;
}

pub async fn a_cancelled_message_that_is_not_kept_is_gone(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let ids = case.publish_bodies(&["a", "b", "c"]).await;
    assert_eq!(case.cancel(&ids[0]).await.body, "a");
    let source = case.subscribe(LONG).await;
    case.cancel(&ids[1]).await;
    case.remove_expired().await;
    assert_eq!(case.states(&ids).await, [None, None, Some(Ready)]);
    assert_eq!(case.queue.cancel(&ids[1]).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(bodies(&source.drain(1).await), ["c"]);
}

pub async fn cancelling_frees_the_key_and_keeps_its_order(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe_with(|member| member.ordered = true).await;
    let ids = case.publish(["a0", "a1", "a2", "a3", "a4"].map(keyed)).await;
    source.settle_all(&source.expect(&["a0"]).await, failed("stuck", LONG)).await;
    case.cancel(&ids[1]).await;
    source.assert_empty().await;
    let (a2, _) = tokio::join!(biased; source.receive(1), case.cancel(&ids[0]));
    assert_eq!(bodies(&a2), ["a2"]);
    source.settle_all(&a2, Verdict::Ack).await;
    case.cancel(&ids[3]).await;
    assert_eq!(bodies(&source.drain(1).await), ["a4"]);
}

pub async fn cancelling_leaves_turns_and_windows_sound(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe_in_turns(window(1)).await;
    let ids = case.publish(["a0", "a1", "a2", "b0", "b1", "c0"].map(keyed)).await;
    source.sort().await;
    for index in [0, 4, 5] {
        case.cancel(&ids[index]).await;
    }
    let leased = source.expect_any_order(&["a1", "b0"]).await;
    case.cancel(&ids[1]).await;
    source.assert_empty().await;
    source.settle_all(&leased, Verdict::Ack).await;
    case.publish_keyed(&["c1"]).await;
    source.expect_any_order(&["a2", "c1"]).await;
    source.assert_empty().await;
}

pub async fn a_leased_message_that_is_cancelled_holds_its_key_until_any_verdict(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let case = case.keeping(LONG);
    for ordered in [false, true] {
        let case = case.in_group(if ordered { "ordered" } else { "unordered" });
        let source = case.subscribe_as(case.queue.group(), brimful::Start::Latest, ordered, LONG).await;
        for verdict in [Verdict::Release, failed("late", Duration::ZERO), set_aside("x"), dead(), done("late")] {
            let ids = case.publish(["a0", "a1"].map(keyed)).await;
            let leased = source.receive_one().await;
            assert_eq!(source.inner.cancelled().await.unwrap(), [""; 0]);
            assert_eq!(case.cancel(&ids[0]).await.waits_for, Some(WaitsFor::Consumer));
            assert_eq!(source.inner.cancelled().await.unwrap(), ids[..1]);
            assert_eq!(case.queue.cancel(&ids[0]).await.unwrap_err().kind(), ErrorKind::Conflict);
            assert_eq!(source.try_mark(&leased, Mark::Started).await, Outcome::Lost);
            assert_eq!(source.inner.extend(&[&leased]).await, [Outcome::Applied]);
            if ordered {
                source.assert_empty().await;
                assert_eq!(case.states(&ids).await, [Some(Cancelled), Some(Blocked)]);
            }
            source.settle(&leased, verdict).await;
            let cancelled = case.look(&ids[0]).await;
            assert_eq!((cancelled.state, cancelled.waits_for, cancelled.result), (Cancelled, None, None));
            assert_eq!(bodies(&source.drain(1).await), ["a1"]);
        }
        case.assert_depths(case.queue.group(), [0; 4]).await;
    }
}

pub async fn a_cancellation_is_final_though_its_consumer_crashes(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    for ordered in [false, true] {
        let case = case.in_group(if ordered { "ordered" } else { "unordered" });
        let join = async |lease| case.subscribe_as(case.queue.group(), brimful::Start::Latest, ordered, lease).await;
        let crashing = join(SHORT * 3).await;
        let ids = case.publish(["a0", "b0"].map(keyed)).await;
        crashing.receive(2).await;
        case.cancel(&ids[0]).await;
        drop(crashing);
        case.remove_expired().await;
        case.publish_keyed(&["a1"]).await;
        let source = join(LONG).await;
        source.settle_all(&source.expect_any_order(&["a1", "b0"]).await, Verdict::Ack).await;
        source.assert_empty().await;
        case.until_gone(&ids[0]).await;
        case.queue.wait_idle().await.unwrap();
    }
}

pub async fn an_acknowledged_cancelled_message_leaves_nothing(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe(LONG).await;
    let ids = case.publish_bodies(&["a"]).await;
    let leased = source.receive_one().await;
    case.cancel(&ids[0]).await;
    assert_eq!(case.look(&ids[0]).await.waits_for, Some(WaitsFor::Consumer));
    source.settle(&leased, Verdict::Ack).await;
    assert_eq!((case.states(&ids).await, source.inner.cancelled().await.unwrap()), (vec![None], vec![]));
}

pub async fn a_finished_message_cannot_be_acted_on(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let case = case.keeping(LONG);
    let source = case.subscribe(LONG).await;
    let ids = case.publish_bodies(&["done", "dead", "cancelled"]).await;
    let leased = source.receive(2).await;
    source.settle(&leased[0], done("")).await;
    source.settle(&leased[1], dead()).await;
    case.cancel(&ids[2]).await;
    let before = case.states(&ids).await;
    let unknown = [("no such id", ErrorKind::NotFound)];
    for (id, kind) in ids.iter().map(|id| (id.as_str(), ErrorKind::Conflict)).chain(unknown) {
        assert_eq!(case.queue.cancel(id).await.unwrap_err().kind(), kind);
        assert_eq!(case.queue.run_now(id).await.unwrap_err().kind(), kind);
        assert_eq!(case.queue.set_progress(id, &1).await.unwrap_err().kind(), kind);
    }
    assert_eq!(case.tracker().delete_waiting(case.queue.address(), &ids).await, Ok(0));
    assert_eq!(case.states(&ids).await, before);
}

pub async fn run_now_ends_a_delay_or_a_backoff(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe(LONG).await;
    let ids = case.publish([keyed("a").with_delay(LONG), keyed("b").with_delay(LONG)]).await;
    let other = case.on_another_connection().await;
    for attempt in [1, 2] {
        let (delivery, acted) = tokio::join!(biased; source.receive_one(), other.queue.run_now(&ids[0]));
        assert_eq!((delivery.id.as_str(), delivery.attempt), (ids[0].as_str(), attempt));
        assert_ne!(acted.unwrap().state, Delayed);
        assert_eq!(other.queue.run_now(&ids[0]).await.unwrap().state, Running);
        source.assert_empty().await;
        source.settle(&delivery, failed("again", LONG)).await;
    }
    assert_eq!(case.states(&ids).await, [Some(Delayed); 2]);
}

pub async fn run_now_keeps_the_order_of_a_key(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe_with(|member| member.ordered = true).await;
    let ids = case.publish([keyed("a0"), keyed("a1").with_delay(LONG)]).await;
    source.settle_all(&source.expect(&["a0"]).await, failed("stuck", LONG)).await;
    case.queue.run_now(&ids[1]).await.unwrap();
    source.assert_empty().await;
    assert_eq!(case.look(&ids[1]).await.state, Blocked);
    let ready = case.queue.run_now(&ids[0]).await.unwrap();
    assert_eq!((ready.state, ready.due_at, ready.last_error.as_deref()), (Ready, None, Some("stuck")));
    assert_eq!(bodies(&source.drain(2).await), ["a0", "a1"]);
}

pub async fn a_purge_deletes_all_that_waits_in_its_group(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let join = async |group: &str, ordered, key_turns| {
        case.in_group(group).subscribe_with(|member| (member.ordered, member.key_turns) = (ordered, key_turns)).await
    };
    let sources = [
        ("plain", join("plain", false, None).await),
        ("ordered", join("ordered", true, None).await),
        ("fair", join("fair", false, Some(KeyTurns::default())).await),
    ];
    let other = case.subscribe_to_group("other").await;
    let ids = case.publish(["running", "xdead", "failed", "held"].map(keyed)).await;
    let mut running = Vec::new();
    for (_, source) in &sources {
        let mut leased = source.expect_any_order(&["running", "xdead", "failed", "held"]).await;
        for (delivery, verdict) in leased[1..].iter().zip([dead(), failed("", LONG), set_aside("x")]) {
            source.settle(delivery, verdict).await;
        }
        running.push(leased.remove(0));
    }
    case.publish_keyed(&numbered("r", BACKLOG)).await;
    let rest = [Message::new("high").with_priority(Priority::High), Message::new("later").with_delay(SHORT * 10)];
    case.publish(rest).await;
    for ((group, source), running) in sources.iter().zip(&running) {
        let case = case.in_group(group);
        source.poll(0).await;
        assert_eq!(case.queue.purge(&MessageFilter::default()).await, Ok(BACKLOG as u64 + 4), "{group}");
        assert_eq!(case.states(&ids).await, [Some(Running), Some(Dead), None, None]);
        case.assert_depths(group, [0, 0, 1, 1]).await;
        source.assert_empty().await;
        source.settle(running, Verdict::Ack).await;
    }
    other.drain(BACKLOG + 6).await;
    case.publish_keyed(&["r", "f", "h"]).await;
    for (_, source) in &sources {
        source.expect_any_order(&["r", "f", "h"]).await;
        source.assert_empty().await;
    }
}

pub async fn a_purge_by_type_or_key_leaves_the_rest_in_order(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe_with(|member| member.ordered = true).await;
    let typed = |number: usize| Message::new(format!("a{number}")).with_key("a").with_type(["Old", "New"][number % 2]);
    case.publish((0..6).map(typed)).await;
    case.publish_keyed(&numbered("b", BACKLOG)).await;
    assert_eq!(case.queue.purge(&with_key("b")).await, Ok(BACKLOG as u64));
    source.sort().await;
    assert_eq!(case.queue.purge(&MessageFilter::default().message_type("Old")).await, Ok(3));
    case.assert_depths(case.queue.group(), [3, 0, 0, 0]).await;
    assert_eq!(bodies(&source.drain(3).await), ["a1", "a3", "a5"]);
}

pub async fn a_purge_before_the_first_group_holds_for_it(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    case.publish_bodies(&["a", "b"]).await;
    assert_eq!(case.queue.purge(&MessageFilter::default()).await, Ok(2));
    case.publish_bodies(&["c"]).await;
    assert_eq!(bodies(&case.subscribe(LONG).await.drain(1).await), ["c"]);
}
