//! `brimful messages` and `brimful purge`.

mod show;

use std::time::Duration;

use anyhow::bail;
use brimful::{MessageFilter, MessageInfo, MessageState, Queue};
use futures_util::StreamExt;
use indexmap::IndexSet;
use serde_json::json;

use crate::args::{MessageChoice, MessageIds, Messages, Purge};
use crate::brokers::Brokers;
use crate::error::UsageError;
use crate::message_view::MessageView;
use crate::settings::{Settings, config_flag};
use crate::terminal::{JsonList, escape_controls, format_age, one_line, or_dash, print_json, print_line, print_table};
use crate::text::count;

/// How many messages are acted on at once. A cancel may wait for a handler to stop.
const ACTIONS_IN_PARALLEL: usize = 32;
const ERROR_WIDTH: usize = 80;

pub async fn run(settings: &Settings, args: Messages, json: bool) -> anyhow::Result<()> {
    let mut brokers = Brokers::new(settings);
    let cancels = matches!(args, Messages::Cancel(_));
    match args {
        Messages::List { queue: name, state, choice, limit } => {
            let queue = brokers.existing_queue(&name).await?;
            let filter = state.into_iter().fold(choice.into(), MessageFilter::state);
            list(&queue, &filter, limit.map_or(usize::MAX, Into::into), is_paused(&mut brokers, &name).await, json)
                .await
        }
        Messages::Show { queue: name, id, wait } => {
            let queue = brokers.existing_queue(&name).await?;
            let wait = wait.map_or(Duration::ZERO, |longest| longest.unwrap_or(Duration::MAX));
            let message = queue.wait_finished(&id, wait).await?.ok_or_else(|| queue.no_such_message(&id))?;
            let view = MessageView::new(&message, is_paused(&mut brokers, &name).await);
            if json {
                return Ok(print_json(&view)?);
            }
            let command = |action: &str, id: &str| {
                format!("brimful {action} {name} {id}{}", config_flag(settings.path.as_deref()))
            };
            show::print(&queue, &message, &view, &command).await
        }
        Messages::Cancel(MessageIds { queue, ids }) | Messages::RunNow(MessageIds { queue, ids }) => {
            act(&brokers.existing_queue(&queue).await?, ids.into_iter().collect(), cancels, json).await
        }
    }
}

pub async fn purge(settings: &Settings, Purge { queue: name, choice, yes }: Purge, json: bool) -> anyhow::Result<()> {
    let (queue, filter) = (Brokers::new(settings).existing_queue(&name).await?, MessageFilter::from(choice));
    if !yes {
        let which = if filter == MessageFilter::default() {
            "every waiting message"
        } else {
            "the waiting messages that match"
        };
        let remedy = "`brimful messages list` shows them, and --yes goes ahead";
        return Err(UsageError(format!("this deletes {which} of group {:?} for good; {remedy}", queue.group())).into());
    }
    let purged = queue.purge(&filter).await?;
    Ok(match json {
        true => print_json(&json!({ "count": purged })),
        false => print_line(format_args!("Purged {}.", count(purged, "message"))),
    }?)
}

impl From<MessageChoice> for MessageFilter {
    fn from(MessageChoice { message_type, key }: MessageChoice) -> Self {
        key.into_iter().fold(message_type.into_iter().fold(Self::default(), Self::message_type), Self::key)
    }
}

/// A store that does not answer is no reason to hide a message.
async fn is_paused(brokers: &mut Brokers<'_>, name: &str) -> bool {
    let Ok(queue) = brokers.queue_with_store(name).await else { return false };
    queue.has_shared_store() && queue.is_paused().await == Ok(true)
}

/// Prints page by page, so that any number can be listed.
async fn list(queue: &Queue, filter: &MessageFilter, limit: usize, is_paused: bool, json: bool) -> anyhow::Result<()> {
    let (mut after, mut shown, mut json_list) = (None, 0, JsonList::new("messages"));
    while shown < limit {
        let page = queue.messages(filter, limit - shown, after.as_deref()).await?;
        if json {
            json_list.extend(page.messages.iter().map(|message| MessageView::new(message, is_paused)))?;
        } else if !page.messages.is_empty() {
            let headings = ["ID", "TYPE", "KEY", "STATE", ">ATTEMPTS", ">AGE", "LAST ERROR"];
            print_table(headings, page.messages.iter().map(row))?;
        }
        (shown, after) = (shown + page.messages.len(), page.next);
        if after.is_none() {
            break;
        }
    }
    if json {
        json_list.finish(after.as_deref())?;
    } else if shown == 0 {
        let which = if *filter == MessageFilter::default() { "messages" } else { "such message" };
        print_line(format_args!("Group {} has no {which} on {}.", queue.group(), queue.name()))?;
    }
    Ok(())
}

fn row(message: &MessageInfo) -> [String; 7] {
    [
        message.id.clone(),
        or_dash(&message.message_type),
        or_dash(&message.key),
        message.state.to_string(),
        message.attempts.to_string(),
        format_age(message.published_at.map(|at| at.elapsed().unwrap_or_default())),
        or_dash(&message.last_error.as_deref().map(|reason| one_line(reason, ERROR_WIDTH))),
    ]
}

/// One message that cannot be acted on does not stop the others.
async fn act(queue: &Queue, ids: IndexSet<String>, cancels: bool, json: bool) -> anyhow::Result<()> {
    let act_on = async |id| if cancels { queue.cancel(id).await } else { queue.run_now(id).await };
    let mut outcomes = futures_util::stream::iter(&ids).map(act_on).buffered(ACTIONS_IN_PARALLEL);
    let (mut errors, mut json_list) = (Vec::new(), JsonList::new("messages"));
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Err(error) => errors.push(error.to_string()),
            Ok(message) if json => json_list.extend([MessageView::new(&message, false)])?,
            Ok(message) => {
                let wait = MessageView::new(&message, false).waits_for.filter(|_| message.state != MessageState::Ready);
                let rest = wait.map(|wait| format!(", and waits for {}", wait.text)).unwrap_or_default();
                print_line(escape_controls(&format!("{} is {}{rest}.", message.id, message.state)))?;
            }
        }
    }
    if json {
        json_list.finish(None)?;
    }
    if !errors.is_empty() {
        bail!("{}", errors.join("\n  "));
    }
    Ok(())
}
