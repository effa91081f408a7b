-- Ways through a key that go on from a position, which is '' at first. Each calls `visit` with a member and the
-- position behind it for as long as `may_go_on` allows, and tells whether it reached the end.
local Walk = {}

local MEMBERS_PER_PAGE = 100

-- How many members of a sorted set are not after this score and member, which it need not have any more.
local function rank_after(set, score, member)
  local low, high = call('ZCOUNT', set, '-inf', '(' .. score), call('ZCOUNT', set, '-inf', score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if call('ZRANGE', set, middle, middle)[1] <= member then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- By score, up to the highest that there was at first. `visit` also gets the score, and must not change the set.
function Walk.by_score(set, from, may_go_on, visit)
  local score, highest, member = string.match(from, '^(%d+) (%d+) (%S+)$')
  local rank = score and rank_after(set, score, member) or 0
  highest = highest or integer(call('ZRANGE', set, -1, -1, 'WITHSCORES')[2] or 0)
  repeat
    local page = call('ZRANGE', set, rank, rank + MEMBERS_PER_PAGE - 1, 'WITHSCORES')
    for i = 1, #page, 2 do
      if tonumber(page[i + 1]) > tonumber(highest) then
        return true
      elseif not may_go_on() then
        return false
      end
      visit(page[i], integer(page[i + 1]) .. ' ' .. highest .. ' ' .. page[i], page[i + 1])
    end
    rank = rank + MEMBERS_PER_PAGE
  until #page < 2 * MEMBERS_PER_PAGE
  return true
end

-- With HSCAN or ZSCAN, for a key whose order is none or keeps changing. `name` gives the text that orders the members
-- of one reply. `visit` also gets the value or the score. `pass` gets a position behind a reply that has been visited.
function Walk.by_scan(command, key, from, name, may_go_on, visit, pass)
  local cursor, after = string.match(from, '^(%d+) (%S*)$')
  cursor, after = cursor or '0', after or ''
  while may_go_on() do
    -- The smallest count makes a reply end at the same place when it is asked for again.
    local reply, found = call(command, key, cursor, 'COUNT', 1), {}
    for i = 1, #reply[2], 2 do
      local text = name(reply[2][i])
      found[#found + 1] = text > after and { text, reply[2][i], reply[2][i + 1] } or nil
    end
    table.sort(found, function(a, b)
      return a[1] < b[1]
    end)
    for i, one in ipairs(found) do
      if not may_go_on() then
        return false
      end
      visit(one[2], i == #found and reply[1] ~= '0' and reply[1] .. ' ' or cursor .. ' ' .. one[1], one[3])
    end
    if reply[1] == '0' then
      return true
    end
    cursor, after = reply[1], ''
    pass(cursor .. ' ')
  end
  return false
end

