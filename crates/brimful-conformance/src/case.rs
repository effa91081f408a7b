//! What every case starts from.

use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use brimful::broker::{Capabilities, Delivery, KeyTurns, Membership, Start};
use brimful::{Broker, ErrorKind, Held, HeldBy, Message, Queue, Raw, Result};

use crate::expectations::Expectations;
use crate::fixture::Fixture;
use crate::source::TestSource;

/// A lease or a wait that outlasts every case.
pub const LONG: Duration = Duration::from_secs(600);
/// A lease or a wait whose end a case waits for.
pub const SHORT: Duration = Duration::from_millis(300);
/// A broker may round its clock down, so a lease or a wait need last only this share of its length.
pub const CLOCK_TOLERANCE: f32 = 0.98;
/// A backlog that a broker is unlikely to read or sort in one call.
pub const BACKLOG: usize = 2500;
/// A future that is still pending after this long counts as waiting.
const MOMENT: Duration = Duration::from_millis(50);
/// Depths that are not exact can lag by a minute, so they are read this many times, for 90 seconds in all.
const DEPTH_READS: usize = 900;
const DEPTH_READ_PAUSE: Duration = Duration::from_millis(100);

/// A connection, and a queue that no other case uses.
#[derive(Clone, Debug)]
pub struct Case {
    fixture: Rc<Fixture>,
    /// The name that the fixture opened the queue from.
    name: String,
    pub(crate) broker: Broker,
    pub(crate) queue: Queue,
}

impl Case {
    pub(crate) async fn connect(fixture: Rc<Fixture>, name: String) -> Self {
        let broker = (fixture.connect)().await.expect("the fixture could not connect");
        Self { queue: (fixture.open_queue)(&broker, &name), fixture, name, broker }
    }

    /// Drops this connection, and then opens the same queue on a new one.
    pub(crate) async fn reconnect(self) -> Self {
        let Self { fixture, name, broker, queue } = self;
        drop((broker, queue));
        Self::connect(fixture, name).await
    }

    /// The same queue, on a second connection if the broker is durable.
    pub(crate) async fn on_another_connection(&self) -> Self {
        if self.capabilities().durable { self.clone().reconnect().await } else { self.clone() }
    }

    /// The same queue, as another group sees it.
    pub(crate) fn in_group(&self, group: &str) -> Self {
        Self { queue: self.queue.clone().with_group(group), ..self.clone() }
    }

    /// A second queue on the same connection.
    pub(crate) fn with_another_queue(&self) -> Self {
        let name = format!("{}-other", self.name);
        Self { queue: (self.fixture.open_queue)(&self.broker, &name), name, ..self.clone() }
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.queue.capabilities()
    }

    pub(crate) fn expects(&self) -> Expectations {
        self.fixture.expectations
    }

    pub(crate) fn takes_delays(&self) -> bool {
        self.expects().takes_delays && !self.capabilities().always_ordered
    }

    pub(crate) fn lacks_groups(&self) -> bool {
        lacks("groups", self.capabilities().groups)
    }

    pub(crate) fn lacks_scheduling(&self) -> bool {
        lacks("scheduling", self.capabilities().scheduling)
    }

    /// For a case about scheduling and order together.
    pub(crate) fn lacks_scheduling_or_order(&self) -> bool {
        self.lacks_scheduling() || lacks("order per key", self.capabilities().key_order)
    }

    /// Whether the broker lacks order per key. If so, this checks that an ordered consumer is refused.
    pub(crate) async fn refuses_order(&self) -> bool {
        let lacks = lacks("order per key", self.capabilities().key_order);
        if lacks {
            let started = self.queue.consumer().ordered(true).fallback(|_: Raw| async { Ok(()) }).start().await;
            assert_eq!(started.unwrap_err().kind(), ErrorKind::Settings);
        }
        lacks
    }

    /// A message with this key, if the broker keeps keys.
    pub(crate) fn keyed(&self, body: impl Into<String>, key: &str) -> Message {
        Message::new(body.into()).with_key(if self.capabilities().metadata { key } else { "" })
    }

    pub(crate) async fn publish(&self, messages: impl IntoIterator<Item = Message>) -> Vec<String> {
        self.queue.publish_all(messages).await.into_iter().map(Result::unwrap).collect()
    }

