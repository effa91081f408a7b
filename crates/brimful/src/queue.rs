use std::sync::Arc;

use tracing::Instrument;

use crate::broker::contract::{Address, Backend, Claims, Outgoing};
use crate::gather::Gatherer;
use crate::json_field::FieldPath;
use crate::limits::{MAX_DEAD_LETTERS_PER_PAGE, check_name};
use crate::once::Records;
use crate::{Consumer, DeadLetterPage, Envelope, Error, ErrorKind, Member, Message, Result, Selection, Stats, trace};

/// A named line of messages, as one group of consumers sees it. Clones are cheap.
///
/// Every group gets every message, and the consumers of one group share the work. Publishing concerns no group; depths
/// and dead letters are each group's own.
#[derive(Clone, Debug)]
pub struct Queue {
    pub(crate) backend: Arc<dyn Backend>,
    gatherer: Arc<Gatherer>,
    pub(crate) address: Address,
    pub(crate) records: Records,
}

impl Queue {
    pub(crate) fn new(backend: Arc<dyn Backend>, gatherer: Arc<Gatherer>, records: &Records, name: &str) -> Self {
        Self { backend, gatherer, address: Address::new(name), records: records.named(name) }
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

    /// Names the field of a JSON body that gives the type when nothing else does. Dots go deeper, as in `event.kind`.
    /// The default is `type`.
    #[must_use]
    pub fn with_type_field(mut self, field: impl AsRef<str>) -> Self {
        self.address.type_field = FieldPath::new(field.as_ref());
        self
    }

    /// Names the field of a Redis stream's entries that holds the body. An entry without it becomes a JSON object of its
    /// fields. The default is `body`.
    #[must_use]
    pub fn with_body_field(mut self, field: impl AsRef<str>) -> Self {
        self.address.body_field = field.as_ref().into();
        self
    }

    /// With `true`, a Redis stream is read without a group: every consumer gets every entry, from
    /// [`Latest`](crate::Start::Latest) unless it is told otherwise. Retries wait in the process, and there are no dead
    /// letters.
    #[must_use]
    pub fn with_broadcast(mut self, broadcast: bool) -> Self {
        self.address.broadcast = broadcast;
        self
    }

    /// Names the envelopes to open on SQS. By default, both SNS's and EventBridge's are.
    #[must_use]
    pub fn with_unwrap(mut self, envelopes: impl IntoIterator<Item = Envelope>) -> Self {
        self.address.unwrap = envelopes.into_iter().collect();
        self
    }

    /// With `true`, a missing SQS queue and its dead-letter queue are created by the first publisher or consumer. Other
    /// brokers do so anyway.
    #[must_use]
    pub fn with_create(mut self, create: bool) -> Self {
        self.address.create = create;
        self
    }

    /// Names the SQS queue that takes this one's dead letters. The default is the target of its redrive policy.
    #[must_use]
    pub fn with_dead_letter_queue(mut self, name: impl AsRef<str>) -> Self {
        self.address.dead_letter_queue = Some(name.as_ref().into());
        self
    }

    /// The queue's name in the broker.
    pub fn name(&self) -> &str {
        &self.address.queue
    }

    /// The group's name.
    pub fn group(&self) -> &str {
        &self.address.group
    }

    /// Begins to set up a consumer of this queue, in this group.
    pub fn consumer(&self) -> Consumer {
        Consumer::new(self.clone())
    }

    /// Publishes a message, and gives its id once the broker has it. Concurrent calls share a round trip or a commit.
    ///
    /// If the future is dropped, the message may be published all the same.
    pub async fn publish(&self, message: Message) -> Result<String> {
        check_name("queue", self.name())?;
        message.check()?;
        let mut outgoing = Outgoing { content: message.content, delay: message.delay };
        let span = trace::sending(self, std::slice::from_mut(&mut outgoing));
        let published = self.gatherer.publish(&self.backend, &self.address, outgoing).instrument(span);
        published.await.unwrap_or_else(|| Err(unanswered()))
    }

    /// Publishes messages in order, and gives each one's id or error. One that is refused does not stop the others.
    pub async fn publish_all(&self, messages: impl IntoIterator<Item = Message>) -> Vec<Result<String>> {
        let mut accepted = Vec::new();
        let mut results = Vec::new();
        let named = check_name("queue", self.name());
        for message in messages {
            let checked = named.clone().and_then(|()| message.check());
            if checked.is_ok() {
                accepted.push(Outgoing { content: message.content, delay: message.delay });
            }
            results.push(checked.map(|()| String::new()));
        }
        if !accepted.is_empty() {
            let span = trace::sending(self, &mut accepted);
            let mut ids = self.backend.publish(&self.address, accepted).instrument(span).await.into_iter();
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

    /// A name that no consumer could have must not reach a broker, which may use it for something of its own.
    pub(crate) fn checked(&self) -> Result<&Address> {
        check_name("queue", self.name())?;
        check_name("group", self.group())?;
        Ok(&self.address)
    }
}

fn unanswered() -> Error {
    Error::unavailable("the broker did not say whether it has the message")
}

/// What the queue's broker promises for it.
pub fn claims_of(queue: &Queue) -> Claims {
    queue.backend.claims_for(&queue.address)
}
