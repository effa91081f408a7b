//! The work on dead letters must be in proportion to their number. It is counted in rows read.

use brimful::{Message, Queue, Selection};
use brimful_testbed::{Database, Postgres};

use crate::support::{eventually, queue};

const DEAD: u64 = 30_000;

/// A session reports its counts when it ends, and PostgreSQL 13 shows them a little later.
async fn rows_read(database: &Database, at_least: u64) -> u64 {
    let ours =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'brimful'";
    let sql = "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'dead')
               FROM pg_stat_user_tables WHERE relname = 'dead'";
    let read = || database.run(sql).parse::<u64>().unwrap();
    eventually("the counts", async || database.run(ours) == "0" && read() >= at_least).await;
    read()
}

async fn list_ids(queue: &Queue) -> Vec<String> {
    let (mut ids, mut after) = (Vec::new(), None);
    loop {
        let page = queue.dead_letters(usize::MAX, after.as_deref()).await.unwrap();
        ids.extend(page.messages.into_iter().map(|letter| letter.id));
        after = page.next;
        if after.is_none() {
            return ids;
        }
    }
}

/// `statistics` runs before the messages die, and nothing analyses the table afterwards.
async fn each_dead_letter_is_read_a_few_times(statistics: &str) {
    let database = Postgres::database();
    queue(&database.url()).await.publish(Message::new("")).await.unwrap();
    database.run(&format!(
        "SELECT brimful.create_group('q', 'brimful', true);
         ALTER TABLE brimful.dead SET (autovacuum_enabled = false);
         {statistics};
         INSERT INTO brimful.dead (grp, attempts, number, published_at, died_at, reason, body)
         SELECT id, 1, generate_series(1, {DEAD}), now(), now(), '', '' FROM brimful.groups"
    ));
    let ids = list_ids(&queue(&database.url()).await).await;
    assert!(ids.iter().map(|id| id.rsplit('-').next().unwrap().parse::<u64>().unwrap()).eq(1..=DEAD));
    let listing = rows_read(&database, DEAD).await;
    assert!(listing < DEAD * 3, "listing read {listing} rows");

    let queue = queue(&database.url()).await;
    let every_third = |first: usize| Selection::ids(ids.iter().skip(first).step_by(3));
    assert_eq!(queue.redrive(every_third(0)).await, Ok(DEAD / 3));
    // The first chunk of these names no dead letter.
    let chosen = Selection::ids(ids.iter().take(9000).step_by(3).chain(ids.iter().skip(9001).step_by(3)));
    assert_eq!(queue.delete_dead_letters(chosen).await, Ok(7000));
    assert_eq!(queue.redrive(Selection::All).await, Ok(13_000));
    drop(queue);
    let removing = rows_read(&database, listing + DEAD).await - listing;
    assert!(removing < DEAD * 4, "removing read {removing} rows");
}

#[tokio::test(flavor = "multi_thread")]
async fn without_statistics_each_dead_letter_is_read_a_few_times() {
    each_dead_letter_is_read_a_few_times("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_old_statistics_each_dead_letter_is_read_a_few_times() {
    each_dead_letter_is_read_a_few_times(
        "INSERT INTO brimful.dead (grp, attempts, number, published_at, died_at, reason, body)
         VALUES (0, 1, 0, now(), now(), '', ''); ANALYZE brimful.dead",
    )
    .await;
}
