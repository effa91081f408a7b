//! Limits over all servers.

use std::sync::Arc;
use std::time::Duration;

use brimful::broker::SourceCapabilities;
use brimful::{Batching, Broker, Consumer, Context, Limits, Queue, Raw, RoutePolicy, Subscription};
use tokio::time::sleep;

use crate::model::{Fault, Keys, Model, PermitStore, Plan};
use crate::support::*;

/// A queue and its store, with a log of when each run began and ended, by server and key.
struct Fleet {
    queue: Queue,
    store: Broker,
    starts: Log<(usize, String)>,
    ends: Log<(usize, String)>,
}

impl Fleet {
    async fn new(has_scheduling: bool) -> Self {
        let model = Model::with_capabilities(Keys::Unordered, SourceCapabilities::new(100, 100, 1));
        let queue = if has_scheduling { memory().await } else { model.queue() };
        Self { queue, store: brimful::connect("memory://").await.unwrap(), starts: Log::new(), ends: Log::new() }
    }

    /// Each `Job` takes as many milliseconds as it says, and each call to the store takes 4.
    async fn serve(&self, server: usize, set_up: impl Fn(Consumer) -> Consumer) -> (Subscription, Arc<PermitStore>) {
        let (store, starts, ends) = (PermitStore::on(&self.store), &self.starts, &self.ends);
        store.script(|| Plan { outbound: ms(2), back: ms(2), fault: None });
        let job = handler!([starts, ends] |millis: u64, cx: Context| {
            let run = (server, cx.key().unwrap_or_default().to_owned());
            starts.push(run.clone());
            sleep(ms(millis)).await;
            ends.push(run);
            Ok(())
        });
        let consumer = self.queue.clone().with_store(&store.broker()).consumer().on("Job", job).on("Other", succeed);
        (start(set_up(consumer)).await, store)
    }

    async fn serve_three(&self, set_up: impl Fn(Consumer) -> Consumer) -> Vec<(Subscription, Arc<PermitStore>)> {
        vec![self.serve(0, &set_up).await, self.serve(1, &set_up).await, self.serve(2, &set_up).await]
    }

    async fn send(&self, key: &str, count: usize, millis: u64) {
        publish(&self.queue, vec![number(millis).with_type("Job").with_key(key); count]).await;
    }

    async fn idle(&self) {
        tokio::time::timeout(secs(3600), self.queue.wait_idle()).await.unwrap().unwrap();
    }

    /// The most starts of the key in any second, the most runs at once, and the time from the first start to the last end.
    fn usage(&self, key: &str) -> (usize, usize, Duration) {
        let times = |log: &Log<(usize, String)>| -> Vec<Duration> {
            log.all().into_iter().zip(log.times()).filter(|((_, own), _)| own == key).map(|(_, at)| at).collect()
        };
        let (starts, ends) = (times(&self.starts), times(&self.ends));
        let in_a_second =
            |(index, at): (usize, &Duration)| starts.partition_point(|start| *start < *at + secs(1)) - index;
        let at_once =
            |(index, at): (usize, &Duration)| (index + 1).saturating_sub(ends.partition_point(|end| end <= at));
        let most = |count: &dyn Fn((usize, &Duration)) -> usize| starts.iter().enumerate().map(count).max().unwrap();
        (most(&in_a_second), most(&at_once), ends[ends.len() - 1] - starts[0])
    }
}

fn of_queue(limits: Limits) -> impl Fn(Consumer) -> Consumer {
    move |consumer| consumer.limits(limits)
}

