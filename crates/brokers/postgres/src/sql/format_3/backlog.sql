-- Makes the messages that are stored already findable. This takes locks that hold writers up until the step commits, so it
-- comes last, and it reads the backlog before it takes them.
DO $$
DECLARE
    _read_up_to bigint;
BEGIN
    -- Wait for the writers that have drawn positions. The block ends in an error, which frees the locks again. An open
    -- transaction that has published makes the step fail here, before the backlog is read in vain.
    BEGIN
        LOCK TABLE brimful.inbox, brimful.messages IN SHARE MODE;
        _read_up_to := brimful.next_number();
        RAISE SQLSTATE 'BR001';
    EXCEPTION WHEN SQLSTATE 'BR001' THEN
        NULL;
    END;
    INSERT INTO brimful.id_ranges SELECT DISTINCT position >> 7, number >> 7, grp FROM brimful.messages;

    -- The tables are locked in the order in which Brimful's functions write to them. In each index the key comes first, so
    -- that the planner never picks it in place of the primary key.
    CREATE INDEX dead_by_key ON brimful.dead (key, grp, number) WHERE key IS NOT NULL;
    CREATE TRIGGER skip_cancelled BEFORE INSERT ON brimful.dead FOR EACH ROW EXECUTE FUNCTION brimful.skip_cancelled();
    CREATE INDEX inbox_by_key ON brimful.inbox (key, queue, number) WHERE key IS NOT NULL;
    -- A trigger covers a publisher that is waiting for this lock inside a function, which replacing that function would not.
    CREATE TRIGGER record_ranges AFTER INSERT ON brimful.messages REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION brimful.record_ranges();
    SET LOCAL enable_seqscan = off;
    INSERT INTO brimful.id_ranges SELECT DISTINCT position >> 7, number >> 7, grp FROM brimful.messages
    WHERE position > _read_up_to ON CONFLICT DO NOTHING;
    SET LOCAL enable_seqscan TO DEFAULT;
END $$;
