//! The log on standard error. A separate thread writes it, so a reader that stalls loses lines and does not freeze the
//! consumers, the API or the handling of signals.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use parking_lot::{Condvar, Mutex};
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::terminal::{escape_controls, print_note};

/// The target of the library's spans for messages.
const SPAN_TARGET: &str = "brimful::span";
/// A handler's output is logged without waiting for a line break once it is this long.
const MAX_LINE_BYTES: usize = 64 * 1024;
/// Further writes are dropped until standard error catches up.
const MAX_BUFFERED_WRITES: usize = 4096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// The guard is never dropped. Dropping it with a full buffer prints a complaint on standard output, which would spoil
/// a command's JSON. It also ends the thread, and `serve` has to flush and then log more. So [`flush`] counts writes.
static WRITER: LazyLock<(NonBlocking, WorkerGuard)> = LazyLock::new(|| {
    let builder = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(MAX_BUFFERED_WRITES);
    builder.thread_name("log").finish(Stderr { reported_drops: 0 })
});
/// How many writes were given to [`WRITER`], counting those that it dropped.
static SUBMITTED: AtomicUsize = AtomicUsize::new(0);
/// How many writes have reached standard error.
static WRITTEN: Mutex<usize> = Mutex::new(0);
static WRITTEN_CHANGED: Condvar = Condvar::new();

fn dropped_writes() -> usize {
    WRITER.0.error_counter().dropped_lines()
}

/// Queues text for standard error. It never blocks, and never fails.
struct Log;

impl Write for Log {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let queued = WRITER.0.clone().write(text);
        SUBMITTED.fetch_add(1, Ordering::Release);
        queued
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Standard error, as the log's thread writes to it. It adds a note when writes have been dropped.
struct Stderr {
    reported_drops: usize,
}

impl Write for Stderr {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        if let dropped @ 1.. = dropped_writes() - self.reported_drops {
            self.reported_drops += dropped;
            print_note(format_args!("standard error was read too slowly, and {dropped} writes were dropped"));
        }
        let _ = io::stderr().write_all(text);
        *WRITTEN.lock() += 1;
        WRITTEN_CHANGED.notify_all();
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Plain,
    Json,
}

pub fn start(format: Format, traces: Option<&SdkTracerProvider>) {
    IS_JSON.store(format == Format::Json, Ordering::Relaxed);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Log).with_target(false);
    let lines = match format {
        Format::Plain => lines.with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    // The log has no use for spans: each line names its message, and a span would cost more than the engine's own work.
    let (no_spans, registry) =
        (format!("{SPAN_TARGET}=off").parse().expect("it is a constant"), tracing_subscriber::registry());
    let wanted =
        EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy().add_directive(no_spans);
    // RabbitMQ's client logs answers that were expected as errors, and the frames of a login as traces.
    let wanted = wanted.add_directive("lapin=off".parse().expect("it is a constant"));
    let Some(provider) = traces else { return registry.with(lines).with(wanted).init() };
    let spans = tracing_opentelemetry::layer().with_tracer(provider.tracer("brimful"));
    let spans = spans.with_location(false).with_threads(false).with_tracked_inactivity(false).with_target(false);
    registry
        .with(lines.with_filter(wanted))
        .with(spans.with_filter(Targets::new().with_target(SPAN_TARGET, LevelFilter::INFO)))
        .init();
}

/// Logs the error that ends the process.
pub fn fatal(error: &str) {
    if IS_JSON.load(Ordering::Relaxed) {
        return tracing::error!("{error}");
    }
    let _ = Log.write_all(
        format!("error: {}\n", error.lines().map(escape_controls).collect::<Vec<_>>().join("\n")).as_bytes(),
    );
}

/// Logs a handler's output in whole lines. Control characters are escaped, since it may repeat a message's text.
#[derive(Default)]
pub struct HandlerOutput(Vec<u8>);

impl HandlerOutput {
    pub fn add(&mut self, chunk: &[u8]) {
        self.0.extend_from_slice(chunk);
        let whole_lines = self.0.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        self.log_first(if self.0.len() - whole_lines > MAX_LINE_BYTES { self.0.len() } else { whole_lines });
    }

    fn log_first(&mut self, length: usize) {
        let text = String::from_utf8_lossy(&self.0[..length]);
        if IS_JSON.load(Ordering::Relaxed) {
            text.lines().for_each(|line| tracing::info!(from = "handler", "{line}"));
        } else if length > 0 {
            let shown = |line: &str| line.split('\t').map(escape_controls).collect::<Vec<_>>().join("\t") + "\n";
            let _ = Log.write_all(text.lines().map(shown).collect::<String>().as_bytes());
        }
        self.0.drain(..length);
    }
}

impl Drop for HandlerOutput {
    fn drop(&mut self) {
        self.log_first(self.0.len());
    }
}

/// Waits until everything logged so far is written, or for [`FLUSH_TIMEOUT`] if standard error has stalled.
pub fn flush() {
    let queued = SUBMITTED.load(Ordering::Acquire).saturating_sub(dropped_writes());
    WRITTEN_CHANGED.wait_while_for(&mut WRITTEN.lock(), |written| *written < queued, FLUSH_TIMEOUT);
}
