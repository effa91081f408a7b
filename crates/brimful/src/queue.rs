use std::sync::Arc;

use brimful_broker::limits::check_name;
use brimful_broker::tracking::Published;
use brimful_broker::{
    Address, Backend, Capabilities, DeadLetterPage, Error, ErrorKind, FieldPath, Member, Outgoing, Priority, Result,
    Selection, Stats,
};
use bytes::Bytes;
use tracing::Instrument;

use crate::brokers::Broker;
use crate::consumer::Consumer;
use crate::message::Message;
use crate::once::store_handle::StoreHandle;
use crate::publish_batcher::{self, PublishBatcher};
use crate::trace;
use crate::tracking::TRACKING_BROKERS;

pub(crate) const MAX_DEAD_LETTERS_PER_PAGE: usize = 1000;

type Checked = (Vec<Outgoing>, Vec<Result<Published>>);

/// A named sequence of messages, as one group of consumers sees it. Clones are cheap.
///
/// Every group gets every message, and the consumers of one group share the work. Publishing concerns no group; depths
/// and dead letters are each group's own.
#[derive(Clone, Debug)]
pub struct Queue {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) batcher: Arc<PublishBatcher>,
    pub(crate) address: Address,
    pub(crate) store: StoreHandle,
    /// Whether a broadcast was asked for, even of a broker that has none. A consumer then refuses to start.
    pub(crate) broadcast: bool,
    /// The first option given that the broker does not take. Every call fails with its name.
    pub(crate) unknown_option: Option<Arc<str>>,
}

impl Queue {
    pub(crate) fn new(broker: &Broker, name: &str) -> Self {
        Self {
            backend: broker.backend.clone(),
            batcher: broker.batcher.clone(),
            address: Address::new(name),
            store: broker.store.named(name),
            broadcast: false,
            unknown_option: None,
        }
    }

    /// The same queue as another group sees it. Each service needs a group of its own.
    #[must_use]
    pub fn with_group(mut self, group: impl AsRef<str>) -> Self {
        self.address.group = group.as_ref().into();
        self
    }

    /// Names the header that gives the type of a message published without one. The default is `type`.
    #[must_use]
    pub fn with_type_header(mut self, header: impl AsRef<str>) -> Self {
        self.address.type_header = header.as_ref().into();
        self
    }

    /// Names the field of a JSON body that gives the type when nothing else does. Dots go deeper and a number
    /// enters an array, as in `Records.0.eventName`. The default is `type`.
    #[must_use]
    pub fn with_type_field(mut self, field: impl AsRef<str>) -> Self {
        self.address.type_field = FieldPath::new(field.as_ref());
        self
    }

    /// Sets one of the broker's [own options](Capabilities::options) for this queue. If the broker does not take it,
    /// every call on the queue fails. The built-in brokers' options have typed methods, such as [`Self::with_create`].
    #[must_use]
    pub fn with_option(mut self, name: &str, value: impl AsRef<str>) -> Self {
        if self.takes_option(name) {
            self.address.options.set(name, value.as_ref());
        } else {
            self.unknown_option.get_or_insert(name.into());
        }
        self
    }

    pub(crate) fn takes_option(&self, name: &str) -> bool {
        self.capabilities().options.contains(&name)
    }

    /// The queue's name in the broker.
    pub fn name(&self) -> &str {
        &self.address.queue
    }

    /// The group's name.
    pub fn group(&self) -> &str {
        &self.address.group
    }

    /// What the broker can do for this queue.
    pub fn capabilities(&self) -> Capabilities {
        self.backend.queue_capabilities(&self.address)
    }

    /// The [`Broker::backend`] of this queue's broker.
    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    /// This queue and group as the contract names them, for calls on [`Broker::backend`].
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Begins to set up a consumer of this queue, in this group.
    pub fn consumer(&self) -> Consumer {
        Consumer::new(self.clone())
    }

    /// Publishes a message, and gives its id once the broker has it. Concurrent calls share a round trip or a commit.
    ///
    /// If the future is dropped, the message may be published all the same.
    pub async fn publish(&self, message: Message) -> Result<String> {
        self.publish_detailed(message).await.map(|published| published.id)
    }

    /// The same as [`publish`](Self::publish), and tells whether a waiting message [absorbed](Message::with_unique_key) it.
    pub async fn publish_detailed(&self, message: Message) -> Result<Published> {
        self.check_for_publishing()?;
        self.check_message(&message)?;
        let mut outgoing = message.into_outgoing();
        let span = trace::sending(self, std::slice::from_mut(&mut outgoing));
        let published = self.batcher.publish(&self.backend, &self.address, outgoing).instrument(span);
        published.await.unwrap_or_else(|| Err(unanswered()))
    }

    /// Publishes messages in order, and gives each one's id or error. One that is refused does not stop the others.
    pub async fn publish_all(&self, messages: impl IntoIterator<Item = Message>) -> Vec<Result<String>> {
        let checked = self.check_all(messages);
        self.publish_checked(checked).await.into_iter().map(|published| Ok(published?.id)).collect()
    }

    /// The same as [`publish_all`](Self::publish_all), and tells of each whether a waiting message absorbed it.
    pub async fn publish_all_detailed(&self, messages: impl IntoIterator<Item = Message>) -> Vec<Result<Published>> {
        let checked = self.check_all(messages);
        self.publish_checked(checked).await
    }

