//! What the cases about tracking share.

use std::sync::Arc;
use std::time::Duration;

use brimful::broker::tracking::{Acted, Mark, Output, Tracker};
use brimful::broker::{Delivery, Outcome, Verdict};
use brimful::{MessageFilter, MessageInfo, MessageState};

use crate::case::{Case, lacks};
use crate::source::TestSource;

/// How often a case looks for something that the broker's clock brings about.
const POLL: Duration = Duration::from_millis(20);

impl Case {
    pub(crate) fn lacks_tracking(&self) -> bool {
        lacks("tracking", self.capabilities().tracking)
    }

    pub(crate) fn tracker(&self) -> Arc<dyn Tracker> {
        self.broker.backend().clone().tracker().expect("a broker with tracking has a tracker")
    }

    /// The same queue, keeping its finished messages for this long.
    pub(crate) fn keeping(&self, keep: Duration) -> Self {
        let mut case = self.clone();
        case.queue = case.queue.with_keep_finished(keep);
        case
    }

    pub(crate) async fn look(&self, id: &str) -> MessageInfo {
        self.queue.message(id).await.unwrap().unwrap_or_else(|| panic!("{id} is not found"))
    }

    pub(crate) async fn states(&self, ids: &[String]) -> Vec<Option<MessageState>> {
        let mut states = Vec::new();
        for id in ids {
            states.push(self.queue.message(id).await.unwrap().map(|message| message.state));
        }
        states
    }

    pub(crate) async fn until_gone(&self, id: &str) {
        while self.queue.message(id).await.unwrap().is_some() {
            tokio::time::sleep(POLL).await;
        }
    }

    /// Every page of a listing, read `limit` messages at a time.
    pub(crate) async fn list(&self, filter: &MessageFilter, limit: usize) -> Vec<MessageInfo> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let page = self.queue.messages(filter, limit, after.as_deref()).await.unwrap();
            all.extend(page.messages);
            let Some(next) = page.next else { return all };
            after = Some(next);
        }
    }

    /// The bodies in a listing, sorted.
    pub(crate) async fn listed(&self, filter: MessageFilter) -> Vec<String> {
        let mut bodies = bodies_of(&self.list(&filter, 2).await);
        bodies.sort();
        bodies
    }

    /// Cancels without waiting for the consumer, as `Queue::cancel` would.
    pub(crate) async fn cancel(&self, id: &str) -> MessageInfo {
        match self.tracker().cancel(self.queue.address(), id).await.unwrap() {
            Acted::Applied(message) if message.state == MessageState::Cancelled => message,
            other => panic!("{other:?}"),
        }
    }

    pub(crate) async fn remove_expired(&self) {
        while self.tracker().remove_expired(self.queue.address()).await.unwrap() {}
    }
}

impl TestSource {
    pub async fn try_mark(&self, delivery: &Delivery, mark: Mark) -> Outcome {
        self.inner.mark(&[(delivery, &mark)]).await.remove(0)
    }

    pub async fn mark(&self, delivery: &Delivery, mark: Mark) {
        assert_eq!(self.try_mark(delivery, mark).await, Outcome::Applied);
    }
}

pub fn bodies_of(messages: &[MessageInfo]) -> Vec<String> {
    messages.iter().map(|message| String::from_utf8_lossy(&message.body).into()).collect()
}

pub fn in_state(state: MessageState) -> MessageFilter {
    MessageFilter::default().state(state)
}

pub fn with_key(key: &str) -> MessageFilter {
    MessageFilter::default().key(key)
}

pub fn done(result: &'static str) -> Verdict {
    Verdict::Done(Arc::new(Output { result: Some(result.into()), ..Output::default() }))
}

pub fn failed(reason: &str, after: Duration) -> Verdict {
    Verdict::Retry { after, reason: Some(reason.into()) }
}
