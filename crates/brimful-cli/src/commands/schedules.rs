use anyhow::{anyhow, bail};
use serde_json::json;

use crate::args::Schedules;
use crate::brokers::Brokers;
use crate::schedules::{ScheduleView, SchedulesView};
use crate::settings::Settings;
use crate::terminal::{or_dash, print_json, print_line, print_table};

pub async fn run(settings: &Settings, action: Option<Schedules>, json: bool) -> anyhow::Result<()> {
    let mut brokers = Brokers::new(settings);
    let schedules = brokers.schedules().await?;
    if let Some(Schedules::Run { name }) = action {
        let missing = || {
            anyhow!("the settings have no schedule {:?}; `brimful schedules` lists them", crate::redact::name(&name))
        };
        let found = schedules.get(&name).ok_or_else(missing)?;
        brokers.durable_queue(&found.queue_name).await?;
        let id = found.queue.run_schedule(&found.schedule).await?;
        return Ok(match json {
            true => print_json(&json!({ "id": id })),
            false => print_line(format_args!("Published {id} to {}.", found.queue_name)),
        }?);
    }
    let view = SchedulesView::read(schedules.values()).await;
    if json {
        print_json(&view)?;
    } else if view.schedules.is_empty() {
        print_line("The settings have no `schedules`.")?;
    } else {
        let row = |it: &ScheduleView| [it.name.clone(), it.queue.clone(), or_dash(&it.last_at), or_dash(&it.next_at)];
        print_table(["SCHEDULE", "QUEUE", "LAST TICK", "NEXT TICK"], view.schedules.iter().map(row))?;
    }
    if let Some((name, error)) = view.schedules.iter().find_map(|it| Some((&it.name, it.error.as_ref()?))) {
        bail!("cannot read the last tick of {name:?}: {error}");
    }
    Ok(())
}
