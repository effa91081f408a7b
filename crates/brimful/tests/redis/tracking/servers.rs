//! Clusters, ACLs, hosted limits and a full Redis.

use brimful::MessageState::{Cancelled, Delayed, Done};
use brimful::broker::tracking::Mark;
use brimful::broker::{Content, Outgoing};
use brimful::{ErrorKind, Selection};
use brimful_testbed::{Cluster, Proxy, Redis};

use super::*;
use crate::support::{Kind, stream};

async fn advance_schedule(queue: &Queue, expected: Option<&str>, ticks: usize) -> brimful::Result<bool> {
    let ticks = vec![Outgoing::new(Content { body: "tick".into(), ..Content::default() }, Duration::ZERO); ticks];
    let store = queue.backend().clone().schedule_store().unwrap();
    store.advance_schedule(queue.address(), "nightly", expected, "next", ticks).await
}

/// Runs every script that tracking has, on an empty queue.
async fn exercise(queue: Queue) {
    let queue = queue.with_keep_finished(LONG);
    let _other = Driven::join(&queue.clone().with_group("other"), Mode::Plain).await;
    let source = Driven::join(&queue, Mode::Plain).await;
    let unique = || keyed("a").with_unique_key("u");
    let ids = publish(&queue, [keyed("a"), unique(), keyed("a").with_delay(LONG), keyed("b")]).await;
    assert_eq!(queue.publish(unique()).await.unwrap(), ids[1]);
    cancel(&queue, &ids[0]).await;
    let leased = source.receive(2).await;
    assert_eq!(source.0.mark(&[(&leased[0], &Mark::Started)]).await, [Outcome::Applied]);
    cancel(&queue, &ids[3]).await;
    assert_eq!(source.0.cancelled().await.unwrap(), ids[3..]);
    source.settle(&leased, done("result")).await;
    remove_expired(&queue).await;
    assert_eq!(states_of_key(&queue, "a").await, [Cancelled, Delayed, Done]);
    assert_eq!(look(&queue, &ids[3]).await.state, Cancelled);
    queue.run_now(&ids[2]).await.unwrap();
    source.settle(&source.receive(1).await, dead()).await;
    queue.redrive_with_body(&ids[2], "corrected").await.unwrap();
    assert_eq!(advance_schedule(&queue, None, 1).await, Ok(true));
    assert_eq!(queue.purge(&MessageFilter::default()).await, Ok(2));
    assert_eq!(queue.redrive(Selection::All).await, Ok(0));
}

#[tokio::test]
async fn the_manual_s_acl_is_enough_on_a_cluster() {
    let rule = include_str!("../../../../../docs/redis.md").lines().find(|line| line.starts_with("ACL SETUSER"));
    let (rule, cluster) = (rule.unwrap().replace("events", "q"), Cluster::start());
    cluster.nodes.iter().for_each(|node| drop(node.run(&format!("{rule} +cluster|keyslot +cluster|slots"))));
    exercise(Kind::Stream.queue(&cluster.url().replace("://", "://worker:secret@")).await).await;
    exercise(brimful::connect(&cluster.url()).await.unwrap().queue("{shop}:orders")).await;
}

#[tokio::test]
async fn a_server_without_time_has_tracking() {
    let server = Redis::start_with(&["--rename-command", "TIME", ""]);
    exercise(stream(&server).await).await;
}

#[tokio::test]
async fn no_command_has_more_than_3999_arguments() {
    let server = Redis::start();
    let proxy = Proxy::start(&server);
    proxy.limit_arguments(3999);
    let queue = Kind::Stream.queue(&proxy.url()).await.with_keep_finished(LONG);
    let source = Driven::join(&queue, Mode::Plain).await;
    publish(&queue, (0..4000).map(|number| keyed(number).with_unique_key(number.to_string()))).await;
    let leased = source.receive(4000).await;
    let marks: Vec<_> = leased[..2000].iter().map(|delivery| (delivery, &Mark::Started)).collect();
    assert!(source.0.mark(&marks).await == vec![Outcome::Applied; 2000]);
    source.settle(&leased[..2000], done("")).await;
    source.settle(&leased[2000..], failed(Duration::ZERO)).await;
    source.settle(&source.receive(2000).await, done("")).await;
    assert_eq!(list(&queue, MessageFilter::default().state(Done), 1000).await.len(), 4000);
    assert_eq!(advance_schedule(&queue, None, 3000).await, Ok(true));
    assert_eq!(proxy.hits(), 0);
}

#[tokio::test]
async fn a_full_server_refuses_publishers_and_lets_messages_be_finished_and_removed() {
    let server = Redis::start();
    let queue = stream(&server).await.with_keep_finished(LONG);
    let source = Driven::join(&queue, Mode::Plain).await;
    let ids = publish(&queue, ["a", "b", "c"].map(keyed)).await;
    server.run("CONFIG SET maxmemory 1");
    for message in [keyed("d"), keyed("d").with_unique_key("u"), keyed("d").with_delay(LONG)] {
        assert_eq!(queue.publish(message).await.unwrap_err().kind(), ErrorKind::Full);
    }
    assert_eq!(advance_schedule(&queue, None, 1).await.unwrap_err().kind(), ErrorKind::Full);
    cancel(&queue, &ids[0]).await;
    source.settle(&source.receive(1).await, done("result")).await;
    assert_eq!(look(&queue, &ids[1]).await.result, Some("result".into()));
    assert_eq!(queue.purge(&MessageFilter::default()).await, Ok(1));
    remove_expired(&queue).await;
    server.run("CONFIG SET maxmemory 0");
    assert_eq!(advance_schedule(&queue, None, 1).await, Ok(true));
}

/// This is how a Redis serves as the store of another broker's queue.
#[tokio::test]
async fn a_schedule_without_messages_leaves_the_queue_s_own_key_alone() {
    let server = Redis::start();
    server.run("SET q unrelated");
    let queue = stream(&server).await;
    assert_eq!(advance_schedule(&queue, None, 1).await.unwrap_err().kind(), ErrorKind::Settings);
    assert_eq!(advance_schedule(&queue, None, 0).await, Ok(true));
    assert_eq!(advance_schedule(&queue, None, 0).await, Ok(false));
}
