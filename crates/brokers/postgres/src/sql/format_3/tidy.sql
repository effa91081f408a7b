-- Removing what has expired, and the rows that have outlived their messages.

-- Deletes the cancelled messages whose leases are over, and forgets those that are gone. Tells whether more may be left.
CREATE FUNCTION brimful.end_cancellations(_it brimful.viewer, _max int) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _positions bigint[] := ARRAY(
        SELECT position FROM brimful.cancellations c
        WHERE grp = _it.grp AND (SELECT claim IS NOT NULL AND due > _it.seen_at FROM brimful.row_at(c.position)) IS NOT TRUE
        LIMIT _max);
BEGIN
    IF _positions <> '{}' THEN
        PERFORM brimful.lock_queue(_it.queue);
        PERFORM brimful.delete_rows(_it, _positions);
        DELETE FROM brimful.cancellations c
        WHERE grp = _it.grp AND position = ANY (_positions) AND (SELECT true FROM brimful.row_at(c.position)) IS NULL;
    END IF;
    RETURN cardinality(_positions) = _max;
END $$;

-- Checks up to `_max` notes, and deletes those that have no message. `next_from` is where to go on, or 0 at the end.
CREATE FUNCTION brimful.forget_notes(_grp int, _from bigint, _max int, OUT removed int, OUT next_from bigint)
LANGUAGE plpgsql AS $$
BEGIN
    WITH checked AS MATERIALIZED (
        SELECT ctid AS tid, position FROM brimful.notes WHERE grp = _grp AND position >= _from ORDER BY position LIMIT _max),
    gone AS (
        DELETE FROM brimful.notes WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM brimful.notes WHERE ctid = ANY (ARRAY(
                SELECT tid FROM checked WHERE (SELECT true FROM brimful.row_at(checked.position)) IS NULL))
            FOR UPDATE SKIP LOCKED))
        RETURNING 1)
    SELECT (SELECT count(*) FROM gone), CASE WHEN count(*) = _max THEN max(position) + 1 ELSE 0 END
    INTO removed, next_from FROM checked;
END $$;

-- Does a bounded part of the tidying, and tells whether another call is worth its while.
CREATE FUNCTION brimful.remove_expired(_queue text, _group text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _max constant int := 1000;
    -- Checking a unique key costs a lookup in each group.
    _most_unique_keys constant int := 250;
    -- A sweep goes straight on only while it removes one row in this many. Otherwise it would read a large backlog's notes
    -- over and over.
    _worthwhile constant int := 10;
    _it brimful.viewer := brimful.viewer_of(_queue, _group);
    _has_more boolean;
    _expired int;
    _from brimful.sweeps;
    _next brimful.sweeps;
    _ranges record;
    _notes record;
    _numbers bigint[];
    _unique_keys int;
BEGIN
    -- One server at a time is enough.
    IF _it.grp IS NULL OR NOT pg_try_advisory_xact_lock(hashtextextended('brimful sweep ' || _it.grp, 0)) THEN
        RETURN false;
    END IF;
    _has_more := brimful.end_cancellations(_it, _max);
    DELETE FROM brimful.finished WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM brimful.finished f
        WHERE grp = _it.grp AND expires_at > 'epoch' AND expires_at <= _it.seen_at
            AND (f.position IS NULL OR (SELECT true FROM brimful.row_at(f.position)) IS NULL)
        ORDER BY expires_at LIMIT _max));
    GET DIAGNOSTICS _expired = ROW_COUNT;

    SELECT * INTO _from FROM brimful.sweeps WHERE grp = _it.grp;
    IF NOT FOUND THEN
        _from := ROW(0, 0, 0, _it.grp);
    END IF;
    _ranges := brimful.forget_ranges(_it.grp, _from.ranges_from, NULL, _max);
    _notes := brimful.forget_notes(_it.grp, _from.notes_from, _max);
    _numbers := ARRAY(SELECT number FROM brimful.unique_keys WHERE queue = _queue AND number >= _from.unique_keys_from
                      ORDER BY number LIMIT _most_unique_keys);
    _unique_keys := brimful.forget_unique_keys(_queue, _numbers);
    _next := ROW(_ranges.next_from, _notes.next_from, coalesce(_numbers[_most_unique_keys] + 1, 0), _it.grp);
    IF _next <> _from THEN
        -- The lock keeps `purge` from deleting the group meanwhile, which would leave this row behind.
        INSERT INTO brimful.sweeps SELECT (_next).* FROM brimful.groups WHERE id = _it.grp FOR KEY SHARE SKIP LOCKED
        ON CONFLICT (grp) DO UPDATE
        SET (ranges_from, notes_from, unique_keys_from) = (_next.ranges_from, _next.notes_from, _next.unique_keys_from);
    END IF;
    RETURN _has_more OR _expired = _max OR greatest(_ranges.removed, _notes.removed) * _worthwhile >= _max
        OR _unique_keys * _worthwhile >= _most_unique_keys;
END $$;
