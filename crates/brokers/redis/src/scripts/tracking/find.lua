-- Finds where a group has a message. The script's own arguments begin ID_PREFIX BODY_FIELD.
--
-- What is found has these fields, as far as they apply:
--   member, name, entry, key, priority, attempts: the message's.
--   fields, record or packed: the message itself.
--   place: delayed, unread, pending, due, leased, dead, item or finished.
--   item, set, stored: its item, the name of the set that has it, and its member there.
--   due: when its delay or its backoff ends.
--   lease: its token, while it has a lease that has not run out.
--   cancelled_at: if it was cancelled under that lease.
local Find = { group = own_group(stream_groups()), work = 0, bytes = 0 }
local id_prefix, body_field = ARGV[3], ARGV[4]
local position = Find.group['last-delivered-id']

-- A call stops after this much work. Reading an entry is 1, which takes about 4 microseconds.
local WORK_PER_CALL, WORK_PER_LOOKUP, MEMBERS_PER_WORK = 5000, 4, 10
-- A search takes this many steps of this many members at most.
local SEARCH_STEPS, MEMBERS_PER_STEP = 200, 1000

function Find.may_go_on()
  return Find.work < WORK_PER_CALL and Find.bytes < BYTES_PER_CALL
end

function Find.count(work, bytes)
  Find.work, Find.bytes = Find.work + work, Find.bytes + (bytes or 0)
end

function Find.last_entry()
  local last = call('XREVRANGE', queue, '+', '-', 'COUNT', 1)[1]
  return last and last[1] or '0-0'
end

-- The lease at the end of a Brimful consumer's name.
function Find.lease_of(consumer)
  return tonumber(string.match(consumer, '~(%d+)ms$'))
end

-- Gives the first member that contains these bytes and passes `matches`, and its score. The set is not sorted by what
-- is looked for, so it must be one that does not grow with the backlog.
function Find.search(set, bytes, matches)
  local pattern, cursor = '*' .. string.gsub(bytes, '[%[%]%*%?\\]', '\\%0') .. '*', '0'
  Find.count(call('ZCARD', set) / MEMBERS_PER_WORK)
  for _ = 1, SEARCH_STEPS do
    local reply = call('ZSCAN', set, cursor, 'MATCH', pattern, 'COUNT', MEMBERS_PER_STEP)
    for i = 1, #reply[2], 2 do
      if matches(reply[2][i]) then
        return reply[2][i], reply[2][i + 1]
      end
    end
    cursor = reply[1]
    if cursor == '0' then
      return
    end
  end
end

local function with_ticket(it, ticket, lease_end)
  it.set, it.stored, it.item = running, ticket, unpack_ticket(ticket)
  it.lease = tonumber(lease_end) > now and lease_token((cmsgpack.unpack(ticket))) or nil
  return true
end

local function look_in(it, set, prefix, values_before)
  -- This many delayed messages can have one place.
  for _, member in ipairs(set.first(prefix, MOVES_PER_CALL)) do
    local item = unpack_item(member, values_before)
    if name_of(item) == it.name then
      it.set, it.stored, it.item = set.name, member, item
      return true
    end
  end
end

local function look_in_sets(it, place)
  local function look_in_label(label)
    -- While the group gathers its items, they are laid out as its earlier settings had them.
    return (settings.turns or settings.gathering) and look_in(it, waiting, pack(label, it.priority, it.key) .. place, 3)
      or (not settings.turns or settings.gathering) and look_in(it, waiting, pack(label, it.priority, '') .. place, 3)
  end
  if look_in_label('') or look_in(it, blocked, pack(it.key) .. place, 1) or look_in(it, unsorted, place, 0) then
    return true
  end
  for label in pairs(all_labels()) do
    Find.count(1)
    if look_in_label(label) then
      return true
    end
  end
end

local function look_in_running(it, place)
  local ticket, lease_end = Find.search(running, place, function(ticket)
    return name_of(unpack_ticket(ticket)) == it.name
  end)
  return ticket and with_ticket(it, ticket, lease_end)
end

local function find_item(it)
  local ms, sequence = string.match(it.name, '(%d+)-(%d+)')
  local usual = pack(ms or string.sub(it.name, 1, -4), sequence or '0', 0)
  local noted = call('HGET', notes, 'item ' .. it.name)
  local item = noted and unpack_item(noted, 0)
  local place = item and pack(item.ms, item.sequence, item.tie) or usual
  if noted and call('ZSCORE', backing_off, noted) then
    it.set, it.stored, it.item = backing_off, noted, item
    return true
  elseif look_in_sets(it, place) or look_in_running(it, place) then
    return true
  elseif place ~= usual and (look_in_sets(it, usual) or look_in_running(it, usual)) then
    return true
  end
  -- Version 2 wrote no note for a backoff.
  it.stored = Find.search(backing_off, it.name == it.entry and usual or pack(it.name), function(member)
    return name_of(unpack_item(member, 0)) == it.name
  end)
  it.set, it.item = backing_off, it.stored and unpack_item(it.stored, 0)
  return it.stored
end

