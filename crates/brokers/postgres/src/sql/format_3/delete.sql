-- Deleting messages that wait. Each function takes the queue's lock, or needs its caller to.
--
-- A message in the inbox belongs to every group. So it can be changed there only if the queue has at most one. Otherwise the
-- function reports `needs_admit`, and its caller moves a batch of the inbox and tries again.

CREATE FUNCTION brimful.shares_inbox(_queue text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT count(*) > 1 FROM brimful.groups WHERE queue = _queue AND name <> ''
$$;

-- Those of the messages that are in the inbox on their way to the group. Null if there are none.
CREATE FUNCTION brimful.among_inbox(_it brimful.viewer, _numbers bigint[]) RETURNS tid[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    _floor bigint := brimful.inbox_floor(_it.queue);
BEGIN
    RETURN (
        SELECT array_agg(tid) FROM unnest(_numbers) AS given,
            LATERAL (SELECT ctid AS tid FROM brimful.inbox WHERE queue = _it.queue AND number = given OFFSET 0) stored
        WHERE _it.gets_inbox AND given >= _floor);
END $$;

CREATE FUNCTION brimful.delete_from_inbox(_queue text, _tids tid[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _deleted bigint;
    _with_unique_keys bigint[];
BEGIN
    WITH gone AS (DELETE FROM brimful.inbox WHERE ctid = ANY (_tids) RETURNING number, brimful.unique_key_in(headers) AS key)
    SELECT count(*), array_agg(number) FILTER (WHERE key IS NOT NULL) INTO _deleted, _with_unique_keys FROM gone;
    PERFORM brimful.forget_unique_keys(_queue, _with_unique_keys);
    RETURN _deleted;
END $$;

-- Unblocks the message that follows each of these deleted heads of keys, and gives what `settle` gives as `unblocked`.
-- With `_as_due`, one that has no due time gets one, for a caller that cannot move a consumer's cursor back to it.
CREATE FUNCTION brimful.unblock_after(_grp int, _keys bytea[], _positions bigint[], _as_due boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _tids tid[] := brimful.lock_rows(ARRAY(
        SELECT pos FROM unnest(_keys, _positions) AS head (key, position), LATERAL (
            SELECT pos FROM brimful.rows_of_key(_grp, head.key, head.position + 1) m ORDER BY m.key, pos LIMIT 1) next
    ), NULL);
    _now timestamptz := clock_timestamp();
    _unblocked bigint;
BEGIN
    -- A due time in the past becomes now, or it could be behind the consumers' cursors. A row in a subqueue stays there.
    WITH freed AS (
        UPDATE brimful.messages
        SET blocked = false,
            due = CASE WHEN due >= 'epoch' OR (_as_due AND due = '-infinity') THEN greatest(due, _now) ELSE due END
        WHERE ctid = ANY (_tids) RETURNING position, due)
    SELECT min(CASE WHEN due = '-infinity' THEN position ELSE 9223372036854775807 END) INTO _unblocked FROM freed;
    RETURN _unblocked;
END $$;

-- Deletes those of the group's messages that are not leased, with all that is kept of them, and frees their keys. Gives how
-- many of them were not cancelled already.
CREATE FUNCTION brimful.delete_rows(_it brimful.viewer, _positions bigint[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _gone record;
    _cancelled bigint;
    _has_freed boolean := false;
BEGIN
    WITH gone AS (
        DELETE FROM brimful.messages m USING unnest(_positions) AS given, brimful.row_at(given) stored
        WHERE m.ctid = stored.tid AND (m.claim IS NULL OR m.due <= _it.seen_at) IS TRUE
        RETURNING m.position, m.number, m.key, m.claim, m.key IS NOT NULL AND NOT m.blocked AS was_head,
                  brimful.unique_key_in(m.headers) AS unique_key)
    SELECT array_agg(position) AS positions, array_agg(key) FILTER (WHERE was_head) AS head_keys,
           array_agg(position) FILTER (WHERE was_head) AS heads,
           array_agg(key) FILTER (WHERE key IS NOT NULL AND claim IS NOT NULL) AS leased_keys,
           array_agg(number) FILTER (WHERE unique_key IS NOT NULL) AS with_unique_keys
    INTO _gone FROM gone;
    IF _gone.positions IS NULL THEN
        RETURN 0;
    END IF;
    DELETE FROM brimful.notes WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM brimful.notes WHERE grp = _it.grp AND position = given) FROM unnest(_gone.positions) AS given));
    DELETE FROM brimful.cancellations WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM brimful.cancellations WHERE grp = _it.grp AND position = given)
        FROM unnest(_gone.positions) AS given));
    GET DIAGNOSTICS _cancelled = ROW_COUNT;
    PERFORM brimful.forget_unique_keys(_it.queue, _gone.with_unique_keys);
    IF _gone.heads IS NOT NULL THEN
        _has_freed := brimful.unblock_after(_it.grp, _gone.head_keys, _gone.heads, _it.ordered) IS NOT NULL;
    END IF;
    -- A lease that has ended may still fill its key's window. A deleted row no longer counts, but the key needs its turn back.
    IF _gone.leased_keys IS NOT NULL THEN
        _has_freed := brimful.reopen_keys(_it.grp, _gone.leased_keys) OR _has_freed;
    END IF;
    IF _has_freed THEN
        PERFORM brimful.wake('queue ' || _it.queue);
    END IF;
    RETURN cardinality(_gone.positions) - _cancelled;
END $$;

CREATE FUNCTION brimful.delete_waiting(_queue text, _group text, _numbers bigint[], OUT needs_admit boolean, OUT deleted bigint)
LANGUAGE plpgsql AS $$
DECLARE
    _it brimful.viewer;
    _in_inbox tid[];
BEGIN
    PERFORM brimful.lock_queue(_queue);
    _it := brimful.viewer_of(_queue, _group);
    _in_inbox := brimful.among_inbox(_it, _numbers);
    needs_admit := _in_inbox IS NOT NULL AND brimful.shares_inbox(_queue);
    IF NOT needs_admit THEN
        deleted := brimful.delete_rows(_it, ARRAY(SELECT brimful.position_of(_it.grp, given) FROM unnest(_numbers) AS given));
        deleted := deleted + brimful.delete_from_inbox(_queue, _in_inbox);
    END IF;
END $$;

-- One piece of deleting the waiting messages whose numbers are up to `bound`: first in the inbox, and then in the group.
CREATE FUNCTION brimful.purge_waiting(
    _queue text, _group text, _max int, INOUT bound bigint, INOUT after_position bigint, INOUT after_number bigint,
    OUT needs_admit boolean, OUT deleted bigint, OUT has_more boolean
) LANGUAGE plpgsql AS $$
DECLARE
    _it brimful.viewer;
    _numbers bigint[];
    _next record;
    _positions bigint[];
BEGIN
    PERFORM brimful.lock_queue(_queue);
    _it := brimful.viewer_of(_queue, _group);
    _numbers := ARRAY(
        SELECT number FROM unnest((brimful.next_places(_it, 'inbox', NULL, NULL, after_number, _max)).places) AS number
        WHERE _it.gets_inbox AND number <= bound);
    needs_admit := _numbers <> '{}' AND brimful.shares_inbox(_queue);
    deleted := 0;
    has_more := true;
    IF _numbers = '{}' THEN
        -- Numbers only rise, so no later piece has to pass the inbox's deleted rows again.
        after_number := bound;
        _next := brimful.positions_after(_it.grp, after_position, _max);
        _positions := ARRAY(
            SELECT given FROM unnest(_next.places) AS given, brimful.row_at(given) stored
            WHERE (SELECT number <= bound FROM brimful.messages WHERE ctid = stored.tid));
        has_more := _next.reached IS NOT NULL AND NOT EXISTS (
            SELECT FROM brimful.row_at(_next.places[cardinality(_next.places)]) stored
            WHERE (SELECT number > bound FROM brimful.messages WHERE ctid = stored.tid));
        deleted := brimful.delete_rows(_it, _positions);
        PERFORM brimful.forget_ranges(_it.grp, after_position >> 7, _next.reached >> 7, 2 * _max);
        after_position := coalesce(_next.reached, after_position);
    ELSIF NOT needs_admit THEN
        deleted := brimful.delete_from_inbox(_queue, brimful.among_inbox(_it, _numbers));
        after_number := _numbers[cardinality(_numbers)];
    END IF;
END $$;
