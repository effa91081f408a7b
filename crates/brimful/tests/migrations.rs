//! Changes of format, on both SQL databases. The steps are trials that stand for those of a later release.

#![cfg(all(feature = "postgres", feature = "sqlite"))]

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use brimful::broker::format::{Format, Step};
use brimful::broker::tables::{Statement, Tables, WriteMode};
use brimful::broker::{Address, Membership, Outcome, ReceiveRequest, Source, Verdict};
use brimful::{Broker, Error, ErrorKind, Message};
use brimful_testbed::{Postgres, eventually, in_time};
use futures_util::future::join_all;

/// Of `queues`, on both databases.
const CURRENT_VERSION: i64 = 3;
/// Stands for a real step of `queues`, which connecting has applied. It fails if it is run.
const RELEASED: Step = Step::additive("this is not SQL");
const CREATE_TRIAL: Step = Step::additive("CREATE TABLE brimful.trial (n BIGINT NOT NULL)");

/// Another crate's tables, as push has.
const fn extras(steps: &'static [Step]) -> Format<'static> {
    Format { name: "extras", steps }
}

struct Fixture {
    url: String,
    _folder: Option<tempfile::TempDir>,
}

impl Fixture {
    fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { url: format!("sqlite://{}/queue.db", folder.path().display()), _folder: Some(folder) }
    }

    /// With one connection, a migration or an error check that needed two would hang.
    fn postgres() -> Self {
        Self { url: format!("{}?pool_size=1", Postgres::database().url()), _folder: None }
    }

    fn pick<T>(&self, on_sqlite: T, on_postgres: T) -> T {
        if self.url.starts_with("sqlite") { on_sqlite } else { on_postgres }
    }

    /// The version of `queues` after today's steps and this many trial steps.
    fn version_after(&self, trials: i64) -> i64 {
        CURRENT_VERSION + trials
    }

    /// Today's steps of `queues`, and then these.
    fn queues(&self, trials: &[Step]) -> Format<'static> {
        Format { name: "queues", steps: [&vec![RELEASED; self.version_after(0) as usize], trials].concat().leak() }
    }

    async fn connect(&self) -> Broker {
        brimful::connect(&self.url).await.unwrap()
    }

    /// Migrates through a new connection, as a newer server does when it starts.
    async fn migrate(&self, format: Format<'static>) -> Result<(), Error> {
        tables(&self.connect().await).migrate(format).await
    }

    async fn has_table(&self, broker: &Broker, name: &str) -> bool {
        let sql = self.pick(
            format!("SELECT count(*) FROM sqlite_schema WHERE name = 'brimful_{name}'"),
            format!("SELECT count(*) FROM pg_tables WHERE schemaname = 'brimful' AND tablename = '{name}'"),
        );
        numbers(broker, &sql).await == [1]
    }

    /// The field of `queues` that the first release reads, and the newer field if its table exists.
    async fn fields(&self, broker: &Broker) -> (i64, Option<i64>) {
        let released =
            self.pick("SELECT format FROM brimful.meta", "SELECT version FROM brimful.formats WHERE part = 'queues'");
        let version = match self.has_table(broker, "format_versions").await {
            true => Some(numbers(broker, "SELECT version FROM brimful.format_versions WHERE part = 'queues'").await[0]),
            false => None,
        };
        (numbers(broker, released).await[0], version)
    }
}

fn tables(broker: &Broker) -> Arc<dyn Tables> {
    broker.backend().clone().tables().unwrap()
}

async fn numbers(broker: &Broker, sql: &str) -> Vec<i64> {
    let rows = tables(broker).read(Statement::new(sql, [])).await.unwrap();
    rows.iter().map(|row| row.integer(0).unwrap()).collect()
}

async fn insert_trial_row(broker: &Broker) -> Result<(), Error> {
    let insert = Statement::new("INSERT INTO brimful.trial (n) VALUES (1)", []);
    tables(broker).write("extras", WriteMode { exclusive: false, wakes: false }, vec![insert]).await.map(drop)
}

async fn publish(broker: &Broker) -> Result<String, Error> {
    broker.queue("q").publish(Message::new("")).await
}

async fn subscribe(broker: &Broker) -> Arc<dyn Source> {
    broker.backend().subscribe(&Address::new("q"), Membership::new("old", Duration::from_secs(600))).await.unwrap()
}

fn request() -> ReceiveRequest {
    ReceiveRequest::new(10, Duration::ZERO)
}

#[track_caller]
fn assert_says_to_upgrade(error: &Error, part: &str) {
    let text = error.to_string();
    assert!(error.kind() == ErrorKind::Format && text.contains(part) && text.contains("upgrade"), "{error:?}");
}

