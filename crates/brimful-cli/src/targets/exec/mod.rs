//! The `exec` route: a process for each message, batch or run of a creator.

mod program;

use std::io;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use brimful::broker::limits::MAX_RESULT_BYTES;
use brimful::{Context, Failure};
use indexmap::IndexMap;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

pub use self::program::unusable_programs;
use super::call::{Call, CallError, Cause, EXCERPT_BYTES, MAX_REPLY_BYTES, Subject, reason};
use crate::log::HandlerOutput;
use crate::settings::ExecRoute;

/// `EX_DATAERR`: the input was wrong.
const EXIT_PERMANENT: i32 = 65;
/// `EX_TEMPFAIL`: something that the handler depends on is down, or refuses the call. A program has no other way to say
/// either, so this counts as HTTP's 429.
const EXIT_UNAVAILABLE: i32 = 75;
/// What `env` exits with if it cannot find the interpreter that a `#!` line names.
const EXIT_NOT_FOUND: i32 = 127;
/// How long the pipes are read after the handler exits. A process that it left running could hold them open forever.
const PIPE_TIMEOUT_AFTER_EXIT: Duration = Duration::from_secs(1);
const READ_BUFFER_BYTES: usize = 8192;

/// Kills the handler and every process that it started, if dropped before the handler has exited, as on a timeout.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // There is an id only until the child has been waited for, so this never kills a reused id.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Where a program's standard output goes.
enum Output<'a> {
    /// For a batch or a creator.
    Reply(&'a mut Vec<u8>),
    /// For a single message. Its start may be kept as the result too.
    Log { result: Option<&'a mut Vec<u8>> },
}

pub(super) async fn call(route: &ExecRoute, call: Call<'_>) -> Result<Vec<u8>, CallError> {
    let mut group = ProcessGroup(command(route, &call)?.spawn().map_err(|error| spawn_failure(route, &error))?);
    let (mut reply, mut stderr_tail) = (Vec::new(), Vec::new());
    let output = match call.subject.message() {
        None => Output::Reply(&mut reply),
        Some(cx) => Output::Log { result: cx.keeps_result().then_some(&mut reply) },
    };
    let status = run_to_exit(&mut group.0, &call.body, output, &mut stderr_tail).await.map_err(Failure::retry)?;
    if let Some(cx) = call.subject.wants_result().filter(|_| !reply.is_empty()) {
        cx.set_result(std::mem::take(&mut reply));
    }
    // A pipe that was closed at the size limit most likely ended the handler, so the size is what is reported.
    if status.success() || reply.len() > MAX_REPLY_BYTES {
        return Ok(call.subject.check_reply_size(reply)?);
    }
    Err(exit_failure(route, status, &stderr_tail))
}

fn exit_failure(route: &ExecRoute, status: ExitStatus, stderr_tail: &[u8]) -> CallError {
    let Some(code) = status.code() else {
        return Failure::retry(reason(format!("ended by {status}"), stderr_tail)).into();
    };
    let reason = reason(format!("exit status {code}"), stderr_tail);
    match code {
        EXIT_PERMANENT => Cause::Content.of(Failure::permanent(reason)),
        EXIT_UNAVAILABLE => Cause::Outage.of(Failure::throttled(None, reason)),
        _ => match (program::defect(route), program::warning(route)) {
            (Some(defect), _) if code == EXIT_NOT_FOUND => {
                Cause::Outage.of(Failure::unavailable(format!("cannot start the handler: {defect}")))
            }
            (Some(hint), _) | (None, Some(hint)) => Failure::retry(format!("{reason} ({hint})")).into(),
            (None, None) => Failure::retry(reason).into(),
        },
    }
}

fn command(route: &ExecRoute, call: &Call<'_>) -> Result<Command, Failure> {
    let message = call.subject.message();
    let headers: IndexMap<_, _> = message.into_iter().flat_map(Context::headers).collect();
    let mut command = Command::new(&route.program);
    match &call.subject {
        Subject::Creation { creation, .. } => {
            command.env("BRIMFUL_KEY", creation.key).env("BRIMFUL_FENCE", creation.fence.to_string())
        }
        _ => command
            .env("BRIMFUL_ID", call.subject.id())
            .env("BRIMFUL_QUEUE", call.name)
            .env("BRIMFUL_TYPE", call.subject.message_type().unwrap_or_default())
            .env("BRIMFUL_KEY", message.and_then(Context::key).unwrap_or_default())
            .env("BRIMFUL_ATTEMPT", message.map(|cx| cx.attempt().to_string()).unwrap_or_default())
            .env("BRIMFUL_HEADERS", serde_json::to_string(&headers)?),
    };
    command
        .env("BRIMFUL_RUN", call.run.number.to_string())
        .env("BRIMFUL_DEADLINE", call.run.deadline_in_unix_millis().to_string())
        .envs(call.subject.trace().into_iter().map(|(name, value)| (name.to_uppercase(), value)))
        .args(&route.arguments)
        .current_dir(&route.folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    Ok(command)
}

fn spawn_failure(route: &ExecRoute, error: &io::Error) -> CallError {
    let program = &route.label;
    if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::ArgumentListTooLong) {
        return Cause::Other.of(Failure::permanent(format!(
            "the message's type, key or headers do not fit in the environment of `{program}` ({error}); \
             an `http` or a batch route can take them"
        )));
    }
    let problem = match Errno::from_io_error(error) {
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) => {
            format!("`{program}`: {error}; lower `concurrency`, or raise the `ulimit`")
        }
        _ if let Some(defect) = program::defect(route) => defect,
        Some(Errno::NOEXEC) => format!("`{program}`: {error}; build it for this system and processor"),
        _ => format!("`{program}`: {error}; check its `exec`"),
    };
    Cause::Outage.of(Failure::unavailable(format!("cannot start the handler: {problem}")))
}

