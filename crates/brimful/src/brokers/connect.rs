//! Chooses a built-in broker by its URL.

use std::sync::Arc;

use brimful_broker::{Backend, Error, Result};

use super::Broker;

const FEATURES: [&str; 6] = ["kafka", "memory", "postgres", "redis", "sqlite", "sqs"];
/// The URL schemes of this build.
const SCHEMES: &[&str] = &[
    #[cfg(feature = "sqlite")]
    "sqlite://",
    #[cfg(feature = "memory")]
    "memory://",
    #[cfg(feature = "redis")]
    "redis://",
    #[cfg(feature = "redis")]
    "rediss://",
    #[cfg(feature = "rabbitmq")]
    "amqp://",
    #[cfg(feature = "rabbitmq")]
    "amqps://",
    #[cfg(feature = "kafka")]
    "kafka://",
    #[cfg(feature = "sqs")]
    "sqs://",
    #[cfg(feature = "postgres")]
    "postgres://",
];

/// Connects to the broker that `url` names.
///
/// | URL | Broker |
/// |---|---|
/// | `sqlite://shop.db`, `sqlite:///var/lib/shop.db` | A durable file, created if missing. Processes on one machine may share it. |
/// | `memory://`, `memory://?partitions=8&capacity=1000` | In this process alone. Each call makes a new, empty broker. |
/// | `redis://host:6379`, `rediss://host?ca_file=ca.pem`, `…?cluster=true`, `…?sentinel=NAME` | Redis or Valkey Streams, with the feature `redis`. |
/// | `redis://host:6379?type=list` | Redis or Valkey lists. |
/// | `amqp://user:password@host:5672/vhost`, `amqps://…?ca_file=ca.pem` | RabbitMQ, with the feature `rabbitmq`. |
/// | `kafka://host:9092,host2:9092?security.protocol=ssl` | Apache Kafka, with the feature `kafka`. |
/// | `sqs://` | Amazon SQS, with the feature `sqs`. The region, credentials and endpoint come from the standard AWS settings. |
/// | `postgres://user:password@host/database?sslmode=verify-full` | PostgreSQL, with the feature `postgres`. |
pub async fn connect(url: &str) -> Result<Broker> {
    open(url).await.map(Broker::from_backend)
}

/// What precedes `://` may be something else, such as the start of a client's command line with its password.
fn is_scheme(text: &str) -> bool {
    const MAX_SCHEME_BYTES: usize = 32;
    text.len() <= MAX_SCHEME_BYTES && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.:".contains(&byte))
}

async fn open(url: &str) -> Result<Arc<dyn Backend>> {
    // The rest of a URL can hold a password, so errors here repeat only the scheme.
    let (scheme, rest) = url.split_once("://").filter(|(scheme, _)| is_scheme(scheme)).unwrap_or_default();
    match (scheme.to_ascii_lowercase().as_str(), rest) {
        #[cfg(feature = "sqlite")]
        ("sqlite", rest) => Ok(Arc::new(brimful_sqlite::Sqlite::open(rest).await?)),
        #[cfg(feature = "memory")]
        ("memory", rest) => Ok(Arc::new(brimful_memory::Memory::open(rest)?)),
        #[cfg(feature = "redis")]
        (scheme @ ("redis" | "rediss"), rest) => {
            Ok(Arc::new(brimful_redis::Redis::open(scheme == "rediss", rest).await?))
        }
        #[cfg(feature = "rabbitmq")]
        (scheme @ ("amqp" | "amqps"), rest) => {
            Ok(Arc::new(brimful_rabbitmq::RabbitMq::open(scheme == "amqps", rest).await?))
        }
        #[cfg(not(feature = "rabbitmq"))]
        (scheme @ ("amqp" | "amqps"), _) => {
            Err(Error::settings(format!("this build has no {scheme}:// broker; enable Brimful's feature `rabbitmq`")))
        }
        #[cfg(feature = "kafka")]
        ("kafka", rest) => Ok(Arc::new(brimful_kafka::Kafka::open(rest).await?)),
        #[cfg(feature = "sqs")]
        ("sqs", rest) => Ok(Arc::new(brimful_sqs::Sqs::open(rest).await?)),
        #[cfg(feature = "postgres")]
        ("postgres" | "postgresql", rest) => Ok(Arc::new(brimful_postgres::Postgres::open(rest).await?)),
        ("", _) => Err(Error::settings(format!("a broker's URL must start with one of {}", SCHEMES.join(", ")))),
        (scheme, _)
            if let Some(feature) = FEATURES.into_iter().find(|feature| scheme.starts_with(feature))
                && !SCHEMES.iter().any(|built| built.starts_with(feature)) =>
        {
            Err(Error::settings(format!("this build has no {scheme}:// broker; enable Brimful's feature `{feature}`")))
        }
        (scheme, _) => {
            Err(Error::settings(format!("this build has no {scheme}:// broker; use one of {}", SCHEMES.join(", "))))
        }
    }
}
