//! Watches memory, file handles and storage for growth under a long, steady load.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::fixture::{Fixture, SERVERS};

const SAMPLES_PER_THIRD: u32 = 30;
/// A median may rise by this factor through noise alone.
const ALLOWED_GROWTH: f64 = 1.1;

#[derive(Debug)]
pub(crate) struct Growth {
    what: &'static str,
    /// The samples of each third of the run, in rising order.
    thirds: [Vec<f64>; 3],
}

impl Growth {
    fn medians(&self) -> [f64; 3] {
        self.thirds.each_ref().map(|samples| samples[samples.len() / 2])
    }

    /// Compares the last third's median with the middle one's, since the first third is a warm-up. A steady leak would
    /// put it up to 67% higher. Peaks would mislead, since any burst fills the connection pools.
    pub fn is_flat(&self) -> bool {
        let [_, middle, last] = self.medians();
        last <= middle * ALLOWED_GROWTH
    }
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peaks = self.thirds.each_ref().map(|samples| samples[samples.len() - 1]);
        let verdict = if self.is_flat() { "flat" } else { "GROWING" };
        write!(f, "{} in each third: medians {:.1?}, peaks {peaks:.1?}, {verdict}", self.what, self.medians())
    }
}

pub(crate) async fn watch(fixture: &Fixture, length: Duration) -> Result<Vec<Growth>> {
    let mut all = ["three servers' MB", "their file handles", "stored MB"]
        .map(|what| Growth { what, thirds: Default::default() });
    for sample in 0..SAMPLES_PER_THIRD * 3 {
        tokio::time::sleep(length / (SAMPLES_PER_THIRD * 3)).await;
        let mut now = [0.0, 0.0, fixture.stored_bytes()? / 1e6];
        for server in 0..SERVERS {
            let process = format!("/proc/{}", fixture.servers[server].pid()?);
            let status = std::fs::read_to_string(format!("{process}/status"))?;
            let kibibytes = status.split_once("VmRSS:").and_then(|(_, rest)| rest.split_whitespace().next());
            now[0] += kibibytes.context("the server has ended")?.parse::<f64>()? * 1024.0 / 1e6;
            now[1] += std::fs::read_dir(format!("{process}/fd"))?.count() as f64;
        }
        for (growth, value) in all.iter_mut().zip(now) {
            let samples = &mut growth.thirds[(sample / SAMPLES_PER_THIRD) as usize];
            samples.insert(samples.partition_point(|other| *other < value), value);
        }
    }
    Ok(all.into())
}

#[test]
fn a_steady_rise_is_growth_and_a_burst_is_not() {
    let growth = |thirds: [[f64; 3]; 3]| Growth { what: "", thirds: thirds.map(Vec::from) };
    assert!(!growth([[50.0, 53.0, 56.0], [59.0, 62.0, 65.0], [68.0, 71.0, 74.0]]).is_flat());
    assert!(growth([[50.0; 3], [50.0; 3], [50.0, 50.0, 120.0]]).is_flat());
}
