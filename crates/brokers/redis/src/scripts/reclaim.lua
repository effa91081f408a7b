-- Takes over the entries that have been pending for longer than their consumer's lease, and removes idle consumers.

local consumer = ARGV[7]
-- A list of {id, attempt, fields}, and a count of the entries that were found to be trimmed.
local reclaimed, lost = {}, 0

local function reclaim_from(owner, idle, sorts_all)
  local most = sorts_all and MOVES_PER_CALL or wanted
  local found = most > 0 and call('XPENDING', queue, group, 'IDLE', idle, '-', '+', most, owner) or {}
  for _, pending in ipairs(found) do
    if bytes_left <= 0 or bytes_read >= BYTES_PER_CALL then
      return false
    end
    local id, attempts = pending[1], pending[4]
    local entry = call('XRANGE', queue, id, id)[1]
    local item, bytes = read_fields(id, entry and entry[2] or {}, attempts)
    if Items.take_cancelled(id) or entry and Skipped.has(id, entry[2]) then
      call('XACK', queue, group, id)
    elseif entry and (sorts_all or item.priority ~= NORMAL) then
      Items.admit_pending(item)
      bytes_read = bytes_read + bytes
    elseif entry then
      call('XCLAIM', queue, group, consumer, 0, id, 'RETRYCOUNT', attempts + 1, 'JUSTID')
      reclaimed[#reclaimed + 1] = { id, attempts + 1, entry[2] }
      wanted, bytes_left = wanted - 1, bytes_left - bytes
    elseif tonumber(call('HGET', leases, 'consumer ' .. owner) or 0) <= now then
      lost = lost + call('XACK', queue, group, id)
    end
  end
  return #found < most
end

-- It delivers normal messages, unless `sorts_all`, and sorts the others. Tells whether it left none.
local function reclaim(sorts_all)
  local is_complete = true
  for _, flat in ipairs((group_info or stream_groups()[group]) and call('XINFO', 'CONSUMERS', queue, group) or {}) do
    local info = fields_of(flat)
    -- The name of a Brimful consumer ends in its lease. For any other consumer, the caller's lease applies.
    local idle = tonumber(string.match(info.name, '~(%d+)ms$') or lease)
    if info.pending > 0 and info.name ~= SORTED then
      is_complete = reclaim_from(info.name, idle, sorts_all) and is_complete
    end
    local is_gone = info.name == SORTED or info.name ~= consumer and info.idle > idle
    if is_gone and #call('XPENDING', queue, group, '-', '+', 1, info.name) == 0 then
      forget_consumer(info.name)
    end
  end
  return is_complete
end

