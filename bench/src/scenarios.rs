//! The scenarios: their contenders, their ratios and the targets.

use brimful_bench_common::measure::Sample;
use clap::builder::PossibleValuesParser;

use crate::contenders::{
    Backlog, Contender, Crowd, Feature, OnKafka, OnPostgres, OnPush, OnRabbitMq, OnRedis, OnSqs, Scheduling, Worker,
};

/// FCM's default quota, in pushes a second.
const FCM_QUOTA: f64 = 10_000.0;
/// The fewest SQS calls for one message: one receive and one delete serve ten messages.
const FEWEST_SQS_CALLS: f64 = 0.2;
/// The SQS skew load, which `--quick` does not reduce: a shorter run would be mostly its last slow message.
const SQS_SKEW_MESSAGES: usize = 8000;
/// Three messages for each key, and enough that the time to join the group is small beside the run.
const KAFKA_SKEW_MESSAGES: usize = 30_000;
/// Enough recipients to outlast the sender's ramp and the measurement after it.
const PUSH_LATENCY_RECIPIENTS: usize = 400_000;

pub struct Scenario {
    pub name: &'static str,
    pub contenders: Vec<(&'static str, Contender)>,
    pub ratios: Vec<Ratio>,
}

pub struct Ratio {
    pub name: &'static str,
    pub target: Target,
    /// The contenders that it needs.
    pub between: Vec<&'static str>,
    /// Computes the ratio from those contenders' medians, in the same order.
    pub of: fn(&[Sample]) -> f64,
    /// A target for the first contender's peak memory, as a share of the second's.
    pub memory_target: Option<Target>,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Ratio {
    /// Brimful's speed_ratio as a multiple of another contender's.
    fn against(other: &'static str, name: &'static str, at_least: f64) -> Self {
        let (target, between) = (Target::AtLeast(at_least), vec!["brimful", other]);
        Self { name, target, between, of: |both| speed_ratio(both[0], both[1]), memory_target: None }
    }
}

impl Scenario {
    /// Keeps the ratios that were named, and the contenders that those need. No names means all.
    pub fn narrowed_to(mut self, names: &[String]) -> Option<Self> {
        let is_named = |name: &str| names.is_empty() || names.iter().any(|named| named == name);
        let without_broker = |name: &'static str| name.split_once(':').map_or(name, |(ratio, _)| ratio);
        self.ratios.retain(|ratio| [self.name, ratio.name, without_broker(ratio.name)].into_iter().any(is_named));
        self.contenders.retain(|(name, _)| self.ratios.iter().any(|ratio| ratio.between.contains(name)));
        (!self.ratios.is_empty()).then_some(self)
    }

    /// A scenario that is bound by waits, and not by the processor, is long and varies little, and one with a slow load
    /// is long too. Each gets fewer rounds.
    pub fn rounds(&self, asked: usize) -> usize {
        match self.name {
            "push-latency" => 1,
            "auto" | "kafka-skew" | "lookup-backlog" | "python-worker" | "skew" | "sqs-skew" | "sqs-calls" => {
                asked.min(3)
            }
            _ => asked,
        }
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.ratios.iter().map(|ratio| ratio.name))
    }
}

pub fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(all(0).iter().flat_map(Scenario::names))
}

fn speed_ratio(ours: Sample, theirs: Sample) -> f64 {
    ours.messages_per_second / theirs.messages_per_second
}

fn latency_ratio(ours: Sample, theirs: Sample) -> f64 {
    ours.latency_micros.unwrap_or(f64::NAN) / theirs.latency_micros.unwrap_or(f64::NAN)
}

/// `messages` is the standard load. A slow contender gets a fraction of it, so that its trial stays short.
pub fn all(messages: usize) -> Vec<Scenario> {
    let parts = [embedded, redis, sqs, postgres, kafka, scheduling, tracking, workers, push]
        .into_iter()
        .flat_map(|part| part(messages));
    parts.chain([rabbitmq(messages / 2), http_route(messages), once_crowd()]).collect()
}

