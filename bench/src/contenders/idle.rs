//! The processor time of a server whose queues are empty, together with its broker's.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use brimful_bench_common::measure::{Sample, peak_mb_of};
use brimful_testbed::{Postgres, Redis};
use serde::{Deserialize, Serialize};

use super::ours;

/// Long enough for the consumers to start, and for their polls to slow down.
const SETTLING_TIME: Duration = Duration::from_secs(6);
const MEASURED_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum IdleOn {
    Sqlite,
    Postgres,
    Redis,
}

impl IdleOn {
    /// What `bench/prepare` must install for this contender.
    pub fn needs(self) -> &'static [&'static str] {
        match self {
            Self::Sqlite => &[],
            Self::Postgres => &["postgres"],
            Self::Redis => &["redis"],
        }
    }

    /// The sample's `cpu_micros_per_message` is for each second.
    pub fn run(self, file: &Path, queues: usize) -> Result<Sample> {
        match self {
            Self::Sqlite => measure(&ours::url(file), queues, Vec::new),
            Self::Postgres => {
                let postgres = Postgres::start();
                measure(&postgres.create_database().url(), queues, || postgres.pids())
            }
            Self::Redis => {
                let redis = Redis::start();
                measure(&redis.url(), queues, || vec![redis.pid()])
            }
        }
    }
}

fn measure(url: &str, queues: usize, broker_pids: impl Fn() -> Vec<u32>) -> Result<Sample> {
    let settings = tempfile::NamedTempFile::new()?;
    let queues: String =
        (0..queues).map(|n| format!("  q{n}: {{ routes: {{ '*': {{ ignore: true }} }} }}\n")).collect();
    std::fs::write(&settings, format!("broker: '{url}'\nserver: {{ listen: '127.0.0.1:0' }}\nqueues:\n{queues}"))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["brimful", "serve", "-c"]).arg(settings.path()).env("RUST_LOG", "warn").stdout(Stdio::null());
    let mut server = command.spawn()?;
    sleep(SETTLING_TIME);
    let pids: Vec<_> = broker_pids().into_iter().chain([server.id()]).collect();
    let before: Vec<_> = pids.iter().map(|pid| cpu_nanos(*pid)).collect();
    sleep(MEASURED_TIME);
    let nanos: u64 = pids.iter().zip(before).map(|(pid, before)| cpu_nanos(*pid).saturating_sub(before)).sum();
    let (peak_mb, has_ended) = (peak_mb_of(&server.id().to_string()), server.try_wait()?.is_some());
    server.kill().and_then(|()| server.wait())?;
    ensure!(!has_ended, "the server failed");
    let cpu_micros_per_message = nanos as f64 / 1e3 / MEASURED_TIME.as_secs_f64();
    Ok(Sample { cpu_micros_per_message, peak_mb: peak_mb?, ..Sample::default() })
}

/// The time of the process's live threads. The scheduler's count is exact, whereas that of `stat` is in ticks of 10 ms.
fn cpu_nanos(pid: u32) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let nanos = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    };
    threads.filter_map(nanos).sum()
}
