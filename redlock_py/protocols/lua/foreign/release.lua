-- Delete a lock in a foreign format, if it is the caller's.
--
-- KEYS   the lock's key; the claim's tombstone, if in doubt or fenced; the receipt, if wanted
-- ARGV   id; the channel of its waiters; four flags of 0 or 1:
--          on Cluster
--          in doubt: a copy of one of its requests may still arrive
--          fenced: a fenced write has left its number in the tombstone
--          a receipt is wanted, which tells a later copy of this request that it is done
-- Reply  1 if released, by this copy or an earlier one; 2 if absent
local key, id, channel = KEYS[1], ARGV[1], ARGV[2]
local function flag(i) return string.sub(ARGV[3], i, i) == '1' end
local sharded, in_doubt = flag(1), flag(2)
local tombstone, receipt = (in_doubt or flag(3)) and KEYS[2], flag(4) and KEYS[#KEYS]
--#include $FORMAT

local mine = held(key, id)
if mine then
  redis.call('DEL', key)
  if receipt then redis.call('SET', receipt, id, 'EX', 50) end
  announce(channel, sharded)
else
  touch(key)
end
if tombstone then
  redis.call('DEL', tombstone)  -- a full server checks only the first write, and allows this one
  if in_doubt then redis.call('SET', tombstone, '', 'EX', 50) end
end
return (mine or (receipt and redis.call('GET', receipt) == id)) and 1 or 2
