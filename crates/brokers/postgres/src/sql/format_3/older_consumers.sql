-- Consumers of format 1 know nothing of tracking, so these functions do for them what a newer consumer does itself.

-- A trigger on `dead`. Their `settle` then only acknowledges a cancelled message that they give up on.
CREATE FUNCTION brimful.skip_cancelled() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN NOT EXISTS (SELECT FROM brimful.cancellations WHERE grp = NEW.grp AND number = NEW.number) THEN NEW END;
END $$;

-- Their receive. It tidies, keeps cancelled messages from them, and counts each message that it gives out as started.
CREATE OR REPLACE FUNCTION brimful.claim(
    _queue text, _group text, _ordered boolean, _max int, _max_bytes bigint, _claim bigint, _lease float8,
    _horizon float8, INOUT from_due timestamptz, INOUT from_position bigint,
    OUT has_group boolean, OUT has_inbox boolean, OUT next_in float8, OUT positions bigint[], OUT numbers bigint[],
    OUT counts int[], OUT types bytea[], OUT keys bytea[], OUT header_lists text[], OUT bodies bytea[]
) LANGUAGE plpgsql AS $$
DECLARE
    -- Each lower priority leads one receive in twenty.
    _priorities int[] := CASE abs(_claim % 20) WHEN 1 THEN '{1, 0, 2}' WHEN 2 THEN '{2, 0, 1}' ELSE '{0, 1, 2}' END;
    -- An ordered caller counts as a member for up to this many seconds after a receive.
    _membership constant float8 := 30;
    _receives_per_sweep constant int := 64;
    -- A message that may not be given out is tried again after this many seconds.
    _deferral constant float8 := 0.5;
    _cancelled bigint[];
    _withheld record;
    _found record;
    _order_left interval;
BEGIN
    -- These come first, since they may take the queue's lock.
    PERFORM brimful.end_cancellations(brimful.viewer_of(_queue, _group), _max);
    PERFORM brimful.remove_expired(_queue, _group) WHERE _claim % _receives_per_sweep = 0;

    SELECT coalesce(r.from_due, claim.from_due), CASE WHEN r.from_due IS NOT NULL THEN r.from_position END, r.has_group,
           r.has_inbox, r.next_in, r.positions, r.numbers, r.counts, r.types, r.keys, r.header_lists, r.bodies
    INTO from_due, from_position, has_group, has_inbox, next_in, positions, numbers, counts, types, keys, header_lists, bodies
    FROM brimful.receive(_queue, _group, _ordered, _max, _max_bytes, _claim, _lease, _horizon, claim.from_due,
        claim.from_position, _priorities, '{}', '{}', random() < 0.5, false, 1, NULL, 0, claim.from_due, 0) r;

    _cancelled := brimful.cancelled_among(_queue, _group, positions);
    SELECT array_agg(position) AS positions, array_agg(_claim) AS claims, array_agg(_deferral) AS waits,
           array_agg(count - 1) AS attempts
    INTO _withheld FROM unnest(positions, numbers, counts, header_lists) AS leased (position, number, count, headers)
    WHERE CASE WHEN position = ANY (_cancelled) THEN true
               WHEN brimful.unique_key_in(headers) IS NOT NULL THEN NOT brimful.give_up_unique_key(_queue, number) END;
    IF _withheld.positions IS NOT NULL THEN
        PERFORM brimful.settle(
            _queue, false, _withheld.positions, _withheld.claims, _withheld.waits, _withheld.attempts, '{}', '{}');
        SELECT array_agg(position), array_agg(number), array_agg(count), array_agg(type), array_agg(key), array_agg(headers),
               array_agg(body), 0
        INTO positions, numbers, counts, types, keys, header_lists, bodies, next_in
        FROM unnest(positions, numbers, counts, types, keys, header_lists, bodies)
            AS leased (position, number, count, type, key, headers, body)
        WHERE position <> ALL (_withheld.positions);
    END IF;

    SELECT has_subqueues, ordered_until INTO _found FROM brimful.groups WHERE queue = _queue AND name = _group;
    -- The caller's own poll cannot see subqueues.
    IF _found.has_subqueues THEN
        next_in := least(next_in, _horizon);
    END IF;
    _order_left := _found.ordered_until - clock_timestamp();
    IF _ordered AND coalesce(_order_left, '0') < make_interval(secs => _membership / 2) THEN
        PERFORM brimful.renew_member(_queue, _group, 0, true, _membership);
    ELSIF _order_left < '0' THEN
        PERFORM brimful.renew_member(_queue, _group, 0, false, 0);
    END IF;
END $$;
