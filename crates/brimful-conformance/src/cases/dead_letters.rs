//! Listing, redriving and deleting dead letters.

use brimful::broker::Verdict;
use brimful::{ErrorKind, Message, Queue, Selection};

use crate::case::{Case, LONG, lacks};
use crate::source::{TestSource, bodies, dead};

/// Publishes and dead-letters these bodies, and gives their ids.
async fn make_dead_letters(case: &Case, source: &TestSource, bodies: &[&'static str]) -> Vec<String> {
    let ids = case.publish_bodies(bodies).await;
    let received = case.receive_published(source, &ids).await;
    source.settle_all(&received, dead()).await;
    case.ids_of(&received, &ids)
}

async fn dead_ids(queue: &Queue) -> Vec<String> {
    queue.dead_letters(100, None).await.unwrap().messages.into_iter().map(|letter| letter.id).collect()
}

pub async fn a_dead_letter_keeps_everything(case: Case) {
    let (bare, has_metadata) = (Message::new(vec![0xff, 0]), case.capabilities().metadata);
    let ids = case
        .publish([if has_metadata { bare.with_type("주문").with_key("k").with_header("h", "v") } else { bare }])
        .await;
    let source = case.subscribe(LONG).await;
    if source.lacks_dead_letter_queue() {
        return;
    }
    let delivery = source.receive_one().await;
    let ids = case.ids_of([&delivery], &ids);
    source.settle(&delivery, Verdict::Dead { reason: "재고 없음".into(), attempts: 7 }).await;
    source.assert_empty().await;
    let page = case.queue.dead_letters(10, None).await.unwrap();
    let ([letter], None) = (&page.messages[..], &page.next) else { panic!("{page:?}") };
    assert_eq!((&letter.id, &letter.body[..], letter.attempts), (&ids[0], &[0xff, 0][..], 7));
    assert_eq!(letter.reason, "재고 없음");
    if has_metadata {
        assert_eq!((letter.message_type.as_deref(), letter.key.as_deref()), (Some("주문"), Some("k")));
        assert_eq!(letter.headers, [("h".to_owned(), "v".to_owned())]);
    }
}

pub async fn pages_cover_every_dead_letter_once(case: Case) {
    let source = case.subscribe(LONG).await;
    if source.lacks_dead_letter_queue() {
        return;
    }
    let ids = make_dead_letters(&case, &source, &[""; 12]).await;
    if case.capabilities().samples_dead_letters {
        let sample = case.queue.dead_letters(4, None).await.unwrap();
        assert_eq!((sample.messages.len(), sample.next), (4, None));
        return case.assert_same(&dead_ids(&case.queue).await, &ids);
    }
    let (mut pages, mut after) = (Vec::new(), None);
    loop {
        let page = case.queue.dead_letters(4, after.as_deref()).await.unwrap();
        pages.push(page.messages.into_iter().map(|letter| letter.id).collect::<Vec<_>>());
        // A cursor must outlive the dead letter that it was made from.
        case.queue.delete_dead_letters(Selection::ids(pages.last().unwrap().last())).await.unwrap();
        let Some(next) = page.next else { break };
        after = Some(next);
    }
    assert_eq!(pages, ids.chunks(4).collect::<Vec<_>>());
}

pub async fn redrive_keeps_the_id_and_resets_attempts(case: Case) {
    let source = case.subscribe(LONG).await;
    if source.lacks_dead_letter_queue() {
        return;
    }
    let ids = make_dead_letters(&case, &source, &["a", "b", "c"]).await;
    let redrive = case.queue.redrive(Selection::ids([&ids[1], &ids[1], "no such id"]));
    let (again, count) = tokio::join!(biased; source.receive_one(), redrive);
    assert_eq!((count, again.id.as_str(), again.attempt), (Ok(1), ids[1].as_str(), 1));
    assert_eq!(case.queue.redrive(Selection::All).await, Ok(2));
    case.assert_same(&bodies(&source.receive(2).await), &["a", "c"]);
    source.settle(&again, dead()).await;
    assert_eq!(dead_ids(&case.queue).await, [ids[1].clone()]);
}

pub async fn delete_removes_only_the_selected_dead_letters(case: Case) {
    let source = case.subscribe(LONG).await;
    if source.lacks_dead_letter_queue() {
        return;
    }
    let ids = make_dead_letters(&case, &source, &["a", "b", "c"]).await;
    let live = case.publish_bodies(&["live"]).await;
    assert_eq!(case.queue.delete_dead_letters(Selection::Ids(Vec::new())).await, Ok(0));
    assert_eq!(case.queue.delete_dead_letters(Selection::ids([&ids[0], &live[0]])).await, Ok(1));
    case.assert_same(&dead_ids(&case.queue).await, &ids[1..]);
    assert_eq!(case.queue.delete_dead_letters(Selection::All).await, Ok(2));
    assert_eq!(case.queue.redrive(Selection::All).await, Ok(0));
    assert_eq!(bodies(&source.receive(1).await), ["live"]);
}

pub async fn each_group_has_its_own_dead_letters(case: Case) {
    if case.lacks_groups() {
        return;
    }
    let (other, other_queue) = (case.subscribe_to_group("other").await, case.queue.clone().with_group("other"));
    let source = case.subscribe(LONG).await;
    if source.lacks_dead_letter_queue() {
        return;
    }
    let ids = make_dead_letters(&case, &source, &["a"]).await;
    assert!(dead_ids(&other_queue).await.is_empty());
    other.settle(&other.receive_one().await, dead()).await;
    assert_eq!(case.queue.redrive(Selection::All).await, Ok(1));
    other.assert_empty().await;
    assert_eq!(dead_ids(&other_queue).await, ids);
    assert_eq!(other_queue.delete_dead_letters(Selection::All).await, Ok(1));
    assert_eq!(bodies(&source.receive(1).await), ["a"]);
}

pub async fn a_corrected_body_is_redriven_under_its_id_to_its_group_alone(case: Case) {
    let other = if case.capabilities().groups { Some(case.subscribe_to_group("other").await) } else { None };
    let source = case.subscribe(LONG).await;
    if source.lacks_dead_letter_queue() {
        return;
    }
    let published = case.publish([case.keyed("wrong", "k"), case.keyed("also wrong", "k")]).await;
    let received = case.receive_published(&source, &published).await;
    source.settle_all(&received, dead()).await;
    let ids = case.ids_of(&received, &published);
    let redriven = case.queue.redrive_with_body(&ids[0], &b"right\xff"[..]).await;
    if !case.capabilities().corrects_dead_letters {
        assert_eq!(redriven.unwrap_err().kind(), ErrorKind::Unsupported);
        return case.assert_same(&dead_ids(&case.queue).await, &ids);
    }
    redriven.unwrap();
    let again = source.receive_one().await;
    assert_eq!((again.id.as_str(), again.attempt, &again.content.body[..]), (ids[0].as_str(), 1, &b"right\xff"[..]));
    assert_eq!(again.content.key, received[0].content.key);
    if case.capabilities().tracking {
        assert_eq!(case.look(&ids[0]).await.body, again.content.body);
    }
    assert_eq!(case.queue.redrive_with_body(&ids[0], "").await.unwrap_err().kind(), ErrorKind::NotFound);
    source.settle(&again, dead()).await;
    let letters = case.queue.dead_letters(10, None).await.unwrap().messages;
    assert_eq!(letters.iter().find(|letter| letter.id == ids[0]).unwrap().body, again.content.body);
    if let Some(other) = other {
        case.assert_same(&bodies(&other.receive(2).await), &["wrong", "also wrong"]);
    }
}

pub async fn reasons_are_paged_as_dead_letters_are(case: Case) {
    let source = case.subscribe(LONG).await;
    if source.lacks_dead_letter_queue() || lacks("pages of dead letters", !case.capabilities().samples_dead_letters) {
        return;
    }
    let published = case.publish(["a", "b", "c"].map(|body| case.keyed(body, body))).await;
    source.settle_all(&case.receive_published(&source, &published).await, dead()).await;
    let mut after = None;
    for _ in 0..2 {
        let mut pages = [
            case.queue.dead_letters(2, after.as_deref()).await.unwrap(),
            case.queue.backend().dead_reasons(case.queue.address(), 2, after.as_deref()).await.unwrap(),
        ];
        pages.iter_mut().flat_map(|page| &mut page.messages).for_each(|letter| letter.body.clear());
        assert_eq!(pages[0], pages[1]);
        after = pages[0].next.take();
    }
    assert_eq!(after, None);
}
