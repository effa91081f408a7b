//! Starts a server from the settings. The consumers start last, so a server that fails to start receives no message.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use brimful::{Consumer, Subscription};
use indexmap::IndexMap;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use crate::brokers::{Brokers, configure_sender, fcm};
use crate::fleet::Fleet;
use crate::monitor::Monitor;
use crate::server::{Push, Reloadable, Server};
use crate::settings::Settings;
use crate::signals::StopSignals;
use crate::tokens::Tokens;
use crate::workers::Workers;

/// The default `receive.wait` with `--until-empty`. On SQS the exit has to wait for the last long poll to end.
const UNTIL_EMPTY_RECEIVE_WAIT: Duration = Duration::from_secs(1);
/// The listener's queue of connections. A burst overflows the usual 128, and TCP then retries only after a second.
const BACKLOG: u32 = 4096;

pub(super) struct Started {
    pub server: Arc<Server>,
    pub listener: TcpListener,
    pub probe_listener: Option<TcpListener>,
    pub signals: StopSignals,
}

pub(super) async fn start(
    settings: &Settings,
    brokers: &mut Brokers<'_>,
    until_empty: bool,
) -> anyhow::Result<Started> {
    let (monitor, creators) = (Monitor::install()?, brokers.creators().await?);
    let (queues, warnings) = (brokers.queues().await?, brokers.warnings().await?);
    let workers = Workers::default();
    let (consumers, schedules) = (brokers.consumers(&workers).await?, brokers.schedules().await?);
    let fleet = Arc::new(Fleet::new(settings, brokers, queues.keys(), &Fleet::default()).await);
    let listener = listen("listen", settings.listen)?;
    let probe_listener = settings.probe_listen.map(|address| listen("probe_listen", address)).transpose()?;
    let signals = StopSignals::listen()?;

    let push = match settings.push.as_ref().zip(brokers.notifications().await?) {
        Some((push, store)) => {
            let fcm = fcm(settings, push)?;
            info!(project = fcm.project(), "sending pushes");
            Some(Push { sending: configure_sender(store.sender(fcm), push).start().await?, store })
        }
        None => None,
    };
    let subscriptions = match (start_paused(settings, consumers, until_empty).await, &push) {
        (Err(error), Some(push)) => {
            push.sending.drain(settings.shutdown_timeout).await;
            return Err(error);
        }
        (started, _) => started?,
    };
    if queues.is_empty() && creators.is_empty() && schedules.is_empty() && push.is_none() {
        warn!(
            "the settings name no queue or `once`, so there is nothing to do; `brimful init` writes a file to start from"
        );
    }
    log_warnings(settings, warnings);
    subscriptions.keys().for_each(|name| log_consuming(settings, name));
    for name in creators.keys() {
        info!(once = name, store = brokers.store().await?.capabilities().name, "serving");
    }
    if let Some(listener) = &probe_listener {
        info!("answering probes on http://{}", listener.local_addr()?);
    }
    info!("listening on http://{}", listener.local_addr()?);
    let mut reloadable =
        Reloadable { queues: Arc::new(queues), creators: Arc::new(creators), workers, fleet, ..Default::default() };
    subscriptions
        .into_iter()
        .for_each(|(name, subscription)| reloadable.insert(&name, subscription, &settings.queues[&name]));
    (reloadable.schedules, reloadable.tokens) = (Arc::new(schedules), Arc::new(Tokens::of(settings)));
    if !until_empty {
        reloadable.start_schedules();
    } else if !reloadable.schedules.is_empty() {
        info!("with --until-empty, this server publishes no ticks of `schedules`");
    }
    let server = Server {
        id: RandomState::new().hash_one(()),
        reloadable: reloadable.into(),
        push,
        monitor,
        once_calls: TaskTracker::new(),
        stopping: CancellationToken::new(),
    };
    Ok(Started { server: Arc::new(server), listener, probe_listener, signals })
}

/// Starts every consumer or none. They are paused, so that none takes a message until all have joined their groups, and
/// new groups of one queue all get its whole backlog.
pub(super) async fn start_paused(
    settings: &Settings,
    consumers: impl IntoIterator<Item = (String, Consumer)>,
    until_empty: bool,
) -> anyhow::Result<IndexMap<String, Subscription>> {
    let mut subscriptions = IndexMap::new();
    for (name, consumer) in consumers {
        let queue = &settings.queues[&name];
        let polls_briefly = until_empty && queue.receive_wait.is_none();
        let consumer = if polls_briefly { consumer.receive_wait(UNTIL_EMPTY_RECEIVE_WAIT) } else { consumer };
        subscriptions.insert(name, consumer.paused(true).start().await.with_context(|| settings.location(queue.line))?);
    }
    Ok(subscriptions)
}

pub(super) fn log_warnings(settings: &Settings, warnings: Vec<String>) {
    for warning in warnings.into_iter().chain(crate::targets::unusable_programs(settings)) {
        warn!("{warning}");
    }
}

pub(super) fn log_consuming(settings: &Settings, name: &str) {
    let queue = &settings.queues[name];
    info!(queue = name, group = queue.group, routes = queue.routes.len(), "consuming");
}

fn listen(key: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().with_context(|| format!("cannot listen on {address}; set `server.{key}` to a free address"))
}
