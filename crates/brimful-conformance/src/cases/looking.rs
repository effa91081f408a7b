//! Looking messages up, and listing them.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use brimful::MessageState::{Blocked, Dead, Delayed, Done, Held, Ready, Running};
use brimful::broker::tracking::Mark;
use brimful::broker::{KeyTurns, Outcome, Verdict};
use brimful::{ErrorKind, HeldBy, Message, MessageFilter, Priority, WaitsFor};

use crate::case::{BACKLOG, Case, LONG, SHORT, keyed, numbered, window};
use crate::source::{attempts, dead, hold_key, set_aside};
use crate::tracked::{bodies_of, done, failed, in_state, with_key};

/// A broker's clock is on the same machine, so only a slow case makes two times differ by this much.
const NEAR: Duration = Duration::from_secs(120);

#[track_caller]
fn assert_near(time: Option<SystemTime>, expected: SystemTime) {
    let gap = time.unwrap().duration_since(expected).unwrap_or_else(|early| early.duration());
    assert!(gap < NEAR, "{time:?} is not near {expected:?}");
}

pub async fn tracking_is_declared_or_refused(case: Case) {
    let found = case.queue.message("no such id").await;
    if case.capabilities().tracking {
        assert_eq!(found, Ok(None));
        assert_eq!(case.list(&MessageFilter::default(), 10).await, []);
        return assert!(!case.broker.queues().await.unwrap().contains(&case.queue.name().to_owned()));
    }
    assert_eq!(found.unwrap_err().kind(), ErrorKind::Unsupported);
    let unique = case.queue.publish(Message::new("").with_unique_key("u")).await;
    assert_eq!(unique.unwrap_err().kind(), ErrorKind::InvalidMessage);
    assert_eq!(case.keeping(LONG).queue.stats().await.unwrap_err().kind(), ErrorKind::Settings);
}

pub async fn a_message_is_shown_whole_before_any_group_exists(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let message = Message::new(vec![0xff, 0]).with_type("주문").with_key("k\0'").with_header("h", "v");
    let ids = case.publish([message.clone().with_priority(Priority::Low), message.with_delay(LONG)]).await;
    let other = case.on_another_connection().await;
    let (first, second) = (other.look(&ids[0]).await, other.look(&ids[1]).await);
    assert_eq!((&first.id, &first.body[..], first.priority), (&ids[0], &[0xff, 0][..], Priority::Low));
    assert_eq!((first.message_type.as_deref(), first.key.as_deref()), (Some("주문"), Some("k\0'")));
    assert_eq!((first.state, first.attempts, first.due_at, first.last_error), (Ready, 0, None, None));
    assert_eq!((second.state, &second.headers[..]), (Delayed, &[("h".to_owned(), "v".to_owned())][..]));
    assert_near(first.published_at, SystemTime::now());
    assert_near(second.due_at, SystemTime::now() + LONG);
    assert_eq!(other.list(&with_key("k\0'"), 10).await.len(), 2);
    assert_eq!(case.with_another_queue().states(&ids).await, [None, None]);
    for id in ["", "1", "1-1", &format!("{}0000", ids[0]), &format!("{}\0", ids[0]), &"9".repeat(400)] {
        assert_eq!(case.queue.message(id).await, Ok(None), "{id:?}");
    }
    assert_eq!(case.queue.groups().await.unwrap(), [""; 0]);
}

pub async fn each_state_is_shown_by_id_by_state_and_by_key(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let case = case.keeping(LONG);
    let source = case.subscribe_with(|member| member.ordered = true).await;
    let mut ids = case.publish(["running", "failed", "held", "xdead", "ydone", "r2", "f2"].map(keyed)).await;
    let leased = source.expect_any_order(&["running", "failed", "held", "xdead", "ydone"]).await;
    let verdicts = [failed("재고 없음", LONG), set_aside("Export"), dead(), done("")];
    for (delivery, verdict) in leased[1..].iter().zip(verdicts) {
        source.settle(delivery, verdict).await;
    }
    ids.extend(case.publish([keyed("new"), keyed("later").with_delay(LONG)]).await);
    source.sort().await;

    let case = case.on_another_connection().await.keeping(LONG);
    let states = [Running, Delayed, Held, Dead, Done, Blocked, Blocked, Ready, Delayed];
    assert_eq!(case.states(&ids).await, states.map(Some));
    let retried = case.look(&ids[1]).await;
    assert_eq!((retried.attempts, retried.last_error.as_deref()), (1, Some("재고 없음")));
    assert_near(retried.due_at, SystemTime::now() + LONG);
    assert_near(retried.published_at, SystemTime::now());
    let held = case.look(&ids[2]).await;
    let hold = WaitsFor::Hold { route: Some("Export".to_owned()), by: HeldBy::Breaker };
    assert_eq!((held.attempts, held.waits_for), (0, Some(hold)));
    assert_eq!(case.look(&ids[0]).await.attempts, 1);
    assert_eq!(case.look(&ids[3]).await.last_error.as_deref(), Some("given up"));
    assert_eq!(case.look(&ids[6]).await.waits_for, Some(WaitsFor::Key { behind: Some(ids[1].clone()) }));

    let mut all = Vec::new();
    for id in &ids {
        all.push(case.look(id).await);
    }
    for state in states {
        let mut expected = bodies_of(&all.iter().filter(|it| it.state == state).cloned().collect::<Vec<_>>());
        expected.sort();
        assert_eq!(case.listed(in_state(state)).await, expected, "{state}");
    }
    for message in &all {
        let listed = case.list(&with_key(message.key.as_ref().unwrap()).state(message.state), 10).await;
        let story =
            |it: &brimful::MessageInfo| (it.id.clone(), it.attempts, it.last_error.clone(), it.waits_for.clone());
        assert_eq!(listed.iter().map(story).collect::<Vec<_>>(), [story(message)]);
    }
    assert_eq!(case.listed(with_key("f")).await, ["f2", "failed"]);
    assert_eq!(case.listed(MessageFilter::default()).await.len(), ids.len());
}

