mod brokers;
mod raw_receiver;
mod receiver;
mod server;

use std::path::{Path, PathBuf};
use std::process::Stdio;

use brimful_testbed::Sqs;
pub use brimful_testbed::{eventually, in_time};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

pub use self::brokers::Broker;
pub(crate) use self::brokers::on_brokers;
pub use self::raw_receiver::RawReceiver;
pub use self::receiver::{Receiver, Request, gated, route_to};
pub use self::server::{Reply, Server};

pub const BINARY: &str = env!("CARGO_BIN_EXE_brimful");

/// As [`eventually`], for what takes many seconds. Asking as often would keep a core busy all that time.
pub async fn in_due_course(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let mut asks = tokio::time::interval(std::time::Duration::from_millis(500));
    eventually(what, async || {
        asks.tick().await;
        holds().await
    })
    .await;
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// A temporary folder with a user's settings, in which the binary runs.
pub struct Project(tempfile::TempDir, Option<&'static Sqs>);

#[derive(Debug)]
pub struct Output {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn failed(self, status: i32, expected_text: &str) -> Self {
        assert!(
            self.status == Some(status) && self.stderr.contains(expected_text),
            "wanted {status}, {expected_text:?}: {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        self.succeeded().stdout.parse().unwrap()
    }
}

impl Project {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap(), None)
    }

    /// Points the AWS settings of its programs at the emulator.
    pub fn on_sqs(self) -> Self {
        Self(self.0, Some(Sqs::shared()))
    }

    /// With these settings for one queue, `q`, and a free port.
    pub fn with_queue(settings: &str) -> Self {
        Self::with(&format!("server: {{ listen: '127.0.0.1:0' }}\nqueues:\n  q: {{ {settings} }}\n"))
    }

    pub fn with(settings: &str) -> Self {
        let project = Self::empty();
        project.write("brimful.yml", settings);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Empty if the file is missing.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_remove("RUST_LOG").kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        self.1.inspect(|sqs| Sqs::aim(command.as_std_mut(), sqs.endpoint()));
        command
    }

    /// The Python that has the tests' packages.
    pub fn python(&self) -> Command {
        let mut python = self.command(brimful_testbed::python().get_program().to_str().unwrap());
        python.env("NO_PROXY", "127.0.0.1");
        python
    }

    /// Runs `brimful` with the words of `line`.
    pub async fn run(&self, line: &str) -> Output {
        self.feed(line, "").await
    }

    /// Like [`Self::run`], with `input` on standard input.
    pub async fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Output {
        output_of(self.command(BINARY).args(line.split(' ')), input.as_ref()).await
    }

    pub async fn serve(&self) -> Server {
        Server::start(self.command(BINARY).arg("serve")).await
    }

    /// The queue `q`, opened through the library.
    pub async fn queue(&self) -> brimful::Queue {
        queue_at(&format!("sqlite://{}", self.path("brimful.db").display())).await
    }

    pub async fn dead_letters(&self) -> Vec<brimful::DeadLetter> {
        self.queue().await.dead_letters(1000, None).await.unwrap().messages
    }
}

/// The queue `q` of the broker at this URL.
pub async fn queue_at(url: &str) -> brimful::Queue {
    brimful::connect(url).await.unwrap().queue("q")
}

pub async fn output_of(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let feed = async move { drop(stdin.write_all(input).await) };
    let output = in_time("a command", async { tokio::join!(feed, child.wait_with_output()).1.unwrap() }).await;
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Output { status: output.status.code(), stdout, stderr }
}

pub fn send_signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
}

/// Whether a process is gone or is a zombie. A container with no init process never reaps its zombies.
pub fn has_ended(pid: &str) -> bool {
    let pid = Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
    let state = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).unwrap_or_default();
    rustix::process::test_kill_process(pid).is_err() || state.contains(") Z ")
}
