-- The permits that one name has granted in the last `per`.
--
-- A window is a list of entries, each with a time and the permits that come back `per` after it.
-- The newest is kept in the window's summary, and the others in its log, as ",TIME PERMITS". Once
-- there are EXACT entries, grants within per / EXACT of each other share one, which has the time of
-- the last of them. So there are never much over twice as many, and no permit comes back early.
--#include limiter/state
local EXACT = 100
local SUMMARY = '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$'  -- limit, spent, entries; opened, at, permits
local ENTRY = ',(%d+) (%d+)()'

local work = 0  -- roughly, how many entries this script has read

-- `field` is `per` as text, `summary` and `log` what is stored. Leaves out what has come back.
local function open_window(name, field, summary, log)
  local window = {name = name, field = field, per = field + 0, limit = 0, spent = 0, entries = 0,
                  opened = 0, at = 0, permits = 0, log = '', stored_log = log or ''}
  if not summary then return window end
  local limit, spent, entries, opened, at, permits = match(summary, SUMMARY)
  local over = name.now - window.per
  if at + 0 <= over then return window end

  local first = 1
  spent, entries, log = spent + 0, entries + 0, log or ''
  while first <= #log do
    local time, back, after = match(log, ENTRY, first)
    if time + 0 > over then break end
    spent, entries, first, work = spent - back, entries - 1, after, work + 1
  end
  window.limit, window.spent, window.entries = limit + 0, spent, entries
  window.opened, window.at, window.permits = opened + 0, at + 0, permits + 0
  window.log = first > 1 and string.sub(log, first) or log
  return window
end

-- Adds the window's fields and values to a list.
local function encode_window(window, fields)
  local count = #fields
  fields[count + 1] = window.field
  fields[count + 2] = format('%d %d %d %d %d %d', window.limit, window.spent, window.entries,
                             window.opened, window.at, window.permits)
  if window.log ~= window.stored_log then
    fields[count + 3], fields[count + 4] = window.field .. ':log', window.log
  end
end

-- Spends permits at a time, which may be a little ahead. Returns the time that they count from.
local function spend(window, permits, at)
  if window.entries == 0 or window.permits == 0 then  -- no entry, or one that was given back whole
    window.entries, window.opened, at = max(window.entries, 1), at, max(at, window.at)
  elseif at <= window.at then
    at = window.at
  elseif window.entries < EXACT or (at - window.opened) * EXACT > window.per then
    window.log = window.log .. format(',%d %d', window.at, window.permits)
    window.entries, window.opened, window.permits = window.entries + 1, at, 0
  end
  window.at, window.permits, window.spent = at, window.permits + permits, window.spent + permits
  window.name.in_use_until = max(window.name.in_use_until, at + window.per)
  return at
end

-- The earliest time at which `wanted` permits fit under `limit`, and how many are left then. For
-- more than the limit, it counts on all of them being taken again as soon as they come back.
local function chance(window, wanted, limit)
  local rounds = floor((wanted - 1) / limit)
  local left, at = (rounds + 1) * limit - window.spent - wanted, max(window.name.now, window.name.paused_until)
  local first = 1
  while left < 0 do
    local time, back, after = match(window.log, ENTRY, first)
    if not time then time, back = window.at, window.permits end
    left, at, first, work = left + back, max(at, time + window.per), after, work + 1
    if not after then break end
  end
  return at + rounds * window.per, left
end
