-- Takes messages that have no lease out of their group. A script ends with `Remove.flush`.
local Remove = { subqueues = {} }

-- `stored` is the item's member in the set with the name `set`.
function Remove.item(set, stored, item)
  Items.release_storage(item)
  if set == running then
    local _, is_current, is_in_window = unpack_ticket(stored)
    call('ZREM', running, stored)
    Items.end_lease(item, is_current, is_in_window, true)
  elseif set == blocked.name then
    blocked.remove(stored)
  elseif set == unsorted.name then
    unsorted.remove(stored)
  elseif set == backing_off then
    call('ZREM', backing_off, stored)
    Items.unblock_next(item)
  else
    waiting.remove(stored)
    if item.label ~= '' then
      change_label(item.label, (all_labels()[item.label] or { item.held_by })[1])
    end
    if settings.turns then
      Remove.subqueues[pack(item.label, item.priority, item.key)] = item
    end
    Items.unblock_next(item)
  end
end

-- Takes what find.lua has found.
function Remove.message(it)
  mark_format()
  if it.place == 'delayed' then
    call('ZADD', skipped_delayed, integer(it.due), it.member)
  elseif it.place == 'unread' then
    call('ZADD', skipped, 0, place_of(it.entry))
  elseif it.place == 'pending' then
    call('XACK', queue, group, it.entry)
  elseif it.place == 'item' then
    Remove.item(it.set, it.stored, it.item)
  else
    delete_record(it.member)
  end
  -- A publisher asks only the groups that exist whether a unique key's holder still waits.
  local unique_key = Find.group.is_missing and it.fields and field_of(it.fields, 'brimful-unique')
  if unique_key and call('HGET', unique_keys, unique_key) == it.member then
    call('HDEL', unique_keys, unique_key)
  end
end

-- Finishes the cancelled messages whose leases have run out, and forgets those that were acknowledged. Gives the
-- members of the others. It stops at the bound on work, and the next call starts elsewhere.
function Remove.cancelled()
  local marks, members = call('HGETALL', cancelled), {}
  local count = #marks / 2
  Find.keeps_cancelled = true
  for step = 1, count do
    local at = 2 * ((now + step) % count) + 1
    local name, is_checked = marks[at], Find.may_go_on()
    local it = is_checked and Find.by_name(name)
    -- An entry that another program has trimmed is not found, though a consumer still has its message.
    local is_trimmed = is_checked and not it and Find.group.pending > 0 and string.find(name, '-', 1, true)
      and #call('XPENDING', queue, group, name, name, 1) > 0
    if not is_checked or it and it.lease or is_trimmed then
      members[#members + 1] = string.match(marks[at + 1], ' (.*)')
    else
      call('HDEL', cancelled, name)
      if it and it.place ~= 'dead' then
        Remove.message(it)
      end
    end
  end
  return members
end

function Remove.flush()
  for subqueue, item in pairs(Remove.subqueues) do
    -- Opening the key also has its held messages counted again.
    local state = Turns.open_key(item.key)
    if #waiting.first(subqueue, 1) == 0 then
      state.subqueues[pack(item.label, item.priority)] = nil
    end
  end
  Items.flush()
end

