-- Manages a stream's groups. The arguments are one of:
--   list: gives the groups' names.
--   join START: creates the group if it is missing. Gives the last entry up to its start, and the last id it read.
--   rejoin START GROUP…: the same for a group that was removed, with START from `join` or a later entry. It creates
--     the other groups named too, from the beginning.
--   hand-back CONSUMER AFTER: moves the consumer's entries after that id to UNREAD, and gives 1 if there was any.
--   leave CONSUMER TRIM: removes the consumer if it holds nothing, and trims the stream if TRIM is 1.
--   remove: drops the group and its side keys, and gives 1 if there was any.
local action = ARGV[3]
if not is_stream then
  -- This fails if the key is not a list.
  call('LLEN', queue)
  return action == 'list' and {} or action == 'join' and { '0-0', '0-0' } or 0
end
local groups = stream_groups()

if action == 'list' then
  local names = {}
  for name in pairs(groups) do
    names[#names + 1] = name
  end
  return names
elseif action == 'join' or action == 'rejoin' then
  local start = ARGV[4]
  -- Without that entry, either trimming has removed all before it, or this is a new stream, whose ids may be lower.
  if action == 'rejoin' and #call('XRANGE', queue, start, start) == 0 then
    start = '0-0'
  end
  local function create(name, from)
    if not groups[name] then
      write_even_if_full()
      groups[name] = call('XGROUP', 'CREATE', queue, name, from, 'MKSTREAM')
    end
  end
  if not groups[group] and next(settings) then
    -- The group will read again what it has sorted early, and a new stream's ids may be lower.
    call('UNLINK', sorted_early)
    call('HDEL', settings_hash, 'high-read')
  end
  local purged = not groups[group] and call('HGET', meta, 'purged:' .. group)
  create(group, purged and start ~= '$' and sortable(purged) > sortable(start) and purged or start)
  if purged then
    call('HDEL', meta, 'purged:' .. group)
  end
  for i = 5, #ARGV do
    create(ARGV[i], '0-0')
  end
  local last_read = stream_groups()[group]['last-delivered-id']
  local up_to = start == '$' and last_read or start
  -- Nothing is before the id 0, and Redis would walk the whole stream to find that out.
  local entry = string.find(up_to, '[^0-]') and call('XREVRANGE', queue, up_to, '-', 'COUNT', 1)[1]
  return { entry and entry[1] or '0-0', last_read }
elseif action == 'hand-back' and groups[group] then
  write_even_if_full()
  -- Two reads of 1,000 can be in flight.
  local MOST_UNREAD, count = 2000, 0
  for _, pending in ipairs(call('XPENDING', queue, group, ARGV[5], '+', MOST_UNREAD + 1, ARGV[4])) do
    if pending[1] ~= ARGV[5] and pending[4] == 1 then
      count = count + #call('XCLAIM', queue, group, UNREAD, 0, pending[1], 'RETRYCOUNT', 0, 'JUSTID')
    end
  end
  return math.min(count, 1)
elseif action == 'leave' and groups[group] then
  write_even_if_full()
  call('HDEL', consumers, ARGV[4])
  -- Deleting a consumer would discard what it holds.
  if #call('XPENDING', queue, group, '-', '+', 1, ARGV[4]) == 0 then
    forget_consumer(ARGV[4])
  end
  if ARGV[5] == '1' then
    trim()
  end
elseif action == 'remove' then
  -- The keys from `notes` on belong to the group too.
  local FIRST_LATER_GROUP_KEY = 21
  local removed = call('UNLINK', records, leases, due, leased, dead, reasons)
  call('UNLINK', unpack(KEYS, FIRST_LATER_GROUP_KEY))
  call('HDEL', meta, 'trimmed:' .. group, 'purged:' .. group, 'records-indexed:' .. group)
  if groups[group] and groups[group].has_twin or groups[group .. ORDERED_SUFFIX] then
    call('XGROUP', 'DESTROY', queue, group .. ORDERED_SUFFIX)
  end
  return math.min(removed + (groups[group] and call('XGROUP', 'DESTROY', queue, group) or 0), 1)
end
return 0
