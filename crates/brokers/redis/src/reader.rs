//! Runs `XREAD` and `XREADGROUP` on a socket of its own, and turns the reply into deliveries as it arrives.
//!
//! The driver would hold a whole reply, of any size, and build a tree of values for it, which is a third of our cost
//! for each message. Redis limits a reply only by count, so this closes the socket once it has enough bytes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use brimful_broker::Delivery;
use brimful_broker::limits::{BYTES_PER_CALL, MAX_BODY_BYTES};
use bytes::{Buf, BytesMut};
use redis::{Cmd, RedisError, RedisResult, Value, cmd};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::Mutex;

use crate::codec::read_entry;
use crate::connection::CallError;
use crate::queue::Queue;
use crate::reply::{ParseError, Reply};
use crate::servers::{REPLY_TIMEOUT, Servers};
use crate::socket::{CONNECT_TIMEOUT, Socket, within};
use crate::source::CAPABILITIES;
use crate::url::Node;

/// How much buffer to have free for each read from the socket.
const READ_BYTES: usize = 64 * 1024;
/// A read asks for about this much. It is half the limit, so that entries of mixed sizes seldom get a reply cut off.
const TARGET_BYTES: usize = BYTES_PER_CALL / 2;

pub(crate) struct Reader {
    servers: Arc<Servers>,
    queue: Arc<Queue>,
    /// The command that follows each read of a group, in the same write. It asks whether the group skips anything.
    check: Option<Vec<u8>>,
    open: Mutex<Option<Open>>,
    /// A reply was not read to its end. Until [`Reader::reset`], reads give nothing.
    is_cut_off: AtomicBool,
    /// How many entries of the recent size make [`TARGET_BYTES`].
    count_by_size: AtomicUsize,
}

#[derive(Default)]
pub(crate) struct Read {
    pub deliveries: Vec<Delivery>,
    /// Some of them may have been cancelled or deleted before they were read.
    pub may_have_skipped: bool,
}

struct Open {
    node: Arc<Node>,
    requests: WriteHalf<Socket>,
    /// A read takes this out, and puts it back only if it reads its whole reply.
    replies: Arc<Mutex<Option<Replies>>>,
}

struct Replies {
    socket: ReadHalf<Socket>,
    buffer: BytesMut,
}

/// Cuts the reader off when it is dropped, which covers a read that fails or is cancelled.
struct Unfinished<'a>(&'a Reader);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.is_cut_off.store(true, Ordering::SeqCst);
        // A read that holds the lock is waiting for its turn, and then drops the socket itself.
        drop(self.0.open.try_lock().map(|mut open| open.take()));
    }
}

impl Reader {
    pub fn new(servers: Arc<Servers>, queue: Arc<Queue>) -> Self {
        let skipped = ["skipped", "skipped-delayed"].map(|part| queue.group_key(part, &queue.address.group));
        let check = (!queue.is_broadcast).then(|| cmd("EXISTS").arg(&skipped).get_packed_command());
        Self {
            servers,
            queue,
            check,
            open: Mutex::default(),
            is_cut_off: false.into(),
            count_by_size: usize::MAX.into(),
        }
    }

