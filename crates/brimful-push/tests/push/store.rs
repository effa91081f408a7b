//! What holds on every store.

use std::time::{Duration, Instant, SystemTime};

use brimful::{ErrorKind, Retry};
use brimful_push::{DeliveryState, Notification, Recipient};
use brimful_testbed::fcm::{Fate, Rules, StandIn};
use futures_util::future::join_all;

use crate::rig::{Rig, assert_once_each, eventually, to};

const HOUR: Duration = Duration::from_secs(3600);

async fn listed(rig: &Rig, id: &str, state: Option<DeliveryState>) -> Vec<String> {
    let (mut addresses, mut after) = (Vec::new(), None);
    loop {
        let page = rig.store.deliveries(id, state, after.as_deref()).await.unwrap();
        addresses.extend(page.items.iter().map(|delivery| delivery.recipient.address().to_owned()));
        after = page.next;
        if after.is_none() {
            return addresses;
        }
    }
}

pub async fn each_recipient_s_outcome_can_be_looked_up(rig: Rig) {
    let stand_in = StandIn::start(Rules::default());
    let tokens: Vec<_> = (0..1100).map(|n| format!("'\"\\{n}")).chain(["malformed".to_owned()]).collect();
    let dead = Recipient::Fid("unregistered".into());
    let accepted = rig.store.accept(to(&tokens).to([dead.clone(), Recipient::Token(tokens[0].clone())])).await.unwrap();
    assert_eq!(accepted.recipients, 1102);
    let _sending = rig.sender(&stand_in).start().await.unwrap();

    let id = &accepted.id;
    assert_eq!(rig.finished(id).await, [1100, 1, 1, 0]);
    assert_once_each(&stand_in, 1100);
    assert_eq!(listed(&rig, id, Some(DeliveryState::Sent)).await, tokens[..1100]);
    let failed = rig.store.deliveries(id, Some(DeliveryState::Failed), None).await.unwrap().items.remove(0);
    assert_eq!((failed.code.as_deref(), failed.attempts), (Some("INVALID_ARGUMENT"), 1));
    assert_eq!(rig.causes(id).await, [("INVALID_ARGUMENT".into(), 1), ("UNREGISTERED".into(), 1)]);
    let forget = rig.store.unregistered(None).await.unwrap().items;
    assert_eq!(rig.store.unregistered(Some(&forget[0].cursor)).await.unwrap().items, []);
    assert_eq!(forget.into_iter().map(|it| it.recipient).collect::<Vec<_>>(), [dead]);
    assert_eq!(rig.store.list(None).await.unwrap().items[0].title.as_deref(), Some("Sale"));
    assert_eq!(rig.store.progress("\0").await.unwrap_err().kind(), ErrorKind::NotFound);
}

