-- Ends leases that were taken outside the subqueues, each only if the caller still holds it, and sorts their messages:
-- those that are set aside, and entries with a priority that a plain read brought. Gives 1 or 0 for each.
-- The first argument is the consumer. The rest come in groups of eight: entry id (empty for a message in the side
-- keys), member, lease id, attempts, key, priority, label, and what holds it.
local consumer, results = ARGV[3], {}
write_even_if_full()
mark_format()
for i = 4, #ARGV, 8 do
  local entry, member, lease_id, attempts, key, priority, label, held_by = unpack(ARGV, i, i + 7)
  local is_held = is_ours(consumer, entry, member, lease_id)
  if is_held and entry ~= '' and Items.take_cancelled(entry) then
    call('XACK', queue, group, entry)
  elseif is_held and not (entry == '' and Cancelled.take_record(member)) then
    local make_item = entry == '' and Items.of_record or Items.of_entry
    local item = make_item(entry == '' and member or entry, key, tonumber(priority), tonumber(attempts))
    item.label, item.held_by = label, held_by
    if entry == '' then
      call('ZREM', leased, member)
      Items.admit(item)
    else
      Items.admit_pending(item)
    end
    if label ~= '' then
      change_label(label, held_by)
    end
  end
  results[#results + 1] = is_held and 1 or 0
end
Items.flush()
return results
