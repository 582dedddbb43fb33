-- The permits that one name has granted in the last `per`.
--
-- A window is a list of entries, each with a time and the permits that come back `per` after it.
-- The newest is kept in the window's summary, and the others in its log, as ",TIME PERMITS". Once
-- there are EXACT entries, grants within per / EXACT of each other share one, which has the time of
-- the last of them. So there are never much over twice as many, and no permit comes back early.
--#include limiter/state

local work = 0  -- roughly, how many entries this script has read

-- `field` is `per` as text, and `summary` is what is stored in it. Leaves out what has come back.
local function open_window(name, field, summary)
  local log = summary and call('HGET', name.key, field .. ':log') or ''
  --@window_length
  local window = {name = name, field = field, per = field + 0, limit = 0, spent = 0, entries = 0,
                  opened = 0, at = 0, permits = 0, log = '', stored_log = log}
  if not summary then return window end
  local spent, entries, _, opened, at, permits = match(summary, SUMMARY)
  --@window_start
  local over = name.now - window.per
  if at + 0 <= over then return window end

  local first = 1
  spent, entries = spent + 0, entries + 0
  while first <= #log do
    local time, back, after = match(log, ENTRY, first)
    if time + 0 > over then break end
    spent, entries, first, work = spent - back, entries - 1, after, work + 1
  end
  window.spent, window.entries = spent, entries
  window.opened, window.at, window.permits = opened + 0, at + 0, permits + 0
  window.log = first > 1 and string.sub(log, first) or log
  return window
end

-- Returns the window's fields and values.
local function encode_window(window)
  local summary = format('%d %d %d %d %d %d %d', window.limit, window.spent, window.entries,
                         match(window.log, '%d+') or window.at, window.opened, window.at, window.permits)
  if window.log == window.stored_log then return window.field, summary end
  return window.field, summary, window.field .. ':log', window.log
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
