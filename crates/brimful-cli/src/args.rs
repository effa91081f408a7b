//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use brimful::{DeadLetterFilter, MessageState, Priority};
use clap::builder::NonEmptyStringValueParser;
use clap::{Parser, Subcommand};

/// Consumes queues, and calls your handlers over HTTP or as programs.
#[derive(Debug, Parser)]
#[command(name = "brimful", version, max_term_width = 100)]
pub struct Args {
    /// The settings file [default: brimful.yml, if present]
    #[arg(short, long, global = true, value_name = "FILE", display_order = 100)]
    pub config: Option<PathBuf>,
    /// Report in JSON
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,
    /// How logs are written
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "BRIMFUL_LOG_FORMAT",
        default_value = "plain",
        display_order = 102
    )]
    pub log_format: crate::log::Format,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run the consumers, the HTTP API and the dashboard. SIGHUP reloads the settings. SIGTERM or Ctrl-C drains; a second one stops now
    Serve(Serve),
    /// Publish each value of a JSON Lines file or a JSON array as one message
    Publish(Publish),
    /// Show depths, and the age of the oldest message
    Status {
        /// Only this queue
        queue: Option<String>,
    },
    /// Find messages, and cancel them or run them now
    #[command(subcommand)]
    Messages(Messages),
    /// Delete a queue's waiting messages
    Purge(Purge),
    /// List, redrive or delete dead letters, or count them by cause
    #[command(subcommand)]
    Dead(Dead),
    /// Show each schedule's last and next ticks, or run one now
    Schedules {
        #[command(subcommand)]
        action: Option<Schedules>,
    },
    /// List a queue's groups, or remove an abandoned one
    #[command(subcommand)]
    Group(Group),
    /// Store a push notification for the tokens in a CSV or text file
    Push(Push),
    /// Write a commented settings file
    Init,
    /// Check the settings, reach each broker, and show each schedule's next ticks
    Check,
    /// Print the JSON Schema of the settings file, for editors
    Schema,
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, clap::Args)]
pub struct Push {
    /// The recipients: one token on each line, or CSV; - for standard input
    #[arg(long, value_name = "FILE")]
    pub to: PathBuf,
    /// The title that is shown
    #[arg(long, required_unless_present_any = ["body", "data"], allow_hyphen_values = true)]
    pub title: Option<String>,
    /// The text that is shown
    #[arg(long, allow_hyphen_values = true)]
    pub body: Option<String>,
    /// A value for the app; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub data: Vec<(String, String)>,
    /// When to send: 2030-01-31T09:00+09:00, the same in local time, or a wait such as 2h
    #[arg(long, value_name = "TIME", value_parser = crate::text::time)]
    pub at: Option<SystemTime>,
    /// Show the progress until nothing is pending, and then the counts
    #[arg(long)]
    pub wait: bool,
    /// The column that holds the tokens: its heading, or its number from 1
    #[arg(long, value_name = "COLUMN")]
    pub column: Option<String>,
    /// The file's encoding, such as cp949 [default: UTF-8, or UTF-16 with a byte order mark]
    #[arg(long, value_name = "NAME", value_parser = crate::text::encoding)]
    pub encoding: Option<&'static encoding_rs::Encoding>,
    /// The file holds installation ids, whatever its heading says
    #[arg(long)]
    pub fids: bool,
}

#[derive(Debug, clap::Args)]
pub struct Serve {
    /// Also publish this file to this queue; may be repeated
    #[arg(long, value_name = "QUEUE=FILE", value_parser = queue_and_file)]
    pub publish: Vec<(String, PathBuf)>,
    /// Exit with a summary once nothing is ready, delayed or in flight
    #[arg(long)]
    pub until_empty: bool,
}

#[derive(Debug, clap::Args)]
pub struct Publish {
    /// The queue to publish to
    pub queue: String,
    /// The file, or - for standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub options: PublishOptions,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct PublishOptions {
    /// Give every message this type
    #[arg(long = "type", value_name = "TYPE", conflicts_with = "type_field")]
    pub message_type: Option<String>,
    /// Take each type from this field; dots go deeper [default: the queue's type_field]
    #[arg(long, value_name = "FIELD")]
    pub type_field: Option<String>,
    /// Take each key from this field; dots go deeper
    #[arg(long, value_name = "FIELD")]
    pub key_field: Option<String>,
    /// Keep the messages from consumers for this long, such as 30s or 2h
    #[arg(long, value_name = "DURATION", value_parser = crate::text::duration)]
    pub delay: Option<Duration>,
    /// Keep the messages from consumers until this time: 2030-01-31T09:00+09:00, or the same in local time
    #[arg(long, value_name = "TIME", value_parser = crate::text::time, conflicts_with = "delay")]
    pub at: Option<SystemTime>,
    /// Take each unique key from this field; a waiting message with the same one absorbs the new one
    #[arg(long, value_name = "FIELD")]
    pub unique_field: Option<String>,
    /// How soon the messages run: high, normal or low
    #[arg(long, value_name = "PRIORITY", default_value_t)]
    pub priority: Priority,
    /// Pass over this many values first, to go on after a run that stopped
    #[arg(long, value_name = "COUNT", default_value_t = 0, hide_default_value = true)]
    pub skip: u64,
}

