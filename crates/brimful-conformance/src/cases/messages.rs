//! Publishing, receiving and counting.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Instant;

use brimful::broker::limits::MAX_BODY_BYTES;
use brimful::broker::{Content, Verdict};
use brimful::{ErrorKind, Message};
use futures_util::future::join_all;

use crate::case::{Case, LONG, SHORT, assert_waits, lacks};
use crate::source::bodies;

pub async fn every_part_survives_the_round_trip(case: Case) {
    let source = case.subscribe(LONG).await;
    let binary: Vec<u8> = (0..=255).collect();
    for (body, text) in [(&binary[..], "plain"), (b"", "주문 접수"), ("본문".as_bytes(), "a\0b"), (b"\0", "\"'\\\n")]
    {
        let headers = vec![(format!("name {text}"), text.to_owned()), ("Empty".to_owned(), String::new())];
        let message = Message::new(body.to_vec()).with_type(text).with_key(text);
        let mut message = headers.iter().fold(message, |m, (name, value)| m.with_header(name, value));
        let mut sent =
            Content { message_type: Some(text.into()), key: Some(text.into()), headers, body: body.to_vec().into() };
        if !case.capabilities().metadata {
            // A broker must refuse a message whose metadata it would drop.
            assert_eq!(case.queue.publish(message).await.unwrap_err().kind(), ErrorKind::InvalidMessage);
            (message, sent) = (Message::new(body.to_vec()), Content { body: sent.body, ..Content::default() });
        }
        let ids = case.publish([message]).await;
        let delivery = source.receive_one().await;
        case.ids_of([&delivery], &ids);
        assert_eq!((delivery.attempt, &delivery.content), (1, &sent));
        source.settle(&delivery, Verdict::Ack).await;
    }
    case.publish_bodies(&[""]).await;
    assert_eq!(source.receive_one().await.content, Content::default());
}

pub async fn the_largest_body_survives(case: Case) {
    // The period is prime, so that a misplaced block of bytes shows.
    let mut body: Vec<u8> = (0..MAX_BODY_BYTES).map(|n| (n % 251) as u8).collect();
    if !case.expects().full_size_binary_bodies {
        assert_eq!(case.queue.publish(Message::new(body.clone())).await.unwrap_err().kind(), ErrorKind::TooLarge);
        body.iter_mut().for_each(|byte| *byte = b'a' + *byte % 26);
    }
    case.publish([Message::new(body.clone())]).await;
    assert!(case.subscribe(LONG).await.receive_one().await.content.body == body);
}

pub async fn messages_come_in_publish_order(case: Case) {
    if lacks("delivery in publish order", case.expects().delivers_in_publish_order) {
        return;
    }
    let mut ids = case.publish((0..40).map(|n| case.keyed(n.to_string(), &format!("k{}", n % 7)))).await;
    ids.extend(case.publish_bodies(&["40", "41", "42"]).await);
    let source = case.subscribe(LONG).await;
    let received = [source.receive(5).await, source.receive(38).await].concat();
    case.ids_of(&received, &ids);
    assert_eq!(bodies(&received), (0..43).map(|n| n.to_string()).collect::<Vec<_>>());
}

pub async fn ids_are_unique_across_queues(case: Case) {
    let other = case.with_another_queue();
    let mut ids: HashSet<_> = case.publish_bodies(&["same", "same"]).await.into_iter().collect();
    ids.insert(other.queue.publish(Message::new("elsewhere")).await.unwrap());
    let source = case.subscribe(LONG).await;
    let mut received = source.receive(2).await;
    source.settle_all(&received, Verdict::Ack).await;
    source.assert_empty().await;
    // An emptied queue must not reuse its ids.
    ids.extend(case.publish_bodies(&["same"]).await);
    assert_eq!(ids.len(), 4);
    if !case.expects().publish_gives_delivery_id {
        // This broker makes ids as it delivers, and they must also differ between its connections.
        let reader = if case.capabilities().durable { other.clone().reconnect().await } else { other.clone() };
        let elsewhere = reader.subscribe(LONG).await.receive_one().await;
        received.extend([source.receive_one().await, elsewhere]);
        assert_eq!(received.iter().map(|delivery| &delivery.id).collect::<HashSet<_>>().len(), 4);
    }
    if lacks("a list of queues", case.capabilities().lists_queues) {
        return;
    }
    let names = case.broker.queues().await.unwrap();
    assert!(
        names.is_sorted() && [&case.queue, &other.queue].iter().all(|queue| names.contains(&queue.name().to_owned()))
    );
}

