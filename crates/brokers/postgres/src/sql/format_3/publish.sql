-- Publishing with a unique key, for a time, or for a schedule.

-- Checks a message against Brimful's limits, and puts it in the inbox unless it is absorbed. Gives its id, or the holder's.
CREATE OR REPLACE FUNCTION brimful.post(_queue text, _type bytea, _key bytea, _headers text, _delay interval, _body bytea)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _now timestamptz := clock_timestamp();
    _unique_key text := brimful.unique_key_in(_headers);
    _number bigint;
    _holder bigint;
BEGIN
    PERFORM brimful.refuse(CASE
        WHEN _queue IS NULL OR octet_length(_queue) NOT BETWEEN 1 AND 256 OR _queue ~ E'[\\x01-\\x1f\\x7f-\\x9f]'
            THEN 'a queue name must be 1 to 256 bytes long, with no control characters'
        WHEN _body IS NULL THEN 'the body is null'
        WHEN octet_length(_body) > 1048576
            THEN 'the body is over the limit of 1 MiB; store it elsewhere and publish a reference'
        WHEN octet_length(_type) > 256 THEN 'the type is over the limit of 256 bytes'
        WHEN octet_length(_key) > 256 THEN 'the key is over the limit of 256 bytes'
        WHEN _delay NOT BETWEEN '0' AND '3650 days' THEN 'the delay must be from 0 to 3,650 days'
    END);
    -- Get a transaction id before drawing the number. The inbox's floor relies on that order.
    PERFORM pg_current_xact_id();
    _number := nextval('brimful.numbers');
    -- This is `next_number`'s own check. Making it here saves most messages the call.
    IF _number < (date_part('epoch', _now) - 1) * 1000000 THEN
        _number := brimful.next_number();
    END IF;
    _holder := CASE WHEN _unique_key IS NULL THEN _number ELSE brimful.take_unique_key(_queue, _unique_key, _number, NULL) END;
    IF _holder = _number THEN
        INSERT INTO brimful.inbox
        VALUES (_queue, _number, _now, _now + nullif(_delay, '0'), nullif(_type, ''), nullif(_key, ''), _headers, _body);
        PERFORM brimful.wake('queue ' || _queue);
    END IF;
    RETURN (SELECT id_prefix FROM brimful.meta) || '-' || _holder;
END $$;

