//! A stream that other producers and other groups use too.

use brimful::MessageState::{Dead, Delayed, Done, Ready, Running};
use brimful::{Priority, WaitsFor};
use brimful_testbed::Redis;

use super::*;
use crate::support::{eventually, stream};

fn add_foreign(server: &Redis, key: &str) -> String {
    server.call(&["XADD", "q", "*", "key", key, "body", "foreign"]).text()
}

async fn until_trimmed(server: &Redis, source: &Driven) {
    eventually("an empty stream", async || source.poll(1).await.is_empty() && server.run("XLEN q").integer() == 0)
        .await;
}

#[tokio::test]
async fn another_program_s_group_gets_what_we_cancel_and_purge() {
    let server = Redis::start();
    server.run("XGROUP CREATE q theirs 0 MKSTREAM");
    let queue = stream(&server).await;
    let source = Driven::trimming(&queue, Mode::Plain).await;
    let entry = server.run("XADD q * order 7").text();
    let ours = publish(&queue, ["a", "b"].map(keyed)).await;
    let id = format!("{}{entry}", &ours[0][..7]);
    assert_eq!(queue.cancel(&id).await.unwrap().body, r#"{"order":"7"}"#);
    assert_eq!(queue.purge(&MessageFilter::default()).await, Ok(2));
    assert!(source.poll(10).await.is_empty());
    assert_eq!(server.run("XREADGROUP GROUP theirs them STREAMS q >").items()[0].items()[1].items().len(), 3);
}

#[tokio::test]
async fn a_message_that_another_program_has_read_absorbs_nothing() {
    let server = Redis::start();
    server.run("XGROUP CREATE q theirs 0 MKSTREAM");
    let queue = stream(&server).await;
    let is_absorbed = async || queue.publish_detailed(keyed("a").with_unique_key("u")).await.unwrap().is_duplicate;
    assert_eq!([is_absorbed().await, is_absorbed().await], [false, true]);
    server.run("XREADGROUP GROUP theirs them STREAMS q >");
    assert!(!is_absorbed().await);
}

#[tokio::test]
async fn a_key_s_messages_are_found_once_whether_or_not_they_were_indexed() {
    let server = Redis::start();
    let queue = stream(&server).await.with_keep_finished(LONG);
    let source = Driven::trimming(&queue, Mode::Plain).await;
    let mut expected = Vec::new();
    // The first round comes before there is an index, the second is indexed, and the third is trimmed before it is.
    for is_ours in [false, true, false] {
        for _ in 0..3 {
            if is_ours { drop(publish(&queue, [keyed("k")]).await) } else { drop(add_foreign(&server, "k")) }
        }
        for (delivery, verdict) in source.receive(3).await.into_iter().zip([done(""), dead(), failed(LONG)]) {
            source.settle(&[delivery], verdict).await;
        }
        until_trimmed(&server, &source).await;
        remove_expired(&queue).await;
        expected.extend([Dead, Delayed, Done]);
        expected.sort_by_key(|state| state.as_str());
        assert_eq!(states_of_key(&queue, "k").await, expected);
    }
    // More than one publish catches up with.
    server.call(&["EVAL", "for i = 1, 600 do redis.call('XADD', KEYS[1], '*', 'key', i, 'body', '') end", "1", "q"]);
    add_foreign(&server, "k");
    for _ in 0..4 {
        publish(&queue, [keyed("k")]).await;
        expected.push(Ready);
        assert_eq!(states_of_key(&queue, "k").await, [&expected[..], &[Ready]].concat());
    }
    publish(&queue, [keyed("k").with_delay(LONG)]).await;
    publish(&stream(&server).await, [keyed("k").with_delay(LONG)]).await;
    assert_eq!(list(&queue, MessageFilter::default().key("k").state(Delayed), 1).await.len(), 5);
}

#[tokio::test]
async fn a_retry_of_a_foreign_entry_is_found_by_key_where_records_are_indexed() {
    let server = Redis::start();
    let queue = stream(&server).await.with_keep_finished(LONG);
    let source = Driven::trimming(&queue, Mode::Plain).await;
    publish(&queue, [keyed("ours")]).await;
    server.call(&[&b"XADD"[..], b"q", b"*", b"key", b"\xff", b"body", b""]);
    source.settle(&source.receive(2).await, failed(LONG)).await;
    until_trimmed(&server, &source).await;
    remove_expired(&queue).await;
    assert_eq!(states_of_key(&queue, "base64:/w==").await, [Delayed]);
}

#[tokio::test]
async fn a_done_message_is_shown_whole_after_its_entry_is_trimmed() {
    for mode in MODES {
        let server = Redis::start();
        let queue = stream(&server).await.with_keep_finished(LONG);
        let source = Driven::trimming(&queue, mode).await;
        let message = |key| keyed(key).with_type("Export").with_header("h", "v");
        let ids = publish(&queue, [message("a"), message("b").with_delay(Duration::from_millis(1))]).await;
        source.settle(&source.receive(2).await, done("result")).await;
        until_trimmed(&server, &source).await;
        remove_expired(&queue).await;
        for (id, key) in ids.iter().zip(["a", "b"]) {
            let kept = look(&queue, id).await;
            assert_eq!((kept.state, &kept.body[..], kept.headers.len()), (Done, key.as_bytes(), 1), "{mode:?}");
            assert_eq!((kept.message_type.as_deref(), &kept.result), (Some("Export"), &Some("result".into())));
            assert_eq!(list(&queue, MessageFilter::default().key(key), 10).await, [kept]);
        }
    }
}

#[tokio::test]
async fn a_verdict_that_is_sent_again_keeps_its_message_once() {
    let server = Redis::start();
    let queue = stream(&server).await.with_keep_finished(LONG);
    let source = Driven::join(&queue, Mode::Plain).await;
    server.run("XADD q 5-1 body a");
    server.run("XADD q 5-2 body b");
    let leased = source.receive(2).await;
    source.settle(&leased[..1], done("first")).await;
    source.settle(&leased, done("second")).await;
    source.settle(&leased, done("third")).await;
    let results: Vec<_> = list(&queue, MessageFilter::default(), 10).await.into_iter().map(|it| it.result).collect();
    assert_eq!(results, [Some("first".into()), Some("second".into())]);
}

#[tokio::test]
async fn a_delayed_message_stays_cancelled_for_one_group_when_another_runs_it_now() {
    for mode in MODES {
        let server = Redis::start();
        let queue = stream(&server).await;
        let other_queue = queue.clone().with_group("other");
        let (source, other) = (Driven::join(&queue, mode).await, Driven::join(&other_queue, mode).await);
        let ids = publish(&queue, Priority::ALL.map(|it| keyed(it).with_priority(it).with_delay(LONG))).await;
        for id in &ids {
            cancel(&queue, id).await;
            other_queue.run_now(id).await.unwrap();
        }
        other.receive(3).await;
        remove_expired(&queue).await;
        assert_eq!((queue.message(&ids[0]).await, look(&other_queue, &ids[0]).await.state), (Ok(None), Running));
        publish(&queue, [keyed("last").with_priority(Priority::Low)]).await;
        assert_eq!(source.receive(1).await[0].content.body, "last", "{mode:?}");
        let stats = queue.stats().await.unwrap();
        assert_eq!([stats.ready, stats.delayed, stats.in_flight], [Some(0), Some(0), Some(1)], "{mode:?}");
    }
}

#[tokio::test]
async fn a_redriven_or_once_delayed_message_is_found_in_an_ordered_group() {
    let server = Redis::start();
    let queue = stream(&server).await;
    let source = Driven::join(&queue, Mode::Ordered).await;
    let id = queue.publish(keyed("a").with_delay(Duration::from_millis(1))).await.unwrap();
    source.settle(&source.receive(1).await, failed(Duration::ZERO)).await;
    let leased = source.receive(1).await;
    assert_eq!(look(&queue, &id).await.state, Running);
    source.settle(&leased, dead()).await;
    let behind = queue.publish(keyed("a")).await.ok();
    source.receive(1).await;
    queue.redrive(brimful::Selection::All).await.unwrap();
    source.sort().await;
    assert_eq!(look(&queue, &id).await.waits_for, Some(WaitsFor::Key { behind }));
    cancel(&queue, &id).await;
    assert_eq!(queue.stats().await.unwrap().blocked, Some(0));
}

#[tokio::test]
async fn a_cancellation_outlasts_another_program_s_trim() {
    let server = Redis::start();
    let queue = stream(&server).await;
    let source = Driven::join(&queue, Mode::Plain).await;
    let ids = publish(&queue, [keyed("a")]).await;
    let leased = source.receive(1).await;
    cancel(&queue, &ids[0]).await;
    server.run("XTRIM q MAXLEN 0");
    assert_eq!(source.0.cancelled().await.unwrap(), ids);
    source.settle(&leased, failed(Duration::ZERO)).await;
    assert_eq!(queue.message(&ids[0]).await, Ok(None));
}

#[tokio::test]
async fn a_high_message_stays_cancelled_when_a_plain_read_reaches_its_entry() {
    let server = Redis::start();
    let queue = stream(&server).await;
    let source = Driven::join(&queue, Mode::Plain).await;
    let ids = publish(&queue, [keyed("a"), keyed("high").with_priority(Priority::High), keyed("b")]).await;
    let high = source.receive(1).await;
    cancel(&queue, &ids[1]).await;
    source.receive(2).await;
    assert_eq!((high[0].id.as_str(), source.0.cancelled().await.unwrap()), (&*ids[1], vec![ids[1].clone()]));
    source.settle(&high, failed(Duration::ZERO)).await;
    assert_eq!(queue.message(&ids[1]).await, Ok(None));
}
