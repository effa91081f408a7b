//! BullMQ and River, which store jobs in their own formats. Each has a program that loads a trial or runs it.

use std::process::Command;

use anyhow::Result;
use brimful_bench_common::load;
use brimful_bench_common::measure::Sample;

use crate::child;

#[derive(Clone, Copy)]
pub enum JobQueue {
    BullMq,
    River,
}

impl JobQueue {
    pub fn load(self, url: &str, messages: usize) -> Result<()> {
        let lines = (0..messages).map(load::body).collect::<Vec<_>>().join(&b'\n');
        child::run(&mut self.command("load", url, messages), &lines).map(drop)
    }

    pub fn run(self, url: &str, messages: usize) -> Result<Sample> {
        child::sample(&mut self.command("run", url, messages))
    }

    fn command(self, step: &str, url: &str, messages: usize) -> Command {
        let mut command = match self {
            Self::BullMq => Command::new("node"),
            Self::River => Command::new(child::in_bench("target/river")),
        };
        command.args(matches!(self, Self::BullMq).then(|| child::in_bench("bullmq/trial.js")));
        command.args([step, url, &messages.to_string()]);
        command
    }
}
