//! What makes a key lose its turn: its window, its spacing, and a hold.

use std::cell::Cell;
use std::time::{Duration, Instant};

use brimful::HeldBy::{Breaker, Limit};
use brimful::Priority::{High, Low};
use brimful::broker::{KeyTurns, Outcome, Verdict};
use brimful::{Message, Priority};
use tokio::time::sleep;

use crate::case::{BACKLOG, CLOCK_TOLERANCE, Case, LONG, SHORT, assert_waits, keyed, numbered, window};
use crate::source::{TestSource, attempts, bodies, hold_key, receive_from_any, set_aside};

fn spacing(spacing: Duration) -> KeyTurns {
    let mut turns = KeyTurns::default();
    turns.spacing = spacing;
    turns
}

pub async fn a_full_window_holds_up_only_its_key(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(window(2)).await;
    case.publish_keyed(&numbered("a", BACKLOG)).await;
    let leased = source.expect(&["a0", "a1"]).await;
    source.assert_empty().await;
    case.publish_keyed(&["b0", "b1", "b2"]).await;
    case.publish_bodies(&["none0", "none1", "none2"]).await;
    source.expect_any_order(&["b0", "b1", "none0", "none1", "none2"]).await;
    source.assert_empty().await;
    case.assert_depths(case.queue.group(), [BACKLOG as u64 - 1, 0, 7, 0]).await;
    let (next, ()) = tokio::join!(biased; source.receive(1), source.settle(&leased[1], Verdict::Ack));
    assert_eq!(bodies(&next), ["a2"]);
    source.assert_empty().await;
}

pub async fn each_verdict_frees_one_place_in_the_window(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(window(1)).await.with_quota("x", 0);
    case.publish_keyed(&numbered("a", 8)).await;
    let mut leased = source.expect(&["a0"]).await.remove(0);
    for (verdict, next) in [
        (Verdict::Release, "a0"),
        (hold_key(Duration::from_millis(1)), "a0"),
        (Verdict::retry(LONG), "a1"),
        (Verdict::defer(LONG), "a2"),
        (set_aside("x"), "a3"),
        (source.dead_or(Verdict::Ack), "a4"),
        (Verdict::Ack, "a5"),
    ] {
        source.settle(&leased, verdict).await;
        // The engine sends a verdict again if the reply is lost.
        assert_eq!(source.try_settle(&leased, Verdict::Release).await, Outcome::Lost);
        leased = source.expect(&[next]).await.remove(0);
        source.assert_empty().await;
    }
}

pub async fn a_window_counts_over_priorities_and_labels(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(window(2)).await;
    case.publish_keyed(&["a0"]).await;
    source.settle_all(&source.expect(&["a0"]).await, set_aside("x")).await;
    case.publish([keyed("a1").with_priority(Low), keyed("a2"), keyed("a3").with_priority(High)]).await;
    let leased = source.expect_any_order(&["a3", "a0"]).await;
    source.assert_empty().await;
    source.settle(&leased[0], Verdict::Ack).await;
    assert_eq!(bodies(&source.receive_once(10).await), ["a2"]);
    case.publish([keyed("a4").with_priority(High)]).await;
    source.assert_empty().await;
    source.settle(&leased[1], Verdict::Ack).await;
    assert_eq!(bodies(&source.receive_once(10).await), ["a4"]);
}

pub async fn a_window_counts_a_key_that_had_nothing_waiting(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(window(1)).await;
    case.publish_keyed(&["a0"]).await;
    let leased = source.expect(&["a0"]).await;
    source.assert_empty().await;
    case.publish_keyed(&["a1"]).await;
    source.assert_empty().await;
    source.settle_all(&leased, Verdict::Ack).await;
    source.expect(&["a1"]).await;
}

pub async fn a_message_that_becomes_due_waits_for_the_window(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(window(1)).await;
    case.publish_keyed(&["a0", "a1"]).await;
    source.settle_all(&source.expect(&["a0"]).await, Verdict::retry(SHORT)).await;
    case.publish([keyed("a2").with_delay(SHORT)]).await;
    let mut leased = source.receive_one().await;
    sleep(SHORT * 2).await;
    for _ in 0..2 {
        source.assert_empty().await;
        source.settle(&leased, Verdict::Ack).await;
        leased = source.receive_one().await;
    }
    case.assert_depths(case.queue.group(), [0, 0, 1, 0]).await;
}

