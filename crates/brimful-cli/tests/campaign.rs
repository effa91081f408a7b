//! Short fault campaigns. `scripts/campaign` runs long ones.

#![cfg(target_os = "linux")]

use brimful_campaign::{Broker, Plan};

fn plan(broker: Broker, messages: usize, faults: usize) -> Plan {
    let program = vec![env!("CARGO_BIN_EXE_brimful").into()];
    Plan { program, broker, seed: 1, messages, faults, is_planted: false, soak: None }
}

fn holds(plan: &Plan) {
    let findings = plan.run().unwrap();
    assert!(findings.is_clean() && findings.faults.len() == plan.faults && findings.once_keys > 0, "{findings}");
}

#[test]
fn on_sqlite() {
    holds(&plan(Broker::Sqlite, 4000, 6));
}

#[test]
fn on_kafka() {
    holds(&plan(Broker::Kafka, 4000, 9));
}

#[test]
fn on_postgres() {
    holds(&plan(Broker::Postgres, 4000, 9));
}

#[test]
fn on_rabbitmq() {
    holds(&plan(Broker::Rabbitmq, 2000, 8));
}

#[test]
fn on_redis() {
    holds(&plan(Broker::Redis, 4000, 9));
}

#[test]
fn on_sqs() {
    holds(&plan(Broker::Sqs, 300, 7));
}

#[test]
fn the_checker_catches_servers_that_break_every_promise() {
    let findings = Plan { is_planted: true, ..plan(Broker::Sqlite, 4500, 4) }.run().unwrap();
    let kinds =
        [&findings.lost, &findings.unexplained_duplicates, &findings.order_violations, &findings.double_results];
    assert!(kinds.iter().all(|cases| !cases.is_empty()), "{findings}");
}
