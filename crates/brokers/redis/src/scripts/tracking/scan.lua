-- Gives one piece of a listing: a list of {cursor, row}, and the next cursor or nil. For a cursor that it cannot read,
-- it gives nil. The arguments that follow those of find.lua are STATE HAS_KEY KEY LIMIT CURSOR. STATE may be empty.
--
-- A listing goes through the places where messages are kept, in phases. A cursor has the phase, what the first call
-- saw, and the position within the phase. The first call saw the last entry, the last number, the last indexed entry,
-- and whether the indexes cover the records and the delayed messages.
local state, key, limit = ARGV[5], ARGV[6] == '1' and stored_key(ARGV[7]), tonumber(ARGV[8])
local ENTRIES_PER_STEP = 32
local phase, seen, at
if ARGV[9] ~= '' then
  phase, seen, at = string.match(ARGV[9], '^(%d) (%d+%-%d+ %d+ %d+%-%d+ [01][01]) (.*)')
  if not phase then
    return nil
  end
else
  phase, at = 1, ''
  local last = math.max(tonumber(call('HGET', meta, 'last') or 0), microseconds)
  local covers_delayed = key and call('ZCARD', delayed_by_key) == call('ZCARD', delayed)
  local covers = (key and Index.covers_records() and '1' or '0') .. (covers_delayed and '1' or '0')
  seen = table.concat({ Find.last_entry(), integer(last), key and Index.through() or '0-0', covers }, ' ')
end
local last_entry, last_number, indexed, covers = string.match(seen, '(%S+) (%S+) (%S+) (%S+)')
local covers_records, covers_delayed = string.sub(covers, 1, 1) == '1', string.sub(covers, 2) == '1'
local rows = {}
phase = tonumber(phase)

local function cursor()
  return phase .. ' ' .. seen .. ' ' .. at
end

local function may_go_on()
  return #rows < limit and Find.may_go_on()
end

local function pass(to)
  at = to
  Find.count(1)
end

local function is_in_scope(it)
  if key and (it.packed and stored_key(it.key) or it.key) ~= key then
    return false
  elseif state == '' or state == 'running' then
    return state == '' or it.lease
  elseif it.packed then
    -- A packed message starts with the first letter of its state.
    return (state == 'done' or state == 'cancelled') and string.sub(it.packed, 1, 1) == string.sub(state, 1, 1)
  end
  return Describe.state(it) == state
end

