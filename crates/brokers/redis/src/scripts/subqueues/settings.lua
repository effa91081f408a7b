-- Makes the group's settings follow its consumers: it keeps order, or has keys take turns, while any of them asks.
--
-- Turning either on or off begins a new epoch, in which every item is sorted again. First they are all gathered in
-- `unsorted`, a bounded number in each call, and nothing is delivered until that is done.
local Settings = {}

function Settings.set_position(name, info)
  if info['entries-read'] then
    call('XGROUP', 'SETID', queue, name, info['last-delivered-id'], 'ENTRIESREAD', integer(info['entries-read']))
  else
    call('XGROUP', 'SETID', queue, name, info['last-delivered-id'])
  end
end

-- Moves the group's position to its twin, so that a plain read finds nothing: see ORDERED_SUFFIX.
function Settings.close_to_plain_reads()
  local groups, twin = stored_groups(), group .. ORDERED_SUFFIX
  if not groups[twin] then
    call('XGROUP', 'CREATE', queue, twin, '0')
  end
  Settings.set_position(twin, groups[group])
  call('XGROUP', 'SETID', queue, group, LAST_ID)
end

function Settings.open_to_plain_reads(info)
  Settings.set_position(group, info)
end

-- The narrowest window and the widest spacing that any consumer asks for, or nil if none asks for turns.
function Settings.strictest_turns(present)
  local narrowest, widest = math.huge, nil
  for _, its in pairs(present) do
    if its.turns then
      local its_window, its_spacing = string.match(its.turns, '(%S+) (%S+)')
      narrowest = math.min(narrowest, its_window == '0' and math.huge or tonumber(its_window))
      widest = widest and tonumber(widest) > tonumber(its_spacing) and widest or its_spacing
    end
  end
  return widest and integer(narrowest == math.huge and 0 or narrowest) .. ' ' .. widest
end

function Settings.begin_epoch()
  change_setting('epoch', integer((settings.epoch or 0) + 1))
  change_setting('gathering', '1')
  change_setting('held:breaker', nil)
  change_setting('held:limit', nil)
  call('UNLINK', unblocked.name, key_states.name, rotations.name, key_timers)
end

function Settings.follow_consumers()
  local present, gone = read_consumers()
  local is_ordered, disagrees = order_among(present)
  local turns = Settings.strictest_turns(present)
  call_for_all('HDEL', consumers, gone)
  if not is_ordered ~= not settings.ordered or not turns ~= not settings.turns then
    Settings.begin_epoch()
  end
  change_setting('ordered', is_ordered and '1' or nil)
  change_setting('disagree', disagrees and '1' or nil)
  change_setting('turns', turns)
  window, spacing = window_and_spacing()
end

-- Whether the caller asks for something that is off.
function Settings.lacks_wishes(wishes)
  return string.sub(wishes, 1, 1) == '1' and not settings.ordered or #wishes > 1 and not settings.turns
end

-- Closes the group to plain reads, or opens it, if its setting or the stream has changed.
function Settings.follow_order(info)
  if settings.ordered and not info.is_closed then
    Settings.open_to_plain_reads(info)
    Settings.close_to_plain_reads()
  elseif not settings.ordered and info.has_twin then
    Settings.open_to_plain_reads(info)
    call('XGROUP', 'DESTROY', queue, group .. ORDERED_SUFFIX)
  end
end

-- Moves items to `unsorted`. Tells whether there may be more.
function Settings.gather_items()
  local left = MOVES_PER_CALL * 2
  -- Each set, with the number of values that come before the item in its members.
  for set, before in pairs({ [waiting.name] = 3, [blocked.name] = 1, [backing_off] = 0 }) do
    local found = left > 0 and call('ZRANGE', set, 0, left - 1) or {}
    for _, member in ipairs(found) do
      unsorted.add(pack_item(unpack_item(member, before)))
    end
    call_for_all('ZREM', set, found)
    left = left - #found
  end
  return left == 0
end

-- Whether a lease from before this epoch is still running. Order cannot begin until none is, since no key knows of it.
function Settings.has_earlier_leases()
  for _, flat in ipairs(call('XINFO', 'CONSUMERS', queue, group)) do
    local info = fields_of(flat)
    if info.pending > 0 and info.name ~= SORTED then
      return true
    end
  end
  return call('EXISTS', running, leased) > 0
end

