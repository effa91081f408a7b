//! What the engine does for cancellation, results, progress and unique keys.

use brimful::MessageState::{Cancelled, Delayed, Done, Ready, Running};
use brimful::{Batching, Context, ErrorKind, Failure, Message, MessageFilter, MessageInfo, Queue, Raw, WaitsFor};
use tokio::time::{Instant, sleep};

use crate::support::{Log, handler, hang, idle, memory, ms, nap, number, publish, quiesce, refusal, secs, send, start};

async fn keeping() -> Queue {
    memory().await.with_keep_finished(secs(3600))
}

async fn look(queue: &Queue, id: &str) -> MessageInfo {
    queue.message(id).await.unwrap().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_handler_may_clean_up_before_its_key_s_next_message_starts() {
    let (queue, log) = (keeping().await, Log::new());
    let ids = publish(&queue, [1, 2].map(|n| number(n).with_key("k"))).await;
    let work = handler!([log] |n: u64, cx: Context| {
        if n == 1 {
            cx.cancelled().await;
            sleep(ms(800)).await;
        }
        log.push(n);
        Ok(())
    });
    let subscription = start(queue.consumer().ordered(true).fallback(work)).await;
    quiesce().await;
    let began = Instant::now();
    let cancelled = queue.cancel(&ids[0]).await.unwrap();
    assert_eq!((cancelled.state, cancelled.waits_for, cancelled.attempts), (Cancelled, None, 1));
    assert!(began.elapsed() < secs(2));
    idle(&subscription).await;
    assert_eq!(log.all(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_prefetched_message_is_shown_as_ready_and_once_cancelled_never_starts() {
    let queue = keeping().await;
    let ids = send(&queue, [10_000, 10_000, 10_000]).await;
    let subscription = start(queue.consumer().concurrency(1).prefetch(5).fallback(nap)).await;
    sleep(secs(2)).await;
    let waiting = look(&queue, &ids[1]).await;
    assert_eq!((waiting.state, waiting.attempts, waiting.waits_for), (Ready, 0, Some(WaitsFor::Slot)));
    let running = queue.messages(&MessageFilter::default().state(Running), 10, None).await.unwrap().messages;
    assert_eq!(running.iter().map(|message| &message.id).collect::<Vec<_>>(), [&ids[0]]);
    assert_eq!(queue.cancel(&ids[1]).await.unwrap().attempts, 0);

    queue.wait_finished(&ids[0], secs(60)).await.unwrap();
    assert_eq!(look(&queue, &ids[2]).await.state, Running);
    idle(&subscription).await;
    assert_eq!((subscription.counts().acknowledged, look(&queue, &ids[1]).await.state), (2, Cancelled));
}

#[tokio::test(start_paused = true)]
async fn cancelling_one_of_a_batch_runs_the_rest_again_at_no_attempt() {
    let (queue, log) = (memory().await, Log::new());
    let ids = send(&queue, [1, 2, 3]).await;
    let work = handler!([log] |numbers: Vec<u64>, all: Vec<Context>| {
        log.push((numbers.iter().sum::<u64>(), all[0].attempt()));
        nap(60_000).await
    });
    let subscription = start(queue.consumer().on_batch("*", Batching::new(3, ms(10)), work)).await;
    log.wait_for(1).await;
    queue.cancel(&ids[1]).await.unwrap();
    idle(&subscription).await;
    assert_eq!(log.all(), [(6, 1), (4, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_reaches_a_handler_during_a_drain() {
    let queue = memory().await;
    let ids = send(&queue, [1]).await;
    let subscription = start(queue.consumer().fallback(hang)).await;
    quiesce().await;
    let began = Instant::now();
    let (_, cancelled) = tokio::join!(subscription.drain(secs(100)), queue.cancel(&ids[0]));
    assert!(cancelled.is_ok() && began.elapsed() < secs(2));
}

#[tokio::test(start_paused = true)]
async fn progress_the_last_error_and_the_result_of_the_run_that_succeeds_are_kept() {
    let queue = keeping().await;
    let ids = send(&queue, [1]).await;
    let work = async |_: Raw, cx: Context| {
        assert_eq!(cx.set_progress(&"x".repeat(4095)).unwrap_err().kind(), ErrorKind::TooLarge);
        cx.set_result(format!("attempt {}", cx.attempt()));
        (0..=1000).try_for_each(|rows| cx.set_progress(&rows))?;
        sleep(secs(5)).await;
        cx.set_progress("all")?;
        if cx.attempt() == 1 { Err(Failure::retry_after(secs(600), "no stock")) } else { Ok(()) }
    };
    let _subscription = start(queue.consumer().fallback(work)).await;
    assert_eq!(queue.wait_finished(&ids[0], secs(1)).await.unwrap().unwrap().progress, Some("1000".into()));
    let failed = queue.wait_finished(&ids[0], secs(10)).await.unwrap().unwrap();
    assert_eq!((failed.state, failed.last_error.as_deref(), failed.result), (Delayed, Some("no stock"), None));
    queue.run_now(&ids[0]).await.unwrap();
    let done = queue.wait_finished(&ids[0], secs(10)).await.unwrap().unwrap();
    assert_eq!((done.state, done.result, done.progress), (Done, Some("attempt 2".into()), Some("\"all\"".into())));
    sleep(secs(3600)).await;
    assert_eq!(queue.message(&ids[0]).await, Ok(None));
}

#[test]
fn a_long_result_is_cut_between_characters() {
    let cx = Context::builder(Message::new("")).build();
    cx.set_result("한".repeat(100_000));
    assert_eq!(str::from_utf8(&cx.result().unwrap()).unwrap().chars().count(), 256 * 1024 / 3);
}

#[tokio::test(start_paused = true)]
async fn a_debounced_handler_runs_once_for_a_burst_and_again_for_a_change_during_its_run() {
    let (queue, log) = (memory().await, Log::new());
    let work = handler!([log] |n: u64| {
        log.push(n);
        nap(5000).await
    });
    let subscription = start(queue.consumer().fallback(work)).await;
    let change = async |n| {
        queue.publish_detailed(number(n).with_unique_key("u").with_delay(secs(2))).await.unwrap().is_duplicate
    };
    assert_eq!([change(1).await, change(2).await], [false, true]);
    log.wait_for(1).await;
    assert_eq!([change(3).await, change(4).await], [false, true]);
    idle(&subscription).await;
    assert_eq!(log.all(), [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_a_breaker_holds_back_goes_on_absorbing() {
    let queue = memory().await;
    let down = async |_: Raw| Err(Failure::unavailable_for(secs(50), "down"));
    let _subscription = start(queue.consumer().fallback(down)).await;
    send(&queue, [1]).await;
    quiesce().await;
    let held = queue.publish(number(2).with_unique_key("u")).await.unwrap();
    sleep(secs(5)).await;
    assert_eq!(queue.publish(number(3).with_unique_key("u")).await, Ok(held));
}

#[tokio::test]
async fn results_cannot_be_kept_of_what_is_acknowledged_before_it_runs() {
    assert!(refusal(keeping().await.consumer().ack_before(true).fallback(hang)).await.contains("`keep_finished`"));
}
