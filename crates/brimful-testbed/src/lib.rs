//! Real servers on loopback ports, for Brimful's tests and benchmark.
//!
//! Starting a server blocks, and panics if it fails, so no test is ever skipped. A server stops when it is dropped.
//! Redis is `redis-server`, or the program that `BRIMFUL_REDIS_SERVER` names. PostgreSQL comes from the folder that
//! `BRIMFUL_POSTGRES_BIN` names, or else is Debian's newest, or else the one on the `PATH`.
//! RabbitMQ comes from the folder that `BRIMFUL_RABBITMQ_BIN` names, or else from `target/rabbitmq`, or else is Debian's.

mod cluster;
mod daemon;
pub mod fcm;
mod kafka;
mod pgbouncer;
mod ports;
mod postgres;
mod proxy;
mod rabbitmq;
mod redis;
mod relay;
mod resp;
mod sentinel;
mod sqs;
mod tls;
mod waiting;

pub use self::cluster::Cluster;
pub use self::kafka::Kafka;
pub use self::pgbouncer::PgBouncer;
pub use self::ports::free_port;
pub use self::postgres::{Database, Postgres};
pub use self::proxy::Proxy;
pub use self::rabbitmq::RabbitMq;
pub use self::redis::Redis;
pub use self::relay::Relay;
pub use self::resp::Reply;
pub use self::sentinel::Sentinel;
pub use self::sqs::Sqs;
pub use self::tls::{TlsCluster, TlsRedis, certify};
pub use self::waiting::{eventually, in_time};

/// Makes a test of each listed function. The test passes the function and a new fixture to the caller's `fixture::run`.
#[macro_export]
macro_rules! cases {
    ($fixture:expr; $($module:ident: [$($case:ident,)*])*) => {
        $($(
            #[tokio::test]
            async fn $case() {
                fixture::run($fixture, $module::$case).await;
            }
        )*)*
    };
}

/// The Python that has the packages of `scripts/requirements.txt`.
pub fn python() -> std::process::Command {
    std::process::Command::new(python_venv().join("bin/python"))
}

fn python_venv() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/python")
}
