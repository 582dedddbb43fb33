-- Delete a lock in a foreign format, if it is the caller's.
--
-- KEYS   the lock's key; the claim's tombstone, if in doubt; the receipt, if one is wanted
-- ARGV   id; the channel of its waiters; three flags of 0 or 1:
--          on Cluster
--          in doubt: a copy of one of its requests may still arrive
--          a receipt is wanted, which tells a later copy of this request that it is done
-- Reply  1 if released, by this copy or an earlier one; 2 if absent
local key, id, channel = KEYS[1], ARGV[1], ARGV[2]
local function flag(i) return string.sub(ARGV[3], i, i) == '1' end
local sharded, tombstone, receipt = flag(1), flag(2) and KEYS[2], flag(3) and KEYS[#KEYS]
--#include $FORMAT

local mine = held(key, id)
if mine then
  redis.call('DEL', key)
  if receipt then redis.call('SET', receipt, id, 'EX', 50) end
  announce(channel, sharded)
end
if tombstone then
  redis.call('DEL', tombstone)  -- a full server checks only the first write, and allows this one
  redis.call('SET', tombstone, '', 'EX', 50)
end
return (mine or (receipt and redis.call('GET', receipt) == id)) and 1 or 2
