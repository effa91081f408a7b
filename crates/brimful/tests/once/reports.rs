//! The reports that servers leave for each other.

use std::time::Duration;

use brimful::broker::store::{Key, Store};
use bytes::Bytes;

use crate::fixture::{Fixture, LONG, SHORT, eventually};

fn key(fixture: &Fixture, key: &str) -> Key {
    Key { kind: "report", key: key.into(), ..fixture.key() }
}

async fn write(store: &dyn Store, key: &Key, server: u64, report: &'static [u8], keep: Duration) {
    store.write_report(key, server, &Bytes::from_static(report), keep).await.unwrap();
}

async fn read(store: &dyn Store, key: &Key) -> Vec<Bytes> {
    let mut reports = store.reports(key).await.unwrap();
    reports.sort();
    reports
}

pub async fn each_server_has_one_report_under_each_key(fixture: Fixture) {
    let (one, other) = (fixture.store().await, fixture.store().await);
    let [short, longer, unused] = ["1", "12", "2"].map(|name| key(&fixture, name));
    write(&*one, &short, u64::MAX, b"old", LONG).await;
    write(&*one, &short, u64::MAX, b"new\0\xff", LONG).await;
    write(&*other, &short, 0, b"other", LONG).await;
    write(&*other, &longer, 0, b"elsewhere", LONG).await;
    assert_eq!(read(&*other, &short).await, [&b"new\0\xff"[..], b"other"]);
    assert_eq!(read(&*one, &longer).await, ["elsewhere"]);
    assert_eq!(read(&*one, &unused).await, [""; 0]);
}

pub async fn a_report_expires_or_is_removed_and_the_others_stay(fixture: Fixture) {
    let (store, key) = (fixture.store().await, key(&fixture, "heartbeat"));
    write(&*store, &key, 1, b"stays", LONG).await;
    write(&*store, &key, 2, b"leaves", LONG).await;
    write(&*store, &key, 2, b"leaves", Duration::ZERO).await;
    assert_eq!(read(&*store, &key).await, ["stays"]);

    write(&*store, &key, 3, b"crashes", SHORT).await;
    eventually("the expiry", async || read(&*store, &key).await == ["stays"]).await;
    write(&*store, &key, 3, b"is back", LONG).await;
    assert_eq!(read(&*store, &key).await, ["is back", "stays"]);
}
