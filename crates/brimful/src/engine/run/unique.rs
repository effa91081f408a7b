//! A message gives up its unique key before its handler runs. So whatever it has absorbed was published before the run.

use std::sync::Weak;
use std::time::Duration;

use brimful_broker::limits::CALL_TIMEOUT;
use brimful_broker::tracking::Mark;
use brimful_broker::{Delivery, Outcome, Reason, Source, Verdict};

use crate::engine::driver::{guarded, one_each};
use crate::engine::state::State;
use crate::engine::table::SlotId;
use crate::handler::context::Context;

/// How long a message waits when its key could not be given up. The usual cause is a publisher's open transaction.
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(200);

/// Marks the run's messages that have a unique key as started. Gives the verdict for all of them if any could not be.
pub(in crate::engine) async fn give_up_keys(source: &Weak<dyn Source>, messages: &[Context]) -> Result<(), Verdict> {
    let source = source.upgrade().ok_or(Verdict::Release)?;
    let unique = messages.iter().filter(|cx| cx.routed.is_unique);
    let marks: Vec<_> = unique.map(|cx| (&cx.routed.delivery, &Mark::Started)).collect();
    for part in marks.chunks(source.capabilities().per_write) {
        for outcome in one_each(guarded(CALL_TIMEOUT, source.mark(part)).await, part.len()) {
            match outcome {
                Outcome::Applied => {}
                Outcome::Lost => return Err(Verdict::Release),
                Outcome::Failed(error) => {
                    return Err(Verdict::Defer { after: TRY_AGAIN_AFTER, reason: Some(Reason::new(error)) });
                }
            }
        }
    }
    Ok(())
}

/// Settles for a consumer that acknowledges before it runs. A unique key is given up first, and an acknowledgement that has to
/// wait for that fails, so that it is sent again.
pub(in crate::engine) async fn settle_before_run(source: &dyn Source, done: &[(&Delivery, &Verdict)]) -> Vec<Outcome> {
    let starts = |(delivery, verdict): &(&Delivery, &Verdict)| {
        **verdict == Verdict::Ack && delivery.content.unique_key().is_some()
    };
    let marks: Vec<_> =
        done.iter().filter(|one| starts(one)).map(|(delivery, _)| (*delivery, &Mark::Started)).collect();
    let mut marked = if marks.is_empty() { Vec::new() } else { source.mark(&marks).await }.into_iter();
    let refusals: Vec<_> = done
        .iter()
        .map(|one| starts(one).then(|| marked.next())?.filter(|it| matches!(it, Outcome::Failed(_))))
        .collect();
    let rest: Vec<_> =
        done.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none()).map(|(one, _)| *one).collect();
    let mut settled = if rest.is_empty() { Vec::new() } else { source.settle(&rest).await }.into_iter();
    refusals.into_iter().filter_map(|refusal| refusal.or_else(|| settled.next())).collect()
}

impl State {
    /// Ends a run whose handler was never called, and gives its messages this verdict.
    pub(in crate::engine) fn postpone(&mut self, id: SlotId, verdict: &Verdict) {
        let Some(slot) = self.slots.get(id) else { return };
        for entry in slot.messages.iter().map(|(entry, _)| *entry).collect::<Vec<_>>() {
            if self.table.is_running_in(entry, id) {
                self.return_to_broker(entry, verdict.clone());
            }
        }
        self.release_run(id);
    }
}