    /// The `COUNT` for a read of at most `max` entries.
    pub fn count(&self, max: usize) -> usize {
        max.min(self.count_by_size.load(Ordering::Relaxed))
    }

    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Ordering::SeqCst)
    }

    /// Lets reads go on, on a new socket. No read may be in flight.
    pub async fn reset(&self) {
        *self.open.lock().await = None;
        self.is_cut_off.store(false, Ordering::SeqCst);
    }

    /// Runs a read of one stream that blocks for at most `block`, and takes no more entries once it has `max_bytes`. A
    /// second read may be sent while the first reply is parsed, and it returns after the first.
    pub async fn read(&self, command: &Cmd, block: Duration, max_bytes: usize) -> Result<Read, CallError> {
        let mut current = self.open.lock().await;
        if self.is_cut_off() {
            return Ok(Read::default());
        }
        let mut open = match current.take() {
            Some(open) => open,
            None => self.connect().await?,
        };
        let (unfinished, node) = (Unfinished(self), open.node.clone());
        let failed = |error| self.failed(error, &node);
        let mut request = command.get_packed_command();
        request.extend(self.check.iter().flatten());
        within(REPLY_TIMEOUT, send(&mut open.requests, &request)).await.map_err(failed)?;
        let mut turn = open.replies.clone().lock_owned().await;
        let Some(mut replies) = turn.take() else { return Ok(Read::default()) };
        *current = Some(open);
        drop(current);

        let count = replies.next(block + REPLY_TIMEOUT, |reply| reply.entry_count()).await.map_err(failed)?;
        let (mut deliveries, mut bytes) = (Vec::with_capacity(count.min(CAPABILITIES.per_receive)), 0);
        for _ in 0..count {
            if bytes >= max_bytes {
                self.count_by_size.store(TARGET_BYTES / MAX_BODY_BYTES, Ordering::Relaxed);
                return Ok(Read { deliveries, may_have_skipped: true });
            }
            let parse = |reply: &mut Reply<'_>| reply.entry().map(|(id, all)| read_entry(&self.queue, id, 1, &all));
            if let Some(delivery) = replies.next(REPLY_TIMEOUT, parse).await.map_err(failed)? {
                bytes += delivery.content.size();
                deliveries.push(delivery);
            }
        }
        if let Some(mean) = bytes.checked_div(count) {
            self.count_by_size.store(TARGET_BYTES.div_ceil(mean.max(1)), Ordering::Relaxed);
        }
        let is_nonzero = |reply: &mut Reply<'_>| reply.line(b':').map(|count| count != b"0");
        let may_have_skipped = self.check.is_some() && replies.next(REPLY_TIMEOUT, is_nonzero).await.map_err(failed)?;
        *turn = Some(replies);
        std::mem::forget(unfinished);
        Ok(Read { deliveries, may_have_skipped })
    }

    async fn connect(&self) -> Result<Open, CallError> {
        let (url, node) = (&self.servers.url, self.servers.locate(self.queue.key()).await?);
        let failed = |error| self.failed(error, &node);
        let (socket, mut requests) = tokio::io::split(self.servers.dial(&node).await.map_err(failed)?);
        let mut replies = Replies { socket, buffer: BytesMut::new() };
        let login =
            url.login.password.as_ref().map(|password| cmd("AUTH").arg(&url.login.username).arg(password).take());
        for command in login.into_iter().chain((url.database != 0).then(|| cmd("SELECT").arg(url.database).take())) {
            within(CONNECT_TIMEOUT, send(&mut requests, &command.get_packed_command())).await.map_err(failed)?;
            replies.next(CONNECT_TIMEOUT, |reply| reply.line(b'+').map(drop)).await.map_err(failed)?;
        }
        Ok(Open { node: Arc::new(node), requests, replies: Arc::new(Mutex::new(Some(replies))) })
    }

    fn failed(&self, error: RedisError, node: &Node) -> CallError {
        CallError::new(error, &self.servers.url, node, self.queue.key())
    }
}

async fn send(socket: &mut WriteHalf<Socket>, request: &[u8]) -> RedisResult<()> {
    socket.write_all(request).await?;
    Ok(socket.flush().await?)
}

impl Replies {
    /// Reads from the socket until `parse` has enough bytes. It fails if no byte arrives for `patience`.
    async fn next<T>(
        &mut self,
        patience: Duration,
        parse: impl Fn(&mut Reply<'_>) -> Result<T, ParseError>,
    ) -> RedisResult<T> {
        loop {
            let mut reply = Reply(&self.buffer);
            match parse(&mut reply) {
                Ok(value) => {
                    self.buffer.advance(self.buffer.len() - reply.0.len());
                    return Ok(value);
                }
                Err(ParseError::Unexpected) => return Err(self.error()),
                Err(ParseError::Incomplete) => self.buffer.reserve(READ_BYTES),
            }
            self.fill(patience).await?;
        }
    }

    async fn fill(&mut self, patience: Duration) -> RedisResult<()> {
        match within(patience, async { Ok(self.socket.read_buf(&mut self.buffer).await?) }).await? {
            0 => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            _ => Ok(()),
        }
    }

    /// Why the buffer does not hold what was expected. Usually it holds an error from Redis.
    fn error(&self) -> RedisError {
        match self.buffer.starts_with(b"-").then(|| redis::parse_redis_value(&self.buffer)) {
            Some(Ok(Value::ServerError(error))) => error.into(),
            _ => io::Error::other("its reply to a read has an unexpected form").into(),
        }
    }
}
