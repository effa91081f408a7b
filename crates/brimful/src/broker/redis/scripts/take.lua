-- Lends what a plain read cannot: due retries, ended leases, and a list's values. It also keeps a stream tidy.
-- Gives {ms until something is due or -1, entries lost to trimming, {member, attempt, record}…, {id, attempt, fields}…,
-- the first number of the list's values, the values}.
local consumer, lease, room, claim = ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6]
local is_broadcast, reclaims, trims = ARGV[7] == '1', ARGV[8] == '1', ARGV[9] == '1'
local lease_end = whole(now + lease)
local bytes_left = 8 * 1024 * 1024
local kept, reclaimed, lost, first_number, values = {}, {}, 0, 0, {}

local function add_due_entries()
  for _, member in ipairs(call('ZRANGEBYSCORE', delayed, '-inf', now, 'LIMIT', 0, 1000)) do
    write_even_if_full()
    local packed = call('HGET', delayed_entries, member)
    if packed then
      call('XADD', queue, '*', unpack(cmsgpack.unpack(packed)))
    end
    call('HDEL', delayed_entries, member)
    call('ZREM', delayed, member)
  end
end

local function lend_from(set)
  for _, member in ipairs(call('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', 0, room)) do
    if bytes_left <= 0 then
      return
    end
    call('ZREM', set, member)
    local record = call('HGET', records, member)
    if record then
      local attempt = loan_of(call('HGET', loans, member)) + 1
      call('HSET', loans, member, attempt .. ' ' .. claim)
      call('ZADD', lent, lease_end, member)
      kept[#kept + 1] = { member, attempt, record }
      room, bytes_left = room - 1, bytes_left - #record
    end
  end
end

local function reclaim_from(owner, idle)
  for _, pending in ipairs(call('XPENDING', queue, group, 'IDLE', idle, '-', '+', room, owner)) do
    if bytes_left <= 0 then
      return
    end
    local id, attempt = pending[1], pending[4] + 1
    local entry = call('XRANGE', queue, id, id)[1]
    if entry then
      call('XCLAIM', queue, group, consumer, 0, id, 'RETRYCOUNT', attempt, 'JUSTID')
      reclaimed[#reclaimed + 1] = { id, attempt, entry[2] }
      room = room - 1
      for _, part in ipairs(entry[2]) do
        bytes_left = bytes_left - #part
      end
    elseif tonumber(call('HGET', loans, 'consumer ' .. owner) or 0) <= now then
      lost = lost + call('XACK', queue, group, id)
    end
  end
end

local function reclaim()
  write_even_if_full()
  for _, flat in ipairs(stream_groups()[group] and call('XINFO', 'CONSUMERS', queue, group) or {}) do
    local info = fields_of(flat)
    -- Our consumers' names end in their lease. Anyone else gets ours.
    local idle = tonumber(string.match(info.name, '~(%d+)ms$') or lease)
    if info.pending > 0 and room > 0 then
      reclaim_from(info.name, idle)
    end
    if info.name ~= consumer and info.idle > idle and #call('XPENDING', queue, group, '-', '+', 1, info.name) == 0 then
      forget_consumer(info.name)
    end
  end
  if lost > 0 then
    mark_format()
    call('HINCRBY', meta, 'trimmed:' .. group, lost)
  end
end

local function pop()
  values = call('RPOP', queue, room) or {}
  if #values > 0 then
    first_number = new_numbers(#values)
    local batch, open = whole(first_number), string.rep('1', #values)
    for i = 1, #values do
      bytes_left = bytes_left - #values[i]
    end
    if bytes_left < 0 then
      return lend_singly(batch, values, open, lease_end)
    end
    call('HSET', batch_values, batch, cmsgpack.pack(values), batch .. ' open', open)
    call('ZADD', batches, lease_end, batch)
  end
end

local function first_score(set)
  return tonumber(call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]) or math.huge
end

if is_stream then
  add_due_entries()
else
  -- A script has no rollback, so whatever could refuse the copy must do so before the pop.
  call('LLEN', queue)
  call('HLEN', records)
  call('HLEN', batch_values)
  if not format then
    write_even_if_full()
    mark_format()
  end
  for _, batch in ipairs(call('ZRANGEBYSCORE', batches, '-inf', now, 'LIMIT', 0, 8)) do
    split_batch(batch)
  end
end
if not is_broadcast then
  lend_from(lent)
  if room > 0 then
    lend_from(due)
  end
  if is_stream and reclaims then
    reclaim()
  elseif not is_stream and room > 0 and bytes_left > 0 then
    pop()
  end
  if trims then
    trim()
  end
end

local next_due = math.min(first_score(delayed), first_score(due), first_score(lent), first_score(batches))
return { next_due == math.huge and -1 or math.max(next_due - now, 0), lost, kept, reclaimed, first_number, values }
