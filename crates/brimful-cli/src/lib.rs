//! The `brimful` binary: consumes queues, and calls handlers that are written in any language.
//!
//! This library only holds the binary's code. To consume queues from Rust, use the crate `brimful`.

mod api;
mod args;
mod brokers;
mod commands;
mod creators;
mod error;
mod findings;
mod fleet;
mod import;
mod keys;
mod log;
mod message_view;
mod monitor;
mod recipients;
mod redact;
mod schedules;
mod server;
mod settings;
mod signals;
mod targets;
mod terminal;
mod text;
mod tokens;
mod traces;
mod views;
mod workers;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// How long the exit waits for blocking tasks, such as a DNS lookup, that cannot be cancelled.
const RUNTIME_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs the binary with these arguments, of which the first is the program's name. Call it once in a process.
pub fn main(arguments: impl IntoIterator<Item = std::ffi::OsString>) -> ExitCode {
    let args = args::Args::try_parse_from(arguments).unwrap_or_else(|error| redact::usage(error).exit());
    let traces = if matches!(args.command, args::Command::Serve(_)) { traces::from_environment() } else { Ok(None) };
    log::start(args.log_format, traces.as_ref().ok().and_then(Option::as_ref));
    let traces = traces.inspect_err(|problem| tracing::warn!("no traces are exported: {problem}"));
    let outcome = run(args);
    traces.into_iter().flatten().for_each(traces::finish);
    let status = match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of standard output, such as `head`, closed it on purpose.
        Err(error) if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            // Make room first, so that a full buffer does not drop the error.
            log::flush();
            log::fatal(&error::describe(&error));
            error::exit_code(&error)
        }
    };
    log::flush();
    status
}

/// Each running handler takes a few descriptors, and the usual soft limit is soon reached.
fn allow_more_open_files() {
    const WANTED_OPEN_FILES: u64 = 65_536;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(WANTED_OPEN_FILES).min(WANTED_OPEN_FILES);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

fn run(args: args::Args) -> anyhow::Result<()> {
    allow_more_open_files();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        signals::handle_file_size_signal()?;
        commands::run(args).await
    });
    runtime.shutdown_timeout(RUNTIME_SHUTDOWN_TIMEOUT);
    result
}

/// Makes property tests try the same cases in every run. `PROPTEST_CASES` asks for more.
#[cfg(test)]
fn seeded_config() -> proptest::test_runner::Config {
    let (rng_seed, failure_persistence) = (proptest::test_runner::RngSeed::Fixed(1), None);
    proptest::test_runner::Config { rng_seed, failure_persistence, ..Default::default() }
}
