-- Unique keys. An application's transaction takes part without the queue's lock, so these rest on the locks of rows:
--
-- - A transaction that stores a message inserts its row. Others with that key wait for it at the unique index.
-- - A transaction that is absorbed locks the holder's row FOR KEY SHARE, until it ends.
-- - A start deletes the row, which that lock prevents. It can still clear `absorbs`, so that no later transaction takes one.
--
-- Brimful's own statements never wait long for such a lock, since they may hold the queue's.

-- The key as it is written in the headers, with JSON's escapes. Parsing them would fail on a NUL.
CREATE FUNCTION brimful.unique_key_in(_headers text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN strpos(_headers, '"brimful-unique"') > 0 THEN
        nullif(substring(_headers FROM E'[[]"brimful-unique", ?"((?:[^"\\\\]|\\\\.)*)"'), '') END
$$;

-- Whether the message waits in every group, and whether any has it. It is STABLE, so it cannot miss one that leaves the inbox.
CREATE FUNCTION brimful.presence_of(_queue text, _number bigint, OUT is_everywhere boolean, OUT is_anywhere boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    is_everywhere := EXISTS (SELECT FROM brimful.inbox WHERE queue = _queue AND number = _number);
    is_anywhere := is_everywhere;
    IF NOT is_everywhere THEN
        SELECT coalesce(bool_and(waits) FILTER (WHERE name <> ''), bool_and(waits), false), coalesce(bool_or(waits), false)
        INTO is_everywhere, is_anywhere
        FROM (SELECT name, pos IS NOT NULL
                  AND (SELECT true FROM brimful.cancellations WHERE grp = g.id AND position = pos) IS NULL AS waits
              FROM (SELECT id, name, brimful.position_of(id, _number) AS pos FROM brimful.groups
                    WHERE queue = _queue AND name IS NOT NULL OFFSET 0) g OFFSET 0) each_group;
    END IF;
END $$;

-- Keeps the holder from starting until this transaction ends, and tells whether it could. A holder that no longer waits loses
-- the key. Messages from `_own_from` on count as waiting: the caller has yet to store them.
CREATE FUNCTION brimful.join_holder(_queue text, _holder bigint, _own_from bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF _holder >= _own_from OR (brimful.presence_of(_queue, _holder)).is_everywhere THEN
        PERFORM FROM brimful.unique_keys WHERE queue = _queue AND number = _holder FOR KEY SHARE;
        RETURN FOUND;
    END IF;
    UPDATE brimful.unique_keys SET absorbs = false WHERE queue = _queue AND number = _holder;
    RETURN false;
END $$;

-- Gives the number of the message that holds the key. If that is `_number`, the caller must store its message.
CREATE FUNCTION brimful.take_unique_key(_queue text, _key text, _number bigint, _own_from bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _digest constant bytea := sha256(convert_to(_queue || chr(10) || _key, 'UTF8'));
    _holder bigint;
BEGIN
    LOOP
        -- An old snapshot may show an earlier holder beside this transaction's own.
        SELECT max(number) INTO _holder FROM brimful.unique_keys WHERE digest = _digest AND absorbs;
        IF _holder IS NOT NULL AND current_setting('transaction_isolation') = 'read committed' THEN
            EXIT WHEN brimful.join_holder(_queue, _holder, _own_from);
        ELSIF _holder IS NOT NULL THEN
            BEGIN
                EXIT WHEN brimful.join_holder(_queue, _holder, _own_from);
            EXCEPTION WHEN serialization_failure THEN
                -- The holder has started since the snapshot was taken.
                NULL;
            END;
        END IF;
        -- If the snapshot is too old to show the holder, this is a serialization failure.
        INSERT INTO brimful.unique_keys VALUES (_number, true, _queue, _digest) ON CONFLICT (digest) WHERE absorbs DO NOTHING;
        IF FOUND THEN
            RETURN _number;
        END IF;
    END LOOP;
    RETURN _holder;
END $$;

-- The same, but it gives null where it would wait for another transaction.
CREATE FUNCTION brimful.try_unique_key(_queue text, _key text, _number bigint, _own_from bigint)
RETURNS bigint LANGUAGE plpgsql SET lock_timeout = '2ms' AS $$
BEGIN
    RETURN brimful.take_unique_key(_queue, _key, _number, _own_from);
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END $$;

-- Makes a message give up its key, and tells whether it may start.
CREATE FUNCTION brimful.give_up_unique_key(_queue text, _number bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM brimful.unique_keys WHERE queue = _queue AND number = _number FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        DELETE FROM brimful.unique_keys WHERE queue = _queue AND number = _number;
        RETURN true;
    END IF;
    -- IS NOT FALSE keeps the planner from picking the index of digests.
    PERFORM FROM brimful.unique_keys WHERE queue = _queue AND number = _number AND absorbs IS NOT FALSE
    FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE brimful.unique_keys SET absorbs = false WHERE queue = _queue AND number = _number;
    END IF;
    RETURN NOT EXISTS (SELECT FROM brimful.unique_keys WHERE queue = _queue AND number = _number);
END $$;

-- Deletes the rows of those of these messages that no group has, and gives how many it deleted.
CREATE FUNCTION brimful.forget_unique_keys(_queue text, _numbers bigint[]) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    _removed int;
BEGIN
    DELETE FROM brimful.unique_keys WHERE ctid = ANY (ARRAY(
        SELECT tid FROM unnest(_numbers) AS given, LATERAL (
            SELECT ctid AS tid FROM brimful.unique_keys
            WHERE queue = _queue AND number = given AND NOT (brimful.presence_of(_queue, given)).is_anywhere
            FOR UPDATE SKIP LOCKED) locked));
    GET DIAGNOSTICS _removed = ROW_COUNT;
    RETURN _removed;
END $$;
