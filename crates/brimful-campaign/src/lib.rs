//! Runs three real servers on one broker under load, injects faults, and checks what their users saw.
//!
//! The seed decides the faults and their order. Their timing depends on the machine, so no two histories are equal.

mod checker;
mod faults;
mod findings;
mod fixture;
mod history;
mod load;
mod server;
mod service;
mod settings;
mod soak;
mod stalls;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use tokio_util::task::AbortOnDropHandle;

use self::checker::Checker;
use self::faults::Injector;
pub use self::findings::Findings;
use self::fixture::Fixture;
use self::history::Recorder;
use self::load::Load;
use self::server::Server;
use self::service::Service;
use self::settings::Stage;

/// This is short, so that a fault can outlast it.
const FAULT_LEASE: Duration = Duration::from_secs(3);
/// Kafka allows no shorter session timeout.
const KAFKA_FAULT_LEASE: Duration = Duration::from_secs(6);
const SOAK_LEASE: Duration = Duration::from_secs(30);
/// The SQS emulator is slow, so its number of messages is divided by this.
const SQS_SLOWDOWN: usize = 50;
/// Likewise for RabbitMQ, whose node has one scheduler here.
const RABBITMQ_SLOWDOWN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Broker {
    Sqlite,
    Postgres,
    Redis,
    Sqs,
    Rabbitmq,
    Kafka,
}

impl Broker {
    /// Whether it has priorities, turns, cancels and unique jobs, and is its own store.
    pub fn is_own(self) -> bool {
        matches!(self, Self::Sqlite | Self::Postgres | Self::Redis)
    }

    fn keeps_order(self, stage: Stage) -> bool {
        self != Self::Redis || stage != Stage::FirstRelease
    }
}

/// One campaign.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The command that is the `brimful` binary.
    pub program: Vec<OsString>,
    pub broker: Broker,
    pub seed: u64,
    /// At least this many messages are published, and publishing goes on for as long as the faults do.
    pub messages: usize,
    pub faults: usize,
    /// Plants mistakes in the settings, so that the servers break every guarantee and the checker must notice.
    pub is_planted: bool,
    /// Runs a steady load for this long, with no faults.
    pub soak: Option<Duration>,
}

impl Plan {
    fn lease(&self) -> Duration {
        match self.broker {
            _ if self.soak.is_some() => SOAK_LEASE,
            Broker::Kafka => KAFKA_FAULT_LEASE,
            _ => FAULT_LEASE,
        }
    }

    fn begins_with_first_release(&self) -> bool {
        let had_broker = !matches!(self.broker, Broker::Kafka | Broker::Rabbitmq);
        had_broker && !self.is_planted && self.soak.is_none() && self.faults > fixture::SERVERS
    }

    /// A planted mistake loses a tick only if one comes during a brief fault.
    fn millis_per_tick(&self) -> i64 {
        if self.is_planted { 200 } else { 500 }
    }

    /// Runs the campaign. This blocks, and starts its own runtime.
    pub fn run(&self) -> Result<Findings> {
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(async {
            let recorder = Arc::new(Recorder::new());
            let _watching = AbortOnDropHandle::new(tokio::spawn(stalls::watch(recorder.clone(), self.lease())));
            let service = Service::start(recorder.clone()).await?;
            let mut fixture = Fixture::start(self, &service.url).await?;
            let load = Load::new(self, fixture.servers.iter().map(Server::url).collect(), recorder.clone())?;
            let loading = AbortOnDropHandle::new(tokio::spawn(load.clone().run()));
            let mut growth = Vec::new();
            if let Some(length) = self.soak {
                growth = soak::watch(&fixture, length).await?;
            } else {
                Injector { plan: self, fixture: &mut fixture, service: &service, recorder: &recorder, load: &load }
                    .run()
                    .await?;
            }
            load.finish();
            loading.await?;
            load.wait_for_ticks().await;
            for server in &mut fixture.servers {
                server.reload(Stage::Ending).await?;
            }
            tokio::try_join!(load.wait_until_empty("events"), load.wait_until_empty("jobs"))?;
            for server in &mut fixture.servers {
                server.kill_worker().await?;
            }
            let history = &recorder.history.lock();
            let checker = Checker { history, lease: self.lease(), broker: self.broker };
            Ok(Findings { growth, ..checker.check() })
        })
    }
}

#[derive(Parser)]
#[command(name = "scripts/campaign", about = "Runs fault campaigns, and checks their histories")]
struct Args {
    /// The brokers to test, side by side [default: all]
    brokers: Vec<Broker>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Messages for each broker; the slow SQS emulator gets a fiftieth of this, and RabbitMQ a fifth
    #[arg(long, default_value_t = 500_000)]
    messages: usize,
    /// Faults for each broker
    #[arg(long, default_value_t = 70)]
    faults: usize,
    /// Set the servers up wrongly, to see the checker fail
    #[arg(long)]
    plant: bool,
    /// Inject no faults, and watch memory, file handles and storage for this long
    #[arg(long, value_name = "MINUTES")]
    soak: Option<u64>,
}

pub fn main(program: &[OsString], words: impl IntoIterator<Item = OsString>) -> ExitCode {
    let Args { mut brokers, seed, messages, faults, plant, soak } = Args::parse_from(words);
    if brokers.is_empty() {
        brokers = clap::ValueEnum::value_variants().to_vec();
    }
    let plan = |broker| Plan {
        program: program.to_vec(),
        broker,
        seed,
        messages: match broker {
            Broker::Sqs => messages / SQS_SLOWDOWN,
            Broker::Rabbitmq => messages / RABBITMQ_SLOWDOWN,
            _ => messages,
        },
        faults,
        is_planted: plant,
        soak: soak.map(|minutes| Duration::from_secs(minutes * 60)),
    };
    let running: Vec<_> =
        brokers.iter().copied().map(plan).map(|plan| std::thread::spawn(move || plan.run())).collect();
    let mut is_clean = true;
    for (broker, outcome) in brokers.iter().zip(running) {
        let outcome = outcome.join().unwrap_or_else(|_| Err(anyhow::anyhow!("it panicked")));
        is_clean &= outcome.as_ref().is_ok_and(Findings::is_clean);
        println!(
            "{broker:?}: {}",
            outcome.map_or_else(|error| format!("{error:#}\n"), |findings| findings.to_string())
        );
    }
    if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
