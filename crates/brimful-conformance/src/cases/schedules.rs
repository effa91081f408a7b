//! The records of schedules.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brimful::broker::schedules::ScheduleStore;
use brimful::broker::{Content, Outgoing};
use futures_util::future::join_all;

use crate::case::{Case, LONG, lacks};
use crate::source::bodies;

fn store(case: &Case) -> Option<Arc<dyn ScheduleStore>> {
    let store = case.broker.backend().clone().schedule_store();
    lacks("a store for schedules", store.is_some());
    store
}

async fn advance(case: &Case, expected: Option<&str>, record: &str, bodies: &[&'static str]) -> bool {
    let tick =
        |body: &&'static str| Outgoing::new(Content { body: (*body).into(), ..Content::default() }, Duration::ZERO);
    let messages = bodies.iter().map(tick).collect();
    store(case).unwrap().advance_schedule(case.queue.address(), "밤 '", expected, record, messages).await.unwrap()
}

async fn record(case: &Case, name: &str) -> Option<String> {
    store(case).unwrap().read_schedule(case.queue.address(), name).await.unwrap().record
}

pub async fn a_schedule_advances_only_from_the_expected_record(case: Case) {
    let Some(schedules) = store(&case) else { return };
    let now = schedules.read_schedule(case.queue.address(), "none").await.unwrap().now;
    assert!(now.duration_since(SystemTime::now() - LONG).unwrap() < LONG * 2);
    assert!(!advance(&case, Some("0"), "1", &["refused"]).await);
    assert!(advance(&case, None, "1", &[]).await);
    assert!(!advance(&case, None, "2", &["refused"]).await);
    let source = case.subscribe(LONG).await;
    let other = case.on_another_connection().await.in_group("other");
    let (received, advanced) = tokio::join!(biased; source.receive(2), advance(&other, Some("1"), "2", &["a", "b"]));
    assert_eq!((bodies(&received), advanced), (vec!["a", "b"], true));
    assert!(!advance(&case, Some("1"), "3", &["refused"]).await);
    source.assert_empty().await;
    assert_eq!([record(&case, "밤 '").await, record(&case, "none").await], [Some("2".to_owned()), None]);
    assert_eq!(record(&case.with_another_queue(), "밤 '").await, None);
}

pub async fn servers_that_race_publish_each_tick_once(case: Case) {
    if store(&case).is_none() {
        return;
    }
    let servers = join_all((0..4).map(|_| case.on_another_connection())).await;
    for tick in 0..10_u32 {
        let (expected, record) = (tick.checked_sub(1).map(|last| last.to_string()), tick.to_string());
        let won = join_all(servers.iter().map(|case| advance(case, expected.as_deref(), &record, &["tick"]))).await;
        assert_eq!(won.iter().filter(|won| **won).count(), 1);
    }
    case.subscribe(LONG).await.drain(10).await;
}
