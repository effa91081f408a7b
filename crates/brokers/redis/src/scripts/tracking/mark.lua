-- Applies marks, each only if its lease is valid and its message is not cancelled. Gives 1 or 0 for each. The first
-- argument is the consumer. The rest come in groups of six: mark, detail, ticket (empty for a plain lease), entry id
-- (empty unless it was read plainly), member, and lease id. The detail is the progress, or `=` and the unique key.
local consumer, results = ARGV[3], {}
write_even_if_full()
mark_format()
for i = 4, #ARGV, 6 do
  local mark, detail, ticket, entry, member, lease_id = unpack(ARGV, i, i + 5)
  local name, is_held = entry ~= '' and entry or member
  if ticket ~= '' then
    name, is_held = name_of(unpack_ticket(ticket)), call('ZSCORE', running, ticket)
  else
    is_held = is_ours(consumer, entry, member, lease_id)
  end
  is_held = is_held and not (Cancelled.exist() and call('HEXISTS', cancelled, name) == 1)
  if is_held and mark == 'progress' then
    call('HSET', notes, 'progress ' .. member, detail)
  elseif is_held and mark == 'prefetched' then
    call('HSET', notes, 'prefetched ' .. member, lease_token(lease_id, entry ~= '' and consumer))
  elseif is_held then
    call('HDEL', notes, 'prefetched ' .. member)
    if detail ~= '' and call('HGET', unique_keys, string.sub(detail, 2)) == member then
      call('HDEL', unique_keys, string.sub(detail, 2))
    end
  end
  results[#results + 1] = is_held and 1 or 0
end
return results
