-- The messages that were cancelled or deleted before the group read them. Their entries stay, for other groups.
--
-- Reading one does not remove its mark, so that a call which is sent twice gives the same answer. tidy.lua does.
local Skipped = {}

function Skipped.has(entry, fields)
  local member = delayed_member_of(fields)
  return call('ZSCORE', skipped, place_of(entry)) or member and call('ZSCORE', skipped_delayed, member)
end

function Skipped.count_from(entry)
  return call('ZLEXCOUNT', skipped, '[' .. place_of(entry), '+')
end

-- Acknowledges those that one read brought, and gives their ids as a set. The read went from the entry `first` to
-- `last`, and `delayed_members` maps each of its entries that had been delayed to its member.
function Skipped.pass(first, last, delayed_members)
  local passed = {}
  for _, place in ipairs(call('ZRANGEBYLEX', skipped, '[' .. place_of(first), '[' .. place_of(last))) do
    passed[table.concat({ cmsgpack.unpack(place) }, '-')] = true
  end
  for entry, member in pairs(delayed_members) do
    if call('ZSCORE', skipped_delayed, member) then
      passed[entry] = true
      call('ZADD', skipped_delayed, -1, member)
    end
  end
  for entry in pairs(passed) do
    call('XACK', queue, group, entry)
  end
  return passed
end

-- The same for the entries of a reply.
function Skipped.pass_entries(entries)
  if call('EXISTS', skipped, skipped_delayed) == 0 then
    return {}
  end
  local delayed_members = {}
  for _, entry in ipairs(entries) do
    delayed_members[entry[1]] = delayed_member_of(entry[2])
  end
  return Skipped.pass(entries[1][1], entries[#entries][1], delayed_members)
end

