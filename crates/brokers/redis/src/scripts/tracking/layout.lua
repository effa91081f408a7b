-- The side keys that version 3 adds to a stream, for the contract's `tracking`. schedule.lua has one more.
--
-- A message's *name* is what its group has it under: its member if `records` has it, or else its entry's id.
--
-- Version 3 also adds these fields to `meta`:
--   indexed: the last entry that `by_key` covers. Without it there is no such index.
--   records-indexed:GROUP: `by_key` also covers every message in the group's `records`.
--   purged:GROUP: for a group that does not exist yet, the last entry that was purged.
local joined = KEYS[15] -- hash: the member of a message that was delayed, to its entry's id
local by_key = KEYS[16] -- sorted set: see index.lua
local delayed_by_key = KEYS[17] -- sorted set: see index.lua
local unique_keys = KEYS[18] -- hash: unique key to the member of the last message that held it
-- index.lua has the next two keys. The others belong to one group.
-- This hash has fields of these forms. They may outlive their messages until tidy.lua comes across them.
--   error MEMBER and progress MEMBER: its last error and its last progress.
--   prefetched MEMBER: the lease under which it waits for a slot, as `lease_token` gives it.
--   item NAME: its item, as of when it last began a backoff or got a place that its id does not tell.
--   oldest KEY: the name of the key's oldest message, as of when one last had to wait.
local notes = KEYS[21]
local cancelled = KEYS[22] -- hash: name to "time member", for the messages that were cancelled while they were leased
-- These two have what was cancelled or deleted before the group read it. The group acknowledges it when it reads it.
local skipped = KEYS[23] -- sorted set: the places of entries, all with the score 0
local skipped_delayed = KEYS[24] -- sorted set: a delayed message's member by its due time, or by -1 once it is read
-- finished.lua has the next three keys.

-- An entry's id as bytes that sort as ids do.
local function place_of(entry)
  return pack(string.match(entry, '(%d+)-(%d+)'))
end

-- Tells one lease of a message from another. `consumer` is only for an entry that was read plainly.
local function lease_token(lease_id, consumer)
  return lease_id .. ' ' .. (consumer or '')
end

