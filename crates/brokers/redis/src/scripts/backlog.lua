-- What the scripts that look at a group from outside share.

-- The caller's group among these. One that does not exist yet stands where it would start: after what was purged.
local function own_group(groups)
  return groups[group] or {
    name = group, pending = 0, is_missing = true,
    ['last-delivered-id'] = call('HGET', meta, 'purged:' .. group) or '0-0',
  }
end

-- How many entries a group has yet to read, the first of which is `first`, if that is known without reading them.
-- Redis 6.2 keeps no lag, and later ones lose it after some deletions.
local function known_lag(info, first)
  if first == call('XRANGE', queue, '-', '+', 'COUNT', 1)[1][1] then
    return call('XLEN', queue)
  end
  return info.lag and info.lag > 0 and math.min(info.lag, call('XLEN', queue))
end

