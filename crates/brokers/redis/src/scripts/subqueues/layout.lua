-- The side keys that version 2 adds to each group of a stream, for the contract's `scheduling` and for order per key.
--
-- A message is *sorted* when it first needs any of that. From then until it is finished, one of the sets below has an
-- *item* for it. The message itself stays where it is: in `records`, or else in the stream, where its entry is pending
-- for the consumer SORTED, so that no release trims it.
--
-- Members are values in MessagePack, one after another, and most end with an item. As bytes they sort by their first
-- value, then by their second, and so on. A label or a key is '' where there is none.
local settings_hash = KEYS[28] -- hash: see `settings`
local consumers = KEYS[29] -- hash: consumer to "end_of_membership wishes": see members.lua
local waiting = buffered_set(KEYS[30]) -- every subqueue: label, priority, key if keys take turns, item
local labels_hash = KEYS[31] -- hash: label to what holds it and its last turn, for each label in `waiting`
local running = KEYS[32] -- sorted set: ticket by the end of its lease
local backing_off = KEYS[33] -- sorted set: item by due time
local blocked = buffered_set(KEYS[34]) -- key, item: see order.lua
local unblocked = buffered_hash(KEYS[35]) -- see order.lua
local key_states = buffered_hash(KEYS[36]) -- see turns.lua
local rotations = buffered_set(KEYS[37]) -- label, priority, turn, key: see turns.lua
local key_timers = KEYS[38] -- sorted set: key by the time at which it must be looked at again
local unsorted = buffered_set(KEYS[39]) -- item, for those that are to be sorted again: see settings.lua
-- This hash has the high entries that were sorted before the group read them. It maps an entry's id to 1, or to 0 once
-- the message no longer needs the entry.
local sorted_early = KEYS[40]

-- A field that is missing is off, or 0.
--   ordered: keys are kept in order.
--   turns: keys take turns, with this "window spacing". Each is 0 for none, and the spacing is in microseconds.
--   disagree: some consumers ask for order, and some do not.
--   epoch: counts the times that order or turns were turned on or off.
--   gathering: since the last such time, not every item has been moved to `unsorted` yet.
--   turn: the last place that was given out in any rotation.
--   high-read: the last id that was looked at in `high_index`.
--   held:breaker and held:limit: how many messages without a label wait for their keys.
local settings, changed_settings = fields_of(is_stream and call('HGETALL', settings_hash) or {}), {}

local function change_setting(name, value)
  if settings[name] ~= value then
    settings[name], changed_settings[name] = value, true
  end
end

local function flush_settings()
  for name in pairs(changed_settings) do
    mark_format()
    if settings[name] then
      call('HSET', settings_hash, name, settings[name])
    else
      call('HDEL', settings_hash, name)
    end
  end
  changed_settings = {}
end

-- A place behind all others.
local function next_turn()
  change_setting('turn', (settings.turn or 0) + 1)
  return settings.turn
end

-- An item has these fields, in this order:
--   ms, sequence, tie: its place in the order of publishing. The first two are the digits of an entry's id.
--   key, attempts, priority: the message's. The attempts include that of a lease which has not ended.
--   record: its member in `records`, or '' if the entry at its place has the message.
--   label, held_by: as it was last set aside.
--   due: when its retry is due, or 0.
local USUAL_FIELDS = { __index = { tie = 0, priority = NORMAL, record = '', label = '', held_by = '', due = 0 } }

-- Most items have the usual values in their last five fields. Leaving those out saves time and memory.
local function new_item(ms, sequence, tie, key, attempts, priority, record, label, held_by, due_at)
  local item = setmetatable({ ms = ms, sequence = sequence, key = key, attempts = attempts }, USUAL_FIELDS)
  if priority then
    item.tie, item.priority, item.record = tie, priority, record
    item.label, item.held_by, item.due = label, held_by, due_at
  end
  return item
end

local function pack_item(it)
  if it.priority == NORMAL and it.record == '' and it.label == '' and it.due == 0 then
    return pack(it.ms, it.sequence, 0, it.key, it.attempts)
  end
  return pack(it.ms, it.sequence, it.tie, it.key, it.attempts, it.priority, it.record, it.label, it.held_by, it.due)
end

-- Gives the item that follows the first `before` values of a member.
local function unpack_item(member, before)
  return new_item(select(before + 1, cmsgpack.unpack(member)))
end

local function entry_of(item)
  return item.ms .. '-' .. item.sequence
end

-- What the item's message is stored under: its member in `records`, or its entry's id.
local function name_of(item)
  return item.record ~= '' and item.record or entry_of(item)
end

-- A ticket names one lease. It has a lease id, the epoch, whether it counts against its key's window, and the item.
local function read_ticket(_, epoch, is_in_window, ...)
  return new_item(...), epoch == (settings.epoch or '0'), is_in_window
end

local function unpack_ticket(ticket)
  return read_ticket(cmsgpack.unpack(ticket))
end