pub async fn a_key_s_hold_and_window_are_shown(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe_in_turns(window(1)).await;
    let ids = case.publish(["a0", "b0", "a1", "b1"].map(keyed)).await;
    let leased = source.expect_any_order(&["a0", "b0"]).await;
    source.settle(&leased[0], hold_key(LONG)).await;
    source.assert_empty().await;
    assert_eq!(case.states(&ids).await, [Held, Running, Held, Held].map(Some));
    for (index, by) in [(0, HeldBy::Breaker), (2, HeldBy::Breaker), (3, HeldBy::Limit)] {
        assert_eq!(case.look(&ids[index]).await.waits_for, Some(WaitsFor::Hold { route: None, by }));
    }
    assert_eq!(case.listed(in_state(Held)).await, ["a0", "a1", "b1"]);
}

pub async fn a_message_is_found_wherever_it_has_moved(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let _other = case.subscribe_to_group("other").await;
    let source = case.subscribe(LONG).await;
    let messages = [Message::new("a").with_delay(SHORT), keyed("b").with_priority(Priority::High)];
    for message in messages {
        let id = case.queue.publish(message).await.unwrap();
        let steps = [
            (Verdict::Release, Ready, 0),
            (failed("first", Duration::ZERO), Ready, 1),
            (set_aside("x"), Held, 1),
            (Verdict::Defer { after: Duration::ZERO, reason: Some("second".into()) }, Ready, 1),
        ];
        for (verdict, state, attempts) in steps {
            let delivery = source.receive_one().await;
            assert_eq!(case.look(&id).await.state, Running);
            source.settle(&delivery, verdict).await;
            // A wait of no time may be rounded up.
            let found = loop {
                match case.look(&id).await {
                    found if found.state != Delayed => break found,
                    _ => tokio::task::yield_now().await,
                }
            };
            assert_eq!((found.state, found.attempts), (state, attempts));
            assert_eq!(case.in_group("other").look(&id).await.last_error, None);
        }
        let delivery = source.receive_one().await;
        assert_eq!(case.look(&id).await.last_error.as_deref(), Some("second"));
        source.settle(&delivery, dead()).await;
        case.queue.redrive(brimful::Selection::All).await.unwrap();
        let redriven = case.look(&id).await;
        assert_eq!((redriven.state, redriven.attempts, redriven.last_error), (Ready, 0, None));
        source.settle(&source.receive_one().await, Verdict::Ack).await;
        assert_eq!(case.queue.message(&id).await, Ok(None));
        assert_eq!(case.in_group("other").look(&id).await.state, Ready);
    }
    assert_eq!(case.listed(MessageFilter::default()).await, [""; 0]);
}

pub async fn pages_cover_a_backlog_once_and_take_nothing(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe(LONG).await;
    let mut bodies = numbered("a", BACKLOG);
    case.publish_keyed(&bodies).await;
    bodies.push(r#"{"type":"Rare"}"#.to_owned());
    let rare = case.queue.publish(Message::new(bodies[BACKLOG].clone()).with_key("rare")).await.unwrap();
    assert_eq!(bodies_of(&case.list(&MessageFilter::default(), 333).await), bodies);
    assert_eq!(bodies_of(&case.list(&with_key("a"), 777).await), bodies[..BACKLOG]);
    for filter in [with_key("rare"), MessageFilter::default().message_type("Rare")] {
        assert_eq!(case.list(&filter, 1).await.into_iter().map(|it| it.id).collect::<Vec<_>>(), [rare.as_str()]);
    }
    let refused = case.queue.messages(&MessageFilter::default(), 1, Some("nonsense")).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Settings);

    let page = case.queue.messages(&in_state(Ready), 3, None).await.unwrap();
    let first = source.expect(&bodies[..3]).await;
    assert_eq!(attempts(&first), [1; 3]);
    source.settle_all(&first, Verdict::Ack).await;
    let page = case.queue.messages(&in_state(Ready), 2, page.next.as_deref()).await.unwrap();
    assert_eq!(bodies_of(&page.messages), bodies[3..5]);
}

