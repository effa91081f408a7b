-- The keys and functions that every script on a queue uses. These side keys, which Brimful keeps beside the queue, and
-- those in subqueues/layout.lua and tracking/layout.lua are version 3 of the format. A message's "member" is its id
-- without the queue's prefix. Times are the server's, in ms.
local queue = KEYS[1] -- the user's own stream or list
local meta = KEYS[2] -- hash: format and version (see format.lua), last (a counter), trimmed:GROUP, and more
local delayed = KEYS[3] -- sorted set: member by due time, for messages that are not in the stream yet
local delayed_entries = KEYS[4] -- hash: member to its fields, in MessagePack
-- The other keys belong to one group. They hold the values that were taken off a list, and the stream entries that did
-- not succeed at once.
local records = KEYS[5] -- hash: member to the message, for every member of `due`, `leased` and `dead`
-- This hash, whose stored name is "loans", maps a member to "attempts lease_id". The lease id is 0 while the message is
-- not leased. A list value on its first lease has no field, which means "1 0". The hash also maps "consumer NAME" to
-- the end of that consumer's lease on entries that were trimmed while it ran them. A lease that version 3 gave ends in
-- MARKS_STARTS.
local leases = KEYS[6]
local due = KEYS[7] -- sorted set: member by due time
local leased = KEYS[8] -- sorted set, whose stored name is "lent": member by the end of its lease
local dead = KEYS[9] -- sorted set: member by a number that only grows
local reasons = KEYS[10] -- hash: member to "time JSON"
-- batches.lua has the next two keys.
local clock_scratch = KEYS[13] -- never stored: see clock.lua
local high_index = KEYS[14] -- stream, for all groups: the id of each high entry that Brimful has added to the queue

-- This consumer holds the entries that a read took and did not deliver. Its name gives it a lease of no time, so any
-- consumer takes them over at once, and their count of deliveries is 0, so that is their first attempt.
local UNREAD = 'unread~0ms'
-- This one holds the entries that are sorted. Its lease is 100 years, so the first release takes nothing over from it.
local SORTED = 'sorted~3155760000000ms'

-- While a group keeps order, its position is LAST_ID, so that a plain read finds nothing, whoever makes it. Its true
-- position is kept by a twin group, whose name has this suffix, and so holds back trimming by any release.
local ORDERED_SUFFIX = '~brimful-ordered'
local LAST_ID = '18446744073709551615-18446744073709551615'
local PRIORITY_FIELD, ID_FIELD = 'brimful-priority', 'brimful-id'
local HIGH, NORMAL, LOW = 1, 2, 3
local MARKS_STARTS = ' m'

-- A reply takes no more messages once it has this many bytes. It equals the contract's BYTES_PER_CALL.
local BYTES_PER_CALL = 8 * 1024 * 1024
-- The most messages that one call moves, so that other clients of Redis do not wait long.
local MOVES_PER_CALL = 1000
-- The digits in the largest part of an entry's id.
local ID_DIGITS = 20

local is_stream, group = ARGV[1] == 'stream', ARGV[2]
local call, pack = redis.call, cmsgpack.pack

local format_error, has_format = open_storage(meta)
if format_error then
  return format_error
end

local microseconds, full_error = read_clock(clock_scratch)
local now = math.floor(microseconds / 1000)

-- Lua would write a large number with an exponent.
local function integer(number)
  return string.format('%d', number)
end

-- A full Redis lets a script go on writing once its first write takes no memory, so this deletes a field that does not
-- exist. Consumers must be able to work, since only they can make room.
local function write_even_if_full()
  call('HDEL', meta, '')
end

-- Call this before storing anything in the side keys.
local function mark_format()
  if not has_format then
    has_format = true
    write_format(meta, OLDEST_COMPATIBLE, VERSION)
  end
end

-- Reserves `count` numbers and gives the first. They start from the clock in microseconds, so that no number is used
-- twice even if the counter is lost.
local function new_numbers(count)
  mark_format()
  local first = math.max(tonumber(call('HGET', meta, 'last') or 0) + 1, now * 1000)
  call('HSET', meta, 'last', integer(first + count - 1))
  return first
