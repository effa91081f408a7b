//! Publishes a file of any size in flat memory, and keeps exact account of how far it got.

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

use self::reader::{Labels, Parcel, read_in_background};
use self::values::Broken;
use crate::args::PublishOptions;
use crate::text::count;

const MESSAGES_PER_CALL: usize = 4096;
/// How long an interrupted import waits to learn the fate of the messages already sent.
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
        let name = path.display().to_string();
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
    /// Published messages that lacked the type's field, or the key's.
    pub without_type: u64,
    pub without_key: u64,
    pub stopped: Option<Stop>,
    #[serde(skip)]
    source: String,
}

/// Where an import stopped short.
#[derive(Serialize)]
pub struct Stop {
    /// `None` if it was interrupted between two values.
    line: Option<u64>,
    error: String,
    /// The values before the stop, which `--skip` passes over.
    skip: u64,
    /// The numbers of later values that were in the same call, and that the broker did take.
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
        let labels = Labels::new(options, type_field);
        let mut incoming = read_in_background(progress.wrap_read(input.reader), labels, skipped);
        let mut arrived = Vec::new();
        while report.stopped.is_none() {
            tokio::select! {
                biased;
                () = interrupt.cancelled() => report.stop(None, "interrupted", skipped),
                count = incoming.recv_many(&mut arrived, MESSAGES_PER_CALL) => if count == 0 { break },
            }
            // Only the last can be an error, since the reader stops there.
            let broken = arrived.pop_if(|last| last.is_err()).and_then(Result::err);
            report.publish(&queue, arrived.drain(..).flatten().collect(), skipped, interrupt).await;
            if let Some(Broken { line, problem }) = broken {
                report.stop(Some(line), problem, skipped);
            }
            progress.set_message(count(report.published, "message"));
        }
        report
    }
}

impl Report {
    async fn publish(&mut self, queue: &Queue, parcels: Vec<Parcel>, skipped: u64, interrupt: &CancellationToken) {
        let gives_up = async {
            interrupt.cancelled().await;
            tokio::time::sleep(LAST_CALL_TIMEOUT).await;
        };
        let results = tokio::select! {
            results = queue.publish_all(parcels.iter().map(|parcel| parcel.message.clone())) => results,
            () = gives_up => {
                let error = format!("interrupted, and the broker may yet take the next {}", count(parcels.len() as u64, "message"));
                return self.stop(parcels.first().map(|parcel| parcel.line), error, skipped);
            }
        };
        for (parcel, result) in parcels.iter().zip(results) {
            match result {
                Err(error) => self.stop(Some(parcel.line), error, skipped),
                Ok(_) => {
                    self.published += 1;
                    self.without_type += u64::from(parcel.lacks_type);
                    self.without_key += u64::from(parcel.lacks_key);
                    self.stopped.iter_mut().for_each(|stop| stop.also_published.push(parcel.number));
                }
            }
        }
    }

    /// The first stop is the one that counts.
    fn stop(&mut self, line: Option<u64>, error: impl ToString, skipped: u64) {
        let skip = skipped + self.published;
        self.stopped.get_or_insert_with(|| Stop { line, error: error.to_string(), skip, also_published: Vec::new() });
    }

    pub fn summary(&self) -> String {
        format!("Published {} to {}", count(self.published, "message"), self.queue)
    }

    /// What the user may not have meant.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let lacking = [(self.without_type, "type", "--type or --type-field"), (self.without_key, "key", "--key-field")];
        lacking.into_iter().filter(|(number, ..)| *number > 0).map(|(number, what, flags)| {
            format!(
                "{} went without a {what}, since the field was missing or empty; see {flags}",
                count(number, "message")
            )
        })
    }

    /// An error that says exactly what was and was not published, if the import stopped short.
    pub fn outcome(&self) -> anyhow::Result<()> {
        let Some(Stop { line, error, skip, also_published }) = &self.stopped else { return Ok(()) };
        let place = line.map_or(self.source.clone(), |line| format!("{}, line {line}", self.source));
        let next = format!("value {}{}", skip + 1, line.map(|line| format!(" (line {line})")).unwrap_or_default());
        let but =
            if also_published.is_empty() { String::new() } else { format!(", but for values {also_published:?}") };
        let (published, remedy) = match (self.published, skip) {
            (0, 0) => ("nothing".to_owned(), String::new()),
            (published, _) => (
                format!("{}, all that comes before {next}", count(published, "message")),
                format!("\n  To publish the rest, mend the cause and use `brimful publish` with --skip {skip}."),
            ),
        };
        anyhow::bail!(
            "{place}: {error}\n  Published:     {published}\n  Not published: {next} and all after it{but}{remedy}"
        )
    }
}