#[derive(Debug, Subcommand)]
pub enum Messages {
    /// Show messages with their states; --json adds headers, bodies and results
    List {
        /// The queue
        queue: String,
        /// Only this state: ready, delayed, blocked, held, running, done, cancelled or dead
        #[arg(long)]
        state: Option<MessageState>,
        #[command(flatten)]
        choice: MessageChoice,
        /// Stop after this many
        #[arg(long, value_name = "COUNT")]
        limit: Option<NonZeroUsize>,
    },
    /// Show one message, and what it waits for
    Show {
        /// The queue
        queue: String,
        /// The message's id
        id: String,
        /// First wait until it is finished, or for at most this long
        #[arg(long, value_name = "DURATION", value_parser = crate::text::duration)]
        wait: Option<Option<Duration>>,
    },
    /// Keep messages from ever running, and stop those that are
    Cancel(MessageIds),
    /// End messages' delays or backoffs
    RunNow(MessageIds),
}

// An empty value is refused, since an unset shell variable would otherwise choose everything or nothing.
#[derive(Debug, clap::Args)]
pub struct MessageChoice {
    /// Only this type
    #[arg(long = "type", value_name = "TYPE", value_parser = NonEmptyStringValueParser::new())]
    pub message_type: Option<String>,
    /// Only this key
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub key: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct MessageIds {
    /// The queue
    pub queue: String,
    /// The messages' ids
    #[arg(value_name = "ID", required = true)]
    pub ids: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct Purge {
    /// The queue
    pub queue: String,
    #[command(flatten)]
    pub choice: MessageChoice,
    /// Go ahead; without this nothing is deleted
    #[arg(long)]
    pub yes: bool,
}

#[derive(Debug, Subcommand)]
pub enum Schedules {
    /// Show each schedule's last and next ticks; the default
    List,
    /// Publish a schedule's message now, apart from its ticks
    Run {
        /// The schedule
        name: String,
    },
}

#[derive(Debug, Subcommand)]
pub enum Dead {
    /// Show dead letters with their reasons; --json adds headers and bodies
    List {
        /// The queue
        queue: String,
        /// Only these
        #[arg(value_name = "ID", conflicts_with = "DeadFilter")]
        ids: Vec<String>,
        #[command(flatten)]
        filter: DeadFilter,
    },
    /// Count all dead letters by cause
    Causes {
        /// The queue
        queue: String,
    },
    /// Queue dead letters again, with their attempts reset
    Redrive {
        #[command(flatten)]
        selection: DeadSelection,
        /// Give the one dead letter this file, or - for standard input, in place of its body
        #[arg(long, value_name = "FILE", requires = "ids", conflicts_with_all = ["all", "DeadFilter"])]
        body: Option<PathBuf>,
    },
    /// Delete dead letters for good
    Delete(DeadSelection),
}

#[derive(Debug, clap::Args)]
pub struct DeadSelection {
    /// The queue
    pub queue: String,
    /// The dead letters' ids
    #[arg(value_name = "ID", required_unless_present_any = ["all", "DeadFilter"], conflicts_with_all = ["all", "DeadFilter"])]
    pub ids: Vec<String>,
    /// Every dead letter
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub filter: DeadFilter,
}

#[derive(Debug, clap::Args)]
pub struct DeadFilter {
    /// Only this type
    #[arg(long = "type", value_name = "TYPE", value_parser = NonEmptyStringValueParser::new())]
    pub message_type: Option<String>,
    /// Only this key
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub key: Option<String>,
    /// Only the cause with this id, from `dead causes`
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub cause: Option<String>,
    /// Only those whose reason or body has this text, in any letter case
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub contains: Option<String>,
    /// Only those that died no later than this: 2030-01-31T09:00+09:00, or the same in local time
    #[arg(long, value_name = "TIME", value_parser = crate::text::exact_time)]
    pub before: Option<SystemTime>,
}

impl From<DeadFilter> for DeadLetterFilter {
    fn from(DeadFilter { message_type, key, cause, contains, before }: DeadFilter) -> Self {
        let filter = message_type.into_iter().fold(Self::default(), Self::message_type);
        let filter = cause.into_iter().fold(key.into_iter().fold(filter, Self::key), Self::cause);
        before.into_iter().fold(contains.into_iter().fold(filter, Self::contains), Self::before)
    }
}

#[derive(Debug, Subcommand)]
pub enum Group {
    /// Show each group and its backlog
    List {
        /// The queue
        queue: String,
        /// Only this group
        group: Option<String>,
    },
    /// Drop a group, with its backlog and its dead letters
    Remove {
        /// The queue
        queue: String,
        /// The group
        group: String,
    },
}

fn queue_and_file(text: &str) -> Result<(String, PathBuf), String> {
    let parts = text.split_once('=').filter(|(queue, file)| !queue.is_empty() && !file.is_empty());
    parts.map(|(queue, file)| (queue.to_owned(), file.into())).ok_or("write QUEUE=FILE, as in orders=new.jsonl".into())
}

fn key_and_value(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(key, _)| !key.is_empty());
    parts.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write KEY=VALUE, as in screen=offers".into())
}