end

local function parse_lease(text)
  local attempts, lease_id = string.match(text or '1 0', '(%d+) (%d+)')
  return tonumber(attempts), lease_id
end

local function fields_of(flat)
  local fields = {}
  for i = 1, #flat, 2 do
    fields[flat[i]] = flat[i + 1]
  end
  return fields
end

local function size_of(fields)
  local bytes = 0
  for i = 1, #fields do
    bytes = bytes + #fields[i]
  end
  return bytes
end

-- Adds an entry to the stream, and to the index if it is high. Gives its id.
local function add_entry(fields)
  local id = call('XADD', queue, '*', unpack(fields))
  -- The index refuses the id only if it is that of an earlier stream, whose ids were higher.
  if fields_of(fields)[PRIORITY_FIELD] == 'high' and redis.pcall('XADD', high_index, id, '', '') ~= id then
    call('UNLINK', high_index)
    call('XADD', high_index, id, '', '')
  end
  return id
end

-- Stores a message that is to join the stream after `delay`, and gives its member.
local function add_delayed_entry(fields, delay, id_prefix)
  local member = integer(new_numbers(1))
  -- The entry's own id is not known yet, so the message's id travels in a field.
  fields[#fields + 1], fields[#fields + 2] = ID_FIELD, id_prefix .. member
  call('HSET', delayed_entries, member, pack(fields))
  -- `now` is rounded down, so one more ms keeps the message from coming early.
  call('ZADD', delayed, integer(now + delay + 1), member)
  return member
end

-- The stream's groups by name, or none if it does not exist.
local function stored_groups()
  local groups = {}
  if call('EXISTS', queue) == 1 then
    for _, flat in ipairs(call('XINFO', 'GROUPS', queue)) do
      local info = fields_of(flat)
      groups[info.name] = info
    end
  end
  return groups
end

-- The same without twins. A group that has one gets its position.
local function stream_groups()
  local groups = stored_groups()
  for name, info in pairs(groups) do
    local twin = groups[name .. ORDERED_SUFFIX]
    if twin then
      info.has_twin, info.is_closed = true, info['last-delivered-id'] == LAST_ID
      info['last-delivered-id'], info['entries-read'] = twin['last-delivered-id'], twin['entries-read']
      info.lag = twin.lag
      groups[twin.name] = nil
    end
  end
  return groups
end

local function forget_consumer(name)
  call('XGROUP', 'DELCONSUMER', queue, group, name)
  call('HDEL', leases, 'consumer ' .. name)
end

-- The parts of an id can be too large for Lua's numbers, so ids are compared as padded text.
local function sortable(id)
  local ms, sequence = string.match(id, '(%d+)-(%d+)')
  return string.rep('0', ID_DIGITS - #ms) .. ms .. string.rep('0', ID_DIGITS - #sequence) .. sequence
end

local function first_unread(info)
  -- Redis refuses a range that starts after the largest id.
  if info['last-delivered-id'] == LAST_ID then
    return nil
  end
  local entry = call('XRANGE', queue, '(' .. info['last-delivered-id'], '+', 'COUNT', 1)[1]
  return entry and entry[1]
end

-- The oldest entry that a group has yet to acknowledge, if there is one.
local function first_needed(info)
  if info.pending > 0 then
    return call('XPENDING', queue, info.name, '-', '+', 1)[1][1]
  end
  return first_unread(info)
end

-- Removes the entries that every group has acknowledged, and gives the groups' names. If the caller's own group was
-- removed, it may still need any entry.
local function trim()
  local groups, names, floor = stream_groups(), {}, nil
  if not groups[group] then
    return names
  end
  for name, info in pairs(groups) do
    local needed = first_needed(info)
    names[#names + 1] = name
    if needed and (not floor or sortable(needed) < sortable(floor)) then
      floor = needed
    end
  end
  if floor then
    call('XTRIM', queue, 'MINID', floor)
  else
    call('XTRIM', queue, 'MAXLEN', 0)
  end
  return names
end

