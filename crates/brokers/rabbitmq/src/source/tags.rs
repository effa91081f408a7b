//! The delivery tags of one channel that are not yet acknowledged.

use std::collections::BTreeSet;

use lapin::Channel;
use lapin::options::BasicAckOptions;

use crate::connection::queue_in_order;

/// A channel sends a quorum queue only this many commands ahead, by default.
const COMMANDS_AHEAD: usize = 32;

#[derive(Default)]
pub(crate) struct Tags {
    acknowledgements: usize,
    open: BTreeSet<u64>,
    highest: u64,
}

impl Tags {
    /// Tags count up by one. A lower one may still be on its way through another consumer, and is open too.
    pub fn delivered(&mut self, tag: u64) {
        self.open.extend(self.highest + 1..=tag);
        self.highest = self.highest.max(tag);
    }

    pub fn highest(&self) -> u64 {
        self.highest
    }

    /// Whether the channel may be holding acknowledgements back from a quorum queue, which it would forget if it closed
    /// now. It lets them go once a later call has had the queue's own answer.
    pub fn may_be_held_back(&self) -> bool {
        self.acknowledgements > COMMANDS_AHEAD / 2
    }

    pub fn is_open(&self, tag: u64) -> bool {
        self.open.contains(&tag)
    }

    pub fn last_open(&self) -> Option<u64> {
        self.open.last().copied()
    }

    /// Queues the frames before it returns. They must keep their order, since a tag acknowledged twice closes the channel.
    pub fn acknowledge<'a>(
        &mut self,
        channel: &'a Channel,
        tags: Vec<u64>,
    ) -> impl Future<Output = lapin::Result<()>> + use<'a> {
        // One frame becomes a command for each consumer, and for each message that was fetched singly.
        self.acknowledgements += tags.len();
        let frames = self.close(tags).into_iter();
        let sent = queue_in_order(frames.map(|(tag, multiple)| channel.basic_ack(tag, BasicAckOptions { multiple })));
        async { sent.await.into_iter().collect() }
    }

    /// The acknowledgements to send. One covers all the tags that have no open tag below them.
    fn close(&mut self, mut tags: Vec<u64>) -> Vec<(u64, bool)> {
        tags.sort_unstable();
        tags.retain(|tag| self.open.remove(tag));
        let covered = tags.partition_point(|tag| self.open.first().is_none_or(|lowest| tag < lowest));
        let many = tags[..covered].last().map(|tag| (*tag, true));
        many.into_iter().chain(tags[covered..].iter().map(|tag| (*tag, false))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acknowledging_many_never_covers_a_tag_that_is_held_or_has_yet_to_arrive() {
        let mut tags = Tags::default();
        [1, 2, 3, 4, 6, 7].into_iter().for_each(|tag| tags.delivered(tag));
        assert_eq!(tags.close(vec![4, 2, 1]), [(2, true), (4, false)]);
        assert_eq!(tags.close(vec![3, 6, 4]), [(3, true), (6, false)]);
        tags.delivered(5);
        assert_eq!(tags.close(vec![7, 5]), [(7, true)]);
    }
}