    /// Gives the messages that pass, and for each message its error or a blank answer.
    fn check_all(&self, messages: impl IntoIterator<Item = Message>) -> Checked {
        let mut accepted = Vec::new();
        let mut results = Vec::new();
        let is_valid = self.check_for_publishing();
        for message in messages {
            let checked = is_valid.clone().and_then(|()| self.check_message(&message));
            if checked.is_ok() {
                accepted.push(message.into_outgoing());
            }
            results.push(checked.map(|()| Published::stored(String::new())));
        }
        (accepted, results)
    }

    async fn publish_checked(&self, (mut accepted, mut results): Checked) -> Vec<Result<Published>> {
        if !accepted.is_empty() {
            let span = trace::sending(self, &mut accepted);
            let mut ids =
                publish_batcher::send(&self.backend, &self.address, accepted).instrument(span).await.into_iter();
            for result in results.iter_mut().filter(|result| result.is_ok()) {
                *result = ids.next().unwrap_or_else(|| Err(unanswered()));
            }
        }
        results
    }

    /// The group's depths. Before the group exists, they show what waits for it.
    pub async fn stats(&self) -> Result<Stats> {
        self.backend.stats(self.checked()?).await
    }

    /// Waits until the group has nothing ready, delayed or in flight. Dead letters do not count.
    pub async fn wait_idle(&self) -> Result<()> {
        self.backend.wait_idle(self.checked()?).await
    }

    /// A page of the group's dead letters. `after` is `None` for the first page, and then the last page's
    /// [`next`](DeadLetterPage::next). A page ends at `limit`, at 1,000 messages or at about 8 MiB. SQS cannot page, and
    /// gives one sample.
    pub async fn dead_letters(&self, limit: usize, after: Option<&str>) -> Result<DeadLetterPage> {
        self.backend.dead_letters(self.checked()?, limit.clamp(1, MAX_DEAD_LETTERS_PER_PAGE), after).await
    }

    /// Puts dead letters at the end of the queue, for this group alone, with their ids kept and their attempts reset.
    /// Gives how many there were.
    pub async fn redrive(&self, which: Selection) -> Result<u64> {
        self.backend.redrive(self.checked()?, which).await
    }

    /// Redrives one dead letter with a corrected body, under its id. It fails with [`ErrorKind::NotFound`] if there is none.
    pub async fn redrive_with_body(&self, id: impl AsRef<str>, body: impl Into<Bytes>) -> Result<()> {
        let (id, corrected) = (id.as_ref(), Message::new(body));
        corrected.check()?;
        if self.backend.redrive_with_body(self.checked()?, id, corrected.content.body).await? {
            return Ok(());
        }
        Err(Error::new(ErrorKind::NotFound, format!("queue {:?} has no dead letter {id:?}", self.name())))
    }

    /// Deletes dead letters for good, and gives how many there were.
    pub async fn delete_dead_letters(&self, which: Selection) -> Result<u64> {
        self.backend.delete_dead_letters(self.checked()?, which).await
    }

    /// The names of the queue's groups, sorted.
    pub async fn groups(&self) -> Result<Vec<String>> {
        self.backend.groups(self.checked()?).await
    }

    /// Drops this group, with its backlog and its dead letters. A consumer that is still running creates it anew.
    pub async fn remove_group(&self) -> Result<()> {
        if self.backend.remove_group(self.checked()?).await? {
            return Ok(());
        }
        Err(Error::new(ErrorKind::NotFound, format!("queue {:?} has no group {:?}", self.name(), self.group())))
    }

    /// The group's members in the order that they joined, and the partitions of each. `None` if the broker has no
    /// partitions.
    pub async fn assignment(&self) -> Result<Option<Vec<Member>>> {
        self.backend.assignment(self.checked()?).await
    }

    /// Checks its names and options, without reaching the broker. Every call does this too.
    pub fn check(&self) -> Result<()> {
        self.checked().map(drop)
    }

    /// The address, once it is known to be valid. A broker may use an invalid name for something of its own.
    pub(crate) fn checked(&self) -> Result<&Address> {
        self.check_for_publishing()?;
        check_name("group", self.group())?;
        Ok(&self.address)
    }

    pub(crate) fn check_message(&self, message: &Message) -> Result<()> {
        if message.priority != Priority::Normal && !self.capabilities().scheduling {
            let remedy = "publish to a queue of its own for each priority, or use SQLite, PostgreSQL or a Redis stream";
            let problem = format!("{} has no priorities; {remedy}", self.capabilities().name);
            return Err(Error::new(ErrorKind::InvalidMessage, problem));
        }
        if message.content.unique_key().is_some() && !self.capabilities().tracking {
            let remedy = format!("use {TRACKING_BROKERS}, or an idempotency key to drop repeats");
            let problem = format!("{} has no unique keys; {remedy}", self.capabilities().name);
            return Err(Error::new(ErrorKind::InvalidMessage, problem));
        }
        message.check()
    }

    /// Publishing concerns no group, so the group's name is not checked.
    pub(crate) fn check_for_publishing(&self) -> Result<()> {
        check_name("queue", self.name())?;
        if !self.address.keep_finished.is_zero() && !self.capabilities().tracking {
            let problem =
                format!("queue {:?}: {} cannot keep finished messages", self.name(), self.capabilities().name);
            return Err(Error::settings(format!("{problem}; remove `keep_finished`, or use {TRACKING_BROKERS}")));
        }
        let Some(option) = &self.unknown_option else { return Ok(()) };
        let Capabilities { name: broker, options, .. } = self.capabilities();
        let taken = if options.is_empty() { "none".to_owned() } else { options.join(", ") };
        Err(Error::settings(format!("queue {:?}: {broker} has no option {option:?}; it takes {taken}", self.name())))
    }
}

fn unanswered() -> Error {
    Error::unavailable("the broker did not say whether it has the message")
}