pub async fn a_receive_honours_max_and_max_bytes(case: Case) {
    case.publish((0..10).map(|_| Message::new(vec![b'x'; 1000]))).await;
    let source = case.subscribe(LONG).await;
    for (max, max_bytes, expected) in [(3, usize::MAX, 3), (10, 1500, 2), (10, 1, 1), (10, usize::MAX, 4)] {
        let max = if max_bytes == usize::MAX || case.expects().honours_max_bytes { max } else { expected };
        let mut request = source.request(max, LONG);
        request.max_bytes = max_bytes;
        let count = source.inner.receive(request).await.unwrap().len();
        if !case.expects().receive_takes_all_ready {
            assert!((1..=expected).contains(&count), "{count}");
            // The next round expects this many to be gone.
            source.receive(expected - count).await;
            continue;
        }
        // A broker that does not keep publish order may give fewer messages than are waiting.
        assert!(
            count == expected || (!case.expects().delivers_in_publish_order && (1..=max).contains(&count)),
            "{count}"
        );
    }
}

pub async fn a_long_poll_waits_its_time(case: Case) {
    let (source, began) = (case.subscribe(LONG).await, Instant::now());
    assert!(source.inner.receive(source.request(1, SHORT)).await.unwrap().is_empty());
    assert!(began.elapsed() >= SHORT);
}

pub async fn a_long_poll_wakes_on_publish(case: Case) {
    let source = case.subscribe(LONG).await;
    let mut poll = source.inner.receive(source.request(5, LONG));
    assert_waits(&mut poll).await;
    case.publish_bodies(&["wake"]).await;
    assert_eq!(bodies(&poll.await.unwrap()), ["wake"]);
}

pub async fn a_long_poll_ends_on_the_stop_signal(case: Case) {
    if lacks("a way to stop a receive", case.expects().stop_ends_receive) {
        return;
    }
    let source = case.subscribe(LONG).await;
    let request = source.request(5, LONG);
    let mut poll = source.inner.receive(request.clone());
    assert_waits(&mut poll).await;
    request.stop.cancel();
    assert!(poll.await.unwrap().is_empty());
}

pub async fn a_delayed_message_does_not_hold_up_others(case: Case) {
    if !case.takes_delays() {
        let refusal = case.queue.publish(Message::new("a").with_delay(SHORT)).await.unwrap_err();
        return assert_eq!(refusal.kind(), ErrorKind::InvalidMessage);
    }
    let (source, began) = (case.subscribe(LONG).await, Instant::now());
    case.publish([Message::new("never").with_delay(LONG), Message::new("soon").with_delay(SHORT)]).await;
    assert_eq!(bodies(&source.receive(1).await), ["soon"]);
    assert!(began.elapsed() >= SHORT);
    case.publish_bodies(&["now"]).await;
    assert_eq!(bodies(&source.receive(1).await), ["now"]);
    source.assert_empty().await;
}

pub async fn stats_follow_each_state(case: Case) {
    let (group, began) = (case.queue.group(), Instant::now());
    case.assert_depths(group, [0; 4]).await;
    let delayed = u64::from(case.takes_delays());
    case.publish((0..delayed).map(|_| Message::new("").with_delay(LONG))).await;
    assert_eq!(case.queue.stats().await.unwrap().oldest_age, None);
    case.publish_bodies(&[""; 10]).await;
    case.assert_depths(group, [10, delayed, 0, 0]).await;
    let source = case.subscribe(LONG).await;
    let received = source.receive(6).await;
    case.assert_depths(group, [4, delayed, 6, 0]).await;
    for (delivery, verdict) in
        received.iter().zip([Verdict::Ack, Verdict::retry(LONG), Verdict::Release, source.dead_or(Verdict::Ack)])
    {
        source.settle(delivery, verdict).await;
    }
    case.assert_depths(group, [5, delayed + 1, 2, source.has_dead_letter_queue().into()]).await;
    tokio::time::sleep(SHORT).await;
    let age = case.queue.stats().await.unwrap().oldest_age;
    assert!(age.is_none_or(|age| age >= SHORT / 2 && age <= began.elapsed() + SHORT), "{age:?}");
}

pub async fn the_oldest_age_goes_on_through_a_deferral(case: Case) {
    the_oldest_age_goes_on_through(case, Verdict::Defer { after: LONG, reason: None }).await;
}

pub async fn the_oldest_age_goes_on_through_a_retry(case: Case) {
    the_oldest_age_goes_on_through(case, Verdict::retry(LONG)).await;
}

