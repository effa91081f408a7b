//! The contenders on SQS, and the SQS emulator that they use.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use brimful::{Broker, Queue};
use brimful_bench_common::load::QUEUE;
use brimful_bench_common::measure::Sample;
use brimful_sqs::Sqs;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use super::{ours, spring};
use crate::child;

/// Spring consumes this many messages that take no time first, so that the JVM compiles the hot code.
const WARM_UP_MESSAGES: usize = 5000;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum OnSqs {
    Skewed,
    Instant,
    SqsConsumer { batch_size: usize },
    Spring { is_tuned: bool },
}

impl OnSqs {
    /// What `bench/prepare` must install for this contender.
    pub fn needs(self) -> &'static [&'static str] {
        if self.warms_up() { &["sqs", "spring"] } else { &["sqs"] }
    }

    pub fn warms_up(self) -> bool {
        matches!(self, Self::Spring { .. })
    }

    pub fn load(self, port: u16, messages: usize) -> Result<()> {
        let fill = |name, durations: Vec<Duration>| {
            let message = |(number, duration): (_, Duration)| {
                ours::message(number).with_header("millis", duration.as_millis().to_string())
            };
            Runtime::new()?
                .block_on(ours::publish_all(&queue(port, name), durations.into_iter().enumerate().map(message)))
        };
        if self.warms_up() {
            fill("warm-up", vec![Duration::ZERO; WARM_UP_MESSAGES])?;
        }
        fill(QUEUE, ours::skewed_durations(messages))
    }

    pub fn run(self, port: u16, messages: usize) -> Result<Sample> {
        match self {
            Self::Skewed => Runtime::new()?.block_on(ours::consume_skewed_load(queue(port, QUEUE), messages)),
            Self::Instant => {
                Runtime::new()?.block_on(ours::consume_standard_load(queue(port, QUEUE).consumer(), messages))
            }
            Self::SqsConsumer { batch_size } => {
                let mut peer = node("sqs/trial.js");
                brimful_testbed::Sqs::aim(&mut peer, &endpoint(port));
                child::sample(peer.args([port.to_string(), messages.to_string(), batch_size.to_string()]))
            }
            Self::Spring { is_tuned } => {
                let mut peer = spring::command("OnSqs");
                brimful_testbed::Sqs::aim(&mut peer, &endpoint(port));
                peer.args([port.into(), WARM_UP_MESSAGES, messages].map(|number| number.to_string()));
                child::sample(peer.arg(if is_tuned { "best" } else { "defaults" }))
            }
        }
    }
}

fn endpoint(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

fn queue(port: u16, name: &str) -> Queue {
    Broker::from_backend(Arc::new(Sqs::on_emulator(&endpoint(port)))).queue(name).with_create(true)
}

fn node(script: &str) -> Command {
    let mut command = Command::new(child::in_bench("target/node/bin/node"));
    command.arg("--no-warnings").arg(child::in_bench(script));
    command
}

pub struct Emulator {
    pub port: u16,
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Emulator {
    pub fn start() -> Result<Self> {
        let mut process = node("sqs/emulator.js").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        Ok(Self { port: lines.next().context("the SQS emulator did not start")??.parse()?, process, lines })
    }

    /// How many calls the emulator has had so far.
    pub fn calls(&mut self) -> Result<f64> {
        writeln!(self.process.stdin.as_ref().expect("it is piped"))?;
        Ok(self.lines.next().context("the SQS emulator has ended")??.parse()?)
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        // `wait` closes the emulator's input, which makes it exit.
        let _ = self.process.wait();
    }
}
