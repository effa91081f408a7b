//! Storage that a release wrote, which every later release must open whole. Never change a file in `released`.
//!
//! For a new format, `cargo test --workspace --test formats -- --ignored` writes the files to `target/tmp`. Copy those
//! whose format has changed to a new folder of `released`, and add it to `RELEASES`. Use Redis 6.2, because every later
//! Redis reads its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use brimful::Broker;
use brimful_testbed::{Postgres, Redis, Sqs};

use crate::contents;

/// The folders of `released`, each with its version of the queues' format.
const RELEASES: [(&str, u32); 3] = [("0.1", 1), ("format-2", 2), ("format-3", 3)];

fn releases() -> [(PathBuf, u32); RELEASES.len()] {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/released");
    RELEASES.map(|(folder, format)| (released.join(folder), format))
}

fn redis_in(folder: &Path) -> Redis {
    Redis::start_with(&["--dir", folder.to_str().unwrap(), "--dbfilename", "redis.rdb"])
}

fn sqs_emulator() -> Broker {
    Broker::from_backend(Arc::new(brimful_sqs::Sqs::on_emulator(Sqs::shared().endpoint())))
}

fn copy_sqs(direction: &str, file: &Path) {
    let mut python = brimful_testbed::python();
    Sqs::aim(&mut python, Sqs::shared().endpoint());
    assert!(python.args(["-c", include_str!("copy_sqs.py"), direction]).arg(file).status().unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite() {
    for (release, format) in releases() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::copy(release.join("sqlite.sqlite3"), folder.path().join("copy")).unwrap();
        contents::check(&format!("sqlite://{}/copy", folder.path().display()), format).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres() {
    for (release, format) in releases() {
        let database = Postgres::database();
        database.restore(&release.join("postgres.dump"));
        contents::check(&database.url(), format).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn redis() {
    for (release, format) in releases() {
        let redis = redis_in(&release);
        contents::check(&redis.url(), format).await;
        contents::check(&format!("{}/1?type=list", redis.url()), format).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sqs() {
    // Its format has not changed since.
    let [(first, _), ..] = releases();
    copy_sqs("in", &first.join("sqs.json"));
    contents::check_queue(&contents::queue(&sqs_emulator())).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it writes the files of a new format"]
async fn write_the_files() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    contents::write(&format!("sqlite://{}/sqlite.sqlite3", folder.display())).await;
    let database = Postgres::database();
    contents::write(&database.url()).await;
    std::fs::write(folder.join("postgres.dump"), database.dump() + "\n").unwrap();
    let redis = redis_in(&folder);
    contents::write(&redis.url()).await;
    contents::write(&format!("{}/1?type=list", redis.url())).await;
    redis.run("SAVE");
    contents::write_queue(&sqs_emulator()).await;
    copy_sqs("out", &folder.join("sqs.json"));
}
