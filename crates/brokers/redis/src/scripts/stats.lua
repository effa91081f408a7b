-- Gives {unread or -1, due now, delayed, in flight, dead, age of the oldest or -1, lost to trimming, the group that
-- holds trimming back, blocked, a list of {label, what holds it, count}, 1 if consumers disagree on order}. With the
-- argument `idle`, it only matters whether "unread" is 0 on a stream, which is cheaper to find.

-- Where Redis does not know a group's lag, entries are counted in pages, and a longer backlog is reported as unknown.
local MOST_COUNTED, ENTRIES_PER_PAGE = 10000, 100
-- How many members at each end of a set are looked at for the oldest message.
local SAMPLED = 100
-- This sorts after every entry's id.
local AFTER_ALL_IDS = string.rep('9', 2 * ID_DIGITS + 1)
local unread
local in_flight, age, holder = call('ZCOUNT', leased, '(' .. integer(now), '+inf'), -1, ''

-- Counts the entries that the group has yet to read, the first of which is `first`. Gives nil if that takes reading
-- more than `most`.
local function count_entries(info, first, most)
  local known = known_lag(info, first)
  if known then
    return known
  end
  local count, after = 0, info['last-delivered-id']
  repeat
    local entries = call('XRANGE', queue, '(' .. after, '+', 'COUNT', ENTRIES_PER_PAGE)
    count, after = count + #entries, #entries > 0 and entries[#entries][1]
  until #entries < ENTRIES_PER_PAGE or count > most
  return count <= most and count or nil
end

local function count_unread(info)
  local first = first_unread(info)
  if not first then
    return 0
  end
  -- An entry that was sorted early is counted as an item, or is finished.
  local left_out = call('HLEN', sorted_early) + Skipped.count_from(first)
  if ARGV[3] == 'idle' and left_out + call('ZCARD', skipped_delayed) == 0 then
    return 1
  end
  local most = ARGV[3] == 'idle' and left_out + call('ZCARD', skipped_delayed) or MOST_COUNTED
  local count = count_entries(info, first, math.min(most, MOST_COUNTED))
  return count and math.max(count - left_out, 0) or -1
end

-- The group that is furthest behind, if another has finished with entries that it still needs.
local function furthest_behind(groups)
  local name, lowest, highest = '', nil, nil
  for _, info in pairs(groups) do
    local needed = first_needed(info)
    local position = needed and sortable(needed) or AFTER_ALL_IDS
    if not lowest or position < lowest or (position == lowest and info.name < name) then
      name, lowest = info.name, position
    end
    if not highest or position > highest then
      highest = position
    end
  end
  return lowest ~= highest and name or ''
end

local function count_in_batches(from, to)
  local count = 0
  for _, batch in ipairs(call('ZRANGEBYSCORE', batches, from, to)) do
    count = count + select(2, string.gsub(call('HGET', batch_values, batch .. ' open') or '', '1', ''))
  end
  return count
end

local function pending_by_consumer(info)
  local pending = {}
  for _, flat in ipairs(info.pending > 0 and call('XINFO', 'CONSUMERS', queue, group) or {}) do
    local consumer = fields_of(flat)
    pending[consumer.name] = consumer.pending
  end
  return pending
end

local function count_due(set)
  return call('ZCOUNT', set, '-inf', integer(now))
end

local function count_later(set)
  return call('ZCOUNT', set, '(' .. integer(now), '+inf')
end

local ready, later = count_due(due) + count_due(leased) + count_due(delayed), count_later(due) + count_later(delayed)
local blocked_count, held = 0, {}

local function count_items()
  blocked_count = call('ZCARD', blocked.name)
  ready = ready + blocked_count + call('ZCARD', waiting.name) + call('ZCARD', unsorted.name)
  ready = ready + count_due(running) + count_due(backing_off)
  later, in_flight = later + count_later(backing_off), in_flight + count_later(running)
  for _, by in ipairs({ 'breaker', 'limit' }) do
    held[#held + 1] = { '', by, tonumber(settings['held:' .. by] or 0) }
  end
  for label, packed in pairs(fields_of(call('HGETALL', labels_hash))) do
    held[#held + 1] = { label, cmsgpack.unpack(packed)[1], waiting.count(pack(label)) }
  end
end

-- When the oldest of the messages that were copied to the side keys was published. No set is in that order, so this
-- looks at the two ends of each.
local function oldest_copy()
  local oldest = math.huge
  local function look_at(set, time_of)
    for _, range in ipairs({ { 0, SAMPLED - 1 }, { -SAMPLED, -1 } }) do
      for _, member in ipairs(call('ZRANGE', set, range[1], range[2])) do
        oldest = math.min(oldest, time_of(member))
      end
    end
  end
  -- A member is an entry's id, or the time in microseconds at which a delayed message was published.
  local function time_of_member(member)
    return tonumber(string.match(member, '^(%d+)%-')) or math.floor((tonumber(member) or math.huge) / 1000)
  end
  look_at(due, time_of_member)
  look_at(leased, time_of_member)
  for set, values_before in pairs({ [backing_off] = 0, [running] = 3, [waiting.name] = 3 }) do
    look_at(set, function(member)
      return tonumber(unpack_item(member, values_before).ms)
    end)
  end
  return oldest
end

if is_stream then
  local groups = stream_groups()
  local info = own_group(groups)
  local pending = pending_by_consumer(info)
  local handed_back = pending[UNREAD] or 0
  unread, holder, ready = count_unread(info), furthest_behind(groups), ready + handed_back
  in_flight = in_flight + info.pending - handed_back - (pending[SORTED] or 0)
  count_items()
  -- A skipped message whose time has come is either still among the delayed ones, or unread.
  local skipped_due = call('ZCOUNT', skipped_delayed, 0, integer(now))
  local of_delayed = math.min(skipped_due, count_due(delayed))
  ready, unread = ready - of_delayed, unread > 0 and math.max(unread - skipped_due + of_delayed, 0) or unread
  later = later - math.min(count_later(skipped_delayed), count_later(delayed))
  if ARGV[3] ~= 'idle' and (unread ~= 0 or ready + later + in_flight > 0) then
    local first = first_needed(info)
    local oldest = math.min(first and tonumber(string.match(first, '%d+')) or math.huge, oldest_copy())
    age = oldest < math.huge and math.max(now - oldest, 0) or -1
  end
else
  unread = call('LLEN', queue) + count_in_batches('-inf', integer(now))
  in_flight = in_flight + count_in_batches('(' .. integer(now), '+inf')
end

local lost = tonumber(call('HGET', meta, 'trimmed:' .. group) or 0)
local _, disagrees = order_among((read_consumers()))
local dead_count = call('ZCARD', dead)
return { unread, ready, later, in_flight, dead_count, age, lost, holder, blocked_count, held, disagrees and 1 or 0 }
