//! Quick handlers run in chunks, and a slow one among them must still hold up no other. Under paused time, every handler
//! that does not wait is quick.

use std::sync::{Arc, Mutex, mpsc};

use brimful::Retry;
use tokio::time::Instant;

use crate::support::*;

const BACKLOG: u64 = 5000;
/// These come long after chunks have begun.
const SLOW: [u64; 3] = [2000, 2001, 3500];

#[tokio::test(start_paused = true)]
async fn one_that_waits_holds_up_no_other_and_still_times_out() {
    let (queue, log) = (memory().await, Log::new());
    send(&queue, 0..BACKLOG).await;
    let record = log.handler();
    let handler = move |number: u64| {
        let recorded = (!SLOW.contains(&number)).then(|| record(number));
        async move { if let Some(recorded) = recorded { recorded.await } else { std::future::pending().await } }
    };
    let consumer = queue.consumer().concurrency(20).timeout(secs(10)).retry(Retry::default().attempts(1));
    let subscription = start(consumer.fallback(handler)).await;
    idle(&subscription).await;

    let mut handled = log.all();
    handled.sort_unstable();
    assert_eq!(handled, Vec::from_iter((0..BACKLOG).filter(|number| !SLOW.contains(number))));
    assert!(log.times().iter().all(|time| *time < secs(1)));
    let reasons: Vec<_> = dead_letters(&queue).await.into_iter().map(|letter| letter.reason).collect();
    assert_eq!(reasons, ["the handler timed out after 10s"; 3]);
    assert_eq!(subscription.counts().running, 0);
}

#[tokio::test(start_paused = true)]
async fn every_slot_is_used_once_the_handlers_turn_slow() {
    let queue = memory().await;
    send(&queue, 0..BACKLOG + 1000).await;
    let handler = |number: u64| async move { if number < BACKLOG { Ok(()) } else { nap(1000).await } };
    let began = Instant::now();
    idle(&start(queue.consumer().concurrency(500).fallback(handler)).await).await;
    assert!(began.elapsed() < secs(3), "{:?}", began.elapsed());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn one_that_blocks_its_thread_holds_up_no_other() {
    let queue = memory().await;
    send(&queue, 0..BACKLOG).await;
    let (unblock, blocked) = mpsc::channel::<()>();
    let blocked = Arc::new(Mutex::new(blocked));
    let handler = move |number: u64| {
        if number == SLOW[0] {
            let _ = tokio::task::block_in_place(|| blocked.lock().unwrap().recv());
        }
        async { Ok(()) }
    };
    let subscription = start(queue.consumer().concurrency(100).fallback(handler)).await;
    brimful_testbed::eventually("the others", async || subscription.counts().acknowledged == BACKLOG - 1).await;
    drop(unblock);
    idle(&subscription).await;
    assert_eq!(subscription.counts().acknowledged, BACKLOG);
}
