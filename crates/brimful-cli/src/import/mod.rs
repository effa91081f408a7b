//! Publishes a file of any size in bounded memory, and reports exactly how far it got.

mod reader;
mod values;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use brimful::Queue;
use indicatif::ProgressBar;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use self::reader::{MetadataOptions, Record, read_in_background};
use self::values::ReadError;
use crate::args::PublishOptions;
use crate::terminal::format_count;
use crate::text::count;

const MESSAGES_PER_CALL: usize = 4096;
/// How long an interrupted import waits for the broker to confirm the messages already sent.
const LAST_CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// An opened file, or standard input.
pub struct Input {
    pub name: String,
    pub length: Option<u64>,
    pub reader: Box<dyn Read + Send>,
}

impl Input {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self { name: "standard input".to_owned(), length: None, reader: Box::new(io::stdin()) });
        }
        let name = crate::redact::path(path);
        let file = File::open(path).with_context(|| format!("cannot open {name}, so nothing was published"))?;
        let length = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
        Ok(Self { name, length, reader: Box::new(file) })
    }
}

/// What an import did.
#[derive(Default, Serialize)]
pub struct Report {
    pub queue: String,
    pub published: u64,
    /// Those of them that a waiting message with the same unique key absorbed.
    #[serde(skip_serializing_if = "is_zero")]
    pub duplicates: u64,
    /// Published messages that lacked the type's field, or a key's.
    pub without_type: u64,
    pub without_key: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub without_unique_key: u64,
    pub stopped: Option<Stop>,
    #[serde(skip)]
    source: String,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Where an import stopped early, and why.
#[derive(Serialize)]
pub struct Stop {
    /// `None` if it was interrupted between two values.
    line: Option<u64>,
    error: String,
    /// How many values come before the stop. Pass it to `--skip` to continue.
    skip: u64,
    /// The numbers of later values that were in the same call, and that the broker accepted.
    also_published: Vec<u64>,
}

pub struct Import {
    /// The queue's name in the settings.
    pub name: String,
    pub queue: Queue,
    pub type_field: String,
    pub options: PublishOptions,
    pub input: Input,
}

impl Import {
    /// Stops at the first value that cannot be published, so that what was published is always the file's beginning,
    /// and each key's order holds when the rest follows.
    pub async fn run(self, progress: &ProgressBar, interrupt: &CancellationToken) -> Report {
        let Self { name, queue, type_field, options, input } = self;
        let mut report = Report { queue: name, source: input.name, ..Report::default() };
        let skipped = options.skip;
        let metadata = MetadataOptions::new(options, type_field);
        let mut incoming = read_in_background(progress.wrap_read(input.reader), metadata, skipped);
        let mut arrived = Vec::new();
        while report.stopped.is_none() {
            tokio::select! {
                biased;
                () = interrupt.cancelled() => report.stop(None, "interrupted", skipped),
                count = incoming.recv_many(&mut arrived, MESSAGES_PER_CALL) => if count == 0 { break },
            }
            // Only the last can be an error, since the reader stops there.
            let read_error = arrived.pop_if(|last| last.is_err()).and_then(Result::err);
            report.publish(&queue, arrived.drain(..).flatten().collect(), skipped, interrupt).await;
            if let Some(ReadError { line, problem }) = read_error {
                report.stop(Some(line), problem, skipped);
            }
            progress.set_message(count(report.published, "message"));
        }
        report
    }
}

impl Report {
    async fn publish(&mut self, queue: &Queue, records: Vec<Record>, skipped: u64, interrupt: &CancellationToken) {
        let timed_out = async {
            interrupt.cancelled().await;
            tokio::time::sleep(LAST_CALL_TIMEOUT).await;
        };
        let results = tokio::select! {
            results = queue.publish_all_detailed(records.iter().map(|record| record.message.clone())) => results,
            () = timed_out => {
                let error = format!("interrupted, and the broker may yet take the next {}", count(records.len() as u64, "message"));
                return self.stop(records.first().map(|record| record.line), error, skipped);
            }
        };
        for (record, result) in records.iter().zip(results) {
            match result {
                Err(error) => self.stop(Some(record.line), error, skipped),
                Ok(published) => {
                    self.duplicates += u64::from(published.is_duplicate);
                    self.without_unique_key += u64::from(record.lacks_unique_key);
                    self.published += 1;
                    self.without_type += u64::from(record.lacks_type);
                    self.without_key += u64::from(record.lacks_key);
                    self.stopped.iter_mut().for_each(|stop| stop.also_published.push(record.number));
                }
            }
        }
    }

    /// Records a stop, unless an earlier one is recorded.
    fn stop(&mut self, line: Option<u64>, error: impl ToString, skipped: u64) {
        let skip = skipped + self.published;
        self.stopped.get_or_insert_with(|| Stop { line, error: error.to_string(), skip, also_published: Vec::new() });
    }

    pub fn summary(&self) -> String {
        let absorbed = (self.duplicates > 0)
            .then(|| format!(", of which waiting ones absorbed {}", format_count(self.duplicates)));
        format!("Published {} to {}{}", count(self.published, "message"), self.queue, absorbed.unwrap_or_default())
    }

    /// Warnings about messages that had no type or no key.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let lacking = [
            (self.without_type, "type", "--type or --type-field"),
            (self.without_key, "key", "--key-field"),
            (self.without_unique_key, "unique key", "--unique-field"),
        ];
        lacking.into_iter().filter(|(number, ..)| *number > 0).map(|(number, what, flags)| {
            format!(
                "{} went without a {what}, since the field was missing or empty; see {flags}",
                count(number, "message")
            )
        })
    }

    /// An error that says exactly what was and was not published, if the import stopped early.
    pub fn outcome(&self) -> anyhow::Result<()> {
        let Some(Stop { line, error, skip, also_published }) = &self.stopped else { return Ok(()) };
        let location = line.map_or(self.source.clone(), |line| format!("{}, line {line}", self.source));
        let next = format!("value {}{}", skip + 1, line.map(|line| format!(" (line {line})")).unwrap_or_default());
        let exceptions =
            if also_published.is_empty() { String::new() } else { format!(", but for values {also_published:?}") };
        let (published, remedy) = match (self.published, skip) {
            (0, 0) => ("nothing".to_owned(), String::new()),
            (published, _) => (
                format!("{}, all that comes before {next}", count(published, "message")),
                format!("\n  To publish the rest, fix the cause and use `brimful publish` with --skip {skip}."),
            ),
        };
        anyhow::bail!(
            "{location}: {error}\n  Published:     {published}\n  Not published: {next} and all after it{exceptions}{remedy}"
        )
    }
}
