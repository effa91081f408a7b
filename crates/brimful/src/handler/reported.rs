//! A handler's result and progress, until the engine takes them to the broker.

use brimful_broker::limits::MAX_RESULT_BYTES;
use brimful_broker::tracking::Output;
use brimful_broker::{Error, ErrorKind, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;

use super::context::Context;
use crate::tracking::TRACKING_BROKERS;
use crate::tracking::act::encode_progress;

/// Most handlers report nothing, so the content is boxed.
#[derive(Default)]
pub(crate) struct Reported(Mutex<Option<Box<Latest>>>);

#[derive(Default)]
struct Latest {
    output: Output,
    is_progress_new: bool,
}

impl Reported {
    pub fn take_new_progress(&self) -> Option<Bytes> {
        let mut latest = self.0.lock();
        let latest = latest.as_mut()?;
        std::mem::take(&mut latest.is_progress_new).then(|| latest.output.progress.clone())?
    }

    pub fn send_progress_again(&self) {
        self.0.lock().iter_mut().for_each(|latest| latest.is_progress_new = true);
    }

    pub fn output(&self) -> Output {
        self.0.lock().as_ref().map(|latest| latest.output.clone()).unwrap_or_default()
    }
}

impl Context {
    /// Whether the queue [keeps finished messages](crate::Queue::with_keep_finished), and so their results.
    pub fn keeps_result(&self) -> bool {
        self.routed.shared.keeps_result
    }

    /// Sets what is kept with the message if this run succeeds. It has no effect unless the queue
    /// [keeps results](Self::keeps_result).
    ///
    /// Only the first 256 KiB are kept. A longer result is [marked as cut](crate::MessageInfo::is_result_cut), and the message
    /// succeeds all the same.
    pub fn set_result(&self, result: impl Into<Bytes>) {
        self.keep_result(result.into(), false);
    }

    /// The same as [`set_result`](Self::set_result), for a handler that has only the start of its result. It is marked as cut.
    #[doc(hidden)]
    pub fn set_partial_result(&self, result: impl Into<Bytes>) {
        self.keep_result(result.into(), true);
    }

    fn keep_result(&self, result: Bytes, is_partial: bool) {
        if !self.keeps_result() {
            return;
        }
        let is_cut = result.len() > MAX_RESULT_BYTES;
        // A copy lets the rest be freed. Text is cut between two characters, so that it stays text.
        let kept = if is_cut { Bytes::copy_from_slice(&result[..cut_at(&result)]) } else { result };
        let mut latest = self.routed.reported.0.lock();
        let output = &mut latest.get_or_insert_default().output;
        (output.result, output.is_result_cut) = (Some(kept), is_cut || is_partial);
    }

    /// What [`set_result`](Self::set_result) has kept, for a handler's unit test.
    pub fn result(&self) -> Option<Bytes> {
        self.routed.reported.output().result
    }

    /// Reports how far this run has come, as any JSON of up to 4 KiB. It does not wait, so it may be called often: the latest
    /// report reaches the broker within half a second, and is shown in [`MessageInfo::progress`](crate::MessageInfo::progress).
    ///
    /// It fails on a broker without [tracking](crate::broker::Capabilities::tracking).
    pub fn set_progress<T: Serialize + ?Sized>(&self, progress: &T) -> Result<()> {
        if !self.routed.shared.has_tracking {
            let problem =
                format!("the broker of queue {:?} cannot keep progress; use {TRACKING_BROKERS}", self.queue());
            return Err(Error::new(ErrorKind::Unsupported, problem));
        }
        let progress = encode_progress(progress)?;
        let mut latest = self.routed.reported.0.lock();
        let latest = latest.get_or_insert_default();
        (latest.output.progress, latest.is_progress_new) = (Some(progress), true);
        Ok(())
    }
}

fn cut_at(result: &[u8]) -> usize {
    match str::from_utf8(&result[..MAX_RESULT_BYTES]) {
        Err(error) if error.error_len().is_none() => error.valid_up_to(),
        _ => MAX_RESULT_BYTES,
    }
}
