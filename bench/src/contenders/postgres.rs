//! The contenders that need a PostgreSQL.

use anyhow::{Result, ensure};
use brimful_bench_common::load::{self, Ledger};
use brimful_bench_common::measure::{Sample, Stopwatch};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls};

use super::job_queues::JobQueue;
use super::{BARE_BATCH, Backlog, LOAD_BATCH, Scheduling, ours};

/// The bare loop's table. Its only index is the primary key, which is fastest when everything is ready.
const TABLE: &str = "CREATE TABLE messages (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, visible_at timestamptz NOT NULL DEFAULT now(), body bytea NOT NULL)";

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum OnPostgres {
    Brimful { keyed: bool, backlog: Backlog },
    Scheduling(Scheduling),
    Bare,
    River,
}

impl OnPostgres {
    /// What `bench/prepare` must install for this contender.
    pub fn needs(self) -> &'static [&'static str] {
        match self {
            Self::River => &["postgres", "river"],
            _ => &["postgres"],
        }
    }

    /// Fills an empty database with what this contender expects to find.
    pub fn load(self, url: &str, messages: usize) -> Result<()> {
        match self {
            Self::Brimful { keyed, backlog } => Runtime::new()?.block_on(ours::load(url, messages, keyed, backlog)),
            Self::Scheduling(side) => Runtime::new()?.block_on(side.load(url, messages)),
            Self::Bare => Runtime::new()?.block_on(fill(url, messages)),
            Self::River => JobQueue::River.load(url, messages),
        }
    }

    pub fn run(self, url: &str, messages: usize) -> Result<Sample> {
        match self {
            Self::Brimful { keyed, backlog } => Runtime::new()?.block_on(brimful(url, messages, keyed, backlog)),
            Self::Scheduling(side) => Runtime::new()?.block_on(side.run(url, messages)),
            Self::Bare => Runtime::new()?.block_on(lease_and_delete(url, messages)),
            Self::River => JobQueue::River.run(url, messages),
        }
    }
}

async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// The clock stops on Brimful's own count of confirmations, so PostgreSQL is asked whether it agrees.
async fn brimful(url: &str, messages: usize, keyed: bool, backlog: Backlog) -> Result<Sample> {
    let sample = ours::stored(url, messages, keyed).await?;
    let left: i64 = connect(url).await?.query_one_scalar("SELECT count(*) FROM brimful.messages", &[]).await?;
    let expected = match backlog {
        Backlog::None => 0,
        Backlog::Delayed(count) | Backlog::Blocked(count) => count,
    };
    ensure!(left == expected as i64, "{left} messages are left, and not {expected}");
    Ok(sample)
}

async fn fill(url: &str, messages: usize) -> Result<()> {
    let client = connect(url).await?;
    client.batch_execute(TABLE).await?;
    for first in (0..messages).step_by(LOAD_BATCH) {
        let bodies: Vec<_> = (first..messages).take(LOAD_BATCH).map(load::body).collect();
        client.execute("INSERT INTO messages (body) SELECT unnest($1::bytea[])", &[&bodies]).await?;
    }
    Ok(())
}

async fn lease_and_delete(url: &str, messages: usize) -> Result<Sample> {
    let (client, ledger) = (connect(url).await?, Ledger::new(messages));
    let lease = format!(
        "UPDATE messages SET visible_at = now() + interval '30 s'
         WHERE id = ANY (ARRAY(
             SELECT id FROM messages WHERE visible_at <= now() ORDER BY id LIMIT {BARE_BATCH} FOR UPDATE SKIP LOCKED))
         RETURNING id, body"
    );
    let lease = client.prepare(&lease).await?;
    let delete = client.prepare("DELETE FROM messages WHERE id = ANY ($1)").await?;
    let stopwatch = Stopwatch::start();
    loop {
        let leased = client.query(&lease, &[]).await?;
        if leased.is_empty() {
            break;
        }
        leased.iter().try_for_each(|row| ledger.handle(row.get(1)))?;
        client.execute(&delete, &[&leased.iter().map(|row| row.get(0)).collect::<Vec<i64>>()]).await?;
    }
    let sample = stopwatch.stop(messages)?;
    ledger.check().and(Ok(sample))
}
