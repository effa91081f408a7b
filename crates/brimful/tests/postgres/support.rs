use std::sync::Arc;
use std::time::Duration;

use brimful::broker::tracking::Tracker;
use brimful::broker::{Address, Delivery, KeyTurns, Membership, Outcome, ReceiveRequest, Source, Verdict};
use brimful::{Consumer, Context, Message, MessageFilter, MessageInfo, Queue, Raw, Subscription};
use brimful_testbed::Database;
pub use brimful_testbed::{eventually, in_time};
use tokio::sync::mpsc;
use tokio_postgres::{Client, NoTls};

pub async fn queue(url: &str) -> Queue {
    brimful::connect(url).await.unwrap().queue("q")
}

/// An application's own connection.
pub async fn client(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// Creates the schema as the first release does.
pub async fn create_format_1(database: &Database, owner: &str) {
    let sql = [
        &format!("CREATE SCHEMA brimful AUTHORIZATION {owner}; SET ROLE {owner};"),
        include_str!("../../../brokers/postgres/src/sql/tables.sql"),
        include_str!("../../../brokers/postgres/src/sql/publish.sql"),
        include_str!("../../../brokers/postgres/src/sql/enqueue.sql"),
        include_str!("../../../brokers/postgres/src/sql/groups.sql"),
        include_str!("../../../brokers/postgres/src/sql/leases.sql"),
        include_str!("../../../brokers/postgres/src/sql/store.sql"),
        "CREATE TABLE brimful.formats (part text PRIMARY KEY, version int NOT NULL);
         INSERT INTO brimful.formats VALUES ('queues', 1), ('store', 1)",
    ];
    client(&database.url()).await.batch_execute(&sql.concat()).await.unwrap();
}

/// How many pages of the schema have been read. A session reports its counts when it ends, so this waits for ours to end.
pub async fn pages_read(database: &Database) -> u64 {
    let ours = "SELECT count(*) FROM pg_stat_activity
                WHERE datname = current_database() AND application_name IN ('brimful', 'psql') AND pid <> pg_backend_pid()";
    eventually("our sessions to end", async || database.run(ours) == "0").await;
    // PostgreSQL 13 shows reports a little later, in their order. So wait until it shows one that is made now.
    database.run("CREATE TABLE IF NOT EXISTS marker ()");
    let scans = || database.run("SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'marker'");
    let before = scans();
    database.run("TABLE marker");
    eventually("the counts", async || scans() != before).await;
    let sql = "SELECT sum(heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read) FROM pg_statio_user_tables";
    database.run(sql).parse().unwrap()
}

pub async fn publish(queue: &Queue, messages: impl IntoIterator<Item = Message>) {
    assert!(queue.publish_all(messages).await.iter().all(Result::is_ok));
}

/// A source of the queue `q` on a connection of its own, to be called as the engine would.
pub async fn source(url: &str, change: impl FnOnce(&mut Membership)) -> Arc<dyn Source> {
    let mut membership = Membership::new("test", Duration::from_secs(600));
    change(&mut membership);
    brimful::connect(url).await.unwrap().backend().subscribe(&Address::new("q"), membership).await.unwrap()
}

/// Creates a group of the queue `q`.
pub async fn subscribe(url: &str, group: &str) {
    let (broker, membership) =
        (brimful::connect(url).await.unwrap(), Membership::new("test", Duration::from_secs(600)));
    broker.backend().subscribe(broker.queue("q").with_group(group).address(), membership).await.unwrap();
}

pub async fn tracker(url: &str) -> Arc<dyn Tracker> {
    brimful::connect(url).await.unwrap().backend().clone().tracker().unwrap()
}

pub async fn look(queue: &Queue, id: &str) -> MessageInfo {
    queue.message(id).await.unwrap().unwrap_or_else(|| panic!("{id} is not found"))
}

/// The ids on every page of a listing.
pub async fn list(queue: &Queue, filter: &MessageFilter) -> Vec<String> {
    let (mut ids, mut after) = (Vec::new(), None);
    loop {
        let page = queue.messages(filter, 500, after.as_deref()).await.unwrap();
        ids.extend(page.messages.into_iter().map(|message| message.id));
        let Some(next) = page.next else { return ids };
        after = Some(next);
    }
}

/// Lets keys take turns, with at most `window` messages of each in flight.
pub fn with_window(window: usize) -> impl Fn(&mut Membership) {
    move |membership| membership.key_turns.insert(KeyTurns::default()).window = Some(window)
}

/// Waits for up to `max` messages, and takes none that is set aside under `down`.
pub async fn receive(source: &Arc<dyn Source>, max: usize) -> Vec<Delivery> {
    let mut request = ReceiveRequest::new(max, Duration::from_secs(600));
    request.quotas = vec![("down".into(), 0)];
    in_time("a receive", source.receive(request)).await.unwrap()
}

pub async fn settle(source: &Arc<dyn Source>, deliveries: &[Delivery], verdict: Verdict) {
    let done: Vec<_> = deliveries.iter().map(|delivery| (delivery, &verdict)).collect();
    assert_eq!(source.settle(&done).await, vec![Outcome::Applied; done.len()]);
}

/// Retries after temporary errors, as a user would through an outage.
pub async fn publish_with_retries(queue: &Queue, body: &'static str) {
    eventually("a publish", async || {
        queue.publish(Message::new(body)).await.inspect_err(|error| assert!(error.is_temporary(), "{error:?}")).is_ok()
    })
    .await;
}

/// A consumer that acknowledges everything, and hands each message to the test.
pub struct Watcher {
    pub subscription: Subscription,
    seen: mpsc::UnboundedReceiver<Context>,
}

impl Watcher {
    pub async fn start(consumer: Consumer) -> Self {
        let (sender, seen) = mpsc::unbounded_channel();
        let consumer = consumer.receive_max_backoff(Duration::from_millis(200)).fallback(move |_: Raw, cx: Context| {
            std::future::ready(sender.send(cx).map_err(|_| "the test is over".into()))
        });
        let subscription = consumer.start().await.unwrap();
        subscription.wait_active().await.unwrap();
        Self { subscription, seen }
    }

    pub async fn next(&mut self) -> Context {
        in_time("a message", self.seen.recv()).await.unwrap()
    }

    pub async fn next_body(&mut self) -> String {
        String::from_utf8(self.next().await.body().to_vec()).unwrap()
    }
}
