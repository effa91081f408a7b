-- Acknowledges the skipped entries of a plain read, and gives their ids. The arguments are its first and last entry,
-- and then the id and the member of each entry that had been delayed.
write_even_if_full()
local ids = {}
for entry in pairs(Skipped.pass(ARGV[3], ARGV[4], fields_of({ unpack(ARGV, 5) }))) do
  ids[#ids + 1] = entry
end
return ids
