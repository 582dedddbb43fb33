-- Lengthen leases in a foreign format. Never shortens a lease, nor revives one.
--
-- KEYS   the key of each hold; then, except on Cluster, the tombstone of each
-- ARGV   "id token ttl seq depth floor" for each hold, with ttl in microseconds. Requests up to
--        floor are void from now on.
-- Reply  for each hold: 0 if it does not stand, 2 if a later request has come first, else 1
--#include $FORMAT
--#include parts/lengthen

local function renew(key, tombstone, id, ttl, seq, depth, floor)
  if not held(key, id) then
    touch(key)
    return 0
  end
  if tonumber(seq) < last_seq(id, tombstone) then return 2 end
  lengthen(key, tonumber(ttl))
  set_depth(key, id, depth)
  if tombstone and floor ~= '0' then supersede(tombstone, tonumber(floor)) end
  return 1
end

local replies = {}
for i, entry in ipairs(ARGV) do
  replies[i] = renew(KEYS[i], KEYS[#ARGV + i], string.match(entry, '(%S+) %d+ (%d+) (%d+) (%d+) (%d+)'))
end
return replies
