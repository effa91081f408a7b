//! Handlers that hand their messages on to something that comes and goes.

use brimful::{Consumer, Context, Failure, Queue, Raw, Retry, Subscription};
use tokio::time::sleep;

use crate::support::*;

async fn send_typed(queue: &Queue, message_type: &str, numbers: impl IntoIterator<Item = u64>) {
    publish(queue, numbers.into_iter().map(|n| number(n).with_type(message_type))).await;
}

async fn start_with(consumer: Consumer, capacities: &[(&[&str], usize)]) -> Subscription {
    let subscription = start(consumer.paused(true)).await;
    set(&subscription, capacities);
    subscription.resume();
    subscription
}

fn set(subscription: &Subscription, capacities: &[(&[&str], usize)]) {
    subscription.set_capacities(capacities.iter().map(|(types, handlers)| (types.iter().copied(), *handlers)));
}

fn running(subscription: &Subscription) -> Vec<usize> {
    subscription.activity().routes.iter().map(|route| route.running).collect()
}

#[tokio::test(start_paused = true)]
async fn with_no_capacity_nothing_is_received_and_the_subscription_is_active() {
    let (queue, log) = (memory().await, Log::new());
    send_typed(&queue, "a", 0..100).await;
    let consumer = queue.consumer().on("a", log.handler()).on("b", succeed);
    let subscription = start_with(consumer, &[(&["a"], 0), (&["b"], 0)]).await;
    sleep(secs(60)).await;
    assert_eq!((subscription.counts().received, subscription.is_active()), (0, true));

    set(&subscription, &[(&["a", "b"], 1)]);
    idle(&subscription).await;
    assert_eq!((log.all(), log.times()[0]), (Vec::from_iter(0..100), secs(60)));
    assert_eq!(subscription.counts().received, 100);
}

#[tokio::test(start_paused = true)]
async fn routes_share_a_capacity_and_the_others_carry_on() {
    let (queue, log) = (memory().await, Log::new());
    let consumer = queue.consumer().on("a", hang).on("b", hang).on("c", log.handler());
    let subscription = start(consumer).await;
    send_typed(&queue, "a", 0..2).await;
    quiesce().await;
    // The two that are running count.
    set(&subscription, &[(&["a", "b"], 5), (&["b"], 4)]);
    send_typed(&queue, "b", 0..500).await;
    send_typed(&queue, "c", 0..500).await;
    log.wait_for(500).await;
    quiesce().await;
    assert_eq!(running(&subscription), [2, 3, 0]);

    set(&subscription, &[(&["a", "b"], 9), (&["b"], 4)]);
    sleep(secs(1)).await;
    assert_eq!(running(&subscription), [2, 4, 0]);
    set(&subscription, &[]);
    sleep(secs(1)).await;
    assert_eq!(running(&subscription), [2, 62, 0]);
}

#[tokio::test(start_paused = true)]
async fn what_waits_when_its_capacity_ends_goes_back_to_the_broker() {
    for other_capacity in [0, 1] {
        let queue = memory().await;
        send_typed(&queue, "a", 0..50).await;
        let consumer = queue.consumer().prefetch(20).on("a", hang).on("b", succeed);
        let first = start_with(consumer, &[(&["a"], 2), (&["b"], other_capacity)]).await;
        sleep(secs(1)).await;
        assert!(first.counts().waiting > 0);

        set(&first, &[(&["a"], 0), (&["b"], other_capacity)]);
        sleep(secs(1)).await;
        assert_eq!(queue.stats().await.unwrap().ready, Some(48));
        assert_eq!((first.counts().waiting, first.counts().running), (0, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_run_spends_no_attempt_and_opens_no_breaker() {
    let (queue, attempts, incidents) = (memory().await, Log::new(), Log::new());
    send(&queue, [1]).await;
    let handler = handler!([attempts] |_raw: Raw, cx: Context| {
        attempts.push(cx.attempt());
        if attempts.len() < 4 { Err(Failure::interrupted("gone")) } else { Ok(()) }
    });
    let consumer = queue.consumer().retry(Retry::default().attempts(1)).on_error(incidents.hook());
    idle(&start(consumer.fallback(handler)).await).await;
    assert_eq!((attempts.all(), attempts.times()[3], incidents.len()), (vec![1; 4], secs(0), 0));
}
