//! A broker, and the servers on it. Each server reaches the broker through a separate relay.

use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use brimful_testbed::{Database, Kafka, Postgres, RabbitMq, Redis, Relay, Sqs};
use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio_util::task::AbortOnDropHandle;

use crate::{Broker, Plan};

/// The usual temporary folder may be in memory, where a sync costs nothing.
pub(crate) const DISK_FOLDER: &str = "/var/tmp";
pub(crate) const SERVERS: usize = 3;

pub(crate) type Urls = Arc<Mutex<[String; SERVERS]>>;

enum RunningBroker {
    Kafka(Kafka),
    Sqlite,
    Postgres(Postgres, Database),
    RabbitMq(RabbitMq),
    Redis(Redis),
    Sqs,
}

pub(crate) struct Fixture {
    pub urls: Urls,
    /// Each server's process, and the task that discards its log.
    servers: [Option<(Child, AbortOnDropHandle<()>)>; SERVERS],
    pub relays: Vec<Relay>,
    broker: RunningBroker,
    plan: Plan,
    folder: tempfile::TempDir,
}

impl Fixture {
    pub async fn start(plan: &Plan, service: &str) -> Result<Self> {
        let mut relays = Vec::new();
        let (broker, port) = match plan.broker {
            Broker::Kafka => {
                let server;
                (server, relays) = Kafka::start_behind_relays(SERVERS);
                (RunningBroker::Kafka(server), None)
            }
            Broker::Sqlite => (RunningBroker::Sqlite, None),
            Broker::Postgres => {
                let server = Postgres::start_durable(&["autovacuum_naptime=15s"]);
                let (database, port) = (server.create_database(), server.port());
                (RunningBroker::Postgres(server, database), Some(port))
            }
            Broker::Rabbitmq => {
                let server = RabbitMq::start_in(DISK_FOLDER.as_ref());
                let port = server.port();
                (RunningBroker::RabbitMq(server), Some(port))
            }
            Broker::Redis => {
                let server = Redis::start_with(&["--appendonly", "yes", "--appendfsync", "always"]);
                let port = server.port();
                (RunningBroker::Redis(server), Some(port))
            }
            Broker::Sqs => {
                (RunningBroker::Sqs, Sqs::shared().endpoint().rsplit(':').next().and_then(|it| it.parse().ok()))
            }
        };
        relays.extend(port.into_iter().flat_map(|port| [port; SERVERS]).map(Relay::start));
        let folder = tempfile::tempdir_in(DISK_FOLDER)?;
        let mut fixture =
            Self { urls: Urls::default(), servers: Default::default(), relays, broker, plan: plan.clone(), folder };
        let queue = format!("campaign-{:x}", fastrand::u64(..));
        for server in 0..SERVERS {
            std::fs::write(
                fixture.folder.path().join(format!("{server}.yml")),
                fixture.settings(server, &queue, service),
            )?;
            fixture.start_server(server).await?;
        }
        Ok(fixture)
    }

    fn settings(&self, server: usize, name: &str, service: &str) -> String {
        let (plan, lease) = (&self.plan, format!("{:?}", self.plan.lease()));
        let (headers, handle) = (json!({ "X-Server": server.to_string() }), format!("{service}/handle"));
        let mut queue = json!({
            "name": name,
            "lease": lease,
            "timeout": if plan.soak.is_some() { "60s" } else { "4s" },
            "ordered": !plan.is_planted,
            "receive": { "wait": "2s", "max_backoff": "500ms" },
            "retry": { "attempts": 200, "backoff": "50ms", "max_backoff": "500ms" },
            "routes": {
                "One": { "http": handle, "headers": headers },
                "Many": { "http": handle, "headers": headers, "batch": { "size": 20, "wait": "20ms" } },
            },
        });
        let mut store = None;
        let broker = match &self.broker {
            RunningBroker::Kafka(_) => {
                (queue["create"], store) = (true.into(), Some("sqlite://brimful.db"));
                format!("kafka://127.0.0.1:{}?partitions={}", self.relays[server].port(), 2 * SERVERS)
            }
            RunningBroker::Sqlite => "sqlite://brimful.db".to_owned(),
            RunningBroker::Postgres(_, database) => {
                format!("postgres://postgres@127.0.0.1:{}/{}", self.relays[server].port(), database.name())
            }
            RunningBroker::RabbitMq(_) => {
                (queue["create"], store) = (true.into(), Some("sqlite://brimful.db"));
                RabbitMq::url_at(self.relays[server].port())
            }
            RunningBroker::Redis(_) => {
                queue["trim"] = true.into();
                format!("redis://127.0.0.1:{}", self.relays[server].port())
            }
            RunningBroker::Sqs => {
                (queue["name"], queue["create"], store) =
                    (format!("{name}.fifo").into(), true.into(), Some("sqlite://brimful.db"));
                "sqs://".to_owned()
            }
        };
        if plan.is_planted {
            (queue["ack"], queue["retry"], store) = ("before".into(), json!(null), Some("memory://"));
            queue["group"] = format!("group{}", server % 2).into();
        }
        let keep = if plan.soak.is_some() { "60s" } else { "forever" };
        let room = json!({ "http": format!("{service}/create"), "lease": lease, "keep": keep });
        let listen = json!({ "listen": "127.0.0.1:0" });
        json!({ "broker": broker, "store": store, "server": listen, "queues": { "q": queue }, "once": { "room": room } }).to_string()
    }

