//! Many handlers on one partition, and what a commit keeps of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use brimful::broker::{Membership, Outcome, ReceiveRequest, Verdict};
use brimful::{Context, Failure, Message, Raw};
use brimful_testbed::in_time;
use rdkafka::Offset;
use tokio::sync::{Barrier, Semaphore};

use crate::support::{LONG, Log, Topic, depths_become, publish, sorted, stats_become};

#[tokio::test]
async fn one_partition_feeds_every_slot() {
    let queue = Topic::create(1, &[]).await.queue().await;
    publish(&queue, 0..400, 200).await;
    let all_running = Arc::new(Barrier::new(200));
    let handler = move |_: Raw| {
        let all_running = all_running.clone();
        async move {
            all_running.wait().await;
            Ok(())
        }
    };
    let _running = queue.consumer().concurrency(200).ordered(true).fallback(handler).start().await.unwrap();
    depths_become(&queue, [0, 0, 0]).await;
}

#[tokio::test]
async fn a_commit_stays_at_a_stuck_message_and_a_restart_repeats_only_that() {
    let (topic, mut log) = (Topic::create(1, &[]).await, Log::new());
    let queue = topic.queue().await;
    publish(&queue, 0..3000, 3000).await;
    let first = log.consumer_stuck_on(&queue, |number| number == 7).start().await.unwrap();
    // The depths show what a crash would leave, since they are read from Kafka while the consumer still runs.
    depths_become(&queue, [0, 0, 1]).await;
    assert_eq!((topic.committed(), log.rest().len()), (Offset::Offset(7), 3000));
    first.cancel().await;
    let _second = log.consumer(&queue).start().await.unwrap();
    depths_become(&queue, [0, 0, 0]).await;
    assert_eq!((topic.committed(), log.rest()), (Offset::Offset(3000), vec![7]));
}

#[tokio::test]
async fn a_retry_holds_only_its_key_and_keeps_its_attempts_and_its_time_through_a_restart() {
    const WAIT: Duration = Duration::from_secs(3);
    let (queue, mut log) = (Topic::create(1, &[]).await.queue().await, Log::new());
    let consumer = |last_attempt: u32| {
        let log = log.sender.clone();
        queue.consumer().ordered(true).fallback(move |number: u32, cx: Context| {
            log.send((number, cx.attempt(), Instant::now())).unwrap();
            let wait = if cx.attempt() == 1 { Duration::ZERO } else { WAIT };
            let fails = number == 0 && cx.attempt() < last_attempt;
            std::future::ready(if fails { Err(Failure::retry_after(wait, "not yet")) } else { Ok(()) })
        })
    };
    let (first, second) = (consumer(u32::MAX), consumer(0));
    publish(&queue, 0..6, 2).await;
    let first = first.start().await.unwrap();
    let mut before = log.take(5).await;
    first.drain(LONG).await;
    before.extend(log.rest());
    assert_eq!(before.iter().map(|run| run.0).filter(|number| *number > 0).collect::<Vec<_>>(), [1, 3, 5]);
    let (_, attempts, failed_at) = before.into_iter().rfind(|run| run.0 == 0).unwrap();
    let _second = second.start().await.unwrap();
    let after = log.take(3).await;
    assert_eq!(after.iter().map(|run| (run.0, run.1)).collect::<Vec<_>>(), [(0, attempts + 1), (2, 1), (4, 1)]);
    assert!(attempts >= 2 && after[0].2 >= failed_at + WAIT);
}

/// Holds the first message back until its partition has paused for this reason, and then sees all of them through.
async fn pauses_and_goes_on(topic: Topic, messages: Vec<Message>, why: &str) {
    let (queue, mut log, gate) = (topic.queue().await, Log::new(), Arc::new(Semaphore::new(0)));
    let (count, sender, open) = (messages.len() as u32, log.sender.clone(), gate.clone());
    queue.publish_all(messages).await.into_iter().for_each(|id| drop(id.unwrap()));
    let handler = move |_: Raw, cx: Context| {
        let (number, gate) = (cx.id().rsplit(':').next().unwrap().parse().unwrap(), gate.clone());
        sender.send(number).unwrap();
        async move {
            if number == 0 {
                drop(gate.acquire().await);
            }
            Ok(())
        }
    };
    let running = queue.consumer().ordered(true).fallback(handler).start().await.unwrap();
    stats_become(&queue, |stats| stats.paused_partitions.iter().any(|text| text.contains(why))).await;
    assert!(running.health().warning.unwrap().contains(why));
    let mut handled = log.rest();
    assert!(!handled.contains(&(count - 1)), "the last message has a key of its own, and must have waited");
    stats_become(&queue, |stats| stats.ready == Some(u64::from(count) - handled.len() as u64)).await;
    open.add_permits(1);
    stats_become(&queue, |stats| stats.ready == Some(0) && stats.paused_partitions.is_empty()).await;
    handled.extend(log.rest());
    assert_eq!(sorted(handled), (0..count).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_partition_pauses_when_a_commit_could_record_no_more() {
    let key = |n: u32| if n.is_multiple_of(2) { "stuck".to_owned() } else { n.to_string() };
    let messages = (0..4000).map(|n| Message::new("").with_key(key(n))).collect();
    pauses_and_goes_on(Topic::create(1, &[]).await, messages, "a commit has no room").await;
}

#[tokio::test]
async fn a_partition_pauses_when_its_blocked_messages_fill_the_memory() {
    let stuck = vec![Message::new(vec![0; 900_000]).with_key("stuck"); 80];
    let messages = stuck.into_iter().chain([Message::new("").with_key("other")]).collect();
    pauses_and_goes_on(Topic::create(1, &[]).await, messages, "fill the memory").await;
}

#[tokio::test]
async fn an_acknowledgement_before_the_run_is_committed_before_it_is_confirmed() {
    let topic = Topic::create(1, &[]).await;
    let (queue, mut membership) = (topic.queue().await, Membership::new("one", LONG));
    publish(&queue, 0..5, 5).await;
    membership.at_most_once = true;
    let broker = brimful::connect(&brimful_testbed::Kafka::shared().url()).await.unwrap();
    let source = broker.backend().subscribe(queue.address(), membership).await.unwrap();
    for next in 1..=5 {
        let delivery = in_time("a receive", source.receive(ReceiveRequest::new(1, LONG))).await.unwrap().remove(0);
        assert_eq!(source.settle(&[(&delivery, &Verdict::Ack)]).await, [Outcome::Applied]);
        assert_eq!(topic.committed(), Offset::Offset(next));
    }
}
