-- A list's values are first leased as one batch, since a record for each would take most of Redis's time. A batch is
-- named by its first member, and that name is its lease id. Any call but an acknowledgement splits it into records.
local batches = KEYS[11] -- sorted set: batch by the end of its lease
-- This hash maps a batch to its values in MessagePack. It maps "BATCH open" to one character for each value: 1 until
-- the value is acknowledged, and then 0.
local batch_values = KEYS[12]

local function drop_batch(batch)
  call('HDEL', batch_values, batch, batch .. ' open')
  call('ZREM', batches, batch)
end

local function lease_singly(first, values, open, lease_end)
  for i, value in ipairs(values) do
    if string.sub(open, i, i) == '1' then
      call('HSET', records, integer(first + i - 1), value)
      call('ZADD', leased, lease_end, integer(first + i - 1))
    end
  end
end

local function split_batch(batch)
  local lease_end = call('ZSCORE', batches, batch)
  if lease_end then
    write_even_if_full()
    local packed, open = unpack(call('HMGET', batch_values, batch, batch .. ' open'))
    lease_singly(batch, packed and cmsgpack.unpack(packed) or {}, open, lease_end)
    drop_batch(batch)
  end
end

