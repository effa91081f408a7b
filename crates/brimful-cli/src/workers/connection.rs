//! One worker's WebSocket.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Bytes, Error, Message};
use tokio_util::sync::CancellationToken;

use super::pool::{Pool, WorkerId};
use super::protocol::{FirstFrame, HEARTBEAT, MAX_WORKER_FRAME_BYTES, WorkerFrame, frame_of};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(8);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// A change of credit takes the engine's lock, so a worker may make only so many.
const PAUSE_AFTER_CREDIT: Duration = Duration::from_millis(5);
/// How many turns the runners get to add to a frame, for as long as they do.
const TURNS_TO_FILL_A_FRAME: usize = 8;
/// It is zeroed before each read, so a larger one would slow small frames down.
const READ_BUFFER_BYTES: usize = 16 * 1024;

/// Why a connection ended other than in good order.
type Problem = String;
/// Fails once the worker's token may no longer work on its queue, as after a reload.
type CheckAccess<'a> = &'a (dyn Fn() -> Result<(), Problem> + Sync);

/// Gives the worker's messages back however its connection ends, even if the task is dropped.
struct Connected<'a> {
    pool: &'a Pool,
    id: WorkerId,
    problem: Option<Problem>,
}

impl Drop for Connected<'_> {
    fn drop(&mut self) {
        self.pool.disconnect(self.id, self.problem.as_deref());
    }
}

/// Serves a connection that has been upgraded. Once `draining` is cancelled it ends as soon as the worker is idle, so that
/// the worker moves to another server. Once `closing` is, it ends at once.
pub async fn serve_worker(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    pool: &Pool,
    check_access: CheckAccess<'_>,
    draining: &CancellationToken,
    closing: &CancellationToken,
) {
    let limit = Some(MAX_WORKER_FRAME_BYTES);
    let config =
        WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES).max_frame_size(limit).max_message_size(limit);
    let (mut sink, mut frames) = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await.split();
    let ended = closing.run_until_cancelled(converse(&mut sink, &mut frames, pool, check_access, draining)).await;
    let close = async {
        if let Some(Err(problem)) = ended {
            sink.feed(Message::binary(frame_of(&json!({ "error": problem })))).await?;
        }
        sink.close().await
    };
    let _ = timeout(CLOSE_TIMEOUT, close).await;
}

async fn converse(
    sink: &mut (impl Sink<Message, Error = Error> + Unpin),
    frames: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
    pool: &Pool,
    check_access: CheckAccess<'_>,
    draining: &CancellationToken,
) -> Result<(), Problem> {
    let Ok(first) = timeout(SILENCE_TIMEOUT, next_frame(frames)).await else {
        return Err(format!("no hello came within {SILENCE_TIMEOUT:?}"));
    };
    let Some(first) = first? else { return Ok(()) };
    let FirstFrame { hello } = serde_json::from_slice(&first).map_err(malformed)?;
    hello.check()?;
    let has_output = Arc::new(Notify::new());
    let (id, warnings) = pool.connect(hello, has_output.clone())?;
    let mut connected = Connected { pool, id, problem: None };
    let welcome = frame_of(&json!({ "welcome": { "warnings": warnings } }));
    // Reading goes on while a write waits, so a worker that has stopped reading is still heard, or found silent.
    let ended = tokio::select! {
        ended = read(frames, pool, id) => ended,
        ended = write(sink, welcome, pool, id, &has_output, draining) => ended.map_err(broken),
        problem = loss_of_access(check_access) => Err(problem),
    };
    connected.problem = ended.clone().err();
    ended
}

async fn loss_of_access(check_access: CheckAccess<'_>) -> Problem {
    loop {
        if let Err(problem) = check_access() {
            return problem;
        }
        sleep(HEARTBEAT_INTERVAL).await;
    }
}

async fn read(
    frames: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
    pool: &Pool,
    id: WorkerId,
) -> Result<(), Problem> {
    while let Some(bytes) = next_frame(frames).await? {
        let frame: WorkerFrame<'_> = serde_json::from_slice(&bytes).map_err(malformed)?;
        let sets_credit = frame.credit.is_some();
        pool.receive(id, frame)?;
        if sets_credit {
            sleep(PAUSE_AFTER_CREDIT).await;
        }
        // Frames that are already in the buffer would never make this task yield.
        tokio::task::consume_budget().await;
    }
    Ok(())
}

/// `None` if the worker has closed the connection.
async fn next_frame(
    frames: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
) -> Result<Option<Bytes>, Problem> {
    // A proxy may answer or send pings, so they say nothing of the worker.
    let next = async {
        loop {
            match frames.next().await.unwrap_or(Err(Error::ConnectionClosed)).map_err(broken)? {
                Message::Close(_) => return Ok(None),
                message @ (Message::Text(_) | Message::Binary(_)) => return Ok(Some(message.into_data())),
                _ => tokio::task::consume_budget().await,
            }
        }
    };
    timeout(SILENCE_TIMEOUT, next).await.unwrap_or_else(|_| Err(format!("it was silent for {SILENCE_TIMEOUT:?}")))
}

async fn write(
    sink: &mut (impl Sink<Message, Error = Error> + Unpin),
    welcome: Vec<u8>,
    pool: &Pool,
    id: WorkerId,
    has_output: &Notify,
    draining: &CancellationToken,
) -> Result<(), Error> {
    sink.send(Message::binary(welcome)).await?;
    let mut heartbeats = interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut was_draining = false;
    loop {
        tokio::select! {
            () = has_output.notified() => {
                let_frame_fill(pool, id).await;
                for frame in pool.take_outbox(id).frames() {
                    sink.send(Message::binary(frame)).await?;
                }
            }
            _ = heartbeats.tick() => {
                // A drain begins by starting the open batches, so it gets one interval for that.
                if was_draining && pool.is_idle(id) {
                    return Ok(());
                }
                was_draining = draining.is_cancelled();
                sink.send(Message::binary(HEARTBEAT)).await?;
            }
        }
    }
}

/// One frame of reports wakes many runners, and each adds its next run. A frame costs both sides far more than a run.
async fn let_frame_fill(pool: &Pool, id: WorkerId) {
    let mut before = 0;
    for _ in 0..TURNS_TO_FILL_A_FRAME {
        let unsent = pool.unsent_runs(id);
        if unsent == std::mem::replace(&mut before, unsent) {
            return;
        }
        tokio::task::yield_now().await;
    }
}

fn malformed(error: serde_json::Error) -> Problem {
    format!("a frame is not of the worker protocol: {}", crate::api::describe_json_error(&error))
}

fn broken(error: Error) -> Problem {
    match error {
        Error::Capacity(_) => {
            format!("a frame is over the limit of {} MiB; split its reports", MAX_WORKER_FRAME_BYTES >> 20)
        }
        // Its text quotes the frame.
        Error::Utf8(_) => "a text frame is not UTF-8".to_owned(),
        error => format!("the connection broke: {error}"),
    }
}
