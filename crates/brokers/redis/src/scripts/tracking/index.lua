-- The indexes by key, which publishers with `keep_finished` keep for all groups, and the one of delayed messages' ids.
--
-- A member of `by_key` is a key, the two parts of an entry's id, and the member that it had while it was delayed or '',
-- in MessagePack. The index covers every entry up to the one that `meta` names, whoever added it: a publisher first
-- indexes a bounded part of what others have added. So a lookup only has to scan what follows that entry.
--
-- A member of `delayed_by_key` is a key and a delayed message's member. It is complete if it has as many as `delayed`.
--
-- Two more keys tell tidy.lua what to remove from `by_key`. The list `log` has, for each script that added members, the
-- ms of its last entry and those members, in MessagePack. The set `late` has members that stay for a record's sake.
local Index = { log = KEYS[19], late = KEYS[20], added = {} }

-- The last entry that is covered, or false if there is no index.
function Index.through()
  if Index.last == nil then
    Index.last = call('HGET', meta, 'indexed')
  end
  return Index.last
end

function Index.covers(entry)
  return Index.through() and sortable(entry) <= sortable(Index.last)
end

function Index.covers_records()
  return call('HEXISTS', meta, 'records-indexed:' .. group) == 1
end

function Index.of_entry(entry, key, delayed_member)
  return pack(stored_key(key)) .. place_of(entry) .. pack(delayed_member or '')
end

function Index.of_delayed(member, fields)
  return pack(stored_key(key_of(fields)), member)
end

function Index.note(entry, fields)
  local key = key_of(fields)
  if key ~= '' then
    Index.added[#Index.added + 1] = Index.of_entry(entry, key, delayed_member_of(fields))
  end
  Index.last, Index.has_moved = entry, true
end

-- If there is an index, adds a bounded part of the entries that it lacks.
function Index.catch_up()
  local ENTRIES_PER_STEP, MOST_STEPS, bytes = 32, 8, 0
  for _ = 1, Index.through() and Index.last ~= LAST_ID and MOST_STEPS or 0 do
    local entries = call('XRANGE', queue, '(' .. Index.last, '+', 'COUNT', ENTRIES_PER_STEP)
    for _, entry in ipairs(entries) do
      Index.note(entry[1], entry[2])
      bytes = bytes + size_of(entry[2])
    end
    Index.is_current = #entries < ENTRIES_PER_STEP
    if Index.is_current or bytes >= BYTES_PER_CALL then
      return
    end
  end
end

-- The same, but it starts the index if there is none.
function Index.begin()
  if not Index.through() then
    Index.last, Index.has_moved = '0-0', true
  end
  Index.catch_up()
end

-- Adds an entry to the stream, and to the index if that has caught up. Gives its id.
function Index.add_entry(fields)
  local entry = add_entry(fields)
  if Index.is_current then
    Index.note(entry, fields)
  end
  return entry
end

function Index.flush()
  if #Index.added > 0 then
    local scored = {}
    for i, member in ipairs(Index.added) do
      scored[2 * i - 1], scored[2 * i] = '0', member
    end
    call_for_all('ZADD', by_key, scored)
    call('RPUSH', Index.log, pack(string.match(Index.last, '%d+'), Index.added))
  end
  if Index.has_moved then
    call('HSET', meta, 'indexed', Index.last)
    mark_format()
  end
end

-- Stores an entry's message in `records`. The entry may then be trimmed before the index reaches it.
function Index.copy_entry(entry, member, record)
  if Index.through() then
    if call('EXISTS', records) == 0 then
      call('HSET', meta, 'records-indexed:' .. group, 1)
    end
    local key = not Index.covers(entry) and read_record(record) or ''
    if key ~= '' then
      local stored = Index.of_entry(entry, key, member ~= entry and member)
      call('ZADD', by_key, 0, stored)
      call('SADD', Index.late, stored)
    end
  end
  call('HSET', records, member, record)
end

-- Looks at `count` fields of `joined`, and removes those whose entries are gone. Gives how many it removed.
local function tidy_joined(count)
  local sample, gone = call('HRANDFIELD', joined, count, 'WITHVALUES'), {}
  local first = #sample > 0 and call('XRANGE', queue, '-', '+', 'COUNT', 1)[1]
  first = first and sortable(first[1])
  for i = 1, #sample, 2 do
    gone[#gone + 1] = (not first or sortable(sample[i + 1]) < first) and sample[i] or nil
  end
  call_for_all('HDEL', joined, gone)
  return #gone
end

