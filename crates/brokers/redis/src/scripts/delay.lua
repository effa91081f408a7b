-- Stores one delayed message, and gives its member.
-- The arguments are the delay, the id's prefix, and then a list's value or an entry's fields.
if full_error then
  return full_error
end
local existing = call('TYPE', queue).ok
if existing ~= 'none' and existing ~= ARGV[1] then
  return redis.error_reply('WRONGTYPE the queue holds a ' .. existing)
end
if is_stream then
  return add_delayed_entry({ unpack(ARGV, 5) }, ARGV[3], ARGV[4])
end
local member = integer(new_numbers(1))
call('HSET', records, member, ARGV[5])
call('HSET', leases, member, '0 0')
-- `now` is rounded down, so one more ms keeps the message from coming early.
call('ZADD', due, integer(now + ARGV[3] + 1), member)
return member
