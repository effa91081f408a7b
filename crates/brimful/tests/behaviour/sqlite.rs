//! What only `sqlite://` has: a file, which others may share. These run in real time.

use std::fs;
use std::path::PathBuf;

use brimful::broker::{KeyTurns, Membership, ReceiveRequest, Verdict};
use brimful::{ErrorKind, Failure, HeldBy, Priority, Queue, Selection, SubscriptionSet};
use futures_util::future::join_all;
use rusqlite::Connection;
use tempfile::TempDir;

use crate::support::*;

struct File {
    path: PathBuf,
    _folder: TempDir,
}

impl File {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { path: folder.path().join("queue.db"), _folder: folder }
    }

    fn url(&self) -> String {
        format!("sqlite://{}", self.path.display())
    }

    async fn queue(&self) -> Queue {
        queue_at(&self.url()).await
    }

    fn open(&self) -> Connection {
        Connection::open(&self.path).unwrap()
    }

    fn rows(&self, table: &str) -> i64 {
        self.open().query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    }

    fn leftovers(&self) -> [i64; 5] {
        ["messages", "waiting", "lanes", "loans", "dead"].map(|table| self.rows(&format!("brimful_{table}")))
    }

    /// A frame of the write-ahead log ends a commit if its second word is not zero.
    fn commits(&self) -> usize {
        let log = fs::read(self.path.with_extension("db-wal")).unwrap();
        let page = u32::from_be_bytes(log[8..12].try_into().unwrap()) as usize;
        log[32..].chunks(24 + page).filter(|frame| frame[4..8] != [0; 4]).count()
    }

    async fn assert_refused_untouched(&self, named: &str) {
        let before = fs::read(&self.path).unwrap();
        let error = brimful::connect(&self.url()).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Format && error.to_string().contains(named), "{error:?}");
        assert!(fs::read(&self.path).unwrap() == before);
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_untouched() {
    let file = File::new();
    file.open().execute_batch("CREATE TABLE brimful_meta (format); INSERT INTO brimful_meta VALUES (99)").unwrap();
    file.assert_refused_untouched("upgrade").await;
}

#[tokio::test]
async fn a_file_that_is_no_database_is_refused_and_left_untouched() {
    let file = File::new();
    fs::write(&file.path, "a letter home\n".repeat(100)).unwrap();
    file.assert_refused_untouched("not a SQLite database").await;
}

