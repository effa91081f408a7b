//! The settings of one schedule.

use brimful::{Message, Missed, Priority, Schedule};
use serde_json::Value;

use super::file;
use super::value::{self, LineError, Text, ValueReader, error_at};
use crate::text::duration;

pub struct ScheduleSettings {
    pub line: u64,
    /// The queue's name in the settings.
    pub queue: String,
    pub schedule: Schedule,
    /// The name of its time zone.
    pub timezone: String,
    /// When it ticks, in words.
    pub timing: String,
    pub message_type: Option<String>,
}

impl ScheduleSettings {
    pub(super) fn resolve(name: &Text, file: file::Schedule, values: &ValueReader<'_>) -> Result<Self, LineError> {
        let invalid =
            |problem: &str| error_at(name, format!("schedule {:?} {problem}", crate::redact::name(&name.value)));
        let text = |error: brimful::Error| error.to_string();
        let (message, named) = (message(name, &file, values)?, name.value.as_str());
        let message_type = values.optional("type", &file.r#type, value::any)?.filter(|name| !name.is_empty());
        let (schedule, rule) = match (&file.cron, &file.every) {
            (Some(cron), None) => values.read("cron", cron, |cron| {
                Ok((Schedule::cron(named, cron, message).map_err(text)?, cron.trim().to_owned()))
            })?,
            (None, Some(every)) => values.read("every", every, |every| {
                Ok((
                    Schedule::every(named, duration(every)?, message).map_err(text)?,
                    format!("every {}", every.trim()),
                ))
            })?,
            _ => return Err(invalid("needs exactly one of `cron: \"0 2 * * *\"` and `every: 30s`")),
        };
        let missed = value::one_of([("last", Missed::Last), ("all", Missed::All), ("none", Missed::None)]);
        let schedule = schedule.missed(values.optional("missed", &file.missed, missed)?.unwrap_or_default());
        let in_zone = |zone: &str| Ok((schedule.clone().timezone(zone).map_err(text)?, zone.trim().to_owned()));
        let (schedule, timezone) =
            values.optional("timezone", &file.timezone, in_zone)?.unwrap_or((schedule, "UTC".into()));
        let queue = values.optional("queue", &file.queue, value::name("queue"))?;
        Ok(Self {
            line: value::line_of(name),
            queue: queue.ok_or_else(|| invalid("needs a `queue`"))?,
            schedule,
            timing: if file.cron.is_some() || file.timezone.is_some() { format!("{rule} in {timezone}") } else { rule },
            timezone,
            message_type,
        })
    }
}

fn message(name: &Text, file: &file::Schedule, values: &ValueReader<'_>) -> Result<Message, LineError> {
    let mut body = file.body.clone().unwrap_or_else(|| serde_json::json!({}));
    fill_in_strings(&mut body, &|text| values.read("body", &Text::new(text, value::line_of(name)), value::any))?;
    let mut message = Message::new(body.to_string())
        .with_type(values.optional("type", &file.r#type, value::any)?.unwrap_or_default())
        .with_key(values.optional("key", &file.key, value::any)?.unwrap_or_default());
    for (header, text) in file.headers.iter().flat_map(|headers| &headers.0) {
        message = message.with_header(&header.value, values.read(&header.value, text, value::any)?);
    }
    let priority = |text: &str| text.trim().parse::<Priority>().map_err(|error| error.to_string());
    Ok(values.optional("priority", &file.priority, priority)?.into_iter().fold(message, Message::with_priority))
}

fn fill_in_strings(json: &mut Value, fill_in: &dyn Fn(String) -> Result<String, LineError>) -> Result<(), LineError> {
    match json {
        Value::String(text) => fill_in(std::mem::take(text)).map(|filled| *text = filled),
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill_in_strings(item, fill_in)),
        Value::Object(fields) => fields.values_mut().try_for_each(|field| fill_in_strings(field, fill_in)),
        _ => Ok(()),
    }
}
