//! One suite that every broker must pass. What a broker claims decides which cases apply.
//!
//! To add a broker, call `conformance!` with its name and an expression that gives a [`Fixture`].

#![cfg(any(feature = "memory", feature = "sqlite", feature = "redis", feature = "sqs", feature = "postgres"))]

mod consuming;
mod dead_letters;
mod groups;
mod leases;
mod messages;
mod order;
mod rig;
#[cfg(feature = "sqs")]
mod sqs;

use self::rig::Fixture;

macro_rules! conformance {
    ($broker:ident, $fixture:expr) => {
        mod $broker {
            use super::*;

            brimful_testbed::cases!($fixture;
                messages: [
                    every_part_survives_the_round_trip,
                    the_largest_body_survives,
                    messages_come_in_publish_order,
                    ids_are_unique_across_queues,
                    a_receive_honours_max_and_max_bytes,
                    a_long_poll_waits_its_time,
                    a_long_poll_wakes_on_publish,
                    a_long_poll_ends_on_the_stop_signal,
                    a_delay_holds_back_only_its_own_message,
                    stats_follow_each_state,
                    wait_idle_waits_for_ready_lent_and_delayed,
                    concurrent_publishers_lose_nothing,
                    messages_outlive_the_connection,
                ]
                leases: [
                    a_lent_message_is_not_lent_again,
                    an_expired_lease_is_lent_again_and_counted,
                    extending_keeps_a_lease,
                    expired_leases_come_back_in_replies_of_bounded_size,
                    a_stale_receipt_is_lost_and_changes_nothing,
                    a_stale_acknowledgement_is_refused_or_ends_the_message,
                    outcomes_match_their_inputs,
                    release_refunds_the_attempt,
                    a_deferral_waits_and_spends_no_attempt,
                    a_retry_waits_and_keeps_its_id,
                ]
                dead_letters: [
                    a_dead_letter_keeps_everything,
                    pages_cover_every_dead_letter_once,
                    redrive_keeps_the_id_and_resets_attempts,
                    delete_takes_only_those_chosen,
                    each_group_has_its_own_dead_letters,
                ]
                groups: [
                    every_group_gets_every_message,
                    messages_wait_for_the_first_group,
                    earliest_starts_with_what_is_stored,
                    latest_starts_with_the_next_message,
                    removing_a_group_leaves_the_others,
                    a_retry_is_seen_by_no_other_group,
                    a_bad_group_name_is_refused,
                ]
                order: [
                    a_key_is_blocked_until_its_head_is_finished,
                    a_key_stays_blocked_through_retry_and_expiry,
                    a_redriven_message_joins_the_end_of_its_key,
                    keys_do_not_block_an_unordered_consumer,
                    two_consumers_keep_order_through_retries,
                ]
                consuming: [
                    a_consumer_acknowledges_retries_and_buries,
                    two_consumers_handle_each_message_once,
                    a_long_handler_keeps_its_lease,
                    a_cancelled_consumer_hands_its_messages_on,
                ]
            );
        }
    };
}

#[cfg(feature = "memory")]
conformance!(memory, Fixture::new("memory://", ()));

#[cfg(feature = "sqlite")]
conformance!(sqlite, {
    let folder = tempfile::tempdir().unwrap();
    Fixture::new(format!("sqlite://{}/queue.db", folder.path().display()), folder)
});

#[cfg(feature = "redis")]
conformance!(redis_stream, {
    let server = brimful_testbed::Redis::start();
    Fixture::new(server.url(), server)
});

#[cfg(feature = "redis")]
conformance!(redis_list, {
    let server = brimful_testbed::Redis::start();
    Fixture::new(format!("{}?type=list", server.url()), server)
});

#[cfg(feature = "sqs")]
conformance!(sqs_standard, sqs::fixture(""));

#[cfg(feature = "sqs")]
conformance!(sqs_fifo, sqs::fixture(".fifo"));

#[cfg(feature = "postgres")]
conformance!(postgres, Fixture::new(brimful_testbed::Postgres::database().url(), ()));

#[cfg(feature = "postgres")]
conformance!(pgbouncer, {
    let pooler = brimful_testbed::PgBouncer::start(&brimful_testbed::Postgres::database());
    Fixture::new(pooler.url(), pooler)
});
