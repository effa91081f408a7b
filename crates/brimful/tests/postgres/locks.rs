//! A migration beside an application's open transaction. `tests/migrations.rs` has what SQLite does too.

use brimful::Message;
use brimful::broker::format::{Format, Step};
use brimful_testbed::Postgres;

use crate::support::{client, eventually, in_time, queue};

#[tokio::test]
async fn a_step_that_waits_for_a_lock_lets_publishers_through() {
    const APPLIED: Step = Step::additive("");
    const STEPS: [Step; 4] = [APPLIED, APPLIED, APPLIED, Step::additive("LOCK TABLE brimful.inbox")];
    let url = Postgres::database().url();
    let (queue, app, observer) = (queue(&url).await, client(&url).await, client(&url).await);
    app.batch_execute("BEGIN; SELECT brimful.publish('q', 'uncommitted')").await.unwrap();
    let tables = brimful::connect(&url).await.unwrap().backend().clone().tables().unwrap();
    let migration = tokio::spawn(async move { tables.migrate(Format { name: "queues", steps: &STEPS }).await });

    let waiting = "SELECT FROM pg_locks JOIN pg_database d ON d.oid = database
                   WHERE datname = current_database() AND relation = 'brimful.inbox'::regclass AND NOT granted";
    eventually("the step to wait", async || !observer.query(waiting, &[]).await.unwrap().is_empty()).await;
    // A publish reads the inbox, so it would time out if the step kept waiting ahead of it.
    queue.publish(Message::new("")).await.unwrap();
    assert!(!migration.is_finished());
    app.batch_execute("COMMIT").await.unwrap();
    in_time("the migration", migration).await.unwrap().unwrap();
}