pub async fn a_damaged_cursor_or_id_is_never_the_broker_s_fault(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let damaged = |text: &str| {
        let junk = ["", "0", "9", "-", ".", "A", "\0", "한", "9223372036854775807", "99999999999999999999"];
        let parts: Vec<_> = text.char_indices().map(|(at, c)| (&text[..at], &text[at + c.len_utf8()..])).collect();
        let replaced = parts.iter().flat_map(|(before, after)| junk.map(|junk| format!("{before}{junk}{after}")));
        replaced.chain(parts.iter().map(|(before, _)| (*before).to_owned())).collect::<Vec<_>>()
    };
    let ids = case.publish(["a", "b", "c"].map(|body| case.keyed(body, "k"))).await;
    for filter in [MessageFilter::default(), with_key("k")] {
        let cursor = case.queue.messages(&filter, 1, None).await.unwrap().next.unwrap();
        for cursor in damaged(&cursor) {
            if let Err(error) = case.queue.messages(&filter, 1, Some(&cursor)).await {
                assert_eq!(error.kind(), ErrorKind::Settings, "{cursor:?}: {error}");
            }
        }
    }
    for id in damaged(&ids[0]) {
        let found = case.queue.message(&id).await.unwrap_or_else(|error| panic!("{id:?}: {error}"));
        assert!(found.is_none_or(|message| ids.contains(&message.id)), "{id:?}");
    }
}

pub async fn a_sorted_backlog_is_listed_and_found(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe_in_turns(KeyTurns::default()).await;
    let ids = case.publish((0..BACKLOG).map(|number| Message::new("").with_key((number % 700).to_string()))).await;
    source.sort().await;
    let listed: Vec<_> = case.list(&in_state(Ready), 400).await.into_iter().map(|message| message.id).collect();
    assert_eq!((listed.len(), BTreeSet::from_iter(&listed)), (BACKLOG, ids.iter().collect()));
    assert_eq!(case.look(&ids[BACKLOG - 1]).await.state, Ready);
    assert_eq!(case.list(&with_key("1"), 3).await.len(), BACKLOG.div_ceil(700));
}

pub async fn a_listing_ends_though_a_publisher_outruns_it(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let _source = case.subscribe(LONG).await;
    case.publish_keyed(&numbered("a", 10)).await;
    for filter in [MessageFilter::default(), with_key("a")] {
        let (waiting, mut after) = (case.queue.stats().await.unwrap().ready.unwrap(), None);
        for pages in 0.. {
            assert!(pages <= waiting, "the listing does not end");
            after = case.queue.messages(&filter, 2, after.as_deref()).await.unwrap().next;
            case.publish_keyed(&["a"; 3]).await;
            if after.is_none() {
                break;
            }
        }
    }
}

pub async fn a_prefetched_message_is_ready_until_it_starts(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe(LONG).await;
    let ids = case.publish_bodies(&["a", "b"]).await;
    let leased = source.expect(&["a", "b"]).await;
    source.mark(&leased[1], Mark::Prefetched).await;
    let waiting = case.look(&ids[1]).await;
    assert_eq!((waiting.state, waiting.attempts, waiting.waits_for), (Ready, 0, Some(WaitsFor::Slot)));
    assert_eq!([case.listed(in_state(Running)).await, case.listed(in_state(Ready)).await], [["a"], ["b"]]);
    source.mark(&leased[1], Mark::Started).await;
    assert_eq!(case.states(&ids).await, [Some(Running); 2]);

    source.mark(&leased[1], Mark::Prefetched).await;
    source.settle(&leased[1], Verdict::Release).await;
    assert_eq!(case.look(&ids[1]).await.waits_for, None);
    assert_eq!(source.try_mark(&leased[1], Mark::Prefetched).await, Outcome::Lost);
    source.receive_one().await;
    assert_eq!(case.states(&ids).await, [Some(Running); 2]);
}

pub async fn an_expired_lease_is_shown_as_ready(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let ids = case.publish_bodies(&["a"]).await;
    let source = case.subscribe(SHORT).await;
    source.receive_one().await;
    while case.look(&ids[0]).await.state == Running {
        tokio::time::sleep(SHORT).await;
    }
    let expired = case.look(&ids[0]).await;
    assert_eq!((expired.state, expired.attempts), (Ready, 1));
    assert_eq!(case.listed(in_state(Ready)).await, ["a"]);
}
