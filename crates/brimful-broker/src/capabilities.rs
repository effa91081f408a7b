//! How brokers differ, as far as the engine needs to know.

/// What a broker can do. Brimful refuses to start a consumer that needs more.
///
/// Start from [`new`](Self::new), and set the fields that apply.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Capabilities {
    /// What errors, logs and the dashboard call the broker. It is for people, and no code should compare it.
    pub name: &'static str,
    /// The value of OpenTelemetry's `messaging.system` in spans.
    pub system: &'static str,
    /// The names of the [options](crate::Options) that its queues take.
    pub options: &'static [&'static str],
    /// Messages outlive the connection, and other connections to the same broker see them.
    pub durable: bool,
    /// A message's type, key and headers are kept. If not, the broker refuses a message that would lose any.
    pub metadata: bool,
    /// Several groups can each get every message.
    pub groups: bool,
    /// For an ordered consumer, no message is delivered while an earlier receive's messages of its key are unfinished.
    pub key_order: bool,
    /// Keys stay in order whether or not the consumer asks, so a message cannot have a delay of its own.
    pub always_ordered: bool,
    /// Its sources have [`scheduling`](SourceCapabilities::scheduling), so messages may have a priority and keys may
    /// take turns.
    pub scheduling: bool,
    /// It can find a message, act on it and keep its result, as [`tracking`](crate::tracking) describes. Its sources
    /// then take [marks](crate::Source::mark), and report [cancellations](crate::Source::cancelled).
    pub tracking: bool,
    /// A listing of dead letters is one sample, and cannot be paged through.
    pub samples_dead_letters: bool,
    /// A dead letter can be [redriven with another body](crate::Inspector::redrive_with_body).
    pub corrects_dead_letters: bool,
    /// A group can [start after an id](crate::Start::After).
    pub starts_after_id: bool,
    /// Depths are up to date, and tell a retry that waits from a message in flight.
    pub exact_depths: bool,
    /// It can list its queues.
    pub lists_queues: bool,
}

impl Capabilities {
    /// A broker that can do none of these. `system` is also its `name`, until that is set.
    pub const fn new(system: &'static str) -> Self {
        Self {
            name: system,
            system,
            options: &[],
            durable: false,
            metadata: false,
            groups: false,
            key_order: false,
            always_ordered: false,
            scheduling: false,
            tracking: false,
            samples_dead_letters: false,
            corrects_dead_letters: false,
            starts_after_id: false,
            exact_depths: false,
            lists_queues: false,
        }
    }

    /// A durable broker whose storage is shaped for Brimful: it has metadata, groups, order per key, exact depths,
    /// corrections of dead letters and a list of queues.
    pub const fn of_own_storage(system: &'static str, name: &'static str) -> Self {
        Self {
            name,
            durable: true,
            metadata: true,
            groups: true,
            key_order: true,
            corrects_dead_letters: true,
            exact_depths: true,
            lists_queues: true,
            ..Self::new(system)
        }
    }
}

/// How a [`Source`](crate::Source) may be called, and what it does with messages.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct SourceCapabilities {
    /// The most messages in one receive.
    pub per_receive: usize,
    /// The most deliveries in one extend or settle.
    pub per_write: usize,
    /// The most receives in flight at once, and likewise the most settles.
    pub in_parallel: usize,
    /// Every call costs money, so the engine waits briefly to fill each one.
    pub is_billed: bool,
    /// One receive can bring several messages of one key to an ordered consumer. The engine runs them in turn.
    pub delivers_key_batches: bool,
    /// It keeps dead letters. If not, a message that is given up on stays in its queue.
    pub has_dead_letter_queue: bool,
    /// A release or a deferral never counts as an attempt, even across processes. So a very high count means that
    /// the message crashes its consumers, and not that it waited through an outage.
    pub exact_attempts: bool,
    /// It keeps messages in subqueues by priority, label and key, as [`scheduling`](crate::scheduling) describes.
    pub scheduling: bool,
    /// It applies verdicts in the process, and stores them a moment later. So a stop gives
    /// [`close`](crate::Source::close) the time to store the last of them.
    pub stores_verdicts_later: bool,
}

impl SourceCapabilities {
    /// A source whose calls are free, that keeps dead letters, and that counts attempts exactly.
    pub const fn new(per_receive: usize, per_write: usize, in_parallel: usize) -> Self {
        Self {
            per_receive,
            per_write,
            in_parallel,
            is_billed: false,
            delivers_key_batches: false,
            has_dead_letter_queue: true,
            exact_attempts: true,
            scheduling: false,
            stores_verdicts_later: false,
        }
    }
}
