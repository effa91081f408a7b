//! Takes partitions over and hands them over.
//!
//! librdkafka waits for our answer to a rebalance, and sends heartbeats meanwhile. It fetches nothing in that time, but the
//! answer is given in steps between reads, so what the other partitions have read ahead still runs.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use brimful_broker::{Error, Result};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::fetcher::Fetcher;
use super::state::Owned;
use super::{GroupConsumer, start};
use crate::client::Context;
use crate::cluster::{commits_of, list_of};
use crate::errors::truncated_at;
use crate::partition::Partition;

/// Stands in for the offsets of a partition whose leader does not answer. Reading it later reports an offset that is gone.
const ANY_OFFSETS: Range<i64> = 0..i64::MAX;

/// A change of assignment that librdkafka has asked for.
pub(super) struct Change {
    is_assignment: bool,
    partitions: Vec<i32>,
    asked_at: Instant,
}

impl Change {
    /// Answers at once, for a consumer that is closing.
    fn accept(&self, consumer: &GroupConsumer, list: &TopicPartitionList) {
        let answer = match self.is_assignment {
            true => consumer.incremental_assign(list),
            false => consumer.incremental_unassign(list),
        };
        if answer.is_err() {
            let _ = consumer.unassign();
        }
    }
}

#[derive(Default)]
pub(super) struct GroupContext {
    pub base: Context,
    /// librdkafka asks for the next change only once the last is answered.
    changes: Mutex<VecDeque<Change>>,
    is_closing: AtomicBool,
    /// Set by the poll that gives the error, and so of that poll's partition.
    pub truncated_at: Mutex<Option<i64>>,
}

impl ClientContext for GroupContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.base.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        *self.truncated_at.lock() = truncated_at(reason);
        self.base.error(error, reason);
    }
}

impl ConsumerContext for GroupContext {
    fn rebalance(&self, consumer: &GroupConsumer, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let change = Change {
            is_assignment: kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS,
            partitions: list.elements().iter().map(|one| one.partition()).collect(),
            asked_at: Instant::now(),
        };
        if self.is_closing.load(Ordering::Relaxed) {
            change.accept(consumer, list);
        } else {
            self.changes.lock().push_back(change);
        }
    }
}

impl Fetcher {
    /// Takes the next step of a rebalance. Gives `false` if none is under way.
    pub(super) fn rebalance(&mut self) -> bool {
        let Some(change) = self.consumer.context().changes.lock().pop_front() else { return false };
        let step = if change.is_assignment { self.take_over(&change.partitions) } else { self.hand_over(&change) };
        if !step.unwrap_or_else(|error| {
            self.member.report(error);
            false
        }) {
            self.consumer.context().changes.lock().push_front(change);
        }
        true
    }

    pub(super) fn stop_rebalancing(&self) {
        let context = self.consumer.context();
        context.is_closing.store(true, Ordering::Relaxed);
        for change in std::mem::take(&mut *context.changes.lock()) {
            change.accept(&self.consumer, &list_of(&self.member.address.queue, &change.partitions));
        }
    }

    fn take_over(&mut self, partitions: &[i32]) -> Result<bool> {
        let member = self.member.clone();
        let topic = &*member.address.queue;
        let (mut list, mut resumed) = (list_of(topic, partitions), Vec::new());
        if !partitions.is_empty() {
            let commits = commits_of(&self.consumer, topic, partitions);
            let commits = commits.map_err(|error| member.failed("read the offsets of", error, &self.consumer))?;
            // This refreshes the client's metadata, which may be older than a partition.
            member.cluster.partitions(topic)?;
            // The other partitions must not wait for one that is offline.
            let ranges = member.cluster.answered_ranges(topic, partitions).map_err(|error| member.report(error));
            let ranges = ranges.unwrap_or_default();
            for &number in partitions {
                let (first, held) =
                    (self.first_offsets.get(&number).copied(), ranges.get(&number).unwrap_or(&ANY_OFFSETS));
                let found = start::resume(&member.address, number, commits.get(&number), first, held);
                let offset = found.as_ref().map_or(Offset::End, |(progress, _)| Offset::Offset(progress.offset));
                let set = list.set_partition_offset(topic, number, offset);
                set.map_err(|error| member.failed("seek in", error, &self.consumer))?;
                self.split_queue(number)?;
                resumed.push((number, found));
            }
        }
        self.consumer.incremental_assign(&list).map_err(|error| member.failed("assign", error, &self.consumer))?;
        let mut state = member.state.lock();
        for (number, found) in resumed {
            match found {
                Ok((progress, problem)) => {
                    state.owned.insert(number, Owned::new(Partition::resume(progress)));
                    problem.into_iter().for_each(|problem| state.report(problem));
                }
                Err(error) => drop(state.refused.insert(number, error)),
            }
        }
        member.commit_soon(&mut state);
        member.changed.notify_waiters();
        if !partitions.is_empty() {
            tracing::info!(queue = topic, ?partitions, "took partitions over");
        }
        Ok(true)
    }

    /// Gives `true` once the partitions' leases have ended and their progress is stored, or it is too late for that.
    fn hand_over(&mut self, Change { partitions, asked_at, .. }: &Change) -> Result<bool> {
        let (member, now) = (self.member.clone(), Instant::now());
        let topic = &*member.address.queue;
        let is_lost = self.consumer.assignment_lost() || now >= *asked_at + member.longest_handover();
        let mut state = member.state.lock();
        let (mut is_busy, mut is_stored) = (false, true);
        for (_, owned) in state.owned.iter_mut().filter(|(number, _)| partitions.contains(number)) {
            owned.revoked_until = Some(*asked_at + member.cluster.url.rebalance_wait);
            owned.partition.advance(now);
            is_busy |= owned.partition.leased() > 0;
            is_stored &= owned.is_stored();
        }
        if is_busy && (is_lost || now >= *asked_at + member.cluster.url.rebalance_wait) {
            member.leases_lost.notify_one();
        }
        if !is_lost && (is_busy || !is_stored) {
            if !is_busy {
                member.commit_soon(&mut state);
            }
            return Ok(false);
        }
        if is_busy || !is_stored {
            state.report(Error::unavailable(format!(
                "partitions {partitions:?} of topic {topic:?} were lost before their last commit, so some messages will \
                 run again; a longer `lease` makes this rarer"
            )));
        }
        state.owned.retain(|number, _| !partitions.contains(number));
        state.refused.retain(|number, _| !partitions.contains(number));
        if state.owned.is_empty() {
            state.confirmed_at = None;
        }
        member.changed.notify_waiters();
        // Kafka checks a commit's generation and not its partitions, so a late one could undo the next owner's.
        if state.is_committing {
            return Ok(false);
        }
        drop(state);
        let unassigned = self.consumer.incremental_unassign(&list_of(topic, partitions));
        unassigned.map_err(|error| member.failed("give up partitions of", error, &self.consumer))?;
        self.queues.retain(|number, _| !partitions.contains(number));
        tracing::info!(queue = topic, ?partitions, "handed partitions over");
        Ok(true)
    }
}
