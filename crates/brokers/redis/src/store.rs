//! The store of `redis://`. `store.lua`, `permits.lua` and `reports.lua` in `scripts` describe the stored format.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use brimful_broker::limits::MAX_DURATION;
use brimful_broker::permits::{Ask, Grant, PermitRequest};
use brimful_broker::shared::wakeups::Wakeups;
use brimful_broker::store::{Acquired, Key, Listed, MAX_REPORTS, Store, first_listed};
use brimful_broker::{Result, async_trait};
use bytes::Bytes;
use futures_util::StreamExt;
use redis::{FromRedisValue, ToRedisArgs, Value};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::backend::Redis;
use crate::connection::Request;
use crate::errors::unexpected_reply;
use crate::scripts::{Call, PERMITS, REPORTS, STORE};
use crate::servers::Servers;
use crate::values::{millis, parse};

/// Carries the Redis key of each claim that ends while somebody waits. A cluster passes it to every node.
const CHANNEL: &str = "brimful:store";
/// How long the listening connection may be quiet before it is tested, and how long each of its calls may take.
const LISTENER_TIMEOUT: Duration = Duration::from_secs(5);
/// The wait before the listener connects again.
const LISTENER_PAUSE: Duration = Duration::from_secs(1);
/// A listing has to scan the server's keys, so it is bounded: it makes at most [`MAX_SCANS`] calls, each of which looks
/// at this many keys, and it ends early once it has found [`MAX_LISTED`] records.
const KEYS_PER_SCAN: usize = 1000;
const MAX_SCANS: usize = 100;
const MAX_LISTED: usize = 1000;

/// The hash tag that puts a name's records in the same hash slot as its fence counter. Braces in the name are escaped,
/// so that the whole name is the tag.
fn tag(name: &str) -> String {
    name.replace('%', "%25").replace('{', "%7B").replace('}', "%7D")
}

fn record_key(key: &Key) -> String {
    format!("{{{}}}:brimful:{}:{}", tag(&key.name), key.kind, key.key)
}

/// The keys that each of the store's scripts takes: the name's meta hash, and the clock's scratch key.
fn shared_keys(tag: &str) -> [String; 2] {
    ["store", "clock"].map(|part| format!("{{{tag}}}:brimful:{part}"))
}

/// `scripts/permits.lua` describes the arguments.
fn permits_call(tag: &str, request: &PermitRequest) -> Call {
    let kind = |ask: &Ask| if matches!(ask, Ask::Rate(_)) { "rate" } else { "concurrency" };
    let limits = request.asks.iter().map(|(name, ask)| format!("{{{tag}}}:brimful:{}:{name}", kind(ask)));
    let mut call = Call::new(&PERMITS, &shared_keys(tag).into_iter().chain(limits).collect::<Vec<_>>());
    call.arg(request.holder).arg(request.sequence).arg(millis(request.lease.min(MAX_DURATION)));
    let micros = |time: Duration| time.min(MAX_DURATION).as_micros() as u64;
    // Lua's numbers are exact only so far, and no limit comes near this.
    let count = |count: usize| count.min(u32::MAX as usize);
    for (_, ask) in &request.asks {
        call.arg(kind(ask));
        match ask {
            Ask::Rate(ask) => {
                call.arg((ask.spacing, count(ask.want), micros(ask.behind), micros(ask.ahead), micros(ask.gap)))
            }
            Ask::Concurrency(ask) => call.arg((count(ask.max), count(ask.keeps), count(ask.want), ask.waits, 0)),
        };
    }
    call
}

impl Redis {
    async fn call_store<T: FromRedisValue>(
        &self,
        key: &Key,
        operation: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<T> {
        let tag = tag(&key.name);
        let [meta, clock] = shared_keys(&tag);
        let mut call = Call::new(&STORE, &[meta, record_key(key), clock]);
        call.arg(CHANNEL).arg(operation).arg(arguments);
        parse(self.connection(&tag).send(&tag, Request::Script(&call)).await?)
    }

    async fn call_reports<T: FromRedisValue>(&self, key: &Key, arguments: impl ToRedisArgs) -> Result<T> {
        let (tag, reports) = (tag(&key.name), record_key(key));
        let [meta, clock] = shared_keys(&tag);
        let mut call = Call::new(&REPORTS, &[meta, clock, format!("{reports} ends"), reports]);
        call.arg(arguments);
        parse(self.connection(&tag).send(&tag, Request::Script(&call)).await?)
    }
}

#[async_trait]
impl Store for Redis {
    async fn acquire(&self, key: &Key, owner: u64, lease: Duration) -> Result<Acquired> {
        let (state, value): (String, Value) = self.call_store(key, "acquire", (owner, millis(lease))).await?;
        match state.as_str() {
            "leader" => Ok(Acquired::Leader { fence: parse(value)? }),
            "busy" => Ok(Acquired::Busy),
            "done" => Ok(Acquired::Done(parse::<Vec<u8>>(value)?.into())),
            _ => Err(unexpected_reply("a claim")),
        }
    }