fn rabbitmq(messages: usize) -> Scenario {
    let bare = |prefetch| OnRabbitMq::Bare { prefetch };
    let all = [
        ("brimful", OnRabbitMq::Brimful),
        ("bare, 500", bare(500)),
        ("bare, 2000", bare(2000)),
        ("bare, 8000", bare(8000)),
    ];
    Scenario {
        name: "rabbitmq",
        contenders: all.map(|(name, who)| (name, Contender::RabbitMq { who, messages })).into(),
        ratios: vec![Ratio {
            name: "rabbitmq/bare",
            target: Target::AtLeast(0.9),
            between: all.map(|(name, _)| name).into(),
            // Against the best prefetch.
            of: |all| all[1..].iter().map(|bare| speed_ratio(all[0], *bare)).fold(f64::NAN, f64::min),
            memory_target: None,
        }],
    }
}

fn http_route(messages: usize) -> Scenario {
    Scenario {
        name: "http-route",
        contenders: vec![
            ("brimful", Contender::HttpRoute { messages }),
            ("direct", Contender::HttpDirect { messages }),
        ],
        ratios: vec![Ratio::against("direct", "http-route/direct", 0.5)],
    }
}

fn kafka(messages: usize) -> Vec<Scenario> {
    // The standard load would take little longer than joining the group.
    let long = |who| Contender::Kafka { who, messages: messages * 5 };
    vec![
        Scenario {
            name: "kafka",
            contenders: vec![
                ("brimful", long(OnKafka::Brimful { ordered: false })),
                ("bare", long(OnKafka::Bare)),
                ("brimful, ordered", long(OnKafka::Brimful { ordered: true })),
                ("parallel-consumer", long(OnKafka::ParallelConsumer)),
            ],
            ratios: vec![
                Ratio::against("bare", "kafka/bare", 0.8),
                Ratio {
                    between: vec!["brimful, ordered", "parallel-consumer"],
                    ..Ratio::against("parallel-consumer", "kafka/parallel-consumer", 3.0)
                },
            ],
        },
        Scenario {
            name: "kafka-skew",
            contenders: vec![("brimful", Contender::Kafka { who: OnKafka::Skewed, messages: KAFKA_SKEW_MESSAGES })],
            ratios: vec![Ratio {
                name: "kafka-skew/ideal",
                target: Target::AtLeast(0.95),
                between: vec!["brimful"],
                of: |all| all[0].busy_slots.unwrap_or(f64::NAN),
                memory_target: None,
            }],
        },
    ]
}

