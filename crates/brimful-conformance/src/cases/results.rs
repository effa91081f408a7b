//! Finished messages, their results, and progress.

use std::sync::Arc;

use brimful::MessageState::{Done, Ready};
use brimful::broker::limits::MAX_RESULT_BYTES;
use brimful::broker::tracking::{Mark, Output};
use brimful::broker::{Outcome, Verdict};
use brimful::{ErrorKind, Message, MessageFilter};

use crate::case::{BACKLOG, Case, LONG, SHORT, keyed, numbered};
use crate::source::bodies;
use crate::tracked::{done, failed, in_state, with_key};

pub async fn a_done_message_keeps_its_result_and_its_notes(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let case = case.keeping(LONG);
    let source = case.subscribe(LONG).await;
    let ids = case.publish([keyed("a").with_type("Export").with_header("h", "v"), keyed("b"), keyed("c")]).await;
    let mut leased = source.receive(3).await;
    source.mark(&leased[0], Mark::Progress("1".into())).await;
    source.settle(&leased[0], failed("no stock", Default::default())).await;
    leased[0] = source.receive_one().await;
    let result = Some(vec![0xff; MAX_RESULT_BYTES].into());
    let outputs = [
        Output { result, is_result_cut: true, progress: None },
        Output { progress: Some("2".into()), ..Output::default() },
        Output { result: Some("".into()), ..Output::default() },
    ];
    for (delivery, output) in leased.iter().zip(&outputs) {
        source.settle(delivery, Verdict::Done(Arc::new(output.clone()))).await;
    }
    case.assert_depths(case.queue.group(), [0; 4]).await;
    case.remove_expired().await;

    let case = case.on_another_connection().await;
    for (id, output) in ids.iter().zip(outputs) {
        let kept = case.look(id).await;
        assert_eq!((kept.state, kept.result, kept.is_result_cut), (Done, output.result, output.is_result_cut));
        assert!(kept.published_at.is_some() && kept.finished_at.is_some());
    }
    let first = case.look(&ids[0]).await;
    assert_eq!((first.attempts, first.last_error.as_deref(), first.progress), (2, Some("no stock"), Some("1".into())));
    assert_eq!((first.message_type.as_deref(), first.headers.len(), &first.body[..]), (Some("Export"), 1, &b"a"[..]));
    assert_eq!(case.look(&ids[1]).await.progress, Some("2".into()));
    assert_eq!(case.listed(in_state(Done)).await, ["a", "b", "c"]);
    assert_eq!(case.listed(with_key("b")).await, ["b"]);
}

pub async fn a_done_message_frees_its_key_and_belongs_to_its_group(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let case = case.keeping(LONG);
    let other = case.subscribe_to_group("other").await;
    let source = case.subscribe_with(|member| member.ordered = true).await;
    let ids = case.publish(["a0", "a1"].map(keyed)).await;
    for body in ["a0", "a1"] {
        source.settle_all(&source.expect(&[body]).await, done(body)).await;
    }
    assert_eq!(case.in_group("other").states(&ids).await, [Some(Ready); 2]);
    other.settle_all(&other.receive(2).await, done("theirs")).await;
    assert_eq!(case.look(&ids[1]).await.result, Some("a1".into()));
    drop(source);
    case.queue.remove_group().await.unwrap();
    assert_eq!(case.listed(in_state(Done)).await, [""; 0]);
    assert_eq!(case.in_group("other").look(&ids[1]).await.result, Some("theirs".into()));
}

pub async fn what_has_expired_is_absent_and_is_removed(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let (brief, long) = (case.keeping(SHORT), case.keeping(LONG));
    brief.publish_keyed(&numbered("a", BACKLOG)).await;
    let source = brief.subscribe(LONG).await;
    source.settle_all(&source.receive(BACKLOG).await, done("")).await;
    let ids = brief.publish(["a-cancelled", "a-kept", "a-waiting"].map(keyed)).await;
    brief.cancel(&ids[0]).await;
    long.cancel(&ids[1]).await;
    brief.until_gone(&ids[0]).await;
    for _ in ["before it is removed", "afterwards"] {
        assert_eq!(brief.listed(MessageFilter::default()).await, ["a-kept", "a-waiting"]);
        assert_eq!(brief.listed(with_key("a")).await, ["a-kept", "a-waiting"]);
        brief.remove_expired().await;
    }
    assert_eq!(bodies(&source.drain(1).await), ["a-waiting"]);
}

pub async fn many_large_results_are_kept_from_one_settle(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let case = case.keeping(LONG);
    let source = case.subscribe(LONG).await;
    case.publish(vec![Message::new(""); 80]).await;
    let output = Output { result: Some(vec![b'x'; MAX_RESULT_BYTES].into()), ..Output::default() };
    source.settle_all(&source.receive(80).await, Verdict::Done(Arc::new(output))).await;
    let page = case.queue.messages(&in_state(Done), 1000, None).await.unwrap();
    assert!(page.messages.len() < 80 && page.next.is_some());
    assert_eq!(case.list(&in_state(Done), 1000).await.len(), 80);
}

pub async fn only_a_running_message_takes_progress(case: Case) {
    if case.lacks_tracking() {
        return;
    }
    let source = case.subscribe(LONG).await;
    let ids = case.publish_bodies(&["a"]).await;
    let other = case.on_another_connection().await;
    assert_eq!(other.queue.set_progress(&ids[0], "early").await.unwrap_err().kind(), ErrorKind::Conflict);
    let leased = source.receive_one().await;
    other.queue.set_progress(&ids[0], "절반\0").await.unwrap();
    case.remove_expired().await;
    assert_eq!(case.look(&ids[0]).await.progress, Some(r#""절반\u0000""#.into()));
    source.mark(&leased, Mark::Progress("2".into())).await;
    source.settle(&leased, failed("no\0stock", LONG)).await;
    assert_eq!(source.try_mark(&leased, Mark::Progress("3".into())).await, Outcome::Lost);
    case.remove_expired().await;
    let waiting = other.look(&ids[0]).await;
    assert_eq!(waiting.progress, Some("2".into()));
    assert!(waiting.last_error.is_some_and(|reason| reason.starts_with("no") && reason.ends_with("stock")));
}
