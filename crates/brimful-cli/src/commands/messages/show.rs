//! One message's story, for people.

use std::time::SystemTime;

use brimful::{MessageInfo, MessageState, Queue};

use crate::message_view::MessageView;
use crate::terminal::{escape_controls, format_age, one_line, print_line};
use crate::text::count;
use crate::views::timestamp;

const LABEL_WIDTH: usize = 12;
const BLOCKER_ERROR_WIDTH: usize = 160;
/// More of a body or a result would push the rest off the screen. `--json` has all of it.
const MAX_SHOWN_BYTES: usize = 2000;

/// `command` gives the command line for an action and an id.
pub(super) async fn print(
    queue: &Queue,
    message: &MessageInfo,
    view: &MessageView<'_>,
    command: &dyn Fn(&str, &str) -> String,
) -> anyhow::Result<()> {
    let blocker = match view.waits_for.as_ref().and_then(|wait| wait.behind) {
        Some(id) => queue.message(id).await?,
        None => None,
    };
    let headers: Vec<_> = message.headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    let cut = if message.is_result_cut { "\n(only the start was kept)" } else { "" };
    let fields = [
        ("Id", Some(message.id.clone())),
        ("Type", message.message_type.clone()),
        ("Key", message.key.clone()),
        ("Priority", Some(message.priority.to_string())),
        ("State", Some(message.state.to_string())),
        ("Waits for", view.waits_for.as_ref().map(|wait| wait.text.clone())),
        ("That one", blocker.as_ref().map(summary)),
        ("Attempts", Some(message.attempts.to_string())),
        ("Published", message.published_at.map(time)),
        ("Due", message.due_at.map(time)),
        ("Finished", message.finished_at.map(time)),
        ("Last error", message.last_error.clone()),
        ("Progress", message.progress.as_deref().map(content)),
        ("Headers", (!headers.is_empty()).then(|| headers.join("\n"))),
        ("Body", Some(content(&message.body))),
        ("Result", message.result.as_deref().map(|result| content(result) + cut)),
    ];
    for (label, text) in fields {
        for (index, line) in text.iter().flat_map(|text| text.lines()).enumerate() {
            print_line(format_args!("{:LABEL_WIDTH$}{}", if index == 0 { label } else { "" }, escape_controls(line)))?;
        }
    }
    let (stuck, it) = blocker.as_ref().map_or((message, "it"), |blocker| (blocker, "that one"));
    let actions: &[_] = match stuck.state {
        MessageState::Delayed => &[("run", " now", "messages run-now"), ("cancel", "", "messages cancel")],
        MessageState::Dead => &[("run", " again", "dead redrive")],
        state if state.is_finished() => &[],
        _ => &[("cancel", "", "messages cancel")],
    };
    for (index, (verb, when, action)) in actions.iter().enumerate() {
        let gap = if index == 0 { "\n" } else { "" };
        print_line(format_args!("{gap}To {verb} {it}{when}: {}", escape_controls(&command(action, &stuck.id))))?;
    }
    Ok(())
}

fn summary(message: &MessageInfo) -> String {
    let due = message.due_at.map(|at| format!(", and due {}", relative(at))).unwrap_or_default();
    let error = message.last_error.as_ref().map(|reason| format!("\n{}", one_line(reason, BLOCKER_ERROR_WIDTH)));
    format!(
        "is {}, with {}{due}{}",
        message.state,
        count(message.attempts.into(), "attempt"),
        error.unwrap_or_default()
    )
}

fn time(at: SystemTime) -> String {
    format!("{} ({})", timestamp(at), relative(at))
}

fn relative(at: SystemTime) -> String {
    match at.elapsed() {
        Ok(age) => format!("{} ago", format_age(Some(age))),
        Err(ahead) => format!("in {}", format_age(Some(ahead.duration()))),
    }
}

fn content(bytes: &[u8]) -> String {
    let all = || format!("{}; --json gives all of it", count(bytes.len() as u64, "byte"));
    match str::from_utf8(bytes) {
        Ok(text) if text.len() <= MAX_SHOWN_BYTES => text.to_owned(),
        Ok(text) => format!("{}…\n({})", &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)], all()),
        Err(_) => format!("(not text: {})", all()),
    }
}
