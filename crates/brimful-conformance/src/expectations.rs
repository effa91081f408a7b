//! The rules that a broker may be excused from.

/// The rules that only the suite checks, since Brimful's engine can work without them.
///
/// By default all are `true`, which is the strictest. Name those that your broker cannot keep, and end with
/// `..Default::default()`, since a later release may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expectations {
    /// The id that publishing gives is the id that consumers see.
    pub publish_gives_delivery_id: bool,
    /// Messages are first delivered in the order that they were published, and a receive takes all that it can.
    pub delivers_in_publish_order: bool,
    /// A receive takes all that is ready, up to its limits. If not, as where a broker pushes, it takes at least one.
    pub receive_takes_all_ready: bool,
    /// A lease lasts its time even if its consumer has left. If not, the message must then come back.
    pub lease_outlives_consumer: bool,
    /// A binary body may be as large as a text body. If not, the largest binary body must be refused as too large.
    pub full_size_binary_bodies: bool,
    /// A receive takes no more messages once it has the request's `max_bytes`.
    pub honours_max_bytes: bool,
    /// A receive that is waiting returns when the request's `stop` is cancelled.
    pub stop_ends_receive: bool,
    /// Two deliveries of one message have different receipts. If not, they must differ in their attempt.
    pub unique_receipts: bool,
    /// A stale acknowledgement is always refused. If not, it need be refused only for an at-most-once consumer.
    pub refuses_stale_acks: bool,
    /// A release does not count as an attempt. If not, every release must count.
    pub release_is_not_an_attempt: bool,
    /// A removed group's depths are zero. If not, as in a log, every stored message waits for the group's return.
    pub removing_a_group_drops_its_backlog: bool,
    /// A group can be removed. If not, that must be refused, and change nothing.
    pub removes_groups: bool,
    /// A message can have a delay. If not, one that has must be refused.
    pub takes_delays: bool,
    /// Any consumer may get any message. If not, as where each owns partitions, an expired lease returns to its owner.
    pub consumers_share_messages: bool,
}

impl Default for Expectations {
    fn default() -> Self {
        Self {
            publish_gives_delivery_id: true,
            delivers_in_publish_order: true,
            receive_takes_all_ready: true,
            lease_outlives_consumer: true,
            full_size_binary_bodies: true,
            honours_max_bytes: true,
            stop_ends_receive: true,
            unique_receipts: true,
            refuses_stale_acks: true,
            release_is_not_an_attempt: true,
            removing_a_group_drops_its_backlog: true,
            removes_groups: true,
            takes_delays: true,
            consumers_share_messages: true,
        }
    }
}
