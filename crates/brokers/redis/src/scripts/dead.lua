-- Lists, redrives or deletes dead letters. The arguments are one of:
--   page AFTER LIMIT: gives a list of {number, member, reason, record}, and whether more follow.
--   reasons AFTER LIMIT: the same without bodies.
--   correct MEMBER BODY: redrives one with this body, and gives 1 if there was one.
--   last: gives the number of the newest dead letter.
--   redrive or delete, then `up-to NUMBER` (MOVES_PER_CALL at most) or `only MEMBER…`: gives how many there were.

-- A redriven message is due at its number divided by this. Numbers are times in microseconds, so the result, read as
-- ms, is long past. Dividing by a power of two is exact, so the messages keep their order.
local REDRIVE_DIVISOR = 2048
local action = ARGV[3]

-- The part of a record that comes before the body.
local function without_body(record)
  return is_stream and string.sub(record, 1, string.find(record, '\n', 1, true) or 0) or ''
end

if action == 'page' or action == 'reasons' then
  local limit, bytes_left, page = tonumber(ARGV[5]), BYTES_PER_CALL, {}
  local found = call('ZRANGEBYSCORE', dead, '(' .. ARGV[4], '+inf', 'WITHSCORES', 'LIMIT', 0, limit + 1)
  while #page < math.min(limit, #found / 2) and bytes_left > 0 do
    local member = found[2 * #page + 1]
    local record = call('HGET', records, member) or ''
    bytes_left = bytes_left - #record
    record = action == 'page' and record or without_body(record)
    page[#page + 1] = { integer(found[2 * #page + 2]), member, call('HGET', reasons, member) or '', record }
  end
  return { page, #page < #found / 2 and 1 or 0 }
elseif action == 'last' then
  return integer(call('ZRANGE', dead, -1, -1, 'WITHSCORES')[2] or 0)
end

local members = action == 'correct' and { ARGV[4] }
  or ARGV[4] == 'only' and { unpack(ARGV, 5) }
  or call('ZRANGEBYSCORE', dead, '-inf', ARGV[5], 'LIMIT', 0, MOVES_PER_CALL)
local count = 0
for _, member in ipairs(members) do
  local number = call('ZSCORE', dead, member)
  if number then
    count = count + 1
    call('ZREM', dead, member)
    call('HDEL', reasons, member)
    call('HDEL', notes, 'error ' .. member, 'progress ' .. member, 'item ' .. member)
    if action == 'correct' then
      call('HSET', records, member, without_body(call('HGET', records, member) or '') .. ARGV[5])
    end
    if action ~= 'delete' then
      -- Each gets a different score, since equal scores would sort the entry 1-10 before 1-2.
      call('ZADD', due, number / REDRIVE_DIVISOR, member)
    else
      call('HDEL', records, member)
      call('HDEL', leases, member)
    end
  end
end
return count
