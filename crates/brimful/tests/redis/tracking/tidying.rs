//! Nothing is left behind.

use brimful::broker::tracking::Mark;
use brimful::{HeldBy, Priority};
use brimful_testbed::Redis;

use super::*;
use crate::support::{SHORT, eventually, stream};

/// The side keys, but for those that an empty queue has.
fn side_keys(server: &Redis) -> Vec<String> {
    let mut keys = server.run("KEYS {q}:*").texts();
    keys.retain(|key| !["meta", "high", "settings", "consumers"].contains(&key.split(':').nth(2).unwrap()));
    keys
}

/// Takes messages of every sort through verdicts, marks and cancellations, chosen by their numbers.
async fn churn(queue: &Queue, source: &Driven) -> Vec<String> {
    let message = |number: usize| {
        let message = keyed(number % 7).with_priority(Priority::ALL[number % 3]).with_unique_key(number.to_string());
        message.with_delay(Duration::from_millis(if number.is_multiple_of(5) { 1 } else { 0 }))
    };
    let ids = publish(queue, (0..120).map(message)).await;
    let (mut removed, mut step) = (Vec::new(), 0);
    while step < 100 {
        let received = source.poll(5).await;
        assert!(received.iter().all(|delivery| !removed.contains(&delivery.id.to_string())), "{received:?}");
        for delivery in received {
            step += 1;
            source.0.mark(&[(&delivery, &Mark::Prefetched), (&delivery, &Mark::Progress("1".into()))]).await;
            let victim = &ids[step * 37 % ids.len()];
            if step % 4 == 0 && matches!(tracker(queue).cancel(queue.address(), victim).await, Ok(Acted::Applied(_))) {
                removed.push(victim.clone());
            }
            let set_aside = Verdict::SetAside { label: "Export".into(), by: HeldBy::Breaker };
            let verdicts = [failed(Duration::from_millis(1)), set_aside, Verdict::Release, done(""), Verdict::Ack];
            source.settle(&[delivery], verdicts[step % verdicts.len()].clone()).await;
        }
    }
    ids
}

#[tokio::test]
async fn what_is_kept_about_messages_goes_once_they_have_expired() {
    for mode in MODES {
        let server = Redis::start();
        let queue = stream(&server).await.with_keep_finished(SHORT);
        let source = Driven::trimming(&queue, mode).await;
        let ids = churn(&queue, &source).await;
        let mut waiting = 0;
        for id in &ids {
            waiting += u64::from(queue.message(id).await.unwrap().is_some_and(|it| it.state.is_waiting()));
        }
        let stats = queue.stats().await.unwrap();
        assert_eq!(stats.ready.unwrap() + stats.delayed.unwrap(), waiting, "{mode:?}");
        assert_eq!(queue.purge(&MessageFilter::default()).await, Ok(waiting), "{mode:?}");
        eventually("no side keys", async || {
            assert!(source.poll(1).await.is_empty());
            remove_expired(&queue).await;
            side_keys(&server).is_empty()
        })
        .await;
    }
}

#[tokio::test]
async fn a_group_takes_what_it_keeps_with_it() {
    let server = Redis::start();
    let queue = stream(&server).await.with_keep_finished(LONG);
    churn(&queue, &Driven::join(&queue, Mode::Ordered).await).await;
    queue.remove_group().await.unwrap();
    assert_eq!(server.run("KEYS *:g").texts(), [""; 0]);
    assert!(!server.run("HKEYS {q}:brimful:meta").texts().iter().any(|field| field.ends_with(":g")));
}

#[tokio::test]
async fn one_group_s_tidying_leaves_the_index_to_another_that_keeps_longer() {
    let server = Redis::start();
    let queue = stream(&server).await;
    let (brief, long) = (queue.clone().with_keep_finished(SHORT), queue.with_group("long").with_keep_finished(LONG));
    let sources = [Driven::trimming(&brief, Mode::Plain).await, Driven::trimming(&long, Mode::Plain).await];
    let id = brief.publish(keyed("a")).await.unwrap();
    for source in &sources {
        source.settle(&source.receive(1).await, done("")).await;
    }
    eventually("the expiry and the trim", async || {
        sources[0].poll(1).await;
        brief.message(&id).await == Ok(None) && server.run("XLEN q").integer() == 0
    })
    .await;
    remove_expired(&brief).await;
    assert_eq!(states_of_key(&long, "a").await, [MessageState::Done]);
}