-- Headers that are not an object are left for `publish` to refuse.
CREATE FUNCTION brimful.with_unique_key(_headers jsonb, _unique_key text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF octet_length(_unique_key) > 256 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'brimful.publish: the unique key is over the limit of 256 bytes';
    END IF;
    RETURN CASE
        WHEN coalesce(_unique_key, '') = '' OR jsonb_typeof(_headers) <> 'object' THEN _headers
        ELSE coalesce(_headers, '{}') || jsonb_build_object('brimful-unique', _unique_key)
    END;
END $$;

CREATE FUNCTION brimful.delay_until(_delay interval, _at timestamptz) RETURNS interval LANGUAGE plpgsql AS $$
DECLARE
    _now timestamptz := clock_timestamp();
BEGIN
    IF _at IS NULL THEN
        RETURN _delay;
    END IF;
    IF _delay IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'brimful.publish: give either `delay` or `at`, and not both';
    ELSIF _at > _now + interval '87600 hours' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'brimful.publish: `at` must be at most 3,650 days from now';
    END IF;
    -- The difference counts in days, and adding those again would be an hour off across a change of daylight saving time.
    RETURN make_interval(secs => date_part('epoch', greatest(_at, _now) - _now));
END $$;

-- These take every call that the two of format 2 took. Beside those, a call with `priority` would fit two functions equally.
DROP FUNCTION
    brimful.publish(varchar, bytea, text, text, jsonb, interval, text),
    brimful.publish(varchar, text, text, text, jsonb, interval, text);

CREATE FUNCTION brimful.publish(
    queue varchar, body bytea, type text = NULL, key text = NULL, headers jsonb = NULL, delay interval = NULL,
    priority text = NULL, unique_key text = NULL, at timestamptz = NULL
) RETURNS text LANGUAGE sql AS $$
    SELECT brimful.publish(queue::text, body, type, key,
        brimful.with_unique_key(brimful.with_priority(headers, priority), unique_key), brimful.delay_until(delay, at))
$$;

CREATE FUNCTION brimful.publish(
    queue varchar, body text, type text = NULL, key text = NULL, headers jsonb = NULL, delay interval = NULL,
    priority text = NULL, unique_key text = NULL, at timestamptz = NULL
) RETURNS text LANGUAGE sql AS $$
    SELECT brimful.publish(queue::text, body, type, key,
        brimful.with_unique_key(brimful.with_priority(headers, priority), unique_key), brimful.delay_until(delay, at))
$$;

-- As `append`, for messages that may have unique keys. `holders` has each message's number, or that of the one that absorbed
-- it. It has null for one that is not stored, because an open transaction has its unique key or that of an earlier message of
-- its key. Each such conflict takes time under the queue's lock, so after a few the arrays end early.
CREATE FUNCTION brimful.append_unique(
    _queue text, _delays float8[], _types bytea[], _keys bytea[], _headers text[], _bodies bytea[],
    OUT holders bigint[], OUT stored boolean[]
) LANGUAGE plpgsql AS $$
DECLARE
    _most_conflicts constant int := 16;
    _conflicts bytea[] := '{}';
    _own_from bigint;
    _now timestamptz;
    _unique_key text;
    _number bigint;
    _messages brimful.inbox[];
BEGIN
    PERFORM brimful.lock_queue(_queue), pg_current_xact_id();
    _own_from := brimful.next_number();
    _now := clock_timestamp();
    FOR _n IN 1..cardinality(_bodies) LOOP
        _number := nextval('brimful.numbers');
        _unique_key := brimful.unique_key_in(_headers[_n]);
        IF _keys[_n] = ANY (_conflicts) THEN
            holders[_n] := NULL;
        ELSIF _unique_key IS NULL THEN
            holders[_n] := _number;
        ELSE
            holders[_n] := brimful.try_unique_key(_queue, _unique_key, _number, _own_from);
            IF holders[_n] IS NULL THEN
                _conflicts := array_append(_conflicts, _keys[_n]);
            END IF;
        END IF;
        stored[_n] := holders[_n] IS NOT DISTINCT FROM _number;
        EXIT WHEN cardinality(_conflicts) = _most_conflicts;
    END LOOP;
    SELECT array_agg((_queue, number, _now, _now + make_interval(secs => delay), type, key, headers, body)::brimful.inbox)
    INTO _messages FROM unnest(holders, stored, _delays, _types, _keys, _headers, _bodies)
        AS given (number, is_stored, delay, type, key, headers, body)
    WHERE is_stored;
    IF _messages IS NULL THEN
        RETURN;
    ELSIF brimful.has_inbox(_queue) THEN
        INSERT INTO brimful.inbox SELECT * FROM unnest(_messages);
    ELSE
        PERFORM brimful.fan_out(_queue, _messages);
    END IF;
    PERFORM brimful.wake('queue ' || _queue);
END $$;

-- If the schedule's record is `_expected`, replaces it and publishes the messages. Tells whether it did.
CREATE FUNCTION brimful.advance_schedule(
    _queue text, _delays float8[], _types bytea[], _keys bytea[], _headers text[], _bodies bytea[],
    _name bytea, _expected bytea, _record bytea
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM brimful.lock_queue(_queue);
    IF (SELECT record FROM brimful.schedules WHERE queue = _queue AND name = _name) IS DISTINCT FROM _expected THEN
        RETURN false;
    END IF;
    INSERT INTO brimful.schedules VALUES (_queue, _name, _record) ON CONFLICT (queue, name) DO UPDATE SET record = _record;
    IF cardinality(_bodies) > 0 THEN
        PERFORM brimful.append(_queue, _delays, _types, _keys, _headers, _bodies);
    END IF;
    RETURN true;
END $$;