pub async fn a_key_gives_the_first_answer_even_in_a_race(rig: Rig) {
    let answers = join_all((0..8).map(|_| rig.store.accept_once("key", to(0..3)))).await;
    assert!(answers.iter().all(|answer| answer.is_ok() && *answer == answers[0]), "{answers:?}");
    assert_eq!(rig.store.accept_once("key", to(0..4)).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(rig.store.list(None).await.unwrap().items.len(), 1);
}

pub async fn nothing_is_sent_before_its_time(rig: Rig) {
    let (stand_in, wait) = (StandIn::start(Rules::default()), Duration::from_secs(1));
    let sending = rig.sender(&stand_in).start().await.unwrap();
    let began = Instant::now();
    for tokens in [0..1, 1..700] {
        rig.store.accept(to(tokens).send_at(SystemTime::now() + wait)).await.unwrap();
    }
    sending.wait_idle().await.unwrap();
    assert_once_each(&stand_in, 700);
    assert!(stand_in.record().addresses.values().all(|address| address.requests[0] >= began + wait));
}

pub async fn cancelling_leaves_the_counts_whole(rig: Rig) {
    let fate =
        |address: &str, _| if address.ends_with('0') { Fate::Delay(503, "UNAVAILABLE", 3600) } else { Fate::Deliver };
    let stand_in = StandIn::start(Rules::scripted(fate));
    let later = rig.store.accept(to(["later"]).send_at(SystemTime::now() + HOUR)).await.unwrap().id;
    assert_eq!(rig.store.cancel(&later).await.unwrap().cancelled, 1);

    let id = rig.send_to(0..10_000).await;
    let sending = rig.sender(&stand_in).rate_limit(200, Duration::from_secs(1)).start().await.unwrap();
    eventually("retries", async || sending.counts().retried > 2).await;
    rig.store.cancel(&id).await.unwrap();
    rig.store.cancel(&id).await.unwrap();
    sending.wait_idle().await.unwrap();
    let [sent, failed, _, cancelled] = rig.finished(&id).await;
    assert!(sent + cancelled == 10_000 && failed == 0 && cancelled > 5000);
    assert_once_each(&stand_in, sent as usize);
    assert_eq!(listed(&rig, &id, Some(DeliveryState::Cancelled)).await.len() as u64, cancelled);
    assert_eq!(rig.store.resend(&id).await.unwrap_err().kind(), ErrorKind::Conflict);
}

pub async fn failed_recipients_can_be_resent(rig: Rig) {
    let stand_in = StandIn::start(Rules::scripted(|address, before| match address {
        "gone" => Fate::Refuse(404, "UNREGISTERED"),
        "flaky" if before < 4 => Fate::Refuse(500, "INTERNAL"),
        _ => Fate::Deliver,
    }));
    let (id, _sending) = (rig.send_to(["fine", "flaky", "gone"]).await, rig.sender(&stand_in).start().await.unwrap());
    assert_eq!(rig.finished(&id).await, [1, 1, 1, 0]);
    assert_eq!(rig.store.resend(&id).await, Ok(1));
    assert_eq!(rig.finished(&id).await, [2, 0, 1, 0]);
    assert_eq!(rig.store.resend(&id).await, Ok(0));
    assert_once_each(&stand_in, 2);
}

pub async fn finished_work_expires_and_unfinished_work_does_not(rig: Rig) {
    let stand_in = StandIn::start(Rules::default());
    let later = rig.store.accept(to(["later"]).send_at(SystemTime::now() + HOUR)).await.unwrap().id;
    let keyed = rig.store.accept_once("key", to(["unregistered"])).await.unwrap().id;
    let id = rig.send_to(0..600).await;
    let _sending = rig.sender(&stand_in).keep(Duration::from_millis(100)).start().await.unwrap();
    eventually("its removal", async || {
        rig.store.progress(&id).await.is_err_and(|error| error.kind() == ErrorKind::NotFound)
    })
    .await;
    assert_once_each(&stand_in, 600);
    assert_eq!([listed(&rig, &later, None).await, listed(&rig, &keyed, None).await], [["later"], ["unregistered"]]);

    let tables = brimful::__private::backend_of(&brimful::connect(&rig.url).await.unwrap()).tables().unwrap();
    let rows = || brimful::__private::tables::Statement::new("SELECT seq FROM brimful.push_deliveries", []);
    eventually("its rows to go", async || tables.read(rows()).await.unwrap().len() == 2).await;
    assert_eq!(rig.store.unregistered(None).await.unwrap().items.len(), 1);
}

pub async fn an_import_sends_nothing_until_it_is_finished(rig: Rig) {
    let stand_in = StandIn::start(Rules::default());
    let sending = rig.sender(&stand_in).start().await.unwrap();
    let [mut dropped, mut whole] = [(); 2].map(|()| rig.store.import(Notification::new()).unwrap());
    for n in 0..45_000 {
        dropped.add(Recipient::Token(format!("dropped{}", n % 10))).await.unwrap();
        whole.add(Recipient::Token((if n < 44_000 { n % 700 } else { n }).to_string())).await.unwrap();
    }
    drop(dropped);
    rig.finished(&rig.send_to(["marker"]).await).await;
    assert_once_each(&stand_in, 1);
    assert_eq!(whole.finish().await.unwrap().recipients, 1700);
    sending.wait_idle().await.unwrap();
    assert_once_each(&stand_in, 1701);
    assert_eq!(rig.store.list(None).await.unwrap().items.len(), 2);
}

pub async fn senders_share_a_campaign_and_a_drain_repeats_nothing(rig: Rig) {
    let stand_in = StandIn::start(Rules { latency: Duration::from_millis(50), ..Rules::default() });
    let mut all = Vec::new();
    for _ in 0..3 {
        let store = Rig::at(rig.url.clone(), ()).await.store.with_batch_size(20).unwrap();
        all.push(crate::rig::brisk(store.sender(crate::rig::fcm(&stand_in))).max_workers(2).start().await.unwrap());
    }
    let id = rig.send_to(0..2000).await;
    eventually("work for every sender", async || all.iter().all(|sending| sending.counts().acknowledged > 0)).await;
    assert_eq!(all[0].drain(HOUR).await.unconfirmed, 0);
    assert_eq!(rig.finished(&id).await, [2000, 0, 0, 0]);
    assert_once_each(&stand_in, 2000);
    assert!(stand_in.record().most_in_flight <= 3 * 2 * 20);
}

pub async fn campaigns_that_arrive_while_others_are_lent_skip_nobody(rig: Rig) {
    let (stand_in, store) = (StandIn::start(Rules::default()), rig.store.clone().with_batch_size(2).unwrap());
    let sending = crate::rig::brisk(store.sender(crate::rig::fcm(&stand_in))).workers(20).start().await.unwrap();
    for round in 0..10 {
        // A time in the past puts each ahead of the campaign that is being lent.
        let campaign = |n| to(n * 6..n * 6 + 6).send_at(SystemTime::now() - HOUR * n);
        let accepted = join_all((round * 10..round * 10 + 10).map(|n| store.accept(campaign(n)))).await;
        assert!(accepted.iter().all(Result::is_ok));
    }
    sending.wait_idle().await.unwrap();
    assert_once_each(&stand_in, 600);
}

pub async fn neither_a_campaign_nor_its_retries_hold_up_new_work(rig: Rig) {
    let fate = |address: &str, _| {
        if address.starts_with("new") { Fate::Deliver } else { Fate::Delay(429, "QUOTA_EXCEEDED", 1) }
    };
    let stand_in = StandIn::start(Rules::scripted(fate));
    let endless = Retry::default().attempts(u32::MAX).backoff(Duration::ZERO);
    rig.send_to(0..50_000).await;
    let sending = rig.sender(&stand_in).retry(endless).rate_limit(1000, Duration::from_secs(1)).start().await.unwrap();
    eventually("retries", async || sending.counts().retried > 2500).await;
    let (urgent, second) = (rig.send_to(["new"]).await, rig.send_to((0..600).map(|n| format!("new{n}"))).await);
    assert_eq!([rig.finished(&urgent).await[0], rig.finished(&second).await[0]], [1, 600]);
    let record = stand_in.record();
    assert!(record.addresses.len() < 25_000, "most of the first campaign is still to come");
    assert!(record.addresses.values().any(|address| address.requests.len() > 1), "its retries have their turn too");
}
