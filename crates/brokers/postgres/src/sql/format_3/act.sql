-- Acting on one message. `message` is the message as it is afterwards, and has only nulls if there is none. `is_applied` is
-- false if it was finished already. delete.sql explains `needs_admit`.

CREATE FUNCTION brimful.cancel(
    _queue text, _group text, _number bigint, _keep float8,
    OUT needs_admit boolean, OUT is_applied boolean, OUT message brimful.message_info
) LANGUAGE plpgsql AS $$
DECLARE
    _it brimful.viewer;
    _in_inbox tid[];
    _moved brimful.inbox[];
    _position bigint;
    _is_leased boolean;
BEGIN
    PERFORM brimful.lock_queue(_queue);
    _in_inbox := brimful.among_inbox(brimful.viewer_of(_queue, _group), ARRAY[_number]);
    needs_admit := _in_inbox IS NOT NULL AND brimful.shares_inbox(_queue);
    IF needs_admit THEN
        RETURN;
    ELSIF _in_inbox IS NOT NULL THEN
        -- It overtakes the rest of the inbox, but only to be deleted below.
        WITH gone AS (DELETE FROM brimful.inbox AS whole WHERE ctid = ANY (_in_inbox) RETURNING whole)
        SELECT array_agg(whole) INTO _moved FROM gone;
        PERFORM brimful.fan_out(_queue, _moved);
    END IF;
    _it := brimful.viewer_of(_queue, _group);
    _position := brimful.position_of(_it.grp, _number);
    -- A receive or a verdict of this message now comes wholly before the cancellation, or sees it.
    PERFORM brimful.lock_rows(ARRAY[_position], NULL);
    _it.seen_at := clock_timestamp();
    message := brimful.look_up(_it, _number);
    is_applied := message.number IS NOT NULL AND message.finished_at IS NULL;
    IF NOT is_applied THEN
        RETURN;
    END IF;

    _is_leased := message.state = 'running' OR message.waits_for IS NOT DISTINCT FROM 'slot';
    SELECT 'cancelled', _it.seen_at, NULL, CASE WHEN _is_leased THEN 'consumer' END
    INTO message.state, message.finished_at, message.due_at, message.waits_for;
    IF _is_leased OR _keep > 0 THEN
        INSERT INTO brimful.finished VALUES (
            _number, message.published_at, _it.seen_at, _it.seen_at + make_interval(secs => _keep),
            CASE WHEN _is_leased THEN _position END, _it.grp, message.attempts, true, false, message.last_error,
            message.progress, NULL, message.type, message.key, message.headers, message.body);
    END IF;
    IF _is_leased THEN
        INSERT INTO brimful.cancellations VALUES (_position, _number, _it.grp);
    ELSE
        PERFORM brimful.delete_rows(_it, ARRAY[_position]);
    END IF;
END $$;

CREATE FUNCTION brimful.run_now(
    _queue text, _group text, _number bigint, OUT needs_admit boolean, OUT is_applied boolean, OUT message brimful.message_info
) LANGUAGE plpgsql AS $$
DECLARE
    _it brimful.viewer;
    _in_inbox tid[];
    _tids tid[];
BEGIN
    PERFORM brimful.lock_queue(_queue);
    _it := brimful.viewer_of(_queue, _group);
    _in_inbox := brimful.among_inbox(_it, ARRAY[_number]);
    _tids := brimful.lock_rows(ARRAY[brimful.position_of(_it.grp, _number)], NULL);
    _it.seen_at := clock_timestamp();
    message := brimful.look_up(_it, _number);
    is_applied := message.number IS NOT NULL AND message.finished_at IS NULL;
    needs_admit := message.due_at IS NOT NULL AND _in_inbox IS NOT NULL AND brimful.shares_inbox(_queue);
    IF message.due_at IS NOT NULL AND NOT needs_admit THEN
        UPDATE brimful.inbox SET not_before = _it.seen_at WHERE ctid = ANY (_in_inbox);
        UPDATE brimful.messages
        SET due = _it.seen_at, not_before = CASE WHEN not_before > _it.seen_at THEN _it.seen_at ELSE not_before END
        WHERE ctid = ANY (_tids);
        message := brimful.look_up(_it, _number);
        PERFORM brimful.wake('queue ' || _queue);
    END IF;
END $$;

-- Tells whether the message is leased and not cancelled. No other takes progress.
CREATE FUNCTION brimful.set_progress(_queue text, _group text, _number bigint, _progress bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _it brimful.viewer := brimful.viewer_of(_queue, _group);
    _position bigint := brimful.position_of(_it.grp, _number);
    _claim bigint := (SELECT claim FROM brimful.row_at(_position) WHERE due > _it.seen_at);
BEGIN
    RETURN (brimful.mark(_queue, ARRAY[_position], ARRAY[_claim], '{}', ARRAY[_progress], '{}')).applied IS NOT NULL;
END $$;

-- Tells whether there was such a dead letter.
CREATE FUNCTION brimful.redrive_with_body(_queue text, _group text, _number bigint, _body bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM brimful.lock_queue(_queue);
    UPDATE brimful.dead SET body = _body
    WHERE grp = (SELECT id FROM brimful.groups WHERE queue = _queue AND name = _group) AND number = _number;
    RETURN brimful.redrive(_queue, _group, ARRAY[_number]) = 1;
END $$;