-- Moves on to the position `to`, which is behind this message if there is one.
local function offer(to, it)
  pass(to)
  if it and is_in_scope(it) then
    rows[#rows + 1] = { cursor(), Describe.row(it) }
  end
end

local function offer_entry(to, entry, fields)
  offer(to, fields and (not key or stored_key(key_of(fields)) == key) and Find.in_entry(entry, fields))
end

local function is_one_of(states)
  return string.find(states, '[' .. state .. ']', 1, true)
end
local wants_waiting = is_one_of('[] [ready] [held] [blocked] [delayed]')
local wants_kept = is_one_of('[] [done] [cancelled]')
local wants_unread = is_one_of('[] [ready]') or state == 'blocked' and settings.ordered
  or state == 'held' and settings.turns

local function is_after(entry, other)
  return sortable(entry) > sortable(other)
end

-- A cancelled message is kept at once, and is listed where it is until its consumer lets go of it.
local function unless_leased(it)
  return it and not (Cancelled.exist() and Find.unfinished(it.member)) and it
end

-- Each goes on from `at`, and tells whether it reached its end.
local Phases = {}

-- Takes from the index what the later phases leave to it.
function Phases.indexed_messages()
  local prefix = pack(key)
  local last = '(' .. prefix .. place_of(is_after(indexed, last_entry) and indexed or last_entry) .. AFTER_ANY_VALUE
  repeat
    local from = string.find(at, '^%d+%-%d+$') and place_of(at) .. AFTER_ANY_VALUE or ''
    -- A record can outlive the entries, so an empty stream sets no bound.
    local to = last_entry == '0-0' and '(' .. prefix .. AFTER_ANY_VALUE or last
    local page = call('ZRANGEBYLEX', by_key, '(' .. prefix .. from, to, 'LIMIT', 0, ENTRIES_PER_STEP)
    for _, stored in ipairs(page) do
      if not may_go_on() then
        return false
      end
      local _, ms, sequence, member = cmsgpack.unpack(stored)
      local entry = ms .. '-' .. sequence
      local it = member ~= '' and Find.message(member) or Find.message(entry)
      local is_ours = it and (it.entry and not is_after(entry, indexed) or it.record and covers_records
        or it.chunk and it.chunk.class == Finished.INDEXED)
      -- `leased_and_cancelled` lists those.
      offer(entry, is_ours and not (it.lease and state == 'cancelled') and it)
    end
  until #page < ENTRIES_PER_STEP
  return true
end

local function itself(name)
  return name
end

local function by_name(name, to)
  offer(to, Find.by_name(name))
end

function Phases.all_records()
  return Walk.by_scan('HSCAN', records, at, itself, may_go_on, by_name, pass)
end

function Phases.dead_letters()
  return Walk.by_score(dead, at, may_go_on, by_name)
end

-- The entries that the group has read and still needs, and then those that it has yet to read.
function Phases.entries()
  local after = string.match(at, '^%d+%-%d+$') or indexed
  while is_after(last_entry, after) do
    local is_read = is_after(position, after)
    local page = {}
    if is_read and Find.group.pending > 0 then
      page = call('XPENDING', queue, group, '(' .. after, last_entry, ENTRIES_PER_STEP)
    elseif not is_read and wants_unread then
      page = call('XRANGE', queue, '(' .. after, last_entry, 'COUNT', ENTRIES_PER_STEP)
    end
    for _, entry in ipairs(page) do
      if not may_go_on() then
        return false
      end
      after = entry[1]
      Find.count(0, not is_read and size_of(entry[2]))
      offer_entry(after, after, is_read and Find.read_entry(after) or not is_read and entry[2])
    end
    if #page < ENTRIES_PER_STEP then
      after = is_read and not is_after(after, position) and position or last_entry
    end
  end
  return true
end

-- Each consumer's entries, without the sorted ones, which can be the whole backlog.
function Phases.leased_entries()
  local after, first = string.match(at, '^(%d+%-%d+) (.*)')
  local names = {}
  for _, flat in ipairs(Find.group.pending > 0 and call('XINFO', 'CONSUMERS', queue, group) or {}) do
    local info = fields_of(flat)
    names[#names + 1] = info.pending > 0 and info.name ~= SORTED and info.name >= (first or '') and info.name or nil
  end
  table.sort(names)
  for _, name in ipairs(names) do
    after = name == first and after or '0-0'
    repeat
      local page = call('XPENDING', queue, group, '(' .. after, last_entry, ENTRIES_PER_STEP, name)
      for _, pending in ipairs(page) do
        if not may_go_on() then
          return false
        end
        after = pending[1]
        offer_entry(after .. ' ' .. name, after, Find.read_entry(after))
      end
    until #page < ENTRIES_PER_STEP
  end
  return true
end

function Phases.leased_records()
  return Walk.by_scan('ZSCAN', leased, at, itself, may_go_on, by_name, pass)
end

function Phases.leased_items()
  local function name(ticket)
    return name_of(unpack_ticket(ticket))
  end
  return Walk.by_scan('ZSCAN', running, at, name, may_go_on, function(ticket, to, lease_end)
    offer(to, Find.by_name(name(ticket), ticket, lease_end))
  end, pass)
end

function Phases.leased_and_cancelled()
  return Walk.by_scan('HSCAN', cancelled, at, itself, may_go_on, by_name, pass)
end

local function offer_delayed(member, to)
  local it = tonumber(member) <= tonumber(last_number) and Find.unfinished(member)
  offer(to, it and it.place == 'delayed' and it)
end

function Phases.delayed_messages()
  if not covers_delayed then
    return Walk.by_score(delayed, at, may_go_on, offer_delayed)
  end
  repeat
    local from, to = '(' .. pack(key, string.match(at, '^%d*')), '[' .. pack(key, last_number)
    local page = call('ZRANGEBYLEX', delayed_by_key, from, to, 'LIMIT', 0, ENTRIES_PER_STEP)
    for _, stored in ipairs(page) do
      if not may_go_on() then
        return false
      end
      local _, member = cmsgpack.unpack(stored)
      offer_delayed(member, member)
    end
  until #page < ENTRIES_PER_STEP
  return true
end

-- The position is a chunk's name, and how many of its messages have been passed.
function Phases.kept_messages(class)
  local last_ms = math.max(tonumber(string.match(last_entry, '%d+')), last_number / 1000)
  local last = '(' .. class .. Finished.padded(string.format('%.0f', last_ms)) .. '~'
  local from, passed = string.match(at, '^(%S+) (%d+)$')
  local after = '[' .. (from or class)
  while may_go_on() do
    local stored = call('ZRANGEBYLEX', finished, after, last, 'LIMIT', 0, 1)[1]
    if not stored then
      return true
    end
    local name, chunk = string.match(stored, '%S+'), Finished.read_chunk(stored)
    local messages = chunk and Find.in_chunk(chunk) or {}
    for i = name == from and passed + 1 or 1, #messages do
      -- The chunk's bytes have been counted, so only the limit may stop this.
      if #rows == limit then
        return false
      end
      local it = messages[i]
      offer(name .. ' ' .. i, it and is_in_scope(it) and unless_leased(it))
    end
    pass(name .. ' ' .. #messages)
    after = '(' .. stored
  end
  return false
end

local phases = {}
local function add_phase(applies, run, argument)
  phases[#phases + 1] = applies and { run, argument } or nil
end
-- A cursor has only the number of its phase, so these conditions must hold alike in every call.
add_phase((indexed ~= '0-0' or covers_records) and state ~= 'running', Phases.indexed_messages)
add_phase(wants_waiting and not covers_records, Phases.all_records)
add_phase(state == 'dead' and not covers_records, Phases.dead_letters)
add_phase(wants_waiting and state ~= 'delayed', Phases.entries)
add_phase(state == 'running', Phases.leased_entries)
add_phase(state == 'running', Phases.leased_records)
add_phase(state == 'running', Phases.leased_items)
add_phase(state == 'cancelled', Phases.leased_and_cancelled)
add_phase(is_one_of('[] [ready] [delayed]'), Phases.delayed_messages)
add_phase(wants_kept and not key, Phases.kept_messages, Finished.INDEXED)
add_phase(wants_kept, Phases.kept_messages, Finished.UNINDEXED)

while phases[phase] do
  if not phases[phase][1](phases[phase][2]) then
    return { rows, cursor() }
  end
  phase, at = phase + 1, ''
end
return { rows, false }