    pub async fn start_server(&mut self, server: usize) -> Result<()> {
        let mut command = Command::new(&self.plan.program[0]);
        command.args(&self.plan.program[1..]).args(["serve", "-c", &format!("{server}.yml")]).current_dir(&self.folder);
        if matches!(self.broker, RunningBroker::Sqs) {
            Sqs::aim(command.as_std_mut(), &format!("http://127.0.0.1:{}", self.relays[server].port()));
        }
        let mut child =
            command.env_remove("RUST_LOG").stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (mut log, mut output) =
            (BufReader::new(child.stderr.take().context("the server's log is not piped")?), String::new());
        while !output.contains("listening on ") {
            if log.read_line(&mut output).await? == 0 {
                bail!("a server did not start: {output}");
            }
        }
        self.urls.lock()[server] = output.rsplit(' ').next().unwrap_or_default().trim().to_owned();
        let discard = tokio::spawn(async move { drop(tokio::io::copy(&mut log, &mut tokio::io::sink()).await) });
        self.servers[server] = Some((child, AbortOnDropHandle::new(discard)));
        Ok(())
    }

    /// Stops a server with SIGTERM, and waits until it has ended.
    pub async fn drain_server(&mut self, server: usize) -> Result<()> {
        self.signal(server, Signal::TERM)?;
        let (child, _) = self.servers[server].as_mut().context("the server has ended")?;
        let status = child.wait().await?;
        if status.success() { Ok(()) } else { bail!("a server's drain ended with {status}") }
    }

    pub fn pid(&self, server: usize) -> Result<u32> {
        self.servers[server].as_ref().and_then(|(child, _)| child.id()).context("the server has ended")
    }

    pub fn signal(&self, server: usize, signal: Signal) -> Result<()> {
        Ok(kill_process(pid(self.pid(server)?)?, signal)?)
    }

    /// A limit on the size of files stands in for a full disk, since it needs no privileges.
    pub fn limit_files_of(&self, server: usize, bytes: Option<u64>) -> Result<()> {
        limit_files(self.pid(server)?, bytes)
    }

    /// The disk stays full until the broker is restarted.
    pub fn fill_broker_disk(&self) {
        let pids = match &self.broker {
            RunningBroker::Kafka(_) => Vec::new(),
            RunningBroker::Postgres(server, _) => server.pids(),
            RunningBroker::Redis(server) => vec![server.pid()],
            RunningBroker::RabbitMq(_) => Vec::new(),
            RunningBroker::Sqlite | RunningBroker::Sqs => Vec::new(),
        };
        // Once one process fails to write, the others may exit before they are limited. So errors are ignored.
        pids.into_iter().for_each(|pid| drop(limit_files(pid, Some(0))));
    }

    pub fn kill_broker(&mut self) {
        match &mut self.broker {
            RunningBroker::Kafka(server) => server.kill(),
            RunningBroker::Postgres(server, _) => server.kill(),
            RunningBroker::RabbitMq(server) => server.kill(),
            RunningBroker::Redis(server) => server.kill(),
            RunningBroker::Sqlite | RunningBroker::Sqs => {}
        }
    }

    pub fn restart_broker(&mut self) {
        match &mut self.broker {
            RunningBroker::Kafka(server) => server.restart(),
            RunningBroker::Postgres(server, _) => server.restart(),
            RunningBroker::RabbitMq(server) => server.restart(),
            RunningBroker::Redis(server) => server.restart(),
            RunningBroker::Sqlite | RunningBroker::Sqs => {}
        }
    }

    pub fn stored_bytes(&self) -> Result<f64> {
        let size = |name| self.folder.path().join(name).metadata().map_or(0, |file| file.len());
        Ok(match &self.broker {
            // A topic grows until its retention, whatever its consumers do, so only the store is measured.
            RunningBroker::Kafka(_) => (size("brimful.db") + size("brimful.db-wal")) as f64,
            RunningBroker::Postgres(_, database) => {
                database.run("SELECT pg_database_size(current_database())").parse()?
            }
            // RabbitMQ's log grows and is cut at its own pace, so only the store is measured.
            RunningBroker::RabbitMq(_) => (size("brimful.db") + size("brimful.db-wal")) as f64,
            RunningBroker::Redis(server) => server.info("used_memory").parse()?,
            RunningBroker::Sqlite | RunningBroker::Sqs => (size("brimful.db") + size("brimful.db-wal")) as f64,
        })
    }
}

fn pid(id: u32) -> Result<Pid> {
    Pid::from_raw(id.cast_signed()).context("no process has the id 0")
}

fn limit_files(id: u32, bytes: Option<u64>) -> Result<()> {
    Ok(prlimit(Some(pid(id)?), Resource::Fsize, Rlimit { current: bytes, maximum: None }).map(drop)?)
}
