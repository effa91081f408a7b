//! A stand-in for Firebase Cloud Messaging: the token exchange, and `messages:send` over HTTP/1.1 and HTTP/2.
//!
//! Unless it is given a script, it accepts every address except those that start with `unregistered` or `malformed`.

mod oauth;
mod send;

use std::collections::HashMap;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::Value;
use tokio::sync::{Notify, oneshot};

const PROJECT: &str = "stand-in";
/// FCM's limit on HTTP/2 streams.
const STREAMS_PER_CONNECTION: u32 = 100;

type Reply = Response<Full<Bytes>>;
/// The error on which hyper resets a request's stream.
type Reset = &'static str;
type Script = Box<dyn Fn(&str, usize) -> Fate + Send + Sync>;

/// What becomes of one valid request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Deliver,
    /// The push is delivered, but the request is never answered.
    LoseReply,
    /// The push is delivered, and the request's stream is reset in place of an answer.
    Reset,
    /// Nothing is delivered, and the answer is a 200 with this body, as from a proxy.
    Answer(&'static str),
    /// An error with this status, and this `errorCode` unless it is empty.
    Refuse(u16, &'static str),
    /// The same as `Refuse`, with `Retry-After` in seconds.
    Delay(u16, &'static str, u64),
    /// The whole project's quota is spent for this many seconds.
    OverQuota(u64),
}

/// How the stand-in behaves.
pub struct Rules {
    pub latency: Duration,
    pub token_life: Duration,
    /// The status and the body that answer every exchange, in place of a token.
    pub token_reply: Option<(u16, &'static str)>,
    /// A connection is shut down gracefully after this many requests.
    pub requests_per_connection: usize,
    /// Decides each request. It gets the address, and the number of earlier requests for that address.
    pub script: Script,
}

impl Default for Rules {
    fn default() -> Self {
        let script = |address: &str, earlier| match address {
            _ if address.starts_with("unregistered") => Fate::Refuse(404, "UNREGISTERED"),
            _ if address.starts_with("malformed") => Fate::Refuse(400, "INVALID_ARGUMENT"),
            _ if address.starts_with("changing") && earlier == 0 => Fate::Refuse(400, "INVALID_ARGUMENT"),
            _ if address.starts_with("changing") || address.starts_with("mismatched") => {
                Fate::Refuse(403, "SENDER_ID_MISMATCH")
            }
            _ => Fate::Deliver,
        };
        Self {
            latency: Duration::ZERO,
            token_life: Duration::from_secs(3600),
            token_reply: None,
            requests_per_connection: usize::MAX,
            script: Box::new(script),
        }
    }
}

impl Rules {
    pub fn scripted(script: impl Fn(&str, usize) -> Fate + Send + Sync + 'static) -> Self {
        Self { script: Box::new(script), ..Self::default() }
    }
}

impl std::fmt::Debug for Rules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rules").finish_non_exhaustive()
    }
}

/// What the stand-in has seen.
#[derive(Debug, Default)]
pub struct Record {
    pub addresses: HashMap<String, Address>,
    pub delivered: usize,
    /// The bodies of the first 100 valid requests.
    pub bodies: Vec<Value>,
    /// How many access tokens were granted.
    pub exchanges: usize,
    pub unauthenticated: usize,
    pub connections: usize,
    pub most_in_flight: usize,
    in_flight: usize,
    tokens: HashMap<String, Instant>,
}

#[derive(Debug, Default)]
pub struct Address {
    pub requests: Vec<Instant>,
    pub delivered: usize,
}

#[derive(Debug)]
struct Shared {
    rules: Rules,
    record: Mutex<Record>,
}

/// The stand-in, which serves on 127.0.0.1 from a separate thread.
#[derive(Debug)]
pub struct StandIn {
    endpoint: String,
    shared: Arc<Shared>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl StandIn {
    pub fn start(rules: Rules) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (shared, (stop, stopped)) = (Arc::new(Shared { rules, record: Mutex::default() }), oneshot::channel());
        let serving = shared.clone().serve(listener);
        let thread = std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                tokio::spawn(serving);
                let _ = stopped.await;
            });
        });
        Self { endpoint, shared, running: Some((stop, thread)) }
    }

    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The text of a service account's key file, whose `token_uri` is this stand-in.
    pub fn key(&self) -> String {
        oauth::key_file(&self.endpoint)
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.shared.record()
    }

    /// An access token, for a client that cannot be set to ask this stand-in for one.
    pub fn grant_token(&self) -> String {
        oauth::grant(&self.shared)
    }

    pub fn revoke_tokens(&self) {
        self.record().tokens.clear();
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Has Google's Python client send the messages of `firebase_admin_client.py`, and gives a word for each outcome.
pub fn send_with_firebase_admin(key_file: &std::path::Path, endpoint: &str) -> String {
    let mut python = crate::python();
    python.env_clear().args(["-c", include_str!("firebase_admin_client.py")]).arg(key_file).arg(endpoint);
    let output = python.output().expect("cannot run Python; scripts/test installs firebase-admin");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

impl Shared {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        loop {
            let Ok((stream, _)) = listener.accept().await else { continue };
            let _ = stream.set_nodelay(true);
            self.record().connections += 1;
            tokio::spawn(self.clone().serve_connection(stream));
        }
    }

    async fn serve_connection(self: Arc<Self>, stream: tokio::net::TcpStream) {
        let (requests, limit_reached) = (AtomicUsize::new(0), Notify::new());
        let service = hyper::service::service_fn(|request| {
            if requests.fetch_add(1, Ordering::Relaxed) + 1 == self.rules.requests_per_connection {
                limit_reached.notify_one();
            }
            self.clone().answer(request)
        });
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http2().max_concurrent_streams(STREAMS_PER_CONNECTION);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = &mut connection => return,
            () = limit_reached.notified() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, Reset> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let project =
            head.uri.path().strip_prefix("/v1/projects/").and_then(|rest| rest.strip_suffix("/messages:send"));
        Ok(match (head.method.as_str(), head.uri.path(), project) {
            ("POST", "/token", _) => oauth::exchange(&self, &body),
            ("POST", _, Some(project)) => send::send(&self, project, &head.headers, &body).await?,
            _ => reply(404, "Not Found".to_owned()),
        })
    }
}

fn reply(status: u16, body: String) -> Reply {
    Response::builder()
        .status(status)
        .header("content-type", "application/json; charset=UTF-8")
        .body(body.into())
        .unwrap()
}
