//! Offsets that retention, an operator or a newer release has changed.

use brimful::{ErrorKind, Message, Raw, Start};
use rdkafka::admin::AdminOptions;

use crate::support::{LONG, Log, Topic, depths_become, publish, sorted, stats_become};

async fn delete_before(topic: &Topic, offset: i64) {
    topic.admin().delete_records(&topic.first_partition_at(offset), &AdminOptions::new()).await.unwrap();
}

#[tokio::test]
async fn records_that_were_deleted_while_the_group_was_away_are_reported() {
    let (topic, mut log, mut incidents) = (Topic::create(1, &[]).await, Log::new(), Log::new());
    let queue = topic.queue().await;
    publish(&queue, 0..10, 10).await;
    topic.commit(2, "").await;
    delete_before(&topic, 7).await;
    let stats = queue.stats().await.unwrap();
    assert_eq!((stats.ready, stats.lost_to_trimming), (Some(3), Some(5)));
    let _running = incidents.watching(log.consumer(&queue)).start().await.unwrap();
    incidents.expect("deleted 5 offsets").await;
    depths_become(&queue, [0, 0, 0]).await;
    assert_eq!((sorted(log.rest()), queue.stats().await.unwrap().lost_to_trimming), (vec![7, 8, 9], Some(5)));
}

#[tokio::test]
async fn records_that_are_deleted_ahead_of_a_running_consumer_are_reported_and_the_rest_are_handled() {
    let (topic, mut log, mut incidents) = (Topic::create(1, &[]).await, Log::new(), Log::new());
    let queue = topic.queue().await;
    let running = incidents.watching(log.consumer(&queue)).start().await.unwrap();
    publish(&queue, [0], 1).await;
    log.next().await;
    running.pause();
    // This is far more than a consumer reads ahead.
    let padded = (1..30_000).map(|number| Message::new(format!("{number:<1000}")));
    queue.publish_all(padded).await.into_iter().for_each(|id| drop(id.unwrap()));
    delete_before(&topic, 29_990).await;
    running.resume();
    incidents.expect("raise the topic's retention").await;
    depths_become(&queue, [0, 0, 0]).await;
    let (handled, lost) = (sorted(log.rest()), queue.stats().await.unwrap().lost_to_trimming.unwrap());
    assert!(handled.ends_with(&(29_990..30_000).collect::<Vec<_>>()));
    assert_eq!(handled.len() as u64 + lost, 29_999);
}

#[tokio::test]
async fn an_offset_beyond_the_end_is_reported_and_the_partition_is_read_from_its_start() {
    let (topic, mut log, mut incidents) = (Topic::create(1, &[]).await, Log::new(), Log::new());
    let queue = topic.queue().await;
    publish(&queue, 0..3, 3).await;
    topic.commit(500, "").await;
    let _running = incidents.watching(log.consumer(&queue)).start().await.unwrap();
    incidents.expect("had reached 500").await;
    assert_eq!(sorted(log.take(3).await), [0, 1, 2]);
}

#[tokio::test]
async fn an_offset_that_is_set_back_replays_what_had_finished() {
    let (topic, mut log) = (Topic::create(1, &[]).await, Log::new());
    let queue = topic.queue().await;
    publish(&queue, 0..10, 10).await;
    let first = log.consumer_stuck_on(&queue, |number| number == 5).start().await.unwrap();
    depths_become(&queue, [0, 0, 1]).await;
    first.cancel().await;
    log.rest();
    topic.commit(3, "another consumer's metadata").await;
    let _second = log.consumer(&queue).start().await.unwrap();
    depths_become(&queue, [0, 0, 0]).await;
    assert_eq!(sorted(log.rest()), (3..10).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_partition_that_is_added_later_is_read_from_its_start_even_by_a_group_that_starts_at_the_end() {
    let (topic, mut log) = (Topic::create(1, &[]).await, Log::new());
    let queue = topic.queue().await;
    publish(&queue, [100], 1).await;
    log.consumer(&queue).start_from(Start::Latest).start().await.unwrap().drain(LONG).await;
    topic.grow_to(4).await;
    publish(&topic.queue().await, 0..20, 20).await;
    let _running = log.consumer(&queue).start_from(Start::Latest).start().await.unwrap();
    stats_become(&queue, |stats| stats.ready == Some(0) && stats.in_flight == Some(0)).await;
    assert_eq!(sorted(log.rest()), (0..20).collect::<Vec<_>>());
}

#[tokio::test]
async fn progress_in_a_newer_format_is_refused() {
    let topic = Topic::create(1, &[]).await;
    topic.commit(0, "brimful:2:AAAA").await;
    let started = topic.queue().await.consumer().fallback(|_: Raw| async { Ok(()) }).start().await;
    let error = started.unwrap_err();
    assert!(error.kind() == ErrorKind::Format && error.to_string().contains("upgrade Brimful"), "{error:?}");
}

#[tokio::test]
async fn a_running_server_takes_over_partitions_that_were_added_after_it_started() {
    let (topic, mut log, mut incidents) = (Topic::create(1, &[]).await, Log::new(), Log::new());
    let queue = topic.queue().await;
    let _first = incidents.watching(log.consumer(&queue)).start().await.unwrap();
    publish(&queue, [100], 1).await;
    log.next().await;
    topic.grow_to(4).await;
    // The first server's connection must not learn of them in any other way.
    let other = topic.queue().await;
    publish(&other, 0..20, 20).await;
    let _second = log.consumer(&other).start().await.unwrap();
    assert_eq!((sorted(log.take(20).await), incidents.rest()), ((0..20).collect(), vec![]));
}
