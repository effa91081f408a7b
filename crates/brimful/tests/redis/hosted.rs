//! What hosted services differ in, imitated on local servers.

use std::time::{Duration, Instant, SystemTime};

use brimful::broker::{Address, Backend, Membership, Outcome, ReceiveRequest, Verdict};
use brimful::{ErrorKind, Message};
use brimful_testbed::{Proxy, Redis, TlsCluster, TlsRedis};

use crate::support::{Kind, LONG, Recorder, SHORT, assert_says, exercise, publish};

on_both_kinds!(
    a_server_without_time_works_on_its_own_clock,
    a_full_server_without_time_refuses_publishers_and_is_drained,
    no_command_has_more_than_3999_arguments,
);

fn without_time() -> Redis {
    Redis::start_with(&["--rename-command", "TIME", ""])
}

async fn a_server_without_time_works_on_its_own_clock(kind: Kind) {
    let (server, began) = (without_time(), SystemTime::now());
    let queue = kind.queue(&server.url()).await;
    exercise(&queue).await;

    let (recorder, published_at) = (Recorder::on(&queue).await, Instant::now());
    queue.publish(Message::new("bad").with_delay(SHORT)).await.unwrap();
    recorder.sees("bad").await;
    assert!(published_at.elapsed() >= SHORT);
    recorder.all().await;
    let died_at = queue.dead_letters(1, None).await.unwrap().messages[0].died_at.unwrap();
    assert!((began..=SystemTime::now()).contains(&died_at), "{died_at:?}");

    let once = brimful::connect(&server.url()).await.unwrap().once("rooms");
    assert_eq!(once.run("a", |_| async { Ok(7_u32) }).await, Ok(7));
    assert_eq!(server.run("KEYS *clock").texts(), [""; 0]);
}

async fn a_full_server_without_time_refuses_publishers_and_is_drained(kind: Kind) {
    let server = without_time();
    let queue = kind.queue(&server.url()).await;
    kind.add(&server, "bad");
    server.run("CONFIG SET maxmemory 1");
    assert_eq!(queue.publish(Message::new("later").with_delay(LONG)).await.unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(Recorder::on(&queue).await.all().await, ["bad", "bad"]);
}

/// This calls the source itself, since the engine's calls are this large only under load.
async fn no_command_has_more_than_3999_arguments(kind: Kind) {
    let server = Redis::start();
    let proxy = Proxy::start(&server);
    proxy.limit_arguments(3999);
    publish(&kind.queue(&proxy.url()).await, 0..4000).await;
    let backend = brimful_redis::Redis::open(false, &kind.url(&proxy.url())["redis://".len()..]).await.unwrap();
    let source = backend.subscribe(&Address::new("q"), Membership::new("me", LONG)).await.unwrap();
    let receive = async |count| {
        let mut held = Vec::new();
        while held.len() < count {
            held.extend(source.receive(ReceiveRequest::new(1000, LONG)).await.unwrap());
        }
        held
    };
    let all_applied = vec![Outcome::Applied; source.capabilities().per_write];
    let retry = Verdict::retry(Duration::ZERO);

    // Every other one, so that a list's acknowledgements form no ranges.
    let held = receive(4000).await;
    let (even, odd) = (held.iter().step_by(2), held.iter().skip(1).step_by(2));
    assert!(source.settle(&even.map(|it| (it, &Verdict::Ack)).collect::<Vec<_>>()).await == all_applied);
    assert!(source.extend(&odd.clone().collect::<Vec<_>>()).await == all_applied);
    assert!(source.settle(&odd.map(|it| (it, &retry)).collect::<Vec<_>>()).await == all_applied);
    let retried = receive(2000).await;
    assert!(source.settle(&retried.iter().map(|it| (it, &Verdict::Ack)).collect::<Vec<_>>()).await == all_applied);
    assert_eq!(proxy.hits(), 0);
}

#[tokio::test]
async fn a_cluster_s_node_is_verified_by_its_hostname_or_else_the_url_s() {
    for (name, hostname) in [("localhost", None), ("owner.test", Some("owner.test"))] {
        let cluster = TlsCluster::start(name, hostname);
        exercise(&Kind::Stream.queue(&cluster.url()).await).await;
    }
    let cluster = TlsCluster::start("other.test", Some("owner.test"));
    assert_says(&brimful::connect(&cluster.url()).await.unwrap_err(), &["certificate", "other.test"]);
}

#[tokio::test]
async fn a_self_signed_certificate_works_as_its_own_ca_file() {
    let (server, other) = (TlsRedis::self_signed(), TlsRedis::self_signed());
    let trusting = |trusted: &TlsRedis| format!("{}?ca_file={}", server.url(), trusted.ca_file().display());
    exercise(&Kind::Stream.queue(&trusting(&server)).await).await;
    for url in [server.url(), trusting(&other)] {
        assert_says(&brimful::connect(&url).await.unwrap_err(), &["certificate", "ca_file", "tls_verify=false"]);
    }
}

#[tokio::test]
async fn a_certificate_from_a_trusted_authority_must_still_name_the_host() {
    let server = TlsRedis::start();
    let url = format!("{}?ca_file={}", server.url().replace("127.0.0.1", "localhost"), server.ca_file().display());
    assert_says(&brimful::connect(&url).await.unwrap_err(), &["certificate", "localhost"]);
}

#[tokio::test]
async fn verification_is_skipped_when_the_url_says_so() {
    let server = TlsRedis::self_signed();
    exercise(&Kind::Stream.queue(&format!("{}?tls_verify=false", server.url())).await).await;
    brimful::connect(&format!("{}?ssl_cert_reqs=CERT_NONE", server.url())).await.unwrap();
    for option in ["tls_verify=true", "ssl_cert_reqs=required", "ssl=true"] {
        assert_says(&brimful::connect(&format!("{}?{option}", server.url())).await.unwrap_err(), &["certificate"]);
    }
}

#[tokio::test]
async fn other_clients_options_are_ignored_if_harmless_and_else_named() {
    let server = Redis::start();
    let connect = async |options: &str| brimful::connect(&format!("{}?{options}", server.url())).await;
    connect("family=0&protocol=3&socket_timeout=5&maxRetriesPerRequest=null&ssl=false").await.unwrap();
    for (options, words) in [
        ("ssl=true", &["`ssl`", "rediss://"][..]),
        ("db=2", &["`db`", "host/2"]),
        ("keyPrefix=hunter2", &["`keyPrefix`", "idle_poll"]),
        ("password=hunter2", &["`password`", "user:password@"]),
        ("sentinel=a&sentinel_password=x&hunter2=y", &["unknown option"]),
        ("hunter2=x@host", &["unknown option"]),
        ("idle_poll=30", &["idle_poll=30s"]),
    ] {
        let error = connect(options).await.unwrap_err();
        assert_says(&error, words);
        assert!(error.kind() == ErrorKind::Settings && !error.to_string().contains("hunter2"), "{error}");
    }
}
