//! Runs the suite on each of Brimful's brokers.

mod minimal;
mod rabbitmq;
mod sqs;

use brimful_conformance::{Expectations, Fixture};
use brimful_testbed::{Kafka, PgBouncer, Postgres, Redis};

macro_rules! brokers {
    ($($name:ident: $fixture:expr,)*) => {
        $(mod $name {
            use super::*;

            brimful_conformance::suite!($fixture);
        })*
    };
}

brokers! {
    memory: at(|| "memory://".to_owned()),
    memory_minimal: minimal::fixture(),
    sqlite: sqlite(),
    postgres: postgres(),
    pgbouncer: pgbouncer(),
    rabbitmq_quorum: rabbitmq::fixture(false),
    rabbitmq_single_active: rabbitmq::fixture(true),
    redis_stream: redis_stream(),
    redis_list: redis_list(),
    sqs_standard: sqs::standard(),
    sqs_fifo: sqs::fifo(),
    kafka: kafka(),
}

/// `url` owns the server or the folder, and keeps it until the case ends.
fn at(url: impl Fn() -> String + 'static) -> Fixture {
    Fixture::new(async move || brimful::connect(&url()).await)
}

fn sqlite() -> Fixture {
    let folder = tempfile::tempdir().unwrap();
    at(move || format!("sqlite://{}/queue.db", folder.path().display()))
}

fn postgres() -> Fixture {
    let database = Postgres::database();
    at(move || database.url())
}

fn pgbouncer() -> Fixture {
    let pooler = PgBouncer::start(&Postgres::database());
    at(move || pooler.url())
}

fn redis_stream() -> Fixture {
    let server = Redis::start();
    at(move || server.url()).expecting(Expectations {
        refuses_stale_acks: false,
        // A pending entry has no room for a lease's id, so the delivery count tells its leases apart.
        unique_receipts: false,
        // A stream's entries belong to no group.
        removing_a_group_drops_its_backlog: false,
        ..Expectations::default()
    })
}

fn redis_list() -> Fixture {
    let server = Redis::start();
    at(move || format!("{}?type=list", server.url()))
        .expecting(Expectations { publish_gives_delivery_id: false, ..Expectations::default() })
}

fn kafka() -> Fixture {
    let url = Kafka::shared().url();
    // A group spans topics, so cases in one group would share their rebalances.
    let open = |broker: &brimful::Broker, name: &str| broker.queue(name).with_group(name).with_create(true);
    at(move || url.clone()).with_queue(open).expecting(Expectations {
        removes_groups: false,
        takes_delays: false,
        consumers_share_messages: false,
        ..Expectations::default()
    })
}
