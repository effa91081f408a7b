//! What the saved storage has besides, since format 2 added scheduling and format 3 tracking.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use brimful::{Broker, Context, Failure, Message, MessageFilter, MessageState, Priority, Queue, Raw, Schedule};

use crate::contents::{SECOND, TEN_YEARS};
use crate::support::eventually;

const SORTED: [(&str, Priority); 4] =
    [("a", Priority::High), ("a", Priority::Normal), ("b", Priority::Normal), ("c", Priority::Low)];

/// Leaves messages of each priority set aside for a route that is down, in a group whose keys take turns.
pub async fn write_sorted(broker: &Broker) {
    let queue = broker.queue("sorted");
    for (key, priority) in SORTED {
        queue.publish(Message::new("").with_type("Down").with_key(key).with_priority(priority)).await.unwrap();
    }
    let down = |_: Raw| async { Err(Failure::unavailable_for(SECOND * 20, "down")) };
    let consumer = queue.consumer().fair(true).concurrency(1).lease(SECOND * 2);
    let subscription = consumer.on("Down", down).on("Up", |_: Raw| async { Ok(()) }).start().await.unwrap();
    eventually("held messages", async || queue.stats().await.unwrap().held.iter().any(|held| held.count >= 3)).await;
    subscription.drain(SECOND * 10).await;
}

pub async fn check_sorted(broker: &Broker) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = {
        let seen = seen.clone();
        move |_: Raw, cx: Context| {
            seen.lock().unwrap().push((cx.key().unwrap().to_owned(), cx.priority(), cx.attempt()));
            async { Ok(()) }
        }
    };
    let subscription = broker.queue("sorted").consumer().fair(true).on("Down", record).start().await.unwrap();
    tokio::time::timeout(SECOND * 60, subscription.wait_idle()).await.unwrap().unwrap();
    let mut seen = seen.lock().unwrap();
    seen.sort();
    assert_eq!(*seen, SORTED.map(|(key, priority)| (key.to_owned(), priority, 1)));
}

fn tracked(broker: &Broker) -> Queue {
    broker.queue("tracked").with_keep_finished(TEN_YEARS)
}

fn unique() -> Message {
    Message::new("").with_key("unique").with_unique_key("고유").with_delay(TEN_YEARS)
}

fn schedule() -> Schedule {
    Schedule::every("often", Duration::from_millis(100), Message::new("")).unwrap()
}

/// Leaves a result, a retry's notes, a cancelled message, a unique key and a schedule's record.
pub async fn write_tracked(broker: &Broker) {
    let queue = tracked(broker);
    let handle = |_: Raw, cx: Context| async move {
        cx.set_progress(&7)?;
        cx.set_result("결과");
        if cx.key() == Some("done") { Ok(()) } else { Err(Failure::retry_after(TEN_YEARS, "만료")) }
    };
    let subscription = queue.consumer().fallback(handle).start().await.unwrap();
    for key in ["done", "retried"] {
        queue.publish(Message::new(key).with_key(key)).await.unwrap();
    }
    let has_settled = || (subscription.counts().acknowledged, subscription.counts().retried) == (1, 1);
    eventually("both verdicts", async || has_settled()).await;
    subscription.drain(SECOND * 10).await;
    let id = queue.publish(Message::new("cancelled").with_key("cancelled")).await.unwrap();
    queue.cancel(id).await.unwrap();
    queue.publish(unique()).await.unwrap();

    let ticks = broker.queue("ticks");
    let _scheduler = ticks.start_schedule(schedule()).unwrap();
    eventually("a tick", async || ticks.last_tick(&schedule()).await.unwrap().is_some()).await;
}

pub async fn check_tracked(broker: &Broker) {
    let queue = tracked(broker);
    let find = async |key: &str| {
        let (filter, mut found, mut after) = (MessageFilter::default().key(key), Vec::new(), None);
        loop {
            let page = queue.messages(&filter, 10, after.as_deref()).await.unwrap();
            found.extend(page.messages);
            after = page.next;
            if after.is_none() {
                assert_eq!(found.len(), 1, "{found:?}");
                return queue.message(&found[0].id).await.unwrap().unwrap();
            }
        }
    };
    let (done, retried) = (find("done").await, find("retried").await);
    assert_eq!((done.state, done.result, done.progress), (MessageState::Done, Some("결과".into()), Some("7".into())));
    assert_eq!((retried.state, retried.last_error.as_deref()), (MessageState::Delayed, Some("만료")));
    assert_eq!(find("cancelled").await.state, MessageState::Cancelled);
    assert_eq!(queue.publish(unique()).await.unwrap(), find("unique").await.id);
    assert!(broker.queue("ticks").last_tick(&schedule()).await.unwrap().is_some());
}
