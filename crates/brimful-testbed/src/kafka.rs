//! Apache Kafka, as one process that is both broker and controller.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::daemon::GUARD;
use crate::ports::{PORT_TRIES, free_port};
use crate::relay::Relay;
use crate::tls::certify;

/// A JVM starts slowly on a busy machine.
const START_TIMEOUT: Duration = Duration::from_secs(200);
const LOG_POLL: Duration = Duration::from_millis(50);
/// These make a short-lived JVM cheap.
const QUICK_JVM: [&str; 3] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"];

const SETTINGS: &str = "\
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAIN
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
share.coordinator.state.topic.replication.factor=1
group.initial.rebalance.delay.ms=0
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=8388608
log.index.size.max.bytes=262144
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=6000
";

/// Whoever comes without a login may do anything, and the users `ann` and `bob` only what a test grants.
const SECURE_SETTINGS: &str = r#"
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:admin
ssl.keystore.type=PEM
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.login.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
  user_admin="admin-secret" user_ann="ann-secret" user_bob="bob-secret";
listener.name.login.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.login.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
"#;

/// A cluster of one broker on 127.0.0.1.
#[derive(Debug)]
pub struct Kafka {
    /// Each listener's name and port.
    ports: Vec<(String, u16)>,
    jvm_options: &'static [&'static str],
    process: Option<Child>,
    folder: TempDir,
}

