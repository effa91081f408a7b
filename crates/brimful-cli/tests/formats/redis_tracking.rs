//! Version 3 of a stream's side keys, whose tracking the release knows nothing of.

use std::time::Duration;

use brimful::{Message, MessageFilter, MessageState};

use crate::fixture::{Fate, number, set_paused, wait_until_empty};
use crate::redis_scheduling::{BACKLOG, redis, released_backlog};

#[tokio::test(flavor = "multi_thread")]
async fn a_released_server_obeys_a_purge_and_finishes_unique_messages() {
    let (fixture, released) = released_backlog().await;
    let queue = brimful::connect(&fixture.storage.url()).await.unwrap().queue("q");
    let queue = queue.with_keep_finished(Duration::from_secs(600));
    assert_eq!(queue.purge(&MessageFilter::default()).await, Ok(BACKLOG as u64));
    assert_eq!(redis(&fixture).run("HGET {q}:brimful:meta version").text(), "3");

    let first_that = |dies| (BACKLOG..).find(|number| Fate::of(*number).is_dead_letter() == dies).unwrap();
    let numbers = [first_that(false), first_that(true)];
    let publish = async |number: usize| {
        let message = Message::new(number.to_string()).with_type("Numbered").with_key("k");
        queue.publish_detailed(message.with_unique_key(number.to_string())).await.unwrap()
    };
    for number in numbers {
        assert_eq!([publish(number).await.is_duplicate, publish(number).await.is_duplicate], [false, true]);
    }
    set_paused(&released, &released, false).await;
    wait_until_empty(&released).await;
    assert!(fixture.handler.seen().iter().all(|request| numbers.contains(&number(request))));

    // The release keeps nothing that is done.
    let left = queue.messages(&MessageFilter::default().key("k"), 10, None).await.unwrap().messages;
    assert_eq!(left.iter().map(|message| message.state).collect::<Vec<_>>(), [MessageState::Dead]);
    for number in numbers {
        assert!(!publish(number).await.is_duplicate);
    }
}
