//! A broker of one queue, small enough to trust, whose every call can be delayed or spoiled by a script.

// The simulation and the behaviour tests each use a part.
#![allow(dead_code)]

mod ledger;
mod line;

use std::sync::Arc;
use std::time::Duration;

use brimful::__private::broker_over;
use brimful::__private::contract::{
    Address, Backend, Claims, Inspector, Limits, Membership, Outgoing, Publisher, Source, async_trait,
};
use brimful::{DeadLetterPage, ErrorKind, Queue, Result, Selection, Stats};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

pub use self::ledger::{Ledger, Status};

/// How the broker lends to an ordered consumer. Either way, a key is blocked while any of its messages is lent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keys {
    /// It does not claim to keep order.
    Unordered,
    /// Only a key's oldest message, as SQLite does.
    Heads,
    /// Several of a key in one receive, as SQS FIFO does.
    Runs,
}

/// A call that the script is asked about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Receive,
    Extend(usize),
    Settle(usize),
}

/// What happens to one call.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The way to the broker.
    pub there: Duration,
    /// The way back.
    pub back: Duration,
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    Fail,
    Hang,
    Panic,
    ApplyThenFail,
    ApplyThenHang,
    /// These entries of a write fail, and the rest apply.
    Entries(Vec<(usize, ErrorKind)>),
}

impl From<Trouble> for Plan {
    fn from(trouble: Trouble) -> Self {
        Self { trouble: Some(trouble), ..Self::default() }
    }
}

type Script = Box<dyn FnMut(Call) -> Plan + Send>;

#[derive(Clone)]
pub struct Model(Arc<Shared>);

struct Shared {
    keys: Keys,
    limits: Limits,
    ledger: Mutex<Ledger>,
    script: Mutex<Script>,
    changed: Notify,
}

impl Model {
    pub fn new(keys: Keys) -> Self {
        Self::with_limits(keys, Limits::new(10, 10, 1))
    }

    pub fn with_limits(keys: Keys, limits: Limits) -> Self {
        let script: Script = Box::new(|_| Plan::default());
        let (ledger, script) = (Mutex::new(Ledger::new()), Mutex::new(script));
        Self(Arc::new(Shared { keys, limits, ledger, script, changed: Notify::new() }))
    }

    pub fn queue(&self) -> Queue {
        broker_over(Arc::new(self.clone())).queue("model")
    }

    pub fn script(&self, script: impl FnMut(Call) -> Plan + Send + 'static) {
        *self.0.script.lock() = Box::new(script);
    }

    /// Applies `plan` to the first call that `chosen` picks, and leaves all others alone.
    pub fn once(&self, chosen: fn(Call) -> bool, plan: impl Into<Plan>) {
        let mut plan = Some(plan.into());
        self.script(move |call| plan.take_if(|_| chosen(call)).unwrap_or_default());
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.ledger.lock()
    }

    /// Ends a message's lease without telling its holder.
    pub fn revoke(&self, message: usize) {
        self.change(|ledger| ledger.revoke(message));
    }

    fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let result = change(&mut self.ledger());
        self.0.changed.notify_waiters();
        result
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Model({:?})", self.0.keys)
    }
}

#[async_trait]
impl Backend for Model {
    fn claims(&self) -> Claims {
        Claims {
            key_order: self.0.keys != Keys::Unordered,
            groups: false,
            ..Claims::of_own_storage("the model", false)
        }
    }

    async fn subscribe(&self, _: &Address, membership: Membership) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(line::Line { model: self.clone(), membership }))
    }
}

#[async_trait]
impl Publisher for Model {
    async fn publish(&self, _: &Address, messages: Vec<Outgoing>) -> Vec<Result<String>> {
        self.change(|ledger| messages.into_iter().map(|message| Ok(ledger.add(message).to_string())).collect())
    }
}

#[async_trait]
impl Inspector for Model {
    async fn wait_idle(&self, _: &Address) -> Result<()> {
        loop {
            let changed = self.0.changed.notified();
            if self.ledger().messages.iter().all(|message| message.status.is_final()) {
                return Ok(());
            }
            changed.await;
        }
    }

    async fn queues(&self) -> Result<Vec<String>> {
        unreachable!("tests read the ledger instead")
    }

    async fn stats(&self, _: &Address) -> Result<Stats> {
        let mut stats = Stats::default();
        stats.ready = Some(self.ledger().messages.iter().filter(|message| !message.status.is_final()).count() as u64);
        Ok(stats)
    }

    async fn dead_letters(&self, _: &Address, _: usize, _: Option<&str>) -> Result<DeadLetterPage> {
        unreachable!("tests read the ledger instead")
    }

    async fn redrive(&self, _: &Address, _: Selection) -> Result<u64> {
        unreachable!("the engine never redrives")
    }

    async fn delete_dead_letters(&self, _: &Address, _: Selection) -> Result<u64> {
        unreachable!("the engine never deletes dead letters")
    }

    async fn groups(&self, _: &Address) -> Result<Vec<String>> {
        unreachable!("the model has no groups")
    }

    async fn remove_group(&self, _: &Address) -> Result<bool> {
        unreachable!("the model has no groups")
    }
}
