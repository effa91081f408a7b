//! One queue, its handler, and servers of either version that consume it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::StatusCode;
use brimful_testbed::{Postgres, Redis};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::sync::watch;

use crate::support::{BINARY, Project, Receiver, Reply, Request, Server, eventually, repository};

/// How many handlers each server runs at once. It prefetches nothing, so it holds no more messages than this.
pub const CONCURRENCY: usize = 4;
/// There are more keys than two servers have slots, so an ordered queue has work for both.
pub const KEYS: usize = 16;
pub const MAX_ATTEMPTS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Released,
    Current,
}

impl Version {
    pub const BOTH_ORDERS: [[Self; 2]; 2] = [[Self::Released, Self::Current], [Self::Current, Self::Released]];

    fn binary(self) -> String {
        if self == Self::Current {
            return BINARY.to_owned();
        }
        let path = repository().join("target/last-release/brimful");
        assert!(path.exists(), "the last release's binary is missing; scripts/build-last-release builds it");
        path.to_str().unwrap().to_owned()
    }

    pub fn of(request: &Request) -> Self {
        if request.header("version") == "Released" { Self::Released } else { Self::Current }
    }
}

/// Empty storage for one test.
pub enum Storage {
    Sqlite(TempDir),
    Postgres(String),
    Redis(Redis),
    /// The name of a queue in the shared emulator.
    Sqs(String),
}

impl Storage {
    pub fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub fn postgres() -> Self {
        Self::Postgres(Postgres::database().url())
    }

    pub fn redis() -> Self {
        Self::Redis(Redis::start())
    }

    pub fn sqs() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Self::Sqs(format!("mixed-{}", COUNT.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(folder) => format!("sqlite://{}/shared.db", folder.path().display()),
            Self::Postgres(url) => url.clone(),
            Self::Redis(redis) => redis.url(),
            Self::Sqs(_) => "sqs://".to_owned(),
        }
    }

    pub fn is_sql(&self) -> bool {
        matches!(self, Self::Sqlite(_) | Self::Postgres(_))
    }
}

/// What the handler does with a message. A message's body is its number, whose last digit decides this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Succeeds,
    FailsOnce,
    IsRefused,
    AlwaysFails,
}

impl Fate {
    pub fn of(number: usize) -> Self {
        match number % 10 {
            3 => Self::FailsOnce,
            4 => Self::IsRefused,
            9 => Self::AlwaysFails,
            _ => Self::Succeeds,
        }
    }

    /// How many times the handler runs, if no lease is lost.
    pub fn attempts(self) -> u32 {
        match self {
            Self::Succeeds | Self::IsRefused => 1,
            Self::FailsOnce => 2,
            Self::AlwaysFails => MAX_ATTEMPTS,
        }
    }

    pub fn is_dead_letter(self) -> bool {
        matches!(self, Self::IsRefused | Self::AlwaysFails)
    }
}

pub fn number(request: &Request) -> usize {
    request.text().parse().unwrap()
}

pub fn attempt(request: &Request) -> u32 {
    request.header("brimful-attempt").parse().unwrap()
}

fn status_for(request: &Request) -> StatusCode {
    match Fate::of(number(request)) {
        Fate::IsRefused => StatusCode::UNPROCESSABLE_ENTITY,
        Fate::AlwaysFails => StatusCode::INTERNAL_SERVER_ERROR,
        Fate::FailsOnce if attempt(request) == 1 => StatusCode::INTERNAL_SERVER_ERROR,
        Fate::FailsOnce | Fate::Succeeds => StatusCode::OK,
    }
}

/// The queue `q` and the `once` named `room`, whose result is its caller's body and its fence.
pub struct Fixture {
    pub storage: Storage,
    pub project: Project,
    pub handler: Receiver,
    /// How many requests of each version the handler answers. It holds the later ones until this is raised.
    answer_limit: watch::Sender<usize>,
    /// The id of each published message, by its number.
    ids: Vec<String>,
}

