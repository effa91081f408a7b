-- Describing a message, in whichever table it is. The planner inlines the SQL functions.

CREATE FUNCTION brimful.viewer_of(_queue text, _group text) RETURNS brimful.viewer LANGUAGE plpgsql STABLE AS $$
DECLARE
    _view record := brimful.view_of(_queue, _group);
BEGIN
    RETURN ROW(_queue, _view.grp, _view.gets_inbox,
               (SELECT ordered_until FROM brimful.groups WHERE id = _view.grp) IS NOT NULL, clock_timestamp());
END $$;

-- A key's messages in the inbox from a number on. The caller adds `ORDER BY key, number` and a limit.
CREATE FUNCTION brimful.inbox_of_key(_queue text, _key bytea, _from bigint)
RETURNS TABLE (key bytea, number bigint) LANGUAGE sql STABLE AS $$
    SELECT i.key, i.number FROM brimful.inbox i
    WHERE i.key = ANY (ARRAY[_key]) AND i.key IS NOT NULL AND queue = _queue AND i.number >= _from
$$;

-- The number of the key's oldest unfinished message in the group.
CREATE FUNCTION brimful.head_of_key(_grp int, _key bytea) RETURNS SETOF bigint LANGUAGE sql STABLE AS $$
    SELECT number FROM brimful.messages WHERE key = ANY (ARRAY[_key]) AND key IS NOT NULL AND grp = _grp
    ORDER BY key, position LIMIT 1
$$;

-- What holds a due message back, if anything does: the label of its subqueue, or else the state of its key.
CREATE FUNCTION brimful.hold_on(_it brimful.viewer, _key bytea, _due timestamptz)
RETURNS TABLE (cause text, label bytea) LANGUAGE sql STABLE AS $$
    SELECT r.held_by, s.label FROM unnest(ARRAY['', _key]) AS given,
        LATERAL (SELECT priority, label FROM brimful.subqueues
                 WHERE key = given AND grp = _it.grp AND slot = _due AND label <> '' OFFSET 0) s,
        LATERAL (SELECT held_by FROM brimful.rotations r
                 WHERE (grp, r.priority, r.label) = (_it.grp, s.priority, s.label) OFFSET 0) r
    WHERE _due > '-infinity' AND _due < 'epoch'
    UNION ALL
    SELECT CASE WHEN held_until > _it.seen_at THEN held_by ELSE 'limit' END, NULL FROM brimful.key_states
    WHERE key = _key AND grp = _it.grp AND (greatest(held_until, not_before) > _it.seen_at
        OR (SELECT true FROM brimful.subqueues s WHERE s.key = _key AND s.grp = _it.grp AND is_full LIMIT 1))
    LIMIT 1
$$;

-- It gives no row for a cancelled message, which `describe_finished` has.
CREATE FUNCTION brimful.describe_unfinished(_it brimful.viewer, _position bigint)
RETURNS SETOF brimful.message_info LANGUAGE sql STABLE AS $$
    SELECT m.number,
           CASE WHEN stage = 'prefetched' THEN 'ready' WHEN hold.cause IS NOT NULL THEN 'held' ELSE stage END,
           m.attempts - (stage = 'prefetched')::int, m.published_at, CASE stage WHEN 'delayed' THEN m.due END, NULL::timestamptz,
           CASE stage WHEN 'prefetched' THEN 'slot' WHEN 'blocked' THEN 'key' ELSE hold.cause END,
           CASE stage WHEN 'blocked' THEN (SELECT * FROM brimful.head_of_key(_it.grp, m.key)) END, hold.label,
           n.last_error, n.progress, NULL::bytea, false, m.type, m.key, m.headers, m.body
    FROM (SELECT * FROM brimful.messages WHERE position BETWEEN _position AND _position ORDER BY position LIMIT 1) m
    LEFT JOIN LATERAL (SELECT * FROM brimful.notes WHERE grp = m.grp AND position = m.position OFFSET 0) n ON true
    CROSS JOIN LATERAL (SELECT CASE
        WHEN m.due <= _it.seen_at THEN CASE WHEN m.blocked AND _it.ordered THEN 'blocked' ELSE 'ready' END
        WHEN m.claim IS NULL THEN 'delayed'
        WHEN n.is_prefetched AND n.claim = m.claim THEN 'prefetched'
        ELSE 'running' END AS stage OFFSET 0) staged
    LEFT JOIN LATERAL (SELECT * FROM brimful.hold_on(_it, m.key, m.due) WHERE stage = 'ready' OFFSET 0) hold ON true
    WHERE (SELECT true FROM brimful.cancellations c WHERE c.grp = m.grp AND c.position = m.position) IS NULL
