//! One of the three servers: its process, and the worker that is connected to it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use brimful_testbed::Sqs;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::settings::{Settings, Stage};
use crate::{Broker, Plan};

/// A reload is refused while the broker cannot be reached, so it is asked for again.
const RELOAD_TRIES: usize = 6;
const RELOAD_TIMEOUT: Duration = Duration::from_secs(20);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(90);

pub(crate) struct Server {
    plan: Plan,
    folder: PathBuf,
    settings: Settings,
    stage: Stage,
    /// Where it reaches the broker.
    relay_port: Option<u16>,
    is_first_release: bool,
    process: Option<Process>,
    worker: Option<Child>,
}

struct Process {
    child: Child,
    reloads: watch::Receiver<()>,
    _reading_log: AbortOnDropHandle<()>,
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

impl Server {
    pub async fn start(plan: &Plan, folder: &Path, settings: Settings, relay_port: Option<u16>) -> Result<Self> {
        let is_first_release = plan.begins_with_first_release();
        let stage = if is_first_release { Stage::FirstRelease } else { Stage::Full };
        let (plan, folder) = (plan.clone(), folder.to_owned());
        let mut server =
            Self { plan, folder, settings, stage, relay_port, is_first_release, process: None, worker: None };
        server.start_process().await?;
        if !is_first_release {
            server.start_worker()?;
        }
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.settings.port)
    }

    fn write_settings(&self) -> Result<PathBuf> {
        let file = self.folder.join(format!("{}.yml", self.settings.server));
        std::fs::write(&file, self.settings.to_json(&self.plan, self.stage).to_string())?;
        Ok(file)
    }

    pub async fn start_process(&mut self) -> Result<()> {
        if let Some(mut killed) = self.process.take() {
            killed.child.wait().await?;
        }
        let first_release = [OsString::from(repository().join("target/last-release/brimful"))];
        let program = if self.is_first_release { &first_release } else { &self.plan.program[..] };
        let mut command = Command::new(&program[0]);
        command.args(&program[1..]).args(["serve", "-c"]).arg(self.write_settings()?).current_dir(&self.folder);
        if let (Broker::Sqs, Some(port)) = (self.plan.broker, self.relay_port) {
            Sqs::aim(command.as_std_mut(), &format!("http://127.0.0.1:{port}"));
        }
        command.env_remove("RUST_LOG").stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().with_context(|| format!("cannot start {:?}", program[0]))?;
        let mut log = BufReader::new(child.stderr.take().context("the server's log is not piped")?);
        let mut output = String::new();
        while !output.contains("listening on ") {
            ensure!(log.read_line(&mut output).await? > 0, "a server did not start: {output}");
        }
        let (reloaded, reloads) = watch::channel(());
        let reading_log = tokio::spawn(async move {
            let mut lines = log.lines();
            while let Ok(Some(line)) = lines.next_line().await {
                if line.contains(" reloaded") {
                    reloaded.send_replace(());
                }
            }
        });
        self.process = Some(Process { child, reloads, _reading_log: AbortOnDropHandle::new(reading_log) });
        Ok(())
    }

    /// Stops it with SIGTERM, and waits until it has ended.
    pub async fn drain(&mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        let mut process = self.process.take().context("the server has ended")?;
        let status = timeout(DRAIN_TIMEOUT, process.child.wait()).await.context("a server's drain did not end")??;
        // The upgrade follows a fault at once, so a verdict may go unconfirmed. The checker judges what comes of that.
        let is_excused = self.is_first_release && status.code() == Some(1);
        ensure!(status.success() || is_excused, "a server's drain ended with {status}");
        Ok(())
    }

    pub async fn upgrade(&mut self) -> Result<()> {
        self.drain().await?;
        self.is_first_release = false;
        self.start_process().await
    }

    pub async fn reload(&mut self, stage: Stage) -> Result<()> {
        (self.stage, self.settings.reloads) = (stage, self.settings.reloads + 1);
        self.write_settings()?;
        let mut reloads = self.process.as_ref().context("the server has ended")?.reloads.clone();
        reloads.mark_unchanged();
        for _ in 0..RELOAD_TRIES {
            self.signal(Signal::HUP)?;
            if let Ok(changed) = timeout(RELOAD_TIMEOUT, reloads.changed()).await {
                return changed.context("a server ended during a reload");
            }
        }
        bail!("a server did not reload its settings")
    }

    /// The middle server's worker is in Node.js, and the others are in Python.
    pub fn start_worker(&mut self) -> Result<()> {
        let mut command;
        if self.settings.server == 1 {
            command = Command::new("node");
            command.arg(repository().join("clients/node/test/campaign-worker.js"));
        } else {
            command = Command::from(brimful_testbed::python());
            command.env("PYTHONPATH", repository().join("clients/python/src"));
            command.arg("-B").arg(repository().join("clients/tests/campaign_worker.py"));
        }
        command.args([format!("{}/handle", self.settings.service_url), self.settings.server.to_string()]);
        command.env("BRIMFUL_URL", self.url()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        self.worker = Some(command.spawn().context("cannot start a worker")?);
        Ok(())
    }

    /// Fails if the worker has already ended by itself.
    pub async fn kill_worker(&mut self) -> Result<()> {
        let mut worker = self.worker.take().context("the server has no worker")?;
        if let Some(status) = worker.try_wait()? {
            bail!("the worker of server {} ended with {status}", self.settings.server);
        }
        Ok(worker.kill().await?)
    }

    pub fn pid(&self) -> Result<u32> {
        self.process.as_ref().and_then(|process| process.child.id()).context("the server has ended")
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(pid(self.pid()?)?, signal)?)
    }
}

pub(crate) fn pid(id: u32) -> Result<Pid> {
    Pid::from_raw(id.cast_signed()).context("no process has the id 0")
}
