-- Lengthen leases and record depths. Never shortens a lease, nor revives one.
--
-- KEYS   a hash for each hold
-- ARGV   "id token ttl seq depth floor" for each hold
-- Reply  for each hold: 0 if it does not stand, 2 if a later request has come first, else 1
--#include parts/read
local now = server_time()
--#include parts/leases

local function renew(name, id, token, ttl, seq, depth)
  -- A key that somebody has overwritten must not cost the others their renewal.
  local hold = pcall(open, name, id) and records[id]
  if not stands(hold, token) then
    touch(name)
    return 0
  end
  seq = tonumber(seq)
  if seq < hold.seq then return 2 end
  -- A second copy adds no time, but writes all the same, so that a WAIT covers it.
  set_lease(hold, seq == hold.seq and hold.ends or math.max(hold.ends, now + ttl))
  hold.seq, hold.depth = seq, depth
  save(true)
  return 1
end

local replies = {}
for i, name in ipairs(KEYS) do
  replies[i] = renew(name, match(ARGV[i], '(%S+) (%d+) (%d+) (%d+) (%d+)'))
end
return replies
