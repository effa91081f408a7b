-- What a consumer does with tracking: marks, cancellations, and the verdicts that leave something behind. Arrays of indexes
-- count from 1.

-- Applies the marks of each lease that is valid and not cancelled. A null in `_prefetched` or `_progress` changes nothing.
-- Where `_starts` is true, the message gives up its unique key, or else is among `refused` too.
CREATE FUNCTION brimful.mark(
    _queue text, _positions bigint[], _claims bigint[], _prefetched boolean[], _progress bytea[], _starts boolean[],
    OUT applied bigint[], OUT refused bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    _starting bigint[];
    _numbers bigint[];
BEGIN
    -- Otherwise Brimful's own publish, or a start in another group, would pass for an application's open transaction.
    IF true = ANY (_starts) THEN
        PERFORM brimful.lock_queue(_queue);
    END IF;
    WITH valid AS MATERIALIZED (
        SELECT given.*, m.grp, m.number
        FROM unnest(_positions, _claims, _prefetched, _progress, _starts)
                WITH ORDINALITY AS given (position, claim, is_prefetched, progress, starts),
            brimful.row_at(given.position) stored,
            LATERAL (SELECT grp, number FROM brimful.messages WHERE ctid = stored.tid OFFSET 0) m
        WHERE stored.claim = given.claim
            AND (SELECT true FROM brimful.cancellations c WHERE c.grp = m.grp AND c.position = given.position) IS NULL),
    noted AS (
        INSERT INTO brimful.notes AS n (position, claim, grp, is_prefetched, progress)
        SELECT position, claim, grp, is_prefetched, progress FROM valid
        WHERE is_prefetched OR progress IS NOT NULL
            OR (SELECT old.is_prefetched FROM brimful.notes old WHERE old.grp = valid.grp AND old.position = valid.position)
        ORDER BY position
        ON CONFLICT (grp, position) DO UPDATE
        SET claim = CASE WHEN excluded.is_prefetched IS NULL THEN n.claim ELSE excluded.claim END,
            is_prefetched = coalesce(excluded.is_prefetched, n.is_prefetched), progress = coalesce(excluded.progress, n.progress))
    SELECT array_agg(ordinality), array_agg(ordinality) FILTER (WHERE starts), array_agg(number) FILTER (WHERE starts)
    INTO applied, _starting, _numbers FROM valid;
    IF _starting IS NOT NULL THEN
        refused := ARRAY(SELECT index FROM unnest(_starting, _numbers) AS starting (index, number)
                         WHERE NOT brimful.give_up_unique_key(_queue, number));
    END IF;
END $$;

-- The numbers of the group's cancelled messages that are still leased.
CREATE FUNCTION brimful.cancelled_leases(_queue text, _group text) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT number FROM brimful.cancellations c, brimful.row_at(c.position) stored
        WHERE grp = (SELECT id FROM brimful.groups WHERE queue = _queue AND name = _group) AND stored.claim IS NOT NULL);
END $$;

-- Those of the positions that are cancelled, or null. The caller has locked their rows. This is VOLATILE, so that it sees a
-- cancellation which was committed after the caller's statement began.
CREATE FUNCTION brimful.cancelled_among(_queue text, _group text, _positions bigint[])
RETURNS bigint[] LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN (
        SELECT array_agg(position) FROM brimful.cancellations
        WHERE grp = (SELECT id FROM brimful.groups WHERE queue = _queue AND name = _group)
            AND (position = ANY (_positions)) IS TRUE);
END $$;

-- Acknowledges messages, and keeps them as done for `_keep` seconds. Then it reopens `_keys`, as `settle_and_hold` does.
CREATE FUNCTION brimful.keep_done(
    _queue text, _has_keys boolean, _positions bigint[], _claims bigint[], _results bytea[], _cuts boolean[],
    _progress bytea[], _keep float8, _keys bytea[], OUT applied bigint[], OUT unblocked bigint, OUT has_reopened boolean
) LANGUAGE plpgsql AS $$
DECLARE
    _now timestamptz;
    _expires_at timestamptz;
    _grp int;
    _head_keys bytea[];
    _heads bigint[];
    _has_conflict boolean := false;
