-- Reads or advances a schedule. The last key is a hash, from each schedule's name to its record. The arguments are
-- one of:
--   read NAME: gives the record or nil, and the time in microseconds.
--   advance NAME HAS_EXPECTED EXPECTED RECORD INDEXES MESSAGES: gives 1 if the record was as expected. MESSAGES is a
--     list in MessagePack, with an entry's fields or a list's one value for each.
local schedules, name = KEYS[#KEYS], ARGV[4]
local stored = call('HGET', schedules, name)
if ARGV[3] == 'read' then
  return { stored, integer(microseconds) }
elseif stored ~= (ARGV[5] == '1' and ARGV[6]) then
  return 0
elseif full_error then
  return full_error
end

-- Redis has no rollback. If it refuses any of these writes it refuses the first, so the record is written last.
local messages = cmsgpack.unpack(ARGV[9])
if is_stream and #messages > 0 and ARGV[8] == '1' then
  Index.begin()
end
for _, fields in ipairs(messages) do
  if is_stream then
    Index.add_entry(fields)
  else
    call('LPUSH', queue, fields[1])
  end
end
Index.flush()
call('HSET', schedules, name, ARGV[7])
mark_format()
return 1
