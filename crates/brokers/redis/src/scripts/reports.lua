-- The servers' reports under one key of the store. The arguments are `read LIMIT`, or `write SERVER REPORT KEEP_MS`.
local meta, clock_scratch = KEYS[1], KEYS[2]
local ends = KEYS[3] -- sorted set: each server, by the time in ms at which its report expires
local reports = KEYS[4] -- hash: each server's report
local call = redis.call
-- Each write deletes up to this many expired reports.
local SWEPT = 32

local format_error = open_storage(meta)
if format_error then
  return format_error
end
local microseconds, full_error = read_clock(clock_scratch)
local now = math.floor(microseconds / 1000)
local function integer(number)
  return string.format('%d', number)
end

if ARGV[1] == 'read' then
  local servers = call('ZRANGEBYSCORE', ends, '(' .. integer(now), '+inf', 'LIMIT', 0, ARGV[2])
  return #servers > 0 and call('HMGET', reports, unpack(servers)) or {}
elseif full_error then
  return full_error
end

local keep = tonumber(ARGV[4])
call('ZADD', ends, integer(now + keep), ARGV[2])
call('HSET', reports, ARGV[2], ARGV[3])
local expired = call('ZRANGEBYSCORE', ends, '-inf', integer(now), 'LIMIT', 0, SWEPT)
if #expired > 0 then
  call('ZREM', ends, unpack(expired))
  call('HDEL', reports, unpack(expired))
end
local time_left = integer(math.max(keep, call('PTTL', ends)))
call('PEXPIRE', ends, time_left)
call('PEXPIRE', reports, time_left)
return 1