fn of_queue_or_route(limits: Limits, is_route: bool) -> impl Fn(Consumer) -> Consumer {
    move |it| if is_route { it.route_policy("Job", RoutePolicy::default().limits(limits)) } else { it.limits(limits) }
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_never_exceeded_and_is_used_to_within_a_tenth() {
    for (per_second, is_route) in [(2, false), (10, false), (10, true), (100, false), (100, true)] {
        for has_scheduling in [true, false] {
            let fleet = Fleet::new(has_scheduling).await;
            fleet.send("", per_second * 20, 5).await;
            let servers = fleet
                .serve_three(of_queue_or_route(Limits::default().rate(per_second as u32, secs(1)), is_route))
                .await;
            fleet.idle().await;
            let (most, _, took) = fleet.usage("");
            assert!(
                most <= per_second && took < ms(22_200),
                "{:?} {per_second} {is_route}: {most}, {took:?}",
                fleet.queue
            );
            let calls: usize = servers.iter().map(|(_, store)| store.calls()).sum();
            assert!(calls < 1000, "{calls} calls");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_concurrency_is_never_exceeded_and_is_used_to_within_a_tenth() {
    for (limit, is_route) in [(1, false), (2, true), (10, false), (10, true)] {
        for has_scheduling in [true, false] {
            let fleet = Fleet::new(has_scheduling).await;
            fleet.send("", limit * 150, 200).await;
            let _servers = fleet.serve_three(of_queue_or_route(Limits::default().concurrency(limit), is_route)).await;
            fleet.idle().await;
            let (_, most, took) = fleet.usage("");
            assert!(most == limit && took < ms(33_300), "{:?} {limit} {is_route}: {most}, {took:?}", fleet.queue);
            let first_half = &fleet.starts.all()[..limit * 100];
            assert!(
                (0..3).filter(|server| first_half.iter().any(|(by, _)| by == server)).count() > 1,
                "servers take turns"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_limited_key_is_kept_to_its_limit_and_holds_up_no_other() {
    let (rate, concurrency) = (Limits::default().rate_per_key(10, secs(1)), Limits::default().concurrency_per_key(2));
    for (limits, is_route) in [(rate, false), (concurrency, false), (rate, true), (concurrency, true)] {
        for has_scheduling in [true, false] {
            let fleet = Fleet::new(has_scheduling).await;
            fleet.send("bulk", 200, 200).await;
            let _servers = fleet.serve_three(of_queue_or_route(limits, is_route)).await;
            sleep(secs(5)).await;
            fleet.send("new", 1, 0).await;
            fleet.send("", 30, 0).await;
            sleep(ms(100)).await;
            let case = format!("{:?} {limits:?} {is_route}", fleet.queue);
            assert_eq!(fleet.ends.all().iter().filter(|(_, key)| key != "bulk").count(), 31, "{case}");
            fleet.idle().await;
            let (in_a_second, at_once, took) = fleet.usage("bulk");
            assert!(if limits == rate { in_a_second <= 10 } else { at_once == 2 }, "{case}: {in_a_second}, {at_once}");
            assert!(took < secs(23), "{case}: {took:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn slow_rates_that_cover_one_message_do_not_starve_it() {
    // Which server gets each permit is random, so one minute is too small a sample.
    const MINUTES: u64 = 5;
    for (of_queue, of_route) in [(2, 1), (2, 2), (5, 2), (1, 5)] {
        let fleet = Fleet::new(true).await;
        fleet.send("k", 300, 0).await;
        publish(&fleet.queue, vec![number(0).with_type("Other"); 2000]).await;
        let route = RoutePolicy::default().limits(Limits::default().rate(of_route, secs(1)).rate_per_key(3, secs(1)));
        let limits = Limits::default().rate(of_queue, secs(1));
        let servers = fleet.serve_three(|it| it.limits(limits).route_policy("Job", route.clone())).await;
        sleep(secs(60 * MINUTES)).await;
        let all: u64 = servers.iter().map(|(server, _)| server.counts().acknowledged).sum();
        let (jobs, most) = (fleet.starts.len(), fleet.usage("k").0);
        let case = format!("{of_queue}/s and {of_route}/s: {jobs} of {all}, {most} in a second");
        assert!(jobs as u64 >= 6 * MINUTES && all >= u64::from(of_queue) * 54 * MINUTES, "{case}");
        assert!(most <= of_queue.min(of_route) as usize, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_rates_for_one_key_that_are_out_of_step_do_not_starve_it() {
    for (per_second, has_scheduling) in [(20, true), (2, true), (20, false), (2, false)] {
        let (fleet, spacing) = (Fleet::new(has_scheduling).await, secs(1) / per_second);
        let limits = Limits::default().rate_per_key(per_second, secs(1));
        let route = RoutePolicy::default().limits(limits);
        let _server = fleet.serve(0, |it| it.limits(limits).route_policy("Job", route.clone())).await;
        // This takes a permit of the queue's rate and none of the route's.
        publish(&fleet.queue, vec![number(0).with_type("Other").with_key("k")]).await;
        sleep(spacing / 3).await;
        fleet.send("k", 1, 0).await;
        sleep(spacing * 4).await;
        assert_eq!(fleet.starts.len(), 1, "{per_second}/s, scheduling: {has_scheduling}");
    }
}

#[tokio::test(start_paused = true)]
async fn limits_that_are_never_reached_cost_few_calls_and_no_time() {
    let fleet = Fleet::new(true).await;
    fleet.send("", 6400, 10).await;
    let limits = Limits::default().rate(1_000_000, secs(1)).concurrency(1000);
    let (_subscription, store) = fleet.serve(0, |it| of_queue_or_route(limits, true)(it).limits(limits)).await;
    fleet.idle().await;
    assert!(fleet.usage("").2 < ms(1100) && store.calls() < 120, "{:?}, {} calls", fleet.usage(""), store.calls());
    sleep(secs(1)).await;
    let calls = store.calls();
    sleep(secs(60)).await;
    assert_eq!(store.calls(), calls, "an idle consumer leaves the store alone");
}

#[tokio::test(start_paused = true)]
async fn permits_come_back_at_once_after_a_drain_and_within_a_lease_after_a_crash() {
    for (crashes, limits) in [false, true].into_iter().flat_map(|crashes| {
        [Limits::default().concurrency(1), Limits::default().concurrency_per_key(1)].map(|limits| (crashes, limits))
    }) {
        let fleet = Fleet::new(false).await;
        fleet.send("k", 1, 9_999_000).await;
        let (first, store) = fleet.serve(0, |it| it.limits(limits).lease(secs(10))).await;
        sleep(secs(60)).await;
        let _second = fleet.serve(1, of_queue(limits)).await;
        first.pause();
        fleet.send("k", 1, 0).await;
        sleep(secs(60)).await;
        assert_eq!(fleet.starts.len(), 1);
        if crashes {
            store.script(|| Fault::Fail.into());
        }
        first.cancel().await;
        fleet.starts.wait_for(2).await;
        let waited = fleet.starts.times()[1] - secs(120);
        assert!(if crashes { secs(5)..secs(11) } else { ms(0)..ms(300) }.contains(&waited), "{limits:?}: {waited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_store_nothing_limited_starts_and_health_says_why() {
    for fault in [Fault::Fail, Fault::Hang] {
        for limits in [
            Limits::default().rate(100, secs(1)),
            Limits::default().concurrency(5),
            Limits::default().rate_per_key(100, secs(1)),
        ] {
            let fleet = Fleet::new(true).await;
            let (subscription, store) = fleet.serve(0, of_queue_or_route(limits, true)).await;
            let fault = fault.clone();
            store.script(move || fault.clone().into());
            fleet.send("k", 20, 0).await;
            publish(&fleet.queue, [number(0).with_type("Other")]).await;
            sleep(secs(10)).await;
            assert_eq!((fleet.starts.len(), subscription.counts().acknowledged), (0, 1), "{limits:?}");
            assert!(subscription.health().error.unwrap().to_string().contains("without the store"));
            store.script(Plan::default);
            idle(&subscription).await;
            assert_eq!((fleet.ends.len(), subscription.counts().retried, subscription.health().error), (20, 0, None));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_store_lowers_a_rate_and_does_not_stop_it() {
    // A key's moments are not reserved ahead, so each call of 80 ms brings only one or two.
    for (limits, within) in
        [(Limits::default().rate(50, secs(1)), 30), (Limits::default().rate_per_key(50, secs(1)), 45)]
    {
        let fleet = Fleet::new(true).await;
        let (_subscription, store) = fleet.serve(0, of_queue(limits)).await;
        store.script(|| Plan { outbound: ms(40), back: ms(40), fault: None });
        fleet.send("k", 500, 0).await;
        fleet.idle().await;
        assert!(fleet.usage("k").0 <= 50 && fleet.usage("k").2 < secs(within), "{limits:?}: {:?}", fleet.usage("k"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_pays_for_each_of_its_messages() {
    let (queue, log) = (memory().await, Log::new());
    send(&queue, 0..500).await;
    let handler = handler!([log] |batch: Vec<Raw>| {
        log.push(batch.len());
        Ok(())
    });
    let consumer = queue.consumer().limits(Limits::default().rate(10, secs(1)));
    idle(&start(consumer.on_batch("*", Batching::new(50, secs(1)), handler)).await).await;
    assert!(log.times().windows(2).zip(log.all()).all(|(pair, size)| pair[1] - pair[0] >= ms(100 * size as u64)));
    assert!(log.times()[log.len() - 1] < secs(55), "{:?}", log.times());
}

#[tokio::test(start_paused = true)]
async fn limits_need_a_store_and_sound_numbers() {
    let without_store = Model::new(Keys::Unordered).queue().consumer();
    assert!(refusal(without_store.limits(Limits::default().concurrency(1)).fallback(succeed)).await.contains("store"));
    for limits in [
        Limits::default().rate(0, secs(1)),
        Limits::default().rate_per_key(1, ms(0)),
        Limits::default().concurrency_per_key(0),
    ] {
        assert!(refusal(memory().await.consumer().limits(limits).fallback(succeed)).await.contains("`limits`"));
    }
}
