-- Take a lock in a foreign format. Sending it again, with the same id, repeats the grant.
--
-- KEYS   the lock's key; the claim's tombstone
-- ARGV   id, ttl in microseconds, seq, 1 if the caller will wait
-- Reply  {'granted', 0}, as these formats have no token
--        {'taken', the key's PTTL} if it is busy, or if this is a late copy
--#include lib/foreign

local key, id, ttl = KEYS[1], ARGV[1], tonumber(ARGV[2])
local late = tonumber(ARGV[3]) <= last_seq(KEYS[2])
if not taken(key) and not late then
  take(key, id, math.ceil(ttl / 1000))
elseif held(key, id) and not late then
  lengthen(key, ttl)
else
  if ARGV[4] == '0' then touch(key) end
  return {'taken', redis.call('PTTL', key)}
end
return {'granted', 0}
