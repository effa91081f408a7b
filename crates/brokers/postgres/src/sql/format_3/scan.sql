-- Listing messages. A listing reads four tables in turn: `messages` by position, and then `inbox`, `finished` and `dead` by
-- number. Neither value changes while a message waits, so a cursor stays valid. A "place" is whichever of the two applies.

-- The positions after `_after` of the messages that are leased or delayed, in order. Null if there are too many to sort.
CREATE FUNCTION brimful.timed_positions(_it brimful.viewer, _after bigint) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    _too_many constant int := 10000;
BEGIN
    RETURN (
        SELECT coalesce(array_agg(position ORDER BY position) FILTER (WHERE position > _after), '{}')
        FROM (SELECT position FROM unnest(ARRAY[false, true]) AS side, LATERAL (
                  SELECT position FROM brimful.messages WHERE grp = _it.grp AND blocked = side AND due > _it.seen_at
                  ORDER BY due LIMIT _too_many) timed LIMIT _too_many) both_sides
        HAVING count(*) < _too_many);
END $$;

-- About `_max` of a table's next places. `reached` is the place after which more may follow, or null at the end.
CREATE FUNCTION brimful.next_places(
    _it brimful.viewer, _table text, _state text, _key bytea, _after bigint, _max int, OUT places bigint[], OUT reached bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    _from bigint := greatest(_after + 1, CASE _table WHEN 'inbox' THEN brimful.inbox_floor(_it.queue) END);
BEGIN
    IF _key IS NOT NULL THEN
        CASE _table
        WHEN 'messages' THEN
            places := ARRAY(SELECT pos FROM brimful.rows_of_key(_it.grp, _key, _from) ORDER BY key, pos LIMIT _max);
        WHEN 'inbox' THEN
            places := ARRAY(SELECT number FROM brimful.inbox_of_key(_it.queue, _key, _from) ORDER BY key, number LIMIT _max);
        WHEN 'finished' THEN
            places := ARRAY(SELECT number FROM brimful.finished
                            WHERE key = ANY (ARRAY[_key]) AND key IS NOT NULL AND grp = _it.grp AND number >= _from
                            ORDER BY key, number LIMIT _max);
        ELSE
            places := ARRAY(SELECT number FROM brimful.dead
                            WHERE key = ANY (ARRAY[_key]) AND key IS NOT NULL AND grp = _it.grp AND number >= _from
                            ORDER BY key, number LIMIT _max);
        END CASE;
    ELSIF _table = 'inbox' THEN
        places := ARRAY(SELECT number FROM brimful.inbox WHERE queue = _it.queue AND number >= _from ORDER BY number LIMIT _max);
    ELSIF _table = 'finished' THEN
        places := ARRAY(SELECT number FROM brimful.finished WHERE grp = _it.grp AND number >= _from ORDER BY number LIMIT _max);
    ELSIF _table = 'dead' THEN
        places := ARRAY(SELECT number FROM brimful.dead WHERE grp = _it.grp AND number >= _from ORDER BY number LIMIT _max);
    ELSE
        IF _state IN ('running', 'delayed') THEN
            places := (brimful.timed_positions(_it, _after))[1:_max];
        END IF;
        IF places IS NULL THEN
            SELECT * INTO places, reached FROM brimful.positions_after(_it.grp, _after, _max);
            RETURN;
        END IF;
    END IF;
    reached := places[_max];
END $$;

-- One piece of a listing. Each row has a message and the cursor behind it. If the listing goes on, the last row has only the
-- cursor of the next piece. Messages whose numbers are above `_bound` were published after the listing began.
--
-- `part` counts the tables from 1. It stays 1 in the inbox, because its messages may move to the group before the next
-- piece. Those that were listed already then have numbers up to `after_number`.
CREATE FUNCTION brimful.scan(
    _queue text, _group text, _state text, _key bytea, _limit int, _max_bytes bigint, _bound bigint, _part int,
    _position bigint, _number bigint
) RETURNS TABLE (bound bigint, part int, after_position bigint, after_number bigint, message brimful.message_info)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _tables constant text[] := '{messages, inbox, finished, dead}';
    -- How many messages of a table one call reads, in search of those in one state.
    _most_searched constant int := 1000;
    _it brimful.viewer := brimful.viewer_of(_queue, _group);
    _table text;
    _next record;
    _row record;
    _is_past_bound boolean;
BEGIN
    SELECT _bound, _part, _position, _number INTO bound, part, after_position, after_number;
    FOR _index IN _part..cardinality(_tables) LOOP
        _table := _tables[_index];
        CONTINUE WHEN NOT CASE _table
            WHEN 'messages' THEN _state NOT IN ('done', 'cancelled', 'dead')
            WHEN 'inbox' THEN _it.gets_inbox AND _state IN ('ready', 'blocked', 'delayed')
            WHEN 'finished' THEN _state IN ('done', 'cancelled')
            ELSE _state = 'dead' END;
        IF _table IN ('finished', 'dead') AND part < _index THEN
            part := _index;
            after_number := 0;
        END IF;
        _next := brimful.next_places(
            _it, _table, _state, _key, CASE _table WHEN 'messages' THEN after_position ELSE after_number END,
            CASE WHEN _state IS NULL THEN _limit ELSE greatest(_limit, _most_searched) END);
        CONTINUE WHEN _next.places = '{}' AND _next.reached IS NULL;
        _is_past_bound := false;
        FOR _row IN
            SELECT place, ROW(described.*)::brimful.message_info AS info FROM unnest(_next.places) AS place, LATERAL (
                SELECT * FROM brimful.describe_unfinished(_it, place) WHERE _table = 'messages'
                UNION ALL SELECT * FROM brimful.describe_in_inbox(_it, place) WHERE _table = 'inbox'
                UNION ALL SELECT * FROM brimful.describe_finished(_it, place) WHERE _table = 'finished'
                UNION ALL SELECT * FROM brimful.describe_dead(_it, place) WHERE _table = 'dead' OFFSET 0) described
        LOOP
            message := _row.info;
            -- The inbox is moved in the order of numbers, so in `messages` too, all that follows is newer than the listing.
            _is_past_bound := message.number > _bound;
            EXIT WHEN _is_past_bound;
            IF _table = 'messages' THEN
                after_position := _row.place;
                CONTINUE WHEN message.number <= after_number;
            ELSE
                after_number := _row.place;
            END IF;
            -- `running` covers every leased message.
            CONTINUE WHEN message.state <> _state AND (_state <> 'running' OR message.waits_for IS DISTINCT FROM 'slot');
            RETURN NEXT;
            _limit := _limit - 1;
            _max_bytes := _max_bytes - octet_length(message.body) - coalesce(octet_length(message.headers), 0)
                - coalesce(octet_length(message.result), 0) - coalesce(octet_length(message.progress), 0)
                - coalesce(octet_length(message.last_error), 0);
            IF _limit = 0 OR _max_bytes <= 0 THEN
                message := NULL;
                RETURN NEXT;
                RETURN;
            END IF;
        END LOOP;
        CONTINUE WHEN _is_past_bound OR _next.reached IS NULL OR (_table <> 'messages' AND _next.reached > _bound);
        IF _table = 'messages' THEN
            after_position := _next.reached;
        ELSE
            after_number := _next.reached;
        END IF;
        message := NULL;
        RETURN NEXT;
        RETURN;
    END LOOP;
END $$;