async fn the_oldest_age_goes_on_through(case: Case, verdict: Verdict) {
    case.publish_bodies(&[""]).await;
    let has_age = case.queue.stats().await.unwrap().oldest_age.is_some();
    let source = case.subscribe(LONG).await;
    source.settle(&source.receive(1).await[0], verdict).await;
    tokio::time::sleep(SHORT).await;
    let age = case.queue.stats().await.unwrap().oldest_age;
    assert!(!has_age || age >= Some(SHORT / 2), "{age:?}");
}

pub async fn wait_idle_waits_for_ready_leased_and_delayed(case: Case) {
    case.queue.wait_idle().await.unwrap();
    case.publish_bodies(&["a"]).await;
    case.assert_depths(case.queue.group(), [1, 0, 0, 0]).await;
    let mut idle = pin!(case.queue.wait_idle());
    assert_waits(&mut idle).await;
    let source = case.subscribe(LONG).await;
    let first = source.receive_one().await;
    assert_waits(&mut idle).await;
    source.settle(&first, Verdict::retry(SHORT)).await;
    assert_waits(&mut idle).await;
    source.settle(&source.receive_one().await, source.dead_or(Verdict::Ack)).await;
    idle.await.unwrap();
}

pub async fn concurrent_publishers_lose_nothing(case: Case) {
    let publisher = async |key: usize| {
        let mut ids = Vec::new();
        for n in 0..5 {
            ids.extend(case.publish([case.keyed(format!("{key} {n}"), &key.to_string())]).await);
        }
        ids
    };
    let published = join_all((0..40).map(publisher)).await;
    let source = case.subscribe(LONG).await;
    let mut by_key = vec![Vec::new(); 40];
    let mut all = Vec::new();
    while all.len() < 200 {
        let received = source.inner.receive(source.request(200, LONG)).await.unwrap();
        source.settle_all(&received, Verdict::Ack).await;
        all.extend(received);
    }
    if !case.expects().delivers_in_publish_order && !case.capabilities().always_ordered {
        all.sort_by_key(|delivery| delivery.content.body.clone());
    }
    for delivery in all {
        let key = str::from_utf8(&delivery.content.body).unwrap().split(' ').next().unwrap();
        assert_eq!(delivery.content.key.as_deref(), case.capabilities().metadata.then_some(key));
        by_key[key.parse::<usize>().unwrap()].push(delivery);
    }
    for (key, (received, ids)) in by_key.iter().zip(&published).enumerate() {
        case.ids_of(received, ids);
        assert_eq!(bodies(received), [0, 1, 2, 3, 4].map(|n| format!("{key} {n}")));
    }
    source.assert_empty().await;
}

pub async fn messages_outlive_the_connection(case: Case) {
    if lacks("durability", case.capabilities().durable) {
        return;
    }
    let mut ids = case.publish_bodies(&["acked", "dead"]).await;
    let source = case.subscribe(LONG).await;
    let mut received = case.receive_published(&source, &ids).await;
    source.settle(&received[0], Verdict::Ack).await;
    source.settle(&received[1], source.dead_or(Verdict::Ack)).await;
    // A consumer that owns the partition has to leave before another gets anything.
    let source = case.expects().consumers_share_messages.then_some(source);
    ids.extend(case.publish_bodies(&["leased"]).await);
    received.push(case.subscribe(SHORT).await.receive_one().await);
    // Until the broker notices that this consumer has left, it may push the next message to it.
    while !case.expects().lease_outlives_consumer && case.queue.stats().await.unwrap().ready == Some(0) {
        tokio::time::sleep(SHORT).await;
    }
    ids.extend(case.publish_bodies(&["ready"]).await);
    let known = case.ids_of(&received, &ids[..3]);
    drop(source);

    let case = case.reconnect().await;
    let source = case.subscribe(LONG).await;
    let mut found = source.receive(2).await;
    found.sort_by_key(|delivery| delivery.content.body.clone());
    // An always-ordered broker also raises its count while a message waits behind its key. So attempts are counted in
    // the process instead, and a new connection starts again from 1.
    let second = if case.capabilities().always_ordered { 1 } else { 2 };
    assert_eq!((bodies(&found), found[0].attempt, found[1].attempt), (vec!["leased", "ready"], second, 1));
    assert_eq!(case.ids_of(&found, &ids[2..])[0], known[2]);
    source.assert_empty().await;
    if source.has_dead_letter_queue() {
        assert_eq!(case.queue.dead_letters(10, None).await.unwrap().messages[0].id, known[1]);
    }
}
