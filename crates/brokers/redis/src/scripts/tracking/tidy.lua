-- Removes a bounded part of what has expired, and of what is kept about messages that are gone. Its result is 1 if much
-- is left. The arguments are those of find.lua, and those of groups.lua.
--
-- What has no order to go by is sampled, as Redis does with keys that expire: more is left while a good part of a
-- sample was removed.
local SAMPLE, GOOD_PART = 200, 20
local CHUNKS_PER_CALL = 200
local has_more = false

local function remove(command, key, members)
  call_for_all(command, key, members)
  has_more = has_more or #members >= GOOD_PART
end

-- Removes those of a sample that `is_gone` names.
local function remove_from(command, key, sample, is_gone)
  local gone = {}
  for _, member in ipairs(sample) do
    gone[#gone + 1] = is_gone(member) and member or nil
  end
  remove(command, key, gone)
end

local function expired_chunks()
  local names = call('ZRANGEBYSCORE', expiries, '-inf', integer(now), 'LIMIT', 0, CHUNKS_PER_CALL)
  for _, name in ipairs(names) do
    call('ZREMRANGEBYLEX', finished, '[' .. name .. ' ', '(' .. name .. '!')
  end
  call_for_all('HDEL', finished_values, names)
  call_for_all('ZREM', expiries, names)
  has_more = has_more or #names == CHUNKS_PER_CALL
end

-- Whether the group may still need the entry. This does not read it.
local function needs_entry(entry)
  return sortable(entry) > sortable(position) and call('HGET', sorted_early, entry) ~= '0'
    or Find.group.pending > 0 and #call('XPENDING', queue, group, entry, entry, 1) > 0
end

local function is_unfinished(name)
  local entry = string.find(name, '-', 1, true) and name or call('HGET', joined, name)
  return call('HEXISTS', records, name) == 1 or entry and needs_entry(entry)
end

local function is_stale_note(field)
  local kind, name = string.match(field, '^(%S+) (.*)')
  name = kind == 'oldest' and call('HGET', notes, field) or name
  return not is_unfinished(name) and not ((kind == 'error' or kind == 'progress') and Finished.chunk_of(name))
end

local function passed_marks()
  local needed = first_needed(Find.group)
  local before = needed and '(' .. place_of(needed) or '+'
  remove('ZREM', skipped, call('ZRANGEBYLEX', skipped, '-', before, 'LIMIT', 0, MOVES_PER_CALL))
  remove_from('ZREM', skipped_delayed, call('ZRANDMEMBER', skipped_delayed, SAMPLE), function(member)
    if call('ZSCORE', delayed, member) then
      return false
    end
    -- The first release does not note the entry that it adds for a delayed message.
    local entry = call('HGET', joined, member)
    return not needed or entry and not needs_entry(entry) or call('ZSCORE', skipped_delayed, member) == '-1'
  end)
end

-- The ms before which neither the stream nor any group's chunks have a message that the index covers.
local function index_floor()
  local first = call('XRANGE', queue, '-', '+', 'COUNT', 1)[1]
  local floor = first and tonumber(string.match(first[1], '%d+')) or math.huge
  for _, info in pairs(Groups.all()) do
    if not info.keys then
      return 0
    end
    local oldest = string.match(call('ZRANGE', info.keys.finished, 0, 0)[1] or '', '^' .. Finished.INDEXED .. '(%d+)')
    floor = oldest and math.min(floor, tonumber(oldest)) or floor
  end
  return floor
end

-- Removes from the index what is before the floor, unless a group has it as a record.
local function unindex()
  local floor, with_records = index_floor(), {}
  for _, info in pairs(Groups.all()) do
    with_records[#with_records + 1] = info.keys and call('EXISTS', info.keys.records) == 1 and info.keys.records or nil
  end
  local function is_record(stored)
    for _, hash in ipairs(with_records) do
      local _, ms, sequence, member = cmsgpack.unpack(stored)
      Find.count(1)
      if call('HEXISTS', hash, member ~= '' and member or ms .. '-' .. sequence) == 1 then
        return true
      end
    end
  end

  local gone, late = {}, {}
  for _, stored in ipairs(call('SRANDMEMBER', Index.late, SAMPLE)) do
    local _, ms = cmsgpack.unpack(stored)
    gone[#gone + 1] = tonumber(ms) < floor and not is_record(stored) and stored or nil
  end
  remove('SREM', Index.late, gone)
  while true do
    local ms, members = cmsgpack.unpack(call('LINDEX', Index.log, 0) or '')
    if not ms or tonumber(ms) >= floor then
      break
    elseif not Find.may_go_on() then
      has_more = true
      break
    end
    call('LPOP', Index.log)
    for _, stored in ipairs(members) do
      table.insert(is_record(stored) and late or gone, stored)
    end
    Find.count(1 + #members)
  end
  call_for_all('ZREM', by_key, gone)
  call_for_all('SADD', Index.late, late)
end

local has_shared = call('EXISTS', Index.log, Index.late, unique_keys) > 0
local request = has_shared and Groups.ask_for_keys()
if request then
  return request
end
write_even_if_full()
expired_chunks()
remove_from('HDEL', notes, call('HRANDFIELD', notes, SAMPLE), is_stale_note)
passed_marks()
has_more = tidy_joined(SAMPLE) >= GOOD_PART or has_more
remove_from('ZREM', delayed_by_key, call('ZRANDMEMBER', delayed_by_key, SAMPLE), function(stored)
  return not call('ZSCORE', delayed, (select(2, cmsgpack.unpack(stored))))
end)
if has_shared then
  remove_from('HDEL', unique_keys, call('HRANDFIELD', unique_keys, SAMPLE), function(unique_key)
    if Find.may_go_on() then
      local waits, bytes = Groups.all_wait_for(call('HGET', unique_keys, unique_key))
      Find.count(1, bytes)
      return not waits
    end
  end)
end
Remove.cancelled()
Remove.flush()
if has_shared then
  -- This has a bound of its own, so that the steps above cannot starve it.
  Find.work, Find.bytes = 0, 0
  unindex()
end
return { {}, has_more and 1 or 0 }
