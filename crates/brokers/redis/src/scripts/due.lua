-- What the receive scripts share about messages that wait for a time.

local function ms_until_first(sets)
  local first = math.huge
  for _, set in ipairs(sets) do
    first = math.min(first, tonumber(call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]) or math.huge)
  end
  return first == math.huge and -1 or math.max(first - now, 0)
end

