//! What each feature costs.

use brimful_bench_common::measure::Sample;

use super::{Ratio, Scenario, Target, latency_ratio, speed_ratio};
use crate::contenders::idle::IdleOn;
use crate::contenders::{Contender, Crowd, Feature, OnPostgres, OnPush, OnRedis, Scheduling, Worker};

/// FCM's default quota, in pushes a second.
const FCM_QUOTA: f64 = 10_000.0;
/// Enough recipients to outlast the sender's ramp and the measurement after it.
const PUSH_LATENCY_RECIPIENTS: usize = 400_000;

pub(super) fn scheduling(messages: usize) -> Vec<Scenario> {
    let ordered = |is_on| {
        let who = OnRedis::Scheduling(Scheduling { feature: Feature::Ordered, is_on });
        Contender::Redis { who, messages }
    };
    vec![
        on_each_broker("down-route", "none", Feature::DownRoute, 0.9, messages),
        on_each_broker("fair", "plain", Feature::Fair, 0.5, messages),
        on_each_broker("limits", "none", Feature::Limits, 0.8, messages),
        on_each_broker("auto", "best", Feature::AutoConcurrency, 0.9, messages / 5),
        Scenario {
            name: "redis-ordered",
            contenders: vec![("brimful", ordered(true)), ("unordered", ordered(false))],
            ratios: vec![Ratio::against("unordered", "redis-ordered/unordered", 0.4)],
        },
    ]
}

pub(super) fn tracking(messages: usize) -> Vec<Scenario> {
    let mut lookups = on_each_broker("lookup-backlog", "small", Feature::LargeBacklog, 0.7, messages);
    for ratio in &mut lookups.ratios {
        // The worse of lookups by id and by key.
        ratio.of = |all| {
            let both = |pair: &[Sample]| [speed_ratio(pair[0], pair[1]), latency_ratio(pair[1], pair[0])];
            all.chunks(2).flat_map(both).fold(f64::NAN, f64::min)
        };
    }
    vec![on_each_broker("keep-finished", "off", Feature::KeepFinished, 0.6, messages), lookups]
}

pub(super) fn idle_queues() -> Scenario {
    let brokers = [("sqlite", IdleOn::Sqlite), ("postgres", IdleOn::Postgres), ("redis", IdleOn::Redis)];
    let pairs = brokers.map(|(broker, on)| (broker, [500, 1].map(|queues| Contender::Idle { on, queues })));
    // The highest of the brokers' own.
    for_each_broker("idle-queues", "one", pairs, Target::AtMost(20.0), |all| {
        all.chunks(2)
            .map(|pair| pair[0].cpu_micros_per_message / pair[1].cpu_micros_per_message)
            .fold(f64::NAN, f64::max)
    })
}

/// A feature against its absence. The ratio is the lowest of the brokers' own.
fn on_each_broker(name: &'static str, without: &str, feature: Feature, at_least: f64, messages: usize) -> Scenario {
    let sides = [true, false].map(|is_on| Scheduling { feature, is_on });
    let pairs = [
        ("sqlite", sides.map(|side| Contender::SqliteScheduling { side, messages })),
        ("postgres", sides.map(|side| Contender::Postgres { who: OnPostgres::Scheduling(side), messages })),
        ("redis", sides.map(|side| Contender::Redis { who: OnRedis::Scheduling(side), messages })),
    ];
    for_each_broker(name, without, pairs, Target::AtLeast(at_least), |all| {
        all.chunks(2).map(|pair| speed_ratio(pair[0], pair[1])).fold(f64::NAN, f64::min)
    })
}

