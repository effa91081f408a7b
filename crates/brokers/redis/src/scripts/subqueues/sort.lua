-- Sorts messages from wherever they come: the stream, its index of high entries, the plain side keys, and timers.
local Sort = {}

-- The most entries that one call reads.
local SORTS_PER_CALL = 2000
-- The stream is read in steps, since the sizes of its entries are not known before.
local ENTRIES_PER_STEP = 32
local body_field = ARGV[10]
-- What this call has read of the stream: the fields of the entries that it did not deliver at once, by id, and totals.
local fields_by_entry, entries_read, bytes_read = {}, 0, 0
-- The group as `stream_groups` gives it, once the script knows that it needs subqueues.
local group_info
local is_at_end, has_opened_group = false, false

-- Reads the key and the priority as `codec.rs` does. Gives the item and the entry's size.
local function read_fields(id, fields, attempts)
  local key, priority, has_body, bytes = '', nil, false, 0
  for i = 1, #fields, 2 do
    local name, value = fields[i], fields[i + 1]
    bytes = bytes + #name + #value
    if name == body_field and not has_body then
      has_body = true
    elseif name == 'key' and key == '' then
      key = value
    elseif name == PRIORITY_FIELD then
      priority = priority or value
    end
  end
  return Items.of_entry(id, key, has_body and PRIORITIES[priority] or NORMAL, attempts), bytes
end

function Sort.may_read()
  return not is_at_end and entries_read < SORTS_PER_CALL and bytes_read < BYTES_PER_CALL
end

function Sort.read_step(count)
  if settings.ordered and not has_opened_group then
    if not first_unread(group_info) then
      return {}
    end
    has_opened_group = true
    Settings.open_to_plain_reads(group_info)
  end
  local reply = call('XREADGROUP', 'GROUP', group, SORTED, 'COUNT', integer(count), 'STREAMS', queue, '>')
  return reply and reply[1][2] or {}
end

-- Sorts up to `most` new entries. If `deliver` is given, it is first offered each one that is not blocked, with its
-- fields and their size, and tells whether it took it.
function Sort.stream(most, deliver)
  local items, entries, sizes, count = {}, {}, {}, 0
  while count < most and Sort.may_read() do
    local asked = math.min(ENTRIES_PER_STEP, most - count)
    local step = Sort.read_step(asked)
    for _, entry in ipairs(step) do
      count = count + 1
      entries[count], items[count], sizes[count] = entry, read_fields(entry[1], entry[2], 0)
      bytes_read = bytes_read + sizes[count]
    end
    entries_read, is_at_end = entries_read + #step, #step < asked
  end
  group_info['last-delivered-id'] = count > 0 and entries[count][1] or group_info['last-delivered-id']
  Items.load_keys(items)
  local passed = count > 0 and Skipped.pass_entries(entries) or {}
  for i, item in ipairs(items) do
    local entry = entries[i]
    local is_done_with = passed[entry[1]] or Items.was_sorted_early(item)
    if not is_done_with and not deliver then
      Items.admit(item)
    elseif not is_done_with and Order.join(item) then
      is_done_with = deliver(item, entry, sizes[i])
      if not is_done_with then
        Items.schedule(item)
      end
    end
    if not is_done_with then
      fields_by_entry[entry[1]] = entry[2]
    end
  end
end

-- The first ids in the index of high entries that the group has neither read nor sorted.
function Sort.high_entries_ahead(most)
  local after, looked_at = group_info['last-delivered-id'], settings['high-read'] or '0-0'
  after = sortable(looked_at) > sortable(after) and looked_at or after
  return after == LAST_ID and {} or call('XRANGE', high_index, '(' .. after, '+', 'COUNT', most)
end

-- Sorts high entries ahead of the backlog. They are skipped when the group's position reaches them.
function Sort.high_entries(most)
  for _, indexed in ipairs(Sort.high_entries_ahead(most)) do
    if bytes_read >= BYTES_PER_CALL then
      return
    end
    local entry = call('XRANGE', queue, indexed[1], indexed[1])[1]
    local item, bytes = read_fields(indexed[1], entry and entry[2] or {}, 0)
    bytes_read = bytes_read + bytes
    if item.priority == HIGH and not Skipped.has(entry[1], entry[2]) then
      call('HSET', sorted_early, entry[1], '1')
      fields_by_entry[entry[1]] = entry[2]
      Items.admit(item)
    end
    change_setting('high-read', indexed[1])
  end
end

-- Drops what is known of high entries that are gone from the stream, or that another program has acknowledged.
function Sort.tidy_high_entries()
  if call('EXISTS', high_index) == 1 then
    local first = call('XRANGE', queue, '-', '+', 'COUNT', 1)[1]
    call(unpack(first and { 'XTRIM', high_index, 'MINID', first[1] } or { 'UNLINK', high_index }))
  end
  local needed = settings['high-read'] and (first_needed(group_info) or LAST_ID)
  if needed and sortable(needed) > sortable(settings['high-read']) then
    call('UNLINK', sorted_early)
    change_setting('high-read', nil)
  end
end

-- Sorts the oldest items of `unsorted`. Tells whether there may be more.
function Sort.again()
  local items = {}
  for i, member in ipairs(unsorted.first('', SORTS_PER_CALL)) do
    items[i] = unpack_item(member, 0)
    unsorted.remove(member)
  end
  Items.load_keys(items)
  for _, item in ipairs(items) do
    Items.admit(item)
  end
  return #items == SORTS_PER_CALL
end

-- Sorts the records in `due` or `leased` with a score up to `latest`. Tells whether there may be more.
function Sort.records(set, latest, place)
  local found = call('ZRANGEBYSCORE', set, '-inf', latest, 'WITHSCORES', 'LIMIT', 0, MOVES_PER_CALL)
  local bytes = 0
  for i = 1, #found, 2 do
    if bytes >= BYTES_PER_CALL then
      return true
    end
    local member, record = found[i], call('HGET', records, found[i])
    call('ZREM', set, member)
    if record and not Cancelled.take_record(member) then
      local key, priority = read_record(record)
      local item = Items.of_record(member, key, priority, (parse_lease(call('HGET', leases, member))))
      item.due, bytes = math.ceil(found[i + 1]), bytes + #record
      Items.admit(place and place(item) or item)
    end
  end
  return #found == 2 * MOVES_PER_CALL
end

-- Places a redriven message behind every entry that the group has read.
function Sort.place_at_end(item)
  item.ms, item.sequence = string.match(group_info['last-delivered-id'], '(%d+)-(%d+)')
  item.tie = next_turn()
  Items.note(item)
  return item
end

-- Removes the members of a sorted set whose times have come, and gives them.
function Sort.take_due(set)
  local found = call('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', 0, MOVES_PER_CALL)
  call_for_all('ZREM', set, found)
  return found
end

-- Makes ready the items and keys whose lease, backoff, hold or spacing has ended.
function Sort.follow_timers()
  for _, ticket in ipairs(Sort.take_due(running)) do
    Items.expire(ticket)
  end
  for _, member in ipairs(settings.gathering and {} or Sort.take_due(backing_off)) do
    Items.schedule(unpack_item(member, 0))
  end
  local keys = settings.turns and Sort.take_due(key_timers) or {}
  key_states.load(keys)
  for _, key in ipairs(keys) do
    Turns.open_key(key).timer = 0
  end
end

