//! Blocking functions, Tower services and Tower layers.

#![expect(clippy::await_holding_lock, reason = "a lock is the gate that blocks the handlers")]

use std::sync::Arc;

use brimful::{Context, Failure, IncidentKind, Raw, Retry, Routes};
use parking_lot::RwLock;
use tower::layer::layer_fn;
use tower::limit::ConcurrencyLimitLayer;
use tower::timeout::TimeoutLayer;
use tower::{ServiceExt, service_fn};

use crate::support::*;

#[tokio::test]
async fn blocking_handlers_run_side_by_side_up_to_the_concurrency() {
    let (queue, gate, log) = (memory().await, Arc::new(RwLock::new(())), Log::new());
    let (closed, shared, started) = (gate.write(), gate.clone(), log.clone());
    send(&queue, 0..9).await;
    let subscription = start(queue.consumer().concurrency(3).prefetch(9).on_blocking("*", move |n: u64| {
        started.push(n);
        drop(shared.read());
        Ok(())
    }))
    .await;
    log.wait_for(3).await;
    assert_eq!((subscription.counts().running, subscription.counts().waiting), (3, 6));
    drop(closed);
    idle(&subscription).await;
    assert_eq!(subscription.counts().acknowledged, 9);
}

#[tokio::test]
async fn a_blocking_handler_keeps_its_slot_after_a_timeout_of_either_kind() {
    for by_layer in [false, true] {
        let (queue, gate, incidents) = (memory().await, Arc::new(RwLock::new(())), Log::new());
        let (closed, shared) = (gate.write(), gate.clone());
        let consumer = queue.consumer().concurrency(1).retry(Retry::default().attempts(1)).on_error(incidents.hook());
        let consumer = if by_layer { consumer.layer(TimeoutLayer::new(ms(20))) } else { consumer.timeout(ms(20)) };
        let subscription = start(consumer.on_blocking("*", move |_: Raw| {
            drop(shared.read());
            Ok(())
        }))
        .await;
        send(&queue, [1]).await;
        soon(queue.wait_idle()).await.unwrap();
        assert_eq!((incidents.all().len(), subscription.counts().running), (1, 1), "by layer: {by_layer}");
        drop(closed);
        idle(&subscription).await;
        assert_eq!((subscription.counts().dead, subscription.counts().running), (1, 0));
    }
}

#[tokio::test]
async fn a_blocking_handler_s_panic_is_a_failure() {
    let (queue, incidents) = (memory().await, Log::new());
    let consumer = queue.consumer().retry(Retry::default().attempts(1)).on_error(incidents.hook());
    let subscription = start(consumer.on_blocking("*", |_: Raw| explode())).await;
    send(&queue, [1]).await;
    idle(&subscription).await;
    assert_eq!((incidents.all(), subscription.counts().dead), (vec![IncidentKind::Panic], 1));
}

#[tokio::test(start_paused = true)]
async fn a_service_handles_messages_once_it_is_ready() {
    let (queue, log) = (memory().await, Log::new());
    let service = service_fn(handler!([log] |cx: Context| {
        log.push(cx.payload::<u64>()?);
        nap(100).await
    }));
    let subscription = start(queue.consumer().on_service("*", tower::limit::ConcurrencyLimit::new(service, 2))).await;
    send(&queue, 0..4).await;
    idle(&subscription).await;
    assert_eq!(log.times(), [0, 0, 100, 100].map(ms));
}

#[tokio::test(start_paused = true)]
async fn a_later_layer_goes_outside_an_earlier_one() {
    let (queue, log) = (memory().await, Log::new());
    let marking = |mark: u64| {
        let log = log.clone();
        layer_fn(move |inner: Routes| {
            service_fn(handler!([log, inner] |cx: Context| {
                log.push(mark);
                inner.oneshot(cx).await
            }))
        })
    };
    let subscription = start(queue.consumer().layer(marking(10)).fallback(log.handler()).layer(marking(20))).await;
    send(&queue, [1]).await;
    idle(&subscription).await;
    assert_eq!(log.all(), [20, 10, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_keeps_its_meaning_through_layers() {
    let (queue, log) = (memory().await, Log::new());
    let handler = |n: u64, cx: Context| async move {
        match (n, cx.attempt()) {
            (1, _) => Err(Failure::permanent("never")),
            (2, 1) => Err(Failure::retry_after(secs(42), "later")),
            (3, 1) => nap(5000).await,
            _ => Ok(()),
        }
    };
    let consumer =
        queue.consumer().fallback(handler).layer(TimeoutLayer::new(secs(1))).layer(ConcurrencyLimitLayer::new(5));
    let hook = log.clone();
    let subscription = start(consumer.on_error(move |incident| hook.push(incident.retry_in()))).await;
    send(&queue, 1..=3).await;
    idle(&subscription).await;
    let [None, Some(asked), Some(backoff)] = log.all()[..] else { panic!("{:?}", log.all()) };
    assert!(asked == secs(42) && backoff <= secs(1));
    assert_eq!(dead_letters(&queue).await[0].reason, "never");
}

#[tokio::test(start_paused = true)]
async fn a_failure_keeps_its_meaning_as_the_source_of_a_layer_s_error() {
    #[derive(Debug)]
    struct Wrapped(tower::BoxError);
    impl std::fmt::Display for Wrapped {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("in a layer")
        }
    }
    impl std::error::Error for Wrapped {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&*self.0)
        }
    }
    let queue = memory().await;
    let consumer = queue.consumer().fallback(|_: Raw| async { Err(Failure::permanent("never")) });
    let subscription = start(consumer.layer(tower::util::MapErrLayer::new(Wrapped))).await;
    send(&queue, [1]).await;
    idle(&subscription).await;
    let letter = queue.dead_letters(1, None).await.unwrap().messages.remove(0);
    assert_eq!((letter.attempts, &*letter.reason), (1, "in a layer: never"));
}