/// One ratio over all the brokers' pairs of contenders, and then each broker's own as `RATIO:BROKER`.
fn for_each_broker(
    name: &'static str,
    other: &str,
    pairs: [(&'static str, [Contender; 2]); 3],
    target: Target,
    of: fn(&[Sample]) -> f64,
) -> Scenario {
    let ratio = |suffix: &str, between| Ratio {
        name: format!("{name}/{other}{suffix}").leak(),
        target,
        between,
        of,
        memory_target: None,
    };
    let (mut contenders, mut ratios) = (Vec::new(), Vec::new());
    for (broker, [first, second]) in pairs {
        let second_name: &str = format!("{broker}, {other}").leak();
        contenders.extend([(broker, first), (second_name, second)]);
        ratios.push(ratio(&format!(":{broker}"), vec![broker, second_name]));
    }
    ratios.insert(0, ratio("", contenders.iter().map(|(name, _)| *name).collect()));
    Scenario { name, contenders, ratios }
}

pub(super) fn workers(messages: usize) -> Vec<Scenario> {
    let worker = |who, messages| Contender::Redis { who: OnRedis::Worker(who), messages };
    let others =
        [("dramatiq", Worker::Dramatiq), ("taskiq", Worker::Taskiq), ("arq", Worker::Arq), ("saq", Worker::Saq)];
    let mut in_python = vec![
        ("brimful", worker(Worker::PythonDef, messages)),
        ("brimful, async", worker(Worker::PythonAsync, messages)),
        ("celery", worker(Worker::Celery, messages / 20)),
    ];
    in_python.extend(others.map(|(name, who)| (name, worker(who, messages / 10))));
    let against_the_best = Ratio {
        between: ["brimful, async"].into_iter().chain(others.map(|(name, _)| name)).collect(),
        of: |all| all[1..].iter().map(|peer| speed_ratio(all[0], *peer)).fold(f64::NAN, f64::min),
        ..Ratio::against("", "python-worker/best", 4.0)
    };
    vec![
        Scenario {
            name: "node-worker",
            contenders: vec![
                ("brimful", worker(Worker::Node, messages)),
                ("bullmq", worker(Worker::Bullmq, messages / 2)),
            ],
            ratios: vec![Ratio::against("bullmq", "node-worker/bullmq", 5.0)],
        },
        Scenario {
            name: "python-worker",
            contenders: in_python,
            ratios: vec![Ratio::against("celery", "python-worker/celery", 15.0), against_the_best],
        },
    ]
}

pub(super) fn http_route(messages: usize) -> Scenario {
    Scenario {
        name: "http-route",
        contenders: vec![
            ("brimful", Contender::HttpRoute { messages }),
            ("direct", Contender::HttpDirect { messages }),
        ],
        ratios: vec![Ratio::against("direct", "http-route/direct", 0.6)],
    }
}

pub(super) fn push(messages: usize) -> Vec<Scenario> {
    let sender = |who, messages| Contender::Push { who, messages };
    vec![
        Scenario {
            name: "push",
            contenders: vec![
                ("brimful", sender(OnPush::Unlimited, messages / 2)),
                ("firebase-admin", sender(OnPush::FirebaseAdmin, messages / 4)),
            ],
            ratios: vec![Ratio {
                memory_target: Some(Target::AtMost(0.25)),
                ..Ratio::against("firebase-admin", "push/firebase-admin", 3.0)
            }],
        },
        Scenario {
            name: "push-latency",
            contenders: vec![("brimful", sender(OnPush::Default, PUSH_LATENCY_RECIPIENTS))],
            ratios: vec![Ratio {
                name: "push-latency/quota",
                target: Target::AtLeast(0.95),
                between: vec!["brimful"],
                of: |all| all[0].messages_per_second / FCM_QUOTA,
                memory_target: None,
            }],
        },
    ]
}

pub(super) fn once_crowd() -> Scenario {
    let all = [
        ("creator", Crowd::CreatorAlone),
        ("sqlite", Crowd::OnSqlite),
        ("redis", Crowd::OnRedis),
        ("postgres", Crowd::OnPostgres),
    ];
    Scenario {
        name: "once-crowd",
        contenders: all.map(|(name, crowd)| (name, Contender::Crowd(crowd))).into(),
        ratios: vec![Ratio {
            name: "once-crowd/creator",
            target: Target::AtMost(1.5),
            between: all.map(|(name, _)| name).into(),
            of: |all| all[1..].iter().map(|store| latency_ratio(*store, all[0])).fold(f64::NAN, f64::max),
            memory_target: None,
        }],
    }
}
