//! A RabbitMQ node, with a plain port and a TLS port.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;

use crate::ports::free_port;
use crate::tls::certify;

/// It needs about ten seconds of a processor, which on a busy machine can take minutes.
const START_TIMEOUT: Duration = Duration::from_secs(240);
const START_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Another process can take a port in the time that the node needs to start.
const START_TRIES: usize = 3;

/// A shell script that runs the node and its port mapper, and kills both when standard input closes, as it does when this
/// process ends. It then deletes the folder, unless it has read the word `keep`.
const GUARD: &str = r#"
epmd </dev/null & mapper=$!
{ rabbitmq-server </dev/null & echo $! >pid; wait; echo "guard: the node has ended"; } & node=$!
read -r word
kill -s KILL "$(cat pid)" "$mapper"; wait "$node" "$mapper"
[ "$word" = keep ] || rm -rf "$HOME"
"#;

/// One scheduler that does not spin, and distribution on loopback. Channels check `x-consumer-timeout` twice a second.
const ERLANG_FLAGS: &str = "+S 1:1 +SDcpu 1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false \
     -kernel inet_dist_use_interface {127,0,0,1} -rabbit channel_tick_interval 500";

/// A node on 127.0.0.1. The user `brimful` may do anything, and `reader` may only consume. Both have [`Self::PASSWORD`].
#[derive(Debug)]
pub struct RabbitMq {
    guard: Option<Child>,
    ports: Ports,
    folder: TempDir,
}

#[derive(Clone, Copy, Debug)]
struct Ports {
    plain: u16,
    tls: u16,
    mapper: u16,
    distribution: u16,
}

impl Ports {
    fn free() -> Self {
        Self { plain: free_port(), tls: free_port(), mapper: free_port(), distribution: free_port() }
    }
}

impl RabbitMq {
    pub const PASSWORD: &str = "hunter2";

