-- Lengthen leases in a foreign format. Never shortens a lease, nor revives one.
--
-- KEYS   the key of each hold; then, except on Cluster, the tombstone of each
-- ARGV   the holds (see lib/holds)
-- Reply  for each hold: 'renewed', 'lost', or 'overtaken' if a later request has come first
--#include lib/foreign
--#include lib/holds

local function renew(key, tombstone, hold)
  if not held(key, hold.id) then
    touch(key)
    --@renewal_lost
    return 'lost'
  end
  if hold.seq < last_seq(tombstone) then return 'overtaken' end
  lengthen(key, hold.ttl)
  set_depth(key, hold.id, hold.depth)
  if tombstone and hold.floor > 0 then supersede(tombstone, hold.floor) end
  return 'renewed'
end

local holds, replies = math.floor(#ARGV / WORDS_PER_HOLD), {}
for n = 1, holds do replies[n] = renew(KEYS[n], KEYS[holds + n], read_hold(ARGV, 1, n)) end
return replies
