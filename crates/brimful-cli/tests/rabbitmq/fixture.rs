//! A queue's name on the shared node, a client that stands for another team's, and a handler that a test answers for.

use std::time::Duration;

use brimful::{Consumer, Context, Failure, Message, Queue, Raw};
use brimful_testbed::{RabbitMq, eventually, in_time};
use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};
use tokio::sync::{RwLock, RwLockReadGuard, mpsc, oneshot};

use crate::support::Project;

/// A lease, a wait or a drain that outlasts every test.
pub const LONG: Duration = Duration::from_secs(1200);

/// A test that disturbs the whole node takes this for writing.
pub static NODE: RwLock<()> = RwLock::const_new(());

pub struct Fixture {
    pub server: &'static RabbitMq,
    pub name: String,
    pub dead_name: String,
    pub channel: Channel,
    _turn: Option<RwLockReadGuard<'static, ()>>,
}

pub fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

pub fn table(entries: &[(&str, AMQPValue)]) -> FieldTable {
    entries
        .iter()
        .map(|(name, value)| ((*name).into(), value.clone()))
        .collect::<std::collections::BTreeMap<_, _>>()
        .into()
}

/// The arguments of a quorum queue that drops a message at its third return.
pub fn with_low_delivery_limit() -> [(&'static str, AMQPValue); 2] {
    [("x-queue-type", text("quorum")), ("x-delivery-limit", 2.into())]
}

impl Fixture {
    pub async fn new() -> Self {
        RabbitMq::shared();
        let turn = NODE.read().await;
        Self { _turn: Some(turn), ..Self::on_a_node_that_is_locked().await }
    }

    pub async fn on_a_node_that_is_locked() -> Self {
        let (server, name) = (RabbitMq::shared(), format!("test-{:x}", fastrand::u64(..)));
        let connection = Connection::connect(&format!("{}/%2f", server.url()), Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        Self { server, dead_name: format!("{name}-dlq"), name, channel, _turn: None }
    }

    /// It fails if the queue exists with other arguments.
    pub async fn declare(&self, name: &str, arguments: &[(&str, AMQPValue)]) {
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        self.channel.queue_declare(name.into(), durable, table(arguments)).await.unwrap();
    }

    pub async fn send(&self, name: &str, body: &str, properties: BasicProperties) {
        let sent = self.channel.basic_publish("".into(), name.into(), Default::default(), body.as_bytes(), properties);
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    }

    /// The messages that are ready, and the consumers.
    pub async fn counts(&self, name: &str) -> (u32, u32) {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = self.channel.queue_declare(name.into(), passive, table(&[])).await.unwrap();
        (queue.message_count(), queue.consumer_count())
    }

    pub async fn reaches(&self, name: &str, depth: u32) {
        eventually(&format!("a depth of {depth}"), async || self.counts(name).await.0 == depth).await;
    }

    /// Waits for a message, and takes it for good.
    pub async fn take(&self, name: &str) -> lapin::message::Delivery {
        let mut taken = None;
        let try_once = async || {
            taken = self.channel.basic_get(name.into(), BasicGetOptions { no_ack: true }).await.unwrap();
            taken.is_some()
        };
        eventually("a message", try_once).await;
        taken.unwrap().delivery
    }

    pub async fn queue(&self) -> Queue {
        self.queue_at(&self.server.url()).await
    }

    pub async fn queue_at(&self, url: &str) -> Queue {
        brimful::connect(url).await.unwrap().queue(&self.name)
    }

    /// The binary, with this queue as `q`.
    pub fn project(&self, settings: &str) -> Project {
        self.project_at(&self.server.url(), settings)
    }

    pub fn project_at(&self, url: &str, settings: &str) -> Project {
        Project::with_queue(&format!("broker: '{url}', name: {}, {settings}", self.name))
    }
}

/// Publishes the bodies `0`, `1` and so on.
pub async fn publish_numbers(queue: &Queue, count: usize) {
    let results = queue.publish_all((0..count).map(|number| Message::new(number.to_string()))).await;
    results.into_iter().collect::<brimful::Result<Vec<_>>>().unwrap();
}

/// A run of a handler, which goes on until it is answered.
pub struct Run {
    pub cx: Context,
    answer: oneshot::Sender<Result<(), Failure>>,
}

impl Run {
    /// The body and the attempt.
    pub fn is(&self) -> (&str, u32) {
        (str::from_utf8(self.cx.body()).unwrap(), self.cx.attempt())
    }

    pub fn succeed(self) {
        let _ = self.answer.send(Ok(()));
    }

    pub fn fail(self, failure: Failure) {
        let _ = self.answer.send(Err(failure));
    }

    pub async fn is_stopped(&mut self) {
        in_time("the handler's end", self.answer.closed()).await;
    }
}

pub struct Runs(mpsc::UnboundedReceiver<Run>);

impl Runs {
    pub async fn next(&mut self) -> Run {
        in_time("a run", self.0.recv()).await.unwrap()
    }

    pub async fn take(&mut self, count: usize) -> Vec<Run> {
        let mut runs = Vec::new();
        while runs.len() < count {
            runs.push(self.next().await);
        }
        runs
    }

    pub fn are_none(&self) -> bool {
        self.0.is_empty()
    }
}

pub fn consumer(queue: &Queue) -> (Consumer, Runs) {
    let (started, runs) = mpsc::unbounded_channel();
    let handler = move |_: Raw, cx: Context| {
        let (answer, answered) = oneshot::channel();
        let _ = started.send(Run { cx, answer });
        async { answered.await.unwrap_or_else(|_| Err(Failure::retry("the test gave no answer"))) }
    };
    (queue.consumer().lease(LONG).timeout(LONG).fallback(handler), Runs(runs))
}
