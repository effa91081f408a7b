//! The settings' schedules, each with its queue.

use std::time::{Duration, SystemTime};

use brimful::{Queue, Schedule};
use schemars::JsonSchema;
use serde::Serialize;

use crate::fleet::Time;
use crate::views::timestamp;

#[derive(Clone)]
pub struct QueueSchedule {
    pub schedule: Schedule,
    /// The queue's name in the settings.
    pub queue_name: String,
    pub queue: Queue,
    /// When it ticks, in words.
    pub timing: String,
    pub message_type: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ScheduleView {
    pub name: String,
    pub queue: String,
    /// When it ticks, in words for people.
    timing: String,
    r#type: Option<String>,
    /// The first tick that is overdue, since no server has published or skipped it.
    missed_at: Option<String>,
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

/// Each of the queue's schedules that has an overdue tick, and that tick. One that cannot be read in time is left out, since
/// its broker's failure is reported by itself.
pub async fn overdue_ticks<'a>(
    all: impl IntoIterator<Item = &'a QueueSchedule>,
    queue_name: &str,
    timeout: Duration,
) -> Vec<(String, Time)> {
    let read = |it: &'a QueueSchedule| async move {
        let tick = tokio::time::timeout(timeout, it.queue.overdue_tick(&it.schedule)).await.ok()?.ok()??;
        Some((it.schedule.name().to_owned(), Time::from(tick)))
    };
    let mut reads = Vec::new();
    reads.extend(all.into_iter().filter(|it| it.queue_name == queue_name).map(read));
    futures_util::future::join_all(reads).await.into_iter().flatten().collect()
}

impl QueueSchedule {
    async fn view(&self) -> ScheduleView {
        let (last, overdue) =
            tokio::join!(self.queue.last_tick(&self.schedule), self.queue.overdue_tick(&self.schedule));
        ScheduleView {
            name: self.schedule.name().to_owned(),
            queue: self.queue_name.clone(),
            timing: self.timing.clone(),
            r#type: self.message_type.clone(),
            missed_at: overdue.ok().flatten().map(timestamp),
            last_at: last.as_ref().ok().and_then(|last| last.map(timestamp)),
            next_at: self.schedule.ticks_after(SystemTime::now()).next().map(timestamp),
            error: last.err().map(|error| error.to_string()),
        }
    }
}
