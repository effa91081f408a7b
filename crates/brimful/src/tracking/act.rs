//! Cancelling, running now, reporting progress and purging.

use std::time::Duration;

use brimful_broker::limits::MAX_PROGRESS_BYTES;
use brimful_broker::tracking::{Acted, MAX_PIECE, Purged, Scanned, Scope};
use brimful_broker::{Error, ErrorKind, MessageInfo, MessageState, Result, WaitsFor};
use bytes::Bytes;
use serde::Serialize;

use super::in_time;
use super::list::MessageFilter;
use crate::queue::Queue;

/// A live consumer hears of a cancellation within half a second, and its handler has a second of grace by default.
const LETTING_GO: Duration = Duration::from_secs(2);

impl Queue {
    /// Cancels a message for this group, and gives it as it is afterwards. It is never delivered again, whatever crashes.
    ///
    /// If a consumer has it, on any server, its run is [cancelled](crate::Context::cancelled), and its key is free once the
    /// handler has stopped. This waits up to two seconds for that. A handler may finish its work in the meantime, and the
    /// message still counts as cancelled.
    ///
    /// It fails with [`ErrorKind::NotFound`], or with [`ErrorKind::Conflict`] if the message has finished.
    pub async fn cancel(&self, id: impl AsRef<str>) -> Result<MessageInfo> {
        let id = id.as_ref();
        let mut message =
            self.applied(id, in_time(self.tracker("cancel a message")?.cancel(&self.address, id)).await?)?;
        let is_let_go = |message: &MessageInfo| message.waits_for != Some(WaitsFor::Consumer);
        if !is_let_go(&message) {
            // The cancellation is stored, so a failure to watch it take effect is no failure of this call.
            match self.watch(id, LETTING_GO, is_let_go).await {
                Ok(Some(later)) => message = later,
                Ok(None) => message.waits_for = None,
                Err(_) => {}
            }
        }
        Ok(message)
    }

    /// Ends a message's delay or backoff, and gives it as it is afterwards. It still obeys its key's order, and any limit or
    /// breaker. It fails as [`cancel`](Self::cancel) does.
    pub async fn run_now(&self, id: impl AsRef<str>) -> Result<MessageInfo> {
        let id = id.as_ref();
        self.applied(id, in_time(self.tracker("end a message's delay")?.run_now(&self.address, id)).await?)
    }

    /// Reports a running message's progress from outside its handler, which would use
    /// [`Context::set_progress`](crate::Context::set_progress). It fails with [`ErrorKind::NotFound`], or with
    /// [`ErrorKind::Conflict`] if the message is not running.
    pub async fn set_progress<T: Serialize + ?Sized>(&self, id: impl AsRef<str>, progress: &T) -> Result<()> {
        let (id, tracker) = (id.as_ref(), self.tracker("keep a message's progress")?);
        if in_time(tracker.set_progress(&self.address, id, encode_progress(progress)?)).await? {
            return Ok(());
        }
        let state = self.message(id).await?.ok_or_else(|| self.no_such_message(id))?.state;
        Err(Error::new(ErrorKind::Conflict, format!("message {id:?} is {state}; only a running one has progress")))
    }

    /// Deletes the group's waiting messages that match, and gives how many there were. Running and finished ones stay, dead
    /// letters among them.
    ///
    /// It works in pieces while consumers carry on, so a message may run before its piece comes. If it fails or is dropped,
    /// what it has deleted stays deleted.
    pub async fn purge(&self, filter: &MessageFilter) -> Result<u64> {
        let tracker = self.tracker("purge its messages")?;
        let (mut deleted, mut after) = (0, None::<String>);
        loop {
            let Purged { count, next } = if *filter == MessageFilter::default() {
                in_time(tracker.purge(&self.address, after.as_deref())).await?
            } else {
                let Scanned { messages, next } = self.scan(filter.scope(), MAX_PIECE, after.as_deref()).await?;
                let chosen = messages.into_iter().filter(|(_, it)| it.state.is_waiting() && filter.matches(it));
                let ids: Vec<_> = chosen.map(|(_, message)| message.id).collect();
                let count =
                    if ids.is_empty() { 0 } else { in_time(tracker.delete_waiting(&self.address, &ids)).await? };
                Purged { count, next }
            };
            (deleted, after) = (deleted + count, next);
            if after.is_none() {
                return Ok(deleted + self.cancel_prefetched(filter).await?);
            }
        }
    }

    /// A prefetched message is leased, so it cannot be deleted, though it waits as the others do.
    async fn cancel_prefetched(&self, filter: &MessageFilter) -> Result<u64> {
        let (tracker, mut cancelled, mut after) = (self.tracker("purge its messages")?, Vec::new(), None::<String>);
        let leased = Scope { state: Some(MessageState::Running), key: None };
        loop {
            let Scanned { messages, next } = self.scan(leased, MAX_PIECE, after.as_deref()).await?;
            for (_, message) in messages {
                if message.waits_for == Some(WaitsFor::Slot)
                    && filter.matches(&message)
                    && let Acted::Applied(_) = in_time(tracker.cancel(&self.address, &message.id)).await?
                {
                    cancelled.push(message.id);
                }
            }
            after = next;
            if after.is_none() {
                break;
            }
        }
        // Consumers hear of all cancellations together, so the last one stands for the rest.
        if let Some(last) = cancelled.last() {
            let _ = self.watch(last, LETTING_GO, |message| message.waits_for.is_none()).await;
        }
        Ok(cancelled.len() as u64)
    }

    fn applied(&self, id: &str, acted: Acted) -> Result<MessageInfo> {
        match acted {
            Acted::Applied(message) => Ok(self.with_type_read(message)),
            Acted::Finished(state) => {
                let remedy = if state == MessageState::Dead { "; redrive or delete it" } else { "" };
                Err(Error::new(ErrorKind::Conflict, format!("message {id:?} has finished: it is {state}{remedy}")))
            }
            Acted::NotFound => Err(self.no_such_message(id)),
        }
    }

    /// The error that calls on one message give for an id that names none. It says what may have become of the message.
    #[doc(hidden)]
    pub fn no_such_message(&self, id: &str) -> Error {
        let cause = match self.address.keep_finished {
            Duration::ZERO => "if it has finished, it was not kept: set `keep_finished` to keep finished messages",
            _ => "it may have been purged, or have finished longer ago than `keep_finished`",
        };
        Error::new(ErrorKind::NotFound, format!("queue {:?} has no message {id:?}; {cause}", self.name()))
    }
}

pub(crate) fn encode_progress<T: Serialize + ?Sized>(progress: &T) -> Result<Bytes> {
    let json = serde_json::to_vec(progress)
        .map_err(|error| Error::new(ErrorKind::InvalidMessage, format!("progress must be JSON: {error}")))?;
    if json.len() > MAX_PROGRESS_BYTES {
        let problem = format!("the progress takes {} bytes, and the limit is 4 KiB; report less", json.len());
        return Err(Error::new(ErrorKind::TooLarge, problem));
    }
    Ok(json.into())
}