$$;

CREATE FUNCTION brimful.describe_in_inbox(_it brimful.viewer, _number bigint)
RETURNS SETOF brimful.message_info LANGUAGE sql STABLE AS $$
    SELECT i.number, CASE WHEN due_at IS NOT NULL THEN 'delayed' WHEN behind IS NOT NULL THEN 'blocked' ELSE 'ready' END, 0,
           published_at, due_at, NULL::timestamptz, CASE WHEN behind IS NOT NULL THEN 'key' END, behind, NULL::bytea,
           NULL::text, NULL::bytea, NULL::bytea, false, type, i.key, headers, body
    FROM (SELECT *, CASE WHEN not_before > _it.seen_at THEN not_before END AS due_at FROM brimful.inbox
          WHERE queue = _it.queue AND number = _number AND _it.gets_inbox OFFSET 0) i,
        LATERAL (SELECT CASE WHEN _it.ordered AND due_at IS NULL THEN coalesce(
            (SELECT * FROM brimful.head_of_key(_it.grp, i.key)),
            (SELECT nullif(k.number, _number) FROM brimful.inbox_of_key(_it.queue, i.key, 0) k ORDER BY k.key, k.number LIMIT 1)
        ) END AS behind OFFSET 0) head
$$;

CREATE FUNCTION brimful.describe_finished(_it brimful.viewer, _number bigint)
RETURNS SETOF brimful.message_info LANGUAGE sql STABLE AS $$
    SELECT number, CASE WHEN is_cancelled THEN 'cancelled' ELSE 'done' END, attempts, published_at, NULL::timestamptz,
           finished_at, waits_for, NULL::bigint, NULL::bytea, last_error, progress, result, is_result_cut,
           type, key, headers, body
    FROM (SELECT *, (SELECT 'consumer'::text FROM brimful.row_at(f.position) WHERE claim IS NOT NULL AND due > _it.seen_at)
              AS waits_for
          FROM brimful.finished f WHERE grp = _it.grp AND number = _number OFFSET 0) stored
    WHERE expires_at > _it.seen_at OR waits_for IS NOT NULL
$$;

CREATE FUNCTION brimful.describe_dead(_it brimful.viewer, _number bigint)
RETURNS SETOF brimful.message_info LANGUAGE sql STABLE AS $$
    SELECT number, 'dead'::text, attempts, published_at, NULL::timestamptz, died_at, NULL::text, NULL::bigint, NULL::bytea,
           reason, NULL::bytea, NULL::bytea, false, coalesce(read_type, type), key, headers, body
    FROM brimful.dead WHERE grp = _it.grp AND number = _number OFFSET 0
$$;

-- Every field is null if there is no such message. It is STABLE, so it sees one snapshot, and cannot miss a message that is
-- moving from one table to another.
CREATE FUNCTION brimful.look_up(_it brimful.viewer, _number bigint) RETURNS brimful.message_info LANGUAGE plpgsql STABLE AS $$
DECLARE
    _position bigint := brimful.position_of(_it.grp, _number);
    _message brimful.message_info;
BEGIN
    IF _position IS NOT NULL THEN
        SELECT * INTO _message FROM brimful.describe_unfinished(_it, _position);
    END IF;
    IF _message.number IS NULL THEN
        SELECT * INTO _message FROM (
            SELECT * FROM brimful.describe_in_inbox(_it, _number)
            UNION ALL SELECT * FROM brimful.describe_dead(_it, _number)
            UNION ALL SELECT * FROM brimful.describe_finished(_it, _number)) anywhere LIMIT 1;
    END IF;
    RETURN _message;
END $$;

CREATE FUNCTION brimful.find_message(_queue text, _group text, _number bigint)
RETURNS brimful.message_info LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN brimful.look_up(brimful.viewer_of(_queue, _group), _number);
END $$;