async fn first_steps_write_only_what_the_first_release_wrote(fixture: Fixture) {
    let broker = fixture.connect().await;
    tables(&broker).migrate(extras(&[CREATE_TRIAL])).await.unwrap();
    assert_eq!(fixture.fields(&broker).await, (1, Some(fixture.version_after(0))));
    assert!(numbers(&broker, "SELECT version FROM brimful.format_versions WHERE part = 'extras'").await.is_empty());
    assert_eq!(numbers(&broker, "SELECT version FROM brimful.formats WHERE part = 'extras'").await, [1]);
}

async fn older_code_still_opens_and_works_after_an_additive_step(fixture: Fixture) {
    const EXTRAS: [Step; 2] = [CREATE_TRIAL, Step::additive("ALTER TABLE brimful.trial ADD COLUMN note TEXT")];
    const QUEUES: [Step; 1] = [Step::additive("ALTER TABLE brimful.groups ADD COLUMN note TEXT")];
    let running = fixture.connect().await;
    let source = subscribe(&running).await;
    publish(&running).await.unwrap();
    fixture.migrate(extras(&EXTRAS)).await.unwrap();
    fixture.migrate(fixture.queues(&QUEUES)).await.unwrap();

    let started_later = fixture.connect().await;
    tables(&started_later).migrate(extras(&EXTRAS[..1])).await.unwrap();
    insert_trial_row(&started_later).await.unwrap();
    publish(&started_later).await.unwrap();
    let received = source.receive(request()).await.unwrap();
    let acks: Vec<_> = received.iter().map(|delivery| (delivery, &Verdict::Ack)).collect();
    assert_eq!(source.settle(&acks).await, [Outcome::Applied, Outcome::Applied]);
    assert_eq!(fixture.fields(&running).await, (1, Some(fixture.version_after(1))));
    assert_eq!(numbers(&running, "SELECT version FROM brimful.formats WHERE part = 'extras'").await, [1]);
    // The step would fail if it were applied again.
    fixture.migrate(extras(&EXTRAS)).await.unwrap();
}

async fn after_a_breaking_step_older_code_is_told_to_upgrade(fixture: Fixture) {
    const STEPS: [Step; 2] = [Step::breaking("ALTER TABLE brimful.messages RENAME TO renamed"), CREATE_TRIAL];
    let running = fixture.connect().await;
    let source = subscribe(&running).await;
    publish(&running).await.unwrap();
    fixture.migrate(fixture.queues(&STEPS)).await.unwrap();

    let stored = format!("queues in format {}", fixture.version_after(2));
    assert_says_to_upgrade(&brimful::connect(&fixture.url).await.unwrap_err(), &stored);
    let failed = [
        publish(&running).await.unwrap_err(),
        source.receive(request()).await.unwrap_err(),
        running.queue("q").stats().await.unwrap_err(),
    ];
    for error in failed {
        assert_says_to_upgrade(&error, &stored);
        assert!(error.source().is_some());
    }
    assert_eq!(fixture.fields(&running).await, (fixture.version_after(1), Some(fixture.version_after(2))));
    let kept = fixture.pick("SELECT count(*) FROM renamed", "SELECT count(*) FROM brimful.renamed");
    assert_eq!(numbers(&running, kept).await, [1]);
}

async fn a_breaking_step_in_another_crate_s_tables_stops_only_that_crate(fixture: Fixture) {
    const STEPS: [Step; 2] = [CREATE_TRIAL, Step::breaking("ALTER TABLE brimful.trial RENAME COLUMN n TO m")];
    let running = fixture.connect().await;
    tables(&running).migrate(extras(&STEPS[..1])).await.unwrap();
    let typo = tables(&running).read(Statement::new("SELECT typo FROM brimful.trial", [])).await.unwrap_err();
    assert_eq!(typo.kind(), ErrorKind::Unavailable);
    fixture.migrate(extras(&STEPS)).await.unwrap();

    assert_says_to_upgrade(&insert_trial_row(&running).await.unwrap_err(), "extras in format 2");
    assert_says_to_upgrade(&fixture.migrate(extras(&STEPS[..1])).await.unwrap_err(), "extras in format 2");
    publish(&running).await.unwrap();
}

async fn a_failing_step_is_undone_and_the_steps_before_it_stay(fixture: Fixture) {
    const FAILS: Step = Step::breaking(
        "CREATE TABLE brimful.half (n BIGINT); INSERT INTO brimful.trial VALUES (1); INSERT INTO brimful.trial VALUES (NULL)",
    );
    const FIXED: Step = Step::additive("CREATE TABLE brimful.half (n BIGINT); INSERT INTO brimful.trial VALUES (2)");
    let broker = fixture.connect().await;
    let error = tables(&broker).migrate(fixture.queues(&[CREATE_TRIAL, FAILS])).await.unwrap_err();
    assert!(error.to_string().to_lowercase().contains("null"), "{error}");
    assert_eq!(fixture.fields(&broker).await, (1, Some(fixture.version_after(1))));
    assert!(!fixture.has_table(&broker, "half").await);

    tables(&broker).migrate(fixture.queues(&[CREATE_TRIAL, FIXED])).await.unwrap();
    assert_eq!(numbers(&broker, "SELECT n FROM brimful.trial").await, [2]);
    assert_eq!(fixture.fields(&broker).await, (1, Some(fixture.version_after(2))));
}

