//! The settings' schedules, each with its queue.

use std::time::SystemTime;

use brimful::{Queue, Schedule};
use schemars::JsonSchema;
use serde::Serialize;

use crate::views::timestamp;

#[derive(Clone)]
pub struct QueueSchedule {
    pub schedule: Schedule,
    /// The queue's name in the settings.
    pub queue_name: String,
    pub queue: Queue,
}

#[derive(Serialize, JsonSchema)]
pub struct ScheduleView {
    pub name: String,
    pub queue: String,
    /// The last tick that any server published.
    pub last_at: Option<String>,
    pub next_at: Option<String>,
    /// Why `last_at` could not be read.
    pub error: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct SchedulesView {
    pub schedules: Vec<ScheduleView>,
}

impl SchedulesView {
    pub async fn read(all: impl IntoIterator<Item = &QueueSchedule>) -> Self {
        let reads: Vec<_> = all.into_iter().map(QueueSchedule::view).collect();
        Self { schedules: futures_util::future::join_all(reads).await }
    }
}

impl QueueSchedule {
    async fn view(&self) -> ScheduleView {
        let last = self.queue.last_tick(&self.schedule).await;
        ScheduleView {
            name: self.schedule.name().to_owned(),
            queue: self.queue_name.clone(),
            last_at: last.as_ref().ok().and_then(|last| last.map(timestamp)),
            next_at: self.schedule.ticks_after(SystemTime::now()).next().map(timestamp),
            error: last.err().map(|error| error.to_string()),
        }
    }
}