BEGIN
    IF _has_keys THEN
        PERFORM brimful.lock_queue(_queue);
    END IF;
    _now := clock_timestamp();
    _expires_at := _now + make_interval(secs => _keep);
    -- A cancelled message has its row already, and stays cancelled. That is rare, and ON CONFLICT would slow every row.
    LOOP
        BEGIN
            WITH ended AS (
                DELETE FROM brimful.messages m
                USING unnest(_positions, _claims, _results, _cuts, _progress)
                        WITH ORDINALITY AS done (position, claim, result, is_cut, progress),
                    brimful.row_at(done.position) stored
                WHERE m.ctid = stored.tid AND m.claim = done.claim
                RETURNING ordinality, done.result, is_cut, done.progress, m.position, m.number, m.published_at, m.grp, m.attempts,
                          m.type, m.key, m.headers, m.body, m.key IS NOT NULL AND NOT m.blocked AS was_head),
            kept AS (
                INSERT INTO brimful.finished
                SELECT number, published_at, _now, _expires_at, NULL, grp, attempts, false, is_cut IS TRUE, n.last_error,
                       coalesce(ended.progress, n.progress), result, type, key, headers, body
                FROM ended LEFT JOIN LATERAL (
                    SELECT last_error, progress FROM brimful.notes
                    WHERE grp = ended.grp AND position = ended.position OFFSET 0) n ON true
                WHERE NOT _has_conflict
                    OR (SELECT true FROM brimful.finished f WHERE f.grp = ended.grp AND f.number = ended.number) IS NULL)
            SELECT array_agg(ordinality), min(grp), array_agg(key) FILTER (WHERE was_head),
                   array_agg(position) FILTER (WHERE was_head)
            INTO applied, _grp, _head_keys, _heads FROM ended;
            EXIT;
        EXCEPTION WHEN unique_violation THEN
            _has_conflict := true;
        END;
    END LOOP;
    IF _heads IS NOT NULL THEN
        unblocked := brimful.unblock_after(_grp, _head_keys, _heads, false);
    END IF;
    has_reopened := cardinality(_keys) > 0 AND brimful.reopen_keys(_grp, _keys);
    IF has_reopened THEN
        PERFORM brimful.wake('queue ' || _queue);
    END IF;
END $$;

-- As `settle_and_hold`, but any verdict of a cancelled message only acknowledges it. `cancelled` has the indexes of those
-- in `_positions` followed by `_held_positions`. `_errors` has the new last errors of `_positions`.
CREATE FUNCTION brimful.settle_and_note(
    _queue text, _has_keys boolean, _positions bigint[], _claims bigint[], _waits float8[], _attempts int[],
    _reasons text[], _types bytea[], OUT applied bigint[], OUT unblocked bigint,
    _group text, _ordered boolean, _by_key boolean, _held_positions bigint[], _held_claims bigint[], _labels bytea[],
    _holds float8[], _causes text[], _keys bytea[], OUT held bigint[], OUT has_reopened boolean,
    _errors text[], OUT cancelled bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    _changes_subqueues constant boolean := cardinality(_held_positions) > 0 OR cardinality(_keys) > 0;
    _tids tid[];
    _cancelled_positions bigint[];
    _cancelled_claims bigint[];
    _unblocked bigint;
BEGIN
    IF _has_keys OR _changes_subqueues THEN
        PERFORM brimful.lock_queue(_queue);
    END IF;
    _tids := brimful.lock_rows(_positions || _held_positions, _claims || _held_claims);
    _cancelled_positions := brimful.cancelled_among(_queue, _group, _positions || _held_positions);
    IF _cancelled_positions IS NOT NULL THEN
        SELECT array_agg(position), array_agg(claim), array_agg(ordinality)
        INTO _cancelled_positions, _cancelled_claims, cancelled
        FROM unnest(_positions || _held_positions, _claims || _held_claims, _tids) WITH ORDINALITY AS given (position, claim, tid)
        WHERE tid IS NOT NULL AND position = ANY (_cancelled_positions);
        SELECT s.unblocked INTO _unblocked
        FROM brimful.settle(_queue, _has_keys, _cancelled_positions, _cancelled_claims, '{}', '{}', '{}', '{}') s;
    END IF;
    IF cardinality(_errors) > 0 THEN
        INSERT INTO brimful.notes (position, grp, last_error)
        SELECT m.position, m.grp, error FROM unnest(_tids, _errors) AS given (tid, error),
            LATERAL (SELECT position, grp FROM brimful.messages WHERE ctid = tid OFFSET 0) m
        WHERE error IS NOT NULL ORDER BY m.position
        ON CONFLICT (grp, position) DO UPDATE SET last_error = excluded.last_error;
    END IF;
    IF _changes_subqueues THEN
        SELECT * INTO applied, unblocked, held, has_reopened FROM brimful.settle_and_hold(
            _queue, _has_keys, _positions, _claims, _waits, _attempts, _reasons, _types, _group, _ordered, _by_key,
            _held_positions, _held_claims, _labels, _holds, _causes, _keys);
    ELSE
        SELECT *, false INTO applied, unblocked, has_reopened
        FROM brimful.settle(_queue, _has_keys, _positions, _claims, _waits, _attempts, _reasons, _types);
    END IF;
    unblocked := least(unblocked, _unblocked);
END $$;
