-- Writing and reading `id_ranges`. format_2/lookups.sql explains why the statements compare as they do.

CREATE FUNCTION brimful.record_ranges() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO brimful.id_ranges SELECT DISTINCT position >> 7, number >> 7, grp FROM added ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;

-- A group's messages in one range of positions. The planner inlines this.
CREATE FUNCTION brimful.rows_in_range(_grp int, _range bigint)
RETURNS TABLE (pos bigint, number bigint) LANGUAGE sql STABLE AS $$
    SELECT position, m.number FROM brimful.messages m
    WHERE position BETWEEN _range << 7 AND (_range << 7) + 127 AND (grp = _grp) IS TRUE ORDER BY position
$$;

-- Null if the group has no such unfinished message.
CREATE FUNCTION brimful.position_of(_grp int, _number bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT pos FROM (SELECT position_range FROM brimful.id_ranges
                         WHERE number_range BETWEEN _number >> 7 AND _number >> 7 AND grp = _grp
                         ORDER BY number_range OFFSET 0) candidates,
            brimful.rows_in_range(_grp, position_range)
        WHERE number = _number LIMIT 1);
END $$;

-- About `_max` of the group's next positions. `reached` is the position after which more may follow, or null at the end.
CREATE FUNCTION brimful.positions_after(_grp int, _after bigint, _max int, OUT places bigint[], OUT reached bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- It bounds the work of a call that finds few messages.
    _ranges_left int := 1000;
    _range bigint := _after >> 7;
BEGIN
    places := '{}';
    LOOP
        SELECT position_range INTO _range FROM brimful.id_ranges
        WHERE grp = _grp AND position_range >= _range ORDER BY position_range LIMIT 1;
        EXIT WHEN _range IS NULL OR cardinality(places) >= _max OR _ranges_left = 0;
        places := places || ARRAY(SELECT pos FROM brimful.rows_in_range(_grp, _range) WHERE pos > _after);
        _range := _range + 1;
        _ranges_left := _ranges_left - 1;
    END LOOP;
    reached := (_range << 7) - 1;
END $$;

-- Checks up to `_max` rows between two ranges of positions, and deletes those that have no message. `next_from` is where to
-- go on, or 0 at the end. The group's last range stays, since a publisher may be adding to it.
CREATE FUNCTION brimful.forget_ranges(_grp int, _from bigint, _to bigint, _max int, OUT removed int, OUT next_from bigint)
LANGUAGE plpgsql AS $$
DECLARE
    _last bigint := (SELECT position_range FROM brimful.id_ranges WHERE grp = _grp ORDER BY position_range DESC LIMIT 1);
BEGIN
    WITH checked AS MATERIALIZED (
        SELECT ctid AS tid, position_range FROM brimful.id_ranges
        WHERE grp = _grp AND position_range BETWEEN _from AND least(_to, _last - 1) AND _last IS NOT NULL
        ORDER BY position_range LIMIT _max),
    gone AS (
        DELETE FROM brimful.id_ranges WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM brimful.id_ranges WHERE ctid = ANY (ARRAY(
                SELECT tid FROM checked WHERE (SELECT true FROM brimful.rows_in_range(_grp, position_range) LIMIT 1) IS NULL))
            FOR UPDATE SKIP LOCKED))
        RETURNING 1)
    SELECT (SELECT count(*) FROM gone), CASE WHEN count(*) = _max THEN max(position_range) ELSE 0 END
    INTO removed, next_from FROM checked;
END $$;
