//! Tracking on a PostgreSQL schema that the release made, beside a server of the release.

use std::time::Duration;

use brimful::MessageState::{Cancelled, Dead, Ready, Running};
use brimful::{Message, MessageFilter};

use crate::fixture::{CONCURRENCY, Fixture, Storage, Version, number, set_paused, wait_until_empty};
use crate::support::{Reply, eventually};

#[tokio::test(flavor = "multi_thread")]
async fn the_release_s_messages_are_found_and_it_keeps_to_cancellations_and_unique_keys() {
    let mut fixture = Fixture::new(Storage::postgres(), "").await;
    let released = fixture.serve(Version::Released).await;
    set_paused(&released, &released, true).await;
    fixture.publish(&released, 5).await;
    let broker = brimful::connect(&fixture.storage.url()).await.unwrap();
    let queue = broker.queue("q").with_keep_finished(Duration::from_secs(600));
    fixture.publish(&released, 5).await;
    let list = async |filter: MessageFilter| queue.messages(&filter, 100, None).await.unwrap().messages;
    let state = async |id: &str| queue.message(id).await.unwrap().unwrap().state;
    let ids: Vec<_> = list(MessageFilter::default()).await.into_iter().map(|message| message.id).collect();
    assert_eq!(ids.len(), 10);

    // The handler asks for a retry of the first and the last of these, and refuses the other.
    let failing = [3, 4, 9];
    for number in (0..10).filter(|number| !failing.contains(number)) {
        queue.cancel(&ids[number]).await.unwrap();
    }
    let unique =
        async || queue.publish_detailed(Message::new("100").with_type("Numbered").with_unique_key("u")).await.unwrap();
    assert_eq!([unique().await.is_duplicate, unique().await.is_duplicate], [false, true]);
    set_paused(&released, &released, false).await;
    eventually("the runs", async || fixture.handled_by(Version::Released) == CONCURRENCY).await;
    assert!(!unique().await.is_duplicate);
    let tracker = broker.backend().clone().tracker().unwrap();
    for number in failing {
        assert_eq!(state(&ids[number]).await, Running);
        tracker.cancel(queue.address(), &ids[number]).await.unwrap();
    }
    fixture.answer_all();
    wait_until_empty(&released).await;
    let mut ran: Vec<_> = fixture.handler.seen().iter().map(number).collect();
    ran.sort_unstable();
    assert_eq!(ran, [3, 4, 9, 100, 100]);
    for id in &ids {
        assert_eq!(state(id).await, Cancelled);
    }

    fixture.publish(&released, 5).await;
    wait_until_empty(&released).await;
    let refused = list(MessageFilter::default().key("key-14")).await.remove(0);
    assert_eq!(refused.state, Dead);
    set_paused(&released, &released, true).await;
    Reply::to(released.post("/v1/queues/q/dead/redrive", r#"{"all": true}"#)).await.json(200);
    assert_eq!(state(&refused.id).await, Ready);
}
