-- Extends or ends leases on items, each only if its ticket is still valid. Gives 1 or 0 for each, in the order of the
-- arguments. Those are CONSUMER MEMBERSHIP WISHES LEASE, what is to be kept as done (see tracking/finished.lua), and a
-- count of acknowledgements, whose tickets follow. The rest come in groups of seven: ticket, action, member, detail,
-- what holds it, a record if the message is copied, and last error.
local FIRST_TICKET, ARGUMENTS_PER_ACTION = 9, 7
local lease_end, kept, acknowledgements = integer(now + ARGV[6]), ARGV[7], tonumber(ARGV[8])
local tickets, places, not_kept = {}, {}, {}
write_even_if_full()
renew_membership(ARGV[3], ARGV[4], ARGV[5])

-- A retry is copied, as on the plain path, so that its wait does not hold trimming back.
local function copy(item, member, record)
  if item.record == '' and record ~= '' then
    Items.release_storage(item)
    Index.copy_entry(entry_of(item), member, record)
    item.record = member
    if member ~= entry_of(item) then
      Items.note(item)
    end
  end
end

-- The detail is the wait in ms, the label, or the dead letter's JSON. Tells whether the message is finished.
local function apply(item, action, member, detail, held_by, record, last_error)
  copy(item, member, record)
  note_last_error(member, last_error)
  if action == 'dead' then
    add_dead_letter(member, detail)
    return true
  end
  item.attempts, item.label, item.held_by, item.due = item.attempts - (action == 'retry' and 0 or 1), '', '', 0
  if action == 'set-aside' then
    item.label, item.held_by = detail, held_by
    change_label(detail, held_by)
  elseif action == 'hold-key' and settings.turns and item.key ~= '' then
    Turns.hold_key(item.key, detail, held_by)
  elseif detail ~= '0' then
    -- `now` is rounded down, so one more ms keeps the message from coming early.
    item.due = now + detail + 1
  end
  return false
end

local at = FIRST_TICKET
while ARGV[at] do
  tickets[#tickets + 1], places[#places + 1] = ARGV[at], at
  at = at + (#tickets <= acknowledgements and 1 or ARGUMENTS_PER_ACTION)
end
local results, ended, extended = call('ZMSCORE', running, unpack(tickets)), {}, {}
local items, are_current, are_in_window = {}, {}, {}
for i, ticket in ipairs(tickets) do
  if results[i] and i > acknowledgements and ARGV[places[i] + 1] == 'extend' then
    extended[#extended + 1], extended[#extended + 2] = lease_end, ticket
  elseif results[i] then
    local n = #ended + 1
    ended[n], places[n] = ticket, i > acknowledgements and places[i]
    items[n], are_current[n], are_in_window[n] = unpack_ticket(ticket)
  elseif kept ~= '' then
    not_kept[name_of(unpack_ticket(ticket))] = true
  end
  results[i] = results[i] and 1 or 0
end
call_for_all('ZREM', running, ended)
call_for_all('ZADD', running, extended)

-- An acknowledgement changes a key's turns only through its window.
Items.load_keys(items, window == 0)
for n, item in ipairs(items) do
  local is_finished = true
  if Cancelled.exist() and Cancelled.take(name_of(item)) then
    not_kept[name_of(item)] = true
    Items.release_storage(item)
  elseif places[n] then
    is_finished = apply(item, unpack(ARGV, places[n] + 1, places[n] + ARGUMENTS_PER_ACTION - 1))
  else
    Items.release_storage(item)
  end
  Items.end_lease(item, are_current[n], are_in_window[n], is_finished)
end
Items.flush()
Finished.keep(kept, not_kept)
return results
