-- Taking up an offer costs the waiter a round trip, in which the lock is idle. So a waiter that
-- has said that it can take one is given a provisional hold instead: it has a token, and the short
-- lease of an offer. The waiter enters at once, and asks for the full lease on its way in.
--#include lib/hash

-- No replica confirms such a hold. A server has a backlog if it has had a replica lately, and that
-- replica may have been promoted.
local function may_grant_provisionally(hash)
  if hash.provisional == nil then
    local info = redis.pcall('INFO', 'replication')
    hash.provisional = type(info) == 'string' and match(info, 'repl_backlog_active:(%d)') == '0'
  end
  return hash.provisional
end

-- For a claim that has entered. Returns the message for its client.
local function grant_provisionally(hash, claim, ends)
  grant(hash.state, claim, hash.now, ends - hash.now)
  claim.depth = PROVISIONAL
  return format('%s %d %d %d', claim.id, claim.token, claim.seq, ends)
end

local function give_full_lease(hash, hold, ttl)
  if is_provisional(hold) then hold.depth = '1' end
  set_lease(hash.state, hold, math.max(hold.ends, hash.now + ttl))
end
