-- What the scripts that apply verdicts share.

-- Whether the consumer still has this lease, on an entry that it read plainly or, if `entry` is empty, on a record.
local function is_ours(consumer, entry, member, lease_id)
  if entry == '' then
    return call('ZSCORE', leased, member) and select(2, parse_lease(call('HGET', leases, member))) == lease_id
  end
  local reply = redis.pcall('XPENDING', queue, group, entry, entry, 1)
  if reply.err and not string.find(reply.err, 'NOGROUP') then
    error(reply)
  end
  -- For a stream's entry, the lease id is its count of deliveries.
  return reply[1] and reply[1][2] == consumer and reply[1][4] == tonumber(lease_id)
end

local function note_last_error(member, reason)
  if reason ~= '' then
    call('HSET', notes, 'error ' .. member, reason)
  end
end

-- Makes a dead letter of a message that `records` has. `details` is JSON.
local function add_dead_letter(member, details)
  call('HSET', leases, member, '0 0')
  call('HSET', reasons, member, integer(now) .. ' ' .. details)
  call('ZADD', dead, integer(new_numbers(1)), member)
end

