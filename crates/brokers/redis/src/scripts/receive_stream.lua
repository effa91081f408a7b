-- Leases what a plain read of a stream cannot: due retries, messages whose leases have ended, and whatever is in a
-- subqueue. While a subqueue has anything for the caller, or the group sorts every entry, it reads new entries too.
-- It also adds delayed messages that are due, removes idle consumers, and trims.
--
-- The arguments are LEASE LEASE_ID MAX MAX_BYTES CONSUMER MEMBERSHIP WISHES BODY_FIELD PER_KEY RECLAIMS TRIMS
-- READS_AHEAD SET_ASIDE_FIRST PRIORITIES, and then each label that has a quota, with that quota. PRIORITIES has a digit
-- for each. `leased.rs` names the parts of the reply.
local reclaims, trims, reads_ahead, set_aside_first = ARGV[12] == '1', ARGV[13] == '1', ARGV[14] == '1', ARGV[15] == '1'
local priorities, takes, quotas = {}, {}, {}
for digit in string.gmatch(ARGV[16], '%d') do
  priorities[#priorities + 1], takes[tonumber(digit)] = tonumber(digit), wanted > 0
end
for i = 17, #ARGV, 2 do
  quotas[ARGV[i]] = tonumber(ARGV[i + 1])
end
-- Low messages have no index, so a request for them alone has to look in the stream.
reads_ahead = reads_ahead or wanted == 0 or takes[LOW] and not takes[NORMAL]
local has_reclaimed, is_sorting = false, false
local Receive = {}

local function sorts_all()
  return settings.ordered or settings.turns or settings.gathering
end

-- Drops a record that is cancelled, and sorts one that has a priority. Tells whether it did either.
function Receive.divert(member, record, attempts)
  if Cancelled.take_record(member) then
    return true
  elseif string.find(record, PRIORITY_FIELD, 1, true) then
    local key, priority = read_record(record)
    if priority ~= NORMAL then
      Items.admit(Items.of_record(member, key, priority, attempts))
      return true
    end
  end
end

-- What a group that sorts only some messages has outside its subqueues.
function Receive.take_unsorted()
  lease_from(leased, Receive.divert)
  lease_from(due, Receive.divert)
  has_reclaimed = reclaims and reclaim(false)
end

-- The same where the caller reads the stream itself. If this sorts anything, the caller must come back for it.
function Receive.take_beside_plain_reads()
  Receive.take_unsorted()
  is_sorting = is_sorting or waiting.is_changed()
end

-- Moves on with gathering, and ends it if nothing is left. Tells whether another call could move it on now.
function Receive.gather()
  local has_more = Settings.gather_items()
  if settings.ordered then
    has_more = Sort.records(due, '+inf') or has_more
    -- A message that was sorted early must come after the entries of its key that have not been read.
    if call('EXISTS', sorted_early) == 1 then
      Sort.stream(SORTS_PER_CALL)
      has_more = has_more or not is_at_end
    end
    Items.flush()
  end
  if not has_more and not (settings.ordered and Settings.has_earlier_leases()) then
    change_setting('gathering', nil)
  end
  return has_more
end

-- In an ordered group, `due` has only redriven messages. Those and high entries must wait for all that is before them.
function Receive.must_read_through()
  return settings.turns or settings.ordered and (call('EXISTS', due) == 1 or #Sort.high_entries_ahead(1) > 0)
end

-- Sorts what has to be sorted before anything is taken. Tells whether more is left.
function Receive.sort()
  if Sort.again() then
    -- The stream's entries are younger, so they wait.
    entries_read = SORTS_PER_CALL
    return true
  end
  local has_more = false
  if reads_ahead or Receive.must_read_through() then
    Sort.stream(SORTS_PER_CALL)
    has_more = not is_at_end and (Receive.must_read_through() or #waiting.first(pack('', NORMAL), 1) == 0)
  end
  if settings.ordered then
    return is_at_end and Sort.records(due, '+inf', Sort.place_at_end) or has_more
  end
  Sort.high_entries(takes[HIGH] and wanted or MOVES_PER_CALL)
  return (settings.turns or wanted == 0) and Sort.records(due, now) or has_more
end

function Receive.has_unlabelled()
  return #waiting.first(pack(''), 1) > 0 or #unsorted.first('', 1) > 0
end

-- Whether the caller may not read the stream itself. `view.rs` has the same rule.
function Receive.reads_for_caller()
  for label in pairs(all_labels()) do
    if quotas[label] ~= 0 then
      return true
    end
  end
  return sorts_all() or Receive.has_unlabelled()
end

-- Whether the subqueues have nothing that must wait for the stream's entries. Those are then left to a plain read,
-- which is several times as fast. One message of a label, such as a breaker's probe, may go first.
function Receive.may_leave_stream()
  for label in pairs(all_labels()) do
    local quota = quotas[label]
    if quota ~= 0 and (waiting.count(pack(label, LOW)) > 0 or not set_aside_first and quota ~= 1) then
      return false
    end
  end
  return waiting.count(pack('', LOW)) == 0
end

function Receive.take_in_order()
  local leaves_stream = not sorts_all() and Receive.may_leave_stream()
  for _, priority in ipairs(priorities) do
    if set_aside_first then
      Take.labelled(priority, quotas)
    end
    if priority == NORMAL and not sorts_all() then
      Receive.take_unsorted()
    end
    Take.from_subqueues('', priority, wanted)
    if priority == NORMAL and leaves_stream then
      Take.few_from_stream()
    elseif priority == NORMAL and not settings.turns then
      Take.from_stream()
      is_sorting = is_sorting or has_room() and not is_at_end
    end
    if priority == NORMAL and takes[HIGH] then
      -- Reading may have found high entries that are in no index.
      Take.from_subqueues('', HIGH, wanted)
    end
    if not set_aside_first then
      Take.labelled(priority, quotas)
    end
  end
  -- With nothing delivered, the caller would wait for an entry that is there already.
  is_sorting = is_sorting or leaves_stream and takes[NORMAL] and #sorted + #stored + #reclaimed == 0
    and not is_at_end
end

function Receive.from_subqueues()
  Settings.follow_order(group_info)
  Sort.follow_timers()
  if reclaims then
    Sort.tidy_high_entries()
  end
  if sorts_all() then
    Sort.records(leased, now)
    has_reclaimed = reclaims and reclaim(true)
  end
  is_sorting = settings.gathering and Receive.gather()
  if not settings.gathering then
    is_sorting = Receive.sort()
    if Receive.reads_for_caller() then
      Receive.take_in_order()
    elseif takes[NORMAL] then
      Receive.take_beside_plain_reads()
    end
  end
  if has_opened_group then
    Settings.close_to_plain_reads()
  end
  lost = lost + Take.finish()
end

write_even_if_full()
add_due_entries()
local had_order = settings.ordered
if renew_membership(consumer, ARGV[8], ARGV[9]) or reclaims or Settings.lacks_wishes(ARGV[9]) then
  Settings.follow_consumers()
end
local has_subqueues = had_order or sorts_all() or reads_ahead
  or call('EXISTS', high_index, waiting.name, running, backing_off, unsorted.name, sorted_early) > 0
if has_subqueues then
  group_info = stream_groups()[group]
  if not group_info then
    flush_settings()
    return redis.error_reply('NOGROUP the stream or its group was removed')
  end
  Receive.from_subqueues()
elseif takes[NORMAL] then
  Receive.take_beside_plain_reads()
end
has_subqueues = has_subqueues or is_sorting
Items.flush()
if lost > 0 then
  call('HINCRBY', meta, 'trimmed:' .. group, lost)
end

local timers, label_names, last_entry = { delayed, due, leased }, {}, nil
if has_subqueues then
  timers = { delayed, due, leased, running, backing_off, key_timers }
  for label in pairs(all_labels()) do
    label_names[#label_names + 1] = label
  end
  last_entry = takes[NORMAL] and #sorted == 0 and call('XREVRANGE', queue, '+', '-', 'COUNT', 1)[1]
end
local function flag(value)
  return value and 1 or 0
end
local view = {
  flag(sorts_all() or has_subqueues and Receive.has_unlabelled()), label_names, flag(is_sorting),
  flag(settings.disagree), last_entry and last_entry[1] or '0-0',
}
local is_full = flag(wanted == 0 or bytes_left <= 0)
local groups = trims and trim() or {}
return { ms_until_first(timers), is_full, stored, reclaimed, sorted, flag(has_reclaimed), lost, groups, view }
