//! A server or a network that fails, and comes back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use brimful::{Ack, Context, ErrorKind, Message, Raw};
use brimful_testbed::{Proxy, Redis};

use crate::support::{
    Kind, LONG, Recorder, SHORT, abandon, eventually, idle, publish, publish_with_retries, quick_consumer,
};

on_both_kinds!(
    a_restart_with_persistence_loses_nothing,
    a_restart_with_nothing_kept_is_survived,
    a_flushed_script_cache_goes_unnoticed,
    a_failover_s_errors_lead_to_new_connections,
    an_outage_is_reported_and_survived,
    a_silent_reading_connection_is_not_active,
    a_silent_server_fails_a_publish_and_is_survived,
    a_long_wait_holds_up_no_acknowledgement,
    messages_whose_reply_was_lost_come_again,
    a_publish_whose_reply_was_lost_is_sent_once_more,
);

const WRITES: [&str; 6] = ["XADD", "LPUSH", "XACK", "XREADGROUP", "BLMOVE", "EVALSHA"];

async fn proxied(kind: Kind) -> (Redis, Proxy, brimful::Queue) {
    let server = Redis::start();
    let proxy = Proxy::start(&server);
    let queue = kind.queue(&proxy.url()).await;
    (server, proxy, queue)
}

async fn a_restart_with_persistence_loses_nothing(kind: Kind) {
    let mut server = Redis::start_with(&["--appendonly", "yes", "--appendfsync", "always"]);
    let queue = kind.queue(&server.url()).await;
    publish(&queue, 0..3).await;
    abandon(&queue, 3).await;
    let recorder = Recorder::start(quick_consumer(&queue).lease(SHORT * 4)).await;
    server.restart();
    kind.add(&server, "after");
    assert_eq!(recorder.all().await, ["0", "1", "2", "after"]);
}

async fn a_restart_with_nothing_kept_is_survived(kind: Kind) {
    let mut server = Redis::start();
    let queue = kind.queue(&server.url()).await;
    let recorder = Recorder::on(&queue).await;
    kind.add(&server, "before");
    idle(&recorder.subscription).await;
    server.restart();
    publish_with_retries(&queue, "bad").await;
    assert_eq!(recorder.all().await, ["bad", "bad", "before"]);
    let runs = recorder.runs(3).await;
    assert_ne!(runs[0].id(), runs[1].id(), "a handler would take the new message for a duplicate");
}

async fn a_flushed_script_cache_goes_unnoticed(kind: Kind) {
    let server = Redis::start();
    let queue = kind.queue(&server.url()).await;
    let failures = Arc::new(AtomicUsize::new(0));
    let counter = failures.clone();
    let hook = move |incident: &brimful::Incident| {
        counter.fetch_add(usize::from(incident.message().is_none()), Ordering::SeqCst);
    };
    let recorder = Recorder::start(quick_consumer(&queue).on_error(hook)).await;
    for round in 1..=3 {
        server.run("SCRIPT FLUSH");
        queue.publish(Message::new("bad").with_delay(SHORT / 50)).await.unwrap();
        assert_eq!(recorder.all().await.len(), round * 2);
    }
    assert_eq!((queue.stats().await.unwrap().dead, failures.load(Ordering::SeqCst)), (Some(3), 0));
}

async fn a_failover_s_errors_lead_to_new_connections(kind: Kind) {
    let (_server, proxy, queue) = proxied(kind).await;
    let recorder = Recorder::on(&queue).await;
    let unblocked = "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)";
    proxy.refuse(&[kind.blocking_read()], unblocked);
    eventually("the blocked read's end", async || proxy.hits() > 0).await;
    proxy.refuse(&WRITES, "READONLY You can't write against a read only replica.");
    let before = proxy.accepted();
    assert!(queue.publish(Message::new("refused")).await.unwrap_err().is_temporary());
    eventually("a new connection", async || proxy.accepted() > before && !recorder.subscription.is_active()).await;
    proxy.heal();
    publish_with_retries(&queue, "after").await;
    assert_eq!(recorder.all().await, ["after"]);
}

