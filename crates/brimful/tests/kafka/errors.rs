//! Errors that a real broker does not give on demand, from librdkafka's mock.

use std::time::Duration;

use brimful::Queue;
use brimful_testbed::eventually;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::{LONG, Log, depths_become, publish, sorted};

async fn on_mock() -> (MockCluster<'static, DefaultProducerContext>, Queue) {
    let mock = MockCluster::new(1).unwrap();
    mock.create_topic("orders", 1, 1).unwrap();
    let queue = brimful::connect(&format!("kafka://{}", mock.bootstrap_servers())).await.unwrap().queue("orders");
    (mock, queue)
}

#[tokio::test]
async fn a_stop_outlasts_commits_that_are_refused_during_a_rebalance() {
    let ((mock, queue), mut log) = (on_mock().await, Log::new());
    let running = log.consumer(&queue).start().await.unwrap();
    publish(&queue, [0], 1).await;
    depths_become(&queue, [0, 0, 0]).await;
    // Retrying these takes longer than the second that other brokers get to close.
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS; 50];
    mock.request_errors(RDKafkaApiKey::OffsetCommit, &refusals);
    publish(&queue, [1], 1).await;
    assert_eq!(log.take(2).await, [0, 1]);
    running.drain(LONG).await;
    let stats = queue.stats().await.unwrap();
    assert_eq!([stats.ready, stats.in_flight], [Some(0); 2]);
}

#[tokio::test]
async fn a_commit_that_keeps_failing_makes_the_consumer_inactive_until_one_succeeds() {
    let ((mock, queue), mut log, mut incidents) = (on_mock().await, Log::new(), Log::new());
    let consumer = log.consumer(&queue).receive_wait(Duration::from_millis(100));
    let running = incidents.watching(consumer).start().await.unwrap();
    publish(&queue, [0], 1).await;
    log.next().await;
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 10_000];
    mock.request_errors(RDKafkaApiKey::OffsetCommit, &refusals);
    incidents.expect("grant this user Read on the group").await;
    eventually("it is inactive", async || !running.is_active()).await;
    mock.clear_request_errors(RDKafkaApiKey::OffsetCommit);
    publish(&queue, [1], 1).await;
    depths_become(&queue, [0, 0, 0]).await;
    eventually("it is active", async || running.is_active()).await;
    assert_eq!(log.rest(), [1]);
}

#[tokio::test]
async fn a_message_that_is_acknowledged_first_runs_though_its_commit_takes_longer_than_a_call_may() {
    let ((mock, queue), mut log, mut incidents) = (on_mock().await, Log::new(), Log::new());
    let running = incidents.watching(log.consumer(&queue).ack_before(true)).start().await.unwrap();
    publish(&queue, [0], 1).await;
    log.next().await;
    mock.request_errors(
        RDKafkaApiKey::OffsetCommit,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS; 10_000],
    );
    publish(&queue, [1], 1).await;
    incidents.next().await;
    assert_eq!(log.rest(), [0; 0]);
    mock.clear_request_errors(RDKafkaApiKey::OffsetCommit);
    assert_eq!((log.next().await, running.counts().lost), (1, 0));
}

#[tokio::test]
async fn a_partition_without_a_leader_holds_up_no_other() {
    let (mock, mut log) = (MockCluster::new(1).unwrap(), Log::new());
    mock.create_topic("orders", 2, 1).unwrap();
    let url = format!("kafka://{}?topic.metadata.refresh.interval.ms=500", mock.bootstrap_servers());
    let queue = brimful::connect(&url).await.unwrap().queue("orders");
    publish(&queue, 0..20, 20).await;
    let running = log.consumer(&queue).start().await.unwrap();
    // The mock takes seconds to form a group, so the partitions are not yet assigned.
    mock.partition_leader("orders", 1, None).unwrap();
    queue.stats().await.unwrap_err();
    let mut handled = vec![log.next().await];
    mock.partition_leader("orders", 1, Some(1)).unwrap();
    handled.extend(log.take(19).await);
    assert_eq!((sorted(handled), running.counts().lost), ((0..20).collect(), 0));
}

#[tokio::test]
async fn depths_wait_for_a_coordinator_that_is_not_ready() {
    let (mock, queue) = on_mock().await;
    publish(&queue, [0], 1).await;
    mock.request_errors(RDKafkaApiKey::OffsetFetch, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_COORDINATOR; 4]);
    assert_eq!(queue.stats().await.unwrap().ready, Some(1));
}
