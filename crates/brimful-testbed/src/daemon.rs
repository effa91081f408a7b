//! Runs PostgreSQL or PgBouncer. They refuse to run as root, and must not outlive this process, however it ends.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::ports::{PORT_TRIES, free_port};
use crate::waiting::wait_until;

/// The user and group that a server runs as when the tests run as root.
const NOBODY: u32 = 65_534;

/// A shell script that runs the server, and stops it when standard input closes, as it does when this process ends.
/// It then deletes the folder, unless it has read the word `keep`.
pub(crate) const GUARD: &str = r#"
signal=$1 folder=$2; shift 2
"$@" </dev/null & server=$!
read -r word
kill -s "$signal" "$server"; wait "$server"
[ "$word" = keep ] || rm -rf "$folder"
"#;

/// A server's temporary folder, and the user who runs programs in it.
#[derive(Debug)]
pub(crate) struct ServerDir {
    folder: TempDir,
    is_root: bool,
}

impl ServerDir {
    pub fn new(parent: &Path) -> Self {
        let folder = TempDir::with_prefix_in("brimful-postgres-", parent).unwrap();
        let dir = Self { is_root: folder.path().metadata().unwrap().uid() == 0, folder };
        dir.give_to_server("");
        dir
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Makes the server's user the owner of a file.
    pub fn give_to_server(&self, name: &str) {
        if self.is_root {
            chown(self.path().join(name), Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.path()).env_clear().env("LC_ALL", "C");
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path().join("server.log")).unwrap()).into_owned()
    }
}

#[derive(Debug)]
pub(crate) struct Daemon(Child);

impl Daemon {
    /// Waits for `ready` to appear in the log, or gives `None` if one of `failed` does. `signal` stops the program.
    pub fn start(
        dir: &ServerDir,
        program: &Path,
        arguments: &[String],
        signal: &str,
        ready: &str,
        failed: &[&str],
    ) -> Option<Self> {
        let log = File::create(dir.path().join("server.log")).unwrap();
        let mut command = dir.command("/bin/sh");
        command.args(["-c", GUARD, "guard", signal]).arg(dir.path()).arg(program).args(arguments);
        // The guard gets a separate process group, so that it survives a Ctrl-C and can clean up.
        command.process_group(0).stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        let (daemon, mut is_up) = (Self(command.spawn().unwrap()), false);
        wait_until("the server starts", || {
            let log = dir.log();
            is_up = log.contains(ready);
            is_up || failed.iter().chain(&["guard:"]).any(|words| log.contains(words))
        });
        is_up.then_some(daemon)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.stdin.take().map(|mut input| input.write_all(b"keep\n"));
        let _ = self.0.wait();
    }
}

/// Starts a server on a free port, and tries another port if some other process takes it first.
pub(crate) fn on_a_free_port(dir: &ServerDir, start: impl Fn(u16) -> Option<Daemon>) -> (Daemon, u16) {
    for _ in 0..PORT_TRIES {
        let port = free_port();
        if let Some(daemon) = start(port) {
            return (daemon, port);
        }
        assert!(dir.log().contains("already in use"), "the server did not start:\n{}", dir.log());
    }
    panic!("every port tried was taken by another process");
}