async fn an_outage_is_reported_and_survived(kind: Kind) {
    let (server, proxy, queue) = proxied(kind).await;
    let recorder = Recorder::on(&queue).await;
    // Before its first answer it is inactive too, with no error.
    recorder.subscription.wait_active().await.unwrap();
    proxy.go_down();
    eventually("several tries", async || proxy.hits() > 3 && !recorder.subscription.is_active()).await;
    assert_eq!(recorder.subscription.health().error.unwrap().kind(), ErrorKind::Unavailable);
    assert_eq!(queue.publish(Message::new("refused")).await.unwrap_err().kind(), ErrorKind::Unavailable);
    kind.add(&server, "meanwhile");
    proxy.heal();
    assert_eq!(recorder.all().await, ["meanwhile"]);
    eventually("activity", async || recorder.subscription.is_active()).await;
}

async fn a_silent_reading_connection_is_not_active(kind: Kind) {
    let (server, proxy, queue) = proxied(kind).await;
    let recorder = Recorder::on(&queue).await;
    proxy.silence(kind.blocking_read());
    eventually("inactivity", async || !recorder.subscription.is_active()).await;
    // The other connection answers, and the next reading connection is silent as well.
    queue.stats().await.unwrap();
    eventually("another try", async || proxy.hits() > 1).await;
    // A list's values are taken by a script, which each new connection answers.
    assert!(kind == Kind::List || !recorder.subscription.is_active());
    proxy.heal();
    kind.add(&server, "after");
    assert_eq!(recorder.all().await, ["after"]);
    eventually("activity", async || recorder.subscription.is_active()).await;
}

async fn a_silent_server_fails_a_publish_and_is_survived(kind: Kind) {
    let (_server, proxy, queue) = proxied(kind).await;
    let recorder = Recorder::on(&queue).await;
    proxy.silence_all();
    assert_eq!(queue.publish(Message::new("unanswered")).await.unwrap_err().kind(), ErrorKind::Unavailable);
    proxy.heal();
    publish_with_retries(&queue, "after").await;
    assert_eq!(recorder.all().await, ["after"]);
}

async fn a_long_wait_holds_up_no_acknowledgement(kind: Kind) {
    let server = Redis::start();
    let queue = kind.queue(&server.url()).await;
    let (runs, mut acks) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |_: Raw, _: Context, ack: Ack| std::future::ready(runs.send(ack).map_err(Into::into));
    let (failed, mut failures) = tokio::sync::mpsc::unbounded_channel();
    let consumer =
        queue.consumer().receive_wait(LONG).on_error(move |incident| drop(failed.send(incident.to_string())));
    let subscription = consumer.fallback(handler).start().await.unwrap();
    kind.add(&server, "first");
    let first = acks.recv().await.unwrap();
    // One wait outlasts the time allowed for a call.
    let waited = async || subscription.health().since_last_answer.is_some_and(|age| age.as_secs() >= 6);
    eventually("a long wait", waited).await;
    first.ack();
    eventually("the acknowledgement", async || subscription.counts().acknowledged == 1).await;
    kind.add(&server, "second");
    acks.recv().await.unwrap().ack();
    assert_eq!(failures.try_recv().ok(), None);
}

async fn messages_whose_reply_was_lost_come_again(kind: Kind) {
    let (server, proxy, queue) = proxied(kind).await;
    let recorder = Recorder::start(quick_consumer(&queue).lease(SHORT * 2)).await;
    kind.add(&server, "first");
    idle(&recorder.subscription).await;
    for command in [kind.blocking_read(), "EVALSHA"] {
        proxy.lose_next_reply(command);
        kind.add(&server, command);
        eventually("the lost reply", async || proxy.hits() == 1).await;
        recorder.sees(command).await;
    }
    idle(&recorder.subscription).await;
    assert_eq!(queue.stats().await.unwrap().dead, Some(0));
}

async fn a_publish_whose_reply_was_lost_is_sent_once_more(kind: Kind) {
    let (_server, proxy, queue) = proxied(kind).await;
    proxy.lose_next_reply(if kind == Kind::Stream { "XADD" } else { "LPUSH" });
    queue.publish(Message::new("a")).await.unwrap();
    let recorder = Recorder::on(&queue).await;
    recorder.runs(2).await;
    assert_eq!(recorder.all().await, ["a", "a"]);
}