impl Fixture {
    /// `settings` are more keys for the queue. The handler answers nothing at first.
    pub async fn new(storage: Storage, settings: &str) -> Self {
        let (answer_limit, limit) = watch::channel(0);
        let counts = [AtomicUsize::new(0), AtomicUsize::new(0)];
        let handler = Receiver::start(move |request| {
            let (index, mut limit) =
                (counts[Version::of(&request) as usize].fetch_add(1, Ordering::Relaxed), limit.clone());
            async move {
                let _ = limit.wait_for(|limit| index < *limit).await;
                status_for(&request)
            }
        });
        let handler = handler.await;
        let (url, handler_url) = (storage.url(), &handler.url);
        let (on_sqs, once) = match &storage {
            Storage::Sqs(name) => (format!("name: {name}, create: true, "), ""),
            _ => {
                (String::new(), r#"once: { room: { exec: [sh, -c, 'printf "[%s, %s]" "$(cat)" "$BRIMFUL_FENCE"'] } }"#)
            }
        };
        // The short backoff makes a server keep trying when its receives fail.
        let project = Project::with(&format!(
            "broker: '{url}'
server: {{ listen: '127.0.0.1:0' }}
shutdown_timeout: ${{SHUTDOWN_TIMEOUT:-60s}}
{once}
queues:
  q: {{ concurrency: {CONCURRENCY}, prefetch: 0, receive: {{ wait: 1s, max_backoff: 100ms }},
       retry: {{ attempts: {MAX_ATTEMPTS}, backoff: 20ms }},
       routes: {{ Numbered: {{ http: '{handler_url}', headers: {{ version: '${{VERSION}}' }} }} }}, {on_sqs}{settings} }}
"
        ));
        let project = if on_sqs.is_empty() { project } else { project.on_sqs() };
        Self { storage, project, handler, answer_limit, ids: Vec::new() }
    }

    pub fn command(&self, version: Version) -> Command {
        let mut command = self.project.command(&version.binary());
        command.env("VERSION", format!("{version:?}"));
        command
    }

    pub fn serve_command(&self, version: Version) -> Command {
        let mut command = self.command(version);
        command.arg("serve");
        command
    }

    pub async fn serve(&self, version: Version) -> Server {
        let server = Server::start(&mut self.serve_command(version)).await;
        let running = Reply::to(server.get("/openapi.json")).await.json(200)["info"]["version"].take();
        let is_current = running == env!("CARGO_PKG_VERSION");
        assert_eq!(is_current, version == Version::Current, "the {version:?} binary is version {running}");
        server
    }

    pub fn answer_up_to(&self, count: usize) {
        self.answer_limit.send_replace(count);
    }

    pub fn answer_all(&self) {
        self.answer_up_to(usize::MAX);
    }

    pub fn handled_by(&self, version: Version) -> usize {
        self.handler.seen().iter().filter(|request| Version::of(request) == version).count()
    }

    /// Publishes the next `count` messages.
    pub async fn publish(&mut self, server: &Server, count: usize) {
        let reply = self.try_publish(server, count).await;
        assert_eq!(reply.status, 202, "{reply:#?}");
    }

    /// Counts the messages as published only if the server accepts them all.
    pub async fn try_publish(&mut self, server: &Server, count: usize) -> Reply {
        let message = |number: usize| json!({ "type": "Numbered", "key": key(number), "headers": { "shop": "a b" }, "body": number });
        let batch: Value = (self.ids.len()..).take(count).map(message).collect();
        let reply = Reply::to(server.post("/v1/queues/q/batch", batch.to_string())).await;
        if reply.status == 202 {
            let results = reply.json(202)["results"].take();
            self.ids.extend(results.as_array().unwrap().iter().map(|result| result["id"].as_str().unwrap().to_owned()));
        }
        reply
    }

    pub fn published(&self) -> Range<usize> {
        0..self.ids.len()
    }

    /// Waits for the queue to empty. Then each message must have been handled successfully or be a dead letter, as its
    /// fate says, and must have reached the handler with the id and metadata that it was published with.
    pub async fn assert_nothing_is_lost(&self, server: &Server) {
        wait_until_empty(server).await;
        let requests = self.handler.seen();
        for request in &requests {
            let (number, names) =
                (number(request), ["webhook-id", "brimful-type", "brimful-key", "brimful-header-shop"]);
            assert_eq!(names.map(|name| request.header(name)), [&*self.ids[number], "Numbered", &key(number), "a b"]);
        }
        let (dead, succeeding): (BTreeSet<_>, _) =
            self.published().partition(|number| Fate::of(*number).is_dead_letter());
        let succeeded = requests.iter().filter(|request| status_for(request).is_success()).map(number);
        assert_eq!(succeeded.collect::<BTreeSet<_>>(), succeeding);

        let page = Reply::to(server.get("/v1/queues/q/dead?limit=1000")).await.json(200);
        let mut found = Vec::new();
        for letter in page["messages"].as_array().unwrap() {
            let number = letter["body"].as_u64().unwrap() as usize;
            assert_eq!([&letter["id"], &letter["key"]], [&self.ids[number], &key(number)]);
            found.push(number);
        }
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(dead));
    }

    /// Each message ran as often as its fate says, and its attempts were counted from 1.
    pub fn assert_nothing_ran_again(&self) {
        let requests = self.handler.seen();
        for wanted in self.published() {
            let attempts: Vec<_> = requests.iter().filter(|request| number(request) == wanted).map(attempt).collect();
            assert_eq!(attempts, Vec::from_iter(1..=Fate::of(wanted).attempts()), "message {wanted}");
        }
    }
}

pub async fn wait_until_empty(server: &Server) {
    let is_empty = |status: Value| ["ready", "delayed", "in_flight"].iter().all(|state| status[state] == 0);
    eventually("an empty queue", async || is_empty(queue_status(server).await)).await;
}

/// Asks one server to pause or resume the queue, and waits until the consumer in `following` has done so.
pub async fn set_paused(asked: &Server, following: &Server, is_paused: bool) {
    let path = if is_paused { "/v1/queues/q/pause" } else { "/v1/queues/q/resume" };
    assert_eq!(Reply::to(asked.post(path, "")).await.json(200), json!({ "scope": "store" }));
    eventually(path, async || is_consuming(following).await != is_paused).await;
}

pub async fn is_consuming(server: &Server) -> bool {
    queue_status(server).await["consumer"]["active"].as_bool().unwrap()
}

async fn queue_status(server: &Server) -> Value {
    Reply::to(server.get("/v1/queues/q")).await.json(200)
}

fn key(number: usize) -> String {
    format!("key-{}", number % KEYS)
}
