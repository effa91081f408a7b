//! Schedules. The memory broker's clock follows paused time, and stands for a broker that several servers share.

use std::time::{Duration, SystemTime};

use brimful::{Message, MessageFilter, Missed, Queue, Schedule};
use tokio::time::sleep;

use crate::support::{memory, ms, queue_at, secs};

const MINUTE: Duration = Duration::from_secs(60);

fn every(interval: Duration) -> Schedule {
    Schedule::every("beat", interval, Message::new("{}")).unwrap()
}

/// Starts a schedule of one tick a minute, and stops it just after its first.
async fn tick_once(queue: &Queue) {
    let _scheduler = queue.start_schedule(every(MINUTE)).unwrap();
    while ticks(queue).await.is_empty() {
        sleep(ms(500)).await;
    }
}

/// The ticks that were published, in seconds since the first.
async fn ticks(queue: &Queue) -> Vec<u64> {
    let messages = queue.messages(&MessageFilter::default(), 1000, None).await.unwrap().messages;
    let tick = |headers: &[(String, String)]| {
        assert_eq!(headers[0], ("brimful-schedule".to_owned(), "beat".to_owned()));
        headers[1].1.parse::<jiff::Timestamp>().unwrap().as_second().unsigned_abs()
    };
    messages.iter().map(|message| tick(&message.headers) - tick(&messages[0].headers)).collect()
}

#[tokio::test(start_paused = true)]
async fn each_tick_is_published_once_while_any_server_runs() {
    let queue = memory().await;
    tick_once(&queue).await;
    let start = || queue.start_schedule(every(MINUTE).missed(Missed::None)).unwrap();
    let mut servers = vec![start(), start()];
    for _ in 0..40 {
        sleep(ms(7300)).await;
        servers.push(start());
        drop(servers.remove(0));
    }
    assert_eq!(ticks(&queue).await, [0, 60, 120, 180, 240]);
}

#[tokio::test(start_paused = true)]
async fn after_downtime_the_last_tick_all_or_none_are_published() {
    for (missed, expected) in
        [(Missed::Last, &[0, 180, 240][..]), (Missed::All, &[0, 60, 120, 180, 240]), (Missed::None, &[0, 240])]
    {
        let queue = memory().await;
        tick_once(&queue).await;
        sleep(secs(200)).await;
        let _servers = [(); 3].map(|()| queue.start_schedule(every(MINUTE).missed(missed)).unwrap());
        sleep(MINUTE).await;
        assert_eq!(ticks(&queue).await, expected, "{missed:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_or_edited_schedule_has_no_ticks_in_the_past_and_a_stopped_one_none_at_all() {
    let queue = memory().await;
    assert_eq!(queue.last_tick(&every(MINUTE)).await, Ok(None));
    tick_once(&queue).await;
    let last = queue.last_tick(&every(MINUTE)).await.unwrap().unwrap();
    assert_eq!(every(MINUTE).ticks_after(last - secs(1)).next(), Some(last));
    sleep(secs(600)).await;
    let edited = queue.start_schedule(every(secs(20)).missed(Missed::All)).unwrap();
    sleep(secs(45)).await;
    drop(edited);
    sleep(secs(600)).await;
    assert_eq!(ticks(&queue).await, [0, 620, 640]);
}

#[tokio::test(start_paused = true)]
async fn during_a_deploy_both_timings_tick_and_a_tick_that_they_share_comes_once() {
    let queue = memory().await;
    tick_once(&queue).await;
    let _servers = [30, 20].map(|seconds| queue.start_schedule(every(secs(seconds))).unwrap());
    sleep(secs(95)).await;
    assert_eq!(ticks(&queue).await, [0, 20, 30, 40, 60, 80, 90]);
}

#[tokio::test(start_paused = true)]
async fn ticks_that_the_broker_refused_follow_once_it_has_room() {
    let queue = queue_at("memory://?capacity=2").await;
    let _scheduler = queue.start_schedule(every(secs(10)).missed(Missed::None)).unwrap();
    sleep(secs(50)).await;
    let before = queue.last_tick(&every(secs(10))).await.unwrap().unwrap();
    assert_eq!(queue.purge(&MessageFilter::default()).await, Ok(2));
    sleep(secs(3)).await;
    assert_eq!(
        (ticks(&queue).await, queue.last_tick(&every(secs(10))).await),
        (vec![0, 10], Ok(Some(before + secs(20))))
    );
}

#[test]
fn a_delay_or_a_unique_key_is_refused() {
    let message = Message::new("");
    for message in [message.clone().with_due_at(SystemTime::now()), message.with_unique_key("u")] {
        assert!(Schedule::every("beat", MINUTE, message).is_err());
    }
}
