//! Puts a delivery in line for admission, once no earlier message of its key is in its way.

use std::cmp::Reverse;

use brimful_broker::{Priority, Verdict};
use compact_str::CompactString;
use smallvec::smallvec;
use tokio::time::Instant;

use super::admit::Passage;
use super::state::{Action, EntryIds, State};
use super::table::{EntryId, Stage};
use super::unrouted::{Deferral, Unrouted};
use crate::handler::context::{Context, Routed};
use crate::handler::failure::{Failure, Next};
use crate::incident::{Consequence, IncidentKind};

impl State {
    /// The message's key, if this consumer keeps order.
    pub(super) fn ordering_key<'a>(&self, routed: &'a Routed) -> Option<&'a CompactString> {
        routed.delivery.content.key.as_ref().filter(|_| self.policy.ordered)
    }

    /// Adds the message to its route's batch or to the ready queue. One that no handler should see fails here.
    pub(super) fn enqueue(&mut self, id: EntryId, now: Instant) {
        let Some(entry) = self.table.get(id).filter(|entry| *entry.stage() == Stage::Waiting) else { return };
        if let Some(defect) = entry.routed.delivery.defect.clone() {
            return self.fail(id, Failure::with_reason(IncidentKind::Payload, Next::Never, defect), now);
        }
        let Some(route) = entry.routed.route else { return self.refuse_unrouted(id, entry.context(), now) };
        let (settings, attempt) = (&self.policy.routes[route], entry.attempt);
        // Without a dead-letter queue the message would stay anyway, so it keeps its chance to run.
        let detects_crashes = self.source.has_dead_letter_queue && self.source.exact_attempts;
        if detects_crashes && attempt >= settings.crash_suspect_from() {
            return self.enqueue_crash_suspect(id, route, entry.context(), now);
        }
        let (priority, was_set_aside) = (entry.routed.priority, entry.routed.delivery.was_set_aside);
        let joins_batch = self.batches.is_batched(route) && !settings.is_last_retry(attempt);
        self.stop_watching_for_suspects();
        if self.hold_on_arrival(id, route, was_set_aside || priority == Priority::High, now) {
            return;
        }
        if joins_batch {
            self.add_to_batch(id, route, now);
        } else if was_set_aside && self.admission.is_limited(route) {
            // Parked, it counts against the next receive's quota.
            self.park(route, priority, smallvec![id], now);
        } else {
            self.make_ready(route, priority, smallvec![id], now);
        }
    }

    fn make_ready(&mut self, route: usize, priority: Priority, run: EntryIds, now: Instant) {
        if self.admission.is_limited(route) && self.admission.route_passage(route, now) == Passage::Closed {
            self.park(route, priority, run, now);
        } else {
            self.ready.push(priority, run);
        }
    }

    /// Under `per_key`, the messages that wait behind this one join the batch with it, as far as they belong there.
    fn add_to_batch(&mut self, id: EntryId, route: usize, now: Instant) {
        let mut ids: EntryIds = smallvec![id];
        let most = self.batches.room_for_key(route);
        if most > 1
            && let Some(key) = self.table.get(id).and_then(|entry| self.ordering_key(&entry.routed))
        {
            let belongs = |follower: &EntryId| {
                self.table.get(*follower).is_some_and(|entry| {
                    let is_sound = entry.routed.delivery.defect.is_none() && *entry.stage() == Stage::Waiting;
                    is_sound
                        && entry.routed.route == Some(route)
                        && !self.policy.routes[route].is_last_retry(entry.attempt)
                })
            };
            ids.extend(self.key_queues.behind(key, id).take(most - 1).take_while(belongs));
        }
        let mut bytes = 0;
        for member in &ids {
            if let Some(entry) = self.table.get_mut(*member) {
                (entry.runs_with_head, bytes) = (*member != id, bytes + entry.size());
            }
        }
        if let Some(batch) = self.batches.add(route, &ids, bytes, now) {
            self.make_batch_ready(route, batch, now);
        }
    }

    /// A batch has the priority of its highest message.
    fn make_batch_ready(&mut self, route: usize, batch: Vec<EntryId>, now: Instant) {
        let priority = batch.iter().filter_map(|id| Some(self.table.get(*id)?.routed.priority)).min();
        self.make_ready(route, priority.unwrap_or_default(), EntryIds::from_vec(batch), now);
    }

    /// Closes each batch whose closing time `is_due`.
    pub(super) fn close_batches(&mut self, is_due: impl Fn(Instant) -> bool, now: Instant) {
        for (route, batch) in self.batches.close(is_due) {
            self.make_batch_ready(route, batch, now);
        }
    }

    /// A batch that has all it may take of one key does not wait: more of that key can come only once it has run.
    pub(super) fn close_full_key_batches(&mut self, now: Instant) {
        for (route, batch) in self.batches.close_with_full_key() {
            self.make_batch_ready(route, batch, now);
        }
    }

    fn enqueue_crash_suspect(&mut self, id: EntryId, route: usize, cx: Context, now: Instant) {
        if cx.attempt() > self.policy.routes[route].crash_loop_after() {
            let reason = format!("received {} times and never answered for; it may crash the process", cx.attempt());
            return self.fail(id, Failure::new(IncidentKind::CrashLoop, Next::Never, reason), now);
        }
        self.isolate(id, cx.id().to_owned());
        self.ready.push(cx.priority(), smallvec![id]);
    }

    fn refuse_unrouted(&mut self, id: EntryId, cx: Context, now: Instant) {
        self.stop_watching_for_suspects();
        let failure = self.router.unrouted(&cx);
        // No deploy adds a route for a message that has no type.
        let Some(message_type) = cx.message_type().filter(|_| self.policy.unrouted == Unrouted::Retry) else {
            return self.fail(id, failure, now);
        };
        let Deferral { after, is_new_type } = self.unrouted.defer(message_type, self.jitter.f64(), now);
        if is_new_type {
            self.actions.push(Action::Unrouted(message_type.to_owned()));
        }
        self.return_to_broker(id, Verdict::Defer { after, reason: Some(failure.reason().clone()) });
        self.report_failure(failure, Some(cx), Consequence::Deferred(after));
    }

    pub(super) fn end_backoffs(&mut self, now: Instant) {
        while let Some(&Reverse((until, entry))) = self.backing_off.peek()
            && until <= now
        {
            self.backing_off.pop();
            self.enqueue(entry, now);
        }
    }

    /// Drops the ids of messages that were released or lost while they waited. Behind busy slots they would pile up.
    pub(super) fn drop_stale_ids(&mut self) {
        let table = &self.table;
        let has_waiting = |run: &EntryIds| run.iter().any(|entry| table.is_at(*entry, &Stage::Waiting));
        self.ready.retain(has_waiting);
        self.held.retain(has_waiting);
        self.admission.drop_stale_ids(table);
        self.backing_off.retain(|Reverse((_, entry))| table.is_at(*entry, &Stage::Waiting));
    }
}