pub async fn an_expired_lease_frees_its_place_in_the_window(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    case.publish_keyed(&numbered("a", 5)).await;
    let crashed = case.subscribe_with(|member| (member.key_turns, member.lease) = (Some(window(2)), SHORT)).await;
    let began = Instant::now();
    let stale = crashed.receive(2).await;
    let source = case.subscribe_in_turns(window(2)).await;
    let mut leased = source.receive(1).await;
    assert!(began.elapsed() >= SHORT.mul_f32(CLOCK_TOLERANCE));
    leased.extend(source.receive(1).await);
    leased.sort_by_key(|delivery| delivery.content.body.clone());
    assert_eq!(bodies(&leased), ["a0", "a1"]);
    assert_eq!(crashed.try_settle(&stale[0], Verdict::Release).await, Outcome::Lost);
    drop(crashed);
    source.assert_empty().await;
    source.settle_all(&leased, Verdict::Ack).await;
    source.expect(&["a2", "a3"]).await;
    source.assert_empty().await;
}

pub async fn a_window_counts_over_consumers(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let other = case.on_another_connection().await;
    let (one, two) = (case.subscribe_in_turns(window(2)).await, other.subscribe_in_turns(window(2)).await);
    case.publish_keyed(&numbered("a", 4)).await;
    let (holder, first) = receive_from_any(&[&one, &two]).await;
    receive_from_any(&[&two, &one]).await;
    one.assert_empty().await;
    two.assert_empty().await;
    holder.settle(&first, Verdict::Ack).await;
    assert_eq!(receive_from_any(&[&two, &one]).await.1.content.body, "a2");
    one.assert_empty().await;
    two.assert_empty().await;
}

pub async fn consumers_that_race_never_exceed_a_window(case: Case) {
    const WINDOW: usize = 3;
    const KEYS: usize = 2;
    const MESSAGES: usize = 90;
    if case.lacks_scheduling() {
        return;
    }
    let other = case.on_another_connection().await;
    let (one, two) = (case.subscribe_in_turns(window(WINDOW)).await, other.subscribe_in_turns(window(WINDOW)).await);
    let message = |n: usize| Message::new("").with_key((n % KEYS).to_string()).with_priority(Priority::ALL[n % 3]);
    case.publish((0..MESSAGES).map(message)).await;
    let (leased, finished) = ([const { Cell::new(0) }; KEYS], Cell::new(0));
    let consume = async |source: &TestSource| {
        while finished.get() < MESSAGES {
            let received = source.poll(4).await;
            let counts = received.iter().map(|it| &leased[it.content.key.as_ref().unwrap().parse::<usize>().unwrap()]);
            counts.clone().for_each(|count| count.set(count.get() + 1));
            assert!(leased.iter().all(|count| count.get() <= WINDOW), "{leased:?}");
            // The handlers run, while the other receives go on.
            sleep(Duration::from_millis(5)).await;
            counts.for_each(|count| count.set(count.get() - 1));
            source.settle_all(&received, Verdict::Ack).await;
            finished.set(finished.get() + received.len());
        }
    };
    let three = other.subscribe_in_turns(window(WINDOW)).await;
    tokio::join!(consume(&one), consume(&two), consume(&three));
    assert_eq!(finished.get(), MESSAGES);
}

pub async fn a_key_s_messages_are_spaced(case: Case) {
    const SPACING: Duration = Duration::from_millis(150);
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(spacing(SPACING)).await;
    case.publish_keyed(&numbered("a", 4)).await;
    // A key that has waited makes up for no more than `CATCH_UP`.
    source.sort().await;
    sleep(SPACING * 3).await;
    let began = Instant::now();
    for number in 0..4 {
        assert_eq!(bodies(&source.receive(1).await), [format!("a{number}")]);
        assert!(began.elapsed() + KeyTurns::CATCH_UP >= (SPACING * number).mul_f32(CLOCK_TOLERANCE));
    }
}

pub async fn a_key_makes_up_for_a_little_lost_time(case: Case) {
    const SPACING: Duration = Duration::from_millis(10);
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(spacing(SPACING)).await;
    case.publish_keyed(&numbered("a", 50)).await;
    source.sort().await;
    sleep(SHORT).await;
    let began = Instant::now();
    let count = source.inner.receive(source.request(50, LONG)).await.unwrap().len();
    let allowed_after = |time: Duration| 1 + (KeyTurns::CATCH_UP + time).div_duration_f64(SPACING) as usize;
    assert!((allowed_after(Duration::ZERO)..=allowed_after(began.elapsed()) + 1).contains(&count), "{count}");
}

