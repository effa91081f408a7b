-- Tells the state of a message that find.lua has found, and makes the row that `tracking/row.rs` reads.
local Describe = { oldest = {} }

-- The member of the key's oldest unfinished message if that is leased, backing off or set aside, and otherwise ''.
local function oldest_of(key)
  if not Describe.oldest[key] then
    local name = call('HGET', notes, 'oldest ' .. key)
    local it = name and Find.by_name(name)
    if not (it and it.place == 'item' and it.set ~= blocked.name) then
      local ticket, lease_end = Find.search(running, pack(key), function(ticket)
        return unpack_ticket(ticket).key == key
      end)
      it = ticket and Find.by_name(name_of(unpack_ticket(ticket)), ticket, lease_end)
    end
    Describe.oldest[key] = it and it.member or ''
  end
  return Describe.oldest[key]
end

-- Gives the state, and then what it waits for: key, hold LABEL BY, slot or consumer. A kept message has its own state.
function Describe.state(it)
  if it.place == 'finished' or it.place == 'dead' then
    return it.place
  elseif it.cancelled_at then
    return 'cancelled', it.lease and 'consumer'
  elseif it.lease and call('HGET', notes, 'prefetched ' .. it.member) == it.lease then
    return 'ready', 'slot'
  elseif it.lease then
    return 'running'
  elseif (it.due or 0) > now then
    return 'delayed'
  end
  local is_unread = it.place == 'unread'
  if it.set == blocked.name or is_unread and Order.applies_to(it) and unblocked.get(it.key) then
    return 'blocked', 'key'
  end
  local label = it.item and it.set ~= running and it.item.label or ''
  if label ~= '' then
    return 'held', 'hold', label, (all_labels()[label] or { it.item.held_by })[1]
  end
  local by = (is_unread or it.set == waiting.name) and it.key ~= '' and Turns.held_by(it.key)
  if by then
    return 'held', 'hold', '', by
  end
  return 'ready'
end

function Describe.row(it)
  local state, waits_for, detail, by = Describe.state(it)
  local noted = call('HMGET', notes, 'error ' .. it.member, 'progress ' .. it.member)
  local time = it.chunk and it.chunk.finished_at or it.cancelled_at or state == 'delayed' and integer(it.due)
  return {
    it.member, state, it.fields or it.record or it.packed, (it.attempts or 0) - (waits_for == 'slot' and 1 or 0), time,
    waits_for or '', waits_for == 'key' and oldest_of(it.key) or detail or '', by or '',
    state == 'dead' and call('HGET', reasons, it.member) or noted[1], noted[2],
  }
end

