use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use brimful::broker::limits::MAX_BODY_BYTES;
use brimful::{DeadLetter, DeadLetterCause, DeadLetterFilter, Queue, Selection};
use serde_json::json;

use crate::args::{Dead, DeadSelection};
use crate::brokers::Brokers;
use crate::error::UsageError;
use crate::import::Input;
use crate::settings::Settings;
use crate::terminal::{JsonList, format_age, format_count, one_line, or_dash, print_json, print_line, print_table};
use crate::text::{as_utf8, count};
use crate::views::{CausesView, DeadLetterView};

const REASON_WIDTH: usize = 160;

pub async fn run(settings: &Settings, args: Dead, json: bool) -> anyhow::Result<()> {
    let mut brokers = Brokers::new(settings);
    let (DeadSelection { queue: name, ids, all, filter }, redrives, body) = match args {
        Dead::List { queue, ids, filter } => {
            return list(&brokers.existing_queue(&queue).await?, ids.into_iter().collect(), filter.into(), json).await;
        }
        Dead::Causes { queue } => return causes(&brokers.existing_queue(&queue).await?, json).await,
        Dead::Redrive { selection, body } => (selection, true, body),
        Dead::Delete(selection) => (selection, false, None),
    };
    let (queue, filter) = (brokers.existing_queue(&name).await?, DeadLetterFilter::from(filter));
    let ids: BTreeSet<String> = ids.into_iter().collect();
    let which = if all { Selection::All } else { Selection::ids(&ids) };
    let done = match (body, filter != DeadLetterFilter::default(), redrives) {
        (Some(file), ..) => redrive_corrected(&queue, &ids, &file).await.map(|()| 1)?,
        (None, true, true) => queue.redrive_matching(&filter).await?,
        (None, true, false) => queue.delete_dead_letters_matching(&filter).await?,
        (None, false, true) => queue.redrive(which).await?,
        (None, false, false) => queue.delete_dead_letters(which).await?,
    };
    if json {
        print_json(&json!({ "count": done }))?;
    } else {
        print_line(format_args!("{} {}.", if redrives { "Redrove" } else { "Deleted" }, count(done, "dead letter")))?;
    }
    none_missing((ids.len() as u64).saturating_sub(done), &queue)
}

async fn redrive_corrected(queue: &Queue, ids: &BTreeSet<String>, file: &Path) -> anyhow::Result<()> {
    let one = ids.first().filter(|_| ids.len() == 1);
    let id = one.ok_or_else(|| UsageError("--body corrects one dead letter; give exactly one id".to_owned()))?;
    let (Input { name, reader, .. }, mut body) = (Input::open(file)?, Vec::new());
    as_utf8(reader)
        .take(MAX_BODY_BYTES as u64 + 1)
        .read_to_end(&mut body)
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(body.len() <= MAX_BODY_BYTES, "{name} is over the limit of 1 MiB for a body");
    ensure!(!body.is_empty(), "{name} is empty; put the corrected body in it, or leave --body out to keep the old one");
    Ok(queue.redrive_with_body(id, body).await?)
}

async fn causes(queue: &Queue, json: bool) -> anyhow::Result<()> {
    let causes = queue.dead_letter_causes().await?;
    let row = |cause: &DeadLetterCause| {
        let last = format_age(cause.last_at.map(|at| at.elapsed().unwrap_or_default()));
        [
            cause.id.clone(),
            format_count(cause.count),
            or_dash(&cause.message_type),
            last,
            one_line(&cause.pattern, REASON_WIDTH),
        ]
    };
    Ok(match causes.as_slice() {
        all if json => print_json(&CausesView::of(all)),
        [] => print_line(format_args!("Group {} has no dead letters on {}.", queue.group(), queue.name())),
        all => print_table(["CAUSE", ">COUNT", "TYPE", ">SINCE LAST", "PATTERN"], all.iter().map(row)),
    }?)
}

/// Prints page by page, so that any number can be listed.
async fn list(queue: &Queue, ids: BTreeSet<String>, filter: DeadLetterFilter, json: bool) -> anyhow::Result<()> {
    let (mut after, mut shown, mut json_list) = (None, 0, JsonList::new("messages"));
    loop {
        let mut page = queue.dead_letters_matching(&filter, usize::MAX, after.as_deref()).await?;
        page.messages.retain(|letter| ids.is_empty() || ids.contains(&letter.id));
        if json {
            json_list.extend(page.messages.iter().map(DeadLetterView::from))?;
        } else if !page.messages.is_empty() {
            print_table(["ID", "TYPE", "KEY", ">ATTEMPTS", ">DEAD FOR", "REASON"], page.messages.iter().map(row))?;
        }
        shown += page.messages.len() as u64;
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    let is_filtered = filter != DeadLetterFilter::default();
    if json {
        json_list.finish(None)?;
    } else if shown == 0 && ids.is_empty() {
        let such = if is_filtered { "such " } else { "" };
        print_line(format_args!("Group {} has no {such}dead letters on {}.", queue.group(), queue.name()))?;
    }
    if ids.is_empty()
        && !is_filtered
        && let Some(all) = queue.stats().await?.dead.filter(|all| *all > shown)
    {
        if queue.capabilities().exact_depths {
            tracing::info!("shown: {shown} of {all}; the rest died during the listing");
        } else {
            tracing::info!(
                "shown: a sample of {shown}; the dead-letter queue holds about {all}, perhaps of other queues too"
            );
        }
    }
    none_missing((ids.len() as u64).saturating_sub(shown), queue)
}

fn row(letter: &DeadLetter) -> [String; 6] {
    let dead_for = format_age(letter.died_at.and_then(|at| at.elapsed().ok()));
    [
        letter.id.clone(),
        or_dash(&letter.message_type),
        or_dash(&letter.key),
        letter.attempts.to_string(),
        dead_for,
        one_line(&letter.reason, REASON_WIDTH),
    ]
}

fn none_missing(missing: u64, queue: &Queue) -> anyhow::Result<()> {
    let (ids, group) = (count(missing, "id"), queue.group());
    ensure!(missing == 0, "{ids} matched no dead letter of group {group:?}; `brimful dead list` shows them");
    Ok(())
}
