-- Delete a lock in a foreign format, if it is the caller's.
--
-- KEYS   the lock's key; the claim's tombstone, only if a copy of its acquire may still arrive
-- ARGV   id, the channel of its waiters, 1 on Cluster or else 0
-- Reply  1 if released, 2 if absent
local key, tombstone, id, channel, sharded = KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3] == '1'
--#include $FORMAT

local mine = held(key, id)
if mine then
  redis.call('DEL', key)
  announce(channel, sharded)
end
if tombstone then
  redis.call('DEL', tombstone)  -- a full server checks only the first write, and allows this one
  redis.call('SET', tombstone, '', 'EX', 50)
end
return mine and 1 or 2