local function as_item(it, ticket, lease_end)
  if ticket and with_ticket(it, ticket, lease_end) or find_item(it) then
    it.place, it.attempts, it.due = 'item', it.item.attempts, it.set ~= running and it.item.due or 0
    return it
  end
end

local function as_record(member, record, ticket, lease_end)
  local key, priority = read_record(record)
  local it = { member = member, name = member, record = record, key = stored_key(key), priority = priority }
  local attempts, lease_id = parse_lease(call('HGET', leases, member))
  local due_at, leased_until = call('ZSCORE', due, member), call('ZSCORE', leased, member)
  if due_at then
    it.place, it.due = 'due', tonumber(due_at)
  elseif leased_until then
    it.place, it.lease = 'leased', tonumber(leased_until) > now and lease_token(lease_id) or nil
  elseif call('ZSCORE', dead, member) then
    it.place = 'dead'
  else
    return as_item(it, ticket, lease_end)
  end
  it.attempts = attempts
  return it
end

local function of_fields(member, entry, fields)
  local priority = field_of(fields, body_field) and PRIORITIES[field_of(fields, PRIORITY_FIELD)] or NORMAL
  local key = stored_key(key_of(fields))
  return { member = member, name = entry, entry = entry, fields = fields, key = key, priority = priority, attempts = 0 }
end

local function as_delayed(member)
  local due_at = call('ZSCORE', delayed, member)
  local packed = due_at and not call('ZSCORE', skipped_delayed, member) and call('HGET', delayed_entries, member)
  if packed then
    Find.count(0, #packed)
    local it = of_fields(member, nil, cmsgpack.unpack(packed))
    it.place, it.name, it.due = 'delayed', member, tonumber(due_at)
    return it
  end
end

local function as_entry(entry, fields, ticket, lease_end)
  local member = delayed_member_of(fields)
  local it = of_fields(member and field_of(fields, ID_FIELD) == id_prefix .. member and member or entry, entry, fields)
  local is_needed = it.priority == HIGH and call('HGET', sorted_early, entry)
  if is_needed == '0' or Skipped.has(entry, fields) then
    return nil
  elseif is_needed then
    return as_item(it, ticket, lease_end)
  elseif sortable(entry) > sortable(position) then
    it.place = 'unread'
    return it
  end
  local pending = Find.group.pending > 0 and call('XPENDING', queue, group, entry, entry, 1)[1]
  if pending and pending[2] == SORTED then
    return as_item(it, ticket, lease_end)
  elseif pending then
    local _, consumer, idle, deliveries = unpack(pending)
    it.place, it.attempts = 'pending', deliveries
    it.lease = idle < (Find.lease_of(consumer) or math.huge) and lease_token(deliveries, consumer) or nil
    return it
  end
end

-- A cancelled message is finished once its lease has run out, though it may still be stored. `Find.keeps_cancelled`
-- is for the caller that removes those.
local function unless_let_go(it)
  Find.count(WORK_PER_LOOKUP)
  local mark = it and Cancelled.exist() and call('HGET', cancelled, it.name)
  if mark then
    it.cancelled_at = string.match(mark, '%d+')
    return (it.lease or Find.keeps_cancelled) and it or nil
  end
  return it
end

function Find.read_entry(entry)
  local fields = (call('XRANGE', queue, entry, entry)[1] or {})[2]
  Find.count(1, fields and size_of(fields))
  return fields
end

-- The message of an entry, if the group still needs the entry.
function Find.in_entry(entry, fields)
  return unless_let_go(as_entry(entry, fields))
end

-- The unfinished or dead message with this name. The caller may know its ticket and the end of that lease.
function Find.by_name(name, ticket, lease_end)
  local record = call('HGET', records, name)
  if record then
    Find.count(0, #record)
    return unless_let_go(as_record(name, record, ticket, lease_end))
  end
  local fields = string.find(name, '-', 1, true) and Find.read_entry(name)
  return unless_let_go(fields and as_entry(name, fields, ticket, lease_end) or nil)
end

-- The unfinished or dead message with this member.
function Find.unfinished(member)
  local it = Find.by_name(member)
  if not it and not string.find(member, '-', 1, true) then
    local entry = call('HGET', joined, member)
    it = entry and Find.by_name(entry) or as_delayed(member)
  end
  return it and it.member == member and it or nil
end

-- The messages of a chunk, in order, with false for one that is not kept.
function Find.in_chunk(chunk)
  local packed = call('HGET', finished_values, chunk.name)
  local values, messages = packed and cmsgpack.unpack(packed) or {}, {}
  for i, member in ipairs(Finished.split(chunk.members)) do
    messages[i] = member ~= 'x' and packed
      and { member = member, place = 'finished', key = values[2 * i - 1], packed = values[2 * i], chunk = chunk }
  end
  Find.count(#messages / WORK_PER_LOOKUP, packed and #packed)
  return messages
end

function Find.kept(member)
  local chunk = Finished.chunk_of(member)
  for _, it in ipairs(chunk and Find.in_chunk(chunk) or {}) do
    if it and it.member == member then
      return it
    end
  end
end

function Find.message(member)
  return Find.unfinished(member) or Find.kept(member)
end

