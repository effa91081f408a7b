-- Leases records, for a list or for a stream's group. The script's own arguments begin LEASE LEASE_ID MAX MAX_BYTES.
local lease, lease_id = tonumber(ARGV[3]), ARGV[4]
local wanted, bytes_left = tonumber(ARGV[5]), tonumber(ARGV[6])
local lease_end = integer(now + lease)
-- A list of {member, attempt, record}.
local stored = {}

-- If `diverts` is given, it is first offered each member with its record and attempts, and tells whether it took it.
local function lease_from(set, diverts)
  for _, member in ipairs(wanted > 0 and call('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', 0, wanted) or {}) do
    if bytes_left <= 0 then
      return
    end
    call('ZREM', set, member)
    local record = call('HGET', records, member)
    local attempts = parse_lease(call('HGET', leases, member))
    if record and not (diverts and diverts(member, record, attempts)) then
      call('HSET', leases, member, attempts + 1 .. ' ' .. lease_id .. MARKS_STARTS)
      call('ZADD', leased, lease_end, member)
      stored[#stored + 1] = { member, attempts + 1, record }
      wanted, bytes_left = wanted - 1, bytes_left - #record
    end
  end
end

