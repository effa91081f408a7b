-- Puts an item where it belongs: when it is sorted, and when its lease ends. A script ends with `Items.flush`.
local Items = {}

local to_claim, to_acknowledge, changed_labels = {}, {}, {}

function Items.of_entry(id, key, priority, attempts)
  local ms, sequence = string.match(id, '(%d+)-(%d+)')
  return new_item(ms, sequence, 0, stored_key(key), attempts, priority ~= NORMAL and priority)
end

-- A message that was delayed has a number for its member, which is about when it was published, in microseconds.
function Items.of_record(member, key, priority, attempts)
  local id = string.find(member, '-', 1, true) and member or string.sub(member, 1, -4) .. '-0'
  local item = Items.of_entry(id, key, priority, attempts)
  item.record = member
  call('HDEL', leases, member)
  return item
end

local function change_label(label, held_by, turn)
  local old = all_labels()[label] or { held_by, 0 }
  labels[label], changed_labels[label] = { held_by or old[1], turn or old[2] }, true
end

-- Lets the item be found by its message's id, where the id does not tell its place or its set is not sorted by place.
function Items.note(item)
  call('HSET', notes, 'item ' .. name_of(item), pack_item(item))
end

-- Makes an item that is not blocked ready, now or when it is due.
function Items.schedule(item)
  if (item.due > now or item.label ~= '') and Order.applies_to(item) then
    call('HSET', notes, 'oldest ' .. item.key, name_of(item))
  end
  if item.due > now then
    call('ZADD', backing_off, integer(item.due), pack_item(item))
    Items.note(item)
    return
  end
  if item.label ~= '' and not all_labels()[item.label] then
    change_label(item.label, item.held_by)
  end
  waiting.add(pack(item.label, item.priority, settings.turns and item.key or '') .. pack_item(item))
  if settings.turns then
    Turns.join_rotation(item.key, pack(item.label, item.priority))
  end
end

-- Sorts a message that the subqueues and its key do not know of yet.
function Items.admit(item)
  if settings.gathering then
    unsorted.add(pack_item(item))
  elseif Order.join(item) then
    Items.schedule(item)
  end
end

-- Reads what the keys of these items have stored, in bulk.
function Items.load_keys(items, skips_turns)
  local has_turns = settings.turns and not skips_turns
  if settings.ordered or has_turns then
    local keys = {}
    for i, item in ipairs(items) do
      keys[i] = item.key
    end
    unblocked.load(settings.ordered and keys or {})
    key_states.load(has_turns and keys or {})
  end
end

-- Call this for each entry that the group has read. Tells whether it has been sorted already.
function Items.was_sorted_early(item)
  local is_needed = item.priority == HIGH and call('HGET', sorted_early, entry_of(item))
  if is_needed then
    call('HDEL', sorted_early, entry_of(item))
    to_acknowledge[#to_acknowledge + 1] = is_needed == '0' and entry_of(item) or nil
  end
  return is_needed
end

-- As `Cancelled.take`, for an entry that a plain read brought. If it was sorted early, its true lease is its item's.
function Items.take_cancelled(entry)
  return Cancelled.exist() and call('HEXISTS', sorted_early, entry) == 0 and Cancelled.take(entry)
end

-- Sorts an entry that is pending for a consumer.
function Items.admit_pending(item)
  to_claim[#to_claim + 1] = entry_of(item)
  if not Items.was_sorted_early(item) then
    Items.admit(item)
  end
end

-- Lets the item's entry be trimmed, or deletes its record.
function Items.release_storage(item)
  if item.record ~= '' then
    call('HDEL', records, item.record)
  elseif item.priority == HIGH and call('HEXISTS', sorted_early, entry_of(item)) == 1 then
    call('HSET', sorted_early, entry_of(item), '0')
  else
    to_acknowledge[#to_acknowledge + 1] = entry_of(item)
  end
end

-- Notes that an item which was not blocked is finished.
function Items.unblock_next(item)
  local oldest = Order.applies_to(item) and Order.end_lease(item.key)
  if oldest then
    Items.schedule(oldest)
  end
end

-- Ends a lease, given what `unpack_ticket` read from its ticket. One from an earlier epoch is counted nowhere.
function Items.end_lease(item, is_current, is_in_window, is_finished)
  if not is_current then
    return is_finished or unsorted.add(pack_item(item))
  elseif is_in_window then
    Turns.free_place_in_window(item.key)
  end
  if is_finished then
    return Items.unblock_next(item)
  end
  local oldest = Order.put_back(item)
  if oldest then
    Items.schedule(oldest)
  end
end

-- Ends a lease that has run out, and that `running` no longer has.
function Items.expire(ticket)
  local item, is_current, is_in_window = unpack_ticket(ticket)
  local is_cancelled = Cancelled.take(name_of(item))
  if is_cancelled then
    Items.release_storage(item)
  end
  Items.end_lease(item, is_current, is_in_window, is_cancelled)
end

function Items.flush()
  Turns.close_keys()
  for _, buffer in ipairs({ waiting, blocked, unblocked, key_states, rotations, unsorted }) do
    buffer.flush()
  end
  for label in pairs(changed_labels) do
    if waiting.count(pack(label)) > 0 then
      call('HSET', labels_hash, label, pack(labels[label]))
    else
      labels[label] = nil
      call('HDEL', labels_hash, label)
    end
  end
  in_parts(to_claim, function(...)
    local arguments = { ... }
    arguments[#arguments + 1] = 'JUSTID'
    call('XCLAIM', queue, group, SORTED, '0', unpack(arguments))
  end)
  in_parts(to_acknowledge, function(...)
    call('XACK', queue, group, ...)
  end)
  to_claim, to_acknowledge, changed_labels = {}, {}, {}
  flush_settings()
end