pub async fn spacing_counts_over_subqueues_and_consumers(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(spacing(LONG)).await;
    case.publish([keyed("a0").with_priority(Low), keyed("a1"), keyed("a2").with_priority(High)]).await;
    case.publish_keyed(&["b0", "b1"]).await;
    case.publish_bodies(&["none0", "none1"]).await;
    let received = source.expect_any_order(&["a2", "b0", "none0", "none1"]).await;
    source.settle(&received[0], set_aside("x")).await;
    source.settle_all(&received[1..], Verdict::Ack).await;
    source.assert_empty().await;
    drop(source);
    case.on_another_connection().await.subscribe_in_turns(spacing(LONG)).await.assert_empty().await;
    case.assert_depths(case.queue.group(), [4, 0, 0, 0]).await;
}

pub async fn a_held_key_comes_back_in_order_and_spends_no_attempt(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(KeyTurns::default()).await;
    case.publish_keyed(&numbered("a", 4)).await;
    source.settle_all(&source.expect(&["a0"]).await, set_aside("x")).await;
    let leased = source.expect_any_order(&["a0", "a1", "a2"]).await;
    source.settle(&leased[1], Verdict::Ack).await;
    let began = Instant::now();
    source.settle(&leased[2], hold_key(SHORT)).await;
    source.settle(&leased[0], hold_key(SHORT)).await;
    // The hold has dropped the label, and its end wakes the receive.
    let again = source.with_quota("x", 0).receive(3).await;
    assert!(began.elapsed() >= SHORT.mul_f32(CLOCK_TOLERANCE));
    assert_eq!((bodies(&again), attempts(&again)), (vec!["a0", "a2", "a3"], vec![1; 3]));
    case.assert_held(&[]).await;
}

pub async fn a_hold_covers_all_of_its_key_and_no_other(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(KeyTurns::default()).await;
    case.publish_keyed(&numbered("a", 5)).await;
    let leased = source.expect(&numbered("a", 4)).await;
    let verdicts = [set_aside("x"), hold_key(LONG), Verdict::retry(Duration::ZERO), Verdict::Release];
    for (delivery, verdict) in leased.iter().zip(verdicts) {
        source.settle(delivery, verdict).await;
    }
    case.publish([keyed("a5").with_priority(High), keyed("b0"), Message::new("none")]).await;
    source.settle_all(&source.expect_any_order(&["b0", "none"]).await, Verdict::Ack).await;
    source.assert_empty().await;
    drop(source);
    case.on_another_connection().await.subscribe_in_turns(KeyTurns::default()).await.assert_empty().await;
}

pub async fn a_hold_is_lengthened_and_never_shortened(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(KeyTurns::default()).await;
    case.publish_keyed(&["a0", "a1", "b0", "b1"]).await;
    let leased = source.expect_any_order(&["a0", "a1", "b0", "b1"]).await;
    for (delivery, after) in leased.iter().zip([LONG, SHORT / 3, SHORT / 3, LONG]) {
        source.settle(delivery, hold_key(after)).await;
    }
    sleep(SHORT).await;
    source.assert_empty().await;
}

pub async fn a_held_key_counts_as_held_and_as_ready(case: Case) {
    if case.lacks_scheduling() {
        return;
    }
    let source = case.subscribe_in_turns(KeyTurns::default()).await;
    case.publish_keyed(&["a0", "a1", "a2", "b0", "b1", "c0", "d0"]).await;
    let leased = source.expect_any_order(&["a0", "b0", "c0", "d0"]).await;
    let verdicts = [hold_key(LONG), hold_key(LONG), Verdict::HoldKey { after: LONG, by: Limit }, set_aside("x")];
    for (delivery, verdict) in leased.iter().zip(verdicts) {
        source.settle(delivery, verdict).await;
    }
    case.assert_held(&[(None, Breaker, 5), (None, Limit, 1), (Some("x"), Breaker, 1)]).await;
    case.assert_depths(case.queue.group(), [7, 0, 0, 0]).await;
    source.drain(1).await;
    assert_waits(case.queue.wait_idle()).await;
}

pub async fn a_key_s_window_and_hold_go_with_their_group(case: Case) {
    if case.lacks_scheduling() || case.lacks_groups() {
        return;
    }
    let (first, second) = (case.in_group("first"), case.in_group("second"));
    let (source, other) = (first.subscribe_in_turns(window(1)).await, second.subscribe_in_turns(window(1)).await);
    case.publish_keyed(&["a0", "a1", "b0", "b1"]).await;
    source.settle(&source.expect_any_order(&["a0", "b0"]).await[0], hold_key(LONG)).await;
    other.expect_any_order(&["a0", "b0"]).await;
    drop(source);
    first.queue.remove_group().await.unwrap();
    first.assert_held(&[]).await;
    first.subscribe_in_turns(window(1)).await.expect_any_order(&["a0", "b0"]).await;
}
