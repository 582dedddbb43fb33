-- Lengthen leases and record depths. Never shortens a lease, nor revives one.
--
-- KEYS   a hash for each hold
-- ARGV   the holds (see lib/holds)
-- Reply  for each hold: 'renewed', 'lost', or 'overtaken' if a later request has come first
--#include lib/hash
--#include lib/holds

local function renew(key, now, asked)
  local hash, hold = open_hold(key, now, asked.id, asked.token)
  if not hold then
    touch(key)
    --@renewal_lost
    return 'lost'
  end
  if asked.seq < hold.seq then return 'overtaken' end
  -- A second copy adds no time, but writes all the same, so that a WAIT covers it.
  if asked.seq > hold.seq then set_lease(hash.state, hold, math.max(hold.ends, now + asked.ttl)) end
  hold.seq, hold.depth = asked.seq, asked.depth
  put(hash, hold)
  save(hash, true)
  return 'renewed'
end

local now, replies = server_time(), {}
for n, key in ipairs(KEYS) do replies[n] = renew(key, now, read_hold(ARGV, 1, n)) end
return replies
