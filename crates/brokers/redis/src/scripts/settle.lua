-- Extends or ends leases, each only if the caller still holds it. Gives 1 or 0 for each, in the order of the arguments.
-- The arguments are the consumer, its lease in ms, what is to be kept as done (see tracking/finished.lua), and a count
-- of acknowledgements in the side keys. Those follow, each as a member and a lease id, and are applied in bulk. The
-- rest come in groups of eight: action, entry id (empty for a message in the side keys), member, lease id, attempts,
-- wait or reason, record, and last error.

-- A lease id of at least this is the name of a batch.
local FIRST_BATCH_NAME = 2 ^ 32
local consumer, lease, kept, bulk = ARGV[3], tonumber(ARGV[4]), ARGV[5], tonumber(ARGV[6])
local results, not_kept = {}, {}
write_even_if_full()

if bulk > 0 then
  local members, ours = {}, {}
  for i = 1, bulk do
    members[i] = ARGV[5 + 2 * i]
  end
  local stored_leases = call('HMGET', leases, unpack(members))
  local with_lease = {}
  for i = 1, bulk do
    local lease_id = ARGV[6 + 2 * i]
    -- A member with no stored lease is on its first lease, or is gone. A lease that has ended has the id 0.
    if stored_leases[i] then
      results[i] = lease_id ~= '0' and select(2, parse_lease(stored_leases[i])) == lease_id and 1 or 0
      with_lease[#with_lease + 1] = results[i] == 1 and members[i] or nil
    else
      results[i] = lease_id == '0' and 1 or 0
    end
    ours[#ours + 1] = results[i] == 1 and members[i] or nil
  end
  if #ours > 0 then
    if call('ZREM', leased, unpack(ours)) < #ours then
      for i = 1, bulk do
        results[i] = math.min(results[i], call('HEXISTS', records, members[i]))
      end
    end
    call('HDEL', records, unpack(ours))
  end
  if #with_lease > 0 then
    call('HDEL', leases, unpack(with_lease))
  end
  for i = 1, is_stream and bulk or 0 do
    not_kept[members[i]] = (results[i] == 0 or Cancelled.take(members[i])) or nil
  end
end

local function extend(entry, member)
  if entry == '' then
    call('ZADD', leased, integer(now + lease), member)
  elseif #call('XRANGE', queue, entry, entry) == 1 then
    call('XCLAIM', queue, group, consumer, 0, entry, 'JUSTID')
  else
    -- XCLAIM would drop a trimmed entry from the pending list, and the running handler has the only copy.
    mark_format()
    call('HSET', leases, 'consumer ' .. consumer, integer(now + lease))
  end
end

-- Stores a retry or a dead letter in this group's side keys. Call it before acknowledging the stream's entry.
local function store_record(action, entry, member, attempts, detail, record, last_error)
  mark_format()
  if entry ~= '' then
    Index.copy_entry(entry, member, record)
  end
  note_last_error(member, last_error)
  if action == 'dead' then
    add_dead_letter(member, detail)
  else
    call('HSET', leases, member, attempts .. ' 0')
    call('ZADD', due, detail == '0' and 0 or integer(now + detail + 1), member)
  end
  call('ZREM', leased, member)
end

for i = 7 + 2 * bulk, #ARGV, 8 do
  local action, entry, member, lease_id = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
  if entry == '' and tonumber(lease_id) >= FIRST_BATCH_NAME then
    split_batch(lease_id)
    lease_id = '0'
  end
  local is_held = is_ours(consumer, entry, member, lease_id)
  if not is_held then
    not_kept[entry] = true
  elseif action == 'extend' then
    extend(entry, member)
  elseif entry ~= '' then
    if Cancelled.take(entry) then
      not_kept[entry] = true
    elseif action ~= 'ack' then
      store_record(action, entry, member, unpack(ARGV, i + 4, i + 7))
    end
    call('XACK', queue, group, entry)
  elseif not Cancelled.take_record(member) then
    store_record(action, entry, member, unpack(ARGV, i + 4, i + 7))
  end
  results[#results + 1] = is_held and 1 or 0
end
Finished.keep(kept, not_kept)
return results
