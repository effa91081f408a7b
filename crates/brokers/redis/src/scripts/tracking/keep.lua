-- Acknowledges entries that were read plainly, and keeps their messages as done. As with a plain XACK, no lease is
-- checked. The first argument is described in finished.lua, but each chunk's values are an argument of their own,
-- because Lua hashes every byte of each string that it makes.
local given, left_out = cmsgpack.unpack(ARGV[3]), {}
write_even_if_full()
for i = 2, #given do
  local entries = given[i][2]
  given[i][5] = ARGV[2 + i]
  local count = call('XACK', queue, group, unpack(entries))
  if count < #entries or Cancelled.exist() then
    for at, member in ipairs(Finished.split(given[i][1])) do
      -- An entry that was not pending has had another verdict, or this one before.
      local is_late = count == 0
        or count < #entries and (call('HEXISTS', records, member) == 1 or Finished.chunk_of(member))
      left_out[entries[at]] = (Cancelled.take(entries[at]) or is_late) and true or nil
    end
  end
end
Finished.store(given, left_out)
return 1
