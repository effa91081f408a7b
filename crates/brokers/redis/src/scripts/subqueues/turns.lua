-- While keys take turns: each key's window, spacing and hold, and its places in the rotations.
--
-- A rotation has the subqueues of one label and priority, by turn. A key is in its rotations only while it may have a
-- message, so a receive never has to pass over one. `key_states` maps a key to the fields of `new_state`, and has only
-- the keys with a message waiting, a place taken in their window, or a timer.
local Turns = {}

-- This is the contract's KeyTurns::CATCH_UP, in microseconds.
local CATCH_UP = 25000
-- The keys that are being changed, and so are in no rotation until `Turns.close_keys`.
local open_keys = {}

local function window_and_spacing()
  local window, spacing = string.match(settings.turns or '0 0', '(%S+) (%S+)')
  return tonumber(window), tonumber(spacing)
end
local window, spacing = window_and_spacing()

function Turns.count_held(by, count)
  if count ~= 0 then
    local total = (settings['held:' .. by] or 0) + count
    change_setting('held:' .. by, total > 0 and total or nil)
  end
end

local function new_state(subqueues, is_in_rotations, places, not_before, held_until, held_by, counted_by, count, timer)
  return {
    subqueues = subqueues or {}, -- from the label and priority of each, to its turn
    is_in_rotations = is_in_rotations or false,
    leased = places or 0, -- the places that are taken in its window
    not_before = not_before or 0, -- when its spacing allows a message, in microseconds
    held_until = held_until or 0, -- in microseconds
    held_by = held_by or '', -- what last held it, until it next has a message
    counted_by = counted_by or '', -- the count of held messages that it is part of
    count = count or 0, -- its part of that count
    timer = timer or 0, -- its score in `key_timers`, or 0
  }
end

local function pack_state(it)
  return pack(it.subqueues, it.is_in_rotations, it.leased, it.not_before, it.held_until, it.held_by, it.counted_by,
    it.count, it.timer)
end

function Turns.open_key(key)
  local state = open_keys[key]
  if not state then
    state = new_state(cmsgpack.unpack(key_states.get(key) or ''))
    for rotation, turn in pairs(state.is_in_rotations and state.subqueues or {}) do
      rotations.remove(rotation .. pack(turn, key))
    end
    open_keys[key] = state
  end
  return state
end

-- Call this when one of the key's subqueues gains an item. Usually the key is in that rotation already.
function Turns.join_rotation(key, rotation)
  if not open_keys[key] then
    local subqueues, is_in_rotations, _, _, _, held_by = cmsgpack.unpack(key_states.get(key) or '')
    if is_in_rotations and held_by == '' and subqueues[rotation] then
      return
    end
  end
  local subqueues = Turns.open_key(key).subqueues
  subqueues[rotation] = subqueues[rotation] or next_turn()
end

-- What holds back the key's messages that have no label, if anything does.
function Turns.held_by(key)
  local by = settings.turns and new_state(cmsgpack.unpack(key_states.get(key) or '')).counted_by
  return by ~= '' and by or nil
end

function Turns.spacing_start(state)
  return math.max(state.not_before, microseconds - CATCH_UP)
end

-- How many messages the key may have now.
function Turns.allowance(key, state)
  if key == '' then
    return math.huge
  elseif math.max(state.not_before, state.held_until) > microseconds then
    return 0
  end
  local by_spacing = spacing > 0 and 1 + math.floor((microseconds - Turns.spacing_start(state)) / spacing) or math.huge
  return math.min(by_spacing, window > 0 and math.max(window - state.leased, 0) or math.huge)
end

function Turns.has_window(key)
  return window > 0 and key ~= ''
end

function Turns.count_leases(key, state, count)
  if count > 0 and key ~= '' then
    state.held_by, state.leased = '', state.leased + (Turns.has_window(key) and count or 0)
    state.not_before = spacing > 0 and Turns.spacing_start(state) + count * spacing or 0
  end
end

function Turns.free_place_in_window(key)
  local state = Turns.open_key(key)
  state.leased = math.max(state.leased - 1, 0)
end

function Turns.hold_key(key, wait, by)
  local state = Turns.open_key(key)
  -- The clock may be rounded down, so one more ms keeps the hold from ending early.
  state.held_until, state.held_by = math.max(state.held_until, microseconds + (wait + 1) * 1000), by
end

-- When the key must be looked at: to rejoin its rotations, or to be dropped once its spacing makes no difference.
function Turns.next_timer(state)
  local at = math.max(state.not_before, state.held_until)
  if at <= microseconds then
    at = not next(state.subqueues) and state.not_before + CATCH_UP or 0
  end
  return at > microseconds and math.ceil(at / 1000) or 0
end

-- A message with a label counts under that label instead.
function Turns.recount_held(key, state)
  Turns.count_held(state.counted_by, -state.count)
  state.counted_by = state.held_by ~= '' and state.held_by or state.is_in_rotations and '' or 'limit'
  state.count = 0
  for priority = HIGH, state.counted_by ~= '' and LOW or 0 do
    if state.subqueues[pack('', priority)] then
      state.count = state.count + waiting.count(pack('', priority, key))
    end
  end
  Turns.count_held(state.counted_by, state.count)
end

function Turns.close_keys()
  local timers, ended_timers = {}, {}
  for key, it in pairs(open_keys) do
    it.is_in_rotations = Turns.allowance(key, it) > 0
    for rotation, turn in pairs(it.is_in_rotations and it.subqueues or {}) do
      rotations.add(rotation .. pack(turn, key))
    end
    Turns.recount_held(key, it)
    local timer = Turns.next_timer(it)
    if timer > 0 and timer ~= it.timer then
      timers[#timers + 1], timers[#timers + 2] = integer(timer), key
    elseif timer ~= it.timer then
      ended_timers[#ended_timers + 1] = key
    end
    it.timer = timer
    key_states.set(key, (next(it.subqueues) ~= nil or it.leased > 0 or timer > 0) and pack_state(it))
  end
  open_keys = {}
  call_for_all('ZADD', key_timers, timers)
  call_for_all('ZREM', key_timers, ended_timers)
end

