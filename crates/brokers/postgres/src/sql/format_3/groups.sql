-- Creating and removing groups. A new group gets no cancelled message, and a removed one takes its rows of format 3 along.

CREATE OR REPLACE FUNCTION brimful.create_group(_queue text, _group text, _earliest boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _grp int;
    _high timestamptz;
    _low timestamptz;
    _took_over boolean;
BEGIN
    PERFORM brimful.lock_queue(_queue);
    IF EXISTS (SELECT FROM brimful.groups WHERE queue = _queue AND name = _group) THEN
        RETURN;
    END IF;
    PERFORM brimful.next_number(), brimful.catch_up_identities();
    -- Take over the messages that wait for a first group by renaming their group, which is quick for any backlog.
    UPDATE brimful.groups SET name = _group WHERE queue = _queue AND name = '' AND _earliest RETURNING id INTO _grp;
    _took_over := FOUND;
    IF NOT _took_over THEN
        INSERT INTO brimful.groups (queue, name) VALUES (_queue, _group) RETURNING id INTO _grp;
    END IF;
    IF _earliest THEN
        IF EXISTS (SELECT FROM brimful.groups WHERE queue = _queue AND name <> _group AND has_subqueues) THEN
            _high := brimful.open_subqueue(_grp, false, '', 0, '', 0);
            _low := brimful.open_subqueue(_grp, false, '', 2, '', 0);
        END IF;
        INSERT INTO brimful.messages
        WITH others AS (SELECT id FROM brimful.groups WHERE queue = _queue AND name <> _group)
        SELECT nextval('brimful.numbers'), number,
               coalesce(not_before, CASE brimful.priority_of(headers) WHEN 0 THEN _high WHEN 2 THEN _low END, '-infinity'),
               published_at, not_before, NULL, _grp, 0,
               key IS NOT NULL AND (row_number() OVER (PARTITION BY key ORDER BY number) > 1
                   OR (_took_over AND EXISTS (
                       SELECT FROM brimful.messages m WHERE m.key = stored.key AND m.grp = _grp OFFSET 0))),
               type, key, headers, body
        FROM (SELECT DISTINCT ON (number) * FROM (
                  SELECT number, published_at, not_before, type, key, headers, body FROM brimful.messages
                  WHERE grp = ANY (ARRAY(TABLE others)) AND position NOT IN (SELECT position FROM brimful.cancellations)
                  UNION ALL
                  SELECT number, published_at, NULL, type, key, headers, body FROM brimful.dead
                  WHERE grp = ANY (ARRAY(TABLE others))
              ) copies) stored
        ORDER BY number;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION brimful.purge() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _grp int;
    _queue text;
BEGIN
    FOR _grp, _queue IN SELECT id, queue FROM brimful.groups WHERE name IS NULL FOR UPDATE SKIP LOCKED LOOP
        DELETE FROM brimful.messages WHERE grp = _grp;
        DELETE FROM brimful.dead WHERE grp = _grp;
        DELETE FROM brimful.subqueues WHERE grp = _grp AND slot < 'epoch';
        DELETE FROM brimful.rotations WHERE grp = _grp;
        DELETE FROM brimful.key_scans WHERE grp = _grp;
        DELETE FROM brimful.key_states WHERE grp = _grp AND check_at > 'epoch';
        DELETE FROM brimful.members WHERE grp = _grp;
        DELETE FROM brimful.id_ranges WHERE grp = _grp;
        DELETE FROM brimful.notes WHERE grp = _grp;
        DELETE FROM brimful.cancellations WHERE grp = _grp;
        DELETE FROM brimful.finished WHERE grp = _grp;
        DELETE FROM brimful.sweeps WHERE grp = _grp;
        DELETE FROM brimful.groups WHERE id = _grp;
        PERFORM brimful.forget_unique_keys(_queue, ARRAY(SELECT number FROM brimful.unique_keys WHERE queue = _queue));
    END LOOP;
END $$;
