-- The done and cancelled messages that a group keeps.
--
-- A command for each would cost more than consuming does. So `tracking/finished.rs` packs them in *chunks*: messages
-- that finished together, and whose ids are in one *bucket* of at most 200 neighbouring ids. A chunk's name is its
-- class, its bucket and a number. Its class says whether `by_key` covers all its messages.
--
--   finished: "name finished_at expires_at ,member,member,", all with the score 0. A member is x if it is not kept.
--   finished_values: name to a list in MessagePack, which has a key and a packed message for each member.
--   expiries: name by the time at which it expires.
--
-- A call is given a list in MessagePack: how long to keep, and then the chunks. Each is a list of its members as above,
-- a list of their names, its last entry, 1 if any was a record, and its values.
local finished, finished_values, expiries = KEYS[25], KEYS[26], KEYS[27]
local Finished = { INDEXED = 'i', UNINDEXED = 'u' }

function Finished.padded(ms)
  return string.rep('0', ID_DIGITS - #ms) .. ms
end

-- Where few entries share a millisecond, a bucket spans ten. `tracking/finished.rs` has the same rule.
function Finished.bucket_of(member)
  local ms, sequence = string.match(member, '(%d+)-(%d+)')
  if not ms then
    ms, sequence = string.sub(member, 1, -4), integer(string.sub(member, -3))
  end
  if #sequence == 1 then
    return Finished.padded(string.sub(ms, 1, -2) .. '0') .. '::'
  end
  return Finished.padded(ms) .. ':0' .. string.sub(sequence, 1, -3) .. ':'
end

function Finished.split(list)
  local parts, count = {}, 0
  for part in string.gmatch(list, '[^,]+') do
    count = count + 1
    parts[count] = part
  end
  return parts
end

-- Reads a member of `finished`. Gives nil if the chunk has expired.
function Finished.read_chunk(stored)
  local name, finished_at, expires_at, members = string.match(stored, '^(%S+) (%d+) (%d+) (.*)')
  if tonumber(expires_at) > now then
    return { name = name, class = string.sub(name, 1, 1), finished_at = finished_at, members = members }
  end
end

-- The chunk that has this member, if one does.
function Finished.chunk_of(member)
  local bucket = Finished.bucket_of(member)
  for _, class in ipairs({ Finished.INDEXED, Finished.UNINDEXED }) do
    for _, stored in ipairs(call('ZRANGEBYLEX', finished, '[' .. class .. bucket, '(' .. class .. bucket .. '~')) do
      local chunk = string.find(stored, ',' .. member .. ',', 1, true) and Finished.read_chunk(stored)
      if chunk then
        return chunk
      end
    end
  end
end

-- Stores the chunks that a call was given, without the messages whose names `left_out` has. `is_indexed` may be nil.
function Finished.store(given, left_out, is_indexed)
  local first, expires_at = new_numbers(#given), integer(now + given[1])
  local times, has_left_out = ' ' .. integer(now) .. ' ' .. expires_at .. ' ', next(left_out)
  local members, values, expiring = {}, {}, {}
  local covers_records = Index.through() and Index.covers_records()
  for i = 2, #given do
    local chunk = given[i]
    local list, bucket = chunk[1], Finished.bucket_of(string.match(chunk[1], '[^,]+'))
    if has_left_out then
      local kept = Finished.split(list)
      for at, name in ipairs(chunk[2]) do
        kept[at] = left_out[name] and 'x' or kept[at]
      end
      list = ',' .. table.concat(kept, ',') .. ','
    end
    if string.find(list, '%d') then
      local is_covered = is_indexed
      if is_indexed == nil then
        is_covered = Index.covers(chunk[3]) and (chunk[4] == '' or covers_records)
      end
      local name = (is_covered and Finished.INDEXED or Finished.UNINDEXED) .. bucket .. integer(first + i - 1)
      local at = #members
      members[at + 1], members[at + 2] = '0', name .. times .. list
      values[at + 1], values[at + 2] = name, chunk[5]
      expiring[at + 1], expiring[at + 2] = expires_at, name
    end
  end
  call_for_all('HSET', finished_values, values)
  call_for_all('ZADD', expiries, expiring)
  call_for_all('ZADD', finished, members)
end

-- The same for an argument, which is empty if there is nothing to keep.
function Finished.keep(argument, left_out, is_indexed)
  if argument ~= '' then
    Finished.store(cmsgpack.unpack(argument), left_out, is_indexed)
  end
end