fn scheduling(messages: usize) -> Vec<Scenario> {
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

fn tracking(messages: usize) -> Vec<Scenario> {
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

/// A feature against its absence. The ratio is the lowest of the brokers' own, which follow it as `RATIO:BROKER`.
fn on_each_broker(name: &'static str, without: &str, feature: Feature, at_least: f64, messages: usize) -> Scenario {
    let brokers = |is_on| {
        let side = Scheduling { feature, is_on };
        [
            ("sqlite", Contender::SqliteScheduling { side, messages }),
            ("postgres", Contender::Postgres { who: OnPostgres::Scheduling(side), messages }),
            ("redis", Contender::Redis { who: OnRedis::Scheduling(side), messages }),
        ]
    };
    let lowest = |suffix: &str, between| Ratio {
        name: format!("{name}/{without}{suffix}").leak(),
        target: Target::AtLeast(at_least),
        between,
        of: |all| all.chunks(2).map(|pair| speed_ratio(pair[0], pair[1])).fold(f64::NAN, f64::min),
        memory_target: None,
    };
    let (mut contenders, mut ratios) = (Vec::new(), Vec::new());
    for ((broker, on), (_, off)) in brokers(true).into_iter().zip(brokers(false)) {
        let plain: &str = format!("{broker}, {without}").leak();
        contenders.extend([(broker, on), (plain, off)]);
        ratios.push(lowest(&format!(":{broker}"), vec![broker, plain]));
    }
    ratios.insert(0, lowest("", contenders.iter().map(|(name, _)| *name).collect()));
    Scenario { name, contenders, ratios }
}

fn workers(messages: usize) -> Vec<Scenario> {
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

fn push(messages: usize) -> Vec<Scenario> {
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

fn once_crowd() -> Scenario {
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

fn embedded(messages: usize) -> Vec<Scenario> {
    let sqlite = |messages, keyed, backlog| Contender::Sqlite { messages, keyed, backlog };
    vec![
        Scenario {
            name: "memory",
            contenders: vec![("brimful", Contender::Memory { messages }), ("channel", Contender::Channel { messages })],
            ratios: vec![Ratio::against("channel", "memory/channel", 0.5)],
        },
        Scenario {
            name: "sqlite",
            contenders: vec![
                ("brimful", sqlite(messages, false, Backlog::None)),
                ("bare", Contender::BareSqlite { messages }),
            ],
            ratios: vec![Ratio::against("bare", "sqlite/bare", 0.6)],
        },
        Scenario {
            name: "sqlite-publish",
            contenders: vec![
                ("brimful", Contender::SqlitePublishers { messages }),
                ("single", Contender::CommitEach { messages: messages / 20 }),
            ],
            ratios: vec![Ratio::against("single", "sqlite-publish/single", 20.0)],
        },
        Scenario {
            name: "sqlite-backlog",
            contenders: vec![
                ("small", sqlite(messages, false, Backlog::None)),
                ("ready", sqlite(messages * 10, false, Backlog::None)),
                ("delayed", sqlite(messages, false, Backlog::Delayed(messages * 9))),
                ("small, ordered", sqlite(messages, true, Backlog::None)),
                ("blocked, ordered", sqlite(messages, true, Backlog::Blocked(messages * 9))),
            ],
            ratios: vec![Ratio {
                name: "sqlite-backlog/small",
                target: Target::AtLeast(0.8),
                between: vec!["small", "ready", "delayed", "small, ordered", "blocked, ordered"],
                of: |all| speed_ratio(all[1], all[0]).min(speed_ratio(all[2], all[0])).min(speed_ratio(all[4], all[3])),
                memory_target: None,
            }],
        },
        Scenario {
            name: "skew",
            contenders: vec![("brimful", Contender::Skew { messages: messages / 25 })],
            ratios: vec![Ratio {
                name: "skew/ideal",
                target: Target::AtLeast(0.98),
                between: vec!["brimful"],
                of: |all| all[0].busy_slots.unwrap_or(f64::NAN),
                memory_target: None,
            }],
        },
    ]
}

fn redis(messages: usize) -> Vec<Scenario> {
    let standard = |who| Contender::Redis { who, messages };
    let one_at_a_time = |who| Contender::Redis { who, messages: messages / 400 };
    vec![
        Scenario {
            name: "redis-stream",
            contenders: vec![
                ("brimful", standard(OnRedis::Stream)),
                ("bare", standard(OnRedis::BareStream)),
                ("ruststream", standard(OnRedis::RustStream)),
                ("ruststream-best", standard(OnRedis::BestRustStream)),
                ("metrics on", standard(OnRedis::MeteredStream)),
                ("apalis", standard(OnRedis::Apalis)),
                ("bullmq", Contender::Redis { who: OnRedis::BullMq, messages: messages / 2 }),
            ],
            ratios: vec![
                Ratio::against("bare", "redis-stream/bare", 1.3),
                Ratio::against("ruststream-best", "redis-stream/ruststream-best", 1.05),
                Ratio { between: vec!["metrics on", "brimful"], ..Ratio::against("brimful", "metrics-on/off", 0.9) },
                Ratio::against("ruststream", "redis-stream/ruststream", 1.5),
                Ratio::against("apalis", "redis-stream/apalis", 4.0),
                Ratio {
                    memory_target: Some(Target::AtMost(0.2)),
                    ..Ratio::against("bullmq", "redis-stream/bullmq", 12.0)
                },
            ],
        },
        Scenario {
            name: "redis-list",
            contenders: vec![("brimful", standard(OnRedis::List)), ("bare", standard(OnRedis::BareList))],
            ratios: vec![Ratio::against("bare", "redis-list/bare", 0.35)],
        },
        Scenario {
            name: "redis-publish",
            contenders: vec![("brimful", standard(OnRedis::Publishers)), ("bare", standard(OnRedis::BarePublishers))],
            ratios: vec![Ratio::against("bare", "redis-publish/bare", 0.7)],
        },
        Scenario {
            name: "redis-latency",
            contenders: vec![
                ("brimful", one_at_a_time(OnRedis::Latency)),
                ("bare", one_at_a_time(OnRedis::BareLatency)),
            ],
            ratios: vec![Ratio {
                name: "redis-latency/bare",
                target: Target::AtMost(1.5),
                between: vec!["brimful", "bare"],
                of: |both| latency_ratio(both[0], both[1]),
                memory_target: None,
            }],
        },
    ]
}

fn sqs(messages: usize) -> Vec<Scenario> {
    let skewed = |who| Contender::Sqs { who, messages: SQS_SKEW_MESSAGES };
    let instant = Contender::Sqs { who: OnSqs::Instant, messages: messages / 10 };
    vec![
        Scenario {
            name: "sqs-skew",
            contenders: vec![("brimful", skewed(OnSqs::Skewed)), ("sqs-consumer", skewed(OnSqs::SqsConsumer))],
            ratios: vec![
                Ratio {
                    name: "sqs-skew/ideal",
                    target: Target::AtLeast(0.95),
                    between: vec!["brimful"],
                    of: |all| all[0].busy_slots.unwrap_or(f64::NAN),
                    memory_target: None,
                },
                Ratio::against("sqs-consumer", "sqs-skew/sqs-consumer", 5.0),
            ],
        },
        Scenario {
            name: "sqs-calls",
            contenders: vec![("skewed", skewed(OnSqs::Skewed)), ("instant", instant)],
            ratios: vec![Ratio {
                name: "sqs-calls/least",
                target: Target::AtMost(1.15),
                between: vec!["skewed", "instant"],
                of: |all| all.iter().filter_map(|one| one.billed_calls).fold(f64::NAN, f64::max) / FEWEST_SQS_CALLS,
                memory_target: None,
            }],
        },
    ]
}

fn postgres(messages: usize) -> Vec<Scenario> {
    let ours = |messages, keyed, backlog| Contender::Postgres { who: OnPostgres::Brimful { keyed, backlog }, messages };
    vec![
        Scenario {
            name: "postgres",
            contenders: vec![
                ("brimful", ours(messages, false, Backlog::None)),
                ("bare", Contender::Postgres { who: OnPostgres::Bare, messages }),
                ("bullmq", Contender::Postgres { who: OnPostgres::BullMq, messages: messages / 10 }),
            ],
            ratios: vec![
                Ratio::against("bare", "postgres/bare", 0.7),
                Ratio::against("bullmq", "postgres/bullmq", 4.0),
            ],
        },
        Scenario {
            name: "postgres-backlog",
            contenders: vec![
                ("small", ours(messages, false, Backlog::None)),
                ("ready", ours(messages * 10, false, Backlog::None)),
                ("small, ordered", ours(messages, true, Backlog::None)),
                ("blocked, ordered", ours(messages, true, Backlog::Blocked(messages * 9))),
            ],
            ratios: vec![Ratio {
                name: "postgres-backlog/small",
                target: Target::AtLeast(0.7),
                between: vec!["small", "ready", "small, ordered", "blocked, ordered"],
                of: |all| speed_ratio(all[1], all[0]).min(speed_ratio(all[3], all[2])),
                memory_target: None,
            }],
        },
    ]
}
