//! Finding and acting on messages that `brimful.publish` has left in the inbox.

use std::time::{Duration, UNIX_EPOCH};

use brimful::MessageState::{Blocked, Cancelled, Delayed, Ready};
use brimful::{Message, MessageFilter, WaitsFor};
use brimful_testbed::{Database, Postgres};

use crate::support::{list, look, queue, source, subscribe};

/// More than one batch of the inbox, and more than one piece of a purge.
const BACKLOG: usize = 2500;
const HOUR: Duration = Duration::from_secs(3600);

fn publish_in_sql(database: &Database, count: usize, arguments: &str) -> Vec<String> {
    let sql = format!("SELECT brimful.publish('q', n::text{arguments}) FROM generate_series(1, {count}) n");
    database.run(&sql).lines().map(str::to_owned).collect()
}

fn in_inbox(database: &Database) -> usize {
    database.run("SELECT count(*) FROM brimful.inbox").parse().unwrap()
}

#[tokio::test]
async fn a_message_in_the_inbox_is_shown_and_stays_there() {
    let database = Postgres::database();
    let queue = queue(&database.url()).await;
    let _ordered = source(&database.url(), |membership| membership.ordered = true).await;
    let head = queue.publish(Message::new("").with_key("queued")).await.unwrap();
    let keyed = publish_in_sql(&database, 2, ", key => 'k'");
    let follower = publish_in_sql(&database, 1, ", key => 'queued'").remove(0);
    let delayed = publish_in_sql(&database, 1, ", delay => '1h'").remove(0);
    for (id, state, behind) in [
        (&keyed[0], Ready, None),
        (&keyed[1], Blocked, Some(&keyed[0])),
        (&follower, Blocked, Some(&head)),
        (&delayed, Delayed, None),
    ] {
        let message = look(&queue, id).await;
        let waits_for = behind.map(|id| WaitsFor::Key { behind: Some(id.clone()) });
        assert_eq!((message.state, message.waits_for), (state, waits_for));
        assert!(list(&queue, &MessageFilter::default().state(state)).await.contains(id));
    }
    assert_eq!(list(&queue, &MessageFilter::default().key("queued")).await, [head, follower]);
    assert_eq!(queue.clone().with_group("absent").message(&delayed).await, Ok(None));
    assert_eq!(in_inbox(&database), 4);
}

#[tokio::test]
async fn a_listing_has_each_message_once_while_the_inbox_is_moved() {
    for filter in [MessageFilter::default(), MessageFilter::default().key("k")] {
        for moved_per_page in [1, 3, 7] {
            let database = Postgres::database();
            let queue = queue(&database.url()).await;
            let mut ids = vec![queue.publish(Message::new("").with_key("k")).await.unwrap()];
            ids.extend(publish_in_sql(&database, 14, ", key => 'k'"));
            let (mut listed, mut after) = (Vec::new(), None);
            loop {
                let page = queue.messages(&filter, 3, after.as_deref()).await.unwrap();
                listed.extend(page.messages.into_iter().map(|message| message.id));
                let Some(next) = page.next else { break };
                after = Some(next);
                database.run("SELECT brimful.publish('q', 'newer', key => 'k')");
                database.run(&format!("SELECT brimful.admit('q', {moved_per_page}, 1000000)"));
            }
            assert_eq!(listed, ids, "{moved_per_page}");
        }
    }
}

#[tokio::test]
async fn an_action_on_the_inbox_concerns_only_its_own_group() {
    for groups in [&[][..], &["brimful"], &["brimful", "other"]] {
        let database = Postgres::database();
        let queue = queue(&database.url()).await.with_keep_finished(HOUR);
        for group in groups {
            subscribe(&database.url(), group).await;
        }
        let behind_a_backlog = |arguments| {
            publish_in_sql(&database, BACKLOG, "");
            publish_in_sql(&database, 1, arguments).remove(0)
        };
        let cancelled = behind_a_backlog("");
        assert_eq!(queue.cancel(&cancelled).await.unwrap().state, Cancelled);
        let hurried = behind_a_backlog(", delay => '1h'");
        assert_eq!(queue.run_now(&hurried).await.unwrap().state, Ready);
        let deleted = behind_a_backlog(", key => 'k'");
        assert_eq!(queue.purge(&MessageFilter::default().key("k")).await, Ok(1));
        assert_eq!(queue.message(&deleted).await, Ok(None));
        if groups.len() < 2 {
            assert_eq!(in_inbox(&database), 3 * BACKLOG + 1);
        }
        behind_a_backlog("");
        assert_eq!(queue.purge(&MessageFilter::default()).await, Ok(4 * BACKLOG as u64 + 2));
        assert_eq!(list(&queue, &MessageFilter::default()).await, [cancelled.as_str()]);
        if groups.len() == 2 {
            let other = queue.with_group("other");
            for (id, state) in [(cancelled, Ready), (hurried, Delayed), (deleted, Ready)] {
                assert_eq!(look(&other, &id).await.state, state);
            }
            assert_eq!(other.stats().await.unwrap().ready, Some(4 * BACKLOG as u64 + 3));
        }
    }
}

#[tokio::test]
async fn at_sets_the_due_time_in_any_time_zone() {
    let database = Postgres::database();
    database.run(&format!("ALTER DATABASE {} SET timezone = 'Europe/Berlin'", database.name()));
    let queue = queue(&database.url()).await;
    // At least one of these is across a change of daylight saving time.
    for days in [120, 240] {
        let seconds = std::time::SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + days * 24 * 3600;
        let id = publish_in_sql(&database, 1, &format!(", at => to_timestamp({seconds})")).remove(0);
        let late_by = look(&queue, &id).await.due_at.unwrap().duration_since(UNIX_EPOCH + Duration::from_secs(seconds));
        assert!(late_by.unwrap() < HOUR / 60);
    }
    for past in ["2001-01-01", "-infinity"] {
        assert_eq!(look(&queue, &publish_in_sql(&database, 1, &format!(", at => '{past}'"))[0]).await.state, Ready);
    }
}
