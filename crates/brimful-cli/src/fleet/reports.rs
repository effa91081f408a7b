//! The stored format of reports: JSON, in which a reader ignores unknown fields and takes missing ones as empty.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use brimful::{Error, ErrorKind};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::workers::WorkerView;

const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Stored<T> {
    /// The oldest version whose code can read it.
    v: u32,
    report: T,
}

pub(super) fn encode(report: &impl Serialize) -> Bytes {
    serde_json::to_vec(&Stored { v: VERSION, report })
        .expect("a report's maps have only text and numbers as keys")
        .into()
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> brimful::Result<T> {
    let stored = serde_json::from_slice::<Stored<T>>(bytes).ok().filter(|stored| stored.v <= VERSION);
    let problem = "another server reports in a format that this release cannot read; upgrade Brimful";
    stored.map(|stored| stored.report).ok_or_else(|| Error::new(ErrorKind::Format, problem))
}

/// Milliseconds since 1970, by the clock of the server that reports.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Time(pub u64);

impl Time {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis() as u64))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// RFC 3339. A time beyond what that can hold is shown as the last one.
    pub fn text(self) -> String {
        const LAST: u64 = 253_402_300_799_000;
        crate::views::timestamp(SystemTime::UNIX_EPOCH + Duration::from_millis(self.0.min(LAST)))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }
}

/// Leaving out what is empty keeps the heartbeat of 500 idle queues small.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Identity {
    pub id: u64,
    pub name: String,
    pub version: String,
    pub started_at: Time,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Heartbeat {
    pub server: Identity,
    pub at: Time,
    pub is_draining: bool,
    /// By the id of each group that the server consumes.
    pub consumers: BTreeMap<String, ConsumerReport>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ConsumerReport {
    pub concurrency: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub running: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub handled_per_second: f32,
    #[serde(skip_serializing_if = "is_default")]
    pub failed_per_second: f32,
    /// Set while its calls to the broker, or to the store for `limits`, fail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
    /// Since when a limit has kept every route's next message from starting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_limit_since: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub unrouted: BTreeSet<String>,
    pub routes: Vec<RouteReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub longest_runs: Vec<Run>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<WorkerView>,
    #[serde(skip_serializing_if = "is_default")]
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct RouteReport {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub running: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub goes_to_workers: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_worker_since: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_limit_since: Option<Time>,
    /// Set while its breaker is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<Fault>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing: Option<Failing>,
    /// A run that has lasted far longer than the route's runs do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hanging: Option<Run>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Fault {
    pub since: Time,
    pub reason: String,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Failing {
    pub since: Time,
    /// The attempts since then.
    pub failed: u64,
    pub succeeded: u64,
    /// That of the last failure.
    pub reason: String,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Run {
    pub id: String,
    pub r#type: Option<String>,
    pub key: Option<String>,
    pub attempt: u32,
    pub since: Time,
}

/// One server's history of one minute.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Minute {
    pub server: u64,
    /// The steps in which the server ran, counted from 1970.
    pub steps: BTreeSet<u64>,
    /// By the id of each group that it consumed, and then by step. A step in which nothing happened is left out.
    pub samples: BTreeMap<String, BTreeMap<u64, Sample>>,
}

/// What a consumer did in one step.
#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(super) struct Sample {
    #[serde(skip_serializing_if = "is_default")]
    pub handled: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub failed: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub runs: u64,
    /// The time that those runs took together.
    #[serde(skip_serializing_if = "is_default")]
    pub run_micros: u64,
    /// The most handlers that were seen running.
    #[serde(skip_serializing_if = "is_default")]
    pub busy: u64,
    /// The group's ready messages, if they were counted in this step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_read_and_a_newer_one_is_refused() {
        let stored = r#"{"v":1,"report":{"server":{"id":7,"name":"a:1"},"added":1,"consumers":{"q\tg":{"concurrency":8,
            "routes":[{"name":"*","outage":{"since":5,"reason":"down"}}]}}}}"#;
        let heartbeat: Heartbeat = decode(&encode(&decode::<Heartbeat>(stored.as_bytes()).unwrap())).unwrap();
        let outage = heartbeat.consumers["q\tg"].routes[0].outage.as_ref().unwrap();
        assert_eq!((heartbeat.server.id, outage.since, outage.reason.as_str()), (7, Time(5), "down"));

        let minute: Minute = decode(br#"{"v":1,"report":{"steps":[6],"samples":{"q":{"6":{"handled":3}}}}}"#).unwrap();
        assert_eq!((minute.samples["q"][&6].handled, minute.samples["q"][&6].ready), (3, None));
        assert_eq!(decode::<Minute>(br#"{"v":2,"report":{}}"#).err().map(|it| it.kind()), Some(ErrorKind::Format));
    }
}