    async fn renew(&self, key: &Key, fence: u64, lease: Duration) -> Result<bool> {
        self.call_store(key, "renew", (fence, millis(lease))).await
    }

    async fn finish(&self, key: &Key, fence: u64, result: &Bytes, keep: Option<Duration>) -> Result<bool> {
        self.call_store(key, "finish", (fence, &**result, keep.map(millis))).await
    }

    async fn release(&self, key: &Key, fence: u64) -> Result<()> {
        self.call_store(key, "release", fence).await
    }

    async fn result(&self, key: &Key) -> Result<Option<Bytes>> {
        Ok(self.call_store::<Option<Vec<u8>>>(key, "result", None::<u64>).await?.map(Bytes::from))
    }

    async fn forget(&self, key: &Key) -> Result<bool> {
        self.call_store(key, "forget", None::<u64>).await
    }

    async fn list(&self, start: &Key, limit: usize) -> Result<Vec<Listed>> {
        let (tag, prefix, mut names, mut cursor) =
            (tag(&start.name), record_key(start), BTreeSet::<String>::new(), 0_u64);
        let pattern: String = prefix.chars().flat_map(|letter| ['\\', letter]).chain(['*']).collect();
        let connection = self.connection(&tag);
        for _ in 0..MAX_SCANS {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(KEYS_PER_SCAN);
            let found: Vec<String>;
            (cursor, found) = parse(connection.send(&tag, Request::Command(&scan)).await?)?;
            names.extend(found);
            if cursor == 0 || names.len() >= MAX_LISTED {
                break;
            }
        }
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let mut details = redis::pipe();
        for name in &names {
            details.cmd("HGET").arg(name).arg("fence").cmd("HEXISTS").arg(name).arg("result").cmd("PTTL").arg(name);
        }
        let details: Vec<(Option<u64>, bool, i64)> = parse(connection.send(&tag, Request::Pipeline(&details)).await?)?;
        let listed = names.iter().zip(details).filter_map(|(name, (fence, has_result, left))| {
            let key = name[prefix.len() - start.key.len()..].to_owned();
            Some(Listed { key, fence: fence?, has_result, time_left: left.try_into().ok().map(Duration::from_millis) })
        });
        Ok(first_listed(listed.collect(), limit))
    }

    async fn permits(&self, request: &PermitRequest) -> Result<Vec<Grant>> {
        let tag = tag(&request.queue);
        let reply = self.connection(&tag).send(&tag, Request::Script(&permits_call(&tag, request))).await?;
        let grant = |(permits, wait, others_wait)| Grant { permits, wait: Duration::from_micros(wait), others_wait };
        parse::<Vec<Value>>(reply)?.into_iter().map(|one| parse(one).map(grant)).collect()
    }

    async fn write_report(&self, key: &Key, server: u64, report: &Bytes, keep: Duration) -> Result<()> {
        self.call_reports(key, ("write", server, &**report, millis(keep))).await
    }

    async fn reports(&self, key: &Key) -> Result<Vec<Bytes>> {
        let reports: Vec<Option<Vec<u8>>> = self.call_reports(key, ("read", MAX_REPORTS)).await?;
        Ok(reports.into_iter().flatten().map(Bytes::from).collect())
    }

    fn wakeup(&self, key: &Key) -> Arc<Notify> {
        self.listener.wakeup(&record_key(key), |wakeups| keep_listening(self.servers.clone(), wakeups))
    }

    fn poll_interval(&self) -> Option<Duration> {
        self.servers.url.idle_poll
    }
}

/// Failures are not reported. Waiters also poll, and the errors of those calls say what is wrong with the server.
async fn keep_listening(servers: Arc<Servers>, wakeups: Arc<Wakeups>) {
    loop {
        listen(&servers, &wakeups).await;
        sleep(LISTENER_PAUSE).await;
    }
}

async fn listen(servers: &Servers, wakeups: &Wakeups) -> Option<()> {
    let (mut requests, mut messages) = servers.connect_for_pubsub(CHANNEL).await?.split();
    timeout(LISTENER_TIMEOUT, requests.subscribe(CHANNEL)).await.ok()?.ok()?;
    wakeups.wake_all();
    loop {
        match timeout(LISTENER_TIMEOUT, messages.next()).await {
            Ok(message) => wakeups.wake(&String::from_utf8_lossy(message?.get_payload_bytes())),
            Err(_) => timeout(LISTENER_TIMEOUT, requests.ping::<()>()).await.ok()?.ok()?,
        }
    }
}
