//! Members that join and leave.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brimful::{Context, Queue, Raw};
use brimful_testbed::{Kafka, eventually};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::support::{LONG, Log, Topic, depths_become, publish, sorted};

async fn members_own(queue: &Queue, counts: &[usize]) {
    let owns = async || {
        let members = queue.assignment().await.unwrap().unwrap();
        members.iter().map(|member| member.partitions.len()).eq(counts.iter().copied())
    };
    eventually("the partitions are shared out", owns).await;
}

#[tokio::test]
async fn in_a_rolling_restart_each_message_runs_once_and_in_order() {
    const KEYS: u32 = 40;
    let queue = Topic::create(6, &[]).await.queue().await;
    let (by_key, is_over) = (Arc::new(Mutex::new(vec![Vec::new(); KEYS as usize])), AtomicBool::new(false));
    let start = async || {
        let by_key = by_key.clone();
        let handler = move |number: u32| {
            let by_key = by_key.clone();
            async move {
                sleep(Duration::from_millis(fastrand::u64(..30))).await;
                by_key.lock()[(number % KEYS) as usize].push(number);
                Ok(())
            }
        };
        queue.consumer().ordered(true).concurrency(8).fallback(handler).start().await.unwrap()
    };
    let publishing = async {
        let mut count = 0;
        while !is_over.load(Ordering::Relaxed) {
            publish(&queue, count..count + KEYS, KEYS).await;
            count += KEYS;
            // A backlog of a few rounds keeps messages read but not yet run at every handover.
            let is_near = async || by_key.lock().iter().map(Vec::len).sum::<usize>() as u32 + 5 * KEYS >= count;
            eventually("the consumers catch up", is_near).await;
        }
        count
    };
    let restarting = async {
        let mut servers = vec![start().await, start().await];
        for _ in 0..3 {
            members_own(&queue, &[3, 3]).await;
            // The new server joins while the old one leaves, so that commits meet a rebalance.
            let old = servers.remove(0);
            let (report, new) = tokio::join!(old.drain(LONG), start());
            assert_eq!(report.unconfirmed, 0);
            servers.push(new);
            eventually("the new server works", async || servers[1].counts().acknowledged > 0).await;
        }
        is_over.store(true, Ordering::Relaxed);
        servers
    };
    let (count, _servers) = tokio::join!(publishing, restarting);
    depths_become(&queue, [0, 0, 0]).await;
    let expected: Vec<Vec<u32>> = (0..KEYS).map(|key| (key..count).step_by(KEYS as usize).collect()).collect();
    assert_eq!(*by_key.lock(), expected);
}

/// Publishes 20 numbers, each with its own key.
async fn publish_to_both_partitions(queue: &Queue) {
    let mut partitions = HashSet::new();
    for number in 0..20 {
        let id = queue.publish(brimful::Message::new(number.to_string()).with_key(number.to_string())).await.unwrap();
        partitions.insert(id.split(':').nth(1).unwrap().to_owned());
    }
    assert_eq!(partitions.len(), 2);
}

#[tokio::test]
async fn a_handover_waits_for_running_handlers_though_they_outlast_the_session() {
    const SESSION: Duration = Duration::from_secs(6);
    let (queue, mut log) = (Topic::create(2, &[]).await.queue().await, Log::new());
    let (gate, sender) = (Arc::new(Semaphore::new(0)), log.sender.clone());
    let open = gate.clone();
    let slow = move |number: u32| {
        let gate = gate.clone();
        sender.send(number).unwrap();
        async move { gate.acquire().await.map(drop).map_err(Into::into) }
    };
    publish_to_both_partitions(&queue).await;
    let first = queue.consumer().lease(SESSION).concurrency(20).fallback(slow).start().await.unwrap();
    log.take(20).await;
    let _second = log.consumer(&queue).start().await.unwrap();
    sleep(SESSION * 3 / 2).await;
    open.add_permits(1);
    members_own(&queue, &[1, 1]).await;
    depths_become(&queue, [0, 0, 0]).await;
    assert_eq!((log.rest(), first.counts().acknowledged, first.counts().lost), (vec![], 20, 0));
}

#[tokio::test]
async fn a_handler_that_outlasts_the_wait_is_cancelled_and_its_message_runs_on_the_new_owner() {
    let (topic, mut log) = (Topic::create(2, &[]).await, Log::new());
    let queue = topic.queue_at(&format!("{}?rebalance_wait=1s", Kafka::shared().url())).await;
    publish_to_both_partitions(&queue).await;
    let mut cancelled = Log::new();
    let (started, stopped) = (log.sender.clone(), cancelled.sender.clone());
    let stuck = move |number: u32, cx: Context| {
        let stopped = stopped.clone();
        started.send(number).unwrap();
        async move {
            cx.cancelled().await;
            stopped.send(number).map_err(Into::into)
        }
    };
    let _first = queue.consumer().lease(LONG).concurrency(20).fallback(stuck).start().await.unwrap();
    log.take(20).await;
    let _second = log.consumer(&queue).start().await.unwrap();
    let mut moved = vec![log.next().await];
    let cancelled = sorted(cancelled.rest());
    assert!((1..20).contains(&cancelled.len()), "only the partition that moves is disturbed: {cancelled:?}");
    moved.extend(log.take(cancelled.len() - 1).await);
    assert_eq!(sorted(moved), cancelled);
}

#[tokio::test]
async fn a_partition_that_is_not_being_read_skips_nothing_when_it_leaves_and_returns() {
    let (queue, mut log) = (Topic::create(2, &[]).await.queue().await, Log::new());
    // This is more than a consumer reads ahead.
    publish(&queue, 0..20_000, 1000).await;
    let first = log.consumer(&queue).lease(LONG).start().await.unwrap();
    first.pause();
    members_own(&queue, &[2]).await;
    let second = queue.consumer().fallback(|_: Raw| std::future::pending()).start().await.unwrap();
    members_own(&queue, &[1, 1]).await;
    second.cancel().await;
    members_own(&queue, &[2]).await;
    first.resume();
    depths_become(&queue, [0, 0, 0]).await;
    assert_eq!(sorted(log.rest()), (0..20_000).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_server_that_takes_no_work_leaves_its_partitions_to_the_others_and_comes_back() {
    let (queue, mut log, mut idle_log) = (Topic::create(2, &[]).await.queue().await, Log::new(), Log::new());
    let idle = idle_log.consumer(&queue).lease(Duration::from_secs(6)).paused(true).start().await.unwrap();
    let _working = log.consumer(&queue).start().await.unwrap();
    // The first time, it has never received.
    for _ in 0..2 {
        publish_to_both_partitions(&queue).await;
        depths_become(&queue, [0, 0, 0]).await;
        assert_eq!(sorted([log.rest(), idle_log.rest()].concat()), (0..20).collect::<Vec<_>>());
        members_own(&queue, &[2]).await;
        idle.resume();
        members_own(&queue, &[1, 1]).await;
        idle.pause();
    }
}
