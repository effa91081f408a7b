-- Format 3 of the queues: tracking and schedules. The files in this folder are one step. It only adds, and the released
-- functions that it replaces keep their arguments, so code for format 1 works with it. `brimful_broker::tracking` has the rules.
--
-- An acknowledgement touches none of these tables. So a row here may outlive its message: it then counts as absent, and
-- tidy.sql removes it.

-- Finds a message's position from its number, without an index entry for each message. A range is 128 consecutive values,
-- named by any of them shifted right by 7 bits. A row says that the group may have messages whose numbers are in one range
-- and whose positions are in the other. Read by position, it also gives the group's messages in their order.
CREATE TABLE brimful.id_ranges (
    position_range bigint NOT NULL,
    number_range   bigint NOT NULL,
    grp            int    NOT NULL,
    PRIMARY KEY (grp, position_range, number_range)
);
CREATE INDEX id_ranges_by_number ON brimful.id_ranges (number_range, grp);

-- What consumers have said of an unfinished message. A redrive gives a new position, which drops this.
CREATE TABLE brimful.notes (
    position      bigint NOT NULL,
    claim         bigint,  -- the lease to which `is_prefetched` applies
    grp           int    NOT NULL,
    is_prefetched boolean,
    last_error    text,
    progress      bytea,
    PRIMARY KEY (grp, position)
) WITH (fillfactor = 70);

-- Messages that were cancelled while leased. Each is in `finished` already, and stays in `messages` until its lease is over,
-- so that its key stays blocked.
CREATE TABLE brimful.cancellations (
    position bigint NOT NULL,
    number   bigint NOT NULL,
    grp      int    NOT NULL,
    PRIMARY KEY (grp, position)
);

-- Done and cancelled messages.
CREATE TABLE brimful.finished (
    number        bigint      NOT NULL,
    published_at  timestamptz NOT NULL,
    finished_at   timestamptz NOT NULL,
    expires_at    timestamptz NOT NULL,
    position      bigint,  -- if it was cancelled while leased; it does not expire before its lease is over
    grp           int         NOT NULL,
    attempts      int         NOT NULL,
    is_cancelled  boolean     NOT NULL,
    is_result_cut boolean     NOT NULL,
    last_error    text,
    progress      bytea,
    result        bytea,
    type          bytea,
    key           bytea,
    headers       text,
    body          bytea       NOT NULL,
    PRIMARY KEY (grp, number)
);
CREATE INDEX finished_by_key ON brimful.finished (key, grp, number) WHERE key IS NOT NULL;
-- Every row meets the condition. It keeps the planner from picking this index for a statement that does not repeat it.
CREATE INDEX finished_by_expiry ON brimful.finished (grp, expires_at) WHERE expires_at > 'epoch';

-- A row for each message that has a unique key and has not started. unique.sql explains the locks on it.
CREATE TABLE brimful.unique_keys (
    number  bigint  NOT NULL,
    absorbs boolean NOT NULL,
    queue   text COLLATE "C" NOT NULL,
    digest  bytea   NOT NULL,  -- of the queue and the key
    PRIMARY KEY (queue, number)
);
CREATE UNIQUE INDEX unique_keys_by_digest ON brimful.unique_keys (digest) WHERE absorbs;

-- Where a group's next search for rows that have outlived their messages starts.
CREATE TABLE brimful.sweeps (
    ranges_from      bigint NOT NULL,
    notes_from       bigint NOT NULL,
    unique_keys_from bigint NOT NULL,
    grp              int    PRIMARY KEY
) WITH (fillfactor = 50);

-- Only the scheduler reads a record. It and the name are UTF-8.
CREATE TABLE brimful.schedules (
    queue  text COLLATE "C" NOT NULL,
    name   bytea NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (queue, name)
) WITH (fillfactor = 50);

SELECT brimful.set_up_tables('{
    brimful.id_ranges, brimful.notes, brimful.cancellations, brimful.finished, brimful.unique_keys, brimful.sweeps,
    brimful.schedules}', 'brimful.messages');
-- This table may hold many days of messages, and each vacuum reads its indexes whole.
ALTER TABLE brimful.finished SET (autovacuum_vacuum_scale_factor = 0.05);

-- A queue as one group sees it at one moment. `grp` and `gets_inbox` are those of `view_of`.
CREATE TYPE brimful.viewer AS (queue text, grp int, gets_inbox boolean, ordered boolean, seen_at timestamptz);

-- `brimful_broker::MessageInfo`.
CREATE TYPE brimful.message_info AS (
    number        bigint,
    state         text,
    attempts      int,
    published_at  timestamptz,
    due_at        timestamptz,
    finished_at   timestamptz,
    waits_for     text,    -- `key`, `slot`, `consumer`, or what holds it: `breaker` or `limit`
    behind        bigint,  -- with `key`: the number of its key's oldest message
    label         bytea,   -- the label under which it is held
    last_error    text,
    progress      bytea,
    result        bytea,
    is_result_cut boolean,
    type          bytea,
    key           bytea,
    headers       text,
    body          bytea
);
