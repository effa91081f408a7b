//! Consuming and publishing on each broker.

use super::{Ratio, Scenario, Target, latency_ratio, speed_ratio};
use crate::contenders::{Backlog, Contender, OnKafka, OnPostgres, OnRabbitMq, OnRedis, OnSqs};

/// The fewest SQS calls for one message: one receive and one delete serve ten messages.
const FEWEST_SQS_CALLS: f64 = 0.2;
/// The SQS skew load, which `--quick` does not reduce: a shorter run would be mostly its last slow message.
const SQS_SKEW_MESSAGES: usize = 8000;
/// Three messages for each key, and enough that the time to join the group is small beside the run.
const KAFKA_SKEW_MESSAGES: usize = 30_000;

pub(super) fn embedded(messages: usize) -> Vec<Scenario> {
    let sqlite = |messages, keyed, backlog| Contender::Sqlite { messages, keyed, backlog };
    vec![
        Scenario {
            name: "memory",
            contenders: vec![("brimful", Contender::Memory { messages }), ("channel", Contender::Channel { messages })],
            ratios: vec![Ratio::against("channel", "memory/channel", 0.6)],
        },
        Scenario {
            name: "memory-cores",
            contenders: [("brimful", 2), ("one", 1)]
                .map(|(name, cores)| (name, Contender::MemoryOnCores { cores, messages }))
                .into(),
            ratios: vec![Ratio::against("one", "memory-cores/one", 1.6)],
        },
        Scenario {
            name: "sqlite",
            contenders: vec![
                ("brimful", sqlite(messages, false, Backlog::None)),
                ("bare", Contender::BareSqlite { messages }),
            ],
            ratios: vec![Ratio::against("bare", "sqlite/bare", 1.0)],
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

pub(super) fn redis(messages: usize) -> Vec<Scenario> {
    let standard = |who| Contender::Redis { who, messages };
    let one_at_a_time = |who| Contender::Redis { who, messages: messages / 400 };
    vec![
        Scenario {
            name: "redis-stream",
            contenders: vec![
                ("brimful", standard(OnRedis::Stream)),
                ("bare", standard(OnRedis::BareStream)),
                ("limit", standard(OnRedis::OverlappedStream)),
                ("spring", standard(OnRedis::Spring { batches_acks: false })),
                ("spring-batched", standard(OnRedis::Spring { batches_acks: true })),
                ("brimful, trim", standard(OnRedis::TrimmedStream)),
                ("ruststream", standard(OnRedis::RustStream)),
                ("ruststream-best", standard(OnRedis::BestRustStream)),
                ("metrics on", standard(OnRedis::MeteredStream)),
                ("apalis", standard(OnRedis::Apalis)),
                ("bullmq", Contender::Redis { who: OnRedis::BullMq, messages: messages / 2 }),
            ],
            ratios: vec![
                Ratio::against("bare", "redis-stream/bare", 1.6),
                Ratio::against("limit", "redis-stream/limit", 0.9),
                Ratio::against("spring", "redis-stream/spring", 5.0),
                Ratio::without_target("spring-batched", "redis-stream/spring-batched"),
                Ratio::against("ruststream-best", "redis-stream/ruststream-best", 1.3),
                Ratio { between: vec!["metrics on", "brimful"], ..Ratio::against("brimful", "metrics-on/off", 0.9) },
                Ratio::against("ruststream", "redis-stream/ruststream", 1.5),
                Ratio::against("apalis", "redis-stream/apalis", 4.0),
                Ratio {
                    between: vec!["brimful, trim", "bullmq"],
                    memory_target: Some(Target::AtMost(0.2)),
                    ..Ratio::against("bullmq", "redis-stream/bullmq", 12.0)
                },
            ],
        },
        Scenario {
            name: "redis-tls",
            contenders: [("brimful", false), ("bare", true)]
                .map(|(name, is_bare)| (name, Contender::RedisTls { is_bare, messages }))
                .into(),
            ratios: vec![Ratio::against("bare", "redis-tls/bare", 1.3)],
        },
        Scenario {
            name: "redis-list",
            contenders: vec![("brimful", standard(OnRedis::List)), ("bare", standard(OnRedis::BareList))],
            ratios: vec![Ratio::against("bare", "redis-list/bare", 0.45)],
        },
        Scenario {
            name: "redis-publish",
            contenders: vec![("brimful", standard(OnRedis::Publishers)), ("bare", standard(OnRedis::BarePublishers))],
            ratios: vec![Ratio::against("bare", "redis-publish/bare", 1.1)],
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

pub(super) fn sqs(messages: usize) -> Vec<Scenario> {
    let skewed = |who| Contender::Sqs { who, messages: SQS_SKEW_MESSAGES };
    let instant = Contender::Sqs { who: OnSqs::Instant, messages: messages / 10 };
    vec![
        Scenario {
            name: "sqs-skew",
            contenders: vec![
                ("brimful", skewed(OnSqs::Skewed)),
                ("sqs-consumer", skewed(OnSqs::SqsConsumer { batch_size: 10 })),
                ("sqs-consumer-best", skewed(OnSqs::SqsConsumer { batch_size: 1 })),
                ("spring", skewed(OnSqs::Spring { is_tuned: false })),
                ("spring-best", skewed(OnSqs::Spring { is_tuned: true })),
            ],
            ratios: vec![
                Ratio {
                    name: "sqs-skew/ideal",
                    target: Target::AtLeast(0.95),
                    between: vec!["brimful"],
                    of: |all| all[0].busy_slots.unwrap_or(f64::NAN),
                    memory_target: None,
                },
                Ratio::against("sqs-consumer", "sqs-skew/sqs-consumer", 5.0),
                Ratio::without_target("sqs-consumer-best", "sqs-skew/sqs-consumer-best"),
                Ratio::against("spring", "sqs-skew/spring", 1.5),
                Ratio::against("spring-best", "sqs-skew/spring-best", 1.0),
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

pub(super) fn postgres(messages: usize) -> Vec<Scenario> {
    let ours = |messages, keyed, backlog| Contender::Postgres { who: OnPostgres::Brimful { keyed, backlog }, messages };
    vec![
        Scenario {
            name: "postgres",
            contenders: vec![
                ("brimful", ours(messages, false, Backlog::None)),
                ("bare", Contender::Postgres { who: OnPostgres::Bare, messages }),
                ("river", Contender::Postgres { who: OnPostgres::River, messages: messages / 2 }),
            ],
            ratios: vec![Ratio::against("bare", "postgres/bare", 1.0), Ratio::against("river", "postgres/river", 3.0)],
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

pub(super) fn kafka(messages: usize) -> Vec<Scenario> {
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

pub(super) fn rabbitmq(messages: usize) -> Scenario {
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
