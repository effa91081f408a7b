//! Listing, redriving and deleting dead letters.

use brimful::__private::contract::Verdict;
use brimful::{Message, Queue, Selection};

use crate::rig::{LONG, Line, Rig, bodies, dead};

async fn bury(rig: &Rig, bodies: &[&'static str]) -> (Line, Vec<String>) {
    let (line, ids) = (rig.join(LONG).await, rig.send(bodies).await);
    let taken = rig.take_published(&line, &ids).await;
    line.settle_all(&taken, dead()).await;
    (line, rig.ids_of(&taken, &ids))
}

async fn dead_ids(queue: &Queue) -> Vec<String> {
    queue.dead_letters(100, None).await.unwrap().messages.into_iter().map(|letter| letter.id).collect()
}

pub async fn a_dead_letter_keeps_everything(rig: Rig) {
    let (bare, labels) = (Message::new(vec![0xff, 0]), rig.claims().labels);
    let ids =
        rig.publish([if labels { bare.with_type("주문").with_key("k").with_header("h", "v") } else { bare }]).await;
    let line = rig.join(LONG).await;
    let delivery = line.one().await;
    let ids = rig.ids_of([&delivery], &ids);
    line.settle(&delivery, Verdict::Dead { reason: "재고 없음".into(), attempts: 7 }).await;
    line.assert_empty().await;
    let page = rig.queue.dead_letters(10, None).await.unwrap();
    let ([letter], None) = (&page.messages[..], &page.next) else { panic!("{page:?}") };
    assert_eq!((&letter.id, &letter.body[..], letter.attempts), (&ids[0], &[0xff, 0][..], 7));
    assert_eq!(letter.reason, "재고 없음");
    if labels {
        assert_eq!((letter.message_type.as_deref(), letter.key.as_deref()), (Some("주문"), Some("k")));
        assert_eq!(letter.headers, [("h".to_owned(), "v".to_owned())]);
    }
}

pub async fn pages_cover_every_dead_letter_once(rig: Rig) {
    let (_line, ids) = bury(&rig, &[""; 12]).await;
    if !rig.claims().pages {
        let sample = rig.queue.dead_letters(4, None).await.unwrap();
        assert_eq!((sample.messages.len(), sample.next), (4, None));
        return rig.assert_same(&dead_ids(&rig.queue).await, &ids);
    }
    let (mut pages, mut after) = (Vec::new(), None);
    loop {
        let page = rig.queue.dead_letters(4, after.as_deref()).await.unwrap();
        pages.push(page.messages.into_iter().map(|letter| letter.id).collect::<Vec<_>>());
        // A cursor must outlive the dead letter that it was made from.
        rig.queue.delete_dead_letters(Selection::ids(pages.last().unwrap().last())).await.unwrap();
        let Some(next) = page.next else { break };
        after = Some(next);
    }
    assert_eq!(pages, ids.chunks(4).collect::<Vec<_>>());
}

pub async fn redrive_keeps_the_id_and_resets_attempts(rig: Rig) {
    let (line, ids) = bury(&rig, &["a", "b", "c"]).await;
    let redrive = rig.queue.redrive(Selection::ids([&ids[1], &ids[1], "no such id"]));
    let (again, count) = tokio::join!(biased; line.one(), redrive);
    assert_eq!((count, again.id.as_str(), again.attempt), (Ok(1), ids[1].as_str(), 1));
    assert_eq!(rig.queue.redrive(Selection::All).await, Ok(2));
    rig.assert_same(&bodies(&line.take(2).await), &["a", "c"]);
    line.settle(&again, dead()).await;
    assert_eq!(dead_ids(&rig.queue).await, [ids[1].clone()]);
}

pub async fn delete_takes_only_those_chosen(rig: Rig) {
    let (line, ids) = bury(&rig, &["a", "b", "c"]).await;
    let live = rig.send(&["live"]).await;
    assert_eq!(rig.queue.delete_dead_letters(Selection::Ids(Vec::new())).await, Ok(0));
    assert_eq!(rig.queue.delete_dead_letters(Selection::ids([&ids[0], &live[0]])).await, Ok(1));
    rig.assert_same(&dead_ids(&rig.queue).await, &ids[1..]);
    assert_eq!(rig.queue.delete_dead_letters(Selection::All).await, Ok(2));
    assert_eq!(rig.queue.redrive(Selection::All).await, Ok(0));
    assert_eq!(bodies(&line.take(1).await), ["live"]);
}

pub async fn each_group_has_its_own_dead_letters(rig: Rig) {
    if rig.lacks_groups() {
        return;
    }
    let (other, others_queue) = (rig.join_group("other").await, rig.queue.clone().with_group("other"));
    let (line, ids) = bury(&rig, &["a"]).await;
    assert!(dead_ids(&others_queue).await.is_empty());
    other.settle(&other.one().await, dead()).await;
    assert_eq!(rig.queue.redrive(Selection::All).await, Ok(1));
    other.assert_empty().await;
    assert_eq!(dead_ids(&others_queue).await, ids);
    assert_eq!(others_queue.delete_dead_letters(Selection::All).await, Ok(1));
    assert_eq!(bodies(&line.take(1).await), ["a"]);
}
