-- For scripts that look into every group of the stream. A script has to be given the keys that it uses, so its last
-- keys are these for each group that the caller knows of, and its last two arguments are their names in MessagePack,
-- and 1 if the caller would try again with more groups. It gives {the groups, if it wants more, its own result}.
local Groups = {
  KEYS = {
    'records', 'leases', 'leased', 'dead', 'cancelled', 'skipped', 'skipped_delayed', 'finished', 'consumers',
    'sorted_early',
  },
}

-- Each group as `stream_groups` gives it, with its `keys` if they were given. With none, the caller's own stands in.
function Groups.all()
  if not Groups.known then
    local groups, names = stream_groups(), cmsgpack.unpack(ARGV[#ARGV - 1])
    Groups.known = next(groups) and groups or { [group] = own_group(groups) }
    for i, name in ipairs(names) do
      local keys, before = {}, #KEYS - (#names - i + 1) * #Groups.KEYS
      for at, part in ipairs(Groups.KEYS) do
        keys[part] = KEYS[before + at]
      end
      if Groups.known[name] then
        Groups.known[name].keys = keys
      end
    end
  end
  return Groups.known
end

-- The reply that asks the caller to try again, if it has left a group out and would.
function Groups.ask_for_keys()
  local names, lacks_keys = {}, false
  for name, info in pairs(Groups.all()) do
    names[#names + 1], lacks_keys = name, lacks_keys or not info.keys
  end
  return lacks_keys and ARGV[#ARGV] == '1' and { names, false }
end

-- Whether the message is sure to start a run in this group later, and its consumer to say so when it does. `entry` is
-- nil if the stream does not have it.
local function waits_in(info, member, entry, is_delayed)
  local keys = info.keys
  if call('ZSCORE', keys.skipped_delayed, member) or call('HEXISTS', keys.cancelled, member) == 1 then
    return false
  elseif is_delayed then
    return true
  elseif call('HEXISTS', keys.records, member) == 1 then
    local lease = call('ZSCORE', keys.leased, member) and (call('HGET', keys.leases, member) or '')
    return not call('ZSCORE', keys.dead, member) and (not lease or string.sub(lease, -#MARKS_STARTS) == MARKS_STARTS)
  elseif not entry or call('HGET', keys.sorted_early, entry) == '0' or call('HEXISTS', keys.cancelled, entry) == 1
    or call('ZSCORE', keys.skipped, place_of(entry)) then
    return false
  elseif sortable(entry) > sortable(info['last-delivered-id']) then
    return true
  end
  local pending = info.pending > 0 and call('XPENDING', queue, info.name, entry, entry, 1)[1]
  -- Other programs and the first release are not among the `consumers`, and may be running it.
  return pending and (pending[2] == SORTED or pending[2] == UNREAD or call('HEXISTS', keys.consumers, pending[2]) == 1)
end

-- Whether the message may still absorb others with its unique key. The second result is the bytes that this read.
function Groups.all_wait_for(member)
  local is_delayed = call('ZSCORE', delayed, member)
  local entry = string.find(member, '-', 1, true) and member or call('HGET', joined, member)
  local found = entry and call('XRANGE', queue, entry, entry)[1]
  local bytes = found and size_of(found[2]) or 0
  for _, info in pairs(Groups.all()) do
    if not info.keys or not waits_in(info, member, found and entry or nil, is_delayed) then
      return false, bytes
    end
  end
  return true, bytes
end

