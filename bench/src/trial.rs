//! A trial is one run of one contender. It has its own process and its own copy of the load, so that the CPU time and
//! peak memory that it reports belong to that contender alone.

use std::cell::{LazyCell, OnceCell};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use brimful_bench_common::measure::Sample;
use brimful_testbed::{Kafka, Postgres, RabbitMq, Redis, TlsRedis};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::child;
use crate::contenders::{Contender, Emulator, OnKafka, OnPush, OnRabbitMq, OnRedis, http, redis_tls};

// The arguments of a trial's process, which can also be given by hand for profiling.
#[derive(clap::Args)]
pub struct TrialArgs {
    /// Runs one contender, given as JSON, in this process, and prints its sample.
    #[arg(long, hide = true)]
    pub trial: Option<String>,
    #[arg(long, hide = true, requires = "trial")]
    file: Option<PathBuf>,
    /// The port of a Redis or an SQS emulator on the loopback address.
    #[arg(long, hide = true, requires = "trial", conflicts_with = "file")]
    port: Option<u16>,
    /// The URL of a PostgreSQL database, a handler or the mock FCM server, on the loopback address.
    #[arg(long, hide = true, requires = "trial")]
    url: Option<String>,
    /// Fills that server for the contender, and runs nothing.
    #[arg(long, hide = true, requires = "trial", conflicts_with = "file")]
    load: bool,
}

impl TrialArgs {
    pub fn run(&self, contender: &Contender) -> Result<()> {
        let sample = match (contender, self.port, &self.file, &self.url) {
            (&Contender::Redis { who, messages }, Some(port), ..) if self.load => return who.load(port, messages),
            (&Contender::Redis { who, messages }, Some(port), ..) => who.run(port, messages)?,
            (&Contender::RedisTls { is_bare, messages }, _, Some(ca_file), Some(url)) => {
                Runtime::new()?.block_on(redis_tls::run(url, ca_file, is_bare, messages))?
            }
            (&Contender::Sqs { who, messages }, Some(port), ..) => who.run(port, messages)?,
            (&Contender::Postgres { who, messages }, .., Some(url)) if self.load => return who.load(url, messages),
            (&Contender::Postgres { who, messages }, .., Some(url)) => who.run(url, messages)?,
            (&Contender::RabbitMq { who, messages }, .., Some(url)) => who.run(url, messages)?,
            (&Contender::HttpRoute { messages }, Some(port), _, Some(url)) => {
                http::through_brimful(port, url, messages)?
            }
            (&Contender::Kafka { who, messages }, .., Some(address)) => who.run(address, messages)?,
            (&Contender::HttpDirect { messages }, .., Some(url)) => {
                Runtime::new()?.block_on(http::directly(url, messages))?
            }
            (&Contender::Push { who, messages }, _, Some(file), Some(url)) => {
                Runtime::new()?.block_on(who.run(file, url, messages))?
            }
            (_, _, Some(file), _) => contender.run(file)?,
            _ => bail!("a trial on Redis needs --port, one on PostgreSQL --url, and any other needs --file"),
        };
        println!("{}", serde_json::to_string(&sample)?);
        Ok(())
    }
}

/// Installs or builds what these contenders need, and nothing else.
pub fn prepare<'a>(contenders: impl Iterator<Item = &'a Contender>) -> Result<()> {
    let needs = |contender: &Contender| match contender {
        Contender::Kafka { who, .. } => who.needs(),
        Contender::Redis { who, .. } => who.needs(),
        Contender::Postgres { who, .. } => who.needs(),
        Contender::Sqs { who, .. } => who.needs(),
        Contender::Idle { on, .. } => on.needs(),
        Contender::RabbitMq { .. } => &["rabbitmq"],
        Contender::Crowd(crowd) => crowd.needs(),
        Contender::HttpRoute { .. } | Contender::RedisTls { .. } => &["redis"],
        Contender::Push { who: OnPush::FirebaseAdmin, .. } => &["firebase"],
        _ => &[],
    };
    for need in contenders.flat_map(needs).collect::<BTreeSet<_>>() {
        eprintln!("preparing {need}");
        child::run(Command::new(child::in_bench("prepare")).arg(need), &[])
            .with_context(|| format!("could not prepare {need}"))?;
    }
    Ok(())
}

/// The files and the PostgreSQL server that keep a scenario's loads. Each load is made once, and each trial
/// gets a copy.
pub struct Fixture {
    // It keeps its data in the folder, so it is dropped first.
    rabbitmq: OnceCell<RabbitMq>,
    folder: TempDir,
    postgres: LazyCell<Postgres>,
    kafka: LazyCell<Kafka>,
}

