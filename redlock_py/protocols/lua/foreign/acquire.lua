-- Take a lock in a foreign format. Sending it again, with the same id, repeats the grant.
--
-- KEYS   the lock's key; the claim's tombstone
-- ARGV   id, ttl in microseconds, seq, 1 if the caller will wait
-- Reply  0 if granted
--        {the key's PTTL} if busy, or if this is a late copy
local key, tombstone, id, ttl = KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2])
--#include $FORMAT
--#include parts/lengthen

local late = tonumber(ARGV[3]) <= last_seq(id, tombstone)
if not taken(key) and not late then
  take(key, id, math.ceil(ttl / 1000))
elseif held(key, id) and not late then
  lengthen(key, ttl)
else
  if ARGV[4] == '0' then touch(key) end
  return {redis.call('PTTL', key)}
end
return 0
