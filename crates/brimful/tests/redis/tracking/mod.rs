//! Finding messages and acting on them, where a stream differs from other brokers.

mod servers;
mod sharing;
mod tidying;
mod work;

use std::sync::Arc;
use std::time::Duration;

use brimful::broker::tracking::{Acted, Output, Tracker};
use brimful::broker::{Address, Delivery, KeyTurns, Membership, Outcome, ReceiveRequest, Source, Verdict};
use brimful::{Message, MessageFilter, MessageInfo, MessageState, Queue};

use crate::support::LONG;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Plain,
    Ordered,
    Fair,
}

const MODES: [Mode; 3] = [Mode::Plain, Mode::Ordered, Mode::Fair];

/// A consumer that does only what a test tells it to.
struct Driven(Arc<dyn Source>);

impl Driven {
    async fn join(queue: &Queue, mode: Mode) -> Self {
        Self::at(queue, queue.address(), mode).await
    }

    async fn trimming(queue: &Queue, mode: Mode) -> Self {
        let mut address = queue.address().clone();
        address.options.set("trim", "true");
        Self::at(queue, &address, mode).await
    }

    async fn at(queue: &Queue, address: &Address, mode: Mode) -> Self {
        let mut membership = Membership::new("me", LONG);
        membership.ordered = mode == Mode::Ordered;
        membership.key_turns = (mode == Mode::Fair).then(KeyTurns::default);
        Self(queue.backend().subscribe(address, membership).await.unwrap())
    }

    async fn poll(&self, max: usize) -> Vec<Delivery> {
        self.0.receive(ReceiveRequest::new(max, Duration::from_millis(20))).await.unwrap()
    }

    async fn receive(&self, count: usize) -> Vec<Delivery> {
        let mut received = Vec::new();
        while received.len() < count {
            let request = ReceiveRequest::new((count - received.len()).min(1000), LONG);
            received.extend(self.0.receive(request).await.unwrap());
        }
        received
    }

    async fn sort(&self) {
        self.poll(0).await;
        while self.0.is_sorting() {
            self.poll(0).await;
        }
    }

    async fn settle(&self, deliveries: &[Delivery], verdict: Verdict) {
        for part in deliveries.chunks(self.0.capabilities().per_write) {
            let done: Vec<_> = part.iter().map(|delivery| (delivery, &verdict)).collect();
            assert!(self.0.settle(&done).await.iter().all(|outcome| *outcome == Outcome::Applied));
        }
    }
}

fn done(result: &'static str) -> Verdict {
    Verdict::Done(Arc::new(Output { result: Some(result.into()), ..Output::default() }))
}

fn failed(after: Duration) -> Verdict {
    Verdict::Retry { after, reason: Some("no stock".into()) }
}

fn dead() -> Verdict {
    Verdict::Dead { reason: "given up".into(), attempts: 1 }
}

fn keyed(key: impl ToString) -> Message {
    Message::new(key.to_string()).with_key(key.to_string())
}

fn tracker(queue: &Queue) -> Arc<dyn Tracker> {
    queue.backend().clone().tracker().unwrap()
}

async fn publish(queue: &Queue, messages: impl IntoIterator<Item = Message>) -> Vec<String> {
    queue.publish_all(messages).await.into_iter().map(Result::unwrap).collect()
}

async fn look(queue: &Queue, id: &str) -> MessageInfo {
    queue.message(id).await.unwrap().unwrap_or_else(|| panic!("{id} is not found"))
}

/// Cancels without waiting for the consumer.
async fn cancel(queue: &Queue, id: &str) {
    let acted = tracker(queue).cancel(queue.address(), id).await.unwrap();
    assert!(matches!(acted, Acted::Applied(_)), "{acted:?}");
}

async fn remove_expired(queue: &Queue) {
    while tracker(queue).remove_expired(queue.address()).await.unwrap() {}
}

async fn list(queue: &Queue, filter: MessageFilter, limit: usize) -> Vec<MessageInfo> {
    let (mut all, mut after) = (Vec::new(), None);
    loop {
        let page = queue.messages(&filter, limit, after.as_deref()).await.unwrap();
        all.extend(page.messages);
        after = page.next;
        if after.is_none() {
            return all;
        }
    }
}

/// The states of a key's messages, sorted by name.
async fn states_of_key(queue: &Queue, key: &str) -> Vec<MessageState> {
    let messages = list(queue, MessageFilter::default().key(key), 2).await;
    let mut states: Vec<_> = messages.into_iter().map(|message| message.state).collect();
    states.sort_by_key(|state| state.as_str());
    states
}