impl Kafka {
    /// Kafka is slow to start, so the tests of a process share one, and each uses different topics and groups. It also
    /// has listeners for TLS and for logins.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kafka> = LazyLock::new(|| Kafka::start_with(true, 0, &QUICK_JVM).0);
        &SHARED
    }

    /// A broker whose JVM optimises as it does in production.
    pub fn start_for_speed() -> Self {
        Self::start_with(false, 0, &[]).0
    }

    /// Clients go where the broker sends them, so each relay has a listener of its own, which advertises the relay.
    pub fn start_behind_relays(count: usize) -> (Self, Vec<Relay>) {
        Self::start_with(false, count, &QUICK_JVM)
    }

    fn start_with(is_secure: bool, relay_count: usize, jvm_options: &'static [&str]) -> (Self, Vec<Relay>) {
        for _ in 0..PORT_TRIES {
            let folder = TempDir::with_prefix("brimful-kafka-").unwrap();
            let mut kafka = Self { ports: Vec::new(), jvm_options, process: None, folder };
            let relays = kafka.configure(is_secure, relay_count);
            if kafka.launch() {
                return (kafka, relays);
            }
        }
        panic!("every port tried was taken by another process");
    }

    fn configure(&mut self, is_secure: bool, relay_count: usize) -> Vec<Relay> {
        let mut kinds = vec![("CONTROLLER".to_owned(), "PLAINTEXT"), ("PLAIN".to_owned(), "PLAINTEXT")];
        kinds.extend((0..relay_count).map(|number| (format!("RELAY{number}"), "PLAINTEXT")));
        let (folder, mut settings) = (self.folder.path().to_owned(), SETTINGS.to_owned());
        let mut format = Self::java();
        format.args(["kafka.tools.StorageTool", "format", "--cluster-id", "YnJpbWZ1bC10ZXN0YmVkIQ", "--config"]);
        format.arg(folder.join("server.properties"));
        if is_secure {
            kinds.extend([("TLS".to_owned(), "SSL"), ("LOGIN".to_owned(), "SASL_SSL")]);
            certify(&folder);
            let key = output(Command::new("openssl").args(["pkey", "-in"]).arg(folder.join("server.key")));
            let store = folder.join("keystore.pem");
            fs::write(&store, key + &fs::read_to_string(folder.join("server.pem")).unwrap()).unwrap();
            settings += &format!("{SECURE_SETTINGS}ssl.keystore.location={}\n", store.display());
            for bits in [256, 512] {
                format.arg("--add-scram").arg(format!("SCRAM-SHA-{bits}=[name=admin,password=admin-secret]"));
            }
        }
        let (mut listeners, mut advertised, mut protocols, mut relays) = (vec![], vec![], vec![], Vec::new());
        for (name, protocol) in kinds {
            let port = free_port();
            let relay = name.starts_with("RELAY").then(|| Relay::start(port));
            listeners.push(format!("{name}://127.0.0.1:{port}"));
            advertised.push(format!("{name}://127.0.0.1:{}", relay.as_ref().map_or(port, Relay::port)));
            protocols.push(format!("{name}:{protocol}"));
            relays.extend(relay);
            self.ports.push((name, port));
        }
        let [listeners, advertised, protocols] = [listeners, advertised, protocols].map(|list| list.join(","));
        settings += &format!(
            "listeners={listeners}\nadvertised.listeners={advertised}\nlistener.security.protocol.map={protocols}\n\
             controller.quorum.voters=1@{}\nlog.dirs={}/data\n",
            self.address_of("CONTROLLER"),
            folder.display()
        );
        fs::write(folder.join("server.properties"), settings).unwrap();
        output(&mut format);
        relays
    }

    /// Gives `false` if another process has taken one of the ports.
    fn launch(&mut self) -> bool {
        let log_path = self.folder.path().join("server.log");
        let (log, mut command) = (File::create(&log_path).unwrap(), Command::new("/bin/sh"));
        command.args(["-c", GUARD, "guard", "KILL"]).arg(self.folder.path()).args(["java", "-Xmx1g"]);
        command.args(self.jvm_options).args(["-Djava.net.preferIPv4Stack=true", "-cp"]).arg(jars());
        command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        command.arg("-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info");
        command.arg("kafka.Kafka").arg(self.folder.path().join("server.properties"));
        // The guard gets a separate process group, so that it survives a Ctrl-C and can clean up.
        command.process_group(0).stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        self.process = Some(command.spawn().unwrap());
        let began = Instant::now();
        loop {
            let log = String::from_utf8_lossy(&fs::read(&log_path).unwrap()).into_owned();
            if log.contains("Kafka Server started") || log.contains("Address already in use") {
                return log.contains("Kafka Server started");
            }
            let has_failed = ["Exiting Kafka", "Fatal error during", "guard:"].iter().any(|words| log.contains(words));
            assert!(!has_failed && began.elapsed() < START_TIMEOUT, "Kafka did not start:\n{log}");
            std::thread::sleep(LOG_POLL);
        }
    }

    /// Ends the broker with SIGKILL, and keeps its files.
    pub fn kill(&mut self) {
        if let Some(mut guard) = self.process.take() {
            let _ = guard.stdin.take().map(|mut input| input.write_all(b"keep\n"));
            let _ = guard.wait();
        }
    }

    pub fn restart(&mut self) {
        self.kill();
        assert!(self.launch(), "another process took Kafka's port");
    }

    fn address_of(&self, listener: &str) -> String {
        let (_, port) = self.ports.iter().find(|(name, _)| name == listener).expect("it has no such listener");
        format!("127.0.0.1:{port}")
    }

    /// The host and port of the plain listener.
    pub fn address(&self) -> String {
        self.address_of("PLAIN")
    }

    pub fn url(&self) -> String {
        format!("kafka://{}", self.address())
    }

    pub fn tls_address(&self) -> String {
        self.address_of("TLS")
    }

    /// The listener for SASL over TLS. A user's password is the name and `-secret`, and only `admin` can use SCRAM.
    pub fn login_address(&self) -> String {
        self.address_of("LOGIN")
    }

    /// The authority's certificate, in PEM.
    pub fn ca_file(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// Runs a command of `kafka/Clients.java` against this broker, and gives what it printed.
    pub fn run_java_client(&self, arguments: &[&str]) -> String {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("kafka/Clients.java");
        output(Self::java().arg(source).arg(self.address()).args(arguments))
    }

    fn java() -> Command {
        let mut command = Command::new("java");
        command.args(QUICK_JVM).args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]).arg(jars());
        command
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        self.kill();
    }
}

fn jars() -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/kafka");
    assert!(folder.exists(), "Kafka's jars are missing; scripts/test fetches them");
    folder.join("*")
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?}: {printed}{}", String::from_utf8_lossy(&output.stderr));
    printed
}