/// Each round of this backfill keeps publishers out, and records how many messages it sees. It ends only once a round
/// has seen three.
fn backfill_until_three_messages(fixture: &Fixture) -> Format<'static> {
    macro_rules! steps {
        ($take_lock:literal) => {
            const {
                &[
                    CREATE_TRIAL,
                    Step::backfill(concat!(
                        $take_lock,
                        "INSERT INTO brimful.trial SELECT seen FROM (SELECT count(*) AS seen FROM brimful.messages) AS m
                         WHERE NOT EXISTS (SELECT 1 FROM brimful.trial WHERE n = 3)"
                    )),
                ]
            }
        };
    }
    fixture.queues(fixture.pick(steps!(""), steps!("SELECT brimful.lock_queue('q');")))
}

async fn wait_for_a_round_that_sees(messages: i64, fixture: &Fixture, broker: &Broker) {
    eventually("the trial table", async || fixture.has_table(broker, "trial").await).await;
    let sql = "SELECT DISTINCT n FROM brimful.trial";
    eventually("a round", async || numbers(broker, sql).await.contains(&messages)).await;
}

async fn publishers_get_through_between_the_rounds_of_a_backfill(fixture: Fixture) {
    let broker = fixture.connect().await;
    let publishing = async {
        for published in 0..3 {
            wait_for_a_round_that_sees(published, &fixture, &broker).await;
            assert_eq!(fixture.fields(&broker).await, (1, Some(fixture.version_after(1))));
            publish(&broker).await.unwrap();
        }
    };
    tokio::join!(async { fixture.migrate(backfill_until_three_messages(&fixture)).await.unwrap() }, publishing);
    assert_eq!(numbers(&broker, "SELECT DISTINCT n FROM brimful.trial ORDER BY n").await, [0, 1, 2, 3]);
    assert_eq!(fixture.fields(&broker).await, (1, Some(fixture.version_after(2))));
}

async fn an_abandoned_backfill_is_finished_by_the_next_connection(fixture: Fixture) {
    let (broker, format) = (fixture.connect().await, backfill_until_three_messages(&fixture));
    tokio::select! {
        result = fixture.migrate(format) => panic!("the backfill ended early: {result:?}"),
        () = wait_for_a_round_that_sees(0, &fixture, &broker) => {}
    }
    for _ in 0..3 {
        publish(&broker).await.unwrap();
    }
    assert_eq!(fixture.fields(&broker).await, (1, Some(fixture.version_after(1))));
    fixture.migrate(format).await.unwrap();
    assert_eq!(
        numbers(&broker, "SELECT min(n) FROM brimful.trial UNION ALL SELECT max(n) FROM brimful.trial").await,
        [0, 3]
    );
    assert_eq!(fixture.fields(&broker).await, (1, Some(fixture.version_after(2))));
}

async fn connections_that_migrate_at_once_apply_each_step_once(fixture: Fixture) {
    const STEPS: [Step; 4] = [
        CREATE_TRIAL,
        Step::additive("INSERT INTO brimful.trial VALUES (0)"),
        Step::backfill("UPDATE brimful.trial SET n = n + 1 WHERE n < 20"),
        Step::additive("UPDATE brimful.trial SET n = n * 2"),
    ];
    let brokers = join_all([(); 4].map(|()| fixture.connect())).await;
    join_all(brokers.iter().map(async |broker| tables(broker).migrate(extras(&STEPS)).await.unwrap())).await;
    assert_eq!(numbers(&brokers[0], "SELECT n FROM brimful.trial").await, [40]);
    assert_eq!(numbers(&brokers[0], "SELECT version FROM brimful.format_versions WHERE part = 'extras'").await, [4]);
}

macro_rules! on_both_databases {
    ($($case:ident,)*) => {
        $(mod $case {
            use super::{Fixture, in_time};

            #[tokio::test]
            async fn sqlite() {
                in_time("the case", super::$case(Fixture::sqlite())).await;
            }

            #[tokio::test]
            async fn postgres() {
                in_time("the case", super::$case(Fixture::postgres())).await;
            }
        })*
    };
}

on_both_databases! {
    first_steps_write_only_what_the_first_release_wrote,
    older_code_still_opens_and_works_after_an_additive_step,
    after_a_breaking_step_older_code_is_told_to_upgrade,
    a_breaking_step_in_another_crate_s_tables_stops_only_that_crate,
    a_failing_step_is_undone_and_the_steps_before_it_stay,
    publishers_get_through_between_the_rounds_of_a_backfill,
    an_abandoned_backfill_is_finished_by_the_next_connection,
    connections_that_migrate_at_once_apply_each_step_once,
}
