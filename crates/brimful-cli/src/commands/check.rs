use std::time::SystemTime;

use brimful::Raw;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::brokers::Brokers;
use crate::error::UsageError;
use crate::settings::{OnceSettings, Settings, Target};
use crate::terminal::{print_json, print_line, print_table};
use crate::views::timestamp;

const TICKS_SHOWN: usize = 3;

#[derive(Serialize)]
struct Checked<'a> {
    name: &'a str,
    /// The kind of broker and not its URL, since a URL can hold a password.
    broker: &'static str,
    group: &'a str,
    routes: Vec<&'a str>,
}

#[derive(Serialize)]
struct CheckedOnce<'a> {
    name: &'a str,
    store: &'static str,
    creator: &'static str,
}

#[derive(Serialize)]
struct CheckedSchedule<'a> {
    name: &'a str,
    queue: &'a str,
    timezone: &'a str,
    next: Vec<String>,
    /// The same ticks in its time zone.
    #[serde(skip)]
    local: Vec<String>,
}

/// Creates no group, takes no message, runs no creator and sends no push.
pub async fn run(settings: &Settings, json: bool) -> anyhow::Result<()> {
    if let Some(unusable) = crate::targets::unusable_programs(settings).into_iter().next() {
        return Err(UsageError(unusable).into());
    }
    let mut brokers = Brokers::new(settings);
    if settings.uses_default_broker() {
        brokers.broker(&settings.broker).await?;
    }
    let warnings = brokers.warnings().await?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let creators = brokers.creators().await?;
    drop(brokers.consumers(&Default::default()).await?);
    let mut checked = Vec::new();
    for (name, queue) in &settings.queues {
        let with_store = brokers.queue_with_store(name).await?;
        with_store.groups().await?;
        if with_store.has_shared_store() {
            with_store.is_paused().await?;
        }
        let broker = brokers.broker(&queue.broker).await?.capabilities().name;
        let routes = queue.routes.iter().map(|(message_type, _)| message_type.as_str()).collect();
        checked.push(Checked { name, broker, group: &queue.group, routes });
    }
    let mut once = Vec::new();
    for (name, OnceSettings { creator, .. }) in &settings.once {
        creators[name].once.get::<Raw>("check").await?;
        let creator = if matches!(creator, Target::Http(_)) { "http" } else { "exec" };
        once.push(CheckedOnce { name, store: brokers.store().await?.capabilities().name, creator });
    }
    let mut schedules = Vec::new();
    for ((name, own), with_queue) in settings.schedules.iter().zip(brokers.schedules().await?.values()) {
        with_queue.queue.last_tick(&own.schedule).await?;
        let ticks: Vec<_> = own.schedule.ticks_after(SystemTime::now()).take(TICKS_SHOWN).collect();
        let in_zone = |tick: &SystemTime| {
            Ok(Timestamp::try_from(*tick)?.in_tz(&own.timezone)?.strftime("%F %T%.f%:z").to_string())
        };
        let (next, local) =
            (ticks.iter().copied().map(timestamp).collect(), ticks.iter().map(in_zone).collect::<anyhow::Result<_>>()?);
        schedules.push(CheckedSchedule { name, queue: &own.queue, timezone: &own.timezone, next, local });
    }
    let fcm = settings.push.as_ref().map(|push| crate::brokers::fcm(settings, push)).transpose()?;
    if let Some(fcm) = &fcm {
        fcm.check().await?;
    }

    if json {
        let push = fcm.map(|fcm| json!({ "project": fcm.project() }));
        return Ok(print_json(
            &json!({ "ok": true, "queues": checked, "once": once, "schedules": schedules, "push": push, "warnings": warnings }),
        )?);
    }
    if !checked.is_empty() {
        let row = |queue: &Checked<'_>| {
            let routes = if queue.routes.is_empty() { "none: publishes only".into() } else { queue.routes.join(", ") };
            [queue.name.to_owned(), queue.broker.to_owned(), queue.group.to_owned(), routes]
        };
        print_table(["QUEUE", "BROKER", "GROUP", "ROUTES"], checked.iter().map(row))?;
    }
    if !once.is_empty() {
        let row = |once: &CheckedOnce<'_>| [once.name, once.store, once.creator].map(str::to_owned);
        print_table(["ONCE", "STORE", "CREATOR"], once.iter().map(row))?;
    }
    if !schedules.is_empty() {
        let row = |it: &CheckedSchedule<'_>| [it.name, it.queue, it.timezone, &it.local.join(", ")].map(str::to_owned);
        print_table(["SCHEDULE", "QUEUE", "TIME ZONE", "NEXT TICKS"], schedules.iter().map(row))?;
    }
    if let Some(fcm) = fcm {
        print_line(format_args!("FCM lets the service account send for the project {:?}.", fcm.project()))?;
    }
    Ok(match &settings.path {
        Some(path) => print_line(format_args!("{} is valid, and every broker answers.", path.display())),
        None => print_line("There is no brimful.yml here; `brimful init` writes one. The default broker answers."),
    }?)
}
