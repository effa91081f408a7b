//! Workers in Python and Node.js, ours and the peers'. `workers/trial.py` loads and times them.

use std::process::Command;

use anyhow::Result;
use brimful_bench_common::load;
use brimful_bench_common::measure::Sample;

use serde::{Deserialize, Serialize};

use crate::child;

/// Each is serialized as its name in `workers/contenders.py`.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Worker {
    Node,
    PythonDef,
    PythonAsync,
    Bullmq,
    Celery,
    Dramatiq,
    Taskiq,
    Arq,
    Saq,
}

pub fn load(who: Worker, port: u16, messages: usize) -> Result<()> {
    let lines = (0..messages).map(load::body).collect::<Vec<_>>().join(&b'\n');
    child::run(&mut command("load", who, port, messages)?, &lines).map(drop)
}

pub fn run(who: Worker, port: u16, messages: usize) -> Result<Sample> {
    child::sample(command("run", who, port, messages)?.arg(std::env::current_exe()?).arg("brimful"))
}

fn command(step: &str, who: Worker, port: u16, messages: usize) -> Result<Command> {
    let name = serde_json::to_string(&who)?.replace('"', "");
    let mut command = Command::new(child::in_bench("target/python/bin/python"));
    command.arg("-B").arg(child::in_bench("workers/trial.py")).args([
        step,
        &name,
        &port.to_string(),
        &messages.to_string(),
    ]);
    Ok(command)
}
