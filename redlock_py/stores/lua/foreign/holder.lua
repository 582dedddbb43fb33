-- Who holds a lock in a foreign format.
--
-- KEYS   the lock's key
-- Reply  {'taken', the holder's id, the key's PTTL} or {'free'}
--#include lib/foreign

if not taken(KEYS[1]) then return {'free'} end
return {'taken', holder(KEYS[1]), redis.call('PTTL', KEYS[1])}
