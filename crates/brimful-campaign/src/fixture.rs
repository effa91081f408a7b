//! A broker, and the servers on it. Each server reaches the broker through a separate relay.

use anyhow::Result;
use brimful_testbed::{Database, Kafka, Postgres, RabbitMq, Redis, Relay, Sqs, free_port};
use rustix::process::{Resource, Rlimit, prlimit};

use crate::server::{Server, pid};
use crate::settings::Settings;
use crate::{Broker, Plan};

/// The usual temporary folder may be in memory, where a sync costs nothing.
pub(crate) const DISK_FOLDER: &str = "/var/tmp";
pub(crate) const SERVERS: usize = 3;

enum RunningBroker {
    Kafka(Kafka),
    Sqlite,
    Postgres(Postgres, Database),
    RabbitMq(RabbitMq),
    Redis(Redis),
    Sqs,
}

pub(crate) struct Fixture {
    pub servers: Vec<Server>,
    pub relays: Vec<Relay>,
    broker: RunningBroker,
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
        let mut fixture = Self { servers: Vec::new(), relays, broker, folder };
        let prefix = format!("campaign-{:x}", fastrand::u64(..));
        for server in 0..SERVERS {
            let relay_port = fixture.relays.get(server).map(Relay::port);
            let settings = Settings {
                server,
                port: free_port(),
                broker_url: fixture.broker_url(relay_port.unwrap_or_default()),
                prefix: prefix.clone(),
                service_url: service.to_owned(),
                reloads: 0,
            };
            fixture.servers.push(Server::start(plan, fixture.folder.path(), settings, relay_port).await?);
        }
        Ok(fixture)
    }

    fn broker_url(&self, port: u16) -> String {
        match &self.broker {
            RunningBroker::Kafka(_) => format!("kafka://127.0.0.1:{port}?partitions={}", 2 * SERVERS),
            RunningBroker::Sqlite => "sqlite://brimful.db".to_owned(),
            RunningBroker::Postgres(_, database) => format!("postgres://postgres@127.0.0.1:{port}/{}", database.name()),
            RunningBroker::RabbitMq(_) => RabbitMq::url_at(port),
            RunningBroker::Redis(_) => format!("redis://127.0.0.1:{port}"),
            RunningBroker::Sqs => "sqs://".to_owned(),
        }
    }

    /// A limit on the size of files stands in for a full disk, since it needs no privileges.
    pub fn limit_files_of(&self, server: usize, bytes: Option<u64>) -> Result<()> {
        limit_files(self.servers[server].pid()?, bytes)
    }

    /// The disk stays full until the broker is restarted.
    pub fn fill_broker_disk(&self) {
        let pids = match &self.broker {
            RunningBroker::Postgres(server, _) => server.pids(),
            RunningBroker::Redis(server) => vec![server.pid()],
            _ => Vec::new(),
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
            RunningBroker::Postgres(_, database) => {
                database.run("SELECT pg_database_size(current_database())").parse()?
            }
            RunningBroker::Redis(server) => server.info("used_memory").parse()?,
            // Kafka and RabbitMQ cut their logs at their own pace, whatever consumers do, so only the store is measured.
            _ => (size("brimful.db") + size("brimful.db-wal")) as f64,
        })
    }
}

fn limit_files(id: u32, bytes: Option<u64>) -> Result<()> {
    Ok(prlimit(Some(pid(id)?), Resource::Fsize, Rlimit { current: bytes, maximum: None }).map(drop)?)
}
