//! Sentinel and Cluster.

use brimful_testbed::{Cluster, Redis, Sentinel};
use futures_util::future::join_all;

use crate::support::{
    Kind, Recorder, SHORT, abandon, assert_says, exercise, idle, publish, publish_with_retries, quick_consumer,
};

on_both_kinds!(
    a_sentinel_leads_to_the_promoted_replica,
    a_planned_failover_is_followed,
    queues_work_on_every_node_of_a_cluster,
);

async fn a_sentinel_leads_to_the_promoted_replica(kind: Kind) {
    let mut set = Sentinel::start_with_passwords(Some("data"), Some("watch"));
    let url = format!("{}&sentinel_password=watch", set.url().replace("://", "://:data@"));
    let queue = kind.queue(&url).await;
    publish(&queue, 0..3).await;
    abandon(&queue, 3).await;
    let recorder = Recorder::start(quick_consumer(&queue).lease(SHORT * 4)).await;
    set.wait_for_replica();
    set.primary.kill();
    publish_with_retries(&queue, "bad").await;
    let mut bodies = recorder.all().await;
    bodies.dedup();
    assert_eq!(bodies, ["0", "1", "2", "bad"]);
    assert_eq!((queue.stats().await.unwrap().dead, set.replica.info("role")), (Some(1), "master".into()));
}

/// The old primary stays up, so no broken connection tells the consumer to move.
async fn a_planned_failover_is_followed(kind: Kind) {
    let set = Sentinel::start();
    let queue = kind.queue(&set.url()).await;
    let recorder = Recorder::on(&queue).await;
    set.wait_for_replica();
    set.sentinel.call(&["SENTINEL", "FAILOVER", Sentinel::NAME]);
    // The promotion cuts the replica's clients off, so the sentinel is asked instead.
    let promoted = format!(":{},", set.replica.port());
    crate::support::eventually("the promotion", async || set.sentinel.info("master0").contains(&promoted)).await;
    kind.add(&set.replica, "promoted");
    recorder.sees("promoted").await;
    publish_with_retries(&queue, "after").await;
    assert_eq!(recorder.all().await, ["after", "promoted"]);
}

#[tokio::test]
async fn a_sentinel_that_is_down_is_skipped_and_mistakes_are_named() {
    let (set, mut down) = (Sentinel::start_with_passwords(None, Some("watch")), Redis::start());
    down.kill();
    let hosts = format!("{},127.0.0.1:{}", down.url(), set.sentinel.port());
    exercise(&Kind::Stream.queue(&format!("{hosts}/2?sentinel=main&sentinel_password=watch")).await).await;
    assert!(!set.primary.info("db2").is_empty());
    for (query, word) in
        [("sentinel=other&sentinel_password=watch", "other"), ("sentinel=main&sentinel_password=hunter2", "password")]
    {
        let error = brimful::connect(&format!("{}?{query}", set.sentinel.url())).await.unwrap_err();
        assert_says(&error, &[word]);
        assert!(!error.to_string().contains("hunter2"), "{error:?}");
    }
}

async fn queues_work_on_every_node_of_a_cluster(kind: Kind) {
    let cluster = Cluster::start();
    assert_says(&brimful::connect(&kind.url(&cluster.nodes[0].url())).await.unwrap_err(), &["cluster=true"]);
    let broker = brimful::connect(&kind.url(&cluster.url())).await.unwrap();
    let names = ["b", "c", "a", "{shop}:orders", "{shop}:refunds", "open{"];
    assert_eq!([0, 1, 2].map(|index| cluster.home_of(names[index])), [0, 1, 2]);
    let queues = names.map(|name| broker.queue(name));
    join_all(queues.iter().map(exercise)).await;

    // A queue's slot moves to another node while it is being consumed.
    let recorder = Recorder::on(&queues[0]).await;
    publish_with_retries(&queues[0], "before").await;
    idle(&recorder.subscription).await;
    cluster.move_slot("b", 1);
    publish_with_retries(&queues[0], "bad").await;
    assert_eq!(recorder.all().await, ["bad", "bad", "before"]);
}
