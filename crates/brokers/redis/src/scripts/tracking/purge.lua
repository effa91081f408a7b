-- Deletes one piece of what waits in a group. Gives how many messages, and the next cursor or nil. The argument that
-- follows those of find.lua is the cursor, which is empty at first. It has these values in MessagePack.
local phase, newest_ms, at, last = 1, 0, '', ''
if ARGV[5] ~= '' then
  phase, newest_ms, at, last = cmsgpack.unpack(ARGV[5])
end
local ENTRIES_PER_STEP, count = 32, 0

local function delayed_messages()
  return Walk.by_score(delayed, at, Find.may_go_on, function(member, to, due_at)
    count, at = count + call('ZADD', skipped_delayed, due_at, member), to
    Find.count(1)
  end)
end

local function move_to(entry, entries_read)
  local name = Find.group.has_twin and group .. ORDERED_SUFFIX or group
  if Find.group.is_missing then
    call('HSET', meta, 'purged:' .. group, entry)
  elseif entries_read then
    call('XGROUP', 'SETID', queue, name, entry, 'ENTRIESREAD', integer(entries_read))
  else
    call('XGROUP', 'SETID', queue, name, entry)
  end
end

-- An entry that was sorted early belongs to its item, which needs it to be pending once the group is past it.
local function pass_if_sorted_early(entry)
  local is_needed = call('HGET', sorted_early, entry)
  if is_needed then
    call('HDEL', sorted_early, entry)
    if is_needed == '1' then
      call('XCLAIM', queue, group, SORTED, 0, entry, 'FORCE', 'JUSTID')
    end
  end
  return is_needed
end

-- Moves the group to the end of the stream at once, if the entries can be counted without reading them.
local function jump(first)
  local lag, early = known_lag(Find.group, first), call('HLEN', sorted_early)
  if not lag or early + call('ZCOUNT', skipped_delayed, 0, integer(now)) > MOVES_PER_CALL then
    return false
  end
  for _, entry in ipairs(call('HKEYS', sorted_early)) do
    lag = lag - (sortable(entry) >= sortable(first) and pass_if_sorted_early(entry) and 1 or 0)
  end
  for _, member in ipairs(call('ZRANGEBYSCORE', skipped_delayed, 0, integer(now))) do
    local entry = call('HGET', joined, member)
    if entry and sortable(entry) >= sortable(first) then
      call('ZADD', skipped_delayed, -1, member)
      lag = lag - 1
    end
  end
  local stream = fields_of(call('XINFO', 'STREAM', queue))
  count = count + math.max(lag - Skipped.count_from(first), 0)
  move_to(stream['last-generated-id'], stream['entries-added'])
  return true
end

local function unread_entries()
  if last == '' then
    last = Find.last_entry()
    newest_ms = math.max(now, tonumber(string.match(last, '%d+')))
  end
  local first = first_unread(Find.group)
  if not first or jump(first) then
    return true
  end
  local after, read, is_at_end = position, Find.group['entries-read'], sortable(position) >= sortable(last)
  while not is_at_end and Find.may_go_on() do
    local step = call('XRANGE', queue, '(' .. after, last, 'COUNT', ENTRIES_PER_STEP)
    local passed = #step > 0 and Skipped.pass_entries(step)
    for _, entry in ipairs(step) do
      count, after = count + ((pass_if_sorted_early(entry[1]) or passed[entry[1]]) and 0 or 1), entry[1]
      Find.count(2, size_of(entry[2]))
    end
    read, is_at_end = read and read + #step, #step < ENTRIES_PER_STEP
  end
  move_to(after, Find.group.lag and read)
  return is_at_end
end

-- Gives `remove` the first members of a set with scores up to `highest`. Tells whether none is left.
local function from_start(set, highest, remove)
  local members = call('ZRANGEBYSCORE', set, '-inf', highest, 'LIMIT', 0, MOVES_PER_CALL)
  for _, member in ipairs(members) do
    count = count + (remove(member) and 1 or 0)
  end
  Find.count(WORK_PER_LOOKUP * #members)
  return #members < MOVES_PER_CALL
end

local function remove_record(member)
  delete_record(member)
  return not Cancelled.take(member)
end

local function expired_entries()
  for _, flat in ipairs(Find.group.pending > 0 and call('XINFO', 'CONSUMERS', queue, group) or {}) do
    local info = fields_of(flat)
    local lease = info.pending > 0 and info.name ~= SORTED and Find.lease_of(info.name)
    local found = lease and call('XPENDING', queue, group, 'IDLE', integer(lease), '-', '+', MOVES_PER_CALL, info.name)
    for _, pending in ipairs(found or {}) do
      local entry = pending[1]
      local is_needed = pass_if_sorted_early(entry)
      if is_needed ~= '1' then
        local is_gone = is_needed or Cancelled.take(entry) or call('ZSCORE', skipped, place_of(entry))
        count = count + call('XACK', queue, group, entry) - (is_gone and 1 or 0)
      end
      Find.count(WORK_PER_LOOKUP)
    end
    if found and (#found == MOVES_PER_CALL or not Find.may_go_on()) then
      return false
    end
  end
  return true
end

-- Goes through a set of items once, and passes over what is newer than the purge, so that no publisher keeps it going.
local function items_in(set, values_before)
  return function()
    last = last ~= '' and last or call('ZRANGE', set.name, -1, -1)[1] or ''
    local members = call('ZRANGEBYLEX', set.name, '(' .. at, '[' .. last, 'LIMIT', 0, MOVES_PER_CALL)
    for _, member in ipairs(members) do
      local item = unpack_item(member, values_before)
      if tonumber(item.ms) <= newest_ms then
        Remove.item(set.name, member, item)
        count, at = count + 1, member
      else
        -- The rest of its subqueue is newer still.
        at = string.sub(member, 1, #member - #pack_item(item)) .. AFTER_ANY_VALUE
      end
    end
    Find.count(WORK_PER_LOOKUP * #members)
    return #members < MOVES_PER_CALL
  end
end

-- Consumers move waiting messages from earlier places in this list to later ones, so none slips through.
local phases = {
  delayed_messages,
  unread_entries,
  expired_entries,
  function()
    return from_start(leased, integer(now), remove_record)
  end,
  function()
    return from_start(due, '+inf', remove_record)
  end,
  function()
    return from_start(running, integer(now), function(ticket)
      local item = unpack_ticket(ticket)
      Remove.item(running, ticket, item)
      return not Cancelled.take(name_of(item))
    end)
  end,
  items_in(unsorted, 0),
  items_in(blocked, 1),
  function()
    return from_start(backing_off, '+inf', function(member)
      Remove.item(backing_off, member, unpack_item(member, 0))
      return true
    end)
  end,
  items_in(waiting, 3),
}

write_even_if_full()
while phases[phase] and Find.may_go_on() and phases[phase]() do
  Items.flush()
  phase, at, last = phase + 1, '', ''
end
Remove.flush()
if count > 0 then
  mark_format()
  -- A publisher asks only the groups that exist whether a unique key's holder still waits.
  if Find.group.is_missing then
    call('UNLINK', unique_keys)
  end
end
return { count, phases[phase] and pack(phase, newest_ms, at, last) or false }
