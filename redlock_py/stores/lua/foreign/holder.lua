-- Who holds a lock in a foreign format.
--
-- KEYS   the lock's key
-- ARGV   from a watcher, the id of the holder that it knows of, or ''. Any other answer is news,
--        which the replicas have to confirm.
-- Reply  {'taken', the holder's id, the key's PTTL} or {'free'}
--#include lib/foreign

local key, known = KEYS[1], ARGV[1]
local id = taken(key) and holder(key)
if known and id ~= known then touch(key) end
return id and {'taken', id, redis.call('PTTL', key)} or {'free'}
