//! The work of a call, counted in commands, of which those in scripts are most.

use brimful::HeldBy;
use brimful_testbed::Redis;

use super::*;
use crate::support::stream;

/// Every command that Redis ran meanwhile.
async fn commands(server: &Redis, work: impl Future) -> u64 {
    server.run("CONFIG RESETSTAT");
    work.await;
    server.calls().iter().filter(|(name, _)| *name != "info" && !name.starts_with("config")).map(|it| it.1).sum()
}

/// The commands that looking one message up by its id and by its key takes, in each state, among `size` others in each.
async fn lookups(mode: Mode, size: usize) -> Vec<u64> {
    let server = Redis::start();
    let queue = stream(&server).await.with_keep_finished(LONG);
    let (source, mut wanted) = (Driven::join(&queue, mode).await, Vec::new());
    let mut add = async |name: &str, delay| {
        let ids = publish(&queue, (0..size).map(|n| keyed(format!("{name}{n}")).with_delay(delay))).await;
        wanted.push((ids[size / 2].clone(), format!("{name}{}", size / 2)));
    };
    let set_aside = Verdict::SetAside { label: "Export".into(), by: HeldBy::Breaker };
    for (name, verdict) in [("done", done("")), ("dead", dead()), ("retried", failed(LONG)), ("held", set_aside)] {
        add(name, Duration::ZERO).await;
        source.settle(&source.receive(size).await, verdict).await;
    }
    add("sorted", Duration::ZERO).await;
    source.sort().await;
    add("unread", Duration::ZERO).await;
    add("delayed", LONG).await;

    let mut counts = Vec::new();
    for (id, key) in wanted {
        let found = look(&queue, &id).await;
        let by_key = async || {
            assert_eq!(list(&queue, MessageFilter::default().key(&key), 10).await, std::slice::from_ref(&found))
        };
        by_key().await;
        counts.extend([commands(&server, look(&queue, &id)).await, commands(&server, by_key()).await]);
        // A search is one command for many members.
        assert!(!server.calls().contains_key("zscan"), "{mode:?} {key}");
    }
    counts
}

#[tokio::test]
async fn a_lookup_takes_as_many_commands_among_many_as_among_few() {
    for mode in MODES {
        let (few, many) = (lookups(mode, 4).await, lookups(mode, 1500).await);
        assert!(few.iter().zip(&many).all(|(few, many)| *many <= few + 1 && *many < 60), "{mode:?} {few:?} {many:?}");
    }
}

fn add_backlog(server: &Redis, count: usize) {
    let add = "for i = 1, ARGV[1] do redis.call('XADD', KEYS[1], '*', 'key', i, 'body', '') end";
    server.call(&["EVAL", add, "1", "q", &count.to_string()]);
}

#[tokio::test]
async fn a_scan_for_a_key_without_an_index_goes_in_pieces() {
    let server = Redis::start();
    let queue = stream(&server).await;
    add_backlog(&server, 20_000);
    let scope = brimful::broker::tracking::Scope { state: None, key: Some("20000") };
    let piece = tracker(&queue).scan(queue.address(), scope, 1000, None).await.unwrap();
    assert!(piece.messages.is_empty() && piece.next.is_some());
    assert_eq!(states_of_key(&queue, "20000").await, [MessageState::Ready]);
}

#[tokio::test]
async fn a_purge_of_unread_entries_stores_nothing_for_them() {
    for (mode, knows_lag) in MODES.into_iter().flat_map(|mode| [(mode, true), (mode, false)]) {
        let server = Redis::start();
        let queue = stream(&server).await;
        let source = Driven::join(&queue, mode).await;
        publish(&queue, [keyed("first")]).await;
        source.settle(&source.receive(1).await, Verdict::Ack).await;
        add_backlog(&server, 10_000);
        let ids = publish(&queue, ["deleted", "cancelled"].map(keyed)).await;
        cancel(&queue, &ids[1]).await;
        if !knows_lag {
            server.call(&["XDEL", "q", &ids[0][7..]]);
        }
        let keys = server.run("DBSIZE").integer();
        assert_eq!(queue.purge(&MessageFilter::default()).await, Ok(10_000 + u64::from(knows_lag)), "{mode:?}");
        assert_eq!((server.run("DBSIZE").integer(), server.run("ZCARD {q}:brimful:skipped:g").integer()), (keys, 1));
        publish(&queue, [keyed("next")]).await;
        assert_eq!(queue.stats().await.unwrap().ready, Some(1));
        assert_eq!(source.receive(1).await[0].content.body, "next");
    }
}

#[tokio::test]
async fn keeping_a_batch_takes_far_fewer_commands_than_it_has_messages() {
    let server = Redis::start();
    let queue = stream(&server).await.with_keep_finished(LONG);
    let source = Driven::join(&queue, Mode::Plain).await;
    let add = "for i = 1, 2000 do redis.call('XADD', KEYS[1], '7-' .. i, 'key', i, 'body', '') end";
    server.call(&["EVAL", add, "1", "q"]);
    let leased = source.receive(2000).await;
    assert!(commands(&server, source.settle(&leased[..1000], done(""))).await < 30);
    assert_eq!(commands(&server, source.settle(&leased[1000..], Verdict::Ack)).await, 1);
    assert_eq!(commands(&server, source.0.cancelled()).await, 1);
    assert_eq!(list(&queue, MessageFilter::default(), 333).await.len(), 1000);
}
