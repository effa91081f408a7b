//! The faults, and how each is injected.

use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::fixture::{Fixture, SERVERS};
use crate::history::{Fault, Recorder};
use crate::service::{Behaviour, Service};
use crate::{Broker, Plan};

/// About how long a fault and the pause after it take.
pub(crate) const SECONDS_PER_FAULT: usize = 4;
const PAUSE_BETWEEN_FAULTS: Duration = Duration::from_millis(1500);
/// Longer than the timeout of a call to Redis or PostgreSQL.
const LONG_SILENCE: Duration = Duration::from_secs(11);
/// A server notices within this time that the broker is back.
const RECONNECT_TIME: Duration = Duration::from_secs(1);

fn kinds(plan: &Plan) -> Vec<&'static str> {
    let of_broker: &[&str] = match plan.broker {
        _ if plan.is_planted => return vec!["fail"],
        Broker::Kafka => &["cut", "silence", "restart", "rebalance"],
        Broker::Sqlite => &["full disk"],
        Broker::Postgres | Broker::Redis => &["cut", "silence", "restart", "full disk"],
        Broker::Rabbitmq => &["cut", "silence", "restart"],
        Broker::Sqs => &["cut", "silence"],
    };
    [&["kill", "stop", "fail", "unavailable", "hang"], of_broker].concat()
}

/// Injects faults in a random order. Every kind is used once before any is repeated.
pub(crate) async fn inject(plan: &Plan, fixture: &mut Fixture, service: &Service, recorder: &Recorder) -> Result<()> {
    let (mut random, mut remaining) = (fastrand::Rng::with_seed(plan.seed ^ (plan.broker as u64) << 32), Vec::new());
    for _ in 0..plan.faults {
        sleep(PAUSE_BETWEEN_FAULTS).await;
        if remaining.is_empty() {
            remaining = kinds(plan);
            random.shuffle(&mut remaining);
        }
        let (name, server, began) = (remaining.remove(0), random.usize(..SERVERS), recorder.now());
        let (brief, about_a_lease) =
            (Duration::from_millis(random.u64(500..1500)), plan.lease().mul_f64(0.5 + random.f64()));
        let behave = async |behaviour| {
            *service.behaviour.lock() = behaviour;
            sleep(brief).await;
            *service.behaviour.lock() = Behaviour::Healthy;
            0..0
        };
        let (one, all) = (server..server + 1, 0..SERVERS);
        let disturbs = match name {
            "fail" => behave(Behaviour::Failing).await,
            "unavailable" => behave(Behaviour::Unavailable).await,
            "hang" => behave(Behaviour::Hanging).await,
            "kill" => {
                fixture.signal(server, Signal::KILL)?;
                sleep(brief).await;
                fixture.start_server(server).await.and(Ok(one))?
            }
            // A server leaves its group in good order and comes back, which excuses no duplicate.
            "rebalance" => {
                fixture.drain_server(server).await?;
                sleep(brief).await;
                fixture.start_server(server).await.and(Ok(0..0))?
            }
            "stop" => {
                fixture.signal(server, Signal::STOP)?;
                sleep(about_a_lease).await;
                fixture.signal(server, Signal::CONT)?;
                // On SQLite, the suspended server may have held the file's lock, which blocks every server.
                if plan.broker == Broker::Sqlite { all } else { one }
            }
            "cut" => {
                fixture.relays[server].cut();
                one
            }
            "silence" => {
                fixture.relays[server].silence();
                sleep(if random.u8(..3) == 0 { LONG_SILENCE } else { about_a_lease }).await;
                fixture.relays[server].cut();
                one
            }
            "full disk" if plan.broker == Broker::Sqlite => {
                fixture.limit_files_of(server, Some(0))?;
                sleep(about_a_lease).await;
                fixture.limit_files_of(server, None).and(Ok(one))?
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
        };
        // Kafka accepts no commit while a rebalance waits for a member that is gone, so the fault lasts until then.
        if plan.broker == Broker::Kafka && ["kill", "silence", "restart"].contains(&name) {
            sleep(plan.lease()).await;
        }
        recorder.history.lock().faults.push(Fault { name, span: began..recorder.now(), disturbs });
    }
    Ok(())
}
