//! Tracking on a schema that the first release made.

use brimful::{ErrorKind, Message, MessageFilter, MessageState};
use brimful_testbed::{Database, Postgres};
use futures_util::future::join;

use crate::support::{Watcher, client, create_format_1, eventually, list, look, queue, subscribe};

/// Publishes as the first release does, and gives the ids.
fn append(database: &Database, count: usize) -> Vec<String> {
    let sql = format!(
        "SELECT id_prefix || '-' || unnest(brimful.append('q', '{{}}', '{{}}', array_fill('k'::bytea, '{{{count}}}'), '{{}}',
                                                          array_fill(''::bytea, '{{{count}}}'))) FROM brimful.meta"
    );
    database.run(&sql).lines().map(str::to_owned).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn publishers_get_through_after_the_step_has_read_the_backlog_and_their_messages_are_found() {
    let database = Postgres::database();
    create_format_1(&database, "postgres").await;
    let mut ids = append(&database, 300);
    // Stops the step at its first statement after the backlog is read, for as long as the test holds a lock.
    database.run(
        "CREATE FUNCTION stop() RETURNS event_trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$ BEGIN
             IF to_regclass('brimful.id_ranges') IS NOT NULL THEN
                 PERFORM pg_advisory_xact_lock(7) WHERE EXISTS (SELECT FROM brimful.id_ranges);
             END IF;
         END $$;
         CREATE EVENT TRIGGER stop ON ddl_command_start EXECUTE FUNCTION stop()",
    );
    let holder = client(&database.url()).await;
    holder.batch_execute("SELECT pg_advisory_lock(7)").await.unwrap();
    let publishing = async {
        let waits =
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
        eventually("the step to stop", async || database.run(waits) == "1").await;
        ids.extend(append(&database, 300));
        ids.push(database.run("SET lock_timeout = '5s'; SELECT brimful.publish('q', '', key => 'k')"));
        holder.batch_execute("SELECT pg_advisory_unlock(7)").await.unwrap();
    };
    let (queue, ()) = join(queue(&database.url()), publishing).await;
    for id in [0, 299, 300, 599, 600].map(|index| &ids[index]) {
        assert_eq!(look(&queue, id).await.state, MessageState::Ready);
    }
    assert_eq!(list(&queue, &MessageFilter::default()).await, ids);
    assert_eq!(list(&queue, &MessageFilter::default().key("k")).await, ids);
}

#[tokio::test]
async fn roles_gain_tracking_from_the_owner_s_migration_without_new_grants() {
    let database = Postgres::database();
    database.run("CREATE ROLE keeper; CREATE ROLE tracking LOGIN PASSWORD 'hunter2'; CREATE ROLE posting");
    create_format_1(&database, "keeper").await;
    database.run(
        "GRANT USAGE ON SCHEMA brimful TO tracking, posting; GRANT USAGE ON ALL SEQUENCES IN SCHEMA brimful TO tracking;
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA brimful TO tracking;
         ALTER DEFAULT PRIVILEGES FOR ROLE keeper REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC",
    );
    let url = database.url().replace("postgres@", "tracking:hunter2@");
    let before = brimful::connect(&url).await.unwrap();
    let schedules = before.backend().clone().schedule_store().unwrap();
    for error in [
        before.queue("q").message("").await.unwrap_err(),
        before.queue("q").redrive_with_body("", "").await.unwrap_err(),
        schedules.read_schedule(before.queue("q").address(), "s").await.unwrap_err(),
    ] {
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("owner"), "{error}");
    }

    drop(queue(&database.url()).await);
    let may_not_run = "SELECT proname FROM pg_proc
                       WHERE pronamespace = 'brimful'::regnamespace AND NOT has_function_privilege('tracking', oid, 'EXECUTE')";
    assert_eq!(database.run(may_not_run), "");
    let queue = queue(&url).await.with_keep_finished(std::time::Duration::from_secs(600));
    let id = database.run("SET ROLE posting; SELECT brimful.publish('q', '', unique_key => 'u', at => now() + '1h')");
    assert_eq!(queue.publish(Message::new("").with_unique_key("u")).await.as_ref(), Ok(&id));
    for sql in [&format!("cancel('q', 'brimful', {}, 0)", &id[11..]), "find_message('q', 'brimful', 1)"] {
        let refusal = database.try_run(&format!("SET ROLE posting; SELECT brimful.{sql}")).unwrap_err();
        assert!(refusal.contains("permission denied"), "{refusal}");
    }
    let _watcher = Watcher::start(queue.consumer()).await;
    queue.run_now(&id).await.unwrap();
    eventually("the run", async || look(&queue, &id).await.state == MessageState::Done).await;
    assert_eq!(list(&queue, &MessageFilter::default()).await, [id]);
}

/// `brimful.claim` is the release's receive, and its handler starts without another call.
#[tokio::test]
async fn the_release_is_not_given_a_message_that_has_absorbed_an_open_transaction() {
    let database = Postgres::database();
    let (queue, app) = (queue(&database.url()).await, client(&database.url()).await);
    subscribe(&database.url(), "brimful").await;
    let held_back = queue.publish(Message::new("a").with_unique_key("u")).await.unwrap();
    queue.publish(Message::new("b")).await.unwrap();
    app.batch_execute("BEGIN; SELECT brimful.publish('q', '', unique_key => 'u')").await.unwrap();
    let claim = || {
        database.run(
            "SELECT convert_from(unnest(bodies), 'UTF8'), unnest(counts)
             FROM brimful.claim('q', 'brimful', false, 10, 1000000, 1, 600, 1, 'epoch', 0)",
        )
    };
    assert_eq!(claim(), "b|1");
    assert_eq!(look(&queue, &held_back).await.attempts, 0);
    app.batch_execute("COMMIT").await.unwrap();
    eventually("the message", async || claim() == "a|1").await;
}