impl Fixture {
    pub fn new() -> Result<Self> {
        // The usual temporary folder may be in memory, where a sync costs nothing, so this one is beside the build.
        let folder = tempfile::tempdir_in(std::env::current_exe()?.parent().context("the benchmark has no folder")?)?;
        // The server is sized as for production. Every commit is synced, and autovacuum runs.
        let postgres: fn() -> _ = || Postgres::start_durable(&["shared_buffers=1GB", "max_wal_size=8GB"]);
        Ok(Self {
            rabbitmq: OnceCell::new(),
            folder,
            postgres: LazyCell::new(postgres),
            kafka: LazyCell::new(Kafka::start_for_speed),
        })
    }

    fn file(&self, index: usize) -> PathBuf {
        self.folder.path().join(format!("{index}.db"))
    }

    pub fn load(&self, contender: &Contender, index: usize) -> Result<()> {
        let Contender::Postgres { who, messages } = *contender else { return contender.load(&self.file(index)) };
        let database = self.postgres.create_database();
        who.load(&database.url(), messages)?;
        database.run("VACUUM ANALYZE");
        self.postgres.run(&format!("ALTER DATABASE {} RENAME TO loaded{index}", database.name()));
        Ok(())
    }

    pub fn run(&self, contender: &Contender, index: usize) -> Result<Sample> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--trial", &serde_json::to_string(contender)?]);
        if let Contender::Redis { who, messages } = *contender {
            let redis = Redis::start();
            who.load(redis.port(), messages)?;
            return child::sample(command.args(["--port", &redis.port().to_string()]));
        }
        if let Contender::RedisTls { messages, .. } = *contender {
            let redis = TlsRedis::start();
            OnRedis::Stream.load(redis.plain.port(), messages)?;
            return child::sample(command.args(["--url", &redis.url(), "--file"]).arg(redis.ca_file()));
        }
        if let Contender::HttpRoute { messages } | Contender::HttpDirect { messages } = *contender {
            let (redis, handler) = (Redis::start(), http::Handler::start(messages)?);
            OnRedis::Stream.load(redis.port(), messages)?;
            let sample = child::sample(
                command.args(["--port", &redis.port().to_string(), "--url", &handler.url]).env("RUST_LOG", "warn"),
            )?;
            return handler.ledger.check().and(Ok(sample));
        }
        if let Contender::RabbitMq { messages, .. } = *contender {
            let url = self.rabbitmq.get_or_init(|| RabbitMq::start_in(self.folder.path())).url();
            OnRabbitMq::load(&url, messages)?;
            let sample = child::sample(command.args(["--url", &url]));
            return OnRabbitMq::clear(&url).and(sample);
        }
        if let Contender::Sqs { who, messages } = *contender {
            let mut sqs = Emulator::start()?;
            who.load(sqs.port, messages)?;
            let calls_before = sqs.calls()?;
            let sample = child::sample(command.args(["--port", &sqs.port.to_string()]))?;
            let calls = (sqs.calls()? - calls_before) / messages as f64;
            // The emulator's count includes the calls of a warm-up.
            return Ok(Sample { billed_calls: (!who.warms_up()).then_some(calls), ..sample });
        }
        if let Contender::Kafka { messages, .. } = *contender {
            OnKafka::load(&self.kafka.address(), messages)?;
            return child::sample(command.args(["--url", &self.kafka.address()]));
        }
        if let Contender::Postgres { .. } = contender {
            // This kind of copy ends with a checkpoint, so no trial pays for it.
            let copy = self.postgres.create_database_with(&format!("TEMPLATE loaded{index} STRATEGY FILE_COPY"));
            let sample = child::sample(command.args(["--url", &copy.url()]));
            self.postgres.run(&format!("DROP DATABASE {} WITH (FORCE)", copy.name()));
            return sample;
        }
        let (loaded, scratch) = (self.file(index), tempfile::tempdir_in(&self.folder)?);
        let file = scratch.path().join("trial.db");
        if loaded.exists() {
            std::fs::copy(loaded, &file)?;
            // Otherwise the contender's first sync would pay for the copy.
            std::fs::File::open(&file)?.sync_all()?;
        }
        command.arg("--file").arg(&file);
        match *contender {
            Contender::Push { who, messages } => who.against_stand_in(&mut command, &file, messages),
            _ => child::sample(&mut command),
        }
    }
}
