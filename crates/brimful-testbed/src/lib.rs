//! Real servers on loopback ports, for Brimful's tests and benchmark.
//!
//! Each server is synchronous, stops when dropped, and panics if it cannot start, so no test is ever skipped.
//! Redis is `redis-server`, or the program that `BRIMFUL_REDIS_SERVER` names. PostgreSQL is the newest of Debian's, or
//! the one on the `PATH`, or the one in the folder that `BRIMFUL_POSTGRES_BIN` names.

mod cluster;
mod daemon;
pub mod fcm;
mod pgbouncer;
mod postgres;
mod proxy;
mod relay;
mod resp;
mod sentinel;
mod server;
mod sqs;
mod tls;
mod waiting;

use std::time::{Duration, Instant};

pub use self::cluster::Cluster;
pub use self::pgbouncer::PgBouncer;
pub use self::postgres::{Database, Postgres};
pub use self::proxy::Proxy;
pub use self::relay::Relay;
pub use self::resp::Reply;
pub use self::sentinel::Sentinel;
pub use self::server::Redis;
pub use self::sqs::Sqs;
pub use self::tls::{TlsRedis, certify};
pub use self::waiting::{eventually, in_time};

/// Makes each listed function of each module a test, which `rig::run` gives a fixture of its own.
#[macro_export]
macro_rules! cases {
    ($fixture:expr; $($module:ident: [$($case:ident,)*])*) => {
        $($(
            #[tokio::test]
            async fn $case() {
                rig::run($fixture, $module::$case).await;
            }
        )*)*
    };
}

/// The Python that has the packages of `scripts/requirements.txt`.
pub fn python() -> std::process::Command {
    std::process::Command::new(python_home().join("bin/python"))
}

fn python_home() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/python")
}

const PATIENCE: Duration = Duration::from_secs(60);

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
