-- Lengthen leases in a foreign format. Never shortens a lease, nor revives one.
--
-- KEYS   the key of each hold
-- ARGV   "id token ttl seq depth" for each hold, with ttl in microseconds
-- Reply  for each hold: 1 if it stands, else 0
--#include $FORMAT
--#include parts/lengthen

local replies = {}
for i, key in ipairs(KEYS) do
  local id, ttl, depth = string.match(ARGV[i], '(%S+) %d+ (%d+) %d+ (%d+)')
  replies[i] = held(key, id) and 1 or 0
  if replies[i] == 1 then
    lengthen(key, tonumber(ttl))
    set_depth(key, id, depth)
  end
end
return replies
