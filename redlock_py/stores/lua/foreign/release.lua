-- Delete a lock in a foreign format, if it is the caller's.
--
-- KEYS   the lock's key; the claim's tombstone, if in doubt or fenced; the list that its waiters
--        block on, if any; the receipt, if wanted
-- ARGV   id; that list, or the channel of its waiters, or ''; then 1 or 0 for each of:
--          on Cluster
--          in doubt: a copy of one of its requests may still arrive
--          fenced: a fenced write has left its number in the tombstone
--          a receipt is wanted, which tells a later copy of this request that it is done
-- Reply  {'released'}, by this copy or an earlier one, or else {'absent'}
--#include lib/foreign

local key, id, channel, sharded = KEYS[1], ARGV[1], ARGV[2], ARGV[3] == '1'
local in_doubt, receipt = ARGV[4] == '1', ARGV[6] == '1' and KEYS[#KEYS]
local tombstone = (in_doubt or ARGV[5] == '1') and KEYS[2]
local released = held(key, id)
if released then
  redis.call('DEL', key)
  if receipt then redis.call('SET', receipt, id, 'EX', LATEST_SECONDS) end
  announce(channel, sharded)
else
  touch(key)
end
if tombstone then
  redis.call('DEL', tombstone)  -- a full server checks only the first write, and allows this one
  if in_doubt then redis.call('SET', tombstone, '', 'EX', LATEST_SECONDS) end
end
return {(released or (receipt and redis.call('GET', receipt) == id)) and 'released' or 'absent'}
