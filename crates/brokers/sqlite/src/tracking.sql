-- Format 3: finding a message, finished messages, unique keys and schedules. It only adds tables, indexes and triggers, so
-- the first release keeps working on the file. A message that is published, received and acknowledged has no row in them.
--
-- The script is repeated until its last two statements have been through the dead letters.
--
-- `brimful_loans.claim` is now at least 2^32, which tells a lease from those of the first release.

-- A waiting message is found by trying its number as the position, in the few subqueues and with the few due times that it
-- can have. This index has those for which that fails: the redriven and the retried ones.
CREATE INDEX IF NOT EXISTS brimful_waiting_moved ON brimful_waiting (grp, message)
WHERE position <> message OR (attempts > 0 AND due <> 0);

-- What a group has noted about a message. Like the other tables whose rows can be large, it has row ids, so that a search
-- reads none of those rows.
CREATE TABLE IF NOT EXISTS brimful_notes (
    id         INTEGER PRIMARY KEY,
    grp        INTEGER NOT NULL,
    message    INTEGER NOT NULL,
    due        INTEGER,  -- its last due time, if it has no key and no attempts, since nothing else then leads to its row
    prefetched INTEGER,  -- the id of the lease under which it waits for a slot
    last_error TEXT,
    progress   BLOB,
    UNIQUE (grp, message)
) STRICT;

-- The body that one group gave a message in a redrive, while another group held it too.
CREATE TABLE IF NOT EXISTS brimful_bodies (
    id      INTEGER PRIMARY KEY,
    grp     INTEGER NOT NULL,
    message INTEGER NOT NULL,
    body    BLOB    NOT NULL,
    UNIQUE (grp, message)
) STRICT;

-- Leased messages that are cancelled.
CREATE TABLE IF NOT EXISTS brimful_cancellations (
    grp          INTEGER NOT NULL,
    message      INTEGER NOT NULL,
    position     INTEGER NOT NULL,
    attempts     INTEGER NOT NULL,
    cancelled_at INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL,
    PRIMARY KEY (grp, message)
) STRICT, WITHOUT ROWID;

-- Done and cancelled messages that are kept. Each row counts in `brimful_messages.holders`, so no body is copied.
CREATE TABLE IF NOT EXISTS brimful_finished (
    id          INTEGER PRIMARY KEY,
    grp         INTEGER NOT NULL,
    message     INTEGER NOT NULL,
    key         TEXT,
    cancelled   INTEGER NOT NULL,
    attempts    INTEGER NOT NULL,
    finished_at INTEGER NOT NULL,
    expires_at  INTEGER NOT NULL,
    result_cut  INTEGER NOT NULL,
    progress    BLOB,  -- if set, it replaces that of the notes
    result      BLOB,
    UNIQUE (grp, message)
) STRICT;

CREATE INDEX IF NOT EXISTS brimful_finished_by_expiry ON brimful_finished (expires_at);
CREATE INDEX IF NOT EXISTS brimful_finished_by_key ON brimful_finished (grp, key, message) WHERE key NOT NULL;
CREATE INDEX IF NOT EXISTS brimful_finished_cancelled ON brimful_finished (grp, message) WHERE cancelled;

CREATE TRIGGER IF NOT EXISTS brimful_finished_removed AFTER DELETE ON brimful_finished BEGIN
    DELETE FROM brimful_messages WHERE number = old.message AND holders = 1;
    UPDATE brimful_messages SET holders = holders - 1 WHERE number = old.message;
    DELETE FROM brimful_notes WHERE grp = old.grp AND message = old.message;
    DELETE FROM brimful_bodies WHERE grp = old.grp AND message = old.message;
END;

-- The last message that was stored with each unique key, until it is started or gone.
CREATE TABLE IF NOT EXISTS brimful_unique_keys (
    id      INTEGER PRIMARY KEY,
    queue   TEXT    NOT NULL,
    key     TEXT    NOT NULL,
    message INTEGER NOT NULL,
    UNIQUE (queue, key)
) STRICT;

CREATE TABLE IF NOT EXISTS brimful_schedules (
    queue  TEXT NOT NULL,
    name   TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (queue, name)
) STRICT, WITHOUT ROWID;

-- The dead letters that have keys.
CREATE TABLE IF NOT EXISTS brimful_dead_keys (
    grp     INTEGER NOT NULL,
    message INTEGER NOT NULL,
    key     TEXT    NOT NULL,
    PRIMARY KEY (grp, message)
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS brimful_dead_keys_by_key ON brimful_dead_keys (grp, key, message);

-- These three are triggers, so that they also run for the first release.
CREATE TRIGGER IF NOT EXISTS brimful_dead_added AFTER INSERT ON brimful_dead BEGIN
    INSERT INTO brimful_dead_keys
    SELECT new.grp, number, key FROM brimful_messages WHERE number = new.message AND key NOT NULL;
END;

CREATE TRIGGER IF NOT EXISTS brimful_dead_removed AFTER DELETE ON brimful_dead BEGIN
    DELETE FROM brimful_dead_keys WHERE grp = old.grp AND message = old.message;
    DELETE FROM brimful_notes WHERE grp = old.grp AND message = old.message;
    DELETE FROM brimful_cancellations WHERE grp = old.grp AND message = old.message;
END;

CREATE TRIGGER IF NOT EXISTS brimful_tracked_group_removed AFTER DELETE ON brimful_groups BEGIN
    DELETE FROM brimful_finished WHERE grp = old.id;
    DELETE FROM brimful_notes WHERE grp = old.id;
    DELETE FROM brimful_bodies WHERE grp = old.id;
    DELETE FROM brimful_cancellations WHERE grp = old.id;
    DELETE FROM brimful_unique_keys
    WHERE queue = old.queue AND NOT EXISTS (SELECT 1 FROM brimful_messages WHERE number = message);
END;

-- Each round lists the keys of 10,000 earlier dead letters. If it found that many, it records where it ended.
CREATE TEMP TABLE IF NOT EXISTS brimful_round_ends (grp INTEGER, message INTEGER);

INSERT OR IGNORE INTO brimful_dead_keys
SELECT grp, message, key FROM (
    SELECT grp, message FROM brimful_dead
    WHERE (grp, message) > (SELECT * FROM brimful_round_ends UNION ALL SELECT 0, 0 ORDER BY 1 DESC, 2 DESC LIMIT 1)
    ORDER BY grp, message LIMIT 10000
) CROSS JOIN brimful_messages ON number = message WHERE key NOT NULL;

INSERT INTO brimful_round_ends
SELECT grp, message FROM brimful_dead
WHERE (grp, message) > (SELECT * FROM brimful_round_ends UNION ALL SELECT 0, 0 ORDER BY 1 DESC, 2 DESC LIMIT 1)
ORDER BY grp, message LIMIT 1 OFFSET 9999;
