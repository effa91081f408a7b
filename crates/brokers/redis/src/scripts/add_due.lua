-- Adds the delayed messages that are due to the stream.

local function add_due_entries()
  local members = call('ZRANGEBYSCORE', delayed, '-inf', now, 'LIMIT', 0, MOVES_PER_CALL)
  if #members == 0 then
    return
  end
  write_even_if_full()
  -- A stream that only broadcasts read has no consumer that tidies, so this must keep up by itself.
  tidy_joined(2 * #members)
  Index.catch_up()
  for _, member in ipairs(members) do
    local packed = call('HGET', delayed_entries, member)
    if packed then
      local fields = cmsgpack.unpack(packed)
      call('HSET', joined, member, Index.add_entry(fields))
      call('ZREM', delayed_by_key, Index.of_delayed(member, fields))
    end
    call('HDEL', delayed_entries, member)
    call('ZREM', delayed, member)
  end
  Index.flush()
end

