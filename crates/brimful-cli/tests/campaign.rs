//! Short fault campaigns. `scripts/campaign` runs long ones.

#![cfg(target_os = "linux")]

use brimful_campaign::{Broker, Plan};

fn plan(broker: Broker, messages: usize, faults: usize) -> Plan {
    let program = vec![env!("CARGO_BIN_EXE_brimful").into()];
    Plan { program, broker, seed: 1, messages, faults, is_planted: false, soak: None }
}

fn holds(plan: &Plan) {
    let findings = plan.run().unwrap();
    assert!(findings.is_clean() && findings.faults.len() == plan.faults, "{findings}");
    assert!(findings.once_keys > 0 && findings.ticks > 0 && findings.limited_runs > 0, "{findings}");
    assert!(!plan.broker.is_own() || (findings.cancels > 0 && findings.absorbed > 0), "{findings}");
}

#[test]
fn on_sqlite() {
    holds(&plan(Broker::Sqlite, 4000, 8));
}

#[test]
fn on_kafka() {
    holds(&plan(Broker::Kafka, 4000, 11));
}

#[test]
fn on_postgres() {
    holds(&plan(Broker::Postgres, 4000, 11));
}

#[test]
fn on_rabbitmq() {
    holds(&plan(Broker::Rabbitmq, 2000, 10));
}

#[test]
fn on_redis() {
    holds(&plan(Broker::Redis, 4000, 11));
}

#[test]
fn on_sqs() {
    holds(&plan(Broker::Sqs, 300, 9));
}

#[test]
fn the_checker_catches_servers_that_break_every_promise() {
    let findings = Plan { is_planted: true, ..plan(Broker::Sqlite, 9000, 8) }.run().unwrap();
    assert!(findings.violations().iter().all(|(_, cases)| !cases.is_empty()), "{findings}");
}
