//! One consumer's line to the model, where the script's troubles strike.

use std::future::pending;
use std::time::Duration;

use brimful::__private::contract::{
    Delivery, Limits, Membership, Outcome, Receipt, Source, Verdict, Want, async_trait,
};
use brimful::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Call, Model, Trouble};

pub(super) struct Line {
    pub model: Model,
    pub membership: Membership,
}

/// Marks receipts as being in a call until it returns or is given up on.
struct InCall<'a>(&'a Model, Vec<Receipt>);

impl Drop for InCall<'_> {
    fn drop(&mut self) {
        self.0.ledger().in_call.retain(|receipt| !self.1.contains(receipt));
    }
}

async fn travel(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}

impl Line {
    async fn call<T>(&self, call: Call, work: impl AsyncFnOnce(&[(usize, ErrorKind)]) -> T) -> Result<T> {
        let plan = (self.model.0.script.lock())(call);
        let failed = || Err(Error::new(ErrorKind::Unavailable, "scripted failure"));
        if let Some(trouble) = &plan.trouble {
            self.model.ledger().note(format_args!("{call:?} of {} meets {trouble:?}", self.membership.name));
        }
        travel(plan.there).await;
        let reply = match &plan.trouble {
            Some(Trouble::Fail) => return failed(),
            Some(Trouble::Hang) => pending().await,
            Some(Trouble::Panic) => std::panic::resume_unwind(Box::new("scripted panic")),
            Some(Trouble::Entries(entries)) => work(entries).await,
            _ => work(&[]).await,
        };
        travel(plan.back).await;
        match plan.trouble {
            Some(Trouble::ApplyThenFail) => failed(),
            Some(Trouble::ApplyThenHang) => pending().await,
            _ => Ok(reply),
        }
    }

    async fn write(&self, call: Call, entries: Vec<(Receipt, Option<Verdict>)>) -> Vec<Outcome> {
        let (count, in_call) = (entries.len(), InCall(&self.model, entries.iter().map(|entry| entry.0).collect()));
        {
            let mut ledger = self.model.ledger();
            ledger.require((1..=self.limits().per_write).contains(&count), || format!("{call:?} breaks the limits"));
            for receipt in &in_call.1 {
                let is_alone = ledger.in_call.insert(*receipt);
                ledger.require(is_alone, || format!("two calls are in flight for {receipt:?}"));
            }
        }
        let work = async move |spoiled: &[(usize, ErrorKind)]| {
            let mut outcomes = Vec::new();
            for (place, (receipt, verdict)) in entries.iter().enumerate() {
                outcomes.push(match spoiled.iter().find(|(at, _)| *at == place) {
                    Some((_, kind)) => Outcome::Failed(Error::new(*kind, format!("scripted {kind:?}"))),
                    None => self.model.change(|ledger| ledger.apply(&self.membership, *receipt, verdict.as_ref())),
                });
            }
            outcomes
        };
        self.call(call, work).await.unwrap_or_else(|error| vec![Outcome::Failed(error); count])
    }

    async fn long_poll(&self, want: Want) -> Vec<Delivery> {
        let gives_up_at = Instant::now() + want.wait;
        loop {
            let changed = self.model.0.changed.notified();
            let deliveries = self.model.ledger().lend(&self.membership, self.model.0.keys, want.max);
            if !deliveries.is_empty() || Instant::now() >= gives_up_at {
                return deliveries;
            }
            let wake_at = self.model.ledger().next_event().unwrap_or(gives_up_at).min(gives_up_at);
            tokio::select! {
                biased;
                () = want.stop.cancelled() => return Vec::new(),
                () = changed => {}
                () = sleep_until(wake_at) => {}
            }
        }
    }
}

#[async_trait]
impl Source for Line {
    fn limits(&self) -> Limits {
        self.model.0.limits
    }

    async fn receive(&self, want: Want) -> Result<Vec<Delivery>> {
        let is_allowed = (1..=self.limits().per_receive).contains(&want.max);
        self.model.ledger().require(is_allowed, || format!("a receive asks for {}", want.max));
        self.model.ledger().asked.push(want.max);
        self.call(Call::Receive, async move |_| self.long_poll(want).await).await
    }

    async fn extend(&self, held: &[&Delivery]) -> Vec<Outcome> {
        self.write(Call::Extend(held.len()), held.iter().map(|delivery| (delivery.receipt, None)).collect()).await
    }

    async fn settle(&self, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome> {
        self.model.ledger().settles.push(done.iter().map(|(delivery, _)| delivery.receipt).collect());
        let entries = done.iter().map(|(delivery, verdict)| (delivery.receipt, Some((*verdict).clone()))).collect();
        self.write(Call::Settle(done.len()), entries).await
    }
}
