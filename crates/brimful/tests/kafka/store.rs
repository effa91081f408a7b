//! What Kafka cannot keep goes through the queue's store.

use std::time::{Duration, Instant};

use brimful::{ErrorKind, Limits, Message, Schedule};

use crate::support::{Log, Topic, depths_become, publish};

#[tokio::test]
async fn a_schedule_and_a_shared_limit_work_with_a_store_and_are_refused_without_one() {
    const SPACING: Duration = Duration::from_millis(200);
    let (bare, mut log) = (Topic::create(1, &[]).await.queue().await, Log::new());
    let schedule = Schedule::every("beat", Duration::from_secs(1), Message::new("100")).unwrap();
    let limits = Limits::default().rate(1, SPACING);
    assert_eq!(bare.check_schedule(&schedule).unwrap_err().kind(), ErrorKind::Settings);
    assert_eq!(log.consumer(&bare).limits(limits).check().unwrap_err().kind(), ErrorKind::Settings);

    let folder = tempfile::tempdir().unwrap();
    let store = brimful::connect(&format!("sqlite://{}/store.db", folder.path().display())).await.unwrap();
    let queue = bare.with_store(&store);
    let _running = log.consumer(&queue).limits(limits).start().await.unwrap();
    let scheduler = queue.start_schedule(schedule).unwrap();
    assert_eq!(log.next().await, 100);
    drop(scheduler);
    let began = Instant::now();
    publish(&queue, 0..12, 12).await;
    depths_become(&queue, [0, 0, 0]).await;
    assert!(log.rest().len() >= 12 && began.elapsed() >= SPACING * 10, "{:?}", began.elapsed());
}
