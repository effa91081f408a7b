use std::io;
use std::time::Duration;

use brimful::__private::has_shared_store;
use indexmap::IndexSet;
use serde::Serialize;

use crate::brokers::Brokers;
use crate::settings::Settings;
use crate::terminal::{age, figure, inert, say, say_json, table};
use crate::text::count;
use crate::views::Depths;

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    depths: Depths,
    /// `None` unless a store can tell.
    paused: Option<bool>,
}

pub async fn run(settings: &Settings, only: Option<String>, json: bool) -> anyhow::Result<()> {
    let mut brokers = Brokers::new(settings);
    if let Some(name) = only {
        let depths = Depths::read(&name, &brokers.known_queue(&name).await?).await?;
        let status = Status { depths, paused: is_paused(&mut brokers, &name).await };
        return Ok(if json { say_json(&status) } else { show_with_pauses(vec![status]) }?);
    }
    let mut all = Vec::new();
    for name in brokers.queue_names().await? {
        let depths = Depths::read(&name, &brokers.queue(&name).await?).await?;
        // This process would see only its own, empty copy of a broker that lives in the server.
        let depths = if brokers.lasting_queue(&name).await.is_ok() { depths } else { depths.unknown() };
        all.push(Status { depths, paused: is_paused(&mut brokers, &name).await });
    }
    Ok(match (json, all.is_empty()) {
        (true, _) => say_json(&all),
        (false, true) => say("There are no queues yet."),
        (false, false) => show_with_pauses(all),
    }?)
}

async fn is_paused(brokers: &mut Brokers<'_>, name: &str) -> Option<bool> {
    brokers.served_queue(name).await.ok().filter(has_shared_store)?.is_paused().await.ok()
}

fn show_with_pauses(all: Vec<Status>) -> io::Result<()> {
    let paused: Vec<_> = all.iter().filter(|it| it.paused == Some(true)).map(|it| it.depths.name.clone()).collect();
    show(&all.into_iter().map(|status| status.depths).collect::<Vec<_>>())?;
    let remark = |name| format!("{name}: paused. Resume it on the dashboard, or with POST /v1/queues/{name}/resume.");
    paused.into_iter().try_for_each(|name| say(inert(&remark(name))))
}

pub(super) fn show(all: &[Depths]) -> io::Result<()> {
    let row = |depths: &Depths| {
        let [ready, delayed, in_flight, dead] =
            [depths.ready, depths.delayed, depths.in_flight, depths.dead].map(figure);
        let oldest = age(depths.oldest_age_seconds.map(Duration::from_secs_f64));
        [depths.name.clone(), depths.group.clone(), ready, delayed, in_flight, dead, oldest]
    };
    table(["QUEUE", "GROUP", ">READY", ">DELAYED", ">IN FLIGHT", ">DEAD", ">OLDEST"], all.iter().map(row))?;
    let mut remarks = IndexSet::new();
    for Depths { name, group, trim_held_by, lost_to_trimming, .. } in all {
        remarks.extend(trim_held_by.as_ref().map(|holder| {
            format!("{name}: group {holder} is furthest behind, and holds trimming back. If it is abandoned, use `brimful group remove`.")
        }));
        remarks.extend(lost_to_trimming.filter(|lost| *lost > 0).map(|lost| {
            format!(
                "{name}: group {group} lost {} to someone's XTRIM or MAXLEN; `trim: true` loses none.",
                count(lost, "message")
            )
        }));
    }
    remarks.iter().try_for_each(|remark| say(inert(remark)))
}
