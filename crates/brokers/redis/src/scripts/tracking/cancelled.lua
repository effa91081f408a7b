-- The messages that were cancelled while they were leased. Whatever ends such a lease finishes the message.
local Cancelled = {}

function Cancelled.exist()
  if Cancelled.has_any == nil then
    Cancelled.has_any = is_stream and call('EXISTS', cancelled) == 1
  end
  return Cancelled.has_any
end

-- Call this when a lease ends. Tells whether the message is cancelled, in which case the caller must finish it.
function Cancelled.take(name)
  return Cancelled.exist() and call('HDEL', cancelled, name) == 1
end

local function delete_record(member)
  call('HDEL', records, member)
  call('HDEL', leases, member)
  call('ZREM', leased, member)
  call('ZREM', due, member)
end

-- The same for a record that is not sorted, which this finishes.
function Cancelled.take_record(member)
  local is_cancelled = Cancelled.take(member)
  if is_cancelled then
    delete_record(member)
  end
  return is_cancelled
end