    /// A node is slow to start, so the tests of a process share one, and each uses different queues.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<RabbitMq> = LazyLock::new(|| RabbitMq::start_in(&std::env::temp_dir()));
        &SHARED
    }

    /// Starts a node that keeps its data under `parent`.
    pub fn start_in(parent: &Path) -> Self {
        let folder = TempDir::with_prefix_in("brimful-rabbitmq-", parent).unwrap();
        certify(folder.path());
        let mut server = Self { guard: None, ports: Ports::free(), folder };
        for _ in 0..START_TRIES {
            server.write_settings();
            if server.try_start() {
                return server;
            }
            assert!(server.log().contains("in use") || server.log().contains("eaddrinuse"), "{}", server.log());
            server.ports = Ports::free();
        }
        panic!("RabbitMQ did not start:\n{}", server.log());
    }

    fn write_settings(&self) {
        let (Ports { plain, tls, .. }, folder) = (self.ports, self.folder.path().display());
        let settings = format!(
            "listeners.tcp.1 = 127.0.0.1:{plain}\nlisteners.ssl.1 = 127.0.0.1:{tls}\n\
             ssl_options.certfile = {folder}/server.pem\nssl_options.keyfile = {folder}/server.key\n\
             ssl_options.verify = verify_none\nssl_options.fail_if_no_peer_cert = false\n\
             distribution.listener.interface = 127.0.0.1\nload_definitions = {folder}/definitions.json\n\
             raft.wal_max_size_bytes = 33554432\nlog.console = true\nlog.file = false\n"
        );
        let user = |name| json!({ "name": name, "password": Self::PASSWORD, "tags": [] });
        let may = |user, rest| json!({ "user": user, "vhost": "/", "read": ".*", "write": rest, "configure": rest });
        let definitions = json!({
            "vhosts": [{ "name": "/" }],
            "users": [user("brimful"), user("reader")],
            "permissions": [may("brimful", ".*"), may("reader", "^$")],
        });
        for (name, text) in
            [("rabbitmq.conf", settings), ("definitions.json", definitions.to_string()), ("plugins", "[].".into())]
        {
            fs::write(self.folder.path().join(name), text).unwrap();
        }
    }

    fn command(&self, program: &str) -> Command {
        let (mut command, folder) = (Command::new(program), self.folder.path());
        let path = format!("{}:{}", programs(), std::env::var("PATH").unwrap_or_default());
        command.current_dir(folder).env_clear().env("PATH", path).env("HOME", folder).envs([
            ("LANG", "C.UTF-8"),
            ("ERL_EPMD_ADDRESS", "127.0.0.1"),
            ("ERL_EPMD_PORT", &self.ports.mapper.to_string()),
            ("RABBITMQ_DIST_PORT", &self.ports.distribution.to_string()),
            ("RABBITMQ_NODENAME", "test@localhost"),
            ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", ERLANG_FLAGS),
            (
                "RABBITMQ_CTL_ERL_ARGS",
                "+S 1:1 +sbwt none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            ),
            // With this, the script makes way for the node, so that a signal reaches the node itself.
            ("RUNNING_UNDER_SYSTEMD", "true"),
        ]);
        let files = [
            ("RABBITMQ_CONF_ENV_FILE", "none"),
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", "none.config"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", "log"),
        ];
        command.envs(files.map(|(variable, name)| (variable, folder.join(name))));
        command
    }

    fn try_start(&mut self) -> bool {
        let (log, mut command) =
            (File::create(self.folder.path().join("server.log")).unwrap(), self.command("/bin/sh"));
        // The guard gets a separate process group, so that it survives a Ctrl-C and can clean up.
        command.args(["-c", GUARD]).process_group(0).stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        let began = Instant::now();
        self.guard = Some(command.spawn().unwrap());
        loop {
            let log = self.log();
            if log.contains("Server startup complete") {
                return true;
            } else if log.contains("guard:") || began.elapsed() > START_TIMEOUT {
                self.kill();
                return false;
            }
            std::thread::sleep(START_POLL_INTERVAL);
        }
    }

    /// Ends the node with SIGKILL, and keeps its data.
    pub fn kill(&mut self) {
        if let Some(mut guard) = self.guard.take() {
            let _ = guard.stdin.take().map(|mut input| input.write_all(b"keep\n"));
            let _ = guard.wait();
        }
    }

    /// Kills the node if it runs, and starts it again on the same ports and data.
    pub fn restart(&mut self) {
        self.kill();
        assert!(self.try_start(), "RabbitMQ did not start again:\n{}", self.log());
    }

    pub fn port(&self) -> u16 {
        self.ports.plain
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port())
    }

    /// For a port that leads to a node, such as a relay's.
    pub fn url_at(port: u16) -> String {
        format!("amqp://brimful:{}@127.0.0.1:{port}", Self::PASSWORD)
    }

    /// The TLS port's URL, which does not name the authority.
    pub fn tls_url(&self) -> String {
        Self::url_at(self.ports.tls).replace("amqp:", "amqps:")
    }

    /// The authority's certificate, in PEM.
    pub fn ca_file(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("server.log")).unwrap()).into_owned()
    }

    /// Runs `rabbitmqctl`, which takes seconds.
    pub fn control(&self, arguments: &[&str]) -> String {
        let output = self.command("rabbitmqctl").args(arguments).stdin(Stdio::null()).output().unwrap();
        assert!(output.status.success(), "rabbitmqctl {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

impl Drop for RabbitMq {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The folders of RabbitMQ's scripts and of Erlang, for the `PATH`.
fn programs() -> String {
    std::env::var("BRIMFUL_RABBITMQ_BIN").unwrap_or_else(|_| {
        let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/rabbitmq");
        // The scripts on Debian's `PATH` are wrappers for its own service.
        format!("{0}/lib/rabbitmq/sbin:{0}/bin:/usr/lib/rabbitmq/bin", installed.display())
    })
}
