-- The end of format 1's leases.sql explains these settings. The functions that these call inherit them.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY[
        'find_message', 'scan', 'append_unique', 'advance_schedule', 'redrive_with_body', 'delete_waiting', 'purge_waiting',
        'cancel', 'run_now', 'set_progress', 'mark', 'cancelled_leases', 'cancelled_among', 'keep_done', 'settle_and_note',
        'remove_expired', 'claim', 'forget_unique_keys', 'take_unique_key'
    ] LOOP
        EXECUTE format('ALTER FUNCTION brimful.%I
            SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
            SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan SET work_mem = ''32MB''
            SET lock_timeout = ''5s''', name);
    END LOOP;
END $$;
-- Its caller decides how long to wait for another transaction.
ALTER FUNCTION brimful.take_unique_key RESET lock_timeout;

-- Every role that could publish or consume must still be able to, whatever the default privileges are. All of these run
-- with the caller's privileges, so this gives nobody more.
GRANT EXECUTE ON FUNCTION
    brimful.record_ranges, brimful.rows_in_range, brimful.position_of, brimful.positions_after, brimful.forget_ranges,
    brimful.viewer_of, brimful.inbox_of_key, brimful.head_of_key, brimful.hold_on, brimful.describe_unfinished,
    brimful.describe_in_inbox, brimful.describe_finished, brimful.describe_dead, brimful.look_up, brimful.find_message,
    brimful.timed_positions, brimful.next_places, brimful.scan, brimful.unique_key_in, brimful.presence_of,
    brimful.join_holder, brimful.take_unique_key, brimful.try_unique_key, brimful.give_up_unique_key,
    brimful.forget_unique_keys, brimful.with_unique_key, brimful.delay_until, brimful.append_unique,
    brimful.advance_schedule, brimful.redrive_with_body, brimful.shares_inbox, brimful.among_inbox,
    brimful.delete_from_inbox, brimful.unblock_after, brimful.delete_rows, brimful.delete_waiting, brimful.purge_waiting,
    brimful.cancel, brimful.run_now, brimful.set_progress, brimful.mark, brimful.cancelled_leases, brimful.cancelled_among,
    brimful.keep_done, brimful.settle_and_note, brimful.end_cancellations, brimful.forget_notes, brimful.remove_expired,
    brimful.skip_cancelled,
    brimful.publish(varchar, bytea, text, text, jsonb, interval, text, text, timestamptz),
    brimful.publish(varchar, text, text, text, jsonb, interval, text, text, timestamptz)
TO PUBLIC;
