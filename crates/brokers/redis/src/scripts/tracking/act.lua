-- Shows one message, or acts on messages. The arguments that follow those of find.lua are one of:
--   show MEMBER: gives its row, or nil.
--   cancel MEMBER KEPT, or run-now MEMBER: gives 1 if it was unfinished, and its row or nil. finished.lua has KEPT.
--   progress MEMBER JSON: gives 1 if it is leased and not cancelled.
--   delete MEMBER…: gives how many of the arguments it got to, and how many messages it deleted.
--   cancelled: gives the members of the leased messages that are cancelled.
local action, member = ARGV[5], ARGV[6]

local function is_unfinished(it)
  return it and it.place ~= 'finished' and it.place ~= 'dead' and not it.cancelled_at
end

local function cancel(it)
  local is_indexed = it.record and Index.covers_records() or it.entry and Index.covers(it.entry)
  -- tidy.lua keeps the index only for groups that exist.
  Finished.keep(ARGV[7], {}, is_indexed and not Find.group.is_missing or false)
  it.cancelled_at = integer(now)
  if it.lease then
    mark_format()
    call('HSET', cancelled, it.name, it.cancelled_at .. ' ' .. it.member)
  else
    Remove.message(it)
  end
end

local function run_now(it)
  if it.place ~= 'item' then
    call('ZADD', it.place == 'due' and due or delayed, integer(now), it.member)
  else
    local prefix = string.sub(it.stored, 1, #it.stored - #pack_item(it.item))
    it.item.due = 0
    call('ZREM', it.set, it.stored)
    -- In `backing_off` this score makes it due, and the other sets have no other.
    call('ZADD', it.set, 0, prefix .. pack_item(it.item))
    Items.note(it.item)
  end
  it.due = 0
end

if action == 'show' then
  local it = Find.message(member)
  return it and Describe.row(it)
end

write_even_if_full()
if action == 'cancelled' then
  local members = Remove.cancelled()
  Remove.flush()
  return members
elseif action == 'delete' then
  local FIRST, seen, count = 6, 0, 0
  while ARGV[FIRST + seen] and Find.may_go_on() do
    local it = Find.unfinished(ARGV[FIRST + seen])
    if is_unfinished(it) and not it.lease then
      Remove.message(it)
      count = count + 1
    end
    seen = seen + 1
  end
  Remove.flush()
  return { seen, count }
end

local it = Find.message(member)
local applies = is_unfinished(it)
if action == 'progress' then
  if applies and it.lease then
    mark_format()
    call('HSET', notes, 'progress ' .. member, ARGV[7])
  end
  return applies and it.lease and 1 or 0
elseif applies and action == 'cancel' then
  cancel(it)
  Remove.flush()
elseif applies and (it.due or 0) > now then
  run_now(it)
end
return { applies and 1 or 0, it and Describe.row(it) or false }