#[tokio::test]
async fn a_bad_path_names_its_fault() {
    let file = File::new();
    for (url, named) in [
        (format!("{}/missing/queue.db", file.url()), "folder exists"),
        (format!("{}?mode=ro", file.url()), "`mode`"),
        ("sqlite://:memory:".to_owned(), "memory://"),
    ] {
        let error = brimful::connect(&url).await.unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
    brimful::connect(&format!("{}%3F%20주문", file.url())).await.unwrap();
    assert!(file.path.with_extension("db? 주문").exists());
}

#[tokio::test]
async fn an_application_s_own_tables_and_version_are_left_alone() {
    let file = File::new();
    file.open()
        .execute_batch("CREATE TABLE messages (a); INSERT INTO messages VALUES (1); PRAGMA user_version = 9")
        .unwrap();
    let queue = file.queue().await;
    send(&queue, [1]).await;
    idle(&start(queue.consumer().fallback(succeed)).await).await;
    assert_eq!(file.open().pragma_query_value(None, "user_version", |row| row.get(0)), Ok(9));
    assert_eq!(file.rows("messages"), 1);
}

#[tokio::test]
async fn many_connections_can_create_one_file_at_once() {
    let file = File::new();
    let mut ids = join_all((0..12).map(async |n| send(&file.queue().await, [n]).await)).await.concat();
    ids.sort();
    ids.dedup();
    assert_eq!((ids.len(), file.rows("brimful_meta"), file.rows("brimful_waiting")), (12, 1, 12));
}

#[tokio::test]
async fn a_publish_wakes_a_consumer_on_another_connection() {
    let (file, log) = (File::new(), Log::new());
    let consumer = file.queue().await.consumer().receive_wait(secs(3600)).lease(secs(3600));
    let _subscription = start(consumer.fallback(log.handler())).await;
    let other = file.queue().await;
    for n in 1..=3 {
        send(&other, [n]).await;
        assert_eq!(log.wait_for(n as usize).await.last(), Some(&n));
        soon(other.wait_idle()).await.unwrap();
    }
}

#[tokio::test]
async fn another_connection_wakes_a_receive_for_every_kind_of_subqueue() {
    let mut window = KeyTurns::default();
    window.window = Some(1);
    let set_aside = Verdict::SetAside { label: "route".into(), by: HeldBy::Limit };
    for (key_turns, priority, count, verdict) in [
        (None, Priority::High, 1, Verdict::Release),
        (None, Priority::Low, 1, Verdict::retry(secs(1) / 10)),
        (None, Priority::Normal, 1, set_aside),
        (Some(window), Priority::Normal, 2, Verdict::Ack),
        (Some(window), Priority::Normal, 1, Verdict::HoldKey { after: secs(1) / 10, by: HeldBy::Limit }),
    ] {
        let (file, mut membership) = (File::new(), Membership::new("member", secs(3600)));
        membership.key_turns = key_turns;
        let subscribe = async || {
            let broker = brimful::connect(&file.url()).await.unwrap();
            let queue = broker.queue("queue");
            (broker.backend().subscribe(queue.address(), membership.clone()).await.unwrap(), queue)
        };
        let ((busy, queue), (idle, _)) = (subscribe().await, subscribe().await);
        publish(&queue, (0..count).map(|n| number(n).with_key("key").with_priority(priority))).await;
        let leased = busy.receive(ReceiveRequest::new(1, secs(3600))).await.unwrap().remove(0);
        let settle = async {
            // Until then, the other connection may still be waking up for earlier commits.
            tokio::time::sleep(secs(1) / 5).await;
            busy.settle(&[(&leased, &verdict)]).await
        };
        let (received, _) = tokio::join!(soon(idle.receive(ReceiveRequest::new(1, secs(3600)))), settle);
        assert_eq!(received.unwrap().len(), 1, "{verdict:?}");
    }
}

#[tokio::test]
async fn connections_share_the_work_and_keep_each_key_s_order() {
    let (file, log) = (File::new(), Log::new());
    let queues = join_all([(); 3].map(|()| file.queue())).await;
    let consumer =
        |queue: &Queue| queue.consumer().ordered(true).lease(secs(600)).concurrency(3).fallback(log.handler());
    let set = SubscriptionSet::start(queues.iter().map(consumer)).await.unwrap();
    publish(&queues[0], (0..200).map(|n| number(n).with_key((n % 10).to_string()))).await;
    soon(set.wait_idle()).await.unwrap();
    for key in 0..10 {
        assert!(log.all().into_iter().filter(|n| n % 10 == key).eq((key..200).step_by(10)));
    }
}

#[tokio::test]
async fn no_row_is_left_once_every_group_is_done() {
    let file = File::new();
    let queue = file.queue().await;
    let group = |name| queue.clone().with_group(name);
    publish(&queue, (0..30).map(|n| number(n).with_key(["", "a", "b"][n as usize % 3]))).await;
    let removed = start(group("removed").consumer().concurrency(2).fallback(hang)).await;
    let acking = start(group("acking").consumer().ordered(true).fallback(succeed)).await;
    let failing = start(group("failing").consumer().fallback(|_: u64| async { Err(Failure::permanent("no")) })).await;
    tokio::join!(idle(&acking), idle(&failing));
    assert_eq!(failing.queue().redrive(Selection::All).await, Ok(30));
    idle(&failing).await;
    removed.queue().remove_group().await.unwrap();
    assert_eq!(file.leftovers(), [30, 0, 0, 0, 30]);
    assert_eq!(failing.queue().delete_dead_letters(Selection::All).await, Ok(30));
    assert_eq!(file.leftovers(), [0; 5]);
}

#[tokio::test]
async fn concurrent_publishes_share_commits() {
    let file = File::new();
    let queue = file.queue().await;
    let (before, blocker) = (file.commits(), file.open());
    // With the lock taken, every publish is queued before the first can commit.
    blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut publishes: Vec<_> =
        (0..100).map(|n| Box::pin(tokio::task::coop::unconstrained(queue.publish(number(n))))).collect();
    assert!(publishes.iter_mut().all(|publish| futures_util::FutureExt::now_or_never(publish).is_none()));
    blocker.execute_batch("ROLLBACK").unwrap();
    assert!(soon(join_all(publishes)).await.iter().all(Result::is_ok));
    assert_eq!((file.commits() - before, file.rows("brimful_waiting")), (1, 100));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_thread_count_does_not_grow_with_subscriptions() {
    let threads = || fs::read_dir("/proc/self/task").unwrap().count();
    let file = File::new();
    let (broker, before) = (brimful::connect(&file.url()).await.unwrap(), threads());
    let all = join_all((0..400).map(|n| start(broker.queue(n.to_string()).consumer().fallback(succeed)))).await;
    let set: SubscriptionSet = all.into_iter().collect();
    soon(set.wait_active()).await.unwrap();
    // Other tests in this process start threads too, but far fewer.
    assert!(threads() < before + 200);
}
