//! The list of cases, and the macro that makes them tests.

/// Makes one `#[test]` for each case, in the module where it is called.
///
/// The argument is an expression that gives a [`Fixture`](crate::Fixture). It is evaluated once for each case, inside a
/// Tokio runtime. To test several brokers or kinds of queue, call the macro in a module for each.
#[macro_export]
macro_rules! suite {
    (@tests $fixture:expr; $($module:ident: [$($case:ident,)*])*) => {
        $($(
            #[test]
            fn $case() {
                $crate::cases::run(|| $fixture, $crate::cases::$module::$case);
            }
        )*)*
    };
    ($fixture:expr) => {
        $crate::suite!(@tests $fixture;
            messages: [
                every_part_survives_the_round_trip,
                the_largest_body_survives,
                messages_come_in_publish_order,
                ids_are_unique_across_queues,
                a_receive_honours_max_and_max_bytes,
                a_long_poll_waits_its_time,
                a_long_poll_wakes_on_publish,
                a_long_poll_ends_on_the_stop_signal,
                a_delayed_message_does_not_hold_up_others,
                stats_follow_each_state,
                the_oldest_age_goes_on_through_a_deferral,
                the_oldest_age_goes_on_through_a_retry,
                wait_idle_waits_for_ready_leased_and_delayed,
                concurrent_publishers_lose_nothing,
                messages_outlive_the_connection,
            ]
            leases: [
                a_leased_message_is_not_delivered_again,
                an_expired_lease_is_redelivered_and_counted,
                extending_keeps_a_lease,
                expired_leases_come_back_in_replies_of_bounded_size,
                a_stale_receipt_is_lost_and_changes_nothing,
                a_stale_acknowledgement_is_refused_or_ends_the_message,
                outcomes_match_their_inputs,
                a_release_does_not_count_as_an_attempt,
                a_deferral_waits_and_does_not_count_as_an_attempt,
                a_retry_waits_and_keeps_its_id,
            ]
            dead_letters: [
                a_dead_letter_keeps_everything,
                pages_cover_every_dead_letter_once,
                redrive_keeps_the_id_and_resets_attempts,
                delete_removes_only_the_selected_dead_letters,
                each_group_has_its_own_dead_letters,
                a_corrected_body_is_redriven_under_its_id_to_its_group_alone,
                reasons_are_paged_as_dead_letters_are,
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
                a_key_is_blocked_until_its_first_message_is_finished,
                a_key_stays_blocked_through_retry_and_expiry,
                a_redriven_message_joins_the_end_of_its_key,
                keys_do_not_block_an_unordered_consumer,
                two_consumers_keep_order_through_retries,
            ]
            priorities: [
                scheduling_is_declared_alike_or_a_priority_is_refused,
                priorities_come_in_the_order_asked,
                a_receive_takes_only_the_priorities_that_it_names,
                a_waiting_receive_wakes_for_each_priority,
                a_high_message_passes_a_backlog_and_comes_once,
                a_high_message_passes_a_backlog_that_is_older_than_the_group,
                every_group_gets_each_priority,
                a_retry_keeps_its_priority,
                a_deferral_keeps_its_priority,
                a_release_keeps_its_priority,
                an_expired_lease_keeps_its_priority,
                a_delayed_message_keeps_its_priority,
                a_redriven_message_keeps_its_priority,
                order_within_a_key_comes_before_priority,
                a_receive_of_none_leases_nothing,
            ]
            set_aside: [
                setting_aside_keeps_order_and_attempts,
                the_next_verdict_replaces_or_drops_a_label,
                what_is_set_aside_outlives_its_consumer,
                a_stale_receipt_sets_nothing_aside,
                a_quota_bounds_its_label_over_all_priorities,
                set_aside_first_decides_within_each_priority,
                setting_aside_wakes_a_waiting_receive,
                a_backlog_that_is_set_aside_holds_up_nothing,
                what_is_set_aside_honours_max_bytes,
                keys_take_turns_under_a_label,
                labels_and_keys_are_any_text,
                a_message_that_is_set_aside_blocks_its_key,
                what_is_set_aside_counts_as_held_and_as_ready,
                a_label_belongs_to_one_group_and_goes_with_it,
            ]
            turns: [
                each_key_gives_an_equal_part,
                the_key_that_has_waited_longest_goes_first,
                more_keys_than_fit_in_a_receive_each_get_a_turn,
                messages_without_a_key_share_one_turn,
                keys_take_turns_within_a_priority,
                a_new_key_passes_a_backlog_whose_key_gets_all_the_rest,
                turns_cover_a_backlog_that_is_older_than_the_group,
                a_backlog_keeps_its_order_while_it_is_being_sorted,
                turns_cover_what_waited_before_they_were_asked_for,
                nothing_is_left_behind_when_turns_are_turned_off,
                consumers_with_and_without_turns_get_each_message_once,
                an_ordered_key_s_next_message_joins_at_the_back,
            ]
            key_limits: [
                a_full_window_holds_up_only_its_key,
                each_verdict_frees_one_place_in_the_window,
                a_window_counts_over_priorities_and_labels,
                a_window_counts_a_key_that_had_nothing_waiting,
                a_message_that_becomes_due_waits_for_the_window,
                an_expired_lease_frees_its_place_in_the_window,
                a_window_counts_over_consumers,
                consumers_that_race_never_exceed_a_window,
                a_key_s_messages_are_spaced,
                a_key_makes_up_for_a_little_lost_time,
                spacing_counts_over_subqueues_and_consumers,
                a_held_key_comes_back_in_order_and_spends_no_attempt,
                a_hold_covers_all_of_its_key_and_no_other,
                a_hold_is_lengthened_and_never_shortened,
                a_held_key_counts_as_held_and_as_ready,
                a_key_s_window_and_hold_go_with_their_group,
            ]
            key_batches: [
                a_receive_brings_one_message_of_a_key_by_default,
                a_key_s_batch_blocks_the_key_until_each_has_its_verdict,
                the_rest_of_a_batch_goes_back_behind_the_message_that_failed,
                a_batch_ends_before_a_message_that_is_not_due,
                an_expired_batch_comes_back_in_order,
                a_batch_that_is_set_aside_comes_back_in_order,
                a_batch_keeps_within_its_key_s_window_and_hold,
            ]
            order_in_groups: [
                stats_count_what_is_blocked_behind_a_key,
                nothing_is_blocked_in_an_unordered_group,
                a_blocked_backlog_holds_up_no_other_key,
                an_unordered_member_is_refused_or_keeps_the_group_s_order,
                an_ordered_member_is_refused_or_gives_the_group_order,
                order_ends_with_the_last_member_that_asks_for_it,
                order_covers_what_waited_before_it_was_asked_for,
            ]
            looking: [
                tracking_is_declared_or_refused,
                a_message_is_shown_whole_before_any_group_exists,
                a_damaged_cursor_or_id_is_never_the_broker_s_fault,
                each_state_is_shown_by_id_by_state_and_by_key,
                a_key_s_hold_and_window_are_shown,
                a_message_is_found_wherever_it_has_moved,
                pages_cover_a_backlog_once_and_take_nothing,
                a_sorted_backlog_is_listed_and_found,
                a_listing_ends_though_a_publisher_outruns_it,
                a_prefetched_message_is_ready_until_it_starts,
                an_expired_lease_is_shown_as_ready,
            ]
            acting: [
                a_cancelled_message_is_never_delivered_wherever_it_waited,
                a_cancelled_message_that_is_not_kept_is_gone,
                cancelling_frees_the_key_and_keeps_its_order,
                cancelling_leaves_turns_and_windows_sound,
                a_leased_message_that_is_cancelled_holds_its_key_until_any_verdict,
                a_cancellation_is_final_though_its_consumer_crashes,
                an_acknowledged_cancelled_message_leaves_nothing,
                a_finished_message_cannot_be_acted_on,
                run_now_ends_a_delay_or_a_backoff,
                run_now_keeps_the_order_of_a_key,
                a_purge_deletes_all_that_waits_in_its_group,
                a_purge_by_type_or_key_leaves_the_rest_in_order,
                a_purge_before_the_first_group_holds_for_it,
            ]
            results: [
                a_done_message_keeps_its_result_and_its_notes,
                a_done_message_frees_its_key_and_belongs_to_its_group,
                what_has_expired_is_absent_and_is_removed,
                many_large_results_are_kept_from_one_settle,
                only_a_running_message_takes_progress,
            ]
            unique: [
                a_waiting_message_absorbs_others_with_its_unique_key,
                a_message_absorbs_until_its_run_starts,
                a_message_that_is_gone_absorbs_nothing,
                a_message_absorbs_only_while_it_waits_in_every_group,
                publishers_that_race_store_each_unique_key_once,
            ]
            schedules: [
                a_schedule_advances_only_from_the_expected_record,
                servers_that_race_publish_each_tick_once,
            ]
            consuming: [
                a_consumer_acknowledges_retries_and_dead_letters,
                two_consumers_handle_each_message_once,
                a_long_handler_keeps_its_lease,
                a_cancelled_consumer_releases_its_messages,
            ]
        );
    };
}

#[cfg(test)]
mod tests {
    /// The cases are public, so the compiler does not warn of one that is missing from the list.
    #[test]
    fn every_case_is_listed() {
        let mut count = 0;
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/cases")).unwrap() {
            let code = std::fs::read_to_string(file.unwrap().path()).unwrap();
            for (name, _) in code.lines().filter_map(|line| line.strip_prefix("pub async fn ")?.split_once('(')) {
                assert!(include_str!("suite.rs").contains(&format!(" {name},")), "add {name} to `suite!`");
                count += 1;
            }
        }
        assert_ne!(count, 0);
    }
}
