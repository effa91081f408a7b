//! `brimful serve`: the run, from its start to the end of its drain.

mod exit;
mod reload;
mod start;

use std::convert::Infallible;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use brimful::DrainReport;
use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use indicatif::ProgressBar;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use self::exit::{summarize, until_empty, warn_of_interruptions, warn_of_lost_messages};
use self::reload::Reloader;
use self::start::{Started, start};
use crate::api;
use crate::args::Serve;
use crate::brokers::Brokers;
use crate::error::UsageError;
use crate::fleet::Reporter;
use crate::import::{Import, Input};
use crate::server::Server;
use crate::settings::Settings;
use crate::signals::ReloadSignal;
use crate::text::count;

/// After a second signal, how long the server waits for its messages to be released.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(500);
/// How long requests under way may take once the consumers have stopped.
const LAST_REQUESTS_TIMEOUT: Duration = Duration::from_secs(2);
/// How soon a consumer that a reload could not start is tried again.
const START_RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub async fn run(config: Option<&Path>, args: Serve, json: bool) -> anyhow::Result<()> {
    // This comes first, so that a SIGHUP during start-up is a reload once the server has started.
    let mut reload_signal = ReloadSignal::listen()?;
    let (started_at, settings) = (Instant::now(), Settings::load(config)?);
    let mut brokers = Brokers::new(&settings);
    let imports = open_imports(&settings, &mut brokers, &args).await?;
    let Started { server, listener, probe_listener, mut signals } =
        start(&settings, &mut brokers, args.until_empty).await?;
    let connections = brokers.into_connections();
    let mut reloader = Reloader::new(server.clone(), settings, connections, args.until_empty);

    let (interrupt, close_api) = (CancellationToken::new(), CancellationToken::new());
    let reporter = Reporter::start(server.clone(), listener.local_addr()?);
    let api_task = tokio::spawn(api::serve(listener, api::router(server.clone()), close_api.clone()));
    let probes =
        probe_listener.map(|listener| api::serve(listener, api::probe_router(server.clone()), close_api.clone()));
    let _probes = probes.map(tokio::spawn).map(AbortOnDropHandle::new);
    let mut importing = pin!(import_all(imports, &interrupt).fuse());
    let imported = CancellationToken::new();
    let import = async {
        importing.as_mut().await?;
        imported.cancel();
        std::future::pending().await
    };
    // A reload that a signal cuts short leaves every subscription that has messages in the server, for the drain.
    let finished = tokio::select! {
        outcome = import => Some(outcome),
        outcome = run_with_reloads(&server, &mut reloader, &mut reload_signal, args.until_empty.then_some(&imported)) => {
            Some(outcome)
        }
        () = signals.next() => None,
    };
    let (settings, totals) = reloader.finish();
    let mut outcome = finished.unwrap_or_else(|| {
        info!("draining for up to {:?}; signal again to stop now", settings.shutdown_timeout);
        if args.until_empty { Err(anyhow!("stopped before the queues were empty")) } else { Ok(()) }
    });

    // The API stays open during the drain, since handlers may publish through it until they finish.
    server.stopping.cancel();
    server.reloadable.write().schedulers.clear();
    interrupt.cancel();
    let deadline = Instant::now() + settings.shutdown_timeout;
    let shut_down = async {
        let report = server.drain(settings.shutdown_timeout).await;
        if !importing.is_terminated() {
            outcome =
                timeout_at(deadline, importing).await.unwrap_or_else(|_| Err(anyhow!("publishing was cut short")));
        }
        close_api.cancel();
        server.once_calls.close();
        let _ = timeout_at(deadline, server.once_calls.wait()).await;
        let _ = timeout_at(deadline.min(Instant::now() + LAST_REQUESTS_TIMEOUT), api_task).await;
        reporter.stop().await;
        report
    };
    let report = tokio::select! {
        report = shut_down => report,
        never = refuse_reloads(&mut reload_signal) => match never {},
        () = signals.next() => {
            let _ = timeout(CANCEL_TIMEOUT, server.cancel()).await;
            return Err(anyhow!("stopped without draining; whatever was not acknowledged is left with its broker"));
        }
    };
    let DrainReport { finished, released, unconfirmed, interrupted, .. } = report;
    if report != DrainReport::default() || !args.until_empty {
        info!(finished, released, unconfirmed, interrupted, "drained");
    }
    warn_of_interruptions(interrupted);
    warn_of_lost_messages(&server).await?;
    crate::log::flush();
    let printed =
        if args.until_empty { summarize(&server, &settings, totals, started_at.elapsed(), json) } else { Ok(()) };
    outcome?;
    ensure!(unconfirmed == 0, "the broker did not confirm {}; expect them again", count(unconfirmed, "message"));
    Ok(printed?)
}

/// Reloads at each signal, one reload at a time. With `until_empty_after`, it returns once that is cancelled and the
/// queues are empty.
async fn run_with_reloads(
    server: &Server,
    reloader: &mut Reloader,
    signal: &mut ReloadSignal,
    until_empty_after: Option<&CancellationToken>,
) -> anyhow::Result<()> {
    loop {
        let has_unstarted = !server.reloadable.read().unstarted.is_empty();
        let empty = async {
            until_empty_after?.cancelled().await;
            Some(until_empty(server).await)
        };
        tokio::select! {
            biased;
            () = signal.next() => reloader.reload().await,
            () = sleep(START_RETRY_INTERVAL), if has_unstarted => reloader.start_unstarted().await,
            Some(outcome) = empty, if !has_unstarted => return outcome,
        }
    }
}

async fn refuse_reloads(signal: &mut ReloadSignal) -> Infallible {
    loop {
        signal.next().await;
        info!("the server is draining, so the settings are not reloaded");
    }
}

/// Opens every file first, so that a wrong name is found before anything runs.
async fn open_imports(settings: &Settings, brokers: &mut Brokers<'_>, args: &Serve) -> anyhow::Result<Vec<Import>> {
    let mut imports = Vec::new();
    for (name, file) in &args.publish {
        if !settings.queues.contains_key(name) {
            let nearest = crate::text::nearest(name, settings.queues.keys().map(String::as_str));
            let remedy =
                nearest.map_or("add it under `queues`".to_owned(), |nearest| format!("did you mean {nearest:?}?"));
            let name = crate::redact::name(name);
            return Err(UsageError(format!("--publish: the settings have no queue {name:?}; {remedy}")).into());
        }
        imports.push(Import {
            name: name.clone(),
            input: Input::open(file)?,
            queue: brokers.queue(name).await?,
            type_field: settings.queue(name).type_field.clone(),
            options: Default::default(),
        });
    }
    Ok(imports)
}

async fn import_all(imports: Vec<Import>, interrupt: &CancellationToken) -> anyhow::Result<()> {
    for import in imports {
        let report = import.run(&ProgressBar::hidden(), interrupt).await;
        report.notes().for_each(|note| warn!("{note}"));
        report.outcome()?;
        info!(queue = report.queue, "published {}", count(report.published, "message"));
    }
    Ok(())
}
