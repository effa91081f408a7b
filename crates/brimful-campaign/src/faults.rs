//! The faults, and how each is injected.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::fixture::{Fixture, SERVERS};
use crate::history::{Fault, Recorder};
use crate::load::Load;
use crate::service::{Behaviour, Service};
use crate::settings::Stage;
use crate::{Broker, Plan};

/// About how long a fault and the pause after it take.
pub(crate) const SECONDS_PER_FAULT: usize = 4;
const PAUSE_BETWEEN_FAULTS: Duration = Duration::from_millis(1500);
/// Longer than the timeout of a call to Redis or PostgreSQL.
const LONG_SILENCE: Duration = Duration::from_secs(11);
/// A server notices within this time that the broker is back.
const RECONNECT_TIME: Duration = Duration::from_secs(1);
/// The first release can take none of these.
const AFTER_UPGRADE: [&str; 2] = ["reload", "kill worker"];
/// The upgrade is over after this part of the faults.
const UPGRADE_SHARE: usize = 6;

fn kinds(plan: &Plan) -> Vec<&'static str> {
    let of_broker: &[&str] = match plan.broker {
        _ if plan.is_planted => return vec!["fail"],
        Broker::Kafka => &["cut", "silence", "restart", "rebalance"],
        Broker::Sqlite => &["full disk"],
        Broker::Postgres | Broker::Redis => &["cut", "silence", "restart", "full disk"],
        Broker::Rabbitmq => &["cut", "silence", "restart"],
        Broker::Sqs => &["cut", "silence"],
    };
    [&["kill", "stop", "fail", "unavailable", "hang"], &AFTER_UPGRADE[..], of_broker].concat()
}

pub(crate) struct Injector<'a> {
    pub plan: &'a Plan,
    pub fixture: &'a mut Fixture,
    pub service: &'a Service,
    pub recorder: &'a Recorder,
    pub load: &'a Load,
}

impl Injector<'_> {
    /// Injects faults in a random order. Every kind is used once before any is repeated. Between the first faults, the
    /// servers are upgraded one by one.
    pub async fn run(&mut self) -> Result<()> {
        let plan = self.plan;
        let (mut random, mut remaining) =
            (fastrand::Rng::with_seed(plan.seed ^ (plan.broker as u64) << 32), Vec::new());
        let faults_per_upgrade = (plan.faults / UPGRADE_SHARE / SERVERS).max(1);
        let mut upgraded = if plan.begins_with_first_release() { 0 } else { SERVERS };
        for count in 1..=plan.faults {
            sleep(PAUSE_BETWEEN_FAULTS).await;
            let name = loop {
                match remaining.iter().position(|name| upgraded == SERVERS || !AFTER_UPGRADE.contains(name)) {
                    Some(index) => break remaining.remove(index),
                    None => remaining = kinds(plan),
                }
                random.shuffle(&mut remaining);
            };
            let began = self.recorder.now();
            let disturbs = self.inject(name, &mut random).await?;
            // Kafka accepts no commit while a rebalance waits for a member that is gone, so the fault lasts until then.
            if plan.broker == Broker::Kafka && ["kill", "silence", "restart"].contains(&name) {
                sleep(plan.lease()).await;
            }
            self.recorder.history.lock().faults.push(Fault { name, span: began..self.recorder.now(), disturbs });
            if upgraded < SERVERS && count.is_multiple_of(faults_per_upgrade) {
                self.upgrade(upgraded).await?;
                upgraded += 1;
            }
        }
        Ok(())
    }

    /// After the last server, a reload turns on what the first release lacks. None of this excuses a duplicate.
    async fn upgrade(&mut self, server: usize) -> Result<()> {
        self.fixture.servers[server].upgrade().await?;
        if server + 1 == SERVERS {
            for server in &mut self.fixture.servers {
                server.reload(Stage::Full).await?;
                server.start_worker()?;
            }
            self.load.use_every_feature();
        }
        Ok(())
    }

    /// Gives the servers that the fault disturbs.
    async fn inject(&mut self, name: &str, random: &mut fastrand::Rng) -> Result<Range<usize>> {
        let Self { plan, fixture, service, .. } = self;
        let number = random.usize(..SERVERS);
        let (brief, about_a_lease) =
            (Duration::from_millis(random.u64(500..1500)), plan.lease().mul_f64(0.5 + random.f64()));
        let behave = async |behaviour| {
            *service.behaviour.lock() = behaviour;
            sleep(brief).await;
            *service.behaviour.lock() = Behaviour::Healthy;
            0..0
        };
        let (server, none, one, all) = (&mut fixture.servers[number], 0..0, number..number + 1, 0..SERVERS);
        Ok(match name {
            "fail" => behave(Behaviour::Failing).await,
            "unavailable" => behave(Behaviour::Unavailable).await,
            "hang" => behave(Behaviour::Hanging).await,
            "kill" => {
                server.signal(Signal::KILL)?;
                sleep(brief).await;
                server.start_process().await.and(Ok(one))?
            }
            "kill worker" => {
                server.kill_worker().await?;
                sleep(brief).await;
                server.start_worker().and(Ok(one))?
            }
            "reload" => server.reload(Stage::Full).await.and(Ok(none))?,
            // A server leaves its group in good order and comes back.
            "rebalance" => {
                server.drain().await?;
                sleep(brief).await;
                server.start_process().await.and(Ok(none))?
            }
            "stop" => {
                server.signal(Signal::STOP)?;
                sleep(about_a_lease).await;
                server.signal(Signal::CONT)?;
                // On SQLite, the suspended server may have held the file's lock, which blocks every server.
                if plan.broker == Broker::Sqlite { all } else { one }
            }
            "cut" => {
                fixture.relays[number].cut();
                one
            }
            "silence" => {
                fixture.relays[number].silence();
                sleep(if random.u8(..3) == 0 { LONG_SILENCE } else { about_a_lease }).await;
                fixture.relays[number].cut();
                one
            }
            "full disk" if plan.broker == Broker::Sqlite => {
                fixture.limit_files_of(number, Some(0))?;
                sleep(about_a_lease).await;
                fixture.limit_files_of(number, None).and(Ok(one))?
            }
            _ => {
                if name == "full disk" {
                    fixture.fill_broker_disk()
                } else {
                    fixture.kill_broker()
                }
                sleep(brief).await;
                fixture.restart_broker();
                sleep(RECONNECT_TIME).await;
                all
            }
        })
    }
}
