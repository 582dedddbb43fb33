-- Gives back permits that were spent at a time, unless they have come back by themselves.
local function refund(window, permits, at)
  if at + window.per <= window.name.now then return end
  -- They are in the first entry that is no earlier. Bisect the log for where that begins.
  local log, low, high, found = window.log, 1, #window.log, nil
  while low <= high do
    local middle = floor((low + high) / 2)
    local start, time = match(log, '(),(%d+)', middle)
    if start and time + 0 < at then low = start + 1 else high, found = middle - 1, start or found end
  end
  if found then
    local time, held, after = match(log, ENTRY, found)
    permits = math.min(permits, held + 0)
    window.log = string.sub(log, 1, found - 1) .. format(',%s %d', time, held - permits) .. string.sub(log, after)
    work = work + #log / 100
  else
    permits = window.at >= at and math.min(permits, window.permits) or 0
    window.permits = window.permits - permits
  end
  window.spent = window.spent - permits
end
