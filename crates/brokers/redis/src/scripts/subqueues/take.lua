-- Leases items from the subqueues, as the contract's `scheduling.rs` describes.
local Take = {}

-- A large receive is shared among at most this many keys, since a key's turn costs more than a message does.
local KEYS_PER_ROUND = 100
local per_key = tonumber(ARGV[11])
-- Five values for each item that is leased: its ticket, its entry or member, its attempt, 1 if it was set aside, and
-- the entry's fields or the record.
local sorted, sorted_values = {}, 0
-- The score and the member of each, for `running`.
local tickets = {}
-- What this call's tickets begin with, by whether they count against a window.
local ticket_starts = {}
-- The items whose entries someone has removed.
local missing = {}

local function has_room()
  return wanted > 0 and bytes_left > 0 and #missing < MOVES_PER_CALL
end

local function deliver(item, name, message, bytes)
  item.attempts = item.attempts + 1
  local is_in_window = Turns.has_window(item.key)
  ticket_starts[is_in_window] = ticket_starts[is_in_window] or pack(lease_id, settings.epoch or '0', is_in_window)
  local ticket = ticket_starts[is_in_window] .. pack_item(item)
  local at = sorted_values
  sorted[at + 1], sorted[at + 2], sorted[at + 3] = ticket, name, item.attempts
  sorted[at + 4], sorted[at + 5], sorted_values = item.label == '' and 0 or 1, message, at + 5
  at = #tickets
  tickets[at + 1], tickets[at + 2] = lease_end, ticket
  wanted, bytes_left = wanted - 1, bytes_left - bytes
end

-- Leases an item that is in no set any more. Gives 1, or 0 if its message is gone.
function Take.lease_item(item)
  local name = item.record
  local message
  if name ~= '' then
    message = call('HGET', records, name)
  else
    name = entry_of(item)
    message = fields_by_entry[name] or (call('XRANGE', queue, name, name)[1] or {})[2]
  end
  if not message then
    missing[#missing + 1] = item
    return 0
  end
  deliver(item, name, message, item.record ~= '' and #message or size_of(message))
  return 1
end

-- Leases the item of a member of `waiting`, and the rest of its key's batch, up to `most` in all. Gives how many.
function Take.lease_with_followers(member, most)
  waiting.remove(member)
  local item = unpack_item(member, 3)
  local count = Take.lease_item(item)
  if per_key > 1 and most > 1 and Order.applies_to(item) then
    Order.unblock_while(item.key, math.min(per_key, most, wanted + 1) - 1, function(follower)
      -- A message with another label has that label's quota to obey.
      local joins = has_room() and follower.due <= now and (follower.label == '' or follower.label == item.label)
      count = count + (joins and Take.lease_item(follower) or 0)
      return joins
    end)
  end
  return count
end

-- Leases from the first `heads` of these members of one subqueue. Gives the counts of items leased and members used.
function Take.lease_members(members, heads, most)
  local count, used = 0, 0
  while used < math.min(heads, #members) and count < most and has_room() do
    used = used + 1
    count = count + Take.lease_with_followers(members[used], most - count)
  end
  return count, used
end

-- Gives one turn to each of the first keys of a rotation. Gives how many it leased, and whether there was any key.
function Take.one_round(rotation, most)
  Turns.close_keys()
  waiting.flush()
  local keys, count = rotations.first(rotation, math.min(most, KEYS_PER_ROUND)), 0
  for i, member in ipairs(keys) do
    keys[i] = select(4, cmsgpack.unpack(member))
  end
  key_states.load(keys)
  local part = math.floor(most / math.max(#keys, 1))
  for _, key in ipairs(keys) do
    if count >= most or not has_room() then
      break
    end
    local state = Turns.open_key(key)
    local allowed = math.min(Turns.allowance(key, state), most - count)
    if allowed > 0 then
      local heads = math.min(part, allowed)
      local members = waiting.first_stored(rotation .. pack(key), heads + 1)
      local leased_now, used = Take.lease_members(members, heads, allowed)
      Turns.count_leases(key, state, leased_now)
      count, state.subqueues[rotation] = count + leased_now, used < #members and next_turn() or nil
    end
  end
  return count, #keys > 0
end

-- Leases up to `most` with this label and priority, and gives how many.
function Take.from_subqueues(label, priority, most)
  local rotation, count, has_more = pack(label, priority), 0, true
  while has_more and count < most and has_room() do
    local left = math.min(most - count, wanted)
    local leased_now
    if settings.turns then
      leased_now, has_more = Take.one_round(rotation, left)
    else
      local members = waiting.first(rotation, left)
      leased_now, has_more = Take.lease_members(members, left, left), #members == left
    end
    count = count + leased_now
  end
  return count
end

-- The labels take turns, so that a backlog under one holds up no other. `quotas` has what is left of each one's.
function Take.labelled(priority, quotas)
  local open = {}
  for label in pairs(all_labels()) do
    open[#open + 1] = quotas[label] ~= 0 and label or nil
  end
  table.sort(open, function(a, b)
    return labels[a][2] < labels[b][2]
  end)
  while #open > 0 and has_room() do
    local part, still_open = math.max(math.floor(wanted / #open), 1), {}
    for _, label in ipairs(open) do
      local count = Take.from_subqueues(label, priority, math.min(part, quotas[label] or part))
      quotas[label] = quotas[label] and quotas[label] - count
      change_label(label, nil, count > 0 and next_turn() or nil)
      still_open[#still_open + 1] = count == part and label or nil
    end
    open = still_open
  end
end

-- Leases a new entry without putting it in its subqueue first, if that makes no difference.
function Take.deliver_new(item, entry, bytes)
  if item.priority == NORMAL and has_room() then
    deliver(item, entry[1], entry[2], bytes)
    return true
  end
end

-- Reads on in the stream for normal messages. Each read is twice the last, since most of that was blocked or low.
function Take.from_stream()
  local count = per_key > 1 and MOVES_PER_CALL or wanted
  while has_room() and Sort.may_read() do
    Sort.stream(count, per_key == 1 and Take.deliver_new or nil)
    Take.from_subqueues('', NORMAL, wanted)
    count = count * 2
  end
end

-- Reads one step of the stream, so that its entries are not starved by a trickle from the subqueues.
function Take.few_from_stream()
  Sort.stream(has_room() and math.min(wanted, ENTRIES_PER_STEP) or 0, Take.deliver_new)
end

-- Stores the leases, and drops the items whose messages are gone. Gives how many of those there were.
function Take.finish()
  call_for_all('ZADD', running, tickets)
  for _, item in ipairs(missing) do
    Items.release_storage(item)
    Items.unblock_next(item)
  end
  return #missing
end