/// Writes the input and reads both outputs concurrently, so that a full pipe cannot deadlock the handler.
async fn run_to_exit(
    child: &mut Child,
    body: &[u8],
    mut output: Output<'_>,
    stderr_tail: &mut Vec<u8>,
) -> io::Result<ExitStatus> {
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A handler need not read its input.
            let _ = stdin.write_all(body).await;
        }
    };
    let [mut stdout_log, mut stderr_log] = <[HandlerOutput; 2]>::default();
    let stdout_limit = if matches!(output, Output::Reply(_)) { MAX_REPLY_BYTES as u64 + 1 } else { u64::MAX };
    let stdout = stdout.map(|pipe| pipe.take(stdout_limit));
    let keep_reply = |chunk: &[u8]| match &mut output {
        Output::Reply(reply) => reply.extend_from_slice(chunk),
        Output::Log { result } => {
            stdout_log.add(chunk);
            result.iter_mut().filter(|it| it.len() <= MAX_RESULT_BYTES).for_each(|it| it.extend_from_slice(chunk));
        }
    };
    let keep_stderr = |chunk: &[u8]| {
        stderr_log.add(chunk);
        stderr_tail.extend_from_slice(chunk);
        stderr_tail.drain(..stderr_tail.len().saturating_sub(EXCERPT_BYTES));
    };
    let mut pipes = pin!(async { tokio::join!(feed, read_all(stdout, keep_reply), read_all(stderr, keep_stderr)) });
    tokio::select! {
        _ = &mut pipes => child.wait().await,
        status = child.wait() => {
            let _ = timeout(PIPE_TIMEOUT_AFTER_EXIT, pipes).await;
            status
        }
    }
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>, mut take: impl FnMut(&[u8])) {
    let (Some(mut pipe), mut buffer) = (pipe, vec![0; READ_BUFFER_BYTES]) else { return };
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        take(&buffer[..length]);
    }
}
