-- Publishes to a stream, for messages that are indexed or may have unique keys. Its result has {member, 1 if it was
-- absorbed} for the first messages, which may not be all. The arguments are ID_PREFIX INDEXES MESSAGES, and those of
-- groups.lua. MESSAGES is a list in MessagePack of {delay, fields}, with the unique key as a third value if it counts.
local id_prefix, indexes, messages = ARGV[3], ARGV[4] == '1', cmsgpack.unpack(ARGV[5])
if full_error then
  return full_error
end
local existing = call('TYPE', queue).ok
if existing ~= 'none' and existing ~= 'stream' then
  return redis.error_reply('WRONGTYPE the queue holds a ' .. existing)
end
local stored_holders = {}
for _, message in ipairs(messages) do
  if message[3] then
    stored_holders[message[3]] = call('HGET', unique_keys, message[3]) or nil
  end
end
local request = next(stored_holders) and Groups.ask_for_keys()
if request then
  return request
end

local function add(delay, fields)
  if delay == '0' then
    return Index.add_entry(fields)
  end
  local member = add_delayed_entry(fields, delay, id_prefix)
  if indexes then
    call('ZADD', delayed_by_key, 0, Index.of_delayed(member, fields))
  end
  return member
end

if indexes then
  Index.begin()
end
local results, holders, bytes_read = {}, {}, 0
for i, message in ipairs(messages) do
  local delay, fields, unique_key = unpack(message)
  if unique_key and not holders[unique_key] and stored_holders[unique_key] then
    if bytes_read >= BYTES_PER_CALL then
      break
    end
    local waits, bytes = Groups.all_wait_for(stored_holders[unique_key])
    holders[unique_key], bytes_read = waits and stored_holders[unique_key], bytes_read + bytes
  end
  local holder = unique_key and holders[unique_key]
  results[i] = { holder or add(delay, fields), holder and 1 or 0 }
  if unique_key and not holder then
    holders[unique_key] = results[i][1]
    call('HSET', unique_keys, unique_key, results[i][1])
    mark_format()
  end
end
Index.flush()
return { {}, results }
