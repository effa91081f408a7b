-- In an ordered group: the messages that are blocked behind an earlier one of their key.
--
-- `unblocked` has each key with an unfinished message. It counts those that are not in `blocked`: the key's oldest, or
-- what is still leased of its batch. The count is negative if the key has any in `blocked`.
local Order = {}

function Order.applies_to(item)
  return settings.ordered and item.key ~= ''
end

local function set_unblocked(key, count, has_blocked)
  -- Nearly every count is 1, and formatting a number is slow.
  local digits = count == 1 and '1' or integer(count)
  unblocked.set(key, count > 0 and (has_blocked and '-' .. digits or digits))
end

-- Gives the count, and whether the key has blocked messages.
local function get_unblocked(key)
  local count = tonumber(unblocked.get(key) or 0)
  return math.abs(count), count < 0
end

function Order.block(item)
  blocked.add(pack(item.key) .. pack_item(item))
  set_unblocked(item.key, math.max(get_unblocked(item.key), 1), true)
end

-- Adds a new message to its key. Tells whether it is the key's oldest. If not, it is now blocked.
function Order.join(item)
  if not Order.applies_to(item) then
    return true
  elseif unblocked.get(item.key) then
    Order.block(item)
    return false
  end
  set_unblocked(item.key, 1, false)
  return true
end

-- Counts the end of one of the key's leases. If it was the last, this unblocks the key's oldest message and gives it.
function Order.end_lease(key)
  local count, has_blocked = get_unblocked(key)
  if count > 1 or not has_blocked then
    return set_unblocked(key, count - 1, has_blocked)
  end
  local oldest, following = unpack(blocked.first(pack(key), 2))
  set_unblocked(key, oldest and 1 or 0, following)
  if oldest then
    blocked.remove(oldest)
    return unpack_item(oldest, 1)
  end
end

-- Takes back an unfinished message whose lease has ended. Gives the key's oldest, once no other is leased.
function Order.put_back(item)
  if not Order.applies_to(item) or unblocked.get(item.key) == '1' then
    return item
  end
  Order.block(item)
  return Order.end_lease(item.key)
end

-- Unblocks up to `most` of the key's next messages, for as long as `joins` takes them. Gives how many.
function Order.unblock_while(key, most, joins)
  local count, has_blocked = get_unblocked(key)
  local found, taken = has_blocked and blocked.first(pack(key), most + 1) or {}, 0
  while taken < math.min(most, #found) and joins(unpack_item(found[taken + 1], 1)) do
    taken = taken + 1
    blocked.remove(found[taken])
  end
  set_unblocked(key, count + taken, #found > taken)
  return taken
end