    pub(crate) async fn publish_bodies(&self, bodies: &[&'static str]) -> Vec<String> {
        self.publish(bodies.iter().map(|body| Message::new(*body))).await
    }

    /// Each body's first letter is its key.
    pub(crate) async fn publish_keyed(&self, bodies: &[impl AsRef<str>]) {
        self.publish(bodies.iter().map(AsRef::as_ref).map(|body| self.keyed(body, &body[..1]))).await;
    }

    pub(crate) async fn subscribe(&self, lease: Duration) -> TestSource {
        self.subscribe_as(self.queue.group(), Start::Earliest, false, lease).await
    }

    /// The consumer that gets a message once the lease of `holder` has expired.
    pub(crate) async fn successor_of(&self, holder: &TestSource) -> TestSource {
        if self.expects().consumers_share_messages { self.subscribe(LONG).await } else { holder.clone() }
    }

    pub(crate) async fn subscribe_to_group(&self, group: &str) -> TestSource {
        self.subscribe_as(group, Start::Earliest, false, LONG).await
    }

    pub(crate) async fn subscribe_as(&self, group: &str, start: Start, ordered: bool, lease: Duration) -> TestSource {
        let case = self.in_group(group);
        case.subscribe_with(|member| (member.start, member.ordered, member.lease) = (start, ordered, lease)).await
    }

    pub(crate) async fn subscribe_in_turns(&self, turns: KeyTurns) -> TestSource {
        self.subscribe_with(|member| member.key_turns = Some(turns)).await
    }

    /// Joins the case's group, with a long lease unless `adjust` changes it.
    pub(crate) async fn subscribe_with(&self, adjust: impl FnOnce(&mut Membership)) -> TestSource {
        self.try_subscribe_with(adjust).await.unwrap()
    }

    pub(crate) async fn try_subscribe_with(&self, adjust: impl FnOnce(&mut Membership)) -> Result<TestSource> {
        let mut membership = Membership::new(format!("member-{}", fastrand::u32(..)), LONG);
        adjust(&mut membership);
        self.broker.backend().subscribe(self.queue.address(), membership).await.map(TestSource::new)
    }

    /// Receives the messages that have these ids, and gives them in the order of the ids.
    pub(crate) async fn receive_published(&self, source: &TestSource, ids: &[String]) -> Vec<Delivery> {
        let mut received = source.receive(ids.len()).await;
        if !self.expects().delivers_in_publish_order {
            received.sort_by_key(|delivery| ids.iter().position(|id| *id == *delivery.id));
        }
        received
    }

    /// The ids of these deliveries. Checks that they are the published ids, if that is expected.
    #[track_caller]
    pub(crate) fn ids_of<'a>(
        &self,
        received: impl IntoIterator<Item = &'a Delivery>,
        published: &[String],
    ) -> Vec<String> {
        let ids: Vec<_> = received.into_iter().map(|delivery| delivery.id.to_string()).collect();
        if self.expects().publish_gives_delivery_id {
            assert_eq!(ids, published);
        }
        ids
    }

    /// Compares two lists. Their order matters only if publish order is expected.
    #[track_caller]
    pub(crate) fn assert_same(&self, found: &[impl AsRef<str>], expected: &[impl AsRef<str>]) {
        let mut both: [Vec<_>; 2] =
            [found.iter().map(AsRef::as_ref).collect(), expected.iter().map(AsRef::as_ref).collect()];
        if !self.expects().delivers_in_publish_order {
            both.iter_mut().for_each(|texts| texts.sort_unstable());
        }
        assert_eq!(both[0], both[1]);
    }

    pub(crate) async fn assert_held(&self, expected: &[(Option<&str>, HeldBy, u64)]) {
        let expected = expected.iter().map(|(route, by, count)| Held::new(route.map(Into::into), *by, *count));
        assert_eq!(self.queue.stats().await.unwrap().held, expected.collect::<Vec<_>>());
    }

    /// Checks the ready, delayed, in-flight and dead counts, except any that the broker does not report.
    pub(crate) async fn assert_depths(&self, group: &str, expected: [u64; 4]) {
        let queue = self.queue.clone().with_group(group);
        if !self.capabilities().exact_depths {
            let [ready, delayed, in_flight, dead] = expected;
            for _ in 0..DEPTH_READS {
                let stats = queue.stats().await.unwrap();
                let hidden = stats.delayed.zip(stats.in_flight).map(|(delayed, in_flight)| delayed + in_flight);
                let (hidden, expected_hidden) = match stats.in_flight {
                    Some(_) => (hidden, delayed + in_flight),
                    None => (stats.delayed, delayed),
                };
                if [stats.ready, hidden, stats.dead] == [ready, expected_hidden, dead].map(Some) {
                    return;
                }
                tokio::time::sleep(DEPTH_READ_PAUSE).await;
            }
        }
        let stats = queue.stats().await.unwrap();
        let reported = [stats.ready, stats.delayed, stats.in_flight, stats.dead];
        assert!(
            reported.iter().zip(expected).all(|(count, expected)| count.is_none_or(|count| count == expected)),
            "{stats:?}, not {expected:?}"
        );
    }
}

/// `count` bodies, such as `a0`, `a1` and `a2`.
pub fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}

/// A message whose key is its body's first letter.
pub fn keyed(body: &'static str) -> Message {
    Message::new(body).with_key(&body[..1])
}

/// Keys take turns, and each may have this many messages leased.
pub fn window(size: usize) -> KeyTurns {
    let mut turns = KeyTurns::default();
    turns.window = Some(size);
    turns
}

/// Whether the broker lacks something that the case needs. If so, this prints that the case does not apply.
pub fn lacks(what: &str, has_it: bool) -> bool {
    if !has_it {
        let thread = std::thread::current();
        // The test harness would capture `eprintln!`, and hide it because the case passes.
        let _ = writeln!(std::io::stderr(), "{}: not applicable without {what}", thread.name().unwrap_or(""));
    }
    !has_it
}

/// Asserts that `future` is still waiting after a moment.
pub async fn assert_waits(future: impl Future) {
    assert!(tokio::time::timeout(MOMENT, future).await.is_err(), "it did not wait");
}
