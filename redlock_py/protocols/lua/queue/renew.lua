-- Lengthen leases and record depths. Never shortens a lease, nor revives one.
--
-- KEYS   a hash for each hold
-- ARGV   "id token ttl seq depth" for each hold
-- Reply  for each hold: 1 if it stands, else 0
--#include parts/read
local now = server_time()
--#include parts/leases

local function renew(name, id, token, ttl, seq, depth)
  -- A key that somebody has overwritten must not cost the others their renewal.
  local hold = pcall(open, name, id) and records[id]
  if not stands(hold, token) then return 0 end
  if tonumber(seq) > hold.seq then hold.seq, hold.depth = tonumber(seq), depth end
  set_lease(hold, math.max(hold.ends, now + ttl))
  save(true)
  return 1
end

local replies = {}
for i, name in ipairs(KEYS) do
  replies[i] = renew(name, match(ARGV[i], '(%S+) (%d+) (%d+) (%d+) (%d+)'))
end
return replies
