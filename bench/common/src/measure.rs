use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A trial that takes this long has stalled.
pub const GIVE_UP_AFTER: Duration = Duration::from_secs(300);

/// One trial's figures.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Sample {
    pub messages_per_second: f64,
    pub cpu_micros_per_message: f64,
    pub peak_mb: f64,
    /// The share of slots that were busy while a backlog remained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_slots: Option<f64>,
    /// The median time from publish to handler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_micros: Option<f64>,
    /// Calls that SQS would bill, for each message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub billed_calls: Option<f64>,
    /// How fast the backlog of a route that is down was set aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_aside_per_second: Option<f64>,
}

pub struct Stopwatch {
    pub began: Instant,
    cpu_before: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { began: Instant::now(), cpu_before: cpu_time() }
    }

    pub fn stop(&self, messages: usize) -> Result<Sample> {
        Ok(Sample {
            messages_per_second: messages as f64 / self.began.elapsed().as_secs_f64(),
            cpu_micros_per_message: (cpu_time() - self.cpu_before).as_secs_f64() * 1e6 / messages as f64,
            peak_mb: peak_mb_of("self")?,
            ..Sample::default()
        })
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

pub fn peak_mb_of(pid: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kibibytes =
        status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
    Ok(kibibytes.context("peak memory is read from /proc, so the benchmark needs Linux")? * 1024.0 / 1e6)
}
